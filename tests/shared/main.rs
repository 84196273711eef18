//! Sessions, permits and rates that processes share, on every backend.

mod permits;
mod rates;
mod sessions;
#[path = "../support/mod.rs"]
mod support;
