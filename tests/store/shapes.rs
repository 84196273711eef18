//! Records whose shape is older, newer or other than the reader's type.

use leasehold::{Code, Collection, Database, Error};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::{Place, code, on_every_backend};
use crate::{ids, tasks, value};

on_every_backend!(
    an_older_record_is_upgraded_as_it_is_read_and_stored_with_its_next_change,
    an_older_program_can_neither_read_nor_damage_a_newer_record,
    a_failed_upgrade_changes_nothing,
    a_misfit_is_named_with_its_field_and_a_listing_can_skip_it,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Note {
    title: String,
    stars: u32,
}

/// Schema 1 renamed `name`, and schema 2 added `stars`.
fn notes(db: &Database) -> Collection<Note> {
    db.collection("notes").schema(2, |from, note| {
        let fields = note.as_object_mut().ok_or_else(|| Error::other("it is not an object"))?;
        match from {
            0 => fields.remove("name").and_then(|name| fields.insert("title".into(), name)),
            _ => fields.insert("stars".into(), 3.into()),
        };
        Ok(())
    })
}

fn an_older_record_is_upgraded_as_it_is_read_and_stored_with_its_next_change(place: Place) {
    let db = place.open();
    let (old, notes) = (db.collection::<Box<RawValue>>("notes"), notes(&db));
    let text =
        RawValue::from_string(r#"{"z":0.10000000000000000001,"name":"Fix"}"#.into()).unwrap();
    for id in ["updated", "merged", "untouched", "in a transaction"] {
        old.insert(id, &text).retry_key("k").wait().unwrap();
    }
    let upgraded = Note { title: "Fix".into(), stars: 3 };
    assert!(notes.list().wait().unwrap().records.iter().all(|record| record.value == upgraded));
    assert_eq!(notes.insert("merged", &upgraded).retry_key("k").wait().unwrap().value, upgraded);

    notes.update("updated", |_| {}).wait().unwrap();
    let base = notes.get("merged").wait().unwrap().unwrap();
    notes.merge(&base, &Note { stars: 5, ..upgraded.clone() }).wait().unwrap();
    db.transact_blocking(|tx| tx.update(&notes, "in a transaction", |it| it.stars = 4).wait())
        .wait()
        .unwrap();

    let as_stored =
        old.clone().schema(2, |_, _| Err(Error::other("it was not stored as upgraded")));
    for (id, stars) in [("updated", 3), ("merged", 5), ("in a transaction", 4)] {
        let stored = value(&as_stored, id).get().to_owned();
        assert!(stored.contains(r#""z":0.10000000000000000001"#), "{stored}");
        assert_eq!(
            serde_json::from_str::<Value>(&stored).unwrap(),
            json!({ "z": 0.1, "title": "Fix", "stars": stars })
        );
    }
    assert_eq!(value(&old, "untouched").get(), text.get());
}

fn an_older_program_can_neither_read_nor_damage_a_newer_record(place: Place) {
    let db = place.open();
    let old = db.collection::<Value>("notes");
    let base = old.insert("n", &json!({ "name": "Fix" })).wait().unwrap();
    let newer = notes(&place.open()).update("n", |_| {}).wait().unwrap();

    let codes = [
        code(old.get("n").wait()),
        code(old.list().wait()),
        code(old.put("n", &json!({})).wait()),
        code(old.delete("n").wait()),
        code(old.update("n", |_| {}).wait()),
        code(old.merge(&base, &json!({ "name": "Other" })).wait()),
        code(db.transact_blocking(|tx| tx.put(&old, "n", &json!({}))).wait()),
    ];
    assert_eq!(codes, [Code::UnsupportedFormat; 7]);
    assert_eq!(old.list().skip_misfits().wait().unwrap().misfits.len(), 1);
    assert_eq!(notes(&db).get("n").wait().unwrap(), Some(newer));
    notes(&db).delete("n").wait().unwrap();
    old.insert("n", &json!({})).wait().unwrap();
}

fn a_failed_upgrade_changes_nothing(place: Place) {
    let db = place.open();
    let old = db.collection::<u32>("notes");
    old.insert("n", &7).wait().unwrap();
    assert_eq!(code(notes(&db).update("n", |_| {}).wait()), Code::Other);
    assert_eq!(value(&old, "n"), 7);
}

fn a_misfit_is_named_with_its_field_and_a_listing_can_skip_it(place: Place) {
    let db = place.open();
    let base = tasks(&db).insert("b", &crate::task("")).wait().unwrap();
    let misfit = json!({ "title": "", "votes": 0, "comments": ["fine", 7] });
    db.collection("tasks").put("b", &misfit).wait().unwrap();
    for id in ["a", "c"] {
        tasks(&db).insert(id, &crate::task(id)).wait().unwrap();
    }

    let merged = tasks(&db).merge(&base, &crate::task("new")).wait().map(drop);
    for error in [tasks(&db).list().wait().map(drop), merged].map(Result::unwrap_err) {
        let is_named =
            error.to_string().contains(r#""b" does not fit its type in the field "comments[1]""#);
        assert!(error.code() == Code::TypeMismatch && is_named, "{error}");
    }
    let page = tasks(&db).list().skip_misfits().limit(2).wait().unwrap();
    assert_eq!((page.misfits[0].id.as_str(), page.next.as_deref()), ("b", Some("b")));
    assert_eq!(ids(page.records), ["a"]);
    assert!(tasks(&db).stream().blocking().map(|record| record.is_ok()).eq([true, false, true]));
}
