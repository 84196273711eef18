//! Import and export of a JSON document, on every backend.
#![cfg(all(feature = "files", not(leasehold_loom)))]

#[path = "../support/samples.rs"]
mod samples;
#[path = "../support/mod.rs"]
mod support;

mod collection_file;

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use leasehold::document::{Export, Imported, export, import, members};
use leasehold::{Code, Database};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Place, Spawner, code, on_every_backend, on_every_executor, seeded};

on_every_backend!(
    every_token_survives_in_its_order,
    what_cannot_be_kept_is_refused_with_nothing_written,
    a_taken_id_undoes_the_whole_import,
    of_many_who_import_at_once_one_does,
    an_export_shows_later_changes,
    an_export_sees_one_state,
);
on_every_executor!(both_directions_can_be_awaited);

/// No string in these tests holds whitespace.
fn tokens(json: &str) -> String {
    json.split_whitespace().collect()
}

fn exported(db: &Database) -> String {
    tokens(&export(db).wait().unwrap())
}

fn every_token_survives_in_its_order(place: Place) {
    let json = r#"{
        "zebra": 1.50,
        "tasks": [
            {"z": 1e300, "id": 10, "a": -0.0, "a": 123456789012345678901234567890},
            {"id": 9, "text": "\u00e9é\/\ud83d\ude00", "nested": [{"id": 1}, {"id": 1}]},
            {"id": "b/../\u0041"}, {"id": 9.0}, {"id": 18446744073709551616}
        ],
        "empty": [], "tags": ["b", "a", "a"], "rows": [{"x": 1}, {"id": null}],
        "settings": {"z": null, "id": "s", "a": {}}, "nothing": null, "quo\"te": "[]",
        "agents": [{"id": 10}]
    }"#;
    let db = place.open();
    let Imported { collections, members, .. } = import(&db, json).wait().unwrap();
    assert_eq!(json!(collections), json!({"agents": 1, "empty": 0, "tasks": 5}));
    assert_eq!(members, ["zebra", "tags", "rows", "settings", "nothing", "quo\"te"]);
    assert_eq!(exported(&place.open()), tokens(json));
    for id in ["b/../A", "9.0", "18446744073709551616"] {
        assert!(db.collection::<Value>("tasks").get(id).wait().unwrap().is_some(), "{id}");
    }
}

fn what_cannot_be_kept_is_refused_with_nothing_written(place: Place) {
    let db = place.open();
    let deep = format!(r#""t": [{{"id": 1, "v": {}{}}}]"#, "[".repeat(9999), "]".repeat(9999));
    let long_id = format!(r#""t": [{{"id": "{}"}}]"#, "x".repeat(1025));
    let refusals = [
        (r#""t": [{"id": 1}, {"id": 2}, {"id": 1}]"#, Code::InvalidInput, r#""t"[2]: "t"[0] has"#),
        (r#""t": [{"id": 1}, {"id": "1"}]"#, Code::InvalidInput, r#"the id "1" too"#),
        (r#""t": [{"id": "a"}, {"id": "\u0061"}]"#, Code::InvalidInput, r#"the id "a" too"#),
        (r#""t": [{"name": 1}, {"id": 2}]"#, Code::InvalidInput, r#""t"[0]: it has no"#),
        (r#""t": [{"id": 1}, {"id": null}]"#, Code::InvalidInput, r#""t"[1]: it has no"#),
        (r#""t": [{"id": 1}, 2]"#, Code::InvalidInput, r#""t"[1]: it has no"#),
        (r#""t": [{"id": ""}]"#, Code::InvalidInput, "empty"),
        (r#""": 1"#, Code::InvalidInput, "empty"),
        (r#""\u0067ood": 1"#, Code::InvalidInput, "two of that name"),
        (r#""\ud800": 1"#, Code::InvalidInput, "surrogate"),
        (r#""t": [{"id": 1, "v": "\ud83d"}]"#, Code::InvalidInput, r#""t"[0]: the string"#),
        (r#""t": [{"id": "\ud83d"}]"#, Code::InvalidInput, "surrogate"),
        (r#""n": [1e999]"#, Code::InvalidInput, r#""n": the number "1e999""#),
        (r#""leasehold-document-1": []"#, Code::InvalidInput, "reserved"),
        (&deep, Code::LimitExceeded, r#""t"[0]"#),
        (&long_id, Code::LimitExceeded, r#""t"[0]"#),
        ("\n\"t\": [,]", Code::Corrupt, "line 2 column 7"),
        ("\"t\": [1,\n]", Code::Corrupt, "line 2 column 1: trailing comma"),
        (r#""t": 1,"#, Code::Corrupt, "trailing comma"),
    ];
    for (member, code, why) in refusals {
        let error = import(&db, format!(r#"{{"good": [{{"id": 1}}], {member}}}"#)).wait();
        let error = error.unwrap_err();
        assert!(error.code() == code && error.to_string().contains(why), "{why}: {error}");
    }
    assert_eq!(code(import(&db, r#"[{"id": 1}]"#).wait()), Code::InvalidInput);
    let error = import(&db, "").wait().unwrap_err();
    assert!(error.code() == Code::Corrupt && error.to_string().contains("it is empty"));
    let error = import(&db, b"{\n\"caf\xe9\": 1}").wait().unwrap_err();
    assert!(error.code() == Code::Corrupt && error.to_string().contains("line 2 column 5"));
    assert_eq!(tokens(&export(&db).collection("good").wait().unwrap()), r#"{"good":[]}"#);
}

#[test]
fn a_value_past_the_record_limit_is_refused() {
    let json = format!(r#"{{"notes": "{}"}}"#, "x".repeat(16 << 20));
    assert_eq!(code(import(&Database::memory(), json).wait()), Code::LimitExceeded);
}

fn a_taken_id_undoes_the_whole_import(place: Place) {
    let db = place.open();
    db.collection("b").insert("2", &json!({"mine": true})).wait().unwrap();
    let json = r#"{"a": [{"id": 1}], "n": 1, "b": [{"id": 1}, {"id": 2}]}"#;
    assert_eq!(code(import(&db, json).wait()), Code::AlreadyExists);
    let left = export(&db).collection("a").collection("b").collection("a").wait().unwrap();
    assert_eq!(tokens(&left), r#"{"a":[],"b":[{"id":"2","mine":true}]}"#);
}

fn of_many_who_import_at_once_one_does(place: Place) {
    let (json, start) = (r#"{"tasks":[{"id":2},{"id":1}]}"#, Barrier::new(4));
    let attempt = |db| {
        start.wait();
        import(&db, json).wait().err().map(|error| error.code())
    };
    let mut refusals = thread::scope(|scope| {
        let handles = [(); 4].map(|()| place.open());
        handles.map(|db| scope.spawn(|| attempt(db))).map(|thread| thread.join().unwrap()).to_vec()
    });
    refusals.retain(Option::is_some);
    assert_eq!(refusals, [Some(Code::AlreadyExists); 3]);

    let db = place.open();
    assert_eq!(exported(&db), json);
    let tasks = db.collection::<Value>("tasks");
    db.batch().delete(&tasks, "1").delete(&tasks, "2").wait().unwrap();
    assert_eq!(code(import(&db, json).wait()), Code::AlreadyExists);
    assert_eq!(exported(&db), r#"{"tasks":[]}"#);
}

fn an_export_shows_later_changes(place: Place) {
    #[derive(Serialize, Deserialize)]
    struct Task {
        votes: u32,
    }
    let db = place.open();
    let json = r#"{"next":4,"tasks":[{"cost":1.50,"id":3,"votes":0},{"id":2,"votes":0},{"id":1}]}"#;
    import(&db, json).wait().unwrap();
    let tasks = db.collection::<Task>("tasks");
    tasks.insert("0", &Task { votes: 7 }).wait().unwrap();
    tasks.update("3", |task| task.votes += 1).wait().unwrap();
    tasks.delete("2").wait().unwrap();
    db.collection("tasks").insert("\"", &json!({})).wait().unwrap();
    members::<u32>(&db).update("next", |next| *next += 1).wait().unwrap();
    let tasks = r#"[{"cost":1.50,"id":3,"votes":1},{"id":1},{"id":"0","votes":7},{"id":"\""}]"#;
    assert_eq!(exported(&db), format!(r#"{{"next":5,"tasks":{tasks}}}"#));
}

fn an_export_sees_one_state(place: Place) {
    let (db, writer) = (place.open(), place.open());
    import(&db, r#"{"a": [{"id": 1}], "b": []}"#).wait().unwrap();
    let mover = thread::spawn(move || {
        let [a, b] = ["a", "b"].map(|name| writer.collection(name));
        for (from, to) in [(&a, &b), (&b, &a)].into_iter().cycle().take(200) {
            writer.batch().delete(from, "1").insert(to, "1", &json!({"id": 1})).wait().unwrap();
        }
    });
    while !mover.is_finished() {
        assert_eq!(exported(&db).matches("id").count(), 1);
        thread::yield_now();
    }
    mover.join().unwrap();
}

#[test]
fn an_export_that_would_lose_something_is_refused() {
    for (value, why) in [
        (json!(7), "not an object"),
        (json!({"id": 2}), "another id"),
        (json!({"id": null}), "another id"),
    ] {
        let db = Database::memory();
        db.collection("t").insert("1", &value).wait().unwrap();
        let error = export(&db).collection("t").wait().unwrap_err();
        assert!(error.code() == Code::InvalidInput && error.to_string().contains(why), "{error}");
    }
    let db = Database::memory();
    assert_eq!(code(export(&db).collection("").wait()), Code::InvalidInput);
    import(&db, r#"{"t": 1}"#).wait().unwrap();
    db.collection("t").insert("1", &json!({})).wait().unwrap();
    assert!(export(&db).wait().unwrap_err().to_string().contains("both a collection and a member"));
}

#[test]
fn a_file_as_an_editor_saves_it_imports_like_a_clean_one() {
    let saved = "\u{feff}{\r\n\t\"é\": [\r\n\t\t{ \"id\": 1 }\r\n\t]\r\n}";
    let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.as_bytes(), &utf16] {
        let db = Database::memory();
        import(&db, bytes).wait().unwrap();
        assert_eq!(export(&db).wait().unwrap(), "{\n  \"é\": [\n    {\"id\":1}\n  ]\n}\n");
    }
}

#[test]
fn both_directions_stop_at_the_deadline() {
    // Each would be refused for its last item, if it got that far.
    let items: String = (0..2000).map(|id| format!(r#"{{"id":{id}}},"#)).collect();
    let (db, instant) = (Database::memory(), Duration::from_nanos(1));
    let late = import(&db, format!(r#"{{"t":[{items}{{}}]}}"#)).timeout(instant).wait();
    let imported = code(late);

    import(&db, format!(r#"{{"t":[{items}{{"id":"z"}}]}}"#)).wait().unwrap();
    db.collection("t").put("z", &7).wait().unwrap();
    assert_eq!([imported, code(export(&db).timeout(instant).wait())], [Code::TimedOut; 2]);
}

async fn both_directions_can_be_awaited(spawner: Spawner) {
    let (db, json) = (Database::memory(), r#"{"tasks":[{"id":1}]}"#);
    spawner.spawn(import(&db, json).into_future()).await.unwrap();
    let request: Export = export(&db);
    assert_eq!(tokens(&spawner.spawn(async { request.await }).await.unwrap()), json);
}

/// Compact documents from so few names and ids that they often collide.
fn documents() -> impl Strategy<Value = String> {
    fn object<S: Strategy<Value = String>>(
        keys: &'static str,
        value: S,
    ) -> impl Strategy<Value = String> {
        let member = (keys, value).prop_map(|(key, value)| format!("\"{key}\":{value}"));
        prop::collection::vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",")))
    }
    let scalar = r#"[1-9](\.0|e2)?|"[1-3a]?"|null"#;
    let with_id = (scalar, scalar).prop_map(|(id, v)| format!(r#"{{"v":{v},"id":{id}}}"#));
    let item = prop_oneof![8 => with_id, 1 => object("id|[ab]", scalar), 1 => scalar];
    let array =
        prop::collection::vec(item, 0..4).prop_map(|items| format!("[{}]", items.join(",")));
    object("[a-h]", prop_oneof![3 => array, 1 => scalar, 1 => object("id|[ab]", scalar)])
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_document_survives_whole_or_is_refused_whole(json in documents()) {
        let db = Database::memory();
        let expected = match import(&db, &json).wait() {
            Ok(_) => &json,
            Err(error) if error.code() == Code::InvalidInput => "{}",
            Err(error) => panic!("{error}"),
        };
        prop_assert_eq!(exported(&db), expected);
    }
}
