//! What the store's calls return.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Quoted, Result};
use crate::json;
use crate::report::{Conflict, Version};

/// A value as it was at one version.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let record = counts.insert("a", &1).wait()?;
/// assert_eq!((record.id.as_str(), record.value), ("a", 1));
/// assert_eq!(counts.get("a").wait()?, Some(record));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A value as it was at one version."))]
#[non_exhaustive]
pub struct Record<T> {
    /// Its id within its collection.
    pub id: String,
    /// The version of its last change.
    pub version: Version,
    /// Its value.
    pub value: T,
}

impl<T> Record<T> {
    /// Puts together a record that was taken apart, to be the base of a merge.
    pub fn new(id: impl Into<String>, version: Version, value: T) -> Self {
        Self { id: id.into(), version, value }
    }
}

impl<T: DeserializeOwned> Record<T> {
    pub(super) fn decode(id: impl Into<String>, version: Version, text: &str) -> Result<Self> {
        let id = id.into();
        let value = json::decode_as(text, format_args!("the record {}", Quoted(&id)))?;
        Ok(Self { id, version, value })
    }
}

/// One page of a listing.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// counts.insert("a", &1).wait()?;
/// let page = counts.list().wait()?;
/// assert_eq!((page.records.len(), page.next), (1, None));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "One page of a listing."))]
#[non_exhaustive]
pub struct Page<T> {
    /// The records, in order.
    pub records: Vec<Record<T>>,
    /// What to start after for the next page. Absent on the last one.
    pub next: Option<String>,
    /// The collection's version when the page was read: a cursor for the changes since.
    pub version: Version,
    /// The records that were skipped because they could not be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub misfits: Vec<Misfit>,
}

/// A record that a listing has skipped, since it does not fit the type or has a newer schema.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// db.collection::<String>("counts").insert("a", &"many".into()).wait()?;
///
/// let page = db.collection::<u32>("counts").list().skip_misfits().wait()?;
/// assert_eq!((page.records.len(), page.misfits[0].id.as_str()), (0, "a"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A record that could not be read."))]
#[non_exhaustive]
pub struct Misfit {
    /// Its id.
    pub id: String,
    /// What is wrong with it, and in which field.
    pub reason: String,
}

/// What a write gives, and whether it was this call that made it.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let outcome = counts.put("a", &1).retry_key("call-7").with_outcome().wait()?;
/// assert_eq!((outcome.value.value, outcome.is_repeat), (1, false));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the write would give by itself.
    pub value: T,
    /// Whether an earlier call with the same retry key made the write, and this one changed nothing.
    pub is_repeat: bool,
}

/// What a [`Watch`](super::Watch) tells its reader.
///
/// # Examples
///
/// ```
/// use std::collections::HashMap;
/// use leasehold::store::Event;
///
/// fn apply(copy: &mut HashMap<String, u32>, event: Event<u32>) {
///     match event {
///         Event::Saved(record) => drop(copy.insert(record.id, record.value)),
///         Event::Deleted { id, .. } => drop(copy.remove(&id)),
///         Event::Reset => copy.clear(),
///         _ => {}
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "What has happened in a collection."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event<T> {
    /// A record was created or changed, and is now this.
    Saved(Record<T>),
    /// A record was deleted, or has expired.
    #[non_exhaustive]
    Deleted {
        /// The id that it had.
        id: String,
        /// The version of the deletion.
        version: Version,
    },
    /// The reader has fallen behind the history that is kept, and should forget what it has. All the
    /// present records follow, and then the changes again.
    Reset,
}

/// What has happened in a collection since a cursor.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let cursor = counts.list().wait()?.version;
/// counts.insert("a", &1).wait()?;
///
/// let news = counts.changes(cursor).wait()?;
/// assert_eq!(news.changes.len(), 1);
/// assert!(counts.changes(news.cursor).wait()?.changes.is_empty());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What has happened in a collection since a cursor.")
)]
#[non_exhaustive]
pub struct Changes<T> {
    /// The latest change of each record that has changed, oldest first.
    pub changes: Vec<Change<T>>,
    /// The cursor for the next call.
    pub cursor: Version,
    /// Whether there are more changes than fitted.
    pub more: bool,
}

/// The latest change of one record.
///
/// # Examples
///
/// ```
/// use leasehold::store::Change;
///
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let cursor = counts.insert("a", &1).wait()?.version;
/// counts.delete("a").wait()?;
/// let news = counts.changes(cursor).wait()?;
/// assert!(matches!(&news.changes[0], Change::Deleted { id, .. } if id == "a"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The latest change of one record."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change<T> {
    /// It was created or changed, and is now this.
    Saved(Record<T>),
    /// It was deleted.
    #[non_exhaustive]
    Deleted {
        /// The id that it had.
        id: String,
        /// The version of the deletion.
        version: Version,
    },
}

/// The outcome of a merge.
///
/// # Examples
///
/// ```
/// let lists = leasehold::Database::memory().collection::<Vec<u32>>("lists");
/// let base = lists.insert("a", &vec![1]).wait()?;
/// lists.merge(&base, &vec![1, 2]).wait()?;
/// assert_eq!(lists.merge(&base, &vec![1, 3]).wait()?.record.value, [1, 2, 3]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The outcome of a merge."))]
#[non_exhaustive]
pub struct Merged<T> {
    /// The record as it now is, with both sides' changes.
    pub record: Record<T>,
    /// The conflicts that were settled for the preferred side.
    pub overridden: Vec<Conflict>,
}

/// The outcome of committing a working copy.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let mut draft = counts.checkout().wait()?;
/// draft.insert("a", 1);
/// counts.insert("a", &2).wait()?;
///
/// let committed = counts.commit(&draft).on_conflict(leasehold::OnConflict::PreferMine).wait()?;
/// assert_eq!(committed.overridden[0].current, Some(2.into()));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "The outcome of committing a working copy.")
)]
#[non_exhaustive]
pub struct Committed {
    /// The conflicts that were settled for the preferred side.
    pub overridden: Vec<Conflict>,
}
