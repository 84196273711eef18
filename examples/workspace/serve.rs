//! The `serve` command: one state behind both transports, and an orderly end.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use leasehold::rmcp_3::serve_stdio;
use leasehold::{Database, Files};
use tokio_util::sync::CancellationToken;

use crate::tools::{Analyses, Workspace};
use crate::{database_file, http, with_database};

#[derive(clap::Args)]
pub struct Options {
    /// A SQLite file, which is created if it is missing, or a postgres:// URL.
    #[arg(long, value_name = "PATH_OR_URL")]
    db: PathBuf,
    /// The folder that the file tools work in. Give every server on one database the same.
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// The queue that the work tools use, for a database that has several.
    #[arg(long, value_name = "NAME", default_value = "work")]
    queue: String,
    /// Also serve streamable HTTP at /mcp on this loopback address. Port 0 picks a free one.
    #[arg(long, value_name = "127.0.0.1:PORT", value_parser = http::loopback)]
    http: Option<SocketAddr>,
    /// Close a session, and release its claims, once it has gone unused for this long.
    #[arg(long, value_name = "N", default_value_t = 30 * 60 * 1000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    session_idle_ms: u64,
    /// Let each agent claim this often, over all servers. It may use a minute's claims at once.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    claims_per_minute: Option<u32>,
    /// Let one process serve all the launches that have these arguments.
    #[arg(long)]
    share: bool,
    /// End that process once it has had no client for this long. The default is a minute.
    #[arg(long, value_name = "N", requires = "share")]
    share_idle_ms: Option<u64>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    if options.share {
        return run_shared(options);
    }
    with_database(&options.db, |db| serve(db, options, serve_stdio))
}

#[cfg(feature = "share")]
fn run_shared(options: &Options) -> anyhow::Result<()> {
    let idle = options.share_idle_ms.map(Duration::from_millis);
    let mut share = leasehold::share::Share::new("workspace", env!("CARGO_PKG_VERSION")).idle(idle);
    // The same relative path means another file in another folder.
    for path in database_file(&options.db).into_iter().chain(options.root.as_deref()) {
        share = share.config(std::path::absolute(path)?);
    }
    let Some(mut listener) = share.relay_or_listen()? else { return Ok(()) };

    let serve_clients = async move |workspace: Workspace| {
        while let Some(client) = listener.accept().await? {
            let served = leasehold::rmcp_3::serve_client(workspace.clone(), client);
            tokio::spawn(async { served.await.unwrap_or_else(crate::log) });
        }
        Ok(())
    };
    with_database(&options.db, |db| serve(db, options, serve_clients))
}

#[cfg(not(feature = "share"))]
fn run_shared(_: &Options) -> anyhow::Result<()> {
    anyhow::bail!("--share needs a build with `--features rmcp-3,share`")
}

/// Opens the workspace, and closes it once `serve_clients` has finished.
async fn serve(
    db: Database,
    options: &Options,
    serve_clients: impl AsyncFnOnce(Workspace) -> leasehold::Result<()>,
) -> anyhow::Result<()> {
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
    let analyses = Analyses::open(&cache).await?;
    let workspace = Workspace::new(&db, &options.queue, files, analyses, session_idle).await?;
    let workspace = workspace.with_claims_per_minute(&db, options.claims_per_minute);

    let stop = CancellationToken::new();
    if let Some(address) = options.http {
        http::start(workspace.clone(), &db, address, http::Sessions::Kept, stop.clone()).await?;
    }
    let served = serve_clients(workspace.clone()).await;
    stop.cancel();
    workspace.close_sessions().await?;
    Ok(served?)
}
