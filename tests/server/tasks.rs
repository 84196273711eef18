//! The task tools.

use serde_json::{Value, json};

use crate::harness::Site;

#[test]
fn saves_from_one_base_merge_unless_they_change_the_same_place() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    let task = |title, notes: &[&str]| json!({ "title": title, "notes": notes });
    let base = ada.call("create_task", json!({ "id": "t", "value": task("Fix", &[]) })).ok();
    let save = |edited| json!({ "base": base, "edited": edited });

    ada.call("save_task", save(task("Fix it", &["ada"]))).ok();
    let merged = bob.call("save_task", save(task("Fix", &["bob"]))).ok();
    assert_eq!(merged["value"], task("Fix it", &["ada", "bob"]));

    let report = bob.call("save_task", save(task("Drop it", &[]))).fails("conflict");
    let place = &report["conflicts"][0];
    assert_eq!([&place["pointer"], &place["current"]], ["/title", "Fix it"]);
    assert_eq!(ada.call("get_task", json!({ "id": "t" })).ok(), merged);
}

#[test]
fn a_deleted_task_stays_deleted() {
    let site = Site::new();
    let mut server = site.serve();
    let base = server.call("create_task", json!({ "id": "t", "value": {} })).ok();
    server.call("create_task", json!({ "id": "t", "value": {} })).fails("already_exists");
    server.call("delete_task", json!({ "id": "t" })).ok();

    server.call("save_task", json!({ "base": base, "edited": { "a": 1 } })).fails("conflict");
    for tool in ["vote", "delete_task", "get_task"] {
        server.call(tool, json!({ "id": "t" })).fails("not_found");
    }
}

#[test]
fn a_write_that_is_sent_again_to_another_process_is_applied_once() {
    let site = Site::new();
    let (mut first, mut second) = (site.serve(), site.serve());
    let mut twice = |tool, mut arguments: Value| {
        arguments["retry_key"] = json!("k");
        let outcome = first.call(tool, arguments.clone()).ok();
        assert_eq!(second.call(tool, arguments).ok(), outcome);
        outcome
    };
    let base = twice("create_task", json!({ "id": "t", "value": { "notes": [] } }));
    twice("vote", json!({ "id": "t" }));
    twice("save_task", json!({ "base": base, "edited": { "notes": ["once"] } }));
    let task = first.call("get_task", json!({ "id": "t" })).ok();
    assert_eq!(task["value"], json!({ "notes": ["once"], "votes": 1 }));
}

#[test]
fn a_retry_key_that_is_used_again_for_another_edit_is_refused() {
    let site = Site::new();
    let (mut first, mut second) = (site.serve(), site.serve());
    let create = |n| json!({ "id": "t", "value": { "n": n }, "retry_key": "k" });
    let base = first.call("create_task", create(1)).ok();
    second.call("create_task", create(2)).fails("invalid_input");

    let save = |n| json!({ "base": base, "edited": { "n": n }, "retry_key": "k" });
    let saved = first.call("save_task", save(3)).ok();
    second.call("save_task", save(4)).fails("invalid_input");
    let mut under_a_claim = save(3);
    under_a_claim["reservation"] = second.hold("ada", "t");
    assert_eq!(second.call("save_task", under_a_claim).ok(), saved);
    assert_eq!(first.call("get_task", json!({ "id": "t" })).ok(), saved);
}

#[test]
fn tasks_are_found_by_their_status_as_any_process_changes_it() {
    let site = Site::new();
    let (mut writer, mut reader) = (site.serve(), site.serve());
    let mut create = |id, value| writer.call("create_task", json!({ "id": id, "value": value }));
    let [d, c, b, a] = ["d", "c", "b", "a"].map(|id| create(id, json!({ "status": "todo" })).ok());
    let listed = create("listed", json!({ "status": ["todo"] })).ok();
    create("none", json!({})).ok();
    let mut find = |arguments| reader.call("find_tasks", arguments);

    let first = find(json!({ "status": "todo", "limit": 2 })).ok();
    assert_eq!(first["tasks"], json!([a, b]));
    let done = writer.call("save_task", json!({ "base": c, "edited": { "status": "done" } })).ok();
    let last = find(json!({ "status": "todo", "after": first["next"] })).ok();
    assert_eq!(last, json!({ "tasks": [d], "next": null }));

    assert_eq!(find(json!({ "status": "done" })).ok()["tasks"], json!([done]));
    assert_eq!(find(json!({ "status": ["todo"] })).ok()["tasks"], json!([listed]));
    assert_eq!(find(json!({ "status": null })).ok()["tasks"], json!([]));
    find(json!({ "status": "todo", "after": "b" })).fails("invalid_input");
    find(json!({})).fails("invalid_input");
}

#[test]
fn pages_follow_each_other_to_the_last() {
    let site = Site::new();
    let mut server = site.serve();
    for id in ["c", "a", "b"] {
        server.call("create_task", json!({ "id": id, "value": {} })).ok();
    }
    let first = server.call("list_tasks", json!({ "limit": 2 })).ok();
    assert_eq!([&first["tasks"][0]["id"], &first["tasks"][1]["id"]], ["a", "b"]);
    let last = server.call("list_tasks", json!({ "after": first["next"] })).ok();
    assert_eq!([&last["tasks"][0]["id"], &last["next"]], [&json!("c"), &Value::Null]);
}

#[test]
fn a_vote_never_overwrites_what_is_not_a_count() {
    let site = Site::new();
    let mut server = site.serve();
    for votes in [json!("many"), json!(1.5), json!([1]), json!(i64::MAX), json!(u64::MAX)] {
        let id = votes.to_string();
        let task = server.call("create_task", json!({ "id": id, "value": { "votes": votes } }));
        server.call("vote", json!({ "id": id })).fails("invalid_input");
        assert_eq!(server.call("get_task", json!({ "id": id })).ok(), task.ok());
    }
}
