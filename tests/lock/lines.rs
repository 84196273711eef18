//! Writers of one key, who queue for it one behind the other.

use std::task::Poll;
use std::time::Duration;

use futures::channel::oneshot;
use leasehold::{Clock, Code, Lease, LockManager};

use crate::support::{Task, code, ms, secs};
use crate::{Waiting, assert_empty};

fn locks() -> (LockManager, Clock) {
    let clock = Clock::manual();
    (LockManager::builder().clock(clock.clone()).build(), clock)
}

fn line_up(locks: &LockManager, key: &str, owner: &str) -> Waiting<Lease> {
    Task::pending(locks.exclusive(key).owner(owner).timeout(Duration::MAX))
}

#[test]
fn each_release_wakes_the_next_in_line_and_nobody_else() {
    let (locks, _) = locks();
    let mut held = locks.exclusive("k").wait().unwrap();
    let mut line: Vec<_> = (0..5).map(|_| line_up(&locks, "k", "")).collect();
    assert_eq!((locks.stats().held, locks.stats().waiting), (1, 5));
    while !line.is_empty() {
        let fence = held.fence();
        drop(held);
        let next = line.remove(0);
        for behind in &mut line {
            assert!(!behind.is_woken() && behind.poll().is_pending());
        }
        held = next.finish().unwrap();
        assert!(held.fence() > fence);
    }
    drop(held);
    assert_eq!((locks.stats().granted, locks.stats().waited), (6, 5));
    assert_empty(&locks);
}

#[test]
fn a_deadline_that_is_earlier_than_all_others_in_line_is_kept() {
    let (locks, clock) = locks();
    let _held = locks.exclusive("k").owner("ada").wait().unwrap();
    let mut patient = line_up(&locks, "k", "bob");
    let hasty = Task::pending(locks.exclusive("k").timeout(ms(10)));
    clock.advance(ms(9));
    assert!(!hasty.is_woken());
    clock.advance(ms(1));

    let busy = hasty.finish().unwrap_err();
    let report = busy.report();
    assert_eq!(report.holders[0].owner.as_deref(), Some("ada"));
    assert_eq!(
        (report.waiters[0].owner.as_deref(), report.waiters[0].waited_ms),
        (Some("bob"), 10)
    );
    assert!(patient.poll().is_pending());
}

#[test]
fn a_deadline_is_kept_after_the_line_has_outlived_an_earlier_one() {
    let (locks, clock) = locks();
    let held = locks.exclusive("k").wait().unwrap();
    let first = Task::pending(locks.exclusive("k").timeout(secs(2)));
    let second = Task::pending(locks.exclusive("k").timeout(secs(5)));
    drop(held);
    let _held = first.finish().unwrap();
    clock.advance(secs(4));
    assert!(!second.is_woken());
    clock.advance(secs(1));
    assert_eq!(code(second.finish()), Code::Busy);
}

#[test]
fn a_short_lease_that_was_granted_from_the_line_expires_in_time() {
    let (locks, clock) = locks();
    let held = locks.exclusive("k").wait().unwrap();
    let short = Task::pending(locks.exclusive("k").ttl(ms(10)));
    let next = line_up(&locks, "k", "");
    drop(held);
    let short = short.finish().unwrap();
    clock.advance(ms(10));
    assert!(next.finish().unwrap().fence() > short.fence());
}

#[test]
fn a_waiter_that_ignores_its_call_is_passed_over_even_if_the_holders_are_listed() {
    for lists in [false, true] {
        let (locks, clock) = locks();
        let held = locks.exclusive("k").wait().unwrap();
        let (_quiet, mut next) = (line_up(&locks, "k", ""), line_up(&locks, "k", ""));
        drop(held);
        if lists {
            assert_eq!(locks.holders().wait().unwrap(), []);
        }
        clock.advance(ms(999));
        assert!(next.poll().is_pending());
        clock.advance(ms(1));
        drop(next.finish().unwrap());
    }
}

#[test]
fn a_signal_ends_a_wait_in_line() {
    let (locks, _) = locks();
    let held = locks.exclusive("k").wait().unwrap();
    let (cancel, signal) = oneshot::channel::<()>();
    let cancelled = Task::pending(locks.exclusive("k").cancel_on(signal));
    let next = line_up(&locks, "k", "");
    drop(cancel);
    assert_eq!(code(cancelled.finish()), Code::Cancelled);
    drop(held);
    drop(next.finish().unwrap());
    assert_empty(&locks);
}

#[test]
fn a_caller_who_comes_between_a_release_and_the_next_grant_goes_last() {
    let (locks, _) = locks();
    let held = locks.exclusive("k").wait().unwrap();
    let first = line_up(&locks, "k", "");
    drop(held);
    let mut late = line_up(&locks, "k", "");
    assert_eq!(code(locks.shared("k/below").timeout(Duration::ZERO).wait()), Code::Busy);
    drop(first.finish().unwrap());
    assert!(matches!(late.poll(), Poll::Ready(Ok(_))));
}

#[test]
fn waiters_are_listed_in_the_order_of_arrival_whatever_their_keys() {
    let (locks, _) = locks();
    let keys: Vec<_> = (0..100).map(|n| n.to_string()).collect();
    let _held: Vec<_> = keys.iter().map(|key| locks.exclusive(key).wait().unwrap()).collect();
    // Every third asks for a key below.
    let wanted = |n: usize| format!("{n}{}", if n.is_multiple_of(3) { "/below" } else { "" });
    let _waiting: Vec<_> = (0..100).map(|n| line_up(&locks, &wanted(n), &keys[n])).collect();
    let listed = locks.waiters().wait().unwrap();
    assert!(listed.iter().map(|waiter| waiter.owner.as_ref().unwrap()).eq(&keys));
}

#[test]
fn the_release_of_a_lease_that_was_listed_disturbs_no_line() {
    let (locks, _) = locks();
    let listed: Vec<_> = (0..500).map(|n| locks.exclusive(n.to_string()).wait().unwrap()).collect();
    assert_eq!(locks.holders().wait().unwrap().len(), 500);
    let _held = locks.exclusive("k").wait().unwrap();
    let waiting = line_up(&locks, "k", "");
    drop(listed);
    assert!(!waiting.is_woken());
}
