//! How jobs stand, for those who do not work on them.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::RawQueue;
use super::recovery::LOOK_EVERY;
use super::state::StoredJob;
use crate::error::Result;
use crate::json;
use crate::request::{OptionalText, Options, Parent, RequestFuture, Step, request};
use crate::store::{Find, Record};

/// Where a job is in its life. It displays and serialises in lower case.
///
/// # Examples
///
/// ```
/// assert_eq!(leasehold::queue::JobState::Waiting.to_string(), "waiting");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Where a job is in its life."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It waits for a worker, for its delay or for other jobs.
    Waiting,
    /// A worker has it.
    Running,
    /// It has been completed.
    Done,
    /// It has no attempt left.
    Failed,
    /// It has been cancelled.
    Cancelled,
    /// It comes after a job that has failed, has been cancelled or is blocked.
    Blocked,
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How a job stands.
///
/// # Examples
///
/// ```
/// use leasehold::queue::JobState;
///
/// let queue = leasehold::Database::memory().queue::<u32, ()>("jobs");
/// let id = queue.push(&7).wait()?;
/// queue.take().wait()?.fail("the site is down").wait()?;
///
/// let job = queue.get(id).wait()?.unwrap();
/// assert_eq!((job.state, job.error.as_deref()), (JobState::Waiting, Some("the site is down")));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "How a job stands."))]
#[non_exhaustive]
pub struct JobInfo<J, R> {
    /// Its id.
    pub id: String,
    /// Where it is in its life.
    pub state: JobState,
    /// What was pushed, unless that does not fit this program's type.
    pub payload: Option<J>,
    /// Its priority.
    pub priority: i32,
    /// How often it has been taken.
    pub attempts: u32,
    /// The worker that took it last.
    pub owner: Option<String>,
    /// The last progress that a worker noted.
    pub progress: Option<serde_json::Value>,
    /// Its result, if it is done and that fits this program's type.
    pub result: Option<R>,
    /// Why its last attempt failed. A job that has completed has none.
    pub error: Option<String>,
    /// The jobs that it comes after and that are not done.
    pub waits_for: Vec<String>,
    /// Those of them that have failed, have been cancelled or are blocked.
    pub blocked_by: Vec<String>,
}

impl<J: DeserializeOwned, R: DeserializeOwned> JobInfo<J, R> {
    pub(super) fn of(Record { id, value: job, .. }: Record<StoredJob>) -> Self {
        Self {
            id,
            state: job.state,
            payload: serde_json::from_str(job.payload.get()).ok(),
            priority: job.priority,
            attempts: job.attempts,
            progress: job.progress.as_ref().and_then(|note| serde_json::from_str(note.get()).ok()),
            result: result_of(&job).ok().filter(|_| job.state == JobState::Done),
            owner: job.owner,
            error: job.error,
            waits_for: job.waits_for.into_iter().collect(),
            blocked_by: job.blocked_by.into_iter().collect(),
        }
    }
}

fn result_of<R: DeserializeOwned>(job: &StoredJob) -> Result<R> {
    json::decode_as(job.result.as_deref().unwrap_or(RawValue::NULL).get(), "the job's result")
}

/// What has become of a job that will not run again unless somebody steps in.
///
/// # Examples
///
/// ```
/// use leasehold::queue::JobOutcome;
///
/// let queue = leasehold::Database::memory().queue::<u32, ()>("jobs");
/// queue.push(&1).id("first").wait()?;
/// queue.push(&2).id("second").after(["first"]).wait()?;
/// queue.cancel("first").wait()?;
/// assert_eq!(queue.outcome("second").wait()?, JobOutcome::Blocked(vec!["first".into()]));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "What has become of a job."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobOutcome<R> {
    /// It was completed with this result.
    Done(R),
    /// Its last attempt failed for this reason.
    Failed(String),
    /// It was cancelled.
    Cancelled,
    /// It comes after these jobs, which have failed, have been cancelled or are blocked.
    Blocked(Vec<String>),
}

/// How many jobs a queue has in each state.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<u32, ()>("jobs");
/// queue.push(&1).wait()?;
/// assert_eq!(queue.stats().wait()?.waiting, 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "How many jobs are in each state."))]
#[non_exhaustive]
pub struct QueueStats {
    /// Those that wait for a worker, for their delay or for other jobs.
    pub waiting: u64,
    /// Those that a worker has.
    pub running: u64,
    /// Those that have been completed, and are still kept.
    pub done: u64,
    /// Those that have no attempt left.
    pub failed: u64,
    /// Those that have been cancelled, and are still kept.
    pub cancelled: u64,
    /// Those that come after a job that has failed, has been cancelled or is blocked.
    pub blocked: u64,
}

/// One page of a queue's jobs.
///
/// # Examples
///
/// ```
/// use leasehold::queue::JobState;
///
/// let queue = leasehold::Database::memory().queue::<u32, ()>("jobs");
/// let page = queue.list(JobState::Failed).wait()?;
/// assert_eq!((page.jobs, page.next), (vec![], None));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "One page of a queue's jobs."))]
#[non_exhaustive]
pub struct JobPage<J, R> {
    /// The jobs.
    pub jobs: Vec<JobInfo<J, R>>,
    /// What to start after for the next page. Absent on the last one.
    pub next: Option<String>,
}

/// A request for one page of the jobs in some state.
///
/// # Cancel safety
///
/// Dropping it has no effect.
///
/// # Examples
///
/// ```
/// use leasehold::queue::JobState;
///
/// let queue = leasehold::Database::memory().queue::<u32, ()>("jobs");
/// queue.push(&1).wait()?;
/// queue.push(&2).priority(1).wait()?;
/// assert_eq!(queue.list(JobState::Waiting).limit(1).wait()?.jobs[0].payload, Some(2));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct ListJobs<J, R> {
    queue: RawQueue,
    find: Find<StoredJob>,
    options: Options,
    types: PhantomData<fn() -> (J, R)>,
}

request!(impl[J, R] ListJobs<J, R> where [J: DeserializeOwned, R: DeserializeOwned] => 'static, JobPage<J, R>);

impl<J: DeserializeOwned, R: DeserializeOwned> ListJobs<J, R> {
    pub(super) fn new(queue: &RawQueue, state: JobState) -> Self {
        let (find, options) = (queue.by_state.find(state), Options::default());
        Self { queue: queue.clone(), find, options, types: PhantomData }
    }

    /// Starts after the page whose [`next`](JobPage::next) this is.
    pub fn after(self, cursor: impl OptionalText) -> Self {
        Self { find: self.find.after(cursor), ..self }
    }

    /// Sets the most jobs that the page may have: 100 by default, and at most 1,000.
    pub fn limit(self, limit: impl Into<Option<usize>>) -> Self {
        Self { find: self.find.limit(limit), ..self }
    }

    fn start(self) -> RequestFuture<'static, JobPage<J, R>> {
        let Self { queue, find, options, .. } = self;
        let parent = Parent::start(options, queue.clock());
        RequestFuture::new(async move {
            queue.prepare(&parent).await?;
            queue.recover_all(&parent).await?;
            let page = find.within(&parent).await?;
            Ok(JobPage {
                jobs: page.records.into_iter().map(JobInfo::of).collect(),
                next: page.next,
            })
        })
    }
}

impl RawQueue {
    pub(super) async fn stats(&self, parent: &Parent) -> Result<QueueStats> {
        self.recover_all(parent).await?;
        let count = |state: JobState| self.by_state.count(state).within(parent);
        Ok(QueueStats {
            waiting: count(JobState::Waiting).await?,
            running: count(JobState::Running).await?,
            done: count(JobState::Done).await?,
            failed: count(JobState::Failed).await?,
            cancelled: count(JobState::Cancelled).await?,
            blocked: count(JobState::Blocked).await?,
        })
    }

    pub(super) async fn outcome<R: DeserializeOwned>(
        &self,
        id: &str,
        parent: &Parent,
    ) -> Result<JobOutcome<R>> {
        const AN_OUTCOME: &str = "the job to finish";
        loop {
            let seen = self.jobs.version().within(parent).await?;
            let job = self.current(id, parent).await?.ok_or_else(|| self.no_such_job(id))?.value;
            return Ok(match job.state {
                JobState::Done => JobOutcome::Done(result_of(&job)?),
                JobState::Failed => JobOutcome::Failed(job.error.unwrap_or_default()),
                JobState::Cancelled => JobOutcome::Cancelled,
                JobState::Blocked => JobOutcome::Blocked(job.blocked_by.into_iter().collect()),
                JobState::Waiting | JobState::Running => {
                    parent.check_may_wait(AN_OUTCOME).await?;
                    let look_again = (job.state == JobState::Running).then_some(LOOK_EVERY);
                    let paused = self.pause(seen, Duration::MAX, look_again, parent).await;
                    parent.check(AN_OUTCOME).await.and(paused)?;
                    continue;
                }
            });
        }
    }
}
