//! The change feed.

use leasehold::store::Change;
use leasehold::{Code, Version};

use crate::support::{self, Place, code, on_every_backend, secs};
use crate::{task, tasks};

on_every_backend!(
    the_feed_has_the_latest_change_of_each_record_in_order,
    a_waiting_follower_is_woken_by_another_process,
    a_follower_times_out_however_busy_other_collections_are,
    a_long_feed_comes_in_pieces_and_an_old_cursor_expires,
);

fn the_feed_has_the_latest_change_of_each_record_in_order(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("before", &task("")).wait().unwrap();
    let since = tasks.list().wait().unwrap().version;
    tasks.insert("a", &task("first")).wait().unwrap();
    let b = tasks.insert("b", &task("")).wait().unwrap();
    tasks.delete("before").wait().unwrap();
    let a = tasks.put("a", &task("second")).wait().unwrap();

    let feed = tasks.changes(since).wait().unwrap();
    let [Change::Saved(first), Change::Deleted { id, .. }, Change::Saved(last)] = &feed.changes[..]
    else {
        panic!("{feed:?}");
    };
    assert_eq!(
        (first, id.as_str(), last, feed.cursor, feed.more),
        (&b, "before", &a, a.version, false)
    );

    let nothing = tasks.changes(feed.cursor).wait().unwrap();
    assert_eq!((nothing.changes, nothing.cursor), (vec![], feed.cursor));
    assert_eq!(code(tasks.changes(Version::new(u64::MAX)).wait()), Code::InvalidInput);
}

fn a_waiting_follower_is_woken_by_another_process(place: Place) {
    let (mine, theirs) = (tasks(&place.open()), tasks(&place.open()));
    let mut cursor = Version::ZERO;
    for writer in [&theirs, &mine, &theirs] {
        let follower = support::Task::pending(mine.changed(cursor));
        let written = writer.put("t", &task("a")).wait().unwrap();
        let feed = follower.finish().unwrap();
        assert_eq!(feed.changes, [Change::Saved(written)]);
        cursor = feed.cursor;
    }
}

fn a_follower_times_out_however_busy_other_collections_are(place: Place) {
    let db = place.open();
    let mut follower = support::Task::pending(tasks(&db).changed(Version::ZERO).timeout(secs(1)));
    db.collection("other").put("a", &1).wait().unwrap();
    assert!(follower.poll().is_pending());
    place.clock.advance(secs(1));
    assert_eq!(code(follower.finish()), Code::TimedOut);
}

fn a_long_feed_comes_in_pieces_and_an_old_cursor_expires(place: Place) {
    let db = place.open();
    let numbers = db.collection::<u32>("numbers");
    let kept = numbers.insert("kept", &0).wait().unwrap();
    let churn = (0..5_500)
        .map(|n| n.to_string())
        .fold(db.batch(), |batch, id| batch.insert(&numbers, &id, &0).delete(&numbers, id));
    churn.wait().unwrap();
    let head = numbers.list().wait().unwrap().version;
    numbers.put("last", &0).wait().unwrap();

    assert_eq!(code(numbers.changes(kept.version).wait()), Code::Expired);
    assert_eq!(code(numbers.changed(Version::ZERO).wait()), Code::Expired);
    assert_eq!(numbers.get("kept").wait().unwrap(), Some(kept));

    let (mut cursor, mut pieces) = (Version::new(head.get() - 10_000), Vec::new());
    loop {
        let feed = numbers.changes(cursor).wait().unwrap();
        pieces.push(feed.changes.len());
        cursor = feed.cursor;
        if !feed.more {
            break;
        }
    }
    assert_eq!(pieces, [1000, 1000, 1000, 1000, 1000, 1]);
}
