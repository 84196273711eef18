//! `ResourceUpdates`, in a server that runs inside the test. `memory::resource` has real processes.

use leasehold::rmcp_3::{ResourceSource, ResourceUpdates};
use leasehold::{Collection, Database};
use rmcp::model::{
    ServerCapabilities, ServerConfig, SubscribeRequestParams, SubscriptionFilter,
    UnsubscribeRequestParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use crate::harness::request;
use crate::support::PATIENCE;

/// The record that the server changes at the worst moment: as a subscription is acknowledged.
const RACING: &str = "racing";

#[derive(Clone)]
struct Notes {
    db: Database,
    notes: Collection<u32>,
    updates: ResourceUpdates,
}

impl Notes {
    async fn new() -> Self {
        let db = Database::memory();
        let notes = db.collection("notes");
        let id_of = |uri: &str| uri.strip_prefix("note://").map(String::from);
        let updates = ResourceUpdates::new([ResourceSource::records(&notes, id_of)]).await.unwrap();
        Self { db, notes, updates }
    }

    fn change(&self, id: &str) {
        self.notes.update(id, |n| *n += 1).or_insert(&0).wait().unwrap();
    }

    fn connect(&self) -> Client {
        let (ours, theirs) = tokio::io::duplex(1 << 10);
        let server = self.clone();
        tokio::spawn(async { server.serve(theirs).await.unwrap().waiting().await });
        Client(BufReader::new(ours))
    }

    /// A listener, and the URIs that were acknowledged to it.
    async fn listener(&self, uris: &[String]) -> (Client, Value) {
        let mut client = self.connect();
        let filter = json!({ "notifications": { "resourceSubscriptions": uris } });
        client.send(request(1, "subscriptions/listen", filter)).await;
        let accepted =
            client.next().await["params"]["notifications"]["resourceSubscriptions"].take();
        (client, accepted)
    }

    async fn earlier_client(&self) -> Client {
        let mut client = self.connect();
        let info = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info });
        client.ask("initialize", hello).await;
        client.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        client
    }

    /// A subscriber of each revision.
    async fn subscribers(&self, ids: &[&str]) -> [Client; 2] {
        let uris: Vec<_> = ids.iter().map(uri).collect();
        let mut earlier = self.earlier_client().await;
        for uri in &uris {
            assert_eq!(earlier.subscribe(uri).await["result"], json!({}));
        }
        [self.listener(&uris).await.0, earlier]
    }
}

impl ServerHandler for Notes {
    fn get_info(&self) -> ServerConfig {
        let offers = ServerCapabilities::builder().enable_resources();
        ServerConfig::new(offers.enable_resources_subscribe().build())
    }

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(self.updates.accept(asked))
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        self.change(RACING);
        Ok(self.updates.listen(&subscription).await?)
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.updates.subscribe(&request.uri, &call.peer).await?;
        self.change(RACING);
        Ok(())
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.updates.unsubscribe(&request.uri, &call.peer);
        Ok(())
    }
}

struct Client(BufReader<DuplexStream>);

impl Client {
    async fn send(&mut self, message: Value) {
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn next(&mut self) -> Value {
        let mut line = String::new();
        let read = tokio::time::timeout(PATIENCE, self.0.read_line(&mut line));
        read.await.expect("no message came").unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })).await;
        self.next().await
    }

    async fn subscribe(&mut self, uri: &str) -> Value {
        self.ask("resources/subscribe", json!({ "uri": uri })).await
    }

    async fn hears_next_of(&mut self, id: &str) {
        let update = self.next().await;
        assert_eq!(update["method"], "notifications/resources/updated");
        assert_eq!(update["params"]["uri"], uri(id));
    }
}

fn uri(id: impl std::fmt::Display) -> String {
    format!("note://{id}")
}

#[tokio::test]
async fn a_subscriber_hears_of_its_own_records_and_of_no_others() {
    let server = Notes::new().await;
    let mut clients = server.subscribers(&["a", "b"]).await;
    server.change("other");
    server.change("b");
    for client in &mut clients {
        client.hears_next_of("b").await;
    }
    server.notes.delete("b").await.unwrap();
    for client in &mut clients {
        client.hears_next_of("b").await;
    }
}

#[tokio::test]
async fn a_change_just_as_a_listener_is_acknowledged_is_not_missed() {
    let server = Notes::new().await;
    server.listener(&[uri(RACING)]).await.0.hears_next_of(RACING).await;
}

#[tokio::test]
async fn a_change_just_as_an_earlier_client_subscribes_is_not_missed() {
    let server = Notes::new().await;
    let mut client = server.earlier_client().await;
    // The reply and the notification may come in either order.
    let messages = [client.subscribe(&uri(RACING)).await, client.next().await];
    assert!(messages.iter().any(|message| message["params"]["uri"] == uri(RACING)));
}

#[tokio::test]
async fn a_subscriber_that_is_far_behind_hears_once_of_each_resource() {
    let server = Notes::new().await;
    let mut clients = server.subscribers(&["a", "z"]).await;
    // This thread runs the server too, so it sees none of these until it has been given all.
    (0..2_500).for_each(|n| server.change(&n.to_string()));
    server.change("z");
    for client in &mut clients {
        client.hears_next_of("a").await;
        client.hears_next_of("z").await;
    }
    server.change("z");
    for client in &mut clients {
        client.hears_next_of("z").await;
    }
}

#[tokio::test]
async fn unsubscribing_ends_one_subscription_of_one_connection() {
    let server = Notes::new().await;
    let [_, mut stays] = server.subscribers(&["a", "z"]).await;
    let [_, mut leaves] = server.subscribers(&["a", "z"]).await;
    leaves.ask("resources/unsubscribe", json!({ "uri": uri("a") })).await;
    server.change("a");
    server.change("z");
    stays.hears_next_of("a").await;
    leaves.hears_next_of("z").await;
}

#[tokio::test]
async fn a_subscriber_has_a_bounded_number_of_uris_of_bounded_length() {
    let server = Notes::new().await;
    let (most, too_long) = (Vec::from_iter((0..1_024).map(uri)), uri("x".repeat(4 << 10)));
    let asked = [&[too_long.clone(), "other://a".into()], &most[..], &[uri("extra")]].concat();
    assert_eq!(server.listener(&asked).await.1, json!(most));

    let mut client = server.earlier_client().await;
    assert_eq!(client.subscribe(&too_long).await["error"]["data"]["code"], "limit_exceeded");
    for uri in most.iter().chain(&most[..1]) {
        assert_eq!(client.subscribe(uri).await["result"], json!({}));
    }
    assert_eq!(client.subscribe(&uri("extra")).await["error"]["data"]["code"], "limit_exceeded");
}

#[tokio::test]
async fn a_subscription_does_not_keep_the_database_open_once_its_server_has_gone() {
    let server = Notes::new().await;
    let db = server.db.clone();
    let mut client = server.earlier_client().await;
    client.subscribe(&uri("a")).await;
    drop((client, server));
    db.close().await.unwrap();
}
