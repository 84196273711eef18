//! An alarm that calls back, for the offers that lapse while no caller is polling.

use std::mem;
use std::sync::Arc;
use std::task::Wake;

use crate::clock::{Alarm, Clock, Time};
use crate::error::Result;
use crate::sync::Mutex;

/// Keeps the latest alarm alive, and calls it off when dropped.
#[derive(Default)]
pub(super) struct Reminder(Mutex<Latest>);

#[derive(Default)]
struct Latest {
    serial: u64,
    alarm: Option<Alarm>,
}

impl Reminder {
    /// Replaces the alarm. The rules of [`Clock::alarm`] apply: hold no lock, and do not block.
    pub(super) fn set(
        &self,
        clock: &Clock,
        at: Time,
        callback: impl Fn() + Send + Sync + 'static,
    ) -> Result<()> {
        let serial = {
            let mut latest = self.0.lock();
            latest.serial += 1;
            latest.serial
        };
        let mut alarm = Some(clock.alarm(at, Arc::new(Callback(callback)).into())?);
        // It may have rung already and set its successor, which must not be called off.
        let mut latest = self.0.lock();
        if latest.serial == serial {
            mem::swap(&mut latest.alarm, &mut alarm);
        }
        Ok(())
    }
}

struct Callback<F>(F);

impl<F: Fn()> Wake for Callback<F> {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}
