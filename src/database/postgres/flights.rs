//! Keeps a write whose caller has gone ahead of whatever this process does next.
//!
//! Writes to different collections run side by side. A caller that waits for its write orders it by
//! waiting. One that drops it, or runs out of time, no longer can, and so everyone waits in its place.

use crate::rt::sync::os::{Condvar, Mutex};
use crate::store::WriteJob;

type HasGone = Box<dyn Fn() -> bool + Send>;

/// The transactions whose writes have started, and have neither committed nor failed.
#[derive(Default)]
pub(super) struct Flights {
    state: Mutex<State>,
    landed: Condvar,
}

#[derive(Default)]
struct State {
    started: u64,
    in_flight: Vec<(u64, Vec<HasGone>)>,
}

pub(super) struct Flight<'a>(&'a Flights, u64);

impl Flights {
    /// Call it before the jobs are run, and drop what it gives before they are finished.
    pub(super) fn start(&self, jobs: &[WriteJob]) -> Flight<'_> {
        let callers = jobs.iter().map(|job| Box::new(job.watch()) as HasGone).collect();
        let mut state = self.state.lock();
        state.started += 1;
        let serial = state.started;
        state.in_flight.push((serial, callers));
        Flight(self, serial)
    }

    /// Waits for the writes that have been abandoned by now. They have all their locks already.
    pub(super) fn await_abandoned(&self) {
        let mut state = self.state.lock();
        let abandoned: Vec<_> = (state.in_flight.iter())
            .filter(|(_, callers)| callers.iter().any(|has_gone| has_gone()))
            .map(|(serial, _)| *serial)
            .collect();
        self.landed.wait_while(&mut state, |state| {
            state.in_flight.iter().any(|(serial, _)| abandoned.contains(serial))
        });
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let Self(flights, own) = self;
        flights.state.lock().in_flight.retain(|(serial, _)| serial != own);
        flights.landed.notify_all();
    }
}
