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
mod error;
mod flight;
mod json;
mod key;
pub mod lock;
mod merge;
pub mod limit;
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
pub use error::{Code, Error, Report, Result};
pub use key::Key;
pub use lock::{Claim, Lease, LockManager, Policy, Reservation, ReservationId};
pub use merge::OnConflict;
pub use limit::{Limiter, Pool};
pub use report::{Fence, Version};
pub use session::{Session, SessionId, SessionRegistry};
pub use snapshot::{Snapshot, SnapshotCell};
pub use store::{Collection, Record};
