//! Several writes in one transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::collection::Collection;
use super::engine::Store;
use super::raw::RawCollection;
use super::record::Outcome;
use super::rules::{Action, Edit, Expiry, Plan};
use super::write::{WriteOptions, retry_key_setter, write_setters};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::Version;
use crate::request::{Options, RequestFuture, request};
use crate::rt::Time;

/// A request to make several writes, in any collections of one database, together or not at all.
///
/// The writes apply in order. It gives the version that each made.
///
/// # Errors
///
/// The error of the first write that is refused, and then none is made.
///
/// # Cancel safety
///
/// As for a single [`Write`](super::Write): all of it is withdrawn, or all of it lands.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// let (open, done) = (db.collection::<String>("open"), db.collection::<String>("done"));
/// let task = open.insert("t1", &"Fix the parser".into()).wait()?;
///
/// db.batch()
///     .delete(&open, "t1")
///     .if_version(task.version)
///     .insert(&done, "t1", &task.value)
///     .wait()?;
/// assert_eq!((open.len().wait()?, done.len().wait()?), (0, 1));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Batch {
    store: Arc<Store>,
    /// The first input that was refused takes their place.
    edits: Result<Vec<Edit>>,
    write_options: WriteOptions,
    options: Options,
}

write_setters!(impl[] Batch => 'static, Vec<Version>);
request!(impl[] Batch => 'static, Vec<Version>);

impl Batch {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            edits: Ok(Vec::new()),
            write_options: WriteOptions::default(),
            options: Options::default(),
        }
    }

    /// Adds an [`insert`](Collection::insert).
    pub fn insert<T: Serialize + DeserializeOwned>(
        self,
        collection: &Collection<T>,
        id: impl AsRef<str>,
        value: &T,
    ) -> Self {
        let action = json::encode(value, RECORD_BYTES).map(|text| Action::Insert(text.into()));
        self.add(&collection.raw, id.as_ref(), action)
    }

    /// Adds a [`put`](Collection::put).
    pub fn put<T: Serialize + DeserializeOwned>(
        self,
        collection: &Collection<T>,
        id: impl AsRef<str>,
        value: &T,
    ) -> Self {
        let action = json::encode(value, RECORD_BYTES).map(|text| Action::Put(text.into()));
        self.add(&collection.raw, id.as_ref(), action)
    }

    /// Adds a [`delete`](Collection::delete).
    pub fn delete<T>(self, collection: &Collection<T>, id: impl AsRef<str>) -> Self {
        self.add(&collection.raw, id.as_ref(), Ok(Action::Delete))
    }

    /// Makes the batch depend on the record of the write that was added last being at this version.
    /// An absent record is at [`Version::ZERO`].
    pub fn if_version(self, version: impl Into<Option<Version>>) -> Self {
        self.set("if_version", version.into(), |edit, version| edit.if_version = Some(version))
    }

    /// Has the record of the write that was added last [expire](super::Write::expires_in).
    pub fn expires_in(self, life: impl Into<Option<Duration>>) -> Self {
        self.set("expires_in", life.into(), |edit, life| edit.expiry = Expiry::After(life))
    }

    /// Like [`expires_in`](Self::expires_in), at a time of the database's.
    pub(crate) fn expires_at(self, time: Option<Time>) -> Self {
        self.set("expires_at", time, |edit, time| edit.expiry = Expiry::At(time))
    }

    retry_key_setter!();

    fn set<V>(mut self, option: &str, value: Option<V>, set: impl FnOnce(&mut Edit, V)) -> Self {
        let Some(value) = value else { return self };
        self.edits = self.edits.and_then(|mut edits| {
            let message = || format!("`{option}` comes after the write that it is for");
            set(edits.last_mut().ok_or_else(|| Error::new(Code::InvalidInput, message()))?, value);
            Ok(edits)
        });
        self
    }

    fn add(mut self, raw: &RawCollection, id: &str, action: Result<Action>) -> Self {
        self.edits = self.edits.and_then(|mut edits| {
            raw.check_store(&self.store)?;
            edits.push(raw.edit(raw.address(id)?, action?));
            Ok(edits)
        });
        self
    }

    fn start(self) -> RequestFuture<'static, Vec<Version>> {
        self.run().value()
    }

    fn run(self) -> RequestFuture<'static, Outcome<Vec<Version>>> {
        let Self { store, edits, mut write_options, options } = self;
        let mut deadline = options.start(store.locks.clock());
        RequestFuture::new(async move {
            let edits = edits?;
            let collections: BTreeSet<_> =
                edits.iter().map(|edit| &*edit.address.collection).collect();
            let call: Vec<_> = ["batch"].into_iter().chain(collections).collect();
            let addresses = edits.iter().map(|edit| edit.address.clone()).collect();
            let scope = write_options.scope(&call, addresses, false)?;
            let plan = |_, _: &_| Ok(Plan::of(edits.clone()));
            let outcome = store.write(scope, &mut deadline, plan).await?;
            if outcome.versions.len() != edits.len() {
                let message = "the retry key has been used for a different batch";
                return Err(Error::new(Code::InvalidInput, message));
            }
            Ok(Outcome { value: outcome.versions, is_repeat: outcome.is_repeat })
        })
    }
}
