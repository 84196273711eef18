//! Reads: one record, pages of records, and the change feed.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::backend::Isolation;
use super::record::{Change, Changes, Page, Record};
use super::shelf::Shelf;
use super::view::{Address, Head, Order, Row, Rows};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::request::{OptionalText, Options, Request, RequestFuture, label, request};
use crate::rt::Deadline;

const DEFAULT_PAGE: usize = 100;
const LONGEST_PAGE: usize = 1_000;

pub(super) fn get<T: DeserializeOwned + 'static>(
    shelf: Shelf,
    address: Result<Address>,
) -> Request<Option<Record<T>>> {
    Request::new(&shelf.clock().clone(), async move |mut deadline| {
        let address = address?;
        let id = address.id.to_string();
        match shelf
            .store
            .read(&mut deadline, Isolation::Latest, move |view| view.row(&address))
            .await?
        {
            Some(Row { version, value: Some(text), .. }) => {
                Record::decode(id, version, &text).map(Some)
            }
            _ => Ok(None),
        }
    })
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
    shelf: Shelf,
    after: Option<Result<Box<str>>>,
    limit: usize,
    options: Options,
    values: PhantomData<fn() -> T>,
}

request!(impl[T] List<T> where [T: DeserializeOwned + 'static] => 'static, Page<T>);

impl<T: DeserializeOwned + 'static> List<T> {
    pub(super) fn new(shelf: Shelf) -> Self {
        Self {
            shelf,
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
        let Self { shelf, after, limit, options, .. } = self;
        let mut deadline = options.start(shelf.clock());
        RequestFuture::new(async move {
            if limit == 0 {
                return Err(Error::new(Code::InvalidInput, "a page's limit must be at least one"));
            }
            let after = after.transpose()?.unwrap_or_default();
            page(&shelf, after, (limit.min(LONGEST_PAGE), RECORD_BYTES.max), &mut deadline).await
        })
    }
}

pub(super) async fn everything<T: DeserializeOwned>(
    shelf: &Shelf,
    deadline: &mut Deadline,
) -> Result<Page<T>> {
    page(shelf, Box::default(), (usize::MAX, usize::MAX), deadline).await
}

async fn page<T: DeserializeOwned>(
    shelf: &Shelf,
    after: Box<str>,
    (max_rows, max_bytes): (usize, usize),
    deadline: &mut Deadline,
) -> Result<Page<T>> {
    let read = shelf.read(deadline, Isolation::Snapshot, move |view, name| {
        let mut rows = Rows::up_to(max_rows, max_bytes);
        view.scan(name, Order::ById(&after), &mut rows)?;
        Ok((view.head(name)?, rows))
    });
    let (Head { version, .. }, rows) = read.await?;
    let next = rows.taken.last().filter(|_| rows.more).map(|(id, _)| id.clone());
    let records = rows
        .taken
        .into_iter()
        .filter_map(|(id, row)| Some(Record::decode(id, row.version, &row.value?)));
    Ok(Page { records: records.collect::<Result<_>>()?, next, version })
}

/// Changes whose values are still text.
pub(super) struct RawChanges {
    since: Version,
    rows: Rows,
}

impl RawChanges {
    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<Changes<T>> {
        let cursor = self.rows.taken.last().map_or(self.since, |(_, row)| row.version);
        let change = |(id, Row { version, value, .. })| match value {
            Some(text) => Record::decode(id, version, &text).map(Change::Saved),
            None => Ok(Change::Deleted { id, version }),
        };
        let changes = self.rows.taken.into_iter().map(change).collect::<Result<_>>()?;
        Ok(Changes { changes, cursor, more: self.rows.more })
    }
}

pub(super) async fn changes(
    shelf: &Shelf,
    since: Version,
    deadline: &mut Deadline,
) -> Result<RawChanges> {
    let read = shelf.read(deadline, Isolation::Snapshot, move |view, name| {
        let head = view.head(name)?;
        let refuse = |code, why| {
            let error = Error::new(code, format!("cursor {since} is {why}"));
            Err(error.with_next_step("List the collection again, and follow it from that version."))
        };
        if since < head.floor {
            return refuse(Code::Expired, "older than the history that is kept");
        } else if since > head.version {
            return refuse(Code::InvalidInput, "not a version that this collection has had");
        }
        let mut rows = Rows::up_to(LONGEST_PAGE, RECORD_BYTES.max);
        view.scan(name, Order::ByVersion(since), &mut rows)?;
        Ok(RawChanges { since, rows })
    });
    read.await
}

pub(super) async fn changed(
    shelf: &Shelf,
    since: Version,
    deadline: &mut Deadline,
) -> Result<RawChanges> {
    let backend = &shelf.store.backend;
    let watch = backend.feed().watch();
    backend.feed_is_watched();
    let mut seen = watch.signal().epoch();
    loop {
        let found = changes(shelf, since, deadline).await?;
        if !found.rows.taken.is_empty() {
            return Ok(found);
        }
        // Checked as well as raced, since other collections' commits could keep the signal ready.
        let fired = deadline.race(watch.signal().after(seen)).await;
        seen = fired.map_err(|why| why.waiting_for("a change"))?;
        deadline.check().await.map_err(|why| why.waiting_for("a change"))?;
    }
}
