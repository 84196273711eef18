//! Serialisable transactions over the collections of one database.

// `request` runs the attempts, and `attempt` is one of them, with its `reads` and its `writes`. An
// attempt ends as a plan like that of any other write, and `commit` sees it through.

mod attempt;
mod reads;
mod request;
mod select;
mod writes;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::attempt::Attempt;
pub use self::request::Transact;
pub use self::select::{TransactionCall, TransactionFind, TransactionList};
use super::collection::Collection;
use super::index::Index;
use super::plans;
use super::raw::RawCollection;
use super::record::Record;
use super::rules::{Action, Edit, Expiry};
use super::selection::Selection;
use super::view::Address;
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::json;
use crate::lock::Handle;
use crate::report::Version;
use crate::request::Parent;
use crate::rt::Time;

/// Reads and writes that take effect together, as if nothing else ran meanwhile.
///
/// It is given to the closure of [`Database::transact`](crate::Database::transact). Reads go to the
/// database, and end in `.await` or `.wait()`. Writes are kept here until the closure has returned.
///
/// - The closure sees its own writes. Such a record is at [`Version::ZERO`] until the commit, at which
///   the versions in each collection rise in the order of the writes.
/// - It never sees a state that did not exist. If others have changed what it has read, its next read
///   fails with `conflict`. Pass that on with `?`, and it runs again.
/// - What it has looked for and not found counts as read too.
///
/// A transaction can read a million records, and write a million records or 512 MiB. The call that
/// goes past that fails with `limit_exceeded`.
///
/// # Examples
///
/// ```
/// use leasehold::{Code, Database, Error};
///
/// # futures::executor::block_on(async {
/// let db = Database::memory();
/// let accounts = db.collection::<u32>("accounts");
/// db.batch().insert(&accounts, "ada", &10).insert(&accounts, "eve", &0).await?;
///
/// let left = db.transact(async |tx| {
///     let from = tx.get(&accounts, "ada").await?.map_or(0, |record| record.value);
///     let left = from.checked_sub(3).ok_or_else(|| Error::new(Code::Conflict, "too little"))?;
///     tx.put(&accounts, "ada", &left)?;
///     tx.update(&accounts, "eve", |balance| *balance += 3).await?;
///     Ok(left)
/// });
/// assert_eq!(left.await?, 7);
/// # Ok::<(), Error>(()) }).unwrap();
/// ```
pub struct Transaction(Arc<Attempt>);

impl Transaction {
    /// Reads a record.
    pub fn get<'a, T: DeserializeOwned>(
        &'a self,
        collection: &'a Collection<T>,
        id: impl AsRef<str>,
    ) -> TransactionCall<'a, Option<Record<T>>> {
        let address = self.address(&collection.raw, id.as_ref());
        TransactionCall::new(async move {
            Ok(self.records(&collection.raw, &[address?]).await?.pop().flatten())
        })
    }

    /// Reads several records in one call, and gives them in the order of `ids`.
    pub fn get_many<'a, T: DeserializeOwned>(
        &'a self,
        collection: &'a Collection<T>,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> TransactionCall<'a, Vec<Option<Record<T>>>> {
        let raw = &collection.raw;
        let addresses = raw.check_store(&self.0.store).and_then(|()| raw.addresses(ids));
        TransactionCall::new(async move { self.records(raw, &addresses?).await })
    }

    /// Reads all the records that [`Index::find`] finds, and not just a page of them.
    pub fn find<T>(&self, index: &Index<T>, values: impl Serialize) -> TransactionFind<'_, T> {
        TransactionFind::new(&self.0, index.selection().equal_to(&values))
    }

    /// [Counts](TransactionFind::count) what [`find`](Self::find) would give.
    pub fn count<T>(&self, index: &Index<T>, values: impl Serialize) -> TransactionCall<'_, u64> {
        self.find(index, values).count()
    }

    /// Reads all the records in an index, in its order. Add a [`range`](TransactionFind::range) on the
    /// first field, or a [`limit`](TransactionFind::limit).
    pub fn all<T>(&self, index: &Index<T>) -> TransactionFind<'_, T> {
        TransactionFind::new(&self.0, Ok(index.selection()))
    }

    /// Reads all of a collection's records, in the byte order of their ids.
    pub fn list<T>(&self, collection: &Collection<T>) -> TransactionList<'_, T> {
        TransactionList::new(&self.0, Ok(Selection::by_id(collection.raw.clone())))
    }

    /// Changes a record, and gives it as it then is. Fields that `T` does not know stay, and so does
    /// its expiry.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no record.
    pub fn update<'a, T: Serialize + DeserializeOwned>(
        &'a self,
        collection: &'a Collection<T>,
        id: impl AsRef<str>,
        change: impl FnOnce(&mut T) + Send + 'a,
    ) -> TransactionCall<'a, Record<T>> {
        let (raw, address) = (&collection.raw, self.address(&collection.raw, id.as_ref()));
        TransactionCall::new(async move {
            let addresses = [address?];
            let row = self.0.rows(&addresses).await?.pop().flatten();
            let [address] = addresses;
            let (mut edit, text) = plans::update::<T>(raw, address, row, None, |value| {
                change(value);
                Ok(())
            })?;
            let record = |version| Record::decode(&*edit.address.id, version, &text);
            if let (Action::Keep, Some(version)) = (&edit.action, edit.based_on) {
                return record(version);
            }
            let record = record(Version::ZERO)?;
            let mut state = self.0.running()?;
            edit.expiry = state.writes.expiry(&edit.address).map_or(edit.expiry, |own| *own);
            // The read is among the commit's conditions already.
            state.writes.add(Edit { based_on: None, ..edit }).map(|()| record)
        })
    }

    /// Creates a record. If the id is taken, this or else the transaction fails with `already_exists`.
    pub fn insert<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection<T>,
        id: impl AsRef<str>,
        value: &T,
    ) -> Result<()> {
        let action = Action::Insert(json::encode(value, RECORD_BYTES)?.into());
        self.write(&collection.raw, id.as_ref(), action)
    }

    /// Creates a record, or replaces it whole.
    pub fn put<T: Serialize + DeserializeOwned>(
        &self,
        collection: &Collection<T>,
        id: impl AsRef<str>,
        value: &T,
    ) -> Result<()> {
        let action = Action::Put(json::encode(value, RECORD_BYTES)?.into());
        self.write(&collection.raw, id.as_ref(), action)
    }

    /// Deletes a record. If there is none, this or else the transaction fails with `not_found`.
    pub fn delete<T>(&self, collection: &Collection<T>, id: impl AsRef<str>) -> Result<()> {
        self.write(&collection.raw, id.as_ref(), Action::Delete)
    }

    /// Has a record expire this long after the commit, as [`Write::expires_in`](super::Write::expires_in)
    /// does. It need not have been written by this transaction.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no record.
    pub fn expire_in<'a, T>(
        &'a self,
        collection: &'a Collection<T>,
        id: impl AsRef<str>,
        life: Duration,
    ) -> TransactionCall<'a, ()> {
        let (raw, address) = (&collection.raw, self.address(&collection.raw, id.as_ref()));
        TransactionCall::new(async move {
            let addresses = [address?];
            let row = self.0.rows(&addresses).await?.pop().flatten();
            let [address] = addresses;
            let row = row.map(|row| raw.upgraded(&address.id, row)).transpose()?;
            let value =
                row.and_then(|row| row.value).ok_or_else(|| super::rules::not_found(&address))?;
            let mut state = self.0.running()?;
            if let Some(expiry) = state.writes.expiry(&address) {
                *expiry = Expiry::After(life);
                return Ok(());
            }
            state
                .writes
                .add(Edit { expiry: Expiry::After(life), ..raw.edit(address, Action::Put(value)) })
        })
    }

    fn address(&self, raw: &RawCollection, id: &str) -> Result<Address> {
        raw.check_store(&self.0.store)?;
        raw.address(id)
    }

    fn write(&self, raw: &RawCollection, id: &str, action: Action) -> Result<()> {
        let edit = raw.edit(self.address(raw, id)?, action);
        self.0.running()?.writes.add(edit)
    }

    async fn records<T: DeserializeOwned>(
        &self,
        raw: &RawCollection,
        addresses: &[Address],
    ) -> Result<Vec<Option<Record<T>>>> {
        let rows = self.0.rows(addresses).await?;
        let decode = |(address, row): (&Address, Option<_>)| {
            row.map_or(Ok(None), |row| raw.decode(&*address.id, row))
        };
        addresses.iter().zip(rows).map(decode).collect()
    }
}

/// Where a transaction stands, as of its last read.
pub(crate) struct Moment {
    /// The database's time.
    pub(crate) now: Time,
    /// The version of the collection that was asked about.
    pub(crate) version: Version,
    /// How many writes the transaction has made.
    pub(crate) writes: usize,
}

/// What the layers on the store need.
impl Transaction {
    /// Has the transaction commit only if these grants are live too.
    pub(crate) fn add_grants(&self, grants: impl IntoIterator<Item = Handle>) {
        // An attempt that is not running commits nothing.
        if let Ok(mut state) = self.0.running() {
            state.under.extend(grants);
        }
    }

    /// Has a grant end as soon as the transaction is known to have committed.
    pub(crate) fn end_grant_afterwards(&self, grant: Handle) {
        if let Ok(mut state) = self.0.running() {
            state.ending.push(grant);
        }
    }

    /// It reads only if the transaction has not read from `collection` yet.
    pub(crate) async fn moment<T>(&self, collection: &Collection<T>) -> Result<Moment> {
        collection.raw.check_store(&self.0.store)?;
        self.0.moment(&collection.raw.name).await
    }

    /// The transaction's deadline, for requests that are made on its behalf.
    pub(crate) async fn parent(&self) -> Parent {
        self.0.parent().await
    }

    /// Puts a record that expires at a time of the database's, or as much later as the commit is than
    /// the last read. There has to have been a read.
    pub(crate) fn put_until<T: Serialize>(
        &self,
        collection: &Collection<T>,
        id: &str,
        value: &T,
        expires_at: Option<Time>,
    ) -> Result<()> {
        let (raw, text) = (&collection.raw, json::serialize(value, RECORD_BYTES)?);
        let edit = raw.edit(self.address(raw, id)?, Action::Put(text.into()));
        let mut state = self.0.running()?;
        let life = expires_at.filter(|&at| at < Time::LAST).map(|at| at.since(state.now));
        state.writes.add(Edit { expiry: life.map_or(Expiry::Never, Expiry::After), ..edit })
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
