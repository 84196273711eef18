//! `import` and `export`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Site, column, on_both};
use crate::support::secs;

on_both!(
    an_export_is_imported_with_its_schema_numbers_and_its_expiry,
    an_export_has_each_record_once_while_servers_write,
);

const LINES: &str = "{\"id\":\"a\",\"value\":{\"z\":1.0,\"é\":2}}\n{\"id\":\"b\",\"value\":null}\n";

fn an_export_is_imported_with_its_schema_numbers_and_its_expiry(site: Site) {
    site.feed(&["import", "tasks"], LINES).ok();
    let tasks = site.open().collection::<u8>("tasks").schema(3, |_, _| Ok(()));
    tasks.put("c", &7).expires_in(secs(86_400)).wait().unwrap();
    assert_eq!(site.run(&["export", "tasks", "out", "--json"]).json(), [json!({ "records": 3 })]);
    let exported = fs::read_to_string(site.path("out")).unwrap();
    assert_eq!(site.run(&["export", "tasks"]).ok(), exported);
    site.run(&["export", "tasks", "out"]).fails(1, "never overwritten");
    site.run(&["export", "taks"]).fails(1, "not_found");

    assert_eq!(site.run(&["import", "copy", "out"]).stderr, "leasehold: imported 3 records\n");
    let copy = site.run(&["export", "copy"]).ok();
    let [(old, old_expiry), (new, new_expiry)] = [&exported, &copy].map(|text| {
        let (records, expiry) = text.split_once(r#","expires_at_ms":"#).unwrap();
        (records, expiry.trim_end().trim_end_matches('}').parse::<u64>().unwrap())
    });
    assert!(old == new && new.ends_with(r#""schema":3"#), "{copy}");
    assert!(old_expiry.abs_diff(new_expiry) < 60_000);
}

fn an_export_has_each_record_once_while_servers_write(site: Site) {
    let exported = site.while_servers_write(|| site.run(&["export", "accounts"]).json());
    let mut ids = Vec::from_iter((0..20).map(|id| id.to_string()));
    ids.sort();
    assert_eq!(json!(column(&exported, "id")), json!(ids));
}

#[test]
fn a_file_is_read_alike_however_it_was_saved() {
    let site = Site::new();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{LINES}").encode_utf16().flat_map(bytes))
    };
    let variants = [
        LINES.into(),
        LINES.replace('\n', "\r\n").into_bytes(),
        LINES.replace('\n', " \n\t\n\n").into_bytes(),
        LINES.replace("{\"id", "\u{feff}{ \"id").into_bytes(),
        LINES.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    let expected = r#"{"id":"a","version":1,"value":{"z":1.0,"é":2}}
{"id":"b","version":2,"value":null}
"#;
    for (n, variant) in variants.iter().enumerate() {
        site.feed(&["import", &n.to_string()], variant).ok();
        assert_eq!(site.run(&["export", &n.to_string()]).ok(), expected, "variant {n}");
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_imported_or_created() {
    let site = Site::new();
    let deep = format!(r#"{{"id":"c","value":{}{}}}"#, "[".repeat(110), "]".repeat(110));
    let cases: [(&[u8], _); _] = [
        (br#"{"id":"c","value":"#, "one whole object on each line"),
        (br#"{"id":"c","value":1,}"#, r#"column 21, in `,"value":1,}`"#),
        (br#"{"id":"c","value":NaN}"#, ":NaN}`"),
        (br#"[{"id":"c","value":1}]"#, "not an object"),
        (br#"["c",1]"#, "not an object"),
        (br#"{"id":"c"}"#, "missing field `value`"),
        (br#"{"id":"c","value":1,"title":"lost"}"#, "--id-field"),
        (br#"{"id":1.5,"value":1}"#, "neither a string nor a whole number"),
        (br#"{"id":"","value":1}"#, "cannot be empty"),
        (br#"{"id":"a","value":1}"#, "on line 1 too"),
        (br#"{"id":"c","value":1e999}"#, "invalid_input"),
        (b"{\"id\":\"caf\xe9\",\"value\":1}", "not UTF-8"),
        (b"{\"id\":\"c\",\"value\":1}\r{\"id\":\"d\",\"value\":1}", "CR alone"),
        (deep.as_bytes(), "levels of nesting"),
    ];
    for (line, words) in cases {
        let message = site.feed(&["import", "tasks"], [LINES.as_bytes(), line].concat());
        let message = message.fails(1, words);
        assert!(
            message.contains("line 3: ") && message.ends_with("nothing was imported\n"),
            "{message}"
        );
    }
    site.run(&["status"]).fails(1, "not_found");
}

#[test]
fn plain_lines_take_their_ids_from_a_field() {
    let site = Site::new();
    let lines = "{\"n\":7,\"x\":1.0}\n{\"x\":2,\"n\":\"b\"}\n";
    site.feed(&["import", "rows", "--id-field", "m"], lines).fails(1, "no field \"m\"");
    site.feed(&["import", "rows", "--id-field", "n"], lines).ok();
    assert_eq!(site.run(&["get", "rows", "7", "--value"]).ok(), "{\"n\":7,\"x\":1.0}\n");
    assert_eq!(column(&site.run(&["export", "rows"]).json(), "id"), ["7", "b"]);
}

#[test]
fn an_import_that_the_database_refuses_says_which_lines_are_in() {
    let site = Site::new();
    let users = site.open().collection::<Value>("users");
    users.index("by_name", ["/name"]).unique().wait().unwrap();
    let line = |id, name| format!("{}\n", json!({ "id": id, "value": { "name": name } }));
    site.feed(&["import", "users"], line(1, 0) + &line(2, 0)).fails(1, "nothing was imported");
    assert_eq!(users.len().wait().unwrap(), 0);

    let lines = String::from_iter((1..=10_005).map(|id| line(id, id))) + &line(0, 1);
    let import = site.feed(&["import", "users", "--wait-ms", "600000"], format!("\n{lines}"));
    import.fails(1, "the 10000 records up to line 10001 are imported, and no later one is");
    assert_eq!(users.len().wait().unwrap(), 10_000);
}

#[test]
fn text_in_an_unmarked_encoding_is_refused_alike_by_put_and_import() {
    let site = Site::new();
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let cases = [
        (utf16(r#"{"id":"a","value":1}"#), "byte-order mark"),
        (utf16(r#"{"id":"é","value":1}"#), "byte-order mark"),
        (b"\"caf\xe9\"".into(), "not UTF-8"),
    ];
    for (bytes, words) in cases {
        for arguments in [&["import", "tasks"][..], &["put", "tasks", "t1", "-"]] {
            assert!(site.feed(arguments, &bytes).fails(1, words).contains("invalid_input"));
        }
    }
}

#[test]
fn a_file_in_place_of_the_collection_is_refused_unless_stdin_is_named() {
    let site = Site::new();
    fs::write(site.path("tasks.jsonl"), LINES).unwrap();
    site.feed(&["import", "tasks.jsonl"], LINES).fails(2, "name the collection first");
    site.run(&["status"]).fails(1, "not_found");
    site.feed(&["import", "tasks.jsonl", "-"], LINES).ok();
}
