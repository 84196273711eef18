//! Races in the cache.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use leasehold::cache::{RemovalReason, WriteGuard};
use leasehold::request::RequestFuture;
use leasehold::{Cache, Clock, Error};
use loom::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::{model, race};

type Numbers = Cache<u32, u32>;

fn caches(capacity: usize) -> (Numbers, Numbers) {
    let cache = Cache::builder().capacity(capacity).clock(Clock::manual()).build();
    (cache.clone(), cache)
}

fn load(cache: &Numbers, value: impl FnOnce() -> u32 + Send) -> u32 {
    *cache.get_or_load_blocking(&0, || Ok(value())).wait().unwrap()
}

fn queued_writer(cache: &Numbers) -> RequestFuture<'static, WriteGuard<u32, u32>> {
    let mut writer = cache.write(&0).into_future();
    assert!(Pin::new(&mut writer).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    writer
}

/// A load reads a source, while another thread changes that and then calls `forget`.
fn a_stale_load_never_lands(forget: fn(&Numbers)) {
    model(move || {
        let ((cache, other), source) = (caches(9), Arc::new(AtomicU32::new(1)));
        let changed = Arc::clone(&source);
        let change = move || {
            changed.fetch_add(1, SeqCst);
            forget(&other);
            assert_eq!(load(&other, || 2), 2);
        };
        race(|| load(&cache, || source.load(SeqCst)), change);
        assert_eq!(load(&cache, || 2), 2);
    });
}

#[test]
fn load_against_invalidate_leaves_nothing_stale() {
    a_stale_load_never_lands(|cache| drop(cache.invalidate(&0)));
}

#[test]
fn load_against_clear_leaves_nothing_stale() {
    a_stale_load_never_lands(Cache::clear);
}

#[test]
fn load_against_retain_leaves_nothing_stale() {
    a_stale_load_never_lands(|cache| cache.retain(|_, &value| value != 1));
}

#[test]
fn load_against_insert_keeps_the_insert() {
    model(|| {
        let (cache, other) = caches(9);
        race(|| load(&cache, || 1), move || *other.insert(0, 2));
        assert_eq!(*cache.get(&0).unwrap(), 2);
    });
}

#[test]
fn load_against_load_makes_one_value() {
    model(|| {
        let (cache, other) = caches(9);
        let (a, b) = race(|| load(&cache, || 1), move || load(&other, || 2));
        assert_eq!(a, b);
    });
}

#[test]
fn load_against_a_failing_load_takes_over() {
    model(|| {
        let (cache, other) = caches(9);
        let fail =
            move || other.get_or_load_blocking(&0, || Err(Error::other("no"))).wait().is_ok();
        assert_eq!(race(|| load(&cache, || 1), fail).0, 1);
    });
}

#[test]
fn write_against_write_loses_neither() {
    model(|| {
        let add = |cache: &Numbers| {
            let mut entry = cache.write(&0).wait().unwrap();
            entry.set(entry.get().map_or(0, |old| *old) + 1);
        };
        let (cache, other) = caches(9);
        race(|| add(&cache), move || add(&other));
        assert_eq!(*cache.get(&0).unwrap(), 2);
    });
}

#[test]
fn the_end_of_a_turn_against_a_cancelled_writer_reaches_the_one_behind() {
    model(|| {
        let (cache, _) = caches(9);
        let entry = cache.write(&0).wait().unwrap();
        let [cancelled, behind] = [(); 2].map(|()| queued_writer(&cache));
        let here = || {
            drop(entry);
            loom::future::block_on(behind).is_ok()
        };
        assert!(race(here, move || drop(cancelled)).0);
    });
}

#[test]
fn a_slow_writer_against_being_passed_over_never_shares_the_turn() {
    model(|| {
        let clock = Clock::manual();
        let cache: Numbers = Cache::builder().capacity(9).clock(clock.clone()).build();
        let entry = cache.write(&0).wait().unwrap();
        let slow = queued_writer(&cache);
        drop(entry);
        clock.advance(Duration::from_secs(1));
        let _entry = loom::future::block_on(slow).unwrap();
        assert!(cache.write(&0).timeout(Duration::ZERO).wait().is_err());
    });
}

#[test]
fn load_against_a_write_guard_changes_nothing_under_it() {
    model(|| {
        let (cache, other) = caches(9);
        let look_twice = || {
            let entry = cache.write(&0).wait().unwrap();
            assert_eq!(entry.get().is_some(), entry.get().is_some());
        };
        race(look_twice, move || load(&other, || 1));
    });
}

#[test]
fn load_against_a_guards_set_does_not_wait_for_the_end_of_the_turn() {
    model(|| {
        let (cache, other) = caches(9);
        let mut entry = cache.write(&0).wait().unwrap();
        assert_eq!(race(|| entry.set(1), move || load(&other, || 2)).1, 1);
    });
}

#[test]
fn get_against_evict_keeps_the_entry_that_it_got() {
    model(|| {
        let (cache, other) = caches(1);
        cache.insert(0, 0);
        let (held, _) = race(|| cache.get(&0), move || *other.insert(1, 1));
        assert_eq!(cache.get(&0).is_some(), held.is_some());
    });
}

#[test]
fn insert_against_insert_in_different_shards_keeps_the_bound() {
    // Some pair of these keys falls in different shards.
    for key in (1..9).map(|n| n * 0x1234_5677) {
        model(move || {
            let cache = Cache::builder().max_weight(1_000, |_, _| 600);
            let cache: Numbers = cache.clock(Clock::manual()).build();
            let other = cache.clone();
            race(|| *cache.insert(0, 0), move || *other.insert(key, 0));
            assert_eq!(cache.stats().weight, 600);
        });
    }
}

#[test]
fn insert_against_a_sweep_is_swept_in_its_turn() {
    model(|| {
        struct Tells(loom::sync::mpsc::Sender<()>);
        impl Drop for Tells {
            fn drop(&mut self) {
                self.0.send(()).unwrap();
            }
        }
        let (clock, (tell, dropped)) = (Clock::manual(), loom::sync::mpsc::channel());
        let ttl = Duration::from_secs(10);
        let cache = Cache::builder().capacity(9).ttl(ttl).clock(clock.clone()).build();
        cache.insert(0, Tells(tell.clone()));
        clock.advance(ttl);
        cache.insert(1, Tells(tell));
        dropped.recv().unwrap();
        clock.advance(ttl);
        dropped.recv().unwrap();
    });
}

#[test]
fn get_against_get_keeps_the_later_idle_time() {
    model(|| {
        let (clock, second) = (Clock::manual(), Duration::from_secs(1));
        let cache: Numbers =
            Cache::builder().capacity(9).idle(10 * second).clock(clock.clone()).build();
        cache.insert(0, 0);
        clock.advance(second);
        let (other, moved) = (cache.clone(), clock.clone());
        let later = move || {
            // loom does not see the clock, so this gives it a place to switch threads first.
            other.get(&1);
            moved.advance(second);
            other.get(&0).is_some()
        };
        assert_eq!(race(|| cache.get(&0).is_some(), later), (true, true));
        clock.advance(9 * second);
        assert!(cache.get(&0).is_some());
    });
}

/// Races `remove` against an insert that replaces the value 1. The listener calls the cache, so it
/// would deadlock under a lock.
fn each_value_is_reported_once(remove: fn(&Numbers)) {
    model(move || {
        let (heard, own) = (Arc::new(AtomicU32::new(0)), Arc::new(std::sync::Mutex::new(None)));
        let (sum, handle) = (Arc::clone(&heard), Arc::clone(&own));
        let listener = move |_, value: leasehold::Cached<u32>, _: RemovalReason| {
            let cache: Option<Numbers> = handle.lock().unwrap().clone();
            cache.unwrap().invalidate(&7);
            sum.fetch_add(*value, SeqCst);
        };
        let cache: Numbers =
            Cache::builder().capacity(1).on_remove(listener).clock(Clock::manual()).build();
        *own.lock().unwrap() = Some(cache.clone());
        cache.insert(0, 1);
        let other = cache.clone();
        race(|| drop(cache.insert(0, 10)), move || remove(&other));
        cache.clear();
        assert_eq!(heard.load(SeqCst), 11);
        own.lock().unwrap().take();
    });
}

#[test]
fn insert_against_invalidate_reports_each_value_once() {
    each_value_is_reported_once(|cache| drop(cache.invalidate(&0)));
}

#[test]
fn insert_against_retain_reports_each_value_once() {
    each_value_is_reported_once(|cache| cache.retain(|_, _| false));
}

#[test]
fn insert_against_evict_reports_each_value_once() {
    each_value_is_reported_once(|cache| drop(cache.insert(1, 0)));
}

#[test]
fn iter_against_insert_sees_the_key_once() {
    model(|| {
        let (cache, other) = caches(9);
        cache.insert(0, 1);
        assert_eq!(race(|| cache.iter().count(), move || *other.insert(0, 2)).0, 1);
    });
}
