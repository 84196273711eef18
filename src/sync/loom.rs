//! loom's primitives, with the signatures of the native ones.

use std::sync::PoisonError;

// loom replays each execution, so hashing must not differ between them.
pub(crate) use foldhash::fast::FixedState as Hasher;
pub(crate) use loom::future::block_on;
pub(crate) use loom::sync::{MutexGuard, atomic};

/// Enough for two keys to meet or not to, and few enough to explore.
pub(crate) const SHARDS: usize = 2;

pub(crate) fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    loom::thread::spawn(work);
}

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
