//! A cap on the calls that have files open, so that any number of calls fit in few descriptors.
//!
//! A process on macOS may open only 256 files by default. A call therefore takes a slot before it
//! opens anything, and until then it waits in turn with nothing open.
//!
//! # Invariants
//!
//! - The slots belong to the process, as its descriptors do. One *place* (a root, a document or a
//!   cache) can take only some of them, so a place that is stalled leaves room for the others.
//! - Look-ups have slots of their own and wait for no lock in them, so no writer delays a read.
//! - A call waits for a lease before it takes a slot, and never holds two slots.
//! - A slot that leaves its blocking task is a [`LapsingSlot`]. So neither a future that is no longer
//!   polled nor a closure that makes calls of its own keeps one for long.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use super::in_use::retry_read;
use super::lock::ExpiringLock;
use crate::error::Result;
use crate::rt::wait_queue::{Caps, OwnerName};
use crate::rt::{
    Clock, Deadline, Effect, FairSemaphore, RESPONSE_TIME, SemaphorePermit, TaskContext, TimeLimit,
    run_task,
};

const WHAT: &str = "other calls to finish with their files";

static LOOK_UPS: Slots = LazyLock::new(|| slots(16, 8));
static CHANGES: Slots = LazyLock::new(|| slots(36, 12));
static DOCUMENTS: Slots = LazyLock::new(|| slots(24, 1));

type Slots = LazyLock<Arc<FairSemaphore>>;

fn slots(total: usize, per_owner: usize) -> Arc<FairSemaphore> {
    FairSemaphore::with_caps(Caps { per_owner, ..Caps::total(total) }, Clock::system(), WHAT)
}

fn owner(place: &Path) -> OwnerName {
    OwnerName::new(&place.to_string_lossy())
}

/// Waiting for a slot counts as I/O, so a request whose timeout is zero waits too.
async fn take(
    slots: &Slots,
    place: &OwnerName,
    deadline: &mut Deadline,
) -> Result<SemaphorePermit> {
    deadline.race_io(slots.acquire_as(place)).await.map_err(|why| why.waiting_for(WHAT))?
}

/// Runs `work`, which only reads and keeps nothing open, as a blocking task in a slot.
pub(crate) async fn look_up<T: Send + 'static>(
    place: &Path,
    deadline: &mut Deadline,
    what: &str,
    work: impl Fn(&TimeLimit) -> Result<T> + Send + 'static,
) -> Result<T> {
    let place = owner(place);
    run_task(deadline, Effect::None, what, async move |mut task: TaskContext| {
        let _slot = take(&LOOK_UPS, &place, &mut task.deadline).await?;
        let limit = task.deadline.time_limit();
        retry_read(&limit, || work(&limit))
    })
    .await
}

/// Waits for a slot in which to change one of the files in the folder `place`.
pub(crate) async fn change_slot(place: &Path, deadline: &mut Deadline) -> Result<SemaphorePermit> {
    take(&CHANGES, &owner(place), deadline).await
}

/// Waits, with no deadline, for the one slot in which to change the file at `path`.
pub(crate) async fn document_slot(path: &Path) -> Result<SemaphorePermit> {
    DOCUMENTS.acquire_as(&owner(path)).await
}

/// A slot that goes to the next call after a second, though its holder's files may still be open.
pub(crate) type LapsingSlot = ExpiringLock<SemaphorePermit>;

pub(crate) fn lapsing(slot: SemaphorePermit) -> Result<LapsingSlot> {
    let clock = Clock::system();
    ExpiringLock::new(slot, &clock, clock.now() + RESPONSE_TIME)
}
