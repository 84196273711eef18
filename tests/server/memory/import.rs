//! The user's file, where the database goes, and `memory export`.

use std::fs;

use serde_json::{Value, json};

use super::{FILE, command, create, entity, file_of, graph, read_graph, relation, serve};
use crate::harness::{Server, Site, complaint_of, stdout_of};

/// As the official server writes it, which can be with one name or relation twice.
const SAMPLE: &str = r#"{"type":"entity","name":"Zoë","entityType":"person","observations":["a\nb"]}
{"type":"entity","name":"","entityType":"","observations":[]}
{"type":"entity","name":"Zoë","entityType":"twin","observations":[]}
{"type":"relation","from":"Zoë","to":"nobody","relationType":"knows"}
{"type":"relation","from":"Zoë","to":"nobody","relationType":"knows"}
"#;

#[track_caller]
fn export(site: &Site) -> String {
    stdout_of(command(site).arg("export"))
}

#[test]
fn a_file_gives_the_same_graph_however_it_was_saved_and_is_left_as_it_is() {
    let utf16 = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        SAMPLE.to_owned(),
        SAMPLE.trim_end().to_owned(),
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        format!("\n{}", SAMPLE.replace('\n', "\n \t\r\n\n")),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let site = Site::new();
        site.write(FILE, &bytes);
        assert_eq!(export(&site), SAMPLE);
        assert_eq!(fs::read(site.path(FILE)).unwrap(), bytes);
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_imported_until_it_is_mended() {
    let site = Site::new();
    let bad_lines: [(&[u8], _); 6] = [
        (br#"{"type":"entity","name":"cut"#, "EOF"),
        (br#"{"type":"entity","name":"a","entityType":"b"}"#, "observations"),
        (br#"{"type":"Entity\u001b[2J"}"#, "unknown variant"),
        (br#"["relation","a","knows","b"]"#, "sequence"),
        (b"<<<<<<< HEAD", "column 1"),
        (b"{\"type\":\"entity\",\"name\":\"Zo\xeb\"}", "not UTF-8"),
    ];
    for (line, cause) in bad_lines {
        site.write(FILE, [file_of(&one("first")).as_bytes(), b"\r\n", line].concat());
        let complaint = complaint_of(&mut command(&site));
        assert!(complaint.contains("line 3 column") && complaint.contains(cause), "{complaint}");
        assert!(!complaint.trim_end().contains(char::is_control), "{complaint:?}");
    }
    site.write(FILE, SAMPLE);
    assert_eq!(export(&site), SAMPLE);
}

#[test]
fn what_was_deleted_does_not_return_when_the_folder_moves_or_the_file_changes() {
    let (site, moved) = (Site::new(), Site::new());
    site.write(FILE, file_of(&one("a")));
    let mut server = serve(&site);
    server.call("delete_entities", json!({ "entityNames": ["a"] })).ok();
    server.close();
    for name in [FILE, "memory.jsonl.db"] {
        fs::rename(site.path(name), moved.path(name)).unwrap();
    }
    assert_eq!(export(&moved), "");

    moved.write(FILE, "not even JSON");
    let mut server = serve(&moved);
    assert!(server.log_line().contains("is not the file that was imported"));
    assert_eq!(read_graph(&mut server), graph(&[], &[]));
}

#[test]
fn a_file_that_comes_after_the_first_use_adds_what_is_new() {
    let site = Site::new();
    site.write(FILE, "\n");
    create(&mut serve(&site), &[entity("a", &[])], &[relation("a", "b")]);
    site.write(FILE, export(&site) + &file_of(&one("b")));
    let expected = graph(&[entity("a", &[]), entity("b", &[])], &[relation("a", "b")]);
    assert_eq!(read_graph(&mut serve(&site)), expected);
}

#[test]
fn the_database_goes_where_it_is_asked_for_or_else_into_the_home_folder() {
    let site = Site::new();
    site.write(FILE, SAMPLE);
    assert_eq!(stdout_of(command(&site).args(["--db", "other.db", "export"])), SAMPLE);
    assert!(!site.path("memory.jsonl.db").exists());

    let unset = || {
        let mut command = command(&site);
        command.env_remove("MEMORY_FILE_PATH");
        command.envs(["HOME", "USERPROFILE"].map(|name| (name, site.path("home"))));
        command
    };
    assert_eq!(stdout_of(unset().args(["export", "--db", "other.db"])), SAMPLE);
    let mut server = Server::start(&mut unset());
    assert_eq!(read_graph(&mut server), graph(&[], &[]));
    assert!(site.path("home/.leasehold/memory.jsonl.db").exists());
}

#[test]
fn a_path_that_would_pass_for_an_empty_memory_is_refused() {
    let site = Site::new();
    for path in ["memory.jsonl", "~/memory.jsonl", "${HOME}/memory.jsonl"] {
        let complaint = complaint_of(command(&site).env("MEMORY_FILE_PATH", path));
        assert!(complaint.contains("make MEMORY_FILE_PATH absolute"), "{complaint}");
    }
    assert!(complaint_of(command(&site).env("MEMORY_FILE_PATH", ".")).contains("is a folder"));
    assert!(complaint_of(command(&site).arg("export")).contains("there is no database"));
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 0);
}

fn one(name: &str) -> Value {
    graph(&[entity(name, &[])], &[])
}
