//! This process's side of a lease table that a database server keeps and changes by itself.
//!
//! The server has applied an operation by the time that it answers. Its answer holds the few rows that
//! it decided on, as they were beforehand. The operation is then run again here, on a table that has
//! only those rows. That gives the caller's output, the wording of any error and this process's
//! counters from the same code as everywhere else. Between operations the table is empty.

use super::backend::LeaseJob;
use super::state::{DeferredEffects, LockCore};
use super::table::{LeaseRow, LeaseSnapshot, ProcessId, RowId, Table};
use crate::rt::{Clock, Time};

#[derive(Debug)]
pub(crate) struct RemoteTable(LockCore);

/// What a server decided an operation on.
#[derive(Debug)]
pub(crate) struct Evidence {
    pub(crate) now: Time,
    pub(crate) process: ProcessId,
    /// The id that it gave to a new row or pin.
    pub(crate) new_id: Option<RowId>,
    pub(crate) rows: Vec<(RowId, LeaseRow)>,
}

impl LeaseSnapshot {
    /// Gives `job`, which only lists, the output that follows from these rows.
    pub(crate) fn answer(self, job: &mut LeaseJob) {
        job.run(&mut LockCore::new(self.into_table(), Clock::system(), || ()).lock());
    }
}

impl RemoteTable {
    pub(crate) fn new(clock: Clock) -> Self {
        // An empty table is never due.
        Self(LockCore::new(Table::replica(), clock, || ()))
    }

    pub(crate) fn core(&self) -> &LockCore {
        &self.0
    }

    /// Gives `job` the output that follows from `evidence`.
    pub(crate) fn replay(&self, job: &mut LeaseJob, evidence: Evidence) {
        let Evidence { now, process, new_id, rows } = evidence;
        let mut state = self.0.lock();
        let counts = state.table.stats();
        state.table.clear();
        state.table.advance(now);
        state.table.act_as(process);
        let rows = rows.into_iter().map(|(id, row)| (id, Some(row))).collect();
        state.table.copy(new_id.map_or(0, |id| id.0 - 1), rows);
        job.run(&mut state);
        state.table.clear();
        state.table.show_counts(counts.held, counts.waiting);
    }

    /// Takes in the rest of a server's answer: the grants that it found expired or disconnected, and
    /// how many requests are held and waiting.
    pub(crate) fn note(
        &self,
        lost: &[(RowId, LeaseRow)],
        counts: Option<[u64; 2]>,
        effects: &mut DeferredEffects,
    ) {
        let mut state = self.0.lock();
        lost.iter().for_each(|(id, row)| state.table.note_remote_loss(*id, row));
        counts.into_iter().for_each(|[held, waiting]| state.table.show_counts(held, waiting));
        state.publish(Default::default(), effects);
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.0.lock().has_waiters()
    }

    /// Has the waiters in this process that `is_called` picks answer.
    pub(crate) fn wake_where(
        &self,
        is_called: impl Fn(RowId) -> bool,
        effects: &mut DeferredEffects,
    ) {
        self.0.lock().signal_where(is_called, effects);
    }

    /// Has one waiter answer, if it is still waiting.
    pub(crate) fn wake(&self, ticket: RowId, effects: &mut DeferredEffects) {
        self.0.lock().signal(ticket, effects);
    }

    pub(crate) fn forget_waiter(&self, ticket: RowId) {
        self.0.lock().forget_waiter(ticket);
    }
}
