//! The rate limiter.

use std::sync::Barrier;
use std::task::Poll;
use std::thread;
use std::time::Duration;

use leasehold::{Clock, Code, Rate, RateLimiter, Result};
use proptest::prelude::*;

use crate::support::{Task, code, ms, secs, seeded};

fn manual(rate: Rate) -> (RateLimiter, Clock) {
    let clock = Clock::manual();
    (RateLimiter::builder(rate).clock(clock.clone()).build(), clock)
}

fn at_once(limiter: &RateLimiter, owner: &str) -> Result<()> {
    limiter.acquire(owner).timeout(Duration::ZERO).wait()
}

#[test]
fn a_call_past_the_burst_is_told_whose_limit_it_is_and_when_to_come_back() {
    let (limiter, clock) = manual(Rate::per_minute(60).burst(10));
    (0..10).for_each(|_| at_once(&limiter, "ada\n").unwrap());
    clock.advance(ms(250));

    let error = at_once(&limiter, "ada\n").unwrap_err();
    let message = r#""ada\n" has reached the limit of 60 calls in 1 min, and 10 at once"#;
    assert_eq!(error.to_string(), format!("limit_exceeded: {message}"));
    assert_eq!(error.report().retry_after_ms, Some(750));
    assert_eq!(error.report().next_step, "Try again in 750 ms.");
    at_once(&limiter, "bob").unwrap();
}

#[test]
fn eight_threads_on_a_rate_of_120_pass_exactly_120_for_each_owner() {
    let ((limiter, _), start) = (manual(Rate::per_minute(120)), Barrier::new(8));
    let calls = || {
        start.wait();
        (0..2_000).filter(|call| at_once(&limiter, &(call / 40).to_string()).is_ok()).count()
    };
    let passed: usize =
        thread::scope(|scope| [(); 8].map(|()| scope.spawn(calls)).map(|it| it.join().unwrap()))
            .into_iter()
            .sum();
    assert_eq!(passed, 50 * 120);
}

#[test]
fn waiting_calls_pass_one_for_each_interval_however_late_they_are_polled() {
    let (limiter, clock) = manual(Rate::per_second(1));
    at_once(&limiter, "ada").unwrap();
    let [first, mut second] = [(); 2].map(|()| Task::pending(limiter.acquire("ada")));
    clock.advance(ms(999));
    assert!(!first.is_woken());

    clock.advance(secs(5));
    first.finish().unwrap();
    assert!(second.poll().is_pending());
    clock.advance(secs(1));
    second.finish().unwrap();
}

#[test]
fn a_call_that_cannot_pass_in_time_is_refused_without_waiting() {
    let (limiter, clock) = manual(Rate::per_minute(6).burst(1));
    at_once(&limiter, "ada").unwrap();
    let Poll::Ready(Err(error)) = Task::new(limiter.acquire("ada").timeout(secs(9))).poll() else {
        panic!("the call should have been refused");
    };
    assert_eq!((error.code(), error.retry_after()), (Code::LimitExceeded, Some(secs(10))));

    let [in_time, overtaken] =
        [(); 2].map(|()| Task::pending(limiter.acquire("ada").timeout(secs(10))));
    clock.advance(secs(10));
    in_time.finish().unwrap();
    assert_eq!(overtaken.finish().unwrap_err().retry_after(), Some(secs(10)));
}

#[test]
fn a_call_that_is_dropped_or_cancelled_is_not_counted() {
    let (limiter, clock) = manual(Rate::per_second(1));
    at_once(&limiter, "ada").unwrap();
    drop(Task::pending(limiter.acquire("ada")));
    assert_eq!(code(limiter.acquire("ada").cancel_on(async {}).wait()), Code::Cancelled);
    clock.advance(secs(1));
    at_once(&limiter, "ada").unwrap();
}

#[test]
fn a_thread_waits_on_the_system_clock() {
    let limiter = RateLimiter::new(Rate::per_second(100).burst(1));
    let start = std::time::Instant::now();
    (0..4).for_each(|_| limiter.acquire("ada").wait().unwrap());
    assert!(start.elapsed() >= ms(30));
}

#[test]
fn a_rate_of_zero_or_an_overlong_owner_is_refused_for_good() {
    let zero = RateLimiter::new(Rate::per_minute(0)).acquire("ada").wait();
    let long = RateLimiter::new(Rate::per_minute(9)).acquire(&"a".repeat(1025)).wait();
    for error in [zero.unwrap_err(), long.unwrap_err()] {
        assert_eq!((error.code(), error.retry_after()), (Code::LimitExceeded, None));
    }
}

#[test]
fn past_the_bound_a_new_owner_waits_and_no_other_is_forgotten_early() {
    let clock = Clock::manual();
    let builder = RateLimiter::builder(Rate::per_minute(6).burst(1)).max_owners(2);
    let limiter = builder.clock(clock.clone()).build();
    at_once(&limiter, "ada").unwrap();
    clock.advance(secs(5));
    at_once(&limiter, "bob").unwrap();
    assert_eq!(at_once(&limiter, "eve").unwrap_err().retry_after(), Some(secs(1)));

    let eve = Task::pending(limiter.acquire("eve"));
    clock.advance(secs(5));
    eve.finish().unwrap();
    assert_eq!(at_once(&limiter, "bob").unwrap_err().retry_after(), Some(secs(5)));
}

#[test]
fn owners_that_have_rested_take_no_memory_and_a_known_owner_allocates_nothing() {
    let (limiter, clock) = manual(Rate::per_second(5));
    let kept = allocation_counter::measure(|| {
        (0..50_000).for_each(|owner| at_once(&limiter, &owner.to_string()).unwrap());
        clock.advance(secs(1));
        at_once(&limiter, "ada").unwrap();
    });
    assert!(kept.bytes_current < 4 << 10, "{kept:?}");
    assert_eq!(allocation_counter::measure(|| at_once(&limiter, "ada").unwrap()).count_total, 0);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// The model is a bucket for each owner, filled in thousandths of a call.
    #[test]
    fn the_limiter_agrees_with_a_token_bucket(
        per_second in prop::sample::select(&[1_u64, 2, 5, 8, 40][..]),
        burst in 1..6_u64,
        calls in prop::collection::vec((0..3_usize, prop_oneof![Just(0), 0..700_u64]), 0..150),
    ) {
        let (limiter, clock) = manual(Rate::per_second(per_second as u32).burst(burst as u32));
        let mut buckets = [burst * 1000; 3];
        for (owner, pause) in calls {
            clock.advance(ms(pause));
            buckets = buckets.map(|level| (level + pause * per_second).min(burst * 1000));
            let expected = match buckets[owner].checked_sub(1000) {
                Some(left) => {
                    buckets[owner] = left;
                    Ok(())
                }
                None => Err(Some((1000 - buckets[owner]).div_ceil(per_second))),
            };
            let outcome = at_once(&limiter, &owner.to_string());
            prop_assert_eq!(outcome.map_err(|error| error.report().retry_after_ms), expected);
        }
    }
}
