//! The HTTP sessions of the revisions before 2026-07-28, on several replicas.

use std::io::{Read, Write};
use std::net::TcpStream;

use leasehold::rmcp_3::HttpSessions;
use rmcp::transport::streamable_http_server::session::{
    SessionManager, SessionState, SessionStore,
};
use serde_json::{Value, json};

use crate::harness::{Reply, Server, Site};
use crate::http::Http;
use crate::support::{PATIENCE, Place, secs};

struct Replica {
    server: Server,
    address: String,
}

impl Replica {
    fn start(site: &Site) -> Self {
        let server = site.serve_with(&[Http::FLAG]);
        Self { address: server.log_line().split('/').nth(2).unwrap().to_owned(), server }
    }

    /// The whole response.
    fn send(&self, method: &str, session: Option<&str>, body: &str) -> String {
        let session = session.map(|id| format!("Mcp-Session-Id: {id}\r\n")).unwrap_or_default();
        let (host, length) = (&self.address, body.len());
        let message = format!(
            "{method} /mcp HTTP/1.0\r\nHost: {host}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-06-18\r\n\
             {session}Content-Length: {length}\r\n\r\n{body}"
        );
        let (mut stream, mut response) = (TcpStream::connect(host).unwrap(), String::new());
        stream.set_read_timeout(Some(3 * PATIENCE)).unwrap();
        stream.write_all(message.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn initialize(&self) -> String {
        let response = self.send("POST", None, &request("initialize", hello()));
        let id = response.lines().find_map(|line| line.strip_prefix("mcp-session-id: "));
        let done = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        assert_eq!(status(&self.send("POST", id, &done.to_string())), "202", "{response}");
        id.unwrap().to_owned()
    }

    fn ping(&self, session: &str) -> String {
        status(&self.send("POST", Some(session), &request("ping", json!({})))).to_owned()
    }

    #[track_caller]
    fn call(&self, session: &str, tool: &str, arguments: Value) -> Value {
        let call = request("tools/call", json!({ "name": tool, "arguments": arguments }));
        let response = self.send("POST", Some(session), &call);
        let event = response.lines().rev().find_map(|line| line.strip_prefix("data: "));
        Reply(serde_json::from_str(event.expect(&response)).unwrap()).ok()
    }
}

fn hello() -> Value {
    let client = json!({ "name": "an earlier client", "version": "1" });
    json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client })
}

fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

fn status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap()
}

#[test]
fn a_session_goes_on_at_another_replica_after_a_kill_and_after_a_shutdown() {
    let site = Site::new();
    let (first, mut second) = (Replica::start(&site), Replica::start(&site));
    let session = first.initialize();
    first.call(&session, "create_task", json!({ "id": "a", "value": {} }));
    drop(first);
    assert_eq!(second.call(&session, "vote", json!({ "id": "a" }))["value"]["votes"], 1);
    second.server.close();

    let stored = String::from_utf8_lossy(&std::fs::read(site.db()).unwrap()).into_owned();
    assert!(stored.contains("an earlier client") && !stored.contains(&session));

    let third = Replica::start(&site);
    assert_eq!(third.call(&session, "vote", json!({ "id": "a" }))["value"]["votes"], 2);
    assert_eq!(third.ping("a-session-that-never-was"), "404");
}

#[test]
fn a_session_that_is_deleted_at_one_replica_has_ended_at_all() {
    let site = Site::new();
    let (first, second) = (Replica::start(&site), Replica::start(&site));
    let (session, other) = (first.initialize(), first.initialize());
    assert_eq!(status(&second.send("DELETE", Some(&session), "")), "202");
    assert_eq!([first.ping(&session), second.ping(&session)], ["404"; 2]);
    assert_eq!([first.ping(&other), second.ping(&other)], ["200"; 2]);
}

#[tokio::test]
async fn a_session_lasts_while_any_replica_is_using_it_and_then_expires() {
    let place = Place::memory();
    let replica = |name| HttpSessions::new(&place.open(), name).idle(secs(80));
    let (busy, other) = (replica("notes"), replica("notes"));
    let (id, _transport) = busy.create_session().await.unwrap();
    busy.store(&id, &SessionState::new(serde_json::from_value(hello()).unwrap())).await.unwrap();
    for _ in 0..5 {
        place.clock.advance(secs(79));
        assert!(busy.has_session(&id).await.unwrap());
    }
    assert!(other.load(&id).await.unwrap().is_some());
    assert!(replica("another server").load(&id).await.unwrap().is_none());

    place.clock.advance(secs(91));
    assert!(other.load(&id).await.unwrap().is_none());
    assert!(!busy.has_session(&id).await.unwrap());
}
