//! A collection's public face.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::Isolation;
use super::draft::Draft;
use super::engine::Store;
use super::intent::{Action, Edit, Plan, Receipt, version_of};
use super::plans::{self, Proposal};
use super::read::{self, List};
use super::record::{Changes, Committed, Merged, Record};
use super::shelf::Shelf;
use super::view::Address;
use super::write::{Merge, Update, Write};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::Version;
use crate::request::Request;

/// Records of type `T` under string ids. Clones are handles to the same collection.
///
/// It comes from [`Database::collection`](crate::Database::collection). The
/// [module's page](super) says which call to use when.
///
/// # Examples
///
/// ```
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Task {
///     title: String,
///     votes: u32,
/// }
///
/// let tasks = leasehold::Database::memory().collection::<Task>("tasks");
/// let base = tasks.insert("t1", &Task { title: "Fix".into(), votes: 0 }).wait()?;
///
/// // One agent votes while another, who read the task earlier, renames it.
/// tasks.update("t1", |task| task.votes += 1).wait()?;
/// let renamed = Task { title: "Fix the parser".into(), ..base.value.clone() };
/// let task = tasks.merge(&base, &renamed).wait()?.record.value;
///
/// assert_eq!((task.title.as_str(), task.votes), ("Fix the parser", 1));
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Collection<T> {
    pub(super) shelf: Shelf,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Collection<T> {
    pub(crate) fn new(store: Arc<Store>, name: &str) -> Self {
        Self { shelf: Shelf { store, name: name.into() }, values: PhantomData }
    }

    /// The collection's name.
    pub fn name(&self) -> &str {
        &self.shelf.name
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Collection<T> {
    /// Reads a record.
    ///
    /// # Errors
    ///
    /// `corrupt` if what is stored is not a `T`.
    pub fn get(&self, id: impl AsRef<str>) -> Request<Option<Record<T>>> {
        read::get(self.shelf.clone(), self.shelf.address(id.as_ref()))
    }

    /// Lists the records, a page at a time.
    pub fn list(&self) -> List<T> {
        List::new(self.shelf.clone())
    }

    /// Counts the records, without reading them.
    pub fn len(&self) -> Request<u64> {
        let shelf = self.shelf.clone();
        Request::new(self.shelf.clock(), async move |mut deadline| {
            let head = shelf.read(&mut deadline, Isolation::Latest, |view, name| view.head(name));
            Ok(head.await?.len)
        })
    }

    /// Reads what has changed since a cursor, up to 1,000 records at a time.
    ///
    /// A cursor is [`Changes::cursor`], [`Page::version`](super::Page::version),
    /// [`Draft::version`] or [`Version::ZERO`].
    ///
    /// # Errors
    ///
    /// `expired` if it is behind by more than the history, which is at least the collection's last
    /// 10,000 changes. Start again from [`list`](Self::list) or [`checkout`](Self::checkout).
    pub fn changes(&self, since: Version) -> Request<Changes<T>> {
        let shelf = self.shelf.clone();
        Request::new(self.shelf.clock(), async move |mut deadline| {
            read::changes(&shelf, since, &mut deadline).await?.decode()
        })
    }

    /// Like [`changes`](Self::changes), but waits until there is one, or fails with `timed_out`.
    pub fn changed(&self, since: Version) -> Request<Changes<T>> {
        let shelf = self.shelf.clone();
        Request::new(self.shelf.clock(), async move |mut deadline| {
            read::changed(&shelf, since, &mut deadline).await?.decode()
        })
    }

    /// Creates a record.
    ///
    /// # Errors
    ///
    /// `already_exists` if the id is taken.
    pub fn insert(&self, id: impl AsRef<str>, value: &T) -> Write<Record<T>> {
        self.store_value("insert", id.as_ref(), value, Action::Insert)
    }

    /// Creates a record, or replaces it whole, with any fields that `T` does not know.
    pub fn put(&self, id: impl AsRef<str>, value: &T) -> Write<Record<T>> {
        self.store_value("put", id.as_ref(), value, Action::Put)
    }

    /// Deletes a record.
    ///
    /// # Errors
    ///
    /// `not_found` if there is none.
    pub fn delete(&self, id: impl AsRef<str>) -> Write<()> {
        self.blind_write("delete", id.as_ref(), Ok((Action::Delete, None)), |_, _| Ok(()))
    }

    /// Changes a record atomically, and gives it as it then is.
    ///
    /// `change` runs on the caller, outside any transaction. It runs again if somebody else wrote
    /// the record meanwhile, so it should have no other effect. If it changes nothing, the version
    /// stays.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no record, unless [`or_insert`](Update::or_insert) is set.
    pub fn update<'a>(
        &self,
        id: impl AsRef<str>,
        mut change: impl FnMut(&mut T) + Send + 'a,
    ) -> Update<'a, T> {
        self.try_update(id, move |value| {
            change(value);
            Ok(())
        })
    }

    /// Like [`update`](Self::update), but if `change` fails, that is the result and nothing is written.
    pub fn try_update<'a>(
        &self,
        id: impl AsRef<str>,
        mut change: impl FnMut(&mut T) -> Result<()> + Send + 'a,
    ) -> Update<'a, T> {
        let (store, address) = (Arc::clone(&self.shelf.store), self.shelf.address(id.as_ref()));
        Update::new(self.shelf.clock(), async move |mut terms, mut deadline| {
            let address = address?;
            let initial = terms.or_insert.take().transpose()?;
            let attempt = terms.attempt(&address.scope("update"), vec![address.clone()], true)?;
            let write = store.write(attempt, &mut deadline, |rows| {
                plans::check_row(&address, rows[0].as_ref(), terms.if_version)?;
                plans::update(&address, rows[0].as_ref(), initial.as_deref(), &mut change)
            });
            record_from(&address, &write.await?)
        })
    }

    /// Applies the difference between `base` and `edited` to the record as it is now.
    ///
    /// [`OnConflict`](crate::OnConflict) has the rules.
    ///
    /// # Errors
    ///
    /// `conflict`, with each place and its three values, if somebody else has changed the same place
    /// or has deleted the record. `not_found` if it is deleted and nothing calls for it to return.
    pub fn merge(&self, base: &Record<T>, edited: &T) -> Merge<Merged<T>> {
        let store = Arc::clone(&self.shelf.store);
        let proposal = self.shelf.address(&base.id).and_then(|address| {
            let base = Some((base.version, json::serialize(&base.value, RECORD_BYTES)?));
            Ok(Proposal { address, base, mine: Some(json::encode(edited, RECORD_BYTES)?) })
        });
        Merge::new(self.shelf.clock(), async move |mut terms, mut deadline| {
            let proposals = [proposal?];
            let address = &proposals[0].address;
            let attempt = terms.attempt(&address.scope("merge"), vec![address.clone()], true)?;
            let write = store.write(attempt, &mut deadline, |rows| {
                plans::check_row(address, rows[0].as_ref(), terms.if_version)?;
                let restored = proposals[0].with_stored_numbers(rows[0].as_ref())?.map(|it| [it]);
                plans::merge::<T>(
                    restored.as_ref().unwrap_or(&proposals),
                    &rows,
                    terms.on_conflict,
                    true,
                )
            });
            let receipt = write.await?;
            Ok(Merged { record: record_from(address, &receipt)?, overridden: receipt.overridden })
        })
    }

    /// Reads the whole collection, at one instant, into a working copy.
    pub fn checkout(&self) -> Request<Draft<T>> {
        let shelf = self.shelf.clone();
        Request::new(self.shelf.clock(), async move |mut deadline| {
            let page = read::everything(&shelf, &mut deadline).await?;
            Ok(Draft::new(shelf, page))
        })
    }

    /// Merges each record that was changed in a working copy, all in one transaction.
    ///
    /// The draft can be edited further, and its next commit sends only what is new. It does not take
    /// in others' changes: for those, check out again.
    ///
    /// # Errors
    ///
    /// `conflict`, as for [`merge`](Self::merge), and then nothing is written. `invalid_input` if the
    /// draft is of another collection, or was checked out through another `Database`.
    ///
    /// # Cancel safety
    ///
    /// A draft's commits go one after another. While one is running, and after one was dropped or ended
    /// in `outcome_unknown`, only a repeat with the same changes and [retry key](Merge::retry_key) is
    /// accepted. Any other gets `invalid_input`, since it could lose or repeat an edit.
    pub fn commit(&self, draft: &Draft<T>) -> Merge<Committed> {
        let (shelf, commit) = (self.shelf.clone(), draft.commit_to(&self.shelf));
        Merge::new(self.shelf.clock(), async move |mut terms, mut deadline| {
            let commit = commit?;
            let addresses = commit.proposals.iter().map(|proposal| proposal.address.clone());
            let attempt = terms.attempt(&["commit", &shelf.name], addresses.collect(), true)?;
            let (started, mut found) = (commit.start(attempt.retry)?, Vec::new());
            let write = shelf.store.write(attempt, &mut deadline, |rows| {
                found = rows.iter().map(|row| version_of(row.as_ref())).collect();
                let mut plan =
                    plans::merge::<T>(&commit.proposals, &rows, terms.on_conflict, false)?;
                plan.if_head = terms.if_version.map(|version| (Arc::clone(&shelf.name), version));
                plan.receipt.value = started.mark();
                Ok(plan)
            });
            let outcome = write.await;
            commit.finish(started, &found, &outcome);
            Ok(Committed { overridden: outcome?.overridden })
        })
    }

    fn store_value(
        &self,
        call: &'static str,
        id: &str,
        value: &T,
        action: fn(Arc<str>) -> Action,
    ) -> Write<Record<T>> {
        let text =
            json::encode(value, RECORD_BYTES).map(|text| (action(Arc::from(&*text)), Some(text)));
        self.blind_write(call, id, text, record_from)
    }

    /// A write that does not depend on what is stored.
    fn blind_write<O: 'static>(
        &self,
        call: &'static str,
        id: &str,
        input: Result<(Action, Option<String>)>,
        output: fn(&Address, &Receipt) -> Result<O>,
    ) -> Write<O> {
        let (store, address) = (Arc::clone(&self.shelf.store), self.shelf.address(id));
        Write::new(self.shelf.clock(), async move |mut terms, mut deadline| {
            let (address, (action, value)) = (address?, input?);
            let attempt = terms.attempt(&address.scope(call), vec![address.clone()], false)?;
            let edit = Edit {
                address: address.clone(),
                action,
                if_version: terms.if_version,
                based_on: None,
            };
            let write = store.write(attempt, &mut deadline, |_| {
                let receipt = Receipt { value: value.clone(), ..Receipt::default() };
                Ok(Plan { edits: vec![edit.clone()], if_head: None, receipt })
            });
            output(&address, &write.await?)
        })
    }
}

fn record_from<T: DeserializeOwned>(address: &Address, receipt: &Receipt) -> Result<Record<T>> {
    match (&receipt.versions[..], &receipt.value) {
        ([version], Some(text)) => Record::decode(&*address.id, *version, text),
        _ => Err(Error::new(Code::Corrupt, "the outcome of an earlier attempt has no record")),
    }
}

impl<T> Clone for Collection<T> {
    fn clone(&self) -> Self {
        Self { shelf: self.shelf.clone(), values: PhantomData }
    }
}

impl<T> fmt::Debug for Collection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collection").field("name", &self.name()).finish_non_exhaustive()
    }
}
