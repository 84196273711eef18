//! The operating system's clocks, and the one thread that rings their alarms.

use std::task::Waker;
use std::thread;
use std::time::{Duration, SystemTime};

use once_cell::sync::{Lazy, OnceCell};

use super::alarms::{AlarmId, Alarms};
use super::time::Time;
use crate::error::{Error, Result};
use crate::sync::Wakes;
use crate::sync::os::{Condvar, Mutex, MutexGuard};

pub(super) use self::monotonic::now;

/// How far off a time must be for the coarse clock to judge it. The coarse clock lags by one
/// kernel tick, which is at most 10 ms.
const FAR: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);

#[cfg(target_os = "linux")]
mod monotonic {
    use rustix::time::{ClockId, clock_gettime};

    use super::Time;

    #[inline]
    pub(in crate::clock) fn now() -> Time {
        read(ClockId::Monotonic)
    }

    /// `now()` as of the last kernel tick, at a quarter of the cost.
    #[inline]
    pub(super) fn coarse() -> Time {
        read(ClockId::MonotonicCoarse)
    }

    #[inline]
    fn read(clock: ClockId) -> Time {
        let time = clock_gettime(clock);
        Time::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }
}

#[cfg(not(target_os = "linux"))]
mod monotonic {
    use std::time::Instant;

    pub(super) use self::now as coarse;
    use super::{Lazy, Time};

    pub(in crate::clock) fn now() -> Time {
        static ORIGIN: Lazy<Instant> = Lazy::new(Instant::now);
        Time::default() + ORIGIN.elapsed()
    }
}

pub(super) fn wall() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
pub(super) fn after(span: Duration) -> Time {
    if span > FAR { monotonic::coarse() + TICK + span } else { now() + span }
}

#[inline]
pub(super) fn has_reached(time: Time) -> bool {
    monotonic::coarse() + FAR >= time && now() >= time
}

struct Timer {
    alarms: Alarms,
    /// When the thread will next look at `alarms` unprompted.
    wakes_at: Time,
}

static TIMER: Lazy<Mutex<Timer>> =
    Lazy::new(|| Mutex::new(Timer { alarms: Alarms::default(), wakes_at: Time::default() }));
static EARLIER_ALARM: Condvar = Condvar::new();

pub(super) fn start_timer() -> Result<()> {
    static STARTED: OnceCell<()> = OnceCell::new();
    let start = || thread::Builder::new().name("leasehold-timer".into()).spawn(run).map(drop);
    STARTED.get_or_try_init(start).copied().map_err(Error::other)
}

pub(super) fn set_alarm(at: Time, waker: Waker) -> Result<AlarmId> {
    start_timer()?;
    let mut timer = TIMER.lock();
    if at < timer.wakes_at {
        timer.wakes_at = at;
        EARLIER_ALARM.notify_one();
    }
    Ok(timer.alarms.set(at, waker))
}

pub(super) fn cancel_alarm(id: AlarmId) -> Option<Waker> {
    TIMER.lock().alarms.cancel(id)
}

fn run() {
    let mut timer = TIMER.lock();
    loop {
        let mut wakes = Wakes::default();
        timer.alarms.ring(now(), &mut wakes);
        MutexGuard::unlocked(&mut timer, || drop(wakes));

        // Sleep on to a time whose alarm was cancelled: most are, and waking once for nothing
        // spares every later alarm from having to prompt this thread.
        let promised = Some(timer.wakes_at).filter(|&at| at > now());
        timer.wakes_at = timer.alarms.next().min(promised.unwrap_or(Time::NEVER));
        let sleep = timer.wakes_at.since(now());
        EARLIER_ALARM.wait_for(&mut timer, sleep);
    }
}
