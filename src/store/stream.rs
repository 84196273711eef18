//! Streams and iterators that fetch one page at a time, and so use memory for one page.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_lite::{Stream, StreamExt};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;

use super::query::Scanned;
use super::raw::RawCollection;
use super::record::{Change, Event, Record};
use super::selection::Selection;
use super::view::ScannedRow;
use crate::error::{Code, Result};
use crate::report::Version;
use crate::request::{Options, Parent, RequestFuture, request};
use crate::rt::sync::block_on;
use crate::rt::{Clock, Deadline};

/// The rows of the last page that are yet to be given out, and the fetch of the next.
struct Pager {
    clock: Clock,
    timeout: Option<Duration>,
    is_blocking: bool,
    rows: std::vec::IntoIter<ScannedRow>,
    fetch: Option<BoxFuture<'static, Result<Scanned>>>,
}

impl Pager {
    fn new(clock: &Clock, timeout: Option<Duration>) -> Self {
        let (clock, rows) = (clock.clone(), Vec::new().into_iter());
        Self { clock, timeout, is_blocking: false, rows, fetch: None }
    }

    /// Fetches a page, with the future that `start` makes unless one is under way.
    fn poll_page<F: Future<Output = Result<Scanned>> + Send + 'static>(
        &mut self,
        cx: &mut Context<'_>,
        start: impl FnOnce(Deadline) -> F,
    ) -> Poll<Result<Scanned>> {
        let fetch = self.fetch.get_or_insert_with(|| {
            let options =
                Options { timeout: self.timeout, cancel: None, blocking: self.is_blocking };
            Box::pin(start(options.start(&self.clock)))
        });
        let page = ready!(fetch.as_mut().poll(cx));
        self.fetch = None;
        Poll::Ready(page)
    }
}

/// A [`Stream`] of records, from [`Collection::stream`](super::Collection::stream) or the `stream` of
/// a listing or a query.
///
/// It reads a page at a time, so it sees some of what is written meanwhile. A record that stays as it
/// is comes exactly once. For records of one instant, use a [transaction](crate::Database::transact).
///
/// A record that does not fit `T` is an error in its place, and the stream goes on. After any other
/// error it ends.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// counts.insert("a", &1).wait()?;
/// counts.insert("b", &2).wait()?;
///
/// let mut sum = 0;
/// for record in counts.stream().blocking() {
///     sum += record?.value;
/// }
/// assert_eq!(sum, 3);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct Records<T> {
    pager: Pager,
    /// What is left after the last page, if anything.
    rest: Option<Result<Selection>>,
    raw: Option<RawCollection>,
    values: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Records<T> {
    pub(super) fn new(clock: &Clock, selection: Result<Selection>) -> Self {
        let raw = selection.as_ref().ok().map(|selection| selection.raw.clone());
        Self { pager: Pager::new(clock, None), rest: Some(selection), raw, values: PhantomData }
    }

    /// Sets how long to wait for each page: 30 s by default.
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.pager.timeout = timeout.into().or(self.pager.timeout);
        self
    }

    /// Turns this into an iterator, which blocks its thread.
    pub fn blocking(mut self) -> impl Iterator<Item = Result<Record<T>>> + Send {
        self.pager.is_blocking = true;
        std::iter::from_fn(move || self.next_in_page().or_else(|| block_on(self.next())))
    }

    fn next_in_page(&mut self) -> Option<Result<Record<T>>> {
        let ScannedRow { id, row, .. } = self.pager.rows.next()?;
        self.raw.as_ref()?.decode(id, row).transpose()
    }
}

impl<T: DeserializeOwned> Stream for Records<T> {
    type Item = Result<Record<T>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if let Some(record) = this.next_in_page() {
                return Poll::Ready(Some(record));
            }
            let Some(Ok(rest)) = &this.rest else {
                return Poll::Ready(this.rest.take().and_then(Result::err).map(Err));
            };
            this.rest = ready!(poll_listing(&mut this.pager, rest, cx)).transpose();
        }
    }
}

/// Fills the pager with the first page of `selection`, and gives what is left after it.
fn poll_listing(
    pager: &mut Pager,
    selection: &Selection,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Selection>>> {
    let page = ready!(pager.poll_page(cx, |mut deadline| {
        let selection = selection.clone();
        async move { selection.page(usize::MAX, &mut deadline).await }
    }))?;
    let rest = rest_after(selection, &page)?;
    pager.rows = page.rows.into_iter();
    Poll::Ready(Ok(rest))
}

fn rest_after(selection: &Selection, page: &Scanned) -> Result<Option<Selection>> {
    let last = page.rows.last().filter(|_| page.more);
    last.map(|last| selection.after(&selection.cursor_after(last))).transpose()
}

/// An endless [`Stream`] of what happens in a collection, from
/// [`Collection::watch`](super::Collection::watch).
///
/// A reader that applies each [`Event`] to a copy of its own keeps that copy equal to the collection.
/// Of several changes to one record it may see only the last. The stream lags a little behind the writes,
/// so a copy that has to be up to date for each call uses [`catch_up`](Self::catch_up) in its place.
///
/// After an error for a record that does not fit `T`, and after `timed_out`, the stream goes on. After
/// any other it ends, and a new one can go on from its [`cursor`](Self::cursor).
///
/// # Examples
///
/// ```
/// use leasehold::Version;
/// use leasehold::store::Event;
///
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let mut watch = counts.watch(Version::ZERO);
/// counts.insert("a", &1).wait()?;
/// assert!(matches!(watch.blocking().next(), Some(Ok(Event::Saved(record))) if record.value == 1));
/// counts.delete("a").wait()?;
/// assert!(matches!(watch.blocking().next(), Some(Ok(Event::Deleted { .. }))));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct Watch<T> {
    raw: RawCollection,
    pager: Pager,
    cursor: Version,
    phase: WatchPhase,
    /// Whether the stream has given an error that ends it.
    has_ended: bool,
    values: PhantomData<fn() -> T>,
}

enum WatchPhase {
    /// The pager has changes.
    Following,
    /// The history did not go back to the cursor, so the pager has the present records. Once nothing is
    /// left of them, the changes are followed from the version that their first page was read at.
    Listing { rest: Option<Box<Selection>>, started_at: Option<Version> },
}

impl<T: DeserializeOwned> Watch<T> {
    pub(super) fn new(raw: RawCollection, since: Version) -> Self {
        let pager = Pager::new(raw.clock(), Some(Duration::MAX));
        Self {
            raw,
            pager,
            cursor: since,
            phase: WatchPhase::Following,
            has_ended: false,
            values: PhantomData,
        }
    }

    /// Gives `timed_out` whenever nothing has happened for this long. By default it waits for ever.
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.pager.timeout = timeout.into().or(self.pager.timeout);
        self
    }

    /// Where another watch can go on from, for a reader that has applied all the events so far.
    pub fn cursor(&self) -> Version {
        self.cursor
    }

    /// The events as an iterator, which blocks its thread.
    pub fn blocking(&mut self) -> impl Iterator<Item = Result<Event<T>>> + Send {
        std::iter::from_fn(move || {
            self.pager.is_blocking = true;
            let event = block_on(self.next());
            self.pager.is_blocking = false;
            event
        })
    }

    /// Passes `apply` the events so far, and finishes without waiting for more. The reader's copy then
    /// has every write that was acknowledged before the call.
    pub fn catch_up<'a>(&'a mut self, apply: impl FnMut(Event<T>) + Send + 'a) -> CatchUp<'a, T> {
        CatchUp { watch: self, apply: Box::new(apply), options: Options::default() }
    }

    fn next_in_page(&mut self) -> Option<Result<Event<T>>> {
        let found = self.pager.rows.next()?;
        if matches!(self.phase, WatchPhase::Following) {
            self.cursor = found.row.version;
        }
        Some(self.raw.decode_change(found).map(|change| match change {
            Change::Saved(record) => Event::Saved(record),
            Change::Deleted { id, version } => Event::Deleted { id, version },
        }))
    }

    /// Says how to fetch the next page, once the last one is used up. Nothing changes until that page is
    /// [taken in](Self::take_in), so the fetch may be dropped.
    fn next_page(
        &mut self,
        waits: bool,
    ) -> impl FnOnce(Deadline) -> BoxFuture<'static, Result<Scanned>> + Send + use<T> {
        if let WatchPhase::Listing { rest: None, started_at: Some(version) } = self.phase {
            (self.cursor, self.phase) = (version, WatchPhase::Following);
        }
        let (raw, since) = (self.raw.clone(), self.cursor);
        let rest = match &self.phase {
            WatchPhase::Listing { rest, .. } => rest.clone(),
            _ => None,
        };
        move |mut deadline| {
            Box::pin(async move {
                match rest {
                    Some(rest) => rest.page(usize::MAX, &mut deadline).await,
                    None if waits => raw.changed(since, &mut deadline).await,
                    None => raw.changes(since, &mut deadline).await,
                }
            })
        }
    }

    /// Takes in what a fetch gave, and gives whether the reader has to start afresh.
    fn take_in(&mut self, page: Result<Scanned>) -> Result<bool> {
        let page = match page {
            Err(error) if error.code() == Code::Expired => {
                let rest = Some(Box::new(Selection::by_id(self.raw.clone())));
                self.phase = WatchPhase::Listing { rest, started_at: None };
                return Ok(self.cursor != Version::ZERO);
            }
            page => page?,
        };
        if let WatchPhase::Listing { rest: Some(selection), started_at } = &self.phase {
            let rest = rest_after(selection, &page)?.map(Box::new);
            self.phase =
                WatchPhase::Listing { rest, started_at: started_at.or(Some(page.head.version)) };
            // The reader now has records that a watch from zero would never tell it the deletion of.
            // A history that does not go back to zero does not go back to one either.
            self.cursor = self.cursor.max(Version::new(1));
        }
        self.pager.rows = page.rows.into_iter();
        Ok(false)
    }
}

impl<T: DeserializeOwned> Stream for Watch<T> {
    type Item = Result<Event<T>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while !this.has_ended {
            if let Some(event) = this.next_in_page() {
                return Poll::Ready(Some(event));
            }
            let fetch = this.next_page(true);
            let page = ready!(this.pager.poll_page(cx, fetch));
            match this.take_in(page) {
                Ok(false) => {}
                Ok(true) => return Poll::Ready(Some(Ok(Event::Reset))),
                Err(error) => {
                    this.has_ended = error.code() != Code::TimedOut;
                    return Poll::Ready(Some(Err(error)));
                }
            }
        }
        Poll::Ready(None)
    }
}

/// A request to bring a watch's reader up to date, from [`Watch::catch_up`].
///
/// # Errors
///
/// Those of a read. After any of them the next call goes on from where this one stopped, which for a
/// record that does not fit `T` is after that record.
///
/// # Cancel safety
///
/// Dropping it loses no event.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let (mut watch, mut events) = (counts.watch(leasehold::Version::ZERO), Vec::new());
/// counts.insert("a", &1).wait()?;
/// watch.catch_up(|event| events.push(event)).wait()?;
/// assert_eq!(events.len(), 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct CatchUp<'a, T> {
    watch: &'a mut Watch<T>,
    apply: Box<dyn FnMut(Event<T>) + Send + 'a>,
    options: Options,
}

request!(impl['a, T] CatchUp<'a, T> where [T: DeserializeOwned + 'a] => 'a, ());

impl<'a, T: DeserializeOwned + 'a> CatchUp<'a, T> {
    fn start(self) -> RequestFuture<'a, ()> {
        let Self { watch, mut apply, options } = self;
        let parent = Parent::start(options, watch.raw.clock());
        RequestFuture::new(async move {
            // A fetch that the stream has begun may have read before the latest write.
            watch.pager.fetch = None;
            let mut is_last_page = false;
            loop {
                while let Some(event) = watch.next_in_page() {
                    apply(event?);
                }
                if is_last_page {
                    return Ok(());
                }
                // A database in memory never waits, and so would never notice the deadline.
                parent.check("the changes").await?;
                let page = watch.next_page(false)(parent.deadline()).await;
                is_last_page = matches!(
                    (&watch.phase, &page),
                    (WatchPhase::Following, Ok(Scanned { more: false, .. }))
                );
                if watch.take_in(page)? {
                    apply(Event::Reset);
                }
            }
        })
    }
}

impl<T> fmt::Debug for Records<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}
