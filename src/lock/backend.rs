//! Where a manager's table lives, and how work gets to it.
//!
//! In one process, work runs on the caller, under the table's lock. On a database it is submitted as
//! a [`LeaseJob`], which runs on the [`Replica`] inside a transaction, and whose caller is answered
//! after the commit. By then that caller may have gone, so work that takes something makes an
//! [`UndoOnDrop`] that gives it back.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::replica::Replica;
use super::state::{DeferredEffects, DeferredOp, LockCore, LockState};
use super::table::{ProcessId, Table};
use crate::error::{Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::{Clock, Deadline, Effect, ReplySender, reply};

/// A database that runs lease jobs in transactions, in the order in which they were submitted.
pub(crate) trait LeaseDatabase: Debug + Send + Sync {
    fn replica(&self) -> &Replica;

    /// With `inline`, the caller's thread may run the transaction, if that need not wait.
    fn submit(&self, job: Box<dyn LeaseJob>, inline: bool);

    /// Has a lease transaction run soon, even if there is no job for it. Never blocks.
    fn maintain_soon(&self);
}

/// Work on the table whose result counts only if its transaction commits.
pub(crate) trait LeaseJob: Send {
    fn is_withdrawn(&self) -> bool;

    fn run(&mut self, state: &mut LockState);

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    fn finish(self: Box<Self>, commit: Result<(), &Error>, wakes: &mut Wakes);
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each manager, behind an `Arc`")]
pub(super) enum LockBackend {
    Local(LockCore),
    Database(Arc<dyn LeaseDatabase>),
}

impl LockBackend {
    pub(super) fn local(clock: Clock) -> Arc<Self> {
        // This is not loom's atomic, since a model's managers need only differ from each other.
        static MANAGERS: AtomicU64 = AtomicU64::new(0);
        let table = Table::local(ProcessId(MANAGERS.fetch_add(1, Ordering::Relaxed)));
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            Self::Local(LockCore::new(table, clock, move || {
                if let Some(this) = this.upgrade() {
                    this.core().transact(&mut DeferredEffects::default(), |_| ());
                }
            }))
        })
    }

    #[inline]
    pub(super) fn core(&self) -> &LockCore {
        match self {
            Self::Local(core) => core,
            Self::Database(database) => &database.replica().core,
        }
    }

    #[inline]
    pub(super) fn clock(&self) -> &Clock {
        &self.core().clock
    }

    /// Runs `work` in a transaction.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        effect: Effect,
        work: impl FnOnce(&mut LockState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_guarded(deadline, effect, work, |output| output).await
    }

    /// Runs `work` in a transaction, and gives its output to `guard` with no lock held.
    ///
    /// What `guard` makes is dropped if the caller has gone or the commit has failed, so it is the
    /// place for an [`UndoOnDrop`].
    pub(super) async fn run_guarded<R: Send + 'static, T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        effect: Effect,
        work: impl FnOnce(&mut LockState) -> Result<R> + Send + 'static,
        guard: impl FnOnce(R) -> T + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Local(core) => {
                // The output is guarded before the effects run user code, which might panic.
                let mut effects = DeferredEffects::default();
                core.transact(&mut effects, work).map(guard)
            }
            Self::Database(database) => {
                let (slot, reply) = reply();
                let job = ClosureJob { work: Some(work), output: None, guard, slot };
                database.submit(Box::new(job), deadline.is_blocking());
                reply.outcome(deadline, effect, "the database").await
            }
        }
    }

    /// Makes a change ahead of any that is requested later, without waiting for I/O.
    #[inline]
    pub(super) fn defer(&self, op: DeferredOp) {
        match self {
            Self::Local(core) => core.apply(op),
            Self::Database(database) => {
                database.replica().defer(op);
                database.maintain_soon();
            }
        }
    }
}

/// Gives back a grant, a place in the queue or a pin when it is dropped, unless it is disarmed.
#[derive(Debug)]
pub(crate) struct UndoOnDrop {
    backend: Arc<LockBackend>,
    undo: Option<DeferredOp>,
}

impl UndoOnDrop {
    pub(super) fn new(backend: Arc<LockBackend>, undo: Option<DeferredOp>) -> Self {
        Self { backend, undo }
    }

    pub(super) fn disarm(mut self) {
        self.undo = None;
    }
}

impl Drop for UndoOnDrop {
    fn drop(&mut self) {
        if let Some(undo) = self.undo {
            self.backend.defer(undo);
        }
    }
}

struct ClosureJob<W, R, G, T> {
    work: Option<W>,
    output: Option<Result<R>>,
    guard: G,
    slot: ReplySender<T>,
}

impl<W, R, G, T> LeaseJob for ClosureJob<W, R, G, T>
where
    W: FnOnce(&mut LockState) -> Result<R> + Send,
    G: FnOnce(R) -> T + Send,
    R: Send,
    T: Send,
{
    fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    fn run(&mut self, state: &mut LockState) {
        self.output = self.work.take_if(|_| self.slot.start()).map(|work| work(state));
    }

    fn finish(self: Box<Self>, commit: Result<(), &Error>, wakes: &mut Wakes) {
        let Self { output, guard, slot, .. } = *self;
        slot.conclude(output.map(|output| output.map(guard)), commit, wakes);
    }
}
