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
//! queues for a [turn](super::turns) at the record, so that every writer finishes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::{StoreBackend, WriteAnswer, WriteJob};
use super::idempotency::{RETENTION, WriteOutcome};
use super::query::{Fetched, Query, Scanned};
use super::rules::{Action, Edit, Grants, Intent, Plan, Verdict};
use super::turns::{OTHER_WRITERS, Turns};
use super::view::{Address, Order, RecordRow, ScanSize};
use crate::bounds::LABEL_BYTES;
use crate::error::{Code, Error, Result};
use crate::lock::LockManager;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Effect, ReplyReceiver, Time, TimeLimit, Timer, reply};
use crate::secret::Secret;

/// How many races a writer loses before it queues.
const OPTIMISTIC_TRIES: u32 = 2;
/// The least time between two purges of expired retry keys that no keyed write has asked for.
const PURGE_EVERY: Duration = Duration::from_secs(60);

/// The records of one database.
pub(crate) struct Store {
    pub(super) backend: Arc<dyn StoreBackend>,
    pub(crate) locks: LockManager,
    turns: Turns,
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
    job: Option<ReplyReceiver<WriteAnswer>>,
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
            Self {
                backend,
                turns: Turns::new(locks.clone()),
                locks,
                purge: Mutex::default(),
                purge_timer,
            }
        })
    }

    pub(super) async fn read(&self, query: Query, deadline: &mut Deadline) -> Result<Fetched> {
        Arc::clone(&self.backend).read(query, deadline).await
    }

    /// Makes a write. `plan` is given the rows if the scope reads them, and may be run again.
    pub(super) async fn write(
        &self,
        scope: WriteScope,
        deadline: &mut Deadline,
        mut plan: impl FnMut(Vec<Option<RecordRow>>, &TimeLimit) -> Result<Plan> + Send,
    ) -> Result<WriteOutcome> {
        let WriteScope { addresses, reads, under, retry } = scope;
        let (mut contender, limit) = (self.turns.contender(&addresses), deadline.time_limit());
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
        let mut races_lost = if contender.has_cohort() { OPTIMISTIC_TRIES } else { 0 };
        let mut last_try_took = Duration::ZERO;
        loop {
            let mut inherited = None;
            if races_lost >= OPTIMISTIC_TRIES {
                inherited = contender.take_turn(last_try_took, deadline).await?;
            }
            let time_before = deadline.remaining_for_io();

            // A plan that is made from the row which the last writer has left is checked like any
            // other. But one that fails has to be made again from what is really stored.
            let guess = inherited.filter(|_| reads).map(|row| (Some(row.created), vec![Some(row)]));
            let guessed =
                guess.and_then(|(created, rows)| Some((created, Ok(plan(rows, &limit).ok()?))));
            let (created, planned) = match guessed {
                Some(guessed) => guessed,
                None if reads => {
                    let query = Query::Records(Arc::clone(&addresses), retry);
                    let Fetched { records, outcome, .. } = self.read(query, deadline).await?;
                    if let Some(earlier) = outcome {
                        return WriteOutcome::decode(&earlier);
                    }
                    let stamp = records.first().and_then(|row| row.as_ref()?.stamp());
                    (stamp.map(|stamp| stamp.created), plan(records, &limit))
                }
                None => (None, plan(Vec::new(), &limit)),
            };

            let intent = |plan, retry: Option<Secret>| Intent {
                plan,
                under: under.clone(),
                retry,
                turn: Some((contender.claims(), contender.handle())),
                purges: self.is_purge_due() || retry.is_some(),
                limit: Some(limit.clone()),
            };
            let plan = match planned.inspect_err(failed) {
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
            let written = match &plan.edits[..] {
                [Edit { action: Action::Put(value), .. }] => created.zip(Some(Arc::clone(value))),
                _ => None,
            };
            if retry.is_some() {
                self.purge_after(RETENTION);
            }

            match self
                .submit(intent(plan, retry), Effect::Write, deadline)
                .await
                .inspect_err(failed)?
            {
                (Verdict::Applied(versions), outcome) => {
                    if let Some((created, value)) = written {
                        contender.hand_on(RecordRow {
                            version: versions[0],
                            created,
                            value: Some(value),
                        });
                    }
                    return Ok(WriteOutcome { versions, ..outcome });
                }
                (Verdict::Repeated(outcome), _) => return Ok(outcome),
                (Verdict::Stale | Verdict::GrantInDoubt(_), _) => races_lost += 1,
                (Verdict::OutOfTurn, _) => races_lost = OPTIMISTIC_TRIES,
            }
            deadline.check().await.map_err(|why| why.waiting_for(OTHER_WRITERS))?;
            last_try_took = time_before.saturating_sub(deadline.remaining_for_io());
        }
    }

    async fn submit(
        &self,
        intent: Intent,
        effect: Effect,
        deadline: &mut Deadline,
    ) -> Result<WriteAnswer> {
        let (slot, reply) = reply();
        self.backend.submit(WriteJob::new(intent, slot), deadline.is_blocking());
        let answer = reply.outcome(deadline, effect, "the database").await?;
        if let (Verdict::GrantInDoubt(grant), _) = answer {
            self.locks.writer_fence(grant, Vec::new(), deadline).await?;
        }
        Ok(answer)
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

    /// The collection's head, and one page of its rows at the same instant.
    pub(super) async fn page(
        &self,
        order: Order,
        size: ScanSize,
        deadline: &mut Deadline,
    ) -> Result<Scanned> {
        self.scan(Query::Page(Arc::clone(&self.name), order, size), deadline).await
    }

    /// The collection's head, and all its records at the same instant.
    pub(super) async fn everything(&self, deadline: &mut Deadline) -> Result<Scanned> {
        self.scan(Query::Everything([Arc::clone(&self.name)].into()), deadline).await
    }

    async fn scan(&self, query: Query, deadline: &mut Deadline) -> Result<Scanned> {
        self.check_name()?;
        Ok(self.store.read(query, deadline).await?.collections.pop().unwrap_or_default())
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
