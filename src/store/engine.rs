//! Carries reads and writes to the backend, and sees a contended write through.
//!
//! A write that depends on what is stored is optimistic: read, plan on the caller, and commit if
//! nothing has changed. A writer that keeps losing that race queues for an internal lease on the
//! record, its turn. Other writers are sent to the same queue while it holds that, so all finish.

use std::sync::Arc;
use std::time::Duration;

use super::backend::{Backend, Isolation};
use super::intent::{Intent, Plan, Receipt, Verdict, earlier_outcome};
use super::job::WriteJob;
use super::view::{Address, Row, View};
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Handle, Lease, LockManager};
use crate::rt::{Deadline, Effect, reply, run_io};
use crate::secret::Secret;

/// How many races a writer loses before it queues.
const OPTIMISTIC_TRIES: u32 = 2;
/// A turn lasts twice as long as its writer's last try took, and at least this.
const SHORTEST_TURN: Duration = Duration::from_secs(2);

const DATABASE: &str = "the database";

#[derive(Debug)]
pub(crate) struct Store {
    pub(super) backend: Arc<dyn Backend>,
    pub(crate) locks: LockManager,
}

/// What a write is made under, and what it touches.
pub(super) struct Attempt {
    pub(super) addresses: Vec<Address>,
    /// Whether its plan needs the rows at those addresses.
    pub(super) reads: bool,
    pub(super) under: Option<Handle>,
    pub(super) retry: Option<Secret>,
}

impl Store {
    pub(crate) fn new(backend: Arc<dyn Backend>, locks: LockManager) -> Arc<Self> {
        Arc::new(Self { backend, locks })
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        isolation: Isolation,
        mut work: impl FnMut(&mut dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (backend, patience) = (Arc::clone(&self.backend), deadline.remaining_for_io());
        let mut read = move || {
            let mut output = None;
            backend.read(isolation, patience, &mut |view| {
                work(view).map(|done| output = Some(done))
            })?;
            Ok(output.expect("a read that succeeds has run"))
        };
        if self.backend.does_io() {
            run_io(deadline, Effect::None, DATABASE, read).await
        } else {
            read()
        }
    }

    /// Makes a write. `plan` is given the rows if the attempt reads them, and may be run again.
    pub(super) async fn write(
        &self,
        attempt: Attempt,
        deadline: &mut Deadline,
        mut plan: impl FnMut(Vec<Option<Row>>) -> Result<Plan> + Send,
    ) -> Result<Receipt> {
        let Attempt { addresses, reads, under, retry } = attempt;
        let claims = turn_claims(&addresses);
        let addresses = Arc::<[Address]>::from(addresses);
        let failed = |_error: &Error| {
            event!(
                DEBUG,
                collection = addresses.first().map(|at| tracing::field::debug(&at.collection)),
                id = addresses.first().map(|at| tracing::field::debug(&at.id)),
                code = %_error.code(),
                "write failed"
            );
        };
        let (mut turn, mut lost) = (None::<Lease>, 0);
        loop {
            let time_before = deadline.remaining_for_io();
            let mut rows = Vec::new();
            if reads {
                let addresses = Arc::clone(&addresses);
                let look = move |view: &mut dyn View| {
                    // In this order, rows that show an earlier attempt come with its receipt.
                    let rows = view.rows(&addresses)?;
                    Ok((rows, earlier_outcome(view, retry)?))
                };
                match self.read(deadline, Isolation::Latest, look).await? {
                    (_, Some(receipt)) => return Ok(receipt),
                    (seen, None) => rows = seen,
                }
            }

            let intent = |plan, retry| Intent {
                plan,
                under,
                retry,
                turn: (claims.clone(), turn.as_ref().map(Lease::handle)),
            };
            let plan = match plan(rows).inspect_err(failed) {
                Ok(plan) => plan,
                Err(error) => {
                    // A conflict is often the work of a successor, and then the loss is the news.
                    if under.is_some() {
                        self.submit(intent(Plan::default(), None), Effect::None, deadline).await?;
                    }
                    return Err(error);
                }
            };
            let verdict = self.submit(intent(plan, retry), Effect::Write, deadline).await;
            match verdict.inspect_err(failed)? {
                Verdict::Done(receipt) => return Ok(receipt),
                Verdict::Stale => lost += 1,
                Verdict::OutOfTurn => lost = OPTIMISTIC_TRIES,
            }

            let contended = "other writers of the same record";
            deadline.check().await.map_err(|why| why.waiting_for(contended))?;
            if lost >= OPTIMISTIC_TRIES {
                drop(turn.take());
                let took = time_before.saturating_sub(deadline.remaining_for_io());
                let turn_ttl = took.saturating_mul(2).max(SHORTEST_TURN);
                let granted =
                    self.locks.lease(claims.clone(), turn_ttl, [None, None], deadline).await;
                turn = Some(granted.map_err(|error| match error.code() {
                    Code::Busy => {
                        Error::new(Code::TimedOut, format!("gave up waiting for {contended}"))
                    }
                    // It is the turn whose outcome is unknown, and the write has not been made.
                    Code::OutcomeUnknown => Error::caused(Code::Storage, "could not queue", error),
                    _ => error,
                })?);
            }
        }
    }

    async fn submit(
        &self,
        intent: Intent,
        effect: Effect,
        deadline: &mut Deadline,
    ) -> Result<Verdict> {
        let (slot, reply) = reply();
        self.backend.submit(WriteJob::new(intent, slot), deadline.is_blocking());
        reply.outcome(deadline, effect, DATABASE).await
    }
}

/// One record's key, or for several records their collections', which cover those.
fn turn_claims(addresses: &[Address]) -> Claims {
    let store = Key::name("store");
    match addresses {
        [Address { collection, id }] => {
            Claims::exclusive([Key::internal([&store, &Key::name(collection), &Key::name(id)])])
        }
        _ => {
            let runs = addresses.chunk_by(|a, b| a.collection == b.collection);
            Claims::exclusive(
                runs.map(|run| Key::internal([&store, &Key::name(&run[0].collection)])),
            )
        }
    }
}
