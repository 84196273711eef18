//! The settings of a cache.

use std::fmt;
use std::time::Duration;

use super::Cache;
use super::shared::{Shared, Weigher};
use crate::rt::Clock;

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
pub struct CacheBuilder<K, V> {
    max_weight: u64,
    weigher: Option<Weigher<K, V>>,
    ttl: Option<Duration>,
    clock: Clock,
}

impl<K, V> CacheBuilder<K, V> {
    pub(super) fn new() -> Self {
        Self { max_weight: DEFAULT_CAPACITY, weigher: None, ttl: None, clock: Clock::system() }
    }

    /// Bounds the number of entries, in place of any other bound: 10,000 by default.
    ///
    /// Memory is taken as entries arrive, so `usize::MAX` is a way to have no bound.
    pub fn capacity(self, entries: impl Into<Option<usize>>) -> Self {
        let Some(entries) = entries.into() else { return self };
        Self { max_weight: entries as u64, weigher: None, ..self }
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
        Self { max_weight: max, weigher: Some(Box::new(weigher)), ..self }
    }

    /// Sets how long an entry lives after it is stored. By default it lives until it is evicted.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { ttl: ttl.into().or(self.ttl), ..self }
    }

    /// Sets the clock for TTLs and deadlines.
    pub fn clock(self, clock: impl Into<Option<Clock>>) -> Self {
        Self { clock: clock.into().unwrap_or(self.clock), ..self }
    }

    /// Makes the cache.
    pub fn build(self) -> Cache<K, V>
    where
        K: Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        Cache(Shared::new(self.max_weight, self.weigher, self.ttl, self.clock))
    }
}

impl<K, V> fmt::Debug for CacheBuilder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("max_weight", &self.max_weight)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}
