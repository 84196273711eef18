//! The threads that run blocking work for async callers.
//!
//! The `blocking` crate would do, but from 1.7 its threads never end, and each wakes twice a second.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const MOST_THREADS: usize = 512;
/// How long a thread waits for more work before it ends.
const LINGER: Duration = Duration::from_millis(500);

struct Pool {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// The threads that have no job, and will look for one before they end.
    free: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { jobs: VecDeque::new(), threads: 0, free: 0 });
static NEW_JOB: Condvar = Condvar::new();

/// Runs `work` on a thread where it may block.
pub(crate) fn spawn_blocking(work: impl FnOnce() + Send + 'static) {
    #[cfg(all(leasehold_loom, feature = "loom"))]
    if true {
        return drop(loom::thread::spawn(work));
    }
    let mut pool = POOL.lock();
    pool.jobs.push_back(Box::new(work));
    pool.recruit();
}

impl Pool {
    /// Has one thread look at the queue. It recruits the next, so a burst of quick jobs starts few.
    fn recruit(&mut self) {
        if self.free > 0 {
            NEW_JOB.notify_one();
        } else if self.threads < MOST_THREADS
            // If none can be started, a job waits for a later one, and its caller for its deadline.
            && thread::Builder::new().name("leasehold-io".into()).spawn(run).is_ok()
        {
            self.threads += 1;
            self.free += 1;
        }
    }
}

fn run() {
    let mut pool = POOL.lock();
    loop {
        if let Some(job) = pool.jobs.pop_front() {
            pool.free -= 1;
            if !pool.jobs.is_empty() {
                pool.recruit();
            }
            // The panic hook has reported a panic.
            MutexGuard::unlocked(&mut pool, || drop(catch_unwind(AssertUnwindSafe(job))));
            pool.free += 1;
        } else if NEW_JOB.wait_for(&mut pool, LINGER).timed_out() && pool.jobs.is_empty() {
            pool.jobs.shrink_to_fit();
            pool.threads -= 1;
            pool.free -= 1;
            return;
        }
    }
}
