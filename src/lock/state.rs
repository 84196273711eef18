//! The lease table behind its lock, joined to this process's waiters and clock.
//!
//! The table only lists whom to wake and says when it is next due. [`LockState::publish`] turns that
//! into wake-ups and a timer, once the table's changes are final: at once in memory, and after the
//! commit on a database. Both can run user code, so they are collected in [`DeferredEffects`] and
//! carried out when every lock has been released.

use std::sync::Arc;
use std::time::Duration;

use super::op::{Admission, DeferredOp, LeaseOp, LeaseOutput};
use super::table::{Handle, LockRequest, RequestOutcome, RowId, Table, Ticket};
use crate::error::{Error, Result};
use crate::rt::sync::{HashMap, Mutex, MutexGuard, Wakes, lock_with_backoff, sparse};
use crate::rt::{Clock, Signal, Time, Timer};

/// A [`LockState`] with its lock and its clock.
#[derive(Debug)]
pub(crate) struct LockCore {
    state: Mutex<LockState>,
    pub(super) clock: Clock,
}

#[derive(Debug)]
pub(crate) struct LockState {
    pub(crate) table: Table,
    /// The waiters in this process: queued requests by their tickets, and holders who
    /// [watch](super::watch) a lease by its fence.
    waiters: HashMap<RowId, RowWaiters>,
    /// When the table was last published.
    published_at: Moment,
    /// Fires when the table is due, while somebody in this process is waiting.
    timer: Arc<Timer>,
}

/// Those who are waiting on one row.
#[derive(Debug, Default)]
struct RowWaiters {
    /// Fires when they have to look at the table.
    signal: Arc<Signal>,
    count: usize,
}

/// One instant, on the table's clock and on this process's monotonic one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub(super) table: Time,
    pub(super) local: Time,
}

impl LockCore {
    /// `on_due` is called when time alone has changed the table for a waiter in this process.
    pub(super) fn new(
        table: Table,
        clock: Clock,
        on_due: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (timer, published_at) = (Arc::new(clock.timer(on_due)), Moment::default());
        let state = LockState { table, waiters: HashMap::default(), published_at, timer };
        Self { state: Mutex::new(state), clock }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, LockState> {
        lock_with_backoff(&self.state)
    }

    /// Runs `work` as one whole transaction on a table that is the only copy.
    #[inline]
    pub(crate) fn transact<R>(
        &self,
        effects: &mut DeferredEffects,
        work: impl FnOnce(&mut LockState) -> R,
    ) -> R {
        let now = self.clock.now();
        let mut state = self.lock();
        // Another thread may have read the clock later and taken the lock sooner.
        let now = now.max(state.table.now());
        state.table.advance(now);
        let transaction = PublishOnDrop { state: &mut state, now, effects };
        work(transaction.state)
    }

    /// Applies `op` to a table that is the only copy.
    #[inline]
    pub(super) fn apply(&self, op: DeferredOp) {
        if let DeferredOp::Discard(handle) = op {
            // With nobody to wake, a release needs no time, and so is spared reading the clock.
            let mut state = self.lock();
            if !state.has_waiters() {
                return state.table.discard(handle);
            }
        }
        self.transact(&mut DeferredEffects::default(), |state| state.apply(op));
    }

    /// The `busy` error for a request whose time is up. It reads the table as it stands and starts no
    /// transaction, since there is no time left for one.
    pub(super) fn refusal(&self, ticket: Option<RowId>) -> Error {
        let mut state = self.lock();
        let Moment { table, local } = state.published_at;
        state.table.refusal(ticket, table + self.clock.now().since(local))
    }
}

/// Ends a transaction. As a guard it lets the output be written straight to the caller, and a copy of
/// what has just been written would stall the processor.
struct PublishOnDrop<'a> {
    state: &'a mut LockState,
    now: Time,
    effects: &'a mut DeferredEffects,
}

impl Drop for PublishOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        self.state.publish(Moment { table: self.now, local: self.now }, self.effects);
    }
}

impl LockState {
    #[inline]
    pub(super) fn request(
        &mut self,
        request: Box<LockRequest>,
        timeout: Duration,
    ) -> Result<Admission> {
        Ok(match self.table.request(request, timeout)? {
            RequestOutcome::Granted(grant) => Admission::Granted(grant),
            RequestOutcome::Queued(ticket) => Admission::Queued(ticket, self.add_waiter(ticket.id)),
        })
    }

    pub(super) fn add_waiter(&mut self, id: RowId) -> Arc<Signal> {
        let waiters = self.waiters.entry(id).or_default();
        waiters.count += 1;
        Arc::clone(&waiters.signal)
    }

    /// Undoes one [`add_waiter`](Self::add_waiter).
    pub(super) fn remove_waiter(&mut self, id: RowId) {
        match self.waiters.get_mut(&id) {
            Some(RowWaiters { count: count @ 2.., .. }) => *count -= 1,
            _ => self.forget_waiter(id),
        }
    }

    pub(super) fn run(&mut self, op: LeaseOp) -> Result<LeaseOutput> {
        const LISTING: &str = "the listing";
        let table = &mut self.table;
        Ok(match op {
            LeaseOp::Request(request, timeout) => self.request(request, timeout)?.into(),
            LeaseOp::Answer(ticket, timeout) => match table.answer(ticket.id, timeout)? {
                Some(grant) => {
                    self.forget_waiter(ticket.id);
                    LeaseOutput::Granted(grant)
                }
                None => LeaseOutput::StillWaiting,
            },
            LeaseOp::Explain(ticket) => return Err(table.refusal(Some(ticket.id), table.now())),
            LeaseOp::Renew(handle, ttl) => LeaseOutput::TimeLeft(table.renew(handle, ttl)?),
            LeaseOp::TimeLeft(handle) => LeaseOutput::TimeLeft(table.time_left(handle)?),
            LeaseOp::Release(handle) => {
                table.release(handle)?;
                self.wake_watchers(handle);
                LeaseOutput::Ended(1)
            }
            LeaseOp::ReleaseGroup(group) => LeaseOutput::Ended(table.release_group(group)),
            LeaseOp::Revoke(fence, why) => {
                table.revoke(fence, why).map(|()| LeaseOutput::Ended(1))?
            }
            LeaseOp::CheckWrite(handle, keys) => {
                LeaseOutput::MayWrite(table.check_write(handle, &keys)?)
            }
            LeaseOp::Pin(handle) => {
                table.pin(handle).map(|(fence, pin)| LeaseOutput::Pinned(fence, pin))?
            }
            LeaseOp::Holders(None, limit) => LeaseOutput::Holders(
                limit.bound(LISTING, table.list_holders()).collect::<Result<_>>()?,
            ),
            LeaseOp::Holders(Some(claims), limit) => {
                let holders = table.list_conflicts(&claims);
                LeaseOutput::Holders(limit.bound(LISTING, holders).collect::<Result<_>>()?)
            }
            LeaseOp::Waiters(limit) => LeaseOutput::Waiters(
                limit.bound(LISTING, table.list_waiters()).collect::<Result<_>>()?,
            ),
        })
    }

    pub(super) fn apply(&mut self, op: DeferredOp) {
        match op {
            DeferredOp::Discard(handle) => {
                self.table.discard(handle);
                self.wake_watchers(handle);
            }
            DeferredOp::Extend(handle, span) => self.table.extend(handle, span),
            DeferredOp::Unpin(fence, pin) => self.table.unpin(fence, pin),
            DeferredOp::Leave(Ticket { id, process }) => {
                self.table.leave(id, process);
                self.forget_waiter(id);
            }
        }
    }

    /// A lease that its holder ends leaves no row, so the table has nothing to list it by.
    fn wake_watchers(&mut self, handle: Handle) {
        if let Handle::Lease(fence, _) = handle
            && self.waiters.contains_key(&fence.into())
        {
            self.table.changes().woken.push(fence.into());
        }
    }

    /// Whether anyone in this process is waiting.
    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// Has a waiter look at the table at once, if it is waiting in this process.
    pub(super) fn signal(&self, ticket: RowId, effects: &mut DeferredEffects) {
        if let Some(waiters) = self.waiters.get(&ticket) {
            waiters.signal.fire(&mut effects.wakes);
        }
    }

    pub(super) fn signal_where(
        &self,
        picks: impl Fn(RowId) -> bool,
        effects: &mut DeferredEffects,
    ) {
        let picked = self.waiters.iter().filter(|(ticket, _)| picks(**ticket));
        picked.for_each(|(_, waiters)| waiters.signal.fire(&mut effects.wakes));
    }

    /// Has the next [`publish`](Self::publish) wake every waiter in this process.
    pub(super) fn wake_all_on_publish(&mut self) {
        self.table.changes().woken.extend(self.waiters.keys());
    }

    /// Acts on the table's changes, leaving whatever would run user code in `effects`.
    #[inline]
    pub(super) fn publish(&mut self, now: Moment, effects: &mut DeferredEffects) {
        self.published_at = now;
        if self.table.has_news() || self.has_waiters() {
            self.wake_and_schedule(now, effects);
        }
    }

    fn wake_and_schedule(&mut self, now: Moment, effects: &mut DeferredEffects) {
        #[cfg(feature = "tracing")]
        if !self.table.losses.to_trace.is_empty() {
            effects.losses.extend(std::mem::take(&mut self.table.losses.to_trace));
        }
        let woken = &mut self.table.changes().woken;
        if !woken.is_empty() {
            for waiters in woken.drain(..).filter_map(|id| self.waiters.get(&id)) {
                waiters.signal.fire(&mut effects.wakes);
            }
            woken.shrink_to(64);
        }
        // With nobody waiting here, an expiry can wait to be noticed by the next call.
        let local =
            |due: Time| if due == Time::NEVER { due } else { now.local + due.since(now.table) };
        if self.has_waiters() && !self.timer.is_due_by(local(self.table.nothing_due_before())) {
            let at = local(self.table.next_due());
            if !self.timer.is_due_by(at) {
                let earlier = effects.timer.as_ref().map_or(at, |(_, earlier)| at.min(*earlier));
                effects.timer = Some((Arc::clone(&self.timer), earlier));
            }
        }
    }

    pub(super) fn forget_waiter(&mut self, ticket: RowId) {
        self.waiters.remove(&ticket);
        if let Some(capacity) = sparse(self.waiters.len(), self.waiters.capacity()) {
            self.waiters.shrink_to(capacity);
        }
    }
}

/// What a transaction leaves to be done when this is dropped. Declare it before any lock that the
/// transaction runs inside, so that it is dropped after that lock's guard.
#[derive(Debug, Default)]
pub(crate) struct DeferredEffects {
    pub(crate) wakes: Wakes,
    timer: Option<(Arc<Timer>, Time)>,
    #[cfg(feature = "tracing")]
    losses: Vec<(crate::report::Fence, crate::report::Loss, LockRequest)>,
}

impl DeferredEffects {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        #[cfg(feature = "tracing")]
        if !self.losses.is_empty() {
            return false;
        }
        self.wakes.is_empty() && self.timer.is_none()
    }
}

impl Drop for DeferredEffects {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.schedule_and_trace();
        }
    }
}

impl DeferredEffects {
    #[inline(never)]
    fn schedule_and_trace(&self) {
        if let Some((timer, at)) = &self.timer {
            // Without a timer thread, each waiter fails as it schedules its own deadline.
            let _ = timer.schedule(*at);
        }
        #[cfg(feature = "tracing")]
        for (fence, loss, request) in &self.losses {
            super::events::RequestEvents::for_level(tracing::Level::WARN, request)
                .lost(*fence, loss);
        }
    }
}
