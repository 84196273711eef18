//! The example servers, built as they are shipped and driven as child processes.

#[path = "../support/mod.rs"]
mod support;

mod analysis;
mod claims;
mod commands;
mod copying;
mod durable;
mod edits;
mod errors;
mod files;
mod harness;
mod http;
#[cfg(feature = "rmcp-3-http")]
mod http_sessions;
mod input;
mod jobs;
mod manual;
mod memory;
mod processes;
mod protocol;
mod resource_updates;
mod sessions;
#[cfg(all(feature = "share", target_os = "linux"))]
mod sharing;
mod tasks;
mod work;
