//! `status`, which shows who is in the way, and `revoke`, which moves them out of it.

use std::io::Write;
use std::time::Duration;

use console::Term;
use leasehold::database::CollectionInfo;
use leasehold::lock::Overview;
use leasehold::queue::QueueStats;
use leasehold::{Code, Database, Fence};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::location::Location;
use crate::output::{Output, counted};
use crate::show::{Table, write_leases};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// How many holders, and how many waiters, the table has without `--all`.
const MOST_ROWS: usize = 50;

/// Show who holds, who waits and for whom, and the queues and collections
///
/// Holders that are in somebody's way come first, and owners that wait for each other are pointed out.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold status --db state.db
  leasehold status --watch
  leasehold status --json | jq '.holders[] | select(.held_ms > 60000)'")]
pub struct Status {
    /// Show it again every second
    #[arg(long)]
    watch: bool,
    /// Show more than 50 holders and waiters, and the library's own collections, as --json always does
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct State {
    #[serde(flatten)]
    leases: Overview,
    queues: Vec<QueueState>,
    collections: Vec<CollectionInfo>,
}

#[derive(Serialize)]
struct QueueState {
    name: String,
    #[serde(flatten)]
    stats: QueueStats,
}

impl Status {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let (db, screen) = (location.read_only()?, Term::stdout());
        loop {
            let state = State::read(&db)?;
            if out.is_json {
                out.json(&state)?;
            } else if self.watch && screen.is_term() {
                let mut text = Vec::new();
                self.write(&state, &mut text)?;
                // The top matters most, so it must not scroll away.
                let lines = text.split_inclusive(|&byte| byte == b'\n');
                screen.clear_screen()?;
                let mut fitting = lines.take(usize::from(screen.size().0).saturating_sub(1));
                fitting.try_for_each(|line| out.write_all(line))?;
            } else {
                self.write(&state, out)?;
                out.write_all(if self.watch { b"\n" } else { b"" })?;
            }
            if !self.watch {
                return Ok(());
            }
            out.check_reader()?;
            std::thread::sleep(REFRESH_EVERY);
        }
    }

    fn write(&self, State { leases, queues, collections }: &State, out: &mut impl Write) -> Result {
        let (holders, waiters) = (leases.holders.len(), leases.waiters.len());
        let most = if self.all { usize::MAX } else { MOST_ROWS };
        match holders + waiters {
            0 => writeln!(out, "Nothing is held, and nobody waits.")?,
            _ => write_leases(out, leases, most)?,
        }
        if holders.max(waiters) > most {
            let (holders, waiters) =
                (counted(holders as u64, "holder"), counted(waiters as u64, "waiter"));
            writeln!(out, "There are {holders} and {waiters}. --all shows every one.")?;
        }

        if !queues.is_empty() {
            let mut table = Table::new([
                "QUEUE",
                "WAITING",
                "RUNNING",
                "BLOCKED",
                "FAILED",
                "CANCELLED",
                "DONE",
            ]);
            for QueueState { name, stats } in queues {
                let QueueStats { waiting, running, blocked, failed, cancelled, done, .. } = stats;
                let cells: [&dyn ToString; _] =
                    [name, waiting, running, blocked, failed, cancelled, done];
                table.push(cells.map(ToString::to_string));
            }
            writeln!(out)?;
            table.write(out)?;
        }

        let shown = Vec::from_iter(collections.iter().filter(|it| self.all || !it.internal));
        if !shown.is_empty() {
            let mut table = Table::new(["COLLECTION", "RECORDS", "VERSION", "GUARD", "INDEXES"]);
            shown.into_iter().for_each(|collection| table.push(row_of(collection)));
            writeln!(out)?;
            table.write(out)?;
        }
        Ok(())
    }
}

impl State {
    fn read(db: &Database) -> Result<Self> {
        let queue = |name: String| {
            db.queue::<(), ()>(&name).stats().wait().map(|stats| QueueState { name, stats })
        };
        Ok(Self {
            leases: db.locks().overview().wait()?,
            queues: db.queues().wait()?.into_iter().map(queue).collect::<leasehold::Result<_>>()?,
            collections: db.collections().wait()?,
        })
    }
}

fn row_of(collection: &CollectionInfo) -> [String; 5] {
    let indexes = collection.indexes.iter().map(|index| {
        let unique = if index.unique { "unique " } else { "" };
        let unfinished = if index.built { "" } else { ", not yet built" };
        format!("{} ({unique}{}{unfinished})", index.name, index.pointers.join(" "))
    });
    let indexes = Vec::from_iter(indexes).join(", ");
    [
        collection.name.clone(),
        collection.records.to_string(),
        collection.version.to_string(),
        collection.guard.clone().unwrap_or_else(|| "-".into()),
        if indexes.is_empty() { "-".into() } else { indexes },
    ]
}

/// End a lease or a reservation, so that the next waiter gets its keys
///
/// The holder's writes under it are refused from then on.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold revoke 7
  leasehold revoke 7 --reason 'its host is down'")]
pub struct Revoke {
    /// Its fence, as `status` shows it
    fence: u64,
    /// What its holder is told
    #[arg(long, value_name = "TEXT", default_value = "revoked with the leasehold command")]
    reason: String,
}

impl Revoke {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let fence = Fence::new(self.fence);
        let holders = location.read_only()?.locks().holders().wait()?;
        let Some(holder) = holders.into_iter().find(|holder| holder.fence == fence) else {
            let message = format!("nothing is held with fence {fence}");
            return Err(Failure::new(Code::NotFound, message));
        };
        location.writable()?.locks().revoke(fence, self.reason).wait()?;
        let owner = holder.owner.as_ref().map(|owner| format!(" from {owner:?}"));
        let keys = Vec::from_iter(holder.keys.iter().map(|key| format!("{key:?}"))).join(", ");
        out.done(&holder, format_args!("revoked {keys}{}", owner.unwrap_or_default()))
    }
}
