//! Where a manager's table lives, and how an operation gets to it.
//!
//! In one process, an operation runs on the caller, under the table's lock. On a database it is
//! submitted as a [`LeaseJob`], whose caller is answered after the commit. By then that caller may
//! have gone, so an output comes with an [`UndoOnDrop`] that gives back whatever it has taken.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use super::op::{DeferredOp, LeaseOp, LeaseOutput};
use super::state::{DeferredEffects, LockCore, LockState};
use super::table::{ProcessId, Table};
use crate::error::{Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::{Clock, Deadline, Effect, ReplySender, reply};

/// A database that runs lease jobs in transactions, in the order in which they were submitted.
pub(crate) trait LeaseDatabase: Debug + Send + Sync {
    /// This process's waiters and counters.
    fn core(&self) -> &LockCore;

    /// Whether the core also has a copy of the whole table.
    fn has_replica(&self) -> bool;

    /// If the caller `is_blocking`, its thread may run the transaction, provided that need not wait.
    fn submit(&self, job: LeaseJob, is_blocking: bool);

    /// Has `op` applied soon, and ahead of any job that is submitted later. Never blocks.
    fn defer(&self, op: DeferredOp);

    /// The same for an `op` that nobody else is waiting for, and that may wait to share a transaction.
    fn defer_lazily(&self, op: DeferredOp) {
        self.defer(op);
    }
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
            Self::Database(database) => database.core(),
        }
    }

    #[inline]
    pub(super) fn clock(&self) -> &Clock {
        &self.core().clock
    }

    /// Runs `op` in a transaction.
    pub(super) async fn run(
        self: &Arc<Self>,
        op: LeaseOp,
        deadline: &mut Deadline,
    ) -> Result<(LeaseOutput, UndoOnDrop)> {
        match &**self {
            Self::Local(core) => {
                // The output is guarded before the effects run user code, which might panic.
                let mut effects = DeferredEffects::default();
                let output = core.transact(&mut effects, |state| state.run(op));
                output.map(|output| Arc::clone(self).guard(output))
            }
            Self::Database(database) => {
                let ((slot, reply), effect, backend) = (reply(), op.effect(), Arc::clone(self));
                let job = LeaseJob {
                    op: Some(op),
                    effect,
                    has_started: false,
                    output: None,
                    backend,
                    slot,
                };
                database.submit(job, deadline.is_blocking());
                reply.outcome(deadline, effect, "the database").await
            }
        }
    }

    pub(super) fn guard(self: Arc<Self>, output: LeaseOutput) -> (LeaseOutput, UndoOnDrop) {
        let undo = output.undo();
        (output, UndoOnDrop { backend: self, undo })
    }

    /// Whether the rows that a waiter is waiting for can be read without asking a server.
    pub(super) fn has_whole_table(&self) -> bool {
        !matches!(self, Self::Database(database) if !database.has_replica())
    }

    /// Makes a change ahead of any that is requested later, without waiting for I/O.
    #[inline]
    pub(super) fn defer(&self, op: DeferredOp) {
        match self {
            Self::Local(core) => core.apply(op),
            Self::Database(database) => database.defer(op),
        }
    }

    pub(super) fn defer_lazily(&self, op: DeferredOp) {
        match self {
            Self::Local(core) => core.apply(op),
            Self::Database(database) => database.defer_lazily(op),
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

/// An operation on its way to a database and back. Its output counts only if its transaction commits.
pub(crate) struct LeaseJob {
    op: Option<LeaseOp>,
    effect: Effect,
    has_started: bool,
    output: Option<Result<LeaseOutput>>,
    backend: Arc<LockBackend>,
    slot: ReplySender<(LeaseOutput, UndoOnDrop)>,
}

impl LeaseJob {
    /// The operation, until it has been run.
    pub(crate) fn op(&self) -> Option<&LeaseOp> {
        self.op.as_ref()
    }

    pub(crate) fn effect(&self) -> Effect {
        self.effect
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    /// Tells whether the caller has gone, to a task that does not have the job.
    pub(crate) fn watch(&self) -> impl Fn() -> bool + use<> {
        self.slot.watch()
    }

    /// Passes the point at which the job can be withdrawn, unless its caller has gone.
    pub(crate) fn start(&mut self) -> bool {
        self.has_started = if self.has_started { !self.is_withdrawn() } else { self.slot.start() };
        self.has_started
    }

    /// Runs a job that has been [started](Self::start).
    pub(crate) fn run(&mut self, state: &mut LockState) {
        self.output = self.op.take().map(|op| state.run(op));
    }

    /// Fails the job in place of running it, or of the output that running it gave.
    pub(crate) fn refuse(&mut self, error: Error) {
        self.output = Some(Err(error));
    }

    pub(crate) fn is_granted(&self) -> bool {
        matches!(self.output, Some(Ok(LeaseOutput::Granted(_))))
    }

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    pub(crate) fn finish(self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        let Self { output, backend, slot, .. } = self;
        slot.conclude(
            output.map(|output| output.map(|output| backend.guard(output))),
            commit,
            wakes,
        );
    }
}
