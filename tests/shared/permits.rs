//! Permits.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Clock, Code, Database};

use crate::support::{
    PATIENCE, Place, Task, child_role, code, eventually, on_every_backend, on_shared_backends, secs,
};

on_every_backend!(
    the_total_and_each_owners_cap_hold_over_all_processes,
    a_waiter_gets_whichever_permit_comes_free_and_no_other,
    a_waiter_that_is_no_longer_polled_does_not_stop_the_limiter,
    no_more_than_the_cap_ever_run_at_once,
    a_permit_is_lost_with_its_place_in_either_cap,
    a_waiter_that_loses_its_place_in_its_owners_cap_waits_for_another,
    caps_that_differ_or_make_no_sense_give_stated_results,
);

on_shared_backends!(a_killed_processs_permit_comes_back);

fn the_total_and_each_owners_cap_hold_over_all_processes(place: Place) {
    let dbs = [place.open(), place.open()];
    let [mine, theirs] = dbs.each_ref().map(|db| db.limiter("browsers").total(3).per_owner(2));
    let now = |owner| theirs.acquire(owner).timeout(Duration::ZERO).wait();
    let _ada = [mine.acquire("ada").wait().unwrap(), now("ada").unwrap()];
    assert!(
        now("ada")
            .unwrap_err()
            .to_string()
            .contains(r#"all 2 permits of "browsers" that "ada" may have"#)
    );
    let eve = now("eve").unwrap();
    let error = now("bob").unwrap_err();
    assert_eq!((error.code(), error.report().retry_after_ms), (Code::LimitExceeded, Some(1_000)));
    dbs[1].limiter("other").total(1).acquire("bob").wait().map(drop).unwrap();

    drop(eve);
    now("bob").map(drop).unwrap();
}

/// Polls `task` until `count` requests are queued.
fn queued<F: Future>(db: &Database, count: usize, task: &mut Task<F>) {
    eventually("it queues", || {
        task.poll().is_pending() && db.locks().waiters().wait().unwrap().len() == count
    });
}

fn a_waiter_gets_whichever_permit_comes_free_and_no_other(place: Place) {
    let db = place.open();
    let (mine, theirs) = (db.limiter("l").total(2), place.open().limiter("l").total(2));
    let [first, second] = [(); 2].map(|()| mine.acquire("ada").wait().unwrap());
    let mut early = Task::pending(theirs.acquire("eve"));
    queued(&db, 2, &mut early);
    let mut late = Task::pending(mine.acquire("bob").timeout(secs(5)));
    queued(&db, 3, &mut late);

    drop(second);
    let _early = early.finish().unwrap();
    queued(&db, 2, &mut late);
    place.clock.advance(secs(5));
    assert_eq!(code(late.finish()), Code::LimitExceeded);
    drop(first);
    eventually("only one is out", || db.locks().holders().wait().unwrap().len() == 1);
}

fn a_waiter_that_is_no_longer_polled_does_not_stop_the_limiter(place: Place) {
    let db = place.open();
    let limiter = db.limiter("l").total(1);
    let held = limiter.acquire("ada").wait().unwrap();
    let mut stalled = Task::pending(limiter.acquire("eve").timeout(Duration::MAX));
    queued(&db, 1, &mut stalled);
    drop(held);
    for _ in 0..7 {
        db.locks().holders().wait().unwrap();
        place.clock.advance(secs(1));
    }
    limiter.acquire("bob").timeout(Duration::ZERO).wait().map(drop).unwrap();
}

fn no_more_than_the_cap_ever_run_at_once(place: Place) {
    let (dbs, running) = ([place.open(), place.open()], AtomicUsize::new(0));
    thread::scope(|scope| {
        for db in dbs.iter().cycle().take(6) {
            scope.spawn(|| {
                for _ in 0..5 {
                    let permit = db.limiter("l").total(2).acquire("").wait().unwrap();
                    assert!(running.fetch_add(1, SeqCst) < 2);
                    db.collection("work").put("w", &1).under(&permit).wait().unwrap();
                    running.fetch_sub(1, SeqCst);
                }
            });
        }
    });
}

/// Revokes the one lease of `owner` on a key that contains `cap`.
fn revoke(db: &Database, owner: &str, cap: &str) {
    let holders = db.locks().holders().wait().unwrap().into_iter();
    let mut owned = holders.filter(|holder| holder.owner.as_deref() == Some(owner));
    let holder = owned.find(|holder| holder.keys[0].contains(cap)).unwrap();
    db.locks().revoke(holder.fence, "for a test").wait().unwrap();
}

fn a_permit_is_lost_with_its_place_in_either_cap(place: Place) {
    let db = place.open();
    for (owner, cap) in [("ada", "/owners/"), ("eve", "/total/")] {
        let permit = db.limiter("l").total(2).per_owner(1).acquire(owner).wait().unwrap();
        let write = || db.collection("work").put("w", &1).under(&permit).wait();
        write().unwrap();
        assert_eq!(code(permit.lost().timeout(Duration::ZERO).wait()), Code::TimedOut);
        let lost = Task::pending(permit.lost());
        revoke(&db, owner, cap);
        assert_eq!(code(write()), Code::LeaseLost);
        assert!(matches!(lost.finish(), Ok(Loss::Revoked { .. })));
    }
}

fn a_waiter_that_loses_its_place_in_its_owners_cap_waits_for_another(place: Place) {
    let db = place.open();
    let limiter = db.limiter("l").total(1).per_owner(1);
    let ada = limiter.acquire("ada").wait().unwrap();
    let mut early = Task::pending(limiter.acquire("eve"));
    queued(&db, 1, &mut early);
    revoke(&db, "eve", "/owners/");
    let late = db.limiter("l").per_owner(1).acquire("eve").wait().unwrap();

    drop(ada);
    eventually("it queues behind its owner's other permit", || {
        assert!(early.poll().is_pending(), "its owner has two permits");
        db.locks().waiters().wait().unwrap().iter().any(|it| it.keys[0].contains("/owners/"))
    });
    drop(late);
    early.finish().map(drop).unwrap();
}

fn caps_that_differ_or_make_no_sense_give_stated_results(place: Place) {
    let db = place.open();
    let now =
        |total: usize| db.limiter("l").total(total).acquire("ada").timeout(Duration::ZERO).wait();
    let permits: Vec<_> =
        [1, 3, 1, 3, 3, 3].into_iter().filter_map(|total| now(total).ok()).collect();
    assert_eq!(permits.len(), 3);

    let never = db.limiter("l").total(0).acquire("ada").wait().unwrap_err();
    assert_eq!((never.code(), never.report().retry_after_ms), (Code::LimitExceeded, None));
    assert_eq!(code(now(1025)), Code::LimitExceeded);
    assert_eq!(code(db.limiter("l").acquire("ada").wait()), Code::InvalidInput);
    db.limiter("/".repeat(256)).per_owner(1).acquire("%".repeat(1024)).wait().map(drop).unwrap();
}

fn a_killed_processs_permit_comes_back(place: Place) {
    if let Some(role) = child_role() {
        let _permit = role.open().limiter("l").total(1).acquire("child").wait().unwrap();
        role.say("held");
        return drop(role.hear());
    }
    let db = place.open_with(Clock::system());
    let mut child = place.spawn("");
    assert_eq!(child.hear(), "held");
    let mut waiter = Task::pending(db.limiter("l").total(1).acquire("parent").timeout(PATIENCE));
    queued(&db, 1, &mut waiter);
    child.kill();
    waiter.finish().map(drop).unwrap();
}
