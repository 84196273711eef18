//! The primitives of an ordinary build.

use std::cell::Cell;
use std::time::{Duration, Instant};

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
/// A thread that keeps finding it locked stays away for longer each time, up to [`LONGEST_BACKOFF`].
/// The holder then takes it many times with those lines in its own cache, which gets more done than
/// passing them back and forth. A collision now and then costs only [`SHORTEST_BACKOFF`].
#[inline]
pub(crate) fn lock_with_backoff<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| {
        back_off();
        mutex.lock()
    })
}

const SHORTEST_BACKOFF: Duration = Duration::from_nanos(250);
const LONGEST_BACKOFF: Duration = Duration::from_micros(50);

#[cold]
fn back_off() {
    thread_local!(static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) });
    let now = Instant::now();
    let recent = LAST.get().filter(|&(at, _)| now - at < 4 * LONGEST_BACKOFF);
    let span = recent.map_or(SHORTEST_BACKOFF, |(_, span)| LONGEST_BACKOFF.min(2 * span));
    LAST.set(Some((now, span)));
    while now.elapsed() < span {
        std::hint::spin_loop();
    }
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
        until: Option<Instant>,
    ) -> MutexGuard<'a, T> {
        match until {
            Some(until) => drop(self.0.wait_until(&mut guard, until)),
            None => self.0.wait(&mut guard),
        }
        guard
    }
}
