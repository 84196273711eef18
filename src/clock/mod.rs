//! Time: the system's, or one that a test moves by hand.

mod alarms;
mod system;
mod time;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::alarms::{AlarmId, Alarms};
pub(crate) use self::time::Time;
use crate::error::Result;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, Wakes};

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
    manual: Option<Arc<Manual>>,
}

#[derive(Debug)]
struct Manual {
    /// Written only under `alarms`, so that no alarm is set for a time that has just passed.
    now: AtomicU64,
    alarms: Mutex<Alarms>,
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
        let manual =
            Manual { now: AtomicU64::new(system::wall().as_nanos()), alarms: Mutex::default() };
        Self { manual: Some(Arc::new(manual)) }
    }

    /// Moves a manual clock forward in one jump, then wakes whatever has come due.
    ///
    /// # Panics
    ///
    /// If this is the system clock.
    #[track_caller]
    pub fn advance(&self, by: Duration) {
        let manual = self.manual.as_ref().expect("only a manual clock can be advanced");
        let mut wakes = Wakes::default();
        let mut alarms = manual.alarms.lock();
        let now = (self.now() + by).min(Time::LAST);
        manual.now.store(now.as_nanos(), Ordering::Release);
        alarms.ring(now, &mut wakes);
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// Monotonic time, which means nothing outside this process.
    #[inline]
    pub(crate) fn now(&self) -> Time {
        match &self.manual {
            None => system::now(),
            Some(manual) => Time::from_nanos(manual.now.load(Ordering::Acquire)),
        }
    }

    /// Time since the Unix epoch, which processes agree on and which may step back.
    pub(crate) fn wall(&self) -> Time {
        match &self.manual {
            None => system::wall(),
            Some(_) => self.now(),
        }
    }

    /// `now() + span`, but cheaper for a long span, which may come out a kernel tick longer.
    #[inline]
    pub(crate) fn after(&self, span: Duration) -> Time {
        match &self.manual {
            None => system::after(span),
            Some(_) => self.now() + span,
        }
    }

    /// `now() >= time`, but cheaper while `time` is far off.
    #[inline]
    pub(crate) fn has_reached(&self, time: Time) -> bool {
        match &self.manual {
            None => system::has_reached(time),
            Some(_) => self.now() >= time,
        }
    }

    /// Whether alarms can be set.
    pub(crate) fn has_timer(&self) -> bool {
        self.manual.is_some() || system::start_timer().is_ok()
    }

    /// Wakes `waker` once `now() >= at`, unless the alarm is dropped first.
    ///
    /// If that time has come already, this may wake `waker` before it returns. So set an alarm,
    /// and drop one, with no lock held. The wake-up runs on the timer thread, or in
    /// [`advance`](Self::advance), and must not block.
    ///
    /// Fails only if the timer thread is not running yet and cannot be started.
    pub(crate) fn alarm(&self, at: Time, waker: Waker) -> Result<Alarm> {
        let id = match &self.manual {
            _ if at == Time::NEVER => None,
            None => Some(system::set_alarm(at, waker)?),
            Some(manual) => {
                let mut wakes = Wakes::default();
                let mut alarms = manual.alarms.lock();
                let id = alarms.set(at, waker);
                alarms.ring(self.now(), &mut wakes);
                Some(id)
            }
        };
        Ok(Alarm { clock: self.clone(), id })
    }
}

/// A wake-up to come, which is called off when this is dropped.
#[derive(Debug)]
#[must_use]
pub(crate) struct Alarm {
    clock: Clock,
    id: Option<AlarmId>,
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        // Bound to a name so that its destructor runs after the lock is released.
        let _waker = match &self.clock.manual {
            None => system::cancel_alarm(id),
            Some(manual) => manual.alarms.lock().cancel(id),
        };
    }
}
