//! Getting the sole right to change some paths.

use std::sync::Arc;

use super::path::Spelling;
use super::shared::Shared;
use super::target::Target;
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Handle, Lease, Policy};
use crate::rt::{Deadline, Effect, run_io};

/// On whose behalf a change is made.
#[derive(Debug)]
pub(super) struct Author {
    pub(super) under: Option<Handle>,
    pub(super) owner: Option<Box<str>>,
    pub(super) purpose: Option<Box<str>>,
}

/// A change's turn at its paths. Dropping it ends the turn, unless a commit has pinned it.
#[derive(Debug)]
pub(super) struct Turn {
    pub(super) shared: Arc<Shared>,
    keys: Vec<Key>,
    /// On the keys themselves or, `under` the caller's grant, on the front of that grant's queue.
    lease: Lease,
    under: Option<Handle>,
}

impl Turn {
    /// Waits for the turn, and then has `inspect` look at the files.
    pub(super) async fn take<const N: usize, T: Send + 'static>(
        shared: &Arc<Shared>,
        author: &Author,
        paths: [Spelling; N],
        deadline: &mut Deadline,
        inspect: impl Fn([Target; N]) -> Result<T> + Copy + Send + 'static,
    ) -> Result<(Self, T)> {
        let mut claimed: Option<Self> = None;
        loop {
            let (files, paths) = (Arc::clone(shared), paths.clone());
            let held = claimed.as_ref().map(|turn| turn.keys.clone());
            // While this waited, a symlink on the way may have been pointed elsewhere.
            let look = move || {
                let find = |path| Target::find_writable(&files.root, path);
                let targets = paths.iter().map(find).collect::<Result<Vec<_>>>()?;
                let keys: Vec<_> = targets.iter().map(|it| it.place.key.clone()).collect();
                let targets = targets.try_into().ok().filter(|_| held.as_ref() == Some(&keys));
                Ok((keys, targets.map(inspect).transpose()?))
            };
            let (keys, found) = run_io(deadline, Effect::None, "the disk", look).await?;
            match (claimed.take(), found) {
                (Some(turn), Some(found)) => return Ok((turn, found)),
                (Some(stale), None) => {
                    drop(stale);
                    deadline.check().await.map_err(|why| why.waiting_for("a path to settle"))?;
                }
                (None, _) => {}
            }
            claimed = Some(Self::claim(shared, author, keys, deadline).await?);
        }
    }

    async fn claim(
        shared: &Arc<Shared>,
        author: &Author,
        keys: Vec<Key>,
        deadline: &mut Deadline,
    ) -> Result<Self> {
        let (locks, ttl) = (&shared.locks, Policy::default().ttl());
        let lease = if let Some(grant) = author.under {
            // Each grant has its own queue, so a stalled change under a lost one delays nobody.
            let fence = locks.writer_fence(grant, keys.clone(), deadline).await?;
            let queue = Key::verbatim(&format!("files/{fence}"));
            let claims = Claims::exclusive(keys.iter().map(|key| Key::internal([&queue, key])));
            locks.lease(claims, ttl, [None, None], deadline).await.map_err(without_internal_keys)?
        } else {
            let labels = [author.owner.clone(), author.purpose.clone()];
            locks.lease(Claims::exclusive(keys.clone()), ttl, labels, deadline).await?
        };
        Ok(Self { shared: Arc::clone(shared), keys, lease, under: author.under })
    }

    /// The grants that have to be live for the change to commit.
    pub(super) fn grants(&self) -> Vec<Handle> {
        self.under.into_iter().chain([self.lease.handle()]).collect()
    }
}

fn without_internal_keys(error: Error) -> Error {
    if error.code() != Code::Busy {
        return error;
    }
    Error::new(Code::Busy, "an earlier change to this file, under the same claim, is still running")
}
