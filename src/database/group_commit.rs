//! Queues one process's jobs for a database, so that all who are waiting share one commit.
//!
//! A commit costs a sync or a round trip however little it holds. So jobs wait in one queue, and a
//! [`Leader`] takes all that are there as a group, and runs them in one transaction. The leader is
//! normally the database's worker, which is a thread or a task. A blocking caller who finds the queue
//! idle leads its own job instead, which spares it two thread switches.
//!
//! # Invariants
//!
//! - There is at most one leader, and it takes jobs from the front. So jobs commit in the order in
//!   which they were submitted, whether or not their callers are still there.
//! - A leader that does not [finish](Leader::finish) its group puts it back at the front.
//! - Whenever there is work and no leader, the worker is awake or has been notified.
//! - The worker ends only once the queue is closed and no job is left.

#[cfg(all(test, leasehold_loom))]
mod models;

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use crate::rt::sync::{Condvar, Mutex};

/// The most jobs in a group, which bounds how long one process keeps the database locked.
const LARGEST_GROUP: usize = 256;
/// How long a closing database goes on trying to run its last maintenance.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct GroupCommit<J> {
    queue: Mutex<JobQueue<J>>,
    wake_worker: Condvar,
}

struct JobQueue<J> {
    jobs: VecDeque<J>,
    /// When a transaction is wanted for maintenance, even if there is no job for it.
    maintain_at: Option<Instant>,
    has_leader: bool,
    /// Whether the worker's next wait is to end at once.
    is_interrupted: bool,
    closed_at: Option<Instant>,
}

/// Why the worker's wait has ended.
pub(super) enum WorkerEvent<'a, J> {
    Lead(Leader<'a, J>),
    /// The time that it asked for has come, or it was [interrupted](GroupCommit::interrupt_worker).
    Idle,
    Closed,
}

/// The right to commit the next group.
pub(super) struct Leader<'a, J> {
    owner: &'a GroupCommit<J>,
    pub(super) group: Vec<J>,
    /// Whether the group has taken a call for maintenance along.
    pub(super) maintains: bool,
}

impl<J> JobQueue<J> {
    fn has_work(&self) -> bool {
        let is_due = self.maintain_at.is_some_and(|at| at <= Instant::now());
        !self.jobs.is_empty() || (is_due && !self.has_given_up())
    }

    fn has_given_up(&self) -> bool {
        self.closed_at.is_some_and(|at| at.elapsed() > CLOSING_TIMEOUT)
    }

    fn maintain_by(&mut self, at: Instant) {
        self.maintain_at = Some(self.maintain_at.map_or(at, |other| other.min(at)));
    }
}

impl<J> GroupCommit<J> {
    pub(super) fn new() -> Self {
        let queue = JobQueue {
            jobs: VecDeque::new(),
            maintain_at: None,
            has_leader: false,
            is_interrupted: false,
            closed_at: None,
        };
        Self { queue: Mutex::new(queue), wake_worker: Condvar::default() }
    }

    /// Queues a job. If the caller `may_lead` and nobody else is leading, it becomes the leader.
    pub(super) fn submit(&self, job: J, may_lead: bool) -> Option<Leader<'_, J>> {
        let mut queue = self.queue.lock();
        queue.jobs.push_back(job);
        match (queue.has_leader, may_lead) {
            // The leader looks at the queue as it steps down.
            (true, _) => None,
            (false, true) => Some(self.appoint(&mut queue)),
            (false, false) => {
                self.wake_worker.notify_one();
                None
            }
        }
    }

    /// Asks for a transaction within `delay`.
    pub(super) fn maintain_within(&self, delay: Duration) {
        self.queue.lock().maintain_by(Instant::now() + delay);
        self.wake_worker.notify_one();
    }

    /// Ends the worker's present or next wait.
    pub(super) fn interrupt_worker(&self) {
        self.queue.lock().is_interrupted = true;
        self.wake_worker.notify_one();
    }

    /// Has the worker end, once it has committed what is queued.
    pub(super) fn close(&self) {
        self.queue.lock().closed_at = Some(Instant::now());
        self.wake_worker.notify_one();
    }

    /// Blocks the worker until there is something for it to do, or until `until`.
    pub(super) fn next_event(&self, until: Option<Instant>) -> WorkerEvent<'_, J> {
        let mut queue = self.queue.lock();
        while until.is_none_or(|at| at > Instant::now()) {
            match self.event(&mut queue) {
                Ok(event) => return event,
                Err(due) => {
                    queue = self.wake_worker.wait(queue, until.into_iter().chain(due).min())
                }
            }
        }
        WorkerEvent::Idle
    }

    /// The same for a worker that is a task, and is woken by whoever calls the other methods. If
    /// there is nothing to do, it gives the time at which there will be.
    pub(super) fn try_next_event(&self) -> Result<WorkerEvent<'_, J>, Option<Instant>> {
        self.event(&mut self.queue.lock())
    }

    fn event(&self, queue: &mut JobQueue<J>) -> Result<WorkerEvent<'_, J>, Option<Instant>> {
        if mem::take(&mut queue.is_interrupted) {
            Ok(WorkerEvent::Idle)
        } else if queue.has_leader {
            Err(None)
        } else if queue.has_work() {
            Ok(WorkerEvent::Lead(self.appoint(queue)))
        } else if queue.closed_at.is_some() {
            Ok(WorkerEvent::Closed)
        } else {
            Err(queue.maintain_at)
        }
    }

    fn appoint(&self, queue: &mut JobQueue<J>) -> Leader<'_, J> {
        queue.has_leader = true;
        Leader { owner: self, group: Vec::new(), maintains: false }
    }
}

impl<J> Leader<'_, J> {
    /// Adds the queued jobs to the group, up to the first that does not `fit`. Call it once the
    /// database is locked, so that all who came meanwhile are included.
    pub(super) fn fill(&mut self, mut fits: impl FnMut(&J) -> bool) {
        let mut queue = self.owner.queue.lock();
        let room = LARGEST_GROUP - self.group.len();
        let count = queue.jobs.iter().take(room).take_while(|job| fits(job)).count();
        self.group.extend(queue.jobs.drain(..count));
        self.maintains |= queue.maintain_at.take().is_some();
    }

    /// Drops the jobs whose callers have gone, and says whether a transaction is still wanted.
    pub(super) fn drop_withdrawn(&mut self, is_withdrawn: impl Fn(&J) -> bool) -> bool {
        self.group.retain(|job| !is_withdrawn(job));
        let mut queue = self.owner.queue.lock();
        let (withdrawn, wanted): (VecDeque<_>, _) =
            mem::take(&mut queue.jobs).into_iter().partition(is_withdrawn);
        queue.jobs = wanted;
        let has_work = queue.has_work() || (self.maintains && !queue.has_given_up());
        // A job may hold the database's last handle, whose destructor takes this lock.
        drop(queue);
        drop(withdrawn);
        has_work || !self.group.is_empty()
    }

    /// Gives out the group's jobs to be answered, after their transaction has committed or failed.
    pub(super) fn finish(&mut self) -> Vec<J> {
        self.maintains = false;
        mem::take(&mut self.group)
    }
}

impl<J> Drop for Leader<'_, J> {
    fn drop(&mut self) {
        let mut queue = self.owner.queue.lock();
        self.group.drain(..).rev().for_each(|job| queue.jobs.push_front(job));
        if self.maintains {
            queue.maintain_by(Instant::now());
        }
        queue.has_leader = false;
        if !queue.jobs.is_empty() || queue.maintain_at.is_some() || queue.closed_at.is_some() {
            self.owner.wake_worker.notify_one();
        }
    }
}
