//! The `serve` command: one state behind both transports, and an orderly end.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use leasehold::rmcp_3::serve_stdio;
use leasehold::{Database, Files};
use tokio_util::sync::CancellationToken;

use crate::tools::{Analyses, Workspace};
use crate::{database_file, http};

#[derive(clap::Args)]
pub struct Options {
    /// A SQLite file, which is created if it is missing, or a postgres:// URL.
    #[arg(long, value_name = "PATH_OR_URL")]
    pub db: PathBuf,
    /// The folder that the file tools work in. Give every server on one database the same.
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Also serve streamable HTTP at /mcp on this loopback address. Port 0 picks a free one.
    #[arg(long, value_name = "127.0.0.1:PORT", value_parser = http::loopback)]
    http: Option<SocketAddr>,
    /// Close a session, and release its claims, once it has gone unused for this long.
    #[arg(long, value_name = "N", default_value_t = 30 * 60 * 1000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    session_idle_ms: u64,
}

pub async fn run(db: Database, options: &Options) -> anyhow::Result<()> {
    let files = match &options.root {
        Some(root) => Some(Files::open(root, &db.locks()).await?),
        None => None,
    };
    let temporary;
    let cache = if let Some(file) = database_file(&options.db) {
        // The file tools keep out of anything whose name holds ".leasehold-".
        let mut folder = file.as_os_str().to_owned();
        folder.push(".leasehold-analyses");
        PathBuf::from(folder)
    } else {
        temporary = tempfile::tempdir()?;
        temporary.path().to_owned()
    };
    let session_idle = Duration::from_millis(options.session_idle_ms);
    let workspace = Workspace::new(&db, files, Analyses::open(&cache).await?, session_idle);

    let stop = CancellationToken::new();
    if let Some(address) = options.http {
        http::start(workspace.clone(), address, stop.clone()).await?;
    }
    let served = serve_stdio(workspace.clone()).await;
    stop.cancel();
    workspace.close_sessions().await?;
    Ok(served?)
}
