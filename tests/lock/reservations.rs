//! Claims that last across calls.

use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Claim, Code, Reservation, ReservationId};

use crate::support::{Place, Task, code, on_every_backend, on_shared_backends, secs};
use crate::{assert_empty, assert_waits, flush, is_free, nudge, queue, reserve};

on_every_backend!(
    a_waiter_for_a_reservation_holds_nobody_back,
    a_waiter_stops_holding_others_back_once_a_reservation_blocks_it,
    the_owner_of_a_reservation_cannot_jump_its_queue_by_reserving_again,
    releasing_an_unknown_or_dead_reservation_is_an_error,
    a_group_is_released_together,
    a_retry_gets_the_same_live_reservation,
    a_retry_joins_an_attempt_that_is_still_queued,
    dropping_one_attempt_never_releases_the_reservation,
    secrets_show_nowhere,
);
on_shared_backends!(a_reservation_outlives_its_database_handle);

fn a_waiter_for_a_reservation_holds_nobody_back(place: Place) {
    let db = place.open();
    let locks = db.locks();
    let a = reserve(&locks, "src/a");
    let mut b = queue(&locks, locks.exclusive("src"));

    assert!(is_free(&locks, Claim::exclusive("src/b")));
    db.collection("c").put("a", &1).under(&a).wait().unwrap();
    assert_waits(&locks, &mut b);
    locks.release(a.id()).wait().unwrap();
    assert!(!is_free(&locks, Claim::exclusive("src/b")));
    drop(b.finish().unwrap());
}

fn a_waiter_stops_holding_others_back_once_a_reservation_blocks_it(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("src/a").wait().unwrap();
    let reservation = queue(&locks, locks.reserve([Claim::exclusive("src/a")]));
    let _wide = queue(&locks, locks.acquire([Claim::exclusive("src"), Claim::exclusive("docs")]));
    let behind = [queue(&locks, locks.exclusive("src/b")), queue(&locks, locks.exclusive("docs"))];

    drop(lease);
    let _reservation = reservation.finish().unwrap();
    let _granted = behind.map(|waiter| waiter.finish().unwrap());
}

fn the_owner_of_a_reservation_cannot_jump_its_queue_by_reserving_again(place: Place) {
    let locks = place.open().locks();
    let first = reserve(&locks, "k");
    let waiter = queue(&locks, locks.reserve([Claim::exclusive("k")]));
    locks.release(first.id()).wait().unwrap();
    assert_eq!(
        code(locks.reserve([Claim::exclusive("k")]).timeout(Duration::ZERO).wait()),
        Code::Busy
    );
    assert!(waiter.finish().unwrap().fence() > first.fence());
}

fn releasing_an_unknown_or_dead_reservation_is_an_error(place: Place) {
    let locks = place.open().locks();
    let (released, expired) = (reserve(&locks, "a"), reserve(&locks, "b"));
    locks.release(released.id()).wait().unwrap();
    assert_eq!(locks.renew(expired.id()).ttl(secs(5)).wait().unwrap(), secs(5));
    place.clock.advance(secs(5));
    let successor = reserve(&locks, "b");

    let unknown: ReservationId = "0".repeat(32).parse().unwrap();
    for (id, loss) in
        [(released.id(), Loss::Released), (expired.id(), Loss::Expired), (unknown, Loss::Unknown)]
    {
        for error in [locks.release(id).wait().unwrap_err(), locks.renew(id).wait().unwrap_err()] {
            assert_eq!(
                (error.code(), error.report().loss.as_ref()),
                (Code::LeaseLost, Some(&loss))
            );
        }
    }
    locks.release(successor.id()).wait().unwrap();
}

fn a_group_is_released_together(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    for (key, group) in [("a", Some("one")), ("b", Some("one")), ("c", Some("two")), ("d", None)] {
        let _ = locks.reserve([Claim::exclusive(key)]).group(group).wait().unwrap();
    }
    let waiter = queue(&locks, locks.acquire([Claim::exclusive("a"), Claim::exclusive("b")]));

    assert_eq!(other.release_group("one").wait().unwrap(), 2);
    assert_eq!(other.release_group("one").wait().unwrap(), 0);
    drop(waiter.finish().unwrap());
    let keys: Vec<_> =
        locks.holders().wait().unwrap().into_iter().flat_map(|holder| holder.keys).collect();
    assert_eq!(keys, ["c", "d"]);
}

fn a_retry_gets_the_same_live_reservation(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let attempt = |owner, claims: &[Claim], key| {
        other.reserve(claims.to_vec()).owner(owner).retry_key(key).timeout(Duration::ZERO).wait()
    };
    let (a, b) = (Claim::exclusive("a"), Claim::exclusive("b"));
    let first = locks.reserve([a.clone(), b.clone()]).owner("ada").retry_key("r").wait().unwrap();

    place.clock.advance(secs(10));
    let again = attempt("ada", &[b.clone(), a.clone(), a.clone()], "r").unwrap();
    assert_eq!(
        (again.id(), again.fence(), again.expires_in()),
        (first.id(), first.fence(), secs(20))
    );

    assert_eq!(code(attempt("bob", &[a.clone(), b.clone()], "r")), Code::Busy);
    assert_eq!(code(attempt("ada", &[a.clone(), b.clone()], "s")), Code::Busy);
    assert_eq!(code(attempt("ada", &[a.clone(), Claim::shared("b")], "r")), Code::Busy);

    locks.release(first.id()).wait().unwrap();
    assert_ne!(attempt("ada", &[a, b], "r").unwrap().id(), first.id());
}

fn a_retry_joins_an_attempt_that_is_still_queued(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let lease = locks.exclusive("k").wait().unwrap();
    let first = queue(&locks, locks.reserve([Claim::exclusive("k")]).retry_key("r"));
    let stranger = queue(&locks, locks.exclusive("k"));
    let retry = queue(&other, other.reserve([Claim::exclusive("k")]).retry_key("r"));

    drop(lease);
    assert_eq!(first.finish().unwrap().id(), retry.finish().unwrap().id());
    drop(stranger);
    assert_eq!(locks.waiters().wait().unwrap(), []);
}

fn dropping_one_attempt_never_releases_the_reservation(place: Place) {
    let locks = place.open().locks();
    let attempt = || locks.reserve([Claim::exclusive("k")]).retry_key("r");

    // Its grant is made, and on a database it never hears of that.
    let mut unheard = Task::new(attempt());
    let _ = unheard.poll();
    flush(&locks);
    drop(unheard);
    let fence = locks.holders().wait().unwrap()[0].fence;

    let held = nudge(&locks, &mut Task::new(attempt())).map(Result::unwrap);
    assert_eq!(held.map(|held| held.fence()), fence.into());
    assert_eq!(locks.holders().wait().unwrap().len(), 1);
}

fn secrets_show_nowhere(place: Place) {
    let locks = place.open().locks();
    let request =
        || locks.reserve([Claim::exclusive("k")]).group("group-secret").retry_key("retry-secret");
    let held = request().wait().unwrap();
    let busy = request().owner("other").timeout(Duration::ZERO).wait().unwrap_err();
    let holders = locks.holders().wait().unwrap();
    locks.release(held.id()).wait().unwrap();
    let lost = locks.release(held.id()).wait().unwrap_err();
    let mistyped = format!("{}!", held.id()).parse::<ReservationId>().unwrap_err();

    let shown = format!(
        "{:?}",
        (&held, request(), &locks, holders, busy.report(), lost.report(), mistyped.report())
    );
    for secret in ["group-secret", "retry-secret", &held.id().to_string()] {
        assert!(!shown.contains(secret), "{shown}");
    }
}

fn a_reservation_outlives_its_database_handle(place: Place) {
    let db = place.open();
    let sent = serde_json::to_string(&reserve(&db.locks(), "k")).unwrap();
    db.close().wait().unwrap();

    let locks = place.open().locks();
    assert!(!is_free(&locks, Claim::shared("k")));
    locks.release(serde_json::from_str::<Reservation>(&sent).unwrap().id()).wait().unwrap();
    assert_empty(&locks);
}
