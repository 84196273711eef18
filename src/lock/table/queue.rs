//! Who is granted, and in what order.
//!
//! A request is granted when no holder conflicts with it, and no earlier waiter that conflicts
//! with it holds it back. The table never grants to a waiter: it calls the waiter, who comes and
//! takes the grant. So a TTL starts when its holder is there to use it, and a waiter that has gone
//! quiet costs the others a second, not a TTL.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;

use super::Table;
use super::index::Claimants;
use super::row::{Ask, Handle, Held, ProcessId, Row, RowId, Turn, Waiting};
use super::rows::filed;
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::claim::{Claims, Mode};
use crate::report::Fence;
use crate::rt::{RESPONSE_TIME, Time};

#[derive(Clone, Copy, Debug)]
pub(in crate::lock) enum Step {
    Granted(Grant),
    Queued(RowId, ProcessId),
}

#[derive(Clone, Copy, Debug)]
pub(in crate::lock) struct Grant {
    pub(in crate::lock) fence: Fence,
    pub(in crate::lock) handle: Handle,
    pub(in crate::lock) expires_in: Duration,
    /// Whether another attempt with the same retry key may be relying on it.
    pub(in crate::lock) is_retriable: bool,
}

impl Grant {
    /// For a lease that was granted outside the table. Only a reservation reports its time left.
    pub(in crate::lock) fn of_lease(fence: Fence, process: ProcessId) -> Self {
        let handle = Handle::Lease(fence, process);
        Self { fence, handle, expires_in: Duration::ZERO, is_retriable: false }
    }
}

impl Turn {
    fn asleep_until(deadline: Time) -> Self {
        Self::Asleep(deadline + RESPONSE_TIME)
    }
}

impl Table {
    /// Grants a new request, or queues it if it has any `patience`.
    pub(in crate::lock) fn request(&mut self, ask: Ask, patience: Duration) -> Result<Step> {
        if let Some(grant) = self.earlier_attempt(&ask) {
            return Ok(Step::Granted(grant));
        }
        if self.is_free(&ask.claims, RowId::LAST) {
            return Ok(Step::Granted(self.grant(ask)));
        }
        if patience.is_zero() {
            self.totals.busy += u64::from(!ask.claims.are_internal());
            return Err(self.describe_obstacles(&ask, RowId::LAST, self.now));
        }
        self.totals.waited += u64::from(!ask.claims.are_internal());
        let (ticket, process) = (self.next_id(), self.process);
        let turn = Turn::asleep_until(self.now + patience);
        self.rows.insert(ticket, Row::Waiting(Waiting { ask, process, since: self.now, turn }));
        Ok(Step::Queued(ticket, process))
    }

    /// Takes in a waiter that has queued outside the table, and may have been called there.
    pub(in crate::lock) fn adopt_waiter(
        &mut self,
        ticket: RowId,
        ask: Ask,
        wait: Range<Time>,
        called: Option<Time>,
    ) {
        let turn = called.map_or(Turn::asleep_until(wait.end), Turn::Called);
        let waiting = Waiting { ask, process: self.process, since: wait.start, turn };
        self.rows.insert(ticket, Row::Waiting(waiting));
    }

    /// A waiter answers its wake-up. It gets its grant, or goes back to sleep in the same place.
    pub(in crate::lock) fn answer(
        &mut self,
        ticket: RowId,
        patience: Duration,
    ) -> Result<Option<Grant>> {
        let Some(waiting) = self.rows.waiting(ticket) else {
            let message = "the link to the database was lost, and with it the place in the queue";
            return Err(Error::new(Code::Storage, message));
        };
        if let Some(grant) = self.earlier_attempt(&waiting.ask) {
            self.leave(ticket, waiting.process);
            return Ok(Some(grant));
        }
        if self.is_free(&waiting.ask.claims, ticket) {
            if let Some(Row::Waiting(waiting)) = self.rows.remove(ticket) {
                return Ok(Some(self.grant(waiting.ask)));
            }
        } else if !matches!(waiting.turn, Turn::Asleep(_)) {
            self.rows.set_turn(ticket, Turn::asleep_until(self.now + patience));
        }
        Ok(None)
    }

    /// Takes a waiter out of the queue, if it is still there.
    pub(in crate::lock) fn leave(&mut self, ticket: RowId, process: ProcessId) {
        if self.rows.waiting(ticket).is_some_and(|waiting| waiting.process == process)
            && let Some(Row::Waiting(waiting)) = self.rows.remove(ticket)
        {
            self.call_those_behind(&waiting.ask.claims);
        }
    }

    /// The error for a waiter whose time is up.
    pub(in crate::lock) fn refusal(&mut self, ticket: Option<RowId>, now: Time) -> Error {
        let Some((ticket, waiting)) = ticket.and_then(|id| Some((id, self.rows.waiting(id)?)))
        else {
            self.totals.busy += 1;
            return Error::new(Code::Busy, "the database did not get to the request in time");
        };
        self.totals.busy += u64::from(!waiting.ask.claims.are_internal());
        self.describe_obstacles(&waiting.ask, ticket, now)
    }

    pub(super) fn pass_over(&mut self, ticket: RowId) {
        self.rows.set_turn(ticket, Turn::PassedOver);
        if let Some(claims) = self.rows.waiting(ticket).map(|waiting| waiting.ask.claims.clone()) {
            self.call_those_behind(&claims);
        }
    }

    /// Calls the waiters that were blocked by `claims` and are now blocked by nothing.
    pub(super) fn call_those_behind(&mut self, claims: &Claims) {
        for target in claims.iter() {
            self.call_free_waiters(&target.key, target.mode);
        }
    }

    /// Those of `waiters` that keep a conflicting request in place `ticket` waiting.
    ///
    /// One that is blocked by a reservation does not. A reservation may stand for minutes, and
    /// its owner's own requests must get past those who wait for it.
    pub(super) fn those_holding_back<'a>(
        &'a self,
        waiters: Claimants<'a>,
        ticket: RowId,
    ) -> impl Iterator<Item = RowId> {
        let is_reserved = |key, mode| self.rows.reserved.conflicts(key, mode);
        // Asking once for all of them spares a walk through a long queue for a reservation.
        let end = if is_reserved(waiters.key, waiters.mode) { RowId::FIRST } else { ticket };
        waiters.ids.iter().copied().take_while(move |&id| id < end).filter(move |&id| {
            self.rows.waiting(id).is_some_and(|Waiting { ask, turn, .. }| {
                *turn != Turn::PassedOver
                    && !ask.claims.iter().any(|own| is_reserved(&own.key, own.mode))
            })
        })
    }

    fn is_free(&self, claims: &Claims, ticket: RowId) -> bool {
        claims.iter().all(|target| {
            !self.is_held(&target.key, target.mode)
                && !self.is_held_back(&target.key, target.mode, ticket)
        })
    }

    fn is_held_back(&self, key: &Key, mode: Mode, ticket: RowId) -> bool {
        self.rows
            .queued
            .any(key, mode, |ahead| self.those_holding_back(ahead, ticket).next().is_some())
    }

    fn call_free_waiters(&mut self, key: &Key, mode: Mode) {
        let mut free = SmallVec::<[RowId; 4]>::new();
        self.rows.queued.any(key, mode, |Claimants { key, mode, ids }| {
            if !self.is_held(key, mode) {
                // Whoever holds one of these back does the same to all the later ones.
                let front = ids.iter().copied().take_while(|&id| !self.is_held_back(key, mode, id));
                free.extend(front.filter(|&id| {
                    self.rows.waiting(id).is_some_and(|Waiting { ask, turn, .. }| {
                        matches!(turn, Turn::Asleep(_))
                            && (ask.claims.len() == 1 || self.is_free(&ask.claims, id))
                    })
                }));
            }
            false
        });
        for ticket in free {
            self.call(ticket);
        }
    }

    fn call(&mut self, ticket: RowId) {
        self.rows.set_turn(ticket, Turn::Called(self.now + RESPONSE_TIME));
    }

    fn grant(&mut self, ask: Ask) -> Grant {
        self.totals.granted += u64::from(!ask.claims.are_internal());
        let id = self.next_id();
        let reserved = ask.reservation.is_some().then(|| (ask.claims.clone(), ask.retry()));
        let held = Held::new(self.now + ask.ttl, ask, self.process);
        let grant = self.grant_of(id, &held);
        self.rows.insert(id, Row::Held(held));

        if let Some((claims, retry)) = reserved {
            self.call_past_those_blocked_by(&claims);
            let attempts =
                retry.into_iter().flat_map(|retry| filed(&self.rows.queued_retries, retry));
            for ticket in attempts.collect::<Vec<_>>() {
                self.call(ticket);
            }
        }
        grant
    }

    /// The waiters that a new reservation blocks stop holding others back.
    fn call_past_those_blocked_by(&mut self, reserved: &Claims) {
        let mut lifted = Vec::new();
        for target in reserved.iter() {
            self.rows.queued.any(&target.key, target.mode, |blocked| {
                lifted.push((blocked.key.clone(), blocked.mode));
                false
            });
        }
        for Waiting { ask, .. } in self.rows.wide.iter().filter_map(|&id| self.rows.waiting(id)) {
            if ask.claims.iter().any(|target| reserved.conflict_with(target)) {
                lifted.extend(ask.claims.iter().map(|target| (target.key.clone(), target.mode)));
            }
        }
        lifted.sort_unstable();
        lifted.dedup();
        for (key, mode) in lifted {
            self.call_free_waiters(&key, mode);
        }
    }

    /// The live reservation that an earlier attempt at the same request was granted.
    fn earlier_attempt(&self, ask: &Ask) -> Option<Grant> {
        filed(&self.rows.held_retries, ask.retry()?).find_map(|id| {
            let held = self.rows.held(id).filter(|held| held.ended.is_none())?;
            Some(self.grant_of(id, held))
        })
    }

    fn grant_of(&self, id: RowId, held: &Held) -> Grant {
        let lease = Handle::Lease(id.fence(), held.process);
        Grant {
            fence: id.fence(),
            handle: held.ask.reservation_id().map_or(lease, Handle::Reservation),
            expires_in: held.expires_at.since(self.now),
            is_retriable: held.ask.retry().is_some(),
        }
    }
}
