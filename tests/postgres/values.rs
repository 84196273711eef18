//! What PostgreSQL's types, indexes and limits could refuse or change.

use std::time::Duration;

use leasehold::{Code, Version};
use serde_json::{Value, json};

use crate::support::postgres::Schema;
use crate::support::{code, ms};
use crate::{note, notes, open};

/// Text that the server cannot compress into an index entry.
fn noise(bytes: usize) -> String {
    (0..bytes / 16).map(|_| format!("{:016x}", getrandom::u64().unwrap())).collect()
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn nul_numbers_and_the_longest_names_come_back_as_they_went() {
    let schema = Schema::new();
    let (db, other) = (open(&schema.url()), open(&schema.url()));
    let value = json!({ "nul\0": "a\0b", "big": u64::MAX, "float": 1e300, "whole": 1.0 });
    for (name, id) in [("c\0".to_owned(), "a\0b".to_owned()), (noise(1024), noise(1024))] {
        db.collection(&name).put(&id, &value).retry_key("\0").wait().unwrap();
        let page = other.collection::<Value>(&name).list().wait().unwrap();
        assert_eq!((&page.records[0].id, &page.records[0].value), (&id, &value));
    }

    let key = noise(4096);
    let _lease = db.locks().exclusive(&key).owner("a\0b").wait().unwrap();
    let busy = other.locks().exclusive(&key).timeout(Duration::ZERO).wait().unwrap_err();
    assert_eq!(busy.report().holders[0].owner.as_deref(), Some("a\0b"));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_batch_can_span_more_collections_than_the_server_has_locks() {
    let db = open(&Schema::new().url());
    let counts: Vec<_> = (0..30_000).map(|n| db.collection::<u32>(n.to_string())).collect();
    let batch = counts.iter().fold(db.batch(), |batch, counts| batch.put(counts, "a", &1));
    assert_eq!(batch.wait().unwrap().len(), counts.len());
    assert_eq!(counts[29_999].len().wait().unwrap(), 1);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_scan_goes_on_past_one_calls_rows_and_bytes() {
    let db = open(&Schema::new().url());
    let value = |n: usize| "x".repeat(if (1_500..1_504).contains(&n) { 6 << 20 } else { 1 });
    let ids: Vec<_> = (0..10_000).map(|n| format!("{n:04}")).collect();
    let put = |batch: leasehold::store::Batch, n: usize| batch.put(&notes(&db), &ids[n], &value(n));
    (0..ids.len()).fold(db.batch(), put).wait().unwrap();

    let draft = notes(&db).checkout().wait().unwrap();
    assert!(draft.iter().map(|(id, _)| id).eq(ids.iter().map(String::as_str)));
    let (mut cursor, mut seen) = (Version::ZERO, 0);
    while seen < ids.len() {
        let page = notes(&db).changes(cursor).wait().unwrap();
        (cursor, seen) = (page.cursor, seen + page.changes.len());
        assert_eq!(page.more, seen < ids.len());
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn on_the_system_clock_a_lease_expires_by_the_servers_time() {
    let schema = Schema::new();
    let (db, other) = (open(&schema.url()), open(&schema.url()));
    let lease = db.locks().exclusive("a").ttl(ms(200)).wait().unwrap();
    let _successor = other.locks().exclusive("a").wait().unwrap();
    assert_eq!(code(notes(&db).put("a", &"late".into()).under(&lease).wait()), Code::LeaseLost);
    assert_eq!(note(&other, "a"), None);

    let left = "SELECT due / 1e9 - extract(epoch FROM now()) FROM leasehold_requests";
    let left: f64 = schema.sql().run(left)[0].parse().unwrap();
    assert!(0.0 < left && left <= 30.0, "{left}");
}
