//! A collection's public face.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::draft::Draft;
use super::engine::Store;
use super::idempotency::WriteOutcome;
use super::index::{self, DeclareIndex};
use super::plans::{self, Proposal};
use super::raw::RawCollection;
use super::read::List;
use super::record::{Changes, Committed, Merged, Outcome, Record};
use super::rules::{Action, Edit, version_of};
use super::selection::Selection;
use super::stream::{Records, Watch};
use super::view::{Address, RecordRow};
use super::write::{Merge, Update, Write, WriteOptions};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::key::Key;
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
        Self { raw: RawCollection::new(store, name.into()), values: PhantomData }
    }

    /// The collection's name.
    pub fn name(&self) -> &str {
        &self.raw.name
    }

    /// States the schema number of `T`, and how to read records that have a lower one.
    ///
    /// A record has the number of the program that wrote it last, which is 0 if that stated none.
    /// `upgrade` is given a number and JSON of that schema, and turns it into JSON of the next. It runs
    /// as a record is read, once for each step, and the result is stored with the record's next change.
    /// Until then, indexes go by the JSON as it is stored.
    ///
    /// A program that meets a record with a higher number than its own gets `unsupported_format`,
    /// whether it reads, replaces or deletes it.
    ///
    /// # Examples
    ///
    /// ```
    /// use serde_json::{Value, json};
    ///
    /// let db = leasehold::Database::memory();
    /// db.collection::<Value>("tasks").insert("t1", &json!({ "name": "Fix" })).wait()?;
    ///
    /// let tasks = db.collection::<Value>("tasks").schema(1, |_from, task| {
    ///     if let Some(name) = task.as_object_mut().and_then(|fields| fields.remove("name")) {
    ///         task["title"] = name;
    ///     }
    ///     Ok(())
    /// });
    /// assert_eq!(tasks.get("t1").wait()?.unwrap().value, json!({ "title": "Fix" }));
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    #[must_use]
    pub fn schema(
        mut self,
        number: u32,
        upgrade: impl Fn(u32, &mut serde_json::Value) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.raw.schema = Some((number, Arc::new(upgrade)));
        self
    }
}

impl<T: 'static> Collection<T> {
    /// Ties each record to a lock key: `guarded_by("tasks")` ties the record `t1` to `tasks/t1`.
    ///
    /// While somebody holds a record's key, only a write [`under`](Write::under) an exclusive claim that
    /// covers it goes through. Any other waits until nobody holds the key, or fails with `busy`, naming
    /// the holder. The guard is stored with the collection, in the place of any that it had, so every
    /// process obeys it.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    /// use leasehold::{Code, Database};
    ///
    /// let db = Database::memory();
    /// let tasks = db.collection::<String>("tasks").guarded_by("tasks").wait()?;
    /// let claim = db.locks().exclusive("tasks/t1").owner("ada").wait()?;
    ///
    /// let stranger = tasks.put("t1", &"done".into()).timeout(Duration::ZERO).wait();
    /// assert_eq!(stranger.unwrap_err().code(), Code::Busy);
    /// tasks.put("t1", &"done".into()).under(&claim).wait()?;
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn guarded_by(&self, key: impl AsRef<str>) -> Request<Self> {
        self.set_guard(Key::new(key).map(Some), |this, _| this)
    }

    /// Takes away the collection's [guard](Self::guarded_by), for every process. Gives whether there was
    /// one when the call began.
    pub fn drop_guard(&self) -> Request<bool> {
        self.set_guard(Ok(None), |_, has_changed| has_changed)
    }

    fn set_guard<R: 'static>(
        &self,
        guard: Result<Option<Key>>,
        give: fn(Self, bool) -> R,
    ) -> Request<R> {
        let this = self.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            let guard = guard?;
            let differs = this.raw.read_settings(&mut deadline).await?.guard != guard;
            if differs {
                let set = |settings: &mut super::settings::CollectionSettings| {
                    settings.guard.clone_from(&guard);
                    Ok(())
                };
                this.raw.change_settings(&mut deadline, set).await?;
            }
            Ok(give(this, differs))
        })
    }

    /// Declares an index on the fields at these JSON pointers, and builds it if it is new. Declaring
    /// it again, as each process does when it starts, costs one read.
    ///
    /// A `*` in a pointer stands for each item of an array, so `/tags/*` finds a record by any of its
    /// tags.
    pub fn index(
        &self,
        name: impl AsRef<str>,
        pointers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> DeclareIndex<T> {
        DeclareIndex::new(self.raw.clone(), name.as_ref(), pointers)
    }

    /// Drops an index for every process, and frees its space. Gives whether there was one.
    ///
    /// # Cancel safety
    ///
    /// The index is dropped whole or not at all. Calling again frees the rest of its space.
    pub fn drop_index(&self, name: impl AsRef<str>) -> Request<bool> {
        let (raw, name) = (self.raw.clone(), name.as_ref().to_owned());
        Request::new(self.raw.clock(), async move |mut deadline| {
            index::drop_index(&raw, &name, &mut deadline).await
        })
    }
}

impl<T: Serialize + DeserializeOwned + 'static> Collection<T> {
    /// Reads a record.
    ///
    /// # Errors
    ///
    /// `type_mismatch`, naming the field, if what is stored is not a `T`.
    pub fn get(&self, id: impl AsRef<str>) -> Request<Option<Record<T>>> {
        let (raw, address) = (self.raw.clone(), self.raw.address(id.as_ref()));
        Request::new(self.raw.clock(), async move |mut deadline| {
            raw.get(address?, &mut deadline).await
        })
    }

    /// Reads several records in one call, and gives them in the order of `ids`.
    ///
    /// Each is as [`get`](Self::get) would give it. For records of one instant, use a
    /// [transaction](crate::Database::transact).
    pub fn get_many(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Request<Vec<Option<Record<T>>>> {
        let (raw, addresses) = (self.raw.clone(), self.raw.addresses(ids));
        Request::new(self.raw.clock(), async move |mut deadline| {
            raw.get_many(addresses?, &mut deadline).await
        })
    }

    /// Lists the records, a page at a time.
    pub fn list(&self) -> List<T> {
        List::new(self.raw.clock(), Ok(Selection::by_id(self.raw.clone())))
    }

    /// Gives all the records one by one, in the byte order of their ids.
    pub fn stream(&self) -> Records<T> {
        self.list().stream()
    }

    /// Counts the records, without reading them.
    pub fn len(&self) -> Request<u64> {
        let all = Selection::by_id(self.raw.clone());
        Request::new(self.raw.clock(), async move |mut deadline| all.count(&mut deadline).await)
    }

    /// Follows the changes after a cursor, for ever. From [`Version::ZERO`] it starts with all the
    /// present records, however short the history.
    pub fn watch(&self, since: Version) -> Watch<T> {
        Watch::new(self.raw.clone(), since)
    }

    /// Reads what has changed since a cursor, up to 1,000 records at a time.
    ///
    /// A cursor is [`Changes::cursor`], [`Page::version`](super::Page::version),
    /// [`Draft::version`] or [`Version::ZERO`].
    ///
    /// # Errors
    ///
    /// `expired` if it is behind by more than the history, which is at least the collection's last
    /// 10,000 changes. Start again from [`list`](Self::list), as [`watch`](Self::watch) does by itself.
    pub fn changes(&self, since: Version) -> Request<Changes<T>> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            raw.decode_changes(since, raw.changes(since, &mut deadline).await?)
        })
    }

    /// Like [`changes`](Self::changes), but waits until there is one, or fails with `timed_out`.
    pub fn changed(&self, since: Version) -> Request<Changes<T>> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            raw.decode_changes(since, raw.changed(since, &mut deadline).await?)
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
        let (raw, address) = (self.raw.clone(), self.raw.address(id.as_ref()));
        Write::new(self.raw.clock(), async move |write_options, mut deadline| {
            let edit = (Action::Delete, None);
            let write = write_unread(&raw, "delete", address?, edit, write_options, &mut deadline);
            Ok(Outcome { value: (), is_repeat: write.await?.is_repeat })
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
        let (raw, address) = (self.raw.clone(), self.raw.address(id.as_ref()));
        Update::new(self.raw.clock(), async move |mut write_options, mut deadline| {
            let address = address?;
            let initial = write_options.or_insert.take().transpose()?;
            let scope =
                write_options.scope(&address.call("update"), vec![address.clone()], true)?;
            let write = raw.store.write(scope, &mut deadline, |mut rows, _| {
                let row = rows.pop().flatten();
                plans::check_row(&address, row.as_ref(), write_options.if_version)?;
                let (edit, text) =
                    plans::update(&raw, address.clone(), row, initial.as_deref(), &mut change)?;
                Ok(plans::returning(edit, Some(text), write_options.expiry))
            });
            let outcome = write.await?;
            written_record(&raw, address, &outcome, &mut deadline).await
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
        let raw = self.raw.clone();
        let proposal = self.raw.address(&base.id).and_then(|address| {
            let base = Some((base.version, json::serialize(&base.value, RECORD_BYTES)?));
            Ok(Proposal { address, base, mine: Some(json::encode(edited, RECORD_BYTES)?) })
        });
        Merge::new(self.raw.clock(), async move |mut write_options, mut deadline| {
            let proposals = [proposal?];
            let address = &proposals[0].address;
            let scope = write_options.scope(&address.call("merge"), vec![address.clone()], true)?;
            let write = raw.store.write(scope, &mut deadline, |rows, limit| {
                plans::check_row(address, rows[0].as_ref(), write_options.if_version)?;
                plans::merge::<T>(&raw, &proposals, rows, &write_options, true, limit)
            });
            let outcome = write.await?;
            let Outcome { value: record, is_repeat } =
                written_record(&raw, address.clone(), &outcome, &mut deadline).await?;
            Ok(Outcome { value: Merged { record, overridden: outcome.overridden }, is_repeat })
        })
    }

    /// Reads the whole collection, at one instant, into a working copy.
    pub fn checkout(&self) -> Request<Draft<T>> {
        let raw = self.raw.clone();
        Request::new(self.raw.clock(), async move |mut deadline| {
            let scanned = raw.everything(&mut deadline).await?;
            let limit = deadline.time_limit();
            let records = limit.bound("the checkout", raw.decode_all(scanned.rows));
            Draft::new(raw.clone(), scanned.head.version, records.map(|record| record?))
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
            let (attempt, mut found) = (commit.start(scope.retry.map(|it| it.key))?, Vec::new());
            let write = raw.store.write(scope, &mut deadline, |rows, limit| {
                found = rows.iter().map(|row| version_of(row.as_ref())).collect();
                let mut plan =
                    plans::merge::<T>(&raw, &commit.proposals, rows, &write_options, false, limit)?;
                plan.if_head =
                    write_options.if_version.map(|version| (Arc::clone(&raw.name), version));
                plan.outcome.value = attempt.digest();
                Ok(plan)
            });
            let outcome = write.await;
            commit.finish(attempt, &found, &outcome);
            let WriteOutcome { overridden, is_repeat, .. } = outcome?;
            Ok(Outcome { value: Committed { overridden }, is_repeat })
        })
    }

    fn store_value(
        &self,
        call: &'static str,
        id: &str,
        value: &T,
        action: fn(Arc<str>) -> Action,
    ) -> Write<Record<T>> {
        let (raw, address) = (self.raw.clone(), self.raw.address(id));
        let text = json::encode(value, RECORD_BYTES);
        Write::new(self.raw.clock(), async move |write_options, mut deadline| {
            let (address, text) = (address?, text?);
            let edit = (action(Arc::from(&*text)), Some(text));
            let outcome =
                write_unread(&raw, call, address.clone(), edit, write_options, &mut deadline)
                    .await?;
            written_record(&raw, address, &outcome, &mut deadline).await
        })
    }
}

/// Makes a write that does not depend on what is stored. `value` goes into its outcome.
async fn write_unread(
    raw: &RawCollection,
    call: &str,
    address: Address,
    (action, value): (Action, Option<String>),
    mut write_options: WriteOptions,
    deadline: &mut Deadline,
) -> Result<WriteOutcome> {
    let scope = write_options.scope(&address.call(call), vec![address.clone()], false)?;
    let edit = Edit { if_version: write_options.if_version, ..raw.edit(address, action) };
    let plan = |_, _: &_| Ok(plans::returning(edit.clone(), value.clone(), write_options.expiry));
    raw.store.write(scope, deadline, plan).await
}

/// The record that a write has left. If this is a repeat, and the first outcome was too large to be
/// kept whole, that is the record as it now is.
async fn written_record<T: DeserializeOwned>(
    raw: &RawCollection,
    address: Address,
    outcome: &WriteOutcome,
    deadline: &mut Deadline,
) -> Result<Outcome<Record<T>>> {
    let &WriteOutcome { is_repeat, schema, .. } = outcome;
    let record = match (&outcome.versions[..], &outcome.value) {
        (&[version], Some(text)) if schema == raw.schema_number() => {
            Record::decode(&*address.id, version, text).map(Some)
        }
        (&[version], Some(text)) => {
            let value = Some(text.as_str().into());
            raw.decode(
                &*address.id,
                RecordRow { version, created: version, value, expires_at: None, schema },
            )
        }
        _ => raw.get(address, deadline).await,
    };
    let why = match record {
        Ok(Some(value)) => return Ok(Outcome { value, is_repeat }),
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
