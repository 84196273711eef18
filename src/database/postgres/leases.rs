//! The lease table's rows in SQL, and who is alive.
//!
//! A process is alive while its keeper's session holds the advisory lock whose key is its id.

use std::task::Waker;

use tokio_postgres::Row;

use super::Shared;
use super::connection::{Connection, Query, query};
use super::fault::{column, damaged, number, only};
use super::names::Topic;
use super::reads::{bigint, now, time};
use crate::clock::{Clock, Time};
use crate::database::settings::check_format;
use crate::error::{Code, Error, Result};
use crate::lock::{LeaseHead, LeaseRows, ProcessId, Replica, RowId, StoredRow};
use crate::sync::os::{Mutex, MutexGuard};

/// The low bits of a process's id count its sessions. The others are random, and the same in each.
const SESSION_BITS: u32 = 16;

/// This process's copy of the lease table, which its threads take turns to bring up to date.
pub(super) struct Mirror {
    pub(super) replica: Replica,
    /// The server's era when the replica was last used. It is never held while waiting for a lock
    /// on the server.
    turn: Mutex<u64>,
    known: Mutex<Known>,
}

/// What can be read without a turn.
#[derive(Clone, Default)]
struct Known {
    /// The log entry that the replica has reached.
    logged: u64,
    /// The processes that were last asked after, and so will probably be again.
    processes: Vec<ProcessId>,
    /// This process, and the server's process that holds its lock.
    own: Option<(ProcessId, i32)>,
}

impl Mirror {
    pub(super) fn new(clock: Clock, on_due: Waker) -> Self {
        Self { replica: Replica::new(clock, on_due), turn: Mutex::new(0), known: Mutex::default() }
    }

    /// Makes this process alive under a new id, for as long as `connection` lasts.
    pub(super) fn come_alive(&self, connection: &mut Connection) -> Result<()> {
        let former = self.known.lock().own;
        let process = match former {
            Some((ProcessId(id), _)) => {
                let mask = (1 << SESSION_BITS) - 1;
                ProcessId(id & !mask | id.wrapping_add(1) & mask)
            }
            None => ProcessId(getrandom::u64().map_err(|cause| Error::other(cause.to_string()))?),
        };
        self.known.lock().own = Some((process, connection.backend_pid));
        connection.query(query!("SELECT pg_advisory_lock($1)", process.0.cast_signed())).map(drop)
    }

    pub(super) fn has_reached(&self, logged: u64) -> bool {
        self.known.lock().logged == logged
    }

    /// What a round or a refresh needs from the server, to be sent along with other statements.
    pub(super) fn survey(&self, connection: &Connection) -> Survey {
        let Known { logged, mut processes, own } = self.known.lock().clone();
        processes.retain(|&process| !holds(connection, own, process));
        Survey { after: logged, processes }
    }

    /// Waits until no other thread is using the replica.
    pub(super) fn take_turn<'a>(&'a self, shared: &Shared) -> Turn<'a> {
        let mut era = self.turn.lock();
        // A promoted standby may lack the log's last entries, and have others under their numbers.
        if std::mem::replace(&mut *era, shared.server.era()) != *era {
            self.replica.forget();
        }
        Turn { _era: era }
    }
}

pub(super) struct Turn<'a> {
    _era: MutexGuard<'a, u64>,
}

/// Whether `connection` is the one that keeps `process` alive. Its own lock would not stop it.
fn holds(connection: &Connection, own: Option<(ProcessId, i32)>, process: ProcessId) -> bool {
    own == Some((process, connection.backend_pid))
}

/// One statement, and so one state: the head, the time, who is dead, and the log after an entry.
pub(super) struct Survey {
    after: u64,
    processes: Vec<ProcessId>,
}

impl Survey {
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

/// The lease table as a [`Survey`] found it. Only what that did not foresee costs a round trip.
pub(super) struct Leases<'a> {
    shared: &'a Shared,
    pub(super) connection: &'a mut Connection,
    survey: Survey,
    found: Row,
    head: LeaseHead,
    /// What a round has saved, to be sent with the commit.
    saved: Option<Query<'static>>,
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
        Ok(Self { shared, connection, survey, found, head, saved: None })
    }

    /// Surveys the table without a lock. Take the turn first, so that the replica is not newer.
    pub(super) fn fetch(
        shared: &'a Shared,
        connection: &'a mut Connection,
        _: &Turn<'_>,
    ) -> Result<Self> {
        let survey = shared.mirror.survey(connection);
        let answer = connection.query(survey.query())?;
        Self::new(shared, connection, survey, answer)
    }

    /// Notes that the replica has taken in what was found, or has committed what was saved.
    pub(super) fn reached(&self) {
        self.shared.mirror.known.lock().logged = self.head.logged;
    }

    /// Commits `writes` with what the round has saved, and tells the processes that may be waiting.
    pub(super) fn commit(
        &mut self,
        mut writes: Vec<Query<'_>>,
        topic: Option<Topic>,
    ) -> Result<()> {
        let is_awaited = self.saved.is_some() && self.shared.mirror.replica.has_queue();
        let topics = topic.into_iter().chain(is_awaited.then_some(Topic::Leases));
        let notices: Vec<_> = topics.map(|topic| self.shared.server.names.notify(topic)).collect();
        writes.extend(self.saved.take());
        self.connection.commit(writes, &notices)?;
        self.reached();
        Ok(())
    }
}

/// Every write comes this way, so none is made once a newer release has migrated the tables.
pub(super) fn check_session(
    connection: &mut Connection,
    format: i64,
    backend_pid: i32,
) -> Result<()> {
    if backend_pid != connection.backend_pid {
        connection.give_up();
        let message = "the database's session has changed under its connection, as behind a transaction pooler";
        return Err(Error::new(Code::Storage, message).with_next_step(
            "Connect to the server directly, or through a pooler in session mode.",
        ));
    }
    check_format(format)
}

impl LeaseRows for Leases<'_> {
    fn now(&mut self) -> Result<Time> {
        time(&self.shared.clock, &self.found, 3)
    }

    fn head(&mut self) -> Result<LeaseHead> {
        Ok(self.head)
    }

    /// Without a lock, "every row" may be newer than the head. The log names those rows again.
    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>> {
        let id =
            |id: i64| id.try_into().map(RowId).map_err(|_| damaged("a lease's id is negative"));
        match logged {
            // Rows that the replica has taken in since the survey was planned are only copied again.
            Some(logged) if logged >= self.survey.after => {
                let (ids, rows): (Vec<i64>, Vec<_>) =
                    (column(&self.found, 6)?, column(&self.found, 7)?);
                ids.into_iter().zip(rows).map(|(key, row)| Ok((id(key)?, row))).collect()
            }
            Some(_) => {
                Err(Error::new(Code::Storage, "the database has gone back to an earlier state"))
            }
            None => {
                let rows =
                    self.connection.query(query!("SELECT id, row FROM @.leasehold_leases"))?;
                rows.iter().map(|row| Ok((id(column(row, 0)?)?, column(row, 1)?))).collect()
            }
        }
    }

    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, forget: u64) -> Result<()> {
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

    /// A write can run a round before the keeper has an id, but such a round grants nothing.
    fn process(&mut self) -> Result<ProcessId> {
        Ok(self.shared.mirror.known.lock().own.map(|(process, _)| process).unwrap_or_default())
    }

    fn dead(&mut self, processes: Vec<ProcessId>) -> Result<Vec<ProcessId>> {
        let own = {
            let mut known = self.shared.mirror.known.lock();
            known.processes.clone_from(&processes);
            known.own
        };
        // The server may not have noticed yet that this process has left an earlier session.
        let is_former = |process: ProcessId| {
            own.is_some_and(|(own, _)| own != process && (own.0 ^ process.0) >> SESSION_BITS == 0)
        };
        let is_unknown = |&process: &ProcessId| {
            !self.survey.processes.contains(&process) && !holds(self.connection, own, process)
        };
        let unknown: Vec<_> = processes.iter().copied().filter(is_unknown).collect();

        let mut unlocked: Vec<i64> = column(&self.found, 5)?;
        if !unknown.is_empty() {
            let rows = self.connection.query(query!(
                "SELECT id FROM unnest($1::int8[]) AS id WHERE pg_try_advisory_xact_lock_shared(id)",
                keys(&unknown),
            ))?;
            for row in &rows {
                unlocked.push(column(row, 0)?);
            }
        }
        let is_dead = |&process: &ProcessId| {
            is_former(process) || unlocked.contains(&process.0.cast_signed())
        };
        Ok(processes.into_iter().filter(is_dead).collect())
    }
}
