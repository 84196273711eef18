//! The lease table as a copy of rows that processes share through a database.
//!
//! The database keeps each row as opaque JSON, a log of the ids of the rows that have changed, and a
//! [`LeaseHead`] that says where the log ends. It knows no rule. Each process keeps the whole table
//! in memory, and changes it in a [`LeaseTransaction`], with the database's write lock held:
//!
//! 1. [`Replica::begin`] copies the rows that the log names since this process last looked, and
//!    advances the table to the database's time.
//! 2. [`maintain`](LeaseTransaction::maintain) reaps dead processes and applies the deferred
//!    operations. Then the jobs run on the copy, under the same rules as in memory.
//! 3. [`save`](LeaseTransaction::save) writes back the rows that have changed, and logs them.
//! 4. After the commit, [`committed`](LeaseTransaction::committed) wakes this process's waiters.
//!
//! Waiters in other processes are woken when those [`refresh`](Replica::refresh) their copies.
//!
//! # Invariants
//!
//! - While `Replica::head` is set, the table equals the database as of that head. It is unset from
//!   the start of a transaction until its commit, so after a failure every row is read again.
//! - A deferred operation leaves its list for good only with a commit.
//! - Only one transaction or refresh runs on a replica at a time. The database sees to that.

#[cfg(all(test, leasehold_loom))]
mod models;

use std::mem;
use std::time::Duration;

use super::op::DeferredOp;
use super::state::{DeferredEffects, LockCore, LockState, Moment};
use super::table::{LeaseRow, ProcessId, RowId, Table};
use crate::error::{Code, Error, Result};
use crate::rt::sync::Mutex;
use crate::rt::{Clock, Time};

/// How many entries every process leaves in the log, at least.
const SHORTEST_LOG: u64 = 1024;

/// The state of the shared table as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LeaseHead {
    /// The number of the last entry in the log. Entries are numbered from one, with no gaps.
    pub(crate) logged: u64,
    /// The highest id or fence that has been given out.
    pub(crate) counter: u64,
}

/// A row's JSON, or `None` if the row has been removed.
pub(crate) type StoredRow = (RowId, Option<String>);

/// What a database offers within one transaction, whose reads all see one state.
pub(crate) trait LeaseStorage {
    /// The time by which all of the database's processes judge expiry.
    fn now(&mut self) -> Result<Time>;

    /// How far that time has stepped back since the stored times were last adjusted to it.
    fn clock_step(&mut self) -> Duration;

    fn head(&mut self) -> Result<LeaseHead>;

    /// Whether the log still has this entry, which is not among its last [`SHORTEST_LOG`].
    fn has_log_entry(&mut self, entry: u64) -> Result<bool>;

    /// The rows that the log names after entry `logged`, or every row if that is `None`.
    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>>;

    /// Stores `rows` and `head`, and logs the rows as the entries that end with `head.logged`. Only
    /// the last `log_length` entries are worth keeping.
    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, log_length: u64) -> Result<()>;

    /// This process, which from now on is alive to the others. Called only while writing.
    fn process(&mut self) -> Result<ProcessId>;

    /// Those of `processes` that have died.
    fn dead(&mut self, processes: Vec<ProcessId>) -> Result<Vec<ProcessId>>;
}

/// One process's copy of a database's lease table.
#[derive(Debug)]
pub(crate) struct Replica {
    pub(crate) core: LockCore,
    head: Mutex<Option<LeaseHead>>,
    deferred: Mutex<Vec<DeferredOp>>,
}

impl Replica {
    /// `on_due` is called when time alone calls for a transaction.
    pub(crate) fn new(clock: Clock, on_due: impl Fn() + Send + Sync + 'static) -> Self {
        let core = LockCore::new(Table::replica(), clock, on_due);
        Self { core, head: Mutex::new(None), deferred: Mutex::default() }
    }

    /// Whether anyone here is waiting, and so needs [`refresh`](Self::refresh) called on changes.
    pub(crate) fn has_waiters(&self) -> bool {
        self.core.lock().has_waiters()
    }

    /// Has every waiter here answer as if it had been called.
    pub(crate) fn wake_waiters(&self, effects: &mut DeferredEffects) {
        self.core.lock().signal_where(|_| true, effects);
    }

    /// Whether a transaction that has failed has to be tried again without being asked for.
    pub(crate) fn has_unfinished_work(&self) -> bool {
        let has_deferred_ops = !self.deferred.lock().is_empty();
        has_deferred_ops || self.has_waiters()
    }

    /// Whether catching up with `head` may take long, and so is better done with no lock held.
    pub(crate) fn is_far_behind(&self, head: LeaseHead) -> bool {
        head.logged.abs_diff(self.head.lock().unwrap_or_default().logged) > SHORTEST_LOG
    }

    /// Gives whether a transaction has to be asked for. A repeat of the last operation needs none.
    pub(crate) fn defer(&self, op: DeferredOp) -> bool {
        let mut deferred = self.deferred.lock();
        let is_new = deferred.last() != Some(&op);
        deferred.extend(is_new.then_some(op));
        is_new
    }

    /// Catches up in a read transaction, and wakes the waiters that others have called.
    pub(crate) fn refresh(
        &self,
        storage: &mut dyn LeaseStorage,
        effects: &mut DeferredEffects,
    ) -> Result<()> {
        let (head, now) = self.catch_up(storage)?;
        *self.head.lock() = Some(head);
        self.core.lock().publish(now, effects);
        Ok(())
    }

    /// Whether a transaction is called for, because a process has died or the clock has jumped.
    pub(crate) fn needs_maintenance(&self, storage: &mut dyn LeaseStorage) -> Result<bool> {
        let mut state = self.core.lock();
        let (due, processes) = (state.table.next_due(), state.table.processes());
        drop(state);
        Ok(due <= storage.now()?
            || !storage.clock_step().is_zero()
            || !storage.dead(processes)?.is_empty())
    }

    /// Starts work on the table, inside a transaction that keeps other processes from changing it.
    pub(crate) fn begin(&self, storage: &mut dyn LeaseStorage) -> Result<LeaseTransaction<'_>> {
        let (head, now) = self.catch_up(storage)?;
        let step = storage.clock_step();
        let table = &mut self.core.lock().table;
        if !step.is_zero() {
            table.rewind(step);
        }
        table.advance(now.table);
        Ok(LeaseTransaction { replica: self, head, now, applied: Vec::new() })
    }

    /// Copies what has changed, and leaves `self.head` unset.
    fn catch_up(&self, storage: &mut dyn LeaseStorage) -> Result<(LeaseHead, Moment)> {
        let known = self.head.lock().take();
        let head = storage.head()?;
        if known != Some(head) {
            let since = match known.map(|known| known.logged) {
                Some(logged) if logged < head.logged => {
                    let is_recent = head.logged - logged <= SHORTEST_LOG;
                    (is_recent || storage.has_log_entry(logged + 1)?).then_some(logged)
                }
                _ => None,
            };
            let rows = decode(storage.load(since)?, head)?;
            let mut state = self.core.lock();
            if since.is_none() {
                state.table.clear();
                state.wake_all_on_publish();
            }
            state.table.copy(head.counter, rows);
        }
        // Read in this order, a timer that is worked out from the two is early rather than late.
        let local = self.core.clock.now();
        Ok((head, Moment { local, table: storage.now()? }))
    }
}

/// The replica during one write transaction. If that fails, drop this.
#[derive(Debug)]
pub(crate) struct LeaseTransaction<'a> {
    replica: &'a Replica,
    head: LeaseHead,
    now: Moment,
    /// The deferred operations that go back on their list unless the transaction commits.
    applied: Vec<DeferredOp>,
}

impl LeaseTransaction<'_> {
    /// Reaps dead processes and applies the deferred operations. It comes before any lease job.
    ///
    /// Call it once the last transaction's jobs are finished and this one's are chosen, so that no
    /// job overtakes an operation that was deferred before it.
    pub(crate) fn maintain(&mut self, storage: &mut dyn LeaseStorage) -> Result<()> {
        self.applied.append(&mut self.replica.deferred.lock());
        let process = storage.process()?;
        let dead = storage.dead(self.with(|state| state.table.processes()))?;
        self.with(|state| {
            state.table.act_as(process);
            dead.into_iter().for_each(|process| state.table.reap(process));
            self.applied.iter().for_each(|&op| state.apply(op));
        });
        Ok(())
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut LockState) -> R) -> R {
        work(&mut self.replica.core.lock())
    }

    /// Writes back the rows that have changed.
    pub(crate) fn save(&mut self, storage: &mut dyn LeaseStorage) -> Result<()> {
        let (counter, row_count, rows) = self.with(|LockState { table, .. }| {
            let mut ids = mem::take(&mut table.changes().dirty);
            ids.sort_unstable();
            ids.dedup();
            let encode = |id| Ok((id, table.row(id).map(serde_json::to_string).transpose()?));
            let rows: serde_json::Result<Vec<_>> = ids.into_iter().map(encode).collect();
            (table.counter(), table.row_count() as u64, rows)
        });
        let rows = rows.map_err(Error::other)?;
        if rows.is_empty() {
            return Ok(());
        }
        self.head = LeaseHead { logged: self.head.logged + rows.len() as u64, counter };
        // With an entry for each row, a process reads every row only if it has missed more changes
        // than that. So catching up never costs more than what was missed.
        storage.save(&rows, self.head, row_count.max(SHORTEST_LOG))
    }

    pub(crate) fn committed(mut self, effects: &mut DeferredEffects) {
        self.applied.clear();
        *self.replica.head.lock() = Some(self.head);
        self.with(|state| state.publish(self.now, effects));
    }
}

impl Drop for LeaseTransaction<'_> {
    fn drop(&mut self) {
        self.replica.deferred.lock().append(&mut self.applied);
    }
}

/// A copy of only the leases that the crate has lately taken for itself.
///
/// That is all that an unfenced write needs, to give way to a starved writer. It never reads more
/// than the last [`SHORTEST_LOG`] changes, however many rows there are and however long it has not
/// looked. It may therefore miss an older lease, which costs fairness but not safety.
#[derive(Debug)]
pub(crate) struct RecentInternalLeases {
    logged: u64,
    table: Table,
}

impl RecentInternalLeases {
    pub(crate) fn new() -> Self {
        Self { logged: 0, table: Table::replica() }
    }

    /// Catches up with `head`, and gives the table, which is only to be read.
    pub(crate) fn refresh(
        &mut self,
        storage: &mut dyn LeaseStorage,
        head: LeaseHead,
    ) -> Result<&Table> {
        let oldest = head.logged.saturating_sub(SHORTEST_LOG);
        if !(oldest..=head.logged).contains(&self.logged) {
            *self = Self { logged: oldest, ..Self::new() };
        }
        if self.logged < head.logged {
            let mut rows = decode(storage.load(Some(self.logged))?, head)?;
            for (_, row) in &mut rows {
                row.take_if(|row| !row.is_internal_lease());
            }
            self.table.copy(head.counter, rows);
            *self.table.changes() = Default::default();
            self.logged = head.logged;
        }
        Ok(&self.table)
    }
}

fn decode(rows: Vec<StoredRow>, head: LeaseHead) -> Result<Vec<(RowId, Option<LeaseRow>)>> {
    let decode = |(id, json): StoredRow| {
        // Going on would give out a fence for the second time.
        if id.0 > head.counter {
            return Err(Error::new(Code::Corrupt, "the database's fence counter is damaged"));
        }
        Ok((id, json.map(|json| LeaseRow::decode(id, &json)).transpose()?.flatten()))
    };
    rows.into_iter().map(decode).collect()
}
