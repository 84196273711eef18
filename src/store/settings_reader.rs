//! A collection's settings, for the code that lists, restores or checks a whole database.

use serde::{Deserialize, Serialize};

use super::index::entry::{IndexDefinition, IndexId};
use super::settings::{CollectionSettings, StoredIndex};
use crate::bounds::INDEXES;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{self, Json};

/// One of a collection's indexes, as it was declared.
///
/// Declaring it again with the same name, pointers and uniqueness gives a handle to it. If it is built,
/// that works on a database which is open read-only too.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// db.collection::<serde_json::Value>("users").index("by_email", ["/email"]).unique().wait()?;
///
/// let index = db.collections().wait()?.remove(0).indexes.remove(0);
/// assert_eq!((&*index.name, &*index.pointers[0], index.unique), ("by_email", "/email", true));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "One of a collection's indexes."))]
#[non_exhaustive]
pub struct IndexInfo {
    /// Its name. While a new definition is being built, the old one has that name too.
    pub name: String,
    /// The JSON pointer of each of its fields.
    pub pointers: Vec<String>,
    /// Whether no two records may have the same fields.
    pub unique: bool,
    /// Whether it has all the records, and so can be queried.
    pub built: bool,
}

/// Settings that have been found sound, wherever their text came from.
pub(crate) struct SettingsReader(CollectionSettings);

impl SettingsReader {
    pub(crate) fn new(collection: &str, json: &str) -> Result<Self> {
        if json.is_empty() {
            return Ok(Self(CollectionSettings::default()));
        }
        let what = format!("the settings of {}", Quoted(collection));
        let this = Self(json::decode(json, &what)?);
        let could_be_declared =
            |it: &IndexInfo| IndexDefinition::new(&it.name, &it.pointers).is_ok();
        if this.0.indexes.len() > 2 * INDEXES.max || !this.indexes().iter().all(could_be_declared) {
            return Err(Error::new(Code::Corrupt, format!("{what} have an impossible index")));
        }
        Ok(this)
    }

    pub(crate) fn guard(&self) -> Option<String> {
        self.0.guard.as_ref().map(ToString::to_string)
    }

    pub(crate) fn indexes(&self) -> Vec<IndexInfo> {
        let describe = |index: &StoredIndex| IndexInfo {
            name: index.definition.name.to_string(),
            pointers: index.definition.pointers.iter().map(ToString::to_string).collect(),
            unique: index.definition.is_unique,
            built: index.since <= self.0.built,
        };
        self.0.indexes.iter().map(describe).collect()
    }

    /// The entries that a record is to have, in order and each once.
    ///
    /// It has none in an index for which it has too many. That is so only of a record which has expired,
    /// or at which the index's build is going to fail.
    pub(crate) fn entries(&self, id: &str, value: Json<'_>) -> Vec<std::sync::Arc<[u8]>> {
        let mut entries = Vec::new();
        for index in &self.0.indexes {
            let _ = index.definition.add_entries(index.id, id, value, &mut entries);
        }
        let mut entries: Vec<_> = entries.into_iter().map(|entry| entry.bytes).collect();
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    /// What the entries of each index start with.
    pub(crate) fn index_ids(&self) -> impl Iterator<Item = [u8; IndexId::BYTES]> {
        self.0.indexes.iter().map(|index| index.id.to_bytes())
    }

    /// The name of the index that `entry` is of, and whether that has been built.
    pub(crate) fn index_of(&self, entry: &[u8]) -> Option<(&str, bool)> {
        self.stored_index(entry).map(|it| (&*it.definition.name, it.since <= self.0.built))
    }

    /// Whether records may still have entries of an index that has been dropped.
    pub(crate) fn is_catching_up(&self) -> bool {
        self.0.built < self.0.generation
    }

    /// The start of `entry` that no other record's may share, if there is such a rule.
    pub(crate) fn unique_key<'a>(&self, entry: &'a [u8]) -> Option<&'a [u8]> {
        let index = self.stored_index(entry).filter(|index| index.since <= self.0.built)?;
        index.definition.unique_key(entry)
    }

    fn stored_index(&self, entry: &[u8]) -> Option<&StoredIndex> {
        self.0.indexes.iter().find(|index| Some(index.id) == IndexId::of(entry))
    }
}
