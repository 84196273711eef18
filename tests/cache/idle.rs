//! The idle time, and iteration, which does not start it again.

use leasehold::{Cache, Clock};

use crate::support::secs;

fn idling(clock: &Clock) -> Cache<u32, u32> {
    Cache::builder().idle(secs(10)).clock(clock.clone()).build()
}

#[test]
fn each_look_up_starts_the_idle_time_again_until_the_ttl_ends() {
    let clock = Clock::manual();
    let cache = idling(&clock);
    cache.insert_with_ttl(0, 0, secs(25));
    let found = [9, 9, 6, 1].map(|wait| {
        clock.advance(secs(wait));
        cache.get(&0).is_some()
    });
    assert_eq!(found, [true, true, true, false]);
}

#[test]
fn neither_iterating_nor_holding_nor_missing_keeps_an_entry() {
    let clock = Clock::manual();
    let cache = idling(&clock);
    let _held = cache.insert(0, 0);
    clock.advance(secs(9));
    assert_eq!(cache.iter().count(), 1);
    clock.advance(secs(1));
    assert_eq!(cache.iter().count(), 0);
    assert!(cache.get(&0).is_none() && cache.get(&0).is_none());
    assert_eq!(*cache.get_or_load_blocking(&0, || Ok(1)).wait().unwrap(), 1);
}

#[test]
fn each_entry_keeps_its_own_idle_time_when_the_cache_shrinks() {
    let clock = Clock::manual();
    let cache = idling(&clock);
    (0..5_000).for_each(|key| drop(cache.insert(key, key)));
    clock.advance(secs(5));
    (0..5_000).step_by(100).for_each(|key| drop(cache.get(&key)));
    cache.retain(|key, _| key % 50 == 0);

    clock.advance(secs(5));
    let mut keys = Vec::from_iter(cache.iter().map(|(key, _)| key));
    keys.sort();
    assert_eq!(keys, Vec::from_iter((0..5_000).step_by(100)));
    clock.advance(secs(5));
    assert_eq!(cache.iter().count(), 0);
}

#[test]
fn an_iteration_sees_each_lasting_key_once_while_its_loop_changes_the_cache() {
    let cache = Cache::builder().build();
    (0..1_000).for_each(|key| drop(cache.insert(key, 0)));
    let mut seen = Vec::new();
    for (key, _) in cache.iter().filter(|&(key, _)| key < 1_000) {
        seen.push(key);
        cache.invalidate(&key);
        cache.insert(key, 1);
        cache.insert(key + 1_000, 1);
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..1_000));
}
