//! Databases that the releases wrote open with all that they held.
//!
//! The programs that wrote them are beside them in `fixtures`. They never change, and each test opens a copy.
#![cfg(all(feature = "files", feature = "sqlite", not(leasehold_loom)))]

#[path = "../support/mod.rs"]
mod support;

mod format_1;
#[cfg(feature = "rmcp-3-http")]
mod format_2;
mod names;

use std::fs;
use std::path::{Path, PathBuf};

use self::support::Place;

fn fixtures(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(folder)
}

fn backend(place: &Place) -> &'static str {
    if place.journal().is_some() { "sqlite" } else { "postgres" }
}

/// Fills an empty place with a copy of the database in `folder`.
fn copy_database(folder: &Path, place: &Place) {
    #[cfg(feature = "postgres")]
    if let Some(schema) = place.schema() {
        let sql = fs::read_to_string(folder.join("postgres.sql")).unwrap();
        return place.run_sql(&sql.replace("fixture_schema", schema.name()));
    }
    fs::copy(folder.join("state.db"), place.location()).unwrap();
    fs::copy(folder.join("state.db-wal"), place.location() + "-wal").unwrap();
}
