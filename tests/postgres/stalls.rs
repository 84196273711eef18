//! A server or a client that stops answering.

use std::time::Duration;

use futures::future::try_join_all;
use leasehold::{Claim, Code, Database};

use crate::commit_gate::CommitGate;
use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::{Schema, with_params};
use crate::support::{Child, Task, child_role, code, eventually, ms, secs};
use crate::{await_connections, note, notes, open};

/// A relay whose connections the server does not give up, so that only the crate can keep a stopped
/// client from holding others up.
fn patient_relay(schema: &Schema) -> Relay {
    let options = format!("options=-csearch_path%3D{}%20-ctcp_user_timeout%3D0", schema.name());
    Relay::to(&with_params(&schema.url(), &options))
}

/// Fails if any connection keeps one of the crate's locks, on a key, a collection or a table.
#[track_caller]
fn assert_nothing_is_locked(schema: &Schema, db: &Database) {
    // A request for this many keys, or a write to this many collections, locks them all.
    let claims = (0..100).map(|n| Claim::exclusive(format!("wide/{n}")));
    let lease = db.locks().acquire(claims).wait().unwrap();
    let put =
        |batch: leasehold::store::Batch, n: u32| batch.put(&db.collection(n.to_string()), "a", &n);
    (0..100).fold(db.batch(), put).wait().unwrap();
    notes(db).put("other", &"passes".into()).under(&lease).wait().unwrap();
    lease.release().wait().unwrap();
    schema.sql().run("BEGIN; SET LOCAL lock_timeout = '20s'; LOCK leasehold_records; COMMIT");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn every_call_ends_at_its_deadline_while_the_server_is_frozen() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let db = open(&relay.url);
    let lease = db.locks().exclusive("a").wait().unwrap();
    let version = notes(&db).put("a", &"kept".into()).wait().unwrap().version;

    // These two are on their way, so the later writes and lease calls queue and are never sent.
    relay.freeze();
    relay.take_round_trips();
    let sent = Task::pending(notes(&db).put("sent", &"perhaps".into()).timeout(secs(2)));
    eventually("the write is sent", || relay.take_round_trips() > 0);
    let renewal = Task::pending(lease.renew().timeout(secs(2)));
    eventually("the renewal is sent", || relay.take_round_trips() > 0);
    let (notes, soon) = (notes(&db), ms(100));
    assert_eq!(code(notes.get("a").timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(notes.list().timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(notes.changed(version).timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(smol::block_on(notes.get("a").timeout(soon).into_future())), Code::TimedOut);
    assert_eq!(code(notes.get("a").cancel_on(async {}).wait()), Code::Cancelled);
    assert_eq!(code(notes.put("a", &"never".into()).timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(lease.renew().timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(db.locks().exclusive("b").timeout(soon).wait()), Code::Busy);
    assert_eq!(code(Database::open(&relay.url).timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(sent.finish()), Code::OutcomeUnknown);
    assert_eq!(code(renewal.finish()), Code::OutcomeUnknown);

    relay.resume();
    notes.put("b", &"later".into()).wait().unwrap();
    assert_eq!(note(&db, "a").unwrap(), "kept");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_that_is_granted_after_its_caller_gave_up_is_released() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (locks, other) = (open(&relay.url).locks(), open(&schema.url()).locks());
    relay.set(Trap::Delay);
    let late = Task::pending(locks.exclusive(BAIT).ttl(Duration::MAX).timeout(secs(1)));
    relay.await_delay();
    assert_eq!(code(late.finish()), Code::Busy);

    relay.resume();
    relay.await_end_of_delayed_call();
    drop(other.exclusive(BAIT).wait().unwrap());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_client_that_stops_reading_a_long_list_of_leases_blocks_nobody() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (stopped, db) = (open(&relay.url).locks(), open(&schema.url()));
    // Together these are more than the sockets between the server and the relay can hold.
    let reserve = |n: usize| {
        let claims =
            ["a", "b"].map(|letter| Claim::exclusive(format!("{n}{}", letter.repeat(4000))));
        db.locks().reserve(claims).ttl(Duration::MAX).into_future()
    };
    let _held = smol::block_on(try_join_all((0..1000).map(reserve))).unwrap();
    let _own = stopped.exclusive("own").ttl(Duration::MAX).wait().unwrap();

    relay.stop_reading();
    let holders = Task::pending(stopped.holders());
    await_connections(&schema, "wait_event = 'ClientWrite'", 1);
    assert_nothing_is_locked(&schema, &db);
    relay.resume();
    assert_eq!(holders.finish().unwrap().len(), 1001);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_client_that_stops_reading_a_large_record_blocks_nobody() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (stopped, db) = (open(&relay.url), open(&schema.url()));
    let large = "x".repeat(8 << 20);
    notes(&db).put("a", &large).wait().unwrap();
    let sending = "wait_event = 'ClientWrite'";

    relay.stop_reading();
    let read = Task::pending(notes(&stopped).get("a"));
    await_connections(&schema, sending, 1);
    assert_nothing_is_locked(&schema, &db);
    relay.resume();
    assert!(read.finish().unwrap().unwrap().value == large);

    relay.stop_reading();
    let list = Task::pending(notes(&stopped).list());
    await_connections(&schema, sending, 1);
    assert_nothing_is_locked(&schema, &db);
    relay.resume();
    assert!(list.finish().unwrap().records[0].value == large);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_client_that_stops_before_the_end_of_its_call_blocks_nobody() {
    let schema = Schema::new();
    let relay = patient_relay(&schema);
    let (stopped, db) = (open(&relay.url), open(&schema.url()));

    relay.set(Trap::DelayTheEnd);
    let grant = Task::pending(stopped.locks().exclusive(BAIT));
    relay.await_delay();
    eventually("the grant commits", || db.locks().holders().wait().unwrap().len() == 1);
    assert_nothing_is_locked(&schema, &db);
    relay.resume();
    let lease = grant.finish().unwrap();

    relay.set(Trap::DelayTheEnd);
    let write = Task::pending(notes(&stopped).put("a", &BAIT.into()).under(&lease));
    relay.await_delay();
    eventually("the write commits", || note(&db, "a").is_some());
    assert_nothing_is_locked(&schema, &db);
    db.locks().revoke(lease.fence(), "it has stopped").wait().unwrap();
    relay.resume();
    write.finish().unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_process_that_is_stopped_in_the_middle_of_a_grant_blocks_nobody() {
    if let Some(role) = child_role() {
        let lease = open(&role.args[0]).locks().exclusive(BAIT).wait().unwrap();
        return role.say(lease.fence().get());
    }
    let schema = Schema::new();
    let db = open(&schema.url());
    let healthy = db.locks().exclusive("healthy").wait().unwrap();
    let gate = CommitGate::closed(&schema);
    let mut child = Child::spawn([schema.url()]);
    gate.await_commit();
    child.stop();
    gate.open();

    assert_nothing_is_locked(&schema, &db);
    healthy.renew().wait().unwrap();
    let busy = db.locks().exclusive(BAIT).timeout(Duration::ZERO).wait().unwrap_err();
    child.resume();
    assert_eq!(child.hear(), busy.report().holders[0].fence.get().to_string());
    child.join();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_process_that_is_stopped_in_the_middle_of_a_write_blocks_nobody_and_cannot_write_later() {
    if let Some(role) = child_role() {
        let db = open(&role.args[0]);
        let lease =
            db.locks().exclusive("a").ttl(ms(3_000)).keep_alive(ms(600_000)).wait().unwrap();
        notes(&db).put("a", &"first".into()).under(&lease).wait().unwrap();
        role.say("ready");
        role.hear();
        let stopped = notes(&db).put("a", &BAIT.into()).under(&lease).wait();
        role.say(stopped.is_ok());
        role.say(code(notes(&db).put("a", &"late".into()).under(&lease).wait()));
        return;
    }
    let schema = Schema::new();
    let db = open(&schema.url());
    let mut child = Child::spawn([schema.url()]);
    assert_eq!(child.hear(), "ready");

    let gate = CommitGate::closed(&schema);
    child.say("write");
    gate.await_commit();
    child.stop();
    gate.open();

    // The server finishes the write without the child, whose lease then runs out.
    assert_nothing_is_locked(&schema, &db);
    assert_eq!(note(&db, "a").unwrap(), BAIT);
    let lease = db.locks().exclusive("a").wait().unwrap();
    notes(&db).put("a", &"successor".into()).under(&lease).wait().unwrap();
    child.resume();
    assert_eq!([child.hear(), child.hear()], ["true", "lease_lost"]);
    assert_eq!(note(&db, "a").unwrap(), "successor");
    child.join();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_blocking_call_works_inside_any_tokio_runtime() {
    let url = Schema::new().url();
    let work = async move || {
        let db = open(&url);
        let lease = db.locks().exclusive("a").wait().unwrap();
        // More reads than tokio lets a task make without yielding.
        for _ in 0..150 {
            notes(&db).get("a").wait().unwrap();
        }
        notes(&db).put("a", &"inside".into()).under(&lease).wait().unwrap();
        assert_eq!(notes(&db).list().wait().unwrap().records[0].value, "inside");
        drop(lease);
        db.close().wait().unwrap();
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work.clone()());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(async move { work().await })).unwrap();
}
