//! Streamable HTTP beside stdio.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};

use crate::harness::{LONG, Reply, Server, Site, complaint_of, request};
use crate::support::PATIENCE;

/// A client of a server that the test has started.
pub struct Http(SocketAddr);

impl Http {
    pub const FLAG: &str = "--http=127.0.0.1:0";

    pub fn of(server: &Server) -> Self {
        let line = server.log_line();
        let url = line.split_once(": listening on http://").expect(&line).1;
        Self(url.strip_suffix("/mcp").unwrap().parse().unwrap())
    }

    pub fn begin(&self, tool: &str, arguments: Value) -> Response {
        self.post(&format!("Host: {}", self.0), tool, arguments)
    }

    /// Sends any request. `name` is that of its tool, or the id of its task.
    pub fn send(&self, name: &str, message: &Value) -> Response {
        self.post_message(&format!("Host: {}", self.0), name, message)
    }

    fn post(&self, headers: &str, tool: &str, arguments: Value) -> Response {
        let call = json!({ "name": tool, "arguments": arguments });
        self.post_message(headers, tool, &request(1, "tools/call", call))
    }

    /// HTTP/1.0, so that the response is not chunked and ends with its connection.
    fn post_message(&self, headers: &str, name: &str, message: &Value) -> Response {
        let (body, method) = (message.to_string(), message["method"].as_str().unwrap());
        let message = format!(
            "POST /mcp HTTP/1.0\r\n{headers}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2026-07-28\r\n\
             Mcp-Method: {method}\r\nMcp-Name: {name}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(3 * PATIENCE)).unwrap();
        stream.write_all(message.as_bytes()).unwrap();
        Response(stream)
    }
}

pub struct Response(TcpStream);

impl Response {
    fn text(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }

    fn status(self) -> String {
        self.text().split(' ').nth(1).unwrap().to_owned()
    }

    pub fn reply(self) -> Reply {
        let text = self.text();
        // A protocol error comes as plain JSON, and not as an event.
        let event = text.lines().rev().find_map(|line| line.strip_prefix("data: "));
        Reply(serde_json::from_str(event.or(text.lines().last()).unwrap()).expect(&text))
    }
}

#[test]
fn both_transports_share_one_state() {
    let site = Site::new();
    let mut server = site.serve_with(&[Http::FLAG]);
    let http = Http::of(&server);
    let session = http.begin("open_session", json!({ "agent": "ada" })).reply().ok();
    let session = &session["session"];

    let claim = json!({ "agent": "ada", "paths": ["a"], "session": session, "ttl_ms": LONG });
    server.call("claim", claim).ok();
    http.begin("close_session", json!({ "agent": "ada", "session": session })).reply().ok();
    assert!(server.holders().is_empty());
    http.begin("vote", json!({ "id": 7 })).reply().fails("invalid_input");
}

#[test]
fn a_foreign_host_or_origin_is_refused() {
    let site = Site::new();
    let mut server = site.serve_with(&[Http::FLAG]);
    let http = Http::of(&server);
    let (own, port) = (http.0, http.0.port());
    let create = |headers: String| {
        http.post(&headers, "create_task", json!({ "id": headers, "value": {} })).status()
    };

    assert_eq!(create(format!("Host: other.example:{port}")), "403");
    for origin in
        ["http://other.example", "http://localhost.other.example", "http://localhost:1", "null"]
    {
        assert_eq!(create(format!("Host: {own}\r\nOrigin: {origin}")), "403");
    }
    assert_eq!(server.call("list_tasks", json!({})).ok()["tasks"], json!([]));

    assert_eq!(create(format!("Host: localhost:{port}")), "200");
    assert_eq!(create(format!("Host: {own}\r\nOrigin: http://{own}")), "200");
}

#[test]
fn an_address_that_is_not_loopback_is_refused_before_anything_starts() {
    // With no database to open, the server could not get as far as listening even if it tried.
    let site = Site::new();
    std::fs::create_dir(site.db()).unwrap();
    for address in ["0.0.0.0:0", "[::]:0"] {
        let complaint = complaint_of(site.command("serve").args(["--http", address]));
        assert!(complaint.contains("only on loopback"), "{complaint}");
    }
}

#[test]
fn a_call_stops_waiting_when_its_client_hangs_up() {
    let site = Site::new();
    let mut server = site.serve_with(&[Http::FLAG]);
    server.hold("ada", "src");
    let claim = json!({ "agent": "bob", "paths": ["src"], "wait_ms": LONG });
    let waiting = Http::of(&server).begin("claim", claim);
    server.until_waiting(1);
    drop(waiting);
    server.until_waiting(0);
}

#[test]
fn closing_stdin_ends_the_server_while_a_session_waits_over_http() {
    let site = Site::new();
    let (mut server, mut other) = (site.serve_with(&[Http::FLAG]), site.serve());
    let http = Http::of(&server);
    other.hold("ada", "src");
    let session = http.begin("open_session", json!({ "agent": "bob" })).reply().ok();
    let claim = |path| {
        let session = &session["session"];
        json!({ "agent": "bob", "paths": [path], "session": session, "ttl_ms": LONG, "wait_ms": LONG })
    };
    http.begin("claim", claim("docs")).reply().ok();
    let _waiting = http.begin("claim", claim("src"));
    other.until_waiting(1);

    server.close();
    assert_eq!(other.holders(), ["ada"]);
}
