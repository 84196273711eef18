//! The rules of a write, which a database in this process runs inside its transaction. A server
//! restates their effects, and leaves the wording of a refusal to the code here.
//!
//! By now a write is plain data, since closures, merging and serde have run on the caller.
//! [`Intent::decide`] only reads, and gives the [`Mutation`] to apply. So a write that is refused
//! leaves nothing to roll back, and does not disturb the others that share its transaction.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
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
pub(crate) const HISTORY: u64 = 10_000;
/// How many more changes there are between two sweeps of old tombstones.
pub(crate) const SWEEP_EVERY: u64 = 1_000;

#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub(crate) address: Address,
    pub(crate) action: Action,
    /// The caller's condition.
    pub(crate) if_version: Option<Version>,
    /// The version that the action was worked out from.
    pub(crate) based_on: Option<Version>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Insert(Arc<str>),
    Put(Arc<str>),
    Delete,
    /// Only the conditions count.
    Keep,
}

/// One try at a write.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) edits: Vec<Edit>,
    /// The caller's condition on a whole collection.
    pub(crate) if_head: Option<(Arc<str>, Version)>,
    /// All of the outcome but its versions.
    pub(crate) outcome: WriteOutcome,
}

/// The leases and reservations that a write is made under. All of them have to be live.
pub(crate) type Grants = SmallVec<[Handle; 1]>;

/// A plan, and all else that decides whether it is applied.
#[derive(Debug, Default)]
pub(crate) struct Intent {
    pub(crate) plan: Plan,
    pub(crate) under: Grants,
    pub(crate) retry: Option<Secret>,
    /// The claims of a turn at these records, and this writer's own turn if it holds one.
    pub(crate) turn: Option<(Claims, Option<Handle>)>,
    /// Whether to remove the idempotency records that have expired.
    pub(crate) purges: bool,
    pub(crate) limit: Option<TimeLimit>,
}

#[derive(Debug)]
pub(crate) enum Verdict {
    /// The plan has been applied, and has left its edits' records at these versions.
    Applied(Vec<Version>),
    /// An earlier attempt with the same retry key had this outcome.
    Repeated(WriteOutcome),
    /// A record has changed since the plan was made.
    Stale,
    /// It is another writer's turn.
    OutOfTurn,
    /// A server has not found this grant fit for a write. The lock manager can say why.
    GrantInDoubt(Handle),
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
        &self,
        transaction: &mut dyn Transaction,
    ) -> Result<(Verdict, Option<Mutation>)> {
        // This comes first, since an earlier attempt stands even if its lease has ended since.
        if let Some(outcome) = idempotency::recall(transaction, self.retry)? {
            return Ok((Verdict::Repeated(outcome), None));
        }
        for &grant in &self.under {
            transaction.check_lease(grant)?;
        }
        let Plan { edits, if_head, outcome } = &self.plan;
        if let Some((claims, own)) = &self.turn
            && !edits.is_empty()
            && transaction.is_held_by_another(claims, *own)
        {
            return Ok((Verdict::OutOfTurn, None));
        }
        if let Some((name, _)) = if_head {
            self.plan.check_head(transaction.head(name)?.version)?;
        }

        let mut staged = Staged::default();
        let mut versions = Vec::with_capacity(edits.len());
        for (done, edit) in edits.iter().enumerate() {
            self.limit.iter().try_for_each(|limit| limit.check_after(done, "the database"))?;
            let Some(version) = staged.edit(transaction, edit)? else {
                return Ok((Verdict::Stale, None));
            };
            versions.push(version);
        }

        let mut mutation = staged.into_mutation();
        mutation.purge_until = self.purges.then(|| transaction.now()).transpose()?;
        if let Some(key) = self.retry {
            let outcome = WriteOutcome { versions: versions.clone(), ..outcome.clone() };
            let collection = edits.first().filter(|_| outcome.is_large());
            let list_key =
                collection.map(|edit| idempotency::large_outcomes_key(&edit.address.collection));
            mutation.idempotency_records =
                idempotency::remember(transaction, key, &outcome, list_key)?;
        }
        Ok((Verdict::Applied(versions), Some(mutation)))
    }

    /// Fails if the write is a long one and has no time left.
    pub(crate) fn check_time(&self) -> Result<()> {
        self.limit
            .iter()
            .try_for_each(|limit| limit.check_after(self.plan.edits.len(), "the database"))
    }

    /// The collections that it writes or depends on.
    pub(crate) fn collections(&self) -> BTreeSet<Arc<str>> {
        let written = self.plan.edits.iter().map(|edit| &edit.address.collection);
        written.chain(self.plan.if_head.iter().map(|(name, _)| name)).cloned().collect()
    }

    /// About how much there is to send of it.
    pub(crate) fn bytes(&self) -> usize {
        let bytes = |edit: &Edit| {
            64 + edit.address.id.len()
                + edit.action.change().flatten().map_or(0, |value| value.len())
        };
        self.plan.edits.iter().map(bytes).sum()
    }
}

impl Plan {
    /// Checks the caller's condition on a whole collection, which is at version `found`.
    pub(crate) fn check_head(&self, found: Version) -> Result<()> {
        let Some((name, expected)) = &self.if_head else { return Ok(()) };
        check_version("the collection", name, Some(*expected), found)
    }
}

impl Action {
    /// The record's new value, or `Some(None)` for its deletion, unless it is left as it is.
    pub(crate) fn change(&self) -> Option<Option<&Arc<str>>> {
        match self {
            Self::Insert(value) | Self::Put(value) => Some(Some(value)),
            Self::Delete => Some(None),
            Self::Keep => None,
        }
    }
}

impl Edit {
    /// Checks the edit against its record, which is at version `found`, or absent if that is zero.
    /// Returns false if the edit was worked out from another version.
    pub(crate) fn check(&self, found: Version) -> Result<bool> {
        let Self { address, action, if_version, based_on } = self;
        if based_on.is_some_and(|based_on| based_on != found) {
            return Ok(false);
        }
        check_version("the record", &address.id, *if_version, found)?;
        match action {
            Action::Delete if found == Version::ZERO => Err(not_found(address)),
            Action::Insert(_) if found != Version::ZERO => {
                let (id, collection) = (Quoted(&address.id), Quoted(&address.collection));
                let message = format!("there already is a record {id} in {collection}");
                Err(Error::new(Code::AlreadyExists, message))
            }
            _ => Ok(true),
        }
    }

    /// The versions that pass [`check`](Self::check), for a server to test. There may be none.
    pub(crate) fn allowed_versions(&self) -> RangeInclusive<Version> {
        let (lowest, highest) = match self.action {
            Action::Insert(_) => (Version::ZERO, Version::ZERO),
            Action::Delete => (Version::new(1), Version::new(u64::MAX)),
            Action::Put(_) | Action::Keep => (Version::ZERO, Version::new(u64::MAX)),
        };
        let exact = self.if_version.into_iter().chain(self.based_on);
        exact.fold(lowest..=highest, |range, exact| {
            exact.max(*range.start())..=exact.min(*range.end())
        })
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
    fn edit(&mut self, view: &mut dyn View, edit: &Edit) -> Result<Option<Version>> {
        let address = edit.address.clone();
        let old = match self.rows.get(&address) {
            Some(row) => row.stamp(),
            None => view.stamp(&address)?,
        };
        let found = old.map_or(Version::ZERO, |old| old.version);
        if !edit.check(found)? {
            return Ok(None);
        }
        let Some(value) = edit.action.change().map(|value| value.cloned()) else {
            return Ok(Some(found));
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
