//! A released key leaves nothing behind.

use leasehold::{Claim, LockManager};

use crate::queue;
use crate::support::{Place, secs};

const KEYS: usize = 4000;

/// Asserts that `work` leaves the manager far less than a row's size for each key.
#[track_caller]
fn assert_leaves_nothing(work: impl FnOnce(&LockManager, &Place)) {
    let place = Place::memory();
    let locks = place.open().locks();
    let heap = allocation_counter::measure(|| work(&locks, &place));
    assert!(heap.bytes_current < 16 * KEYS as i64, "{heap:?}");
}

#[test]
fn a_lease_that_nobody_contends_allocates_nothing() {
    let locks = LockManager::new();
    let take = || drop(locks.exclusive("src/main.rs").owner("agent-7").wait().unwrap());
    take();
    assert_eq!(allocation_counter::measure(take).count_total, 0);
}

#[test]
fn keys_that_were_waited_for_leave_nothing() {
    assert_leaves_nothing(|locks, _| {
        for key in (0..KEYS).map(|n| n.to_string()) {
            let held = locks.acquire([Claim::exclusive(&key), Claim::shared("all")]).wait();
            let waiter = queue(locks, locks.exclusive(&key));
            drop(held);
            drop(waiter.finish().unwrap());
        }
    });
}

#[test]
fn a_crowd_of_leases_leaves_nothing_once_they_have_expired_and_been_dropped() {
    assert_leaves_nothing(|locks, place| {
        let lease = |n| locks.exclusive(format!("k/{n}")).ttl(secs(1)).wait().unwrap();
        let _crowd: Vec<_> = (0..KEYS).map(lease).collect();
        place.clock.advance(secs(1));
        assert_eq!(locks.holders().wait().unwrap(), []);
    });
}
