//! The table's rows and their indexes, kept in step. No rule lives here.

use std::collections::BTreeSet;
use std::hash::Hash;

use super::index::Index;
use super::row::{Held, ProcessId, Row, RowId, Turn, Waiting};
use crate::key::Key;
use crate::rt::Time;
use crate::rt::sync::{HashMap, sparse};
use crate::secret::Secret;

/// What has happened to the rows since their owner last asked.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Waiters that should look at the table.
    pub(in crate::lock) woken: Vec<RowId>,
    /// Rows to be written to the database. Kept only for a replica.
    pub(in crate::lock) changed: Vec<RowId>,
    /// Keys that may have no claimant left. Kept only for a table that is no replica.
    pub(in crate::lock) vacated: Vec<Key>,
}

#[derive(Debug, Default)]
pub(super) struct Rows {
    by_id: HashMap<RowId, Row>,
    pub(super) leased: Index,
    pub(super) reserved: Index,
    pub(super) queued: Index,
    /// Waiters with more than one claim.
    pub(super) wide: BTreeSet<RowId>,
    pub(super) due: BTreeSet<(Time, RowId)>,
    /// Held and lost reservations.
    pub(super) reservations: HashMap<Secret, RowId>,
    pub(super) groups: BTreeSet<(Secret, RowId)>,
    pub(super) held_retries: BTreeSet<(Secret, RowId)>,
    pub(super) queued_retries: BTreeSet<(Secret, RowId)>,
    /// Lost rows, by serial.
    pub(super) losses: BTreeSet<(RowId, RowId)>,
    /// How many rows depend on each process. Kept only for a replica.
    pub(super) processes: HashMap<ProcessId, usize>,
    /// How many of the users' rows are held and waiting.
    pub(super) held: u64,
    pub(super) waiting: u64,
    pub(super) is_replica: bool,
    pub(super) journal: Journal,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Add,
    Remove,
}

impl Step {
    fn apply<T: Ord>(self, set: &mut BTreeSet<T>, item: Option<T>) {
        match (self, item) {
            (Self::Add, Some(item)) => drop(set.insert(item)),
            (Self::Remove, Some(item)) => drop(set.remove(&item)),
            (_, None) => {}
        }
    }
}

impl Rows {
    pub(super) fn get(&self, id: RowId) -> Option<&Row> {
        self.by_id.get(&id)
    }

    pub(super) fn waiting(&self, id: RowId) -> Option<&Waiting> {
        if let Row::Waiting(waiting) = self.get(id)? { Some(waiting) } else { None }
    }

    pub(super) fn held(&self, id: RowId) -> Option<&Held> {
        if let Row::Held(held) = self.get(id)? { Some(held) } else { None }
    }

    /// The rows that `wanted` picks, in order.
    pub(super) fn select(&self, wanted: impl Fn(&Row) -> bool) -> Vec<RowId> {
        let picked = self.by_id.iter().filter(|(_, row)| wanted(row));
        let mut ids: Vec<_> = picked.map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }

    /// Adds a row under an id that has none.
    pub(super) fn insert(&mut self, id: RowId, row: Row) {
        self.index_request(Step::Add, id, &row);
        self.index_state(Step::Add, id, &row);
        self.by_id.insert(id, row);
    }

    pub(super) fn remove(&mut self, id: RowId) -> Option<Row> {
        let row = self.by_id.remove(&id)?;
        self.index_request(Step::Remove, id, &row);
        self.index_state(Step::Remove, id, &row);
        shrink(&mut self.by_id);
        Some(row)
    }

    /// Changes a holder's expiry, pins or end.
    pub(super) fn edit_held(&mut self, id: RowId, edit: impl FnOnce(&mut Held)) {
        self.edit(id, |row| {
            if let Row::Held(held) = row {
                edit(held);
            }
        });
    }

    pub(super) fn set_turn(&mut self, id: RowId, turn: Turn) {
        self.edit(id, |row| {
            if let Row::Waiting(waiting) = row {
                waiting.turn = turn;
            }
        });
    }

    fn edit(&mut self, id: RowId, edit: impl FnOnce(&mut Row)) {
        let Some(mut row) = self.by_id.remove(&id) else { return };
        self.index_state(Step::Remove, id, &row);
        edit(&mut row);
        self.index_state(Step::Add, id, &row);
        self.by_id.insert(id, row);
    }

    /// The indexes of what stays the same for a row's whole life.
    fn index_request(&mut self, step: Step, id: RowId, row: &Row) {
        let with_id = |secret: Option<Secret>| secret.map(|secret| (secret, id));
        let (ask, index, count) = match row {
            Row::Waiting(Waiting { ask, .. }) => {
                step.apply(&mut self.wide, (ask.claims.len() > 1).then_some(id));
                step.apply(&mut self.queued_retries, with_id(ask.retry()));
                (ask, &mut self.queued, &mut self.waiting)
            }
            Row::Held(Held { ask, .. }) => match &ask.reservation {
                None => (ask, &mut self.leased, &mut self.held),
                Some(secrets) => {
                    self.index_reservation(step, id, Some(secrets.id));
                    step.apply(&mut self.groups, with_id(secrets.group));
                    step.apply(&mut self.held_retries, with_id(secrets.retry));
                    (ask, &mut self.reserved, &mut self.held)
                }
            },
            Row::Lost(lost) => {
                step.apply(&mut self.losses, Some((lost.serial, id)));
                return self.index_reservation(step, id, lost.reservation);
            }
        };
        if !ask.claims.are_internal() {
            *count = if step == Step::Add { *count + 1 } else { *count - 1 };
        }
        for target in ask.claims.iter() {
            if step == Step::Add {
                index.insert(target, id);
            } else if index.remove(target, id) && !self.is_replica {
                self.journal.vacated.push(target.key.clone());
            }
        }
    }

    fn index_reservation(&mut self, step: Step, id: RowId, secret: Option<Secret>) {
        let Some(secret) = secret else { return };
        if step == Step::Add {
            self.reservations.insert(secret, id);
        } else {
            self.reservations.remove(&secret);
            shrink(&mut self.reservations);
        }
    }

    /// The indexes of what an edit can change.
    fn index_state(&mut self, step: Step, id: RowId, row: &Row) {
        step.apply(&mut self.due, row.due().map(|at| (at, id)));
        if let Row::Waiting(waiting) = row
            && (step == Step::Add && !matches!(waiting.turn, Turn::Asleep(_)))
        {
            self.journal.woken.push(id);
        }
        if !self.is_replica {
            return;
        }
        self.journal.changed.push(id);
        for process in row.depends_on() {
            let count = self.processes.entry(process).or_default();
            *count = if step == Step::Add { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.processes.remove(&process);
            }
        }
    }
}

fn shrink<K: Hash + Eq, V>(map: &mut HashMap<K, V>) {
    if let Some(capacity) = sparse(map.len(), map.capacity()) {
        map.shrink_to(capacity);
    }
}

/// The rows that are filed under `secret`.
pub(super) fn filed(
    set: &BTreeSet<(Secret, RowId)>,
    secret: Secret,
) -> impl Iterator<Item = RowId> {
    set.range((secret, RowId::FIRST)..=(secret, RowId::LAST)).map(|&(_, id)| id)
}
