//! The guard that makes writers of one key take turns.

use std::fmt;
use std::future::poll_fn;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::inner::CacheInner;
use super::value::Cached;
use super::writers::Writer;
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
    cache: Arc<CacheInner<K, V>>,
    key: K,
    hash: u64,
    /// `None` until the request is first polled.
    writer: Option<Writer>,
    /// Keeps the entry from being evicted during the turn.
    in_use: Option<Cached<V>>,
}

impl<K: Hash + Eq + Clone, V> WriteGuard<K, V> {
    pub(super) async fn acquire(
        cache: Arc<CacheInner<K, V>>,
        key: K,
        deadline: &mut Deadline,
    ) -> Result<Self> {
        // The guard is made before the wait, so that dropping it also leaves the queue.
        let hash = cache.flights.hash(&key);
        let mut guard = Self { cache, key, hash, writer: None, in_use: None };
        let turn = deadline.race(poll_fn(|cx| guard.poll_turn(cx))).await;
        turn.map_err(|why| why.waiting_for("another call's write of this key"))?;
        guard.in_use = guard.get();
        Ok(guard)
    }

    /// Joins the key's queue on the first poll, and disowns any load of the key.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self { cache, key, hash, writer, .. } = self;
        let is_first_poll = writer.is_none();
        let (mut waker, mut wakes) = (Some(cx.waker().clone()), Wakes::default());
        let (_disowned, has_turn) = cache.flights.write(*hash, |shard| {
            let writers = &mut shard.state.writers;
            let writer = writer.get_or_insert_with(|| writers.join(*hash, key, &mut wakes));
            let disowned = shard.disown(*hash, &*key);
            let hold = shard.hold_or_share(*hash, key);
            shard.state.writers.poll(writer, hold, &mut waker, &cache.clock, &mut wakes);
            (disowned, writer.has_turn())
        });
        if is_first_poll && !has_turn {
            cache.flights.count_wait();
        }
        if has_turn { Poll::Ready(()) } else { Poll::Pending }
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
        let Self { cache, hash, writer: Some(writer), .. } = &*self else { return };
        let mut wakes = Wakes::default();
        let (next_lapse, _removed) = cache.flights.write(*hash, |shard| {
            let (hold, next_lapse, removed) =
                shard.state.writers.leave(writer, &cache.clock, &mut wakes);
            (next_lapse, (removed, hold.and_then(|hold| shard.end(hold))))
        });
        cache.sweeper.schedule(next_lapse);
    }
}

impl<K: fmt::Debug, V> fmt::Debug for WriteGuard<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteGuard").field("key", &self.key).finish_non_exhaustive()
    }
}
