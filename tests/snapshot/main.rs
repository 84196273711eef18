//! Snapshot cells.

#[path = "../support/mod.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread;

use leasehold::snapshot::SnapshotReader;
use leasehold::{Clock, Code, Session, SessionRegistry, Snapshot, SnapshotCell, Version};
use support::{Spawner, Task, code, on_every_executor, secs, waker_calling};

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Send + Sync + Clone>() {}
    shared::<(SnapshotCell<String>, Snapshot<String>, SnapshotReader<String>)>();
}

#[test]
fn a_job_that_finishes_after_its_input_was_replaced_is_refused() {
    let cell = SnapshotCell::new("input");
    let input = cell.load();
    // An equal value is still another state.
    let replaced = cell.store("input");
    assert_eq!(code(cell.store_if(input.version(), "late")), Code::Conflict);
    assert_eq!((*cell.load(), cell.load().version()), ("input", replaced.version()));
    assert_eq!(cell.store_if(replaced.version(), "fresh").unwrap().version(), Version::new(3));
}

#[test]
fn an_inherited_value_lives_until_its_last_user_is_gone() {
    let value = Arc::new(1);
    let alive = Arc::downgrade(&value);
    let loaded = SnapshotCell::new(value);
    let sessions = SessionRegistry::builder().build();
    let closes = Session::id(&sessions.open("ada", loaded.fork()).unwrap()).clone();
    let replaces = sessions.open("bob", loaded.fork()).unwrap();
    let last_user = replaces.load();

    loaded.store(Arc::new(2));
    sessions.close("ada", closes).wait().unwrap();
    replaces.store(Arc::new(3));
    assert_eq!((**last_user, **loaded.load(), **replaces.load()), (1, 2, 3));
    assert_eq!(alive.strong_count(), 1);
    drop(last_user);
    assert_eq!(alive.strong_count(), 0);
}

#[test]
fn concurrent_updates_all_count_and_no_reader_sees_a_value_with_anothers_version() {
    let cell = SnapshotCell::new(1);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut reader = cell.reader();
                for _ in 0..2_000 {
                    let written = cell.update(|n| n + 1);
                    let seen = reader.load();
                    assert_eq!(**seen, seen.version().get());
                    assert!(seen.version() >= written.version());
                }
            });
        }
    });
    assert_eq!(*cell.load(), 8_001);
}

#[test]
fn an_update_that_is_overtaken_runs_again_on_the_new_value() {
    let cell = SnapshotCell::new(1);
    let updated = cell.update(|&n| {
        if n == 1 {
            cell.store(10);
        }
        n + 1
    });
    assert_eq!(*updated, 11);
}

#[test]
fn an_update_that_panics_changes_nothing() {
    let cell = SnapshotCell::new(1);
    assert!(catch_unwind(AssertUnwindSafe(|| cell.update(|_| panic!("broken")))).is_err());
    assert_eq!(cell.update(|n| n + 1).version(), Version::new(2));
}

#[test]
fn a_subscriber_that_is_not_polled_delays_no_writer_and_then_sees_the_latest() {
    let cell = SnapshotCell::new(0);
    let subscriber = Task::pending(cell.changed(cell.load().version()));
    (1..=100).for_each(|n| drop(cell.store(n)));
    assert_eq!(*subscriber.finish().unwrap(), 100);
}

#[test]
fn a_version_that_is_not_the_present_one_does_not_wait() {
    let cell = SnapshotCell::new("now");
    for other in [Version::ZERO, Version::new(99)] {
        assert_eq!(*cell.changed(other).timeout(secs(0)).wait().unwrap(), "now");
    }
}

#[test]
fn a_wait_for_a_change_ends_at_its_deadline_or_its_signal() {
    let clock = Clock::manual();
    let cell = SnapshotCell::builder(0).clock(clock.clone()).build();
    let seen = cell.load().version();
    let waiting = Task::pending(cell.changed(seen));
    cell.fork().store(1);
    clock.advance(secs(30));
    assert_eq!(code(waiting.finish()), Code::TimedOut);
    assert_eq!(code(cell.changed(seen).cancel_on(async {}).wait()), Code::Cancelled);
}

#[test]
fn a_destructor_and_a_waker_may_write_to_the_cell() {
    static CELL: OnceLock<SnapshotCell<Option<StoresOnDrop>>> = OnceLock::new();
    struct StoresOnDrop;
    impl Drop for StoresOnDrop {
        fn drop(&mut self) {
            CELL.get().unwrap().store(None);
        }
    }
    let cell = CELL.get_or_init(|| SnapshotCell::new(Some(StoresOnDrop)));
    let mut subscriber = Task::new(cell.changed(cell.load().version()));
    assert!(subscriber.poll_with(&waker_calling(|| drop(cell.store(None)))).is_pending());

    cell.store(None);
    assert!(cell.store_if(Version::ZERO, Some(StoresOnDrop)).is_err());
    assert_eq!(cell.load().version(), Version::new(5));
}

async fn a_subscriber_follows_a_writer_to_the_last_value(spawner: Spawner) {
    let cell = SnapshotCell::new(0);
    let writer = cell.clone();
    let _writing = spawner.spawn(async move {
        for n in 1..=50 {
            writer.store(n);
            smol::future::yield_now().await;
        }
    });
    let mut seen = cell.load();
    while *seen < 50 {
        let next = cell.changed(seen.version()).await.unwrap();
        assert!(*next > *seen);
        seen = next;
    }
}

on_every_executor!(a_subscriber_follows_a_writer_to_the_last_value);
