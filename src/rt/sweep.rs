//! Clears away what has expired, with no thread of its own and no further call from the user.

use std::sync::Weak;

use super::blocking::spawn_blocking;
use super::clock::Clock;
use super::time::Time;
use super::timer::Timer;

/// Something that holds values which expire.
pub(crate) trait Sweep: Send + Sync + 'static {
    /// Removes what is due, and schedules the next sweep. Runs on a thread where it may block.
    fn sweep(&self);
}

/// A timer that sweeps its owner on a blocking thread, since that runs users' destructors.
pub(crate) struct Sweeper(Timer);

impl Sweeper {
    pub(crate) fn new(clock: &Clock, owner: &Weak<impl Sweep>) -> Self {
        let owner = Weak::clone(owner);
        Self(clock.timer(move || {
            let owner = Weak::clone(&owner);
            spawn_blocking(move || owner.upgrade().iter().for_each(|owner| owner.sweep()));
        }))
    }

    /// Asks for a sweep at `at` or earlier. Call it with no lock held.
    #[inline]
    pub(crate) fn schedule(&self, at: Time) {
        // Without a timer, look-ups still judge expiry by the clock, and the next call tries again.
        let _ = self.0.schedule(at);
    }

    /// Cancels the next sweep.
    #[cfg(all(test, not(leasehold_loom)))]
    pub(crate) fn cancel(&self) {
        self.0.cancel();
    }
}
