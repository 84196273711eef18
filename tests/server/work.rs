//! The work tools.

use serde_json::{Value, json};

use crate::harness::{LONG, Server, Site};

#[track_caller]
fn add(server: &mut Server, mut work: Value) {
    work["value"] = json!({ "for": work["id"] });
    server.call("add_work", work).ok();
}

/// Waits for the next piece of work.
#[track_caller]
fn take(server: &mut Server) -> Value {
    let take = json!({ "agent": "ada", "ttl_ms": LONG, "wait_ms": LONG });
    server.call("take_work", take).ok()["work"].take()
}

#[track_caller]
fn assert_none_is_ready(server: &mut Server) {
    let taken = server.call("take_work", json!({ "agent": "bob", "wait_ms": 0 })).ok();
    assert_eq!(taken, json!({ "work": null }));
}

#[track_caller]
fn get(server: &mut Server, id: &str) -> Value {
    server.call("get_work", json!({ "id": id })).ok()
}

#[test]
fn work_goes_by_priority_and_waits_for_what_it_comes_after() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    add(&mut ada, json!({ "id": "plain" }));
    add(&mut ada, json!({ "id": "urgent", "priority": 5 }));
    add(&mut ada, json!({ "id": "last", "priority": 9, "after": ["plain"] }));

    let (urgent, plain) = (take(&mut ada), take(&mut bob));
    assert_eq!([&urgent["id"], &plain["id"]], ["urgent", "plain"]);
    assert_eq!([&plain["value"], &plain["attempt"]], [&json!({ "for": "plain" }), &json!(1)]);
    assert_none_is_ready(&mut bob);
    assert_eq!(get(&mut ada, "plain")["state"], "running");
    assert_eq!(get(&mut ada, "last")["state"], "waiting");

    ada.call("finish_work", json!({ "reservation": plain["reservation"], "result": [1] })).ok();
    assert_eq!(take(&mut bob)["id"], "last");
    let done = get(&mut bob, "plain");
    assert_eq!([&done["state"], &done["result"]], [&json!("done"), &json!([1])]);
}

#[test]
fn work_whose_reservation_has_ended_goes_to_another_and_cannot_be_finished_under_it() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    add(&mut ada, json!({ "id": "w" }));
    let released = json!({ "reservation": take(&mut ada)["reservation"] });
    bob.call("renew", released.clone()).ok();
    bob.call("release", released.clone()).ok();

    let expired = json!({ "reservation": take(&mut ada)["reservation"] });
    ada.call("renew", json!({ "reservation": expired["reservation"], "ttl_ms": 1 })).ok();
    let held = take(&mut bob);
    assert_eq!(held["attempt"], 3);
    for mut stale in [released, expired] {
        ada.call("finish_work", stale.clone()).fails("lease_lost");
        stale["reason"] = json!("late");
        ada.call("fail_work", stale).fails("lease_lost");
    }
    bob.call("finish_work", json!({ "reservation": held["reservation"] })).ok();
    assert_eq!(get(&mut ada, "w")["state"], "done");
}

#[test]
fn failed_work_is_offered_again_and_keeps_the_reason() {
    let site = Site::new();
    let mut server = site.serve();
    add(&mut server, json!({ "id": "w" }));
    let fail = json!({ "reservation": take(&mut server)["reservation"], "reason": "no disk" });
    server.call("fail_work", fail).ok();
    let failed = get(&mut server, "w");
    assert_eq!([&failed["state"], &failed["error"]], ["waiting", "no disk"]);
    assert_eq!(take(&mut server)["attempt"], 2);
}

#[test]
fn work_fails_after_five_attempts_and_what_comes_after_it_says_so() {
    let site = Site::new();
    let mut server = site.serve();
    add(&mut server, json!({ "id": "w" }));
    add(&mut server, json!({ "id": "next", "after": ["w"] }));
    for _ in 0..5 {
        let release = json!({ "reservation": take(&mut server)["reservation"] });
        server.call("release", release).ok();
    }
    assert_eq!(get(&mut server, "w")["state"], "failed");
    let next = get(&mut server, "next");
    assert_eq!([&next["state"], &next["blocked_by"]], [&json!("waiting"), &json!(["w"])]);
}

#[test]
fn a_call_that_is_sent_again_is_applied_once_and_its_key_fits_no_other_call() {
    let site = Site::new();
    let (mut first, mut second) = (site.serve(), site.serve());
    let mut twice = |tool, mut arguments: Value| {
        arguments["retry_key"] = json!("k");
        let outcome = first.call(tool, arguments.clone()).ok();
        assert_eq!(second.call(tool, arguments).ok(), outcome);
        outcome
    };
    twice("add_work", json!({ "id": "a", "value": 1 }));
    twice("add_work", json!({ "id": "b", "value": 1 }));
    let taken = twice("take_work", json!({ "agent": "ada", "ttl_ms": LONG }));
    let reservation = &taken["work"]["reservation"];
    twice("finish_work", json!({ "reservation": reservation, "result": 1 }));
    assert_eq!(get(&mut first, "b")["attempts"], 0);

    let add = json!({ "id": "a", "value": 2, "retry_key": "k" });
    first.call("add_work", add).fails("invalid_input");
    let finish = json!({ "reservation": reservation, "result": 2, "retry_key": "k" });
    first.call("finish_work", finish).fails("invalid_input");
    assert_eq!(get(&mut first, "a")["result"], 1);
}

#[test]
fn a_taken_id_unknown_work_and_a_claim_that_holds_no_work_are_refused() {
    let site = Site::new();
    let mut server = site.serve();
    add(&mut server, json!({ "id": "w" }));
    server.call("add_work", json!({ "id": "w", "value": 2 })).fails("already_exists");
    server.call("add_work", json!({ "id": "x", "value": 2, "after": ["y"] })).fails("not_found");
    server.call("get_work", json!({ "id": "x" })).fails("not_found");
    let claim = server.hold("ada", "src");
    server.call("finish_work", json!({ "reservation": claim })).fails("lease_lost");
    assert_eq!(server.holders(), ["ada"]);
}
