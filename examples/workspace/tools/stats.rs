//! The counters of each primitive.

use leasehold::lock::LockStats;
use leasehold::session::SessionStats;
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Nothing, Workspace};
use crate::arguments::Parameters;

#[derive(Serialize, JsonSchema)]
struct Stats {
    locks: LockStats,
    sessions: SessionStats,
}

#[tool_router(router = stats_tools, vis = "pub(super)")]
impl Workspace {
    /// Gives the counters of this server process.
    #[tool(annotations(read_only_hint = true))]
    fn stats(&self, _: Parameters<Nothing>) -> Json<Stats> {
        Json(Stats { locks: self.locks.stats(), sessions: self.sessions.stats() })
    }
}
