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
//!   being written, the file system's rounding to blocks, and a manifest of 40 bytes an entry.
//!   Processes that set different limits each apply their own when they store.
//!
//! A hit takes no lock. Serialising, compressing and writing an entry take none that another key
//! needs. Only the manifest's lock is shared, for the renames, unlinks and counting of one change.
//!
//! Opening costs the same at any size, and so does storing, on average: a full cache lists its
//! folder once to learn the order of eviction, outside the lock, and that list serves all processes
//! until each entry on it has been evicted or used. A listing stops at the deadline of the call that
//! makes it, so a very large cache needs a timeout in which its folder can be listed.
//!
//! # Damage
//!
//! An entry that is cut short, altered, of another version or not of the type asked for is a miss.
//! A reader never removes it; it stays until it is replaced or evicted. After a process is killed the
//! count is exact. The folder, or any entry, may be deleted at any time, though a change that is then
//! under way can fail with `storage`.
//!
//! A power cut can lose entries, and can leave the count wrong until the folder is next listed. It cannot
//! bring back a value that `insert`, `remove` or `clear` has done away with, since those wait for the
//! folder to be synced. A load does not.
//!
//! # Limits
//!
//! A value has at most 64 MiB of JSON, nested at most 100 levels. A version has at most 1 KiB. The
//! locks serve the processes of one machine. Each load that is under way keeps one file open.
//! For `.await`, all I/O,
//! serialising and compression run on the `leasehold-io` threads, and a call that waits takes none.
//!
//! # Format
//!
//! Everything lies in `disk.leasehold-cache` inside the given folder, and nothing else there is
//! touched. Numbers are little-endian. A folder of a later format is `unsupported_format`.
//!
//! | Path | Content |
//! |---|---|
//! | `entries/ADDRESS` | `LHDE`, the format (`u32`, now 1), the address, the JSON's length (`u64`), then the JSON in gzip, whose CRC-32 is the checksum. Its modification time is its last use. |
//! | `ledger` | The manifest: `LHDL`, the format, five `u64`s (entries, bytes, a count of changes, and the start and end of what is left of the list), a CRC-32 of all that, then the list of entries to evict: each one's address and time of use in nanoseconds (`u64`). It is rebuilt from `entries` if damaged. |
//! | `.leasehold-lock`, `.leasehold-queue` | Empty. The manifest's lock, and the queue for it. |
//! | `loads/ADDRESS` | Empty. Locked by the process that is loading that key, whose load lands only if the file still has this name. |
//! | `tmp/` | Entries that are being written, and cleared ones that are being deleted. |
//!
//! `ADDRESS` is the SHA-256 of the version's length (`u64`), the version and the key, in hex.

mod folder;
mod handle;
mod inner;
mod load;
mod load_lock;
mod manifest;

pub use self::handle::{DiskCache, DiskCacheBuilder, DiskCacheStats};
pub use self::load::GetOrLoad;
