//! A job in the hands of its worker.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::RawQueue;
use super::change::{Holder, JobChange, Step};
use super::state::StoredJob;
use crate::error::Result;
use crate::json;
use crate::lock::{Handle, Lease, LockManager, Proof, Reservation, Under};
use crate::report::{Fence, Loss};
use crate::request::Request;

/// A job that has been [taken](super::Queue::take), and the lease on it. Clones share that lease.
///
/// Pass it to [`under`](crate::store::Write::under) for a write that is made only while the job is this
/// worker's. If the last clone is dropped while it still is, the job is ready again and has used up an
/// attempt.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<u32, u32>("sums");
/// queue.push(&4).wait()?;
///
/// let job = queue.take().wait()?;
/// job.progress(&"halfway").wait()?;
/// drop(job);
///
/// let job = queue.take().wait()?;
/// assert_eq!((job.attempt(), job.last_progress::<String>()?.unwrap()), (2, "halfway".into()));
/// job.complete(&(1..=*job.payload()).sum()).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a job is ready again as soon as it is dropped"]
pub struct Job<J, R = ()> {
    held: Arc<HeldJob<J>>,
    results: PhantomData<fn(R)>,
}

struct HeldJob<J> {
    queue: RawQueue,
    id: String,
    attempt: u32,
    progress: Option<Box<RawValue>>,
    payload: J,
    lease: Lease,
}

impl<J, R> Job<J, R> {
    pub(super) fn new(
        queue: RawQueue,
        id: String,
        stored: StoredJob,
        payload: J,
        lease: Lease,
    ) -> Self {
        let StoredJob { attempts: attempt, progress, .. } = stored;
        let held = Arc::new(HeldJob { queue, id, attempt, progress, payload, lease });
        Self { held, results: PhantomData }
    }

    /// The job's id.
    pub fn id(&self) -> &str {
        &self.held.id
    }

    /// What was pushed.
    pub fn payload(&self) -> &J {
        &self.held.payload
    }

    /// Which attempt at the job this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.held.attempt
    }

    /// The number of this attempt's lease, which is higher than that of every earlier attempt.
    pub fn fence(&self) -> Fence {
        self.held.lease.fence()
    }

    /// The last [`progress`](Self::progress) that an earlier attempt noted, to go on from.
    ///
    /// # Errors
    ///
    /// `type_mismatch` if it is not a `P`.
    pub fn last_progress<P: DeserializeOwned>(&self) -> Result<Option<P>> {
        self.held
            .progress
            .as_ref()
            .map(|note| json::decode_as(note.get(), "the job's progress"))
            .transpose()
    }

    /// Notes how far the job has got, for whoever [asks](super::Queue::get) and for the next attempt.
    pub fn progress(&self, note: &impl Serialize) -> JobChange {
        self.change(Step::progress(note))
    }

    /// Stores the job's result, and lets the jobs that come after it go ahead.
    pub fn complete(&self, result: &R) -> JobChange
    where
        R: Serialize + DeserializeOwned,
    {
        self.change(Step::complete(result))
    }

    /// Ends this attempt. The job is tried again after its backoff, if it has an attempt left.
    pub fn fail(&self, reason: impl AsRef<str>) -> JobChange {
        self.change(Step::fail(reason.as_ref()))
    }

    /// Makes the job ready for another worker at once. Unlike dropping it, this uses up no attempt.
    pub fn give_back(&self) -> JobChange {
        self.change(Ok(Step::GiveBack))
    }

    /// Waits until the job is no longer this worker's, because it has been cancelled or for any other
    /// reason, as [`Lease::lost`] does. Race long work against it.
    pub fn lost(&self) -> Request<Loss> {
        self.held.lease.lost()
    }

    /// Gives the job up until it is [resumed](super::Queue::resume), without using up an attempt.
    pub(crate) fn suspend(&self) -> JobChange {
        self.change(Ok(Step::Suspend))
    }

    /// Ends the lease when the result is dropped, even if clones of the job live on.
    pub(super) fn release_on_drop(&self) -> impl Send + Sync + use<J, R> {
        struct Release(LockManager, Handle);
        impl Drop for Release {
            fn drop(&mut self) {
                self.0.discard(self.1);
            }
        }
        Release(self.held.queue.locks.clone(), self.held.lease.handle())
    }

    fn change(&self, step: Result<Step>) -> JobChange {
        let HeldJob { queue, id, lease, .. } = &*self.held;
        let holder = Holder::Lease { id: id.clone(), fence: lease.fence(), handle: lease.handle() };
        JobChange::new(queue, holder, step)
    }
}

impl<J, R> Under for &Job<J, R> {
    fn proof(self) -> Proof {
        self.held.lease.proof()
    }
}

impl<J, R> Clone for Job<J, R> {
    fn clone(&self) -> Self {
        Self { held: Arc::clone(&self.held), results: PhantomData }
    }
}

impl<J, R> fmt::Debug for Job<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// A job that has been [reserved](super::Queue::reserve), as plain data to send to its worker.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<String, ()>("reviews");
/// queue.push(&"Review the parser".into()).wait()?;
///
/// let work = queue.reserve().owner("agent-7").wait()?;
/// queue.give_back(work.reservation.id()).wait()?;
/// assert_eq!(queue.reserve().owner("agent-8").wait()?.id, work.id);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A job that is held across calls."))]
#[must_use = "a reserved job is held until it is completed, or its reservation ends"]
#[non_exhaustive]
pub struct ReservedJob<J> {
    /// The job's id.
    pub id: String,
    /// What was pushed.
    pub payload: J,
    /// Which attempt at the job this is, from 1.
    pub attempt: u32,
    /// What holds the job.
    pub reservation: Reservation,
}
