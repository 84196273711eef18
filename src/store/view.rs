//! What a database shows of its rows within a transaction, and the changes that it takes.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::lock::{Claims, Handle};
use crate::report::Version;
use crate::rt::{Time, TimeLimit};
use crate::secret::Secret;

/// The rows of a database, as a read or a transaction sees them.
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

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>>;
}

/// A write transaction, in which nobody else can change what has been read.
pub(crate) trait Transaction: View {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CollectionHead {
    /// The version of its last change.
    pub(crate) version: Version,
    /// The oldest cursor that the change feed can serve. Tombstones up to it are gone.
    pub(crate) floor: Version,
    pub(crate) len: u64,
}

impl Default for CollectionHead {
    fn default() -> Self {
        Self { version: Version::ZERO, floor: Version::ZERO, len: 0 }
    }
}

/// A record or, without a value, the tombstone that tells the change feed of its deletion.
#[derive(Clone, Debug)]
pub(crate) struct RecordRow {
    pub(crate) version: Version,
    /// The version at which the id last went from absent to present.
    pub(crate) created: Version,
    pub(crate) value: Option<Arc<str>>,
}

impl RecordRow {
    pub(crate) fn stamp(&self) -> Option<Stamp> {
        self.value.is_some().then_some(Stamp { version: self.version, created: self.created })
    }
}

/// The versions of a record that exists.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) version: Version,
    pub(crate) created: Version,
}

#[derive(Clone, Debug)]
pub(crate) enum Order {
    /// Records after this id, in byte order, without tombstones.
    ById(String),
    /// Records and tombstones after this version.
    ByVersion(Version),
}

impl Order {
    pub(crate) const FROM_THE_START: Self = Self::ById(String::new());
}

/// A scan ends at this many rows, or with the row that takes their values to this many bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScanSize {
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

impl ScanSize {
    pub(super) const NONE: Self = Self { rows: 0, bytes: 0 };
    pub(super) const ALL: Self = Self { rows: usize::MAX, bytes: usize::MAX };
}

/// Collects the rows of a scan, up to a size and a time.
#[derive(Debug)]
pub(crate) struct Scan {
    rows: Vec<(String, RecordRow)>,
    is_full: bool,
    max_rows: usize,
    bytes_left: usize,
    limit: TimeLimit,
    timed_out: Option<Error>,
}

impl Scan {
    pub(super) fn new(
        ScanSize { rows: max_rows, bytes: bytes_left }: ScanSize,
        limit: TimeLimit,
    ) -> Self {
        Self { rows: Vec::new(), is_full: false, max_rows, bytes_left, limit, timed_out: None }
    }

    /// The rows, and whether there were more than fitted.
    pub(super) fn finish(self) -> Result<(Vec<(String, RecordRow)>, bool)> {
        self.timed_out.map_or(Ok((self.rows, self.is_full)), Err)
    }

    /// Returns whether the row was taken.
    pub(crate) fn offer(&mut self, id: String, row: RecordRow) -> bool {
        self.is_full = self.rows.len() == self.max_rows || self.bytes_left == 0;
        if self.is_full {
            return false;
        }
        self.timed_out = self.limit.check_after(self.rows.len(), "the database").err();
        self.bytes_left = self.bytes_left.saturating_sub(row.value.as_deref().map_or(0, str::len));
        self.rows.push((id, row));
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
    pub(crate) heads: Vec<(Arc<str>, CollectionHead)>,
    /// Idempotency records that have expired by this time can go.
    pub(crate) purge_until: Option<Time>,
    pub(crate) idempotency_records: Vec<(Secret, IdempotencyRecord)>,
}
