//! The one tokio runtime on which every PostgreSQL connection of the process runs.
//!
//! It has a thread of its own, so callers need no runtime and may be inside any. That thread sends the
//! heartbeats and renewals of every database, and so it runs no code of a user's.

use std::future::pending;
use std::thread;
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

use crate::database::source::Requester;
use crate::error::{Code, Error, Result};
use crate::lock::DeferredEffects;
use crate::rt::{Deadline, Effect, ReplySender, reply};

const THREAD: &str = "leasehold-postgres";
/// How long the server may say nothing before what no caller is waiting for is given up.
pub(super) const SILENCE: Duration = Duration::from_secs(15);
/// How often a task that is held up looks at whether its callers are still there.
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Runtime(Handle);

impl Runtime {
    /// Starts the thread, unless it is running.
    pub(super) fn get() -> Result<Self> {
        static RUNTIME: OnceCell<Handle> = OnceCell::new();
        let start = || {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().thread_name(THREAD).thread_keep_alive(Duration::from_secs(1));
            let runtime = builder.build()?;
            let handle = runtime.handle().clone();
            thread::Builder::new()
                .name(THREAD.into())
                .spawn(move || runtime.block_on(pending::<()>()))?;
            Ok::<_, std::io::Error>(handle)
        };
        let no_room =
            |cause| Error::caused(Code::Storage, "cannot start the database's client", cause);
        RUNTIME.get_or_try_init(start).cloned().map(Self).map_err(no_room)
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    /// Runs `future` on this thread, which is in no runtime, while the runtime's thread does its I/O.
    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.block_on(future)
    }

    /// Runs `work`, which may block or run a user's code, on another thread.
    pub(super) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(work);
    }

    /// Carries out `effects`, whose wakers and events are a user's code.
    pub(super) fn deliver(&self, effects: DeferredEffects) {
        if !effects.is_empty() {
            self.spawn_blocking(move || drop(effects));
        }
    }

    /// Runs a task that is harmless to abandon, and waits for its result.
    pub(super) async fn request<T: Send + 'static, F>(
        &self,
        deadline: &mut Deadline,
        task: impl FnOnce(Caller) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (slot, reply) = reply();
        let (task, runtime, is_blocking) =
            (task(Caller::of(&slot)), self.clone(), deadline.is_blocking());
        self.spawn(async move {
            let (result, mut effects) = (task.await, DeferredEffects::default());
            slot.finish(result, &mut effects.wakes);
            // A blocking caller's waker is the crate's own.
            if !is_blocking {
                runtime.deliver(effects);
            }
        });
        reply.outcome(deadline, Effect::None, "the database").await
    }
}

/// Tells a task whether anybody is still waiting for it.
pub(super) struct Caller(Box<dyn Fn() -> bool + Send + Sync>);

impl From<&Requester> for Caller {
    fn from(requester: &Requester) -> Self {
        let requester = requester.clone();
        Self::new(move || requester.has_gone())
    }
}

impl Caller {
    pub(super) fn new(has_gone: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Box::new(has_gone))
    }

    /// Stands in for a caller in work that the crate does of its own accord.
    pub(super) fn maintenance() -> Self {
        let start = Instant::now();
        Self::new(move || start.elapsed() >= SILENCE)
    }

    fn of<T: Send + 'static>(slot: &ReplySender<T>) -> Self {
        Self::new(slot.watch())
    }

    /// Stands for all of `callers`, and has gone when each of them has.
    pub(super) fn all(callers: Vec<Self>) -> Self {
        Self::new(move || callers.iter().all(Self::has_gone))
    }

    pub(super) fn has_gone(&self) -> bool {
        (self.0)()
    }

    /// Completes once `least` has passed and the caller has gone.
    pub(super) async fn gone_after(&self, least: Duration) {
        tokio::time::sleep(least.max(LOOK_EVERY)).await;
        while !self.has_gone() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
