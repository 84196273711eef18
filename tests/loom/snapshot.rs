//! Races on a snapshot cell.

use leasehold::{Clock, SnapshotCell, Version};

use crate::{model, race};

fn cells() -> (SnapshotCell<u64>, SnapshotCell<u64>) {
    let cell = SnapshotCell::builder(1).clock(Clock::manual()).build();
    (cell.clone(), cell)
}

#[test]
fn store_against_store_gives_two_versions_and_the_higher_stands() {
    model(|| {
        let (cell, other) = cells();
        let (a, b) = race(|| cell.store(10), move || other.store(20));
        assert_eq!(a.version().get() + b.version().get(), 2 + 3);
        assert_eq!(*cell.load(), if a.version() > b.version() { 10 } else { 20 });
    });
}

#[test]
fn update_against_update_loses_neither() {
    model(|| {
        let (cell, other) = cells();
        race(|| cell.update(|n| n + 10), move || other.update(|n| n + 100));
        assert_eq!(*cell.load(), 111);
    });
}

#[test]
fn store_if_against_store_if_has_one_winner() {
    model(|| {
        let ((cell, other), seen) = (cells(), Version::new(1));
        let (a, b) = race(|| cell.store_if(seen, 10), move || other.store_if(seen, 20));
        assert_ne!(a.is_ok(), b.is_ok());
        assert_eq!(*cell.load(), *a.or(b).unwrap());
    });
}

#[test]
fn changed_against_store_never_misses_it() {
    model(|| {
        let (cell, other) = cells();
        let (seen, _) = race(|| cell.changed(Version::new(1)).wait(), move || other.store(2));
        assert_eq!(*seen.unwrap(), 2);
    });
}

#[test]
fn a_reader_against_store_is_never_behind_a_load() {
    model(|| {
        let (cell, other) = cells();
        let mut reader = cell.reader();
        let ((loaded, read), _) = race(|| (*cell.load(), **reader.load()), move || other.store(2));
        assert!(read >= loaded);
        assert_eq!(**reader.load(), 2);
    });
}
