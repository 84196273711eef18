//! Calls that wait for a lock, and calls that have more to do than their time allows.

use std::sync::LazyLock;

use futures::executor::block_on;
use futures::future::try_join_all;
use leasehold::Clock;
use leasehold::request::RequestFuture;

use super::support::{Child, Task, child_role, eventually, ms, secs};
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
    support::unlock(&lock);
    eventually("the insert lands", || it.get("key") == Some(2));
    it.disk.insert("other", 1).wait().unwrap();
}

#[test]
fn a_change_that_is_dropped_while_it_waits_is_withdrawn() {
    let it = Fixture::new(None);
    let (lock, dropped) = waiting_insert(&it);
    drop(dropped);
    support::unlock(&lock);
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

#[test]
fn calls_that_wait_for_the_lock_take_no_thread() {
    use crate::stalls::{SLOTS, WAITERS, assert_unrelated_calls_succeed, lower_open_file_limit};
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    lower_open_file_limit();
    crate::support::with_two_io_threads(|| {
        let it = on_clock(&Clock::manual(), None);
        let (lock, first) = waiting_insert(&it);
        let insert = |key: usize| Task::pending(it.disk.insert(key.to_string(), 0));
        let mut inserts: Vec<_> = (1..WAITERS).map(insert).chain([first]).collect();
        eventually("as many entries are written as there are slots", || {
            assert!(inserts.iter_mut().all(|insert| insert.poll().is_pending()));
            it.files("tmp").len() == SLOTS
        });
        assert_unrelated_calls_succeed();

        // Nobody polls the inserts now, and yet each passes the lock on to the next.
        support::unlock(&lock);
        for landed in (SLOTS..=WAITERS).step_by(SLOTS) {
            eventually("more inserts land", || it.files("entries").len() >= landed);
        }
        assert!(inserts.into_iter().all(|insert| insert.finish().is_ok()));
        assert!(it.files("tmp").is_empty());
    });
}

fn on_clock(clock: &Clock, max_bytes: impl Into<Option<u64>>) -> Fixture {
    let folder = TempDir::new().unwrap();
    let builder = DiskCache::builder(folder.path()).max_bytes(max_bytes).clock(clock.clone());
    Fixture { disk: builder.open().wait().unwrap(), folder }
}

#[test]
fn a_load_that_is_no_longer_polled_frees_its_key_for_other_handles_at_its_deadline() {
    let clock = Clock::manual();
    let it = on_clock(&clock, None);
    let (started, has_started) = std::sync::mpsc::channel();
    let load = it.disk.get_or_load::<u32, _>("key", move || {
        started.send(()).unwrap();
        std::future::pending()
    });
    let mut stalled = Task::new(load.timeout(secs(5)));
    eventually("the load starts", || stalled.poll().is_pending() && has_started.try_recv().is_ok());
    let other = open(&it.folder, None);
    let load = || other.get_or_load_blocking("key", || Ok(2));
    assert_eq!(code(load().timeout(secs(0)).wait()), Code::TimedOut);

    clock.advance(secs(5));
    assert_eq!(load().timeout(secs(20)).wait().unwrap(), 2);
    assert_eq!(code(stalled.finish()), Code::TimedOut);
}

#[test]
fn a_blocking_load_that_outlasts_its_deadline_is_still_stored() {
    let clock = Clock::manual();
    let it = on_clock(&clock, room_for(1));
    it.disk.insert("old", 1).wait().unwrap();
    let load = it.disk.get_or_load_blocking("key", || {
        clock.advance(secs(60));
        Ok(2)
    });
    assert_eq!((load.wait().unwrap(), it.get("key"), it.get("old")), (2, Some(2), None));
}

/// More files than a millisecond can get through.
const MANY: usize = 10_000;

/// Puts files that are named like entries in one of the cache's inner folders.
fn fill(it: &Fixture, part: &str) {
    fs::create_dir_all(it.path(part)).unwrap();
    (0..MANY).for_each(|number| fs::write(it.path(&format!("{part}/{number:064x}")), "").unwrap());
}

#[test]
fn counting_a_large_cache_ends_at_the_deadline() {
    let it = Fixture::new(None);
    fill(&it, "entries");
    assert_eq!(code(it.disk.stats().timeout(ms(1)).wait()), Code::TimedOut);
    assert_eq!(code(it.disk.insert("key", 1).timeout(ms(1)).wait()), Code::TimedOut);
    assert_eq!(it.disk.stats().wait().unwrap().entries, MANY as u64);
}

#[test]
fn making_room_for_a_loaded_value_ends_at_the_deadline() {
    static CLOCK: LazyLock<Clock> = LazyLock::new(Clock::manual);
    /// A value that uses up the time of the request that serialises it.
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Slow(u8);
    impl serde::Serialize for Slow {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            CLOCK.advance(secs(60));
            self.0.serialize(serializer)
        }
    }
    let it = on_clock(&CLOCK, room_for(1));
    it.disk.insert("old", 1).wait().unwrap();
    assert_eq!(it.disk.get_or_load_blocking("key", || Ok(Slow(2))).wait().unwrap(), Slow(2));
    assert_eq!((it.get("key"), it.disk.stats().wait().unwrap().unstored), (None, 1));
}

#[test]
fn deleting_cleared_entries_stops_at_the_deadline_and_the_next_open_goes_on() {
    let it = Fixture::new(None);
    fill(&it, "entries");
    it.disk.clear().timeout(ms(1)).wait().unwrap();
    assert_eq!((it.files("entries").len(), it.files("tmp").len()), (0, 1));
    DiskCache::builder(it.folder.path()).open().timeout(ms(1)).wait().unwrap();
    assert_eq!(it.files("tmp").len(), 1);
    open(&it.folder, None);
    assert_eq!(it.files("tmp").len(), 0);
    it.assert_counted_exactly();
}

#[test]
fn removing_the_files_of_dead_loads_stops_at_the_deadline() {
    let it = Fixture::new(None);
    fill(&it, "loads");
    DiskCache::builder(it.folder.path()).open().timeout(ms(1)).wait().unwrap();
    assert_eq!(code(it.disk.clear().timeout(ms(1)).wait()), Code::TimedOut);
    assert!(!it.files("loads").is_empty());
    open(&it.folder, None);
    assert_eq!(it.files("loads").len(), 0);
}
