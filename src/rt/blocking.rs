//! Blocking work for async callers: a pool of threads, and the tasks that run on it.
//!
//! # Tasks
//!
//! A blocking task is a future that is polled on the pool. It may block on the disk or compute for
//! as long as it needs, but it waits for anybody else (a lock, a database, a timer) with `.await`,
//! which gives its thread back. So any number of tasks can wait without delaying unrelated work.
//!
//! A task makes progress whether or not its caller's future is polled. That makes it the place to
//! hold a kernel lock, which no TTL would take away from a forgotten future.
//!
//! | The task has | If its caller drops the request, is cancelled or times out |
//! |---|---|
//! | not [begun](TaskContext::begin) | It is dropped at its next wait, and `begin` fails. |
//! | begun | It runs on until it ends or next waits, so a change has no wait in its middle. |
//!
//! # The pool
//!
//! A thread is *running* a job, *searching* (awake, and about to look at the queue) or *idle*.
//! While a job is queued some thread is searching, unless no more can be started. A thread that
//! takes a job wakes the next searcher, so a burst of quick jobs starts few threads.
//!
//! The thread that went idle last is woken first. Steady light work therefore stays on a few
//! threads, and the others end. (The `blocking` crate never ends a thread, from its version 1.7.)

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use futures_lite::FutureExt;

use super::deadline::Deadline;
use super::reply::{Effect, reply};
use super::sync::Wakes;
use super::sync::os::{Condvar, Mutex, MutexGuard};
use crate::error::{Code, Error, Result};

const MAX_THREADS: usize = 512;

static POOL: ThreadPool = ThreadPool::new(Duration::from_millis(500));

/// Runs `work` on a thread where it may block, with nobody waiting for the result.
pub(crate) fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    #[cfg(all(leasehold_loom, feature = "loom"))]
    if true {
        return drop(loom::thread::spawn(work));
    }
    POOL.spawn(Box::new(work));
}

/// Runs `work` on the pool, even for a blocking caller, who can then leave at the deadline.
pub(crate) async fn offload<T: Send + 'static>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_task(deadline, effect, what, async |task| task.begin().and_then(|()| work())).await
}

/// Like [`offload`], for work that says itself when it [begins](TaskContext::begin).
pub(crate) async fn offload_task<T: Send + 'static>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &str,
    work: impl FnOnce(&TaskContext) -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_task(deadline, effect, what, async |task| work(&task)).await
}

/// Runs disk I/O that waits for nobody else: directly for a blocking caller, and else on the pool.
pub(crate) async fn run_io<T: Send + 'static>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if deadline.is_blocking() { work() } else { offload(deadline, effect, what, work).await }
}

/// Runs a task that both blocks and waits: directly for a blocking caller, and else on the pool.
pub(crate) async fn run_task<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &str,
    work: impl FnOnce(TaskContext) -> F + Send + 'static,
) -> Result<T> {
    if deadline.is_blocking() {
        work(TaskContext { deadline: deadline.for_task(), start: Box::new(|| true) }).await
    } else {
        spawn_task(deadline, effect, what, work).await
    }
}

/// What a blocking task knows of its caller.
pub(crate) struct TaskContext {
    /// Ends when the caller's deadline does, even if the caller is not polled to notice that.
    pub(crate) deadline: Deadline,
    start: Box<dyn Fn() -> bool + Send + Sync>,
}

impl TaskContext {
    /// Passes the point of no return, or fails if the caller has gone. A task with
    /// [`Effect::Write`] calls this once, with its locks held, before it changes anything.
    pub(crate) fn begin(&self) -> Result<()> {
        if (self.start)() { Ok(()) } else { Err(withdrawn()) }
    }
}

/// The error of work whose caller has gone.
pub(crate) fn withdrawn() -> Error {
    Error::new(Code::Cancelled, "the request was withdrawn")
}

/// Runs a task on the pool and waits for its result. If the task panics, so does the caller.
async fn spawn_task<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &str,
    work: impl FnOnce(TaskContext) -> F + Send + 'static,
) -> Result<T> {
    let (slot, reply) = reply();
    let context = TaskContext { deadline: deadline.for_task(), start: Box::new(slot.starter()) };
    let task = async move {
        let caller_has_gone = poll_fn(|_| match slot.is_withdrawn() {
            true => Poll::Ready(Err(withdrawn())),
            false => Poll::Pending,
        });
        // `work` is dropped inside `catch_unwind` too, since it may own a user's values.
        let run = async { caller_has_gone.or(async { work(context).await }).await };
        let outcome = AssertUnwindSafe(run).catch_unwind().await;
        slot.finish(Ok(outcome), &mut Wakes::default());
    };
    let schedule = |runnable: async_task::Runnable| spawn_blocking(|| _ = runnable.run());
    let (runnable, handle) = async_task::spawn(task, schedule);
    handle.detach();
    // This is dropped after `reply`, so the task that it wakes finds that its caller has gone.
    let _wake_task = WakeOnDrop(runnable.waker());
    runnable.schedule();
    let outcome = reply.outcome(deadline, effect, what).await?;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

type Job = Box<dyn FnOnce() + Send>;

struct ThreadPool {
    /// How long a thread stays idle before it ends.
    idle_timeout: Duration,
    state: Mutex<ThreadPoolState>,
}

struct ThreadPoolState {
    jobs: VecDeque<Job>,
    threads: usize,
    searching: usize,
    /// What each idle thread sleeps on, with the one that has been idle longest in front. Whoever
    /// takes a thread off this list to wake it counts it as searching.
    idle: VecDeque<Arc<Condvar>>,
}

impl ThreadPool {
    const fn new(idle_timeout: Duration) -> Self {
        let state = ThreadPoolState {
            jobs: VecDeque::new(),
            threads: 0,
            searching: 0,
            idle: VecDeque::new(),
        };
        Self { idle_timeout, state: Mutex::new(state) }
    }

    fn spawn(&'static self, job: Job) {
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        self.ensure_searcher(&mut state);
    }

    fn ensure_searcher(&'static self, state: &mut ThreadPoolState) {
        if state.searching > 0 || state.jobs.is_empty() {
            return;
        }
        if let Some(thread) = state.idle.pop_back() {
            thread.notify_one();
            state.searching += 1;
        } else if state.threads < MAX_THREADS
            // If no thread can be started, the job stays queued and its caller's deadline holds.
            && thread::Builder::new().name("leasehold-io".into()).spawn(|| self.run()).is_ok()
        {
            state.threads += 1;
            state.searching += 1;
        }
    }

    fn run(&'static self) {
        let wake_up = Arc::new(Condvar::new());
        let mut state = self.state.lock();
        loop {
            state.searching -= 1;
            if let Some(job) = state.jobs.pop_front() {
                self.ensure_searcher(&mut state);
                // The panic hook has reported a panic.
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
                state.searching += 1;
                continue;
            }
            state.idle.push_back(Arc::clone(&wake_up));
            // A thread can time out just as it is chosen, so the list decides whether it ends.
            if wake_up.wait_for(&mut state, self.idle_timeout).timed_out()
                && let Some(at) = state.idle.iter().position(|idle| Arc::ptr_eq(idle, &wake_up))
            {
                state.idle.remove(at);
                state.threads -= 1;
                state.jobs.shrink_to_fit();
                return;
            }
        }
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::collections::HashSet;
    use std::sync::{Barrier, mpsc};
    use std::time::Instant;

    use futures_lite::future::{block_on, pending, poll_once};

    use super::*;
    use crate::rt::Clock;

    const PATIENCE: Duration = Duration::from_secs(20);

    fn wait_until(pool: &ThreadPool, reached: impl Fn(&ThreadPoolState) -> bool) {
        let start = Instant::now();
        while !reached(&pool.state.lock()) {
            assert!(start.elapsed() < PATIENCE);
            thread::yield_now();
        }
    }

    /// Runs jobs that can finish only if each has a thread of its own.
    fn burst(pool: &'static ThreadPool, jobs: usize) {
        let barrier = Arc::new(Barrier::new(jobs + 1));
        for barrier in vec![Arc::clone(&barrier); jobs] {
            pool.spawn(Box::new(move || _ = barrier.wait()));
        }
        barrier.wait();
    }

    #[test]
    fn light_work_after_a_burst_stays_on_one_thread() {
        static POOL: ThreadPool = ThreadPool::new(Duration::from_secs(3600));
        burst(&POOL, 8);
        let run_one = |_| {
            wait_until(&POOL, |state| state.idle.len() == state.threads);
            let (ran, ran_on) = mpsc::channel();
            POOL.spawn(Box::new(move || ran.send(thread::current().id()).unwrap()));
            ran_on.recv_timeout(PATIENCE).unwrap()
        };
        assert_eq!((0..16).map(run_one).collect::<HashSet<_>>().len(), 1);
    }

    #[test]
    fn idle_threads_end_and_no_job_is_lost_to_one_that_is_ending() {
        static POOL: ThreadPool = ThreadPool::new(Duration::from_micros(20));
        (0..200).for_each(|_| burst(&POOL, 3));
        wait_until(&POOL, |state| (state.threads, state.searching, state.idle.len()) == (0, 0, 0));
    }

    #[test]
    fn a_waiting_task_is_dropped_when_its_caller_goes() {
        let mut deadline = Deadline::new(&Clock::manual(), PATIENCE, None, false);
        let (started, has_started) = mpsc::channel();
        let mut call = Box::pin(run_task(&mut deadline, Effect::Write, "it", async move |_| {
            started.send(()).unwrap();
            pending::<Result<()>>().await
        }));
        assert!(block_on(poll_once(&mut call)).is_none());
        has_started.recv_timeout(PATIENCE).unwrap();
        drop(call);
        assert_eq!(has_started.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}
