//! Adding a job.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::value::RawValue;

use super::RawQueue;
use super::state::{Standing, StoredJob};
use crate::bounds::{DEPENDENCIES, DEPENDENCY_BYTES};
use crate::error::{Code, Error, Quoted, Result};
use crate::request::{OptionalText, Options, Parent, RequestFuture, Step, label, request};
use crate::rt::Time;
use crate::secret::Secret;
use crate::store::{Outcome, Transaction, TransactionCall, WriteOptions, write_setters};

/// A request to add a job to a [`Queue`](super::Queue). It gives the job's id.
///
/// # Errors
///
/// `already_exists` if the queue has a job with the id, also a finished one that is still kept.
/// `not_found` if it is to come after a job that the queue does not have, so no cycle can form.
///
/// # Cancel safety
///
/// As for a single [`Write`](crate::store::Write): it is withdrawn, or it lands whole.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// let (orders, emails) = (db.collection::<u32>("orders"), db.queue::<String, ()>("emails"));
///
/// // There is never an order without its email, nor an email without its order.
/// let order = db.transact_blocking(|tx| {
///     tx.insert(&orders, "o1", &3)?;
///     emails.push(&"Thank you for o1".into()).priority(5).inside(tx).wait()
/// });
/// assert_eq!(order.wait()?, emails.take().wait()?.id());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Push {
    queue: RawQueue,
    /// The first input that was refused takes its place.
    job: Result<NewJob>,
    write_options: WriteOptions,
    options: Options,
}

struct NewJob {
    payload: Box<RawValue>,
    id: Option<Box<str>>,
    priority: i32,
    delay: Duration,
    deadline: Option<Time>,
    after: BTreeSet<String>,
}

write_setters!(impl[] Push => 'static, String);
request!(impl[] Push => 'static, String);

impl Push {
    pub(super) fn new(queue: &RawQueue, payload: Result<Box<RawValue>>) -> Self {
        let job = queue.check_name().and(payload).map(|payload| NewJob {
            payload,
            id: None,
            priority: 0,
            delay: Duration::ZERO,
            deadline: None,
            after: BTreeSet::new(),
        });
        let (write_options, options) = Default::default();
        Self { queue: queue.clone(), job, write_options, options }
    }

    /// Sets the job's id. By default it has 128 random bits.
    pub fn id(self, id: impl OptionalText) -> Self {
        self.set(|job| label("an id", id).map(|id| job.id = id.or(job.id.take())))
    }

    /// Sets the priority: 0 by default. Of the jobs that are ready, the highest goes first.
    pub fn priority(mut self, priority: impl Into<Option<i32>>) -> Self {
        self.job
            .iter_mut()
            .zip(priority.into())
            .for_each(|(job, priority)| job.priority = priority);
        self
    }

    /// Keeps the job from being taken until this long after the push, by the database's clock.
    pub fn delay(mut self, delay: impl Into<Option<Duration>>) -> Self {
        self.job.iter_mut().zip(delay.into()).for_each(|(job, delay)| job.delay = delay);
        self
    }

    /// Has the job expire at this time of the database's, whatever its state. No job may come after
    /// it, since that would not hear of its end.
    pub(crate) fn deadline(mut self, deadline: Time) -> Self {
        self.job.iter_mut().for_each(|job| job.deadline = Some(deadline));
        self
    }

    /// Keeps the job from being taken until these jobs of the same queue are done.
    pub fn after(self, ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.set(|job| {
            for (before, id) in ids.into_iter().enumerate() {
                job.after.insert(id.as_ref().to_owned());
                DEPENDENCIES.check("a job", job.after.len().max(before + 1))?;
            }
            DEPENDENCY_BYTES
                .check("the list of jobs to come after", job.after.iter().map(String::len).sum())
        })
    }

    /// Makes the push safe to repeat. For 15 minutes after it succeeds, a push to the same queue with
    /// the same key and id, if it has one, gives the first job's id and adds nothing.
    ///
    /// An empty key counts as none.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self {
        self.write_options.set_retry_key(key);
        self
    }

    /// Makes this a part of a transaction, whose timeout and retry key take the place of its own.
    pub fn inside(self, transaction: &Transaction) -> TransactionCall<'_, String> {
        TransactionCall::new(async move {
            transaction.add_grants(self.write_options.under);
            let job = self.job?;
            // A handle that is read-only could not list a queue without its indexes.
            self.queue.prepare(&transaction.parent().await).await?;
            self.queue.add(transaction, &job).await
        })
    }

    fn set(mut self, set: impl FnOnce(&mut NewJob) -> Result<()>) -> Self {
        self.job = self.job.and_then(|mut job| set(&mut job).map(|()| job));
        self
    }

    fn start(self) -> RequestFuture<'static, String> {
        self.run().value()
    }

    fn run(self) -> RequestFuture<'static, Outcome<String>> {
        let Self { queue, job, write_options, options } = self;
        let parent = Parent::start(options, queue.clock());
        RequestFuture::new(async move {
            let job = job?;
            queue.prepare(&parent).await?;
            let id = job.id.as_deref().unwrap_or_default();
            let push = queue.db.transact(async |tx| queue.add(&tx, &job).await);
            let push = push.for_call(&["push", queue.jobs.name(), id], write_options);
            push.with_outcome().within(&parent).await.map_err(|error| match error.code() {
                Code::AlreadyExists => {
                    let message = format!(
                        "the queue {} already has a job {}",
                        Quoted(&queue.name),
                        Quoted(id)
                    );
                    Error::new(Code::AlreadyExists, message).with_next_step("Choose another id.")
                }
                _ => error,
            })
        })
    }
}

impl RawQueue {
    async fn add(&self, tx: &Transaction, new: &NewJob) -> Result<String> {
        let dependencies = tx.get_many(&self.jobs, &new.after).await?;
        let moment = tx.moment(&self.jobs).await?;
        let mut job =
            StoredJob::new(new.payload.clone(), self.policy, (moment.version, moment.writes));
        (job.priority, job.ready_at) = (new.priority, moment.now + new.delay);
        job.deadline = new.deadline;
        for (id, dependency) in new.after.iter().zip(dependencies) {
            let mut dependency = dependency.ok_or_else(|| self.no_such_job(id))?.value;
            job.hear(id, dependency.standing(), moment.now);
            if dependency.standing() != Standing::Done && !dependency.has_dependents {
                dependency.has_dependents = true;
                self.save(tx, id, &dependency)?;
            }
        }
        job.wait(moment.now);
        let id = new
            .id
            .as_deref()
            .map_or_else(|| Secret::random().map(Secret::expose), |id| Ok(id.into()))?;
        tx.insert(&self.jobs, &id, &job)?;
        // An insert cannot say when its record expires.
        if job.expires_at().is_some() {
            self.save(tx, &id, &job)?;
        }
        Ok(id)
    }
}
