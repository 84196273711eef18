//! Fills an empty file in one transaction, which also makes its tables.

use std::path::Path;

use super::connection::{Sql, is_duplicate};
use super::leases::{LeaseTables, LockFolder};
use super::records::RecordTables;
use super::source::{FileSource, until_free};
use super::{connect, schema};
use crate::database::open_files::LOCKS_SUFFIX;
use crate::database::settings::Settings;
use crate::database::source::{Fill, Requester, Sink, not_empty};
use crate::error::{Code, Error, Result};
use crate::lock::{LeaseHead, LeaseStorage, RecentInternalLeases, StandingReservation};
use crate::store::{Mutation, WriteView};

pub(in crate::database) fn restore(
    path: &Path,
    settings: &Settings,
    requester: &Requester,
    fill: Fill<'_>,
) -> Result<()> {
    // Readying a connection to write can change a file, so one that is in use is refused before that.
    match FileSource::find(path, settings.clock.clone(), requester) {
        Ok(source) => check_empty(&source.read(requester)?.sql)?,
        Err(error) if error.code() == Code::NotFound => {}
        Err(error) => return Err(error),
    }
    let (sql, path, listing) = connect(path)?;
    // Bound in this order, the file counts as open for as long as the connection is.
    let (_listing, sql) = (listing, sql);
    until_free(requester, || schema::configure(&sql, settings))?;
    let writing = until_free(requester, || sql.begin_write())?;
    schema::apply_migrations(&sql)?;
    check_empty(&sql)?;

    let mut folder = LockFolder::new(&super::files::with_suffix(&path, LOCKS_SUFFIX));
    fill(&mut FileSink(LeaseTables::new(&sql, &mut folder, &settings.clock)))?;
    writing.commit()?;
    // The log is as large as the database by now.
    sql.checkpoint("TRUNCATE");
    Ok(())
}

fn check_empty(sql: &Sql) -> Result<()> {
    let any = "SELECT EXISTS (SELECT 1 FROM leasehold_collections) OR EXISTS (SELECT 1 FROM leasehold_records)
        OR EXISTS (SELECT 1 FROM leasehold_leases) OR EXISTS (SELECT 1 FROM leasehold_receipts)";
    if sql.one(any, [], |row| row.get(0))? { Err(not_empty()) } else { Ok(()) }
}

struct FileSink<'a>(LeaseTables<'a>);

impl Sink for FileSink<'_> {
    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        let (head, sql, clock) = (self.0.head()?, self.0.sql, self.0.clock);
        let heads = mutation.heads.clone();
        let mut no_leases = RecentInternalLeases::new();
        let leases = no_leases.refresh(&mut self.0, LeaseHead { logged: 0, ..head })?;
        RecordTables { sql, clock, leases }.apply(mutation).map_err(|error| match is_duplicate(
            &error,
        ) {
            true => {
                Error::new(Code::Corrupt, "the dump is damaged: two records have the same version")
            }
            false => error,
        })?;
        // A collection's version is that of its last change, whether or not a row still has it.
        let last_change = "INSERT OR IGNORE INTO leasehold_changes SELECT ?1, ?2, '' WHERE ?2 > 0";
        heads
            .iter()
            .try_for_each(|(name, head)| sql.execute(last_change, (name, head.version.get())))
    }

    fn reserve(&mut self, reservations: Vec<StandingReservation>) -> Result<()> {
        let (mut head, now) = (self.0.head()?, self.0.now()?);
        head.logged += reservations.len() as u64;
        let encode = |it: StandingReservation| {
            Ok((it.fence, Some(serde_json::to_string(&it.into_row(now)).map_err(Error::other)?)))
        };
        let rows = reservations.into_iter().map(encode).collect::<Result<Vec<_>>>()?;
        self.0.save(&rows, head, u64::MAX)
    }

    fn raise_fence(&mut self, last_fence: u64) -> Result<()> {
        let head = self.0.head()?;
        self.0.save(&[], LeaseHead { counter: head.counter.max(last_fence), ..head }, u64::MAX)
    }
}
