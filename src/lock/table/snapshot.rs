//! A database's lease rows as they are read, listed and carried by somebody who takes no part in them.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Table;
use super::row::{Held, LeaseRow, LockRequest, ProcessId, RowId};
use crate::error::Result;
use crate::lock::claim::{Claim, Claims, Mode};
use crate::rt::Time;
use crate::secret::Secret;

/// The rows of a lease table at one instant. Some may be due, or depend on a process that has died.
#[derive(Debug, Default)]
pub(crate) struct LeaseSnapshot {
    now: Time,
    rows: Vec<(RowId, LeaseRow)>,
    dead: Vec<ProcessId>,
}

/// A live reservation, in terms that hold in any database. Its JSON is part of the format of a dump.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StandingReservation {
    pub(crate) fence: RowId,
    pub(crate) time_left: Duration,
    pub(crate) request: Box<LockRequest>,
}

impl LeaseSnapshot {
    pub(crate) fn new(now: Time) -> Self {
        Self { now, ..Self::default() }
    }

    pub(crate) fn add(&mut self, id: RowId, json: &str) -> Result<()> {
        self.rows.extend(LeaseRow::decode(id, json)?.map(|row| (id, row)));
        Ok(())
    }

    /// Asks after each process that a row depends on.
    pub(crate) fn find_dead(
        &mut self,
        mut is_dead: impl FnMut(ProcessId) -> Result<bool>,
    ) -> Result<()> {
        let rows = self.rows.iter().flat_map(|(_, row)| row.depends_on());
        for process in rows.collect::<HashSet<_>>() {
            self.dead.extend(is_dead(process)?.then_some(process));
        }
        Ok(())
    }

    pub(crate) fn highest_id(&self) -> u64 {
        self.rows.iter().map(|(id, _)| id.0).max().unwrap_or_default()
    }

    /// The table as the next process to change it would find it.
    pub(in crate::lock) fn into_table(self) -> Table {
        let (mut table, counter) = (Table::replica(), self.highest_id());
        table.copy(counter, self.rows.into_iter().map(|(id, row)| (id, Some(row))).collect());
        table.advance(self.now);
        self.dead.into_iter().for_each(|process| table.reap(process));
        table
    }

    /// The live reservations, by fence.
    pub(crate) fn into_reservations(mut self) -> impl Iterator<Item = StandingReservation> {
        self.rows.sort_unstable_by_key(|(id, _)| *id);
        self.rows.into_iter().filter_map(move |(fence, row)| match row {
            LeaseRow::Held(Held { request, expires_at, ended: None, .. })
                if request.reservation.is_some() && expires_at > self.now =>
            {
                Some(StandingReservation { fence, time_left: expires_at.since(self.now), request })
            }
            _ => None,
        })
    }
}

impl StandingReservation {
    /// Its id, if it could have been granted. One that has been read from a file may be anything.
    pub(crate) fn id_if_sound(&self) -> Option<Secret> {
        let stored = &self.request.claims;
        let claims = Claims::new(stored.iter().map(|claim| match claim.mode {
            Mode::Exclusive => Claim::exclusive(&claim.key),
            Mode::Shared => Claim::shared(&claim.key),
        }));
        let is_normal = claims.ok()?.iter().map(|it| &it.key).eq(stored.iter().map(|it| &it.key));
        self.request.reservation_id().filter(|_| is_normal)
    }

    /// Its row in a database whose time is `now`.
    pub(crate) fn into_row(self, now: Time) -> LeaseRow {
        LeaseRow::Held(Held::new(now + self.time_left, self.request, ProcessId::default()))
    }
}
