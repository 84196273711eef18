//! Another connection sits in a write transaction, as a stopped process would.

use std::fs::File;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::{RemoteHandle, poll_immediate, try_join_all};
use leasehold::request::RequestFuture;
use leasehold::{Clock, Code, Database};
use rusqlite::Connection;

use crate::support::{PATIENCE, Place, Spawner, Task, code, ms, on_every_executor, secs};
use crate::{ids, numbers, raw};

on_every_executor!(other_tasks_run_on_while_a_commit_waits);

/// Holds the write lock until it is dropped.
fn block(place: &Place) -> Connection {
    let blocker = raw(place);
    blocker.execute_batch("BEGIN EXCLUSIVE").unwrap();
    blocker
}

/// Spawns a request, and returns once it has been polled and has given its thread back.
async fn spawn_waiting<T: Send + 'static>(
    spawner: &Spawner,
    mut request: RequestFuture<'static, T>,
) -> RemoteHandle<leasehold::Result<T>> {
    let (polled, first_poll) = oneshot::channel();
    let task = spawner.spawn(async move {
        polled.send(poll_immediate(&mut request).await.is_none()).unwrap();
        request.await
    });
    assert!(first_poll.await.unwrap(), "the request should have had to wait");
    task
}

async fn other_tasks_run_on_while_a_commit_waits(spawner: Spawner) {
    let place = Place::sqlite();
    let db = place.open_with(Clock::system());
    let blocker = block(&place);
    let write = spawn_waiting(&spawner, numbers(&db).insert("a", &0).into_future()).await;
    let lease = spawn_waiting(&spawner, db.locks().exclusive("k").into_future()).await;

    assert_eq!(code(numbers(&db).insert("b", &0).timeout(ms(20)).await), Code::TimedOut);
    assert_eq!(numbers(&db).len().await.unwrap(), 0);
    drop(blocker);
    write.await.unwrap();
    drop(lease.await.unwrap());
}

#[test]
fn queued_writes_that_end_early_are_never_applied() {
    let place = Place::sqlite();
    let db = place.open();
    let held = db.locks().exclusive("held").wait().unwrap();
    let blocker = block(&place);

    let (cancel, signal) = oneshot::channel::<()>();
    let timed_out = Task::pending(numbers(&db).insert("timed out", &0).timeout(secs(1)));
    let unqueued =
        Task::pending(numbers(&db).insert("would not queue", &0).timeout(Duration::ZERO));
    let cancelled = Task::pending(numbers(&db).insert("cancelled", &0).cancel_on(signal));
    let dropped = Task::pending(numbers(&db).insert("dropped", &0));
    let patient = Task::pending(numbers(&db).insert("patient", &0));
    let lease = Task::pending(db.locks().exclusive("k").timeout(secs(1)));

    drop((cancel, dropped, held));
    assert_eq!(code(cancelled.finish()), Code::Cancelled);
    place.clock.advance(secs(1));
    assert_eq!([code(timed_out.finish()), code(unqueued.finish())], [Code::TimedOut; 2]);
    assert_eq!(code(lease.finish()), Code::Busy);

    drop(blocker);
    patient.finish().unwrap();
    assert_eq!((ids(&db), db.locks().holders().wait().unwrap()), (vec!["patient".into()], vec![]));
}

#[test]
fn a_lease_that_expires_while_its_write_is_queued_stops_the_write() {
    let place = Place::sqlite();
    let db = place.open();
    let lease = db.locks().exclusive("k").ttl(secs(1)).wait().unwrap();
    let blocker = block(&place);
    let write = Task::pending(numbers(&db).insert("a", &0).under(&lease));
    place.clock.advance(secs(1));
    drop(blocker);
    assert_eq!(code(write.finish()), Code::LeaseLost);
}

#[test]
fn a_leader_that_cannot_reach_the_database_is_told_soon_after_its_ttl() {
    let place = Place::sqlite();
    let locks = place.open().locks();
    let lease = locks.exclusive("k").ttl(secs(10)).keep_alive(Duration::MAX).wait().unwrap();
    let mut lost = Task::pending(lease.lost());
    locks.holders().wait().unwrap();
    assert!(lost.poll().is_pending());

    let _blocker = block(&place);
    for step in [secs(5), ms(9_999)] {
        place.clock.advance(step);
        assert!(lost.poll().is_pending());
    }
    place.clock.advance(ms(1));
    assert_eq!(code(lost.finish()), Code::TimedOut);
}

#[test]
fn blocking_calls_end_at_their_deadlines() {
    let place = Place::sqlite_rollback();
    let db = place.open_with(Clock::system());
    let _blocker = block(&place);
    assert_eq!(code(numbers(&db).insert("a", &0).timeout(ms(20)).wait()), Code::TimedOut);
    assert_eq!(code(numbers(&db).get("a").timeout(ms(20)).wait()), Code::TimedOut);
    let cancelled = numbers(&db).get("a").timeout(secs(5)).cancel_on(async {});
    assert_eq!(code(cancelled.wait()), Code::Cancelled);
    assert_eq!(code(Database::open(place.location()).timeout(ms(20)).wait()), Code::TimedOut);
}

#[test]
fn writes_that_are_queued_together_share_one_commit_and_fail_apart() {
    let place = Place::sqlite();
    let db = place.open();
    let log_pages = || {
        raw(&place)
            .query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get::<_, u32>(1))
            .unwrap()
    };
    let (before, blocker) = (log_pages(), block(&place));

    let writes = Task::pending(try_join_all(
        (0..25).map(|n| numbers(&db).insert(n.to_string(), &n).into_future()),
    ));
    let refused = Task::pending(numbers(&db).insert("0", &0));
    drop(blocker);
    assert_eq!((writes.finish().unwrap().len(), code(refused.finish())), (25, Code::AlreadyExists));
    assert!(log_pages() < before + 25);
}

#[test]
fn a_process_that_is_stopped_in_the_gate_blocks_nobody() {
    let place = Place::sqlite();
    let db = place.open();
    let gate = File::open(place.location() + ".leasehold-locks/gate").unwrap();
    gate.lock().unwrap();
    numbers(&db).insert("a", &0).wait().unwrap();
    assert_eq!(ids(&db), ["a"]);
}

#[test]
fn a_draft_stays_unsettled_while_any_attempt_at_its_commit_may_have_landed() {
    let place = Place::sqlite();
    let db = place.open();
    let numbers = numbers(&db);
    numbers.insert("a", &0).wait().unwrap();
    let mut draft = numbers.checkout().wait().unwrap();
    draft.insert("a", 1);

    let blocker = block(&place);
    let attempt = |timeout| numbers.commit(&draft).retry_key("k").timeout(secs(timeout));
    let [first, second] = [1, 30].map(|timeout| Task::pending(attempt(timeout)));
    place.clock.advance(secs(1));
    assert_eq!(code(first.finish()), Code::TimedOut);
    drop((blocker, second));

    draft.insert("a", 0);
    assert_eq!(code(numbers.commit(&draft).retry_key("undo").wait()), Code::InvalidInput);
}

#[test]
fn calls_that_wait_for_a_locked_database_leave_threads_for_another() {
    let (stalled, healthy) = (Place::sqlite_rollback(), Place::sqlite());
    let (db, other) = (stalled.open(), healthy.open_with(Clock::system()));
    let blocker = block(&stalled);
    let patient = 3 * PATIENCE;
    let read = || numbers(&db).get("a").timeout(patient).into_future();
    let open = || Task::pending(Database::open(stalled.location()).timeout(patient));
    let reads = Task::pending(try_join_all((0..600).map(|_| read())));
    let opens: Vec<_> = (0..600).map(|_| open()).collect();

    let elsewhere = numbers(&other).get("a").timeout(PATIENCE).into_future();
    assert_eq!(futures::executor::block_on(elsewhere).unwrap(), None);
    drop((opens, blocker));
    assert_eq!(reads.finish().unwrap(), vec![None; 600]);
}

#[test]
fn reads_that_are_never_polled_again_keep_no_connection_from_others() {
    let place = Place::sqlite_rollback();
    let db = place.open_with(Clock::system());
    let blocker = block(&place);
    let _forgotten: Vec<_> = (0..64).map(|_| Task::pending(numbers(&db).len())).collect();
    drop(blocker);
    assert_eq!(numbers(&db).len().timeout(secs(10)).wait().unwrap(), 0);
}
