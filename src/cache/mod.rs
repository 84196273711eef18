//! A bounded cache that loads each missing value once, and never keeps a stale load.
//!
//! ```
//! use std::time::Duration;
//! use leasehold::Cache;
//!
//! # futures::executor::block_on(async {
//! let lengths = Cache::builder().capacity(10_000).ttl(Duration::from_secs(60)).build();
//! let length = lengths.get_or_load("src/main.rs", async || Ok(120)).await?;
//! assert_eq!(*length, 120);
//!
//! lengths.invalidate("src/main.rs");
//! assert!(lengths.get("src/main.rs").is_none());
//! # Ok::<(), leasehold::Error>(()) }).unwrap();
//! ```
//!
//! # Loads
//!
//! Of all the callers that miss one key, one runs its loader and the rest get its value. No other
//! key is delayed. If the loader fails, panics or is dropped, only its own caller hears of it, and
//! a waiting caller runs its own. Errors are not cached.
//!
//! An insert, a write guard, an invalidation, [`retain`](Cache::retain) and
//! [`clear`](Cache::clear) each disown a load that is under way. Its caller still gets the value
//! that it made, but the cache and the other callers never do. So change the source first and
//! invalidate after, and no later call sees the old value.
//!
//! # Eviction and expiry
//!
//! The bound holds for the whole cache, and nothing is evicted until it is reached. Eviction is
//! S3-FIFO: keys that are used once, as in a scan, do not push out those that are used often. An
//! entry is not evicted while a [`Cached`] or a [`WriteGuard`] for it lives. Such entries can take
//! the cache past its bound, until the next insert or sweep after they are let go.
//!
//! A TTL counts from when the value was stored, and an [idle time](CacheBuilder::idle) from when it
//! was last looked up. An expired entry is a miss at once. A sweep frees it with no further call,
//! within a second, or within 10 µs an entry in a cache of over 100,000.
//!
//! A [listener](CacheBuilder::on_remove) hears of each value that leaves, and why.
//!
//! # Limits and threads
//!
//! - A hit hashes the key once, takes the read lock of one shard, and allocates nothing.
//! - An insert into a full cache steps over the entries that are in use. Do not hold thousands.
//! - A key's `Eq`, `Borrow` and `Clone` run under a lock, and must not call the cache. Loaders,
//!   weighers, predicates, listeners and destructors may.
//! - The cache starts no thread of its own. `leasehold-timer` keeps its deadlines, and sweeps run
//!   on the `leasehold-io` threads. Nothing wakes while nothing is due to expire, no writer
//!   has had to wait, and the bound holds.
//!
//! # When not to use it
//!
//! Any entry may vanish, and other processes see none of them. Keep what must not be lost in the
//! store, and what must be closed in a [session registry](crate::session). For a single value, a
//! [snapshot cell](crate::snapshot) is simpler.

mod inner;
mod load;
mod table;
mod value;
mod write;
mod writers;

use std::borrow::Borrow;
use std::fmt;
use std::future::{Ready, ready};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use self::inner::{CacheInner, CacheSettings};
pub use self::load::GetOrLoad;
pub use self::value::{CacheStats, Cached, RemovalReason};
pub use self::write::WriteGuard;
use crate::error::Result;
use crate::request::{Options, Request};
use crate::rt::Clock;

/// A bounded map of values that can be made again. Clones share one cache.
///
/// The [module](crate::cache) describes loads, eviction and expiry.
///
/// # Examples
///
/// ```
/// let squares = leasehold::Cache::builder().capacity(100).build();
/// assert_eq!(*squares.get_or_load_blocking(&12, || Ok(144)).wait()?, 144);
/// assert_eq!(*squares.get(&12).unwrap(), 144);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Cache<K, V>(Arc<CacheInner<K, V>>);

impl<K: Hash + Eq, V> Cache<K, V> {
    /// Starts to set up a cache.
    pub fn builder() -> CacheBuilder<K, V> {
        CacheBuilder(CacheSettings {
            max_weight: DEFAULT_CAPACITY,
            weigher: None,
            ttl: None,
            idle: None,
            listener: None,
            clock: Clock::system(),
        })
    }

    /// The value of `key`, if there is one. This waits for no load and no write guard.
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
    {
        self.0.get(self.0.flights.hash(key), key)
    }

    /// The value of `key`, which `load` makes unless it is there or another caller is making it.
    ///
    /// If the key has no value and a [`WriteGuard`] is out, this waits until it has one or
    /// the writers have finished.
    ///
    /// The timeout covers both the waiting and `load`. A timeout of zero forbids the waiting, and
    /// leaves `load` the default time.
    ///
    /// # Errors
    ///
    /// The error of `load`, if this request ran it. `timed_out` or `cancelled` if there was no
    /// value by then, which is also what a loader gets that asks for its own key.
    #[inline]
    pub fn get_or_load<'a, Q, F, Fut>(&'a self, key: &'a Q, load: F) -> GetOrLoad<'a, K, V, Q, F>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + Hash + Eq + ?Sized,
        F: FnOnce() -> Fut + Send + 'a,
        Fut: Future<Output = Result<V>> + Send + 'a,
    {
        GetOrLoad { options: Options::default(), cache: &self.0, key, load, ttl: None }
    }

    /// [`get_or_load`](Self::get_or_load) with a plain closure, to be finished with `.wait()`.
    ///
    /// `load` runs on the calling thread, where the timeout cannot interrupt it.
    #[inline]
    pub fn get_or_load_blocking<'a, Q, F>(
        &'a self,
        key: &'a Q,
        load: F,
    ) -> GetOrLoad<'a, K, V, Q, impl FnOnce() -> Ready<Result<V>> + Send + 'a>
    where
        K: Borrow<Q>,
        V: Send,
        Q: ToOwned<Owned = K> + Hash + Eq + ?Sized,
        F: FnOnce() -> Result<V> + Send + 'a,
    {
        self.get_or_load(key, || ready(load()))
    }

    /// Waits for the turn to read, change and write `key`, which need not have a value.
    ///
    /// The guard shuts out other guards and loads of this key alone. It does not shut out
    /// [`insert`](Self::insert) or [`invalidate`](Self::invalidate), which never wait. Writers
    /// are served in the order in which they were first polled. If one ignores its wake-up for a
    /// second, the others go ahead of it, and it has twice as long the next time.
    ///
    /// # Errors
    ///
    /// `timed_out` or `cancelled` if another guard was still out.
    ///
    /// # Cancel safety
    ///
    /// Dropping the request leaves nothing held.
    pub fn write<Q>(&self, key: &Q) -> Request<WriteGuard<K, V>>
    where
        K: Borrow<Q> + Clone + Send + Sync + 'static,
        V: Send + Sync + 'static,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let (cache, key) = (Arc::clone(&self.0), key.to_owned());
        Request::new(&self.0.clock, async move |mut deadline| {
            WriteGuard::acquire(cache, key, &mut deadline).await
        })
    }

    /// Stores `value` with the cache's TTL, and returns it.
    pub fn insert(&self, key: K, value: V) -> Cached<V> {
        self.insert_with_ttl(key, value, None)
    }

    /// Stores `value` with a TTL of its own, and returns it. `Duration::MAX` means no TTL.
    pub fn insert_with_ttl(&self, key: K, value: V, ttl: impl Into<Option<Duration>>) -> Cached<V> {
        self.0.insert(self.0.flights.hash(&key), key, value, ttl.into())
    }

    /// Removes the value of `key` and returns it, and disowns any load of it.
    pub fn invalidate<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
    {
        self.0.remove(self.0.flights.hash(key), key)
    }

    /// Removes the entries for which `keep` is false.
    ///
    /// Every load that is under way is disowned, since it has no value yet to be judged by.
    pub fn retain(&self, keep: impl FnMut(&K, &V) -> bool)
    where
        K: Clone,
    {
        self.0.retain(keep);
    }

    /// The keys and values, in no order. This counts as no use of them, and sees none that has expired.
    ///
    /// The iterator holds no lock, so the loop may call the cache or await. It copies one shard at a
    /// time, and those values count as in use until it has passed them. A key comes at most once. One
    /// that is there throughout comes for certain, with a value that it had during the iteration.
    ///
    /// # Examples
    ///
    /// ```
    /// let sizes = leasehold::Cache::builder().build();
    /// sizes.insert("a.rs", 120);
    /// sizes.insert("b.rs", 30);
    /// assert_eq!(sizes.iter().map(|(_, size)| *size).sum::<u32>(), 150);
    /// ```
    pub fn iter(&self) -> impl Iterator<Item = (K, Cached<V>)>
    where
        K: Clone,
    {
        self.0.iter()
    }

    /// Removes every entry, and disowns every load.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// The counters. This sweeps first, so that they count no expired entry.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

const DEFAULT_CAPACITY: u64 = 10_000;

/// Sets up a [`Cache`].
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::Cache;
///
/// let pages = Cache::builder()
///     .max_weight(64 << 20, |url: &String, body: &Vec<u8>| url.len() + body.len())
///     .ttl(Duration::from_secs(300))
///     .build();
/// pages.insert("/".to_owned(), vec![0; 99]);
/// assert_eq!(pages.stats().weight, 100);
/// ```
#[must_use]
pub struct CacheBuilder<K, V>(CacheSettings<K, V>);

impl<K, V> CacheBuilder<K, V> {
    /// Bounds the number of entries, in place of any other bound: 10,000 by default.
    ///
    /// Memory is taken as entries arrive, so `usize::MAX` is a way to have no bound.
    pub fn capacity(self, entries: impl Into<Option<usize>>) -> Self {
        let Some(entries) = entries.into() else { return self };
        Self(CacheSettings { max_weight: entries as u64, weigher: None, ..self.0 })
    }

    /// Bounds the total weight of the entries, in place of any other bound.
    ///
    /// `weigher` runs once for each value, with no lock held. A weight counts as at least 1 and at
    /// most 2^40. A value that is heavier than `max` is handed to its callers and not kept.
    pub fn max_weight(
        self,
        max: u64,
        weigher: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self(CacheSettings { max_weight: max, weigher: Some(Box::new(weigher)), ..self.0 })
    }

    /// Sets how long an entry lives after it is stored. By default it lives until it is evicted.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self(CacheSettings { ttl: ttl.into().or(self.0.ttl), ..self.0 })
    }

    /// Sets how long an entry lives after it is last stored or looked up. A TTL still ends it.
    ///
    /// Keeping a [`Cached`] is no look-up, and neither is [`iter`](Cache::iter).
    #[doc(alias = "time_to_idle")]
    pub fn idle(self, idle: impl Into<Option<Duration>>) -> Self {
        Self(CacheSettings { idle: idle.into().or(self.0.idle), ..self.0 })
    }

    /// Sets the listener that gets each value once it has left the cache, exactly once.
    ///
    /// It runs with no lock held, so it may call the cache. It runs within the call that removed the
    /// value, which may be an async one, or in a sweep on a `leasehold-io` thread. So keep it short.
    /// Calls from different threads come in no order, even for one key. A panic in it is contained.
    ///
    /// It does not hear of a stale load, which never entered, nor of what is left when the last handle
    /// is dropped. Call [`clear`](Cache::clear) first for that. A listener that owns a clone of its
    /// cache keeps that alive for good.
    ///
    /// # Examples
    ///
    /// ```
    /// use leasehold::cache::{Cache, Cached, RemovalReason};
    ///
    /// let (log, removed) = std::sync::mpsc::channel();
    /// let cache = Cache::builder()
    ///     .capacity(1)
    ///     .on_remove(move |key, value: Cached<u32>, reason| drop(log.send((key, *value, reason))))
    ///     .build();
    /// cache.insert("a", 1);
    /// cache.insert("b", 2);
    /// assert_eq!(removed.try_recv(), Ok(("a", 1, RemovalReason::Evicted)));
    /// ```
    #[doc(alias = "eviction_listener")]
    pub fn on_remove(
        self,
        listener: impl Fn(K, Cached<V>, RemovalReason) + Send + Sync + 'static,
    ) -> Self {
        Self(CacheSettings { listener: Some(Box::new(listener)), ..self.0 })
    }

    /// Sets the clock for TTLs, idle times and deadlines.
    pub fn clock(self, clock: impl Into<Option<Clock>>) -> Self {
        Self(CacheSettings { clock: clock.into().unwrap_or(self.0.clock), ..self.0 })
    }

    /// Makes the cache.
    pub fn build(self) -> Cache<K, V>
    where
        K: Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        Cache(CacheInner::new(self.0))
    }
}

impl<K, V> fmt::Debug for CacheBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("max_weight", &self.0.max_weight)
            .field("ttl", &self.0.ttl)
            .field("idle", &self.0.idle)
            .finish_non_exhaustive()
    }
}
