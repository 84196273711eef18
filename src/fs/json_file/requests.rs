//! The two requests that write.
//!
//! A commit is one blocking task, which locks the file, merges and saves. An update has to run its
//! closure on the caller in between, so it is two tasks. The first hands the lock to the caller's
//! future as an [`ExpiringLock`]. If that future is not polled in time, the lock goes to the other
//! writers, and the update starts over when it is next polled. Its closure has not run by then.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::draft::{Draft, PendingCommit};
use super::storage::{DocumentPath, FILE, LockedFile, WRITERS};
use crate::error::Result;
use crate::fs::atomic::ExpiringLock;
use crate::json::merge::OnConflict;
use crate::request::{Options, RequestFuture, request};
use crate::rt::{Clock, Deadline, Effect, RESPONSE_TIME, TaskContext, run_io, run_task};
use crate::store::Committed;

/// A request to merge a draft into the file, from [`commit`](super::JsonFile::commit).
///
/// # Errors
///
/// - `conflict` if somebody else changed the same thing, unless a side is
///   [preferred](Self::on_conflict).
/// - `invalid_input` if the result would not read back as a `T`, the file is read-only, or the
///   draft is of another path.
/// - `timed_out` if other writers keep the file until the deadline.
/// - Those of [`read`](super::JsonFile::read).
///
/// After each of these the file is as it was. After `outcome_unknown` it is whole, old or new, and
/// the same draft can be committed again.
///
/// # Cancel safety
///
/// Dropped while it waits for the lock, it changes nothing. Once it has begun to write it runs to
/// the end, and keeps the lock until then, so it lands before any later change.
///
/// A future that is no longer polled still lands, and keeps no other writer waiting.
///
/// # Examples
///
/// ```
/// use leasehold::{JsonFile, OnConflict};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let title = JsonFile::<String>::open(folder.path().join("title.json"));
/// let mut draft = title.checkout().wait()?;
/// draft.push_str("mine");
/// title.update(|title| title.push_str("theirs")).wait()?;
///
/// let committed = title.commit(&draft).on_conflict(OnConflict::PreferMine).wait()?;
/// assert_eq!(title.read().wait()?, "mine");
/// assert_eq!(committed.overridden[0].current, Some("theirs".into()));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Commit<T> {
    document: Arc<DocumentPath>,
    clock: Clock,
    pending: Result<PendingCommit>,
    on_conflict: OnConflict,
    options: Options,
    holds: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned + Default + Send + 'static> Commit<T> {
    pub(super) fn new(document: Arc<DocumentPath>, clock: Clock, draft: &Draft<T>) -> Self {
        let pending = PendingCommit::new(draft, &document);
        let (on_conflict, options, holds) = Default::default();
        Self { document, clock, pending, on_conflict, options, holds }
    }

    /// Sets what to do where somebody else changed the same thing. The default is to fail.
    pub fn on_conflict(mut self, on_conflict: impl Into<Option<OnConflict>>) -> Self {
        self.on_conflict = on_conflict.into().unwrap_or(self.on_conflict);
        self
    }

    fn start(self) -> RequestFuture<'static, Committed> {
        let Self { document, clock, pending, on_conflict, options, .. } = self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let pending = pending?;
            let save = async move |mut task: TaskContext| {
                let file = document.lock(&mut task.deadline).await?;
                task.begin()?;
                pending.save::<T>(&file, on_conflict, &task.deadline.time_limit())
            };
            let overridden = run_task(&mut deadline, Effect::Write, WRITERS, save).await?;
            Ok(Committed { overridden })
        })
    }
}

request!(
    impl[T] Commit<T> where [T: Serialize + DeserializeOwned + Default + Send + 'static]
    => 'static, Committed
);

type Closure<'a, T, R> = Box<dyn FnOnce(&mut T) -> Result<R> + Send + 'a>;

/// A request to change the document in one step, from [`update`](super::JsonFile::update) or
/// [`try_update`](super::JsonFile::try_update).
///
/// # Errors
///
/// Those of a [`Commit`]. A `conflict` can come only from a program that saved the file without
/// the lock while the closure ran.
///
/// # Cancel safety
///
/// Dropping it is as for a [`Commit`]; the closure may have run even though nothing is written.
///
/// If its future is not polled within a second of getting the lock, other writers go first. It
/// queues again when it is next polled, and then has twice as long.
///
/// # Panics
///
/// If the closure does. The file is then unchanged and its lock is free.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let counter = leasehold::JsonFile::<u64>::open(folder.path().join("counter.json"));
/// let next = counter.update(|count| {
///     *count += 1;
///     *count
/// });
/// assert_eq!(next.timeout(Duration::from_secs(5)).wait()?, 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Update<'a, T, R> {
    document: Arc<DocumentPath>,
    clock: Clock,
    change: Closure<'a, T, R>,
    options: Options,
}

impl<'a, T, R> Update<'a, T, R>
where
    T: Serialize + DeserializeOwned + Default + Send + 'static,
    R: Send + 'a,
{
    pub(super) fn new(
        document: Arc<DocumentPath>,
        clock: Clock,
        change: Closure<'a, T, R>,
    ) -> Self {
        Self { document, clock, change, options: Options::default() }
    }

    fn start(self) -> RequestFuture<'a, R> {
        let Self { document, clock, change, options } = self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let (mut draft, file) = lock_and_read::<T>(&document, &clock, &mut deadline).await?;
            let output = change(&mut draft)?;
            let limit = deadline.time_limit();
            let save = move || {
                let pending = PendingCommit::new(&draft, &document)?;
                drop(draft);
                pending.save::<T>(&file, OnConflict::Fail, &limit)
            };
            run_io(&mut deadline, Effect::Write, FILE, save).await?;
            Ok(output)
        })
    }
}

request!(
    impl['a, T, R] Update<'a, T, R>
    where [T: Serialize + DeserializeOwned + Default + Send + 'static, R: Send + 'a]
    => 'a, R
);

/// Locks the file and reads it. The caller must hand the lock to a task before it next waits.
async fn lock_and_read<T: Serialize + DeserializeOwned + Default + Send + 'static>(
    document: &Arc<DocumentPath>,
    clock: &Clock,
    deadline: &mut Deadline,
) -> Result<(Draft<T>, LockedFile)> {
    let mut response_time = if deadline.is_blocking() { Duration::MAX } else { RESPONSE_TIME };
    loop {
        let (document, clock) = (Arc::clone(document), clock.clone());
        let read = async move |mut task: TaskContext| {
            let file = document.lock(&mut task.deadline).await?;
            let draft = Draft::decode(file.bytes(&task.deadline.time_limit())?, &document)?;
            Ok((draft, ExpiringLock::new(file, &clock, clock.now() + response_time)?))
        };
        let (draft, file) = run_task(deadline, Effect::None, WRITERS, read).await?;
        if let Some(file) = file.take() {
            return Ok((draft, file));
        }
        deadline.check().await.map_err(|interrupt| interrupt.waiting_for(WRITERS))?;
        // With a fixed time, an executor that always takes longer would never get to write.
        response_time = response_time.saturating_mul(2);
    }
}
