//! The limiter and the pool.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use leasehold::limit::{LimiterBuilder, LimiterStats, PoolBuilder, Pooled};
use leasehold::{Clock, Code, Limiter, Pool};
use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use loom::thread;

use crate::model;

const SECOND: Duration = Duration::from_secs(1);

fn one_permit(clock: &Clock) -> LimiterBuilder {
    Limiter::builder().total(1).clock(clock.clone())
}

/// Queues a request with no deadline, so that a lost permit or wake-up is a deadlock.
fn queued(limiter: &Limiter, owner: &str) -> impl Future<Output: Send> + Send + Unpin + use<> {
    limiter.acquire(owner).timeout(Duration::MAX).into_future()
}

fn assert_idle(stats: LimiterStats) {
    assert_eq!((stats.in_use, stats.waiting, stats.owners), (0, 0, 0));
}

#[test]
fn a_permit_that_meets_a_cancellation_reaches_the_next_waiter() {
    model(|| {
        let limiter = one_permit(&Clock::manual()).build();
        let held = limiter.acquire("a").wait().unwrap();
        let mut cancelled = queued(&limiter, "b");
        let next = queued(&limiter, "c");
        let releaser = thread::spawn(move || drop(held));
        drop(Pin::new(&mut cancelled).poll(&mut Context::from_waker(Waker::noop())));
        drop(cancelled);
        drop(block_on(next));
        releaser.join().unwrap();
        assert_idle(limiter.stats());
    });
}

#[test]
fn a_permit_passes_between_owners_with_what_its_holder_wrote() {
    model(|| {
        let limiter = one_permit(&Clock::manual()).build();
        let guarded = loom::sync::Arc::new(UnsafeCell::new(()));
        let call = |owner: &'static str| {
            let (limiter, guarded) = (limiter.clone(), guarded.clone());
            move || {
                let _permit = limiter.acquire(owner).timeout(Duration::MAX).wait().unwrap();
                guarded.with_mut(|_| ());
            }
        };
        let other = thread::spawn(call("b"));
        call("a")();
        call("a")();
        other.join().unwrap();
        assert_idle(limiter.stats());
    });
}

#[test]
fn a_permit_that_meets_a_timeout_is_taken_or_freed() {
    model(|| {
        let clock = Clock::manual();
        let limiter = one_permit(&clock).build();
        let held = limiter.acquire("a").wait().unwrap();
        let waiter = limiter.acquire("b").timeout(SECOND / 2).into_future();
        let other = thread::spawn(move || {
            clock.advance(SECOND / 2);
            drop(held);
        });
        let timed_out = block_on(waiter).is_err_and(|error| error.code() == Code::TimedOut);
        other.join().unwrap();
        let stats = limiter.stats();
        assert_eq!((stats.timed_out, stats.granted), if timed_out { (1, 1) } else { (0, 2) });
        assert_idle(stats);
    });
}

#[test]
fn an_offer_that_lapses_as_it_is_taken_is_granted_once() {
    model(|| {
        let clock = Clock::manual();
        let limiter = one_permit(&clock).build();
        let held = limiter.acquire("a").wait().unwrap();
        let (late, next) = (queued(&limiter, "b"), queued(&limiter, "c"));
        drop(held);
        let other = thread::spawn(move || {
            clock.advance(SECOND);
            drop(block_on(next));
        });
        drop(block_on(late));
        other.join().unwrap();
        assert_eq!((limiter.stats().granted, limiter.stats().peak_in_use), (3, 1));
        assert_idle(limiter.stats());
    });
}

#[test]
fn an_alarm_that_rings_while_it_is_set_does_not_lose_the_next() {
    model(|| {
        let clock = Clock::manual();
        let limiter = one_permit(&clock).build();
        let held = limiter.acquire("a").wait().unwrap();
        let _forgotten = (queued(&limiter, "b"), queued(&limiter, "c"));
        let releaser = thread::spawn(move || drop(held));
        clock.advance(SECOND);
        releaser.join().unwrap();
        clock.advance(SECOND);
        clock.advance(SECOND);
        assert_eq!((limiter.stats().passed_over, limiter.stats().in_use), (2, 0));
    });
}

#[test]
fn a_waiter_that_is_displaced_as_it_is_polled_hears_of_it() {
    model(|| {
        let limiter = one_permit(&Clock::manual()).queue(2).build();
        let _held = limiter.acquire("a").wait().unwrap();
        let _first = queued(&limiter, "a");
        let last = limiter.acquire("a").timeout(Duration::MAX).into_future();
        let newcomer = thread::spawn(move || queued(&limiter, "b"));
        assert_eq!(block_on(last).unwrap_err().code(), Code::LimitExceeded);
        drop(newcomer.join().unwrap());
    });
}

/// A value that is sure to be the only one alive.
struct Only(Arc<AtomicUsize>);

impl Drop for Only {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

fn pool_of_one(clock: &Clock) -> PoolBuilder<Only> {
    let alive = Arc::new(AtomicUsize::new(0));
    let make = move || {
        assert_eq!(alive.fetch_add(1, SeqCst), 0, "two values are alive in a pool of one");
        std::future::ready(Ok(Only(Arc::clone(&alive))))
    };
    Pool::builder(make).capacity(1).clock(clock.clone())
}

/// How many values were made once a checkout has raced with the end of a loan.
fn made_after(end_loan: fn(Pooled<Only>)) -> u64 {
    let pool = pool_of_one(&Clock::manual()).idle(Duration::MAX).build();
    let held = pool.get("a").wait().unwrap();
    let borrower = thread::spawn(move || end_loan(held));
    drop(pool.get("b").timeout(Duration::MAX).wait().unwrap());
    borrower.join().unwrap();
    assert_idle(pool.stats().checkouts);
    pool.stats().created
}

#[test]
fn a_checkout_that_meets_a_return_gets_that_value() {
    model(|| assert_eq!(made_after(drop), 1));
}

#[test]
fn a_checkout_that_meets_a_discard_waits_until_that_value_is_gone() {
    model(|| assert_eq!(made_after(Pooled::discard), 2));
}

#[test]
fn a_checkout_that_meets_the_sweep_waits_until_the_expired_value_is_gone() {
    model(|| {
        let clock = Clock::manual();
        let pool = pool_of_one(&clock).idle(SECOND).build();
        // A sweep that finds the pool gone touches nothing, so loom would try no other order.
        std::mem::forget(pool.clone());
        drop(pool.get("a").wait().unwrap());
        clock.advance(SECOND);
        let _fresh = pool.get("b").timeout(Duration::MAX).wait().unwrap();
        assert_eq!((pool.stats().created, pool.stats().expired), (2, 1));
    });
}

/// How many of two racing first calls pass, with a burst of one and room for `max_owners`.
fn first_calls_that_pass(owners: [&'static str; 2], max_owners: usize) -> usize {
    let builder = leasehold::RateLimiter::builder(leasehold::Rate::per_minute(1));
    let limiter = builder.max_owners(max_owners).clock(Clock::manual()).build();
    let [first, second] = owners.map(|owner| {
        let limiter = limiter.clone();
        move || usize::from(limiter.acquire(owner).timeout(Duration::ZERO).wait().is_ok())
    });
    let (first, second) = crate::race(first, second);
    first + second
}

#[test]
fn a_new_owner_that_calls_twice_at_once_gets_one_burst() {
    model(|| assert_eq!(first_calls_that_pass(["ada", "ada"], 9), 1));
}

#[test]
fn two_new_owners_do_not_both_take_the_last_room() {
    for other in ["bob", "cy", "dee", "eve"] {
        model(move || assert_eq!(first_calls_that_pass(["ada", other], 1), 1));
    }
}
