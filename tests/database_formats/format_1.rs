//! What release 0.1.0 wrote.

use std::fs;
use std::time::{Duration, SystemTime};

use leasehold::{Claim, Code, Database, Record, ReservationId, Version, document};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Place, code, on_shared_backends, secs};
use crate::{backend, copy_database, fixtures};

on_shared_backends!(
    records_keep_their_values_and_versions,
    the_feed_goes_on_from_an_old_cursor,
    a_cursor_behind_the_swept_history_stays_expired,
    versions_go_on_rising,
    reservations_keep_their_terms_and_exclude_others,
    a_reservation_answers_to_its_id_its_retry_key_and_its_group,
    a_dead_process_loses_its_lease_and_fences_go_on_rising,
    a_write_that_is_sent_again_gets_its_first_outcome,
    an_imported_document_is_exported_as_it_came,
    it_is_read_and_dumped_as_it_is_and_restores_as_it_would_migrate,
);

#[derive(Deserialize)]
struct Reservations {
    ada: ReservationId,
    bob: ReservationId,
    released: ReservationId,
}

const FOLDER: &str = "format-1/database";

fn restore(place: &Place) {
    copy_database(&fixtures(FOLDER), place);
}

fn open_copy(place: &Place) -> Database {
    restore(place);
    place.open()
}

fn reservations(place: &Place) -> Reservations {
    let ids = fixtures(FOLDER).join(format!("{}-reservations.json", backend(place)));
    serde_json::from_slice(&fs::read(ids).unwrap()).unwrap()
}

fn version(number: u64) -> Version {
    serde_json::from_value(json!(number)).unwrap()
}

fn records_keep_their_values_and_versions(place: Place) {
    assert_records(&open_copy(&place));
}

fn assert_records(db: &Database) {
    let all = |name| {
        let collection = db.collection::<Value>(name);
        let page = collection.list().wait().unwrap();
        assert_eq!(collection.len().wait().unwrap(), page.records.len() as u64);
        let row = |record: Record<Value>| json!([record.id, record.version, record.value]);
        json!([page.version, Value::from_iter(page.records.into_iter().map(row))])
    };
    let notes = json!([["a", 5, "Zoë's!"], ["last", 6, "in the log"], ["nul\0", 2, "a\0b"]]);
    assert_eq!(all("notes"), json!([6, notes]));
    assert_eq!(all("plans"), json!([3, [["p", 3, { "owner": "ada", "title": "Ship" }]]]));
    assert_eq!(all("counts"), json!([11_005, [["new", 11_004, 1], ["old", 1, 0]]]));
    assert_eq!(db.collection::<Value>("notes").get("gone").wait().unwrap(), None);
}

fn the_feed_goes_on_from_an_old_cursor(place: Place) {
    let notes = open_copy(&place).collection::<String>("notes");
    let history = [
        json!({ "saved": { "id": "nul\0", "version": 2, "value": "a\0b" } }),
        json!({ "deleted": { "id": "gone", "version": 4 } }),
        json!({ "saved": { "id": "a", "version": 5, "value": "Zoë's!" } }),
        json!({ "saved": { "id": "last", "version": 6, "value": "in the log" } }),
    ];
    let since = |cursor| json!(notes.changes(version(cursor)).wait().unwrap());
    assert_eq!(since(0), json!({ "changes": history, "cursor": 6, "more": false }));
    assert_eq!(since(3)["changes"], json!(history[1..]));

    notes.delete("a").wait().unwrap();
    assert_eq!(since(6)["changes"], json!([{ "deleted": { "id": "a", "version": 7 } }]));
}

fn a_cursor_behind_the_swept_history_stays_expired(place: Place) {
    let counts = open_copy(&place).collection::<u32>("counts");
    assert_eq!(code(counts.changes(version(1_002)).wait()), Code::Expired);
    let history = json!([
        { "saved": { "id": "new", "version": 11_004, "value": 1 } },
        { "deleted": { "id": "busy", "version": 11_005 } },
    ]);
    assert_eq!(json!(counts.changes(version(1_003)).wait().unwrap().changes), history);
}

fn versions_go_on_rising(place: Place) {
    let db = open_copy(&place);
    let notes = db.collection::<String>("notes");
    assert_eq!(notes.insert("gone", &"back".into()).wait().unwrap().version.get(), 7);
    let replace = |seen| notes.put("a", &"new".into()).if_version(version(seen)).wait();
    assert_eq!(code(replace(1)), Code::Conflict);
    assert_eq!(replace(5).unwrap().version.get(), 8);

    // The last change of this collection was a deletion.
    assert_eq!(db.collection("counts").put("old", &1).wait().unwrap().version.get(), 11_006);
}

fn reservations_keep_their_terms_and_exclude_others(place: Place) {
    let locks = open_copy(&place).locks();
    let mut holders = locks.holders().wait().unwrap();
    holders.retain(|holder| holder.reserved);
    holders.sort_by_key(|holder| holder.fence);
    let terms = holders.iter().map(|holder| {
        assert!(Duration::from_millis(holder.expires_in_ms) > secs(50 * 365 * 24 * 3600));
        json!([holder.fence, holder.owner, holder.purpose, holder.keys, holder.shared_keys])
    });
    let expected = json!([
        [1, "ada", "rename", ["docs", "src"], ["docs"]],
        [2, "bob", null, ["docs"], ["docs"]],
    ]);
    assert_eq!(Value::from_iter(terms), expected);

    let attempt = |claim| locks.acquire([claim]).timeout(Duration::ZERO).wait();
    assert_eq!(code(attempt(Claim::shared("src/a"))), Code::Busy);
    assert_eq!(code(attempt(Claim::exclusive("docs"))), Code::Busy);
    drop(locks.acquire([Claim::shared("docs"), Claim::exclusive("done")]).wait().unwrap());
}

fn a_reservation_answers_to_its_id_its_retry_key_and_its_group(place: Place) {
    let (db, Reservations { ada, bob, released }) = (open_copy(&place), reservations(&place));
    let locks = db.locks();
    let write_under = |id: ReservationId| db.collection("marks").put("a", &1).under(id).wait();
    write_under(ada).unwrap();
    let lost = write_under(released).unwrap_err();
    assert_eq!(lost.code(), Code::LeaseLost);
    assert_eq!(json!(lost.report())["loss"]["cause"], "released");

    let again = locks.reserve([Claim::exclusive("src"), Claim::shared("docs")]).owner("ada");
    let again = again.retry_key("claim-1").timeout(Duration::ZERO).wait().unwrap();
    assert_eq!((again.id(), again.fence().get()), (ada, 1));

    assert_eq!(locks.release_group("session-1").wait().unwrap(), 1);
    assert_eq!(code(write_under(ada)), Code::LeaseLost);
    locks.renew(bob).wait().unwrap();
    locks.release(bob).wait().unwrap();
    drop(locks.acquire([Claim::exclusive("src"), Claim::exclusive("docs")]).wait().unwrap());
}

fn a_dead_process_loses_its_lease_and_fences_go_on_rising(place: Place) {
    restore(&place);
    let locks = place.open_with(leasehold::Clock::system()).locks();
    // The dead process's lease has the highest fence that was given out.
    assert!(locks.exclusive("abandoned").wait().unwrap().fence().get() > 5);
}

fn a_write_that_is_sent_again_gets_its_first_outcome(place: Place) {
    // A retry key lasts 15 minutes, so the copy is made to look as if it had just been written.
    restore(&place);
    let expiry = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + secs(600)).as_nanos();
    place.run_sql(&format!("UPDATE leasehold_receipts SET expires_at = {expiry}"));
    let db = place.open();

    let notes = db.collection::<String>("notes");
    let inserted = notes.insert("gone", &"soon".into()).retry_key("insert-1").wait().unwrap();
    assert_eq!(inserted, Record::new("gone", version(3), "soon".to_owned()));
    notes.delete("gone").retry_key("delete-1").wait().unwrap();
    let update = || notes.update("a", |text| text.push('!')).retry_key("update-1").wait().unwrap();
    assert_eq!(update(), Record::new("a", version(5), "Zoë's!".to_owned()));
    assert_eq!(notes.list().wait().unwrap().version.get(), 6);

    let plans = db.collection::<Value>("plans");
    let base = Record::new("p", version(1), json!({ "owner": null, "title": "Fix" }));
    plans.delete("p").wait().unwrap();
    let merge = plans.merge(&base, &json!({ "owner": null, "title": "Ship" }));
    let merged = merge.retry_key("merge-1").wait().unwrap().record;
    assert_eq!(merged, Record::new("p", version(3), json!({ "owner": "ada", "title": "Ship" })));

    let counts = db.collection::<u32>("counts");
    let batch = db.batch().put(&counts, "new", &1).delete(&counts, "busy").retry_key("batch-1");
    assert_eq!(batch.wait().unwrap(), [11_004, 11_005].map(version));

    place.clock.advance(secs(3600));
    assert_eq!(update().value, "Zoë's!!");
}

fn an_imported_document_is_exported_as_it_came(place: Place) {
    let db = open_copy(&place);
    let exported = || document::export(&db).wait().unwrap().replace(char::is_whitespace, "");
    let tasks = r#"{"id":7,"cost":1.50},{"id":"b"},{"id":2}"#;
    assert_eq!(exported(), format!(r#"{{"next_id":8,"tasks":[{tasks}],"done":[]}}"#));

    db.collection("tasks").insert("1", &json!({ "id": 1 })).wait().unwrap();
    assert_eq!(exported(), format!(r#"{{"next_id":8,"tasks":[{tasks},{{"id":1}}],"done":[]}}"#));
}

fn it_is_read_and_dumped_as_it_is_and_restores_as_it_would_migrate(place: Place) {
    restore(&place);
    // SQLite needs an index for the log that the fixture has.
    let files =
        || Vec::from_iter(place.files().into_iter().filter(|(it, _)| !it.ends_with("-shm")));
    let (before, viewer) = (files(), place.open_read_only());
    assert_records(&viewer);
    let notes = viewer.collection::<String>("notes");
    assert_eq!(notes.list().reverse().limit(1).wait().unwrap().records[0].id, "nul\0");
    assert_eq!(notes.changes(version(3)).wait().unwrap().changes.len(), 3);
    let holders = viewer.locks().holders().wait().unwrap();
    assert!(holders.iter().map(|holder| holder.owner.as_deref()).eq([Some("ada"), Some("bob")]));
    assert_eq!(viewer.check().wait().unwrap().findings, []);
    let collections = viewer.collections().wait().unwrap();
    let (dump, _) = viewer.dump(Vec::new()).wait().unwrap();

    let onto = |target: &Place| {
        let builder = Database::builder().clock(place.clock.clone());
        builder.restore(target.location(), std::io::Cursor::new(dump.clone())).wait()
    };
    assert_eq!(code(onto(&place)), Code::AlreadyExists);
    assert_eq!(files(), before);
    // Dividing by zero fails on PostgreSQL, and SQLite's files have been compared.
    place.run_sql("SELECT 1 / (2 - format) FROM leasehold_meta");

    for target in [place.sqlite_beside(), place.another()] {
        onto(&target).unwrap();
        let db = target.open();
        assert_records(&db);
        assert!(db.dump(Vec::new()).wait().unwrap().0 == dump);
        db.locks().renew(reservations(&place).ada).wait().unwrap();
        assert!(db.locks().exclusive("abandoned").wait().unwrap().fence().get() > 5);
    }

    // A handle that was opened before the migration goes on working after it.
    assert_eq!(place.open().collections().wait().unwrap(), collections);
    assert_records(&viewer);
    assert!(viewer.dump(Vec::new()).wait().unwrap().0 == dump);
}
