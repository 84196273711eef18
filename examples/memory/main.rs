//! A knowledge graph that many agents share over MCP, in place of the official memory server.
//! `docs/memory.md` is its manual.
//!
//! It has no lock, retry loop or index of its own: each tool is one transaction, in `graph`.

mod graph;
mod import;
mod model;
mod server;
mod tools;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, ensure};
use clap::Parser;
use leasehold::Database;
use leasehold::rmcp_3::serve_stdio;

use self::graph::Graph;
use self::server::Server;

/// Serves a knowledge graph over MCP on stdin and stdout, until stdin closes.
///
/// MEMORY_FILE_PATH names the official server's memory.jsonl, which is imported once and left as it is.
#[derive(Parser)]
#[command(name = "memory", version)]
struct Options {
    /// A SQLite file or a postgres:// URL. By default, MEMORY_FILE_PATH with ".db" added.
    #[arg(long, global = true, value_name = "PATH_OR_URL")]
    db: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the graph as a memory.jsonl.
    Export,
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

fn run(Options { db, command }: Options) -> anyhow::Result<()> {
    let (location, file) = locate(db)?;
    if matches!(command, Some(Command::Export)) {
        // Opening would create it, and then show a mistyped path as an empty graph.
        let is_url = location.to_string_lossy().contains("://");
        let exists = is_url || location.exists() || file.as_ref().is_some_and(|file| file.exists());
        ensure!(exists, "there is no database at {location:?}, and no file to import");
    }

    let db = Database::open(location).wait()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let graph = Graph::open(&db).await?;
        if let Some(file) = &file {
            import::once(&db, &graph, file).await?;
        }
        match command {
            Some(Command::Export) => export(&db, &graph).await,
            None => Ok(serve_stdio(Server::new(db.clone(), graph).await?).await?),
        }
    });
    // Dropping the runtime would wait for a read of stdin, which cannot be interrupted.
    runtime.shutdown_background();
    // This moves the latest writes out of SQLite's log, so that the file alone holds everything.
    let closed = db.close().wait();
    outcome.and(closed.map_err(Into::into))
}

/// Where the database is, and the file to import into it.
fn locate(db: Option<PathBuf>) -> anyhow::Result<(PathBuf, Option<PathBuf>)> {
    let named = env::var_os("MEMORY_FILE_PATH").filter(|path| !path.is_empty());
    let file = match (named, &db) {
        (Some(path), _) => PathBuf::from(path),
        (None, Some(db)) => return Ok((db.clone(), None)),
        (None, None) => {
            let home = env::home_dir().context("there is no home folder: set MEMORY_FILE_PATH")?;
            let folder = home.join(".leasehold");
            fs::create_dir_all(&folder).map_err(|why| anyhow::anyhow!("{folder:?}: {why}"))?;
            folder.join("memory.jsonl")
        }
    };
    ensure!(!file.is_dir(), "MEMORY_FILE_PATH has to name a file, but {file:?} is a folder");
    let mut beside = file.clone();
    beside.as_mut_os_string().push(".db");
    // Starting afresh in whichever folder the host chose would look as if the memory were lost.
    ensure!(
        file.is_absolute() || file.exists() || beside.exists(),
        "there is no file {file:?} here: make MEMORY_FILE_PATH absolute, without `~` or variables. \
         The official server keeps a file with a relative path in its npm package's `dist` folder"
    );
    Ok((db.unwrap_or(beside), Some(file)))
}

async fn export(db: &Database, graph: &Graph) -> anyhow::Result<()> {
    let whole = db.transact(async |tx| graph.read(&tx).await).await?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = whole
        .into_lines()
        .try_for_each(|line| writeln!(stdout, "{}", serde_json::to_string(&line)?))
        .and_then(|()| stdout.flush());
    match written {
        // As in `memory export | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Writes one line to stderr. A host that has closed stderr is no reason to stop.
fn log(line: impl Display) {
    let line = line.to_string().replace(char::is_control, "\u{fffd}");
    let _ = writeln!(io::stderr(), "memory: {line}");
}
