//! The two requests that write.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::FILE;
use super::draft::{Draft, Proposal};
use super::location::{Location, Target};
use crate::error::Result;
use crate::fs::atomic::FileLock;
use crate::json::merge::OnConflict;
use crate::request::{Options, RequestFuture, request};
use crate::rt::{Clock, Deadline, Effect, run_io};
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
/// A future that has its turn keeps other writers waiting until it is polled again or dropped.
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
    location: Arc<Location>,
    clock: Clock,
    proposal: Result<Proposal>,
    on_conflict: OnConflict,
    options: Options,
    holds: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned + Default + Send + 'static> Commit<T> {
    pub(super) fn new(location: Arc<Location>, clock: Clock, draft: &Draft<T>) -> Self {
        let proposal = Proposal::new(draft, &location);
        let (on_conflict, options, holds) = Default::default();
        Self { location, clock, proposal, on_conflict, options, holds }
    }

    /// Sets what to do where somebody else changed the same thing. The default is to fail.
    pub fn on_conflict(mut self, on_conflict: impl Into<Option<OnConflict>>) -> Self {
        self.on_conflict = on_conflict.into().unwrap_or(self.on_conflict);
        self
    }

    fn start(self) -> RequestFuture<'static, Committed> {
        let Self { location, clock, proposal, on_conflict, options, .. } = self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let proposal = proposal?;
            let (target, lock) = take_turn(&location, &mut deadline).await?;
            let save = move || proposal.save::<T>(&target, &lock, on_conflict);
            Ok(Committed { overridden: run_io(&mut deadline, Effect::Write, FILE, save).await? })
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
/// As for [`Commit`]; the closure may have run even though nothing is written.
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
    location: Arc<Location>,
    clock: Clock,
    change: Closure<'a, T, R>,
    options: Options,
}

impl<'a, T, R> Update<'a, T, R>
where
    T: Serialize + DeserializeOwned + Default + Send + 'static,
    R: Send + 'a,
{
    pub(super) fn new(location: Arc<Location>, clock: Clock, change: Closure<'a, T, R>) -> Self {
        Self { location, clock, change, options: Options::default() }
    }

    fn start(self) -> RequestFuture<'a, R> {
        let Self { location, clock, change, options } = self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let (target, lock) = take_turn(&location, &mut deadline).await?;
            let origin = Arc::clone(&location);
            let checkout = move || Ok((Draft::<T>::of(target.bytes()?, &origin)?, target));
            let (mut draft, target) = run_io(&mut deadline, Effect::None, FILE, checkout).await?;
            let output = change(&mut draft)?;
            let save = move || {
                let proposal = Proposal::new(&draft, &location)?;
                drop(draft);
                proposal.save::<T>(&target, &lock, OnConflict::Fail)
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

async fn take_turn(
    location: &Arc<Location>,
    deadline: &mut Deadline,
) -> Result<(Target, FileLock)> {
    let location = Arc::clone(location);
    let (target, lock) = run_io(deadline, Effect::None, FILE, move || location.prepare()).await?;
    Ok((target, lock.acquire(deadline, "the JSON file's other writers").await?))
}
