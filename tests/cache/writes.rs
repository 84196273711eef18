//! Write guards, and users' code that calls back into the cache.

use std::collections::VecDeque;

use leasehold::{Cache, Clock, Code};

use crate::support::{Task, code, never, secs};
use crate::{cache, value};

#[test]
fn a_guard_holds_up_writers_of_its_key_and_no_reader() {
    let (cache, _) = cache();
    cache.insert("k".into(), 1);
    let mut entry = cache.write("k").wait().unwrap();
    let next = Task::pending(cache.write("k"));
    cache.write("other").wait().unwrap().set(5);
    assert_eq!(value(&cache, "k"), Some(1));
    assert_eq!(*cache.get_or_load("k", never).wait().unwrap(), 1);

    entry.set(2);
    assert_eq!(value(&cache, "k"), Some(2));
    assert!(!next.is_woken());
    drop(entry);
    assert_eq!(next.finish().unwrap().remove().as_deref(), Some(&2));
    assert_eq!(value(&cache, "k"), None);
}

#[test]
fn a_guard_stays_exclusive_through_invalidation() {
    let (cache, _) = cache();
    let _entry = cache.write("k").wait().unwrap();
    cache.invalidate("k");
    cache.clear();
    cache.insert("k".into(), 1);
    assert_eq!(code(cache.write("k").timeout(secs(0)).wait()), Code::TimedOut);
}

#[test]
fn a_load_of_a_missing_key_runs_once_the_last_writer_has_left_it_empty() {
    let (cache, _) = cache();
    let entry = cache.write("k").wait().unwrap();
    let next = Task::pending(cache.write("k"));
    let mut load = Task::pending(cache.get_or_load("k", async || Ok(1)));
    drop(entry);
    assert!(load.poll().is_pending());
    drop(next.finish().unwrap());
    assert_eq!(*load.finish().unwrap(), 1);
}

#[test]
fn the_end_of_a_turn_wakes_the_next_writer_alone_and_no_newcomer_gets_ahead() {
    let (cache, _) = cache();
    let mut entry = cache.write("k").wait().unwrap();
    let mut line: VecDeque<_> = (0..10).map(|_| Task::pending(cache.write("k"))).collect();
    for _ in 0..30 {
        drop(entry);
        line.push_back(Task::pending(cache.write("k")));
        let next = line.pop_front().unwrap();
        assert!(!line.iter().any(Task::is_woken));
        entry = next.finish().unwrap();
    }
    assert_eq!(cache.stats().waited, 40);
}

#[test]
fn a_writer_that_gives_up_before_or_after_its_wake_up_holds_nobody_up() {
    let (cache, clock) = cache();
    let entry = cache.write("k").wait().unwrap();
    let times_out = Task::pending(cache.write("k").timeout(secs(5)));
    let [late, early, last] = [(); 3].map(|()| Task::pending(cache.write("k")));
    clock.advance(secs(5));
    assert_eq!(code(times_out.finish()), Code::TimedOut);
    drop(early);
    assert!(!late.is_woken());
    drop(entry);
    drop(late);
    drop(last.finish().unwrap());
    assert_eq!(*cache.get_or_load("k", async || Ok(1)).timeout(secs(0)).wait().unwrap(), 1);
}

#[test]
fn writers_that_ignore_their_wake_up_are_passed_over_after_a_second_and_keep_their_place() {
    let (cache, clock) = cache();
    let entry = cache.write("k").wait().unwrap();
    let [mut slow, _never_polled, next] = [(); 3].map(|()| Task::pending(cache.write("k")));
    drop(entry);
    clock.advance(secs(1));
    let entry = next.finish().unwrap();
    let newcomer = Task::pending(cache.write("k"));
    assert!(slow.poll().is_pending());
    drop(entry);
    drop(slow.finish().unwrap());
    drop(newcomer.finish().unwrap());
}

#[test]
fn a_writer_that_was_passed_over_keeps_loads_out_only_once_it_is_polled_again() {
    let (cache, clock) = cache();
    let entry = cache.write("k").wait().unwrap();
    let slow = Task::pending(cache.write("k"));
    let load = Task::pending(cache.get_or_load("k", async || Ok(1)));
    drop(entry);
    clock.advance(secs(1));
    assert_eq!(*load.finish().unwrap(), 1);

    let mut entry = slow.finish().unwrap();
    entry.remove();
    assert_eq!(code(cache.get_or_load("k", never).timeout(secs(0)).wait()), Code::TimedOut);
}

#[test]
fn a_load_waits_for_a_value_and_not_for_the_end_of_the_turn() {
    let (cache, _) = cache();
    let mut entry = cache.write("k").wait().unwrap();
    let load = Task::pending(cache.get_or_load("k", never));
    entry.set(1);
    assert_eq!(*load.finish().unwrap(), 1);

    entry.remove();
    let load = Task::pending(cache.get_or_load("k", never));
    cache.insert("k".into(), 2);
    assert_eq!(*load.finish().unwrap(), 2);
}

#[test]
fn an_entry_is_not_evicted_under_its_guard() {
    let cache = Cache::builder().capacity(2).build();
    cache.insert(0, 0);
    let entry = cache.write(&0).wait().unwrap();
    (1..100).for_each(|key| drop(cache.insert(key, key)));
    assert_eq!(entry.get().as_deref(), Some(&0));
}

#[test]
fn destructors_weighers_and_predicates_may_call_the_cache() {
    struct Calls(Cache<u32, Calls>);
    impl Drop for Calls {
        fn drop(&mut self) {
            self.0.invalidate(&u32::MAX);
        }
    }
    let clock = Clock::manual();
    let weigher = |_: &u32, value: &Calls| usize::from(value.0.invalidate(&u32::MAX).is_none());
    let cache = Cache::builder().max_weight(2, weigher).ttl(secs(1)).clock(clock.clone()).build();
    let fill = || [0, 0, 1, 2, 3].map(|key| drop(cache.insert(key, Calls(cache.clone()))));
    let ways_out: [&dyn Fn(); 4] = [
        &|| cache.clear(),
        &|| (0..4).for_each(|key| drop(cache.invalidate(&key))),
        &|| cache.retain(|_, _| cache.invalidate(&u32::MAX).is_some()),
        &|| clock.advance(secs(1)),
    ];
    for way_out in ways_out {
        fill();
        way_out();
        assert_eq!(cache.stats().entries, 0);
    }
}

#[test]
fn retain_spares_a_value_that_replaced_the_one_it_judged() {
    let (cache, _) = cache();
    cache.insert("k".into(), 1);
    cache.retain(|key, _| *cache.insert(key.clone(), 2) == 0);
    assert_eq!(value(&cache, "k"), Some(2));
}
