//! `jobs`: a queue's jobs, and retrying and cancelling them.

use clap::ValueEnum;
use leasehold::queue::{JobInfo, JobState};
use leasehold::{Code, Queue};
use serde_json::json;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::location::Location;
use crate::output::{Output, printable_json};
use crate::records::Json;

/// Those that may need a person come first.
const STATES: [JobState; 6] = {
    use JobState::*;
    [Failed, Blocked, Running, Waiting, Cancelled, Done]
};

/// List a queue's jobs, or retry or cancel some
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold jobs crawl
  leasehold jobs crawl --state failed --json
  leasehold jobs crawl retry site-1 site-2
  leasehold jobs crawl cancel site-3")]
pub struct Jobs {
    /// The queue's name
    queue: String,
    /// What to do, in place of listing
    #[arg(requires = "ids")]
    action: Option<Action>,
    /// The jobs to do it to
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// List only those that are failed, blocked, running, waiting, cancelled or done
    #[arg(long, value_parser = parse_state, value_delimiter = ',', conflicts_with = "action")]
    state: Vec<JobState>,
    /// List at most this many
    #[arg(long, value_name = "N", conflicts_with = "action")]
    limit: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Give a failed or cancelled job all its attempts again, and free the jobs that it has blocked
    Retry,
    /// Cancel a job that is not done. If a worker has it, that loses it
    Cancel,
}

fn parse_state(name: &str) -> std::result::Result<JobState, String> {
    let state = STATES.into_iter().find(|state| state.to_string() == name);
    state.ok_or_else(|| format!("it is none of {}", STATES.map(|it| it.to_string()).join(", ")))
}

impl Jobs {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let db = location.read_only()?;
        if !db.queues().wait()?.contains(&self.queue) {
            let message = format!("there is no queue {:?}", self.queue);
            return Err(Failure::new(Code::NotFound, message));
        }
        let Some(action) = self.action else { return self.list(&db.queue(&self.queue), out) };
        drop(db);

        let queue = location.writable()?.queue::<Json, Json>(&self.queue);
        let verb = action.past_tense();
        let checked = self.ids.iter().try_for_each(|id| action.check(&queue, id));
        checked.map_err(|failure| failure.and(format_args!("nothing was {verb}")))?;
        let (mut done, mut outcome) = (Vec::new(), Ok(()));
        for id in &self.ids {
            if !done.contains(&id) {
                outcome = action.apply(&queue, id);
                if outcome.is_err() {
                    break;
                }
                done.push(id);
            }
        }
        // A closed pipe must not cut the work short, so this comes last.
        for id in done {
            out.done(&json!({ "id": id, verb: true }), format_args!("{verb} the job {id:?}"))?;
        }
        outcome
    }

    fn list(&self, queue: &Queue<Json, Json>, out: &mut Output) -> Result {
        let states = if self.state.is_empty() { &STATES[..] } else { &self.state };
        let jobs = states.iter().flat_map(|&state| jobs_in(queue, state));
        let header = ["ID", "STATE", "ATTEMPTS", "PRIORITY", "OWNER", "NOTE", "PAYLOAD"];
        out.list(header, jobs.take(self.limit.unwrap_or(usize::MAX)), |job| {
            let note = note_on(&job);
            [
                job.id,
                job.state.to_string(),
                job.attempts.to_string(),
                job.priority.to_string(),
                job.owner.unwrap_or_else(|| "-".into()),
                note.unwrap_or_else(|| "-".into()),
                printable_json(job.payload.as_deref().unwrap_or(RawValue::NULL).get()),
            ]
        })
    }
}

impl Action {
    /// Refuses what [`apply`](Self::apply) would, so that one wrong id among several changes nothing.
    fn check(self, queue: &Queue<Json, Json>, id: &str) -> Result {
        let Some(JobInfo { state, .. }) = queue.get(id).wait()? else {
            let message = format!("there is no job {id:?} in the queue {:?}", queue.name());
            return Err(Failure::new(Code::NotFound, message));
        };
        let is_allowed = match self {
            Self::Retry => matches!(state, JobState::Failed | JobState::Cancelled),
            Self::Cancel => state != JobState::Done,
        };
        let message = format!("the job {id:?} is {state}, so it cannot be {}", self.past_tense());
        if is_allowed { Ok(()) } else { Err(Failure::new(Code::Conflict, message)) }
    }

    fn apply(self, queue: &Queue<Json, Json>, id: &str) -> Result {
        Ok(match self {
            Self::Retry => queue.retry(id).wait(),
            Self::Cancel => queue.cancel(id).wait(),
        }?)
    }

    fn past_tense(self) -> &'static str {
        match self {
            Self::Retry => "retried",
            Self::Cancel => "cancelled",
        }
    }
}

/// Reads a page at a time.
fn jobs_in(
    queue: &Queue<Json, Json>,
    state: JobState,
) -> impl Iterator<Item = Result<JobInfo<Json, Json>>> {
    let mut cursor = Some(None::<String>);
    let pages = std::iter::from_fn(move || {
        Some(match queue.list(state).after(cursor.take()?).limit(1000).wait() {
            Ok(page) => {
                cursor = page.next.map(Some);
                page.jobs.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error.into())],
        })
    });
    pages.flatten()
}

/// What best explains the job's state.
fn note_on(job: &JobInfo<Json, Json>) -> Option<String> {
    match job.state {
        JobState::Blocked => Some(format!("blocked by {}", job.blocked_by.join(", "))),
        JobState::Waiting if !job.waits_for.is_empty() => {
            Some(format!("after {}", job.waits_for.join(", ")))
        }
        JobState::Running => job.progress.as_ref().map(|note| printable_json(&note.to_string())),
        JobState::Done => job.result.as_ref().map(|result| printable_json(result.get())),
        _ => job.error.clone(),
    }
}
