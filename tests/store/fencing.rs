//! Writes under a lease.

use leasehold::{Claim, Code, Database, Lease};

use crate::support::{Place, code, on_every_backend, on_shared_backends, secs};
use crate::{task, tasks, value};

on_every_backend!(
    no_kind_of_write_passes_under_a_lost_lease,
    a_lost_lease_is_reported_before_its_successors_conflict,
    a_lease_that_is_lost_while_the_closure_runs_stops_the_write,
    a_shared_or_foreign_lease_is_refused,
    every_grant_that_a_write_is_under_has_to_be_live,
);
on_shared_backends!(a_grant_is_good_through_any_handle_of_its_database);

fn brief_lease(db: &Database) -> Lease {
    db.locks().exclusive("tasks").ttl(secs(1)).wait().unwrap()
}

fn no_kind_of_write_passes_under_a_lost_lease(place: Place) {
    let db = place.open();
    let (tasks, lease) = (tasks(&db), brief_lease(&db));
    let base = tasks.insert("t", &task("a")).under(&lease).wait().unwrap();
    let mut draft = tasks.checkout().wait().unwrap();
    draft.remove("t");

    place.clock.advance(secs(1));
    let refusals = [
        code(tasks.insert("u", &task("b")).under(&lease).wait()),
        code(tasks.put("t", &task("b")).under(Some(&lease)).wait()),
        code(tasks.delete("t").under(&lease).under(None::<&Lease>).wait()),
        code(tasks.update("t", |task| task.votes += 1).under(&lease).wait()),
        code(tasks.update("t", |_| {}).under(&lease).wait()),
        code(tasks.merge(&base, &task("b")).under(&lease).wait()),
        code(tasks.commit(&draft).under(&lease).wait()),
        code(db.batch().delete(&tasks, "t").under(&lease).wait()),
    ];
    assert_eq!(refusals, [Code::LeaseLost; 8]);
    assert_eq!(tasks.list().wait().unwrap().records, [base]);
}

fn a_lost_lease_is_reported_before_its_successors_conflict(place: Place) {
    let db = place.open();
    let (tasks, stale) = (tasks(&db), brief_lease(&db));
    let base = tasks.insert("t", &task("a")).wait().unwrap();
    place.clock.advance(secs(1));
    let fresh = brief_lease(&db);
    tasks.merge(&base, &task("fresh")).under(&fresh).wait().unwrap();

    assert_eq!(code(tasks.merge(&base, &task("stale")).under(&stale).wait()), Code::LeaseLost);
    assert_eq!(code(tasks.merge(&base, &task("stale")).under(&fresh).wait()), Code::Conflict);
}

fn a_lease_that_is_lost_while_the_closure_runs_stops_the_write(place: Place) {
    let db = place.open();
    let (tasks, lease) = (tasks(&db), brief_lease(&db));
    tasks.insert("t", &task("a")).wait().unwrap();
    let slow = tasks.update("t", |task| {
        place.clock.advance(secs(1));
        task.votes += 1;
    });
    assert_eq!(code(slow.under(&lease).wait()), Code::LeaseLost);
    assert_eq!(value(&tasks, "t").votes, 0);
}

fn a_shared_or_foreign_lease_is_refused(place: Place) {
    let (db, elsewhere) = (place.open(), Database::memory());
    let shared = db.locks().shared("docs").wait().unwrap();
    assert_eq!(code(tasks(&db).put("t", &task("a")).under(&shared).wait()), Code::InvalidInput);

    // Enough of each that some have the same fence.
    let many = |db: &Database| {
        (0..64).map(|n| db.locks().exclusive(format!("k/{n}")).wait().unwrap()).collect::<Vec<_>>()
    };
    let (own, foreign) = (many(&db), many(&elsewhere));
    assert!(foreign.iter().any(|foreign| own.iter().any(|own| own.fence() == foreign.fence())));
    for lease in &foreign {
        assert_eq!(code(tasks(&db).put("t", &task("a")).under(lease).wait()), Code::LeaseLost);
    }
}

fn a_grant_is_good_through_any_handle_of_its_database(place: Place) {
    let (db, other) = (place.open(), place.open());
    let lease = brief_lease(&db);
    let held = db.locks().reserve([Claim::exclusive("k")]).wait().unwrap();
    tasks(&other).put("t", &task("a")).under(&lease).wait().unwrap();
    tasks(&other).put("t", &task("b")).under(held.id()).wait().unwrap();

    db.locks().release(held.id()).wait().unwrap();
    assert_eq!(code(tasks(&other).put("t", &task("c")).under(&held).wait()), Code::LeaseLost);
}

fn every_grant_that_a_write_is_under_has_to_be_live(place: Place) {
    let db = place.open();
    let (tasks, lost) = (tasks(&db), brief_lease(&db));
    let [live, other] = ["a", "b"].map(|key| db.locks().exclusive(key).wait().unwrap());
    tasks.put("t", &task("both live")).under(&live).under(&other).wait().unwrap();
    place.clock.advance(secs(1));

    for [first, second] in [[&lost, &live], [&live, &lost]] {
        let put = tasks.put("t", &task("late")).under(first).under(second);
        let update = tasks.update("t", |task| task.votes += 1).under(first).under(second);
        let batch = db.batch().delete(&tasks, "t").under(first).under(second);
        assert_eq!(
            [code(put.wait()), code(update.wait()), code(batch.wait())],
            [Code::LeaseLost; 3]
        );
    }
    assert_eq!(value(&tasks, "t"), task("both live"));
}
