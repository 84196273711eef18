//! Timers: the one way to have something happen at a later time.
//!
//! A [`Timer`] is either idle or due at one time. [`Timer::schedule`] can only bring that time
//! forward. When the time comes the timer goes idle, and then its callback runs. So the owner of
//! some state needs no record of what it has asked for. It changes the state under its lock, and
//! afterwards schedules the timer for the state's next deadline. The callback takes the same lock,
//! does what is due, and schedules the timer again. Either that callback sees the change, or the
//! timer was already idle when the change was scheduled, so no deadline is missed.
//!
//! A callback may find nothing to do, since a timer is never moved back. That costs less than
//! moving it at every change.
//!
//! Timers that are due wait in a [`TimerQueue`]. Each manual clock has one. The system clock's is
//! served by the `leasehold-timer` thread, which starts when the first timer is scheduled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;

use once_cell::sync::OnceCell;

use super::sync::atomic::{AtomicU64, Ordering};
use super::sync::{Mutex, Wakes, os};
use super::time::{self, Time};
use crate::error::{Error, Result};

/// Runs a callback, or wakes a task, at the earliest time that has been asked for. Dropping it
/// cancels that.
#[derive(Debug)]
pub(crate) struct Timer {
    /// `None` for the system clock.
    manual: Option<Arc<ManualTime>>,
    entry: Arc<TimerEntry>,
}

#[derive(Debug)]
struct TimerEntry {
    /// [`Time::NEVER`] while the timer is idle. It is written only with the queue locked.
    ///
    /// This is not loom's atomic, because the timer thread is not one of loom's.
    due: std::sync::atomic::AtomicU64,
    waker: Waker,
}

impl TimerEntry {
    #[inline]
    fn due(&self) -> Time {
        Time::from_nanos(self.due.load(Ordering::Relaxed))
    }
}

impl Timer {
    pub(super) fn new(manual: Option<Arc<ManualTime>>, waker: Waker) -> Self {
        Self { manual, entry: Arc::new(TimerEntry { due: Time::NEVER.as_nanos().into(), waker }) }
    }

    /// Has the timer fire at `at`, unless it is due earlier. Call it with no lock held, since a
    /// manual clock that has reached `at` fires the timer before this returns.
    ///
    /// It fails only if the timer thread is not running yet and cannot be started.
    #[inline]
    pub(crate) fn schedule(&self, at: Time) -> Result<()> {
        if self.is_due_by(at) { Ok(()) } else { self.bring_forward(at) }
    }

    /// Whether scheduling the timer for `at` would change nothing. A lock may be held for this.
    #[inline]
    pub(crate) fn is_due_by(&self, at: Time) -> bool {
        self.entry.due() <= at
    }

    /// Makes the timer idle. A callback that has been started still runs.
    pub(crate) fn cancel(&self) {
        if self.entry.due() == Time::NEVER {
            return;
        }
        match &self.manual {
            Some(manual) => manual.queue.lock().remove(&self.entry),
            None => SYSTEM.lock().queue.remove(&self.entry),
        }
    }

    /// Whether firing wakes the same task as `waker`.
    pub(super) fn will_wake(&self, waker: &Waker) -> bool {
        self.entry.waker.will_wake(waker)
    }

    fn bring_forward(&self, at: Time) -> Result<()> {
        if let Some(manual) = &self.manual {
            let mut wakes = Wakes::default();
            let mut queue = manual.queue.lock();
            queue.insert(&self.entry, at);
            queue.fire(manual.now(), &mut wakes);
            return Ok(());
        }
        start_thread()?;
        let mut system = SYSTEM.lock();
        system.queue.insert(&self.entry, at);
        if at < system.wakes_at {
            system.wakes_at = at;
            EARLIER_TIMER.notify_one();
        }
        Ok(())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Makes a waker of a callback.
pub(super) fn waker_fn(callback: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Callback<F>(F);

    impl<F: Fn()> Wake for Callback<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Arc::new(Callback(callback)).into()
}

/// The timers that are due, by their time and then by their address, which makes the key unique.
#[derive(Debug)]
struct TimerQueue(BTreeMap<(Time, usize), Arc<TimerEntry>>);

impl TimerQueue {
    fn insert(&mut self, entry: &Arc<TimerEntry>, at: Time) {
        if at < entry.due() {
            self.remove(entry);
            entry.due.store(at.as_nanos(), Ordering::Relaxed);
            self.0.insert((at, Arc::as_ptr(entry).addr()), Arc::clone(entry));
        }
    }

    fn remove(&mut self, entry: &Arc<TimerEntry>) {
        if entry.due() != Time::NEVER {
            self.0.remove(&(entry.due(), Arc::as_ptr(entry).addr()));
            entry.due.store(Time::NEVER.as_nanos(), Ordering::Relaxed);
        }
    }

    fn next_due(&self) -> Time {
        self.0.first_key_value().map_or(Time::NEVER, |(&(at, _), _)| at)
    }

    /// Makes every timer that is due at `now` idle, and leaves it in `wakes` to be fired.
    fn fire(&mut self, now: Time, wakes: &mut Wakes) {
        while self.next_due() <= now
            && let Some((_, entry)) = self.0.pop_first()
        {
            entry.due.store(Time::NEVER.as_nanos(), Ordering::Relaxed);
            wakes.extend([Waker::from(entry)]);
        }
    }
}

// The entry stands in for its waker, which is user code and so cannot be cloned under the lock.
impl Wake for TimerEntry {
    fn wake(self: Arc<Self>) {
        self.waker.wake_by_ref();
    }
}

/// The time and the timers of a manual clock.
#[derive(Debug)]
pub(super) struct ManualTime {
    /// Written only with the queue locked, so that no timer is left due at a time that has passed.
    now: AtomicU64,
    queue: Mutex<TimerQueue>,
}

impl ManualTime {
    pub(super) fn new(now: Time) -> Self {
        Self { now: AtomicU64::new(now.as_nanos()), queue: Mutex::new(TimerQueue(BTreeMap::new())) }
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        Time::from_nanos(self.now.load(Ordering::Acquire))
    }

    pub(super) fn advance(&self, by: std::time::Duration) {
        let mut wakes = Wakes::default();
        let mut queue = self.queue.lock();
        let now = (self.now() + by).min(Time::LAST);
        self.now.store(now.as_nanos(), Ordering::Release);
        queue.fire(now, &mut wakes);
    }
}

struct SystemTimers {
    queue: TimerQueue,
    /// When the thread will next look at the queue without being notified.
    wakes_at: Time,
}

static SYSTEM: os::Mutex<SystemTimers> = os::Mutex::new(SystemTimers {
    queue: TimerQueue(BTreeMap::new()),
    wakes_at: Time::from_nanos(0),
});
static EARLIER_TIMER: os::Condvar = os::Condvar::new();

fn start_thread() -> Result<()> {
    static STARTED: OnceCell<()> = OnceCell::new();
    let start = || thread::Builder::new().name("leasehold-timer".into()).spawn(run).map(drop);
    STARTED.get_or_try_init(start).copied().map_err(Error::other)
}

fn run() {
    let mut system = SYSTEM.lock();
    loop {
        let mut wakes = Wakes::default();
        system.queue.fire(time::monotonic(), &mut wakes);
        os::MutexGuard::unlocked(&mut system, || drop(wakes));

        // Most timers are cancelled. The thread still wakes at the time of such a timer, because
        // then the later ones that follow it do not each have to notify the thread.
        let promised = Some(system.wakes_at).filter(|&at| at > time::monotonic());
        system.wakes_at = system.queue.next_due().min(promised.unwrap_or(Time::NEVER));
        let sleep = system.wakes_at.since(time::monotonic());
        EARLIER_TIMER.wait_for(&mut system, sleep);
    }
}
