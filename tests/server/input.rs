//! Bad and oversized arguments: each gets a report, and changes nothing.

use serde_json::{Value, json};

use crate::harness::{Server, Site, request};

#[track_caller]
fn assert_untouched(server: &mut Server) {
    assert_eq!(server.call("list_tasks", json!({})).ok()["tasks"], json!([]));
    assert!(server.holders().is_empty());
}

#[test]
fn every_argument_of_every_tool_is_refused_by_name_if_it_is_of_the_wrong_type() {
    let site = Site::new();
    let mut server = site.serve();
    let list = server.ask("tools/list", json!({}));
    for tool in server.reply(list).0["result"]["tools"].as_array().unwrap() {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        let known = schema["properties"].as_object().into_iter().flat_map(|known| known.keys());
        // These are any JSON, so no type is wrong for them.
        let takes_anything =
            [("add_work", "value"), ("finish_work", "result"), ("find_tasks", "status")];
        let known = known.filter(|argument| !takes_anything.contains(&(name, argument.as_str())));
        for argument in known.map(String::as_str).chain(["misspelt"]) {
            let report = server.call(name, json!({ argument: -0.5 })).fails("invalid_input");
            assert!(report["message"].as_str().unwrap().contains(argument), "{name}: {report}");
        }
        if schema["required"].is_array() {
            server.call(name, json!({})).fails("invalid_input");
        }
    }
    assert_untouched(&mut server);
}

#[test]
fn arguments_that_make_no_sense_are_invalid() {
    let site = Site::new();
    let mut server = site.serve();
    for (tool, arguments) in [
        ("claim", json!({ "agent": "a", "paths": [] })),
        ("claim", json!({ "agent": "a", "paths": [""] })),
        ("claim", json!({ "agent": "a", "paths": ["fine", "../up"] })),
        ("claim", json!({ "agent": "a", "paths": ["a"], "ttl_ms": 0 })),
        ("claim", json!({ "agent": "a", "paths": ["a"], "wait_ms": -1 })),
        ("release", json!({ "reservation": "not an id" })),
        ("create_task", json!({ "id": "t", "value": [1] })),
        ("list_tasks", json!({ "limit": 0 })),
        ("save_task", json!({ "base": { "id": "t", "value": {} }, "edited": {} })),
    ] {
        server.call(tool, arguments).fails("invalid_input");
    }
    assert_untouched(&mut server);
}

#[test]
fn input_past_a_limit_is_refused_in_a_short_report() {
    let site = Site::new();
    let mut server = site.serve();
    let long = "x".repeat(5000);
    let many: Vec<_> = (0..1025).map(|n| n.to_string()).collect();
    let deep = (0..101).fold(json!(1), |inner, _| json!({ "a": inner }));
    for (tool, arguments, code) in [
        ("claim", json!({ "agent": long, "paths": ["a"] }), "limit_exceeded"),
        ("claim", json!({ "agent": "a", "paths": [long] }), "limit_exceeded"),
        ("claim", json!({ "agent": "a", "paths": many }), "limit_exceeded"),
        ("claim", json!({ "agent": "a", "paths": long }), "invalid_input"),
        ("open_session", json!({ "agent": long }), "limit_exceeded"),
        ("get_task", json!({ "id": long }), "limit_exceeded"),
        ("create_task", json!({ "id": "t", "value": deep }), "limit_exceeded"),
        (
            "create_task",
            json!({ "id": "t", "value": { "a": "x".repeat(16 << 20) } }),
            "limit_exceeded",
        ),
    ] {
        assert!(server.call(tool, arguments).fails(code).to_string().len() < 1000);
    }
    assert_untouched(&mut server);
}

#[test]
fn a_call_whose_json_cannot_be_held_is_still_answered() {
    let site = Site::new();
    let mut server = site.serve();
    let deep = format!("{}1{}", "[".repeat(10_000), "]".repeat(10_000));
    for (id, json) in (1000..).zip([&deep, r#""\ud800""#, "1e999"]) {
        let arguments = json!({ "id": "t", "value": { "a": "HERE" } });
        let call =
            request(id, "tools/call", json!({ "name": "create_task", "arguments": arguments }));
        server.send(call.to_string().replace(r#""HERE""#, json));
        server.reply(id).fails("invalid_input");
    }
    server.send("not JSON at all");
    assert_untouched(&mut server);
}

#[test]
fn extreme_numbers_and_odd_text_are_ordinary_input() {
    let site = Site::new();
    let mut server = site.serve();
    let claim = json!({ "agent": "a", "paths": ["a"], "ttl_ms": u64::MAX, "wait_ms": u64::MAX });
    assert!(server.call("claim", claim).ok()["expires_in_ms"].as_u64() < Some(1 << 53));
    server.call("revoke", json!({ "fence": u64::MAX, "reason": "" })).fails("not_found");
    server.call("list_tasks", json!({ "limit": u64::MAX, "after": Value::Null })).ok();

    let text = "'; DROP TABLE leasehold_meta; --\n\u{1b}[2J 日本語 🦀";
    let value = json!({ text: text, "big": u64::MAX, "small": 5e-324 });
    server.call("create_task", json!({ "id": text, "value": value })).ok();
    assert_eq!(server.call("get_task", json!({ "id": text })).ok()["value"], value);
}
