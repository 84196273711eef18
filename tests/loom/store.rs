//! Races between the writers and followers of a collection.

use std::time::Duration;

use leasehold::{Clock, Code, Collection, Database, Version};
use loom::thread;
use serde_json::{Value, json};

use crate::model;

fn database() -> (Database, Collection<Value>) {
    let db = Database::builder().clock(Clock::manual()).memory();
    let values = db.collection("values");
    (db, values)
}

fn value(values: &Collection<Value>) -> Value {
    values.get("r").wait().unwrap().unwrap().value
}

#[test]
fn concurrent_merges_of_different_fields_both_stand() {
    model(|| {
        let (_, values) = database();
        let base = values.insert("r", &json!({})).wait().unwrap();
        let theirs = values.merge(&base, &json!({"a": 1}));
        let other = thread::spawn(move || theirs.wait().unwrap());
        values.merge(&base, &json!({"b": 2})).wait().unwrap();
        other.join().unwrap();
        assert_eq!(value(&values), json!({"a": 1, "b": 2}));
    });
}

#[test]
fn updates_that_race_all_count() {
    model(|| {
        let (db, _) = database();
        let counts = db.collection::<u32>("counts");
        let vote = move || {
            counts
                .update("r", |count| *count += 1)
                .or_insert(&0)
                .timeout(Duration::MAX)
                .wait()
                .unwrap()
                .value
        };
        let theirs = vote.clone();
        let other = thread::spawn(move || [theirs(), theirs(), theirs()][2]);
        assert_eq!(vote().max(other.join().unwrap()), 4);
    });
}

#[test]
fn an_update_that_has_lost_twice_cannot_be_beaten_again() {
    model(|| {
        let (db, _) = database();
        let counts = db.collection::<u32>("counts");
        counts.insert("r", &0).wait().unwrap();
        let vote = || counts.update("r", |count| *count += 1).timeout(Duration::MAX);
        let (mut runs, mut rival) = (0, None);
        let slow = counts.update("r", |count| {
            runs += 1;
            assert!(runs <= 3, "it was beaten in its turn");
            if runs <= 2 {
                vote().wait().unwrap();
            }
            if runs == 2 {
                let vote = vote();
                rival = Some(thread::spawn(move || vote.wait().unwrap().value));
            }
            *count += 10;
        });
        let slow = slow.timeout(Duration::MAX).wait().unwrap().value;
        assert!(matches!((slow, rival.unwrap().join().unwrap()), (12, 13) | (13, 3)));
    });
}

#[test]
fn a_fenced_write_lands_before_its_successor_reads_or_not_at_all() {
    model(|| {
        let (db, values) = database();
        values.insert("r", &json!("old")).wait().unwrap();
        let lease = db.locks().exclusive("r").wait().unwrap();
        let (write, fence) = (values.put("r", &json!("stale")).under(&lease), lease.fence());
        let holder = thread::spawn(move || write.wait().map_err(|error| error.code()));

        db.locks().revoke(fence, "").wait().unwrap();
        let seen = value(&values);
        match holder.join().unwrap() {
            Ok(_) => assert_eq!(seen, "stale"),
            Err(code) => assert_eq!((code, value(&values)), (Code::LeaseLost, json!("old"))),
        }
    });
}

#[test]
fn two_attempts_with_one_retry_key_apply_once() {
    model(|| {
        let (db, _) = database();
        let counts = db.collection::<u32>("counts");
        let attempt = || counts.update("r", |count| *count += 1).or_insert(&0).retry_key("k");
        let theirs = attempt();
        let other = thread::spawn(move || theirs.wait().unwrap().value);
        assert_eq!([attempt().wait().unwrap().value, other.join().unwrap()], [1, 1]);
    });
}

#[test]
fn a_follower_that_is_just_starting_to_wait_misses_no_write() {
    model(|| {
        let (_, values) = database();
        let write = values.put("r", &json!(1));
        let writer = thread::spawn(move || write.wait().unwrap().version);
        let feed = values.changed(Version::ZERO).timeout(Duration::MAX).wait().unwrap();
        assert_eq!(feed.cursor, writer.join().unwrap());
    });
}
