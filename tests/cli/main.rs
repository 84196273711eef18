//! The `leasehold` command, run as a program on SQLite and on PostgreSQL.

mod backup;
mod harness;
mod import;
mod jobs;
#[cfg(target_os = "linux")]
mod manual;
mod records;
#[cfg(unix)]
mod run;
mod status;
#[path = "../support/mod.rs"]
mod support;
#[cfg(unix)]
mod terminal;
mod usage;
