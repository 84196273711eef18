//! Finding records by their fields.

// `entry` says what an index stores, `build` adds and removes one, and `settings` has every writer
// maintain it.

mod build;
pub(crate) mod entry;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::build::drop_index;
use self::entry::IndexDefinition;
use super::collection::Collection;
use super::raw::RawCollection;
use super::read::Find;
use super::selection::Selection;
use crate::bounds::LABEL_BYTES;
use crate::error::Result;
use crate::request::{Options, Request, RequestFuture, request};

/// Finds a collection's records by some of their fields. Clones are handles to the same index.
///
/// It comes from [`Collection::index`](super::Collection::index). The index is stored with the records,
/// and every process keeps it up to date in each write's own transaction.
///
/// # Order
///
/// Records are ordered by the first field, then by the next, and last by their ids. A field's values
/// are in the same order on every backend:
///
/// 1. a missing field, `null`, `false`, `true`;
/// 2. numbers by their exact value, so `2` equals `2.0`;
/// 3. strings by code point;
/// 4. arrays and objects by their JSON text.
///
/// A string of any length is found by equality. Only its start counts for the order: 1,514 bytes in an
/// index of one field, 746 in one of two, and at least 170.
///
/// # Examples
///
/// ```
/// use serde_json::{Value, json};
///
/// let tasks = leasehold::Database::memory().collection::<Value>("tasks");
/// let by_tag = tasks.index("by_tag", ["/tags/*", "/status"]).wait()?;
/// tasks.insert("t1", &json!({ "status": "todo", "tags": ["bug", "parser"] })).wait()?;
/// tasks.insert("t2", &json!({ "status": "done", "tags": ["bug"] })).wait()?;
///
/// assert_eq!(by_tag.count("bug").wait()?, 2);
/// assert_eq!(by_tag.find(("bug", "todo")).wait()?.records[0].id, "t1");
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Index<T> {
    raw: RawCollection,
    definition: Arc<IndexDefinition>,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Index<T> {
    /// A handle to an index that somebody else has declared.
    pub(super) fn declared(raw: RawCollection, definition: IndexDefinition) -> Self {
        Self { raw, definition: Arc::new(definition), values: PhantomData }
    }

    /// The index's name.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The request that declares the index, unless this process knows that it has been built.
    pub(crate) fn undeclared(&self) -> Option<DeclareIndex<T>> {
        let settings = self.raw.store.settings.get(&self.raw.name);
        settings.built_index(&self.definition).is_none().then(|| DeclareIndex {
            raw: self.raw.clone(),
            definition: Ok(IndexDefinition::clone(&self.definition)),
            options: Options::default(),
            values: PhantomData,
        })
    }

    pub(super) fn selection(&self) -> Selection {
        Selection::by_index(self.raw.clone(), Arc::clone(&self.definition))
    }
}

impl<T: DeserializeOwned + 'static> Index<T> {
    /// Finds the records whose first field has this value, or whose leading fields have the values in
    /// this tuple.
    ///
    /// `None` finds a field that is `null`, and not one that is missing. An array counts as a tuple, so pass
    /// a value that may be one as `(value,)`.
    pub fn find(&self, values: impl Serialize) -> Find<T> {
        Find::new(self.raw.clock(), self.selection().equal_to(&values))
    }

    /// Finds every record, in the index's order. Add a [`range`](Find::range) on the first field.
    pub fn all(&self) -> Find<T> {
        Find::new(self.raw.clock(), Ok(self.selection()))
    }

    /// Counts what [`find`](Self::find) would give, without reading the records.
    pub fn count(&self, values: impl Serialize) -> Request<u64> {
        self.find(values).count()
    }
}

impl<T> Collection<T> {
    /// A handle to one of the crate's own indexes, which may still be [undeclared](Index::undeclared).
    pub(crate) fn own_index(&self, name: &str, pointers: &[&str]) -> Index<T> {
        let definition =
            IndexDefinition::new(name, pointers).expect("the crate's pointers are sound");
        Index { raw: self.raw.clone(), definition: Arc::new(definition), values: PhantomData }
    }
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self {
            raw: self.raw.clone(),
            definition: Arc::clone(&self.definition),
            values: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Index<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// A request to declare an [`Index`], and to build it if it is new.
///
/// Others go on writing while it is built. An index that has the same name and another definition
/// serves until this one is ready, and is then dropped.
///
/// # Errors
///
/// - `invalid_input` for a pointer that is not one, and for a `*` in more than one of them.
/// - `limit_exceeded` past 8 fields, 64 indexes in a collection, or 10,000 entries for one record.
/// - `already_exists` if it is to be unique and two records have the same fields. It names both.
///
/// After each of these the collection's indexes are as they were.
///
/// # Cancel safety
///
/// A build that is dropped, times out or is killed goes on from where it was when any process declares
/// the index again.
///
/// # Examples
///
/// ```
/// use leasehold::{Code, Database};
/// use serde_json::{Value, json};
///
/// let users = Database::memory().collection::<Value>("users");
/// users.index("by_email", ["/email"]).unique().wait()?;
/// users.insert("ada", &json!({ "email": "ada@example.com" })).wait()?;
///
/// let twin = users.insert("eve", &json!({ "email": "ada@example.com" })).wait();
/// assert_eq!(twin.unwrap_err().code(), Code::AlreadyExists);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct DeclareIndex<T> {
    raw: RawCollection,
    definition: Result<IndexDefinition>,
    options: Options,
    values: PhantomData<fn(T) -> T>,
}

request!(impl[T] DeclareIndex<T> where [T: 'static] => 'static, Index<T>);

impl<T: 'static> DeclareIndex<T> {
    pub(super) fn new(
        raw: RawCollection,
        name: &str,
        pointers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        let definition = LABEL_BYTES
            .check_given("an index's name", name)
            .and_then(|()| IndexDefinition::new(name, pointers));
        Self { raw, definition, options: Options::default(), values: PhantomData }
    }

    /// Refuses any write that would leave two records with the same fields, with `already_exists`.
    ///
    /// A record in which one of the fields is missing or `null` is the same as no other.
    pub fn unique(mut self) -> Self {
        self.definition.iter_mut().for_each(|definition| definition.is_unique = true);
        self
    }

    fn start(self) -> RequestFuture<'static, Index<T>> {
        let Self { raw, definition, options, .. } = self;
        let mut deadline = options.start(raw.clock());
        RequestFuture::new(async move {
            let definition = Arc::new(definition?);
            build::declare(&raw, &definition, &mut deadline).await?;
            Ok(Index { raw, definition, values: PhantomData })
        })
    }
}
