//! The cache.

mod bounds;
mod executors;
mod idle;
mod loads;
mod model;
mod removals;
#[path = "../support/mod.rs"]
mod support;
mod writes;

use std::sync::Barrier;
use std::thread;

use leasehold::cache::WriteGuard;
use leasehold::{Cache, Cached, Clock};

/// A cache on a clock that stands still.
fn cache() -> (Cache<String, u32>, Clock) {
    let clock = Clock::manual();
    (Cache::builder().clock(clock.clone()).build(), clock)
}

fn value(cache: &Cache<String, u32>, key: &str) -> Option<u32> {
    cache.get(key).map(|value| *value)
}

#[test]
fn handles_and_guards_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Cache<String, String>, Cached<String>, WriteGuard<String, String>)>();
}

#[test]
fn every_look_up_is_counted_while_many_threads_come_and_go() {
    const THREADS: usize = 100;
    let (cache, _) = cache();
    cache.insert("k".into(), 1);
    let all_alive = Barrier::new(THREADS);
    let look = || {
        cache.get("missing");
        all_alive.wait();
        (0..2_000).for_each(|_| drop(cache.get("k")));
    };
    for _ in 0..2 {
        thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(look))));
    }
    assert_eq!((cache.stats().hits, cache.stats().misses), (400_000, 200));
}

#[test]
fn a_hit_allocates_nothing() {
    let cache = Cache::builder().ttl(support::secs(3600)).idle(support::secs(600)).build();
    cache.insert("k".to_owned(), 1);
    let heap = allocation_counter::measure(|| {
        assert_eq!(value(&cache, "k"), Some(1));
        assert_eq!(*cache.get_or_load("k", support::never).wait().unwrap(), 1);
    });
    assert_eq!(heap.count_total, 0);
}
