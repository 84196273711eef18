//! Revisions, the list of tools, and the end of stdin.

use serde_json::{Value, json};

use crate::harness::{Site, stdout_of};

#[test]
fn each_earlier_revision_is_answered_in_kind() {
    let site = Site::new();
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut server = site.serve();
        let mut ask = |id: u64, method: &str, params: Value| {
            server.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
            server.reply(id).0["result"].take()
        };
        let client = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
        assert_eq!(ask(1, "initialize", hello)["protocolVersion"], revision);

        let result = ask(2, "tools/call", json!({ "name": "vote", "arguments": { "id": "t" } }));
        assert_eq!(result["isError"], true);
        let text = result["content"][0]["text"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(text).unwrap()["code"], "not_found");
    }
}

#[test]
fn every_tool_is_described_and_its_output_schema_admits_a_report() {
    let site = Site::new();
    let mut server = site.serve();
    let report = server.call("get_task", json!({ "id": "t" })).fails("not_found");
    let list = server.ask("tools/list", json!({}));
    for tool in server.reply(list).0["result"]["tools"].as_array().unwrap() {
        assert!(tool["description"].is_string(), "{tool}");
        let schema = tool["outputSchema"].as_object().unwrap();
        let at_the_root = ["$defs", "$schema", "anyOf", "type"];
        assert!(schema.keys().all(|key| at_the_root.contains(&key.as_str())), "{tool}");
        let required = schema["anyOf"][1]["required"].as_array().unwrap();
        assert!(required.iter().all(|field| report[field.as_str().unwrap()].is_string()));
    }
}

#[test]
fn the_server_ends_when_stdin_closes_even_while_a_call_waits() {
    let site = Site::new();
    let (mut ada, mut bob) = (site.serve(), site.serve());
    ada.hold("ada", "src");
    let waiting = bob.queue(json!({ "agent": "bob", "paths": ["src"] }));
    bob.close();
    bob.reply(waiting).fails("cancelled");
    ada.until_waiting(0);
}

#[test]
fn a_server_that_is_never_asked_anything_ends_quietly() {
    assert_eq!(stdout_of(&mut Site::new().command("serve")), "");
}
