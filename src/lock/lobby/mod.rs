//! Where an in-process manager keeps the claims that no rule has to be applied to.
//!
//! Keys with different first segments never overlap. So take a first segment, a root, under which
//! there is only a lease on one key, and perhaps a line of exclusive requests for that same key.
//! While each takes its turn and lets go in time, there is nothing to decide, and all of them stay in
//! a shard picked by the root. As soon as anything else happens they move into the table, which has
//! the root from then until the last claim under it is gone.
//!
//! A shard is locked alone or inside the table's lock, never around it.

mod line;
mod shard;

use std::hash::BuildHasher;
use std::task::Waker;

use self::line::Waiter;
use self::shard::Shard;
pub(super) use self::shard::{Answer, Followup, RootHash, STRIDE};
use super::claim::{Mode, Target};
use super::stats::LockStats;
use super::table::{Ask, RowId, Table};
use crate::key::Key;
use crate::report::{self, Fence};
use crate::rt::sync::atomic::{AtomicU64, Ordering};
use crate::rt::sync::{CachePadded, Hasher, Mutex, MutexGuard, SHARDS, shard_of};
use crate::rt::{Clock, Time};

#[derive(Debug)]
pub(super) struct Lobby {
    hasher: Hasher,
    shards: Box<[CachePadded<Mutex<Shard>>; SHARDS]>,
    /// The highest ticket so far, here or in the table. Going above it keeps all in one order.
    last_ticket: CachePadded<AtomicU64>,
}

/// The way in for one request, with its shard locked.
pub(super) struct Door<'a> {
    lobby: &'a Lobby,
    root: RootHash,
    shard: MutexGuard<'a, Shard>,
}

impl Door<'_> {
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        self.shard.key_under(self.root).is_none()
    }

    /// Grants a lease on a vacant root.
    #[inline]
    pub(super) fn grant(mut self, ask: Ask, expires_at: Time) -> (Fence, RootHash) {
        (self.shard.grant(self.root, ask, expires_at), self.root)
    }

    /// Whether `ask` conflicts with all who are here, and with exactly what they conflict with.
    pub(super) fn has_line_for(&self, ask: &Ask) -> bool {
        let Target { key, mode } = &ask.claims[0];
        *mode == Mode::Exclusive && self.shard.key_under(self.root) == Some(key)
    }

    pub(super) fn join_line(mut self, ask: Ask, now: Time, gives_up_at: Time) -> (Place, Followup) {
        let last_ticket = &self.lobby.last_ticket;
        self.shard.rise_above(last_ticket.load(Ordering::Relaxed));
        let ticket = self.shard.next_id();
        last_ticket.fetch_max(ticket.0, Ordering::Relaxed);
        let waiter = Waiter { ticket, ask, since: now, gives_up_at, waker: None };
        (Place { root: self.root, ticket }, self.shard.join_line(self.root, waiter))
    }
}

/// Where to look for a waiter that has joined a line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) root: RootHash,
    pub(super) ticket: RowId,
}

/// What holders and waiters do without the table.
impl Lobby {
    pub(super) fn new() -> Self {
        Self {
            hasher: Hasher::default(),
            shards: Box::new(std::array::from_fn(|lane| Mutex::new(Shard::new(lane)).into())),
            last_ticket: AtomicU64::new(0).into(),
        }
    }

    /// `None` if the request is one for the table.
    #[inline]
    pub(super) fn door(&self, ask: &Ask) -> Option<Door<'_>> {
        let [target] = &*ask.claims else { return None };
        if ask.reservation.is_some() || target.key.is_internal() {
            return None;
        }
        let root = self.hash(target.key.root());
        let shard = self.shard(root).lock();
        (!shard.is_tabled(root)).then_some(Door { lobby: self, root, shard })
    }

    /// `None` if the lease has moved into the table.
    #[inline]
    pub(super) fn release(&self, fence: Fence, root: RootHash, clock: &Clock) -> Option<Followup> {
        self.shard(root).lock().release(root, fence, clock)
    }

    /// A waiter looks for its turn. If that has not come, its waker is swapped with `waker`.
    pub(super) fn answer(&self, place: Place, waker: &mut Option<Waker>, clock: &Clock) -> Answer {
        self.shard(place.root).lock().answer(place.root, place.ticket, waker, clock)
    }

    #[inline]
    fn hash(&self, root: &str) -> RootHash {
        RootHash(self.hasher.hash_one(root))
    }

    #[inline]
    fn shard(&self, root: RootHash) -> &Mutex<Shard> {
        &self.shards[shard_of(root.0, SHARDS)]
    }
}

/// What is done under the table's lock. A waiter that moves leaves its waker in `roused`.
impl Lobby {
    /// Gives the table the root of `key`.
    pub(super) fn surrender_root(&self, key: &Key, table: &mut Table, roused: &mut Vec<Waker>) {
        let root = self.hash(key.root());
        self.shard(root).lock().surrender_root(root, key, table, roused);
        table.rise_above(self.last_ticket.load(Ordering::Relaxed));
    }

    /// Gives the table the lease or waiter with this id, if it is here, and the rest of its shard.
    pub(super) fn surrender_id(&self, id: RowId, table: &mut Table, roused: &mut Vec<Waker>) {
        if let Some(lane) = (id.0 % STRIDE).checked_sub(1) {
            self.shards[lane as usize].lock().surrender_all(table, roused);
        }
    }

    pub(super) fn surrender_all(&self, table: &mut Table, roused: &mut Vec<Waker>) {
        for shard in self.shards.iter() {
            shard.lock().surrender_all(table, roused);
        }
    }

    /// Gives the table each shard in which a line has stalled, and says when to look again.
    pub(super) fn review(&self, table: &mut Table, roused: &mut Vec<Waker>) -> Time {
        let due = self.shards.iter().map(|shard| shard.lock().review(table, roused));
        due.fold(Time::NEVER, Time::min)
    }

    /// Takes back the root of `key` if the table has nothing left under it.
    pub(super) fn reclaim_root(&self, key: &Key, table: &Table) {
        let root = Key::verbatim(key.root());
        if table.is_vacant(&root) {
            let hash = self.hash(root.as_str());
            self.shard(hash).lock().reclaim_root(hash, &root, table);
        }
    }

    /// Notes a ticket that the table has given out.
    pub(super) fn follow(&self, ticket: RowId) {
        self.last_ticket.fetch_max(ticket.0, Ordering::Relaxed);
    }

    pub(super) fn list_waiters(&self, now: Time, list: &mut Vec<(RowId, report::Waiter)>) {
        for shard in self.shards.iter() {
            let shard = shard.lock();
            for Waiter { ticket, ask, since, .. } in shard.waiters() {
                list.push((*ticket, ask.as_waiter(None, now.since(*since))));
            }
        }
    }

    /// Adds what is here, and what has happened here, to the table's counts.
    pub(super) fn count(&self, stats: &mut LockStats) {
        self.shards.iter().for_each(|shard| shard.lock().count(stats));
    }
}
