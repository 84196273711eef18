//! The claim tools.

use std::time::Instant;

use serde_json::json;

use crate::harness::{LONG, Site, at_once, complaint_of};

#[test]
fn a_busy_claim_names_who_is_in_the_way_and_no_secret() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    let claim =
        json!({ "agent": "ada", "paths": ["./src//a/"], "purpose": "rename", "ttl_ms": LONG });
    let held = ada.call("claim", claim).ok();

    let report = bob.call("claim", json!({ "agent": "bob", "paths": ["src"], "wait_ms": 0 }));
    let (report, listing) = (report.fails("busy"), bob.call("list_claims", json!({})).ok());
    for holder in [&report["holders"][0], &listing["claims"][0]] {
        assert_eq!([&holder["owner"], &holder["purpose"]], ["ada", "rename"]);
        assert_eq!([&holder["keys"], &holder["fence"]], [&json!(["src/a"]), &held["fence"]]);
        assert!((1..=LONG).contains(&holder["expires_in_ms"].as_u64().unwrap()));
    }
    assert!(!format!("{report}{listing}").contains(held["reservation"].as_str().unwrap()));
}

#[test]
fn shared_claims_overlap_and_cannot_be_written_under() {
    let site = Site::new();
    let mut server = site.serve();
    let claim =
        json!({ "agent": "a", "paths": ["t"], "shared": true, "ttl_ms": LONG, "wait_ms": 0 });
    server.call("claim", claim.clone()).ok();
    let held = server.call("claim", claim).ok()["reservation"].take();

    server.call("create_task", json!({ "id": "t", "value": {} })).ok();
    server.call("delete_task", json!({ "id": "t", "reservation": held })).fails("invalid_input");
}

#[test]
fn a_waiter_is_granted_when_another_process_releases() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    let held = ada.hold("ada", "src");
    let waiting = bob.queue(json!({ "agent": "bob", "paths": ["src"], "ttl_ms": LONG }));
    assert_eq!(ada.call("release", json!({ "reservation": held })).ok(), json!({}));
    bob.reply(waiting).ok();
    assert_eq!(ada.holders(), ["bob"]);
}

#[test]
fn a_cancelled_call_stops_waiting() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    let held = ada.hold("ada", "src");
    let waiting = bob.queue(json!({ "agent": "bob", "paths": ["src"], "ttl_ms": LONG }));

    bob.cancel(waiting);
    ada.until_waiting(0);
    ada.call("release", json!({ "reservation": held })).ok();
    assert!(bob.holders().is_empty());
}

#[test]
fn a_waiting_claim_reports_progress_that_names_the_holder() {
    let site = Site::new();
    let mut server = site.serve();
    let held = server.hold("ada", "src");
    let claim = json!({ "agent": "bob", "paths": ["src"], "wait_ms": LONG });
    let call = json!({ "name": "claim", "arguments": claim, "_meta": { "progressToken": "p" } });
    let waiting = server.ask("tools/call", call);

    let [first, second] = [(); 2].map(|()| {
        server.message(|message| message["method"] == "notifications/progress")["params"].take()
    });
    assert_eq!([&first["progressToken"], &first["message"]], ["p", r#"waiting for "ada""#]);
    assert_eq!(first["total"].as_f64(), Some(LONG as f64));
    assert!(first["progress"].as_f64() < second["progress"].as_f64());

    server.call("release", json!({ "reservation": held })).ok();
    server.reply(waiting).ok();
}

#[test]
fn a_repeated_claim_gets_the_same_reservation_from_any_process() {
    let site = Site::new();
    let claim = json!({ "agent": "ada", "paths": ["src"], "retry_key": "k", "ttl_ms": LONG });
    let [first, again] = [(); 2].map(|()| site.serve().call("claim", claim.clone()).ok());
    assert_eq!([&first["reservation"], &first["fence"]], [&again["reservation"], &again["fence"]]);
}

#[test]
fn renewing_sets_the_time_left_and_a_revoked_holder_learns_why() {
    let site = Site::new();
    let mut server = site.serve();
    let held = server.hold("ada", "src");
    let renew = |ttl| json!({ "reservation": held, "ttl_ms": ttl });
    assert_eq!(server.call("renew", renew(2 * LONG)).ok()["expires_in_ms"], 2 * LONG);
    assert!(server.call("renew", renew(u64::MAX)).ok()["expires_in_ms"].as_u64() < Some(1 << 53));

    let fence = server.call("list_claims", json!({})).ok()["claims"][0]["fence"].take();
    let revoke = json!({ "fence": fence, "reason": "stuck" });
    server.call("revoke", revoke.clone()).ok();
    server.call("revoke", revoke).fails("not_found");
    let report = server.call("renew", renew(LONG)).fails("lease_lost");
    assert_eq!(report["loss"], json!({ "cause": "revoked", "reason": "stuck" }));
}

#[test]
fn an_agents_claims_are_limited_over_all_servers() {
    let site = Site::new();
    let mut servers = [(); 4].map(|()| site.serve_with(&["--claims-per-minute", "2"]));
    servers.iter_mut().for_each(|server| drop(server.holders()));
    let start = Instant::now();
    at_once(&mut servers, |number, server| {
        for n in 0..3 {
            let claim =
                json!({ "agent": "ada", "paths": [format!("{number}/{n}")], "ttl_ms": LONG });
            let reply = server.call("claim", claim);
            if reply.0["result"]["isError"] == true {
                let retry_after = reply.fails("limit_exceeded")["retry_after_ms"].as_u64();
                assert!((1..=30_000).contains(&retry_after.unwrap()));
            }
        }
    });
    // The burst, and one more for each half minute that a busy machine has taken.
    let allowed = 2..=2 + start.elapsed().as_secs() as usize / 30;
    assert!(allowed.contains(&servers[0].holders().len()));
    servers[0].hold("bob", "other");
}

#[test]
fn a_rate_of_no_claims_is_refused_at_the_start() {
    let site = Site::new();
    let complaint = complaint_of(site.command("serve").arg("--claims-per-minute=0"));
    assert!(complaint.contains("--claims-per-minute"), "{complaint}");
}
