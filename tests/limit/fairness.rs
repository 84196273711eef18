//! Turns, the bounded queue, and waiters that are not polled.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold::limit::Permit;
use leasehold::request::RequestFuture;
use leasehold::{Code, Limiter};

use crate::support::{Task, code, ms, secs};
use crate::{assert_idle, manual, take, with_total};

type Waiter = Task<RequestFuture<'static, Permit>>;

fn queue(limiter: &Limiter, owner: &str, calls: usize) -> VecDeque<Waiter> {
    (0..calls).map(|_| Task::pending(limiter.acquire(owner))).collect()
}

#[test]
fn with_a_thousand_calls_of_one_owner_queued_another_is_served_within_one_turn() {
    // With the smaller queue, the thousand fill it.
    for room in [1_000, 2_000] {
        let (limiter, _) = manual(Limiter::builder().total(1).queue(room));
        let held = take(&limiter, "busy");
        let mut busy = queue(&limiter, "busy", 1_000);
        let quiet = Task::pending(limiter.acquire("quiet"));
        drop(held);
        drop(busy.pop_front().unwrap().finish().unwrap());
        assert!(quiet.is_woken() && !busy[0].is_woken());
        assert!(quiet.finish().is_ok());
    }
}

#[test]
fn owners_take_turns_and_each_is_served_in_order() {
    let (limiter, _) = with_total(1);
    let held = take(&limiter, "x");
    let calls = ["a1", "a2", "a3", "b1", "c1", "c2"];
    let mut waiters =
        Vec::from(calls.map(|call| (call, Task::pending(limiter.acquire(&call[..1])))));
    drop(held);
    let mut served = Vec::new();
    while let Some(woken) = waiters.iter().position(|(_, waiter)| waiter.is_woken()) {
        let (call, waiter) = waiters.remove(woken);
        drop(waiter.finish().unwrap());
        served.push(call);
    }
    assert_eq!(served, ["a1", "b1", "c1", "a2", "c2", "a3"]);
}

#[test]
fn a_newcomer_cannot_take_the_permit_of_a_woken_waiter() {
    let (limiter, _) = with_total(1);
    let held = take(&limiter, "ada");
    let waiter = Task::pending(limiter.acquire("bob"));
    drop(held);
    assert_eq!(code(limiter.acquire("ada").timeout(Duration::ZERO).wait()), Code::TimedOut);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_full_queue_refuses_at_once_and_has_room_again_when_a_waiter_leaves() {
    let (limiter, _) = manual(Limiter::builder().total(1).queue(2));
    let _held = take(&limiter, "ada");
    let (ada, _bob) = (queue(&limiter, "ada", 1), queue(&limiter, "bob", 1));
    assert_eq!(code(limiter.acquire("ada").wait()), Code::LimitExceeded);
    assert_eq!(
        limiter.acquire("cy").wait().unwrap_err().report().message,
        "the queue is full for a permit (1 of 1 in use, 2 waiting; \"cy\" holds 0 and may hold 1)"
    );
    assert_eq!(limiter.stats().refused, 2);
    drop(ada);
    Task::pending(limiter.acquire("cy"));
}

#[test]
fn in_a_full_queue_the_longest_line_loses_its_last_call() {
    let (limiter, _) = manual(Limiter::builder().total(1).queue(4));
    let _held = take(&limiter, "x");
    let mut busy = queue(&limiter, "busy", 4);
    let _quiet = queue(&limiter, "quiet", 2);
    assert_eq!(code(limiter.acquire("quiet").wait()), Code::LimitExceeded);
    for displaced in busy.drain(2..) {
        assert_eq!(code(displaced.finish()), Code::LimitExceeded);
    }
    assert!(busy.iter_mut().all(|waiter| waiter.poll().is_pending()));
    assert_eq!((limiter.stats().waiting, limiter.stats().refused), (4, 3));
}

#[test]
fn a_waiter_that_is_never_polled_is_passed_over_after_a_second_and_keeps_its_place() {
    let (limiter, clock) = with_total(1);
    let held = take(&limiter, "ada");
    let [mut forgotten, next, last] = [(); 3].map(|()| Task::pending(limiter.acquire("bob")));
    drop(held);
    clock.advance(ms(999));
    assert!(!next.is_woken());
    clock.advance(ms(1));
    let held = next.finish().unwrap();
    assert_eq!(limiter.stats().passed_over, 1);

    assert!(forgotten.poll().is_pending());
    drop(held);
    assert!(!last.is_woken());
    drop(forgotten.finish().unwrap());
    drop(last.finish().unwrap());
    assert_idle(limiter.stats());
}

#[test]
fn a_forgotten_waiter_delays_a_thread_only_briefly_on_the_system_clock() {
    let limiter = Limiter::new(1);
    let held = take(&limiter, "ada");
    let _forgotten = Task::pending(limiter.acquire("bob"));
    drop(held);
    assert!(limiter.acquire("cy").wait().is_ok());
}

#[test]
fn waiters_that_are_all_slow_to_be_polled_are_still_served() {
    let (limiter, clock) = with_total(1);
    let held = take(&limiter, "x");
    let mut waiters = ["ada", "bob"].map(|owner| Task::pending(limiter.acquire(owner)));
    drop(held);
    // Each is polled 1.5 s after it is woken.
    let mut woken_for = [0; 2];
    let served = (0..20).any(|_| {
        waiters.iter().zip(&mut woken_for).for_each(|(w, ticks)| *ticks += u8::from(w.is_woken()));
        clock.advance(ms(500));
        let mut due = waiters.iter_mut().zip(&mut woken_for).filter(|(_, ticks)| **ticks == 3);
        due.any(|(waiter, ticks)| {
            *ticks = 0;
            waiter.poll().is_ready()
        })
    });
    assert!(served);
}

#[test]
fn a_long_offer_does_not_delay_the_lapse_of_a_later_one() {
    let (limiter, clock) = with_total(2);
    let [first, second] = [(); 2].map(|()| take(&limiter, "x"));
    let mut slow = Task::pending(limiter.acquire("slow"));
    drop(first);
    clock.advance(secs(1));
    let first = take(&limiter, "x");
    assert!(slow.poll().is_pending());
    drop(first);

    let _forgotten = Task::pending(limiter.acquire("forgotten"));
    let next = Task::pending(limiter.acquire("next"));
    drop(second);
    clock.advance(secs(1));
    assert!(next.is_woken());
    assert_eq!(limiter.stats().passed_over, 2);
}
