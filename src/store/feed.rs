//! The change feed: reading what has changed in a collection, and waiting until something has.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::collection::Collection;
use super::query::{LONGEST_PAGE, Scanned};
use super::raw::RawCollection;
use super::record::{Change, Changes};
use super::view::{Order, ScanSize, ScannedRow};
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::request::Request;
use crate::rt::sync::{HashMap, Mutex, Wakes};
use crate::rt::{Deadline, Epoch, Signal};

/// Tells those who wait for a collection that it may have changed.
#[derive(Debug, Default)]
pub(crate) struct Feed {
    watched: Mutex<HashMap<Arc<str>, Watchers>>,
}

/// The signal of a collection, and how many watch it.
type Watchers = (Arc<Signal>, usize);

/// Counts as a watcher of one collection until it is dropped.
struct FeedWatcher<'a> {
    feed: &'a Feed,
    collection: &'a str,
    signal: Arc<Signal>,
    seen: Epoch,
}

impl Feed {
    /// Call it after a commit has become visible. A needless call costs each watcher one read.
    pub(crate) fn announce(&self, collection: &str, wakes: &mut Wakes) {
        if let Some((signal, _)) = self.watched.lock().get(collection) {
            signal.fire(wakes);
        }
    }

    /// Has every watcher read again.
    pub(crate) fn announce_all(&self, wakes: &mut Wakes) {
        self.watched.lock().values().for_each(|(signal, _)| signal.fire(wakes));
    }

    /// Whether the database has to look out for other processes' commits.
    pub(crate) fn is_watched(&self) -> bool {
        !self.watched.lock().is_empty()
    }

    pub(crate) fn watched_collections(&self) -> Vec<Arc<str>> {
        self.watched.lock().keys().cloned().collect()
    }

    fn watch<'a>(&'a self, collection: &'a Arc<str>) -> FeedWatcher<'a> {
        let mut watched = self.watched.lock();
        let (signal, watchers) = watched.entry(Arc::clone(collection)).or_default();
        *watchers += 1;
        FeedWatcher { feed: self, collection, signal: Arc::clone(signal), seen: signal.epoch() }
    }
}

impl FeedWatcher<'_> {
    /// Waits for an announcement that has come since the last one, or since the watcher was made.
    async fn announced(&mut self, deadline: &mut Deadline) -> Result<()> {
        // Checked as well as raced, since needless announcements could keep the signal ready.
        let fired = deadline.race(self.signal.after(self.seen)).await;
        self.seen = fired.map_err(|why| why.waiting_for("a change"))?;
        deadline.check().await.map_err(|why| why.waiting_for("a change"))
    }
}

impl<T> Collection<T> {
    /// The version of the collection's last change: a cursor for the changes from now on.
    pub fn version(&self) -> Request<Version> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| raw.version(&mut deadline).await)
    }

    /// Waits until the collection has a later version than `seen`, without reading its changes.
    pub(crate) fn moved_past(&self, seen: Version) -> Request<()> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            let mut watcher = raw.watcher();
            while raw.version(&mut deadline).await? <= seen {
                watcher.announced(&mut deadline).await?;
            }
            Ok(())
        })
    }

    /// Waits for changes after `since`. Gives a cursor past all that there are, and the ids of their
    /// records unless those are more than a page or older than the history.
    pub(crate) fn changed_ids(
        &self,
        since: Version,
    ) -> Request<(Version, Option<BTreeSet<String>>)> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            match raw.changed(since, &mut deadline).await {
                Ok(Scanned { rows, more: false, .. }) => {
                    let cursor = rows.last().map_or(since, |last| last.row.version);
                    Ok((cursor, Some(rows.into_iter().map(|found| found.id).collect())))
                }
                // A cursor is past the end after the database has been restored from a backup.
                Err(error) if !matches!(error.code(), Code::Expired | Code::InvalidInput) => {
                    Err(error)
                }
                _ => Ok((raw.version(&mut deadline).await?, None)),
            }
        })
    }

    /// A handle for a caller that reads no values.
    pub(crate) fn untyped(&self) -> Collection<()> {
        Collection::new(Arc::clone(&self.raw.store), &self.raw.name)
    }
}

impl Drop for FeedWatcher<'_> {
    fn drop(&mut self) {
        let mut watched = self.feed.watched.lock();
        let Some((_, watchers)) = watched.get_mut(self.collection) else { return };
        *watchers -= 1;
        if *watchers == 0 {
            watched.remove(self.collection);
        }
    }
}

impl RawCollection {
    /// One page of the changes after a cursor.
    pub(super) async fn changes(&self, since: Version, deadline: &mut Deadline) -> Result<Scanned> {
        // No collection gets to a version that a database's integers cannot hold.
        let after = Order::ByVersion(since.min(Version::new(i64::MAX as u64)));
        let scanned = self.page(after, LONGEST_PAGE, deadline).await?;
        let (code, why) = if since < scanned.head.floor {
            (Code::Expired, "older than the history that is kept")
        } else if since > scanned.head.version {
            (Code::InvalidInput, "not a version that this collection has had")
        } else {
            return Ok(scanned);
        };
        Err(Error::new(code, format!("cursor {since} is {why}"))
            .with_next_step("List the collection again, and follow it from that version."))
    }

    /// Waits until there are [`changes`](Self::changes).
    pub(super) async fn changed(&self, since: Version, deadline: &mut Deadline) -> Result<Scanned> {
        let mut watcher = self.watcher();
        loop {
            let found = self.changes(since, deadline).await?;
            if !found.rows.is_empty() {
                return Ok(found);
            }
            watcher.announced(deadline).await?;
        }
    }

    fn watcher(&self) -> FeedWatcher<'_> {
        let watcher = self.store.backend.feed().watch(&self.name);
        self.store.backend.feed_is_watched();
        watcher
    }

    async fn version(&self, deadline: &mut Deadline) -> Result<Version> {
        Ok(self.page(Order::by_id(), ScanSize::NONE, deadline).await?.head.version)
    }

    pub(super) fn decode_changes<T: DeserializeOwned>(
        &self,
        since: Version,
        Scanned { rows, more, .. }: Scanned,
    ) -> Result<Changes<T>> {
        let cursor = rows.last().map_or(since, |last| last.row.version);
        let changes = rows.into_iter().map(|found| self.decode_change(found));
        Ok(Changes { changes: changes.collect::<Result<_>>()?, cursor, more })
    }

    pub(super) fn decode_change<T: DeserializeOwned>(
        &self,
        found: ScannedRow,
    ) -> Result<Change<T>> {
        let ScannedRow { id, row, .. } = found;
        let version = row.version;
        Ok(self.decode(&id, row)?.map_or(Change::Deleted { id, version }, Change::Saved))
    }
}
