//! What a cache hands out: its values, why they left, and its counters.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::rt::sync::{self, Counted};

/// A value from a [`Cache`](super::Cache). It derefs to the value, and cloning it shares the value.
///
/// It holds no lock, so keep it across `.await` if you like. While it lives its entry is not
/// evicted. The entry can still expire, or be replaced or invalidated, which leaves this as it is.
///
/// # Examples
///
/// ```
/// let cache = leasehold::Cache::builder().build();
/// let old = cache.insert("k", 1);
/// cache.insert("k", 2);
/// assert_eq!((*old, *cache.get("k").unwrap()), (1, 2));
/// ```
pub struct Cached<V>(Counted<V>);

impl<V> Cached<V> {
    /// Whether both are one and the same value, made by one load or insert.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        Counted::ptr_eq(&this.0, &other.0)
    }

    pub(super) fn new(value: V) -> Self {
        Self(Counted::new(value))
    }

    /// Whether anybody else has this value. The cache asks its own copy under the write lock, where
    /// nobody can clone it, so an answer of `false` stays true.
    pub(super) fn is_in_use(&self) -> bool {
        sync::is_shared(&self.0)
    }
}

impl<V> Deref for Cached<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        &self.0
    }
}

impl<V> Clone for Cached<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self(Counted::clone(&self.0))
    }
}

impl<V: fmt::Debug> fmt::Debug for Cached<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        V::fmt(self, f)
    }
}

/// Why a value left a cache, for [`on_remove`](super::CacheBuilder::on_remove).
///
/// # Examples
///
/// ```
/// use leasehold::cache::RemovalReason;
///
/// let cache = leasehold::Cache::builder()
///     .on_remove(|key: u32, _, reason| {
///         if reason == RemovalReason::Evicted {
///             eprintln!("there was no room for {key}");
///         }
///     })
///     .build();
/// cache.insert(1, "one");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalReason {
    /// It made room for others, or was too heavy to be kept at all.
    Evicted,
    /// Its TTL or idle time had run out, whatever then took it away.
    Expired,
    /// Its key was given another value.
    Replaced,
    /// It was removed by `invalidate`, `retain`, `clear` or a write guard.
    Invalidated,
}

/// What a cache holds, and what it has done since it was made.
///
/// # Examples
///
/// ```
/// let cache = leasehold::Cache::builder().build();
/// cache.insert("a", 1);
/// cache.get("a");
/// cache.get("b");
/// let stats = cache.stats();
/// assert_eq!((stats.entries, stats.hits, stats.misses), (1, 1, 1));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What a cache holds, and what it has done since it was made.")
)]
#[non_exhaustive]
pub struct CacheStats {
    /// The entries that it holds now.
    pub entries: u64,
    /// Their total weight. Without a weigher, each weighs 1.
    pub weight: u64,
    /// Look-ups that found a value at once.
    pub hits: u64,
    /// Look-ups that did not.
    pub misses: u64,
    /// Loads whose value was accepted.
    pub loads: u64,
    /// Loads whose value was left out, because the key was written or invalidated meanwhile.
    pub stale_loads: u64,
    /// Calls that waited for another's load or write guard.
    pub waited: u64,
    /// Values that were removed, or not kept, for the sake of the bound.
    pub evictions: u64,
    /// Entries that were cleared away after their TTL or idle time.
    pub expired: u64,
}
