//! Fans 50 tool calls out over a pool of clients, each with a slow MCP server as its child process.
//!
//! Run it with `cargo run --example fan_out`. It starts itself again to be each of the servers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::ensure;
use leasehold::{Error, Limiter, Pool, Pooled};
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::transport::{TokioChildProcess, stdio};
use rmcp::{
    RoleClient, ServerHandler, ServiceExt, object, schemars, tool, tool_handler, tool_router,
};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

const CALLS: u64 = 50;
const POOL_SIZE: usize = 8;
const CALL_TIME: Duration = Duration::from_millis(100);
const OWNER: &str = "agent-7";
const SERVE: &str = "--serve";

type Client = RunningService<RoleClient, ()>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == SERVE) {
        SlowServer.serve(stdio()).await?.waiting().await?;
        return Ok(());
    }

    let pool = Pool::builder(connect)
        .capacity(POOL_SIZE)
        .check(|client| !client.is_transport_closed())
        .build();

    // Both times include starting servers: one for the first run, and the rest for the second.
    let serial = run(&pool, 1).await?;
    let pooled = run(&pool, POOL_SIZE).await?;
    println!("speed-up: {:.1} times", serial.div_duration_f64(pooled));

    let stats = pool.stats();
    ensure!(stats.created <= POOL_SIZE as u64, "started {} servers", stats.created);
    ensure!(stats.checkouts.in_use == 0, "a client was not returned");
    for client in pool.take_idle() {
        client.cancel().await?;
    }
    Ok(())
}

/// Makes all the calls, `width` at a time, checks what came back, and says how long it took.
async fn run(pool: &Pool<Client>, width: usize) -> anyhow::Result<Duration> {
    let (running, peak) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let call = async |number| {
        let client = pool.get(OWNER).await?;
        peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        let answer = square(&client, number).await;
        running.fetch_sub(1, SeqCst);
        if answer.is_err() {
            Pooled::discard(client);
        }
        answer
    };

    let start = Instant::now();
    let results = Limiter::new(width).map(OWNER, 0..CALLS, call).await;
    let (time, peak) = (start.elapsed(), peak.into_inner());
    println!("{CALLS} calls, {width} at a time: {time:.2?}, peak concurrency {peak}");

    let squares = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    ensure!(squares.into_iter().eq((0..CALLS).map(|n| n * n)), "a result is wrong or out of order");
    ensure!(peak == width, "{peak} calls ran at once, not {width}");
    Ok(time)
}

async fn connect() -> leasehold::Result<Client> {
    let mut command = Command::new(std::env::current_exe().map_err(Error::other)?);
    command.arg(SERVE);
    let child = TokioChildProcess::new(command).map_err(Error::other)?;
    ().serve(child).await.map_err(Error::other)
}

async fn square(client: &Client, value: u64) -> leasehold::Result<u64> {
    let request = CallToolRequestParams::new("square").with_arguments(object!({ "value": value }));
    let result = client.call_tool(request).await.map_err(Error::other)?;
    Ok(result.into_typed::<Number>().map_err(Error::other)?.value)
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
struct Number {
    value: u64,
}

struct SlowServer;

#[tool_router]
impl SlowServer {
    #[tool(description = "Squares a number, slowly")]
    async fn square(&self, Parameters(Number { value }): Parameters<Number>) -> Json<Number> {
        tokio::time::sleep(CALL_TIME).await;
        Json(Number { value: value.saturating_mul(value) })
    }
}

#[tool_handler]
impl ServerHandler for SlowServer {}
