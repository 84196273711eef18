//! The request that loads a missing value once.
//!
//! A caller that misses has to win twice before it runs its loader: the single flight among the
//! callers of this handle, and then the key's [`LoadLock`] among processes. A loser waits and reads
//! the entry again.
//!
//! The loader runs in the caller's future, so that future has to hold the load lock. It holds it as
//! an [`ExpiringLock`], which frees the key at the deadline even if the future is never polled.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::{CACHE, EntryAddress};
use super::inner::{DiskCacheInner, StagedEntry};
use super::load_lock::LoadLock;
use super::manifest::Manifest;
use crate::error::{Code, Error, Result};
use crate::fs::atomic::ExpiringLock;
use crate::request::{LoadDeadlines, Options, RequestFuture, request};
use crate::rt::single_flight::Joined;
use crate::rt::{Deadline, Effect, Time, run_io, run_task, sleep};

const ANOTHER: &str = "another call's load of this key";
/// The pauses between looks at another process's load. Each is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

type Loader<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// The request of [`DiskCache::get_or_load`](super::DiskCache::get_or_load) and its blocking twin.
///
/// # Errors
///
/// The loader's own, which is not cached and which no other caller sees. `timed_out` if the
/// deadline passes during the load, or while it waits for another's.
///
/// # Cancel safety
///
/// Dropping it drops the loader if that has started, and a waiting caller runs its own instead.
/// A value that was loaded is stored whole or not at all. A future that is no longer polled keeps
/// other processes from loading its key only until its deadline.
///
/// # Panics
///
/// If the loader does. A waiting caller then runs its own.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let disk = leasehold::DiskCache::builder(folder.path()).open().wait()?;
/// let request = disk.get_or_load_blocking("sum", || Ok((1..=100).sum::<u32>()));
/// assert_eq!(request.timeout(Duration::from_secs(300)).wait()?, 5050);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct GetOrLoad<'a, T> {
    inner: Arc<DiskCacheInner>,
    address: EntryAddress,
    load: Loader<'a, T>,
    options: Options,
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'static> GetOrLoad<'a, T> {
    pub(super) fn new(inner: &Arc<DiskCacheInner>, key: &[u8], load: Loader<'a, T>) -> Self {
        let address = inner.address(key);
        Self { inner: Arc::clone(inner), address, load, options: Options::default() }
    }

    fn start(self) -> RequestFuture<'a, T> {
        let Self { inner, address, load, options } = self;
        let is_blocking = options.blocking;
        let deadlines = LoadDeadlines::new(options, &inner.clock);
        RequestFuture::new(LoadCall { inner, address, deadlines, is_blocking }.run(load))
    }
}

request!(
    impl['a, T] GetOrLoad<'a, T> where [T: Serialize + DeserializeOwned + Send + 'static] => 'a, T
);

struct LoadCall {
    inner: Arc<DiskCacheInner>,
    address: EntryAddress,
    deadlines: LoadDeadlines,
    /// A blocking caller is never left unpolled, and no deadline interrupts its loader.
    is_blocking: bool,
}

impl LoadCall {
    async fn run<T>(mut self, load: Loader<'_, T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (inner, address) = (Arc::clone(&self.inner), self.address);
        if let Some(value) = self.read().await.inspect(|found| inner.count_lookup(found))? {
            return Ok(value);
        }
        let lead = loop {
            let (hash, deadline) = (inner.flights.hash(&address), self.deadlines.for_others());
            let joined = inner.flights.join(hash, address, deadline, |_, _| None).await;
            if let Joined::FlightLeader(lead) =
                joined.map_err(|interrupt| interrupt.waiting_for(ANOTHER))?
            {
                break lead;
            }
            if let Some(value) = self.read().await? {
                return Ok(value);
            }
        };
        let value = self.lead(load).await?;
        lead.complete(&(), |_, _| ());
        Ok(value)
    }

    /// As the only caller of this handle, waits for any other's load, and loads if need be.
    async fn lead<T>(&mut self, load: Loader<'_, T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let mut pause = FIRST_PAUSE;
        let lock = loop {
            let lock = self.try_lock().await?;
            // The last loader may have stored its value just before the lock was taken.
            if let Some(value) = self.read().await? {
                self.release(lock).await;
                return Ok(value);
            }
            if let Some(lock) = lock {
                break lock;
            }
            let waited = self.deadlines.for_others().race(sleep(pause)).await;
            waited.map_err(|interrupt| interrupt.waiting_for(ANOTHER))??;
            pause = (pause * 2).min(LONGEST_PAUSE);
        };
        self.inner.counters.loads.fetch_add(1, Ordering::Relaxed);
        match self.deadlines.run("the value to load", load).await {
            Ok(value) => self.keep(value, lock).await,
            Err(error) => {
                self.release(Some(lock)).await;
                Err(error)
            }
        }
    }

    async fn read<T: DeserializeOwned + Send + 'static>(&mut self) -> Result<Option<T>> {
        self.inner.read(self.address, self.deadlines.for_own_work()).await
    }

    async fn try_lock(&mut self) -> Result<Option<ExpiringLock<LoadLock>>> {
        let (address, clock) = (self.address, self.inner.clock.clone());
        let deadline = self.deadlines.for_own_work();
        let expires = if self.is_blocking { Time::NEVER } else { deadline.at() };
        let take = move |manifest: &mut Manifest, _: &_| {
            let lock = LoadLock::try_take(manifest, address)?;
            lock.map(|lock| ExpiringLock::new(lock, &clock, expires)).transpose()
        };
        self.inner.with_manifest(deadline, Effect::None, take).await
    }

    /// Stores the value if it can, and gives it back either way.
    async fn keep<T>(&mut self, value: T, lock: ExpiringLock<LoadLock>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (inner, address) = (Arc::clone(&self.inner), self.address);
        let deadline = self.deadlines.for_own_work();
        // A blocking loader that has outlasted the deadline made a value that is worth keeping. It
        // gets the time for I/O that a request with a timeout of zero has.
        if self.is_blocking && deadline.remaining().is_zero() {
            *deadline = Deadline::new(&inner.clock, Duration::ZERO, None, true);
        }
        let stage = move || Ok((inner.stage(address, &value), value));
        let (staged, value) = run_io(deadline, Effect::None, CACHE, stage).await?;
        let stored = match staged {
            Ok(entry) => self.store(entry, lock).await,
            Err(error) => {
                self.release(Some(lock)).await;
                Err(error)
            }
        };
        if let Err(_error) = stored {
            self.inner.counters.unstored.fetch_add(1, Ordering::Relaxed);
            event!(WARN, error = %_error, "a loaded value was not stored in the disk cache");
        }
        Ok(value)
    }

    async fn store(&mut self, entry: StagedEntry, lock: ExpiringLock<LoadLock>) -> Result<()> {
        let expired = || Error::new(Code::TimedOut, "the value was loaded after the deadline");
        let (inner, lock) = (Arc::clone(&self.inner), lock.take().ok_or_else(expired)?);
        let store = async move |task| inner.store(entry, Some(lock), task).await;
        // The caller gets its value whether or not that is stored, so it need not learn the outcome.
        run_task(self.deadlines.for_own_work(), Effect::None, CACHE, store).await
    }

    /// A failure here leaves only an empty file, which the next `open` removes.
    async fn release(&mut self, lock: Option<ExpiringLock<LoadLock>>) {
        let Some(lock) = lock.and_then(ExpiringLock::take) else { return };
        let release = move |manifest: &mut Manifest, _: &_| lock.release(manifest);
        let _ =
            self.inner.with_manifest(self.deadlines.for_own_work(), Effect::None, release).await;
    }
}
