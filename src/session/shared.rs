//! What the handles of one registry share, and the paths that need no change to its books.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::books::Books;
use super::builder::{Hook, Rules, SessionRegistryBuilder, WhenFull};
use super::entry::Session;
use super::id::Key;
use super::ledger::{Ledger, Rank};
use super::table::Table;
use super::{Closed, SessionStats};
use crate::error::Result;
use crate::rt::single_flight::{Flights, Ticket};
use crate::rt::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::rt::sync::{CachePadded, Counted, Mutex, Tally, Wakes};
use crate::rt::{Deadline, Interrupt, Signal, Sweep, Sweeper, Time};

pub(super) struct Shared<T> {
    /// Locks are taken in this order: the ledger, a flight's, the table's.
    pub(super) ledger: CachePadded<Mutex<Ledger>>,
    pub(super) flights: Flights<Key, ()>,
    pub(super) table: Table<T>,
    look_ups: Tally,
    pub(super) rules: Rules,
    /// [`Self::run_hook`], as a pointer so that a session's drop needs no bounds on `T`.
    pub(super) close: fn(Arc<Self>, Closed<T>, Ticket),
    on_close: Option<Hook<T>>,
    /// Counts uses, but only where their order decides whom to evict.
    turns: Option<CachePadded<AtomicU64>>,
    /// Fires when an initialiser or a hook is done.
    pub(super) settled: Signal,
    pub(super) sweeper: Sweeper,
}

impl<T: Send + Sync + 'static> Shared<T> {
    pub(super) fn new(
        SessionRegistryBuilder { rules, on_close }: SessionRegistryBuilder<T>,
    ) -> Arc<Self> {
        let evicts = rules.capacity.is_some() && rules.when_full == WhenFull::EvictIdle;
        Arc::new_cyclic(|this| Self {
            flights: Flights::default(),
            table: Table::new(),
            look_ups: Tally::new(),
            close: Self::run_hook,
            on_close,
            turns: evicts.then(|| CachePadded::new(AtomicU64::new(1))),
            ledger: CachePadded::default(),
            settled: Signal::default(),
            sweeper: Sweeper::new(&rules.clock, this),
            rules,
        })
    }

    /// The end of every session, whatever ended it.
    fn run_hook(self: Arc<Self>, closed: Closed<T>, ticket: Ticket) {
        crate::rt::spawn_blocking(move || {
            // The panic hook has reported a panic, and the name must come free all the same.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                event!(DEBUG, owner = ?closed.owner, reason = ?closed.reason, "session closed");
                match &self.on_close {
                    Some(hook) => hook(closed),
                    None => drop(closed),
                }
            }));
            let mut ledger = self.ledger.lock();
            ledger.stats.closing -= 1;
            ledger.stats.closed += 1;
            drop(ledger);
            self.flights.release(ticket);
            self.settled.fire(&mut Wakes::default());
        });
    }
}

impl<T> Shared<T> {
    /// Looks a session up for a caller, and counts the hit or the miss.
    #[inline]
    pub(super) fn get(&self, hash: u64, key: Key<&str>) -> Option<Session<T>> {
        let found = self.table.with(hash, key, |entry| {
            // Cloned first, so that the entry's cache line is fetched once, for writing.
            let entry = Counted::clone(entry);
            let expires = entry.expires();
            (expires == Time::NEVER || !self.rules.clock.has_reached(expires))
                .then(|| Session(entry))
        });
        let found = found.and_then(|session| session.or_else(|| self.get_overdue(hash, key)));
        self.look_ups.count(found.is_some());
        found
    }

    /// Only under the write lock can it be told whether a session that looks idle is in use.
    #[cold]
    fn get_overdue(&self, hash: u64, key: Key<&str>) -> Option<Session<T>> {
        Books::open(self).claim(hash, key)
    }

    /// The rank of a session that is let go now.
    #[inline]
    pub(super) fn next_rank(&self) -> Rank {
        Rank {
            idle_until: self.rules.idle.map_or(Time::NEVER, |idle| self.rules.clock.after(idle)),
            turn: self.turns.as_ref().map_or(0, |turns| turns.fetch_add(1, Relaxed)),
        }
    }

    /// Ends a session, after its initialiser if that is running, and waits for its hook.
    pub(super) async fn end(&self, key: Key, deadline: &mut Deadline) -> Result<()> {
        let hash = self.table.hash(key.borrowed());
        let interrupted = |why: Interrupt| {
            why.waiting_for(format_args!("{} to be let go and closed", key.borrowed()))
        };
        loop {
            let (ended, follower) = Books::open(self).close(hash, &key);
            let Some(follower) = follower else { break };
            deadline.race(follower.ended()).await.map_err(|why| {
                let advice = "It has ended, and closes once the calls that use it are done.";
                let error = interrupted(why);
                if follower.is_behind_hold() { error.with_next_step(advice) } else { error }
            })?;
            if ended {
                return Ok(());
            }
            // Another call ended it. Whatever has the name by now is not the session that was meant.
            if follower.is_behind_hold() {
                break;
            }
        }
        Err(Books::open(self).missing(&key))
    }

    pub(super) async fn shut_down(&self, deadline: &mut Deadline) -> Result<()> {
        Books::open(self).shut();
        loop {
            let epoch = self.settled.epoch();
            let SessionStats { starting, closing, .. } = self.ledger.lock().stats;
            if starting + closing == 0 {
                return Ok(());
            }
            deadline.race(self.settled.after(epoch)).await.map_err(|why| {
                why.waiting_for(format_args!("{} sessions to close", starting + closing))
                    .with_next_step("They close once the calls that use them are done.")
            })?;
        }
    }

    pub(super) fn stats(&self) -> SessionStats {
        let ([hits, misses], waited) = (self.look_ups.hits_and_misses(), self.flights.waits());
        SessionStats { hits, misses, waited, ..Books::open(self).stats() }
    }
}

impl<T: Send + Sync + 'static> Sweep for Shared<T> {
    fn sweep(&self) {
        drop(Books::open(self));
    }
}
