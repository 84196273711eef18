//! A rate, and the rule that holds calls to it: the generic cell rate algorithm.
//!
//! Think of a bucket of `burst` calls that gains one each `interval`. The whole state is the time at
//! which the bucket will be full again. A call moves that time one interval later, and is refused if
//! it would then lie more than `burst` intervals ahead.
//!
//! The rule reads no clock and takes no lock, so it runs the same on a state in memory and on one that
//! a transaction has read.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Quoted};
use crate::report::Readable;
use crate::rt::Time;

/// How many calls may start in a span of time, and how many of them at once.
///
/// An owner that has been quiet may make `burst` calls at once, and gains one more at even intervals.
/// So no span has more than `burst` calls, plus what the rate allows for that span.
///
/// # Examples
///
/// ```
/// use leasehold::Rate;
///
/// // Ten at once, and then one a second.
/// let rate = Rate::per_minute(60).burst(10);
/// assert_eq!(rate.to_string(), "60 calls in 1 min, and 10 at once");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    calls: u32,
    burst: u32,
    period: Duration,
    /// The nanoseconds in which one call is gained, rounded up so that the rate is never passed.
    interval: u64,
}

/// What one owner has used of a [`Rate`]. The default is an owner that has never called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RateState {
    /// From this time on the state means the same as the default, and can be forgotten.
    pub(crate) full_at: Time,
}

/// A call that the rate does not allow yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// When it will, unless another call comes first. A rate of zero never will.
    pub(crate) retry_after: Option<Duration>,
}

impl Rate {
    /// Allows `calls` in each `period`, with a burst of as many. With zero, every call is refused.
    pub const fn new(calls: u32, period: Duration) -> Self {
        let interval = if calls == 0 { 0 } else { period.as_nanos().div_ceil(calls as u128) };
        let interval = if interval < u64::MAX as u128 { interval as u64 } else { u64::MAX };
        Self { calls, burst: calls, period, interval }
    }

    /// Allows `calls` a second.
    pub const fn per_second(calls: u32) -> Self {
        Self::new(calls, Duration::from_secs(1))
    }

    /// Allows `calls` a minute.
    pub const fn per_minute(calls: u32) -> Self {
        Self::new(calls, Duration::from_secs(60))
    }

    /// Allows `calls` an hour.
    pub const fn per_hour(calls: u32) -> Self {
        Self::new(calls, Duration::from_secs(3600))
    }

    /// Sets how many calls may start at once. With zero, every call is refused.
    #[must_use]
    pub fn burst(self, calls: impl Into<Option<u32>>) -> Self {
        Self { burst: calls.into().unwrap_or(self.burst), ..self }
    }

    pub(crate) fn interval(&self) -> u64 {
        self.interval
    }

    /// Counts one call at `now`, or refuses it.
    ///
    /// A refusal changes `state` only if that lies further ahead than this rate can put it, as after
    /// the clock was set back or the rate was raised. Otherwise the wait might never end.
    #[inline]
    pub(crate) fn admit(&self, state: &mut RateState, now: Time) -> Result<(), Refusal> {
        if self.calls == 0 || self.burst == 0 {
            return Err(Refusal { retry_after: None });
        }
        // Keeping `full_at` within a database's integer shortens only spans of centuries.
        let now = now.as_nanos();
        let room = Time::LAST.as_nanos().saturating_sub(now);
        let capacity = self.interval.saturating_mul(self.burst.into()).min(room);
        let used = state.full_at.as_nanos().saturating_sub(now).min(capacity);
        let wanted = used + self.interval.min(capacity);

        let is_allowed = wanted <= capacity;
        state.full_at = Time::from_nanos(now + if is_allowed { wanted } else { used });
        if is_allowed {
            Ok(())
        } else {
            Err(Refusal { retry_after: Some(Duration::from_nanos(wanted - capacity)) })
        }
    }
}

impl Refusal {
    #[cold]
    pub(crate) fn error(self, owner: &str, rate: &Rate) -> Error {
        let message = format!("{} has reached the limit of {rate}", Quoted(owner));
        let next_step = match self.retry_after {
            Some(wait) => format!("Try again in {}.", Readable(wait)),
            None => "Ask the operator to raise the limit.".to_owned(),
        };
        let error = Error::new(Code::LimitExceeded, message);
        error.with_next_step(next_step).with_retry_after(self.retry_after)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, burst, period, .. } = *self;
        let noun = if calls == 1 { "call" } else { "calls" };
        write!(f, "{calls} {noun} in {}, and {burst} at once", Readable(period))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn the_interval_that_is_stored_with_a_shared_rate_is_in_nanoseconds() {
        let rates = [Rate::per_second(4), Rate::per_minute(30).burst(9)];
        assert_eq!(rates.map(|rate| rate.interval()), [250_000_000, 2_000_000_000]);
    }

    #[test]
    fn the_rule_goes_on_from_a_state_that_was_stored() {
        let (rate, mut stored) = (Rate::per_minute(60).burst(2), r#"{"full_at":0}"#.to_owned());
        let outcomes = [100, 100, 100, 101].map(|now| {
            let mut state = serde_json::from_str(&stored).unwrap();
            let outcome = rate.admit(&mut state, at(now));
            stored = serde_json::to_string(&state).unwrap();
            outcome.is_ok()
        });
        assert_eq!(outcomes, [true, true, false, true]);
        assert_eq!(stored, r#"{"full_at":103000000000}"#);
    }

    #[test]
    fn a_clock_that_steps_back_costs_one_interval_and_gives_no_burst() {
        let (rate, mut state) = (Rate::per_minute(60).burst(2), RateState::default());
        rate.admit(&mut state, at(10_000)).unwrap();
        let refusal = rate.admit(&mut state, at(100)).unwrap_err();
        assert_eq!(refusal.retry_after, Some(Duration::from_secs(1)));
        assert!(rate.admit(&mut state, at(101)).is_ok());
        assert!(rate.admit(&mut state, at(101)).is_err());
    }

    #[test]
    fn extreme_rates_neither_overflow_nor_let_everything_pass() {
        let passed = |rate: Rate| {
            let mut state = RateState::default();
            let passed = (0..5).filter(|_| rate.admit(&mut state, at(100)).is_ok()).count();
            assert!(state.full_at <= Time::LAST);
            passed
        };
        assert_eq!(passed(Rate::new(1, Duration::MAX)), 1);
        assert_eq!(passed(Rate::per_hour(1).burst(u32::MAX)), 5);
        assert_eq!(passed(Rate::new(u32::MAX, Duration::from_nanos(1)).burst(2)), 2);
        assert_eq!(passed(Rate::new(1, Duration::ZERO)), 5);
        assert_eq!(passed(Rate::per_second(0).burst(9)), 0);
        assert_eq!(passed(Rate::per_second(9).burst(0)), 0);
    }
}
