//! A working copy of a collection.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::commits::{Commit, Commits};
use super::plans::{Base, Proposal};
use super::record::Page;
use super::shelf::Shelf;
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::Version;

/// A working copy of a collection, from [`checkout`](super::Collection::checkout).
///
/// Edit it like a map, for as long as you like: it holds no lock. Then
/// [`commit`](super::Collection::commit) merges what you changed with what others have.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// counts.insert("old", &1).wait()?;
///
/// let (mut mine, mut theirs) = (counts.checkout().wait()?, counts.checkout().wait()?);
/// mine.insert("new", 2);
/// theirs.remove("old");
/// counts.commit(&theirs).wait()?;
/// counts.commit(&mine).wait()?;
///
/// assert_eq!(counts.checkout().wait()?.iter().collect::<Vec<_>>(), [("new", &2)]);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Draft<T> {
    shelf: Shelf,
    version: Version,
    values: BTreeMap<String, T>,
    bases: Bases,
}

/// What each record that may have been changed is a change from.
struct Bases {
    read_at: BTreeMap<String, Version>,
    /// Encoded just before the first change, so that a commit costs what was touched.
    touched: BTreeMap<String, Option<Result<String>>>,
    /// These take the place of the above.
    committed: Commits,
}

impl Bases {
    fn touch<T: Serialize>(&mut self, id: &str, value: Option<&T>) {
        if !self.touched.contains_key(id) {
            self.touched
                .insert(id.to_owned(), value.map(|value| json::serialize(value, RECORD_BYTES)));
        }
    }

    fn base(&self, id: &str, touched: Option<&Result<String>>) -> Result<Base> {
        if let Some(base) = self.committed.base(id) {
            return Ok(base);
        }
        let text = touched.map(|text| text.as_ref().map_err(Error::duplicate)).transpose()?;
        Ok(self.read_at.get(id).copied().zip(text.cloned()))
    }
}

impl<T: Serialize + DeserializeOwned> Draft<T> {
    pub(super) fn new(shelf: Shelf, page: Page<T>) -> Self {
        let read_at =
            page.records.iter().map(|record| (record.id.clone(), record.version)).collect();
        let values = page.records.into_iter().map(|record| (record.id, record.value)).collect();
        Self {
            shelf,
            version: page.version,
            values,
            bases: Bases { read_at, touched: BTreeMap::new(), committed: Commits::default() },
        }
    }

    /// The collection's version when it was checked out: a cursor for the changes since.
    pub fn version(&self) -> Version {
        self.version
    }

    /// How many records it has.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The value under an id.
    pub fn get(&self, id: impl AsRef<str>) -> Option<&T> {
        self.values.get(id.as_ref())
    }

    /// The value under an id, to be changed.
    pub fn get_mut(&mut self, id: impl AsRef<str>) -> Option<&mut T> {
        let value = self.values.get_mut(id.as_ref())?;
        self.bases.touch(id.as_ref(), Some(value));
        Some(value)
    }

    /// Sets the value under an id, and gives back the one that was there.
    pub fn insert(&mut self, id: impl Into<String>, value: T) -> Option<T> {
        let id = id.into();
        self.bases.touch(&id, self.values.get(&id));
        self.values.insert(id, value)
    }

    /// Removes the value under an id, and gives it back.
    pub fn remove(&mut self, id: impl AsRef<str>) -> Option<T> {
        let value = self.values.remove(id.as_ref())?;
        self.bases.touch(id.as_ref(), Some(&value));
        Some(value)
    }

    /// The ids and values, in the byte order of the ids.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.values.iter().map(|(id, value)| (id.as_str(), value))
    }

    /// The ids and values, to be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut T)> {
        self.values.iter_mut().map(|(id, value)| {
            self.bases.touch(id, Some(value));
            (id.as_str(), value)
        })
    }

    /// What has changed, to be committed to `shelf`.
    pub(super) fn commit_to(&self, shelf: &Shelf) -> Result<Commit> {
        self.bases.committed.prepare(|| self.proposals(shelf))
    }

    fn proposals(&self, shelf: &Shelf) -> Result<Vec<Proposal>> {
        if !Arc::ptr_eq(&self.shelf.store, &shelf.store) || self.shelf.name != shelf.name {
            return Err(Error::new(Code::InvalidInput, "the draft is of another collection"));
        }
        let mut proposals = Vec::new();
        for (id, touched) in &self.bases.touched {
            let base = self.bases.base(id, touched.as_ref())?;
            let mine =
                self.values.get(id).map(|value| json::encode(value, RECORD_BYTES)).transpose()?;
            if base.as_ref().map(|(_, text)| text) != mine.as_ref() {
                proposals.push(Proposal { address: shelf.address(id)?, base, mine });
            }
        }
        Ok(proposals)
    }
}

impl<T: fmt::Debug> fmt::Debug for Draft<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(&self.values).finish()
    }
}
