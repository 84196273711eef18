//! MCP tasks that outlive their server.
//!
//! rmcp's `TaskManager` keeps tasks in one process's memory. [`Tasks`] keeps them in a [`Database`] and
//! runs them on its [work queue](crate::queue). So any replica answers `tasks/get`, `tasks/update` and
//! `tasks/cancel`, and a task whose process has died runs again on another.
//!
//! A server needs three things: a tool that calls [`Tasks::start`], a handler that is given to
//! [`Tasks::work`], and [`task_methods!`] in its `ServerHandler`.
//!
//! ```no_run
//! use leasehold::rmcp_3::tasks::{TaskReply, Tasks, task_methods};
//! use leasehold::rmcp_3::{serve_stdio, with_reports};
//! use leasehold::{Database, Result};
//! use rmcp::model::{ServerCapabilities, ServerConfig};
//! use rmcp::service::RequestContext;
//! use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
//!
//! struct Server {
//!     tasks: Tasks<u32>,
//! }
//!
//! #[tool_router]
//! impl Server {
//!     /// Counts to a thousand.
//!     #[tool]
//!     async fn count(&self, call: RequestContext<RoleServer>) -> Result<TaskReply> {
//!         self.tasks.start(&1000, &call).await
//!     }
//! }
//!
//! #[tool_handler(router = with_reports(Self::tool_router()))]
//! impl ServerHandler for Server {
//!     task_methods!(tasks);
//!
//!     fn get_info(&self) -> ServerConfig {
//!         ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let tasks = Tasks::new(&Database::open("state.db").await?, "counts");
//!     let work = tasks.work(4, async |task| {
//!         for n in task.last_checkpoint()?.unwrap_or(0)..*task.payload() {
//!             task.checkpoint(&(n + 1)).await?;
//!         }
//!         Ok("done".to_owned())
//!     });
//!     work.beside(serve_stdio(Server { tasks })).await
//! }
//! ```
//!
//! # How often a handler runs
//!
//! A handler starts from the top each time: after its server has ended or died, and after each question
//! that it has [asked](RunningTask::ask) has been answered. It is given its last
//! [checkpoint](RunningTask::checkpoint) and all the answers so far. Writes that commit together with a
//! checkpoint are made exactly once. Anything else that it does happens at least once.
//!
//! A request gives up after 30 s by default, and passing that error on ends the task. So give a wait that
//! may be longer, such as for a rate or a permit, a timeout of `Duration::MAX`.
//!
//! # How a task ends
//!
//! | What happens | The task is |
//! |---|---|
//! | The handler returns what a tool may return | `completed` |
//! | It fails with an [`Error`] | `completed`, with `isError` and the report, as a tool would be |
//! | It fails with `storage` or `outcome_unknown`, or its process dies | run again, and `failed` after its last [attempt](Tasks::attempts) |
//! | Its work is [stopped](crate::queue::Work), as when its server ends | run again, with no attempt used up |
//! | It panics, returns rmcp's `ErrorData`, or returns more than 16 MiB | `failed` |
//! | Its payload does not fit the type of the worker that takes it | `failed` |
//! | The client cancels it | `cancelled`, and the handler is dropped |
//! | Its [TTL](Tasks::ttl) passes, in any state | not found, and the handler is dropped |
//!
//! # Ids
//!
//! A task's id has 128 random bits, and only its client is told it. The database has a digest of the id
//! and of the [caller](Tasks::identify), which is what listings and errors show. rmcp itself logs whole
//! messages at its debug level.
//!
//! With a [retry key](StartTask::retry_key), the id is only as secret as the key for 15 minutes: whoever
//! can repeat the call as the same caller, or can read the database and guess the key, gets the id.

// `record` has what is stored and the rules of its life, `requests` the client's side, and `running`
// the handler's.

mod record;
mod requests;
mod running;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::service::RequestContext;

use self::record::TaskRecords;
pub use self::requests::{StartTask, TaskReply};
pub use self::running::RunningTask;
#[doc(inline)]
pub use crate::__rmcp_3_task_methods as task_methods;
use crate::database::Database;
#[cfg(doc)]
use crate::error::Error;
use crate::queue::Queue;

/// What the names of the collection and of the queue start with. The number is the format.
const PREFIX: &str = "leasehold-tasks-1";

type Call = RequestContext<RoleServer>;
type Identify = dyn Fn(&Call) -> Option<String> + Send + Sync;

/// A server's tasks, each with a payload of type `J`. Clones are handles to the same tasks.
///
/// A server has one of these. If several of its tools start tasks, make `J` an enum. The
/// [module's page](self) has a whole server.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::rmcp_3::Tasks;
///
/// let db = leasehold::Database::memory();
/// let crawls = Tasks::<String>::new(&db, "crawls").ttl(Duration::from_secs(3600));
/// ```
pub struct Tasks<J> {
    records: TaskRecords,
    queue: Queue<J>,
    ttl: Duration,
    poll_interval: Duration,
    identify: Arc<Identify>,
}

impl<J> Tasks<J> {
    /// A handle to the tasks of this name. Give every replica of a server the same.
    pub fn new(db: &Database, name: impl AsRef<str>) -> Self {
        let name = format!("{PREFIX}/{}", name.as_ref());
        Self {
            records: TaskRecords::new(db, &name),
            queue: db.queue(name),
            ttl: Duration::from_secs(24 * 3600),
            poll_interval: Duration::from_secs(1),
            identify: Arc::new(|_| None),
        }
    }

    /// Sets how long a task that is started through this handle exists, from its start and whether or
    /// not it has finished: a day by default.
    #[must_use]
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.ttl = ttl.into().unwrap_or(self.ttl);
        self
    }

    /// Sets how often clients are asked to poll: every second by default.
    #[must_use]
    pub fn poll_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.poll_interval = interval.into().unwrap_or(self.poll_interval);
        self
    }

    /// Sets how often a task that is started through this handle may lose its process or its database
    /// before it fails: 5 times by default. Waiting for input does not count, nor does an orderly stop.
    #[must_use]
    pub fn attempts(self, attempts: impl Into<Option<u32>>) -> Self {
        Self { queue: self.queue.attempts(attempts), ..self }
    }

    /// Says who has made a request, usually from what your authentication has left in its `extensions`.
    ///
    /// A task is then found only by the caller who started it. By default nobody has an identity, and
    /// whoever has a task's id can use it.
    #[must_use]
    pub fn identify(
        self,
        caller: impl Fn(&RequestContext<RoleServer>) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { identify: Arc::new(caller), ..self }
    }
}

impl<J> Clone for Tasks<J> {
    fn clone(&self) -> Self {
        Self {
            records: self.records.clone(),
            queue: self.queue.clone(),
            identify: Arc::clone(&self.identify),
            ..*self
        }
    }
}

impl<J> fmt::Debug for Tasks<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("queue", &self.queue).finish_non_exhaustive()
    }
}

/// Writes `get_task`, `update_task` and `cancel_task` in an `impl ServerHandler`, given the name of the
/// server's field that holds its [`Tasks`].
///
/// rmcp calls them only if `get_info` has `enable_tasks()` among its capabilities.
#[doc(hidden)]
#[macro_export]
macro_rules! __rmcp_3_task_methods {
    ($($field:tt)+) => {
        async fn get_task(
            &self,
            request: ::rmcp::model::GetTaskParams,
            call: ::rmcp::service::RequestContext<::rmcp::RoleServer>,
        ) -> ::std::result::Result<::rmcp::model::GetTaskResult, ::rmcp::ErrorData> {
            Ok(self.$($field)+.get(&request.task_id, &call).await?)
        }

        async fn update_task(
            &self,
            request: ::rmcp::model::UpdateTaskParams,
            call: ::rmcp::service::RequestContext<::rmcp::RoleServer>,
        ) -> ::std::result::Result<(), ::rmcp::ErrorData> {
            Ok(self.$($field)+.update(&request.task_id, request.input_responses, &call).await?)
        }

        async fn cancel_task(
            &self,
            request: ::rmcp::model::CancelTaskParams,
            call: ::rmcp::service::RequestContext<::rmcp::RoleServer>,
        ) -> ::std::result::Result<(), ::rmcp::ErrorData> {
            Ok(self.$($field)+.cancel(&request.task_id, &call).await?)
        }
    };
}
