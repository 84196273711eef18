//! A cache in a folder, which outlives its process and which processes share.
//!
//! For results that are slow to make and safe to lose, such as the analysis of a file by its hash.
//! Keys are bytes, and values are any type that serde can write as JSON.
//!
//! ```
//! use leasehold::DiskCache;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # futures::executor::block_on(async {
//! let disk = DiskCache::builder(folder.path()).max_bytes(500 << 20).version("2.1").open().await?;
//!
//! let lines: u32 = disk.get_or_load("src/main.rs", async || Ok(120)).await?;
//! let again: u32 = disk.get_or_load("src/main.rs", async || unreachable!()).await?;
//! assert_eq!(lines, again);
//! # Ok::<(), leasehold::Error>(()) })?;
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # What processes share
//!
//! - **One load per key.** The others wait for its result. If the loader fails, is dropped or is
//!   killed, one of them runs its own. A load that began before an insert, remove or clear never
//!   lands after it.
//! - **One size limit.** Room is made before an entry appears, by evicting those least recently
//!   used. The limit counts the lengths of the entries' files. It leaves out files that are still
//!   being written, the file system's rounding to blocks, and a ledger of 40 bytes an entry.
//!   Processes that set different limits each apply their own when they store.
//!
//! A hit takes no lock. Serialising, compressing and writing an entry take none that another key
//! needs. Only the ledger's lock is shared, for the renames, unlinks and counting of one change.
//!
//! Opening costs the same at any size, and so does storing, on average: a full cache lists its
//! folder once to learn the order of eviction, outside the lock, and that list serves all processes
//! until each entry on it has been evicted or used.
//!
//! # Damage
//!
//! An entry that is cut short, altered, of another version or not of the type asked for is a miss.
//! A reader never removes it; it stays until it is replaced or evicted. Changes are not synced, so a
//! power cut can lose entries, and can leave the count wrong until the folder is next listed. After
//! a process is killed the count is exact. The folder, or any entry, may be deleted at any time,
//! though a change that is then under way can fail with `storage`.
//!
//! # Limits
//!
//! A value has at most 64 MiB of JSON, nested at most 100 levels. A version has at most 1 KiB. The
//! locks serve the processes of one machine. Only Linux has been tested. For `.await`, all I/O,
//! serialising and compression run on the `leasehold-io` threads.
//!
//! # Format
//!
//! Everything lies in `disk.leasehold-cache` inside the given folder, and nothing else there is
//! touched. Numbers are little-endian. A folder of a later format is `unsupported_format`.
//!
//! | Path | Content |
//! |---|---|
//! | `entries/ADDRESS` | `LHDE`, the format (`u32`, now 1), the address, the JSON's length (`u64`), then the JSON in gzip, whose CRC-32 is the checksum. Its modification time is its last use. |
//! | `ledger` | `LHDL`, the format, five `u64`s (entries, bytes, a count of changes, and the start and end of what is left of the list), a CRC-32 of all that, then the list of entries to evict: each one's address and time of use in nanoseconds (`u64`). It is rebuilt from `entries` if damaged. |
//! | `.leasehold-lock`, `.leasehold-queue` | Empty. The ledger's lock, and the place of its next holder. |
//! | `loads/ADDRESS` | Empty. Locked by the process that is loading that key, whose load lands only if the file still has this name. |
//! | `tmp/` | Entries that are being written, and cleared ones that are being deleted. |
//!
//! `ADDRESS` is the SHA-256 of the version's length (`u64`), the version and the key, in hex.

mod builder;
mod claim;
mod entry;
mod folder;
mod ledger;
mod load;
mod room;
mod shared;

use std::fmt;
use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::builder::DiskCacheBuilder;
pub use self::load::GetOrLoad;
use self::shared::Shared;
use crate::error::Result;
use crate::request::Request;
use crate::rt::{Effect, run_io};

/// What a request says that it was waiting for.
const CACHE: &str = "the disk cache";

/// A handle to a cache on disk. Clones share their loads and counters.
///
/// The [module](self) describes what it promises.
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
pub struct DiskCache(Arc<Shared>);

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
        let (shared, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            shared.find(address, &mut deadline).await.inspect(|found| shared.count(found))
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
    /// `limit_exceeded` if the value is past a [limit](self#limits) or larger, compressed, than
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
        let (shared, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            let writer = Arc::clone(&shared);
            let write = move || writer.write(address, &value);
            let written = run_io(&mut deadline, Effect::None, CACHE, write).await?;
            shared.store(written, None, &mut deadline).await?;
            shared.void(address);
            Ok(())
        })
    }

    /// Removes the entry of `key` in this version, and tells whether there was one.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the entry is removed or not, and never after a later change.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Request<bool> {
        let (shared, address) = (Arc::clone(&self.0), self.0.address(key.as_ref()));
        Request::new(&self.0.clock, move |mut deadline| async move {
            let removed = shared.locked(&mut deadline, Effect::Write, move |ledger| {
                claim::void(ledger, address)?;
                ledger.remove(address)
            });
            removed.await.inspect(|_| shared.void(address))
        })
    }

    /// Removes every entry, of every version. Others can go on while the files are deleted.
    ///
    /// # Cancel safety
    ///
    /// If dropped, all entries are removed or none.
    pub fn clear(&self) -> Request<()> {
        let shared = Arc::clone(&self.0);
        Request::new(&self.0.clock, move |mut deadline| async move {
            let cleared = shared.locked(&mut deadline, Effect::Write, |ledger| {
                claim::void_all(ledger)?;
                ledger.clear().map(|()| ledger.folder().clone())
            });
            let folder = cleared.await?;
            shared.void_all();
            // The cache is empty already. Files that outlast the deadline go with the next open.
            let sweep = move || {
                folder.sweep();
                Ok(())
            };
            run_io(&mut deadline, Effect::None, CACHE, sweep).await.or(Ok(()))
        })
    }

    /// The size of the whole cache, and this handle's counters.
    pub fn stats(&self) -> Request<DiskCacheStats> {
        let shared = Arc::clone(&self.0);
        Request::new(&self.0.clock, move |mut deadline| async move {
            let totals = shared.locked(&mut deadline, Effect::None, |ledger| Ok(ledger.totals()));
            let (totals, counters) = (totals.await?, &shared.counters);
            let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
            Ok(DiskCacheStats {
                entries: totals.entries,
                bytes: totals.bytes,
                max_bytes: shared.max_bytes,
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
