//! The counters of each primitive.

use leasehold::Result;
use leasehold::cache::CacheStats;
use leasehold::disk_cache::DiskCacheStats;
use leasehold::files::{Files, FilesStats};
use leasehold::limit::LimiterStats;
use leasehold::lock::LockStats;
use leasehold::session::SessionStats;
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::Parameters;

#[derive(Serialize, JsonSchema)]
struct Stats {
    /// The process that has these counters. With `--share`, it is the shared one.
    pid: u32,
    locks: LockStats,
    sessions: SessionStats,
    limiter: LimiterStats,
    cache: CacheStats,
    disk_cache: DiskCacheStats,
    /// Null if there is no shared folder.
    files: Option<FilesStats>,
}

#[tool_router(router = stats_tools, vis = "pub(super)")]
impl Workspace {
    /// Gives the counters of this server process.
    #[tool(annotations(read_only_hint = true))]
    async fn stats(&self, _: Parameters<Nothing>, call: CancellationToken) -> Result<Json<Stats>> {
        Ok(Json(Stats {
            pid: std::process::id(),
            locks: self.locks.stats(),
            sessions: self.sessions.local.stats(),
            limiter: self.analyses.limiter.stats(),
            cache: self.analyses.memory.stats(),
            disk_cache: self.analyses.disk.stats().cancel_on(call.cancelled_owned()).await?,
            files: self.files.as_ref().map(Files::stats),
        }))
    }
}
