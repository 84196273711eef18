//! One load per key, and loads that fail, hang or are overtaken.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::{join_all, pending};
use leasehold::{Clock, Error, Result};

use super::support::{Spawner, Task, on_every_executor, secs};
use super::*;

/// Starts a load of "key" on a thread. It gives whatever it is sent, and panics if nothing is.
fn parked(disk: &DiskCache) -> (mpsc::Sender<Result<u32>>, JoinHandle<Result<u32>>) {
    let (disk, (started, has_started), (finish, outcome)) =
        (disk.clone(), mpsc::channel(), mpsc::channel());
    let load = move || {
        started.send(()).unwrap();
        outcome.recv().unwrap()
    };
    let thread = thread::spawn(move || disk.get_or_load_blocking("key", load).wait());
    has_started.recv().unwrap();
    (finish, thread)
}

async fn a_hundred_callers_on_two_handles_load_once(spawner: Spawner) {
    let it = Fixture::new(None);
    let disks = [it.disk.clone(), DiskCache::builder(it.folder.path()).open().await.unwrap()];
    let calls = (0..100).map(|n| {
        spawner.spawn(disks[n % 2].get_or_load("key", move || async move { Ok(n) }).into_future())
    });
    let values: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(values, [values[0]; 100]);
    assert_eq!(disks[0].stats().await.unwrap().loads + disks[1].stats().await.unwrap().loads, 1);
    assert_eq!(it.files("loads").len(), 0);
}

async fn a_load_delays_no_other_key_and_is_taken_over_when_dropped(spawner: Spawner) {
    let it = Fixture::new(None);
    let (started, has_started) = oneshot::channel();
    let hanging = it.disk.get_or_load::<u32, _>("key", || {
        started.send(()).unwrap();
        pending()
    });
    let hanging = spawner.spawn(hanging.into_future());
    has_started.await.unwrap();
    let waiting = spawner.spawn(it.disk.get_or_load("key", async || Ok(2)).into_future());

    let other =
        it.disk.get_or_load("other", async || it.disk.get_or_load("inner", async || Ok(1)).await);
    assert_eq!(other.await.unwrap(), 1);
    drop(hanging);
    assert_eq!(waiting.await.unwrap(), 2);
}

on_every_executor!(
    a_hundred_callers_on_two_handles_load_once,
    a_load_delays_no_other_key_and_is_taken_over_when_dropped,
);

#[test]
fn a_waiter_takes_over_from_a_loader_that_fails_or_panics() {
    for error in [Some(Error::new(Code::NotFound, "no")), None] {
        let it = Fixture::new(None);
        let (finish, loader) = parked(&it.disk);
        let waiter = it.disk.get_or_load("key", async || Ok(2)).into_future();
        let waiter = thread::spawn(|| block_on(waiter));
        support::eventually("the waiter misses", || it.disk.stats().wait().unwrap().misses == 2);
        let expected = error.as_ref().map(Error::code);
        error.into_iter().for_each(|error| finish.send(Err(error)).unwrap());
        drop(finish);
        assert_eq!(waiter.join().unwrap().unwrap(), 2);
        assert_eq!(loader.join().ok().map(code), expected);
    }
}

#[test]
fn a_load_never_lands_after_an_insert_remove_or_clear_by_anyone() {
    let changes: [(fn(&DiskCache), _); 3] = [
        (|disk| disk.insert("key", 2).wait().unwrap(), Some(2)),
        (|disk| _ = disk.remove("key").wait().unwrap(), None),
        (|disk| disk.clear().wait().unwrap(), None),
    ];
    for (change, expected) in changes {
        let it = Fixture::new(None);
        let (finish, loader) = parked(&it.disk);
        change(&open(&it.folder, None));
        finish.send(Ok(1)).unwrap();
        assert_eq!(loader.join().unwrap().unwrap(), 1);
        assert_eq!(it.get("key"), expected);
    }
}

#[test]
fn an_overtaken_load_neither_delays_nor_disturbs_the_next() {
    let it = Fixture::new(None);
    let (finish_old, old) = parked(&it.disk);
    it.disk.remove("key").wait().unwrap();
    let (finish_new, new) = parked(&it.disk);
    finish_old.send(Err(Error::new(Code::Other, "late"))).unwrap();
    old.join().unwrap().unwrap_err();
    for disk in [&it.disk, &open(&it.folder, None)] {
        let third = disk.get_or_load_blocking("key", || Ok(3)).timeout(Duration::ZERO);
        assert_eq!(code(third.wait()), Code::TimedOut);
    }
    finish_new.send(Ok(2)).unwrap();
    new.join().unwrap().unwrap();
    assert_eq!(it.get("key"), Some(2));
}

#[test]
fn waiting_for_a_load_ends_at_the_deadline() {
    let (it, clock) = (Fixture::new(None), Clock::manual());
    let (finish, loader) = parked(&it.disk);
    let disk = DiskCache::builder(it.folder.path()).clock(clock.clone()).open().wait().unwrap();
    let waiter = disk.get_or_load("key", async || Ok(2)).into_future();
    clock.advance(secs(30));
    assert_eq!(code(block_on(waiter)), Code::TimedOut);
    finish.send(Ok(1)).unwrap();
    loader.join().unwrap().unwrap();
}

#[test]
fn a_load_dropped_after_any_poll_wedges_nothing_and_never_lands_late() {
    let it = Fixture::new(None);
    for polls in 1..14 {
        let mut dropped = Task::new(it.disk.get_or_load("key", async || Ok(1)));
        for poll in 1..=polls {
            if dropped.poll().is_ready() || poll == polls {
                break;
            }
            dropped.wait_until_woken();
        }
        drop(dropped);
        it.disk.remove("key").wait().unwrap();
        assert_eq!(it.disk.get_or_load_blocking("key", || Ok(2)).wait().unwrap(), 2);
        it.disk.remove("key").wait().unwrap();
    }
    support::eventually("temporary files go", || it.files("tmp").is_empty());
}

/// Windows may refuse to delete a folder in which a file is open.
#[cfg(unix)]
#[test]
fn a_load_does_not_land_after_an_insert_into_a_folder_that_was_deleted() {
    let it = Fixture::new(None);
    let (finish, loader) = parked(&it.disk);
    fs::remove_dir_all(it.path("")).unwrap();
    it.disk.insert("key", 2).wait().unwrap();
    finish.send(Ok(1)).unwrap();
    loader.join().unwrap().unwrap();
    assert_eq!(it.get("key"), Some(2));
}
