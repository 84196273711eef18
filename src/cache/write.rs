//! The guard that makes writers of one key take turns.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::Cached;
use super::shared::Shared;
use crate::flight::Ticket;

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
    ticket: Ticket,
    /// Keeps the entry from being evicted during the turn.
    in_use: Option<Cached<V>>,
}

impl<K: Hash + Eq + Clone, V> WriteGuard<K, V> {
    pub(super) fn new(cache: Arc<Shared<K, V>>, key: K, hash: u64, ticket: Ticket) -> Self {
        let mut guard = Self { cache, key, hash, ticket, in_use: None };
        guard.in_use = guard.get();
        guard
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
        self.cache.flights.release(self.ticket);
    }
}

impl<K: fmt::Debug, V> fmt::Debug for WriteGuard<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").field("key", &self.key).finish_non_exhaustive()
    }
}
