//! The concurrency primitives that the rest of the crate is written against.
//!
//! With `--cfg leasehold_loom` and the `loom` feature they are loom's, so that the models explore
//! the code that ships. `Arc` stays the standard one: loom's has no `Weak` and no unsizing.

#[cfg(all(leasehold_loom, feature = "loom"))]
#[path = "loom.rs"]
mod imp;
#[cfg(not(all(leasehold_loom, feature = "loom")))]
#[path = "native.rs"]
mod imp;
mod per_thread;
mod wakes;

pub(crate) use crossbeam_utils::CachePadded;
pub(crate) use imp::*;
pub(crate) use per_thread::{ArcShard, HitCounter, ShardedArc};
pub(crate) use wakes::Wakes;

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, Hasher>;

/// Primitives for the threads that loom never runs: the timer and a database's writer.
pub(crate) mod os {
    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
}

/// The capacity to shrink a collection to once it is mostly empty, if it is.
///
/// Shrinking at a quarter to a half keeps the cost constant per removal.
#[inline]
pub(crate) fn sparse(len: usize, capacity: usize) -> Option<usize> {
    (capacity > 64 && len < capacity / 4).then_some(len * 2)
}

/// Whether `value` has another owner. If not, all that its past owners did is visible.
pub(crate) fn is_shared<T>(value: &Counted<T>) -> bool {
    let shared = Counted::strong_count(value) > 1;
    atomic::fence(atomic::Ordering::Acquire);
    shared
}

/// Which of `shards`, a power of two, `hash` falls in. A hash table uses these bits neither for its
/// buckets nor for its tags.
#[inline]
pub(crate) fn shard_of(hash: u64, shards: usize) -> usize {
    (hash >> 32) as usize & (shards - 1)
}
