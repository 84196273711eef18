//! The link between a caller and a job that another thread runs for it.
//!
//! [`reply`] makes its two ends: a [`ReplySender`] for the worker and a [`ReplyReceiver`] for the caller.
//!
//! | JobState | The worker | A caller that times out or is cancelled |
//! |---|---|---|
//! | `Queued` | has changed nothing | withdraws the job, which then never starts |
//! | `Running` | is past the point of no return | of a write waits for [`GRACE`], then gets `outcome_unknown` |
//! | `Done` | has left the result | gets the result all the same |
//! | `Closed` | drops its result | has gone |

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::deadline::Deadline;
use crate::error::{Code, Error, Result};
use crate::rt::sync::{Mutex, Wakes};

/// How long past its deadline a write that has started is waited for. Most finish in that time,
/// and their caller learns the outcome.
const GRACE: Duration = Duration::from_millis(250);

/// What it means if a job runs and its caller never hears how it went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing: the job only reads, or its output undoes it when dropped.
    None,
    /// The job may have been applied.
    Write,
}

enum JobState<T> {
    Queued,
    Running,
    Done(Result<T>),
    /// The caller has its answer, or has stopped waiting for it.
    Closed,
}

struct ReplyState<T> {
    state: JobState<T>,
    waker: Option<Waker>,
}

/// The worker's end of a job.
pub(crate) struct ReplySender<T>(Arc<Mutex<ReplyState<T>>>);

/// The caller's end of a job. Dropping it withdraws a job that has not started.
pub(crate) struct ReplyReceiver<T>(Arc<Mutex<ReplyState<T>>>);

pub(crate) fn reply<T>() -> (ReplySender<T>, ReplyReceiver<T>) {
    let shared = Arc::new(Mutex::new(ReplyState { state: JobState::Queued, waker: None }));
    (ReplySender(Arc::clone(&shared)), ReplyReceiver(shared))
}

impl<T> ReplySender<T> {
    pub(crate) fn is_withdrawn(&self) -> bool {
        matches!(self.0.lock().state, JobState::Closed)
    }

    /// Tells whether the caller has gone, to a thread that does not have the job.
    pub(crate) fn watch(&self) -> impl Fn() -> bool + use<T> {
        let slot = Self(Arc::clone(&self.0));
        move || slot.is_withdrawn()
    }

    /// Passes the point of no return, unless the job has been withdrawn.
    #[must_use]
    pub(crate) fn start(&self) -> bool {
        let mut shared = self.0.lock();
        let wanted = matches!(shared.state, JobState::Queued);
        if wanted {
            shared.state = JobState::Running;
        }
        wanted
    }

    /// Gives [`start`](Self::start) to code that does not know the type of the result.
    pub(super) fn starter(&self) -> impl Fn() -> bool + use<T> {
        let slot = Self(Arc::clone(&self.0));
        move || slot.start()
    }

    /// Hands the result over, or drops it if the caller has gone. Call it with no lock held.
    pub(crate) fn finish(self, result: Result<T>, wakes: &mut Wakes) {
        let mut shared = self.0.lock();
        if !matches!(shared.state, JobState::Closed) {
            shared.state = JobState::Done(result);
            wakes.extend(shared.waker.take());
        }
    }

    /// Finishes a job that was part of a transaction, and has an `output` if it got to run.
    pub(crate) fn conclude(
        self,
        output: Option<Result<T>>,
        commit: Result<(), &Error>,
        wakes: &mut Wakes,
    ) {
        match (commit, output) {
            (Ok(()), Some(output)) => self.finish(output, wakes),
            // Only a withdrawn job is left out of a transaction that commits.
            (Ok(()), None) => {}
            (Err(error), output) => {
                // Whatever undoes the job is set going before the caller can make another request.
                drop(output);
                self.finish(Err(error.duplicate()), wakes);
            }
        }
    }
}

impl<T> ReplyReceiver<T> {
    /// Waits for the result. `what` names the worker, such as "the database".
    pub(crate) async fn outcome(
        self,
        deadline: &mut Deadline,
        effect: Effect,
        what: &str,
    ) -> Result<T> {
        let interrupt = match deadline.race_io(poll_fn(|cx| self.poll(cx))).await {
            Ok(result) => return result,
            Err(interrupt) => interrupt,
        };
        if effect == Effect::None || self.withdraw() {
            return Err(interrupt.waiting_for(what));
        }
        deadline.linger(GRACE, poll_fn(|cx| self.poll(cx))).await.unwrap_or_else(|| {
            let message = format!("stopped waiting for {what}, which has started and may finish");
            Err(Error::new(Code::OutcomeUnknown, message))
        })
    }

    fn withdraw(&self) -> bool {
        let mut shared = self.0.lock();
        let queued = matches!(shared.state, JobState::Queued);
        if queued {
            shared.state = JobState::Closed;
        }
        queued
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let mut waker = Some(cx.waker().clone());
        let mut shared = self.0.lock();
        match mem::replace(&mut shared.state, JobState::Closed) {
            JobState::Done(result) => return Poll::Ready(result),
            state => shared.state = state,
        }
        mem::swap(&mut shared.waker, &mut waker);
        Poll::Pending
    }
}

impl<T> Drop for ReplyReceiver<T> {
    fn drop(&mut self) {
        let closed = ReplyState { state: JobState::Closed, waker: None };
        // Bound to a name so that an unread result is dropped after the lock is released.
        let _unread = mem::replace(&mut *self.0.lock(), closed);
    }
}
