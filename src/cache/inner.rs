//! What the handles of one cache share: its shards, the bound over them all, and expiry.
//!
//! Each shard has one lock, over its entries, its loads and its writers. A change to a key disowns
//! the key's load under that lock, which is why a stale load is never stored.
//!
//! The bound is on the sum of the shards' weights. A store first evicts from its own shard, as long
//! as that has at least its fair share. If the sum is still too high once the lock is released, the
//! store trims the other shards, one lock at a time. Entries that are in use cannot be evicted, so
//! if only those are left, a sweep tries again later.
//!
//! A look-up judges expiry by the clock, so the sweep only frees memory. Every entry that leaves
//! is carried out from under the lock and given to `report`, since the listener and the destructors
//! are user code.

use std::borrow::Borrow;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::table::{CacheTable, Entry};
use super::value::{CacheStats, Cached, RemovalReason};
use crate::rt::single_flight::{FlightLeader, Flights};
use crate::rt::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::rt::sync::{CachePadded, HitCounter, SHARDS, Wakes};
use crate::rt::{Clock, Sweep, Sweeper, Time};

/// A shard needs about this many entries to tell the popular ones from the rest.
const SHARD_WEIGHT: u64 = 128;
/// How many entries a weight stands for is unknown, so such a cache has few shards.
const WEIGHED_SHARDS: usize = 8;
/// Keeps sums of weights from overflowing.
const MAX_ENTRY_WEIGHT: u64 = 1 << 40;
/// A sweep visits every entry, so the pause after one grows with their number.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);
const SWEEP_PAUSE_PER_ENTRY: Duration = Duration::from_micros(10);

/// Entries on their way out, which are reported once the lock is released.
type Removed<K, V> = SmallVec<[(Entry<K, V>, RemovalReason); 1]>;

pub(super) type Weigher<K, V> = Box<dyn Fn(&K, &V) -> usize + Send + Sync>;
pub(super) type Listener<K, V> = Box<dyn Fn(K, Cached<V>, RemovalReason) + Send + Sync>;

pub(super) struct CacheSettings<K, V> {
    pub(super) max_weight: u64,
    pub(super) weigher: Option<Weigher<K, V>>,
    pub(super) ttl: Option<Duration>,
    pub(super) idle: Option<Duration>,
    pub(super) listener: Option<Listener<K, V>>,
    pub(super) clock: Clock,
}

pub(super) struct CacheInner<K, V> {
    pub(super) flights: Flights<K, Cached<V>, CacheTable<K, V>>,
    pub(super) clock: Clock,
    ttl: Option<Duration>,
    idle: Option<Duration>,
    listener: Option<Listener<K, V>>,
    weigher: Option<Weigher<K, V>>,
    max_weight: u64,
    /// A shard may weigh more than this while the cache has room, but is then the first to evict.
    fair_share: u64,
    /// The sum over the shards. In a full cache most inserts leave it alone.
    weight: CachePadded<AtomicU64>,
    look_ups: HitCounter,
    stale_loads: AtomicU64,
    pub(super) sweeper: Sweeper,
    /// The time at which the pause after the last sweep ends.
    earliest_sweep: AtomicU64,
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> CacheInner<K, V> {
    pub(super) fn new(settings: CacheSettings<K, V>) -> Arc<Self> {
        let CacheSettings { max_weight, weigher, ttl, idle, listener, clock } = settings;
        let most = if weigher.is_some() { WEIGHED_SHARDS.min(SHARDS) } else { SHARDS };
        let shards = 1 << (max_weight / SHARD_WEIGHT).clamp(1, most as u64).ilog2();
        Arc::new_cyclic(|this| Self {
            flights: Flights::new(shards, CacheTable::new),
            ttl,
            idle,
            listener,
            weigher,
            max_weight,
            fair_share: max_weight / shards as u64,
            weight: CachePadded::new(AtomicU64::new(0)),
            look_ups: HitCounter::new(),
            stale_loads: AtomicU64::new(0),
            sweeper: Sweeper::new(&clock, this),
            earliest_sweep: AtomicU64::new(0),
            clock,
        })
    }
}

impl<K: Hash + Eq, V> CacheInner<K, V> {
    /// Looks a key up, and counts the hit or the miss.
    #[inline]
    pub(super) fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
    {
        let found = self.flights.read(hash, |table| self.find(table, hash, key));
        self.look_ups.count(found.is_some());
        found
    }

    #[inline]
    pub(super) fn find<Q>(&self, table: &CacheTable<K, V>, hash: u64, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (at, entry) = table.touch(hash, key)?;
        let is_live = self.is_live(entry.expires) && (self.idle.is_none() || self.renew(table, at));
        is_live.then(|| entry.value.clone())
    }

    pub(super) fn insert(&self, hash: u64, key: K, value: V, ttl: Option<Duration>) -> Cached<V> {
        let (weight, expires) = (self.weigh(&key, &value), self.expiry(ttl));
        let value = Cached::new(value);
        let (entry, idle_end) =
            (Entry { key, value: value.clone(), expires, weight }, self.idle_end());
        let (to_wake, removed) = self.flights.write(hash, |shard| {
            // Loads that wait behind this key's writers can take the new value at once.
            let followers = shard.take_followers(hash, &entry.key);
            let disowned = shard.disown(hash, &entry.key);
            ((followers, disowned), self.store(&mut shard.state, hash, entry, idle_end))
        });
        drop(to_wake);
        self.finish_store(hash, expires.min(idle_end), removed);
        value
    }

    /// Stores what a loader made, unless its key was written or invalidated meanwhile.
    #[inline]
    pub(super) fn complete_load(
        &self,
        leader: FlightLeader<'_, K, Cached<V>, CacheTable<K, V>>,
        hash: u64,
        key: impl FnOnce() -> K,
        value: V,
        ttl: Option<Duration>,
    ) -> Cached<V> {
        // The key itself is with the flight, under the lock, so a weigher gets a copy.
        let weight = if self.weigher.is_some() { self.weigh(&key(), &value) } else { 1 };
        let (value, expires, idle_end) = (Cached::new(value), self.expiry(ttl), self.idle_end());
        let stored = leader.complete(&value, |table, key| {
            table.loads += 1;
            self.store(table, hash, Entry { key, value: value.clone(), expires, weight }, idle_end)
        });
        match stored {
            Some(removed) => self.finish_store(hash, expires.min(idle_end), removed),
            None => {
                self.stale_loads.fetch_add(1, Relaxed);
                event!(DEBUG, "left a stale load out of the cache");
            }
        }
        value
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
    {
        let (disowned, removed) = self.flights.write(hash, |shard| {
            let remove =
                |table: &mut CacheTable<K, V>| table.remove(hash, |e| e.key.borrow() == key);
            (shard.disown(hash, key), self.track_weight(&mut shard.state, remove))
        });
        // Those who waited for the load need not wait for the listener.
        drop(disowned);
        let entry = removed?;
        let value = self.is_live(entry.expires).then(|| entry.value.clone());
        self.report(entry, RemovalReason::Invalidated);
        value
    }

    pub(super) fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool)
    where
        K: Clone,
    {
        for shard in self.flights.shards() {
            // `keep` may call back into the cache, so it sees copies, with no lock held.
            let (disowned, entries) = self.flights.write(shard, |shard| {
                let copies = self.copy_live(&shard.state);
                (shard.disown_all(), copies)
            });
            drop(disowned);
            for (hash, _, value) in entries.iter().filter(|(_, key, value)| !keep(key, value)) {
                // A value that has been replaced since is not the one that was judged.
                let is_judged = |entry: &Entry<K, V>| Cached::ptr_eq(&entry.value, value);
                if let Some(entry) = self.change(shard, |table| table.remove(*hash, is_judged)) {
                    self.report(entry, RemovalReason::Invalidated);
                }
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (K, Cached<V>)>
    where
        K: Clone,
    {
        let copies = |shard| self.flights.read(shard, |table| self.copy_live(table));
        self.flights.shards().flat_map(copies).map(|(_, key, value)| (key, value))
    }

    /// The hash, key and value of each entry that has not expired. This counts as no use of them.
    fn copy_live(&self, table: &CacheTable<K, V>) -> Vec<(u64, K, Cached<V>)>
    where
        K: Clone,
    {
        let live = table.entries().filter(|&(_, _, end)| self.is_live(end));
        live.map(|(hash, entry, _)| (hash, entry.key.clone(), entry.value.clone())).collect()
    }

    /// Puts `entry` in its locked shard, evicting there if the shard has had its share.
    #[inline]
    fn store(
        &self,
        table: &mut CacheTable<K, V>,
        hash: u64,
        mut entry: Entry<K, V>,
        idle_end: Time,
    ) -> Removed<K, V> {
        let mut removed = Removed::new();
        self.track_weight(table, |table| {
            if entry.weight > self.max_weight {
                let old = table.remove(hash, |old| old.key == entry.key);
                removed.extend(old.map(|old| (old, RemovalReason::Replaced)));
                table.evictions += 1;
                return removed.push((entry, RemovalReason::Evicted));
            }
            entry.weight = entry.weight.min(MAX_ENTRY_WEIGHT);
            let entry = match table.replace(hash, entry, idle_end) {
                Ok(old) => return removed.push((old, RemovalReason::Replaced)),
                Err(entry) => entry,
            };
            let others = self.weight.load(Relaxed).saturating_sub(table.weight());
            let room = (self.max_weight - entry.weight).saturating_sub(others);
            table.add(hash, entry, idle_end, |table| {
                while table.weight() > room && table.weight() >= self.fair_share {
                    let Some(evicted) = table.evict() else { break };
                    removed.push((evicted, RemovalReason::Evicted));
                }
            });
        });
        removed
    }
}

impl<K, V> CacheInner<K, V> {
    pub(super) fn clear(&self) {
        for shard in self.flights.shards() {
            let (disowned, entries) = self.flights.write(shard, |shard| {
                (shard.disown_all(), self.track_weight(&mut shard.state, CacheTable::clear))
            });
            drop(disowned);
            entries.for_each(|entry| self.report(entry, RemovalReason::Invalidated));
        }
    }

    pub(super) fn stats(&self) -> CacheStats {
        self.remove_expired_and_trim();
        let (waited, stale_loads) = (self.flights.waits(), self.stale_loads.load(Relaxed));
        let [hits, misses] = self.look_ups.hits_and_misses();
        let mut stats = CacheStats { hits, misses, waited, stale_loads, ..CacheStats::default() };
        for shard in self.flights.shards() {
            self.flights.read(shard, |table| {
                stats.entries += table.len() as u64;
                stats.weight += table.weight();
                stats.loads += table.loads;
                stats.evictions += table.evictions;
                stats.expired += table.expired;
            });
        }
        stats
    }

    #[inline]
    fn is_live(&self, end: Time) -> bool {
        end == Time::NEVER || !self.has_reached(end)
    }

    /// Starts the idle time of the entry in a slot again, unless it has run out.
    #[inline(never)]
    fn renew(&self, table: &CacheTable<K, V>, at: u32) -> bool {
        let is_live = !self.clock.has_reached(table.idle_ends().get(at));
        if is_live {
            table.idle_ends().postpone(at, self.idle_end());
        }
        is_live
    }

    #[inline]
    fn idle_end(&self) -> Time {
        self.idle.map_or(Time::NEVER, |idle| self.clock.after(idle))
    }

    /// Gives an entry that has left to the listener, and drops it. Call it with no lock held.
    #[inline]
    fn report(&self, entry: Entry<K, V>, reason: RemovalReason) {
        let Some(listener) = &self.listener else { return };
        // Whatever took it away, a value that had expired was gone already.
        let reason = if self.is_live(entry.expires) { reason } else { RemovalReason::Expired };
        catching_panic(|| listener(entry.key, entry.value, reason));
    }

    /// This is not inlined, so that the check of an entry without a TTL is small enough to inline.
    #[inline(never)]
    fn has_reached(&self, time: Time) -> bool {
        self.clock.has_reached(time)
    }

    #[inline]
    fn expiry(&self, ttl: Option<Duration>) -> Time {
        ttl.or(self.ttl).map_or(Time::NEVER, |ttl| self.clock.after(ttl))
    }

    fn weigh(&self, key: &K, value: &V) -> u64 {
        self.weigher.as_ref().map_or(1, |weigher| weigher(key, value).max(1) as u64)
    }

    fn change<R>(&self, shard: u64, change: impl FnOnce(&mut CacheTable<K, V>) -> R) -> R {
        self.flights.write(shard, |shard| self.track_weight(&mut shard.state, change))
    }

    /// Changes a locked table, and keeps the cache's weight in step with it.
    #[inline]
    fn track_weight<R>(
        &self,
        table: &mut CacheTable<K, V>,
        change: impl FnOnce(&mut CacheTable<K, V>) -> R,
    ) -> R {
        let before = table.weight();
        let result = change(table);
        if table.weight() != before {
            self.weight.fetch_add(table.weight().wrapping_sub(before), Relaxed);
        }
        result
    }

    /// Finishes a store, once its lock is released.
    #[inline]
    fn finish_store(&self, hash: u64, expires: Time, removed: Removed<K, V>) {
        if expires != Time::NEVER {
            self.sweep_at(expires);
        }
        if self.is_over_bound() {
            self.trim(hash);
        }
        if !removed.is_empty() {
            event!(TRACE, entries = removed.len(), "evicted or replaced cache entries");
            if self.listener.is_some() {
                removed.into_iter().for_each(|(entry, reason)| self.report(entry, reason));
            }
        }
    }

    #[inline]
    fn is_over_bound(&self) -> bool {
        self.weight.load(Relaxed) > self.max_weight
    }

    /// Evicts from each shard in turn, starting after that of `hash`, until the bound holds.
    fn trim(&self, hash: u64) {
        for floor in [self.fair_share, 0] {
            let mut shards = self.flights.shards_after(hash);
            let mut fruitless = 0;
            while fruitless < self.flights.shards().len() {
                let Some(shard) = shards.next().filter(|_| self.is_over_bound()) else { return };
                let evict = |table: &mut CacheTable<K, V>| {
                    (table.weight() > floor && self.is_over_bound()).then(|| table.evict())?
                };
                fruitless += 1;
                if let Some(evicted) = self.change(shard, evict) {
                    catching_panic(|| self.report(evicted, RemovalReason::Evicted));
                    event!(TRACE, "evicted a cache entry");
                    fruitless = 0;
                }
            }
        }
        // The remaining entries are in use. The cache is not told when they are let go, so it has
        // to look again.
        if self.is_over_bound() {
            self.sweep_at(self.clock.now() + SWEEP_PAUSE);
        }
    }

    /// Passes over the writers that have ignored their turn.
    fn pass_over(&self, now: Time) {
        for shard in self.flights.shards() {
            let mut wakes = Wakes::default();
            let (ended, next) = self.flights.write(shard, |shard| {
                let (holds, next) = shard.state.writers.pass_over(now, &mut wakes);
                (holds.into_iter().map(|hold| shard.end(hold)).collect::<Vec<_>>(), next)
            });
            self.sweeper.schedule(next);
            if !ended.is_empty() {
                event!(WARN, keys = ended.len(), "passed over unpolled writers of the cache");
            }
        }
    }

    /// Removes what has expired or is over the bound. Gives the entries left and the next expiry.
    fn remove_expired_and_trim(&self) -> (usize, Time) {
        let now = self.clock.now();
        let (mut entries, mut next) = (0, Time::NEVER);
        for shard in self.flights.shards() {
            let expired = self.change(shard, |table| {
                let expired = table.expire(now);
                entries += table.len();
                next = next.min(table.next_expiry());
                expired
            });
            if !expired.is_empty() {
                event!(TRACE, entries = expired.len(), "cache entries expired");
            }
            for entry in expired {
                catching_panic(|| self.report(entry, RemovalReason::Expired));
            }
        }
        self.trim(0);
        (entries, next)
    }

    #[inline]
    fn sweep_at(&self, at: Time) {
        self.sweeper.schedule(at.max(Time::from_nanos(self.earliest_sweep.load(Relaxed))));
    }
}

/// A broken listener or destructor must not end a sweep, leave the cache over its bound, or cost other
/// entries their report. The panic hook has told of it.
fn catching_panic(user_code: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(user_code));
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sweep for CacheInner<K, V> {
    fn sweep(&self) {
        let started = self.clock.now();
        self.pass_over(started);
        let earliest_sweep = Time::from_nanos(self.earliest_sweep.load(Relaxed));
        if started < earliest_sweep {
            return self.sweeper.schedule(earliest_sweep);
        }
        let (entries, next) = self.remove_expired_and_trim();
        let pause = SWEEP_PAUSE.max(SWEEP_PAUSE_PER_ENTRY * entries.try_into().unwrap_or(u32::MAX));
        self.earliest_sweep.store((started + pause).as_nanos(), Relaxed);
        self.sweep_at(next);
    }
}
