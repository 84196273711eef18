//! A working copy, and what its next commit is a change from.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::change::Change;
use super::location::{Location, Target};
use super::text::{State, Text};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Result};
use crate::fs::atomic::FileLock;
use crate::json;
use crate::json::merge::OnConflict;
use crate::report::Conflict;
use crate::rt::sync::os::Mutex;

/// A working copy of a document. It derefs to `T`, and remembers what it was at its checkout
/// or its last [commit](super::JsonFile::commit).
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
pub struct Draft<T> {
    value: T,
    history: Arc<History>,
}

/// What a draft shares with its commits, which may outlive it.
struct History {
    location: Arc<Location>,
    proposals: AtomicU64,
    /// Read and replaced only under the file's lock.
    base: Mutex<Arc<Stage>>,
}

/// The draft at one time, as `T` writes it.
struct Stage {
    /// Zero at the checkout, and one more for each proposal.
    number: u64,
    read_at: Option<State>,
    json: String,
}

/// A draft as it was when it was given to a commit.
pub(super) struct Proposal {
    history: Arc<History>,
    mine: Stage,
}

impl<T> Draft<T> {
    /// Takes the value out.
    pub fn into_inner(draft: Self) -> T {
        draft.value
    }
}

impl<T: Serialize + DeserializeOwned + Default> Draft<T> {
    pub(super) fn of(bytes: Option<Vec<u8>>, location: &Arc<Location>) -> Result<Self> {
        let read_at = Some(State::of(bytes.as_deref()));
        let value = Text::value(Text::decode(bytes, location)?.as_ref(), location)?;
        let json = json::serialize(&value, json::for_views(FILE_BYTES))?;
        let base = Mutex::new(Arc::new(Stage { number: 0, read_at, json }));
        let history = History { location: Arc::clone(location), proposals: 0.into(), base };
        Ok(Self { value, history: Arc::new(history) })
    }
}

impl Proposal {
    pub(super) fn new<T: Serialize>(draft: &Draft<T>, location: &Location) -> Result<Self> {
        let history = Arc::clone(&draft.history);
        if history.location.path() != location.path() {
            return Err(location.invalid("is not the path that this draft was checked out from"));
        }
        let number = history.proposals.fetch_add(1, Ordering::Relaxed) + 1;
        let bound = json::for_edit_of(&history.base.lock().json, FILE_BYTES);
        let json = json::serialize(&draft.value, bound)?;
        Ok(Self { history, mine: Stage { number, read_at: None, json } })
    }

    /// Merges what the draft's earlier commits have not, and gives what was overridden.
    pub(super) fn save<T: Serialize + DeserializeOwned + Default>(
        self,
        target: &Target,
        lock: &FileLock,
        on_conflict: OnConflict,
    ) -> Result<Vec<Conflict>> {
        let Self { history, mine } = self;
        let base = Arc::clone(&history.base.lock());
        // A later proposal has overtaken this one, and held all that it holds.
        if base.number > mine.number {
            return Ok(Vec::new());
        }
        let change =
            Change { read_at: base.read_at, base: &base.json, mine: &mine.json, on_conflict };
        let outcome = change.save::<T>(&history.location, target, lock);
        // Here, `outcome_unknown` means that the rename was made.
        if outcome.as_ref().err().is_none_or(|error| error.code() == Code::OutcomeUnknown) {
            *history.base.lock() = Arc::new(mine);
        }
        outcome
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
