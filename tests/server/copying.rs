//! Copying a server's database, in the two ways that the manual gives.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use leasehold::Database;
use serde_json::{Value, json};

use crate::harness::{Server, Site, example, stdout_of};

fn value_in(database: &Path, collection: &str) -> Option<Value> {
    let db = Database::open(database).wait().unwrap();
    db.collection(collection).get("a").wait().unwrap().map(|record| record.value)
}

/// What a copy of `state.db` alone holds.
#[track_caller]
fn value_in_copy(site: &Site, collection: &str) -> Option<Value> {
    assert!(!site.path("state.db-wal").exists(), "the log was left behind");
    fs::copy(site.db(), site.path("copy.db")).unwrap();
    value_in(&site.path("copy.db"), collection)
}

fn create_task(server: &mut Server) {
    server.call("create_task", json!({ "id": "a", "value": { "n": 1 } })).ok();
}

#[test]
fn the_file_is_whole_once_the_server_has_ended() {
    let site = Site::new();
    let mut server = site.serve_files();
    create_task(&mut server);
    server.call("open_session", json!({ "agent": "ada" })).ok();
    server.close();
    assert_eq!(value_in_copy(&site, "tasks"), Some(json!({ "n": 1 })));
}

#[test]
fn a_stalled_http_client_does_not_keep_the_database_open() {
    let site = Site::new();
    let mut server = site.serve_with(&["--http=127.0.0.1:0"]);
    let logged = server.log_line();
    let address = logged.split('/').nth(2).unwrap();
    let mut stalled = TcpStream::connect(address).unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: {address}\r\nAccept: application/json, text/event-stream\r\n\
         Content-Type: application/json\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    );
    stalled.write_all(head.as_bytes()).unwrap();
    // With this answer the server shows that it waits for the body.
    let mut answer = [0; 12];
    stalled.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 100");

    create_task(&mut server);
    server.close();
    assert_eq!(value_in_copy(&site, "tasks"), Some(json!({ "n": 1 })));
}

#[test]
fn the_file_is_whole_once_the_minimal_server_has_ended() {
    let site = Site::new();
    let mut server = Server::start(example("minimal_server").arg(site.db()));
    server.call("count", json!({ "name": "a" })).ok();
    server.close();
    assert_eq!(value_in_copy(&site, "counters"), Some(json!(1)));
}

#[test]
fn status_makes_the_file_of_a_killed_server_whole() {
    let site = Site::new();
    create_task(&mut site.serve());
    stdout_of(&mut site.command("status"));
    assert_eq!(value_in_copy(&site, "tasks"), Some(json!({ "n": 1 })));
}

#[test]
fn sqlite_copies_a_database_that_is_in_use() {
    let site = Site::new();
    let mut server = site.serve();
    create_task(&mut server);
    let copy = site.path("copy.db");
    let sqlite = rusqlite::Connection::open(site.db()).unwrap();
    sqlite.execute("VACUUM INTO ?1", [copy.to_str().unwrap()]).unwrap();
    drop(sqlite);

    server.call("vote", json!({ "id": "a" })).ok();
    assert_eq!(value_in(&copy, "tasks"), Some(json!({ "n": 1 })));
}
