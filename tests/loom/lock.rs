//! Races between the holders and waiters of leases.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Claim, Clock, Code, Lease, LockManager};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
use loom::thread;

use crate::model;

const TTL: Duration = Duration::from_secs(10);

fn locks() -> (LockManager, Clock) {
    let clock = Clock::manual();
    (LockManager::builder().clock(clock.clone()).build(), clock)
}

/// Runs `work` on a second thread, with a handle of its own.
fn spawn<T: 'static>(
    locks: &LockManager,
    work: impl FnOnce(LockManager) -> T + 'static,
) -> thread::JoinHandle<T> {
    let locks = locks.clone();
    thread::spawn(move || work(locks))
}

/// loom fails the model if two touches of this are not ordered by the lease.
#[derive(Clone, Default)]
struct Guarded(Arc<UnsafeCell<()>>);

impl Guarded {
    fn touch(&self) {
        self.0.with_mut(|_| ());
    }
}

fn assert_empty(locks: &LockManager) {
    assert_eq!((locks.stats().held, locks.stats().waiting), (0, 0));
}

#[test]
fn exclusive_leases_on_overlapping_keys_exclude_each_other_and_fences_rise() {
    model(|| {
        let ((locks, _), data) = (locks(), Guarded::default());
        let went_first = Arc::new(AtomicBool::new(true));
        let enter = move |locks: LockManager, key| {
            let lease = locks.exclusive(key).wait().unwrap();
            data.touch();
            (lease.fence(), went_first.swap(false, loom::sync::atomic::Ordering::Relaxed))
        };
        let theirs = enter.clone();
        let other = spawn(&locks, move |locks| theirs(locks, "a/b"));
        let ((mine, was_first), (theirs, _)) = (enter(locks.clone(), "a"), other.join().unwrap());
        assert_eq!(mine < theirs, was_first);
        assert_empty(&locks);
    });
}

#[test]
fn the_last_of_two_readers_wakes_the_writer() {
    model(|| {
        let (locks, _) = locks();
        let readers = [(); 2].map(|()| locks.shared("k").wait().unwrap());
        let readers = readers.map(|lease| thread::spawn(move || drop(lease)));
        drop(locks.exclusive("k").timeout(Duration::MAX).wait().unwrap());
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert_empty(&locks);
    });
}

#[test]
fn a_waiter_cancelled_as_it_is_called_passes_its_turn_on() {
    for claim in [Claim::exclusive, Claim::shared] {
        model(move || {
            let (locks, _) = locks();
            let held = locks.exclusive("k").wait().unwrap();
            let mut first = locks.exclusive("k").timeout(Duration::MAX).into_future();
            assert!(
                std::pin::pin!(&mut first)
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
            );

            let (release, cancel) =
                (thread::spawn(move || drop(held)), thread::spawn(move || drop(first)));
            drop(locks.acquire([claim("k")]).timeout(Duration::MAX).wait().unwrap());
            release.join().unwrap();
            cancel.join().unwrap();
            assert_empty(&locks);
        });
    }
}

#[test]
fn a_deadline_against_a_release_grants_or_leaves_nothing() {
    model(|| {
        let (locks, clock) = locks();
        let held = locks.exclusive("k").wait().unwrap();
        let waiter = locks.exclusive("k").timeout(TTL).into_future();
        let other = thread::spawn(move || {
            clock.advance(TTL);
            drop(held);
        });
        if let Err(error) = loom::future::block_on(waiter) {
            assert_eq!(error.code(), Code::Busy);
        }
        other.join().unwrap();
        assert_empty(&locks);
    });
}

#[test]
fn a_renewal_against_expiry_keeps_the_lease_or_loses_it_for_good() {
    model(|| {
        let (locks, clock) = locks();
        let lease = locks.exclusive("k").ttl(TTL).wait().unwrap();
        let successor = spawn(&locks, move |locks| {
            clock.advance(TTL);
            locks.exclusive("k").timeout(Duration::ZERO).wait()
        });
        let renewed = lease.renew().ttl(3 * TTL).wait();
        assert_ne!(renewed.is_ok(), successor.join().unwrap().is_ok());
    });
}

#[test]
fn expiry_wakes_a_waiter_that_is_just_queueing() {
    model(|| {
        let (locks, clock) = locks();
        let stale = locks.exclusive("k").ttl(TTL).wait().unwrap();
        let time = thread::spawn(move || clock.advance(TTL));
        assert!(
            locks.exclusive("k").timeout(Duration::MAX).wait().unwrap().fence() > stale.fence()
        );
        time.join().unwrap();
    });
}

#[test]
fn a_stale_release_leaves_the_successor_alone() {
    model(|| {
        let (locks, clock) = locks();
        let stale = locks.exclusive("k").ttl(TTL).wait().unwrap();
        clock.advance(TTL);
        let release = thread::spawn(move || drop(stale));
        drop(locks.exclusive("k").wait().unwrap());
        let successor = locks.exclusive("k").wait().unwrap();
        release.join().unwrap();
        successor.renew().wait().unwrap();
    });
}

#[test]
fn several_keys_in_opposite_orders_both_finish() {
    model(|| {
        let ((locks, _), data) = (locks(), Guarded::default());
        let enter = move |locks: LockManager, keys: [&str; 2]| {
            let _lease =
                locks.acquire(keys.map(Claim::exclusive)).timeout(Duration::MAX).wait().unwrap();
            data.touch();
        };
        let theirs = enter.clone();
        let other = spawn(&locks, move |locks| theirs(locks, ["b", "a"]));
        enter(locks.clone(), ["a", "b"]);
        other.join().unwrap();
        assert_empty(&locks);
    });
}

#[test]
fn fenced_work_against_a_takeover_runs_before_it_or_not_at_all() {
    model(|| {
        let (locks, _) = locks();
        let lease = locks.exclusive("k").wait().unwrap();
        let (fence, taken_over) = (lease.fence(), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&taken_over);
        let successor = spawn(&locks, move |locks| {
            locks.revoke(fence, "").wait().unwrap();
            let _lease = locks.exclusive("k").timeout(Duration::MAX).wait().unwrap();
            flag.swap(true, SeqCst);
        });
        match lease.fenced(move || Ok(taken_over.swap(false, SeqCst))).timeout(Duration::MAX).wait()
        {
            Ok(ran_after_the_takeover) => assert!(!ran_after_the_takeover),
            Err(error) => assert_eq!(error.code(), Code::LeaseLost),
        }
        successor.join().unwrap();
    });
}

#[test]
fn two_attempts_with_one_retry_key_get_one_reservation() {
    model(|| {
        let (locks, _) = locks();
        let held = locks.exclusive("k").wait().unwrap();
        let attempt = |locks: LockManager| {
            locks
                .reserve([Claim::exclusive("k")])
                .retry_key("r")
                .timeout(Duration::MAX)
                .wait()
                .unwrap()
                .id()
        };
        let other = spawn(&locks, attempt);
        drop(held);
        assert_eq!(attempt(locks.clone()), other.join().unwrap());
    });
}

#[test]
fn writers_of_one_key_hand_it_on_in_line() {
    model(|| {
        let ((locks, _), data) = (locks(), Guarded::default());
        let held = locks.exclusive("k").wait().unwrap();
        let enter = move |locks: LockManager| {
            let _lease = locks.exclusive("k").timeout(Duration::MAX).wait().unwrap();
            data.touch();
        };
        let other = spawn(&locks, enter.clone());
        drop(held);
        enter(locks.clone());
        other.join().unwrap();
        assert_empty(&locks);
    });
}

#[test]
fn a_listing_made_as_a_waiter_is_called_loses_no_wake_up() {
    model(|| {
        let (locks, _) = locks();
        let held = locks.exclusive("k").wait().unwrap();
        let release = thread::spawn(move || drop(held));
        let lister = spawn(&locks, |locks| locks.holders().wait().unwrap().len());
        drop(locks.exclusive("k").timeout(Duration::MAX).wait().unwrap());
        release.join().unwrap();
        assert!(lister.join().unwrap() <= 1);
        assert_empty(&locks);
    });
}

#[test]
fn a_deadline_that_passes_as_its_waiter_joins_a_line_ends_the_wait() {
    model(|| {
        let (locks, clock) = locks();
        let _held = locks.exclusive("k").ttl(Duration::MAX).wait().unwrap();
        let waiter = locks.exclusive("k").timeout(TTL).into_future();
        let time = thread::spawn(move || clock.advance(TTL));
        assert_eq!(loom::future::block_on(waiter).unwrap_err().code(), Code::Busy);
        time.join().unwrap();
    });
}

#[test]
fn a_holder_that_begins_to_wait_as_its_lease_ends_hears_of_it() {
    type End = fn(&LockManager, &Clock, Lease) -> Option<Lease>;
    let ends: [End; 3] = [
        |locks, _, lease| locks.revoke(lease.fence(), "").wait().ok().map(|()| lease),
        |_, clock, lease| {
            clock.advance(TTL);
            Some(lease)
        },
        |_, _, _dropped| None,
    ];
    for end in ends {
        model(move || {
            let (locks, clock) = locks();
            let lease = locks.exclusive("k").ttl(TTL).wait().unwrap();
            let lost = lease.lost();
            let other = spawn(&locks, move |locks| end(&locks, &clock, lease));
            lost.wait().unwrap();
            assert_empty(&locks);
            other.join().unwrap();
        });
    }
}

#[test]
fn a_wait_for_a_loss_that_is_dropped_leaves_another_its_signal() {
    model(|| {
        let (locks, _) = locks();
        let lease = locks.exclusive("k").wait().unwrap();
        let (fence, mut dropped) = (lease.fence(), lease.lost().into_future());
        let other = spawn(&locks, move |locks| {
            let mut context = Context::from_waker(Waker::noop());
            assert!(std::pin::pin!(&mut dropped).poll(&mut context).is_pending());
            drop(dropped);
            locks.revoke(fence, "").wait().unwrap();
        });
        assert!(matches!(lease.lost().wait().unwrap(), Loss::Revoked { .. }));
        other.join().unwrap();
    });
}
