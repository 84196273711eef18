//! A collection's public face.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::draft::Draft;
use super::engine::{RawCollection, Store};
use super::idempotency::WriteOutcome;
use super::plans::{self, Proposal};
use super::read::{self, List};
use super::record::{Changes, Committed, Merged, Record};
use super::rules::{Action, Edit, Plan, version_of};
use super::view::{Address, Order, ScanSize};
use super::write::{Merge, Update, Write, WriteOptions};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::Version;
use crate::request::Request;
use crate::rt::Deadline;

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
    pub(super) raw: RawCollection,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Collection<T> {
    pub(crate) fn new(store: Arc<Store>, name: &str) -> Self {
        Self { raw: RawCollection { store, name: name.into() }, values: PhantomData }
    }

    /// The collection's name.
    pub fn name(&self) -> &str {
        &self.raw.name
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Collection<T> {
    /// Reads a record.
    ///
    /// # Errors
    ///
    /// `corrupt` if what is stored is not a `T`.
    pub fn get(&self, id: impl AsRef<str>) -> Request<Option<Record<T>>> {
        read::get(self.raw.clone(), self.raw.address(id.as_ref()))
    }

    /// Lists the records, a page at a time.
    pub fn list(&self) -> List<T> {
        List::new(self.raw.clone())
    }

    /// Counts the records, without reading them.
    pub fn len(&self) -> Request<u64> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            Ok(raw.page(Order::FROM_THE_START, ScanSize::NONE, &mut deadline).await?.head.len)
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
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            read::changes(&raw, since, &mut deadline).await?.decode()
        })
    }

    /// Like [`changes`](Self::changes), but waits until there is one, or fails with `timed_out`.
    pub fn changed(&self, since: Version) -> Request<Changes<T>> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            read::changed(&raw, since, &mut deadline).await?.decode()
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
        let (store, address) = (Arc::clone(&self.raw.store), self.raw.address(id.as_ref()));
        Write::new(self.raw.clock(), async move |write_options, mut deadline| {
            let edit = (Action::Delete, None);
            write_unread(&store, "delete", &address?, edit, write_options, &mut deadline)
                .await
                .map(drop)
        })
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
        let (store, address) = (Arc::clone(&self.raw.store), self.raw.address(id.as_ref()));
        Update::new(self.raw.clock(), async move |mut write_options, mut deadline| {
            let address = address?;
            let initial = write_options.or_insert.take().transpose()?;
            let scope =
                write_options.scope(&address.call("update"), vec![address.clone()], true)?;
            let write = store.write(scope, &mut deadline, |rows, _| {
                plans::check_row(&address, rows[0].as_ref(), write_options.if_version)?;
                plans::update(&address, rows[0].as_ref(), initial.as_deref(), &mut change)
            });
            let outcome = write.await?;
            written_record(&store, &address, &outcome, &mut deadline).await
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
        let store = Arc::clone(&self.raw.store);
        let proposal = self.raw.address(&base.id).and_then(|address| {
            let base = Some((base.version, json::serialize(&base.value, RECORD_BYTES)?));
            Ok(Proposal { address, base, mine: Some(json::encode(edited, RECORD_BYTES)?) })
        });
        Merge::new(self.raw.clock(), async move |mut write_options, mut deadline| {
            let proposals = [proposal?];
            let address = &proposals[0].address;
            let scope = write_options.scope(&address.call("merge"), vec![address.clone()], true)?;
            let write = store.write(scope, &mut deadline, |rows, limit| {
                plans::check_row(address, rows[0].as_ref(), write_options.if_version)?;
                let restored = proposals[0].with_stored_numbers(rows[0].as_ref())?.map(|it| [it]);
                let proposals = restored.as_ref().unwrap_or(&proposals);
                plans::merge::<T>(proposals, &rows, write_options.on_conflict, true, limit)
            });
            let outcome = write.await?;
            let record = written_record(&store, address, &outcome, &mut deadline).await?;
            Ok(Merged { record, overridden: outcome.overridden })
        })
    }

    /// Reads the whole collection, at one instant, into a working copy.
    pub fn checkout(&self) -> Request<Draft<T>> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            let scanned = raw.everything(&mut deadline).await?;
            let limit = deadline.time_limit();
            let records = limit.bound("the checkout", read::decode_all(scanned.rows));
            Draft::new(raw, scanned.head.version, records.map(|record| record?))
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
        let (raw, commit) = (self.raw.clone(), draft.commit_to(&self.raw));
        Merge::new(self.raw.clock(), async move |mut write_options, mut deadline| {
            let commit = commit?;
            let addresses = commit.proposals.iter().map(|proposal| proposal.address.clone());
            let scope = write_options.scope(&["commit", &raw.name], addresses.collect(), true)?;
            let (attempt, mut found) = (commit.start(scope.retry)?, Vec::new());
            let write = raw.store.write(scope, &mut deadline, |rows, limit| {
                found = rows.iter().map(|row| version_of(row.as_ref())).collect();
                let mut plan = plans::merge::<T>(
                    &commit.proposals,
                    &rows,
                    write_options.on_conflict,
                    false,
                    limit,
                )?;
                plan.if_head =
                    write_options.if_version.map(|version| (Arc::clone(&raw.name), version));
                plan.outcome.value = attempt.digest();
                Ok(plan)
            });
            let outcome = write.await;
            commit.finish(attempt, &found, &outcome);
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
        let (store, address) = (Arc::clone(&self.raw.store), self.raw.address(id));
        let text = json::encode(value, RECORD_BYTES);
        Write::new(self.raw.clock(), async move |write_options, mut deadline| {
            let (address, text) = (address?, text?);
            let edit = (action(Arc::from(&*text)), Some(text));
            let outcome =
                write_unread(&store, call, &address, edit, write_options, &mut deadline).await?;
            written_record(&store, &address, &outcome, &mut deadline).await
        })
    }
}

/// Makes a write that does not depend on what is stored. `value` goes into its outcome.
async fn write_unread(
    store: &Store,
    call: &str,
    address: &Address,
    (action, value): (Action, Option<String>),
    mut write_options: WriteOptions,
    deadline: &mut Deadline,
) -> Result<WriteOutcome> {
    let scope = write_options.scope(&address.call(call), vec![address.clone()], false)?;
    let edit = Edit {
        address: address.clone(),
        action,
        if_version: write_options.if_version,
        based_on: None,
    };
    let plan = |_, _: &_| {
        let outcome = WriteOutcome { value: value.clone(), ..WriteOutcome::default() };
        Ok(Plan { edits: vec![edit.clone()], if_head: None, outcome })
    };
    store.write(scope, deadline, plan).await
}

/// The record that a write has left. If this is a repeat, and the first outcome was too large to be
/// kept whole, that is the record as it now is.
async fn written_record<T: DeserializeOwned>(
    store: &Store,
    address: &Address,
    outcome: &WriteOutcome,
    deadline: &mut Deadline,
) -> Result<Record<T>> {
    if let ([version], Some(text)) = (&outcome.versions[..], &outcome.value) {
        return Record::decode(&*address.id, *version, text);
    }
    let why = match read::read_record(store, address.clone(), deadline).await {
        Ok(Some(record)) => return Ok(record),
        Ok(None) => "has been deleted since".to_owned(),
        Err(error) => format!("could not be read ({error})"),
    };
    // Every other code would tell the caller that the write was not made.
    let message = format!("an earlier attempt made this write, but its record {why}");
    Err(Error::new(Code::OutcomeUnknown, message)
        .with_next_step("Do not make the write again. Read the record to see how it stands."))
}

impl<T> Clone for Collection<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), values: PhantomData }
    }
}

impl<T> fmt::Debug for Collection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collection").field("name", &self.name()).finish_non_exhaustive()
    }
}
