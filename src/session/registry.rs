//! The life of a session, from its initialiser to its hook.
//!
//! | A session that is | Is in | Until |
//! |---|---|---|
//! | starting | a load among the flights | its initialiser returns, fails or is dropped |
//! | live | the table and the index | a call, expiry, eviction or shutdown ends it |
//! | closing | a hold among the flights | its last user has let go and its hook has returned |
//!
//! A session with a handle has no initialiser, and is live at once.
//!
//! # Invariants
//!
//! - A key is in the table or has a flight, never both. So a name never has two values.
//! - The table and the index list the same sessions whenever the index is unlocked. Only a
//!   [`RegistryGuard`] adds or removes one. A hit reads the table alone.
//! - The table owns one reference to each live [`SessionEntry`], and each [`Session`] owns another.
//!   A session is in use when it has more than one. The last to go starts the hook, which therefore
//!   runs exactly once.
//! - Locks are taken in this order: the index, a shard of the flights, a shard of the table.

use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::builder::{CloseHook, RegistrySettings, SessionRegistryBuilder, WhenFull};
use super::errors::{WAS_IDLE, expired, not_found, too_many};
use super::id::{SessionId, SessionKey};
use super::index::{IdleRank, SessionIndex, SessionRecord};
use super::report::{CloseReason, Closed, SessionInfo, SessionStats};
use super::table::{SessionTable, TableSlot};
use crate::error::{Code, Error, Result};
use crate::report::millis;
use crate::rt::single_flight::{FlightId, Flights, Follower};
use crate::rt::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::rt::sync::{self, CachePadded, Counted, HitCounter, Mutex, MutexGuard, Wakes};
use crate::rt::{Deadline, Interrupt, Signal, Sweep, Sweeper, Time};

pub(super) struct RegistryInner<T> {
    index: CachePadded<Mutex<SessionIndex>>,
    pub(super) flights: Flights<SessionKey, ()>,
    pub(super) table: SessionTable<Counted<SessionEntry<T>>>,
    look_ups: HitCounter,
    pub(super) settings: RegistrySettings,
    /// [`Self::run_hook`], as a pointer so that a session's drop needs no bounds on `T`.
    close: fn(Arc<Self>, Closed<T>, FlightId),
    on_close: Option<CloseHook<T>>,
    /// Numbers the uses of sessions. It is `None` unless their order decides whom to evict.
    use_counter: Option<CachePadded<AtomicU64>>,
    /// Fires when an initialiser or a hook is done.
    pub(super) init_or_hook_done: Signal,
    sweeper: Sweeper,
}

impl<T: Send + Sync + 'static> RegistryInner<T> {
    pub(super) fn new(
        SessionRegistryBuilder { settings, on_close }: SessionRegistryBuilder<T>,
    ) -> Arc<Self> {
        let evicts = settings.capacity.is_some() && settings.when_full == WhenFull::EvictIdle;
        Arc::new_cyclic(|this| Self {
            flights: Flights::default(),
            table: SessionTable::new(),
            look_ups: HitCounter::new(),
            close: Self::run_hook,
            on_close,
            use_counter: evicts.then(|| CachePadded::new(AtomicU64::new(1))),
            index: CachePadded::default(),
            init_or_hook_done: Signal::default(),
            sweeper: Sweeper::new(&settings.clock, this),
            settings,
        })
    }

    /// Runs the hook of a session that has ended, and then frees its key.
    fn run_hook(self: Arc<Self>, closed: Closed<T>, hold: FlightId) {
        crate::rt::spawn_blocking(move || {
            // The panic hook has reported a panic, and the name must come free all the same.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                event!(DEBUG, owner = ?closed.owner, reason = ?closed.reason, "session closed");
                match &self.on_close {
                    Some(hook) => hook(closed),
                    None => drop(closed),
                }
            }));
            let mut index = self.index.lock();
            index.stats.closing -= 1;
            index.stats.closed += 1;
            drop(index);
            self.flights.release(hold);
            self.init_or_hook_done.fire(&mut Wakes::default());
        });
    }
}

impl<T> RegistryInner<T> {
    /// Looks a session up for a caller, and counts the hit or the miss.
    #[inline]
    pub(super) fn get(&self, hash: u64, key: SessionKey<&str>) -> Option<Session<T>> {
        let found = self.table.with(hash, key, |entry| {
            // The entry is cloned first, so that its cache line is fetched once, for writing.
            let entry = Counted::clone(entry);
            let expires = entry.expires();
            (expires == Time::NEVER || !self.settings.clock.has_reached(expires))
                .then(|| Session(entry))
        });
        let found = found.and_then(|session| session.or_else(|| self.get_overdue(hash, key)));
        self.look_ups.count(found.is_some());
        found
    }

    /// Only under the write lock can it be told whether a session that looks idle is in use.
    #[cold]
    fn get_overdue(&self, hash: u64, key: SessionKey<&str>) -> Option<Session<T>> {
        RegistryGuard::lock(self).get(hash, key)
    }

    /// The rank of a session that is let go now.
    #[inline]
    fn next_rank(&self) -> IdleRank {
        let RegistrySettings { idle, clock, .. } = &self.settings;
        IdleRank {
            idle_until: idle.map_or(Time::NEVER, |idle| clock.after(idle)),
            last_use: self.use_counter.as_ref().map_or(0, |uses| uses.fetch_add(1, Relaxed)),
        }
    }

    /// Ends a session, after its initialiser if that is running, and waits for its hook.
    pub(super) async fn end(&self, key: SessionKey, deadline: &mut Deadline) -> Result<()> {
        let hash = self.table.hash(key.borrowed());
        let interrupted = |why: Interrupt| {
            why.waiting_for(format_args!("{} to be let go and closed", key.borrowed()))
        };
        loop {
            let (ended, follower) = RegistryGuard::lock(self).close(hash, &key);
            let Some(follower) = follower else { break };
            deadline.race(follower.ended()).await.map_err(|why| {
                let advice = "It has ended, and closes once the calls that use it are done.";
                let error = interrupted(why);
                if follower.is_behind_hold() { error.with_next_step(advice) } else { error }
            })?;
            if ended {
                return Ok(());
            }
            // Another call ended it. Whatever has the name by now is not the session that was
            // meant.
            if follower.is_behind_hold() {
                break;
            }
        }
        Err(RegistryGuard::lock(self).missing_error(&key))
    }

    pub(super) async fn shut_down(&self, deadline: &mut Deadline) -> Result<()> {
        RegistryGuard::lock(self).shut_down();
        loop {
            let epoch = self.init_or_hook_done.epoch();
            let SessionStats { starting, closing, .. } = self.index.lock().stats;
            if starting + closing == 0 {
                return Ok(());
            }
            deadline.race(self.init_or_hook_done.after(epoch)).await.map_err(|why| {
                why.waiting_for(format_args!("{} sessions to close", starting + closing))
                    .with_next_step("They close once the calls that use them are done.")
            })?;
        }
    }

    pub(super) fn stats(&self) -> SessionStats {
        let ([hits, misses], waited) = (self.look_ups.hits_and_misses(), self.flights.waits());
        SessionStats { hits, misses, waited, ..RegistryGuard::lock(self).stats() }
    }
}

impl<T: Send + Sync + 'static> Sweep for RegistryInner<T> {
    fn sweep(&self) {
        drop(RegistryGuard::lock(self));
    }
}

/// The least time until a sweep looks again at a session that it found in use.
const RECHECK: Duration = Duration::from_millis(10);

/// The locked index, through which every change to the set of sessions is made. Taking the lock
/// ends the sessions that have expired, so all those that a guard sees are live.
pub(super) struct RegistryGuard<'a, T> {
    // Fields drop in order, so the lock is released before `after` acts.
    index: MutexGuard<'a, SessionIndex>,
    after: AfterUnlock<'a, T>,
    registry: &'a RegistryInner<T>,
    now: Time,
    /// Whether a session was found in use after its idle time had run out.
    saw_overdue_in_use: bool,
}

/// Schedules the next sweep, and lets go of the sessions that ended, once the index is unlocked.
struct AfterUnlock<'a, T> {
    registry: &'a RegistryInner<T>,
    next_sweep: Time,
    ended: Vec<Counted<SessionEntry<T>>>,
}

impl<T> Drop for RegistryGuard<'_, T> {
    fn drop(&mut self) {
        self.after.next_sweep = self.next_sweep();
    }
}

impl<T> Drop for AfterUnlock<'_, T> {
    fn drop(&mut self) {
        self.registry.sweeper.schedule(self.next_sweep);
    }
}

impl<'a, T> RegistryGuard<'a, T> {
    pub(super) fn lock(registry: &'a RegistryInner<T>) -> Self {
        let after = AfterUnlock { registry, next_sweep: Time::NEVER, ended: Vec::new() };
        let index = registry.index.lock();
        let now = registry.settings.clock.now();
        let mut guard = Self { index, after, registry, now, saw_overdue_in_use: false };
        while guard.end_idlest(guard.now, CloseReason::Idle) {}
        while let Some((_, serial)) = guard.index.oldest().filter(|&(at, _)| at <= guard.now) {
            guard.end(serial, CloseReason::MaxAge);
        }
        guard
    }

    pub(super) fn stats(&self) -> SessionStats {
        self.index.stats
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.index.is_shut_down { Err(shut_down_error()) } else { Ok(()) }
    }

    /// The session of `key`, if it is live.
    fn get(&mut self, hash: u64, key: SessionKey<&str>) -> Option<Session<T>> {
        let entry = self.registry.table.with(hash, key, Counted::clone)?;
        // A session that has been in use for longer than its idle time looks expired. Touching it
        // saves the next look-up from taking the lock too.
        entry.touch();
        Some(Session(entry))
    }

    /// Like [`get`](Self::get), for a caller that would otherwise have run its initialiser.
    pub(super) fn get_instead_of_init(
        &mut self,
        hash: u64,
        key: SessionKey<&str>,
    ) -> Option<Session<T>> {
        self.get(hash, key).inspect(|_| self.index.stats.double_inits_prevented += 1)
    }

    /// Makes sure that there is room for one more session of `owner`.
    pub(super) fn make_room(&mut self, owner: Option<&Arc<str>>) -> Result<()> {
        let settings = &self.registry.settings;
        self.check_running()?;
        if let (Some(owner), Some(quota)) = (owner, settings.per_owner)
            && self.index.owned_by(Some(Arc::clone(owner))).len() >= quota
        {
            self.index.stats.refused += 1;
            return Err(too_many(owner, quota));
        }
        let SessionStats { live, starting, .. } = self.index.stats;
        if let Some(capacity) = settings.capacity
            && live + starting >= capacity as u64
            && (settings.when_full == WhenFull::Refuse
                || !self.end_idlest(Time::NEVER, CloseReason::Evicted))
        {
            let message = format!("there are {capacity} sessions, which is the limit");
            return Err(self.refuse(message, "Close a session, or try again later."));
        }
        Ok(())
    }

    /// Reserves room for the session of an initialiser that is about to run.
    pub(super) fn start_init(&mut self) -> Result<()> {
        self.make_room(None).map(|()| self.index.stats.starting += 1)
    }

    /// Records a session that there is room for, and gives the slot to put in its shard.
    pub(super) fn admit(
        &mut self,
        registry: &Arc<RegistryInner<T>>,
        hash: u64,
        key: SessionKey,
        value: T,
    ) -> TableSlot<Counted<SessionEntry<T>>> {
        let (serial, rank) = (self.index.next_serial(), registry.next_rank());
        let entry =
            SessionEntry::new(registry, (key.id(), key.owner().cloned()), serial, rank, value);
        let ends_at = entry.ends_at;
        self.index.add(SessionRecord { key: key.clone(), hash, made: self.now, ends_at, rank });
        TableSlot { key, entry: Counted::new(entry) }
    }

    /// Frees an initialiser's reservation. After a shutdown, this also ends its session.
    pub(super) fn finish_init(&mut self) -> Result<()> {
        self.index.stats.starting -= 1;
        if self.index.is_shut_down {
            self.shut_down();
        }
        self.check_running()
    }

    /// Ends the session of `key`. Says whether there was one, and follows the key's flight.
    pub(super) fn close(&mut self, hash: u64, key: &SessionKey) -> (bool, Option<Follower<()>>) {
        let serial = self.registry.table.with(hash, key.borrowed(), |entry| entry.serial);
        if let Some(serial) = serial {
            self.end(serial, CloseReason::Closed);
        }
        // `after` still holds the entry, so the hold on its key cannot have ended yet.
        (serial.is_some(), self.registry.flights.write(hash, |shard| shard.follow(hash, key)))
    }

    pub(super) fn shut_down(&mut self) {
        self.index.is_shut_down = true;
        while let Some((_, serial)) = self.index.oldest() {
            self.end(serial, CloseReason::Shutdown);
        }
    }

    pub(super) fn list(&self, owner: Option<Arc<str>>) -> Vec<SessionInfo> {
        let idle_from_now = self.registry.settings.idle.map_or(Time::NEVER, |idle| self.now + idle);
        let describe = |&serial| {
            let SessionRecord { key, hash, made, .. } = self.index.record(serial);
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
        self.index.owned_by(owner).iter().map(describe).collect()
    }

    /// The error for a key that has no session.
    pub(super) fn missing_error(&self, key: &SessionKey) -> Error {
        let why = match self.index.why_expired(key) {
            _ if self.index.is_shut_down => return shut_down_error(),
            None => return not_found(key.borrowed()),
            Some(CloseReason::MaxAge) => "it reached its maximum age",
            Some(CloseReason::Evicted) => "it was idle, and made room for another",
            Some(_) => WAS_IDLE,
        };
        expired(key.borrowed(), why)
    }

    fn next_sweep(&self) -> Time {
        let mut idle = self.index.idlest(None).map_or(Time::NEVER, |(rank, _)| rank.idle_until);
        // With next to no idle time, one session in use would be looked at without a pause.
        if self.saw_overdue_in_use && self.registry.settings.idle < Some(RECHECK) {
            idle = idle.max(self.now + RECHECK);
        }
        idle.min(self.index.oldest().map_or(Time::NEVER, |(ends_at, _)| ends_at))
    }

    fn refuse(&mut self, message: String, next_step: &str) -> Error {
        self.index.stats.refused += 1;
        Error::new(Code::LimitExceeded, message).with_next_step(next_step)
    }

    /// Ends the session that has been idle longest, if its idle time runs out no later than `by`.
    ///
    /// The ranks in the index may be out of date, so this walks from the lowest and corrects each
    /// until it finds one that is right.
    fn end_idlest(&mut self, by: Time, reason: CloseReason) -> bool {
        // All the sessions in use get one new rank, so that the walk ends. Their true ranks will be
        // higher, since their users let go later.
        let mut in_use = None;
        let mut passed = None;
        while let Some((rank, serial)) = self.index.idlest(passed) {
            if rank.idle_until > by {
                break;
            }
            let in_use = *in_use.get_or_insert_with(|| self.registry.next_rank());
            let mut actual = rank;
            let is_idlest = |entry: &Counted<SessionEntry<T>>| {
                let is_idle = !sync::is_shared(entry);
                actual = if is_idle { entry.rank() } else { in_use };
                // One that reached its maximum age first ends for that reason instead.
                is_idle && actual <= rank && (by == Time::NEVER || rank.idle_until <= entry.ends_at)
            };
            if self.end_if(serial, reason, is_idlest) {
                return true;
            }
            self.saw_overdue_in_use |= actual == in_use;
            self.index.rerank(serial, actual.max(rank));
            passed = Some((rank, serial));
        }
        false
    }

    fn end(&mut self, serial: u64, reason: CloseReason) {
        self.end_if(serial, reason, |_| true);
    }

    /// Ends a session if `should` agrees. It leaves the table and its key gets a hold under one
    /// lock, so no initialiser can start in between.
    fn end_if(
        &mut self,
        serial: u64,
        reason: CloseReason,
        should: impl FnOnce(&Counted<SessionEntry<T>>) -> bool,
    ) -> bool {
        let hash = self.index.record(serial).hash;
        let ended = self.registry.flights.write(hash, |shard| {
            let slot =
                self.registry.table.remove_if(hash, |entry| entry.serial == serial, should)?;
            *slot.entry.exit.lock() = Some((reason, shard.hold(hash, slot.key)));
            Some(slot.entry)
        });
        let Some(entry) = ended else { return false };
        self.after.ended.push(entry);
        self.index.end(serial, reason);
        true
    }
}

fn shut_down_error() -> Error {
    Error::new(Code::Closed, "the sessions have been shut down")
        .with_next_step("The server is stopping. Try again once it is back.")
}

/// A session in use. It derefs to the value, and cloning it shares the value.
///
/// It holds no lock, so keep it across `.await` if you like. While one lives, the session is not
/// idle, is not evicted, and its hook does not run. Calls share the value, so whatever changes in
/// it needs a lock or a [`SnapshotCell`](crate::SnapshotCell) of its own.
///
/// # Examples
///
/// ```
/// use leasehold::{Session, SessionRegistry};
///
/// let sessions = SessionRegistry::builder().build();
/// let session = sessions.open("ada", String::from("notes"))?;
/// assert_eq!(session.len(), 5);
/// assert_eq!(Session::owner(&session), Some("ada"));
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Session<T>(pub(super) Counted<SessionEntry<T>>);

/// Owned by the registry while the session is live, and by each user. Its drop closes the session.
// What a hit touches comes first, to share a cache line with the count.
#[repr(C)]
pub(super) struct SessionEntry<T> {
    /// This and `last_use` are the session's true [`IdleRank`]. A user writes them before it lets
    /// go, and the drop of its reference publishes them.
    idle_until: AtomicU64,
    last_use: AtomicU64,
    ends_at: Time,
    registry: Arc<RegistryInner<T>>,
    /// Taken only by `drop`.
    value: Option<T>,
    serial: u64,
    id: SessionId,
    owner: Option<Arc<str>>,
    /// Set when the session ends: the reason, and the hold that lasts until the hook returns.
    exit: Mutex<Option<(CloseReason, FlightId)>>,
}

impl<T> SessionEntry<T> {
    pub(super) fn new(
        registry: &Arc<RegistryInner<T>>,
        (id, owner): (SessionId, Option<Arc<str>>),
        serial: u64,
        rank: IdleRank,
        value: T,
    ) -> Self {
        let settings = &registry.settings;
        Self {
            idle_until: AtomicU64::new(rank.idle_until.as_nanos()),
            last_use: AtomicU64::new(rank.last_use),
            ends_at: settings.max_age.map_or(Time::NEVER, |age| settings.clock.after(age)),
            registry: Arc::clone(registry),
            value: Some(value),
            serial,
            id,
            owner,
            exit: Mutex::new(None),
        }
    }

    /// When the session expires, if nobody is using it.
    #[inline]
    fn expires(&self) -> Time {
        self.ends_at.min(Time::from_nanos(self.idle_until.load(Relaxed)))
    }

    fn rank(&self) -> IdleRank {
        let idle_until = Time::from_nanos(self.idle_until.load(Relaxed));
        IdleRank { idle_until, last_use: self.last_use.load(Relaxed) }
    }

    /// Starts the idle time again.
    #[inline]
    fn touch(&self) {
        let rank = self.registry.next_rank();
        // The clock is coarse, so a busy session is seldom written to.
        if self.idle_until.load(Relaxed) < rank.idle_until.as_nanos() {
            self.idle_until.fetch_max(rank.idle_until.as_nanos(), Relaxed);
        }
        if rank.last_use != 0 {
            self.last_use.fetch_max(rank.last_use, Relaxed);
        }
    }
}

impl<T> Drop for SessionEntry<T> {
    fn drop(&mut self) {
        let exit = self.exit.lock().take();
        let (Some((reason, hold)), Some(value)) = (exit, self.value.take()) else { return };
        let owner = self.owner.as_deref().map(str::to_owned);
        let closed = Closed { id: self.id.clone(), owner, reason, value };
        (self.registry.close)(Arc::clone(&self.registry), closed, hold);
    }
}

impl<T> Session<T> {
    /// The session's name, or its handle.
    pub fn id(this: &Self) -> &SessionId {
        &this.0.id
    }

    /// The owner that it was opened for. A named session has none.
    pub fn owner(this: &Self) -> Option<&str> {
        this.0.owner.as_deref()
    }
}

impl<T> Deref for Session<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.value.as_ref().expect("the value stays until its last user is gone")
    }
}

impl<T> Clone for Session<T> {
    fn clone(&self) -> Self {
        Self(Counted::clone(&self.0))
    }
}

impl<T> Drop for Session<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.touch();
    }
}

impl<T: fmt::Debug> fmt::Debug for Session<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut session = f.debug_struct("Session");
        session.field("owner", &self.0.owner).field("value", &**self).finish_non_exhaustive()
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;
    use crate::{Clock, SessionRegistry};

    #[test]
    fn sweeps_pause_between_looks_at_a_session_in_use_however_short_its_idle_time() {
        let (clock, idle) = (Clock::manual(), Duration::from_nanos(1));
        let sessions = SessionRegistry::builder().idle(idle).clock(clock.clone()).build();
        let _in_use = sessions.open("ada", ()).unwrap();
        // The sweep is cancelled so that it does not run before the one that this test makes.
        sessions.inner().sweeper.cancel();
        clock.advance(idle);
        assert_eq!(RegistryGuard::lock(sessions.inner()).next_sweep(), clock.now() + RECHECK);
    }
}
