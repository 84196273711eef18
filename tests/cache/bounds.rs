//! Eviction and expiry.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use leasehold::{Cache, Clock};

use crate::support::{eventually, ms, secs};

#[test]
fn nothing_is_evicted_below_the_capacity_and_no_more_is_kept() {
    for capacity in [1, 2, 7, 300, 5_000] {
        // Values are counted by their owners, since `stats` would sweep.
        let (cache, value) = (Cache::builder().capacity(capacity).build(), Arc::new(()));
        for key in 0..3 * capacity {
            cache.insert(key, Arc::clone(&value));
            assert_eq!(Arc::strong_count(&value) - 1, capacity.min(key + 1));
        }
    }
}

#[test]
fn the_bound_holds_after_threads_have_raced() {
    let (cache, value) = (Cache::builder().capacity(1_000).build(), Arc::new(()));
    thread::scope(|scope| {
        for thread in 0..4 {
            let insert = |key| drop(cache.insert(key, Arc::clone(&value)));
            scope.spawn(move || (0..5_000).map(|n| (thread, n)).for_each(insert));
        }
    });
    assert!(Arc::strong_count(&value) - 1 <= 1_000);
    assert_eq!(cache.stats().entries as usize, Arc::strong_count(&value) - 1);
}

#[test]
fn a_scan_does_not_push_out_the_keys_that_are_used_often() {
    let cache = Cache::builder().capacity(1_000).build();
    let read = |key| drop(cache.get_or_load_blocking(&key, || Ok(())).wait());
    (0..3).flat_map(|_| 0..500).for_each(read);
    (1_000..20_000).for_each(read);
    assert!((0..500).all(|key| cache.get(&key).is_some()));
}

#[test]
fn one_value_may_take_the_whole_weight_and_a_heavier_one_is_not_kept() {
    let cache = Cache::builder().max_weight(10_000, |_, &weight| weight).build();
    (0..100).for_each(|key| drop(cache.insert(key, 100)));
    cache.insert(100, 10_000);
    assert_eq!((cache.stats().entries, cache.get(&100).as_deref()), (1, Some(&10_000)));

    cache.insert(1, 0);
    cache.insert(2, 5);
    assert_eq!(*cache.insert(2, usize::MAX), usize::MAX);
    assert!(cache.get(&2).is_none(), "the value that was replaced is stale");
    assert_eq!(cache.stats().weight, 1);
}

#[test]
fn entries_in_use_outstay_the_bound_and_leave_by_themselves_afterwards() {
    let (clock, value) = (Clock::manual(), Arc::new(()));
    let cache = Cache::builder().capacity(2).clock(clock.clone()).build();
    let held: Vec<_> = (0..10).map(|key| cache.insert(key, Arc::clone(&value))).collect();
    assert!((0..10).all(|key| cache.get(&key).is_some()));
    drop(held);
    clock.advance(secs(1));
    eventually("the bound holds again", || Arc::strong_count(&value) - 1 == 2);
}

#[test]
fn a_ttl_counts_from_the_store_and_can_be_set_for_one_entry() {
    let clock = Clock::manual();
    let cache = Cache::builder().ttl(secs(10)).clock(clock.clone()).build();
    let slow_load = || {
        clock.advance(secs(100));
        Ok(())
    };
    let _in_use = cache.get_or_load_blocking(&0, slow_load).wait().unwrap();
    cache.get_or_load(&1, async || Ok(())).ttl(secs(20)).wait().unwrap();
    cache.write(&2).wait().unwrap().set_with_ttl((), secs(30));
    cache.insert_with_ttl(3, (), Duration::MAX);

    let live = || (0..4).filter(|key| cache.get(key).is_some()).collect::<Vec<_>>();
    for first in 0..3 {
        clock.advance(secs(10) - ms(1));
        assert_eq!(live(), Vec::from_iter(first..4));
        clock.advance(ms(1));
        assert_eq!(live(), Vec::from_iter(first + 1..4));
    }
}

#[test]
fn expired_values_are_dropped_with_no_further_call() {
    let (clock, value) = (Clock::manual(), Arc::new(()));
    let cache = Cache::builder().clock(clock.clone()).build();
    for key in 0..300 {
        cache.insert_with_ttl(key, Arc::clone(&value), secs(30 - key % 3 * 10));
    }
    for left in [200, 100, 0] {
        clock.advance(secs(10));
        eventually("a sweep", || Arc::strong_count(&value) - 1 == left);
    }
}

#[test]
fn a_destructor_that_panics_does_not_end_a_sweep() {
    struct Broken(#[expect(dead_code, reason = "only counted")] Arc<()>);
    impl Drop for Broken {
        fn drop(&mut self) {
            assert!(thread::panicking(), "broken destructor");
        }
    }
    let (clock, value) = (Clock::manual(), Arc::new(()));
    let cache = Cache::builder().capacity(1).ttl(secs(10)).clock(clock.clone()).build();
    drop([0, 1, 2].map(|key| cache.insert(key, Broken(Arc::clone(&value)))));
    clock.advance(secs(1));
    eventually("the bound holds again", || Arc::strong_count(&value) - 1 == 1);
    clock.advance(secs(9));
    eventually("the last expires", || Arc::strong_count(&value) == 1);
}

#[test]
fn the_system_clock_sweeps_too() {
    let (cache, value) = (Cache::builder().ttl(ms(5)).build(), Arc::new(()));
    cache.insert(0, Arc::clone(&value));
    eventually("a sweep", || Arc::strong_count(&value) == 1);
}

#[test]
fn a_cache_that_empties_gives_its_memory_back() {
    let cache = Cache::builder().capacity(usize::MAX).build();
    let heap = allocation_counter::measure(|| {
        (0..50_000).for_each(|key| drop(cache.insert(key, key)));
        cache.retain(|key, _| key % 1_000 == 0);
    });
    assert!(heap.bytes_current < heap.bytes_max as i64 / 20, "{heap:?}");
    assert!((0..50).all(|n| cache.get(&(n * 1_000)).as_deref() == Some(&(n * 1_000))));
}

#[test]
fn a_pending_sweep_does_not_keep_a_dropped_cache_alive() {
    let value = Arc::new(());
    Cache::builder().ttl(secs(3600)).build().insert(0, Arc::clone(&value));
    assert_eq!(Arc::strong_count(&value), 1);
}
