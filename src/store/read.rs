//! Reads: one record, pages of records, and the change feed.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::engine::{RawCollection, Store};
use super::query::{Query, Scanned};
use super::record::{Change, Changes, Page, Record};
use super::view::{Address, Order, RecordRow, ScanSize};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::request::{OptionalText, Options, Request, RequestFuture, label, request};
use crate::rt::Deadline;

const DEFAULT_PAGE: usize = 100;
const LONGEST_PAGE: ScanSize = ScanSize { rows: 1_000, bytes: RECORD_BYTES.max };

pub(super) fn get<T: DeserializeOwned + 'static>(
    raw: RawCollection,
    address: Result<Address>,
) -> Request<Option<Record<T>>> {
    Request::new(&raw.clock().clone(), async move |mut deadline| {
        read_record(&raw.store, address?, &mut deadline).await
    })
}

pub(super) async fn read_record<T: DeserializeOwned>(
    store: &Store,
    address: Address,
    deadline: &mut Deadline,
) -> Result<Option<Record<T>>> {
    let id = address.id.to_string();
    match store
        .read(Query::Records([address].into(), None), deadline)
        .await?
        .records
        .pop()
        .flatten()
    {
        Some(RecordRow { version, value: Some(text), .. }) => {
            Record::decode(id, version, &text).map(Some)
        }
        _ => Ok(None),
    }
}

/// A request for one [`Page`] of a collection.
///
/// Each page is read at one instant. A record that exists throughout a listing is on exactly one of
/// its pages.
///
/// # Cancel safety
///
/// It only reads, so dropping it has no effect.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// for id in ["a", "b", "c"] {
///     counts.insert(id, &0).wait()?;
/// }
/// let first = counts.list().limit(2).wait()?;
/// let last = counts.list().after(first.next).wait()?;
/// assert_eq!((last.records[0].id.as_str(), last.next), ("c", None));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct List<T> {
    raw: RawCollection,
    after: Option<Result<Box<str>>>,
    limit: usize,
    options: Options,
    values: PhantomData<fn() -> T>,
}

request!(impl[T] List<T> where [T: DeserializeOwned + 'static] => 'static, Page<T>);

impl<T: DeserializeOwned + 'static> List<T> {
    pub(super) fn new(raw: RawCollection) -> Self {
        Self {
            raw,
            after: None,
            limit: DEFAULT_PAGE,
            options: Options::default(),
            values: PhantomData,
        }
    }

    /// Starts after this id, which is usually the last page's [`next`](Page::next).
    pub fn after(mut self, id: impl OptionalText) -> Self {
        self.after = label("an id", id).transpose().or(self.after);
        self
    }

    /// Sets the most records that the page may have: 100 by default, and at least one.
    ///
    /// Whatever the limit, a page ends at 1,000 records, or once it has 16 MiB.
    pub fn limit(mut self, limit: impl Into<Option<usize>>) -> Self {
        self.limit = limit.into().unwrap_or(self.limit);
        self
    }

    fn start(self) -> RequestFuture<'static, Page<T>> {
        let Self { raw, after, limit, options, .. } = self;
        let mut deadline = options.start(raw.clock());
        RequestFuture::new(async move {
            if limit == 0 {
                return Err(Error::new(Code::InvalidInput, "a page's limit must be at least one"));
            }
            let after = after.transpose()?.unwrap_or_default();
            let size = ScanSize { rows: limit.min(LONGEST_PAGE.rows), ..LONGEST_PAGE };
            let Scanned { head, rows, more } =
                raw.page(Order::ById(after.into()), size, &mut deadline).await?;
            let next = rows.last().filter(|_| more).map(|(id, _)| id.clone());
            Ok(Page {
                records: decode_all(rows).collect::<Result<_>>()?,
                next,
                version: head.version,
            })
        })
    }
}

pub(super) fn decode_all<T: DeserializeOwned>(
    rows: Vec<(String, RecordRow)>,
) -> impl Iterator<Item = Result<Record<T>>> {
    rows.into_iter().filter_map(|(id, row)| Some(Record::decode(id, row.version, &row.value?)))
}

/// Changes whose values are still text.
pub(super) struct RawChanges {
    since: Version,
    scanned: Scanned,
}

impl RawChanges {
    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<Changes<T>> {
        let cursor = self.scanned.rows.last().map_or(self.since, |(_, row)| row.version);
        let change = |(id, RecordRow { version, value, .. })| match value {
            Some(text) => Record::decode(id, version, &text).map(Change::Saved),
            None => Ok(Change::Deleted { id, version }),
        };
        let changes = self.scanned.rows.into_iter().map(change).collect::<Result<_>>()?;
        Ok(Changes { changes, cursor, more: self.scanned.more })
    }
}

pub(super) async fn changes(
    raw: &RawCollection,
    since: Version,
    deadline: &mut Deadline,
) -> Result<RawChanges> {
    // No collection gets to a version that a database's integers cannot hold.
    let after = Order::ByVersion(since.min(Version::new(i64::MAX as u64)));
    let scanned = raw.page(after, LONGEST_PAGE, deadline).await?;
    let (code, why) = if since < scanned.head.floor {
        (Code::Expired, "older than the history that is kept")
    } else if since > scanned.head.version {
        (Code::InvalidInput, "not a version that this collection has had")
    } else {
        return Ok(RawChanges { since, scanned });
    };
    Err(Error::new(code, format!("cursor {since} is {why}"))
        .with_next_step("List the collection again, and follow it from that version."))
}

pub(super) async fn changed(
    raw: &RawCollection,
    since: Version,
    deadline: &mut Deadline,
) -> Result<RawChanges> {
    let backend = &raw.store.backend;
    let watch = backend.feed().watch();
    backend.feed_is_watched();
    let mut seen = watch.signal().epoch();
    loop {
        let found = changes(raw, since, deadline).await?;
        if !found.scanned.rows.is_empty() {
            return Ok(found);
        }
        // Checked as well as raced, since other collections' commits could keep the signal ready.
        let fired = deadline.race(watch.signal().after(seen)).await;
        seen = fired.map_err(|why| why.waiting_for("a change"))?;
        deadline.check().await.map_err(|why| why.waiting_for("a change"))?;
    }
}
