//! The lease table's rows in SQL.

use tokio_postgres::Row;

use super::Shared;
use super::columns::{bigint, column, now, number, only, time, unsigned};
use super::connection::Connection;
use super::mirror::Turn;
use super::query::{Query, query};
use super::server::check_session;
use crate::error::{Code, Error, Result};
use crate::lock::{DeferredEffects, LeaseHead, LeaseStorage, ProcessId, RowId, StoredRow};
use crate::rt::Time;

/// One statement, and so one state: the head, the time, who is dead, and the log after an entry.
pub(super) struct Survey {
    after: u64,
    processes: Vec<ProcessId>,
}

impl Survey {
    /// Foresees what a round or a refresh will need, so that it can be sent with other statements.
    pub(super) fn plan(shared: &Shared, connection: &Connection) -> Self {
        Self { after: shared.mirror.logged(), processes: shared.presence.acquaintances(connection) }
    }

    pub(super) fn query(&self) -> Query<'static> {
        query!(
            concat!(
                "SELECT format, lease_logged, lease_counter, ",
                now!(),
                ", pg_backend_pid(),
                    ARRAY (SELECT id FROM unnest($2::int8[]) AS id
                           WHERE pg_try_advisory_xact_lock_shared(id)),
                    changed.ids, changed.rows
                 FROM @.leasehold_meta, LATERAL (
                     SELECT coalesce(array_agg(id), '{}') AS ids, coalesce(array_agg(
                         (SELECT row FROM @.leasehold_leases WHERE id = logged.id)), '{}') AS rows
                     FROM (SELECT DISTINCT id FROM @.leasehold_lease_log WHERE entry > $1) AS logged
                 ) AS changed"
            ),
            bigint(self.after),
            keys(&self.processes),
        )
    }
}

fn keys(processes: &[ProcessId]) -> Vec<i64> {
    processes.iter().map(|process| process.0.cast_signed()).collect()
}

fn processes(row: &Row, index: usize) -> Result<Vec<ProcessId>> {
    let keys: Vec<i64> = column(row, index)?;
    Ok(keys.into_iter().map(|key| ProcessId(key.cast_unsigned())).collect())
}

/// The lease table as a [`Survey`] found it. Only what that did not foresee costs a round trip.
pub(super) struct Leases<'a> {
    shared: &'a Shared,
    pub(super) connection: &'a mut Connection,
    survey: Survey,
    found: Row,
    /// Those of the survey's processes whose locks nobody holds.
    unlocked: Vec<ProcessId>,
    head: LeaseHead,
    /// What a round has saved, to be sent with the commit.
    pub(super) saved: Option<Query<'static>>,
}

impl<'a> Leases<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        connection: &'a mut Connection,
        survey: Survey,
        mut answer: Vec<Row>,
    ) -> Result<Self> {
        only(&answer)?;
        let found = answer.remove(0);
        check_session(connection, column(&found, 0)?, column(&found, 4)?)?;
        let head = LeaseHead { logged: number(&found, 1)?, counter: number(&found, 2)? };
        let unlocked = processes(&found, 5)?;
        Ok(Self { shared, connection, survey, found, unlocked, head, saved: None })
    }

    /// Surveys the table without a lock. The turn comes first, so that the replica is not newer.
    pub(super) fn fetch(
        shared: &'a Shared,
        connection: &'a mut Connection,
        _: &Turn<'_>,
    ) -> Result<Self> {
        let survey = Survey::plan(shared, connection);
        let answer = connection.query(survey.query())?;
        Self::new(shared, connection, survey, answer)
    }

    /// Brings the replica up to what was found.
    pub(super) fn refresh(&mut self, turn: &Turn<'_>, effects: &mut DeferredEffects) -> Result<()> {
        let shared = self.shared;
        shared.mirror.replica.refresh(self, effects)?;
        self.reached(turn);
        Ok(())
    }

    /// Notes that the replica has taken in what was found, or has committed what was saved.
    pub(super) fn reached(&self, turn: &Turn<'_>) {
        turn.reached(self.head.logged);
    }
}

impl LeaseStorage for Leases<'_> {
    fn now(&mut self) -> Result<Time> {
        time(&self.shared.clock, &self.found, 3)
    }

    fn head(&mut self) -> Result<LeaseHead> {
        Ok(self.head)
    }

    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>> {
        match logged {
            // Rows that the replica has taken in since the survey was planned are only copied again.
            Some(logged) if logged >= self.survey.after => {
                let (ids, rows): (Vec<i64>, Vec<_>) =
                    (column(&self.found, 6)?, column(&self.found, 7)?);
                ids.into_iter().zip(rows).map(|(id, row)| Ok((RowId(unsigned(id)?), row))).collect()
            }
            Some(_) => {
                Err(Error::new(Code::Storage, "the database has gone back to an earlier state"))
            }
            // Without a lock, rounds may have run since the survey, and the log names their rows
            // for the next one. Those that they added would pass for damage, and are left out.
            None => {
                let rows = self.connection.query(query!(
                    "SELECT id, row FROM @.leasehold_leases
                     WHERE id <= $1 OR id > (SELECT lease_counter FROM @.leasehold_meta)",
                    bigint(self.head.counter),
                ))?;
                rows.iter().map(|row| Ok((RowId(number(row, 0)?), column(row, 1)?))).collect()
            }
        }
    }

    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, _: u64) -> Result<()> {
        let forget = head.logged.saturating_sub(crate::lock::SHORTEST_LOG);
        let (ids, rows): (Vec<_>, Vec<_>) =
            rows.iter().map(|(id, row)| (bigint(id.0), row.clone())).unzip();
        self.head = head;
        // Each round trims as many entries as it adds, and the lower bound keeps it from walking
        // over the dead index entries of earlier ones. Entries that are already too old are not added.
        self.saved = Some(query!(
            "WITH changed AS (
                SELECT * FROM ROWS FROM (unnest($1::int8[]), unnest($2::text[])) WITH ORDINALITY
                    AS changed (id, row, place)
             ), stored AS (
                INSERT INTO @.leasehold_leases SELECT id, row FROM changed WHERE row IS NOT NULL
                ON CONFLICT (id) DO UPDATE SET row = excluded.row
             ), removed AS (
                DELETE FROM @.leasehold_leases
                WHERE id = ANY (ARRAY (SELECT id FROM changed WHERE row IS NULL))
             ), logged AS (
                INSERT INTO @.leasehold_lease_log SELECT $3::int8 + 1 - place, id FROM changed
                WHERE $3 + 1 - place > $5::int8
             ), trimmed AS (
                DELETE FROM @.leasehold_lease_log WHERE entry <= $5 AND entry > $5 - cardinality($1)
             )
             UPDATE @.leasehold_meta SET lease_logged = $3, lease_counter = $4",
            ids,
            rows,
            bigint(head.logged),
            bigint(head.counter),
            bigint(forget),
        ));
        Ok(())
    }

    fn process(&mut self) -> Result<ProcessId> {
        Ok(self.shared.presence.own())
    }

    fn dead(&mut self, mut asked: Vec<ProcessId>) -> Result<Vec<ProcessId>> {
        let presence = &self.shared.presence;
        asked.retain(|&process| !presence.is_kept_by(self.connection, process));
        let is_new = |process: &ProcessId| !self.survey.processes.contains(process);
        let unforeseen: Vec<_> = asked.iter().copied().filter(is_new).collect();
        if !unforeseen.is_empty() {
            let rows = self.connection.query(query!(
                "SELECT ARRAY (SELECT id FROM unnest($1::int8[]) AS id
                               WHERE pg_try_advisory_xact_lock_shared(id))",
                keys(&unforeseen),
            ))?;
            self.unlocked.extend(processes(only(&rows)?, 0)?);
            self.survey.processes.extend(unforeseen);
        }
        let is_dead =
            |process: &ProcessId| presence.is_former(*process) || self.unlocked.contains(process);
        presence.remember(self.survey.processes.iter().copied().filter(|other| !is_dead(other)));
        asked.retain(is_dead);
        Ok(asked)
    }
}
