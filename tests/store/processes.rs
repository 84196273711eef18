//! Real processes that write at once, and are killed.

use leasehold::Database;

use crate::support::{Child, Place, child_role, on_shared_backends};
use crate::{task, tasks, value};

on_shared_backends!(
    three_processes_create_ten_records_each,
    a_listing_includes_what_another_process_has_created_since_the_last,
    read_then_write_from_many_processes_never_fails_as_busy,
    a_writer_killed_at_any_moment_leaves_every_acknowledged_batch_whole,
);

/// Runs `work(db, part)` in `count` children that start together, and returns a handle of its own.
/// In a child, this returns `None`.
fn in_children(place: &Place, count: usize, work: impl Fn(&Database, &str)) -> Option<Database> {
    if let Some(role) = child_role() {
        let db = role.open();
        role.say("ready");
        role.hear();
        work(&db, role.part());
        return None;
    }
    let db = place.open();
    let mut children: Vec<_> = (0..count).map(|part| place.spawn(part)).collect();
    children.iter_mut().for_each(|child| assert_eq!(child.hear(), "ready"));
    children.iter_mut().for_each(|child| child.say("go"));
    children.into_iter().for_each(Child::join);
    Some(db)
}

fn three_processes_create_ten_records_each(place: Place) {
    let create = |db: &Database, part: &str| {
        for n in 0..10 {
            let mut draft = tasks(db).checkout().wait().unwrap();
            draft.insert(format!("{part}-{n}"), task(part));
            tasks(db).commit(&draft).wait().unwrap();
        }
    };
    let Some(db) = in_children(&place, 3, create) else { return };
    assert_eq!(tasks(&db).list().wait().unwrap().records.len(), 30);
}

fn a_listing_includes_what_another_process_has_created_since_the_last(place: Place) {
    if let Some(role) = child_role() {
        tasks(&role.open()).insert("new", &task("a")).wait().unwrap();
        return;
    }
    let db = place.open();
    let tasks = tasks(&db);
    (0..102)
        .fold(db.batch(), |batch, n| batch.insert(&tasks, n.to_string(), &task("a")))
        .wait()
        .unwrap();
    assert_eq!(tasks.list().limit(1000).wait().unwrap().records.len(), 102);
    place.spawn("").join();
    assert_eq!(tasks.list().limit(1000).wait().unwrap().records.len(), 103);
}

fn read_then_write_from_many_processes_never_fails_as_busy(place: Place) {
    let vote = |db: &Database, _: &str| {
        for _ in 0..25 {
            tasks(db).update("t", |task| task.votes += 1).or_insert(&task("a")).wait().unwrap();
        }
    };
    let Some(db) = in_children(&place, 6, vote) else { return };
    assert_eq!(value(&tasks(&db), "t").votes, 150);
}

fn a_writer_killed_at_any_moment_leaves_every_acknowledged_batch_whole(place: Place) {
    // Each of these is written again in every batch, and spans several pages.
    let halves = |db: &Database| ["left", "right"].map(|name| db.collection::<(u32, String)>(name));
    let count = |db: &Database| {
        halves(db).map(|half| half.get("n").wait().unwrap().map_or(0, |record| record.value.0))
    };
    if let Some(role) = child_role() {
        let db = role.open();
        let [left, right] = halves(&db);
        for n in count(&db)[0] + 1..u32::MAX {
            let value = (n, n.to_string().repeat(10_000));
            db.batch().put(&left, "n", &value).put(&right, "n", &value).wait().unwrap();
            role.say(n);
        }
    }
    let db = place.open();
    for round in 0..12 {
        let mut writer = place.spawn("");
        let first = writer.hear();
        // Not a wait for anything: it spreads the kills over the steps of a commit.
        std::thread::sleep(std::time::Duration::from_micros(round * 700));
        let acknowledged: u32 = writer.kill().pop().unwrap_or(first).parse().unwrap();

        // A commit that was under way when the writer died may land until the next one is made.
        let [left, right] = halves(&db);
        db.batch()
            .put(&left, "after", &(0, String::new()))
            .put(&right, "after", &(0, String::new()))
            .wait()
            .unwrap();
        let [left, right] = count(&db);
        assert!(
            left == right && (acknowledged..=acknowledged + 1).contains(&left),
            "{left} {right} {acknowledged}"
        );
    }
}
