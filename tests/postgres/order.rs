//! What waits for a commit that is under way, and what does not.

use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Clock, Code, Database};

use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::{Schema, with_params};
use crate::support::{Task, code, eventually, ms, secs};
use crate::{await_blocked, note, notes, open};

/// A relay whose delayed transaction the server leaves alone, however slow the test.
fn patient_relay(schema: &Schema) -> Relay {
    let options = format!(
        "options=-csearch_path%3D{}%20-cidle_in_transaction_session_timeout%3D0",
        schema.name()
    );
    Relay::to(&with_params(&schema.url(), &options))
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn writers_on_other_collections_pass_a_commit_that_is_under_way() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (db, other) = (open(&relay.url), open(&schema.url()));
    let (lease, others) =
        (db.locks().exclusive("a").wait().unwrap(), other.locks().exclusive("b").wait().unwrap());

    relay.set(Trap::Delay);
    let delayed = Task::pending(notes(&db).put("a", &BAIT.into()).under(&lease));
    relay.await_delay();
    let behind = Task::pending(notes(&db).put("a", &"second".into()));
    for (db, lease) in [(&db, &lease), (&other, &others)] {
        db.collection("counts").put("plain", &1).wait().unwrap();
        db.collection("counts").put("fenced", &1).under(lease).wait().unwrap();
        assert_eq!(note(db, "a"), None);
    }

    relay.resume();
    assert!(delayed.finish().unwrap().version < behind.finish().unwrap().version);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_later_version_never_commits_before_an_earlier_one() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (db, other) = (open(&relay.url), open(&schema.url()));

    relay.set(Trap::Delay);
    let first = Task::pending(notes(&db).put("a", &BAIT.into()));
    relay.await_delay();
    let second = Task::pending(notes(&other).put("b", &"second".into()));
    await_blocked(&schema);
    relay.resume();
    assert!(first.finish().unwrap().version < second.finish().unwrap().version);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dropped_write_that_has_started_lands_before_later_ones_to_any_collection() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let db = open(&relay.url);
    // Two connections, with their statements prepared.
    let warm = ["x", "y"].map(|name| Task::pending(db.collection(name).put("a", &0)));
    warm.into_iter().for_each(|write| drop(write.finish().unwrap()));

    relay.set(Trap::Delay);
    let dropped = Task::pending(notes(&db).put("a", &BAIT.into()));
    relay.await_delay();
    drop(dropped);
    let later = || db.collection("counts").put("a", &1);
    assert_eq!(code(later().timeout(ms(500)).wait()), Code::TimedOut);

    relay.resume();
    later().wait().unwrap();
    assert_eq!(note(&db, "a").unwrap(), BAIT);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn nobody_is_granted_between_a_writes_check_and_its_commit() {
    let (schema, clock) = (Schema::new(), Clock::manual());
    let relay = patient_relay(&schema);
    let [db, other] = [&relay.url, &schema.url()]
        .map(|url| Database::builder().clock(clock.clone()).open(url).wait().unwrap());
    let lease = db.locks().exclusive("a").ttl(secs(1)).wait().unwrap();

    relay.set(Trap::Delay);
    let write = Task::pending(notes(&db).put("a", &BAIT.into()).under(&lease));
    relay.await_delay();
    clock.advance(secs(2));
    let successor = Task::pending(other.locks().exclusive("a"));
    await_blocked(&schema);

    relay.resume();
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

    sql.run("BEGIN; LOCK leasehold_leases");
    drop(lease);
    let later = || notes(&db).put("a", &"later".into());
    assert_eq!(code(later().timeout(ms(500)).wait()), Code::TimedOut);
    sql.run("COMMIT");
    later().wait().unwrap();
    assert!(sql.run("SELECT id FROM leasehold_leases").is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_that_expires_while_its_write_waits_for_a_lock_does_not_write() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (db, other, sql) = (open(&relay.url), open(&schema.url()), schema.sql());

    relay.set(Trap::Delay);
    let first = Task::pending(notes(&db).put("a", &BAIT.into()));
    relay.await_delay();
    let lease = other.locks().exclusive("a").ttl(secs(1)).wait().unwrap();
    let late = Task::pending(notes(&other).put("a", &"late".into()).under(&lease));
    await_blocked(&schema);
    let live = "SELECT id FROM leasehold_leases
        WHERE (row::json -> 'held' ->> 'expires_at')::numeric / 1e9 > extract(epoch FROM now())";
    eventually("the lease's time is up", || sql.run(live).is_empty());

    relay.resume();
    first.finish().unwrap();
    assert_eq!(late.finish().unwrap_err().report().loss, Some(Loss::Expired));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_grant_that_is_made_while_a_process_reloads_the_leases_is_not_taken_for_damage() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (db, other) = (open(&relay.url), open(&schema.url()));
    let _earlier = other.locks().exclusive("a").wait().unwrap();

    relay.set_with_bait(Trap::Delay, "SELECT id, row FROM");
    let write = Task::pending(notes(&db).put("a", &"kept".into()));
    relay.await_delay();
    let _meanwhile = other.locks().exclusive("b").wait().unwrap();
    relay.resume();
    write.finish().unwrap();
    assert_eq!(db.locks().holders().wait().unwrap().len(), 2);
}
