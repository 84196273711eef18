//! The `leasehold` command, for operators, scripts and hooks. `docs/operations.md` is its manual.
//!
//! It uses only the library's public API. Each subcommand's module has its arguments and its work. They
//! all open the database through `location`, print through `output`, and fail with a `failure`.

mod backup;
mod failure;
mod files;
mod import;
mod jobs;
mod location;
mod output;
mod records;
mod run;
mod show;
#[cfg(unix)]
mod signals;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::failure::Result;
use crate::location::Location;
use crate::output::Output;

/// Look into, repair and back up a leasehold database, and run commands under its leases.
#[derive(Parser)]
#[command(
    name = "leasehold",
    version,
    after_help = "\
Examples:
  export LEASEHOLD_DB=\"$PWD/state.db\"
  leasehold status
  leasehold backup state.backup
  leasehold run --key build -- cargo build

Exit status:
  0 success, 1 failure, 2 bad usage, 75 a key is busy. `run` exits as its command does."
)]
struct Arguments {
    /// A SQLite file or a postgres:// URL
    #[arg(long, global = true, env = "LEASEHOLD_DB", value_name = "PATH_OR_URL")]
    // The URL may have a password.
    #[arg(hide_env_values = true, help_heading = "Common options")]
    db: Option<PathBuf>,
    /// Print one JSON value a line, in place of tables
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Status),
    Revoke(status::Revoke),
    Run(run::Run),
    Jobs(jobs::Jobs),
    List(records::List),
    Get(records::Get),
    Put(records::Put),
    Delete(records::Delete),
    Watch(records::Watch),
    Import(import::Import),
    Export(import::Export),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Check(backup::Check),
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  leasehold completions bash > ~/.local/share/bash-completion/completions/leasehold
  leasehold completions fish > ~/.config/fish/completions/leasehold.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    fn run(self, location: &Location, out: &mut Output) -> Result {
        match self {
            Self::Status(command) => command.run(location, out),
            Self::Revoke(command) => command.run(location, out),
            Self::Run(command) => command.run(location),
            Self::Jobs(command) => command.run(location, out),
            Self::List(command) => command.run(location, out),
            Self::Get(command) => command.run(location, out),
            Self::Put(command) => command.run(location, out),
            Self::Delete(command) => command.run(location, out),
            Self::Watch(command) => command.run(location, out),
            Self::Import(command) => command.run(location, out),
            Self::Export(command) => command.run(location, out),
            Self::Backup(command) => command.run(location, out),
            Self::Restore(command) => command.run(location, out),
            Self::Check(command) => command.run(location, out),
            Self::Completions { shell } => {
                // It would panic at a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
                Ok(out.write_all(&script)?)
            }
        }
    }
}

/// Whether arguments that have a mistake name the subcommand `run`.
fn is_about_run() -> bool {
    // clap stops at a mistake, which may come before the subcommand.
    let command = Arguments::command();
    let named = std::env::args_os().skip(1).find_map(|word| command.find_subcommand(word));
    named.is_some_and(|subcommand| subcommand.get_name() == "run")
}

fn main() -> ExitCode {
    #[cfg(unix)]
    if let Some(outcome) = run::supervise_if_asked() {
        return failure::exit(outcome);
    }
    let Arguments { db, json, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if is_about_run() => return failure::exit(Err(run::own_failure(error.into()))),
        Err(error) => return failure::exit(Err(error.into())),
    };
    let Some(command) = command else {
        let _ = write!(std::io::stderr(), "{}", Arguments::command().render_help());
        return failure::BAD_USAGE.into();
    };
    let (location, mut out) = (Location::new(db), Output::new(json));
    let outcome = command.run(&location, &mut out);
    let flushed = out.flush();
    let status = failure::exit(outcome.and(flushed.map_err(Into::into)));
    location.close();
    status
}
