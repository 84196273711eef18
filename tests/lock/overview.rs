//! Who waits for whom, and since when.

use leasehold::{Claim, LockManager};

use crate::support::{Place, on_every_backend, secs};
use crate::{queue, reserve};

on_every_backend!(
    a_holders_age_counts_from_its_grant_and_not_from_its_request_or_renewal,
    a_waiter_is_shown_the_holders_above_and_below_its_keys_and_no_others,
    owners_that_wait_for_each_other_are_a_cycle_and_bystanders_are_not_in_it,
);

fn a_holders_age_counts_from_its_grant_and_not_from_its_request_or_renewal(place: Place) {
    let locks = place.open().locks();
    let first = locks.exclusive("k").wait().unwrap();
    let second = queue(&locks, locks.exclusive("k"));
    place.clock.advance(secs(2));
    first.release().wait().unwrap();
    let second = second.finish().unwrap();
    place.clock.advance(secs(7));
    second.renew().wait().unwrap();
    assert_eq!(place.open().locks().holders().wait().unwrap()[0].held_ms, Some(7000));
}

fn a_waiter_is_shown_the_holders_above_and_below_its_keys_and_no_others(place: Place) {
    let locks = place.open().locks();
    let hold = |claim| locks.acquire([claim]).wait().unwrap();
    let (above, below) = (hold(Claim::shared("src")), hold(Claim::shared("src/a/b")));
    let _beside = ["src/a.rs", "src/a0", "src/ab", "sr"].map(|key| hold(Claim::shared(key)));
    let _writer = queue(&locks, locks.exclusive("src/a"));
    let _reader = queue(&locks, locks.shared("src/a/b"));

    let waiters = place.open().locks().overview().wait().unwrap().waiters;
    let obstacles = Vec::from_iter(waiters.into_iter().map(|wait| (wait.waits_for, wait.behind)));
    assert_eq!(obstacles, [(vec![above.fence(), below.fence()], vec![]), (vec![], vec![0])]);
}

fn owners_that_wait_for_each_other_are_a_cycle_and_bystanders_are_not_in_it(place: Place) {
    let locks = place.open().locks();
    let held = ["a", "b", "c", "d"].map(|name| locks.exclusive(name).owner(name).wait().unwrap());
    let wait = |owner, key| queue(&locks, locks.exclusive(key).owner(owner));
    let _chain = [wait("a", "b"), wait("b", "c")];
    assert!(cycles(&locks).is_empty());
    let _closing = [wait("c", "a"), wait("bystander", "a"), wait("a", "d")];
    assert_eq!(cycles(&locks), [["a", "b", "c"]]);
    assert_eq!(locks.overview().wait().unwrap().cycles[0].fences, held.map(|it| it.fence())[..3]);
}

fn cycles(locks: &LockManager) -> Vec<Vec<String>> {
    locks.overview().wait().unwrap().cycles.into_iter().map(|cycle| cycle.owners).collect()
}

#[test]
fn two_cycles_that_share_no_owner_are_listed_apart() {
    let locks = Place::memory().open().locks();
    let _held = ["a", "b", "c", "d"].map(|name| locks.exclusive(name).owner(name).wait().unwrap());
    let waits = [("a", "b"), ("b", "a"), ("c", "d"), ("d", "c")];
    let _waiters = waits.map(|(owner, key)| queue(&locks, locks.exclusive(key).owner(owner)));
    assert_eq!(cycles(&locks), [["a", "b"], ["c", "d"]]);
}

#[test]
fn a_reader_that_queues_behind_a_writer_who_waits_for_it_is_in_a_cycle() {
    let locks = Place::memory().open().locks();
    let _held = locks.shared("k").owner("ada").wait().unwrap();
    let _writer = queue(&locks, locks.exclusive("k").owner("bob"));
    assert!(cycles(&locks).is_empty());
    let _again = queue(&locks, locks.shared("k").owner("ada"));
    assert_eq!(cycles(&locks), [["ada", "bob"]]);
}

#[test]
fn owners_that_only_take_turns_in_a_queue_are_no_cycle() {
    let locks = Place::memory().open().locks();
    let _held = locks.exclusive("k").owner("eve").wait().unwrap();
    let _turns = ["ada", "bob", "ada"].map(|name| queue(&locks, locks.exclusive("k").owner(name)));
    assert!(cycles(&locks).is_empty());
}

#[test]
fn an_owner_that_waits_for_its_own_claim_is_a_cycle_unless_it_has_no_name() {
    let locks = Place::memory().open().locks();
    let _held = [None, Some("ada")].map(|owner| {
        let request = || locks.exclusive(owner.unwrap_or("k")).owner(owner);
        (request().wait().unwrap(), queue(&locks, request()))
    });
    assert_eq!(cycles(&locks), [["ada"]]);
}

#[test]
fn nobody_is_behind_a_waiter_that_a_reservation_blocks() {
    let locks = Place::memory().open().locks();
    let (_reserved, _held) = (reserve(&locks, "src/a"), locks.exclusive("src/b").wait().unwrap());
    let _waiters = ["src", "src/b"].map(|key| queue(&locks, locks.exclusive(key)));
    assert_eq!(locks.overview().wait().unwrap().waiters[1].behind, [0; 0]);
}

#[test]
fn a_long_queue_has_one_link_for_each_waiter() {
    let locks = Place::memory().open().locks();
    let _held = locks.exclusive("k").owner("ada").wait().unwrap();
    let request = || locks.exclusive("k").owner("bob").into_future();
    let _queue = Vec::from_iter(std::iter::repeat_with(request).take(20_000));
    let waiters = locks.overview().wait().unwrap().waiters;
    assert_eq!(waiters.iter().map(|wait| wait.behind.len()).sum::<usize>(), 19_999);
}
