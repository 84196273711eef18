//! Sessions, and the claims that end with them.

use serde_json::{Value, json};

use crate::harness::{LONG, Server, Site};
use crate::support::eventually;

fn open(server: &mut Server) -> Value {
    server.call("open_session", json!({ "agent": "ada" })).ok()["session"].take()
}

fn claim(session: &Value, path: &str) -> Value {
    json!({ "agent": "ada", "paths": [path], "session": session, "ttl_ms": LONG })
}

#[test]
fn closing_a_session_releases_its_claims_and_stops_its_waiters() {
    let site = Site::new();
    let mut server = site.serve();
    let session = open(&mut server);
    server.hold("bob", "taken");
    server.call("claim", claim(&session, "a")).ok();
    server.call("claim", claim(&session, "b")).ok();
    let waiting = server.queue(claim(&session, "taken"));

    server.call("close_session", json!({ "agent": "ada", "session": session })).ok();
    assert_eq!(server.holders(), ["bob"]);
    server.reply(waiting).fails("cancelled");
    server.call("claim", claim(&session, "a")).fails("not_found");
}

#[test]
fn an_idle_session_releases_its_claims_with_no_further_call() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve_with(&["--session-idle-ms", "200"]), site.serve());
    // On a busy machine a session can go idle before its first claim arrives.
    let mut session = Value::Null;
    eventually("a session has a claim", || {
        session = open(&mut ada);
        let reply = ada.call("claim", claim(&session, "src"));
        reply.0["result"]["structuredContent"]["code"] != "expired"
    });

    bob.call("claim", json!({ "agent": "bob", "paths": ["src"] })).ok();
    assert_eq!(ada.call("stats", json!({})).ok()["locks"]["granted"], 1);
    ada.call("claim", claim(&session, "docs")).fails("expired");
}

#[test]
fn a_session_is_of_no_use_to_another_agent() {
    let site = Site::new();
    let mut server = site.serve();
    let session = open(&mut server);
    server.call("claim", claim(&session, "a")).ok();

    server.call("close_session", json!({ "agent": "bob", "session": session })).fails("not_found");
    let borrowed = json!({ "agent": "bob", "paths": ["b"], "session": session });
    server.call("claim", borrowed).fails("not_found");
    assert_eq!(server.holders(), ["ada"]);
    assert_eq!(server.call("stats", json!({})).ok()["sessions"]["live"], 1);
}

#[test]
fn a_server_that_ends_releases_only_the_claims_of_its_sessions() {
    let site = Site::new();
    let mut server = site.serve();
    let session = open(&mut server);
    server.call("claim", claim(&session, "a")).ok();
    server.hold("bob", "b");
    server.close();
    assert_eq!(site.serve().holders(), ["bob"]);
}

fn open_shared(server: &mut Server) -> Value {
    server.call("open_session", json!({ "agent": "ada", "shared": true })).ok()["session"].take()
}

fn closing(session: &Value) -> Value {
    json!({ "agent": "ada", "session": session })
}

#[test]
fn a_shared_session_works_on_every_server_and_outlives_its_opener() {
    let site = Site::new();
    let (mut opener, mut other) = (site.serve(), site.serve());
    let (session, local) = (open_shared(&mut opener), open(&mut opener));
    opener.call("claim", claim(&session, "a")).ok();
    other.call("claim", claim(&local, "b")).fails("not_found");
    opener.close();

    let retyped = json!(format!(" {}\n", session.as_str().unwrap().to_uppercase()));
    other.call("claim", claim(&retyped, "b")).ok();
    other.call("close_session", json!({ "agent": "bob", "session": session })).fails("not_found");
    assert_eq!(other.holders(), ["ada", "ada"]);

    site.serve().call("close_session", closing(&session)).ok();
    assert!(other.holders().is_empty());
    other.call("claim", claim(&session, "a")).fails("not_found");
}

#[test]
fn closing_a_shared_session_stops_its_waiters_on_other_servers() {
    let site = Site::new();
    let (mut server, mut other) = (site.serve(), site.serve());
    let session = open_shared(&mut server);
    other.hold("bob", "taken");
    let waiting = server.queue(claim(&session, "taken"));
    other.call("close_session", closing(&session)).ok();
    server.reply(waiting).fails("not_found");
    other.until_waiting(0);
}

#[test]
fn a_claim_that_is_granted_as_its_shared_session_ends_does_not_stay() {
    let site = Site::new();
    let (mut server, mut other) = (site.serve(), site.serve());
    for retry_key in [json!(null), json!("call-1"), json!(null), json!("call-2")] {
        let (session, in_the_way) = (open_shared(&mut server), other.hold("bob", "taken"));
        let mut claim = claim(&session, "taken");
        claim["retry_key"] = retry_key;
        let waiting = server.queue(claim);
        other.call("close_session", closing(&session)).ok();
        other.call("release", json!({ "reservation": in_the_way })).ok();
        server.reply(waiting).fails("not_found");
        eventually("the claim is released", || other.holders().is_empty());
    }
}

#[test]
fn an_idle_shared_session_releases_its_claims_after_its_server_was_killed() {
    let (site, idle) = (Site::new(), ["--session-idle-ms", "1000"]);
    let (mut ada, mut bob) = (site.serve_with(&idle), site.serve_with(&idle));
    // On a busy machine a session can go idle before its first claim is granted.
    let mut session = Value::Null;
    eventually("a session has a claim", || {
        session = open_shared(&mut ada);
        ada.call("claim", claim(&session, "src")).0["result"]["isError"] == false
    });
    drop(ada);

    bob.call("claim", json!({ "agent": "bob", "paths": ["src"] })).ok();
    bob.call("claim", claim(&session, "docs")).fails("expired");
}
