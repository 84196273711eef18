//! Leases and reservations, on every backend.

mod cancellation;
mod ending;
mod executors;
mod fencing;
mod input;
mod internal;
mod keys;
mod leaders;
mod lines;
mod listings;
mod memory;
mod model;
mod overview;
mod processes;
mod queueing;
mod reservations;
#[path = "../support/mod.rs"]
mod support;

use std::task::Poll;
use std::time::Duration;

use leasehold::request::RequestFuture;
use leasehold::{Claim, Code, LockManager, Reservation};
use support::Task;

type Waiting<T> = Task<RequestFuture<'static, T>>;

/// Returns once everything that was sent through `locks` before has been committed.
fn flush(locks: &LockManager) {
    locks.waiters().wait().unwrap();
}

/// Polls a task through the two transactions that it may need to learn where it stands.
fn nudge<T>(locks: &LockManager, task: &mut Waiting<T>) -> Poll<leasehold::Result<T>> {
    for _ in 0..2 {
        if let ready @ Poll::Ready(_) = task.poll() {
            return ready;
        }
        flush(locks);
    }
    task.poll()
}

/// Makes a request that has to wait, and returns once it is in the queue.
#[track_caller]
fn queue<T>(
    locks: &LockManager,
    request: impl IntoFuture<IntoFuture = RequestFuture<'static, T>>,
) -> Waiting<T> {
    let mut task = Task::new(request);
    assert_waits(locks, &mut task);
    task
}

#[track_caller]
fn assert_waits<T>(locks: &LockManager, task: &mut Waiting<T>) {
    assert!(nudge(locks, task).is_pending(), "the request should be waiting");
}

/// Whether a claim would be granted at once.
#[track_caller]
fn is_free(locks: &LockManager, claim: Claim) -> bool {
    match locks.acquire([claim]).timeout(Duration::ZERO).wait() {
        Ok(lease) => lease.release().wait().is_ok(),
        Err(error) if error.code() == Code::Busy => false,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
fn assert_empty(locks: &LockManager) {
    assert_eq!(locks.holders().wait().unwrap(), []);
    assert_eq!(locks.waiters().wait().unwrap(), []);
}

fn reserve(locks: &LockManager, key: &str) -> Reservation {
    locks.reserve([Claim::exclusive(key)]).ttl(support::secs(600)).wait().unwrap()
}
