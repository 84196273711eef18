//! Renews a lease in the background, from the clock's alarms and with no thread of its own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::Backend;
use super::ledger::Errand;
use super::table::Handle;
use crate::error::Result;
use crate::rt::{Time, Timer};

/// Keeps a tiny TTL from occupying the timer thread.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Renewals stop when this is dropped.
#[derive(Debug)]
pub(super) struct KeepAlive {
    backend: Arc<Backend>,
    handle: Handle,
    ttl: Duration,
    until: Time,
    timer: Timer,
}

impl KeepAlive {
    pub(super) fn start(
        backend: Arc<Backend>,
        handle: Handle,
        ttl: Duration,
        max: Duration,
    ) -> Result<Arc<Self>> {
        let clock = backend.ledger().clock.clone();
        let now = clock.now();
        let keep_alive = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            let timer = clock.timer(move || this.upgrade().iter().for_each(|this| this.renew()));
            Self { backend, handle, ttl, until: now + max, timer }
        });
        keep_alive.schedule(now)?;
        Ok(keep_alive)
    }

    /// Schedules the renewal that follows one made at `renewed`, unless that reached the cap.
    fn schedule(&self, renewed: Time) -> Result<()> {
        if renewed + self.ttl >= self.until {
            return Ok(());
        }
        self.timer.schedule(renewed + (self.ttl / 3).max(SHORTEST_PERIOD))
    }

    fn renew(&self) {
        let now = self.backend.ledger().clock.now();
        self.backend.send(Errand::Extend(self.handle, self.until.since(now).min(self.ttl)));
        // This runs from the timer, so the timer has started and scheduling cannot fail.
        let _ = self.schedule(now);
    }
}
