//! Renews a lease in the background, from the clock's alarms and with no thread of its own.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::backend::Backend;
use super::ledger::Errand;
use super::table::Handle;
use crate::clock::{Alarm, Time};
use crate::error::Result;
use crate::sync::Mutex;

/// Keeps a tiny TTL from occupying the timer thread.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Renewals stop when this is dropped.
#[derive(Debug)]
pub(super) struct KeepAlive {
    backend: Arc<Backend>,
    handle: Handle,
    ttl: Duration,
    until: Time,
    next: Mutex<Option<(Time, Alarm)>>,
}

impl KeepAlive {
    pub(super) fn start(
        backend: Arc<Backend>,
        handle: Handle,
        ttl: Duration,
        max: Duration,
    ) -> Result<Arc<Self>> {
        let now = backend.ledger().clock.now();
        let keep_alive =
            Arc::new(Self { backend, handle, ttl, until: now + max, next: Mutex::default() });
        keep_alive.schedule(now)?;
        Ok(keep_alive)
    }

    /// Sets the alarm for the renewal after one made at `renewed`, unless that reached the cap.
    fn schedule(self: &Arc<Self>, renewed: Time) -> Result<()> {
        if renewed + self.ttl >= self.until {
            return Ok(());
        }
        let at = renewed + (self.ttl / 3).max(SHORTEST_PERIOD);
        let beat = Waker::from(Arc::new(Beat(Arc::downgrade(self))));
        let mut alarm = Some((at, self.backend.ledger().clock.alarm(at, beat)?));
        let mut next = self.next.lock();
        // The alarm may have rung already, and its successor be in place.
        if next.as_ref().is_none_or(|(other, _)| *other < at) {
            mem::swap(&mut *next, &mut alarm);
        }
        Ok(())
    }
}

struct Beat(Weak<KeepAlive>);

impl Wake for Beat {
    fn wake(self: Arc<Self>) {
        let Some(keep_alive) = self.0.upgrade() else { return };
        let KeepAlive { backend, handle, ttl, until, .. } = &*keep_alive;
        let now = backend.ledger().clock.now();
        backend.send(Errand::Extend(*handle, until.since(now).min(*ttl)));
        // This runs from the timer, so the timer has started and scheduling cannot fail.
        let _ = keep_alive.schedule(now);
    }
}
