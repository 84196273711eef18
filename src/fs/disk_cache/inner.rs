//! Reading and storing entries, and the state that the clones of a handle share.
//!
//! A read takes no lock. A store first [stages](DiskCacheInner::stage) its entry in `tmp`, also
//! under no lock, and then [makes room and renames it](DiskCacheInner::store) under the manifest's.

use std::fs::File;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_lite::future::yield_now;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::folder::{CACHE, CacheFolder, ENTRIES, EntryAddress, TMP, read_entry, write_entry};
use super::load_lock::{self, LoadLock};
use super::manifest::{Eviction, EvictionStep, LARGE_ENTRY, Manifest};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{TempFile, change_slot, if_present, io_error, look_up};
use crate::fs::sys::{self, SideFile};
use crate::json;
use crate::rt::single_flight::Flights;
use crate::rt::{Clock, Deadline, Effect, TaskContext, TimeLimit, run_task};

pub(super) struct DiskCacheInner {
    pub(super) path: PathBuf,
    pub(super) version: Box<str>,
    pub(super) max_bytes: u64,
    pub(super) clock: Clock,
    /// The loads under way in this process. Their waiters are given no value: they read the entry,
    /// which is always current.
    pub(super) flights: Flights<EntryAddress, ()>,
    pub(super) counters: DiskCacheCounters,
    last_use: AtomicU64,
}

#[derive(Default)]
pub(super) struct DiskCacheCounters {
    pub(super) hits: AtomicU64,
    pub(super) misses: AtomicU64,
    pub(super) loads: AtomicU64,
    pub(super) unstored: AtomicU64,
    pub(super) evictions: AtomicU64,
}

/// An entry that is on the disk, but not yet in the cache.
pub(super) struct StagedEntry {
    address: EntryAddress,
    file: TempFile,
    bytes: u64,
}

impl DiskCacheInner {
    pub(super) fn new(path: PathBuf, version: Box<str>, max_bytes: u64, clock: Clock) -> Self {
        let (flights, counters, last_use) = Default::default();
        Self { path, version, max_bytes, clock, flights, counters, last_use }
    }

    pub(super) fn address(&self, key: &[u8]) -> EntryAddress {
        EntryAddress::new(&self.version, key)
    }

    pub(super) fn count_lookup<T>(&self, found: &Option<T>) {
        let counter = if found.is_some() { &self.counters.hits } else { &self.counters.misses };
        counter.fetch_add(1, Ordering::Relaxed);
    }

    /// Lets this process's callers stop waiting for a load that can no longer be stored.
    pub(super) fn disown_flight(&self, address: EntryAddress) {
        let hash = self.flights.hash(&address);
        drop(self.flights.write(hash, |shard| shard.disown(hash, &address)));
    }

    pub(super) fn disown_flights(&self) {
        self.flights
            .shards()
            .for_each(|at| drop(self.flights.write(at, |shard| shard.disown_all())));
    }

    /// The time of a use. It rises with each, even if the clock stands still or steps back.
    fn time_of_use(&self) -> SystemTime {
        let now = self.clock.wall().as_nanos();
        self.last_use.fetch_max(now, Ordering::Relaxed);
        UNIX_EPOCH + Duration::from_nanos(self.last_use.fetch_add(1000, Ordering::Relaxed))
    }

    pub(super) async fn read<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        address: EntryAddress,
        deadline: &mut Deadline,
    ) -> Result<Option<T>> {
        let this = Arc::clone(self);
        look_up(&self.path, deadline, CACHE, move |_| {
            let path = address.under(this.path.join(ENTRIES));
            let file = if_present(File::options().read(true).write(true).open(&path));
            let Some(file) = file.map_err(io_error("open", &path))? else { return Ok(None) };
            let value = read_entry(&file, address).and_then(|it| serde_json::from_slice(&it).ok());
            // Only the file's owner may set its time, so another user's hits do not count as uses.
            Ok(value.inspect(|_| drop(file.set_modified(this.time_of_use()))))
        })
        .await
    }

    /// Serialises, compresses and writes an entry, under no lock.
    pub(super) fn stage<T: Serialize + DeserializeOwned>(
        &self,
        address: EntryAddress,
        value: &T,
    ) -> Result<StagedEntry> {
        let json = json::encode(value, FILE_BYTES)?;
        let tmp = Arc::new(CacheFolder::open(&self.path)?.subfolder(TMP)?);
        let (file, bytes) = TempFile::create(&tmp, false, |file, _| {
            let _ = sys::share_file(file, &tmp, SideFile::Data);
            let bytes = write_entry(file, address, &json)
                .and_then(|()| file.set_modified(self.time_of_use()))
                .and_then(|()| Ok(file.metadata()?.len()))
                .map_err(io_error("write an entry in", &self.path))?;
            if bytes > self.max_bytes {
                let limit = self.max_bytes;
                let message = format!("the value takes {bytes} bytes, and the cache has {limit}");
                return Err(Error::new(Code::LimitExceeded, message));
            }
            // A file system may flush a file when it is renamed over another. That would be under
            // the manifest's lock.
            if bytes >= LARGE_ENTRY {
                sys::sync_file(file).map_err(io_error("write an entry in", &self.path))?;
            }
            Ok(bytes)
        })?;
        Ok(StagedEntry { address, file, bytes })
    }

    /// Makes room for an entry and puts it in, unless it was loaded under a lock that is void.
    ///
    /// Evicting is harmless if the caller goes, so the task begins only just before the rename.
    pub(super) async fn store(
        &self,
        entry: StagedEntry,
        load_lock: Option<LoadLock>,
        mut task: TaskContext,
    ) -> Result<()> {
        let StagedEntry { address, file, bytes } = entry;
        let limit = task.deadline.time_limit();
        let mut eviction = Eviction::new(address, self.max_bytes - bytes);
        let mut listing = None;
        loop {
            let mut manifest = Manifest::lock(&self.path, &mut task.deadline).await?;
            if load_lock.as_ref().is_some_and(|lock| lock.is_void(&manifest)) {
                return Ok(());
            }
            if let Some((entries, serial)) = listing.take() {
                manifest.adopt(Vec::as_slice(&entries), serial)?;
                load_lock::remove_unused(&manifest, &limit)?;
            }
            let step = eviction.run_batch(&mut manifest, &limit);
            if matches!(step, Ok(EvictionStep::Done)) {
                let voided = task.begin().and_then(|()| load_lock::void(&manifest, address));
                let stored = voided.and_then(|()| manifest.put(address, file, bytes, &limit));
                drop(manifest);
                self.count_evictions(&mut eviction);
                return stored;
            }
            drop(manifest);
            self.count_evictions(&mut eviction);
            // Without a wait, the task would not be dropped if its caller has gone.
            yield_now().await;
            if let EvictionStep::NeedsListing(serial) = step? {
                listing = Some((CacheFolder::open(&self.path)?.list(&limit)?, serial));
            }
        }
    }

    /// Call this with the manifest's lock released, since it runs a tracing subscriber.
    fn count_evictions(&self, eviction: &mut Eviction) {
        let evicted = mem::take(&mut eviction.evicted);
        if evicted > 0 {
            self.counters.evictions.fetch_add(evicted, Ordering::Relaxed);
            event!(DEBUG, evicted, "evicted from the disk cache");
        }
    }

    /// Runs `work` under the manifest's lock, as a blocking task. One that writes is then synced.
    pub(super) async fn with_manifest<R: Send + 'static>(
        self: &Arc<Self>,
        deadline: &mut Deadline,
        effect: Effect,
        work: impl FnOnce(&mut Manifest, &TimeLimit) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let this = Arc::clone(self);
        run_task(deadline, effect, CACHE, async move |mut task| {
            let _slot = change_slot(&this.path, &mut task.deadline).await?;
            let mut manifest = Manifest::lock(&this.path, &mut task.deadline).await?;
            task.begin()?;
            let output = work(&mut manifest, &task.deadline.time_limit())?;
            let folder = manifest.folder.clone();
            drop(manifest);
            if effect == Effect::Write {
                folder.sync()?;
            }
            Ok(output)
        })
        .await
    }
}
