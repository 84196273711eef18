//! Two copies of the server on one database, as a host would start them.

use std::path::Path;

use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::transport::TokioChildProcess;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};

struct Agent(RunningService<RoleClient, ()>);

impl Agent {
    async fn start(db: &Path) -> Self {
        let mut server = tokio::process::Command::new(env!("CARGO_BIN_EXE_notes-server"));
        server.arg(db);
        Self(().serve(TokioChildProcess::new(server).unwrap()).await.unwrap())
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<Value, Value> {
        let arguments = serde_json::from_value(arguments).unwrap();
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        let result = self.0.call_tool(request).await.unwrap();
        let content = result.structured_content.unwrap();
        if result.is_error == Some(true) { Err(content) } else { Ok(content) }
    }
}

#[tokio::test]
async fn two_agents_share_a_note() {
    let folder = tempfile::tempdir().unwrap();
    let db = folder.path().join("notes.db");
    let (ada, bob) = (Agent::start(&db).await, Agent::start(&db).await);

    let held = ada.call("claim", json!({"agent": "ada", "note": "plan"})).await.unwrap();
    let claim = json!({"agent": "bob", "note": "plan", "wait_ms": 0});
    let busy = bob.call("claim", claim).await.unwrap_err();
    assert_eq!((&busy["code"], &busy["holders"][0]["owner"]), (&json!("busy"), &json!("ada")));

    let line = json!({"note": "plan", "line": "first the lexer", "reservation": held["id"]});
    ada.call("append", line).await.unwrap();
    assert_eq!(bob.call("count", json!({"note": "plan"})).await, Ok(json!({"words": 3})));

    ada.0.cancel().await.unwrap();
    bob.0.cancel().await.unwrap();
}
