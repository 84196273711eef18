//! Clears away what has expired, with no thread of its own and no further call from the user.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use crate::clock::{Alarm, Clock, Time};
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{self, Mutex};

/// Something that holds values which expire.
pub(crate) trait Sweep: Send + Sync + 'static {
    fn sweeper(&self) -> &Sweeper;

    /// Removes what is due, and schedules the next sweep. Runs on a thread where it may block.
    fn sweep(&self);
}

/// One alarm, for the earliest sweep that has been asked for.
///
/// The alarm is forgotten before each sweep. So whoever adds a value under a lock that the sweep
/// takes, and then calls [`schedule`](Self::schedule), is either seen by it or sets a new alarm.
pub(crate) struct Sweeper {
    clock: Clock,
    waker: Waker,
    /// Written only under `alarm`.
    due: AtomicU64,
    alarm: Mutex<Option<Alarm>>,
}

struct Ring<S>(Weak<S>);

impl<S: Sweep> Wake for Ring<S> {
    fn wake(self: Arc<Self>) {
        // Sweeping runs users' destructors, which must not hold up the timer thread.
        sync::spawn_blocking(move || {
            let Some(owner) = self.0.upgrade() else { return };
            owner.sweeper().forget();
            owner.sweep();
        });
    }
}

impl Sweeper {
    pub(crate) fn new(clock: &Clock, owner: &Weak<impl Sweep>) -> Self {
        Self {
            clock: clock.clone(),
            waker: Arc::new(Ring(Weak::clone(owner))).into(),
            due: AtomicU64::new(Time::NEVER.as_nanos()),
            alarm: Mutex::new(None),
        }
    }

    /// Asks for a sweep at `at` or earlier. Call it with no lock held.
    #[inline]
    pub(crate) fn schedule(&self, at: Time) {
        if at != Time::NEVER && at < self.due() {
            self.bring_forward(at);
        }
    }

    /// The alarm is set and dropped under the lock, so that `due` is always that of the one which
    /// is kept. That runs no user code: the waker is ours, and only hands the sweep to a thread.
    fn bring_forward(&self, at: Time) {
        let mut slot = self.alarm.lock();
        // Without a timer, look-ups still judge expiry by the clock, and the next call tries again.
        if at < self.due()
            && let Ok(alarm) = self.clock.alarm(at, self.waker.clone())
        {
            *slot = Some(alarm);
            self.due.store(at.as_nanos(), Ordering::Relaxed);
        }
    }

    /// Calls the alarm off.
    pub(crate) fn forget(&self) {
        let mut slot = self.alarm.lock();
        *slot = None;
        self.due.store(Time::NEVER.as_nanos(), Ordering::Relaxed);
    }

    #[inline]
    fn due(&self) -> Time {
        Time::from_nanos(self.due.load(Ordering::Relaxed))
    }
}
