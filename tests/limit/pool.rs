//! Making, reusing, checking and expiring values.

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use leasehold::limit::{PoolBuilder, Pooled};
use leasehold::{Clock, Code, Error, Pool};

use crate::support::{PATIENCE, Task, code, eventually, ms, secs};
use crate::{Census, Live, OnDrop, assert_idle};

/// A pool on a manual clock, whose values are numbered from zero.
pub fn counted(
    settings: impl FnOnce(PoolBuilder<Live>) -> PoolBuilder<Live>,
) -> (Pool<Live>, Arc<Census>, Clock) {
    let (census, clock) = (Census::new(), Clock::manual());
    let maker = Arc::clone(&census);
    let builder = Pool::builder(move || {
        let value = maker.birth();
        async move {
            smol::future::yield_now().await;
            Ok(value)
        }
    });
    (settings(builder.clock(clock.clone())).build(), census, clock)
}

/// `count` values, all of which must be had without queueing.
#[track_caller]
pub fn lend<T: Send + 'static>(pool: &Pool<T>, count: usize) -> Vec<Pooled<T>> {
    (0..count).map(|_| pool.get("ada").timeout(Duration::ZERO).wait().unwrap()).collect()
}

#[test]
fn values_are_made_on_demand_and_the_last_returned_is_lent_first() {
    let (pool, census, _) = counted(|pool| pool);
    assert_eq!(census.alive(), 0);
    drop(lend(&pool, 3));
    assert_eq!(lend(&pool, 1)[0].id, 2);
    let stats = pool.stats();
    assert_eq!((stats.idle, stats.created, stats.discarded), (3, 3, 0));
    assert_idle(stats.checkouts);
}

#[test]
fn a_returned_value_goes_to_the_owner_whose_turn_it_is() {
    let (pool, _, _) = counted(|pool| pool.capacity(1));
    let held = lend(&pool, 1);
    let [first, second, other] = ["ada", "ada", "bob"].map(|owner| Task::pending(pool.get(owner)));
    drop(held);
    for waiter in [first, other, second] {
        assert_eq!(waiter.finish().unwrap().id, 0);
    }
}

#[test]
fn an_owner_and_the_queue_have_caps() {
    let (pool, _, _) = counted(|pool| pool.per_owner(1).queue(0));
    let _held = lend(&pool, 1);
    assert_eq!(code(pool.get("ada").wait()), Code::LimitExceeded);
    assert_eq!(code(pool.get("x".repeat(1025)).wait()), Code::LimitExceeded);
    assert!(pool.get("bob").wait().is_ok());
}

#[test]
fn a_value_that_fails_a_test_is_dropped_and_the_next_is_tried() {
    let probe = |value: Live| if value.id == 0 { Ok(value) } else { Err(Error::other("dead")) };
    for (pool, census, _) in [
        counted(|pool| pool.check(|value| value.id == 0)),
        counted(|pool| pool.probe(move |value| async move { probe(value) })),
        counted(|pool| pool.probe_blocking(probe)),
        counted(|pool| pool.check(|value| value.id != 2).probe_blocking(probe)),
    ] {
        drop(lend(&pool, 3));
        let ids: Vec<_> = lend(&pool, 2).iter().map(|value| value.id).collect();
        assert_eq!(ids, [0, 3], "a new value is not tested");
        assert_eq!((census.alive(), pool.stats().created, pool.stats().discarded), (2, 4, 2));
    }
}

#[test]
fn a_discarded_value_is_gone_before_its_replacement_is_made() {
    let (pool, census, _) = counted(|pool| pool.capacity(1));
    let broken = lend(&pool, 1).remove(0);
    let waiter = Task::pending(pool.get("bob"));
    Pooled::discard(broken);
    assert_eq!(waiter.finish().unwrap().id, 1);
    assert_eq!((census.peak(), pool.stats().discarded), (1, 1));
}

#[test]
fn idle_time_counts_from_the_return_and_ends_with_no_further_call() {
    let (pool, census, clock) = counted(|pool| pool.idle(secs(60)));
    let mut held = lend(&pool, 2);
    clock.advance(secs(3600));
    held.pop();
    clock.advance(secs(30));
    held.pop();
    clock.advance(secs(30));
    eventually("the first is dropped", || census.alive() == 1);
    clock.advance(secs(30) - ms(1));
    assert_eq!(lend(&pool, 1)[0].id, 0);
    clock.advance(secs(60));
    eventually("the second is dropped", || census.alive() == 0);

    drop(lend(&pool, 1));
    clock.advance(secs(60));
    eventually("a later one is dropped", || census.alive() == 0);
    assert_eq!((pool.stats().expired, pool.stats().discarded), (3, 0));
}

#[test]
fn a_value_may_be_kept_for_ever() {
    let (pool, _, clock) = counted(|pool| pool.idle(Duration::MAX));
    drop(lend(&pool, 1));
    clock.advance(Duration::MAX);
    assert_eq!(lend(&pool, 1)[0].id, 0);
}

#[test]
fn a_slow_destructor_keeps_its_place_and_no_expired_value_is_lent_meanwhile() {
    let (entered, dropping) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let slow = Mutex::new(released);
    let slow = OnDrop(Box::new(move || {
        entered.send(()).unwrap();
        let _ = slow.lock().unwrap().recv_timeout(PATIENCE);
    }));
    let clock = Clock::manual();
    let pool = Pool::builder(async || Ok((false, None))).capacity(2).clock(clock.clone()).build();
    let mut held = lend(&pool, 2);
    *held[0] = (true, Some(slow));
    held[1].0 = true;
    drop(held);
    clock.advance(secs(300));
    dropping.recv_timeout(PATIENCE).unwrap();

    let fresh = lend(&pool, 1);
    assert!(!fresh[0].0);
    let waiter = Task::pending(pool.get("bob"));
    drop(release);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_value_that_expires_while_every_place_is_taken_is_dropped_later() {
    let (pool, census, clock) = counted(|pool| pool.capacity(1).idle(ms(10)));
    let held = lend(&pool, 1);
    let woken = Task::pending(pool.get("bob"));
    drop(held);
    clock.advance(ms(10));
    eventually("the value is dropped", || {
        clock.advance(ms(100));
        census.alive() == 0
    });
    assert!(woken.finish().is_ok());
}

#[test]
fn closures_and_destructors_may_call_the_pool() {
    static POOL: OnceLock<Pool<OnDrop>> = OnceLock::new();
    let call = || assert_eq!(POOL.get().unwrap().stats().idle, 0);
    let clock = Clock::manual();
    let make = move || {
        call();
        Ok(OnDrop(Box::new(call)))
    };
    let check = move |_: &mut OnDrop| {
        call();
        false
    };
    let pool =
        POOL.get_or_init(|| Pool::builder_blocking(make).check(check).clock(clock.clone()).build());
    drop(lend(pool, 1));
    Pooled::discard(lend(pool, 1).remove(0));
    drop(lend(pool, 1));
    clock.advance(secs(300));
    eventually(
        "the sweep",
        || matches!(pool.stats(), s if s.expired == 1 && s.checkouts.in_use == 0),
    );
    assert_eq!(pool.stats().discarded, 2);
}

#[test]
fn idle_values_can_be_taken_out() {
    let (pool, census, _) = counted(|pool| pool.capacity(2));
    let held = lend(&pool, 2).remove(0);
    let idle = pool.take_idle();
    assert_eq!((idle.len(), idle[0].id, held.id), (1, 1, 0));
    assert_eq!((lend(&pool, 1)[0].id, census.alive()), (2, 3));
}

#[test]
fn values_go_with_the_last_handle_and_loan() {
    let (pool, census, _) = counted(|pool| pool);
    let held = lend(&pool, 2).remove(0);
    drop(pool);
    assert_eq!(held.id, 0);
    drop(held);
    assert_eq!(census.alive(), 0);
}
