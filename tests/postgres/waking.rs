//! Notifications, and doing without them.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use futures::StreamExt;
use leasehold::Version;
use tokio_postgres::{AsyncMessage, NoTls};

use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::Schema;
use crate::support::{PATIENCE, Task, eventually, waker_calling};
use crate::{hashed_name, notes, open};

/// Waits until a process has asked to be told of changes to records.
fn await_watcher(schema: &Schema) {
    let sql = schema.sql();
    let watchers = format!(
        "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE application_name = '{}' AND mode = 'ShareLock' AND state = 'idle'",
        schema.name()
    );
    eventually("somebody watches", || !sql.run(&watchers).is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_release_and_a_write_are_notified_if_somebody_waits() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, other, sql) = (open(&schema.url()), open(&relay.url), schema.sql());
    let channel = format!("SELECT 'leasehold_' || {}", hashed_name(&schema, "channel", ""));
    let channel = sql.run(&channel).remove(0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (client, mut connection) =
        runtime.block_on(tokio_postgres::connect(&schema.url(), NoTls)).unwrap();
    let (sender, mut payloads) = futures::channel::mpsc::unbounded();
    runtime.spawn(async move {
        while let Some(Ok(message)) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(note) = message {
                sender.unbounded_send(note.payload().to_owned()).unwrap();
            }
        }
    });
    runtime.block_on(client.batch_execute(&format!("LISTEN {channel}"))).unwrap();
    let mut hear =
        || runtime.block_on(async { tokio::time::timeout(PATIENCE, payloads.next()).await });

    // None of these is waited for, so the first that is heard comes after them.
    db.locks().exclusive("a").wait().unwrap().release().wait().unwrap();
    let lease = db.locks().exclusive("a").wait().unwrap();
    let version = notes(&db).put("a", &"unwatched".into()).wait().unwrap().version;
    sql.run(&format!("NOTIFY {channel}, 'nothing so far'"));
    assert_eq!(hear().unwrap().unwrap(), "nothing so far");

    let watcher = Task::pending(notes(&other).changed(version));
    await_watcher(&schema);
    notes(&db).put("a", &"watched".into()).wait().unwrap();
    assert_eq!([hear().unwrap().unwrap()], *sql.run("SELECT encode(sha256('notes'), 'hex')"));

    // The waiter's own poll is held back, since it could find the key free before anybody says so.
    relay.set_with_bait(Trap::Delay, r#""poll""#);
    let waiter = Task::pending(other.locks().exclusive("a"));
    relay.await_delay();
    let ticket =
        sql.run("SELECT process || ' ' || id FROM leasehold_requests WHERE state = 'asleep'");
    drop(lease);
    assert_eq!([hear().unwrap().unwrap()], *ticket);
    relay.resume();
    drop((waiter.finish().unwrap(), watcher.finish().unwrap()));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn waiters_and_watchers_do_without_notifications() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    relay.drop_notifications();
    let (deaf, db) = (open(&relay.url), open(&schema.url()));

    let lease = db.locks().exclusive("a").ttl(Duration::MAX).wait().unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| deaf.locks().exclusive("a").wait());
        let watcher = scope.spawn(|| notes(&deaf).changed(Version::ZERO).wait());
        await_watcher(&schema);
        eventually("it is queued", || db.locks().waiters().wait().unwrap().len() == 1);
        drop(lease);
        drop(waiter.join().unwrap().unwrap());
        notes(&db).put("a", &"news".into()).wait().unwrap();
        assert_eq!(watcher.join().unwrap().unwrap().changes.len(), 1);
    });
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_waker_of_a_write_can_wait_for_another_write() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let notes = notes(&open(&relay.url));
    relay.set(Trap::Delay);
    let mut write = Task::new(notes.put("a", &BAIT.into()));

    let (called_back, result) = channel();
    let waker = waker_calling(move || {
        called_back.send(notes.put("b", &"nested".into()).wait().unwrap().value).unwrap();
    });
    assert!(write.poll_with(&waker).is_pending());
    relay.await_delay();
    relay.resume();
    assert_eq!(result.recv_timeout(PATIENCE).unwrap(), "nested");
}
