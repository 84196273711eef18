//! Reads of single records, and of pages of them.

use std::marker::PhantomData;

use arrayvec::ArrayVec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::query::{Query, Scanned};
use super::raw::RawCollection;
use super::record::{Misfit, Page, Record};
use super::selection::{Selection, check_limit};
use super::stream::Records;
use super::view::{Address, ScannedRow};
use crate::bounds::{CURSOR_BYTES, TRANSACTION_RECORDS};
use crate::error::{Code, Result};
use crate::request::sealed::Token;
use crate::request::{OptionalText, Options, RequestFuture, label, request};
use crate::rt::{Clock, Deadline};

const DEFAULT_PAGE: usize = 100;

impl RawCollection {
    pub(super) fn addresses(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Address>> {
        let address = |(before, id): (usize, _)| {
            TRANSACTION_RECORDS.check("one read", before + 1)?;
            self.address(AsRef::as_ref(&id))
        };
        ids.into_iter().enumerate().map(address).collect()
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        address: Address,
        deadline: &mut Deadline,
    ) -> Result<Option<Record<T>>> {
        let id = address.id.to_string();
        let query = Query::Records([address].into(), None);
        let row = self.store.read(query, deadline).await?.records.pop().flatten();
        row.map_or(Ok(None), |row| self.decode(id, row))
    }

    pub(super) async fn get_many<T: DeserializeOwned>(
        &self,
        addresses: Vec<Address>,
        deadline: &mut Deadline,
    ) -> Result<Vec<Option<Record<T>>>> {
        let addresses = std::sync::Arc::<[Address]>::from(addresses);
        let rows =
            self.store.read(Query::Records(addresses.clone(), None), deadline).await?.records;
        let limit = deadline.time_limit();
        let decode = |pair: Result<(&Address, Option<_>)>| match pair? {
            (address, Some(row)) => self.decode(&*address.id, row),
            (_, None) => Ok(None),
        };
        limit.bound("the records", addresses.iter().zip(rows)).map(decode).collect()
    }
}

/// What a listing and a query have in common.
struct Paging {
    clock: Clock,
    /// The first input that was refused takes its place.
    selection: Result<Selection>,
    after: Option<Box<str>>,
    limit: usize,
    skips_misfits: bool,
}

impl Paging {
    fn new(clock: &Clock, selection: Result<Selection>) -> Self {
        Self {
            clock: clock.clone(),
            selection,
            after: None,
            limit: DEFAULT_PAGE,
            skips_misfits: false,
        }
    }

    fn set_after(&mut self, cursor: Result<Option<Box<str>>>) {
        match cursor {
            Ok(cursor) => self.after = cursor.or(self.after.take()),
            Err(error) => self.selection = Err(error),
        }
    }

    /// The records that are left after the cursor.
    fn rest(&self) -> Result<Selection> {
        let selection = self.selection.as_ref().map_err(crate::Error::duplicate)?;
        selection.after(self.after.as_deref().unwrap_or_default())
    }

    fn start<T: DeserializeOwned + 'static>(
        self,
        options: Options,
    ) -> RequestFuture<'static, Page<T>> {
        let mut deadline = options.start(&self.clock);
        RequestFuture::new(async move {
            check_limit(self.limit)?;
            let rest = self.rest()?;
            let page = rest.page(self.limit, &mut deadline).await?;
            self.decode(&rest, page)
        })
    }

    fn decode<T: DeserializeOwned>(&self, rest: &Selection, page: Scanned) -> Result<Page<T>> {
        let Scanned { head, rows, more } = page;
        let next = rows.last().filter(|_| more).map(|last| rest.cursor_after(last));
        let (mut records, mut misfits) = (Vec::with_capacity(rows.len()), Vec::new());
        for ScannedRow { id, row, .. } in rows {
            let skipped_id = self.skips_misfits.then(|| id.clone());
            match (rest.raw.decode(id, row), skipped_id) {
                (Ok(record), _) => records.extend(record),
                (Err(error), Some(id)) if is_misfit(error.code()) => {
                    misfits.push(Misfit { id, reason: error.report().message.clone() });
                }
                (Err(error), _) => return Err(error),
            }
        }
        Ok(Page { records, next, version: head.version, misfits })
    }
}

fn is_misfit(code: Code) -> bool {
    matches!(code, Code::TypeMismatch | Code::UnsupportedFormat)
}

/// Gives a struct with the fields `paging` and `options` the methods that every kind of page has.
macro_rules! page_request {
    ($name:ident) => {
        request!(impl[T] $name<T> where [T: DeserializeOwned + 'static] => 'static, Page<T>);

        impl<T: DeserializeOwned + 'static> $name<T> {
            pub(super) fn new(clock: &Clock, selection: Result<Selection>) -> Self {
                let paging = Paging::new(clock, selection);
                Self { paging, options: Options::default(), values: PhantomData }
            }

            /// Sets the most records that the page may have: 100 by default, and at least one.
            ///
            /// Whatever the limit, a page ends at 1,000 records, or once it has 16 MiB.
            pub fn limit(mut self, limit: impl Into<Option<usize>>) -> Self {
                self.paging.limit = limit.into().unwrap_or(self.paging.limit);
                self
            }

            /// Goes from the last record to the first.
            pub fn reverse(mut self) -> Self {
                self.paging.selection.iter_mut().for_each(|selection| selection.is_reversed = true);
                self
            }

            /// Names the records that do not fit `T`, or have a newer schema, in the page's
            /// [`misfits`](Page::misfits), instead of failing.
            pub fn skip_misfits(mut self) -> Self {
                self.paging.skips_misfits = true;
                self
            }

            /// Gives all the records one by one, instead of a page of them. Of the options that have
            /// been set, those that choose and order the records carry over.
            pub fn stream(self) -> Records<T> {
                Records::new(&self.paging.clock, self.paging.rest())
            }

            fn start(self) -> RequestFuture<'static, Page<T>> {
                self.paging.start(self.options)
            }
        }
    };
}

/// A request for one [`Page`] of a collection, in the byte order of the ids.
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
    paging: Paging,
    options: Options,
    values: PhantomData<fn() -> T>,
}

page_request!(List);

impl<T: DeserializeOwned + 'static> List<T> {
    /// Starts after this id, which is usually the last page's [`next`](Page::next).
    pub fn after(mut self, id: impl OptionalText) -> Self {
        self.paging.set_after(label("an id", id));
        self
    }

    /// Lists only the records whose ids start with this.
    pub fn prefix(mut self, prefix: impl OptionalText) -> Self {
        self.paging.selection = self.paging.selection.and_then(|all| with_prefix(all, prefix));
        self
    }
}

pub(super) fn with_prefix(selection: Selection, prefix: impl OptionalText) -> Result<Selection> {
    Ok(selection.with_prefix(&label("a prefix", prefix)?.unwrap_or_default()))
}

/// A request for one [`Page`] of the records that an [`Index`](super::Index) finds, in its order.
///
/// Each page is read at one instant. A record whose indexed fields stay the same throughout is on
/// exactly one page for each of its entries, whatever happens to the others.
///
/// # Errors
///
/// `invalid_input` for more values than the index has fields, and for a cursor of another query.
/// `not_found` if the index has been dropped, or declared with another definition.
///
/// # Cancel safety
///
/// It only reads, so dropping it has no effect.
///
/// # Examples
///
/// ```
/// use serde_json::{Value, json};
///
/// let tasks = leasehold::Database::memory().collection::<Value>("tasks");
/// let by_status = tasks.index("by_status", ["/status", "/priority"]).wait()?;
/// for (id, priority) in [("a", 1), ("b", 9), ("c", 5)] {
///     tasks.insert(id, &json!({ "status": "todo", "priority": priority })).wait()?;
/// }
/// let urgent = || by_status.find("todo").range(5..).reverse().limit(1);
/// let first = urgent().wait()?;
/// let second = urgent().after(first.next).wait()?;
/// assert_eq!([&first.records[0].id, &second.records[0].id], ["b", "c"]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Find<T> {
    paging: Paging,
    options: Options,
    values: PhantomData<fn() -> T>,
}

page_request!(Find);

impl<T: DeserializeOwned + 'static> Find<T> {
    /// Starts after the page whose [`next`](Page::next) this is.
    pub fn after(mut self, cursor: impl OptionalText) -> Self {
        let checked = |text: &str| CURSOR_BYTES.check("a cursor", text.len()).map(|()| text.into());
        self.paging.set_after(cursor.text(Token).map(checked).transpose());
        self
    }

    /// Finds only the records whose next field, after those that were given, is in this range.
    ///
    /// It goes by the [order of an index](super::Index#order), so `..5` takes in a field that is
    /// missing, and `5..` one that is a string.
    pub fn range<V: Serialize>(mut self, range: impl std::ops::RangeBounds<V>) -> Self {
        self.paging.selection = self.paging.selection.and_then(|equal| equal.within(range));
        self
    }

    /// Makes queries of one database in one read.
    pub(crate) async fn together<const N: usize>(
        finds: [Self; N],
        deadline: &mut Deadline,
    ) -> Result<[Page<T>; N]> {
        let pagings = finds.map(|find| find.paging);
        let rests = pagings.iter().map(Paging::rest).collect::<Result<Vec<_>>>()?;
        let wanted: [_; N] = std::array::from_fn(|n| (&rests[n], pagings[n].limit));
        let scanned = Selection::pages(wanted, deadline).await?.into_iter().enumerate();
        let mut pages = ArrayVec::<_, N>::new();
        for (n, page) in scanned {
            pages.push(pagings[n].decode(&rests[n], page)?);
        }
        Ok(pages.into_inner().unwrap_or_else(|_| unreachable!("there is a page for each query")))
    }

    /// Counts all that this would find, without reading the records. Give it a timeout afterwards.
    pub fn count(self) -> crate::request::Request<u64> {
        let rest = self.paging.rest();
        crate::request::Request::new(&self.paging.clock, async move |mut deadline| {
            rest?.count(&mut deadline).await
        })
    }
}
