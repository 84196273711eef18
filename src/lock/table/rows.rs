//! The table's rows and their indexes, kept in step. No rule lives here.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use hashbrown::HashTable;

use super::claim_tree::ClaimTree;
use super::row::{Held, LeaseRow, ProcessId, RowId, WaitState, Waiting};
use crate::rt::Time;
use crate::rt::sync::{HashMap, sparse};
use crate::secret::Secret;

/// What has happened to the rows since the table's owner last emptied these lists.
#[derive(Debug, Default)]
pub(crate) struct TableChanges {
    /// Waiters that have been called, and grants that have ended. Whoever waits on one has to be woken.
    pub(in crate::lock) woken: Vec<RowId>,
    /// Rows that have to be written to the database. Only a replica lists them.
    pub(in crate::lock) dirty: Vec<RowId>,
}

#[derive(Debug, Default)]
pub(super) struct LeaseRows {
    by_id: RowsById,
    /// The claims of the leases, of the reservations and of the waiters.
    pub(super) leased: ClaimTree,
    pub(super) reserved: ClaimTree,
    pub(super) queued: ClaimTree,
    /// When each row is due, earliest first. Removing an entry from the middle would cost more than
    /// the rest of a release, so an entry stays until it comes to the top or the heap is rebuilt. It
    /// counts only while it agrees with its row's [`due`](LeaseRow::due).
    due: BinaryHeap<Reverse<(Time, RowId)>>,
    /// Waiters with more than one claim.
    pub(super) multi_key_waiters: BTreeSet<RowId>,
    /// Held and lost reservations, by their secret id.
    pub(super) reservations: HashMap<Secret, RowId>,
    pub(super) groups: BTreeSet<(Secret, RowId)>,
    pub(super) held_retries: BTreeSet<(Secret, RowId)>,
    pub(super) queued_retries: BTreeSet<(Secret, RowId)>,
    /// The serial and the id of each lost row.
    pub(super) losses: BTreeSet<(RowId, RowId)>,
    /// How many rows depend on each process. Only a replica counts them.
    pub(super) processes: HashMap<ProcessId, usize>,
    /// How many rows are held and waiting, leaving out the crate's own.
    pub(super) held_count: usize,
    pub(super) waiting_count: usize,
    /// How many reservations are held or waited for.
    pub(super) reservation_count: usize,
    pub(super) is_replica: bool,
    pub(super) changes: TableChanges,
}

/// Whether a row is entering the indexes or leaving them.
#[derive(Clone, Copy, PartialEq)]
enum IndexOp {
    Add,
    Remove,
}

impl IndexOp {
    #[inline]
    fn set<T: Ord>(self, set: &mut BTreeSet<T>, item: Option<T>) {
        match (self, item) {
            (Self::Add, Some(item)) => drop(set.insert(item)),
            (Self::Remove, Some(item)) => drop(set.remove(&item)),
            (_, None) => {}
        }
    }

    #[inline]
    fn count(self, count: &mut usize, is_counted: bool) {
        match self {
            Self::Add => *count += usize::from(is_counted),
            Self::Remove => *count -= usize::from(is_counted),
        }
    }
}

impl LeaseRows {
    pub(super) fn len(&self) -> usize {
        self.by_id.0.len()
    }

    #[inline]
    pub(super) fn get(&self, id: RowId) -> Option<&LeaseRow> {
        self.by_id.get(id)
    }

    #[inline]
    pub(super) fn waiting(&self, id: RowId) -> Option<&Waiting> {
        if let LeaseRow::Waiting(waiting) = self.get(id)? { Some(waiting) } else { None }
    }

    #[inline]
    pub(super) fn held(&self, id: RowId) -> Option<&Held> {
        if let LeaseRow::Held(held) = self.get(id)? { Some(held) } else { None }
    }

    /// The rows that `wanted` picks, in order.
    pub(super) fn select(&self, wanted: impl Fn(&LeaseRow) -> bool) -> Vec<RowId> {
        let picked = self.by_id.0.iter().filter(|(_, row)| wanted(row));
        let mut ids: Vec<_> = picked.map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    #[inline]
    pub(super) fn nothing_due_before(&self) -> Time {
        self.due.peek().map_or(Time::NEVER, |&Reverse((at, _))| at)
    }

    /// The row that is due first, and when, if that is no later than `by`.
    #[inline]
    pub(super) fn first_due(&mut self, by: Time) -> Option<(Time, RowId)> {
        loop {
            let &Reverse((at, id)) = self.due.peek().filter(|Reverse((at, _))| *at <= by)?;
            if self.get(id).and_then(LeaseRow::due) == Some(at) {
                return Some((at, id));
            }
            self.due.pop();
        }
    }

    /// Adds a row under an id that has none.
    #[inline(always)]
    pub(super) fn insert(&mut self, id: RowId, row: LeaseRow) {
        self.index_request(IndexOp::Add, id, &row);
        self.note_for_replica(IndexOp::Add, id, &row);
        self.note_state(id, &row);
        self.by_id.insert(id, row);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: RowId) -> Option<LeaseRow> {
        let row = self.by_id.remove(id)?;
        self.index_request(IndexOp::Remove, id, &row);
        self.note_for_replica(IndexOp::Remove, id, &row);
        self.by_id.shrink();
        self.rebuild_due_if_stale();
        Some(row)
    }

    /// Changes a row, but neither its kind nor its request.
    pub(super) fn edit(&mut self, id: RowId, edit: impl FnOnce(&mut LeaseRow)) {
        let Some(mut row) = self.by_id.remove(id) else { return };
        self.note_for_replica(IndexOp::Remove, id, &row);
        edit(&mut row);
        self.note_for_replica(IndexOp::Add, id, &row);
        self.note_state(id, &row);
        self.by_id.insert(id, row);
        self.rebuild_due_if_stale();
    }

    pub(super) fn edit_held(&mut self, id: RowId, edit: impl FnOnce(&mut Held)) {
        self.edit(id, |row| {
            if let LeaseRow::Held(held) = row {
                edit(held);
            }
        });
    }

    pub(super) fn set_wait_state(&mut self, id: RowId, state: WaitState) {
        self.edit(id, |row| {
            if let LeaseRow::Waiting(waiting) = row {
                waiting.state = state;
            }
        });
    }

    /// Keeps the indexes of what stays the same for a row's whole life.
    #[inline(always)]
    fn index_request(&mut self, op: IndexOp, id: RowId, row: &LeaseRow) {
        let with_id = |secret: Option<Secret>| secret.map(|secret| (secret, id));
        let (request, tree, count) = match row {
            LeaseRow::Waiting(Waiting { request, .. }) => {
                op.set(&mut self.multi_key_waiters, (request.claims.len() > 1).then_some(id));
                op.set(&mut self.queued_retries, with_id(request.retry()));
                (request, &mut self.queued, &mut self.waiting_count)
            }
            LeaseRow::Held(Held { request, .. }) => match &request.reservation {
                None => (request, &mut self.leased, &mut self.held_count),
                Some(secrets) => {
                    self.index_reservation(op, id, Some(secrets.id));
                    op.set(&mut self.groups, with_id(secrets.group));
                    op.set(&mut self.held_retries, with_id(secrets.retry));
                    (request, &mut self.reserved, &mut self.held_count)
                }
            },
            LeaseRow::Lost(lost) => {
                op.set(&mut self.losses, Some((lost.serial, id)));
                return self.index_reservation(op, id, lost.reservation);
            }
        };
        op.count(count, !request.claims.are_internal());
        op.count(&mut self.reservation_count, request.reservation.is_some());
        for claim in request.claims.iter() {
            match op {
                IndexOp::Add => tree.insert(claim, id),
                IndexOp::Remove => tree.remove(claim, id),
            }
        }
    }

    fn index_reservation(&mut self, op: IndexOp, id: RowId, secret: Option<Secret>) {
        let Some(secret) = secret else { return };
        if op == IndexOp::Add {
            self.reservations.insert(secret, id);
        } else {
            self.reservations.remove(&secret);
            if let Some(capacity) = sparse(self.reservations.len(), self.reservations.capacity()) {
                self.reservations.shrink_to(capacity);
            }
        }
    }

    /// Notes when a new or changed row is due, and whether whoever waits on it has to be woken.
    #[inline(always)]
    fn note_state(&mut self, id: RowId, row: &LeaseRow) {
        if let Some(at) = row.due() {
            self.due.push(Reverse((at, id)));
        }
        let is_news = match row {
            LeaseRow::Waiting(waiting) => !waiting.is_asleep(),
            LeaseRow::Held(held) => !held.is_live(),
            LeaseRow::Lost(_) => true,
        };
        if is_news {
            self.changes.woken.push(id);
        }
    }

    /// In a replica, marks a row as dirty and counts the processes that it depends on.
    #[inline]
    fn note_for_replica(&mut self, op: IndexOp, id: RowId, row: &LeaseRow) {
        if self.is_replica {
            self.note_change(op, id, row);
        }
    }

    #[inline(never)]
    fn note_change(&mut self, op: IndexOp, id: RowId, row: &LeaseRow) {
        self.changes.dirty.push(id);
        for process in row.depends_on() {
            let count = self.processes.entry(process).or_default();
            op.count(count, true);
            if *count == 0 {
                self.processes.remove(&process);
            }
        }
    }

    /// Rebuilds `due` once most of it is stale or unused, which keeps the cost of each change constant.
    #[inline]
    fn rebuild_due_if_stale(&mut self) {
        let most = 8 * self.by_id.0.len() + 128;
        if self.due.len() > most || self.due.capacity() > 4 * most {
            self.rebuild_due(2 * most);
        }
    }

    #[cold]
    fn rebuild_due(&mut self, capacity: usize) {
        self.due.clear();
        self.due.shrink_to(capacity);
        let due = self.by_id.0.iter().filter_map(|(id, row)| Some(Reverse((row.due()?, *id))));
        self.due.extend(due);
    }
}

/// A map that makes use of where ids come from: a counter, which gives none twice and takes no input.
#[derive(Debug, Default)]
struct RowsById(HashTable<(RowId, LeaseRow)>);

impl RowsById {
    #[inline]
    fn hash(id: RowId) -> u64 {
        // Fibonacci hashing mixes the high bits best, and the table finds a bucket by the low ones.
        id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    }

    #[inline]
    fn get(&self, id: RowId) -> Option<&LeaseRow> {
        self.0.find(Self::hash(id), |(other, _)| *other == id).map(|(_, row)| row)
    }

    #[inline(always)]
    fn insert(&mut self, id: RowId, row: LeaseRow) {
        debug_assert!(self.get(id).is_none());
        self.0.insert_unique(Self::hash(id), (id, row), |(id, _)| Self::hash(*id));
    }

    #[inline(always)]
    fn remove(&mut self, id: RowId) -> Option<LeaseRow> {
        let entry = self.0.find_entry(Self::hash(id), |(other, _)| *other == id).ok()?;
        let ((_, row), _) = entry.remove();
        Some(row)
    }

    #[inline]
    fn shrink(&mut self) {
        if let Some(capacity) = sparse(self.0.len(), self.0.capacity()) {
            self.0.shrink_to(capacity, |(id, _)| Self::hash(*id));
        }
    }
}

/// The rows that an index has under `secret`.
pub(super) fn rows_with(
    index: &BTreeSet<(Secret, RowId)>,
    secret: Secret,
) -> impl Iterator<Item = RowId> {
    index.range((secret, RowId::FIRST)..=(secret, RowId::LAST)).map(|&(_, id)| id)
}
