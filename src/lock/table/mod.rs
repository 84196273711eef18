//! The rules of leases, as a state machine that every backend runs.
//!
//! The table reads no clock, takes no lock and wakes nobody. Its owner tells it the time with
//! [`advance`](Table::advance), wakes the waiters that it lists in [`changes`](Table::changes), and
//! calls it again when it is [next due](Table::next_due).
//!
//! # States
//!
//! Each request has a row, which is in one of these states.
//!
//! | State | Meaning | Leaves it when |
//! |---|---|---|
//! | waiting, asleep | Something is in its way | nothing is any more (called), or it is a second past its deadline (passed over) |
//! | waiting, called | It has been woken to take its grant | it [answers](Table::answer) (held, or asleep again), or ignores the call for a second (passed over) |
//! | waiting, passed over | It keeps its place, but holds nobody back | it answers |
//! | held | It has its claims | it expires, or is released or revoked, or its process dies |
//! | held, ended | It is dead, but fenced work has pinned its claims | the last pin goes |
//! | lost | It has no claims, and only records why it ended | its holder drops it, or 1,024 later losses push it out |
//!
//! # Invariants
//!
//! 1. No two held rows have claims that conflict.
//! 2. A request is granted only if no earlier waiter that conflicts with it holds it back. Every
//!    waiter holds later ones back, unless it was passed over or is blocked by a reservation.
//! 3. A waiter is asleep only while it could not be granted. Whatever removes an obstacle calls the
//!    waiters that are then free.
//! 4. Row ids come from one rising counter. A waiter's id is its place in the queue, called its
//!    ticket. A grant gets a new id, which is its fence, so a later grant has a higher fence.
//! 5. A grant that has ended is never live again.
//!
//! The table never grants to a sleeping waiter. It calls the waiter, who comes and takes the grant.
//! So a TTL starts when its holder is there to use it, and a waiter that has gone quiet costs the
//! others a second, not a whole TTL.

mod claim_tree;
mod listing;
mod row;
mod rows;
mod snapshot;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

use std::time::Duration;

use smallvec::SmallVec;

use self::claim_tree::Claimants;
pub(crate) use self::row::{Handle, LeaseRow, ProcessId, RowId};
use self::row::{Held, Lost, WaitState, Waiting};
pub(super) use self::row::{LockRequest, PinId, ReservationSecrets};
use self::rows::{LeaseRows, TableChanges, rows_with};
pub(crate) use self::snapshot::{LeaseSnapshot, StandingReservation};
use super::claim::{Claims, Mode, SegmentHash};
use super::stats::LockStats;
use crate::bounds::{RESERVATIONS, WAITERS};
use crate::error::{Code, Error, Quoted, Result};
use crate::key::Key;
use crate::report::{Fence, Loss};
use crate::rt::{RESPONSE_TIME, Time};
use crate::secret::Secret;

/// How many of the latest losses keep their reason.
pub(crate) const LOSSES_REMEMBERED: usize = 1024;

#[derive(Debug)]
pub(crate) struct Table {
    rows: LeaseRows,
    /// The highest id that has been given out.
    counter: u64,
    now: Time,
    /// The process that is making the requests.
    process: ProcessId,
    totals: LockStats,
    pub(super) losses: LossReport,
}

/// The users' grants that have ended against their holders' will.
#[derive(Debug, Default)]
pub(super) struct LossReport {
    expired: u64,
    revoked: u64,
    /// These are traced once the lock is released.
    #[cfg(feature = "tracing")]
    pub(super) to_trace: Vec<(Fence, Loss, LockRequest)>,
}

impl LossReport {
    #[cfg_attr(not(feature = "tracing"), allow(unused_variables))]
    fn note(&mut self, id: RowId, loss: &Loss, request: &LockRequest) {
        if !request.claims.are_internal() {
            self.expired += u64::from(*loss == Loss::Expired);
            self.revoked += u64::from(matches!(loss, Loss::Revoked { .. }));
            #[cfg(feature = "tracing")]
            self.to_trace.push((id.fence(), loss.clone(), request.clone()));
        }
    }
}

/// What became of a new request.
#[derive(Clone, Copy, Debug)]
pub(super) enum RequestOutcome {
    Granted(Grant),
    Queued(Ticket),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub(super) fence: Fence,
    pub(super) handle: Handle,
    pub(super) expires_in: Duration,
    /// Whether another attempt with the same retry key may be relying on it.
    pub(super) is_retriable: bool,
}

/// A waiter's place in the queue, and the process that it waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) id: RowId,
    pub(crate) process: ProcessId,
}

impl Table {
    /// Makes a table that is the only copy, for the requests of `process`.
    pub(super) fn local(process: ProcessId) -> Self {
        Self {
            rows: LeaseRows::default(),
            counter: 0,
            now: Time::default(),
            process,
            totals: LockStats::default(),
            losses: LossReport::default(),
        }
    }

    /// Moves to `now`, and makes every change that is due by then.
    #[inline]
    pub(super) fn advance(&mut self, now: Time) {
        self.now = now;
        if self.nothing_due_before() <= now {
            self.make_due_changes();
        }
    }

    fn make_due_changes(&mut self) {
        while let Some((_, id)) = self.rows.first_due(self.now) {
            match self.rows.get(id) {
                Some(LeaseRow::Waiting(_)) => self.pass_over(id),
                _ => self.end(id, Loss::Expired),
            }
        }
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub(super) fn next_due(&mut self) -> Time {
        self.rows.first_due(Time::NEVER).map_or(Time::NEVER, |(at, _)| at)
    }

    /// No later than [`next_due`](Self::next_due), and quicker to find.
    #[inline]
    pub(super) fn nothing_due_before(&self) -> Time {
        self.rows.nothing_due_before()
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        self.now
    }

    #[inline]
    pub(super) fn changes(&mut self) -> &mut TableChanges {
        &mut self.rows.changes
    }

    /// Whether there is a waiter to wake or a loss to trace.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        #[cfg(feature = "tracing")]
        if !self.losses.to_trace.is_empty() {
            return true;
        }
        !self.rows.changes.woken.is_empty()
    }

    /// Whether anyone is waiting, in any process.
    #[inline]
    pub(super) fn has_queue(&self) -> bool {
        !self.rows.queued.is_empty()
    }

    pub(super) fn stats(&self) -> LockStats {
        let (held, waiting) = (self.rows.held_count as u64, self.rows.waiting_count as u64);
        let LossReport { expired, revoked, .. } = self.losses;
        LockStats { held, waiting, expired, revoked, ..self.totals }
    }

    #[inline]
    fn next_id(&mut self) -> RowId {
        self.counter += 1;
        RowId(self.counter)
    }
}

/// Who is granted, and in what order.
impl Table {
    /// Grants a new request, or else queues it for up to `timeout`. With a timeout of zero it fails
    /// with `busy` instead.
    #[inline]
    pub(super) fn request(
        &mut self,
        request: Box<LockRequest>,
        timeout: Duration,
    ) -> Result<RequestOutcome> {
        if request.reservation.is_some() {
            if let Some(grant) = self.earlier_attempt(&request) {
                return Ok(RequestOutcome::Granted(grant));
            }
            RESERVATIONS.check_room("the lock manager", self.rows.reservation_count)?;
        }
        if self.is_free(&request.claims, RowId::LAST) {
            return Ok(RequestOutcome::Granted(self.grant(request)));
        }
        self.enqueue(request, timeout).map(RequestOutcome::Queued)
    }

    /// A waiter answers its call. It gets its grant, or goes back to sleep in the same place.
    pub(super) fn answer(&mut self, ticket: RowId, timeout: Duration) -> Result<Option<Grant>> {
        let Some(waiting) = self.rows.waiting(ticket) else {
            let message = "the link to the database was lost, and with it the place in the queue";
            return Err(Error::new(Code::Storage, message));
        };
        if let Some(grant) = self.earlier_attempt(&waiting.request) {
            self.leave(ticket, waiting.process);
            return Ok(Some(grant));
        }
        if self.is_free(&waiting.request.claims, ticket) {
            if let Some(LeaseRow::Waiting(waiting)) = self.rows.remove(ticket) {
                return Ok(Some(self.grant(waiting.request)));
            }
        } else if !waiting.is_asleep() {
            self.rows.set_wait_state(ticket, self.asleep_for(timeout));
        }
        Ok(None)
    }

    /// Takes a waiter out of the queue, if it is still there.
    pub(super) fn leave(&mut self, ticket: RowId, process: ProcessId) {
        if self.rows.waiting(ticket).is_some_and(|waiting| waiting.process == process)
            && let Some(LeaseRow::Waiting(waiting)) = self.rows.remove(ticket)
        {
            self.call_those_behind(&waiting.request.claims);
        }
    }

    /// The error for a request whose time is up. It has no ticket if it never reached the table.
    pub(super) fn refusal(&mut self, ticket: Option<RowId>, now: Time) -> Error {
        let Some((ticket, waiting)) = ticket.and_then(|id| Some((id, self.rows.waiting(id)?)))
        else {
            self.totals.busy += 1;
            return Error::new(Code::Busy, "the database did not get to the request in time");
        };
        self.totals.busy += u64::from(!waiting.request.claims.are_internal());
        self.busy_error(&waiting.request, ticket, now)
    }

    fn enqueue(&mut self, request: Box<LockRequest>, timeout: Duration) -> Result<Ticket> {
        let is_counted = !request.claims.are_internal();
        if timeout.is_zero() {
            self.totals.busy += u64::from(is_counted);
            return Err(self.busy_error(&request, RowId::LAST, self.now));
        }
        if is_counted {
            WAITERS.check_room("the lock manager", self.rows.waiting_count)?;
            self.totals.waited += 1;
        }
        let (id, process, state) = (self.next_id(), self.process, self.asleep_for(timeout));
        let waiting = Waiting { request, process, since: self.now, state };
        self.rows.insert(id, LeaseRow::Waiting(waiting));
        Ok(Ticket { id, process })
    }

    fn asleep_for(&self, timeout: Duration) -> WaitState {
        WaitState::Asleep(self.now + timeout + RESPONSE_TIME)
    }

    #[inline]
    fn grant(&mut self, request: Box<LockRequest>) -> Grant {
        self.totals.granted += u64::from(!request.claims.are_internal());
        let (id, is_reservation) = (self.next_id(), request.reservation.is_some());
        let mut held = Held::new(self.now + request.ttl, request, self.process);
        held.since = Some(self.now);
        let grant = self.grant_of(id, &held);
        self.rows.insert(id, LeaseRow::Held(held));
        if is_reservation {
            self.call_those_freed_by_reservation(id);
        }
        grant
    }

    /// The live reservation that an earlier attempt at the same request was granted.
    fn earlier_attempt(&self, request: &LockRequest) -> Option<Grant> {
        rows_with(&self.rows.held_retries, request.retry()?).find_map(|id| {
            let held = self.rows.held(id).filter(|held| held.is_live())?;
            Some(self.grant_of(id, held))
        })
    }

    #[inline]
    fn grant_of(&self, id: RowId, held: &Held) -> Grant {
        let lease = Handle::Lease(id.fence(), held.process);
        Grant {
            fence: id.fence(),
            handle: held.request.reservation_id().map_or(lease, Handle::Reservation),
            expires_in: held.expires_at.since(self.now),
            is_retriable: held.request.retry().is_some(),
        }
    }

    /// Whether a request in place `ticket` can be granted `claims`.
    #[inline]
    fn is_free(&self, claims: &Claims, ticket: RowId) -> bool {
        claims.iter().all(|claim| {
            let (path, mode) = (&claim.path, claim.mode);
            !self.is_held(path, mode) && !self.is_held_back(path, mode, ticket)
        })
    }

    /// Whether a holder stands in the way of a claim.
    #[inline]
    fn is_held(&self, path: &[SegmentHash], mode: Mode) -> bool {
        self.rows.leased.conflicts(path, mode) || self.rows.reserved.conflicts(path, mode)
    }

    /// Whether a waiter ahead of `ticket` stands in the way of a claim.
    #[inline]
    fn is_held_back(&self, path: &[SegmentHash], mode: Mode, ticket: RowId) -> bool {
        self.has_queue()
            && self
                .rows
                .queued
                .any(path, mode, |ahead| self.holding_back(ahead, ticket).next().is_some())
    }

    /// Those of `waiters` that keep a conflicting request in place `ticket` waiting.
    ///
    /// A waiter that is blocked by a reservation does not. A reservation may stand for minutes, and
    /// its owner's own requests must get past those who wait for it.
    fn holding_back(&self, waiters: Claimants<'_>, ticket: RowId) -> impl Iterator<Item = RowId> {
        let is_reserved = |path: &[SegmentHash], mode| self.rows.reserved.conflicts(path, mode);
        // Asking once for all of them spares a walk through a long queue for a reservation.
        let end = if is_reserved(waiters.path, waiters.mode) { RowId::FIRST } else { ticket };
        waiters.ids.iter().take_while(move |&id| id < end).filter(move |&id| {
            self.rows.waiting(id).is_some_and(|Waiting { request, state, .. }| {
                *state != WaitState::PassedOver
                    && !request.claims.iter().any(|own| is_reserved(&own.path, own.mode))
            })
        })
    }

    fn pass_over(&mut self, ticket: RowId) {
        self.rows.set_wait_state(ticket, WaitState::PassedOver);
        if let Some(waiting) = self.rows.waiting(ticket) {
            self.call_those_behind(&waiting.request.claims.clone());
        }
    }

    /// Calls the waiters that were blocked by `claims` and are now blocked by nothing.
    #[inline]
    fn call_those_behind(&mut self, claims: &Claims) {
        if self.has_queue() {
            claims.iter().for_each(|claim| self.call_free_waiters(&claim.path, claim.mode));
        }
    }

    /// Calls the sleeping waiters that conflict with a claim, if they can be granted.
    fn call_free_waiters(&mut self, path: &[SegmentHash], mode: Mode) {
        let mut free = SmallVec::<[RowId; 4]>::new();
        self.rows.queued.any(path, mode, |Claimants { path, mode, ids }| {
            if !self.is_held(path, mode) {
                // Whoever holds one of these back does the same to all the later ones.
                let front = ids.iter().take_while(|&id| !self.is_held_back(path, mode, id));
                free.extend(front.filter(|&id| {
                    self.rows.waiting(id).is_some_and(|waiting| {
                        let claims = &waiting.request.claims;
                        waiting.is_asleep() && (claims.len() == 1 || self.is_free(claims, id))
                    })
                }));
            }
            false
        });
        free.into_iter().for_each(|ticket| self.call(ticket));
    }

    /// A new reservation frees two kinds of waiter: those behind the waiters that it blocks, who
    /// no longer hold anyone back, and the other attempts with its retry key, who will share it.
    fn call_those_freed_by_reservation(&mut self, id: RowId) {
        let Some(Held { request: reserved, .. }) = self.rows.held(id) else { return };
        let mut blocked = Vec::new();
        for claim in reserved.claims.iter() {
            self.rows.queued.any(&claim.path, claim.mode, |waiters| {
                blocked.push((waiters.path.to_vec(), waiters.mode));
                false
            });
        }
        for waiting in self.rows.multi_key_waiters.iter().filter_map(|&id| self.rows.waiting(id)) {
            let claims = &waiting.request.claims;
            if claims.iter().any(|claim| reserved.claims.conflict_with(claim)) {
                blocked.extend(claims.iter().map(|claim| (claim.path.to_vec(), claim.mode)));
            }
        }
        blocked.sort_unstable();
        blocked.dedup();
        let retry = reserved.retry().into_iter();
        let attempts: Vec<_> =
            retry.flat_map(|retry| rows_with(&self.rows.queued_retries, retry)).collect();

        blocked.into_iter().for_each(|(path, mode)| self.call_free_waiters(&path, mode));
        attempts.into_iter().for_each(|ticket| self.call(ticket));
    }

    fn call(&mut self, ticket: RowId) {
        self.rows.set_wait_state(ticket, WaitState::Called(self.now + RESPONSE_TIME));
    }
}

/// What becomes of a grant: renewal, pins, and the ways in which it ends.
impl Table {
    /// Restarts the TTL, or a different one, from now. Returns the time left.
    pub(super) fn renew(&mut self, handle: Handle, ttl: Option<Duration>) -> Result<Duration> {
        let (id, held) = self.live(handle)?;
        let expires_at = self.now + ttl.unwrap_or(held.request.ttl);
        self.rows.edit_held(id, |held| held.expires_at = expires_at);
        Ok(expires_at.since(self.now))
    }

    /// Renews a live grant for `span`, unless it has longer left.
    pub(super) fn extend(&mut self, handle: Handle, span: Duration) {
        if let Ok((id, _)) = self.live(handle) {
            let until = self.now + span;
            self.rows.edit_held(id, |held| held.expires_at = held.expires_at.max(until));
        }
    }

    pub(super) fn time_left(&self, handle: Handle) -> Result<Duration> {
        self.live(handle).map(|(_, held)| held.expires_at.since(self.now))
    }

    pub(super) fn release(&mut self, handle: Handle) -> Result<()> {
        let (id, _) = self.live(handle)?;
        self.end(id, Loss::Released);
        Ok(())
    }

    /// Releases a grant whose holder has gone, and so will never ask why it ended.
    #[inline]
    pub(super) fn discard(&mut self, handle: Handle) {
        match self.find(handle) {
            Some((id, LeaseRow::Held(held))) if held.pins.is_empty() => {
                self.free_claims(id, Loss::Released);
            }
            Some((id, LeaseRow::Held(_))) => self.end(id, Loss::Released),
            Some((id, _)) => drop(self.rows.remove(id)),
            None => {}
        }
    }

    /// Returns how many reservations that released.
    pub(super) fn release_group(&mut self, group: Secret) -> u64 {
        let is_live = |&id: &RowId| self.rows.held(id).is_some_and(Held::is_live);
        let members: Vec<_> = rows_with(&self.rows.groups, group).filter(is_live).collect();
        for &id in &members {
            self.end(id, Loss::Released);
        }
        members.len() as u64
    }

    pub(super) fn revoke(&mut self, fence: Fence, reason: String) -> Result<()> {
        let held = self.rows.held(fence.into());
        if !held.is_some_and(|held| held.is_live() && !held.request.claims.are_internal()) {
            return Err(Error::new(Code::NotFound, format!("nothing is held with fence {fence}"))
                .with_next_step("List the holders to see what is held now."));
        }
        self.end(fence.into(), Loss::Revoked { reason });
        Ok(())
    }

    /// Checks that a grant is live and has an exclusive claim, and one on each of `keys`.
    pub(crate) fn check_write(&self, handle: Handle, keys: &[Key]) -> Result<Fence> {
        let (id, claims) = self.live(handle).map(|(id, held)| (id, &held.request.claims))?;
        let uncovered = keys.iter().find(|key| !claims.writable().any(|own| own.covers(key)));
        let lack = match uncovered {
            Some(key) => format!("has no exclusive claim that covers {}", Quoted(key.as_str())),
            None if claims.writable().next().is_none() => "has only shared claims".to_owned(),
            None => return Ok(id.fence()),
        };
        Err(Error::new(Code::InvalidInput, format!("the {} {lack}", handle.noun()))
            .with_next_step("Write under an exclusive claim on what is to be changed."))
    }

    /// Whether anyone but the bearer of `own` holds something in the way of `claims`.
    pub(crate) fn is_held_by_another(&self, claims: &Claims, own: Option<Handle>) -> bool {
        let own = own.and_then(|handle| self.find(handle)).map(|(id, _)| id);
        self.any_holder(claims, |id| Some(id) != own)
    }

    /// Keeps a live grant's claims from everyone else until [`unpin`](Self::unpin).
    pub(super) fn pin(&mut self, handle: Handle) -> Result<(Fence, PinId)> {
        let (id, _) = self.live(handle)?;
        let pin = PinId { process: self.process, serial: self.next_id() };
        self.rows.edit_held(id, |held| held.pins.push(pin));
        Ok((id.fence(), pin))
    }

    pub(super) fn unpin(&mut self, fence: Fence, pin: PinId) {
        self.remove_pins(fence.into(), |other| *other == pin);
    }

    fn remove_pins(&mut self, id: RowId, is_over: impl Fn(&PinId) -> bool) {
        self.rows.edit_held(id, |held| held.pins.retain(|pin| !is_over(pin)));
        if let Some(Held { pins, ended: Some(loss), .. }) = self.rows.held(id)
            && pins.is_empty()
        {
            self.free_claims(id, loss.clone());
        }
    }

    /// Ends a grant for good, if it is live. Its claims are freed once it has no pin.
    #[inline]
    fn end(&mut self, id: RowId, loss: Loss) {
        let Some(held) = self.rows.held(id).filter(|held| held.is_live()) else { return };
        if !matches!(loss, Loss::Released) {
            self.losses.note(id, &loss, &held.request);
        }
        if held.pins.is_empty() {
            self.free_claims(id, loss);
        } else {
            self.rows.edit_held(id, |held| held.ended = Some(loss));
        }
    }

    #[inline]
    fn free_claims(&mut self, id: RowId, loss: Loss) {
        let Some(LeaseRow::Held(held)) = self.rows.remove(id) else { return };
        self.call_those_behind(&held.request.claims);

        // Releasing a lease uses it up, so there is nobody left to tell why it ended.
        let (process, reservation) = (held.process, held.request.reservation_id());
        held.request.recycle();
        if !matches!(loss, Loss::Released) || reservation.is_some() {
            let lost = Lost { loss, process, reservation, serial: self.next_id() };
            self.remember(id, lost);
        }
    }

    #[inline(never)]
    fn remember(&mut self, id: RowId, lost: Lost) {
        self.rows.insert(id, LeaseRow::Lost(lost));
        if self.rows.losses.len() > LOSSES_REMEMBERED
            && let Some(&(_, oldest)) = self.rows.losses.first()
        {
            self.rows.remove(oldest);
        }
    }

    /// Shows `found` the holders that conflict with `claims`, until it returns true.
    fn any_holder(&self, claims: &Claims, mut found: impl FnMut(RowId) -> bool) -> bool {
        [&self.rows.leased, &self.rows.reserved].into_iter().any(|tree| {
            claims.iter().any(|claim| {
                tree.any(&claim.path, claim.mode, |held| held.ids.iter().any(&mut found))
            })
        })
    }

    /// The held or lost row that `handle` was given for.
    #[inline]
    fn find(&self, handle: Handle) -> Option<(RowId, &LeaseRow)> {
        let (id, granted_to) = match handle {
            Handle::Lease(fence, process) => (fence.into(), Some(process)),
            Handle::Reservation(secret) => (*self.rows.reservations.get(&secret)?, None),
        };
        let row = self.rows.get(id)?;
        let (LeaseRow::Held(Held { process, .. }) | LeaseRow::Lost(Lost { process, .. })) = row
        else {
            return None;
        };
        granted_to.is_none_or(|granted_to| granted_to == *process).then_some((id, row))
    }

    /// The row of a live grant, or else `lease_lost` with the reason.
    fn live(&self, handle: Handle) -> Result<(RowId, &Held)> {
        let loss = match self.find(handle) {
            Some((id, LeaseRow::Held(held))) => match &held.ended {
                None => return Ok((id, held)),
                Some(loss) => loss.clone(),
            },
            Some((_, LeaseRow::Lost(lost))) => lost.loss.clone(),
            _ => Loss::Unknown,
        };
        let what_happened = match &loss {
            Loss::Expired => "has expired".to_owned(),
            Loss::Released => "has been released".to_owned(),
            Loss::Revoked { reason } => format!("has been revoked: {}", Quoted(reason)),
            Loss::Disconnected => "ended when its process lost its link to the database".to_owned(),
            Loss::Unknown => "is not known here: it has ended, or was granted elsewhere".to_owned(),
        };
        Err(Error::new(Code::LeaseLost, format!("the {} {what_happened}", handle.noun()))
            .with(|report| report.loss = Some(loss)))
    }
}

/// The table as a copy of the rows in a database.
impl Table {
    pub(super) fn replica() -> Self {
        let mut table = Self::local(ProcessId::default());
        table.clear();
        table
    }

    pub(super) fn clear(&mut self) {
        self.rows = LeaseRows::default();
        self.rows.is_replica = true;
    }

    /// Takes in the rows that other processes have changed or removed. They have applied the rules.
    pub(super) fn copy(&mut self, counter: u64, rows: Vec<(RowId, Option<LeaseRow>)>) {
        self.counter = counter;
        for (id, row) in rows {
            self.rows.remove(id);
            match row {
                Some(row) => self.rows.insert(id, row),
                // If it was a waiter or a lease of ours, whoever is waiting on it must be told.
                None => self.rows.changes.woken.push(id),
            }
        }
        self.rows.changes.dirty = Vec::new();
    }

    pub(super) fn row(&self, id: RowId) -> Option<&LeaseRow> {
        self.rows.get(id)
    }

    pub(super) fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn counter(&self) -> u64 {
        self.counter
    }

    pub(super) fn process(&self) -> ProcessId {
        self.process
    }

    /// Makes the requests that follow those of `process`.
    pub(super) fn act_as(&mut self, process: ProcessId) {
        self.process = process;
    }

    /// The processes that something in the table depends on.
    pub(super) fn processes(&self) -> Vec<ProcessId> {
        self.rows.processes.keys().copied().collect()
    }

    /// Frees the places, leases and pins of a process that has died.
    pub(super) fn reap(&mut self, dead: ProcessId) {
        for id in self.rows.select(|row| row.depends_on().any(|process| process == dead)) {
            self.leave(id, dead);
            if self.rows.held(id).is_some_and(|held| held.bound_to() == Some(dead)) {
                self.end(id, Loss::Disconnected);
            }
            self.remove_pins(id, |pin| pin.process == dead);
        }
    }

    /// Has an empty table give a server's counts as its own.
    pub(super) fn show_counts(&mut self, held: u64, waiting: u64) {
        (self.rows.held_count, self.rows.waiting_count) = (held as usize, waiting as usize);
    }

    /// Counts and traces a grant that a server has ended for this process.
    pub(super) fn note_remote_loss(&mut self, id: RowId, row: &LeaseRow) {
        if let LeaseRow::Held(Held { request, ended: Some(loss), .. }) = row {
            self.losses.note(id, loss, request);
        }
    }

    /// Moves every stored time back by `step`, after the database's clock has stepped back as far.
    /// Each row then has as long left as it had before.
    pub(super) fn rewind(&mut self, step: Duration) {
        for id in self.rows.select(|row| !matches!(row, LeaseRow::Lost(_))) {
            self.rows.edit(id, |row| row.rewind(step));
        }
    }
}
