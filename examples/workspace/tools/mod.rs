//! The server's state, and what all of its tools have in common.

mod analysis;
mod claims;
mod files;
mod replace;
mod sessions;
mod stats;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use leasehold::{Collection, Database, Files, LockManager};
use rmcp::handler::server::tool::{ToolCallContext, ToolRouter};
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, JsonObject};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, tool_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::analysis::Analyses;
use self::sessions::Sessions;
pub use self::tasks::Task;

/// Handles to the shared state. HTTP makes a clone for each request.
#[derive(Clone)]
pub struct Workspace {
    locks: LockManager,
    tasks: Collection<Task>,
    sessions: Sessions,
    files: Option<Files>,
    analyses: Analyses,
    tools: Arc<ToolRouter<Self>>,
}

/// The arguments or the result of a tool that has none.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

impl Workspace {
    pub fn new(
        db: &Database,
        files: Option<Files>,
        analyses: Analyses,
        session_idle: Duration,
    ) -> Self {
        let mut tools = Self::claim_tools()
            + Self::task_tools()
            + Self::session_tools()
            + Self::file_tools()
            + Self::analysis_tools()
            + Self::stats_tools();
        for tool in tools.map.values_mut() {
            if let Some(schema) = &mut tool.attr.output_schema {
                admit_reports(Arc::make_mut(schema));
            }
        }
        Self {
            locks: db.locks(),
            tasks: db.collection("tasks"),
            sessions: sessions::registry(db.locks(), session_idle),
            files,
            analyses,
            tools: Arc::new(tools),
        }
    }
}

/// Widens an output schema to "this, or a report", since some clients validate failures too.
///
/// It names only the fields that every report has: a model may be shown it once for each tool.
fn admit_reports(schema: &mut JsonObject) {
    let keywords = ["properties", "required", "additionalProperties"];
    let success: JsonObject = keywords.iter().filter_map(|key| schema.remove_entry(*key)).collect();
    let text = json!({ "type": "string" });
    let report = json!({
        "properties": { "code": text, "message": text, "next_step": text },
        "required": ["code", "message", "next_step"],
    });
    schema.insert("anyOf".into(), json!([success, report]));
}

#[tool_handler(
    router = self.tools,
    name = "workspace",
    instructions = "A task board and a folder that you share with other agents. Claim paths before \
                    long work on them, pass the reservation to your writes, and release it when you \
                    are done. A failure has a `code`, and a `next_step` that says what to do."
)]
impl ServerHandler for Workspace {
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        match self.tools.call(ToolCallContext::new(self, request, context)).await {
            // An extractor can only fail with a protocol error, so `Parameters` puts its report in one.
            Err(ErrorData { data: Some(report), .. }) => {
                Ok(CallToolResult::structured_error(report).into())
            }
            outcome => outcome,
        }
    }
}
