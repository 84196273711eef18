//! Shared state for MCP servers that many agents use at once.
#![allow(dead_code, unused_imports, unused_macros)]

#[macro_use]
mod trace;

#[cfg(feature = "files")]
mod atomic_file;
mod bounds;
mod clock;
mod error;
mod flight;
mod json;
mod key;
mod merge;
pub mod report;
pub mod request;
mod secret;
mod sync;

pub use clock::Clock;
pub use error::{Code, Error, Report, Result};
pub use key::Key;
pub use merge::OnConflict;
pub use report::{Fence, Version};
