//! What the store's calls return.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Quoted, Result};
use crate::json;
use crate::report::{Conflict, Version};

/// A value as it was at one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Merged<T> {
    /// The record as it now is, with both sides' changes.
    pub record: Record<T>,
    /// The conflicts that were settled for the preferred side.
    pub overridden: Vec<Conflict>,
}

/// The outcome of committing a working copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Committed {
    /// The conflicts that were settled for the preferred side.
    pub overridden: Vec<Conflict>,
}
