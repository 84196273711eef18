//! Checking a database, which the tests damage with SQL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use leasehold::database::FindingKind::{self, *};
use leasehold::{Claim, Code, Database};

use crate::support::{Place, code, on_shared_backends, secs};
use crate::{fill, task, tasks};

on_shared_backends!(
    each_kind_of_damage_is_found_and_named,
    two_records_with_one_value_of_a_unique_index_are_found,
    an_expired_record_or_an_unfinished_build_is_no_damage,
    writers_and_index_builds_cause_no_finding,
    a_restore_mends_the_indexes,
);

fn indexed(place: &Place) -> Database {
    let db = place.open();
    tasks(&db).index("by_title", ["/title"]).wait().unwrap();
    tasks(&db).put("t1", &task("a")).wait().unwrap();
    tasks(&db).put("t2", &task("b")).wait().unwrap();
    db
}

fn findings(place: &Place) -> Vec<(FindingKind, String)> {
    let report = place.open_read_only().check().wait().unwrap();
    report.findings.into_iter().map(|finding| (finding.kind, finding.to_string())).collect()
}

fn edit_settings(place: &Place, from: &str, to: &str) {
    let table = if place.journal().is_some() { "collections" } else { "settings" };
    place.run_sql(&format!(
        "UPDATE leasehold_{table} SET settings = replace(settings, '{from}', '{to}')"
    ));
}

fn each_kind_of_damage_is_found_and_named(place: Place) {
    let t1 = |fault| format!(r#"the record "t1" of "tasks" {fault}"#);
    let entry = |fault| t1(format!(r#"{fault} in the index "by_title""#));
    let (stray_row, fence_back) = match place.journal() {
        Some(_) => (
            "INSERT INTO leasehold_entries VALUES (x'00', 't1')",
            "UPDATE leasehold_meta SET lease_counter = 0",
        ),
        None => (
            "INSERT INTO leasehold_entries VALUES ('0', 't1')",
            "ALTER SEQUENCE leasehold_requests_id_seq RESTART",
        ),
    };
    let own_table = match place.journal() {
        Some(_) => (
            "DELETE FROM leasehold_changes WHERE id = 't1'",
            r#"the change feed of "tasks" lacks a change"#,
        ),
        None => (
            "DELETE FROM leasehold_claims",
            "the claims of lease 1 are not those that it asked for",
        ),
    };
    let cases = [
        ("DELETE FROM leasehold_entries WHERE id = 't1'", MissingEntry, entry("lacks an entry")),
        (
            "UPDATE leasehold_records SET value = '{}' WHERE id = 't1'",
            WrongEntry,
            entry("has the wrong entry"),
        ),
        ("DELETE FROM leasehold_records WHERE id = 't1'", StrayEntry, entry("has a stray entry")),
        (stray_row, StrayEntry, "there is an entry of an index that does not exist".into()),
        (
            "UPDATE leasehold_records SET value = '{' WHERE id = 't1'",
            Integrity,
            t1("is not JSON".into()),
        ),
        (
            "UPDATE leasehold_records SET version = 9 WHERE id = 't1'",
            Integrity,
            t1("has a higher version than its collection".into()),
        ),
        (
            "UPDATE leasehold_collections SET len = 3",
            Integrity,
            r#""tasks" has 2 records, but counts 3"#.into(),
        ),
        (fence_back, Integrity, "the fence counter has gone back".into()),
        (own_table.0, Integrity, own_table.1.into()),
    ];
    for (damage, kind, message) in cases {
        let place = place.another();
        let _held = indexed(&place).locks().reserve([Claim::shared("a")]).wait().unwrap();
        assert_eq!(findings(&place), []);
        place.run_sql(damage);
        assert!(findings(&place).contains(&(kind, message)), "{damage}: {:?}", findings(&place));
    }

    indexed(&place);
    place.run_sql("DROP TABLE leasehold_entries");
    assert!(findings(&place)[0].1.starts_with("the check had to stop"));
}

fn two_records_with_one_value_of_a_unique_index_are_found(place: Place) {
    let db = indexed(&place);
    tasks(&db).put("t3", &task("a")).wait().unwrap();
    for id in ["null-1", "null-2"] {
        db.collection("tasks").put(id, &serde_json::json!({ "title": null })).wait().unwrap();
    }
    edit_settings(&place, r#""is_unique":false"#, r#""is_unique":true"#);
    let found = db.check().wait().unwrap().findings;
    let found =
        Vec::from_iter(found.iter().map(|it| (it.kind, it.index.as_deref(), it.id.as_deref())));
    assert_eq!(found, [(DuplicateEntry, Some("by_title"), Some("t3"))]);
}

fn an_expired_record_or_an_unfinished_build_is_no_damage(place: Place) {
    // The writer has a clock of its own, so that it reclaims nothing when the checker's moves on.
    let db = place.open_with(leasehold::Clock::manual());
    tasks(&db).put("t1", &task("a")).wait().unwrap();
    tasks(&db).put("brief", &task("a")).expires_in(secs(600)).wait().unwrap();
    tasks(&db).index("by_title", ["/title"]).wait().unwrap();
    edit_settings(&place, r#""is_unique":false"#, r#""is_unique":true"#);
    assert_eq!(findings(&place).len(), 1);
    place.clock.advance(secs(3600));
    place.run_sql("UPDATE leasehold_records SET value = '{}' WHERE id = 'brief'");
    assert_eq!(findings(&place), []);

    place.run_sql("DELETE FROM leasehold_entries WHERE id = 't1'");
    assert_eq!(findings(&place).len(), 1);
    edit_settings(&place, r#""built":1"#, r#""built":0"#);
    assert_eq!(findings(&place), []);
}

fn writers_and_index_builds_cause_no_finding(place: Place) {
    let (db, is_done) = (indexed(&place), AtomicBool::new(false));
    let (viewer, tasks) = (place.open_read_only(), tasks(&db));
    fill(&db, &tasks, 1_100, |n| task(&n.to_string()));
    thread::scope(|scope| {
        let builder = scope.spawn(|| {
            tasks.index("second", ["/title"]).unique().wait().unwrap();
            tasks.drop_index("by_title").wait().unwrap();
        });
        scope.spawn(|| {
            for n in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let lease = db.locks().exclusive("a").wait().unwrap();
                let batch = db.batch().put(&tasks, "t1", &task(&format!("t{n}"))).under(&lease);
                batch.put(&tasks, format!("new{n}"), &task(&format!("new{n}"))).wait().unwrap();
            }
        });
        let mut found = Ok(Vec::new());
        while !builder.is_finished() && found.as_ref().is_ok_and(Vec::is_empty) {
            found = viewer.check().wait().map(|report| report.findings);
        }
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(found.unwrap(), []);
    });
    let report = viewer.check().wait().unwrap();
    assert_eq!((report.findings, report.index_entries), (vec![], tasks.len().wait().unwrap()));
}

fn a_restore_mends_the_indexes(place: Place) {
    let (db, target) = (indexed(&place), place.another());
    fill(&db, &tasks(&db), 1_001, |_| task("c"));
    place.run_sql("DELETE FROM leasehold_entries");
    let report = db.check().wait().unwrap();
    assert_eq!((report.findings.len(), report.unlisted), (1_000, 3));

    let (dump, _) = db.dump(Vec::new()).wait().unwrap();
    Database::restore(target.location(), std::io::Cursor::new(dump)).wait().unwrap();
    assert_eq!(findings(&target), []);

    place.run_sql("UPDATE leasehold_records SET value = '{' WHERE id = 't1'");
    assert_eq!(code(db.dump(Vec::new()).wait()), Code::Corrupt);
}

#[test]
fn a_file_with_a_damaged_page_can_be_checked_although_it_cannot_be_opened() {
    let place = Place::sqlite();
    let db = indexed(&place);
    fill(&db, &tasks(&db), 500, |n| task(&n.to_string()));
    db.close().wait().unwrap();
    let mut bytes = std::fs::read(place.location()).unwrap();
    let last_page = bytes.len() - 4096;
    bytes[last_page..].fill(0xAA);
    std::fs::write(place.location(), bytes).unwrap();

    assert_eq!(code(Database::open(place.location()).wait()), Code::Corrupt);
    assert_eq!(findings(&place)[0].0, Integrity);
}
