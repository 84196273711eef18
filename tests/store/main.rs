//! The store, on every backend.

#[cfg(feature = "sqlite")]
mod checks;
mod contention;
mod deadlines;
mod drafts;
#[cfg(feature = "sqlite")]
mod dumps;
mod executors;
mod expiry;
mod feed;
mod fencing;
mod guards;
mod index_model;
mod indexes;
mod input;
mod inspecting;
mod lossless;
mod merging;
mod model;
mod processes;
mod read_only;
mod records;
mod retries;
mod shapes;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod transaction_model;
mod transactions;

use leasehold::{Collection, Database};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Task {
    title: String,
    votes: u32,
    comments: Vec<String>,
}

fn task(title: &str) -> Task {
    Task { title: title.to_owned(), ..Task::default() }
}

fn tasks(db: &Database) -> Collection<Task> {
    db.collection("tasks")
}

/// The value of a record that must exist.
#[track_caller]
fn value<T: Serialize + serde::de::DeserializeOwned + 'static>(
    collection: &Collection<T>,
    id: &str,
) -> T {
    collection.get(id).wait().unwrap().expect("the record should exist").value
}

fn ids<T>(records: Vec<leasehold::Record<T>>) -> Vec<String> {
    records.into_iter().map(|record| record.id).collect()
}

/// Puts `count` records, whose ids are `n0000` and so on, in one write.
fn fill<T: Serialize + serde::de::DeserializeOwned>(
    db: &Database,
    collection: &Collection<T>,
    count: u32,
    value: impl Fn(u32) -> T,
) {
    let put =
        |batch: leasehold::store::Batch, n| batch.put(collection, format!("n{n:04}"), &value(n));
    (0..count).fold(db.batch(), put).wait().unwrap();
}
