//! A pool's idle values, and the sweep that drops those which have lain too long.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::{PoolStats, Shared};
use crate::limit::LimiterStats;
use crate::rt::{Sweep, Time};

/// How soon a sweep that found no free permit tries again.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Shelf<T> {
    /// Each with the time at which it expires, soonest first.
    values: VecDeque<(Time, T)>,
    pub(super) created: u64,
    pub(super) discarded: u64,
    expired: u64,
}

impl<T> Shelf<T> {
    pub(super) fn new() -> Self {
        Self { values: VecDeque::new(), created: 0, discarded: 0, expired: 0 }
    }

    pub(super) fn take_all(&mut self) -> Vec<T> {
        self.values.drain(..).map(|(_, value)| value).collect()
    }

    pub(super) fn stats(&self, checkouts: LimiterStats) -> PoolStats {
        let Self { created, discarded, expired, .. } = *self;
        PoolStats { idle: self.values.len() as u64, created, discarded, expired, checkouts }
    }
}

impl<T> Shared<T> {
    /// The value that was returned last, unless it has expired. The caller holds a permit.
    #[inline]
    pub(super) fn unshelve(&self) -> Option<T> {
        loop {
            let (expires, value) = self.shelf.lock().values.pop_back()?;
            if !self.semaphore.clock.has_reached(expires) {
                return Some(value);
            }
            self.expire(value);
        }
    }

    #[inline]
    pub(super) fn shelve(&self, value: T) {
        let mut shelf = self.shelf.lock();
        let expires = self.semaphore.clock.after(self.care.idle);
        shelf.values.push_back((expires, value));
        drop(shelf);
        self.sweeper.schedule(expires);
    }

    #[cold]
    fn expire(&self, value: T) {
        self.shelf.lock().expired += 1;
        drop(value);
        event!(DEBUG, "dropped a pooled value that was idle too long");
    }
}

impl<T: Send + 'static> Sweep for Shared<T> {
    fn sweep(&self) {
        loop {
            let now = self.semaphore.clock.now();
            let Some(&(expires, _)) = self.shelf.lock().values.front() else { return };
            if expires > now {
                return self.sweeper.schedule(expires);
            }
            // The permit keeps a replacement from being made before this value is gone. If none
            // is free, a checkout is on its way to the shelf, but may yet be cancelled.
            let Some(_permit) = self.semaphore.try_acquire() else {
                return self.sweeper.schedule(now + RETRY);
            };
            let mut shelf = self.shelf.lock();
            let due = shelf.values.front().is_some_and(|&(expires, _)| expires <= now);
            let oldest = due.then(|| shelf.values.pop_front()).flatten();
            drop(shelf);
            if let Some((_, value)) = oldest {
                // The panic hook has reported it, and the other values still need sweeping.
                let _ = catch_unwind(AssertUnwindSafe(|| self.expire(value)));
            }
        }
    }
}
