//! Opens the place where leases and records are kept.
//!
//! | Location | Shared by | Feature |
//! |---|---|---|
//! | [`Database::memory`] | the clones of one handle | |
//! | the path of a SQLite file | the processes of one machine | `sqlite` |
//! | a `postgres://` URL | any number of machines | `postgres` |
//!
//! The calls and their guarantees are the same everywhere. A SQLite or PostgreSQL database can also be
//! opened [read-only](DatabaseBuilder::read_only), [checked](Database::check), and
//! [dumped](Database::dump) to be [restored](Database::restore) into either kind.
//!
//! # SQLite
//!
//! The file is created if it is missing, but its folder is not. It can be a database of your own:
//! this crate's tables all start with `leasehold_`. Beside `state.db` there is a folder
//! `state.db.leasehold-locks`, whose file locks tell which processes are alive. Do not remove
//! it while any is running: they would take each other for dead, in the middle of fenced work too.
//! If the database or its log is removed or replaced, the processes that have it open fail with
//! `storage`, and until they have closed it no other can open what is left.
//!
//! TTLs run on the wall clock, since reservations outlast a reboot. If that clock is set back, every
//! lease keeps the time that it had left. If it is set forward, or the machine sleeps, leases age by
//! as much.
//!
//! Never open the file other than through SQLite in a process that has it open. Closing any
//! descriptor of it drops SQLite's locks, and commits are then lost.
//!
//! Each open database has one thread, `leasehold-sqlite`, which commits all the writes that are
//! queued with one sync. While this process waits for a lease or a change, that thread also looks
//! for other processes' commits: every 0.5 ms at first, and every 20 ms once all has been quiet for a
//! while. On Linux a commit also ends that pause at once, through inotify. Otherwise the thread sleeps.
//! Async reads run on the `leasehold-io` threads.
//!
//! The write-ahead log grows to 16 MiB, or less on a disk that is nearly full, and each of up to nine connections caches up to 8 MiB.
//!
//! Processes take turns to write. One that is stopped in the middle of a commit does block the
//! others, whose calls end at their deadlines. A blocking caller does its own disk I/O when nobody
//! else is writing, and a deadline cannot interrupt a system call.
//!
#![doc = include_str!("../../docs/postgres.md")]

mod backup;
mod check;
mod collections;
mod dump;
mod format;
mod group_commit;
mod handle;
mod location;
mod memory;
#[cfg(any(feature = "sqlite", feature = "files"))]
pub(crate) mod open_files;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod read_only;
mod settings;
mod source;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use self::check::{CheckReport, Finding, FindingKind};
pub use self::collections::CollectionInfo;
#[cfg(feature = "files")]
pub(crate) use self::collections::DOCUMENT_MEMBERS;
pub use self::dump::DumpSummary;
pub use self::handle::{Database, DatabaseBuilder};
pub use self::settings::{Durability, Journal};
pub use crate::store::settings_reader::IndexInfo;
