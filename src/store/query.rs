//! Everything that the store can read, as plain data, so that a server can answer it in one call.

use std::sync::Arc;

use super::idempotency;
use super::view::{Address, CollectionHead, Order, RecordRow, Scan, ScanSize, View};
use crate::error::Result;
use crate::rt::TimeLimit;
use crate::secret::Secret;

/// A query sees every write that was acknowledged before it.
#[derive(Clone, Debug)]
pub(crate) enum Query {
    /// The latest state of each record, and after that the outcome that is stored under a retry key.
    /// In that order, a record that shows an earlier attempt comes with that attempt's outcome.
    Records(Arc<[Address]>, Option<Secret>),
    /// A collection's head and one page of its rows, at one instant.
    Page(Arc<str>, Order, ScanSize),
    /// The heads and all the records of some collections, at one instant.
    Everything(Arc<[Arc<str>]>),
}

/// The answer to a [`Query`], which fills in the parts that it asked for.
#[derive(Debug, Default)]
pub(crate) struct Fetched {
    pub(crate) records: Vec<Option<RecordRow>>,
    /// The JSON of an outcome that has not expired.
    pub(crate) outcome: Option<String>,
    pub(crate) collections: Vec<Scanned>,
}

/// Some or all of one collection.
#[derive(Debug, Default)]
pub(crate) struct Scanned {
    pub(crate) head: CollectionHead,
    pub(crate) rows: Vec<(String, RecordRow)>,
    /// Whether there are more rows than fitted.
    pub(crate) more: bool,
}

impl Query {
    /// Whether all that it reads has to be of one instant.
    pub(crate) fn needs_snapshot(&self) -> bool {
        !matches!(self, Self::Records(..))
    }

    /// Answers the query from a database that is in this process.
    pub(crate) fn run(&self, view: &mut dyn View, limit: &TimeLimit) -> Result<Fetched> {
        let mut fetched = Fetched::default();
        match self {
            Self::Records(addresses, retry) => {
                for address in limit.bound("the database", addresses.iter()) {
                    fetched.records.push(view.row(address?)?);
                }
                if let Some(key) = *retry {
                    fetched.outcome = idempotency::unexpired(view, key)?;
                }
            }
            Self::Page(name, order, size) => {
                fetched.collections.push(scan(view, name, order, *size, limit)?);
            }
            Self::Everything(names) => {
                for name in limit.bound("the database", names.iter()) {
                    let scanned = scan(view, name?, &Order::FROM_THE_START, ScanSize::ALL, limit);
                    fetched.collections.push(scanned?);
                }
            }
        }
        Ok(fetched)
    }
}

fn scan(
    view: &mut dyn View,
    name: &str,
    order: &Order,
    size: ScanSize,
    limit: &TimeLimit,
) -> Result<Scanned> {
    let (head, mut scan) = (view.head(name)?, Scan::new(size, limit.clone()));
    if size.rows > 0 {
        view.scan(name, order, &mut scan)?;
    }
    let (rows, more) = scan.finish()?;
    Ok(Scanned { head, rows, more })
}
