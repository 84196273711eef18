//! What a database shows of its rows within a transaction, and the changes that it takes.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::lock::{Claims, Handle};
use crate::report::Version;
use crate::rt::{Time, TimeLimit};
use crate::secret::Secret;

/// The rows of a database at one instant. They include the records that have expired and are yet to
/// be reclaimed.
pub(crate) trait View {
    /// The time by which all of the database's processes judge expiry.
    fn now(&mut self) -> Result<Time>;

    /// A collection that has never been written has the default head.
    fn head(&mut self, collection: &str) -> Result<CollectionHead>;

    fn row(&mut self, address: &Address) -> Result<Option<RecordRow>>;

    /// All that a write needs to know of the record that it replaces.
    fn stamp(&mut self, address: &Address) -> Result<Option<Stamp>> {
        Ok(self.row(address)?.and_then(|row| row.stamp()))
    }

    /// Offers rows to `scan` in order, until it declines one.
    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()>;

    /// Counts a collection's records, or the entries in a span of one of its indexes. It leaves out
    /// what has expired by `now`.
    fn count(&mut self, collection: &str, entries: Option<&Span>, now: Time) -> Result<u64>;

    /// The records of all collections that expire first, in that order.
    fn expiring(&mut self, most: usize) -> Result<Vec<(Address, Time)>>;

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>>;
}

/// A database's write transaction, in which nobody else can change what has been read.
pub(crate) trait WriteView: View {
    /// Checks that a grant allows a write. No conflicting grant may come before the commit.
    fn check_lease(&mut self, handle: Handle) -> Result<()>;

    /// Whether `claims` are held by anyone but `own`. Only fairness rests on this, not safety.
    fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool;

    /// If this fails, the whole transaction must be rolled back.
    fn apply(&mut self, mutation: Mutation) -> Result<()>;
}

/// Where a record is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(crate) collection: Arc<str>,
    pub(crate) id: Arc<str>,
}

/// The state of a collection as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CollectionHead {
    /// The version of its last change.
    pub(crate) version: Version,
    /// The oldest cursor that the change feed can serve. Tombstones up to it are gone.
    pub(crate) floor: Version,
    /// How many records are stored, whether or not they have expired.
    pub(crate) len: u64,
    /// The JSON of its [settings](super::settings), which is empty if it has never had any.
    pub(crate) settings: Arc<str>,
}

impl Default for CollectionHead {
    fn default() -> Self {
        Self { version: Version::ZERO, floor: Version::ZERO, len: 0, settings: Arc::default() }
    }
}

/// A record or, without a value, the tombstone that tells the change feed of its deletion.
#[derive(Clone, Debug)]
pub(crate) struct RecordRow {
    pub(crate) version: Version,
    /// The version at which the id last went from absent to present.
    pub(crate) created: Version,
    pub(crate) value: Option<Arc<str>>,
    pub(crate) expires_at: Option<Time>,
    /// The schema number of the program that wrote it.
    pub(crate) schema: u32,
}

impl RecordRow {
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        let Self { version, created, expires_at, schema, .. } = *self;
        self.value.is_some().then_some(Stamp { version, created, expires_at, schema })
    }

    /// The row as readers see it at `now`: a record that has expired is a tombstone.
    pub(crate) fn at(self, now: Time) -> Self {
        match has_expired(self.expires_at, now) {
            true => Self { value: None, expires_at: None, ..self },
            false => self,
        }
    }
}

/// A stored record without its value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) version: Version,
    pub(crate) created: Version,
    pub(crate) expires_at: Option<Time>,
    pub(crate) schema: u32,
}

pub(crate) fn has_expired(expires_at: Option<Time>, now: Time) -> bool {
    expires_at.is_some_and(|at| at <= now)
}

/// A range of a collection's ids, or of the [entries](super::index::entry) of one of its indexes. Both
/// are compared as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) is_of_entries: bool,
    /// The first position that is inside.
    pub(crate) from: Vec<u8>,
    /// The first position that is past the end.
    pub(crate) to: Vec<u8>,
}

impl Span {
    /// No id has this byte, and neither a field of an entry nor its id starts with it.
    pub(super) const PAST_ALL: u8 = 0xFF;

    /// All the positions that start with `prefix`.
    pub(super) fn starting_with(prefix: &[u8], is_of_entries: bool) -> Self {
        Self { is_of_entries, from: prefix.to_vec(), to: [prefix, &[Self::PAST_ALL]].concat() }
    }

    pub(crate) fn all_ids() -> Self {
        Self::starting_with(&[], false)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.from >= self.to
    }

    pub(super) fn contains(&self, position: &[u8]) -> bool {
        (&self.from[..]..&self.to[..]).contains(&position)
    }

    /// Takes off, and returns, what a scan has been through once it has got to `position`.
    pub(crate) fn advance_past(&mut self, position: &[u8], is_reversed: bool) -> Self {
        let mut passed = self.clone();
        if is_reversed {
            self.to = position.min(&self.to).to_vec();
            passed.from.clone_from(&self.to);
        } else {
            self.from = [position, &[0]].concat().max(passed.from.clone());
            passed.to.clone_from(&self.from);
        }
        passed
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// The records in a span, without tombstones. It gives only those whose version is above
    /// `changed_after`.
    Within { span: Span, is_reversed: bool, changed_after: Version },
    /// Records and tombstones after this version.
    ByVersion(Version),
}

impl Order {
    pub(crate) fn within(span: Span, is_reversed: bool) -> Self {
        Self::Within { span, is_reversed, changed_after: Version::ZERO }
    }

    pub(crate) fn by_id() -> Self {
        Self::within(Span::all_ids(), false)
    }
}

/// A scan ends at this many rows, or with the row that takes their values to this many bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScanSize {
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

impl ScanSize {
    pub(super) const NONE: Self = Self { rows: 0, bytes: 0 };
    pub(super) const ONE: Self = Self { rows: 1, bytes: 1 };
    pub(super) const ALL: Self = Self { rows: usize::MAX, bytes: usize::MAX };
}

/// A row that a scan has found.
#[derive(Clone, Debug)]
pub(crate) struct ScannedRow {
    pub(crate) id: String,
    /// The index entry that it was found by, or nothing.
    pub(crate) entry: Vec<u8>,
    pub(crate) row: RecordRow,
}

impl ScannedRow {
    /// Where it is in the span that was scanned.
    pub(crate) fn position(&self) -> &[u8] {
        if self.entry.is_empty() { self.id.as_bytes() } else { &self.entry }
    }
}

/// Collects the rows of a scan, up to a size and a time.
#[derive(Debug)]
pub(crate) struct Scan<'a> {
    order: &'a Order,
    now: Time,
    rows: Vec<ScannedRow>,
    offers: usize,
    is_full: bool,
    room: ScanSize,
    limit: Option<&'a TimeLimit>,
    timed_out: Option<Error>,
}

impl<'a> Scan<'a> {
    /// Gives the rows that are there for readers at `now`, and whether there were more than fitted.
    pub(super) fn run(
        view: &mut dyn View,
        collection: &str,
        order: &'a Order,
        room: ScanSize,
        limit: Option<&'a TimeLimit>,
        now: Time,
    ) -> Result<(Vec<ScannedRow>, bool)> {
        let rows = Vec::new();
        let mut scan =
            Self { order, now, rows, offers: 0, is_full: false, room, limit, timed_out: None };
        if room.rows > 0 && !matches!(order, Order::Within { span, .. } if span.is_empty()) {
            view.scan(collection, order, &mut scan)?;
        }
        scan.timed_out.map_or(Ok((scan.rows, scan.is_full)), Err)
    }

    /// Returns whether the scan wants another row.
    pub(crate) fn offer(&mut self, mut found: ScannedRow) -> bool {
        found.row = found.row.at(self.now);
        let is_wanted = match *self.order {
            Order::Within { changed_after, .. } => {
                found.row.value.is_some() && found.row.version > changed_after
            }
            Order::ByVersion(_) => true,
        };
        if is_wanted {
            self.is_full = self.rows.len() == self.room.rows || self.room.bytes == 0;
            if self.is_full {
                return false;
            }
            let bytes = found.row.value.as_deref().map_or(0, str::len);
            self.room.bytes = self.room.bytes.saturating_sub(bytes);
            self.rows.push(found);
        }
        self.timed_out =
            self.limit.and_then(|limit| limit.check_after(self.offers, "the database").err());
        self.offers += 1;
        self.timed_out.is_none()
    }
}

/// What is stored under a retry key. The databases call their table of these `receipts`.
#[derive(Clone, Debug)]
pub(crate) struct IdempotencyRecord {
    pub(crate) expires_at: Time,
    pub(crate) json: String,
}

/// What a write changes, to be applied in the order of these fields.
#[derive(Debug, Default)]
pub(crate) struct Mutation {
    /// Tombstones to remove: in a collection, after one version and up to another.
    pub(crate) sweeps: Vec<(Arc<str>, Version, Version)>,
    pub(crate) rows: Vec<(Address, RecordRow)>,
    /// All the index entries that each of these records is to have, in order.
    pub(crate) entries: Vec<(Address, Vec<Arc<[u8]>>)>,
    pub(crate) heads: Vec<(Arc<str>, CollectionHead)>,
    /// Idempotency records that have expired by this time can go.
    pub(crate) purge_until: Option<Time>,
    pub(crate) idempotency_records: Vec<(Secret, IdempotencyRecord)>,
}
