//! The rules of a write, which every backend runs inside its transaction.
//!
//! By now a write is plain data. Closures, merging and serde have run on the caller.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::{Address, Head, Mutation, Row, StoredReceipt, Transaction, View};
use crate::error::{Code, Error, Quoted, Result};
use crate::json;
use crate::lock::{Claims, Handle};
use crate::report::{Conflict, Version};
use crate::secret::Secret;

/// How long a retry key is remembered.
const RECEIPT_LIFE: Duration = Duration::from_secs(15 * 60);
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
    pub(super) receipt: Receipt,
}

/// The outcome of a write. It is stored as this JSON under a retry key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The version of each edit's record afterwards.
    pub(super) versions: Vec<Version>,
    /// The record's JSON, for a write that returns its record. For a commit, the mark of its changes.
    pub(super) value: Option<String>,
    pub(super) overridden: Vec<Conflict>,
}

#[derive(Debug)]
pub(super) struct Intent {
    pub(super) plan: Plan,
    pub(super) under: Option<Handle>,
    pub(super) retry: Option<Secret>,
    /// The claims that a starved writer of these records would hold, and this one's lease on them.
    pub(super) turn: (Claims, Option<Handle>),
}

#[derive(Debug)]
pub(super) enum Verdict {
    Done(Receipt),
    /// A record has changed since the plan was made.
    Stale,
    /// It is a starved writer's turn.
    OutOfTurn,
}

/// The version of a record, where an absent one has version zero.
pub(super) fn version_of(row: Option<&Row>) -> Version {
    row.and_then(Row::stamp).map_or(Version::ZERO, |stamp| stamp.version)
}

/// The outcome of an earlier write with this retry key.
pub(super) fn earlier_outcome(
    view: &mut dyn View,
    retry: Option<Secret>,
) -> Result<Option<Receipt>> {
    let Some(key) = retry else { return Ok(None) };
    match view.receipt(key)? {
        Some(stored) if stored.expires_at > view.now()? => {
            json::decode(&stored.json, "the outcome of an earlier attempt").map(Some)
        }
        _ => Ok(None),
    }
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
    /// Only reads, so a write that is refused leaves nothing to roll back.
    pub(super) fn decide(
        self,
        transaction: &mut dyn Transaction,
    ) -> Result<(Verdict, Option<Mutation>)> {
        let Self { plan: Plan { edits, if_head, mut receipt }, under, retry, turn } = self;
        // This comes first: the earlier attempt stands even if its lease has ended since.
        if let Some(receipt) = earlier_outcome(transaction, retry)? {
            return Ok((Verdict::Done(receipt), None));
        }
        if let Some(handle) = under {
            transaction.check_lease(handle)?;
        }
        if !edits.is_empty() && transaction.is_held_by_another(&turn.0, turn.1) {
            return Ok((Verdict::OutOfTurn, None));
        }
        if let Some((name, expected)) = if_head {
            check_version(
                "the collection",
                &name,
                Some(expected),
                transaction.head(&name)?.version,
            )?;
        }

        let mut staged = Staged::default();
        for edit in edits {
            let Some(version) = staged.edit(transaction, edit)? else {
                return Ok((Verdict::Stale, None));
            };
            receipt.versions.push(version);
        }
        let mut mutation = staged.into_mutation();
        if let Some(key) = retry {
            let (now, json) =
                (transaction.now()?, serde_json::to_string(&receipt).map_err(Error::other)?);
            mutation.forget_receipts = Some(now);
            mutation.receipt = Some((key, StoredReceipt { expires_at: now + RECEIPT_LIFE, json }));
        }
        Ok((Verdict::Done(receipt), Some(mutation)))
    }
}

/// The edits so far, which later edits of the same write see.
#[derive(Default)]
struct Staged {
    rows: BTreeMap<Address, Row>,
    heads: BTreeMap<Arc<str>, Head>,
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
            Row { version, created: old.map_or(version, |old| old.created), value },
        );
        Ok(Some(version))
    }

    fn head(&mut self, view: &mut dyn View, collection: &Arc<str>) -> Result<&mut Head> {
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
