//! Everything that the store can read, as plain data, so that a server can answer it in one call.

use std::sync::Arc;

use super::idempotency;
use super::view::{
    Address, CollectionHead, Order, RecordRow, Scan, ScanSize, ScannedRow, Span, View, has_expired,
};
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::report::Version;
use crate::rt::{Time, TimeLimit};
use crate::secret::Secret;

/// The most that one page holds, whoever asks for it.
pub(super) const LONGEST_PAGE: ScanSize = ScanSize { rows: 1_000, bytes: RECORD_BYTES.max };

/// A query sees every write that was acknowledged before it, and no record that has expired.
#[derive(Clone, Debug)]
pub(crate) enum Query {
    /// The latest state of each record, and after that the outcome that is stored under a retry key.
    /// In that order, a record that shows an earlier attempt comes with that attempt's outcome.
    Records(Arc<[Address]>, Option<Secret>),
    /// Several things at one instant.
    Together(Reads),
    /// The heads and all the records of some collections, at one instant.
    Everything(Arc<[Arc<str>]>),
    /// A collection's head, and how many records it has or how many entries are in a span.
    Count(Arc<str>, Option<Span>),
    /// Up to this many of the records that expire first.
    Expiring(usize),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reads {
    /// The records whose versions are wanted.
    pub(crate) versions: Vec<Address>,
    /// The records that are wanted whole. The answer ends with the one that fills a page's bytes.
    pub(crate) records: Vec<Address>,
    pub(crate) pages: Vec<PageQuery>,
}

/// Asks for a collection's head and one page of its rows.
#[derive(Clone, Debug)]
pub(crate) struct PageQuery {
    pub(crate) collection: Arc<str>,
    pub(crate) order: Order,
    pub(crate) size: ScanSize,
}

impl PageQuery {
    pub(super) fn head(collection: &Arc<str>) -> Self {
        let order = Order::ByVersion(Version::ZERO);
        Self { collection: Arc::clone(collection), order, size: ScanSize::NONE }
    }
}

/// The answer to a [`Query`], which fills in the parts that it asked for.
#[derive(Debug, Default)]
pub(crate) struct Fetched {
    /// The database's time, unless the query was for `Records`.
    pub(crate) now: Time,
    /// Zero for a record that is absent.
    pub(crate) versions: Vec<Version>,
    pub(crate) records: Vec<Option<RecordRow>>,
    /// The JSON of an outcome that has not expired.
    pub(crate) outcome: Option<String>,
    pub(crate) pages: Vec<Scanned>,
    pub(crate) count: u64,
    pub(crate) expiring: Vec<(Address, Time)>,
    /// When the next record of any collection expires. Whoever reads a change feed is told this.
    pub(crate) next_expiry: Option<Time>,
}

/// Some or all of one collection.
#[derive(Debug, Default)]
pub(crate) struct Scanned {
    pub(crate) head: CollectionHead,
    pub(crate) rows: Vec<ScannedRow>,
    /// Whether there are more rows than fitted.
    pub(crate) more: bool,
}

impl Query {
    /// Whether all that it reads has to be of one instant.
    pub(crate) fn needs_snapshot(&self) -> bool {
        !matches!(self, Self::Records(..) | Self::Expiring(_))
    }

    /// The most rows that it goes through, apart from those that have expired.
    pub(crate) fn most_rows(&self) -> usize {
        let of_page = |page: &PageQuery| match page.order {
            Order::Within { changed_after, .. } if changed_after > Version::ZERO => usize::MAX,
            _ => page.size.rows,
        };
        match self {
            Self::Records(addresses, _) => addresses.len(),
            Self::Together(Reads { versions, records, pages }) => pages
                .iter()
                .map(of_page)
                .fold(versions.len() + records.len(), usize::saturating_add),
            Self::Everything(_) | Self::Count(..) => usize::MAX,
            Self::Expiring(most) => *most,
        }
    }

    /// Answers the query from a database that is in this process.
    pub(crate) fn run(&self, view: &mut dyn View, limit: &TimeLimit) -> Result<Fetched> {
        let now = view.now()?;
        let mut fetched = Fetched { now, ..Fetched::default() };
        let page = |view: &mut dyn View, name: &str, order: &Order, size| -> Result<_> {
            let head = view.head(name)?;
            let (rows, more) = Scan::run(view, name, order, size, Some(limit), now)?;
            Ok(Scanned { head, rows, more })
        };
        match self {
            Self::Records(addresses, retry) => {
                for address in limit.bound("the database", addresses.iter()) {
                    fetched.records.push(view.row(address?)?.map(|row| row.at(now)));
                }
                if let Some(key) = *retry {
                    fetched.outcome = idempotency::unexpired(view, key)?;
                }
            }
            Self::Together(Reads { versions, records, pages }) => {
                for address in limit.bound("the database", versions) {
                    let stamp = view.stamp(address?)?.filter(|it| !has_expired(it.expires_at, now));
                    fetched.versions.push(stamp.map_or(Version::ZERO, |stamp| stamp.version));
                }
                let mut bytes = 0;
                for address in limit.bound("the database", records) {
                    let row = view.row(address?)?.map(|row| row.at(now));
                    bytes += row.as_ref().and_then(|row| row.value.as_deref()).map_or(0, str::len);
                    fetched.records.push(row);
                    if bytes >= LONGEST_PAGE.bytes {
                        break;
                    }
                }
                for query in limit.bound("the database", pages) {
                    let PageQuery { collection, order, size } = query?;
                    fetched.pages.push(page(view, collection, order, *size)?);
                    if matches!(order, Order::ByVersion(_)) && size.rows > 0 {
                        fetched.next_expiry = view.expiring(1)?.pop().map(|(_, at)| at);
                    }
                }
            }
            Self::Everything(names) => {
                for name in limit.bound("the database", names.iter()) {
                    fetched.pages.push(page(view, name?, &Order::by_id(), ScanSize::ALL)?);
                }
            }
            Self::Count(name, entries) => {
                fetched.pages.push(Scanned { head: view.head(name)?, ..Scanned::default() });
                fetched.count = view.count(name, entries.as_ref(), now)?;
            }
            Self::Expiring(most) => fetched.expiring = view.expiring(*most)?,
        }
        Ok(fetched)
    }
}
