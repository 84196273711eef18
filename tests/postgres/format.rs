//! What format 1 has fixed, and every later release has to read and keep to.

use std::time::Duration;

use leasehold::lock::ReservationId;
use leasehold::{Code, Version};
use serde_json::json;

use crate::support::postgres::Schema;
use crate::support::{Task, code};
use crate::{await_blocked, hashed_name, note, notes, open};

const DUMP: &str = include_str!("../fixtures/format-1/postgres.sql");

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dump_of_format_1_opens_with_all_that_it_held() {
    let schema = Schema::new();
    schema.sql().run(DUMP);
    let db = open(&schema.url());
    let (notes, locks) = (notes(&db), db.locks());

    let changes = notes.changes(Version::ZERO).wait().unwrap().changes;
    let history = json!([
        { "saved": { "id": "nul\0", "version": 2, "value": "a\0b" } },
        { "deleted": { "id": "gone", "version": 4 } },
        { "saved": { "id": "a", "version": 5, "value": "Zoë's!" } },
    ]);
    assert_eq!(json!(changes), history);
    assert_eq!(notes.len().wait().unwrap(), 2);

    let again = notes.update("a", |text| text.push('!')).retry_key("call-1").wait().unwrap();
    assert_eq!((again.value.as_str(), again.version.get()), ("Zoë's!", 5));

    let busy = locks.exclusive("src/a").timeout(Duration::ZERO).wait().unwrap_err();
    assert_eq!(busy.report().holders[0].owner.as_deref(), Some("ada"));
    let held: ReservationId = "7c6d6a64c9353081d76ca520dcb9eab5".parse().unwrap();
    assert_eq!(notes.insert("gone", &"back".into()).under(held).wait().unwrap().version.get(), 6);
    assert_eq!(locks.release_group("session-1").wait().unwrap(), 1);
    assert_eq!(code(notes.delete("gone").under(held).wait()), Code::LeaseLost);
    assert!(locks.exclusive("src/a").wait().unwrap().fence().get() > 1);
}

/// Replicas of two releases exclude each other only if they take the same locks.
#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_advisory_locks_have_the_keys_of_format_1() {
    let schema = Schema::new();
    let (db, sql) = (open(&schema.url()), schema.sql());
    let while_holding = |kind: &str, name: &str, call: &mut dyn FnMut()| {
        let key = hashed_name(&schema, kind, name);
        sql.run(&format!("BEGIN; SELECT pg_advisory_xact_lock(('x' || {key})::bit(64)::int8)"));
        call();
        await_blocked(&schema, 1);
        sql.run("COMMIT");
    };

    for (kind, name) in [("store", ""), ("collection", "notes")] {
        let mut write = Task::new(notes(&db).put("a", &kind.into()));
        while_holding(kind, name, &mut || assert!(write.poll().is_pending()));
        write.finish().unwrap();
        assert_eq!(note(&db, "a").unwrap(), kind);
    }
    let mut grant = Task::new(db.locks().exclusive("a"));
    while_holding("leases", "", &mut || assert!(grant.poll().is_pending()));
    drop(grant.finish().unwrap());
}
