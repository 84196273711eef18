//! The rules of leases, as a state machine that every backend runs.
//!
//! The table reads no clock, takes no lock and wakes nobody. It is told the time, notes in its
//! journal whom to wake, and says when it is next due.
//!
//! - [`queue`] decides who is granted.
//! - [`holding`] decides what becomes of a grant.
//! - [`listing`] describes the table to people.

mod holding;
mod index;
mod listing;
mod queue;
mod row;
mod rows;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

pub(super) use self::queue::{Grant, Step};
pub(super) use self::row::{Ask, PinId, Row, Secrets};
pub(crate) use self::row::{Handle, ProcessId, RowId};
use self::rows::{Journal, Rows};
use super::claim::Mode;
use super::stats::LockStats;
use crate::key::Key;
use crate::report::Loss;
use crate::rt::Time;

#[derive(Debug)]
pub(crate) struct Table {
    rows: Rows,
    /// No id or fence above this has been given out. A multiple of `stride`.
    counter: u64,
    stride: u64,
    now: Time,
    /// Who is making the requests.
    process: ProcessId,
    totals: LockStats,
    /// Grants that ended against their holder's will, to be traced once the lock is released.
    #[cfg(feature = "tracing")]
    pub(super) mishaps: Vec<(crate::report::Fence, Loss, Ask)>,
}

impl Table {
    /// A table that is the only copy. Its own fences are multiples of `stride`, which leaves the
    /// numbers between them for grants that are made outside it and adopted later.
    pub(super) fn local(process: ProcessId, stride: u64) -> Self {
        Self {
            rows: Rows::default(),
            counter: 0,
            stride,
            now: Time::default(),
            process,
            totals: LockStats::default(),
            #[cfg(feature = "tracing")]
            mishaps: Vec::new(),
        }
    }

    /// Moves to `now`, and makes every change that is due by then.
    pub(super) fn advance(&mut self, now: Time) {
        self.now = now;
        while self.next_due() <= now
            && let Some((_, id)) = self.rows.due.pop_first()
        {
            match self.rows.get(id) {
                Some(Row::Waiting(_)) => self.pass_over(id),
                _ => self.end(id, Loss::Expired),
            }
        }
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub(super) fn next_due(&self) -> Time {
        self.rows.due.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    pub(super) fn journal(&mut self) -> &mut Journal {
        &mut self.rows.journal
    }

    pub(super) fn row(&self, id: RowId) -> Option<&Row> {
        self.rows.get(id)
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn counter(&self) -> u64 {
        self.counter
    }

    /// Makes every later fence higher than `fence`.
    pub(super) fn rise_above(&mut self, fence: u64) {
        self.counter = self.counter.max(fence - fence % self.stride);
    }

    /// Whether nobody holds or waits for anything that overlaps `key`.
    pub(super) fn is_vacant(&self, key: &Key) -> bool {
        !self.rows.queued.conflicts(key, Mode::Exclusive) && !self.is_held(key, Mode::Exclusive)
    }

    pub(super) fn stats(&self) -> LockStats {
        LockStats { held: self.rows.held, waiting: self.rows.waiting, ..self.totals }
    }

    fn next_id(&mut self) -> RowId {
        self.counter += self.stride;
        RowId(self.counter)
    }

    /// Whether a holder stands in the way of a claim.
    fn is_held(&self, key: &Key, mode: Mode) -> bool {
        self.rows.leased.conflicts(key, mode) || self.rows.reserved.conflicts(key, mode)
    }
}

/// The table as a copy of the rows in a database.
impl Table {
    pub(super) fn replica() -> Self {
        let mut table = Self::local(ProcessId::default(), 1);
        table.clear();
        table
    }

    pub(super) fn clear(&mut self) {
        self.rows = Rows::default();
        self.rows.is_replica = true;
    }

    /// Takes in what other processes did. They have applied the rules already.
    pub(super) fn copy(&mut self, counter: u64, rows: Vec<(RowId, Option<Row>)>) {
        self.counter = counter;
        for (id, row) in rows {
            self.rows.remove(id);
            match row {
                Some(row) => self.rows.insert(id, row),
                // If it was a waiter of ours, it has been taken for dead and must be told.
                None => self.rows.journal.woken.push(id),
            }
        }
        self.rows.journal.changed.clear();
    }

    #[cfg(feature = "postgres")]
    pub(super) fn has_queue(&self) -> bool {
        !self.rows.queued.is_empty()
    }

    pub(super) fn act_as(&mut self, process: ProcessId) {
        self.process = process;
    }

    /// The processes that something in the table depends on.
    pub(super) fn processes(&self) -> Vec<ProcessId> {
        self.rows.processes.keys().copied().collect()
    }

    /// Frees the places, leases and pins of a process that has died.
    pub(super) fn bury(&mut self, dead: ProcessId) {
        for id in self.rows.select(|row| row.depends_on().any(|process| process == dead)) {
            self.leave(id, dead);
            if self.rows.held(id).is_some_and(|held| held.bound_to() == Some(dead)) {
                self.end(id, Loss::Disconnected);
            }
            self.remove_pins(id, |pin| pin.process == dead);
        }
    }
}
