//! Points in time, and the operating system's clocks that they are read from.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Nanoseconds since the origin of the clock that it was read from. Its arithmetic saturates, so
/// that `Duration::MAX` is legal everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Time(u64);

impl Time {
    /// Later than any clock will read.
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// The latest that a clock can read. It fits a database's signed integer.
    pub(crate) const LAST: Self = Self(i64::MAX as u64);

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    /// This time, less `span`. [`NEVER`](Self::NEVER) stays as it is.
    pub(crate) fn rewound(self, span: Duration) -> Self {
        if self == Self::NEVER { self } else { Self(self.0.saturating_sub((Self(0) + span).0)) }
    }

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Time since the Unix epoch.
pub(super) fn wall() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Time that never steps back. On Unix, all the processes of one boot read the same.
#[inline]
pub(super) fn monotonic() -> Time {
    #[cfg(unix)]
    return read(rustix::time::ClockId::Monotonic);
    #[cfg(not(unix))]
    {
        use std::time::Instant;
        static ORIGIN: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        Time::default() + ORIGIN.elapsed()
    }
}

/// [`monotonic`] as of the last kernel tick, which on Linux costs a quarter as much to read.
#[inline]
pub(super) fn coarse() -> Time {
    #[cfg(target_os = "linux")]
    return read(rustix::time::ClockId::MonotonicCoarse);
    #[cfg(not(target_os = "linux"))]
    monotonic()
}

#[cfg(unix)]
#[inline]
fn read(clock: rustix::time::ClockId) -> Time {
    let time = rustix::time::clock_gettime(clock);
    Time(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
