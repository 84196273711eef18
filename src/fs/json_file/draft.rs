//! Working copies, and merging them into the file. An `update` is a working copy too.
//!
//! A draft has a *base*: the version of it that the file is known to include. A commit merges the
//! difference between the base and the draft into whatever the file holds by then.
//!
//! # Invariants
//!
//! - The base moves in the blocking task that saves the file, under the file's lock. So it is right
//!   even if the caller never hears how the commit went, and no edit is sent twice or left out.
//! - The base only moves forward. A commit that finds a later version there has nothing to send.

use std::fmt;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::storage::{ContentHash, DocumentPath, FILE, LockedFile};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::fs::atomic;
use crate::fs::json_text::JsonText;
use crate::json::merge::{self, OnConflict};
use crate::json::{self, Json};
use crate::report::Conflict;
use crate::rt::TimeLimit;
use crate::rt::sync::os::Mutex;

/// How often a commit merges, if an editor keeps saving the file while the commit is written.
const MAX_MERGES: usize = 5;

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
    state: Arc<DraftState>,
}

/// What a draft shares with its commits, which may outlive it.
struct DraftState {
    document: Arc<DocumentPath>,
    /// The number of the latest [`DraftVersion`].
    last_number: AtomicU64,
    base: Mutex<Arc<DraftVersion>>,
}

/// The draft at one time, as `T` writes it.
struct DraftVersion {
    /// Zero at the checkout, and one more for each call of `commit`.
    number: u64,
    /// The content of the file that this version was read from, if it is the checkout.
    read_at: Option<ContentHash>,
    json: String,
}

/// A draft as it was when it was given to a commit.
pub(super) struct PendingCommit {
    state: Arc<DraftState>,
    mine: DraftVersion,
}

impl<T> Draft<T> {
    /// Takes the value out.
    pub fn into_inner(draft: Self) -> T {
        draft.value
    }
}

impl<T: Serialize + DeserializeOwned + Default> Draft<T> {
    pub(super) fn decode(bytes: Option<Vec<u8>>, document: &Arc<DocumentPath>) -> Result<Self> {
        let read_at = Some(ContentHash::of(bytes.as_deref()));
        let value = document.value(document.text(bytes)?.as_ref())?;
        let json = json::serialize(&value, json::for_views(FILE_BYTES))?;
        let base = Mutex::new(Arc::new(DraftVersion { number: 0, read_at, json }));
        let state = DraftState { document: Arc::clone(document), last_number: 0.into(), base };
        Ok(Self { value, state: Arc::new(state) })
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

impl PendingCommit {
    pub(super) fn new<T: Serialize>(draft: &Draft<T>, document: &DocumentPath) -> Result<Self> {
        let state = Arc::clone(&draft.state);
        if state.document.path() != document.path() {
            return Err(document.invalid("is not the path that this draft was checked out from"));
        }
        let number = state.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let bound = json::for_edit_of(&state.base.lock().json, FILE_BYTES);
        let json = json::serialize(&draft.value, bound)?;
        Ok(Self { state, mine: DraftVersion { number, read_at: None, json } })
    }

    /// Saves what the draft's earlier commits have not, and gives the conflicts that it overrode.
    pub(super) fn save<T: Serialize + DeserializeOwned + Default>(
        self,
        file: &LockedFile,
        on_conflict: OnConflict,
        limit: &TimeLimit,
    ) -> Result<Vec<Conflict>> {
        let base = Arc::clone(&self.state.base.lock());
        if base.number > self.mine.number {
            return atomic::sync_change(&file.dir).map(|()| Vec::new());
        }
        let outcome = self.merge_and_write::<T>(&base, file, on_conflict, limit);
        // Here, `outcome_unknown` means that the file has the change and only the sync failed.
        if outcome.as_ref().err().is_none_or(|error| error.code() == Code::OutcomeUnknown) {
            *self.state.base.lock() = Arc::new(self.mine);
        }
        outcome
    }

    fn merge_and_write<T: Serialize + DeserializeOwned + Default>(
        &self,
        base: &DraftVersion,
        file: &LockedFile,
        on_conflict: OnConflict,
        limit: &TimeLimit,
    ) -> Result<Vec<Conflict>> {
        let document = &*self.state.document;
        // This may be the repeat of a commit whose sync failed.
        let unchanged = |overridden| atomic::sync_change(&file.dir).map(|()| overridden);
        if Json::trusted(&base.json).same(Json::trusted(&self.mine.json)) {
            return unchanged(Vec::new());
        }
        for _ in 0..MAX_MERGES {
            let bytes = file.bytes(limit)?;
            let hash = ContentHash::of(bytes.as_deref());
            let old = document.text(bytes)?;
            let (merged, overridden) = self.merge::<T>(base, old.as_ref(), hash, on_conflict)?;
            let Some(merged) = merged else { return unchanged(overridden) };
            let is_new = old.is_none();
            let old = old.unwrap_or_else(|| JsonText::of_new_file(document.syntax));
            let new = old.rewritten(Json::trusted(&merged), document)?;
            if is_new {
                file.sync_ancestors()?;
            } else if old.is(&new) {
                return unchanged(overridden);
            }
            let staged =
                atomic::stage(&file.dir, &file.name, |file| file.write_all(new.as_bytes()))?;
            drop((old, merged, new));

            // An editor takes no lock, and may have saved the file since it was read above.
            let confirm = || match ContentHash::of(file.bytes(limit)?.as_deref()) == hash {
                true => Ok(()),
                false => Err(keeps_changing(document)),
            };
            match staged.commit_if(&file.dir, limit, confirm) {
                Err(error) if error.code() == Code::Conflict => limit.check(FILE)?,
                outcome => return outcome.map(|()| overridden),
            }
        }
        Err(keeps_changing(document))
    }

    /// The compact text of the merged document, if there is one, and the conflicts that it overrides.
    fn merge<T: Serialize + DeserializeOwned + Default>(
        &self,
        base: &DraftVersion,
        old: Option<&JsonText>,
        old_hash: ContentHash,
        on_conflict: OnConflict,
    ) -> Result<(Option<String>, Vec<Conflict>)> {
        let (read_at, base, mine) = (base.read_at, &*base.json, &*self.mine.json);
        let document = &*self.state.document;
        let settings = merge::Settings { bound: FILE_BYTES, ids: document.ids.clone() };
        if read_at == Some(old_hash) {
            let stored = old.map_or(base, JsonText::json);
            return Ok((Some(merge::patch::<T>(stored, base, mine, settings)?), Vec::new()));
        }
        let default;
        let stored = match old {
            Some(old) => old.json(),
            None => {
                default = json::encode(&T::default(), FILE_BYTES)?;
                &default
            }
        };
        let outcome =
            merge::three_way::<T>(Some(base), Some(mine), Some(stored), on_conflict, settings)
                // If the file itself cannot be read as a `T`, that error names it.
                .map_err(|error| document.value::<T>(old).err().unwrap_or(error))?;
        if on_conflict == OnConflict::Fail && !outcome.conflicts.is_empty() {
            return Err(merge::conflict_error_by(outcome.conflicts, &document.ids));
        }
        Ok((outcome.text, outcome.conflicts))
    }
}

fn keeps_changing(document: &DocumentPath) -> Error {
    let message = format!("a program that does not take the lock keeps saving {document}");
    Error::new(Code::Conflict, message)
}
