//! One load for each key, and none that lands stale.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use leasehold::{Cache, Code, Error};

use crate::support::{Task, code, ms, never, parked, secs, waker_calling};
use crate::{cache, value};

#[test]
fn a_hundred_callers_share_one_load_even_one_that_arrives_as_it_finishes() {
    let (cache, _) = cache();
    let (gate, load) = parked();
    let first = Task::pending(cache.get_or_load("k", load));
    let others: Vec<_> = (0..98).map(|_| Task::pending(cache.get_or_load("k", never))).collect();
    // This one has missed, and has not yet looked for a load to join.
    let late = cache.get_or_load("k", never).into_future();

    gate.open(Ok(7));
    assert_eq!(*first.finish().unwrap(), 7);
    assert_eq!(*futures::executor::block_on(late).unwrap(), 7);
    assert!(others.into_iter().all(|other| *other.finish().unwrap() == 7));
    let stats = cache.stats();
    assert_eq!((stats.misses, stats.waited, stats.loads), (100, 98, 1));
}

#[test]
fn threads_that_race_over_many_keys_load_each_once() {
    let (cache, loads, start) = (Cache::builder().build(), AtomicU32::new(0), Barrier::new(8));
    let race = || {
        start.wait();
        for key in 0..500 {
            let load = || {
                loads.fetch_add(1, Relaxed);
                thread::yield_now();
                Ok(key)
            };
            assert_eq!(*cache.get_or_load_blocking(&key, load).wait().unwrap(), key);
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(race))));
    assert_eq!(loads.into_inner(), 500);
}

#[test]
fn waiters_get_the_value_even_if_the_cache_cannot_keep_it() {
    let cache = Cache::builder().capacity(0).build();
    let (gate, load) = parked();
    let first = Task::pending(cache.get_or_load("k", load));
    let second = Task::pending(cache.get_or_load("k", never));
    gate.open(Ok(7));
    assert_eq!((*first.finish().unwrap(), *second.finish().unwrap()), (7, 7));
    assert_eq!(value(&cache, "k"), None);
}

#[test]
fn a_waiter_takes_over_from_a_loader_that_is_dropped_fails_or_panics() {
    for fate in ["dropped", "fails", "panics"] {
        let (cache, _) = cache();
        let (gate, load) = parked();
        let first = Task::pending(cache.get_or_load("k", load));
        let _never_polled_again = Task::pending(cache.get_or_load("k", never));
        let second = Task::pending(cache.get_or_load("k", async || Ok(2)));
        match fate {
            "dropped" => drop(first),
            "fails" => {
                gate.open(Err(Error::new(Code::NotFound, "no source")));
                assert_eq!(code(first.finish()), Code::NotFound);
            }
            _ => {
                drop(gate);
                assert!(catch_unwind(AssertUnwindSafe(|| first.finish())).is_err());
            }
        }
        assert_eq!(*second.finish().unwrap(), 2, "{fate}");
    }
}

#[test]
fn waiters_for_a_loader_that_is_never_polled_time_out_and_other_keys_go_on() {
    let (cache, clock) = cache();
    let (_gate, load) = parked();
    let _stuck = Task::pending(cache.get_or_load("k", load));
    let waiter = Task::pending(cache.get_or_load("k", never).timeout(secs(5)));
    assert_eq!(*cache.get_or_load("other", async || Ok(1)).wait().unwrap(), 1);
    assert_eq!(code(cache.get_or_load("k", never).cancel_on(async {}).wait()), Code::Cancelled);
    clock.advance(secs(5));
    assert_eq!(code(waiter.finish()), Code::TimedOut);
}

#[test]
fn a_loader_that_hangs_gives_the_key_back_at_its_deadline() {
    let (cache, clock) = cache();
    let (_gate, load) = parked();
    let hung = Task::pending(cache.get_or_load("k", load).timeout(secs(5)));
    let waiter = Task::pending(cache.get_or_load("k", async || Ok(2)));
    clock.advance(secs(5));
    assert_eq!(code(hung.finish()), Code::TimedOut);
    assert_eq!(*waiter.finish().unwrap(), 2);
}

#[test]
fn a_blocking_caller_drives_an_async_loader_to_its_end_or_its_deadline() {
    let cache = Cache::<String, u32>::builder().build();
    let hung = cache.get_or_load("k", std::future::pending).timeout(ms(5));
    assert_eq!(code(hung.wait()), Code::TimedOut);
    let load = async || Ok(smol::unblock(|| 1).await);
    assert_eq!(*cache.get_or_load("k", load).wait().unwrap(), 1);
}

#[test]
fn a_timeout_of_zero_loads_but_does_not_queue() {
    let (cache, clock) = cache();
    let (gate, load) = parked();
    let mut first = Task::pending(cache.get_or_load("k", load).timeout(secs(0)));
    assert_eq!(code(cache.get_or_load("k", never).timeout(secs(0)).wait()), Code::TimedOut);
    clock.advance(secs(29));
    assert!(first.poll().is_pending());
    gate.open(Ok(1));
    assert_eq!(*first.finish().unwrap(), 1);
}

#[test]
fn a_loader_that_asks_for_its_own_key_gets_an_error() {
    let cache = Cache::<String, u32>::builder().build();
    let inner = || cache.get_or_load_blocking("k", || Ok(1)).timeout(ms(5)).wait().map(|n| *n);
    assert_eq!(code(cache.get_or_load_blocking("k", inner).wait()), Code::TimedOut);
    assert_eq!(*cache.get_or_load_blocking("k", || Ok(2)).wait().unwrap(), 2);
}

#[test]
fn a_load_that_began_before_any_kind_of_write_never_lands_after_it() {
    type Write = fn(&Cache<String, u32>);
    let writes: [(Write, Option<u32>); 6] = [
        (|cache| drop(cache.invalidate("k")), None),
        (|cache| cache.clear(), None),
        (|cache| cache.retain(|_, _| true), None),
        (|cache| drop(cache.write("k").wait().unwrap()), None),
        (|cache| drop(cache.insert("k".into(), 2)), Some(2)),
        (|cache| cache.write("k").wait().unwrap().set(2), Some(2)),
    ];
    for (write, expected) in writes {
        let (cache, _) = cache();
        let (gate, load) = parked();
        let stale = Task::pending(cache.get_or_load("k", load));
        let waiter = Task::pending(cache.get_or_load("k", async || Ok(2)));
        write(&cache);
        gate.open(Ok(1));
        assert_eq!(*stale.finish().unwrap(), 1);
        assert_eq!((value(&cache, "k"), cache.stats().stale_loads), (expected, 1));
        assert_eq!(*waiter.finish().unwrap(), 2);
    }
}

#[test]
fn a_later_caller_joins_the_fresh_load_when_the_stale_one_finishes() {
    let (cache, _) = cache();
    let ((gate_a, load_a), (gate_b, load_b)) = (parked(), parked());
    let a = Task::pending(cache.get_or_load("k", load_a));
    cache.invalidate("k");
    let b = Task::pending(cache.get_or_load("k", load_b));
    gate_a.open(Ok(1));
    a.finish().unwrap();
    let c = Task::pending(cache.get_or_load("k", never));
    gate_b.open(Ok(2));
    assert_eq!((*b.finish().unwrap(), *c.finish().unwrap()), (2, 2));
}

#[test]
fn with_a_frozen_clock_a_clear_removes_what_came_before_it_and_no_more() {
    let (cache, _) = cache();
    cache.insert("before".into(), 1);
    cache.clear();
    cache.insert("after".into(), 2);
    assert_eq!((value(&cache, "before"), value(&cache, "after")), (None, Some(2)));
}

#[test]
fn a_waker_may_call_the_cache() {
    let (cache, _) = cache();
    let (_gate, load) = parked();
    let _first = Task::pending(cache.get_or_load("k", load));
    let mut waiter = Task::new(cache.get_or_load("k", never));
    let again = cache.clone();
    let waker = waker_calling(move || drop(again.insert("k".into(), 9)));
    assert!(waiter.poll_with(&waker).is_pending());
    cache.invalidate("k");
    assert_eq!(value(&cache, "k"), Some(9));
}
