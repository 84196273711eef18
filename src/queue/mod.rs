//! A durable work queue, in which holding a job is holding a lease.
//!
//! A [`Queue`] comes from [`Database::queue`](crate::Database::queue). Any process can push jobs, take
//! them and wait for their outcomes.
//!
//! ```
//! use leasehold::Database;
//! use leasehold::queue::JobOutcome;
//!
//! let db = Database::memory();
//! let (crawls, pages) = (db.queue::<String, usize>("crawl"), db.collection::<String>("pages"));
//! crawls.push(&"https://example.com".into()).id("site-1").wait()?;
//!
//! let job = crawls.take().owner("worker-2").wait()?;
//! let page = format!("the contents of {}", job.payload());
//! let store_and_complete = db.transact_blocking(|tx| {
//!     tx.put(&pages, job.payload(), &page)?;
//!     job.complete(&page.len()).inside(tx).wait()
//! });
//! store_and_complete.wait()?;
//!
//! assert_eq!(crawls.outcome("site-1").wait()?, JobOutcome::Done(35));
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # Which job is next
//!
//! A job is ready when its delay has passed and all the jobs that it comes after are done. The highest
//! priority goes first, and then the oldest.
//!
//! # How often a job runs
//!
//! One worker has a job at a time. One that has lost it can neither complete it, fail it nor write
//! under it. So **writes that commit together with the completion are made exactly once**, as above.
//! Anything else that a worker does, such as sending an email, happens at least once.
//!
//! | The worker | The job |
//! |---|---|
//! | completes it | is done, and is kept for seven days |
//! | [gives it back](Job::give_back) | is ready again at once |
//! | fails it | is ready again after a second, and after twice as long each further time |
//! | drops it, releases its reservation, or dies | is ready again within a second, or 10 s after a death behind a PostgreSQL pooler |
//! | is frozen, or lets a reservation run out | is ready again at the TTL |
//!
//! Each of the last three uses up one of the job's five attempts. After the last it stays failed, until
//! it is [retried](Queue::retry) or [cancelled](Queue::cancel) by hand. The jobs that come after a
//! failed or cancelled one are blocked meanwhile, and say by which.
//!
//! # Limits
//!
//! A queue's name has at most 256 bytes. A job can come after 1,024 others, whose ids have 256 KiB in
//! all. Its payload, its progress and its result have at most 4 MiB each. Every step rewrites them, so
//! keep large data elsewhere. When a job fails or is cancelled, one transaction blocks all those after
//! it. That takes a read for each of them, so it is slow for a very long chain.

// `state` has a job's record and the rules of its life. `change` and `push` apply them in transactions,
// `recovery` finds the jobs whose workers are gone, and `dispatch` finds a job for each who asks.

mod change;
mod dispatch;
mod job;
mod push;
mod recovery;
mod report;
mod state;
mod take;
mod work;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::change::JobChange;
use self::change::{Holder, Step as ChangeStep};
use self::dispatch::Dispatcher;
pub use self::job::{Job, ReservedJob};
pub use self::push::Push;
pub use self::report::{JobInfo, JobOutcome, JobPage, JobState, ListJobs, QueueStats};
use self::state::{RetryPolicy, StoredJob};
pub use self::take::{ReserveJob, Take};
pub use self::work::Work;
use crate::bounds::check_name;
use crate::database::{CollectionInfo, Database};
use crate::error::{Code, Error, Quoted, Result};
use crate::key::Key;
use crate::lock::{LockManager, ReservationId};
use crate::request::{Parent, Request, Step};
use crate::rt::Clock;
use crate::store::{Collection, Index, Transaction};

/// What the names of a queue's collection and of its lock keys start with. The number is the format.
const PREFIX: &str = "leasehold-queue-1";

/// Jobs of type `J`, whose results are of type `R`. Clones are handles to the same queue.
///
/// The [module's page](self) says what it promises. Let the workers of one process share clones of one
/// handle, since those take turns at looking for jobs.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<String, ()>("build");
/// queue.push(&"compile".into()).id("compile").wait()?;
/// queue.push(&"test".into()).after(["compile"]).priority(9).wait()?;
///
/// let job = queue.take().wait()?;
/// assert_eq!(job.payload(), "compile");
/// job.complete(&()).wait()?;
/// assert_eq!(queue.take().wait()?.payload(), "test");
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Queue<J, R = ()> {
    raw: RawQueue,
    types: PhantomData<fn(J, R) -> J>,
}

/// A queue without its types.
#[derive(Clone)]
struct RawQueue {
    shared: Arc<QueueParts>,
    policy: RetryPolicy,
}

struct QueueParts {
    name: Box<str>,
    db: Database,
    locks: LockManager,
    jobs: Collection<StoredJob>,
    /// By state, and within that in the order in which jobs are taken.
    by_state: Index<StoredJob>,
    /// By each job that it still waits for.
    by_dependency: Index<StoredJob>,
    dispatcher: Dispatcher,
}

impl Database {
    /// A handle to the work [`Queue`] of this name, which is empty until a job is first pushed.
    pub fn queue<J, R>(&self, name: impl AsRef<str>) -> Queue<J, R> {
        let (name, locks) = (name.as_ref(), self.locks());
        let jobs = self.collection(format!("{PREFIX}/{name}"));
        let shared = Arc::new(QueueParts {
            name: name.into(),
            db: self.clone(),
            by_state: jobs.own_index("by_state", state::BY_STATE),
            by_dependency: jobs.own_index("by_dependency", state::BY_DEPENDENCY),
            dispatcher: Dispatcher::new(locks.clock()),
            jobs,
            locks,
        });
        Queue { raw: RawQueue { shared, policy: RetryPolicy::default() }, types: PhantomData }
    }
}

impl Database {
    /// Lists the names of the queues that have been used, in order.
    pub fn queues(&self) -> Request<Vec<String>> {
        let collections = self.collections();
        Request::with_steps(self.clock(), async move |parent| {
            let name = |it: &CollectionInfo| {
                Some(it.name.strip_prefix(PREFIX)?.strip_prefix('/')?.to_owned())
            };
            Ok(collections.within(&parent).await?.iter().filter_map(name).collect())
        })
    }
}

impl<J, R> Queue<J, R> {
    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.raw.name
    }

    /// Sets how often a job that is pushed through this handle may be taken: 5 by default, and at least
    /// once.
    #[must_use]
    pub fn attempts(mut self, attempts: impl Into<Option<u32>>) -> Self {
        self.raw.policy.attempts = attempts.into().unwrap_or(self.raw.policy.attempts).max(1);
        self
    }

    /// Sets how long a job that is pushed through this handle waits after its first failure: 1 s by
    /// default. That doubles with each further failure, up to 512 times as long.
    #[must_use]
    pub fn backoff(mut self, first: impl Into<Option<Duration>>) -> Self {
        self.raw.policy.backoff = first.into().unwrap_or(self.raw.policy.backoff);
        self
    }

    /// Sets how long a job that is pushed through this handle is kept once it is done or cancelled:
    /// seven days by default. After that its id is unknown, and can be pushed again.
    #[must_use]
    pub fn keep_finished(mut self, span: impl Into<Option<Duration>>) -> Self {
        self.raw.policy.keep = span.into().unwrap_or(self.raw.policy.keep);
        self
    }

    /// Fails a job that was [reserved](Self::reserve), as [`Job::fail`] does.
    pub fn fail(&self, reservation: ReservationId, reason: impl AsRef<str>) -> JobChange {
        JobChange::new(
            &self.raw,
            Holder::Reservation(reservation),
            ChangeStep::fail(reason.as_ref()),
        )
    }

    /// Gives back a job that was [reserved](Self::reserve), as [`Job::give_back`] does.
    pub fn give_back(&self, reservation: ReservationId) -> JobChange {
        JobChange::new(&self.raw, Holder::Reservation(reservation), Ok(ChangeStep::GiveBack))
    }

    /// Notes the progress of a job that was [reserved](Self::reserve), as [`Job::progress`] does.
    pub fn progress(&self, reservation: ReservationId, note: &impl Serialize) -> JobChange {
        JobChange::new(&self.raw, Holder::Reservation(reservation), ChangeStep::progress(note))
    }

    /// Cancels a job that is not done. If a worker has it, that loses it.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such job, and `conflict` if it is done.
    ///
    /// # Cancel safety
    ///
    /// The job may be cancelled while its worker can still write under it. Cancel it again to end that.
    pub fn cancel(&self, id: impl AsRef<str>) -> Request<()> {
        self.raw.request_on(id.as_ref(), async |queue, id, parent| queue.cancel(&id, &parent).await)
    }

    /// Gives a failed or cancelled job all its attempts again, and frees the jobs that it has blocked.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such job, and `conflict` if it is in another state.
    pub fn retry(&self, id: impl AsRef<str>) -> Request<()> {
        self.raw.request_on(id.as_ref(), async |queue, id, parent| queue.retry(&id, &parent).await)
    }

    /// Makes a job ready that has been [suspended](Job::suspend).
    pub(crate) async fn resume(&self, tx: &Transaction, id: &str) -> Result<()> {
        let job = tx.get(&self.raw.jobs, id).await?.ok_or_else(|| self.raw.no_such_job(id))?;
        self.raw.change(tx, job, StoredJob::resume).await
    }

    /// Counts the jobs in each state. The counts need not be of one instant.
    pub fn stats(&self) -> Request<QueueStats> {
        self.raw.request_on("", async |queue, _, parent| queue.stats(&parent).await)
    }
}

impl<J, R> Queue<J, R>
where
    J: Serialize + DeserializeOwned + Send + Sync + 'static,
    R: Serialize + DeserializeOwned + Send + 'static,
{
    /// Adds a job, and gives its id.
    pub fn push(&self, payload: &J) -> Push {
        Push::new(&self.raw, state::encode(payload))
    }

    /// Waits for the next job that is ready, and holds it until the [`Job`] is finished or dropped.
    pub fn take(&self) -> Take<J, R> {
        Take::new(&self.raw)
    }

    /// Like [`take`](Self::take), for a worker that comes back in a later call, as an agent does.
    ///
    /// The job is held by a reservation. With its id, any process can [renew](LockManager::renew) it,
    /// write under it, and [complete](Self::complete), [fail](Self::fail) or
    /// [give back](Self::give_back) the job.
    pub fn reserve(&self) -> ReserveJob<J> {
        ReserveJob::new(&self.raw)
    }

    /// Completes a job that was [reserved](Self::reserve), as [`Job::complete`] does.
    pub fn complete(&self, reservation: ReservationId, result: &R) -> JobChange {
        JobChange::new(&self.raw, Holder::Reservation(reservation), ChangeStep::complete(result))
    }

    /// Reads the job that a reservation holds, so that a server need not take an agent's word for it.
    ///
    /// # Errors
    ///
    /// `lease_lost` if the reservation has ended, or holds no job of this queue.
    ///
    /// # Examples
    ///
    /// It is read in the closure, so that a repeat gets the first result although the reservation has ended.
    ///
    /// ```
    /// let db = leasehold::Database::memory();
    /// let (reviews, verdicts) = (db.queue::<String, ()>("reviews"), db.collection("verdicts"));
    /// reviews.push(&"Review the parser".into()).id("r1").wait()?;
    /// let reservation = reviews.reserve().owner("agent-7").wait()?.reservation.id();
    ///
    /// let finish = db.transact_blocking(|tx| {
    ///     tx.put(&verdicts, reviews.held_by(reservation).wait()?.id, &true)?;
    ///     reviews.complete(reservation, &()).inside(tx).wait()
    /// });
    /// finish.retry_key("call-2").wait()?;
    /// assert!(verdicts.get("r1").wait()?.is_some());
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn held_by(&self, reservation: ReservationId) -> Request<JobInfo<J, R>> {
        self.raw.request_on("", async move |queue, _, parent| {
            let read = queue.db.transact(async |tx| queue.held_by(&tx, reservation, &parent).await);
            read.within(&parent).await.map(JobInfo::of)
        })
    }

    /// Runs `handler` on up to `at_once` jobs at a time, until it is told to stop.
    ///
    /// What the handler returns completes or fails the job, unless it has done that itself. A panic fails
    /// the job too. The handlers run within this one future, on any executor.
    pub fn work<'a, F>(
        &self,
        at_once: usize,
        handler: impl Fn(Job<J, R>) -> F + Send + Sync + 'a,
    ) -> Work<'a, J, R>
    where
        F: Future<Output = Result<R>> + Send + 'a,
    {
        Work::new(self.clone(), at_once, false, handler)
    }

    /// Like [`work`](Self::work), with a thread for each handler. Finish it with `.wait()`.
    pub fn work_blocking<'a>(
        &self,
        at_once: usize,
        handler: impl Fn(Job<J, R>) -> Result<R> + Send + Sync + 'a,
    ) -> Work<'a, J, R> {
        Work::new(self.clone(), at_once, true, move |job| std::future::ready(handler(job)))
    }

    /// Reads how a job stands.
    pub fn get(&self, id: impl AsRef<str>) -> Request<Option<JobInfo<J, R>>> {
        self.raw.request_on(id.as_ref(), async |queue, id, parent| {
            Ok(queue.current(&id, &parent).await?.map(JobInfo::of))
        })
    }

    /// Waits until a job is done, has failed for good, is cancelled or is blocked.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such job, and `timed_out` if it is still waiting or running.
    pub fn outcome(&self, id: impl AsRef<str>) -> Request<JobOutcome<R>> {
        self.raw
            .request_on(id.as_ref(), async |queue, id, parent| queue.outcome(&id, &parent).await)
    }

    /// Lists the jobs in one state, a page at a time. Those that are ready come in the order of taking.
    pub fn list(&self, state: JobState) -> ListJobs<J, R> {
        ListJobs::new(&self.raw, state)
    }
}

impl std::ops::Deref for RawQueue {
    type Target = QueueParts;

    fn deref(&self) -> &QueueParts {
        &self.shared
    }
}

impl RawQueue {
    fn clock(&self) -> &Clock {
        self.db.clock()
    }

    fn check_name(&self) -> Result<()> {
        check_name("a queue's name", &self.name)
    }

    /// Makes sure that the queue can be used. Only a process's first call reads anything.
    async fn prepare(&self, parent: &Parent) -> Result<()> {
        self.check_name()?;
        for index in [&self.by_state, &self.by_dependency] {
            if let Some(declaration) = index.undeclared() {
                declaration.within(parent).await.map_err(|error| match error.code() {
                    // Declaring an index writes only if the queue has never been used.
                    Code::InvalidInput if self.db.is_read_only() => Error::new(
                        Code::NotFound,
                        format!("there is no queue {}", Quoted(&self.name)),
                    ),
                    _ => error,
                })?;
            }
        }
        Ok(())
    }

    fn request_on<T, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        id: &str,
        body: impl FnOnce(Self, String, Parent) -> F + Send + 'static,
    ) -> Request<T> {
        let (queue, id) = (self.clone(), id.to_owned());
        Request::with_steps(self.clock(), async move |parent| {
            queue.prepare(&parent).await?;
            body(queue, id, parent).await
        })
    }

    /// The key whose holder has the job.
    fn key(&self, id: &str) -> Key {
        Key::verbatim(&format!("{PREFIX}/{}/{}", Key::name(&self.name), Key::name(id)))
    }

    fn no_such_job(&self, id: &str) -> Error {
        let message = format!("there is no job {} in the queue {}", Quoted(id), Quoted(&self.name));
        Error::new(Code::NotFound, message)
            .with_next_step("Check the id. A job that finished long ago is no longer known.")
    }
}

impl<J, R> Clone for Queue<J, R> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), types: PhantomData }
    }
}

impl<J, R> fmt::Debug for Queue<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).finish_non_exhaustive()
    }
}
