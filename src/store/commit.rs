//! Sees a write through, from its first try to its acknowledgement.
//!
//! # How a write commits
//!
//! 1. **Read.** A write that depends on what is stored, such as an update or a transaction, reads.
//! 2. **Plan.** On the caller and outside any transaction, the user's closure or the merge works out
//!    a [`Plan`]: plain edits, and the versions and spans that they were worked out from.
//! 3. **Prepare.** By each collection's [settings](super::settings), the edits get their index
//!    entries, and the writer gets the claims that its [guards](super::guard) ask for.
//! 4. **Submit.** The plan and the write's options make an [`Intent`], which is queued at the
//!    database as a [job](super::backend::WriteJob). Until the job starts, its caller can withdraw it.
//! 5. **Decide.** Inside the database's transaction, [`Intent::decide`] checks the retry key, the
//!    grants, the settings and all that was read. If all hold, the database applies the edits.
//! 6. **Acknowledge.** The caller is answered only after that transaction has committed.
//!
//! If the settings have changed, the write goes back to step 3. If anything that it read has changed,
//! it starts again. A writer that loses twice queues for a [turn](super::turns), so that every writer
//! finishes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::engine::Store;
use super::guard;
use super::idempotency::{RETENTION, Retry, WriteOutcome};
use super::query::{Fetched, Query};
use super::rules::{Action, Edit, Expiry, Grants, Intent, Plan, Verdict};
use super::settings::CollectionSettings;
use super::turns::{Contender, OTHER_WRITERS, keys_of_records};
use super::view::{Address, RecordRow};
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Lease};
use crate::rt::{Deadline, Effect, TimeLimit};

/// How many races a writer loses before it queues.
const OPTIMISTIC_TRIES: u32 = 2;

/// What a write touches, and what it is made under.
#[derive(Default)]
pub(super) struct WriteScope {
    pub(super) addresses: Vec<Address>,
    /// Whether its plan needs the rows at those addresses.
    pub(super) reads: bool,
    pub(super) under: Grants,
    pub(super) retry: Option<Retry>,
}

impl Store {
    /// Makes a write whose records are known beforehand. `plan` is given their rows if the scope reads
    /// them, and may be run again.
    pub(super) async fn write(
        &self,
        scope: WriteScope,
        deadline: &mut Deadline,
        mut plan: impl FnMut(Vec<Option<RecordRow>>, &TimeLimit) -> Result<Plan> + Send,
    ) -> Result<WriteOutcome> {
        let WriteScope { addresses, reads, under, retry } = scope;
        let keys = keys_of_records(&addresses);
        let (mut write, limit) = (Tries::new(self, keys, under, retry), deadline.time_limit());
        let addresses = Arc::<[Address]>::from(addresses);
        loop {
            // A plan that is made from the row which the last writer has left is checked like any
            // other. But one that fails has to be made again from what is really stored.
            let inherited = write.begin(deadline).await?.filter(|_| reads && addresses.len() == 1);
            let guessed = inherited
                .and_then(|row| Some((row.stamp(), Ok(plan(vec![Some(row)], &limit).ok()?))));
            let (old, planned) = match guessed {
                Some(guessed) => guessed,
                None if reads => {
                    let query =
                        Query::Records(Arc::clone(&addresses), retry.map(|retry| retry.key));
                    let Fetched { records, outcome, .. } = self.read(query, deadline).await?;
                    if let Some(earlier) = outcome {
                        return write.repeat(WriteOutcome::decode(&earlier)?);
                    }
                    (records.first().and_then(|row| row.as_ref()?.stamp()), plan(records, &limit))
                }
                None => (None, plan(Vec::new(), &limit)),
            };
            let left = match (old, planned.as_ref().map(|plan| &plan.edits[..])) {
                (Some(old), Ok([edit @ Edit { action: Action::Put(value), .. }]))
                    if addresses.len() == 1 && !matches!(edit.expiry, Expiry::After(_)) =>
                {
                    Some((old, Arc::clone(value), edit.schema))
                }
                _ => None,
            };

            let finished = write.finish(planned, deadline).await.inspect_err(|_error| {
                event!(
                    DEBUG,
                    collection = addresses.first().map(|at| tracing::field::debug(&at.collection)),
                    id = addresses.first().map(|at| tracing::field::debug(&at.id)),
                    code = %_error.code(),
                    "write failed"
                );
            });
            let Some(outcome) = finished? else { continue };
            if let Some((old, value, schema)) = left.filter(|_| !outcome.is_repeat) {
                let (version, created, expires_at) =
                    (outcome.versions[0], old.created, old.expires_at);
                let value = Some(value);
                write.contender.hand_on(RecordRow { version, created, value, expires_at, schema });
            }
            return Ok(outcome);
        }
    }
}

/// The tries of one write. Call [`begin`](Self::begin), make a plan and call [`finish`](Self::finish),
/// until that gives an outcome.
pub(super) struct Tries<'a> {
    store: &'a Store,
    pub(super) under: Grants,
    retry: Option<Retry>,
    contender: Contender<'a>,
    /// The keys that guard its last plan, and its own leases on them. It keeps those for its next try,
    /// or it would lose to each holder that it has waited for.
    guards: (Vec<Key>, Vec<Lease>),
    races_lost: u32,
    /// Whether a plan is sent again after a wait for a turn, since it is costly to make and may
    /// have nothing to do with the writer whose turn it was.
    keeps_plans: bool,
    /// Whether it has taken a turn and has yet to make a plan in it.
    has_new_turn: bool,
    /// The time that the request had left when the last try began.
    time_before: Duration,
    last_try_took: Duration,
}

/// How far preparing a plan got, if it did not fail.
enum Prepared {
    Ready(BTreeMap<Arc<str>, Arc<str>>, Vec<Key>),
    /// The plan rests on settings that are no more.
    Stale,
}

impl<'a> Tries<'a> {
    /// `keys` are those of the turn that it takes, if it has to.
    pub(super) fn new(
        store: &'a Store,
        keys: Vec<Key>,
        under: Grants,
        retry: Option<Retry>,
    ) -> Self {
        let contender = store.turns.contender(keys);
        let races_lost = if contender.has_cohort() { OPTIMISTIC_TRIES } else { 0 };
        let (time_before, last_try_took) = (Duration::ZERO, Duration::ZERO);
        let (keeps_plans, has_new_turn) = (false, false);
        Self {
            store,
            under,
            retry,
            contender,
            guards: Default::default(),
            races_lost,
            keeps_plans,
            has_new_turn,
            time_before,
            last_try_took,
        }
    }

    /// The tries of a write that learns only from each plan which records it is about.
    pub(super) fn open_ended(store: &'a Store, retry: Option<Retry>) -> Self {
        Self { keeps_plans: true, ..Self::new(store, Vec::new(), Grants::new(), retry) }
    }

    /// Whether the try that is under way began with a turn.
    pub(super) fn has_turn(&self) -> bool {
        self.contender.handle().is_some()
    }

    /// Sets the keys of the turn that it takes next.
    pub(super) fn contend_for(&mut self, keys: Vec<Key>) {
        self.contender.set_next_keys(keys);
    }

    /// Starts a try, after waiting for a turn if it has lost too often. Gives the record as the last
    /// writer left it, if that is known.
    pub(super) async fn begin(&mut self, deadline: &mut Deadline) -> Result<Option<RecordRow>> {
        let mut inherited = None;
        if self.races_lost >= OPTIMISTIC_TRIES && !std::mem::take(&mut self.has_new_turn) {
            inherited = self.contender.take_turn(self.last_try_took, deadline).await?;
        }
        self.time_before = deadline.remaining_for_io();
        Ok(inherited)
    }

    /// Ends a try that has been overtaken by another writer.
    pub(super) async fn lose(&mut self, deadline: &mut Deadline) -> Result<()> {
        self.races_lost += 1;
        if !self.has_new_turn {
            self.last_try_took = self.time_before.saturating_sub(deadline.remaining_for_io());
        }
        deadline.check().await.map_err(|why| why.waiting_for(OTHER_WRITERS))
    }

    /// Commits a plan, or reports the failure to make one. Gives `None` if there has to be another try.
    pub(super) async fn finish(
        &mut self,
        planned: Result<Plan>,
        deadline: &mut Deadline,
    ) -> Result<Option<WriteOutcome>> {
        let (store, limit) = (self.store, deadline.time_limit());
        let mut plan = match planned {
            Ok(plan) => plan,
            Err(error) => return self.fail(error, deadline).await.map(Some),
        };
        plan.outcome.arguments = self.retry.and_then(|retry| retry.arguments);
        // What this process knows of the settings may be old. So before they make the write fail or
        // wait, they are read again.
        let mut has_read_settings = false;
        loop {
            let (settings, guard_keys) = match prepare(store, &mut plan, &limit) {
                Ok(Prepared::Ready(settings, guard_keys)) => (settings, guard_keys),
                Ok(Prepared::Stale) => return self.lose(deadline).await.map(|()| None),
                Err(error) if has_read_settings => {
                    return self.fail(error, deadline).await.map(Some);
                }
                Err(_) => {
                    has_read_settings = read_settings(store, &plan, deadline).await?;
                    continue;
                }
            };
            // The holder of a guard may be waiting for this writer's turn to end.
            let may_wait = has_read_settings && !self.has_turn();
            let guards_are_old = !guard_keys.is_empty() && guard_keys == self.guards.0;
            if !guards_are_old {
                match self.claim(guard_keys, may_wait, deadline).await {
                    Ok(()) => {}
                    Err(error)
                        if matches!(error.code(), Code::Busy | Code::TimedOut) && !may_wait =>
                    {
                        if let Some(earlier) = self.recall(deadline).await? {
                            return Ok(Some(earlier));
                        }
                        self.contender.leave();
                        self.has_new_turn = false;
                        has_read_settings = read_settings(store, &plan, deadline).await?;
                        continue;
                    }
                    Err(error) => return self.fail(error, deadline).await.map(Some),
                }
            }

            let written = keys_of_records(plan.written());
            let intent = Intent {
                turn: (!written.is_empty())
                    .then(|| (Claims::exclusive(written), self.contender.handle())),
                under: self
                    .under
                    .iter()
                    .copied()
                    .chain(self.guards.1.iter().map(Lease::handle))
                    .collect(),
                retry: self.retry.map(|retry| retry.key),
                limit: Some(limit.clone()),
                plan,
                settings,
                retry_spans_collections: self.keeps_plans,
                purges: false,
            };
            if intent.retry.is_some() {
                store.purge_after(RETENTION);
            }
            let first_expiry = intent.plan.edits.iter().filter_map(expires_in).min();
            let answer = store.submit(intent, Effect::Write, deadline).await;
            // A write whose outcome is unknown may have left such a record too.
            first_expiry.into_iter().for_each(|delay| store.reclaimer.schedule(delay));
            if guards_are_old && answer.as_ref().is_err_and(|error| error.code() == Code::LeaseLost)
            {
                // They may have run out during a slow try. If a grant of the caller's has, the next says so.
                self.guards = Default::default();
                return self.lose(deadline).await.map(|()| None);
            }

            let verdict;
            (verdict, plan) = answer?;
            match verdict {
                Verdict::Applied(versions) => {
                    return Ok(Some(WriteOutcome { versions, ..plan.outcome }));
                }
                Verdict::Repeated(earlier) => return self.repeat(earlier).map(Some),
                Verdict::SettingsDiffer => {
                    read_settings(store, &plan, deadline).await?;
                    deadline.check().await.map_err(|why| why.waiting_for(OTHER_WRITERS))?;
                }
                Verdict::OutOfTurn => {
                    self.lose(deadline).await?;
                    (self.races_lost, self.has_new_turn) = (OPTIMISTIC_TRIES, false);
                    if !self.keeps_plans {
                        return Ok(None);
                    }
                    self.begin(deadline).await?;
                    self.has_new_turn = true;
                }
                Verdict::Stale | Verdict::GrantInDoubt(_) => {
                    return self.lose(deadline).await.map(|()| None);
                }
            }
        }
    }

    /// Takes the leases that the write needs besides its own grants, in place of those that it had.
    async fn claim(
        &mut self,
        keys: Vec<Key>,
        may_wait: bool,
        deadline: &mut Deadline,
    ) -> Result<()> {
        self.guards = Default::default();
        if !keys.is_empty() {
            let claim =
                guard::claim(&self.store.locks, keys.clone(), &self.under, may_wait, deadline);
            self.guards = (keys, Box::pin(claim).await?);
        }
        Ok(())
    }

    /// The result of a write that could not be made. An earlier attempt stands all the same, and may be
    /// the very cause. And a conflict is often the work of a successor, in which case the loss of the
    /// lease is the error to report.
    async fn fail(&self, error: Error, deadline: &mut Deadline) -> Result<WriteOutcome> {
        if matches!(error.code(), Code::Busy | Code::TimedOut | Code::Cancelled)
            && deadline.check().await.is_err()
        {
            return Err(error);
        }
        if let Some(earlier) = self.recall(deadline).await? {
            return Ok(earlier);
        }
        if !self.under.is_empty() {
            let intent = Intent { under: self.under.clone(), ..Intent::default() };
            self.store.submit(intent, Effect::None, deadline).await?;
        }
        Err(error)
    }

    async fn recall(&self, deadline: &mut Deadline) -> Result<Option<WriteOutcome>> {
        let Some(retry) = self.retry else { return Ok(None) };
        let query = Query::Records(Arc::default(), Some(retry.key));
        let earlier = self.store.read(query, deadline).await?.outcome;
        earlier.map(|json| self.repeat(WriteOutcome::decode(&json)?)).transpose()
    }

    fn repeat(&self, earlier: WriteOutcome) -> Result<WriteOutcome> {
        earlier.repeated_with(self.retry.and_then(|retry| retry.arguments))
    }
}

fn expires_in(edit: &Edit) -> Option<Duration> {
    match edit.expiry {
        Expiry::After(delay) => Some(delay),
        Expiry::Never | Expiry::At(_) => None,
    }
}

/// Reads the settings of a plan's collections, and gives true.
async fn read_settings(store: &Store, plan: &Plan, deadline: &mut Deadline) -> Result<bool> {
    let names: HashSet<_> = plan.collections().cloned().collect();
    store.read_settings(&Vec::from_iter(names), deadline).await.map(|_| true)
}

/// Gives the plan's edits their entries, by the settings that this process knows. It returns those
/// settings, and the keys that guard the records to be written.
fn prepare(store: &Store, plan: &mut Plan, limit: &TimeLimit) -> Result<Prepared> {
    let mut settings = BTreeMap::<Arc<str>, Arc<CollectionSettings>>::new();
    for name in plan.collections() {
        if !settings.contains_key(name) {
            settings.insert(Arc::clone(name), store.settings.get(name));
        }
    }
    if plan.spans.iter().any(|read| !settings[&read.collection].maintains(&read.span))
        || plan.new_settings.iter().any(|change| settings[&change.collection].json != change.from)
    {
        return Ok(Prepared::Stale);
    }

    let (mut guard_keys, mut settled, mut unique_keys) =
        (Vec::new(), HashSet::new(), HashMap::new());
    for edit in limit.bound("the indexes", plan.edits.iter_mut().rev()) {
        let Edit { address, action, entries, .. } = edit?;
        let own = &settings[&address.collection];
        entries.clear();
        let value = match &*action {
            _ if own.json.is_empty() => continue,
            Action::Keep | Action::Reclaim => continue,
            Action::Insert(value) | Action::Put(value) | Action::Reindex(value, _) => Some(value),
            Action::Delete => None,
        };
        if !settled.insert(&*address) {
            continue;
        }
        if let Some(guard) = own.guard.as_ref().filter(|_| action.change().is_some()) {
            guard_keys.push(guard::key_of(guard, &address.id)?);
        }
        *entries =
            value.map(|value| own.entries(&address.id, value)).transpose()?.unwrap_or_default();
        for entry in &*entries {
            if let Some(other) =
                entry.unique_key().and_then(|key| unique_keys.insert(key, &address.id))
            {
                return Err(entry.duplicate(other, &address.id));
            }
        }
    }
    let texts = settings.into_iter().map(|(name, own)| (name, Arc::clone(&own.json)));
    Ok(Prepared::Ready(texts.collect(), guard_keys))
}
