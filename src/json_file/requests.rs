//! The two requests that write.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::document::{Change, Text};
use super::draft::{Base, Committed, Draft};
use super::location::{Location, Target};
use super::{FILE, JsonFile};
use crate::atomic_file::FileLock;
use crate::error::Result;
use crate::merge::OnConflict;
use crate::request::{Deadline, Effect, Options, RequestFuture, request, run_io};

/// A request to merge a draft into the file, from [`JsonFile::commit`].
///
/// # Cancel safety
///
/// Dropped while it waits for the lock, it changes nothing. Once it has begun to write it runs to
/// the end, and keeps the lock until then, so it lands before any later change.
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
/// assert_eq!(*committed.draft, "mine");
/// assert_eq!(committed.overridden[0].current, Some("theirs".into()));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Commit<T> {
    file: JsonFile<T>,
    base: Arc<Base>,
    mine: Result<String>,
    on_conflict: OnConflict,
    options: Options,
}

impl<T: Serialize + DeserializeOwned + Default + Send + 'static> Commit<T> {
    pub(super) fn new(file: &JsonFile<T>, draft: &Draft<T>) -> Self {
        let base = Arc::clone(&draft.base);
        let mine = if base.location.path() == file.path() {
            Draft::edited(draft)
        } else {
            Err(file.location.invalid("is not the path that this draft was checked out from"))
        };
        let (on_conflict, options) = Default::default();
        Self { file: file.clone(), base, mine, on_conflict, options }
    }

    /// Sets what to do where somebody else changed the same thing. The default is to fail.
    pub fn on_conflict(mut self, on_conflict: impl Into<Option<OnConflict>>) -> Self {
        self.on_conflict = on_conflict.into().unwrap_or(self.on_conflict);
        self
    }

    fn start(self) -> RequestFuture<'static, Committed<T>> {
        let Self { file: JsonFile { location, clock, .. }, base, mine, on_conflict, options } =
            self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let mine = mine?;
            let (target, lock) = take_turn(&location, &mut deadline).await?;
            run_io(&mut deadline, Effect::Write, FILE, move || {
                let change =
                    Change { state: base.state, base: &base.seen, mine: &mine, on_conflict };
                change.save::<T, _>(&location, &target, &lock, |text, overridden| {
                    Ok(Committed { draft: Draft::of(text, &location)?, overridden })
                })
            })
            .await
        })
    }
}

request!(
    impl[T] Commit<T> where [T: Serialize + DeserializeOwned + Default + Send + 'static]
    => 'static, Committed<T>
);

type Closure<'a, T, R> = Box<dyn FnOnce(&mut T) -> Result<R> + Send + 'a>;

/// A request to change the document in one step, from [`JsonFile::update`] or
/// [`JsonFile::try_update`].
///
/// # Cancel safety
///
/// As for [`Commit`]; the closure may have run even though nothing is written. A future that has
/// its turn keeps other writers waiting until it is polled to its end or dropped.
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
    file: JsonFile<T>,
    change: Closure<'a, T, R>,
    options: Options,
}

impl<'a, T, R> Update<'a, T, R>
where
    T: Serialize + DeserializeOwned + Default + Send + 'static,
    R: Send + 'a,
{
    pub(super) fn new(file: &JsonFile<T>, change: Closure<'a, T, R>) -> Self {
        Self { file: file.clone(), change, options: Options::default() }
    }

    fn start(self) -> RequestFuture<'a, R> {
        let Self { file: JsonFile { location, clock, .. }, change, options } = self;
        let mut deadline = options.start(&clock);
        RequestFuture::new(async move {
            let (target, lock) = take_turn(&location, &mut deadline).await?;
            let checkout = move || {
                let text = Text::decode(target.bytes()?, &location)?;
                Ok((Draft::<T>::of(text, &location)?, target))
            };
            let (mut draft, target) = run_io(&mut deadline, Effect::None, FILE, checkout).await?;
            let output = change(&mut draft)?;
            run_io(&mut deadline, Effect::Write, FILE, move || {
                let (base, mine) = (Arc::clone(&draft.base), Draft::edited(&draft)?);
                drop(draft);
                let on_conflict = OnConflict::Fail;
                let change =
                    Change { state: base.state, base: &base.seen, mine: &mine, on_conflict };
                change.save::<T, _>(&base.location, &target, &lock, |_, _| Ok(()))
            })
            .await?;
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
