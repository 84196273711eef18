//! Queues this process's writes and commits them in groups, and watches for other processes'.
//!
//! One thread at a time leads a group. That is the writer's own, except that a blocking caller who
//! finds the queue idle leads its own write, which spares it two thread switches.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::link::{Group, Job, Link};
use crate::error::{Error, Result};
use crate::lock::Replica;
use crate::rt::Clock;
use crate::rt::sync::os::{Condvar, Mutex, MutexGuard};
use crate::store::Feed;

/// Bounds how long one process keeps the write lock.
const LARGEST_GROUP: usize = 256;
/// How soon errands are tried again after their transaction has failed.
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long a closing database waits for the write lock to run its last errands.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);
/// How often a process with waiters looks for holders that have died.
const PROBE_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Writer {
    pub(super) replica: Replica,
    pub(super) feed: Feed,
    queue: Mutex<Queue>,
    prompted: Condvar,
    /// Taken out when the database closes.
    link: Mutex<Option<Link>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// When a round is wanted, with or without a lease job.
    tend_at: Option<Instant>,
    has_leader: bool,
    closing_since: Option<Instant>,
}

impl Queue {
    fn has_work(&self) -> bool {
        let has_given_up =
            || self.closing_since.is_some_and(|since| since.elapsed() > CLOSING_PATIENCE);
        !self.jobs.is_empty() || (self.is_time_to_tend() && !has_given_up())
    }

    fn is_time_to_tend(&self) -> bool {
        self.tend_at.is_some_and(|at| at <= Instant::now())
    }

    fn take_group(&mut self) -> Group {
        let jobs: Vec<_> = self.jobs.drain(..self.jobs.len().min(LARGEST_GROUP)).collect();
        let tends =
            self.tend_at.take().is_some() || jobs.iter().any(|job| matches!(job, Job::Lease(_)));
        Group { jobs, tends }
    }
}

impl Writer {
    /// Starts the thread, which ends by giving the link to `close`.
    pub(super) fn start(
        link: Link,
        clock: Clock,
        close: impl FnOnce(Option<Link>) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let writer = Arc::new_cyclic(|writer| Self {
            replica: Replica::new(clock, Waker::from(Arc::new(OnDue(Weak::clone(writer))))),
            feed: Feed::default(),
            queue: Mutex::default(),
            prompted: Condvar::new(),
            link: Mutex::new(Some(link)),
        });
        let own = Arc::clone(&writer);
        let run = move || {
            own.run();
            let link = own.link.lock().take();
            close(link);
        };
        thread::Builder::new().name("leasehold-sqlite".into()).spawn(run).map_err(Error::other)?;
        Ok(writer)
    }

    pub(super) fn submit(&self, job: Job, inline: bool) {
        let mut queue = self.queue.lock();
        queue.jobs.push_back(job);
        if queue.has_leader {
            // It looks at the queue when it is done.
        } else if inline {
            self.lead(queue, || false);
        } else {
            self.prompted.notify_one();
        }
    }

    pub(super) fn tend_soon(&self) {
        self.queue.lock().tend_at = Some(Instant::now());
        self.prompted.notify_one();
    }

    pub(super) fn close_soon(&self) {
        self.queue.lock().closing_since = Some(Instant::now());
        self.prompted.notify_one();
    }

    /// Has the thread look again at whether anybody is watching.
    pub(super) fn prompt(&self) {
        let _not_between_its_check_and_its_sleep = self.queue.lock();
        self.prompted.notify_one();
    }

    fn run(&self) {
        let mut lookout = Lookout::default();
        let mut queue = self.queue.lock();
        loop {
            let look_at = lookout.next(self.is_watched());
            if look_at.is_some_and(|at| at <= Instant::now()) {
                MutexGuard::unlocked(&mut queue, || self.look(&mut lookout));
            } else if queue.has_work() && !queue.has_leader {
                self.lead(queue, || self.is_still_wanted());
                lookout.stirred_at = Some(Instant::now());
                queue = self.queue.lock();
            } else if queue.closing_since.is_some() {
                return;
            } else {
                match look_at.into_iter().chain(queue.tend_at.filter(|_| !queue.has_leader)).min() {
                    Some(at) => drop(self.prompted.wait_until(&mut queue, at)),
                    None => self.prompted.wait(&mut queue),
                }
            }
        }
    }

    /// Commits one group, unless the write lock is taken for longer than `keep_waiting` allows.
    fn lead(&self, mut queue: MutexGuard<'_, Queue>, keep_waiting: impl FnMut() -> bool) {
        queue.has_leader = true;
        drop(queue);

        // Dropped last, so that a waker which calls back in can lead.
        let mut sequel = self.replica.sequel();
        let take = || self.queue.lock().take_group();
        let written = self
            .link
            .lock()
            .as_mut()
            .and_then(|link| link.write(&self.replica, &mut sequel, keep_waiting, take));

        let mut has_failed = false;
        if let Some((Group { jobs, .. }, commit)) = written {
            has_failed = commit.is_err();
            if matches!(commit, Ok(true)) {
                self.feed.announce(&mut sequel.wakes);
            }
            for job in jobs {
                job.finish(commit.as_ref().map(drop), &mut sequel.wakes);
            }
        }

        let mut queue = self.queue.lock();
        queue.has_leader = false;
        if has_failed && self.replica.has_duties() {
            queue.tend_at.get_or_insert(Instant::now() + RETRY_AFTER);
        }
        if !queue.jobs.is_empty() || queue.tend_at.is_some() || self.replica.has_waiters() {
            self.prompted.notify_one();
        }
    }

    /// Clears out the jobs whose callers have given up, and says whether any work is left.
    fn is_still_wanted(&self) -> bool {
        let mut queue = self.queue.lock();
        let (withdrawn, wanted) =
            mem::take(&mut queue.jobs).into_iter().partition(Job::is_withdrawn);
        queue.jobs = wanted;
        let has_work = queue.has_work();
        // A job may hold the last handle, whose destructor takes this lock.
        drop(queue);
        drop::<VecDeque<Job>>(withdrawn);
        has_work
    }

    fn is_watched(&self) -> bool {
        self.feed.is_watched() || self.replica.has_waiters()
    }

    /// Looks for what other processes have done. What fails is tried again at the next look.
    fn look(&self, lookout: &mut Lookout) {
        let mut sequel = self.replica.sequel();
        let mut link = self.link.lock();
        let Some(link) = link.as_mut() else { return };
        let (now, has_waiters) = (Instant::now(), self.replica.has_waiters());

        if let Ok(version) = link.data_version()
            && lookout.version != Some(version)
            && (!has_waiters || link.refresh(&self.replica, &mut sequel).is_ok())
        {
            (lookout.version, lookout.stirred_at) = (Some(version), Some(now));
            self.feed.announce(&mut sequel.wakes);
        }
        if has_waiters && lookout.probed_at.is_none_or(|at| now - at >= PROBE_EVERY) {
            lookout.probed_at = Some(now);
            if link.needs_tending(&self.replica).unwrap_or(false) {
                self.tend_soon();
            }
        }
        lookout.looked_at = Some(Instant::now());
    }
}

/// When to look for other processes' commits. SQLite has no way to announce them.
#[derive(Default)]
struct Lookout {
    version: Option<i64>,
    looked_at: Option<Instant>,
    probed_at: Option<Instant>,
    /// When anything last happened. The longer ago, the rarer the looks.
    stirred_at: Option<Instant>,
}

impl Lookout {
    fn next(&mut self, is_watched: bool) -> Option<Instant> {
        if !is_watched {
            (self.looked_at, self.stirred_at) = (None, None);
            return None;
        }
        let looked_at = *self.looked_at.get_or_insert_with(Instant::now);
        let quiet = looked_at.saturating_duration_since(*self.stirred_at.get_or_insert(looked_at));
        Some(looked_at + (quiet / 64).clamp(Duration::from_micros(500), Duration::from_millis(20)))
    }
}

struct OnDue(Weak<Writer>);

impl Wake for OnDue {
    fn wake(self: Arc<Self>) {
        if let Some(writer) = self.0.upgrade() {
            writer.tend_soon();
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}
