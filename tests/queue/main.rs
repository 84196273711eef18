//! The work queue, on every backend.

mod dependencies;
mod holding;
mod model;
mod order;
mod processes;
mod reserving;
#[path = "../support/mod.rs"]
mod support;
mod working;

use std::time::Duration;

use leasehold::queue::JobState;
use leasehold::{Code, Database, Job, Queue};

fn queue(db: &Database) -> Queue<String, u32> {
    db.queue("jobs")
}

/// Pushes jobs whose payloads are their ids.
fn push_all<const N: usize>(queue: &Queue<String, u32>, ids: [&str; N]) {
    ids.into_iter().for_each(|id| drop(queue.push(&id.into()).id(id).wait().unwrap()));
}

/// The next job, if one is ready now.
#[track_caller]
fn try_take(queue: &Queue<String, u32>) -> Option<Job<String, u32>> {
    match queue.take().timeout(Duration::ZERO).wait() {
        Err(error) if error.code() == Code::TimedOut => None,
        job => Some(job.unwrap()),
    }
}

/// Completes all the jobs that are or become ready, and gives their ids in that order.
#[track_caller]
fn drain(queue: &Queue<String, u32>) -> Vec<String> {
    let complete = |job: Job<_, _>| job.complete(&0).wait().map(|()| job.id().to_owned()).unwrap();
    std::iter::from_fn(|| try_take(queue)).map(complete).collect()
}

#[track_caller]
fn state(queue: &Queue<String, u32>, id: &str) -> JobState {
    queue.get(id).wait().unwrap().expect("the job should exist").state
}
