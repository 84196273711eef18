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
        let value = json::decode(text, format_args!("the record {}", Quoted(&id)))?;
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
    /// The records, in the byte order of their ids.
    pub records: Vec<Record<T>>,
    /// What to list after for the next page. Absent on the last one.
    pub next: Option<String>,
    /// The collection's version when the page was read: a cursor for the changes since.
    pub version: Version,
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
