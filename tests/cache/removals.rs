//! The listener. The model checks which values it hears of.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::thread;

use leasehold::cache::RemovalReason::{Evicted, Expired, Invalidated, Replaced};
use leasehold::{Cache, Cached, Clock};

use crate::support::{PATIENCE, ms, secs};

#[test]
fn a_listener_may_call_the_cache_however_a_value_leaves() {
    let (clock, (tell, heard)) = (Clock::manual(), channel());
    let own = Arc::new(OnceLock::<Cache<u32, u32>>::new());
    let handle = Arc::downgrade(&own);
    let listener = move |key, _, reason| {
        // This takes the write lock of the cache's one shard.
        handle.upgrade().unwrap().get().unwrap().invalidate(&99);
        tell.send((key, reason)).unwrap();
    };
    let builder = Cache::builder().capacity(1).idle(secs(10)).on_remove(listener);
    let cache = own.get_or_init(|| builder.clock(clock.clone()).build()).clone();

    // A deadlock then fails the test, and does not hang it.
    let calls = thread::spawn(move || {
        cache.insert(0, 0);
        cache.insert(0, 0);
        cache.get_or_load_blocking(&1, || Ok(0)).wait().unwrap();
        cache.write(&1).wait().unwrap().remove();
        cache.insert(2, 0);
        cache.retain(|_, _| false);
        cache.insert(3, 0);
        cache.clear();
        cache.insert(4, 0);
        clock.advance(secs(10));
    });
    let reasons = [Replaced, Evicted, Invalidated, Invalidated, Invalidated, Expired];
    for expected in [0, 0, 1, 2, 3, 4].into_iter().zip(reasons) {
        assert_eq!(heard.recv_timeout(PATIENCE), Ok(expected));
    }
    calls.join().unwrap();
}

#[test]
fn a_value_that_had_gone_idle_is_reported_as_expired_whatever_takes_it_away() {
    let removals: [fn(&Cache<u32, u32>); 4] = [
        |cache| drop(cache.insert(0, 2)),
        |cache| drop(cache.insert(1, 2)),
        |cache| assert!(cache.invalidate(&0).is_none()),
        Cache::clear,
    ];
    for remove in removals {
        let (clock, (tell, heard)) = (Clock::manual(), channel());
        let listener = move |_, value: Cached<u32>, reason| _ = tell.send((*value, reason));
        let builder = Cache::builder().capacity(1).idle(ms(10)).on_remove(listener);
        let cache = builder.clock(clock.clone()).build();
        // After this sweep there is none for a second.
        cache.insert(0, 0);
        clock.advance(ms(10));
        assert_eq!(heard.recv_timeout(PATIENCE), Ok((0, Expired)));

        cache.insert(0, 1);
        clock.advance(ms(10));
        remove(&cache);
        assert_eq!(heard.recv_timeout(PATIENCE), Ok((1, Expired)));
    }
}

#[test]
fn a_listener_that_panics_harms_neither_the_call_nor_the_other_reports() {
    let (tell, heard) = channel();
    let listener = move |key: u32, _, _| {
        tell.send(key).unwrap();
        std::panic::resume_unwind(Box::new("broken"));
    };
    let cache = Cache::builder().capacity(3).on_remove(listener).build();
    (0..5).for_each(|key| drop(cache.insert(key, ())));
    assert_eq!(cache.stats().entries, 3);
    cache.clear();
    assert_eq!(heard.try_iter().count(), 5);
}
