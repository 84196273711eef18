//! The limiter, its fan-out, the pool and the rate limiter.
#![cfg(not(leasehold_loom))]

#[path = "../support/mod.rs"]
mod support;

mod executors;
mod fairness;
mod limiter;
mod map;
mod model;
mod pool;
mod pool_failures;
mod rate;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use leasehold::limit::{LimiterBuilder, LimiterStats, Permit};
use leasehold::{Clock, Limiter};

/// A limiter on which nothing times out or lapses unless the test moves the clock.
fn manual(builder: LimiterBuilder) -> (Limiter, Clock) {
    let clock = Clock::manual();
    (builder.clock(clock.clone()).build(), clock)
}

fn with_total(total: usize) -> (Limiter, Clock) {
    manual(Limiter::builder().total(total))
}

/// A permit that must be free.
#[track_caller]
fn take(limiter: &Limiter, owner: &str) -> Permit {
    limiter.acquire(owner).timeout(Duration::ZERO).wait().unwrap()
}

#[track_caller]
fn assert_idle(stats: LimiterStats) {
    assert_eq!((stats.in_use, stats.waiting, stats.owners), (0, 0, 0), "{stats:?}");
}

/// Counts the [`Live`] values that it has handed out.
#[derive(Debug, Default)]
struct Census {
    born: AtomicUsize,
    alive: AtomicUsize,
    peak: AtomicUsize,
}

#[derive(Debug)]
struct Live {
    /// How many were born before it.
    id: usize,
    census: Arc<Census>,
}

impl Census {
    fn new() -> Arc<Self> {
        Arc::default()
    }

    fn birth(self: &Arc<Self>) -> Live {
        self.peak.fetch_max(self.alive.fetch_add(1, SeqCst) + 1, SeqCst);
        Live { id: self.born.fetch_add(1, SeqCst), census: Arc::clone(self) }
    }

    fn alive(&self) -> usize {
        self.alive.load(SeqCst)
    }

    fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.census.alive.fetch_sub(1, SeqCst);
    }
}

/// Runs a closure when it is dropped.
struct OnDrop(Box<dyn Fn() + Send + Sync>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        (self.0)();
    }
}

#[test]
fn handles_guards_and_futures_cross_threads() {
    use leasehold::limit::{Acquire, Checkout, Map, MapFuture, Pool, Pooled};
    type NotSync = std::cell::Cell<u8>;

    fn handle<T: Clone + Send + Sync>() {}
    fn guard<T: Send + Sync + Unpin>() {}
    fn request<T: Send + IntoFuture<IntoFuture: Send + Unpin>>() {}
    // A user's generic type can hold these without repeating any bound.
    fn _unbounded<T>(_: Pool<T>, _: Pooled<T>) {}
    handle::<Limiter>();
    handle::<Pool<NotSync>>();
    guard::<Permit>();
    guard::<Pooled<u8>>();
    request::<Acquire>();
    request::<Checkout<NotSync>>();
    request::<Map<'_, NotSync>>();
    request::<MapFuture<'_, NotSync>>();
}
