//! Where a manager's table lives, and how work gets to it.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::ledger::{Access, Errand, Ledger};
use super::lobby::{Lobby, STRIDE};
use super::replica::Replica;
use super::table::{ProcessId, Table};
use crate::error::{Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::{Clock, Deadline, Effect, Slot, reply};

/// A database that runs lease jobs in transactions, in the order in which they were submitted.
pub(crate) trait SharedLeases: Debug + Send + Sync {
    fn replica(&self) -> &Replica;

    /// With `inline`, the caller's thread may run the transaction, if that need not wait.
    fn submit(&self, job: Box<dyn LeaseJob>, inline: bool);

    /// Has a round run soon, job or no job. Never blocks.
    fn tend_soon(&self);
}

/// Work on the table whose result counts only if its transaction commits.
pub(crate) trait LeaseJob: Send {
    fn is_withdrawn(&self) -> bool;

    fn run(&mut self, access: &mut Access<'_>);

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    fn finish(self: Box<Self>, commit: Result<(), &Error>, wakes: &mut Wakes);
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each manager, behind an `Arc`")]
pub(super) enum Backend {
    Local(Ledger, ProcessId),
    Shared(Arc<dyn SharedLeases>),
}

impl Backend {
    pub(super) fn local(clock: Clock) -> Arc<Self> {
        // Not loom's: a model's managers need only differ from each other.
        static MANAGERS: AtomicU64 = AtomicU64::new(0);
        let process = ProcessId(MANAGERS.fetch_add(1, Ordering::Relaxed));
        Arc::new_cyclic(|backend| {
            let on_due = Waker::from(Arc::new(OnDue(Weak::clone(backend))));
            let table = Table::local(process, STRIDE);
            Self::Local(Ledger::new(table, Some(Lobby::new()), clock, on_due), process)
        })
    }

    #[inline]
    pub(super) fn ledger(&self) -> &Ledger {
        match self {
            Self::Local(ledger, _) => ledger,
            Self::Shared(shared) => &shared.replica().ledger,
        }
    }

    /// The lobby of an in-process manager, and who that manager is.
    #[inline]
    pub(super) fn lobby(&self) -> Option<(&Lobby, &Ledger, ProcessId)> {
        let Self::Local(ledger, process) = self else { return None };
        Some((ledger.lobby.as_ref()?, ledger, *process))
    }

    /// Runs `work` in a transaction, and gives its output to `guard`.
    ///
    /// What `guard` makes is dropped if the caller has gone or the commit failed, so it is the
    /// place to arrange for the work to be undone.
    pub(super) async fn run<R: Send + 'static, T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        effect: Effect,
        work: impl FnOnce(&mut Access<'_>) -> Result<R> + Send + 'static,
        guard: impl FnOnce(R) -> T + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Local(ledger, _) => {
                // Guarded before the sequel runs user code, which might panic.
                let mut sequel = ledger.sequel();
                ledger.transact(&mut sequel, work).map(guard)
            }
            Self::Shared(shared) => {
                let (slot, reply) = reply();
                let job = Job { work: Some(work), output: None, guard, slot };
                shared.submit(Box::new(job), deadline.is_blocking());
                reply.outcome(deadline, effect, "the database").await
            }
        }
    }

    /// Makes a change before any that is requested later, without waiting for I/O.
    pub(super) fn send(&self, errand: Errand) {
        match self {
            Self::Local(ledger, _) => {
                ledger.transact(&mut ledger.sequel(), |access| access.run(errand))
            }
            Self::Shared(shared) => {
                shared.replica().owe(errand);
                shared.tend_soon();
            }
        }
    }
}

struct OnDue(Weak<Backend>);

impl Wake for OnDue {
    fn wake(self: Arc<Self>) {
        if let Some(backend) = self.0.upgrade() {
            let ledger = backend.ledger();
            ledger.transact(&mut ledger.sequel(), |_| ());
        }
    }
}

struct Job<W, R, G, T> {
    work: Option<W>,
    output: Option<Result<R>>,
    guard: G,
    slot: Slot<T>,
}

impl<W, R, G, T> LeaseJob for Job<W, R, G, T>
where
    W: FnOnce(&mut Access<'_>) -> Result<R> + Send,
    G: FnOnce(R) -> T + Send,
    R: Send,
    T: Send,
{
    fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    fn run(&mut self, access: &mut Access<'_>) {
        self.output = self.work.take_if(|_| self.slot.start()).map(|work| work(access));
    }

    fn finish(self: Box<Self>, commit: Result<(), &Error>, wakes: &mut Wakes) {
        let Self { output, guard, slot, .. } = *self;
        slot.conclude(output.map(|output| output.map(guard)), commit, wakes);
    }
}
