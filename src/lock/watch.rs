//! How a holder waits to hear that its lease is lost.
//!
//! It registers a signal under the lease's fence, as a queued request does under its ticket. This
//! process then has a waiter, so its timer follows the table's next expiry, and a database looks for
//! what other processes have done. The signal fires when the lease's row ends or goes. It is only a
//! hint: the holder then asks the table, and goes back to sleep if the lease is live.
//!
//! A database that has stopped answering fires no signal, yet the lease still expires there. So the
//! holder also asks when half of the time that it last knew of has passed, and gives up on an answer
//! soon after all of it has.

use std::sync::Arc;
use std::time::Duration;

use super::backend::LockBackend;
use super::op::{LeaseOp, expect_output};
use super::table::{Handle, RowId};
use crate::error::Result;
use crate::report::{Fence, Loss};
use crate::request::DEFAULT_TIMEOUT;
use crate::rt::{Deadline, Interrupt, Signal};

const LOSS: &str = "the lease to be lost";
/// The least time for which the holder sleeps, unless its signal fires.
const SHORTEST_SLEEP: Duration = Duration::from_secs(1);
/// How long past the lease's last known expiry the database has to say whether it was renewed.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(5);

/// Waits until a lease has ended, and gives the reason.
pub(super) async fn await_loss(
    backend: Arc<LockBackend>,
    fence: Fence,
    handle: Handle,
    mut deadline: Deadline,
) -> Result<Loss> {
    // This comes before the first question, so that no end can fall between the two.
    let watch = Watch::new(&backend, fence.into());
    let (clock, mut time_to_answer) = (backend.clock(), DEFAULT_TIMEOUT);
    loop {
        let (seen, asked_at) = (watch.signal.epoch(), clock.now());
        let mut patience = Deadline::new(clock, time_to_answer, None, false);
        let answer = deadline.race_io(backend.run(LeaseOp::TimeLeft(handle), &mut patience)).await;
        let left = match answer.map_err(|why| why.waiting_for(LOSS))? {
            Ok((output, _)) => expect_output!(output, TimeLeft),
            Err(error) => return error.report().loss.clone().ok_or(error),
        };

        let mut sleep = Deadline::new(clock, (left / 2).max(SHORTEST_SLEEP), None, false);
        match deadline.race(sleep.race(watch.signal.after(seen))).await {
            Ok(Ok(_) | Err(Interrupt::TimedOut(_))) => {}
            Ok(Err(why)) | Err(why) => return Err(why.waiting_for(LOSS)),
        }
        time_to_answer = (asked_at + left).since(clock.now()).saturating_add(TIME_TO_CONFIRM);
    }
}

/// Keeps a lease's signal registered. All who wait for one lease share it.
struct Watch<'a> {
    backend: &'a LockBackend,
    id: RowId,
    signal: Arc<Signal>,
}

impl<'a> Watch<'a> {
    fn new(backend: &'a LockBackend, id: RowId) -> Self {
        Self { backend, id, signal: backend.core().lock().add_waiter(id) }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.backend.core().lock().remove_waiter(self.id);
    }
}
