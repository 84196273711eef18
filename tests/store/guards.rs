//! Collections whose records are tied to lock keys.

use std::time::Duration;

use leasehold::{Claim, Code, Collection, Database};

use crate::support::{self, Place, code, eventually, on_every_backend, secs};
use crate::value;

on_every_backend!(
    no_write_of_any_process_gets_past_anothers_claim,
    a_write_waits_until_nobody_holds_its_record,
    a_write_that_has_waited_is_not_overtaken_by_the_next_holder,
    a_claim_covers_its_records_and_a_write_takes_the_rest,
    a_repeat_is_answered_although_the_record_has_been_claimed_since,
    any_id_is_guarded_by_the_key_that_its_claim_has,
    a_guard_can_be_taken_away,
);

fn tasks(db: &Database) -> Collection<u32> {
    db.collection("tasks")
}

fn guarded(place: &Place) -> (Database, Collection<u32>) {
    let db = place.open();
    let tasks = tasks(&db).guarded_by("tasks").wait().unwrap();
    (db, tasks)
}

fn no_write_of_any_process_gets_past_anothers_claim(place: Place) {
    let other = place.open();
    let theirs = tasks(&other);
    let base = theirs.insert("t1", &0).wait().unwrap();
    let (db, mine) = guarded(&place);
    let claim = db.locks().reserve([Claim::exclusive("tasks/t1")]).owner("ada").wait().unwrap();
    let unrelated = other.locks().exclusive("tasks/t2").wait().unwrap();

    let now = Duration::ZERO;
    let error = theirs.put("t1", &1).under(&unrelated).timeout(now).wait().unwrap_err();
    assert_eq!(
        (error.code(), error.report().holders[0].owner.as_deref()),
        (Code::Busy, Some("ada"))
    );
    assert_eq!(code(theirs.update("t1", |n| *n += 1).timeout(now).wait()), Code::Busy);
    assert_eq!(code(theirs.merge(&base, &1).timeout(now).wait()), Code::Busy);
    assert_eq!(
        code(other.batch().put(&theirs, "t3", &1).delete(&theirs, "t1").timeout(now).wait()),
        Code::Busy
    );
    assert_eq!(
        code(other.transact_blocking(|tx| tx.put(&theirs, "t1", &1)).timeout(now).wait()),
        Code::Busy
    );
    assert_eq!(theirs.list().wait().unwrap().records, [base]);

    other
        .transact_blocking(|tx| {
            tx.get(&theirs, "t1").wait().and_then(|_| tx.put(&theirs, "t3", &1))
        })
        .wait()
        .unwrap();
    mine.put("t1", &5).under(&claim).timeout(now).wait().unwrap();
    db.locks().release(claim.id()).wait().unwrap();
    assert_eq!(code(mine.put("t1", &6).under(&claim).wait()), Code::LeaseLost);
    assert_eq!(value(&theirs, "t1"), 5);
}

fn a_write_waits_until_nobody_holds_its_record(place: Place) {
    let (db, tasks) = guarded(&place);
    tasks.insert("t1", &1).wait().unwrap();
    let lease = db.locks().exclusive("tasks").ttl(secs(600)).wait().unwrap();
    let mut stranger = support::Task::pending(tasks.update("t1", |n| *n *= 10));
    eventually("it queues", || {
        stranger.poll().is_pending() && db.locks().waiters().wait().unwrap().len() == 1
    });
    tasks.put("t1", &7).under(&lease).wait().unwrap();
    drop(lease);
    assert_eq!(stranger.finish().unwrap().value, 70);
    eventually("its own lease is released", || db.locks().holders().wait().unwrap().is_empty());
}

fn a_write_that_has_waited_is_not_overtaken_by_the_next_holder(place: Place) {
    let (db, tasks) = guarded(&place);
    tasks.insert("t1", &1).wait().unwrap();
    let waiters = || db.locks().waiters().wait().unwrap().len();
    let first = db.locks().exclusive("tasks/t1").wait().unwrap();
    let mut stranger = support::Task::pending(tasks.update("t1", |n| *n *= 10));
    eventually("it queues", || stranger.poll().is_pending() && waiters() == 1);
    let next = support::Task::pending(db.locks().exclusive("tasks/t1"));
    eventually("the next queues", || waiters() == 2);

    // This makes the waiting write try again, which must not send it to the back of the queue.
    tasks.put("t1", &7).under(&first).wait().unwrap();
    drop(first);
    assert_eq!(stranger.finish().unwrap().value, 70);
    next.finish().map(drop).unwrap();
}

fn a_claim_covers_its_records_and_a_write_takes_the_rest(place: Place) {
    let (db, tasks) = guarded(&place);
    let project = db.locks().exclusive("tasks/p7").wait().unwrap();
    let read_only =
        db.locks().acquire([Claim::exclusive("x"), Claim::shared("tasks/shared")]).wait().unwrap();
    let ids = ["p7/a", "free", "free/below"]
        .map(String::from)
        .into_iter()
        .chain((0..1_100).map(|n| n.to_string()));
    ids.fold(db.batch(), |batch, id| batch.put(&tasks, id, &1)).under(&project).wait().unwrap();
    assert_eq!(
        code(tasks.put("shared", &1).under(&read_only).timeout(Duration::ZERO).wait()),
        Code::Busy
    );
    assert_eq!(tasks.len().wait().unwrap(), 1_103);
}

fn a_repeat_is_answered_although_the_record_has_been_claimed_since(place: Place) {
    let (db, tasks) = guarded(&place);
    let put = || tasks.put("t1", &1).retry_key("k").with_outcome().wait().unwrap().is_repeat;
    assert!(!put());
    let _claim = db.locks().exclusive("tasks/t1").wait().unwrap();
    assert!(put());
}

fn any_id_is_guarded_by_the_key_that_its_claim_has(place: Place) {
    let (db, tasks) = guarded(&place);
    let is_busy = |id: &str| {
        tasks.put(id, &1).timeout(Duration::ZERO).wait().is_err_and(|it| it.code() == Code::Busy)
    };
    for id in ["50%", "a//b/", "https://example.com/a"] {
        let _claim = db.locks().exclusive(format!("tasks/{id}")).wait().unwrap();
        assert!(is_busy(id), "{id}");
    }
    let _outside = db.locks().exclusive("files").wait().unwrap();
    let strays = ["../files", "..", ".", "/", &"a/".repeat(500)];
    assert!(!strays.into_iter().any(is_busy));
    let _all = db.locks().exclusive("tasks").wait().unwrap();
    assert!(strays.into_iter().all(is_busy));
}

fn a_guard_can_be_taken_away(place: Place) {
    let (db, mine) = guarded(&place);
    let _claim = db.locks().exclusive("tasks").wait().unwrap();
    let drop_guard = || tasks(&place.open()).drop_guard().wait().unwrap();
    assert_eq!([drop_guard(), drop_guard()], [true, false]);
    mine.put("t1", &1).wait().unwrap();
    assert_eq!(code(mine.guarded_by("..").wait()), Code::InvalidInput);
}
