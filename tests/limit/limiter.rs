//! Caps, deadlines, cancellation and callbacks.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use futures::channel::oneshot;
use leasehold::{Code, Limiter};

use crate::support::{Task, code, ms, secs, waker_calling};
use crate::{OnDrop, assert_idle, manual, take, with_total};

#[test]
fn a_call_past_the_total_waits_for_a_release() {
    let (limiter, _) = with_total(2);
    let held = (take(&limiter, "ada"), take(&limiter, "bob"));
    let waiter = Task::pending(limiter.acquire("cy"));
    assert!(!waiter.is_woken());
    drop(held.0);
    let _permit = waiter.finish().unwrap();
    let stats = limiter.stats();
    assert_eq!((stats.in_use, stats.peak_in_use, stats.granted, stats.waited), (2, 2, 3, 1));
}

#[test]
fn an_owner_at_its_cap_waits_and_holds_nobody_back() {
    let (limiter, _) = manual(Limiter::builder().total(3).per_owner(1));
    let first = take(&limiter, "ada");
    let second = Task::pending(limiter.acquire("ada"));
    drop(take(&limiter, "bob"));
    assert!(!second.is_woken());
    drop(first);
    drop(second.finish().unwrap());
    assert_idle(limiter.stats());
}

#[test]
fn a_wait_ends_at_its_deadline_and_says_what_was_in_the_way() {
    let (limiter, clock) = with_total(1);
    let held = take(&limiter, "ada\n");
    let mut waiter = Task::pending(limiter.acquire("ada\n"));
    clock.advance(secs(30) - ms(1));
    assert!(waiter.poll().is_pending());
    clock.advance(ms(1));
    assert_eq!(
        waiter.finish().unwrap_err().to_string(),
        "timed_out: gave up after 30 s of waiting for a permit \
         (1 of 1 in use, 1 waiting; \"ada\\n\" holds 1 and may hold 1)"
    );
    drop(held);
    assert_eq!(limiter.stats().timed_out, 1);
    assert_idle(limiter.stats());
}

#[test]
fn a_blocked_thread_times_out_on_the_system_clock() {
    let limiter = Limiter::new(1);
    let _held = take(&limiter, "ada");
    assert_eq!(code(limiter.acquire("bob").timeout(ms(5)).wait()), Code::TimedOut);
}

#[test]
fn a_timeout_of_zero_does_not_queue() {
    let (limiter, _) = with_total(1);
    let _held = take(&limiter, "ada");
    assert_eq!(code(limiter.acquire("bob").timeout(Duration::ZERO).wait()), Code::TimedOut);
    let stats = limiter.stats();
    assert_eq!((stats.waited, stats.timed_out, stats.owners), (0, 1, 1));
}

#[test]
fn the_largest_settings_are_legal() {
    let (limiter, clock) =
        manual(Limiter::builder().total(usize::MAX).per_owner(1).queue(usize::MAX));
    let held = take(&limiter, "ada");
    let mut waiter = Task::pending(limiter.acquire("ada").timeout(Duration::MAX));
    clock.advance(Duration::MAX);
    assert!(waiter.poll().is_pending());
    drop(held);
    assert!(waiter.finish().is_ok());
}

#[test]
fn a_cap_of_zero_refuses_every_call_at_once() {
    for builder in [Limiter::builder().total(0), Limiter::builder().per_owner(0)] {
        let limiter = builder.build();
        let error = limiter.acquire("ada").wait().unwrap_err();
        assert_eq!(error.to_string(), "limit_exceeded: cannot have a permit: the limit is 0");
        assert_idle(limiter.stats());
    }
}

#[test]
fn an_owner_may_have_one_kibibyte_and_no_more() {
    let (limiter, _) = with_total(1);
    drop(take(&limiter, &"x".repeat(1024)));
    assert_eq!(code(limiter.acquire("x".repeat(1025)).wait()), Code::LimitExceeded);
}

#[test]
fn a_signal_ends_a_wait_but_not_a_permit() {
    let (limiter, _) = with_total(1);
    let _held = limiter.acquire("ada").cancel_on(async {}).wait().unwrap();
    let (cancel, signal) = oneshot::channel::<()>();
    let waiter = Task::pending(limiter.acquire("bob").cancel_on(signal));
    drop(cancel);
    assert_eq!(code(waiter.finish()), Code::Cancelled);
    let stats = limiter.stats();
    assert_eq!((stats.in_use, stats.waiting, stats.owners, stats.timed_out), (1, 0, 1, 0));
}

#[test]
fn a_request_dropped_at_any_point_passes_its_permit_on() {
    for polls_before in 0..3 {
        for steps_after in 0..4 {
            let (limiter, clock) = with_total(1);
            let mut held = Some(take(&limiter, "ada"));
            let mut dropped = Task::new(limiter.acquire("bob"));
            (0..polls_before).for_each(|_| assert!(dropped.poll().is_pending()));
            let next = Task::pending(limiter.acquire("cy"));
            if steps_after > 0 {
                held = None;
            }
            match steps_after {
                2 => assert!(dropped.poll().is_ready()),
                3 => clock.advance(secs(1)),
                _ => {}
            }
            drop(dropped);
            drop(held);
            drop(next.finish().unwrap());
            assert_idle(limiter.stats());
        }
    }
}

#[test]
fn idle_owners_leave_nothing_behind() {
    let (limiter, _) = manual(Limiter::builder().total(1).queue(1));
    for n in 0..10_000 {
        let held = take(&limiter, &format!("held {n}"));
        let waiter = Task::pending(limiter.acquire(format!("waits {n}")));
        assert_eq!(code(limiter.acquire(format!("refused {n}")).wait()), Code::LimitExceeded);
        assert_eq!(limiter.stats().owners, 2);
        drop(held);
        if n % 2 == 0 {
            drop(waiter.finish().unwrap());
        }
    }
    assert_idle(limiter.stats());
}

#[test]
fn a_waker_may_call_the_limiter() {
    let (limiter, clock) = manual(Limiter::builder().total(1).queue(2));
    let (sender, calls) = std::sync::mpsc::channel();
    let inner = limiter.clone();
    let waker = waker_calling(move || {
        sender.send(code(inner.acquire("waker").timeout(Duration::ZERO).wait())).unwrap();
    });
    let held = take(&limiter, "ada");
    let mut waiters = [(); 2].map(|()| Task::new(limiter.acquire("bob")));
    waiters.iter_mut().for_each(|waiter| assert!(waiter.poll_with(&waker).is_pending()));

    let mut other = Task::new(limiter.acquire("cy"));
    assert_eq!(calls.try_recv(), Ok(Code::TimedOut), "woken by being displaced");
    assert!(other.poll_with(&waker).is_pending());
    drop(held);
    assert_eq!(calls.try_recv(), Ok(Code::TimedOut), "woken by a release");
    clock.advance(secs(1));
    assert_eq!(calls.try_recv(), Ok(Code::TimedOut), "woken by a lapse");
}

#[test]
fn the_destructor_of_a_waker_may_call_the_limiter() {
    struct Inert(#[expect(dead_code, reason = "only dropped")] OnDrop);
    impl Wake for Inert {
        fn wake(self: Arc<Self>) {}
    }

    let (limiter, _) = with_total(1);
    let (sender, dropped) = std::sync::mpsc::channel();
    let _held = take(&limiter, "ada");
    let mut waiter = Task::new(limiter.acquire("bob").timeout(Duration::MAX));
    for _ in 0..2 {
        let (limiter, sender) = (limiter.clone(), sender.clone());
        let report = OnDrop(Box::new(move || sender.send(limiter.stats().in_use).unwrap()));
        assert!(waiter.poll_with(&Waker::from(Arc::new(Inert(report)))).is_pending());
    }
    drop(waiter);
    assert_eq!(dropped.try_iter().collect::<Vec<_>>(), [1, 1]);
}
