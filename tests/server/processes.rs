//! Several server processes on one file.

use serde_json::json;

use crate::harness::{LONG, Server, Site, at_once, example};

#[test]
fn eight_processes_keep_every_create_and_every_vote() {
    let site = Site::new();
    let mut servers: Vec<_> = (0..8).map(|_| site.serve()).collect();

    at_once(&mut servers, |agent, server| {
        for n in 0..25 {
            let task = json!({ "id": format!("{agent}-{n}"), "value": { "n": n } });
            server.call("create_task", task).ok();
        }
    });
    for server in &mut servers {
        let page = server.call("list_tasks", json!({ "limit": 1000 })).ok();
        assert_eq!(page["tasks"].as_array().unwrap().len(), 200);
    }

    at_once(&mut servers, |_, server| {
        let calls: Vec<_> = (0..50).map(|_| server.begin("vote", json!({ "id": "0-0" }))).collect();
        calls.into_iter().for_each(|call| drop(server.reply(call).ok()));
    });
    drop(servers);
    let task = site.serve().call("get_task", json!({ "id": "0-0" })).ok();
    assert_eq!(task["value"], json!({ "n": 0, "votes": 400 }));
}

#[test]
fn an_expired_holder_can_neither_write_nor_disturb_its_successor() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    let base = ada.call("create_task", json!({ "id": "t", "value": {} })).ok();
    let lost = ada.call("claim", json!({ "agent": "ada", "paths": ["t"], "ttl_ms": 50 })).ok();
    let held = bob.call("claim", json!({ "agent": "bob", "paths": ["t"], "ttl_ms": LONG })).ok();
    assert!(held["fence"].as_u64() > lost["fence"].as_u64());

    let (lost, held) = (&lost["reservation"], &held["reservation"]);
    let save =
        |reservation| json!({ "base": base, "edited": { "a": 1 }, "reservation": reservation });
    assert_eq!(ada.call("save_task", save(lost)).fails("lease_lost")["loss"]["cause"], "expired");
    ada.call("delete_task", json!({ "id": "t", "reservation": lost })).fails("lease_lost");
    ada.call("renew", json!({ "reservation": lost })).fails("lease_lost");
    ada.call("release", json!({ "reservation": lost })).fails("lease_lost");

    assert_eq!(bob.call("get_task", json!({ "id": "t" })).ok(), base);
    assert_eq!(bob.call("save_task", save(held)).ok()["value"], json!({ "a": 1 }));
}

#[test]
fn a_killed_server_leaves_its_reservation_and_gives_up_its_place_in_the_queue() {
    let site = Site::new();
    let (mut doomed, mut other) = (site.serve(), site.serve());
    let held = doomed.hold("ada", "src");
    doomed.queue(json!({ "agent": "bob", "paths": ["src"] }));
    drop(doomed);

    other.until_waiting(0);
    assert_eq!(other.holders(), ["ada"]);
    other.call("release", json!({ "reservation": held })).ok();
    other.hold("cy", "src");
}

#[test]
fn copies_of_the_minimal_server_lose_no_increment() {
    let site = Site::new();
    let start = |_| Server::start(example("minimal_server").arg(site.db()));
    let mut servers: Vec<_> = (0..4).map(start).collect();
    at_once(&mut servers, |_, server| {
        for _ in 0..25 {
            server.call("count", json!({ "name": "calls" })).ok();
        }
    });
    for server in &mut servers {
        let last = json!({ "name": "calls", "retry_key": "last" });
        assert_eq!(server.call("count", last).ok()["value"], 101);
    }
    servers[0].call("count", json!({ "name": "x".repeat(2000) })).fails("limit_exceeded");
}
