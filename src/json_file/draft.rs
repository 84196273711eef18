//! A working copy, and what committing one gives.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::document::{State, Text};
use super::location::Location;
use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::json;
use crate::report::Conflict;

/// A working copy of a document. It derefs to `T`, and remembers what it was at its checkout.
///
/// It holds no lock, and dropping it changes nothing.
///
/// # Examples
///
/// ```
/// use leasehold::json_file::{Draft, JsonFile};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let doc = JsonFile::<Vec<u32>>::open(folder.path().join("list.json"));
/// let mut draft = doc.checkout().wait()?;
/// draft.push(7);
/// assert_eq!(Draft::into_inner(draft), [7]);
/// assert!(doc.read().wait()?.is_empty());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct Draft<T> {
    value: T,
    pub(super) base: Arc<Base>,
}

/// Where a draft came from.
pub(super) struct Base {
    pub(super) location: Arc<Location>,
    pub(super) state: State,
    /// The document as `T` saw it.
    pub(super) seen: String,
}

/// The result of a [`commit`](super::JsonFile::commit).
///
/// # Examples
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let doc = leasehold::JsonFile::<Vec<u32>>::open(folder.path().join("list.json"));
/// let mut draft = doc.checkout().wait()?;
/// for number in [1, 2] {
///     draft.push(number);
///     draft = doc.commit(&draft).wait()?.draft;
/// }
/// assert_eq!(*draft, [1, 2]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Committed<T> {
    /// A new working copy of the merged document.
    pub draft: Draft<T>,
    /// The conflicts that a preferred side settled.
    pub overridden: Vec<Conflict>,
}

impl<T> Draft<T> {
    /// Takes the value out.
    pub fn into_inner(draft: Self) -> T {
        draft.value
    }

    pub(super) fn of(text: Option<Text>, location: &Arc<Location>) -> Result<Self>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        let (value, state) = (Text::value(text.as_ref(), location)?, Text::state(text.as_ref()));
        drop(text);
        let seen = json::serialize(&value, json::for_views(FILE_BYTES))?;
        Ok(Self { value, base: Arc::new(Base { location: Arc::clone(location), state, seen }) })
    }

    /// The value as it is now, for merging.
    pub(super) fn edited(draft: &Self) -> Result<String>
    where
        T: Serialize,
    {
        json::serialize(&draft.value, json::for_views(FILE_BYTES))
    }
}

impl<T> Deref for Draft<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Draft<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Draft<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Draft").field(&self.value).finish()
    }
}
