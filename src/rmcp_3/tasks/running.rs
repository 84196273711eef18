//! Runs a handler on a task, until it returns, asks a new question or loses the task.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, InputRequest, InputRequests, InputResponses};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Notify;

use super::Tasks;
use super::record::{Ending, TaskRecords, to_object};
use super::requests::extension_is_missing;
use crate::error::{Code, Result};
use crate::lock::{Proof, Under};
use crate::queue::{Job, JobChange, Work};
use crate::request::{Request, Step, label};
use crate::rt::sync::os::Mutex;

impl<J: Serialize + DeserializeOwned + Send + Sync + 'static> Tasks<J> {
    /// Runs `handler` on up to `at_once` tasks at a time, whichever replicas have started them.
    ///
    /// The handler returns what a tool would. The [module's page](super) says how often it runs, and
    /// what becomes of its failures. Some process has to be running this for any task to finish.
    ///
    /// Run it [`beside`](Work::beside) the server. When that ends, the handlers are dropped and their
    /// tasks go on elsewhere, without using up an attempt.
    pub fn work<'a, T, F>(
        &self,
        at_once: usize,
        handler: impl Fn(RunningTask<J>) -> F + Send + Sync + 'a,
    ) -> Work<'a, J, ()>
    where
        T: IntoCallToolResult,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        let (records, handler) = (self.records.clone(), Arc::new(handler));
        let work = self.queue.work(at_once, move |job| {
            let (records, handler) = (records.clone(), Arc::clone(&handler));
            async move { run(records, job, move |task| ending_of(handler, task)).await }
        });
        work.grace(Duration::ZERO)
    }
}

/// One attempt at a task. On `Ok` the queue completes the job, unless it has been suspended or lost.
async fn run<J: Send + Sync, F: Future<Output = Result<Ending>>>(
    records: TaskRecords,
    job: Job<J>,
    handle: impl FnOnce(RunningTask<J>) -> F,
) -> Result<()> {
    let id = job.id();
    let read =
        records.db.transact(async |tx| Ok((records.load(&tx, id).await?, records.now(&tx).await?)));
    let (task, now) = read.await?;
    if task.ending.is_some() {
        return Ok(());
    }
    let attempt = Arc::new(Attempt {
        records: records.clone(),
        caller: task.caller,
        answers: task.answers,
        questions: Mutex::default(),
        has_asked: Notify::new(),
    });
    let is_over = job.lost().timeout(task.expires_at.since(now.database));

    // The handler is polled first, so the questions that it asks side by side are all there.
    let ending = tokio::select! {
        biased;
        ending = handle(RunningTask { job: job.clone(), attempt: Arc::clone(&attempt) }) => Some(ending?),
        () = attempt.has_asked.notified() => None,
        lost = is_over.into_future() => return lost.map(drop),
    };
    let stored = match ending {
        Some(ending) => records.end(id, &ending).under(&job).await.map(drop),
        None if task.is_polled => attempt.suspend(&job).await,
        None => {
            records.end(id, &Ending::Failed(extension_is_missing())).under(&job).await.map(drop)
        }
    };
    match stored {
        // Another attempt would only make the same again.
        Err(error) if matches!(error.code(), Code::LimitExceeded | Code::InvalidInput) => {
            let reason = &error.report().message;
            let ending = Ending::internal_error(format!("the task cannot be stored: {reason}"));
            records.end(id, &ending).under(&job).await.map(drop)
        }
        stored => stored,
    }
}

/// Calls the handler. It fails only if the attempt is worth making again.
async fn ending_of<J, T: IntoCallToolResult, F: Future<Output = Result<T>>>(
    handler: Arc<impl Fn(RunningTask<J>) -> F>,
    task: RunningTask<J>,
) -> Result<Ending> {
    let handled = AssertUnwindSafe(async move { handler(task).await }).catch_unwind().await;
    let response = match handled {
        Err(_) => return Ok(Ending::internal_error("the task's handler panicked")),
        Ok(Err(error)) if matches!(error.code(), Code::Storage | Code::OutcomeUnknown) => {
            return Err(error);
        }
        Ok(result) => result.into_call_tool_result(),
    };
    Ok(match response {
        Ok(CallToolResponse::Complete(result)) => Ending::Completed(to_object(&result)),
        Ok(_) => {
            Ending::internal_error("the task's handler returned something other than a result")
        }
        Err(error) => Ending::Failed(error),
    })
}

/// A task in the hands of its handler. Clones are handles to the same attempt.
///
/// Pass it to [`under`](crate::store::Write::under) for a write that is made only while the task is this
/// handler's.
///
/// # Examples
///
/// ```
/// use leasehold::rmcp_3::tasks::RunningTask;
/// use leasehold::{Database, Result};
///
/// /// Counts each of the payload's words exactly once, however often its process is killed.
/// async fn count(db: &Database, task: RunningTask<Vec<String>>) -> Result<()> {
///     let counts = db.collection::<u64>("counts");
///     let done = task.last_checkpoint()?.unwrap_or(0);
///     for (place, word) in task.payload().iter().enumerate().skip(done) {
///         let step = db.transact(async |tx| {
///             let count = tx.get(&counts, word).await?.map_or(0, |record| record.value);
///             tx.put(&counts, word, &(count + 1))?;
///             task.checkpoint(&(place + 1)).inside(&tx).await
///         });
///         step.await?;
///     }
///     Ok(())
/// }
/// ```
pub struct RunningTask<J> {
    job: Job<J>,
    attempt: Arc<Attempt>,
}

struct Attempt {
    records: TaskRecords,
    caller: Option<String>,
    /// None can come during an attempt, since no question is stored until it has ended.
    answers: InputResponses,
    questions: Mutex<InputRequests>,
    has_asked: Notify,
}

impl Attempt {
    async fn suspend<J: Send + Sync>(&self, job: &Job<J>) -> Result<()> {
        let (records, questions) = (&self.records, std::mem::take(&mut *self.questions.lock()));
        let suspend = records.db.transact(async |tx| {
            let mut task = records.load(&tx, job.id()).await?;
            if task.ending.is_some() {
                return Ok(());
            }
            task.questions = questions.clone();
            records.save(&tx, job.id(), &mut task)?;
            job.suspend().inside(&tx).await
        });
        suspend.await
    }
}

impl<J> RunningTask<J> {
    /// What the task was [started](Tasks::start) with.
    pub fn payload(&self) -> &J {
        self.job.payload()
    }

    /// Who started the task, if they have an [identity](Tasks::identify).
    pub fn caller(&self) -> Option<&str> {
        self.attempt.caller.as_deref()
    }

    /// Stores how far the handler has got, in up to 4 MiB, for when it runs again. The client does not
    /// see it.
    pub fn checkpoint(&self, state: &impl Serialize) -> JobChange {
        self.job.progress(state)
    }

    /// The last [checkpoint](Self::checkpoint) that was stored before this run of the handler.
    ///
    /// # Errors
    ///
    /// `type_mismatch` if it is not an `S`.
    pub fn last_checkpoint<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        self.job.last_progress()
    }

    /// Sets the `statusMessage` that the client sees until the task ends.
    ///
    /// # Errors
    ///
    /// `limit_exceeded` past 1 KiB, and `lease_lost` if the task is no longer this handler's.
    ///
    /// # Cancel safety
    ///
    /// It is withdrawn, or it lands whole.
    pub fn set_status(&self, message: impl AsRef<str>) -> Request<()>
    where
        J: Send + Sync + 'static,
    {
        let (Self { job, attempt }, message) =
            (self.clone(), label("a status message", message.as_ref()));
        Request::with_steps(&self.attempt.records.clock, async move |parent| {
            let message = message?.map(String::from);
            let set =
                attempt.records.change(job.id(), |task| task.status_message = message.clone());
            set.under(&job).within(&parent).await.map(drop)
        })
    }

    /// Gives the client's response to a request, such as an elicitation. `key` names the question for
    /// the task's whole life, and no key is asked twice.
    ///
    /// If the client has yet to answer, **the handler is dropped here**. The task then waits in the
    /// database, where it takes up no worker and outlasts any restart. When the answer comes, the
    /// handler runs again from the top, and this call returns at once. So store a
    /// [checkpoint](Self::checkpoint) first for any work that should not be repeated.
    ///
    /// Questions that are awaited together, as with `join!`, are put to the client together. The
    /// response is as the client sent it, and may be a refusal or of any shape. If the client lacks the
    /// tasks extension, its call fails with the protocol's error for that.
    pub async fn ask(&self, key: impl Into<String>, request: InputRequest) -> Value {
        let (key, Attempt { answers, questions, has_asked, .. }) = (key.into(), &*self.attempt);
        if let Some(answer) = answers.get(&key) {
            return answer.clone();
        }
        questions.lock().entry(key).or_insert(request);
        has_asked.notify_one();
        std::future::pending().await
    }
}

impl<J> Under for &RunningTask<J> {
    fn proof(self) -> Proof {
        self.job.proof()
    }
}

impl<J> Clone for RunningTask<J> {
    fn clone(&self) -> Self {
        Self { job: self.job.clone(), attempt: Arc::clone(&self.attempt) }
    }
}

impl<J> fmt::Debug for RunningTask<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningTask").field("job", &self.job).finish_non_exhaustive()
    }
}
