//! Counters and reference counts that threads can write without sharing a cache line.
//!
//! Each thread takes the lowest free [`ThreadIndex`] when it first needs one, and frees it when it
//! ends. No two live threads have the same index, except that all those beyond the first 64 share
//! [`OVERFLOW_INDEX`].

// These are not loom's atomics, because neither an index nor a count decides anything.
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

const OVERFLOW_INDEX: usize = u64::BITS as usize;

/// Has one bit for each index below [`OVERFLOW_INDEX`]. Freeing an index publishes the writes of
/// its thread to the next thread that takes it.
static TAKEN: AtomicU64 = AtomicU64::new(0);

struct ThreadIndex(usize);

impl ThreadIndex {
    #[inline]
    fn current() -> usize {
        thread_local!(static INDEX: ThreadIndex = ThreadIndex::take());
        INDEX.try_with(|index| index.0).unwrap_or(OVERFLOW_INDEX)
    }

    fn take() -> Self {
        let take_lowest_free = |taken: u64| Some(taken | taken.checked_add(1)?);
        let taken = TAKEN.fetch_update(Acquire, Relaxed, take_lowest_free);
        Self(taken.map_or(OVERFLOW_INDEX, |taken| taken.trailing_ones() as usize))
    }
}

impl Drop for ThreadIndex {
    fn drop(&mut self) {
        if self.0 < OVERFLOW_INDEX {
            TAKEN.fetch_and(!(1 << self.0), Release);
        }
    }
}

/// A value in several `Arc`s, so that threads which clone one seldom write the same count.
pub(crate) struct ShardedArc<T>([ArcShard<T>; 8]);

/// One of the copies in a [`ShardedArc`].
pub(crate) type ArcShard<T> = Arc<CachePadded<T>>;

impl<T: Clone> ShardedArc<T> {
    pub(crate) fn new(value: &T) -> Self {
        Self(std::array::from_fn(|_| Arc::new(value.clone().into())))
    }

    /// Clones this thread's shard.
    #[inline]
    pub(crate) fn take(&self) -> ArcShard<T> {
        Arc::clone(&self.0[ThreadIndex::current() % self.0.len()])
    }

    #[inline]
    pub(crate) fn get(&self) -> &T {
        &self.0[0]
    }
}

/// Counts hits and misses in one row for each thread index. A row that has a single writer needs no
/// locked instruction.
pub(crate) struct HitCounter([CounterRow; OVERFLOW_INDEX + 1]);

/// The misses, then the hits.
#[derive(Default)]
#[repr(align(64))]
struct CounterRow([AtomicU64; 2]);

impl HitCounter {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| CounterRow::default()))
    }

    #[inline]
    pub(crate) fn count(&self, hit: bool) {
        let row = ThreadIndex::current();
        let count = &self.0[row].0[usize::from(hit)];
        if row < OVERFLOW_INDEX {
            count.store(count.load(Relaxed) + 1, Relaxed);
        } else {
            count.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn hits_and_misses(&self) -> [u64; 2] {
        [1, 0].map(|column| self.0.iter().map(|row| row.0[column].load(Relaxed)).sum())
    }
}
