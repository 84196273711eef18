//! The shared process, on every platform and without rmcp. `tests/server/sharing` has the cases that
//! need Unix.
//!
//! This program is also the server that it launches. That needs stdout, so there is no test harness.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, iter};

use leasehold::share::{Client, Share};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

const SERVE: &str = "--serve";

fn main() {
    if env::args().any(|argument| argument == SERVE) {
        return serve();
    }
    for test in [
        launches_that_race_agree_on_one_process,
        launches_with_other_arguments_get_another_process,
        the_process_outlives_the_launch_that_started_it,
        a_call_in_flight_fails_with_its_process_and_the_next_starts_another,
    ] {
        test(&TempDir::new().unwrap());
    }
    println!("the tests of share have passed");
}

fn launches_that_race_agree_on_one_process(folder: &TempDir) {
    let mut launches: Vec<_> = iter::repeat_with(|| Launch::new(folder, "a")).take(6).collect();
    let processes: Vec<_> = launches.iter_mut().map(Launch::served_by).collect();
    assert_eq!(processes, vec![processes[0]; 6]);
    launches.into_iter().for_each(Launch::close);
}

fn launches_with_other_arguments_get_another_process(folder: &TempDir) {
    let mut launches = ["a", "b"].map(|argument| Launch::new(folder, argument));
    assert_ne!(launches[0].served_by(), launches[1].served_by());
    launches.into_iter().for_each(Launch::close);
}

fn the_process_outlives_the_launch_that_started_it(folder: &TempDir) {
    let mut first = Launch::new(folder, "a");
    let process = first.served_by();
    let mut second = Launch::new(folder, "a");
    assert_eq!(second.served_by(), process);

    first.child.kill().unwrap();
    first.child.wait().unwrap();
    assert_eq!(second.served_by(), process);
    second.close();
}

fn a_call_in_flight_fails_with_its_process_and_the_next_starts_another(folder: &TempDir) {
    let mut launch = Launch::new(folder, "a");
    let process = launch.served_by();
    let reply = launch.call("crash");
    assert_eq!(reply["error"]["data"]["code"], "outcome_unknown", "{reply}");
    assert_ne!(launch.served_by(), process);
    launch.close();
}

struct Launch {
    child: Child,
    replies: BufReader<ChildStdout>,
    calls: u32,
}

impl Launch {
    fn new(folder: &TempDir, argument: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([SERVE, argument]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.envs(["TMPDIR", "LOCALAPPDATA"].map(|name| (name, folder.path())));
        let mut child = command.spawn().unwrap();
        Self { replies: BufReader::new(child.stdout.take().unwrap()), child, calls: 0 }
    }

    fn call(&mut self, method: &str) -> Value {
        self.calls += 1;
        let call = json!({ "jsonrpc": "2.0", "id": self.calls, "method": method });
        writeln!(self.child.stdin.as_ref().unwrap(), "{call}").unwrap();
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(reply["id"], self.calls);
        reply
    }

    /// A number that tells one shared process from another. Windows soon uses a process's id again.
    fn served_by(&mut self) -> u64 {
        let reply = self.call("identify");
        reply["result"].as_u64().unwrap_or_else(|| panic!("{reply}"))
    }

    fn close(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve() {
    let share = Share::new("test", "1").idle(Duration::from_secs(1));
    let Some(mut listener) = share.relay_or_listen().unwrap() else { return };
    let identity = fastrand::u64(..);
    while let Some(client) = listener.accept().await.unwrap() {
        tokio::spawn(answer(client, identity));
    }
}

async fn answer(client: Client, identity: u64) -> std::io::Result<()> {
    let mut lines = tokio::io::BufReader::new(client).lines();
    while let Some(line) = lines.next_line().await? {
        let call: Value = serde_json::from_str(&line)?;
        if call["method"] == "crash" {
            process::exit(1);
        }
        let reply = json!({ "jsonrpc": "2.0", "id": call["id"], "result": identity });
        lines.get_mut().write_all(format!("{reply}\n").as_bytes()).await?;
    }
    Ok(())
}
