//! Prefixes, streams and watches.

use std::collections::BTreeMap;

use futures::executor::block_on;
use futures::{StreamExt, TryStreamExt};
use leasehold::store::{Event, Watch};
use leasehold::{Code, Collection, Database, Version};

use crate::support::{self, Place, code, on_every_backend, secs};
use crate::{fill, ids};

on_every_backend!(
    a_prefix_selects_exactly_the_ids_that_start_with_it,
    a_stream_gives_every_record_once_across_its_pages,
    a_watch_that_falls_behind_says_so_and_starts_again,
    a_watch_from_zero_never_expires,
    a_watch_goes_on_after_a_timeout,
    catching_up_gives_every_write_so_far_and_waits_for_none,
);

fn numbers(db: &Database) -> Collection<u32> {
    db.collection("numbers")
}

fn a_prefix_selects_exactly_the_ids_that_start_with_it(place: Place) {
    let numbers = numbers(&place.open());
    let inside = ["p/", "p/\0", "p/%", "p/a", "p/\u{10FFFF}"];
    for id in inside.into_iter().chain(["p", "p.", "p0", "P/a"]) {
        numbers.insert(id, &0).wait().unwrap();
    }
    let list = || numbers.list().prefix("p/");
    assert_eq!(ids(list().wait().unwrap().records), inside);
    assert_eq!(ids(list().after("a").wait().unwrap().records), inside);
    assert_eq!(ids(list().after("p/").limit(1).wait().unwrap().records), ["p/\0"]);
    assert_eq!(ids(list().reverse().after("p/%").wait().unwrap().records), ["p/\0", "p/"]);
    assert!(list().after("q").wait().unwrap().records.is_empty());

    let found = numbers.get_many(["p0", "none", "p", "p0"]).wait().unwrap();
    assert!(found.iter().map(|it| it.as_ref().map(|it| &*it.id)).eq([
        Some("p0"),
        None,
        Some("p"),
        Some("p0")
    ]));
}

fn a_stream_gives_every_record_once_across_its_pages(place: Place) {
    let db = place.open();
    let numbers = numbers(&db);
    fill(&db, &numbers, 2_500, |n| n);
    let values: Vec<_> =
        block_on(numbers.stream().map_ok(|record| record.value).try_collect()).unwrap();
    assert!(values.into_iter().eq(0..2_500));
    let by_value = numbers.index("by_value", [""]).wait().unwrap();
    let backwards = by_value.all().range(100..).reverse().stream().blocking();
    assert!(backwards.map(|record| record.unwrap().value).eq((100..2_500).rev()));
    let all = db.transact_blocking(|tx| tx.all(&by_value).reverse().wait()).wait().unwrap();
    assert!(all.into_iter().map(|record| record.value).eq((0..2_500).rev()));

    let refused: Vec<_> = db.collection::<u32>("").stream().blocking().map(code).collect();
    assert_eq!(refused, [Code::InvalidInput]);
}

/// Makes more changes than the history keeps, and leaves no record.
fn churn(db: &Database) {
    let numbers = numbers(db);
    let again =
        |batch: leasehold::store::Batch, _| batch.insert(&numbers, "x", &0).delete(&numbers, "x");
    (0..5_600).fold(db.batch(), again).wait().unwrap();
    again(db.batch(), 0).wait().unwrap();
}

/// Applies events to `copy` until it has the record `last`, and gives how many resets there were.
fn follow(watch: &mut Watch<u32>, copy: &mut BTreeMap<String, u32>, last: &str) -> u32 {
    let mut resets = 0;
    while !copy.contains_key(last) {
        let event = watch.blocking().next().unwrap().unwrap();
        resets += u32::from(event == Event::Reset);
        apply(copy, event);
    }
    resets
}

fn apply(copy: &mut BTreeMap<String, u32>, event: Event<u32>) {
    match event {
        Event::Saved(record) => drop(copy.insert(record.id, record.value)),
        Event::Deleted { id, .. } => drop(copy.remove(&id)),
        Event::Reset => copy.clear(),
        other => panic!("{other:?}"),
    }
}

fn contents(numbers: &Collection<u32>) -> BTreeMap<String, u32> {
    numbers
        .stream()
        .blocking()
        .map(Result::unwrap)
        .map(|record| (record.id, record.value))
        .collect()
}

fn a_watch_that_falls_behind_says_so_and_starts_again(place: Place) {
    let db = place.open();
    let (numbers, mut copy) = (numbers(&db), BTreeMap::new());
    let mut watch = self::numbers(&place.open()).watch(Version::ZERO);
    fill(&db, &numbers, 1_500, |n| n);
    assert_eq!(follow(&mut watch, &mut copy, "n1499"), 0);

    numbers.delete("n0000").wait().unwrap();
    numbers.insert("a", &0).wait().unwrap();
    churn(&db);
    assert_eq!(follow(&mut watch, &mut copy, "a"), 1);
    // These happen while it is on the first page of the present records.
    db.batch()
        .delete(&numbers, "a")
        .put(&numbers, "n1400", &7)
        .put(&numbers, "b", &0)
        .wait()
        .unwrap();
    assert_eq!(follow(&mut watch, &mut copy, "b"), 0);
    assert_eq!(copy, contents(&numbers));

    numbers.insert("c", &0).wait().unwrap();
    assert_eq!(follow(&mut numbers.watch(watch.cursor()), &mut copy, "c"), 0);
}

fn a_watch_from_zero_never_expires(place: Place) {
    let db = place.open();
    let (numbers, mut copy) = (numbers(&db), BTreeMap::new());
    fill(&db, &numbers, 3, |n| n);
    churn(&db);
    let mut watch = numbers.watch(Version::ZERO);
    assert_eq!(follow(&mut watch, &mut copy, "n0001"), 0);

    // A reader that goes on from the middle of the present records must not miss a deletion.
    db.batch().delete(&numbers, "n0000").put(&numbers, "z", &0).wait().unwrap();
    assert_eq!(follow(&mut numbers.watch(watch.cursor()), &mut copy, "z"), 1);
    assert_eq!(copy, contents(&numbers));
}

fn a_watch_goes_on_after_a_timeout(place: Place) {
    let numbers = numbers(&place.open());
    let mut watch = numbers.watch(Version::ZERO).timeout(secs(60));
    let quiet = support::Task::pending(watch.next());
    place.clock.advance(secs(60));
    assert_eq!(code(quiet.finish().unwrap()), Code::TimedOut);
    let saved = numbers.insert("a", &1).wait().unwrap();
    assert_eq!(block_on(watch.next()).unwrap().unwrap(), Event::Saved(saved));
}

fn catching_up_gives_every_write_so_far_and_waits_for_none(place: Place) {
    let db = place.open();
    let (numbers, mut copy) = (numbers(&db), BTreeMap::new());
    let mut watch = self::numbers(&place.open()).watch(Version::ZERO);
    let mut catch_up = |watch: &mut Watch<u32>| {
        watch.catch_up(|event| apply(&mut copy, event)).wait().unwrap();
        assert_eq!(copy, contents(&numbers));
    };
    catch_up(&mut watch);
    fill(&db, &numbers, 1_500, |n| n);
    catch_up(&mut watch);

    // The stream has a fetch under way, which it must not finish after the catching up.
    drop(support::Task::pending(watch.next()));
    numbers.delete("n0000").wait().unwrap();
    catch_up(&mut watch);
    let saved = numbers.insert("a", &0).wait().unwrap();
    let next = watch.blocking().next().unwrap().unwrap();
    assert_eq!(next, Event::Saved(saved));

    numbers.delete("n0001").wait().unwrap();
    churn(&db);
    catch_up(&mut watch);
}

#[test]
fn a_write_to_one_collection_does_not_wake_the_watchers_of_another() {
    let db = Place::memory().open();
    let mut watch = numbers(&db).watch(Version::ZERO);
    let watcher = support::Task::pending(watch.next());
    db.collection("other").put("a", &1).wait().unwrap();
    assert!(!watcher.is_woken());
    numbers(&db).put("a", &1).wait().unwrap();
    assert!(watcher.is_woken());
}

#[test]
fn a_stream_holds_one_page_and_not_the_collection() {
    let db = Database::memory();
    let texts = db.collection::<String>("texts");
    fill(&db, &texts, 9_000, |_| "x".repeat(1_000));
    let used = allocation_counter::measure(|| assert_eq!(texts.stream().blocking().count(), 9_000));
    assert!(used.bytes_max < 1 << 20, "{used:?}");
}
