//! The guard that makes writers of one key take turns.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use super::Cached;
use super::line::{Handover, Place};
use super::shared::Shared;
use crate::error::Result;
use crate::rt::Deadline;
use crate::rt::sync::Wakes;

/// The turn to write one key, from [`Cache::write`](super::Cache::write). Dropping it ends the turn.
///
/// It holds no lock, so keep it across `.await` if you like. Readers see the old value until
/// [`set`](Self::set) or [`remove`](Self::remove), each of which takes effect at once.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Cache::builder().build();
/// for _ in 0..3 {
///     let mut entry = counts.write("visits").wait()?;
///     let so_far = entry.get().map_or(0, |count| *count);
///     entry.set(so_far + 1);
/// }
/// assert_eq!(*counts.get("visits").unwrap(), 3);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "the turn ends when this is dropped"]
pub struct WriteGuard<K, V> {
    cache: Arc<Shared<K, V>>,
    key: K,
    hash: u64,
    place: Place,
    /// Keeps the entry from being evicted during the turn.
    in_use: Option<Cached<V>>,
}

impl<K: Hash + Eq + Clone, V> WriteGuard<K, V> {
    pub(super) async fn acquire(
        cache: Arc<Shared<K, V>>,
        key: K,
        deadline: &mut Deadline,
    ) -> Result<Self> {
        // Made before the wait, so that its drop gives up the place in line as well.
        let hash = cache.flights.hash(&key);
        let mut guard = Self { cache, key, hash, place: Place::default(), in_use: None };
        let mut waited = false;
        loop {
            let epoch = guard.place.called.epoch();
            if guard.try_take_turn() {
                guard.in_use = guard.get();
                return Ok(guard);
            }
            if !mem::replace(&mut waited, true) {
                guard.cache.flights.count_wait();
            }
            let called = deadline.race(guard.place.called.after(epoch)).await;
            called.map_err(|why| why.waiting_for("another call's write of this key"))?;
        }
    }

    /// A load that is in the way is voided.
    fn try_take_turn(&mut self) -> bool {
        let Self { cache, key, hash, place, .. } = self;
        let (_voided, taken) = cache.flights.write(*hash, |shard| {
            let voided = shard.void(*hash, &*key);
            let hold = shard.hold_or_share(*hash, key);
            (voided, shard.state.lines.try_take(*hash, hold, place))
        });
        taken
    }

    /// The key's present value.
    pub fn get(&self) -> Option<Cached<V>> {
        self.cache.flights.read(self.hash, |table| self.cache.find(table, self.hash, &self.key))
    }

    /// Stores `value`, with the cache's TTL.
    pub fn set(&mut self, value: V) {
        self.set_with_ttl(value, None);
    }

    /// Stores `value`, with a TTL of its own.
    pub fn set_with_ttl(&mut self, value: V, ttl: impl Into<Option<Duration>>) {
        self.in_use = Some(self.cache.insert(self.hash, self.key.clone(), value, ttl.into()));
    }

    /// Removes the key's value, and returns it.
    pub fn remove(&mut self) -> Option<Cached<V>> {
        self.in_use = None;
        self.cache.remove(self.hash, &self.key)
    }
}

impl<K, V> Drop for WriteGuard<K, V> {
    fn drop(&mut self) {
        let Self { cache, hash, place, .. } = &*self;
        let mut wakes = Wakes::default();
        let (lapse, _ended) = cache.flights.write(*hash, |shard| {
            match shard.state.lines.leave(*hash, place, || cache.clock.now(), &mut wakes) {
                Some(Handover::Offered(until)) => (Some(until), None),
                Some(Handover::Vacant(hold)) => (None, shard.end(hold)),
                None => (None, None),
            }
        });
        if let Some(lapse) = lapse {
            cache.sweeper.schedule(lapse);
        }
    }
}

impl<K: fmt::Debug, V> fmt::Debug for WriteGuard<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").field("key", &self.key).finish_non_exhaustive()
    }
}
