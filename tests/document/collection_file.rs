//! One collection, from JSON Lines or from an array inside a file.

use std::sync::Barrier;
use std::thread;

use leasehold::document::CollectionFile;
use leasehold::{Code, Collection, Database};
use serde_json::{Value, json};

use crate::samples::{ISSUES, MANNERS, MEMORY, TASKS};
use crate::support::{Place, code, on_every_backend};

on_every_backend!(
    each_kind_of_file_imports_merges_and_exports_with_nothing_else_changed,
    of_many_who_import_at_once_one_does_and_none_does_again,
);

fn records(db: &Database, name: &str) -> Collection<Value> {
    db.collection(name)
}

fn each_kind_of_file_imports_merges_and_exports_with_nothing_else_changed(place: Place) {
    let db = place.open();
    let tasks: fn(&str) -> _ = |name| CollectionFile::array(name, "/master/tasks");
    let issues: fn(&str) -> _ = |name| CollectionFile::json_lines(name);
    let memory: fn(&str) -> _ = |name| {
        CollectionFile::json_lines(name).id_field("name").id_fields(["from", "to", "relationType"])
    };
    // Each has the ids that it gives, and two fields of the first record with what they hold.
    let kinds = [
        (tasks, TASKS, &["10", "2"][..], [("status", "done"), ("priority", "low")]),
        (
            issues,
            ISSUES,
            &["bd-9", "bd-10", "bd-1"],
            [("status", "open"), ("title", r"Escape \u003cb\u003e")],
        ),
        (
            memory,
            MEMORY,
            &["Ada", "Bob", r#"["Ada","Bob","knows"]"#],
            [("type", "entity"), ("entityType", "person")],
        ),
    ];
    for (kind, (describe, clean, ids, fields)) in kinds.into_iter().enumerate() {
        for (number, manner) in MANNERS.into_iter().enumerate() {
            let (name, file) = (format!("{kind}-{number}"), manner(clean));
            let (layout, records) = (describe(&name), records(&db, &name));
            assert_eq!(layout.import(&db, &file).wait().unwrap(), Some(ids.len() as u64));
            assert!(ids.iter().all(|id| records.get(id).wait().unwrap().is_some()), "{name}");
            assert_eq!(layout.export(&db, &file).wait().unwrap(), file);
            assert_eq!(layout.export(&db, clean).wait().unwrap(), clean);

            let (read, mut expected) = (records.get(ids[0]).wait().unwrap().unwrap(), file.clone());
            for (field, old) in fields {
                let mut edited = read.value.clone();
                edited[field] = "new".into();
                records.merge(&read, &edited).wait().unwrap();
                expected = expected.replacen(&format!("\"{old}\""), "\"new\"", 1);
            }
            assert_eq!(layout.export(&db, &file).wait().unwrap(), expected);
        }
    }
}

fn of_many_who_import_at_once_one_does_and_none_does_again(place: Place) {
    let (layout, start) = (CollectionFile::json_lines("issues"), Barrier::new(4));
    let import = |db: Database| {
        start.wait();
        layout.import(&db, ISSUES).wait().unwrap()
    };
    let mut counts = thread::scope(|scope| {
        let dbs = [(); 4].map(|()| place.open());
        dbs.map(|db| scope.spawn(|| import(db))).map(|thread| thread.join().unwrap())
    });
    counts.sort();
    assert_eq!(counts, [None, None, None, Some(3)]);

    let db = place.open();
    for id in ["bd-1", "bd-9", "bd-10"] {
        records(&db, "issues").delete(id).wait().unwrap();
    }
    assert_eq!(layout.import(&db, ISSUES).wait().unwrap(), None);
    assert_eq!(layout.export(&db, ISSUES).wait().unwrap(), "");
}

#[test]
fn a_bad_line_is_named_by_its_number_and_nothing_is_imported() {
    let bad_lines = [
        (r#"{"id":"x","title":"cut"#, Code::Corrupt, "line 4 column"),
        ("=======", Code::Corrupt, "line 4 column 1: it has the conflict markers"),
        (r#"{"title":"x"}"#, Code::InvalidInput, r#"line 4: it has no string or number as "id""#),
        ("7", Code::InvalidInput, "line 4: it has no"),
        (r#"{"id":""}"#, Code::InvalidInput, "line 4"),
        (r#"{"id":"bd-10"}"#, Code::InvalidInput, r#"line 4: line 2 has the id "bd-10" too"#),
        (r#"{"id":"x","n":1e999}"#, Code::InvalidInput, "line 4: the number"),
    ];
    let (db, layout) = (Database::memory(), CollectionFile::json_lines("issues"));
    for (line, code, cause) in bad_lines {
        let file = format!("{ISSUES}{line}\n{{\"id\":\"last\"}}\n");
        // The others have blank lines, which count too.
        for manner in [0, 1, 2, 4].map(|manner| MANNERS[manner]) {
            let error = layout.import(&db, manner(&file)).wait().unwrap_err();
            assert!(error.code() == code && error.to_string().contains(cause), "{error}");
        }
        let error = layout.import(&db, MANNERS[3](&file)).wait().unwrap_err();
        assert!(error.to_string().contains("line 8"), "{error}");
    }
    assert_eq!(records(&db, "issues").len().wait().unwrap(), 0);

    records(&db, "issues").insert("bd-1", &json!({})).wait().unwrap();
    assert_eq!(code(layout.import(&db, ISSUES).wait()), Code::AlreadyExists);
    records(&db, "issues").delete("bd-1").wait().unwrap();
    assert_eq!(layout.import(&db, ISSUES).wait().unwrap(), Some(3));
}

#[test]
fn a_pointer_that_leads_to_no_array_says_what_is_there() {
    let db = Database::memory();
    let refusals = [
        ("/tasks", Code::NotFound, r#"the object has "master", "feature/x""#),
        ("/master", Code::InvalidInput, r#"the object has "tasks", "metadata""#),
        ("master/tasks", Code::InvalidInput, "not a JSON pointer"),
        ("/master~/tasks", Code::InvalidInput, "a tilde"),
        ("/master/tasks/01/dependencies", Code::NotFound, r#""01" is missing"#),
        ("/master/tasks/1/dependencies", Code::InvalidInput, "item 1 (line 19)"),
    ];
    for (pointer, code, cause) in refusals {
        let error = CollectionFile::array("tasks", pointer).import(&db, TASKS).wait().unwrap_err();
        assert!(error.code() == code && error.to_string().contains(cause), "{error}");
    }
    let empty = CollectionFile::array("tasks", "/feature~1x/tasks").import(&db, TASKS);
    assert_eq!(empty.wait().unwrap(), Some(0));
}

#[test]
fn an_export_without_a_file_makes_one_and_loses_no_id() {
    let db = Database::memory();
    records(&db, "notes").insert("n1", &json!({ "text": "Hi" })).wait().unwrap();
    let lines = CollectionFile::json_lines("notes").id_field("key");
    assert_eq!(lines.export(&db, "").wait().unwrap(), "{\"key\":\"n1\",\"text\":\"Hi\"}\n");
    let nested = CollectionFile::array("notes", "/a/b").export(&db, "").wait().unwrap();
    assert_eq!(nested, format!("{:#}\n", json!({ "a": { "b": [{ "id": "n1", "text": "Hi" }] } })));

    records(&db, "notes").insert("n2", &json!({ "key": "other" })).wait().unwrap();
    assert_eq!(code(lines.export(&db, "").wait()), Code::InvalidInput);
}
