//! Shared state for MCP servers that many agents use at once.
#![allow(dead_code, unused_imports, unused_macros)]

#[macro_use]
mod trace;

#[cfg(feature = "files")]
mod atomic_file;
mod bounds;
pub mod cache;
mod clock;
pub mod database;
#[cfg(feature = "files")]
pub mod disk_cache;
#[cfg(feature = "files")]
pub mod document;
mod error;
#[cfg(feature = "files")]
pub mod files;
mod flight;
mod json;
#[cfg(feature = "files")]
pub mod json_file;
mod key;
pub mod limit;
pub mod lock;
#[cfg(feature = "rmcp-3")]
mod mcp;
mod merge;
pub mod report;
pub mod request;
mod secret;
pub mod session;
pub mod snapshot;
pub mod store;
mod sweep;
mod sync;

pub use cache::{Cache, Cached};
pub use clock::Clock;
pub use database::Database;
#[cfg(feature = "files")]
pub use disk_cache::DiskCache;
pub use error::{Code, Error, Report, Result};
#[cfg(feature = "files")]
pub use files::{Files, Sha256};
#[cfg(feature = "files")]
pub use json_file::JsonFile;
pub use key::Key;
pub use limit::{Limiter, Permit, Pool, Pooled};
pub use lock::{Claim, Lease, LockManager, Policy, Reservation, ReservationId};
pub use merge::OnConflict;
pub use report::{Fence, Version};
pub use session::{Session, SessionId, SessionRegistry};
pub use snapshot::{Snapshot, SnapshotCell};
pub use store::{Collection, Record};
