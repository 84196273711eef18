//! An MCP server whose tasks outlive it. Run several on one database, and any answers for any task.
//!
//! Its tools are those that the official conformance suite asks for. `docs/jobs.md` is its manual.

#[path = "../workspace/http.rs"]
mod http;
mod tools;
mod work;

use std::fmt::Display;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use leasehold::Database;
use leasehold::rmcp_3::Tasks;
use tokio_util::sync::CancellationToken;

const TASKS_AT_ONCE: usize = 32;

/// Serves MCP tasks on stateless HTTP at /mcp, until it is signalled.
#[derive(Parser)]
#[command(name = "jobs", version)]
struct Options {
    /// A SQLite file, which is created if it is missing, or a postgres:// URL.
    #[arg(long, value_name = "PATH_OR_URL")]
    db: PathBuf,
    /// The loopback address to listen on. Port 0 picks a free one.
    #[arg(long, value_name = "127.0.0.1:PORT", value_parser = http::loopback)]
    http: SocketAddr,
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(error);
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    let db = Database::open(&options.db).wait()?;
    let served = tokio::runtime::Runtime::new()?.block_on(serve(&db, options.http));
    served.and(db.close().wait().map_err(Into::into))
}

async fn serve(db: &Database, address: SocketAddr) -> anyhow::Result<()> {
    let (tasks, signalled) = (Tasks::new(db, "jobs"), signalled()?);
    let server = tools::Jobs::new(tasks.clone());
    http::start(server, db, address, http::Sessions::None, CancellationToken::new()).await?;
    // The signal gives the running tasks back, so they go on at another server.
    Ok(tasks.work(TASKS_AT_ONCE, work::run).cancel_on(signalled).await?)
}

#[cfg(unix)]
fn signalled() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signalled() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}

fn log(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "jobs: {line}");
}
