//! Carries reads and writes to the database, and sees a contended write through.
//!
//! # How a write commits
//!
//! 1. **Read.** A write that depends on what is stored, such as an update, reads its records.
//! 2. **Plan.** On the caller and outside any transaction, the user's closure or the merge works out
//!    a [`Plan`]: plain edits, each naming the version that it was worked out from.
//! 3. **Submit.** The plan and the write's options make an [`Intent`], which is queued at the
//!    database as a [`WriteJob`]. Until the job starts, its caller can withdraw it.
//! 4. **Decide.** Inside the database's transaction, [`Intent::decide`] checks the retry key, the
//!    grants and the versions. If all hold, the database applies the edits.
//! 5. **Acknowledge.** The caller is answered only after that transaction has committed.
//!
//! If a record has changed between steps 1 and 4, the write starts again. A writer that loses twice
//! queues for an internal lease on the record, which is called its turn. While anyone holds a turn,
//! step 4 sends the record's other writers to the same queue, so every writer finishes. A turn gives
//! only fairness: the versions are checked all the same.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::{Isolation, ReadOutcome, StoreBackend, WriteJob};
use super::idempotency::{self, RETENTION, WriteOutcome};
use super::rules::{Grants, Intent, Plan, Verdict};
use super::view::{Address, RecordRow, View};
use crate::bounds::LABEL_BYTES;
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Lease, LockManager};
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Effect, ReplyReceiver, Time, TimeLimit, Timer, reply, run_io};
use crate::secret::Secret;

/// How many races a writer loses before it queues.
const OPTIMISTIC_TRIES: u32 = 2;
/// A turn lasts twice as long as its writer's last try took, and at least this.
const SHORTEST_TURN: Duration = Duration::from_secs(2);
/// How many records a write reads between two looks at its deadline.
const READ_CHUNK: usize = 1024;
/// The least time between two purges of expired retry keys that no keyed write has asked for.
const PURGE_EVERY: Duration = Duration::from_secs(60);

pub(super) const DATABASE: &str = "the database";
const OTHER_WRITERS: &str = "other writers of the same record";

/// The records of one database.
pub(crate) struct Store {
    pub(super) backend: Arc<dyn StoreBackend>,
    pub(crate) locks: LockManager,
    /// Nothing is decided by this but when space is reclaimed, so loom need not see its lock.
    purge: Mutex<PurgeSchedule>,
    purge_timer: Timer,
}

/// When expired retry keys are removed: by every keyed write, by another write once a minute, and
/// by a timer once this process's own keys have expired.
#[derive(Default)]
struct PurgeSchedule {
    next: Time,
    last_own_expiry: Time,
    /// Keeps the timer's job from being withdrawn while the store is open.
    job: Option<ReplyReceiver<Verdict>>,
}

/// What a write touches, and what it is made under.
pub(super) struct WriteScope {
    pub(super) addresses: Vec<Address>,
    /// Whether its plan needs the rows at those addresses.
    pub(super) reads: bool,
    pub(super) under: Grants,
    pub(super) retry: Option<Secret>,
}

impl Store {
    pub(crate) fn new(backend: Arc<dyn StoreBackend>, locks: LockManager) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            let purge_timer =
                locks.clock().timer(move || this.upgrade().iter().for_each(|this| this.purge()));
            Self { backend, locks, purge: Mutex::default(), purge_timer }
        })
    }

    /// Runs `work` on a view of the database, perhaps more than once.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        isolation: Isolation,
        work: impl FnMut(&mut dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut work = work;
        loop {
            let permit = match self.backend.read_permits() {
                Some(permits) => Some(permits.acquire_for_io(deadline).await?),
                None => None,
            };
            let does_io = permit.is_some();
            let (backend, timeout) = (Arc::clone(&self.backend), deadline.remaining_for_io());
            let attempt = move || {
                let (_permit, mut output) = (permit, None);
                let outcome = backend.read(isolation, timeout, &mut |view| {
                    work(view).map(|done| output = Some(done))
                })?;
                Ok(output.filter(|_| outcome == ReadOutcome::Done).ok_or(work))
            };
            let attempted = match does_io {
                true => run_io(deadline, Effect::None, DATABASE, attempt).await,
                false => attempt(),
            };
            match attempted? {
                Ok(output) => return Ok(output),
                Err(unfinished) => work = unfinished,
            }
            deadline.check().await.map_err(|why| why.waiting_for(DATABASE))?;
        }
    }

    /// Makes a write. `plan` is given the rows if the scope reads them, and may be run again.
    pub(super) async fn write(
        &self,
        scope: WriteScope,
        deadline: &mut Deadline,
        mut plan: impl FnMut(Vec<Option<RecordRow>>, &TimeLimit) -> Result<Plan> + Send,
    ) -> Result<WriteOutcome> {
        let WriteScope { addresses, reads, under, retry } = scope;
        let (turn_claims, limit) = (turn_claims(&addresses), deadline.time_limit());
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
        let (mut turn, mut races_lost) = (None::<Lease>, 0);
        loop {
            let time_before = deadline.remaining_for_io();
            let rows = match reads {
                true => match self.read_for_write(&addresses, retry, deadline).await? {
                    (_, Some(earlier)) => return Ok(earlier),
                    (rows, None) => rows,
                },
                false => Vec::new(),
            };

            let intent = |plan, retry: Option<Secret>| Intent {
                plan,
                under: under.clone(),
                retry,
                turn: Some((turn_claims.clone(), turn.as_ref().map(Lease::handle))),
                purges: self.is_purge_due() || retry.is_some(),
                limit: Some(limit.clone()),
            };
            let plan = match plan(rows, &limit).inspect_err(failed) {
                Ok(plan) => plan,
                Err(error) => {
                    // A conflict is often the work of a successor, and then the loss of the lease
                    // is the error to report.
                    if !under.is_empty() {
                        self.submit(intent(Plan::default(), None), Effect::None, deadline).await?;
                    }
                    return Err(error);
                }
            };
            if retry.is_some() {
                self.purge_after(RETENTION);
            }
            let verdict = self.submit(intent(plan, retry), Effect::Write, deadline).await;
            match verdict.inspect_err(failed)? {
                Verdict::Applied(outcome) | Verdict::Repeated(outcome) => return Ok(outcome),
                Verdict::Stale => races_lost += 1,
                Verdict::OutOfTurn => races_lost = OPTIMISTIC_TRIES,
            }

            deadline.check().await.map_err(|why| why.waiting_for(OTHER_WRITERS))?;
            if races_lost >= OPTIMISTIC_TRIES {
                drop(turn.take());
                let took = time_before.saturating_sub(deadline.remaining_for_io());
                let ttl = took.saturating_mul(2).max(SHORTEST_TURN);
                turn = Some(self.take_turn(turn_claims.clone(), ttl, deadline).await?);
            }
        }
    }

    /// The rows at `addresses`, and the outcome of an earlier attempt with the same retry key.
    async fn read_for_write(
        &self,
        addresses: &Arc<[Address]>,
        retry: Option<Secret>,
        deadline: &mut Deadline,
    ) -> Result<(Vec<Option<RecordRow>>, Option<WriteOutcome>)> {
        let (addresses, limit) = (Arc::clone(addresses), deadline.time_limit());
        let read = self.read(deadline, Isolation::Latest, move |view| {
            let mut rows = Vec::new();
            for chunk in addresses.chunks(READ_CHUNK) {
                limit.check_after(rows.len(), DATABASE)?;
                rows.append(&mut view.rows(chunk)?);
            }
            // Read in this order, rows that show an earlier attempt come with its outcome.
            Ok((rows, idempotency::recall(view, retry)?))
        });
        read.await
    }

    async fn take_turn(
        &self,
        claims: Claims,
        ttl: Duration,
        deadline: &mut Deadline,
    ) -> Result<Lease> {
        self.locks.lease(claims, ttl, [None, None], deadline).await.map_err(|error| {
            match error.code() {
                Code::Busy => {
                    Error::new(Code::TimedOut, format!("gave up waiting for {OTHER_WRITERS}"))
                }
                // It is the turn whose outcome is unknown, and the write has not been made.
                Code::OutcomeUnknown => Error::caused(Code::Storage, "could not queue", error),
                _ => error,
            }
        })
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

    fn is_purge_due(&self) -> bool {
        let (mut purge, now) = (self.purge.lock(), self.locks.clock().now());
        let is_due = purge.next <= now;
        if is_due {
            purge.next = now + PURGE_EVERY;
        }
        is_due
    }

    /// Has the timer purge a key that is about to be stored for `retention`.
    fn purge_after(&self, retention: Duration) {
        let at = self.locks.clock().now() + retention + PURGE_EVERY;
        self.purge.lock().last_own_expiry = at;
        // Without a timer, the next write purges it.
        let _ = self.purge_timer.schedule(at);
    }

    fn purge(&self) {
        let (slot, reply) = reply();
        let (mut purge, now) = (self.purge.lock(), self.locks.clock().now());
        let (_earlier_job, has_more) = (purge.job.replace(reply), purge.last_own_expiry > now);
        drop(purge);
        let intent = Intent { purges: true, ..Intent::default() };
        self.backend.submit(WriteJob::new(intent, slot), false);
        if has_more {
            let _ = self.purge_timer.schedule(now + PURGE_EVERY);
        }
    }
}

/// The key of one record's turn. For several records it gives their collections', which cover those.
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

/// A collection without its type: a name in a store.
#[derive(Clone)]
pub(super) struct RawCollection {
    pub(super) store: Arc<Store>,
    /// Not yet checked, since making a collection's handle cannot fail.
    pub(super) name: Arc<str>,
}

impl RawCollection {
    pub(super) fn clock(&self) -> &Clock {
        self.store.locks.clock()
    }

    pub(super) fn check_name(&self) -> Result<()> {
        check_label("a collection's name", &self.name)
    }

    pub(super) fn address(&self, id: &str) -> Result<Address> {
        self.check_name()?;
        check_label("an id", id)?;
        Ok(Address { collection: Arc::clone(&self.name), id: id.into() })
    }

    /// Runs `work` with a view and the collection's name.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        isolation: Isolation,
        mut work: impl FnMut(&mut dyn View, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_name()?;
        let name = Arc::clone(&self.name);
        self.store.read(deadline, isolation, move |view| work(view, &name)).await
    }
}

impl Address {
    /// What a retry key is scoped to, for a call on this record.
    pub(super) fn call<'a>(&'a self, call: &'a str) -> [&'a str; 3] {
        [call, &self.collection, &self.id]
    }
}

fn check_label(what: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::new(Code::InvalidInput, format!("{what} cannot be empty")));
    }
    LABEL_BYTES.check(what, name.len())
}
