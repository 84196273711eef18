//! Clients that send much, or stop reading.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::thread;

use serde_json::json;

use super::{SharedSite, served_by};
use crate::harness::{LONG, Server, request};
use crate::support::eventually;

#[test]
fn a_client_that_stops_reading_is_held_back_and_the_others_go_on() {
    const CALLS: usize = 150;
    let site = SharedSite::new();
    let mut other = site.launch();
    // Each answer is more than a pipe holds, and each call counts itself.
    let task = json!({ "id": "t", "value": { "text": "x".repeat(40_000), "votes": 0 } });
    other.call("create_task", task).ok();
    let votes = |other: &mut Server| {
        other.call("get_task", json!({ "id": "t" })).ok()["value"]["votes"].as_u64().unwrap()
    };

    let mut command = site.command(LONG);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut stalled = command.spawn().unwrap();
    let (mut stdin, stdout) = (stalled.stdin.take().unwrap(), stalled.stdout.take().unwrap());
    let mut stdout = BufReader::with_capacity(1, stdout);
    let mut vote = move |id: usize| {
        let vote = json!({ "name": "vote", "arguments": { "id": "t" } });
        writeln!(stdin, "{}", request(id as u64, "tools/call", vote)).unwrap();
    };
    vote(0);
    stdout.fill_buf().unwrap();
    let sender = thread::spawn(move || {
        (1..CALLS).for_each(&mut vote);
        vote
    });

    // One answer is on its way out, and a window of calls is behind it.
    eventually("the window is full", || votes(&mut other) >= 33);
    // This takes several times as long as a window of slow calls stays shut.
    other.hold("ada", "src");
    other.call("claim", json!({ "agent": "bob", "paths": ["src"], "wait_ms": 500 })).fails("busy");
    assert_eq!(votes(&mut other), 33);

    let answers = BufReader::new(stdout).lines().take(CALLS);
    assert_eq!(answers.filter(|line| line.as_ref().unwrap().contains("votes")).count(), CALLS);
    drop(sender.join().unwrap());
    assert!(stalled.wait().unwrap().success());
}

#[test]
fn calls_that_wait_do_not_keep_out_the_call_that_ends_their_wait() {
    let site = SharedSite::new();
    let mut launch = site.launch();
    let held = launch.hold("ada", "src");
    let claim = json!({ "agent": "bob", "paths": ["src"], "shared": true, "wait_ms": LONG });
    let waiting: Vec<_> = (0..70).map(|_| launch.begin("claim", claim.clone())).collect();
    launch.call("release", json!({ "reservation": held })).ok();
    waiting.into_iter().for_each(|call| drop(launch.reply(call).ok()));
    served_by(&mut launch);
}
