//! Every change to the set of sessions: admission, expiry, eviction, closing and shutdown.

use std::sync::Arc;
use std::time::Duration;

use super::builder::WhenFull;
use super::entry::{Entry, Session};
use super::id::Key;
use super::ledger::{Ledger, Record};
use super::shared::Shared;
use super::table::Slot;
use super::{CloseReason, SessionInfo, SessionStats};
use crate::error::{Code, Error, Quoted, Result};
use crate::report::millis;
use crate::rt::Time;
use crate::rt::single_flight::Follower;
use crate::rt::sync::{self, Counted, MutexGuard};

/// The least time until a sweep looks again at a session that it found in use.
const RECHECK: Duration = Duration::from_millis(10);

/// The locked ledger, with whatever had expired already ended.
pub(super) struct Books<'a, T> {
    // Fields drop in order, so the lock is released before `after` acts.
    ledger: MutexGuard<'a, Ledger>,
    after: After<'a, T>,
    registry: &'a Shared<T>,
    now: Time,
    /// Whether a session has outstayed its idle time by being in use.
    saw_overstay: bool,
}

struct After<'a, T> {
    registry: &'a Shared<T>,
    next_sweep: Time,
    ended: Vec<Counted<Entry<T>>>,
}

impl<T> Drop for Books<'_, T> {
    fn drop(&mut self) {
        self.after.next_sweep = self.next_sweep();
    }
}

impl<T> Drop for After<'_, T> {
    fn drop(&mut self) {
        self.registry.sweeper.schedule(self.next_sweep);
    }
}

impl<'a, T> Books<'a, T> {
    pub(super) fn open(registry: &'a Shared<T>) -> Self {
        let after = After { registry, next_sweep: Time::NEVER, ended: Vec::new() };
        let ledger = registry.ledger.lock();
        let now = registry.rules.clock.now();
        let mut books = Self { ledger, after, registry, now, saw_overstay: false };
        while books.end_idlest(books.now, CloseReason::Idle) {}
        while let Some((_, serial)) = books.ledger.oldest().filter(|&(at, _)| at <= books.now) {
            books.end(serial, CloseReason::MaxAge);
        }
        books
    }

    pub(super) fn stats(&self) -> SessionStats {
        self.ledger.stats
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.ledger.is_shut { Err(shut_down()) } else { Ok(()) }
    }

    /// The session of `key`. Whatever is still here is live.
    pub(super) fn claim(&mut self, hash: u64, key: Key<&str>) -> Option<Session<T>> {
        let entry = self.registry.table.with(hash, key, Counted::clone)?;
        // If it has been in use for longer than its idle time, the next look-up need not come here.
        entry.touch();
        Some(Session(entry))
    }

    /// [`claim`](Self::claim), for a caller that would otherwise have run its initialiser.
    pub(super) fn claim_anothers(&mut self, hash: u64, key: Key<&str>) -> Option<Session<T>> {
        self.claim(hash, key).inspect(|_| self.ledger.stats.double_inits_prevented += 1)
    }

    /// Makes sure that there is room for one more session of `owner`.
    pub(super) fn make_room(&mut self, owner: Option<&Arc<str>>) -> Result<()> {
        let rules = &self.registry.rules;
        self.check_running()?;
        if let (Some(owner), Some(quota)) = (owner, rules.per_owner)
            && self.ledger.owned_by(Some(Arc::clone(owner))).len() >= quota
        {
            let message = format!("{} has {quota} sessions, which is the limit", Quoted(owner));
            return Err(self.refuse(message, "Close one of them, or use one of them."));
        }
        let SessionStats { live, starting, .. } = self.ledger.stats;
        if let Some(capacity) = rules.capacity
            && live + starting >= capacity as u64
            && (rules.when_full == WhenFull::Refuse
                || !self.end_idlest(Time::NEVER, CloseReason::Evicted))
        {
            let message = format!("there are {capacity} sessions, which is the limit");
            return Err(self.refuse(message, "Close a session, or try again later."));
        }
        Ok(())
    }

    /// Counts an initialiser in, once there is room for its session.
    pub(super) fn start(&mut self) -> Result<()> {
        self.make_room(None).map(|()| self.ledger.stats.starting += 1)
    }

    /// Records a session that there is room for, and gives the slot to put in its shard.
    pub(super) fn admit(
        &mut self,
        registry: &Arc<Shared<T>>,
        hash: u64,
        key: Key,
        value: T,
    ) -> Slot<T> {
        let (serial, rank) = (self.ledger.next_serial(), registry.next_rank());
        let entry = Entry::new(registry, (key.id(), key.owner().cloned()), serial, rank, value);
        let ends_at = entry.ends_at;
        self.ledger.add(Record { key: key.clone(), hash, made: self.now, ends_at, rank });
        Slot { key, entry: Counted::new(entry) }
    }

    /// Counts an initialiser out. If the registry was shut down meanwhile, its session ends too.
    pub(super) fn started(&mut self) -> Result<()> {
        self.ledger.stats.starting -= 1;
        if self.ledger.is_shut {
            self.shut();
        }
        self.check_running()
    }

    /// Ends the session of `key`. Says whether there was one, and follows the key's flight.
    pub(super) fn close(&mut self, hash: u64, key: &Key) -> (bool, Option<Follower<()>>) {
        let serial = self.registry.table.with(hash, key.borrowed(), |entry| entry.serial);
        if let Some(serial) = serial {
            self.end(serial, CloseReason::Closed);
        }
        // `after` still holds the entry, so the flight of its closing cannot be over yet.
        (serial.is_some(), self.registry.flights.write(hash, |shard| shard.follow(hash, key)))
    }

    pub(super) fn shut(&mut self) {
        self.ledger.is_shut = true;
        while let Some((_, serial)) = self.ledger.oldest() {
            self.end(serial, CloseReason::Shutdown);
        }
    }

    pub(super) fn list(&self, owner: Option<Arc<str>>) -> Vec<SessionInfo> {
        let idle_from_now = self.registry.rules.idle.map_or(Time::NEVER, |idle| self.now + idle);
        let describe = |&serial| {
            let Record { key, hash, made, .. } = self.ledger.record(serial);
            let info = self.registry.table.with(*hash, key.borrowed(), |entry| {
                let in_use = sync::is_shared(entry);
                let end = if in_use { entry.ends_at.min(idle_from_now) } else { entry.expires() };
                SessionInfo {
                    id: entry.id.clone(),
                    age_ms: millis(self.now.since(*made)),
                    in_use,
                    expires_in_ms: (end != Time::NEVER).then(|| millis(end.since(self.now))),
                }
            });
            info.expect("a record has a slot")
        };
        self.ledger.owned_by(owner).iter().map(describe).collect()
    }

    /// The error for a key that has no session.
    pub(super) fn missing(&self, key: &Key) -> Error {
        let why = match self.ledger.lapse(key) {
            _ if self.ledger.is_shut => return shut_down(),
            None => return not_found(key.borrowed()),
            Some(CloseReason::MaxAge) => "it reached its maximum age",
            Some(CloseReason::Evicted) => "it was idle, and made room for another",
            Some(_) => "it was idle for too long",
        };
        Error::new(Code::Expired, format!("{} has expired: {why}", key.borrowed()))
            .with_next_step("Open a new session, and redo what this one held.")
    }

    fn next_sweep(&self) -> Time {
        let mut idle = self.ledger.idlest(None).map_or(Time::NEVER, |(rank, _)| rank.idle_until);
        // With next to no idle time, one session in use would be looked at without a pause.
        if self.saw_overstay && self.registry.rules.idle < Some(RECHECK) {
            idle = idle.max(self.now + RECHECK);
        }
        idle.min(self.ledger.oldest().map_or(Time::NEVER, |(ends_at, _)| ends_at))
    }

    fn refuse(&mut self, message: String, next_step: &str) -> Error {
        self.ledger.stats.refused += 1;
        Error::new(Code::LimitExceeded, message).with_next_step(next_step)
    }

    /// Ends the session that has been idle longest, if its idle time is over `by` then.
    fn end_idlest(&mut self, by: Time, reason: CloseReason) -> bool {
        // One rank for all that are in use, so that the walk ends. They will let go later than it.
        let mut in_use = None;
        let mut passed = None;
        while let Some((rank, serial)) = self.ledger.idlest(passed) {
            if rank.idle_until > by {
                break;
            }
            let in_use = *in_use.get_or_insert_with(|| self.registry.next_rank());
            let mut actual = rank;
            let is_idlest = |entry: &Counted<Entry<T>>| {
                let is_idle = !sync::is_shared(entry);
                actual = if is_idle { entry.rank() } else { in_use };
                // One that reached its maximum age first ends for that reason instead.
                is_idle && actual <= rank && (by == Time::NEVER || rank.idle_until <= entry.ends_at)
            };
            if self.end_if(serial, reason, is_idlest) {
                return true;
            }
            self.saw_overstay |= actual == in_use;
            self.ledger.rerank(serial, actual.max(rank));
            passed = Some((rank, serial));
        }
        false
    }

    fn end(&mut self, serial: u64, reason: CloseReason) {
        self.end_if(serial, reason, |_| true);
    }

    /// Swaps a session for a hold on its key, in one step that no look-up comes between.
    fn end_if(
        &mut self,
        serial: u64,
        reason: CloseReason,
        should: impl FnOnce(&Counted<Entry<T>>) -> bool,
    ) -> bool {
        let hash = self.ledger.record(serial).hash;
        let ended = self.registry.flights.write(hash, |shard| {
            let slot = self.registry.table.remove_if(hash, serial, should)?;
            *slot.entry.exit.lock() = Some((reason, shard.hold(hash, slot.key)));
            Some(slot.entry)
        });
        let Some(entry) = ended else { return false };
        self.after.ended.push(entry);
        self.ledger.end(serial, reason);
        true
    }
}

fn shut_down() -> Error {
    Error::new(Code::Closed, "the sessions have been shut down")
        .with_next_step("The server is stopping. Try again once it is back.")
}

fn not_found(key: Key<&str>) -> Error {
    Error::new(Code::NotFound, format!("{key} does not exist"))
        .with_next_step("Check the session and its owner, or open a new session.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Clock, SessionRegistry};

    #[test]
    fn sweeps_pause_between_looks_at_a_session_in_use_however_short_its_idle_time() {
        let (clock, idle) = (Clock::manual(), Duration::from_nanos(1));
        let sessions = SessionRegistry::builder().idle(idle).clock(clock.clone()).build();
        let _in_use = sessions.open("ada", ()).unwrap();
        // Called off, so that no sweep comes before the one that is made here.
        sessions.shared().sweeper.forget();
        clock.advance(idle);
        assert_eq!(Books::open(sessions.shared()).next_sweep(), clock.now() + RECHECK);
    }
}
