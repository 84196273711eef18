//! Work that takes a kernel lock and uses it, all on one thread that may block.
//!
//! No TTL takes a kernel lock from its holder. If the lock came back to a future between two steps,
//! a future that is no longer polled would keep it from every process.

use std::sync::Arc;

use crate::error::{Code, Error, Result};
use crate::request::Options;
use crate::rt::sync::Wakes;
use crate::rt::{Clock, Deadline, Effect, Epoch, Signal, reply};

/// What the work knows of its caller.
pub(crate) struct Errand<'a> {
    /// Also ends a wait once the caller has gone.
    pub(crate) deadline: &'a mut Deadline,
    is_wanted: &'a dyn Fn() -> bool,
}

impl Errand<'_> {
    /// Passes the point of no return, unless the caller has gone. Call it once, with the locks held.
    pub(crate) fn begin(&self) -> Result<()> {
        if (self.is_wanted)() {
            return Ok(());
        }
        Err(Error::new(Code::Cancelled, "the change was withdrawn"))
    }
}

/// Runs `work`, which changes nothing until it has [begun](Errand::begin).
///
/// `work` must not wait for a job on the blocking threads: errands may have taken them all.
pub(crate) async fn errand<T: Send + 'static>(
    deadline: &mut Deadline,
    clock: &Clock,
    effect: Effect,
    what: &str,
    work: impl FnOnce(Errand<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    if deadline.is_blocking() && !deadline.remaining().is_zero() {
        return work(Errand { deadline, is_wanted: &|| true });
    }
    // Keys share lock files, so even a request that does not queue may wait briefly for one.
    let timeout = Some(deadline.remaining_for_io());
    let mut options = Options { timeout, cancel: None, blocking: true };
    let caller = FiresOnDrop(Arc::default());
    let gone = Arc::clone(&caller.0);
    options.cancel_on(async move { gone.after(Epoch::default()).await });
    let mut patience = options.start(clock);

    let (slot, reply) = reply();
    crate::rt::spawn_blocking(move || {
        if !slot.is_withdrawn() {
            let outcome = work(Errand { deadline: &mut patience, is_wanted: &|| slot.start() });
            slot.finish(outcome, &mut Wakes::default());
        }
    });
    reply.outcome(deadline, effect, what).await
}

struct FiresOnDrop(Arc<Signal>);

impl Drop for FiresOnDrop {
    fn drop(&mut self) {
        self.0.fire(&mut Wakes::default());
    }
}
