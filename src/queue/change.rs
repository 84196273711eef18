//! The transactions that change a job which exists.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::RawQueue;
use super::report::JobState;
use super::state::{self, Gate, StoredJob, rank_of};
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::{Handle, ReservationId};
use crate::report::{Fence, Loss};
use crate::request::{Options, Parent, RequestFuture, Step as _, request};
use crate::rt::Time;
use crate::store::{Outcome, Record, Transaction, TransactionCall, WriteOptions, write_setters};

/// A reason is cut after this many characters. Refusing a long one would leave its job running.
const REASON_CHARS: usize = 4096;
const CANCELLED: &str = "the job has been cancelled";

/// Who has a job.
#[derive(Clone)]
pub(super) enum Holder {
    Lease { id: String, fence: Fence, handle: Handle },
    Reservation(ReservationId),
}

/// What the holder of a job does with it.
#[derive(Clone)]
pub(super) enum Step {
    Complete(Box<RawValue>),
    Fail(String),
    Progress(Box<RawValue>),
    GiveBack,
    Suspend,
}

impl Holder {
    fn handle(&self) -> Handle {
        match self {
            Self::Lease { handle, .. } => *handle,
            Self::Reservation(id) => id.handle(),
        }
    }
}

impl Step {
    pub(super) fn complete<R: Serialize + DeserializeOwned>(result: &R) -> Result<Self> {
        state::encode(result).map(Self::Complete)
    }

    pub(super) fn fail(reason: &str) -> Result<Self> {
        Ok(Self::Fail(reason.chars().take(REASON_CHARS).collect()))
    }

    pub(super) fn progress(note: &impl Serialize) -> Result<Self> {
        state::encode_note(note).map(Self::Progress)
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Complete(_) => "complete",
            Self::Fail(_) => "fail",
            Self::Progress(_) => "progress",
            Self::GiveBack => "give back",
            Self::Suspend => "suspend",
        }
    }
}

/// A request by the holder of a job to complete it, fail it, give it back or note its progress.
///
/// Each of the first three also ends the job's lease or reservation.
///
/// # Errors
///
/// `lease_lost` if the job is no longer the caller's, as after it has been cancelled.
///
/// # Cancel safety
///
/// As for a single [`Write`](crate::store::Write): it is withdrawn, or it lands whole.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<u32, u32>("squares");
/// queue.push(&12).wait()?;
/// let work = queue.reserve().owner("agent-7").wait()?;
///
/// // The reply to the first call is lost, so the agent makes it again.
/// for _ in 0..2 {
///     queue.complete(work.reservation.id(), &144).retry_key("call-2").wait()?;
/// }
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct JobChange {
    queue: RawQueue,
    holder: Holder,
    step: Result<Step>,
    write_options: WriteOptions,
    options: Options,
}

write_setters!(impl[] JobChange => 'static, ());
request!(impl[] JobChange => 'static, ());

impl JobChange {
    pub(super) fn new(queue: &RawQueue, holder: Holder, step: Result<Step>) -> Self {
        let (write_options, options) = Default::default();
        Self { queue: queue.clone(), holder, step, write_options, options }
    }

    /// Makes the request safe to repeat. For 15 minutes after it succeeds, the same call by the same
    /// holder succeeds again and changes nothing. An empty key counts as none.
    pub fn retry_key(mut self, key: impl crate::request::OptionalText) -> Self {
        self.write_options.set_retry_key(key);
        self
    }

    /// Makes this a part of a transaction, which then commits only while the job is the caller's. The
    /// transaction's timeout and retry key take the place of this request's.
    pub fn inside(self, transaction: &Transaction) -> TransactionCall<'_, ()> {
        TransactionCall::new(async move {
            let Self { queue, holder, step, write_options, .. } = self;
            transaction.add_grants(write_options.under);
            let step = step?;
            let ends_grant = !matches!(step, Step::Progress(_));
            queue.apply(transaction, &holder, step).await?;
            if ends_grant {
                transaction.end_grant_afterwards(holder.handle());
            }
            Ok(())
        })
    }

    fn start(self) -> RequestFuture<'static, ()> {
        self.run().value()
    }

    fn run(self) -> RequestFuture<'static, Outcome<()>> {
        let Self { queue, holder, step, write_options, options } = self;
        let parent = Parent::start(options, queue.clock());
        RequestFuture::new(async move {
            let step = step?;
            let grant = match &holder {
                Holder::Lease { fence, .. } => fence.to_string(),
                Holder::Reservation(id) => id.to_string(),
            };
            let apply = queue.db.transact(async |tx| queue.apply(&tx, &holder, step.clone()).await);
            let apply = apply.for_call(&[step.name(), queue.jobs.name(), &grant], write_options);
            let outcome = apply.with_outcome().within(&parent).await?;
            match (step, holder) {
                (Step::Progress(_), _) => {}
                // Nobody wants the key of a job that is done.
                (Step::Complete(_), Holder::Lease { handle, .. }) => {
                    queue.locks.discard_lazily(handle)
                }
                (_, holder) => queue.locks.discard(holder.handle()),
            }
            Ok(outcome)
        })
    }
}

impl RawQueue {
    async fn apply(&self, tx: &Transaction, holder: &Holder, step: Step) -> Result<()> {
        let parent = tx.parent().await;
        self.prepare(&parent).await?;
        tx.add_grants([holder.handle()]);
        let held = match holder {
            Holder::Lease { id, fence, .. } => match tx.get(&self.jobs, id).await? {
                Some(job) if job.value.is_held_by(*fence) => job,
                Some(job) if job.value.state == JobState::Cancelled => {
                    return Err(lost(CANCELLED, Loss::Revoked { reason: CANCELLED.into() }));
                }
                _ => return Err(lost("the job has been given up", Loss::Released)),
            },
            Holder::Reservation(id) => self.held_by(tx, *id, &parent).await?,
        };
        self.change(tx, held, |job, now| match step {
            Step::Complete(result) => job.complete(result, now),
            Step::Fail(reason) => job.fail(reason, now),
            Step::Progress(note) => job.progress = Some(note),
            Step::GiveBack => job.give_back(now),
            Step::Suspend => job.suspend(now),
        })
        .await
    }

    pub(super) async fn held_by(
        &self,
        tx: &Transaction,
        reservation: ReservationId,
        parent: &Parent,
    ) -> Result<Record<StoredJob>> {
        let fence = self.locks.fence_of(reservation.handle()).within(parent).await?;
        let holding = (JobState::Running, Gate::Open, rank_of(fence.get()));
        let none = || lost("the reservation holds no job of this queue", Loss::Unknown);
        tx.find(&self.by_state, holding).await?.pop().ok_or_else(none)
    }

    /// Changes a job that the transaction has read, and has all the jobs after it follow.
    pub(super) async fn change(
        &self,
        tx: &Transaction,
        Record { id, value: mut job, .. }: Record<StoredJob>,
        change: impl FnOnce(&mut StoredJob, Time),
    ) -> Result<()> {
        let (now, before) = (tx.moment(&self.jobs).await?.now, job.standing());
        change(&mut job, now);
        self.save(tx, &id, &job)?;
        let news_of = |id: &String, before, job: &StoredJob| {
            (job.has_dependents && job.standing() != before)
                .then(|| (id.clone(), job.order, job.standing()))
        };
        let (mut news, mut dependents) =
            (VecDeque::from_iter(news_of(&id, before, &job)), BTreeMap::new());
        while let Some((dependency, order, standing)) = news.pop_front() {
            for Record { id, value: stored, .. } in
                tx.find(&self.by_dependency, &dependency).await?
            {
                // An older job came after another with that id, which has been cancelled and purged.
                if stored.order > order {
                    let job = dependents.entry(id.clone()).or_insert(stored);
                    let before = job.standing();
                    job.hear(&dependency, standing, now);
                    news.extend(news_of(&id, before, job));
                }
            }
        }
        dependents.iter().try_for_each(|(id, job)| self.save(tx, id, job))
    }

    pub(super) fn save(&self, tx: &Transaction, id: &str, job: &StoredJob) -> Result<()> {
        tx.put_until(&self.jobs, id, job, job.expires_at())
    }

    pub(super) async fn cancel(&self, id: &str, parent: &Parent) -> Result<()> {
        let cancel = self.db.transact(async |tx| {
            let job = tx.get(&self.jobs, id).await?.ok_or_else(|| self.no_such_job(id))?;
            let fence = job.value.fence;
            match job.value.state {
                JobState::Done => return Err(wrong_state(id, "cancelled", JobState::Done)),
                JobState::Cancelled => {}
                _ => self.change(&tx, job, StoredJob::cancel).await?,
            }
            Ok(fence)
        });
        let Some(fence) = cancel.within(parent).await? else { return Ok(()) };
        match self.locks.revoke(fence, CANCELLED).within(parent).await {
            Err(error) if error.code() != Code::NotFound => {
                let context = "the job has been cancelled, but its worker may not know yet";
                Err(Error::caused(Code::OutcomeUnknown, context, error)
                    .with_next_step("Cancel it again."))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn retry(&self, id: &str, parent: &Parent) -> Result<()> {
        self.current(id, parent).await?;
        let retry = self.db.transact(async |tx| {
            let job = tx.get(&self.jobs, id).await?.ok_or_else(|| self.no_such_job(id))?;
            match job.value.state {
                JobState::Failed | JobState::Cancelled => {
                    self.change(&tx, job, StoredJob::retry).await
                }
                state => Err(wrong_state(id, "retried", state)),
            }
        });
        retry.within(parent).await
    }
}

fn lost(message: &str, loss: Loss) -> Error {
    Error::new(Code::LeaseLost, message)
        .with_next_step("Stop working on it, and take another job.")
        .with(|report| report.loss = Some(loss))
}

fn wrong_state(id: &str, verb: &str, state: JobState) -> Error {
    Error::new(
        Code::Conflict,
        format!("the job {} cannot be {verb}, since it is {state}", Quoted(id)),
    )
    .with_next_step("Read the job to see how it stands.")
}
