//! Keeps one process's calls in order, although they travel on different connections.
//!
//! A caller that waits for its call orders it by waiting. Two things are not waited for by anybody:
//!
//! - a write that is on its way when its caller is dropped or runs out of time;
//! - the release of a lease that has been dropped.
//!
//! Whatever this process asks for next waits for them here, in their callers' place. A write that stays
//! unanswered is voided instead, so that one silent connection does not hold up the others.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::runtime::Caller;
use crate::error::{Error, Result};
use crate::rt::sync::os::Mutex;

/// How long an abandoned write is waited for.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct CallOrder {
    writes: Mutex<Vec<WriteInFlight>>,
    releases: watch::Sender<Releases>,
}

struct WriteInFlight {
    call: i64,
    callers: Vec<Caller>,
    /// Its sender is dropped when the call has been answered or given up.
    ended: watch::Receiver<()>,
}

#[derive(Default)]
struct Releases {
    /// How many have been asked for, and how many of those have been committed.
    asked: u64,
    committed: u64,
    /// Why the last try at committing them failed.
    failure: Option<Arc<Error>>,
}

impl CallOrder {
    /// Notes that a write for these callers is on its way, until what this gives is dropped.
    pub(super) fn start_write(&self, call: i64, callers: Vec<Caller>) -> watch::Sender<()> {
        let (sender, ended) = watch::channel(());
        let mut writes = self.writes.lock();
        writes.retain(|write| write.ended.has_changed().is_ok());
        writes.push(WriteInFlight { call, callers, ended });
        sender
    }

    /// Waits for the writes that have been abandoned by now. It gives the calls of those that it has
    /// given up on, which have to be voided at once.
    pub(super) async fn abandoned_writes(&self) -> Vec<i64> {
        let abandoned: Vec<_> = (self.writes.lock().iter())
            .filter(|write| write.callers.iter().any(Caller::has_gone))
            .map(|write| (write.call, write.ended.clone()))
            .collect();
        let (until, mut unanswered) = (Instant::now() + PATIENCE, Vec::new());
        for (call, mut ended) in abandoned {
            if timeout_at(until, ended.changed()).await.is_err() {
                unanswered.push(call);
            }
        }
        self.writes.lock().retain(|write| !unanswered.contains(&write.call));
        unanswered
    }

    /// Notes a release that has been deferred.
    pub(super) fn ask_for_release(&self) {
        self.releases.send_if_modified(|releases| {
            releases.asked += 1;
            false
        });
    }

    /// How many releases have been asked for. Read it before taking the deferred operations.
    pub(super) fn releases_asked(&self) -> u64 {
        self.releases.borrow().asked
    }

    /// Notes the end of a call that carried the first `asked` releases.
    pub(super) fn end_releases(&self, asked: u64, outcome: Result<(), &Error>) {
        self.releases.send_modify(|releases| {
            releases.failure = outcome.err().map(|error| Arc::new(error.duplicate()));
            if outcome.is_ok() {
                releases.committed = asked;
            }
        });
    }

    /// Waits for the releases that have been asked for by now, or fails if the next try at them does.
    pub(super) async fn releases(&self) -> Result<()> {
        let mut releases = self.releases.subscribe();
        let (asked, mut has_waited) = (releases.borrow().asked, false);
        loop {
            match &*releases.borrow_and_update() {
                Releases { committed, .. } if *committed >= asked => return Ok(()),
                Releases { failure: Some(error), .. } if has_waited => {
                    return Err(error.duplicate());
                }
                _ => has_waited = true,
            }
            // The sender is part of `self`, so this cannot fail.
            let _ = releases.changed().await;
        }
    }
}
