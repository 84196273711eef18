//! What a collection asks of every writer: its indexes and its guard.
//!
//! The settings are JSON in the collection's head, which a database only stores and compares. Each
//! process keeps the settings that it saw last. A writer works out index entries and guards from those,
//! and sends their JSON along. If the collection has other settings by then, the write is refused, and
//! the writer reads them and sends it again. So no process commits a write that an index or a guard
//! misses, whether or not it has declared them itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::index::entry::{IndexDefinition, IndexEntry, IndexId};
use super::view::Span;
use crate::bounds::INDEXES;
use crate::error::{Error, Result};
use crate::json::{self, Json};
use crate::key::Key;
use crate::rt::sync::HashMap;
use crate::rt::sync::os::Mutex;

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CollectionSettings {
    /// The key below which each record has one of its own.
    pub(super) guard: Option<Key>,
    /// Whether the end of each id, after its last slash, names a group of reservations that is to be
    /// released when the record expires.
    pub(super) releases_groups: bool,
    pub(super) indexes: Vec<StoredIndex>,
    /// How often an index has been added or removed.
    pub(super) generation: u64,
    /// The last generation that the entries of all records are known to have reached.
    pub(super) built: u64,
    /// The text that this was read from.
    #[serde(skip)]
    pub(super) json: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredIndex {
    pub(super) id: IndexId,
    /// The generation that added it.
    pub(super) since: u64,
    pub(super) definition: IndexDefinition,
}

impl CollectionSettings {
    /// The index with this definition, whether or not it has been built.
    pub(super) fn index(&self, definition: &IndexDefinition) -> Option<&StoredIndex> {
        self.indexes.iter().find(|index| index.definition == *definition)
    }

    /// The index with this definition, if every record has its entries in it.
    pub(super) fn built_index(&self, definition: &IndexDefinition) -> Option<IndexId> {
        self.index(definition).filter(|index| index.since <= self.built).map(|index| index.id)
    }

    /// Whether writers keep this span up to date, as they do until its index is dropped.
    pub(super) fn maintains(&self, span: &Span) -> bool {
        !span.is_of_entries || self.indexes.iter().any(|it| Some(it.id) == IndexId::of(&span.from))
    }

    /// A record's entries in all the indexes, in order and each once.
    pub(super) fn entries(&self, id: &str, value: &str) -> Result<Vec<IndexEntry>> {
        let mut entries = Vec::new();
        for index in &self.indexes {
            index.definition.add_entries(index.id, id, Json::trusted(value), &mut entries)?;
        }
        entries.sort_unstable_by(|a, b| a.bytes.cmp(&b.bytes));
        entries.dedup_by(|a, b| a.bytes == b.bytes);
        Ok(entries)
    }

    /// Adds an index that is yet to be built. One with the same name serves until then.
    pub(super) fn add_index(&mut self, definition: &IndexDefinition) -> Result<()> {
        if self.index(definition).is_none() {
            let built = self.built;
            self.remove_indexes(|old| old.definition.name == definition.name && old.since > built);
            let others = self.indexes.iter().filter(|it| it.definition.name != definition.name);
            INDEXES.check("a collection", others.count() + 1)?;
            self.generation += 1;
            let (id, since) = (IndexId::random()?, self.generation);
            self.indexes.push(StoredIndex { id, since, definition: definition.clone() });
        }
        Ok(())
    }

    pub(super) fn remove_indexes(&mut self, is_unwanted: impl Fn(&StoredIndex) -> bool) {
        let before = self.indexes.len();
        self.indexes.retain(|index| !is_unwanted(index));
        self.generation += u64::from(self.indexes.len() < before);
    }

    /// Notes that all records have reached `generation`, and removes the indexes that this replaces.
    pub(super) fn finish_build(&mut self, generation: u64) {
        self.built = self.built.max(generation);
        let built: Vec<_> =
            self.indexes.iter().filter(|it| it.since <= self.built).cloned().collect();
        self.remove_indexes(|old| {
            built
                .iter()
                .any(|new| new.definition.name == old.definition.name && new.since > old.since)
        });
    }

    pub(super) fn to_json(&self) -> Result<Arc<str>> {
        serde_json::to_string(self).map(Arc::from).map_err(Error::other)
    }
}

/// The settings that this process saw last, of each collection that has any.
#[derive(Default)]
pub(super) struct KnownSettings {
    /// Any state of this is safe, since a write is checked against the database. So loom need not see
    /// its lock.
    by_collection: Mutex<HashMap<Arc<str>, Arc<CollectionSettings>>>,
    none: Arc<CollectionSettings>,
}

impl KnownSettings {
    pub(super) fn get(&self, collection: &str) -> Arc<CollectionSettings> {
        Arc::clone(self.by_collection.lock().get(collection).unwrap_or(&self.none))
    }

    /// Takes in the settings that a collection has been seen to have, and gives them.
    pub(super) fn learn(
        &self,
        collection: &Arc<str>,
        json: &Arc<str>,
    ) -> Result<Arc<CollectionSettings>> {
        let known = self.get(collection);
        if known.json == *json {
            return Ok(known);
        }
        if json.is_empty() {
            self.by_collection.lock().remove(collection);
            return Ok(Arc::clone(&self.none));
        }
        let read = json::decode(json, "a collection's settings")?;
        let settings = Arc::new(CollectionSettings { json: Arc::clone(json), ..read });
        self.by_collection.lock().insert(Arc::clone(collection), Arc::clone(&settings));
        Ok(settings)
    }
}
