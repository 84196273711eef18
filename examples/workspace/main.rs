//! An MCP server through which agents share a task board and a folder. `docs/server.md` is its manual.
//!
//! It has no lock, retry loop or merge logic of its own: each tool is a call or two into leasehold.

mod arguments;
mod demo;
mod http;
mod serve;
#[path = "../../src/bin/leasehold/show/mod.rs"]
mod show;
mod tools;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use leasehold::Database;

use crate::show::{printable, write_leases};

/// A task board and a folder that many agents share over MCP.
#[derive(Parser)]
#[command(name = "workspace", version)]
enum Command {
    /// Serve MCP on stdin and stdout, until stdin closes.
    Serve(serve::Options),
    /// Race several servers, on a plain JSON file and on leasehold, and count what each loses.
    Demo {
        /// The database to run on. By default, a temporary SQLite file.
        #[arg(long, value_name = "PATH_OR_URL")]
        db: Option<PathBuf>,
    },
    /// Show who holds a claim and who waits for one.
    Status {
        /// A SQLite file or a postgres:// URL.
        #[arg(long, value_name = "PATH_OR_URL")]
        db: PathBuf,
    },
    /// The server without leasehold that `demo` compares with.
    #[command(hide = true)]
    Plain { folder: PathBuf },
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(options) => serve::run(&options),
            Self::Demo { db } => block_on(demo::run(db)),
            Self::Status { db } => {
                // Opening would create it, and then show a mistyped path as an idle workspace.
                let is_missing = database_file(&db).is_some_and(|file| !file.exists());
                ensure!(!is_missing, "not_found: there is no database at {db:?}");
                with_database(&db, status)
            }
            Self::Plain { folder } => block_on(demo::plain::run(folder)),
        }
    }
}

async fn status(db: Database) -> anyhow::Result<()> {
    let overview = db.locks().overview().await?;
    Ok(write_leases(&mut anstream::stdout(), &overview, usize::MAX)?)
}

/// Runs `work` on a database, and closes the database whatever the outcome. Closing moves the latest
/// writes out of SQLite's log, so that the file alone holds everything.
fn with_database<F>(location: &Path, work: impl FnOnce(Database) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    let db = Database::open(location).wait()?;
    let outcome = block_on(work(db.clone()));
    // Closing waits for every handle. Those of tasks, such as a stalled HTTP call, end with the runtime.
    let closed = db.close().wait();
    outcome.and(closed.map_err(Into::into))
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for a read of stdin, which cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    match Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(error);
            ExitCode::FAILURE
        }
    }
}

/// Writes one line to stderr. A host that has closed stderr is no reason to stop.
fn log(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "workspace: {}", printable(&line.to_string()));
}

/// The path of a database's file, unless its location is a URL.
fn database_file(location: &Path) -> Option<&Path> {
    (!location.to_string_lossy().contains("://")).then_some(location)
}
