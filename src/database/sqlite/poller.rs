//! Says when to look for other processes' commits, which SQLite has no way to announce.
//!
//! A process looks only while somebody in it is waiting. It looks often at first, and less often the
//! longer all has been quiet. From then on it also listens for the [bell](super::bell).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::report::Version;

const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// How often a process with waiters looks for holders that have died.
const PROBE_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct ChangePoller {
    /// A number that changes whenever another connection commits.
    pub(super) data_version: Option<i64>,
    /// The version of each collection that was watched when that last changed.
    pub(super) heads: HashMap<Arc<str>, Version>,
    polled_at: Option<Instant>,
    probed_at: Option<Instant>,
    /// When anything last happened.
    active_at: Option<Instant>,
}

impl ChangePoller {
    pub(super) fn next_poll(&mut self, is_anyone_waiting: bool) -> Option<Instant> {
        if !is_anyone_waiting {
            (self.polled_at, self.active_at) = (None, None);
            return None;
        }
        let polled_at = *self.polled_at.get_or_insert_with(Instant::now);
        self.active_at.get_or_insert(polled_at);
        Some(polled_at + self.pause_after(polled_at))
    }

    fn pause_after(&self, polled_at: Instant) -> Duration {
        let quiet = polled_at.saturating_duration_since(self.active_at.unwrap_or(polled_at));
        (quiet / 64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Whether the pauses have begun to grow.
    pub(super) fn is_quiet(&self, now: Instant) -> bool {
        self.pause_after(now) > SHORTEST_PAUSE
    }

    pub(super) fn note_activity(&mut self) {
        self.active_at = Some(Instant::now());
    }

    pub(super) fn note_poll(&mut self) {
        self.polled_at = Some(Instant::now());
    }

    /// Whether this poll should also look for what no commit shows, such as a death.
    pub(super) fn take_probe(&mut self, now: Instant) -> bool {
        let is_due = self.probed_at.is_none_or(|at| now - at >= PROBE_EVERY);
        if is_due {
            self.probed_at = Some(now);
        }
        is_due
    }
}
