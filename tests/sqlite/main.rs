//! What is particular to a SQLite file: opening it, its faults, and sharing it with others.
#![cfg(feature = "sqlite")]

mod backup;
mod blocked;
mod damage;
mod displaced;
#[cfg(unix)]
#[path = "../support/full_disk.rs"]
mod full_disk;
mod growth;
mod opening;
#[path = "../support/mod.rs"]
mod support;
mod turns;
mod wall_clock;

use leasehold::{Collection, Database};
use rusqlite::Connection;
use support::Place;

fn numbers(db: &Database) -> Collection<u32> {
    db.collection("numbers")
}

fn ids(db: &Database) -> Vec<String> {
    numbers(db).list().wait().unwrap().records.into_iter().map(|record| record.id).collect()
}

/// A connection such as the user's own program might have.
fn raw(place: &Place) -> Connection {
    Connection::open(place.location()).unwrap()
}
