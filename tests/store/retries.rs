//! Calls that are sent again, and writes whose callers go away.

use std::thread;

use leasehold::{Code, OnConflict};

use crate::support::{self, Place, code, ms, on_every_backend, secs};
use crate::{Task, task, tasks, value};

on_every_backend!(
    an_owner_and_arguments_tell_a_repeat_from_another_call,
    every_kind_of_write_is_applied_once,
    a_retry_gets_the_first_outcome_whatever_has_happened_since,
    attempts_that_race_are_applied_once,
    a_repeat_whose_large_outcome_was_not_kept_changes_nothing,
    a_retry_key_is_scoped_to_its_call_and_forgotten_in_time,
    a_write_that_failed_can_be_tried_again_with_its_key,
    a_key_that_is_empty_or_from_a_different_batch_acknowledges_nothing,
    a_dropped_write_never_lands_after_a_later_one,
    a_write_dropped_after_any_poll_is_settled_by_its_retry_key,
);

fn every_kind_of_write_is_applied_once(place: Place) {
    let dbs = [place.open(), place.open()];
    let base = tasks(&dbs[0]).insert("base", &task("a")).wait().unwrap();
    let commented = Task { comments: vec!["once".into()], ..task("a") };
    let drafts = dbs.each_ref().map(|db| {
        let mut draft = tasks(db).checkout().wait().unwrap();
        draft.insert("base", commented.clone());
        draft
    });

    let [first, second] = [0, 1].map(|n| {
        let (db, tasks) = (&dbs[n], tasks(&dbs[n]));
        let outcomes = (
            tasks.insert("t", &task("a")).retry_key("k").wait().unwrap(),
            tasks.put("t", &task("b")).retry_key("k").wait().unwrap(),
            tasks.update("t", |task| task.votes += 1).retry_key("k").wait().unwrap(),
            tasks.delete("t").retry_key("k").wait().unwrap(),
            tasks.merge(&base, &commented).retry_key("k").wait().unwrap(),
            tasks.commit(&drafts[n]).retry_key("k").wait().unwrap(),
            db.batch().insert(&tasks, "u", &task("a")).retry_key("k").wait().unwrap(),
        );
        (outcomes, tasks.list().wait().unwrap())
    });
    assert_eq!(first, second);
}

fn a_retry_gets_the_first_outcome_whatever_has_happened_since(place: Place) {
    let db = place.open();
    let (tasks, lease) = (tasks(&db), db.locks().exclusive("t").wait().unwrap());
    let base = tasks.insert("t", &task("base")).wait().unwrap();
    tasks.put("t", &task("theirs")).wait().unwrap();
    let save = || {
        tasks
            .merge(&base, &task("mine"))
            .on_conflict(OnConflict::PreferMine)
            .under(&lease)
            .retry_key("k")
    };
    let first = save().wait().unwrap();

    tasks.delete("t").wait().unwrap();
    place.clock.advance(secs(60));
    assert_eq!(save().wait().unwrap(), first);
    assert_eq!((first.overridden.len(), tasks.len().wait().unwrap()), (1, 0));
}

fn attempts_that_race_are_applied_once(place: Place) {
    tasks(&place.open()).insert("t", &task("a")).wait().unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            let tasks = tasks(&place.open());
            scope.spawn(move || {
                for vote in 1..=20 {
                    let voted =
                        tasks.update("t", |task| task.votes += 1).retry_key(vote.to_string());
                    assert_eq!(voted.wait().unwrap().value.votes, vote);
                }
            });
        }
    });
}

fn a_retry_key_is_scoped_to_its_call_and_forgotten_in_time(place: Place) {
    let db = place.open();
    let vote = |collection, id| {
        let vote = db.collection::<u32>(collection).update(id, |votes| *votes += 1);
        vote.or_insert(&0).retry_key("k").wait().unwrap().value
    };
    for (collection, id) in [("a", "bc"), ("ab", "c"), ("a", "c")] {
        assert_eq!((vote(collection, id), value(&db.collection::<u32>(collection), id)), (1, 1));
    }
    place.clock.advance(secs(15 * 60) - ms(1));
    assert_eq!(vote("a", "c"), 1);
    place.clock.advance(ms(1));
    assert_eq!([vote("a", "c"), vote("a", "c")], [2, 2]);
}

fn a_write_that_failed_can_be_tried_again_with_its_key(place: Place) {
    let tasks = tasks(&place.open());
    assert_eq!(code(tasks.delete("t").retry_key("k").wait()), Code::NotFound);
    tasks.insert("t", &task("a")).wait().unwrap();
    tasks.delete("t").retry_key("k").wait().unwrap();
    assert_eq!(tasks.len().wait().unwrap(), 0);
}

fn a_dropped_write_never_lands_after_a_later_one(place: Place) {
    let tasks = tasks(&place.open());
    for spins in 0..60 {
        // The first keeps the database busy, so that the second is often still queued.
        let mut dropped =
            ["ahead", "t"].map(|id| support::Task::new(tasks.put(id, &task("dropped"))));
        for write in &mut dropped {
            let _ = write.poll();
            (0..spins).for_each(|_| thread::yield_now());
        }
        drop(dropped);

        let acknowledged = tasks.put("t", &task("acknowledged")).wait().unwrap();
        tasks.put("flush", &task("")).wait().unwrap();
        assert_eq!(tasks.get("t").wait().unwrap(), Some(acknowledged));
    }
}

fn a_write_dropped_after_any_poll_is_settled_by_its_retry_key(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("a")).wait().unwrap();
    for polls in 0..5 {
        let vote = || tasks.update("t", |task| task.votes += 1).retry_key(polls.to_string());
        let mut unheard = support::Task::new(vote());
        for _ in 0..polls {
            if unheard.poll().is_ready() {
                break;
            }
            unheard.wait_until_woken();
        }
        drop(unheard);
        assert_eq!(vote().wait().unwrap().value.votes, polls + 1);
    }
}

fn a_key_that_is_empty_or_from_a_different_batch_acknowledges_nothing(place: Place) {
    let db = place.open();
    let counts = db.collection::<u32>("counts");
    for count in [1, 2] {
        assert_eq!(counts.put("a", &count).retry_key("").wait().unwrap().value, count);
    }
    db.batch().put(&counts, "b", &1).retry_key("k").wait().unwrap();
    let different = db.batch().put(&counts, "c", &1).put(&counts, "d", &1).retry_key("k");
    assert_eq!(code(different.wait()), Code::InvalidInput);
}

fn a_repeat_whose_large_outcome_was_not_kept_changes_nothing(place: Place) {
    let tasks = tasks(&place.open());
    let large = task(&"x".repeat(1 << 20));
    let vote =
        |id, key| tasks.update(id, |task| task.votes += 1).or_insert(&large).retry_key(key).wait();
    let untouched = vote("untouched", "u").unwrap();
    vote("deleted", "d").unwrap();
    tasks.delete("deleted").wait().unwrap();
    let votes = ["1", "2", "3", "4", "5"].map(|key| vote("busy", key).unwrap());

    // The last three outcomes fit in 4 MiB.
    let repeats = ["1", "2", "3", "4", "5"].map(|key| vote("busy", key).unwrap().value.votes);
    assert_eq!(repeats, [5, 5, 3, 4, 5]);
    assert!(vote("untouched", "u").unwrap() == untouched);
    assert_eq!(code(vote("deleted", "d").map(drop)), Code::OutcomeUnknown);
    assert_eq!(tasks.list().wait().unwrap().version, votes[4].version);
}

fn an_owner_and_arguments_tell_a_repeat_from_another_call(place: Place) {
    let db = place.open();
    let counts = db.collection::<u32>("counts");
    // Each such map has an order of its own.
    let arguments = |by: u32| (0..20).map(|n| (n, by)).collect::<std::collections::HashMap<_, _>>();
    let add = |owner: Option<&str>, by: u32| {
        let update = counts.update("n", |count| *count += by).or_insert(&0);
        let outcome =
            update.retry_key("1").by(owner).arguments(&arguments(by)).with_outcome().wait();
        outcome.map(|it| (it.value.value, it.is_repeat)).map_err(|error| error.code())
    };
    assert_eq!(add(Some("ada"), 1), Ok((1, false)));
    assert_eq!(add(Some("eve"), 1), Ok((2, false)));
    assert_eq!(add(None, 1), Ok((3, false)));
    assert_eq!(add(Some("ada"), 1), Ok((1, true)));
    assert_eq!(add(Some("ada"), 5), Err(Code::InvalidInput));
    assert_eq!(counts.update("n", |count| *count += 9).retry_key("1").wait().unwrap().value, 3);

    let put = |value: u32| db.batch().put(&counts, "m", &value).retry_key("1").arguments(&value);
    assert!(!put(1).with_outcome().wait().unwrap().is_repeat);
    assert!(put(1).with_outcome().wait().unwrap().is_repeat);
    assert_eq!(code(put(2).wait()), Code::InvalidInput);
    assert_eq!((value(&counts, "n"), value(&counts, "m")), (3, 1));
}
