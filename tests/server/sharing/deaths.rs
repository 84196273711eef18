//! The shared process is killed, and its clients go on.

use std::fs;

use serde_json::{Value, json};

use super::{SharedSite, kill, served_by};
use crate::harness::{LONG, Server};

#[test]
fn calls_in_flight_fail_and_are_not_sent_again() {
    let site = SharedSite::new();
    let (mut ada, mut bob) = (site.launch(), site.launch());
    let held = ada.hold("ada", "src");
    let waiting = bob.queue(json!({ "agent": "bob", "paths": ["src"], "ttl_ms": LONG }));
    let first = served_by(&mut ada);

    kill(first);
    let error = bob.reply(waiting).0["error"].take();
    assert_eq!(
        (&error["code"], &error["data"]["code"]),
        (&json!(-32603), &json!("outcome_unknown"))
    );

    let second = served_by(&mut bob);
    assert_ne!(second, first);
    assert_eq!(served_by(&mut ada), second);
    ada.until_waiting(0);
    ada.call("release", json!({ "reservation": held })).ok();
    assert!(bob.holders().is_empty());
}

#[test]
fn the_handshake_of_an_earlier_revision_is_repeated_out_of_the_clients_sight() {
    let site = SharedSite::new();
    let mut launch = site.launch();
    let ask = |launch: &mut Server, id: u64, method: &str, params: Value| {
        launch.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        let mut next = launch.message(|_| true);
        assert_eq!(next["id"], id, "{next}");
        next["result"].take()
    };
    let client = json!({ "name": "test", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    ask(&mut launch, 1, "initialize", hello);
    launch.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));

    // Without the handshake, a server refuses a call that names no revision.
    for id in 2..6 {
        let stats = ask(&mut launch, id, "tools/call", json!({ "name": "stats" }));
        kill(stats["structuredContent"]["pid"].as_u64().unwrap() as u32);
    }
    launch.close();
}

#[test]
fn a_call_that_finds_the_process_dead_but_not_yet_missed_goes_to_the_next() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::Stdio;

    use crate::harness::request;

    let site = SharedSite::new();
    site.write("long.txt", "x".repeat(40_000));
    let mut other = site.launch();
    let first = served_by(&mut other);
    let mut command = site.command(LONG);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut launch = command.spawn().unwrap();
    let mut stdin = launch.stdin.take().unwrap();
    let mut stdout = BufReader::with_capacity(1, launch.stdout.take().unwrap());
    let mut call = |id, params| writeln!(stdin, "{}", request(id, "tools/call", params)).unwrap();

    // The answer overfills the pipe, so the relay is stuck in writing it, and cannot see the death.
    call(1, json!({ "name": "read_file", "arguments": { "path": "long.txt" } }));
    stdout.fill_buf().unwrap();
    kill(first);
    call(2, json!({ "name": "stats" }));
    crate::support::eventually("the relay has read the call", || {
        rustix::io::ioctl_fionread(&stdin).unwrap() == 0
    });

    let answer = BufReader::new(stdout).lines().nth(1).unwrap().unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["result"]["structuredContent"]["pid"], served_by(&mut other), "{answer}");
    drop(stdin);
    assert!(launch.wait().unwrap().success());
}

#[test]
fn a_call_fails_with_the_reason_while_no_process_can_start_and_works_once_one_can() {
    let site = SharedSite::new();
    let mut command = site.command(LONG);
    let mut launch = Server::start(&mut command);
    kill(served_by(&mut launch));

    let analyses = site.path("state.db.leasehold-analyses");
    fs::remove_dir_all(&analyses).unwrap();
    fs::write(&analyses, "in the way").unwrap();
    let error = launch.call("stats", json!({})).0["error"].take();
    assert!(error["message"].as_str().unwrap().contains("leasehold-analyses"), "{error}");

    fs::remove_file(analyses).unwrap();
    served_by(&mut launch);
}
