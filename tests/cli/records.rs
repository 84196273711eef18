//! `list`, `get`, `put`, `delete` and `watch`.

use leasehold::Version;
use serde_json::{Value, json};

use crate::harness::{Site, cells, column, on_both};

on_both!(
    a_value_keeps_its_numbers_and_the_order_of_its_keys,
    indexes_and_the_feed_see_a_put_and_a_delete,
    a_guarded_record_waits_for_its_holder,
    a_record_keeps_its_schema_number_and_a_new_one_has_to_state_it,
    a_watch_follows_changes_from_now_or_from_a_version,
);

fn a_value_keeps_its_numbers_and_the_order_of_its_keys(site: Site) {
    let value = r#"{"z":1.50,"a":[123456789012345678901234567890,1E+2,-0.0],"é":"two  spaces"}"#;
    let spaced = value.replace(':', " :\n ");
    let record = format!("{{\"id\":\"t1\",\"version\":1,\"value\":{value}}}\n");
    assert_eq!(site.feed(&["put", "tasks", "t1", "-", "--json"], spaced).ok(), record);
    for arguments in [&["get", "tasks", "t1"][..], &["list", "tasks"], &["export", "tasks"]] {
        assert_eq!(site.run(&[arguments, &["--json"]].concat()).ok(), record);
    }
    let table = format!("ID  VERSION  VALUE\nt1  1        {value}\n");
    assert_eq!(site.run(&["list", "tasks"]).ok(), table);
    assert_eq!(site.run(&["get", "tasks", "t1", "--value"]).ok(), format!("{value}\n"));
    assert_eq!(site.run(&["put", "tasks", "t2", "-1", "--json"]).json()[0]["value"], -1);
}

fn indexes_and_the_feed_see_a_put_and_a_delete(site: Site) {
    let tasks = site.open().collection::<Value>("tasks");
    let by_name = tasks.index("by_name", ["/name"]).unique().wait().unwrap();
    site.run(&["put", "tasks", "t1", r#"{"name":"a"}"#, "--if-version", "0"]).ok();
    assert_eq!(by_name.count("a").wait().unwrap(), 1);
    site.run(&["put", "tasks", "t2", r#"{"name":"a"}"#]).fails(1, "already_exists");
    site.run(&["put", "tasks", "t1", "{}", "--if-version", "0"]).fails(1, "is at version 1");
    site.run(&["delete", "tasks", "t1", "--if-version", "2"]).fails(1, "is at version 1");

    let deleted = site.run(&["delete", "tasks", "t1", "--json"]).json();
    assert_eq!(deleted, [json!({ "id": "t1", "deleted": true })]);
    assert_eq!(by_name.count("a").wait().unwrap(), 0);
    let changes = tasks.changes(Version::new(1)).wait().unwrap().changes;
    assert_eq!(json!(changes), json!([{ "deleted": { "id": "t1", "version": 2 } }]));
    site.run(&["delete", "tasks", "t1"]).fails(1, "no record \"t1\"");
}

#[test]
fn a_listing_goes_by_a_prefix_or_by_an_index_that_a_server_has_declared() {
    let site = Site::new();
    let tasks = site.open().collection::<Value>("tasks");
    tasks.index("by_status", ["/status", "/rank"]).wait().unwrap();
    for (id, status, rank) in [("a1", "todo", 2), ("a2", "7", 1), ("b1", "todo", -1)] {
        tasks.put(id, &json!({ "status": status, "rank": rank })).wait().unwrap();
    }
    let ids = |options: &str| {
        let arguments = ["list", "tasks"].into_iter().chain(options.split(' '));
        let table = site.run(&Vec::from_iter(arguments)).ok();
        Vec::from_iter(cells(&table)[1..].iter().map(|row| row[0])).join(" ")
    };
    assert_eq!(ids("--prefix a"), "a1 a2");
    assert_eq!(ids("--reverse --limit 2"), "b1 a2");
    assert_eq!(ids("--index by_status"), "a2 b1 a1");
    assert_eq!(ids("--index by_status --equals todo --reverse"), "a1 b1");
    assert_eq!(ids("--index by_status --equals todo --equals -1"), "b1");
    assert_eq!(ids("--index by_status --equals \"7\""), "a2");
    assert_eq!(ids("--index by_status --equals 7"), "");
    site.run(&["list", "tasks", "--index", "status"]).fails(1, "it has \"by_status\"");
    assert!(site.run(&["list", "taks"]).stderr.contains("nothing has ever been written"));
}

#[test]
fn stored_text_cannot_drive_the_terminal_in_any_form_of_output() {
    let (site, text) = (Site::new(), "a\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2028}\n");
    let db = site.open();
    db.collection::<String>(text).put(text, &text.into()).wait().unwrap();
    db.queue::<String, ()>(text).push(&text.into()).id(text).wait().unwrap();
    let cases: [&[&str]; _] = [
        &["status"],
        &["list", text],
        &["get", text, text],
        &["export", text],
        &["jobs", text],
        &["jobs", text, "cancel", text],
    ];
    for arguments in cases.iter().flat_map(|it| [it.to_vec(), [it, &["--json"][..]].concat()]) {
        let output = site.run(&arguments);
        let printed = output.stderr.clone() + &output.ok();
        let is_plain = |char: char| char == '\n' || (' '..='~').contains(&char);
        assert!(printed.contains("[2J") && printed.chars().all(is_plain), "{printed:?}");
    }
    assert_eq!(site.run(&["list", text, "--json"]).json()[0]["value"], text);
}

fn a_guarded_record_waits_for_its_holder(site: Site) {
    let db = site.open();
    let tasks = db.collection::<u8>("tasks").guarded_by("tasks").wait().unwrap();
    tasks.put("t1", &1).wait().unwrap();
    let lease = db.locks().exclusive("tasks/t1").owner("ada").wait().unwrap();
    let put = site.start(&["put", "tasks", "t1", "2"]);
    crate::support::eventually("it queues", || !db.locks().waiters().wait().unwrap().is_empty());
    assert_eq!(tasks.get("t1").wait().unwrap().unwrap().value, 1);
    site.run(&["delete", "tasks", "t1", "--wait-ms", "3000"]).fails(75, "busy");
    drop(lease);
    assert_eq!(put.rest().len(), 2);
    assert_eq!(tasks.get("t1").wait().unwrap().unwrap().value, 2);
}

fn a_record_keeps_its_schema_number_and_a_new_one_has_to_state_it(site: Site) {
    let upgrade = |_, value: &mut Value| {
        *value = json!("upgraded");
        Ok(())
    };
    let tasks = site.open().collection::<Value>("tasks").schema(2, upgrade);
    tasks.put("t1", &json!(1)).wait().unwrap();
    assert_eq!(site.run(&["get", "tasks", "t1", "--json"]).json()[0]["schema"], 2);

    site.run(&["put", "tasks", "t1", "2"]).ok();
    site.run(&["put", "tasks", "t2", "3"]).fails(1, "--schema");
    site.feed(&["import", "tasks"], r#"{"id":"t2","value":3}"#).fails(1, "--schema");
    site.run(&["put", "tasks", "t2", "3", "--schema", "2"]).ok();
    site.feed(&["import", "tasks", "--schema", "1"], r#"{"id":"t3","value":4}"#).ok();
    let values = tasks.stream().blocking().map(|record| record.unwrap().value);
    assert_eq!(Value::from_iter(values), json!([2, 3, "upgraded"]));
    site.run(&["delete", "tasks", "t1"]).ok();
}

fn a_watch_follows_changes_from_now_or_from_a_version(site: Site) {
    let tasks = site.open().collection::<u8>("tasks");
    tasks.put("old", &0).wait().unwrap();
    let from_now = site.start(&["watch", "tasks", "--json"]);
    assert_eq!(from_now.message(), "leasehold: watching \"tasks\" from version 1");
    let from_start = site.start(&["watch", "tasks", "--since", "0"]);
    from_start.line();
    assert_eq!(cells(&from_start.line()), [["saved", "old", "1", "0"]]);

    tasks.put("t1", &1).wait().unwrap();
    assert_eq!(from_now.line(), r#"{"event":"saved","id":"t1","version":2,"value":1}"#);
    tasks.delete("t1").wait().unwrap();
    assert_eq!(from_now.line(), r#"{"event":"deleted","id":"t1","version":3}"#);
    site.run(&["watch", "tasks", "--since", "9"]).fails(1, "only at version 3");
}

#[test]
fn a_listing_of_many_pages_has_each_record_once_and_one_header() {
    let site = Site::new();
    let ids = Vec::from_iter((0..2500).map(|id| format!("{id:04}")));
    let lines = ids.iter().map(|id| format!("{}\n", json!({ "id": id, "value": 0 })));
    site.feed(&["import", "tasks"], String::from_iter(lines)).ok();
    assert_eq!(json!(column(&site.run(&["list", "tasks", "--json"]).json(), "id")), json!(ids));
    let table = site.run(&["list", "tasks"]).ok();
    assert_eq!(Vec::from_iter(cells(&table)[1..].iter().map(|row| row[0])), ids);
}

#[test]
fn a_watch_warns_of_a_collection_that_was_never_written() {
    let site = Site::new();
    site.open();
    let watch = site.start(&["watch", "taks"]);
    assert_eq!(watch.message(), "leasehold: nothing has ever been written to \"taks\"");
}

#[test]
fn a_put_warns_of_a_whole_record_in_place_of_its_value() {
    let site = Site::new();
    site.run(&["put", "tasks", "t1", r#"{"id":"t1"}"#, "--expires-in-ms", "9000000"]).ok();
    let copy = |form| {
        let printed = site.run(&["get", "tasks", "t1", form]).ok();
        site.feed(&["put", "tasks", "t2", "-"], printed).stderr
    };
    assert!(copy("--json").contains("`get --value`"));
    assert_eq!(copy("--value"), "");
}

#[test]
fn a_put_prints_the_record_as_a_get_does() {
    let site = Site::new();
    let put = ["put", "tasks", "t1", "1", "--schema", "2", "--expires-in-ms", "9000000", "--json"];
    let printed = site.run(&put).json();
    assert!(printed[0]["schema"] == 2 && printed[0]["expires_at_ms"].is_u64(), "{printed:?}");
    assert_eq!(site.run(&["get", "tasks", "t1", "--json"]).json(), printed);
}
