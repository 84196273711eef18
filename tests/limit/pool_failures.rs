//! No capacity is lost to a checkout that is cancelled, fails or panics.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};

use leasehold::{Clock, Code, Error, Pool, Result};
use smol::future::yield_now;

use crate::pool::{counted, lend};
use crate::support::{PATIENCE, Task, code, eventually, secs};
use crate::{Live, OnDrop, assert_idle};

fn panics<T>(call: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(call)).is_err()
}

#[test]
fn a_checkout_dropped_after_any_poll_leaves_the_full_capacity() {
    let failing_probe = async |_: Live| {
        yield_now().await;
        Err(Error::other("dead"))
    };
    // The whole way: queue, probe two values in vain, make a third.
    for polls in 0.. {
        let (pool, census, _) = counted(|pool| pool.capacity(2).probe(failing_probe));
        let held = lend(&pool, 2);
        let mut checkout = Task::pending(pool.get("bob"));
        drop(held);
        let finished = (0..polls).any(|_| checkout.poll().is_ready());
        drop(checkout);
        assert_idle(pool.stats().checkouts);
        assert_eq!(census.alive() as u64, pool.stats().idle);
        assert_eq!((lend(&pool, 2).len(), census.peak()), (2, 2));
        if finished {
            return assert_eq!(polls, 4);
        }
    }
}

#[test]
fn a_failed_connect_is_reported_and_the_next_waiter_tries_its_own() {
    let attempts = AtomicUsize::new(0);
    let pool = Pool::builder(move || {
        let attempt = attempts.fetch_add(1, SeqCst);
        async move {
            yield_now().await;
            if attempt == 0 { Err(Error::new(Code::Storage, "refused")) } else { Ok(attempt) }
        }
    });
    let pool = pool.capacity(1).clock(Clock::manual()).build();
    let [first, second] = ["ada", "bob"].map(|owner| Task::pending(pool.get(owner)));
    assert_eq!(code(first.finish()), Code::Storage);
    assert_eq!(*second.finish().unwrap(), 1);
    assert_eq!((pool.stats().created, pool.stats().discarded), (1, 0));
}

#[test]
fn one_deadline_covers_the_queue_and_a_connect_that_hangs() {
    let clock = Clock::manual();
    let pool = Pool::builder(pending::<Result<()>>).capacity(1).clock(clock.clone()).build();
    let first = Task::pending(pool.get("ada").timeout(secs(20)));
    let mut second = Task::pending(pool.get("bob"));
    clock.advance(secs(20));
    assert_eq!(code(first.finish()), Code::TimedOut);
    assert!(second.poll().is_pending());
    clock.advance(secs(10));
    assert_eq!(
        second.finish().unwrap_err().to_string(),
        "timed_out: gave up after 30 s of waiting for a pooled value to be made"
    );
    assert_idle(pool.stats().checkouts);
}

#[test]
fn a_value_whose_probe_hangs_is_dropped_at_the_deadline() {
    let hang = async |_value: Live| pending().await;
    let (pool, census, clock) = counted(|pool| pool.capacity(1).probe(hang));
    drop(lend(&pool, 1));
    let checkout = Task::pending(pool.get("ada"));
    clock.advance(secs(30));
    assert_eq!(code(checkout.finish()), Code::TimedOut);
    assert_eq!((census.alive(), pool.stats().discarded), (0, 1));
    assert_eq!(lend(&pool, 1)[0].id, 1);
}

#[test]
fn an_abandoned_blocking_connect_keeps_its_place_and_its_value_is_used() {
    let (entered, connecting) = mpsc::channel();
    let (finish, finished) = mpsc::channel::<u8>();
    let finished = Mutex::new(finished);
    let pool = Pool::builder_blocking(move || {
        entered.send(()).unwrap();
        finished.lock().unwrap().recv_timeout(PATIENCE).map_err(Error::other)
    });
    let pool = pool.capacity(1).clock(Clock::manual()).build();
    let abandoned = Task::pending(pool.get("ada"));
    connecting.recv_timeout(PATIENCE).unwrap();
    drop(abandoned);

    let next = Task::pending(pool.get("bob"));
    assert_eq!(pool.stats().checkouts.waiting, 1);
    finish.send(7).unwrap();
    assert_eq!((*next.finish().unwrap(), pool.stats().created), (7, 1));
}

#[test]
fn a_panicking_maker_leaves_the_full_capacity() {
    let broken = || -> Result<()> { panic!("expected") };
    for pool in [Pool::builder(move || async move { broken() }), Pool::builder_blocking(broken)] {
        let pool = pool.build();
        assert!(panics(|| pool.get("ada").wait()));
        assert_idle(pool.stats().checkouts);
    }
}

#[test]
fn a_panicking_test_discards_its_value_and_leaves_the_full_capacity() {
    for (pool, census, _) in [
        counted(|pool| pool.check(|_| panic!("expected"))),
        counted(|pool| pool.probe(async |_| panic!("expected"))),
        counted(|pool| pool.probe_blocking(|_| panic!("expected"))),
    ] {
        drop(lend(&pool, 1));
        assert!(panics(|| pool.get("ada").wait()));
        assert_eq!((census.alive(), pool.stats().discarded), (0, 1));
        assert_idle(pool.stats().checkouts);
    }
}

#[test]
fn a_value_whose_borrower_panics_is_not_lent_again() {
    let (pool, _, _) = counted(|pool| pool.capacity(1));
    assert!(panics(|| {
        let _held = lend(&pool, 1);
        panic!("expected");
    }));
    assert_eq!(lend(&pool, 1)[0].id, 1);
}

#[test]
fn a_panicking_destructor_does_not_stop_the_sweep() {
    let clock = Clock::manual();
    let pool = Pool::builder(async || Ok(OnDrop(Box::new(|| panic!("expected")))));
    let pool = pool.clock(clock.clone()).build();
    drop(lend(&pool, 2));
    clock.advance(secs(300));
    eventually(
        "the sweep",
        || matches!(pool.stats(), s if s.expired == 2 && s.checkouts.in_use == 0),
    );
}

#[test]
fn a_checkout_that_is_out_of_time_or_cancelled_costs_no_sound_value() {
    let slow_probe = async |value: Live| {
        yield_now().await;
        Ok(value)
    };
    let (pool, census, clock) = counted(|pool| pool.capacity(1).probe(slow_probe));
    let held = lend(&pool, 1);
    let late = Task::pending(pool.get("bob"));
    clock.advance(secs(30));
    drop(held);
    assert_eq!(code(late.finish()), Code::TimedOut);
    assert_eq!(code(pool.get("cy").cancel_on(async {}).wait()), Code::Cancelled);
    assert_eq!((census.alive(), pool.stats().discarded), (1, 0));
}

#[test]
fn checking_idle_values_that_are_all_broken_ends_at_the_deadline() {
    let clock = Clock::manual();
    let pool = Pool::builder(async || Ok(())).capacity(100).clock(clock.clone());
    let slow_check = move |(): &mut ()| {
        clock.advance(secs(1));
        false
    };
    let pool = pool.check(slow_check).build();
    drop((0..100).map(|_| pool.get("ada").wait().unwrap()).collect::<Vec<_>>());

    assert_eq!(code(pool.get("bob").timeout(secs(5)).wait()), Code::TimedOut);
    let stats = pool.stats();
    assert!(stats.discarded <= 6 && stats.idle + stats.discarded == 100, "{stats:?}");
    assert_idle(stats.checkouts);
}
