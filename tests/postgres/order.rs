//! What waits for a commit that is under way, and what does not.

use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Claim, Clock, Code, Database, Version};
use serde_json::json;

use crate::commit_gate::CommitGate;
use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::Schema;
use crate::support::{Task, code, eventually, ms, secs};
use crate::{note, notes, open};

#[test]
#[ignore = "needs scripts/with-postgres"]
fn writers_on_other_collections_pass_a_commit_that_is_under_way() {
    let schema = Schema::new();
    let (db, other) = (open(&schema.url()), open(&schema.url()));
    let (lease, others) =
        (db.locks().exclusive("a").wait().unwrap(), other.locks().exclusive("b").wait().unwrap());

    let gate = CommitGate::closed(&schema);
    let delayed = Task::pending(notes(&db).put("a", &BAIT.into()).under(&lease));
    gate.await_commit();
    let behind = Task::pending(notes(&db).put("a", &"second".into()));
    for (db, lease) in [(&db, &lease), (&other, &others)] {
        db.collection("counts").put("plain", &1).wait().unwrap();
        db.collection("counts").put("fenced", &1).under(lease).wait().unwrap();
        assert_eq!(note(db, "a"), None);
    }

    gate.open();
    assert!(delayed.finish().unwrap().version < behind.finish().unwrap().version);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_later_version_never_commits_before_an_earlier_one() {
    let schema = Schema::new();
    let (db, other) = (open(&schema.url()), open(&schema.url()));

    let gate = CommitGate::closed(&schema);
    let first = Task::pending(notes(&db).put("a", &BAIT.into()));
    gate.await_commit();
    let second = Task::pending(notes(&other).put("b", &"second".into()));
    gate.await_call_behind();
    gate.open();
    assert!(first.finish().unwrap().version < second.finish().unwrap().version);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dropped_write_that_is_committing_lands_before_later_ones_to_any_collection() {
    let schema = Schema::new();
    let db = open(&schema.url());
    let gate = CommitGate::closed(&schema);

    let dropped = Task::pending(notes(&db).put("a", &BAIT.into()));
    gate.await_commit();
    drop(dropped);
    let later = Task::pending(db.collection("counts").put("a", &1));
    gate.await_call_behind();

    gate.open();
    later.finish().unwrap();
    assert_eq!(note(&db, "a").unwrap(), BAIT);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dropped_write_on_a_silent_connection_never_lands_after_a_later_one() {
    let relay = Relay::to(&Schema::new().url());
    let db = open(&relay.url);

    relay.set(Trap::Delay);
    let dropped = Task::pending(notes(&db).put("a", &BAIT.into()));
    relay.await_delay();
    drop(dropped);
    db.collection("counts").put("a", &1).wait().unwrap();

    relay.resume();
    relay.await_end_of_delayed_call();
    assert_eq!(note(&db, "a"), None);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn nobody_is_granted_between_a_writes_check_and_its_commit() {
    let (schema, clock) = (Schema::new(), Clock::manual());
    let [db, other] = [(); 2]
        .map(|()| Database::builder().clock(clock.clone()).open(schema.url()).wait().unwrap());
    let lease = db.locks().exclusive("a").ttl(secs(1)).wait().unwrap();

    let gate = CommitGate::closed(&schema);
    let write = Task::pending(notes(&db).put("a", &BAIT.into()).under(&lease));
    gate.await_commit();
    clock.advance(secs(2));
    let successor = Task::pending(other.locks().exclusive("a"));
    gate.await_call_behind();

    gate.open();
    let _successor = successor.finish().unwrap();
    assert_eq!(note(&other, "a").unwrap(), BAIT);
    write.finish().unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn an_expiry_that_a_write_reports_has_been_committed() {
    let (schema, ahead, behind) = (Schema::new(), Clock::manual(), Clock::manual());
    let [db, slow] = [&ahead, &behind]
        .map(|clock| Database::builder().clock(clock.clone()).open(schema.url()).wait().unwrap());
    let lease = db.locks().exclusive("a").ttl(secs(60)).wait().unwrap();

    ahead.advance(secs(61));
    assert_eq!(code(notes(&db).put("a", &"late".into()).under(&lease).wait()), Code::LeaseLost);
    assert!(slow.locks().holders().wait().unwrap().is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dropped_lease_is_released_before_a_later_write_is_acknowledged() {
    let schema = Schema::new();
    let (db, sql) = (open(&schema.url()), schema.sql());
    let lease = db.locks().exclusive("a").ttl(Duration::MAX).wait().unwrap();
    notes(&db).put("a", &"first".into()).wait().unwrap();

    sql.run("BEGIN; SELECT id FROM leasehold_requests FOR SHARE");
    drop(lease);
    let later = || notes(&db).put("a", &"later".into());
    assert_eq!(code(later().timeout(ms(500)).wait()), Code::TimedOut);
    sql.run("COMMIT");
    later().wait().unwrap();
    assert!(sql.run("SELECT id FROM leasehold_requests").is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_that_expires_while_its_write_waits_for_a_lock_does_not_write() {
    let schema = Schema::new();
    let (db, other, sql) = (open(&schema.url()), open(&schema.url()), schema.sql());

    let gate = CommitGate::closed(&schema);
    let first = Task::pending(notes(&db).put("a", &BAIT.into()));
    gate.await_commit();
    let lease = other.locks().exclusive("a").ttl(secs(1)).wait().unwrap();
    let late = Task::pending(notes(&other).put("a", &"late".into()).under(&lease));
    gate.await_call_behind();
    let live = "SELECT id FROM leasehold_requests WHERE due / 1e9 > extract(epoch FROM now())";
    eventually("the lease's time is up", || sql.run(live).is_empty());

    gate.open();
    first.finish().unwrap();
    assert_eq!(late.finish().unwrap_err().report().loss, Some(Loss::Expired));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_feed_never_skips_a_commit_that_was_slow() {
    let schema = Schema::new();
    let [slow, quick, reader] = [(); 3].map(|()| notes(&open(&schema.url())));
    let start = quick.put("before", &"seen".into()).wait().unwrap().version;
    let gate = CommitGate::closed(&schema);

    let first = Task::pending(slow.put("slow", &BAIT.into()));
    gate.await_commit();
    let second = Task::pending(quick.put("quick", &"second".into()));
    gate.await_call_behind();
    let meanwhile = reader.changes(Version::ZERO).wait().unwrap();
    assert_eq!((meanwhile.changes.len(), meanwhile.cursor), (1, start));
    let follower = Task::pending(reader.changed(start));

    gate.open();
    let page = follower.finish().unwrap();
    let [first, second] = [first, second].map(|write| write.finish().unwrap());
    let rest = reader.changes(page.cursor).wait().unwrap();
    let seen: Vec<_> = page.changes.into_iter().chain(rest.changes).collect();
    assert_eq!(json!(seen), json!([{ "saved": first }, { "saved": second }]));
    // A reader whose page ended between the two goes on with the second.
    let after_first = reader.changes(first.version).wait().unwrap().changes;
    assert_eq!(json!(after_first), json!([{ "saved": second }]));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn leases_on_unrelated_keys_pass_a_grant_that_is_under_way() {
    let schema = Schema::new();
    let (db, other) = (open(&schema.url()), open(&schema.url()));
    let earlier = other.locks().exclusive("src/earlier").wait().unwrap();
    let gate = CommitGate::closed(&schema);

    let slow = Task::pending(db.locks().exclusive(format!("src/{BAIT}")));
    gate.await_commit();
    for key in ["src/sibling", "docs"] {
        let lease = other.locks().exclusive(key).wait().unwrap();
        lease.renew().wait().unwrap();
        notes(&other).put("a", &key.into()).under(&lease).wait().unwrap();
        lease.release().wait().unwrap();
    }
    earlier.release().wait().unwrap();
    let _held = other.locks().reserve([Claim::exclusive("src/reserved")]).wait().unwrap();
    assert_eq!(other.locks().holders().wait().unwrap().len(), 1);

    gate.open();
    let _slow = slow.finish().unwrap();
    assert_eq!(other.locks().holders().wait().unwrap().len(), 2);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_on_an_overlapping_key_waits_for_a_grant_that_is_under_way() {
    let key = format!("src/{BAIT}");
    for overlapping in ["src", &key, &format!("{key}/below")] {
        let schema = Schema::new();
        let [locks, other] = [(); 2].map(|()| open(&schema.url()).locks());
        let gate = CommitGate::closed(&schema);

        let slow = Task::pending(locks.exclusive(&key));
        gate.await_commit();
        let rival = Task::pending(other.shared(overlapping));
        gate.await_call_behind();
        gate.open();
        let slow = slow.finish().unwrap();
        eventually("the rival is queued", || locks.waiters().wait().unwrap().len() == 1);
        let fence = slow.fence();
        drop(slow);
        assert!(rival.finish().unwrap().fence() > fence);
    }
}
