//! Changes that have to wait for the ledger's lock.

use futures::executor::block_on;
use futures::future::try_join_all;
use leasehold::request::RequestFuture;

use super::support::{Child, Task, child_role, eventually};
use super::*;

/// Takes the ledger's lock, and gives an insert of 2 over 1 that waits for it.
fn waiting_insert(it: &Fixture) -> (fs::File, Task<RequestFuture<'static, ()>>) {
    it.disk.insert("key", 1).wait().unwrap();
    let lock = fs::File::open(it.path(".leasehold-lock")).unwrap();
    lock.lock().unwrap();
    let mut insert = Task::new(it.disk.insert("key", 2));
    eventually("the insert waits for the lock", || {
        assert!(insert.poll().is_pending());
        it.path(".leasehold-queue").exists()
    });
    (lock, insert)
}

#[test]
fn a_change_that_is_no_longer_polled_gets_through_the_ledger_and_delays_nobody() {
    let it = Fixture::new(None);
    let (lock, _stalled) = waiting_insert(&it);
    lock.unlock().unwrap();
    eventually("the insert lands", || it.get("key") == Some(2));
    it.disk.insert("other", 1).wait().unwrap();
}

#[test]
fn a_change_that_is_dropped_while_it_waits_is_withdrawn() {
    let it = Fixture::new(None);
    let (lock, dropped) = waiting_insert(&it);
    drop(dropped);
    lock.unlock().unwrap();
    eventually("its file goes", || it.files("tmp").is_empty());
    assert_eq!(it.get("key"), Some(1));
}

#[test]
fn more_changes_than_blocking_threads_all_finish() {
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    crate::support::with_two_io_threads(|| {
        let it = Fixture::new(None);
        block_on(try_join_all((0..20).map(|key| it.disk.insert([key], key).into_future())))
            .unwrap();
        assert_eq!(it.files("entries").len(), 20);
    });
}
