//! The reads of a transaction. They have no deadlines of their own, but go by the transaction's.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use crate::error::Result;
use crate::request::{OptionalText, RequestFuture, label};
use crate::store::read::with_prefix;
use crate::store::record::Record;
use crate::store::selection::{Selection, check_limit};
use crate::store::view::ScannedRow;

/// A call within a [`Transaction`](super::Transaction) that has to read from the database, and may
/// write too. Finish it with `.await` or `.wait()`.
///
/// # Cancel safety
///
/// Dropping it has no effect.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// let counts = db.collection::<u32>("counts");
/// assert_eq!(db.transact_blocking(|tx| tx.get(&counts, "a").wait()).wait()?, None);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "the call does nothing until `.await` or `.wait()`"]
pub struct TransactionCall<'a, T>(RequestFuture<'a, T>);

impl<'a, T> TransactionCall<'a, T> {
    pub(crate) fn new(body: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self(RequestFuture::new(body))
    }

    /// Blocks this thread until the call finishes. In an async closure, use `.await`.
    pub fn wait(self) -> Result<T> {
        self.0.block()
    }
}

impl<'a, T> IntoFuture for TransactionCall<'a, T> {
    type Output = Result<T>;
    type IntoFuture = RequestFuture<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

impl<T> fmt::Debug for TransactionCall<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactionCall").finish_non_exhaustive()
    }
}

async fn scan(
    attempt: &Attempt,
    selection: Result<Selection>,
    after: Option<Box<str>>,
    limit: usize,
) -> Result<(Selection, Vec<ScannedRow>)> {
    let selection = selection?.after(after.as_deref().unwrap_or_default())?;
    selection.raw.check_store(&attempt.store)?;
    check_limit(limit)?;
    let rows = attempt.scan(&selection, limit).await?;
    Ok((selection, rows))
}

/// Declares a read of all the records in a selection, or of the first few.
macro_rules! selection_read {
    ($(#[$docs:meta])* $name:ident) => {
        $(#[$docs])*
        #[must_use = "a read does nothing until `.await` or `.wait()`"]
        pub struct $name<'a, T> {
            attempt: &'a Attempt,
            /// The first input that was refused takes its place.
            selection: Result<Selection>,
            after: Option<Box<str>>,
            limit: usize,
            values: PhantomData<fn() -> T>,
        }

        impl<'a, T> $name<'a, T> {
            pub(super) fn new(attempt: &'a Attempt, selection: Result<Selection>) -> Self {
                Self { attempt, selection, after: None, limit: usize::MAX, values: PhantomData }
            }

            /// Reads only the first so many records. Those that come after them do not count as read.
            pub fn limit(mut self, limit: impl Into<Option<usize>>) -> Self {
                self.limit = limit.into().unwrap_or(self.limit);
                self
            }

            /// Goes from the last record to the first.
            pub fn reverse(mut self) -> Self {
                self.selection.iter_mut().for_each(|selection| selection.is_reversed = true);
                self
            }

            /// Counts the records in place of giving them. They are fetched all the same, and count as
            /// read, so add a [`limit`](Self::limit) to learn only whether there are so many.
            pub fn count(self) -> TransactionCall<'a, u64> {
                let scan = scan(self.attempt, self.selection, self.after, self.limit);
                TransactionCall::new(async move { Ok(scan.await?.1.len() as u64) })
            }
        }

        impl<'a, T: DeserializeOwned + 'a> $name<'a, T> {
            /// Blocks this thread until the read finishes. In an async closure, use `.await`.
            pub fn wait(self) -> Result<Vec<Record<T>>> {
                self.into_future().block()
            }
        }

        impl<'a, T: DeserializeOwned + 'a> IntoFuture for $name<'a, T> {
            type Output = Result<Vec<Record<T>>>;
            type IntoFuture = RequestFuture<'a, Vec<Record<T>>>;

            fn into_future(self) -> Self::IntoFuture {
                let scan = scan(self.attempt, self.selection, self.after, self.limit);
                RequestFuture::new(async move {
                    let (selection, rows) = scan.await?;
                    selection.raw.decode_all(rows).collect()
                })
            }
        }

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

selection_read! {
    /// A [`Transaction`](super::Transaction)'s read of a collection.
    ///
    /// # Cancel safety
    ///
    /// Dropping it has no effect.
    ///
    /// # Examples
    ///
    /// ```
    /// let db = leasehold::Database::memory();
    /// let notes = db.collection::<String>("notes");
    /// notes.insert("project-7/plan", &"Ship it".into()).wait()?;
    ///
    /// let remove_project = db.transact_blocking(|tx| {
    ///     for note in tx.list(&notes).prefix("project-7/").wait()? {
    ///         tx.delete(&notes, note.id)?;
    ///     }
    ///     Ok(())
    /// });
    /// remove_project.wait()?;
    /// assert_eq!(notes.len().wait()?, 0);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    TransactionList
}

selection_read! {
    /// A [`Transaction`](super::Transaction)'s read of an index.
    ///
    /// # Cancel safety
    ///
    /// Dropping it has no effect.
    ///
    /// # Examples
    ///
    /// ```
    /// let db = leasehold::Database::memory();
    /// let bids = db.collection::<u32>("bids");
    /// let by_amount = bids.index("by_amount", [""]).wait()?;
    /// db.batch().insert(&bids, "ada", &5).insert(&bids, "eve", &8).wait()?;
    ///
    /// let best = db.transact_blocking(|tx| tx.all(&by_amount).reverse().limit(1).wait());
    /// assert_eq!(best.wait()?[0].id, "eve");
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    TransactionFind
}

impl<T> TransactionList<'_, T> {
    /// Reads only the records whose ids start with this.
    pub fn prefix(mut self, prefix: impl OptionalText) -> Self {
        self.selection = self.selection.and_then(|all| with_prefix(all, prefix));
        self
    }

    /// Starts after this id.
    pub fn after(mut self, id: impl OptionalText) -> Self {
        match label("an id", id) {
            Ok(id) => self.after = id.or(self.after),
            Err(error) => self.selection = Err(error),
        }
        self
    }
}

impl<T> TransactionFind<'_, T> {
    /// Reads only the records whose next field is in this range, as
    /// [`Find::range`](crate::store::Find::range) does.
    pub fn range<V: Serialize>(mut self, range: impl RangeBounds<V>) -> Self {
        self.selection = self.selection.and_then(|equal| equal.within(range));
        self
    }
}
