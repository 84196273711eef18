//! The graph as a resource.

use serde_json::{Value, json};

use super::{create, entity, graph, relation, serve};
use crate::harness::{Server, Site, request};

const URI: &str = "memory://knowledge-graph";

#[track_caller]
fn hear_update(server: &mut Server) {
    let update = server.message(|message| message["method"] == "notifications/resources/updated");
    assert_eq!(update["params"]["uri"], URI);
}

/// Changes each collection from another process, and then from the subscriber's own.
fn hear_every_change(site: &Site, subscriber: &mut Server, own_call: Value) {
    let mut other = serve(site);
    create(&mut other, &[entity("a", &[])], &[]);
    hear_update(subscriber);
    create(&mut other, &[], &[relation("a", "b")]);
    hear_update(subscriber);
    subscriber.send(own_call);
    hear_update(subscriber);
}

fn plain_request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

fn deletion() -> Value {
    json!({ "name": "delete_entities", "arguments": { "entityNames": ["b"] } })
}

#[test]
fn the_resource_is_the_whole_graph() {
    let site = Site::new();
    let mut server = serve(&site);
    create(&mut server, &[entity("a", &["x"])], &[relation("a", "b")]);
    let read = server.ask("resources/read", json!({ "uri": URI }));
    let text = server.reply(read).0["result"]["contents"][0]["text"].take();
    let whole: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    assert_eq!(whole, graph(&[entity("a", &["x"])], &[relation("a", "b")]));

    let other = server.ask("resources/read", json!({ "uri": "memory://other" }));
    assert!(server.reply(other).0["error"].is_object());
}

#[test]
fn a_listener_hears_of_every_process_and_does_not_keep_the_server_alive() {
    let site = Site::new();
    let mut server = serve(&site);
    let filter = json!({ "notifications": { "resourceSubscriptions": [URI] } });
    server.ask("subscriptions/listen", filter);
    server.message(|message| message["method"] == "notifications/subscriptions/acknowledged");
    hear_every_change(&site, &mut server, request(9, "tools/call", deletion()));
    server.close();
}

#[test]
fn a_subscriber_of_an_earlier_revision_hears_of_every_process() {
    let site = Site::new();
    let mut server = serve(&site);
    let client = json!({ "name": "test", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    server.send(plain_request(1, "initialize", hello));
    assert_eq!(server.reply(1).0["result"]["capabilities"]["resources"]["subscribe"], true);
    server.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    server.send(plain_request(2, "resources/subscribe", json!({ "uri": URI })));
    assert_eq!(server.reply(2).0["result"], json!({}));

    hear_every_change(&site, &mut server, plain_request(3, "tools/call", deletion()));
    server.close();
}
