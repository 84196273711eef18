//! The store, on every backend.

mod contention;
mod deadlines;
mod drafts;
mod executors;
mod feed;
mod fencing;
mod input;
mod lossless;
mod merging;
mod model;
mod processes;
mod records;
mod retries;
#[path = "../support/mod.rs"]
mod support;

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
