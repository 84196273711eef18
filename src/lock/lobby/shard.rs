//! One shard of the lobby: its leases, its lines, and which of its roots the table has.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use super::line::{Awaited, Line, Waiter};
use crate::key::Key;
use crate::lock::stats::LockStats;
use crate::lock::table::{Ask, RowId, Table};
use crate::report::Fence;
use crate::rt::sync::SHARDS;
use crate::rt::{ByHash, Clock, RESPONSE_TIME, Time};

/// Fences and tickets are dealt out in lanes, so that they are unique without a counter that all
/// threads share: the table has the multiples of this, and shard `n` has those plus `n + 1`.
pub(in crate::lock) const STRIDE: u64 = SHARDS as u64 + 1;

/// The hash of a root.
#[derive(Clone, Copy, Debug)]
pub(in crate::lock) struct RootHash(pub(super) u64);

/// What is left to do once the shard is unlocked.
#[derive(Debug, Default)]
#[must_use]
pub(in crate::lock) struct Followup {
    pub(in crate::lock) called: Option<Waker>,
    /// The lobby has to be reviewed at this time, which is earlier than was known.
    pub(in crate::lock) review_at: Option<Time>,
}

#[derive(Debug)]
pub(in crate::lock) enum Answer {
    Granted(Fence, Followup),
    NotYet,
    Tabled,
}

// What a grant writes comes first, to dirty as few cache lines as it can.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Shard {
    /// The last id in this shard's lane, which is above every grant that its roots have had.
    counter: u64,
    granted: u64,
    /// At most one lease and one line for each hash, and those on the same key. A root that merely
    /// has the same hash goes to the table.
    leases: ByHash<Held>,
    waited: u64,
    /// No line stalls before this.
    review_at: Time,
    lines: ByHash<Line>,
    /// The roots that the table has.
    tabled: ByHash<Key>,
}

#[derive(Debug)]
struct Held {
    fence: Fence,
    expires_at: Time,
    ask: Ask,
}

impl Shard {
    pub(super) fn new(lane: usize) -> Self {
        Self {
            leases: ByHash::default(),
            lines: ByHash::default(),
            tabled: ByHash::default(),
            counter: lane as u64 + 1,
            review_at: Time::NEVER,
            granted: 0,
            waited: 0,
        }
    }

    #[inline]
    pub(super) fn is_tabled(&self, root: RootHash) -> bool {
        self.tabled.find(root.0, any).is_some()
    }

    /// The one key that is claimed here under `root`.
    #[inline]
    pub(super) fn key_under(&self, root: RootHash) -> Option<&Key> {
        let held = self.leases.find(root.0, any).map(|held| &held.ask.claims[0].key);
        held.or_else(|| self.lines.find(root.0, any).map(Line::key))
    }

    #[inline]
    pub(super) fn next_id(&mut self) -> RowId {
        self.counter += STRIDE;
        RowId(self.counter)
    }

    /// Makes every later id higher than `id`.
    pub(super) fn rise_above(&mut self, id: u64) {
        self.counter = self.counter.max(id - id % STRIDE + self.counter % STRIDE);
    }

    #[inline]
    pub(super) fn grant(&mut self, root: RootHash, ask: Ask, expires_at: Time) -> Fence {
        self.granted += 1;
        let fence = self.next_id().fence();
        self.leases.insert(root.0, Held { fence, expires_at, ask });
        fence
    }

    #[inline]
    pub(super) fn release(
        &mut self,
        root: RootHash,
        fence: Fence,
        clock: &Clock,
    ) -> Option<Followup> {
        self.leases.remove(root.0, |held| held.fence == fence).then_some(())?;
        let Some(line) = self.lines.find_mut(root.0, any) else { return Some(Followup::default()) };
        let by = clock.now() + RESPONSE_TIME;
        line.awaited = Awaited::Answer(by);
        let called = line.waiters[0].waker.take();
        Some(Followup { called, ..self.review_by(by) })
    }

    /// Something is held or awaited under `root`.
    pub(super) fn join_line(&mut self, root: RootHash, waiter: Waiter) -> Followup {
        self.waited += 1;
        let mut stalls_at = waiter.gives_up_at;
        if let Some(line) = self.lines.find_mut(root.0, any) {
            line.waiters.push_back(waiter);
        } else if let Some(held) = self.leases.find(root.0, any) {
            let awaited = Awaited::Release(held.expires_at);
            stalls_at = stalls_at.min(held.expires_at);
            self.lines.insert(root.0, Line { waiters: VecDeque::from([waiter]), awaited });
        }
        self.review_by(stalls_at)
    }

    pub(super) fn answer(
        &mut self,
        root: RootHash,
        ticket: RowId,
        waker: &mut Option<Waker>,
        clock: &Clock,
    ) -> Answer {
        let Some(line) = self.lines.find_mut(root.0, any) else { return Answer::Tabled };
        let Some(position) = line.position(ticket) else { return Answer::Tabled };
        let is_called = position == 0 && matches!(line.awaited, Awaited::Answer(_));
        let Some(first) = is_called.then(|| line.waiters.pop_front()).flatten() else {
            mem::swap(&mut line.waiters[position].waker, waker);
            return Answer::NotYet;
        };
        let expires_at = clock.after(first.ask.ttl);
        line.awaited = Awaited::Release(expires_at);
        let followup = if line.waiters.is_empty() {
            self.lines.take(root.0, any);
            Followup::default()
        } else {
            self.review_by(expires_at)
        };
        // It has no waker to drop here: calling it took that.
        Answer::Granted(self.grant(root, first.ask, expires_at), followup)
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.lines.iter().flat_map(|(_, line)| &line.waiters)
    }

    pub(super) fn count(&self, stats: &mut LockStats) {
        stats.held += self.leases.len() as u64;
        stats.waiting += self.lines.iter().map(|(_, line)| line.waiters.len() as u64).sum::<u64>();
        stats.granted += self.granted;
        stats.waited += self.waited;
    }

    fn review_by(&mut self, at: Time) -> Followup {
        let review_at = (at < self.review_at).then_some(at);
        self.review_at = self.review_at.min(at);
        Followup { called: None, review_at }
    }
}

/// Moving roots to the table and back.
impl Shard {
    pub(super) fn review(&mut self, table: &mut Table, roused: &mut Vec<Waker>) -> Time {
        if self.review_at <= table.now() {
            let lines = self.lines.iter().map(|(_, line)| line.stalls_at());
            self.review_at = lines.fold(Time::NEVER, Time::min);
        }
        if self.review_at <= table.now() {
            self.surrender_all(table, roused);
        }
        self.review_at
    }

    pub(super) fn surrender_root(
        &mut self,
        root: RootHash,
        key: &Key,
        table: &mut Table,
        roused: &mut Vec<Waker>,
    ) {
        self.surrender(root, table, roused);
        self.mark_tabled(root, key, table);
    }

    pub(super) fn surrender_all(&mut self, table: &mut Table, roused: &mut Vec<Waker>) {
        let held = self.leases.iter().map(|(root, _)| RootHash(root));
        let awaited = self.lines.iter().map(|(root, _)| RootHash(root));
        for root in held.chain(awaited).collect::<Vec<_>>() {
            self.surrender(root, table, roused);
        }
        self.review_at = Time::NEVER;
    }

    pub(super) fn reclaim_root(&mut self, hash: RootHash, root: &Key, table: &Table) {
        self.rise_above(table.counter());
        self.tabled.remove(hash.0, |other| other == root);
    }

    fn surrender(&mut self, root: RootHash, table: &mut Table, roused: &mut Vec<Waker>) {
        table.rise_above(self.counter);
        if let Some(Held { fence, expires_at, ask }) = self.leases.take(root.0, any) {
            self.mark_tabled(root, &ask.claims[0].key, table);
            table.adopt(fence, ask, expires_at);
        }
        if let Some(line) = self.lines.take(root.0, any) {
            self.mark_tabled(root, line.key(), table);
            line.surrender(table, roused);
        }
    }

    fn mark_tabled(&mut self, hash: RootHash, key: &Key, table: &mut Table) {
        let root = key.root();
        if self.tabled.find(hash.0, |other| other.as_str() == root).is_none() {
            self.tabled.insert(hash.0, Key::verbatim(root));
            // The table may turn out to put nothing there.
            table.journal().vacated.push(key.clone());
        }
    }
}

/// The test for a lease or a line, whose hash is enough to find it.
fn any<T>(_: &T) -> bool {
    true
}
