//! A job's record, and the rules of its life. They read no clock and do no I/O.
//!
//! | State | Meaning | Leaves it when |
//! |---|---|---|
//! | waiting, behind | Some of the jobs that it comes after are not done | they are, or one gets stuck (blocked) |
//! | waiting, delayed | Its delay or backoff has not passed | a taker sees that it has (ready) |
//! | waiting, suspended | Its worker has given it a delay without end | it is resumed (ready) |
//! | waiting, ready | It can be taken | a worker gets its lease, and marks it (running) |
//! | running | The grant with its fence has it, if that is still live | it is completed, failed or given back, or the grant is found to have ended |
//! | failed | It has no attempt left | it is retried |
//! | blocked | A job that it comes after is *stuck*: failed, cancelled or blocked | none is any more |
//! | done, cancelled | It expires after its time. Any job that is not done can be cancelled | a cancelled one is retried |
//!
//! A job with a deadline expires then, whatever its state, and not before.
//!
//! A job's dependents learn of its changes in the same transaction, so their records are always right.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::report::JobState;
use crate::bounds::{JOB_PART_BYTES, RECORD_BYTES};
use crate::error::{Error, Result};
use crate::json;
use crate::report::{Fence, Version};
use crate::rt::Time;

pub(super) const BY_STATE: &[&str] = &["/state", "/gate", "/rank", "/order/0", "/order/1"];
pub(super) const BY_DEPENDENCY: &[&str] = &["/waits_for/*"];
/// How often the backoff doubles.
const MOST_DOUBLINGS: u32 = 9;

/// Its JSON is part of the stored format, and so is that of its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredJob {
    pub(super) state: JobState,
    pub(super) gate: Gate,
    /// What orders it among the jobs in its state: the opposite of its priority when it is ready, its
    /// time when it is delayed, and its fence when it is running.
    rank: i64,
    /// The version of the queue that its push saw, and its place in that push's transaction.
    pub(super) order: (Version, usize),
    pub(super) priority: i32,
    pub(super) attempts: u32,
    policy: RetryPolicy,
    pub(super) ready_at: Time,
    /// The jobs that it comes after and that are not done, and those of them that are stuck.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) waits_for: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) blocked_by: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_dependents: bool,
    /// The grant and the owner of its last attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fence: Option<Fence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finished_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) deadline: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) progress: Option<Box<RawValue>>,
    /// A result of `null` is stored as none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) result: Option<Box<RawValue>>,
    pub(super) payload: Box<RawValue>,
}

/// What a job that is waiting is waiting for. Any other job's is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Gate {
    // The names sort in this order.
    #[serde(rename = "")]
    Open,
    #[serde(rename = "delay")]
    Delayed,
    #[serde(rename = "others")]
    Behind,
}

/// It is stored with each job, so that every process treats the job alike.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u64)", into = "(u32, u64, u64)")]
pub(super) struct RetryPolicy {
    pub(super) attempts: u32,
    pub(super) backoff: Duration,
    pub(super) keep: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            attempts: 5,
            backoff: Duration::from_secs(1),
            keep: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

impl From<(u32, u64, u64)> for RetryPolicy {
    fn from((attempts, backoff, keep): (u32, u64, u64)) -> Self {
        Self {
            attempts,
            backoff: Duration::from_millis(backoff),
            keep: Duration::from_millis(keep),
        }
    }
}

impl From<RetryPolicy> for (u32, u64, u64) {
    fn from(RetryPolicy { attempts, backoff, keep }: RetryPolicy) -> Self {
        (attempts, crate::report::millis(backoff), crate::report::millis(keep))
    }
}

/// How a job stands for those that come after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Pending,
    Stuck,
    Done,
}

pub(super) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Box<RawValue>> {
    part(json::encode(value, JOB_PART_BYTES)?)
}

pub(super) fn encode_note(note: &impl Serialize) -> Result<Box<RawValue>> {
    part(json::serialize(note, JOB_PART_BYTES)?)
}

/// Refuses now what the job's record would be refused for later, when that would hold up the queue.
fn part(text: String) -> Result<Box<RawValue>> {
    let in_a_record = [RawValue::from_string(text).map_err(Error::other)?];
    json::encode(&in_a_record, RECORD_BYTES)?;
    let [part] = in_a_record;
    Ok(part)
}

impl StoredJob {
    /// A job that is waiting. Call [`wait`](Self::wait) once its dependencies have been added.
    pub(super) fn new(
        payload: Box<RawValue>,
        policy: RetryPolicy,
        order: (Version, usize),
    ) -> Self {
        Self {
            state: JobState::Waiting,
            gate: Gate::Open,
            rank: 0,
            order,
            priority: 0,
            attempts: 0,
            policy,
            ready_at: Time::default(),
            waits_for: BTreeSet::new(),
            blocked_by: BTreeSet::new(),
            has_dependents: false,
            fence: None,
            owner: None,
            error: None,
            finished_at: None,
            deadline: None,
            progress: None,
            result: None,
            payload,
        }
    }

    pub(super) fn standing(&self) -> Standing {
        match self.state {
            JobState::Waiting | JobState::Running => Standing::Pending,
            JobState::Failed | JobState::Cancelled | JobState::Blocked => Standing::Stuck,
            JobState::Done => Standing::Done,
        }
    }

    pub(super) fn expires_at(&self) -> Option<Time> {
        let kept_until = self.finished_at.map(|at| at + self.policy.keep);
        self.deadline.or(kept_until).filter(|&at| at < Time::LAST)
    }

    pub(super) fn is_held_by(&self, fence: Fence) -> bool {
        self.state == JobState::Running && self.fence == Some(fence)
    }

    /// Has it wait for whatever is in its way at `now`, if anything.
    pub(super) fn wait(&mut self, now: Time) {
        if !self.blocked_by.is_empty() {
            return self.enter(JobState::Blocked, 0);
        }
        self.enter(JobState::Waiting, -i64::from(self.priority));
        if !self.waits_for.is_empty() {
            self.gate = Gate::Behind;
        } else if self.ready_at > now {
            (self.gate, self.rank) = (Gate::Delayed, rank_of(self.ready_at.as_nanos()));
        } else {
            // It stays ready if the clock is set back.
            self.ready_at = Time::default();
        }
    }

    /// Takes in how a job that it comes after stands now.
    pub(super) fn hear(&mut self, dependency: &str, standing: Standing, now: Time) {
        match standing {
            Standing::Done => self.waits_for.remove(dependency),
            _ => self.waits_for.insert(dependency.to_owned()),
        };
        match standing {
            Standing::Stuck => self.blocked_by.insert(dependency.to_owned()),
            _ => self.blocked_by.remove(dependency),
        };
        if matches!(self.state, JobState::Waiting | JobState::Blocked) {
            self.wait(now);
        }
    }

    pub(super) fn start(&mut self, fence: Fence, owner: Option<String>) {
        self.enter(JobState::Running, rank_of(fence.get()));
        (self.attempts, self.fence, self.owner) = (self.attempts + 1, Some(fence), owner);
    }

    pub(super) fn complete(&mut self, result: Box<RawValue>, now: Time) {
        self.enter(JobState::Done, 0);
        (self.result, self.error, self.finished_at) = (Some(result), None, Some(now));
    }

    /// Ends an attempt that its worker has failed.
    pub(super) fn fail(&mut self, reason: String, now: Time) {
        let doublings = self.attempts.saturating_sub(1).min(MOST_DOUBLINGS);
        self.ready_at = now + self.policy.backoff.saturating_mul(1 << doublings);
        self.end_attempt(reason, now);
    }

    /// Ends an attempt that its worker has broken off, and does not count it.
    pub(super) fn give_back(&mut self, now: Time) {
        self.attempts = self.attempts.saturating_sub(1);
        self.wait(now);
    }

    /// Gives it back to wait until it is resumed.
    pub(super) fn suspend(&mut self, now: Time) {
        self.ready_at = Time::LAST;
        self.give_back(now);
    }

    /// Ends the delay of a job that is waiting.
    pub(super) fn resume(&mut self, now: Time) {
        if self.state == JobState::Waiting {
            self.ready_at = now;
            self.wait(now);
        }
    }

    /// Ends an attempt whose grant has ended first. The next worker may do better at once.
    pub(super) fn lose_worker(&mut self, now: Time) {
        self.end_attempt("its worker gave it up, ran out of time or died".to_owned(), now);
    }

    fn end_attempt(&mut self, reason: String, now: Time) {
        if self.attempts >= self.policy.attempts {
            return self.fail_for_good(reason);
        }
        self.error = Some(reason);
        self.wait(now);
    }

    pub(super) fn fail_for_good(&mut self, reason: String) {
        self.enter(JobState::Failed, 0);
        self.error = Some(reason);
    }

    pub(super) fn cancel(&mut self, now: Time) {
        self.enter(JobState::Cancelled, 0);
        self.finished_at = Some(now);
    }

    pub(super) fn retry(&mut self, now: Time) {
        (self.attempts, self.ready_at, self.finished_at) = (0, Time::default(), None);
        self.wait(now);
    }

    fn enter(&mut self, state: JobState, rank: i64) {
        (self.state, self.gate, self.rank) = (state, Gate::Open, rank);
    }
}

pub(super) fn rank_of(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;

    const NOW: Time = Time::from_nanos(1_000);

    fn running_under(fence: u64) -> StoredJob {
        let mut job = StoredJob::new(Box::default(), RetryPolicy::default(), (Version::new(1), 0));
        job.start(Fence::new(fence), None);
        job
    }

    /// Whoever has seen an earlier grant end must not end the attempt that has begun since.
    #[test]
    fn a_job_is_held_by_its_latest_grant_and_only_while_it_runs() {
        let mut job = running_under(1);
        job.lose_worker(NOW);
        assert!(!job.is_held_by(Fence::new(1)));
        job.start(Fence::new(2), None);
        assert_eq!([1, 2].map(|fence| job.is_held_by(Fence::new(fence))), [false, true]);
    }

    #[test]
    fn a_suspended_job_uses_no_attempt_and_is_ready_once_it_is_resumed() {
        let mut job = running_under(1);
        job.resume(NOW);
        assert_eq!(job.state, JobState::Running);
        job.suspend(NOW);
        assert_eq!((job.state, job.gate, job.attempts), (JobState::Waiting, Gate::Delayed, 0));
        job.resume(NOW);
        assert_eq!((job.state, job.gate), (JobState::Waiting, Gate::Open));
    }

    #[test]
    fn a_finished_job_that_is_kept_forever_has_no_expiry() {
        let mut job = running_under(1);
        job.cancel(NOW);
        assert_eq!(job.expires_at(), Some(NOW + job.policy.keep));
        job.policy.keep = Duration::MAX;
        assert_eq!(job.expires_at(), None);
    }
}
