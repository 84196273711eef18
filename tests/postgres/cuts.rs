//! Connections that are cut, at the worst moments.

use std::thread;
use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Claim, Clock, Code, Database};

use crate::commit_gate::CommitGate;
use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::Schema;
use crate::support::{Task, code, eventually};
use crate::{note, notes, open};

fn a_cut_write_is_settled_by_its_retry_key(trap: Trap, was_applied: bool) {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, other) = (open(&relay.url), open(&schema.url()));
    let append = || {
        let append = |text: &mut String| text.push_str(BAIT);
        notes(&db).update("a", append).or_insert(&String::new()).retry_key("call-1").wait()
    };

    relay.set(trap);
    assert_eq!(code(append()), Code::OutcomeUnknown);
    assert_eq!(note(&other, "a").is_some(), was_applied);
    assert_eq!(append().unwrap().value, BAIT);
    assert_eq!(note(&other, "a").unwrap(), BAIT);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_write_that_is_cut_before_its_commit_is_made_by_its_retry() {
    a_cut_write_is_settled_by_its_retry_key(Trap::CutBeforeCommit, false);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_write_that_is_cut_after_its_commit_is_not_repeated_by_its_retry() {
    a_cut_write_is_settled_by_its_retry_key(Trap::CutAfterCommit, true);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_reservation_whose_reply_is_lost_is_found_by_its_retry_key() {
    for trap in [Trap::CutBeforeCommit, Trap::CutAfterCommit] {
        let schema = Schema::new();
        let relay = Relay::to(&schema.url());
        let locks = open(&relay.url).locks();
        let reserve = || locks.reserve([Claim::exclusive(BAIT)]).retry_key("call-1").wait();

        relay.set(trap);
        assert_eq!(code(reserve()), Code::OutcomeUnknown);
        let fences =
            || Vec::from_iter(locks.holders().wait().unwrap().iter().map(|held| held.fence));
        assert_eq!(fences().len(), usize::from(trap == Trap::CutAfterCommit));
        let held = reserve().unwrap();
        assert_eq!(fences(), [held.fence()]);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_whose_reply_is_lost_is_not_left_held() {
    for trap in [Trap::CutBeforeCommit, Trap::CutAfterCommit] {
        let schema = Schema::new();
        let relay = Relay::to(&schema.url());
        let locks = open(&relay.url).locks();
        // The server is not told of the cut, so the lease does not simply end with its session.
        relay.strand();
        relay.set(trap);
        assert_eq!(code(locks.exclusive(BAIT).wait()), Code::OutcomeUnknown);
        drop(locks.exclusive(BAIT).timeout(Duration::ZERO).wait().unwrap());
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_ends_with_its_connection_and_a_reservation_does_not() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, other) = (open(&relay.url), open(&schema.url()));
    let lease = db.locks().exclusive("a").ttl(Duration::MAX).wait().unwrap();
    let held = db.locks().reserve([Claim::exclusive("b")]).ttl(Duration::MAX).wait().unwrap();
    notes(&db).put("a", &"first".into()).under(&lease).wait().unwrap();

    relay.cut();
    let successor = other.locks().exclusive("a").wait().unwrap();
    assert!(successor.fence() > lease.fence());
    let late = notes(&db).put("a", &"late".into()).under(&lease).wait().unwrap_err();
    assert_eq!(late.report().loss, Some(Loss::Disconnected));
    assert_eq!(note(&db, "a").unwrap(), "first");

    notes(&db).put("b", &"reserved".into()).under(&held).wait().unwrap();
    let next = db.locks().exclusive("c").wait().unwrap();
    assert_eq!(code(other.locks().exclusive("c").timeout(Duration::ZERO).wait()), Code::Busy);
    next.renew().wait().unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_leader_whose_connection_is_cut_learns_that_it_lost() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let locks = open(&relay.url).locks();
    let lease = locks.exclusive("a").ttl(Duration::MAX).wait().unwrap();
    let mut lost = Task::pending(lease.lost());
    locks.holders().wait().unwrap();
    assert!(lost.poll().is_pending());

    relay.cut();
    assert_eq!(lost.finish().unwrap(), Loss::Disconnected);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_process_gives_up_its_old_leases_even_if_the_server_has_not_noticed() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (locks, other) = (open(&relay.url).locks(), open(&schema.url()).locks());
    let lease = locks.exclusive("a").ttl(Duration::MAX).wait().unwrap();

    relay.strand();
    assert_eq!(lease.renew().wait().unwrap_err().report().loss, Some(Loss::Disconnected));
    drop(other.exclusive("a").timeout(Duration::ZERO).wait().unwrap());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_waiter_whose_connection_is_cut_is_told_and_holds_nobody_back() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (locks, other) = (open(&relay.url).locks(), open(&schema.url()).locks());
    let _reader = other.shared("a").wait().unwrap();
    let waiter = Task::pending(locks.exclusive("a"));
    eventually("it is queued", || other.waiters().wait().unwrap().len() == 1);

    relay.cut();
    let error = waiter.finish().unwrap_err();
    // The second, if the cut came before the answer that it was queued.
    assert!(matches!(error.code(), Code::Storage | Code::OutcomeUnknown), "{error}");
    drop(other.shared("a").wait().unwrap());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_write_that_is_cut_off_while_it_waits_for_its_turn_queues_again() {
    let (schema, clock) = (Schema::new(), Clock::manual());
    let relay = Relay::to(&schema.url());
    let open = |url: &str| Database::builder().clock(clock.clone()).open(url).wait().unwrap();
    let (db, other, sql) = (open(&relay.url), open(&schema.url()), schema.sql());
    let tickets = || sql.run("SELECT id FROM leasehold_requests WHERE state = 'asleep'");
    let mut write = None;
    // It is beaten until it takes a turn, which lasts since the clock stands still.
    let slow = other.transact_blocking(|tx| {
        tx.get(&notes(&other), "a").wait()?;
        if notes(&db).put("a", &"quick".into()).timeout(Duration::ZERO).wait().is_err() {
            let put = notes(&db).put("a", &"patient".into());
            let write = write.insert(thread::spawn(|| put.wait()));
            eventually("it is queued", || !tickets().is_empty());
            let first = tickets();
            relay.cut();
            eventually("it is queued again, or has given up", || {
                write.is_finished() || tickets().iter().any(|ticket| !first.contains(ticket))
            });
        }
        tx.put(&notes(&other), "a", &"slow".into())
    });
    slow.wait().unwrap();
    write.unwrap().join().unwrap().unwrap();
    assert_eq!(notes(&other).get("a").wait().unwrap().unwrap().value, "patient");
}

/// Makes a call whose connection is lost while the call is still on its way. It reaches the server
/// only after `meanwhile` has run.
fn arrives_late<T: std::fmt::Debug>(
    relay: &Relay,
    call: impl IntoFuture<Output = leasehold::Result<T>>,
    meanwhile: impl FnOnce(),
) {
    relay.set(Trap::Delay);
    let call = Task::pending(call);
    relay.await_delay();
    relay.strand();
    assert_eq!(code(call.finish()), Code::OutcomeUnknown);
    meanwhile();
    relay.resume();
    relay.await_end_of_delayed_call();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_write_that_arrives_after_a_read_has_found_it_missing_changes_nothing() {
    let relay = Relay::to(&Schema::new().url());
    let db = open(&relay.url);
    arrives_late(&relay, notes(&db).put("a", &BAIT.into()), || assert_eq!(note(&db, "a"), None));
    assert_eq!(note(&db, "a"), None);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_write_that_arrives_after_a_later_one_changes_nothing() {
    let relay = Relay::to(&Schema::new().url());
    let db = open(&relay.url);
    let later = || drop(notes(&db).put("a", &"later".into()).wait().unwrap());
    arrives_late(&relay, notes(&db).put("a", &BAIT.into()), later);
    assert_eq!(note(&db, "a").unwrap(), "later");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_request_that_arrives_after_it_has_failed_is_not_granted() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let holders = |db: &Database| db.locks().holders().wait().unwrap().len();
    let (db, other) = (open(&relay.url), open(&schema.url()));
    arrives_late(&relay, db.locks().exclusive(BAIT), || assert_eq!(holders(&db), 0));
    assert_eq!(holders(&other), 0);

    let reserve = db.locks().reserve([Claim::exclusive(BAIT)]);
    arrives_late(&relay, reserve, || assert_eq!(holders(&db), 0));
    assert_eq!(holders(&other), 0);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_read_after_a_lost_write_waits_for_that_write_if_it_is_committing() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let db = open(&relay.url);
    let gate = CommitGate::closed(&schema);
    let write = Task::pending(notes(&db).put("a", &BAIT.into()));
    gate.await_commit();
    relay.strand();
    assert_eq!(code(write.finish()), Code::OutcomeUnknown);

    let read = Task::pending(notes(&db).get("a"));
    gate.await_call_behind();
    gate.open();
    assert_eq!(read.finish().unwrap().unwrap().value, BAIT);
}
