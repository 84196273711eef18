//! Runs a handler on a queue's jobs.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::{or, try_zip};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dispatch::A_JOB;
use super::{Job, Queue};
use crate::bounds::HANDLERS;
use crate::error::{Code, Error, Result};
use crate::request::{OptionalText, Options, Parent, RequestFuture, Step, label, request};
use crate::rt::sync::{Wakes, block_on};
use crate::rt::{Deadline, Epoch, Signal, sleep};

/// How long a worker leaves a database that has failed before it tries again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How long after the grace the database may take to store what has become of a job.
const LAST_WRITE_TIME: Duration = Duration::from_secs(5);

type Handler<'a, J, R> = Box<dyn Fn(Job<J, R>) -> BoxFuture<'a, Result<R>> + Send + Sync + 'a>;

/// A request to work on a queue's jobs, from [`Queue::work`].
///
/// It has no timeout unless you set one. It *stops* at its timeout, at its `cancel_on` signal, or when
/// the server that it runs [`beside`](Self::beside) ends. It then takes no further job, lets the
/// handlers finish theirs within their [`grace`](Self::grace), and gives `Ok`. It outlasts a database
/// that fails for a while.
///
/// # Errors
///
/// Those that trying again cannot cure, such as `unsupported_format`. `invalid_input` for no handlers,
/// and `limit_exceeded` for more than 4,096.
///
/// # Cancel safety
///
/// Dropping it drops the handlers. Their jobs are ready again and have each used up an attempt, as if
/// the process had died.
///
/// # Examples
///
/// ```
/// use leasehold::queue::JobOutcome;
///
/// # futures::executor::block_on(async {
/// let queue = leasehold::Database::memory().queue::<u64, u64>("squares");
/// let id = queue.push(&12).await?;
///
/// let shutdown = queue.outcome(&id).into_future();
/// queue.work(4, async |job| Ok(job.payload().pow(2))).owner("worker-2").cancel_on(shutdown).await?;
/// assert_eq!(queue.outcome(&id).await?, JobOutcome::Done(144));
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Work<'a, J, R> {
    worker: Worker<'a, J, R>,
    at_once: usize,
    owner: Option<Result<Box<str>>>,
    options: Options,
}

struct Worker<'a, J, R> {
    queue: Queue<J, R>,
    handler: Handler<'a, J, R>,
    has_threads: bool,
    ttl: Option<Duration>,
    keep_alive: Option<Duration>,
    grace: Option<Duration>,
}

request!(impl['a, J, R] Work<'a, J, R> where [
    J: Serialize + DeserializeOwned + Send + Sync + 'static,
    R: Serialize + DeserializeOwned + Send + 'static
] => 'a, ());

impl<'a, J, R> Work<'a, J, R>
where
    J: Serialize + DeserializeOwned + Send + Sync + 'static,
    R: Serialize + DeserializeOwned + Send + 'static,
{
    pub(super) fn new<F: Future<Output = Result<R>> + Send + 'a>(
        queue: Queue<J, R>,
        at_once: usize,
        has_threads: bool,
        handler: impl Fn(Job<J, R>) -> F + Send + Sync + 'a,
    ) -> Self {
        let handler: Handler<'a, J, R> = Box::new(move |job| Box::pin(handler(job)));
        let worker =
            Worker { queue, handler, has_threads, ttl: None, keep_alive: None, grace: None };
        let options = Options { timeout: Some(Duration::MAX), ..Options::default() };
        Self { worker, at_once, owner: None, options }
    }

    /// Names the worker, as [`Take::owner`](super::Take::owner) does.
    pub fn owner(mut self, owner: impl OptionalText) -> Self {
        self.owner = label("the owner", owner).transpose().or(self.owner);
        self
    }

    /// Sets each job's [`ttl`](super::Take::ttl).
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.worker.ttl = ttl.into().or(self.worker.ttl);
        self
    }

    /// Sets each job's [`keep_alive`](super::Take::keep_alive).
    pub fn keep_alive(mut self, max: impl Into<Option<Duration>>) -> Self {
        self.worker.keep_alive = max.into().or(self.worker.keep_alive);
        self
    }

    /// Sets how long the handlers may go on after a stop. Those that have not finished by then are
    /// dropped, and their jobs are [given back](Job::give_back), which uses up no attempt. The work ends
    /// at most 5 s after that, even if the database is stuck.
    ///
    /// By default there is no limit for a queue, and no time for MCP tasks. A handler of
    /// [`work_blocking`](Queue::work_blocking) cannot be interrupted, and always finishes.
    pub fn grace(mut self, grace: impl Into<Option<Duration>>) -> Self {
        self.worker.grace = grace.into().or(self.worker.grace);
        self
    }

    /// Works while `server` runs. When that ends, this stops, and then gives the server's result.
    ///
    /// # Errors
    ///
    /// If the work fails first, `server` is dropped and that error is the result. It is `invalid_input`
    /// for [`work_blocking`](Queue::work_blocking), which would block the server.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # async fn serve() -> leasehold::Result<()> { Ok(()) }
    /// # futures::executor::block_on(async {
    /// let queue = leasehold::Database::memory().queue::<u64, u64>("squares");
    /// let work = queue.work(4, async |job| Ok(job.payload().pow(2)));
    /// work.grace(Duration::from_secs(1)).beside(serve()).await
    /// # }).unwrap();
    /// ```
    pub async fn beside<T, E: From<Error>>(
        self,
        server: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        if self.worker.has_threads {
            let message = "blocking handlers cannot run beside a server in one future";
            let error = Error::new(Code::InvalidInput, message);
            return Err(error.with_next_step("Call `.wait()` on a thread of their own.").into());
        }
        let ended = Arc::new(Signal::default());
        let stop = Arc::clone(&ended);
        let work = self.cancel_on(async move { stop.after(Epoch::default()).await });
        let serve = async {
            let served = server.await;
            ended.fire(&mut Wakes::default());
            Ok(served)
        };
        try_zip(work.into_future(), serve).await?.1
    }

    fn start(self) -> RequestFuture<'a, ()> {
        let Self { worker, at_once, owner, options } = self;
        let parent = Parent::start(options, worker.queue.raw.clock());
        RequestFuture::new(async move {
            let (owner, failed) = (owner.transpose()?, Signal::default());
            HANDLERS.check("a worker", at_once)?;
            if at_once == 0 {
                return Err(Error::new(Code::InvalidInput, "a worker needs at least one handler"));
            }
            let run = || worker.run(owner.as_deref(), &parent, &failed);
            let results: Vec<_> = match worker.has_threads {
                false => {
                    (0..at_once).map(|_| run()).collect::<FuturesUnordered<_>>().collect().await
                }
                true => std::thread::scope(|scope| {
                    let spawn = |_| {
                        let thread = std::thread::Builder::new().name("leasehold-work".into());
                        let spawned = thread.spawn_scoped(scope, || block_on(run()));
                        spawned
                            .inspect_err(|_| failed.fire(&mut Wakes::default()))
                            .map_err(Error::other)
                    };
                    let threads: Vec<_> = (0..at_once).map(spawn).collect();
                    let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    };
                    threads.into_iter().map(|thread| thread.and_then(join)).collect()
                }),
            };
            results.into_iter().collect()
        })
    }
}

impl<J, R> Worker<'_, J, R>
where
    J: Serialize + DeserializeOwned + Send + Sync + 'static,
    R: Serialize + DeserializeOwned + Send + 'static,
{
    /// Handles one job after another, until the parent ends or any of these loops has `failed`.
    async fn run(&self, owner: Option<&str>, parent: &Parent, failed: &Signal) -> Result<()> {
        loop {
            // A take that need not wait would not look at the signal.
            if parent.check_may_wait(A_JOB).await.is_err() || failed.epoch() != Epoch::default() {
                return Ok(());
            }
            let take = self.queue.take().owner(owner).ttl(self.ttl).keep_alive(self.keep_alive);
            let another_fails = async {
                failed.after(Epoch::default()).await;
                Err(Error::new(Code::Cancelled, "another handler's loop has failed"))
            };
            match or(take.within(parent), another_fails).await {
                Ok(job) => {
                    self.within_grace(LAST_WRITE_TIME, self.handle(job, parent), parent).await;
                }
                Err(error) => match error.code() {
                    Code::Cancelled | Code::TimedOut | Code::Busy => {}
                    Code::Storage | Code::OutcomeUnknown => {
                        drop(parent.deadline().race(sleep(PAUSE_AFTER_FAILURE)).await);
                    }
                    _ => {
                        failed.fire(&mut Wakes::default());
                        return Err(error);
                    }
                },
            }
            // With a database in memory nothing above need wait, and the other loops have to run too.
            futures_lite::future::yield_now().await;
        }
    }

    async fn handle(&self, job: Job<J, R>, parent: &Parent) {
        // The handler may have given a clone to a task that outlives it.
        let _release = job.release_on_drop();
        let handled = AssertUnwindSafe(async { (self.handler)(job.clone()).await }).catch_unwind();
        let Some(handled) = self.within_grace(Duration::ZERO, handled, parent).await else {
            // If this fails, the job is ready again all the same, with one attempt fewer.
            return drop(job.give_back().await);
        };
        let finished = match handled.unwrap_or_else(|_| Err(Error::other("the handler panicked"))) {
            Ok(result) => job.complete(&result).await,
            Err(error) => Err(error),
        };
        // If the job is no longer this worker's, there is nothing to do. If the database has failed, the
        // job is ready again once it is released.
        if let Err(error) = finished {
            let _ = job.fail(&error.report().message).await;
        }
    }

    /// Runs `step` to its end, or drops it once the work has stopped and its grace and `extra` have passed.
    async fn within_grace<T>(
        &self,
        extra: Duration,
        step: impl Future<Output = T>,
        parent: &Parent,
    ) -> Option<T> {
        let Some(grace) = self.grace else { return Some(step.await) };
        let mut step = pin!(step);
        if let Ok(output) = parent.deadline().race(step.as_mut()).await {
            return Some(output);
        }
        let left = grace.saturating_add(extra);
        Deadline::new(self.queue.raw.clock(), left, None, false).race(step).await.ok()
    }
}
