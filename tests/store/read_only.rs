//! Listing what a database holds, and opening it read-only.

use leasehold::queue::JobState;
use leasehold::{Claim, Clock, Code, Database, Version};
use serde_json::{Value, json};

use crate::support::{
    self, PATIENCE, Place, child_role, code, eventually, on_every_backend, on_shared_backends, secs,
};
use crate::{ids, task, tasks, value};

on_every_backend!(collections_are_listed_with_their_sizes_indexes_and_guards);

on_shared_backends!(
    a_missing_database_is_not_found_and_not_created,
    a_read_only_handle_reads_finds_and_watches,
    a_read_only_handle_refuses_every_change_and_tidies_nothing,
    a_read_only_handle_tells_live_holders_from_expired_and_dead_ones,
);

fn collections_are_listed_with_their_sizes_indexes_and_guards(place: Place) {
    let db = place.open();
    assert_eq!((db.collections().wait().unwrap(), db.queues().wait().unwrap()), (vec![], vec![]));
    tasks(&db).put("kept", &task("a")).wait().unwrap();
    tasks(&db).put("brief", &task("b")).expires_in(secs(5)).wait().unwrap();
    tasks(&db).index("odd", ["/a~1b/~0", "/comments/*"]).unique().wait().unwrap();
    db.collection::<u32>("leasehold-fans\0").guarded_by("fans").wait().unwrap();
    db.queue::<u32, ()>("a/b").push(&1).wait().unwrap();
    place.clock.advance(secs(5));

    let listed = db.collections().wait().unwrap();
    let summary = listed.iter().map(|it| json!([it.name, it.records, it.internal, it.guard]));
    let expected = json!([
        ["leasehold-fans\0", 0, false, "fans"],
        ["leasehold-queue-1/a/b", 1, true, null],
        ["tasks", 1, false, null],
    ]);
    assert_eq!(Value::from_iter(summary), expected);
    let pointers = ["/a~1b/~0", "/comments/*"];
    let index = json!({ "name": "odd", "pointers": pointers, "unique": true, "built": true });
    assert_eq!(json!(listed[2].indexes), json!([index]));
    assert_eq!(db.queues().wait().unwrap(), ["a/b"]);
}

fn a_missing_database_is_not_found_and_not_created(place: Place) {
    let open = || Database::builder().read_only(true).open(place.location()).wait().unwrap_err();
    assert_eq!([open().code(), open().code()], [Code::NotFound; 2]);
    if place.journal().is_some() {
        assert!(open().to_string().contains("state.db"));
        assert!(place.files().is_empty());
    }
}

fn a_read_only_handle_reads_finds_and_watches(place: Place) {
    let db = place.open();
    tasks(&db).index("by_title", ["/title"]).wait().unwrap();
    let first = tasks(&db).put("t1", &task("a")).wait().unwrap();
    db.queue::<u32, ()>("jobs").push(&7).id("j").wait().unwrap();

    let viewer = place.open_read_only();
    assert_eq!(value(&tasks(&viewer), "t1"), task("a"));
    let by_title = tasks(&viewer).index("by_title", ["/title"]).wait().unwrap();
    assert_eq!(ids(by_title.find("a").wait().unwrap().records), ["t1"]);
    let both = viewer.transact_blocking(|tx| tx.all(&by_title).wait()).wait().unwrap();
    assert_eq!(ids(both), ["t1"]);
    let jobs = viewer.queue::<u32, ()>("jobs");
    assert_eq!(jobs.list(JobState::Waiting).wait().unwrap().jobs[0].payload, Some(7));
    assert_eq!(code(viewer.queue::<u32, ()>("none").stats().wait()), Code::NotFound);

    // The second change comes while the watcher is waiting, and not before its first read.
    let mut cursor = first.version;
    for id in ["t2", "t3"] {
        let mut watcher = support::Task::pending(tasks(&viewer).changed(cursor));
        for _ in 0..3 {
            tasks(&viewer).len().wait().unwrap();
            assert!(watcher.poll().is_pending());
        }
        cursor = tasks(&db).put(id, &task("b")).wait().unwrap().version;
        assert_eq!(watcher.finish().unwrap().cursor, cursor);
    }
    drop((jobs, by_title));
    viewer.close().wait().unwrap();
}

fn a_read_only_handle_refuses_every_change_and_tidies_nothing(place: Place) {
    let db = place.open();
    tasks(&db).put("t1", &task("a")).wait().unwrap();
    tasks(&db).put("brief", &task("b")).expires_in(secs(5)).wait().unwrap();
    let held = db.locks().reserve([Claim::exclusive("a")]).ttl(secs(60)).wait().unwrap();
    let (reservation, fence) = (held.id(), held.fence());
    let jobs = db.queue::<u32, ()>("jobs");
    jobs.push(&1).id("j").wait().unwrap();
    let _taken = jobs.reserve().ttl(secs(5)).wait().unwrap();
    drop((held, jobs));
    db.close().wait().unwrap();
    place.clock.advance(secs(5));

    let (files, viewer) = (place.files(), place.open_read_only());
    let (before, _) = viewer.dump(Vec::new()).wait().unwrap();
    let (tasks, locks, jobs) = (tasks(&viewer), viewer.locks(), viewer.queue::<u32, ()>("jobs"));
    let refusals = [
        tasks.put("t2", &task("c")).wait().map(drop),
        tasks.update("t1", |task| task.votes += 1).retry_key("k").wait().map(drop),
        tasks.delete("t1").under(reservation).wait(),
        tasks.index("new", ["/votes"]).wait().map(drop),
        tasks.guarded_by("tasks").wait().map(drop),
        locks.exclusive("b").wait().map(drop),
        locks.renew(reservation).wait().map(drop),
        locks.revoke(fence, "no").wait(),
        jobs.push(&2).wait().map(drop),
        jobs.cancel("j").wait(),
    ];
    for refusal in refusals {
        let refusal = refusal.unwrap_err().to_string();
        assert_eq!(refusal, "invalid_input: the database is open read-only");
    }
    assert_eq!(tasks.changes(Version::ZERO).wait().unwrap().cursor.get(), 2);
    assert_eq!(jobs.stats().wait().unwrap().running, 1);
    assert_eq!(locks.holders().wait().unwrap().len(), 1);
    assert_eq!(viewer.check().wait().unwrap().findings, []);
    assert!(viewer.dump(Vec::new()).wait().unwrap().0 == before);
    assert!(place.files() == files);
}

fn a_read_only_handle_tells_live_holders_from_expired_and_dead_ones(place: Place) {
    if let Some(role) = child_role() {
        let locks = role.open().locks();
        let _lease = locks.exclusive("mortal").ttl(100 * PATIENCE).wait().unwrap();
        role.say("holding");
        return drop(locks.exclusive("kept").owner("bob").timeout(100 * PATIENCE).wait());
    }
    let locks = place.open_with(Clock::system()).locks();
    let _kept = locks.reserve([Claim::exclusive("kept")]).ttl(100 * PATIENCE).wait().unwrap();
    let mut child = place.spawn("");
    assert_eq!(child.hear(), "holding");

    let viewer = place.open_read_only().locks();
    let held =
        || Vec::from_iter(viewer.holders().wait().unwrap().into_iter().flat_map(|it| it.keys));
    eventually("bob queues", || viewer.waiters().wait().unwrap().len() == 1);
    assert_eq!(held(), ["kept", "mortal"]);
    assert_eq!(viewer.conflicts([Claim::shared("mortal/a")]).wait().unwrap().len(), 1);

    child.kill();
    let lock_files = || Vec::from_iter(place.files().into_keys().filter(|it| it.contains("locks")));
    let left = lock_files();
    eventually("its lease ends", || held() == ["kept"]);
    assert_eq!((viewer.waiters().wait().unwrap(), lock_files()), (vec![], left));
    place.clock.advance(200 * PATIENCE);
    assert!(held().is_empty());
}

#[test]
fn a_database_in_memory_can_be_read_only_but_not_dumped() {
    let db = Database::builder().read_only(true).memory();
    assert_eq!(code(tasks(&db).put("t1", &task("a")).wait()), Code::InvalidInput);
    assert_eq!(tasks(&db).len().wait().unwrap(), 0);
    assert_eq!(db.locks().holders().wait().unwrap(), []);
    assert_eq!(code(Database::memory().dump(Vec::new()).wait()), Code::InvalidInput);
}
