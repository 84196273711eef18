//! The table behind its lock, joined to this process's waiters and clock.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::claim::Claims;
use super::lobby::{Followup, Lobby};
use super::stats::LockStats;
use super::table::{Ask, Grant, Handle, PinId, ProcessId, RowId, Step, Table};
use crate::error::{Error, Result};
use crate::key::Key;
use crate::report::{Fence, Waiter};
use crate::rt::sync::{HashMap, Mutex, Wakes, sparse};
use crate::rt::{Clock, Signal, Time};

#[derive(Debug)]
pub(crate) struct Ledger {
    state: Mutex<State>,
    /// Present unless the table is a replica.
    pub(super) lobby: Option<Lobby>,
    pub(super) clock: Clock,
    /// Woken when the table is due and somebody here is waiting.
    on_due: crate::rt::Timer,
}

#[derive(Debug)]
struct State {
    table: Table,
    /// The waiters in this process.
    signals: HashMap<RowId, Arc<Signal>>,
    /// The waiters that have just moved in from the lobby.
    roused: Vec<Waker>,
    review_lobby_at: Time,
    settled: Moment,
    alarm_at: Time,
}

/// A change that nobody waits for. It cannot fail, and making it twice is harmless.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Errand {
    Discard(Handle),
    Leave(RowId, ProcessId),
    Unpin(Fence, PinId),
    Extend(Handle, Duration),
}

/// One instant, on the table's clock and on this process's monotonic one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub(super) table: Time,
    pub(super) local: Time,
}

impl Ledger {
    pub(super) fn new(table: Table, lobby: Option<Lobby>, clock: Clock, on_due: Waker) -> Self {
        let state = State {
            table,
            signals: HashMap::default(),
            roused: Vec::new(),
            review_lobby_at: Time::NEVER,
            settled: Moment::default(),
            alarm_at: Time::NEVER,
        };
        let on_due = clock.timer(move || on_due.wake_by_ref());
        Self { state: Mutex::new(state), lobby, clock, on_due }
    }

    /// Runs `work` under the lock. What it does takes effect on waiters when it calls
    /// [`Access::settle`], or a later one does.
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Access<'_>) -> R) -> R {
        work(&mut Access { state: &mut self.state.lock(), lobby: self.lobby.as_ref() })
    }

    /// Runs `work` as one whole transaction on a table that is the only copy.
    pub(crate) fn transact<R>(
        &self,
        sequel: &mut Sequel<'_>,
        work: impl FnOnce(&mut Access<'_>) -> R,
    ) -> R {
        self.with(|access| {
            // Read under the lock, so that the table's time never goes back.
            let now = self.clock.now();
            access.table().advance(now);
            access.review_lobby();
            let output = work(access);
            access.settle(Moment { table: now, local: now }, sequel);
            output
        })
    }

    /// Does what a step in the lobby has left to do.
    #[inline]
    pub(super) fn follow_up(&self, Followup { called, review_at }: Followup) {
        if called.is_some() || review_at.is_some() {
            self.call_and_review(called, review_at);
        }
    }

    fn call_and_review(&self, called: Option<Waker>, review_at: Option<Time>) {
        let mut sequel = self.sequel();
        sequel.wakes.extend(called);
        if let Some(at) = review_at {
            self.transact(&mut sequel, |access| {
                access.state.review_lobby_at = at.min(access.state.review_lobby_at);
                access.review_lobby();
            });
        }
    }

    /// Declare this before any lock that a transaction runs inside.
    pub(crate) fn sequel(&self) -> Sequel<'_> {
        Sequel {
            ledger: self,
            wakes: Wakes::default(),
            alarm_at: None,
            #[cfg(feature = "tracing")]
            mishaps: Vec::new(),
        }
    }

    /// The `busy` error for a request whose time is up, with the time left as of now.
    pub(super) fn refusal(&self, ticket: Option<RowId>) -> Error {
        self.with(|Access { state, .. }| {
            let now = state.settled.table + self.clock.now().since(state.settled.local);
            state.table.refusal(ticket, now)
        })
    }

    pub(super) fn stats(&self) -> LockStats {
        self.with(|access| {
            let mut stats = access.table().stats();
            access.lobby.inspect(|lobby| lobby.count(&mut stats));
            stats
        })
    }
}

/// The table, locked. Each way to reach it first brings in what the caller needs from the lobby.
#[derive(Debug)]
pub(crate) struct Access<'a> {
    state: &'a mut State,
    lobby: Option<&'a Lobby>,
}

impl Access<'_> {
    /// For what nothing in the lobby can affect: reservations, pins and internal keys.
    pub(super) fn table(&mut self) -> &mut Table {
        &mut self.state.table
    }

    pub(super) fn table_for_handle(&mut self, handle: Handle) -> &mut Table {
        match handle {
            Handle::Lease(fence, _) => self.table_for_fence(fence),
            Handle::Reservation(_) => self.table(),
        }
    }

    pub(super) fn table_for_fence(&mut self, fence: Fence) -> &mut Table {
        self.table_for_id(fence.into())
    }

    fn table_for_id(&mut self, id: RowId) -> &mut Table {
        // Otherwise each release of a lease that has moved would move the next.
        if self.table().row(id).is_some() {
            return self.table();
        }
        self.gather(|lobby, table, roused| lobby.surrender_id(id, table, roused))
    }

    pub(super) fn table_for_claims(&mut self, claims: &Claims) -> &mut Table {
        self.gather(|lobby, table, roused| {
            claims.iter().for_each(|target| lobby.surrender_root(&target.key, table, roused))
        })
    }

    pub(super) fn whole_table(&mut self) -> &mut Table {
        self.gather(Lobby::surrender_all)
    }

    pub(super) fn waiters(&mut self) -> Vec<Waiter> {
        let mut list = self.table().waiters();
        self.lobby.inspect(|lobby| lobby.list_waiters(self.state.table.now(), &mut list));
        list.sort_by_key(|(ticket, _)| *ticket);
        list.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// Checks that a grant is live and has an exclusive claim, and one on each of `keys`.
    pub(crate) fn check_write(&mut self, handle: Handle, keys: &[Key]) -> Result<Fence> {
        self.table_for_handle(handle).check_write(handle, keys)
    }

    /// Whether anyone but the bearer of `own` holds something in the way of these internal claims.
    pub(crate) fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool {
        self.table().is_held_by_another(claims, own)
    }

    /// Makes a request. If it is queued, `signal` fires whenever it should [`answer`](Self::answer).
    pub(super) fn request(
        &mut self,
        ask: Ask,
        patience: Duration,
        signal: Arc<Signal>,
    ) -> Result<Step> {
        let step = self.table_for_claims(&ask.claims).request(ask, patience)?;
        if let Step::Queued(ticket, _) = step {
            self.lobby.inspect(|lobby| lobby.follow(ticket));
            self.state.signals.insert(ticket, signal);
        }
        Ok(step)
    }

    /// Has `signal` fire for a waiter that has moved in from the lobby, for the first time at once.
    pub(super) fn listen(&mut self, ticket: RowId, signal: Arc<Signal>) {
        self.state.signals.insert(ticket, signal);
        self.table().journal().woken.push(ticket);
    }

    pub(super) fn answer(&mut self, ticket: RowId, patience: Duration) -> Result<Option<Grant>> {
        let grant = self.table().answer(ticket, patience)?;
        if grant.is_some() {
            self.forget_waiter(ticket);
        }
        Ok(grant)
    }

    pub(super) fn run(&mut self, errand: Errand) {
        match errand {
            Errand::Discard(handle) => self.table_for_handle(handle).discard(handle),
            Errand::Extend(handle, span) => self.table_for_handle(handle).extend(handle, span),
            Errand::Unpin(fence, pin) => self.table().unpin(fence, pin),
            Errand::Leave(ticket, process) => {
                self.table_for_id(ticket).leave(ticket, process);
                self.forget_waiter(ticket);
            }
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.state.signals.is_empty()
    }

    pub(super) fn wake_all(&mut self) {
        self.state.table.journal().woken.extend(self.state.signals.keys());
    }

    /// Acts on the table's journal. Whatever would run user code is left in `sequel`.
    pub(super) fn settle(&mut self, now: Moment, sequel: &mut Sequel<'_>) {
        self.state.settled = now;
        let State { table, signals, roused, review_lobby_at, alarm_at, .. } = &mut *self.state;
        sequel.wakes.extend(mem::take(roused));
        while let Some(key) = table.journal().vacated.pop() {
            self.lobby.inspect(|lobby| lobby.reclaim_root(&key, table));
        }
        let journal = table.journal();
        for signal in journal.woken.drain(..).filter_map(|ticket| signals.get(&ticket)) {
            signal.fire(&mut sequel.wakes);
        }
        journal.woken.shrink_to(64);
        journal.vacated.shrink_to(64);
        #[cfg(feature = "tracing")]
        sequel.mishaps.extend(mem::take(&mut table.mishaps));

        // With nobody waiting, expiry can wait for the next call. An alarm that is earlier than
        // needed is left to ring: that is cheaper than moving it at every grant.
        let table_due = if signals.is_empty() { Time::NEVER } else { table.next_due() };
        let due = table_due.min(*review_lobby_at);
        if due != Time::NEVER {
            let due = now.local + due.since(now.table);
            if due < *alarm_at || *alarm_at <= now.local {
                *alarm_at = due;
                sequel.alarm_at = Some(due);
            }
        }
    }

    fn review_lobby(&mut self) {
        if self.state.review_lobby_at <= self.state.table.now() {
            let mut next = Time::NEVER;
            self.gather(|lobby, table, roused| next = lobby.review(table, roused));
            self.state.review_lobby_at = next;
        }
    }

    fn gather(
        &mut self,
        surrender: impl FnOnce(&Lobby, &mut Table, &mut Vec<Waker>),
    ) -> &mut Table {
        let State { table, roused, .. } = &mut *self.state;
        if let Some(lobby) = self.lobby {
            surrender(lobby, table, roused);
            table.advance(table.now());
        }
        table
    }

    fn forget_waiter(&mut self, ticket: RowId) {
        let signals = &mut self.state.signals;
        signals.remove(&ticket);
        if let Some(capacity) = sparse(signals.len(), signals.capacity()) {
            signals.shrink_to(capacity);
        }
    }
}

/// What a transaction leaves to be done, on drop, once no lock is held.
#[derive(Debug)]
pub(crate) struct Sequel<'a> {
    ledger: &'a Ledger,
    pub(crate) wakes: Wakes,
    alarm_at: Option<Time>,
    #[cfg(feature = "tracing")]
    mishaps: Vec<(Fence, crate::report::Loss, Ask)>,
}

impl Drop for Sequel<'_> {
    fn drop(&mut self) {
        // Without a timer, each waiter fails when it sets its own deadline.
        let _ = self.alarm_at.map(|at| self.ledger.on_due.schedule(at));
        #[cfg(feature = "tracing")]
        for (fence, loss, ask) in &self.mishaps {
            super::subject::Subject::for_level(tracing::Level::WARN, ask).lost(*fence, loss);
        }
    }
}
