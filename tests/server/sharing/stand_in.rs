//! What the example servers cannot show. Here the test program is its own launch and shared process.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, Child, Command, Stdio};
use std::{env, thread};

use leasehold::share::Share;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::{SharedSite, kill};
use crate::support::ms;

const IS_LAUNCH: &str = "LEASEHOLD_TEST_LAUNCH";

/// Runs the calling test again, as a launch.
fn launch(site: &SharedSite) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env(IS_LAUNCH, "").env("TMPDIR", site.path(""));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Answers each call with this process's id and the methods that the connection has carried.
#[tokio::main(flavor = "current_thread")]
async fn serve(share: Share) {
    let Some(mut listener) = share.relay_or_listen().unwrap() else { return };
    let mut client = tokio::io::BufReader::new(listener.accept().await.unwrap().unwrap());
    let mut methods = Vec::new();
    while let Some(line) = (&mut client).lines().next_line().await.unwrap() {
        let message: Value = serde_json::from_str(&line).unwrap();
        methods.push(message["method"].clone());
        let result = json!({ "pid": process::id(), "methods": methods });
        let answer = json!({ "id": message["id"], "result": result });
        client.write_all(format!("{answer}\n").as_bytes()).await.unwrap();
    }
}

#[test]
fn a_subscriber_is_reconnected_without_a_call_and_told_what_it_may_have_missed() {
    if env::var_os(IS_LAUNCH).is_some() {
        // A configuration that differs in each process must not make each start another.
        return serve(Share::new("test", "1").config(process::id().to_string()));
    }
    let site = SharedSite::new();
    let mut launch = launch(&site);
    let mut stdin = launch.stdin.take().unwrap();
    // The test harness prints to stdout too.
    let lines = BufReader::new(launch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut messages =
        lines.filter_map(|line| serde_json::from_str::<Value>(&line[line.find('{')?..]).ok());
    let mut ask = |id: u64, method: &str| {
        let call = json!({ "id": id, "method": method, "params": { "uri": "board://" } });
        writeln!(stdin, "{call}").unwrap();
    };

    ask(1, "initialize");
    ask(2, "resources/subscribe");
    kill(messages.nth(1).unwrap()["result"]["pid"].as_u64().unwrap() as u32);
    let update = messages.next().unwrap();
    assert_eq!(update["method"], "notifications/resources/updated");
    assert_eq!(update["params"]["uri"], "board://");

    ask(3, "ping");
    let methods = messages.next().unwrap()["result"]["methods"].take();
    assert_eq!(methods, json!(["initialize", "resources/subscribe", "ping"]));
    drop(stdin);
    assert!(launch.wait().unwrap().success());
}

#[test]
fn a_launch_gives_up_at_its_timeout_on_a_process_that_never_accepts() {
    if env::var_os(IS_LAUNCH).is_some() {
        match Share::new("test", "1").timeout(ms(200)).relay_or_listen() {
            Ok(_listener) => return thread::sleep(crate::support::PATIENCE),
            Err(error) => return eprintln!("{error}"),
        }
    }
    let site = SharedSite::new();
    let complaint = String::from_utf8(launch(&site).wait_with_output().unwrap().stderr).unwrap();
    assert!(complaint.starts_with("timed_out: gave up after 200 ms"), "{complaint}");
}
