//! Shared state for MCP servers that many agents use at once.
//!
//! A host starts one copy of a server for each agent, so two copies that read, change and write back the
//! same state lose each other's work. This crate lets them share records, locks, jobs and files.
//!
//! An acknowledged write is never lost, a holder that lost its lease cannot write, and nothing waits
//! past its deadline. That holds in one process, across processes on a SQLite file, and across
//! machines on PostgreSQL, for blocking and async callers on any executor.
//!
//! ```
//! use leasehold::Database;
//!
//! # futures::executor::block_on(async {
//! let db = Database::memory(); // or `Database::open("state.db").await?`
//! let votes = db.collection::<u64>("votes");
//!
//! // Every vote counts, however many callers run this at once.
//! votes.update("task-1", |n| *n += 1).or_insert(&0).await?;
//!
//! // One agent at a time. If the lease has ended, the write is refused.
//! let lease = db.locks().exclusive("votes/task-2").owner("agent-7").await?;
//! votes.put("task-2", &0).under(&lease).await?;
//! # Ok::<(), leasehold::Error>(()) }).unwrap();
//! ```
//!
//! # Where to start
//!
//! | To | Use | Page |
//! |---|---|---|
//! | keep agents out of each other's work | [`LockManager`] | [`lock`] |
//! | keep records that many change at once | [`Database`], [`Collection`] | [`database`], [`store`] |
//! | change several together, and find them by their fields | [`Transaction`], [`Index`] | [`store`] |
//! | hand out jobs, each to one worker | [`Queue`] | [`queue`] |
//! | start something once, and close it once | [`SessionRegistry`] | [`session`] |
//! | load a value once, and never serve it stale | [`Cache`] | [`cache`] |
//! | replace state while others read it | [`SnapshotCell`] | [`snapshot`] |
//! | cap concurrent work, with agents taking turns | [`Limiter`], [`Pool`] | [`limit`] |
//! | cap how often each agent calls | [`RateLimiter`] | [`limit`] |
//! | share sessions, permits and rates between processes | [`Database`] | [`shared`] |
#![cfg_attr(
    feature = "files",
    doc = "| edit files in parallel | [`Files`] | [`files`] |",
    doc = "| share a `data.json` | [`JsonFile`] | [`json_file`], [`document`] |",
    doc = "| keep results on disk | [`DiskCache`] | [`disk_cache`] |"
)]
//!
//! Each of these is a handle that is cheap to clone, and `Send + Sync`. Whatever may wait returns a
//! [`request`], which has a deadline and is finished with `.await` or `.wait()`. Whatever fails gives
//! an [`Error`], whose [`Report`] is written for a model to read. A manual [`Clock`] lets tests move
//! time.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` (default) | [`Database::open`] on a file. SQLite is bundled |
//! | `files` (default) | `Files`, `JsonFile`, `DiskCache`, and importing a JSON document |
//! | `postgres` | [`Database::open`] on a `postgres://` URL |
//! | `rmcp-3` | The module `rmcp_3`, and [`Error`] as the result of an rmcp 3 tool |
//! | `rmcp-3-http` | `rmcp_3::HttpSessions`: HTTP sessions that any replica can go on with |
//! | `share` | The module `share`: one process behind many launches of a stdio server |
//! | `cli` | The `leasehold` command, for `cargo install`. It adds nothing to the library |
//! | `schemars-1` | `JsonSchema` for every type that serialises |
//! | `tracing` | Events for grants, waits, losses, conflicts and evictions |
//! | `loom` | With `--cfg leasehold_loom`, runs the crate on loom's primitives |
//!
//! Without the default features there is no C code and no async runtime among the dependencies.
#![cfg_attr(
    not(all(feature = "files", feature = "sqlite", feature = "postgres", feature = "rmcp-3")),
    allow(dead_code, unused_imports, reason = "the core offers what any backend may need")
)]

#[macro_use]
mod trace;

mod bounds;
pub mod cache;
pub mod database;
mod error;
#[cfg(feature = "files")]
mod fs;
mod json;
mod key;
pub mod limit;
pub mod lock;
pub mod queue;
pub mod report;
pub mod request;
#[cfg(feature = "rmcp-3")]
pub mod rmcp_3;
mod rt;
mod secret;
pub mod session;
#[cfg(feature = "share")]
pub mod share;
pub mod shared;
#[cfg(any(feature = "sqlite", feature = "files"))]
mod side_access;
pub mod snapshot;
pub mod store;
mod unexpanded;

pub use cache::{Cache, Cached};
pub use database::Database;
#[cfg(feature = "files")]
pub use disk_cache::DiskCache;
pub use error::{Code, Error, Report, Result};
#[cfg(feature = "files")]
pub use files::{Files, Sha256};
#[cfg(feature = "files")]
pub use fs::{disk_cache, document, files, json_file};
pub use json::merge::OnConflict;
#[cfg(feature = "files")]
pub use json_file::JsonFile;
pub use key::Key;
pub use limit::{Limiter, Permit, Pool, Pooled, Rate, RateLimiter};
pub use lock::{Claim, Lease, LockManager, Policy, Reservation, ReservationId};
pub use queue::{Job, Queue};
pub use report::{Fence, Version};
pub use rt::Clock;
pub use session::{Session, SessionId, SessionRegistry};
pub use snapshot::{Snapshot, SnapshotCell};
pub use store::{Collection, Index, Record, Transaction};

/// Runs the code in the manual.
#[cfg(all(
    doctest,
    feature = "files",
    feature = "sqlite",
    feature = "rmcp-3-http",
    feature = "share"
))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/records.md")]
    struct Records;
    #[doc = include_str!("../docs/server.md")]
    struct Server;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/tracing.md")]
    struct Tracing;
}
