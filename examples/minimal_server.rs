//! An MCP server whose copies, one for each agent, share named counters and lose no increment.
//!
//! `cargo run --features rmcp-3 --example minimal_server -- counters.db`

use leasehold::rmcp_3::{Parameters, serve_stdio, with_reports};
use leasehold::{Collection, Database, Error, Record, Result};
use rmcp::{Json, ServerHandler, tool, tool_handler, tool_router};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    name: String,
    /// Any unique text. A call that is sent again with it counts once.
    retry_key: Option<String>,
}

struct Counters(Collection<u64>);

#[tool_router]
impl Counters {
    /// Adds one to a counter that all agents share, and returns its new value.
    #[tool]
    async fn count(&self, Parameters(args): Parameters<Count>) -> Result<Json<Record<u64>>> {
        let update = self.0.update(args.name, |count| *count += 1);
        Ok(Json(update.or_insert(&0).retry_key(args.retry_key).await?))
    }
}

#[tool_handler(router = with_reports(Self::tool_router()))]
impl ServerHandler for Counters {}

#[tokio::main]
async fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or_else(|| Error::other("give a database's path"))?;
    let db = Database::open(path).await?;
    let served = serve_stdio(Counters(db.collection("counters"))).await;
    served.and(db.close().await)
}
