//! The rules of a write, which every database runs inside its transaction.
//!
//! By now a write is plain data, since closures, merging and serde have run on the caller.
//! [`Intent::decide`] only reads, and gives the [`Mutation`] to apply. So a write that is refused
//! leaves nothing to roll back, and does not disturb the others that share its transaction.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use smallvec::SmallVec;

use super::idempotency::{self, WriteOutcome};
use super::view::{Address, CollectionHead, Mutation, RecordRow, Transaction, View};
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::{Claims, Handle};
use crate::report::Version;
use crate::rt::TimeLimit;
use crate::secret::Secret;

/// How many of a collection's latest changes a cursor can always be behind.
const HISTORY: u64 = 10_000;
/// How many more changes there are between two sweeps of old tombstones.
const SWEEP_EVERY: u64 = 1_000;

#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub(super) address: Address,
    pub(super) action: Action,
    /// The caller's condition.
    pub(super) if_version: Option<Version>,
    /// The version that the action was worked out from.
    pub(super) based_on: Option<Version>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Insert(Arc<str>),
    Put(Arc<str>),
    Delete,
    /// Only the conditions count.
    Keep,
}

/// One try at a write.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) edits: Vec<Edit>,
    /// The caller's condition on a whole collection.
    pub(super) if_head: Option<(Arc<str>, Version)>,
    /// All of the outcome but its versions.
    pub(super) outcome: WriteOutcome,
}

/// The leases and reservations that a write is made under. All of them have to be live.
pub(super) type Grants = SmallVec<[Handle; 1]>;

/// A plan, and all else that decides whether it is applied.
#[derive(Debug, Default)]
pub(super) struct Intent {
    pub(super) plan: Plan,
    pub(super) under: Grants,
    pub(super) retry: Option<Secret>,
    /// The claims of a turn at these records, and this writer's own turn if it holds one.
    pub(super) turn: Option<(Claims, Option<Handle>)>,
    /// Whether to remove the idempotency records that have expired.
    pub(super) purges: bool,
    pub(super) limit: Option<TimeLimit>,
}

#[derive(Debug)]
pub(crate) enum Verdict {
    /// The plan has been applied. Its outcome is moved in here once the transaction has committed.
    Applied(WriteOutcome),
    /// An earlier attempt with the same retry key had this outcome.
    Repeated(WriteOutcome),
    /// A record has changed since the plan was made.
    Stale,
    /// It is another writer's turn.
    OutOfTurn,
}

/// The version of a record, where an absent one has version zero.
pub(super) fn version_of(row: Option<&RecordRow>) -> Version {
    row.and_then(RecordRow::stamp).map_or(Version::ZERO, |stamp| stamp.version)
}

pub(super) fn check_version(
    what: &str,
    name: &str,
    expected: Option<Version>,
    found: Version,
) -> Result<()> {
    let Some(expected) = expected.filter(|&expected| expected != found) else { return Ok(()) };
    let state = match found {
        Version::ZERO => "does not exist".to_owned(),
        found => format!("is at version {found}"),
    };
    let message =
        format!("{what} {} was expected at version {expected}, but {state}", Quoted(name));
    Err(Error::new(Code::Conflict, message))
}

pub(super) fn not_found(Address { collection, id }: &Address) -> Error {
    Error::new(
        Code::NotFound,
        format!("there is no record {} in {}", Quoted(id), Quoted(collection)),
    )
}

impl Intent {
    pub(super) fn decide(
        &mut self,
        transaction: &mut dyn Transaction,
    ) -> Result<(Verdict, Option<Mutation>)> {
        // This comes first, since an earlier attempt stands even if its lease has ended since.
        if let Some(outcome) = idempotency::recall(transaction, self.retry)? {
            return Ok((Verdict::Repeated(outcome), None));
        }
        for &grant in &self.under {
            transaction.check_lease(grant)?;
        }
        let Plan { edits, if_head, outcome } = &mut self.plan;
        if let Some((claims, own)) = &self.turn
            && !edits.is_empty()
            && transaction.is_held_by_another(claims, *own)
        {
            return Ok((Verdict::OutOfTurn, None));
        }
        if let Some((name, expected)) = if_head {
            let found = transaction.head(name)?.version;
            check_version("the collection", name, Some(*expected), found)?;
        }

        let mut staged = Staged::default();
        outcome.versions.clear();
        for (done, edit) in edits.iter().enumerate() {
            self.limit.iter().try_for_each(|limit| limit.check_after(done, "the database"))?;
            let Some(version) = staged.edit(transaction, edit.clone())? else {
                return Ok((Verdict::Stale, None));
            };
            outcome.versions.push(version);
        }

        let mut mutation = staged.into_mutation();
        mutation.purge_until = self.purges.then(|| transaction.now()).transpose()?;
        if let Some(key) = self.retry {
            let (outcome, list_key) = (&self.plan.outcome, self.large_outcomes_key());
            mutation.idempotency_records =
                idempotency::remember(transaction, key, outcome, list_key)?;
        }
        Ok((Verdict::Applied(WriteOutcome::default()), Some(mutation)))
    }

    /// The idempotency records that [`decide`](Self::decide) may read.
    pub(super) fn idempotency_keys(&self) -> Vec<Secret> {
        self.retry
            .into_iter()
            .flat_map(|key| [Some(key), self.large_outcomes_key()])
            .flatten()
            .collect()
    }

    fn large_outcomes_key(&self) -> Option<Secret> {
        let edit = self.plan.edits.first().filter(|_| self.plan.outcome.is_large())?;
        Some(idempotency::large_outcomes_key(&edit.address.collection))
    }
}

/// The edits so far, which later edits of the same write see.
#[derive(Default)]
struct Staged {
    rows: BTreeMap<Address, RecordRow>,
    heads: BTreeMap<Arc<str>, CollectionHead>,
    sweeps: Vec<(Arc<str>, Version, Version)>,
}

impl Staged {
    /// Returns the record's version afterwards, or `None` if the edit is stale.
    fn edit(&mut self, view: &mut dyn View, edit: Edit) -> Result<Option<Version>> {
        let Edit { address, action, if_version, based_on } = edit;
        let old = match self.rows.get(&address) {
            Some(row) => row.stamp(),
            None => view.stamp(&address)?,
        };
        let found = old.map_or(Version::ZERO, |old| old.version);
        if based_on.is_some_and(|based_on| based_on != found) {
            return Ok(None);
        }
        check_version("the record", &address.id, if_version, found)?;

        let value = match (action, &old) {
            (Action::Keep, _) => return Ok(Some(found)),
            (Action::Delete, None) => return Err(not_found(&address)),
            (Action::Insert(_), Some(_)) => {
                let (id, collection) = (Quoted(&address.id), Quoted(&address.collection));
                let message = format!("there already is a record {id} in {collection}");
                return Err(Error::new(Code::AlreadyExists, message));
            }
            (Action::Delete, Some(_)) => None,
            (Action::Insert(value) | Action::Put(value), _) => Some(value),
        };
        let head = self.head(view, &address.collection)?;
        head.version = head.version.next();
        head.len = (head.len + u64::from(value.is_some())).saturating_sub(u64::from(old.is_some()));
        let version = head.version;
        self.rows.insert(
            address,
            RecordRow { version, created: old.map_or(version, |old| old.created), value },
        );
        Ok(Some(version))
    }

    fn head(&mut self, view: &mut dyn View, collection: &Arc<str>) -> Result<&mut CollectionHead> {
        let entry = match self.heads.entry(Arc::clone(collection)) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let mut head = view.head(collection)?;
        if head.version.get() >= head.floor.get() + HISTORY + SWEEP_EVERY {
            let floor = Version::new(head.version.get() - HISTORY);
            self.sweeps.push((Arc::clone(collection), head.floor, floor));
            head.floor = floor;
        }
        Ok(entry.insert(head))
    }

    fn into_mutation(self) -> Mutation {
        let (rows, heads) = (self.rows.into_iter().collect(), self.heads.into_iter().collect());
        Mutation { sweeps: self.sweeps, rows, heads, ..Mutation::default() }
    }
}
