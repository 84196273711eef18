//! The public handle of a cache, and its builder.

use std::fmt;
use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::{self, CACHE, CacheFolder};
use super::inner::DiskCacheInner;
use super::load::GetOrLoad;
use super::load_lock;
use super::manifest::{self, Manifest};
use crate::error::Result;
use crate::fs::atomic::{change_slot, io_error};
use crate::request::{OptionalText, Request, label};
use crate::rt::{Clock, Effect, run_io, run_task};
use crate::unexpanded;

/// A handle to a cache on disk. Clones share their loads and counters.
///
/// The [module](super) describes what it promises.
///
/// # Errors
///
/// Every request can fail with `timed_out`, `cancelled` or `storage`, and all but a read with
/// `unsupported_format` once a later release has used the folder. After `outcome_unknown` a change
/// has been made whole or not at all.
///
/// # Examples
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let disk = leasehold::DiskCache::builder(folder.path()).open().wait()?;
/// disk.insert("primes", vec![2, 3, 5]).wait()?;
/// assert_eq!(disk.get::<Vec<u8>>("primes").wait()?, Some(vec![2, 3, 5]));
/// assert!(disk.remove("primes").wait()?);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct DiskCache(Arc<DiskCacheInner>);

/// The size of a [`DiskCache`]'s folder, and what one handle and its clones have done.
///
/// # Examples
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let disk = leasehold::DiskCache::builder(folder.path()).open().wait()?;
/// disk.insert("key", 1).wait()?;
/// assert_eq!(disk.stats().wait()?.entries, 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The size and use of a disk cache."))]
#[non_exhaustive]
pub struct DiskCacheStats {
    /// The entries in the folder, of all processes and versions.
    pub entries: u64,
    /// Their size, compressed.
    pub bytes: u64,
    /// The limit on that size.
    pub max_bytes: u64,
    /// Calls that found their value at once.
    pub hits: u64,
    /// Calls that did not.
    pub misses: u64,
    /// Loaders that were started.
    pub loads: u64,
    /// Values that were loaded but could not be kept: too large, not JSON, or a failure of the disk.
    pub unstored: u64,
    /// Entries that were removed to make room.
    pub evictions: u64,
}

impl DiskCache {
    /// Starts to open the cache in `folder`, which need not exist.
    pub fn builder(folder: impl AsRef<Path>) -> DiskCacheBuilder {
        DiskCacheBuilder::new(folder.as_ref().to_owned())
    }

    /// Reads the value of `key`, and marks it as used. This waits for no load and no lock.
    pub fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Request<Option<T>> {
        let (inner, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            inner.read(address, &mut deadline).await.inspect(|found| inner.count_lookup(found))
        })
    }

    /// Gives the value of `key`, running `load` if no process has it or is loading it.
    ///
    /// The timeout covers `load` too, so raise it for a slow one; zero only forbids waiting for
    /// another's. A value that cannot be kept is still returned, and counted as
    /// [`unstored`](DiskCacheStats::unstored).
    ///
    /// # Errors
    ///
    /// The error of `load`, which is not cached and which no other caller sees.
    pub fn get_or_load<'a, T, Fut>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> Fut + Send + 'a,
    ) -> GetOrLoad<'a, T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        Fut: Future<Output = Result<T>> + Send + 'a,
    {
        GetOrLoad::new(&self.0, key.as_ref(), Box::pin(async move { load().await }))
    }

    /// [`get_or_load`](Self::get_or_load) with a plain closure, to be finished with `.wait()`.
    ///
    /// `load` runs on the calling thread, where the timeout cannot interrupt it.
    ///
    /// # Errors
    ///
    /// The error of `load`.
    pub fn get_or_load_blocking<'a, T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> Result<T> + Send + 'a,
    ) -> GetOrLoad<'a, T> {
        self.get_or_load(key, || ready(load()))
    }

    /// Stores `value` under `key`, in place of what is there.
    ///
    /// # Errors
    ///
    /// `limit_exceeded` if the value is past a [limit](super#limits) or larger, compressed, than
    /// the whole cache; `invalid_input` if it would not read back. The old value then stays.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the value is stored whole or not at all, and never after a later change.
    pub fn insert<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        value: T,
    ) -> Request<()> {
        let (inner, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            run_task(&mut deadline, Effect::Write, CACHE, async move |mut task| {
                let _slot = change_slot(&inner.path, &mut task.deadline).await?;
                let entry = inner.stage(address, &value)?;
                drop(value);
                let folder = CacheFolder::open(&inner.path)?;
                inner.store(entry, None, task).await?;
                inner.disown_flight(address);
                folder.sync()
            })
            .await
        })
    }

    /// Removes the entry of `key` in this version, and tells whether there was one.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the entry is removed or not, and never after a later change.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Request<bool> {
        let (inner, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            let removed = inner.with_manifest(&mut deadline, Effect::Write, move |manifest, _| {
                load_lock::void(manifest, address)?;
                manifest.remove(address)
            });
            removed.await.inspect(|_| inner.disown_flight(address))
        })
    }

    /// Removes every entry, of every version. Others can go on while the files are deleted.
    ///
    /// Files that are left at the deadline are deleted by the next `clear` or `open`.
    ///
    /// # Cancel safety
    ///
    /// If dropped, all entries are removed or none.
    pub fn clear(&self) -> Request<()> {
        let inner = Arc::clone(&self.0);
        Request::new(&self.0.clock, move |mut deadline| async move {
            let cleared = inner.with_manifest(&mut deadline, Effect::Write, |manifest, limit| {
                load_lock::void_all(manifest, limit)?;
                manifest.clear()
            });
            cleared.await?;
            inner.disown_flights();
            // The cache is empty already, so running out of time here is no failure.
            let limit = deadline.time_limit();
            let delete = move || CacheFolder::open(&inner.path).map(|folder| folder.tidy(&limit));
            run_io(&mut deadline, Effect::None, CACHE, delete).await.or(Ok(()))
        })
    }

    /// The size of the whole cache, and this handle's counters.
    pub fn stats(&self) -> Request<DiskCacheStats> {
        let inner = Arc::clone(&self.0);
        Request::new(&self.0.clock, move |mut deadline| async move {
            let totals = inner.with_manifest(&mut deadline, Effect::None, Manifest::totals);
            let (totals, counters) = (totals.await?, &inner.counters);
            let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
            Ok(DiskCacheStats {
                entries: totals.entries,
                bytes: totals.bytes,
                max_bytes: inner.max_bytes,
                hits: read(&counters.hits),
                misses: read(&counters.misses),
                loads: read(&counters.loads),
                unstored: read(&counters.unstored),
                evictions: read(&counters.evictions),
            })
        })
    }
}

impl fmt::Debug for DiskCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiskCache")
            .field("path", &self.0.path)
            .field("version", &self.0.version)
            .field("max_bytes", &self.0.max_bytes)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`DiskCache`].
///
/// # Examples
///
/// ```
/// use leasehold::DiskCache;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let old = DiskCache::builder(folder.path()).version("1").open().wait()?;
/// let new = DiskCache::builder(folder.path()).version("2").open().wait()?;
/// old.insert("key", 1).wait()?;
/// assert_eq!(new.get::<u8>("key").wait()?, None);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct DiskCacheBuilder {
    folder: PathBuf,
    max_bytes: u64,
    version: Result<Option<Box<str>>>,
    clock: Clock,
}

impl DiskCacheBuilder {
    fn new(folder: PathBuf) -> Self {
        Self { folder, max_bytes: 256 << 20, version: Ok(None), clock: Clock::system() }
    }

    /// Sets the limit on the compressed size of all entries: 256 MiB by default.
    pub fn max_bytes(mut self, max_bytes: impl Into<Option<u64>>) -> Self {
        self.max_bytes = max_bytes.into().unwrap_or(self.max_bytes);
        self
    }

    /// Sets the version of whatever makes the values. Change it when they would come out otherwise.
    ///
    /// Entries of other versions are never seen. They share the limit, and age out.
    pub fn version(mut self, version: impl OptionalText) -> Self {
        self.version = self.version.and_then(|old| Ok(label("the version", version)?.or(old)));
        self
    }

    /// Sets the clock that deadlines and times of use follow.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.clock = clock.into().unwrap_or(self.clock);
        self
    }

    /// Opens the cache, making its folder if need be, and removes what dead processes left there.
    ///
    /// # Errors
    ///
    /// `unsupported_format` if a later release has used the folder, `limit_exceeded` if the
    /// version is too long, and `storage` if the folder cannot be written.
    ///
    /// # Cancel safety
    ///
    /// If dropped, it may still make the folder. No entry is touched.
    pub fn open(self) -> Request<DiskCache> {
        let Self { folder, max_bytes, version, clock } = self;
        let path =
            std::path::absolute(folder.join(folder::NAME)).map_err(io_error("find", &folder));
        Request::new(&clock.clone(), move |mut deadline| async move {
            let version = version?.unwrap_or_default();
            let inner = Arc::new(DiskCacheInner::new(path?, version, max_bytes, clock));
            run_task(&mut deadline, Effect::None, CACHE, async move |mut task| {
                unexpanded::check_path(&inner.path)?;
                manifest::check_format(&inner.path)?;
                let (folder, limit) = (CacheFolder::open(&inner.path)?, task.deadline.time_limit());
                folder.tidy(&limit);
                if load_lock::any_exist(&folder) {
                    let manifest = Manifest::lock(&inner.path, &mut task.deadline).await?;
                    load_lock::remove_unused(&manifest, &limit)?;
                }
                Ok(DiskCache(inner))
            })
            .await
        })
    }
}
