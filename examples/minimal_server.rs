//! An MCP server whose copies, one for each agent, share named counters and lose no increment.
//!
//! `cargo run --features rmcp-3 --example minimal_server -- counters.db`

use anyhow::Context;
use leasehold::{Collection, Database, Record};
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::transport::stdio;
use rmcp::{ServiceExt, tool, tool_router};

/// Behind an alias, rmcp lists no output schema, which a failure's report would not fit.
type Reply<T> = leasehold::Result<Json<T>>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Count {
    name: String,
    /// Any unique text. A call that is sent again with it counts once.
    retry_key: Option<String>,
}

struct Counters(Collection<u64>);

#[tool_router(server_handler)]
impl Counters {
    /// Adds one to a counter that all agents share, and returns its new value.
    #[tool]
    async fn count(&self, Parameters(args): Parameters<Count>) -> Reply<Record<u64>> {
        let update = self.0.update(args.name, |count| *count += 1);
        Ok(Json(update.or_insert(&0).retry_key(args.retry_key).await?))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("give the path of a database")?;
    let db = Database::open(path).await?;
    let counters = Counters(db.collection("counters"));
    let serve = async { anyhow::Ok(counters.serve(stdio()).await?.waiting().await?) };
    let served = serve.await;
    // This moves the latest writes out of SQLite's log, so that the file alone holds everything.
    db.close().await?;
    served.map(drop)
}
