//! The server's state, and what all of its tools have in common.

mod analysis;
mod claims;
mod files;
mod replace;
mod sessions;
mod stats;
mod tasks;
mod work;

use std::sync::Arc;
use std::time::Duration;

use leasehold::rmcp_3::with_reports;
use leasehold::shared::SharedRateLimiter;
use leasehold::store::Index;
use leasehold::{Collection, Database, Files, LockManager, Queue, Result};
use rmcp::handler::server::tool::ToolRouter;
use rmcp::{ServerHandler, tool_handler};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::analysis::Analyses;
use self::sessions::Sessions;
pub use self::tasks::Task;

/// Handles to the shared state. HTTP makes a clone for each request.
#[derive(Clone)]
pub struct Workspace {
    locks: LockManager,
    tasks: Collection<Task>,
    tasks_by_status: Index<Task>,
    sessions: Sessions,
    claim_rate: Option<SharedRateLimiter>,
    files: Option<Files>,
    analyses: Analyses,
    work: Queue<Value, Value>,
    tools: Arc<ToolRouter<Self>>,
}

/// The arguments or the result of a tool that has none.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

impl Workspace {
    pub async fn new(
        db: &Database,
        queue: &str,
        files: Option<Files>,
        analyses: Analyses,
        session_idle: Duration,
    ) -> Result<Self> {
        let tools = Self::claim_tools()
            + Self::task_tools()
            + Self::work_tools()
            + Self::session_tools()
            + Self::file_tools()
            + Self::analysis_tools()
            + Self::stats_tools();
        let tasks = db.collection("tasks");
        Ok(Self {
            locks: db.locks(),
            tasks_by_status: tasks.index("by_status", ["/status"]).await?,
            tasks,
            sessions: Sessions::new(db, session_idle),
            claim_rate: None,
            files,
            analyses,
            work: db.queue(queue),
            tools: Arc::new(with_reports(tools)),
        })
    }
}

#[tool_handler(
    router = self.tools,
    name = "workspace",
    instructions = "A task board and a folder that you share with other agents. Claim paths before \
                    long work on them, pass the reservation to your writes, and release it when you \
                    are done. A failure has a `code`, and a `next_step` that says what to do."
)]
impl ServerHandler for Workspace {}
