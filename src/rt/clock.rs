//! Time: the system's, or one that a test moves by hand.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::time::{self, Time};
use super::timer::{ManualTime, Timer, waker_fn};

/// The most by which the coarse clock lags behind the exact one.
const TICK: Duration = Duration::from_millis(10);
/// How far off a time must be for the coarse clock to judge it.
const FAR: Duration = Duration::from_secs(1);

/// The source of time for TTLs, idle times and deadlines.
///
/// Everything uses [`Clock::system`] unless its builder is given another. Clones of a manual clock
/// share one time.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Clock, Code, LockManager};
///
/// let clock = Clock::manual();
/// let locks = LockManager::builder().clock(clock.clone()).build();
/// let lease = locks.exclusive("report.md").ttl(Duration::from_secs(60)).wait()?;
///
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(lease.renew().wait().unwrap_err().code(), Code::LeaseLost);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Clock {
    manual: Option<Arc<ManualTime>>,
}

impl Clock {
    /// The operating system's clock.
    pub fn system() -> Self {
        Self::default()
    }

    /// A clock that stands still until [`advance`](Self::advance) moves it.
    ///
    /// It starts at the present, so it can open a database that the system clock has used.
    pub fn manual() -> Self {
        Self { manual: Some(Arc::new(ManualTime::new(time::wall()))) }
    }

    /// Moves a manual clock forward in one jump, then wakes whatever has come due.
    ///
    /// # Panics
    ///
    /// If this is the system clock.
    #[track_caller]
    pub fn advance(&self, by: Duration) {
        self.manual.as_ref().expect("only a manual clock can be advanced").advance(by);
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Monotonic time.
    #[inline]
    pub(crate) fn now(&self) -> Time {
        self.manual.as_deref().map_or_else(time::monotonic, ManualTime::now)
    }

    /// Time since the Unix epoch, which processes agree on and which may step back.
    pub(crate) fn wall(&self) -> Time {
        self.manual.as_deref().map_or_else(time::wall, ManualTime::now)
    }

    /// `now() + span`, but cheaper for a long span, which may come out a kernel tick longer.
    #[inline]
    pub(crate) fn after(&self, span: Duration) -> Time {
        match self.manual {
            None if span > FAR => time::coarse() + TICK + span,
            _ => self.now() + span,
        }
    }

    /// `now() >= at`, but cheaper while `at` is far off.
    #[inline]
    pub(crate) fn has_reached(&self, at: Time) -> bool {
        (self.is_manual() || time::coarse() + FAR >= at) && self.now() >= at
    }

    /// Makes an idle timer. `callback` runs on the timer thread, or in [`advance`](Self::advance),
    /// and must not block.
    pub(crate) fn timer(&self, callback: impl Fn() + Send + Sync + 'static) -> Timer {
        self.timer_waking(waker_fn(callback))
    }

    pub(super) fn timer_waking(&self, waker: Waker) -> Timer {
        Timer::new(self.manual.clone(), waker)
    }
}
