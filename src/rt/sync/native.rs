//! The primitives of an ordinary build.

pub(crate) use foldhash::fast::RandomState as Hasher;
pub(crate) use futures_lite::future::block_on;
pub(crate) use parking_lot::{Mutex, MutexGuard};
pub(crate) use std::sync::atomic;

/// How many parts a sharded structure has. A power of two.
pub(crate) const SHARDS: usize = 32;

pub(crate) use parking_lot::RwLock;
/// An `Arc` whose count the crate makes decisions by, so that loom has to see it.
pub(crate) use std::sync::Arc as Counted;

/// Locks a mutex whose holders are quick and write to many cache lines.
///
/// A thread that finds it locked stays away for a few microseconds. The holder can then take it several
/// times with those lines in its own cache, which gets more done than passing them back and forth.
#[inline]
pub(crate) fn lock_in_bursts<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    fn stay_away_and_lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        let attempt = |_| {
            (0..128).for_each(|_| std::hint::spin_loop());
            mutex.try_lock()
        };
        (0..4).find_map(attempt).unwrap_or_else(|| mutex.lock())
    }

    mutex.try_lock().unwrap_or_else(|| stay_away_and_lock(mutex))
}

/// A pointer that is replaced as a whole, and read without waiting.
pub(crate) type Swap<T> = arc_swap::ArcSwap<T>;

/// A lock whose readers write no memory in common, and whose writer takes eight locks for that.
pub(crate) struct ReadMostly<T>(crossbeam_utils::sync::ShardedLock<T>);

impl<T> ReadMostly<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn read(&self) -> impl std::ops::Deref<Target = T> {
        self.0.read().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> impl std::ops::DerefMut<Target = T> {
        self.0.write().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// A condition variable with loom's way of passing the guard.
#[derive(Debug, Default)]
pub(crate) struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn wait<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        until: Option<std::time::Instant>,
    ) -> MutexGuard<'a, T> {
        match until {
            Some(until) => drop(self.0.wait_until(&mut guard, until)),
            None => self.0.wait(&mut guard),
        }
        guard
    }
}
