//! The primitives of an ordinary build.

pub(crate) use foldhash::fast::RandomState as Hasher;
pub(crate) use futures_lite::future::block_on;
pub(crate) use parking_lot::{Mutex, MutexGuard};
pub(crate) use std::sync::atomic;

/// How many parts a sharded structure has. A power of two.
pub(crate) const SHARDS: usize = 32;

/// Runs `work` on a thread where it may block.
pub(crate) fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    blocking::unblock(work).detach();
}

pub(crate) use parking_lot::RwLock;
/// An `Arc` whose count the crate makes decisions by, so that loom has to see it.
pub(crate) use std::sync::Arc as Counted;

/// A pointer that is replaced as a whole, and read without waiting.
pub(crate) type Swap<T> = arc_swap::ArcSwap<T>;
