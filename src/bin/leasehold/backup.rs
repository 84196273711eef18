//! `backup`, `restore` and `check`: the whole database at once.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use leasehold::database::DumpSummary;
use leasehold::{Code, Database};

use crate::failure::{FAILED, Failure, Result};
use crate::files::{self, NewFile, Unit};
use crate::location::Location;
use crate::output::{Output, counted};
use crate::show::printable;

/// `status` hides those, so its counts are lower.
const WITH_INTERNAL: &str = "counting any of the library's own";

/// Copy everything as it is at one instant, while servers run
///
/// A backup has the records, indexes, guards, queues, sessions, reservations and retry keys. It holds
/// secrets, so only its owner can read the file. The file gets its name once it is whole and on the disk.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold backup state.backup --db state.db
  (umask 077; leasehold backup - | gzip > state.backup.gz)")]
pub struct Backup {
    /// The file to create, or - for stdout. It must not exist
    file: PathBuf,
}

impl Backup {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        if files::is_standard_stream(&self.file) {
            return back_up_to_stdout(location);
        }
        let (db, file) = (location.read_only()?, NewFile::create(&self.file)?);
        let summary = dump(&db, file.writer()?)?;
        file.finish()?;
        out.done(&summary, format_args!("backed up {} to {:?}", contents(&summary), self.file))
    }
}

fn back_up_to_stdout(location: &Location) -> Result {
    if io::stdout().is_terminal() {
        let message = "a backup holds secrets, so it is not printed on a terminal";
        return Err(Failure::new(Code::InvalidInput, message));
    }
    dump(&location.read_only()?, io::stdout()).map(drop).map_err(|error| {
        let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<io::Error>());
        match cause.map(io::Error::kind) {
            // The reader says why it has gone. But part of a backup is no success.
            Some(io::ErrorKind::BrokenPipe) => Failure::silent(FAILED),
            _ => error.into(),
        }
    })
}

fn dump(db: &Database, writer: impl Write + Send + 'static) -> leasehold::Result<DumpSummary> {
    let writer = files::progress("Backing up", None, Unit::Bytes).wrap_write(writer);
    db.dump(writer).timeout(Duration::MAX).wait().map(|(_, summary)| summary)
}

fn contents(summary: &DumpSummary) -> String {
    format!(
        "{} in {} ({WITH_INTERNAL}), {} and {}",
        counted(summary.records, "record"),
        counted(summary.collections, "collection"),
        counted(summary.reservations, "reservation"),
        counted(summary.retry_keys, "retry key"),
    )
}

/// Fill an empty database, of either kind, from a backup
///
/// It restores everything or nothing. Versions and fences go on rising from those in the backup.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold restore state.backup --db restored.db
  leasehold backup - --db state.db | leasehold restore - --db postgres://app@localhost/app")]
pub struct Restore {
    /// The backup, or - for stdin
    file: PathBuf,
}

impl Restore {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let summary = location.create_if_missing(|path| {
            let (input, progress) = files::open_with_progress(&self.file, "Restoring")?;
            let restore = Database::restore(path, files::decoded(input));
            let restored = restore.timeout(Duration::MAX).wait();
            progress.finish_and_clear();
            restored.map_err(|error| location.explain(error))
        })?;
        out.done(&summary, format_args!("restored {}", contents(&summary)))
    }
}

/// Check the database's integrity, and each index against its records
///
/// It only reads, and servers can go on writing. It exits with 1 if it finds anything wrong.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold check --db state.db
  leasehold check --json | jq .findings")]
pub struct Check {}

impl Check {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let db = location.read_only()?;
        let progress = files::progress("Checking", None, Unit::None);
        let report = db.check().timeout(Duration::MAX).wait()?;
        drop(progress);

        let faults = report.findings.len() as u64 + report.unlisted;
        let printed = if out.is_json {
            out.json(&report)
        } else if faults == 0 {
            let records = counted(report.records, "record");
            let collections = counted(report.collections, "collection");
            let line = format!("ok: no fault in {records} in {collections} ({WITH_INTERNAL})");
            writeln!(out, "{line}").map_err(Failure::from)
        } else {
            let mut lines = report.findings.iter().map(|finding| printable(&finding.message));
            lines.try_for_each(|line| writeln!(out, "{line}")).map_err(Failure::from)
        };
        // The verdict stands whether or not anybody has read the findings.
        match faults {
            0 => printed,
            _ => Err(Failure::new(Code::Corrupt, format!("found {}", counted(faults, "fault")))),
        }
    }
}
