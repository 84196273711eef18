//! The lease table's rows in SQL.

use rusqlite::Row;

use super::connection::Sql;
use super::fault::lock_file_fault;
use super::presence::Presence;
use crate::database::settings::check_format;
use crate::error::Result;
use crate::lock::{LeaseHead, LeaseRows, ProcessId, RowId, StoredRow};
use crate::rt::{Clock, Time};

pub(super) struct Leases<'a> {
    pub(super) sql: &'a Sql,
    pub(super) presence: &'a mut Presence,
    pub(super) clock: &'a Clock,
}

impl LeaseRows for Leases<'_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.clock.wall())
    }

    fn head(&mut self) -> Result<LeaseHead> {
        let meta = "SELECT format, lease_logged, lease_counter FROM leasehold_meta";
        let (format, logged, counter) = self.sql.one(meta, [], |row| row.try_into())?;
        // Every write comes this way, so none is made once a newer release has migrated the file.
        check_format(format)?;
        Ok(LeaseHead { logged, counter })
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

    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, forget: u64) -> Result<()> {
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
        sql.execute("DELETE FROM leasehold_lease_log WHERE entry <= ?1", [forget])?;
        sql.execute(
            "UPDATE leasehold_meta SET lease_logged = ?1, lease_counter = ?2",
            [head.logged, head.counter],
        )
    }

    fn process(&mut self) -> Result<ProcessId> {
        self.presence.own().map_err(lock_file_fault)
    }

    fn dead(&mut self, processes: Vec<ProcessId>) -> Result<Vec<ProcessId>> {
        self.presence.dead(processes).map_err(lock_file_fault)
    }
}
