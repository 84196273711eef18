//! What is particular to PostgreSQL. The behaviour suite in `lock` and `store` runs on it too.
//!
//! ```sh
//! scripts/with-postgres cargo test --all-features -- --include-ignored
//! ```
#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod commit_gate;
mod crashes;
mod cuts;
mod failover;
mod format;
mod heartbeats;
mod opening;
mod order;
mod relay;
mod stalls;
mod tls;
mod traffic;
mod urls;
mod values;
mod waking;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use leasehold::{Collection, Database};

use self::support::eventually;
use self::support::postgres::Schema;

/// Stops the workers when dropped, so that a failed test ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Opens a database on the system clock, so that its time is the server's.
#[track_caller]
fn open(url: &str) -> Database {
    Database::open(url).wait().unwrap()
}

fn notes(db: &Database) -> Collection<String> {
    db.collection("notes")
}

#[track_caller]
fn note(db: &Database, id: &str) -> Option<String> {
    notes(db).get(id).wait().unwrap().map(|record| record.value)
}

/// Waits until exactly `count` of the crate's connections to `schema` wait for a lock.
#[track_caller]
fn await_blocked(schema: &Schema, count: usize) {
    await_connections(schema, "wait_event_type = 'Lock'", count);
}

/// Waits until exactly `count` of the crate's connections to `schema` meet a condition on
/// `pg_stat_activity`.
#[track_caller]
fn await_connections(schema: &Schema, condition: &str, count: usize) {
    let (sql, name) = (schema.sql(), schema.name());
    let matching = format!(
        "SELECT pid FROM pg_stat_activity WHERE application_name = '{name}' AND {condition}"
    );
    eventually(&format!("{count} with {condition}"), || sql.run(&matching).len() == count);
}

/// The SQL for the 16 hexadecimal digits that name one of `schema`'s advisory locks, or its channel.
fn hashed_name(schema: &Schema, kind: &str, name: &str) -> String {
    let parts = ["leasehold", schema.name(), kind, name].join(r"\000");
    format!("left(encode(sha256('{parts}'), 'hex'), 16)")
}
