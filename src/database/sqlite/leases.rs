//! The lease table's rows in SQL.

use std::path::Path;
use std::time::Duration;

use rusqlite::Row;

use super::clock::{ClockRecord, WallReading};
use super::connection::{Sql, lock_file_error};
use super::presence::Presence;
use super::schema::check_stored_format;
use crate::database::format::check_format;
use crate::error::Result;
use crate::lock::{LeaseHead, LeaseStorage, ProcessId, RowId, StoredRow};
use crate::rt::{Clock, Time};

/// What leases need of the lock folder.
#[derive(Debug)]
pub(super) struct LockFolder {
    presence: Presence,
    clock_record: ClockRecord,
}

impl LockFolder {
    pub(super) fn new(path: &Path) -> Self {
        Self { presence: Presence::new(path), clock_record: ClockRecord::new(path) }
    }
}

pub(super) struct LeaseTables<'a> {
    pub(super) sql: &'a Sql,
    pub(super) clock: &'a Clock,
    folder: &'a mut LockFolder,
    /// The last reading of the clock, which a step is measured by too.
    reading: Option<WallReading>,
}

impl<'a> LeaseTables<'a> {
    pub(super) fn new(sql: &'a Sql, folder: &'a mut LockFolder, clock: &'a Clock) -> Self {
        Self { sql, clock, folder, reading: None }
    }

    /// Records that the stored times have been adjusted to the clock. It comes before the commit, which
    /// frees the write lock, so that no other process adjusts them again. If that commit fails, the step
    /// goes uncorrected, and leases last longer by that much.
    pub(super) fn record_clock(&self) {
        if let Some(reading) = self.reading {
            self.folder.clock_record.record(reading);
        }
    }
}

impl LeaseStorage for LeaseTables<'_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.reading.insert(WallReading::take(self.clock)).now)
    }

    fn clock_step(&mut self) -> Duration {
        self.reading.map_or(Duration::ZERO, |reading| self.folder.clock_record.step_back(reading))
    }

    fn head(&mut self) -> Result<LeaseHead> {
        let meta = "SELECT format, features, lease_logged, lease_counter FROM leasehold_meta";
        let (format, features, logged, counter): (_, String, _, _) =
            (self.sql.one(meta, [], |row| row.try_into()))
                // A table that does not fit may be the work of a newer release.
                .or_else(|error| check_stored_format(self.sql).and(Err(error)))?;
        // Every write comes this way, so none is made once a newer release has migrated the file.
        check_format(format, &features)?;
        Ok(LeaseHead { logged, counter })
    }

    fn has_log_entry(&mut self, entry: u64) -> Result<bool> {
        let exists = "SELECT EXISTS (SELECT 1 FROM leasehold_lease_log WHERE entry = ?1)";
        self.sql.one(exists, [entry], |row| row.get(0))
    }

    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>> {
        let mut rows = Vec::new();
        let take = |row: &Row<'_>| {
            rows.push((RowId(row.get(0)?), row.get(1)?));
            Ok(true)
        };
        match logged {
            None => self.sql.each("SELECT id, row FROM leasehold_leases", [], take)?,
            Some(logged) => self.sql.each(
                "SELECT id, row FROM leasehold_lease_log LEFT JOIN leasehold_leases USING (id)
                 WHERE entry > ?1",
                [logged],
                take,
            )?,
        }
        Ok(rows)
    }

    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, log_length: u64) -> Result<()> {
        let Self { sql, .. } = self;
        for ((RowId(id), json), entry) in rows.iter().zip((1..=head.logged).rev()) {
            match json {
                Some(json) => {
                    sql.execute("REPLACE INTO leasehold_leases VALUES (?1, ?2)", (id, json))?
                }
                None => sql.execute("DELETE FROM leasehold_leases WHERE id = ?1", [id])?,
            }
            sql.execute("INSERT INTO leasehold_lease_log VALUES (?1, ?2)", (entry, id))?;
        }
        let forget = head.logged.saturating_sub(log_length);
        sql.execute("DELETE FROM leasehold_lease_log WHERE entry <= ?1", [forget])?;
        sql.execute(
            "UPDATE leasehold_meta SET lease_logged = ?1, lease_counter = ?2",
            [head.logged, head.counter],
        )
    }

    fn process(&mut self) -> Result<ProcessId> {
        self.folder.presence.own().map_err(lock_file_error)
    }

    fn dead(&mut self, processes: Vec<ProcessId>) -> Result<Vec<ProcessId>> {
        self.folder.presence.dead(processes).map_err(lock_file_error)
    }
}
