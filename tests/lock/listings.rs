//! What errors and counters say about the table.

use std::time::Duration;

use leasehold::{Claim, Code, Error, LockManager};

use crate::support::{Place, code, on_every_backend, secs};
use crate::{flush, queue, reserve};

on_every_backend!(
    busy_names_only_the_first_eight_holders_and_waiters,
    busy_names_only_the_keys_and_waiters_that_are_in_the_way,
    a_lost_grant_is_called_what_it_was,
    each_way_to_wait_and_to_end_has_its_own_counter,
);

fn refusal(locks: &LockManager, claim: Claim) -> Error {
    locks.acquire([claim]).timeout(Duration::ZERO).wait().unwrap_err()
}

fn busy_names_only_the_first_eight_holders_and_waiters(place: Place) {
    let locks = place.open().locks();
    let _readers: Vec<_> = (0..10).map(|_| locks.shared("k").wait().unwrap()).collect();
    let _writers: Vec<_> = (0..10).map(|_| queue(&locks, locks.exclusive("k"))).collect();

    let busy = refusal(&locks, Claim::exclusive("k"));
    assert_eq!((busy.report().holders.len(), busy.report().waiters.len()), (8, 8));
    assert!(!busy.report().message.contains("your own"), "unnamed owners are strangers");
    assert_eq!(locks.conflicts([Claim::exclusive("k")]).wait().unwrap().len(), 10);
}

fn busy_names_only_the_keys_and_waiters_that_are_in_the_way(place: Place) {
    let locks = place.open().locks();
    let _held = locks.acquire(["a", "k"].map(Claim::shared)).wait().unwrap();
    let _ahead = queue(&locks, locks.acquire(["b", "k"].map(Claim::exclusive)).owner("ahead"));
    let refused = queue(&locks, locks.exclusive("k").timeout(secs(1)));
    let _behind = queue(&locks, locks.exclusive("k").owner("behind"));

    place.clock.advance(secs(1));
    let busy = refused.finish().unwrap_err();
    let ([holder], [waiter]) = (&busy.report().holders[..], &busy.report().waiters[..]) else {
        panic!("{busy}");
    };
    assert_eq!([&holder.keys, &holder.shared_keys, &waiter.keys], [&["k"]; 3]);
    assert_eq!(waiter.owner.as_deref(), Some("ahead"));
}

fn a_lost_grant_is_called_what_it_was(place: Place) {
    let locks = place.open().locks();
    let (lease, held) = (locks.exclusive("a").wait().unwrap(), reserve(&locks, "b"));
    place.clock.advance(secs(600));
    let lost = [lease.renew().wait(), locks.renew(held.id()).wait()];
    assert_eq!(
        lost.map(|lost| lost.unwrap_err().report().message.clone()),
        ["the lease has expired", "the reservation has expired"]
    );
}

fn each_way_to_wait_and_to_end_has_its_own_counter(place: Place) {
    let locks = place.open().locks();
    let [released, _expires, _too] = ["a", "b", "c"].map(|key| reserve(&locks, key));
    let waiters = ["a", "b"].map(|key| queue(&locks, locks.exclusive(key).timeout(secs(1))));
    refusal(&locks, Claim::shared("a"));
    place.clock.advance(secs(1));
    assert_eq!(waiters.map(|waiter| code(waiter.finish())), [Code::Busy; 2]);
    locks.release(released.id()).wait().unwrap();
    place.clock.advance(secs(600));

    flush(&locks);
    let stats = locks.stats();
    assert_eq!([stats.waited, stats.busy, stats.expired, stats.revoked], [2, 3, 2, 0]);
}

/// A request reuses the memory of the last, which holds a short owner in place and a long one apart.
#[test]
fn a_lease_has_its_own_owner_whatever_the_one_before_it_had() {
    let locks = leasehold::LockManager::new();
    for length in [Some(60), Some(61), Some(3), None, Some(1024), None, Some(0)] {
        let owner = length.map(|length| "x".repeat(length));
        let _lease = locks.exclusive("k").owner(&owner).wait().unwrap();
        let listed = locks.holders().wait().unwrap().remove(0).owner;
        assert_eq!(listed, owner);
    }
}
