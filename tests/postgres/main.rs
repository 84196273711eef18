//! What is particular to PostgreSQL. The behaviour suite in `lock` and `store` runs on it too.
//!
//! ```sh
//! scripts/with-postgres cargo test --all-features -- --include-ignored
//! ```
#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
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
mod urls;
mod values;
mod waking;

use leasehold::{Collection, Database};

use self::support::eventually;
use self::support::postgres::Schema;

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

/// Waits until one of the crate's connections to `schema` waits for a lock.
fn await_blocked(schema: &Schema) {
    let sql = schema.sql();
    let blocked = format!(
        "SELECT pid FROM pg_stat_activity WHERE application_name = '{}' AND wait_event_type = 'Lock'",
        schema.name()
    );
    eventually("a connection waits for a lock", || !sql.run(&blocked).is_empty());
}
