//! The rules of a write, which a database in this process runs inside its transaction. A server
//! restates their effects, and leaves the wording of a refusal to the code here.
//!
//! By now a write is plain data, since closures, merging and serde have run on the caller. A put, an
//! update, a merge, a batch and a transaction differ only in how they came by their [`Plan`].
//! [`Intent::decide`] only reads, and gives the [`Mutation`] to apply. So a write that is refused
//! leaves nothing to roll back, and does not disturb the others that share its transaction.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::idempotency::{self, WriteOutcome};
use super::index::entry::IndexEntry;
use super::view::{
    Address, CollectionHead, Mutation, Order, RecordRow, Scan, ScanSize, Span, Stamp, View,
    WriteView, has_expired,
};
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::{Claims, Handle};
use crate::report::Version;
use crate::rt::{Time, TimeLimit};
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
    /// The writer's schema number. It cannot change a record that has a higher one.
    pub(crate) schema: u32,
    pub(crate) expiry: Expiry,
    /// The record's index entries afterwards, in order. Of several edits that change one record, only
    /// the last has any.
    pub(crate) entries: Vec<IndexEntry>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Insert(Arc<str>),
    Put(Arc<str>),
    Delete,
    /// Only the conditions count.
    Keep,
    /// Gives the record that has this value and version its entries, and changes nothing else. If the
    /// record has changed, its writer has seen to that, and the edit is skipped.
    Reindex(Arc<str>, Version),
    /// Deletes the record if it has expired, and is skipped otherwise.
    Reclaim,
}

/// When the record that an edit leaves expires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Expiry {
    #[default]
    Never,
    At(Time),
    /// This long after the commit, by the database's clock.
    After(Duration),
}

/// One try at a write.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) edits: Vec<Edit>,
    /// The spans that it was worked out from. The records that were in them are among the edits.
    pub(crate) spans: Vec<SpanRead>,
    /// The caller's condition on a whole collection.
    pub(crate) if_head: Option<(Arc<str>, Version)>,
    pub(crate) new_settings: Option<SettingsChange>,
    /// All of the outcome but its versions.
    pub(crate) outcome: WriteOutcome,
}

/// A span that no record may have entered since its collection was at version `seen`.
#[derive(Clone, Debug)]
pub(crate) struct SpanRead {
    pub(crate) collection: Arc<str>,
    pub(crate) span: Span,
    pub(crate) seen: Version,
}

/// A collection's settings as they were read and as they are to be, both as JSON.
#[derive(Clone, Debug)]
pub(crate) struct SettingsChange {
    pub(crate) collection: Arc<str>,
    pub(crate) from: Arc<str>,
    pub(crate) to: Arc<str>,
}

/// The leases and reservations that a write is made under. All of them have to be live.
pub(crate) type Grants = SmallVec<[Handle; 1]>;

/// A plan, and all else that decides whether it is applied.
#[derive(Debug, Default)]
pub(crate) struct Intent {
    pub(crate) plan: Plan,
    /// Each collection that the plan names, with the settings that its entries and guards follow.
    pub(crate) settings: BTreeMap<Arc<str>, Arc<str>>,
    pub(crate) under: Grants,
    pub(crate) retry: Option<Secret>,
    /// Whether another write with the same retry key may be to other collections, as a transaction's may.
    pub(crate) retry_spans_collections: bool,
    /// The claims of a turn at the records that it changes, and this writer's own turn if it holds one.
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
    /// Something that the plan was made from has changed.
    Stale,
    /// A collection has other settings than the writer knew of.
    SettingsDiffer,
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

/// Refuses a program whose schema number is `own` the use of a record that has the number `found`.
pub(crate) fn check_schema(id: &str, own: u32, found: u32) -> Result<()> {
    if found <= own {
        return Ok(());
    }
    let id = Quoted(id);
    let message = format!("the record {id} has schema {found}, and this program knows only {own}");
    Err(Error::new(Code::UnsupportedFormat, message))
}

pub(super) fn not_found(Address { collection, id }: &Address) -> Error {
    Error::new(
        Code::NotFound,
        format!("there is no record {} in {}", Quoted(id), Quoted(collection)),
    )
}

impl Intent {
    pub(super) fn decide(&self, view: &mut dyn WriteView) -> Result<(Verdict, Option<Mutation>)> {
        // This comes first, since an earlier attempt stands even if its lease has ended since.
        if let Some(outcome) = idempotency::recall(view, self.retry)? {
            return Ok((Verdict::Repeated(outcome), None));
        }
        for &grant in &self.under {
            view.check_lease(grant)?;
        }
        if self.turn.as_ref().is_some_and(|(claims, own)| view.is_held_by_another(claims, *own)) {
            return Ok((Verdict::OutOfTurn, None));
        }
        let mut staged = Staged { now: view.now()?, ..Staged::default() };
        for (name, settings) in &self.settings {
            let head = view.head(name)?;
            if head.settings != *settings {
                return Ok((Verdict::SettingsDiffer, None));
            }
            staged.heads.insert(Arc::clone(name), (head, false));
        }

        let Plan { edits, spans, if_head, new_settings, outcome } = &self.plan;
        if let Some((name, _)) = if_head {
            self.plan.check_head(staged.heads[name].0.version)?;
        }
        for read in spans {
            if staged.has_been_entered(view, read, self.limit.as_ref())? {
                return Ok((Verdict::Stale, None));
            }
        }
        let mut versions = Vec::with_capacity(edits.len());
        for (done, edit) in edits.iter().enumerate() {
            self.limit.iter().try_for_each(|limit| limit.check_after(done, "the database"))?;
            let Some(version) = staged.edit(view, edit)? else {
                return Ok((Verdict::Stale, None));
            };
            versions.push(version);
        }
        staged.check_unique(view)?;
        if let Some(SettingsChange { collection, to, .. }) = new_settings {
            staged.changed_head(collection).settings = Arc::clone(to);
        }

        let purge_until = self.purges.then_some(staged.now);
        let mut mutation = Mutation { purge_until, ..staged.into_mutation() };
        if let Some(key) = self.retry {
            let outcome = WriteOutcome { versions: versions.clone(), ..outcome.clone() };
            let collection = edits.first().filter(|_| outcome.is_large());
            let list_key =
                collection.map(|edit| idempotency::large_outcomes_key(&edit.address.collection));
            mutation.idempotency_records = idempotency::remember(view, key, &outcome, list_key)?;
        }
        Ok((Verdict::Applied(versions), Some(mutation)))
    }

    /// Fails if the write is a long one and has no time left.
    pub(crate) fn check_time(&self) -> Result<()> {
        self.limit
            .iter()
            .try_for_each(|limit| limit.check_after(self.plan.edits.len(), "the database"))
    }

    /// About how much there is to send of it.
    pub(crate) fn bytes(&self) -> usize {
        self.plan.edits.iter().map(Edit::bytes).sum()
    }
}

impl Plan {
    pub(super) fn of(edits: Vec<Edit>) -> Self {
        Self { edits, ..Self::default() }
    }

    /// The collections that it writes or depends on, some more than once.
    pub(super) fn collections(&self) -> impl Iterator<Item = &Arc<str>> {
        (self.edits.iter().map(|edit| &edit.address.collection))
            .chain(self.spans.iter().map(|read| &read.collection))
            .chain(self.if_head.iter().map(|(name, _)| name))
            .chain(self.new_settings.iter().map(|change| &change.collection))
    }

    /// The records that it changes on a caller's behalf, some perhaps more than once.
    pub(super) fn written(&self) -> impl Iterator<Item = &Address> {
        self.edits.iter().filter(|edit| edit.action.change().is_some()).map(|edit| &edit.address)
    }

    /// Checks the caller's condition on a whole collection, which is at version `found`.
    pub(crate) fn check_head(&self, found: Version) -> Result<()> {
        let Some((name, expected)) = &self.if_head else { return Ok(()) };
        check_version("the collection", name, Some(*expected), found)
    }
}

impl Action {
    /// The value that a caller gives the record, or `Some(None)` if a caller deletes it.
    pub(crate) fn change(&self) -> Option<Option<&Arc<str>>> {
        match self {
            Self::Insert(value) | Self::Put(value) => Some(Some(value)),
            Self::Delete => Some(None),
            Self::Keep | Self::Reindex(..) | Self::Reclaim => None,
        }
    }
}

impl Expiry {
    /// The expiry that leaves a record's as it is.
    pub(super) fn of(row: Option<&RecordRow>) -> Self {
        row.and_then(|row| row.expires_at).map_or(Self::Never, Self::At)
    }

    /// A time that no clock will reach counts as never.
    fn resolve(self, now: Time) -> Option<Time> {
        match self {
            Self::Never => None,
            Self::At(time) => Some(time),
            Self::After(span) => Some(now + span).filter(|&time| time < Time::LAST),
        }
    }
}

impl Edit {
    pub(super) fn new(address: Address, action: Action) -> Self {
        let (expiry, entries) = (Expiry::Never, Vec::new());
        Self { address, action, if_version: None, based_on: None, schema: 0, expiry, entries }
    }

    /// About how much there is to keep or to send of it.
    pub(super) fn bytes(&self) -> usize {
        let value = self.action.change().flatten().map_or(0, |value| value.len());
        let entries: usize = self.entries.iter().map(|entry| 8 + entry.bytes.len()).sum();
        64 + self.address.id.len() + value + entries
    }

    /// Checks the edit against its record, which is at version `found`, or absent if that is zero.
    /// Returns false if the edit was worked out from another version.
    pub(crate) fn check(&self, found: Version) -> Result<bool> {
        let Self { address, action, if_version, based_on, .. } = self;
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

    /// The versions that pass [`check`](Self::check), or that a reindexing is for, for a server to
    /// test. There may be none.
    pub(crate) fn allowed_versions(&self) -> RangeInclusive<Version> {
        let (lowest, highest) = match self.action {
            Action::Insert(_) => (Version::ZERO, Version::ZERO),
            Action::Delete => (Version::new(1), Version::new(u64::MAX)),
            Action::Reindex(_, version) => (version, version),
            _ => (Version::ZERO, Version::new(u64::MAX)),
        };
        let exact = self.if_version.into_iter().chain(self.based_on);
        exact.fold(lowest..=highest, |range, exact| {
            exact.max(*range.start())..=exact.min(*range.end())
        })
    }
}

/// The edits so far, which later edits of the same write see.
#[derive(Default)]
struct Staged<'a> {
    now: Time,
    rows: BTreeMap<Address, RecordRow>,
    /// The records that have only been checked. A transaction goes on to write most of those.
    checked: BTreeMap<&'a Address, Option<Stamp>>,
    entries: BTreeMap<&'a Address, &'a [IndexEntry]>,
    /// The head of each of the write's collections, and whether it has changed.
    heads: BTreeMap<Arc<str>, (CollectionHead, bool)>,
    sweeps: Vec<(Arc<str>, Version, Version)>,
}

impl<'a> Staged<'a> {
    /// Whether the span has a record that it did not have, or not as it is now, when it was read.
    fn has_been_entered(
        &self,
        view: &mut dyn View,
        read: &SpanRead,
        limit: Option<&TimeLimit>,
    ) -> Result<bool> {
        if self.heads[&read.collection].0.version == read.seen {
            return Ok(false);
        }
        let (order, size) = (read.newcomers(), ScanSize::ONE);
        Ok(!Scan::run(view, &read.collection, &order, size, limit, self.now)?.0.is_empty())
    }

    /// Returns the record's version afterwards, or `None` if the edit is stale.
    fn edit(&mut self, view: &mut dyn View, edit: &'a Edit) -> Result<Option<Version>> {
        let (address, now) = (&edit.address, self.now);
        let stored = match (self.rows.get(address), self.checked.get(address)) {
            (Some(row), _) => row.stamp(),
            (None, Some(stamp)) => *stamp,
            (None, None) => view.stamp(address)?,
        };
        let old = stored.filter(|stored| !has_expired(stored.expires_at, now));
        let found = old.map_or(Version::ZERO, |old| old.version);
        if !edit.check(found)? {
            return Ok(None);
        }
        let value = match (&edit.action, edit.action.change()) {
            (_, Some(value)) => value.cloned(),
            (Action::Reclaim, _) if stored.is_some() && old.is_none() => None,
            (Action::Reindex(_, version), _) if *version == found => {
                self.entries.insert(address, &edit.entries);
                return Ok(Some(found));
            }
            _ => {
                self.checked.insert(address, stored);
                return Ok(Some(found));
            }
        };
        check_schema(&address.id, edit.schema, old.map_or(0, |old| old.schema))?;

        let head = self.changed_head(&address.collection);
        head.version = head.version.next();
        head.len =
            (head.len + u64::from(value.is_some())).saturating_sub(u64::from(stored.is_some()));
        let (version, may_have_entries) = (head.version, !head.settings.is_empty());
        let (expires_at, schema) =
            if value.is_some() { (edit.expiry.resolve(now), edit.schema) } else { (None, 0) };
        let created = old.map_or(version, |old| old.created);
        self.rows
            .insert(address.clone(), RecordRow { version, created, value, expires_at, schema });
        if may_have_entries {
            self.entries.insert(address, &edit.entries);
        }
        Ok(Some(version))
    }

    /// Checks the entries of unique indexes against the records that this write leaves as they are.
    /// The caller has checked them against each other.
    fn check_unique(&self, view: &mut dyn View) -> Result<()> {
        for (&Address { collection, id }, entries) in &self.entries {
            for entry in *entries {
                let Some(key) = entry.unique_key() else { continue };
                let order = Order::within(Span::starting_with(key, true), false);
                let (holders, _) =
                    Scan::run(view, collection, &order, ScanSize::ALL, None, self.now)?;
                for holder in holders.into_iter().filter(|holder| *holder.id != **id) {
                    let other =
                        Address { collection: Arc::clone(collection), id: holder.id.into() };
                    if !self.rows.contains_key(&other) {
                        return Err(entry.duplicate(id, &other.id));
                    }
                }
            }
        }
        Ok(())
    }

    fn changed_head(&mut self, collection: &Arc<str>) -> &mut CollectionHead {
        let (head, has_changed) =
            self.heads.get_mut(collection).expect("an intent names all its plan's collections");
        if !std::mem::replace(has_changed, true)
            && head.version.get() >= head.floor.get() + HISTORY + SWEEP_EVERY
        {
            let floor = Version::new(head.version.get() - HISTORY);
            self.sweeps.push((Arc::clone(collection), head.floor, floor));
            head.floor = floor;
        }
        head
    }

    fn into_mutation(self) -> Mutation {
        let bytes =
            |entries: &[IndexEntry]| entries.iter().map(|it| Arc::clone(&it.bytes)).collect();
        let changed = |(name, (head, has_changed))| bool::then_some(has_changed, (name, head));
        Mutation {
            sweeps: self.sweeps,
            rows: self.rows.into_iter().collect(),
            entries: self.entries.into_iter().map(|(at, new)| (at.clone(), bytes(new))).collect(),
            heads: self.heads.into_iter().filter_map(changed).collect(),
            ..Mutation::default()
        }
    }
}

impl SpanRead {
    /// The records in the span that have been written since it was read.
    pub(super) fn newcomers(&self) -> Order {
        Order::Within { span: self.span.clone(), is_reversed: false, changed_after: self.seen }
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::rt::sync::block_on;
    use crate::rt::{Clock, Deadline};
    use crate::store::commit::WriteScope;
    use crate::store::index::entry::IndexDefinition;
    use crate::store::settings::CollectionSettings;
    use crate::{Collection, Database};

    fn edit(action: Action) -> Edit {
        Edit::new(Address { collection: "tasks".into(), id: "t17".into() }, action)
    }

    #[test]
    fn a_server_allows_the_versions_that_the_check_passes() {
        let conditions = [None, Some(0), Some(1), Some(2)].map(|it| it.map(Version::new));
        for action in
            [Action::Insert("1".into()), Action::Put("1".into()), Action::Delete, Action::Keep]
        {
            for (if_version, based_on) in
                conditions.iter().flat_map(|&a| conditions.map(|b| (a, b)))
            {
                let edit = Edit { if_version, based_on, ..edit(action.clone()) };
                for found in (0..4).map(Version::new) {
                    let passes = edit.check(found).unwrap_or(false);
                    assert_eq!(
                        edit.allowed_versions().contains(&found),
                        passes,
                        "{edit:?} at {found}"
                    );
                }
            }
        }
        let read = Version::new(2);
        assert_eq!(edit(Action::Reindex("1".into(), read)).allowed_versions(), read..=read);
    }

    #[test]
    fn the_size_of_a_write_counts_its_ids_values_and_entries() {
        let mut settings = CollectionSettings::default();
        settings.add_index(&IndexDefinition::new("by_item", ["/*"]).unwrap()).unwrap();
        let value = r#"["first", "second"]"#;
        let entries = settings.entries("t17", value).unwrap();
        let indexed = 2 * 8 + entries[0].bytes.len() + entries[1].bytes.len();

        let edits = vec![Edit { entries, ..edit(Action::Put(value.into())) }, edit(Action::Delete)];
        let intent = Intent { plan: Plan::of(edits), ..Intent::default() };
        assert_eq!(intent.bytes(), 2 * (64 + "t17".len()) + value.len() + indexed);
    }

    #[test]
    fn only_a_long_write_is_refused_once_its_time_is_up() {
        let clock = Clock::manual();
        let limit = Deadline::new(&clock, Duration::from_secs(5), None, true).time_limit();
        let of = |edits| {
            let plan = Plan::of(vec![edit(Action::Delete); edits]);
            Intent { plan, limit: Some(limit.clone()), ..Intent::default() }
        };
        of(1_000).check_time().unwrap();
        clock.advance(Duration::from_secs(6));
        of(1).check_time().unwrap();
        assert_eq!(of(1_000).check_time().unwrap_err().code(), Code::TimedOut);
    }

    #[test]
    fn an_expiry_that_no_clock_reaches_is_none() {
        let (now, last) = (Time::from_nanos(5), Time::LAST.as_nanos());
        let at = |nanos: u64| Expiry::After(Duration::from_nanos(nanos - 5)).resolve(now);
        assert_eq!((at(last - 1), at(last)), (Some(Time::from_nanos(last - 1)), None));
    }

    #[test]
    fn a_write_sweeps_the_tombstones_that_are_older_than_the_history_now_and_then() {
        let (name, floor) = (Arc::<str>::from("tasks"), Version::new(7));
        let sweeps_at = |changes| {
            let version = Version::new(floor.get() + changes);
            let head = CollectionHead { version, floor, ..CollectionHead::default() };
            let mut staged = Staged::default();
            staged.heads.insert(Arc::clone(&name), (head, false));
            (staged.changed_head(&name).floor, staged.into_mutation().sweeps)
        };
        assert_eq!(sweeps_at(HISTORY + SWEEP_EVERY - 1), (floor, vec![]));
        let raised = Version::new(floor.get() + SWEEP_EVERY);
        assert_eq!(
            sweeps_at(HISTORY + SWEEP_EVERY),
            (raised, vec![(Arc::clone(&name), floor, raised)])
        );
    }

    /// Makes an edit of the record `t17`, as the background work that has read it earlier would.
    fn commit(tasks: &Collection<Value>, action: Action) {
        let store = &tasks.raw.store;
        let mut deadline = Deadline::new(store.locks.clock(), Duration::from_secs(20), None, true);
        let plan = |_, _: &_| Ok(Plan::of(vec![edit(action.clone())]));
        block_on(store.write(WriteScope::default(), &mut deadline, plan)).unwrap();
    }

    #[test]
    fn reclaiming_spares_a_record_that_has_been_written_or_deleted_since_it_expired() {
        let tasks = Database::memory().collection::<Value>("tasks");
        let record = tasks.put("t17", &json!("new")).wait().unwrap();
        commit(&tasks, Action::Reclaim);
        assert_eq!(tasks.get("t17").wait().unwrap(), Some(record));

        tasks.delete("t17").wait().unwrap();
        let version = tasks.list().wait().unwrap().version;
        commit(&tasks, Action::Reclaim);
        assert_eq!(tasks.list().wait().unwrap().version, version);
    }

    #[test]
    fn reindexing_spares_a_record_that_has_changed_since_it_was_read() {
        let tasks = Database::memory().collection::<Value>("tasks");
        let by_item = tasks.index("by_item", ["/*"]).wait().unwrap();
        let old = tasks.put("t17", &json!(["old"])).wait().unwrap();
        tasks.put("t17", &json!(["new"])).wait().unwrap();
        commit(&tasks, Action::Reindex(old.value.to_string().into(), old.version));
        assert_eq!(["old", "new"].map(|item| by_item.count(item).wait().unwrap()), [0, 1]);
    }
}
