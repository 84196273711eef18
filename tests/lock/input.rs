//! Bad input, and input at the limits.

use std::task::Poll;
use std::time::Duration;

use leasehold::{Claim, Code, LockManager};

use crate::support::{Place, Task, code, on_every_backend};
use crate::{assert_empty, is_free};

on_every_backend!(bad_input_is_refused_and_changes_nothing, input_at_the_limits_is_kept_as_it_is);

fn bad_input_is_refused_and_changes_nothing(place: Place) {
    let locks = place.open().locks();
    for key in ["", "/", ".", "./", "..", "../a", "a/..", "a/../../b"] {
        assert_eq!(code(locks.exclusive(key).wait()), Code::InvalidInput, "{key:?}");
        assert_eq!(
            code(locks.reserve([Claim::shared("ok"), Claim::shared(key)]).wait()),
            Code::InvalidInput
        );
        assert_eq!(code(locks.conflicts([Claim::shared(key)]).wait()), Code::InvalidInput);
    }
    assert_eq!(code(locks.acquire([]).wait()), Code::InvalidInput);
    assert_eq!(code(locks.exclusive("k").ttl(Duration::ZERO).wait()), Code::InvalidInput);

    let long = "x".repeat(1025);
    let reserve = || locks.reserve([Claim::exclusive("k")]);
    let refusals = [
        code(locks.exclusive("x".repeat(4097)).wait()),
        code(locks.exclusive("x/".repeat(257)).wait()),
        code(locks.acquire((0..).map(|n: u64| Claim::shared(n.to_string()))).wait()),
        code(locks.acquire((0..1025).map(|n| Claim::shared(n.to_string()))).wait()),
        code(locks.exclusive("k").owner(&long).wait()),
        code(locks.exclusive("k").purpose(&long).owner("ada").wait()),
        code(reserve().group(&long).wait()),
        code(reserve().retry_key(&long).wait()),
        code(locks.release_group(&long).wait()),
        code(locks.revoke(leasehold::Fence::new(1), &long).wait()),
    ];
    assert_eq!(refusals, [Code::LimitExceeded; 10]);
    assert_empty(&locks);

    let lease = locks.exclusive("k").wait().unwrap();
    assert_eq!(code(lease.renew().ttl(Duration::ZERO).wait()), Code::InvalidInput);
    lease.release().wait().unwrap();
}

fn input_at_the_limits_is_kept_as_it_is(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let keys =
        ["x".repeat(4096), ["y"; 256].join("/"), "'; DROP TABLE --\0\u{1b}[2J%_\\é".to_owned()];
    let many = (keys.len()..1024).map(|n| Claim::exclusive(format!("many/{n}")));
    let owner = format!("{}\0\n", "o".repeat(1022));
    let _held =
        locks.acquire(keys.iter().map(Claim::exclusive).chain(many)).owner(&owner).wait().unwrap();

    let holder = other.holders().wait().unwrap().remove(0);
    assert_eq!((holder.keys.len(), holder.owner), (1024, Some(owner)));
    for key in keys {
        assert!(holder.keys.contains(&key) && !is_free(&other, Claim::shared(&key)));
        let busy = other.shared(key).timeout(Duration::ZERO).wait().unwrap_err();
        assert!(!busy.to_string().contains(char::is_control), "{busy:?}");
    }
    let busy = other.shared("many").timeout(Duration::ZERO).wait().unwrap_err();
    assert_eq!(busy.report().holders[0].keys.len(), 8);
}

#[test]
fn many_keys_and_cancelled_waits_leave_the_table_empty() {
    let locks = LockManager::new();
    for n in 0..100_000 {
        let key = format!("{}/{n}", n % 1000);
        let held = locks.exclusive(&key).wait().unwrap();
        if n % 10 == 0 {
            drop(crate::queue(&locks, locks.shared(&key)));
        }
        drop(held);
    }
    assert_empty(&locks);
    assert_eq!((locks.stats().held, locks.stats().waiting, locks.stats().waited), (0, 0, 10_000));
}

#[test]
fn one_reservation_or_waiter_past_the_limit_is_refused_until_there_is_room() {
    let locks = Place::memory().open().locks();
    let reserve = || locks.reserve([Claim::shared("k")]).wait();
    (1..250_000).for_each(|_| _ = reserve().unwrap());
    let last = reserve().unwrap();
    assert_eq!(code(reserve()), Code::LimitExceeded);
    locks.release(last.id()).wait().unwrap();
    let _ = reserve().unwrap();

    let mut waiters: Vec<_> = (0..100_000).map(|_| Task::pending(locks.exclusive("k"))).collect();
    let one_more = Task::new(locks.exclusive("k")).poll().map(code);
    assert_eq!(one_more, Poll::Ready(Code::LimitExceeded));
    waiters.pop();
    Task::pending(locks.exclusive("k"));
}

#[test]
fn a_listing_of_very_many_holders_ends_at_its_deadline() {
    let place = Place::memory();
    let locks = place.open().locks();
    let _held: Vec<_> = (0..2000).map(|_| locks.shared("k").wait().unwrap()).collect();
    let listing = locks.holders().timeout(Duration::from_secs(1)).into_future();
    place.clock.advance(Duration::from_secs(1));
    assert_eq!(code(futures::executor::block_on(listing).map(drop)), Code::TimedOut);
}

#[test]
fn a_message_gives_a_time_in_words_and_its_fields_give_milliseconds() {
    let locks = Place::memory().open().locks();
    let _held = locks.exclusive("k").owner("ada").ttl(Duration::from_millis(541_200)).wait();
    let busy = locks.exclusive("k").timeout(Duration::ZERO).wait().unwrap_err();
    assert_eq!(busy.report().message, r#""k" is held for 9 min 1 s more by "ada""#);
    assert_eq!(busy.report().retry_after_ms, Some(541_200));
}
