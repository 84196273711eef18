//! A bare JSON-RPC client on a child's stdio. Unlike a real one, it can send anything.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use serde_json::{Value, json};

use super::LONG;
use crate::support::{PATIENCE, eventually};

/// A request of revision 2026-07-28, which needs no handshake.
pub fn request(id: u64, method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// The whole message that answers a request.
pub struct Reply(pub Value);

impl Reply {
    /// The content of a call that has to have succeeded.
    #[track_caller]
    pub fn ok(mut self) -> Value {
        assert_eq!(self.0["result"]["isError"], false, "{:.2000}", self.0.to_string());
        self.0["result"]["structuredContent"].take()
    }

    /// The report of a call that has to have failed with `code`.
    #[track_caller]
    pub fn fails(mut self, code: &str) -> Value {
        let result = &self.0["result"];
        let is_expected = result["isError"] == true && result["structuredContent"]["code"] == code;
        assert!(is_expected, "expected {code}: {:.2000}", self.0.to_string());
        self.0["result"]["structuredContent"].take()
    }
}

/// A server process. Dropping it kills the process.
pub struct Server {
    process: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    unread: Vec<Value>,
    last_id: u64,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let stdout = lines(process.stdout.take().unwrap());
        let stderr = lines(process.stderr.take().unwrap());
        Self { process, stdout, stderr, unread: Vec::new(), last_id: 0 }
    }

    #[cfg(unix)]
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn send(&mut self, line: impl Display) {
        self.send_bytes(format!("{line}\n").as_bytes());
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.process.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// Sends a request, and gives its id.
    pub fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(request(self.last_id, method, params));
        self.last_id
    }

    /// Sends a call, and gives its id.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.ask("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub fn cancel(&mut self, id: u64) {
        let params = json!({ "requestId": id });
        self.send(
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }),
        );
    }

    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Reply {
        Reply(self.message(|message| message["id"] == id))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.begin(tool, arguments);
        self.reply(id)
    }

    /// The first message that `is_wanted`. Every line of stdout has to be a message.
    #[track_caller]
    pub fn message(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unread.iter().position(&is_wanted) {
                return self.unread.remove(index);
            }
            let Ok(line) = self.stdout.recv_timeout(3 * PATIENCE) else {
                panic!("no such message; stderr: {:?}", Vec::from_iter(self.stderr.try_iter()));
            };
            self.unread.push(serde_json::from_str(&line).unwrap());
        }
    }

    #[track_caller]
    pub fn log_line(&self) -> String {
        self.stderr.recv_timeout(PATIENCE).expect("nothing was logged")
    }

    /// Closes stdin, and waits for the process to end well.
    #[track_caller]
    pub fn close(&mut self) {
        drop(self.process.stdin.take());
        eventually("the server ends", || self.process.try_wait().unwrap().is_some());
        let status = self.process.wait().unwrap();
        assert!(status.success(), "{status}: {:?}", Vec::from_iter(&self.stderr));
    }

    /// Claims `path` for longer than any test, and gives the reservation.
    #[track_caller]
    pub fn hold(&mut self, agent: &str, path: &str) -> Value {
        let claim = json!({ "agent": agent, "paths": [path], "ttl_ms": LONG, "wait_ms": 0 });
        self.call("claim", claim).ok()["reservation"].take()
    }

    /// Begins a claim that has to wait, and gives the call's id once it is queued.
    #[track_caller]
    pub fn queue(&mut self, mut claim: Value) -> u64 {
        claim["wait_ms"] = json!(LONG);
        let id = self.begin("claim", claim);
        self.until_waiting(1);
        id
    }

    #[track_caller]
    pub fn until_waiting(&mut self, waiters: usize) {
        eventually("the queue has that length", || self.owners("waiting").len() == waiters);
    }

    /// The agents that hold a claim.
    #[track_caller]
    pub fn holders(&mut self) -> Vec<String> {
        self.owners("claims")
    }

    #[track_caller]
    fn owners(&mut self, list: &str) -> Vec<String> {
        let listing = self.call("list_claims", json!({})).ok();
        let owner = |entry: &Value| entry["owner"].as_str().unwrap_or_default().to_owned();
        listing[list].as_array().unwrap().iter().map(owner).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = channel();
    let mut pipe = BufReader::new(pipe).lines().map_while(Result::ok);
    thread::spawn(move || pipe.try_for_each(|line| sender.send(line)));
    lines
}
