//! What a client does with a task: start it, poll it, answer it and cancel it.

use std::time::Duration;

use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{
    CallToolResponse, CallToolResult, ClientCapabilities, CreateTaskResult, GetTaskResult,
    InputResponses,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{Ending, StoredTask, no_such_task, stored_id};
use super::{Call, Tasks};
use crate::error::{Code, Error, Result};
use crate::queue::JobState;
use crate::request::{
    OptionalText, Options, Parent, Request, RequestFuture, Step, label, request, retry_key,
};
use crate::secret::Secret;
use crate::store::WriteOptions;

impl<J: Serialize + DeserializeOwned + Send + Sync + 'static> Tasks<J> {
    /// Starts a task for a tool call, and gives what the tool returns.
    ///
    /// A client that has the tasks extension gets the task's id as soon as the task is stored. For any
    /// other, the call waits until the task has ended and gets its result, as from a plain tool.
    pub fn start<'a>(
        &'a self,
        payload: &'a J,
        call: &RequestContext<RoleServer>,
    ) -> StartTask<'a, J> {
        let is_polled = call.client_capabilities().is_some_and(|client| client.supports_tasks());
        let options = Options { timeout: (!is_polled).then_some(self.ttl), ..Options::default() };
        let caller = (self.identify)(call);
        let (must_be_polled, retry_key, owner) = Default::default();
        StartTask {
            tasks: self,
            payload,
            caller,
            is_polled,
            must_be_polled,
            retry_key,
            owner,
            options,
        }
        .cancel_on(call.ct.clone().cancelled_owned())
    }

    /// Answers `tasks/get`.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such task, it has expired or it is another caller's.
    pub fn get(&self, task_id: &str, call: &RequestContext<RoleServer>) -> Request<GetTaskResult> {
        let shown_id = task_id.to_owned();
        self.request_on(task_id, call, async |tasks, id, parent| {
            let task = tasks.current(&id, &parent).await?;
            Ok(GetTaskResult::new(task.describe(shown_id, tasks.poll_interval)))
        })
    }

    /// Answers `tasks/update`. A response to something that is not being asked is ignored, and the
    /// task goes on once all its questions have been answered.
    ///
    /// # Errors
    ///
    /// `not_found`, as for [`get`](Self::get).
    ///
    /// # Cancel safety
    ///
    /// All of the responses are stored, or none.
    pub fn update(
        &self,
        task_id: &str,
        responses: InputResponses,
        call: &RequestContext<RoleServer>,
    ) -> Request<()> {
        self.request_on(task_id, call, async move |Self { records, queue, .. }, id, parent| {
            let answer = records.db.transact(async |tx| {
                let mut task = records.load(&tx, &id).await?;
                let asked = task.questions.len();
                task.answer(&responses);
                if task.questions.len() < asked {
                    records.save(&tx, &id, &mut task)?;
                    if task.questions.is_empty() {
                        queue.resume(&tx, &id).await?;
                    }
                }
                Ok(())
            });
            answer.within(&parent).await
        })
    }

    /// Answers `tasks/cancel`. A task that has ended stays as it is. Once this has returned, the handler
    /// can write nothing more under the task.
    ///
    /// # Errors
    ///
    /// `not_found`, as for [`get`](Self::get).
    ///
    /// # Cancel safety
    ///
    /// The task may be cancelled while its handler runs on. Cancel it again to end that.
    pub fn cancel(&self, task_id: &str, call: &RequestContext<RoleServer>) -> Request<()> {
        self.request_on(task_id, call, async |tasks, id, parent| tasks.stop(&id, &parent).await)
    }

    fn request_on<T, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task_id: &str,
        call: &Call,
        body: impl FnOnce(Self, String, Parent) -> F + Send + 'static,
    ) -> Request<T> {
        let (tasks, id) = (self.clone(), stored_id(task_id, (self.identify)(call).as_deref()));
        Request::with_steps(&self.records.clock, move |parent| body(tasks, id, parent))
    }

    /// Reads a task, after ending it if its job will not run again.
    async fn current(&self, id: &str, parent: &Parent) -> Result<StoredTask> {
        let task = self.records.read(id).within(parent).await?;
        if task.ending.is_some() {
            return Ok(task);
        }
        let job = self.queue.get(id).within(parent).await?.ok_or_else(no_such_task)?;
        let ending = match job.state {
            JobState::Failed => {
                let reason = job.error.unwrap_or_default();
                Ending::internal_error(format!("the task could not be run: {reason}"))
            }
            JobState::Cancelled => Ending::Cancelled,
            _ => return Ok(task),
        };
        self.records.end(id, &ending).within(parent).await
    }

    async fn stop(&self, id: &str, parent: &Parent) -> Result<()> {
        let task = self.records.end(id, &Ending::Cancelled).within(parent).await?;
        if !matches!(task.ending, Some(Ending::Cancelled)) {
            return Ok(());
        }
        match self.queue.cancel(id).within(parent).await {
            // The job has just been finished, or has just expired.
            Err(error) if matches!(error.code(), Code::Conflict | Code::NotFound) => Ok(()),
            cancelled => cancelled,
        }
    }

    /// Waits for the end of a task that no client polls. If no repeat of the call can ask for it either,
    /// the end of the wait cancels it.
    async fn result(&self, id: &str, may_be_repeated: bool, parent: &Parent) -> Result<TaskReply> {
        if let Err(error) = self.queue.outcome(id).within(parent).await {
            if may_be_repeated {
                return Err(error);
            }
            let at_once = Options { timeout: Some(Duration::ZERO), ..Options::default() };
            // If this fails, the task runs to its end unheard.
            let _ = self.stop(id, &Parent::start(at_once, &self.records.clock)).await;
            return Err(error);
        }
        match self.current(id, parent).await?.ending {
            Some(Ending::Completed(result)) => {
                let result: CallToolResult =
                    serde_json::from_value(result.into()).map_err(Error::other)?;
                Ok(TaskReply(Ok(result.into())))
            }
            Some(Ending::Failed(error)) => Ok(TaskReply(Err(error))),
            _ => Err(Error::new(Code::Cancelled, "the task has been cancelled")),
        }
    }
}

/// A request to start a task, from [`Tasks::start`].
///
/// It ends when the client cancels the tool call. If it waits for the task's result, its timeout is the
/// task's TTL by default. Without a [retry key](Self::retry_key) the task is then cancelled when it stops
/// waiting, which can take a second more.
///
/// # Errors
///
/// `limit_exceeded` for a payload of more than 4 MiB, or a caller's identity of more than 1 KiB.
/// `invalid_input` for a retry key that comes again with another payload.
///
/// # Cancel safety
///
/// If it is dropped once the task has been stored, the task runs, and only a repeat with the same retry
/// key hears of it.
///
/// # Examples
///
/// ```
/// use leasehold::rmcp_3::tasks::{TaskReply, Tasks};
/// use rmcp::{RoleServer, service::RequestContext};
///
/// async fn crawl(
///     tasks: &Tasks<u32>,
///     retry_key: Option<String>,
///     call: RequestContext<RoleServer>,
/// ) -> leasehold::Result<TaskReply> {
///     tasks.start(&100_000, &call).retry_key(retry_key).require_extension().await
/// }
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct StartTask<'a, J> {
    tasks: &'a Tasks<J>,
    payload: &'a J,
    caller: Option<String>,
    is_polled: bool,
    must_be_polled: bool,
    retry_key: Option<Result<Box<str>>>,
    owner: Option<Result<Box<str>>>,
    options: Options,
}

request!(impl['a, J] StartTask<'a, J> where [J: Serialize + DeserializeOwned + Send + Sync + 'static] => 'a, TaskReply);

impl<'a, J: Serialize + DeserializeOwned + Send + Sync + 'static> StartTask<'a, J> {
    /// Refuses a client that lacks the tasks extension, with the protocol's error for that. This is for
    /// a tool that takes longer than a client would wait, or that [asks](super::RunningTask::ask).
    pub fn require_extension(self) -> Self {
        Self { must_be_polled: true, ..self }
    }

    /// Makes the call safe to repeat. For 15 minutes after it has started a task, a call by the same
    /// [caller](Tasks::identify) with the same key and payload gets that task, and starts no other.
    ///
    /// If the call waits for the result, the task outlives it, so a client that has timed out can ask
    /// again. An empty key counts as none.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self {
        self.retry_key = retry_key(key).transpose().or(self.retry_key);
        self
    }

    /// Says whose [retry key](Self::retry_key) this is, so that two agents can pick the same.
    pub fn by(mut self, owner: impl OptionalText) -> Self {
        self.owner = label("the owner", owner).transpose().or(self.owner);
        self
    }

    fn start(self) -> RequestFuture<'a, TaskReply> {
        let Self { tasks, payload, caller, is_polled, must_be_polled, retry_key, owner, options } =
            self;
        let Tasks { records, queue, ttl, poll_interval, .. } = tasks;
        let parent = Parent::start(options, &records.clock);
        RequestFuture::new(async move {
            if must_be_polled && !is_polled {
                return Ok(TaskReply(Err(extension_is_missing())));
            }
            label("the caller's identity", &caller)?;
            let (key, mut write_options) = (retry_key.transpose()?, WriteOptions::default());
            write_options.owner = owner;
            if let Some(key) = &key {
                write_options.set_retry_key(&**key);
                write_options.set_arguments(&(payload, is_polled));
            }
            // A repeat is given the seed. That is stored, but the key, and so the task's id, is not.
            let ids_from = |seed: Secret| {
                let task_id =
                    Secret::digest([&*seed.expose(), key.as_deref().unwrap_or_default()]).expose();
                (stored_id(&task_id, caller.as_deref()), task_id)
            };
            let create = records.db.transact(async |tx| {
                let seed = Secret::random()?;
                let (id, _) = ids_from(seed);
                let now = records.now(&tx).await?;
                let mut task = StoredTask::new(caller.clone(), is_polled, *ttl, now);
                records.save(&tx, &id, &mut task)?;
                queue.push(payload).id(&id).deadline(task.expires_at).inside(&tx).await?;
                Ok((seed, task))
            });
            let call = Vec::from_iter(["start", queue.name()].into_iter().chain(caller.as_deref()));
            let started =
                create.for_call(&call, write_options).with_outcome().within(&parent).await?;
            let (seed, mut task) = started.value;
            let (id, task_id) = ids_from(seed);
            if started.is_repeat {
                task = tasks.current(&id, &parent).await.map_err(advise_a_new_key)?;
            }
            if !is_polled {
                return tasks.result(&id, key.is_some(), &parent).await;
            }
            let created = CreateTaskResult::new(task.describe(task_id, *poll_interval).task);
            Ok(TaskReply(Ok(created.into())))
        })
    }
}

/// A repeat may come after its task has expired, and would never get further with the same key.
fn advise_a_new_key(error: Error) -> Error {
    match error.code() {
        Code::NotFound => {
            error.with_next_step("The task has expired. Call again with a new retry key.")
        }
        _ => error,
    }
}

pub(super) fn extension_is_missing() -> ErrorData {
    let required = ClientCapabilities::builder().enable_tasks().build();
    ErrorData::missing_required_client_capability(required)
}

/// What a tool that has [started](Tasks::start) a task returns: the task, its result or a protocol
/// error. `Debug` hides it, since it may have the task's id.
///
/// # Examples
///
/// A tool that has other replies too turns it into rmcp's type for all of them.
///
/// ```
/// use leasehold::rmcp_3::tasks::TaskReply;
/// use rmcp::handler::server::tool::IntoCallToolResult;
///
/// fn respond(reply: TaskReply) -> Result<rmcp::model::CallToolResponse, rmcp::ErrorData> {
///     reply.into_call_tool_result()
/// }
/// ```
#[must_use = "only the client can use the task, so return this from the tool"]
pub struct TaskReply(Result<CallToolResponse, ErrorData>);

impl IntoCallToolResult for TaskReply {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        self.0
    }
}

impl std::fmt::Debug for TaskReply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TaskReply").finish_non_exhaustive()
    }
}
