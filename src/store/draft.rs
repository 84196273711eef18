//! A working copy of a collection, and the record of what its commits have stored.
//!
//! A commit sends each record that differs from its base, which is the record as it was checked out
//! or as the last commit sent it. So the bases have to follow what the database has really stored.
//! From the start of a commit until it is known whether it was applied, the draft is *unsettled*, and
//! accepts only a repeat of that same commit, which the database cannot apply twice. It is settled
//! again when one attempt succeeds, or when every attempt has failed for certain. An attempt that is
//! dropped, or ends in `outcome_unknown`, never counts as failed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::idempotency::WriteOutcome;
use super::plans::{Base, Proposal};
use super::raw::RawCollection;
use super::record::Record;
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::Version;
use crate::rt::sync::Mutex;
use crate::secret::Secret;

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
    raw: RawCollection,
    version: Version,
    values: BTreeMap<String, T>,
    bases: Bases,
}

/// What each record that may have been changed is a change from.
struct Bases {
    /// The version of each record that was checked out, in the order of the ids.
    read_at: Vec<(Box<str>, Version)>,
    /// Encoded just before the first change, so that a commit costs what was touched.
    touched: BTreeMap<String, Option<Result<String>>>,
    /// These take the place of the above.
    committed: CommitHistory,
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
        let place = self.read_at.binary_search_by_key(&id, |(id, _)| id).ok();
        Ok(place.map(|place| self.read_at[place].1).zip(text.cloned()))
    }
}

impl<T: Serialize + DeserializeOwned> Draft<T> {
    pub(super) fn new(
        raw: RawCollection,
        version: Version,
        records: impl Iterator<Item = Result<Record<T>>>,
    ) -> Result<Self> {
        let (mut values, mut read_at) = (BTreeMap::new(), Vec::new());
        for record in records {
            let Record { id, version, value } = record?;
            read_at.push((id.as_str().into(), version));
            values.insert(id, value);
        }
        let bases =
            Bases { read_at, touched: BTreeMap::new(), committed: CommitHistory::default() };
        Ok(Self { raw, version, values, bases })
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

    /// What has changed, to be committed to `raw`.
    pub(super) fn commit_to(&self, raw: &RawCollection) -> Result<DraftCommit> {
        self.bases.committed.prepare(|| self.proposals(raw))
    }

    fn proposals(&self, raw: &RawCollection) -> Result<Vec<Proposal>> {
        if !Arc::ptr_eq(&self.raw.store, &raw.store) || self.raw.name != raw.name {
            return Err(Error::new(Code::InvalidInput, "the draft is of another collection"));
        }
        let mut proposals = Vec::new();
        for (id, touched) in &self.bases.touched {
            let base = self.bases.base(id, touched.as_ref())?;
            let mine =
                self.values.get(id).map(|value| json::encode(value, RECORD_BYTES)).transpose()?;
            if base.as_ref().map(|(_, text)| text) != mine.as_ref() {
                proposals.push(Proposal { address: raw.address(id)?, base, mine });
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

/// What a draft's commits have stored. A commit's future shares it with the draft.
#[derive(Clone, Default)]
struct CommitHistory(Arc<Mutex<CommitState>>);

#[derive(Default)]
struct CommitState {
    bases: BTreeMap<Arc<str>, Base>,
    /// How often `bases` has changed.
    generation: u64,
    /// The retry key of the last commit that succeeded.
    last_key: Option<Secret>,
    /// A commit that may have been applied, and how many of its attempts have not failed.
    unsettled: Option<(CommitIdentity, usize)>,
}

/// Equal for two attempts that the database would take for one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CommitIdentity {
    key: Option<Secret>,
    contents: Secret,
}

/// One commit of a draft.
pub(super) struct DraftCommit {
    commits: CommitHistory,
    generation: u64,
    pub(super) proposals: Vec<Proposal>,
}

/// An attempt at a commit that is under way. Dropping it leaves the draft unsettled.
pub(super) struct CommitAttempt(CommitIdentity);

impl CommitHistory {
    /// The base of a record that has been committed.
    fn base(&self, id: &str) -> Option<Base> {
        self.0.lock().bases.get(id).cloned()
    }

    fn prepare(&self, propose: impl FnOnce() -> Result<Vec<Proposal>>) -> Result<DraftCommit> {
        let generation = self.0.lock().generation;
        Ok(DraftCommit { commits: self.clone(), generation, proposals: propose()? })
    }
}

impl DraftCommit {
    /// Refuses to start unless the proposals follow from all that earlier commits have stored.
    pub(super) fn start(&self, key: Option<Secret>) -> Result<CommitAttempt> {
        let contents = self.proposals.iter().flat_map(|Proposal { address, mine, .. }| {
            [&*address.id, mine.as_deref().unwrap_or_default()]
        });
        // Without a key there is no other attempt to tell it from.
        let identity =
            CommitIdentity { key, contents: Secret::digest(contents.filter(|_| key.is_some())) };
        let mut state = self.commits.0.lock();
        let (unsettled, attempts) = state.unsettled.unwrap_or((identity, 0));
        let is_repeat = key.is_some() && unsettled == identity;
        let why = if state.unsettled.is_some() && !is_repeat {
            "it is not known what an earlier commit of this draft has stored"
        } else if state.generation != self.generation {
            "another commit of this draft has finished since this one was made"
        } else if key.is_some() && key == state.last_key && !self.proposals.is_empty() {
            "the retry key has been used for this draft's earlier changes"
        } else {
            state.unsettled = Some((identity, attempts + 1));
            return Ok(CommitAttempt(identity));
        };
        Err(Error::new(Code::InvalidInput, why)
            .with_next_step("Check the collection out again, and redo what it lacks."))
    }

    /// `found` has the version of each record that the commit merged into, if it got that far.
    pub(super) fn finish(
        self,
        attempt: CommitAttempt,
        found: &[Version],
        outcome: &Result<WriteOutcome>,
    ) {
        let mut state = self.commits.0.lock();
        let stored = match outcome {
            // An attempt that this one raced has settled it.
            _ if state.generation != self.generation => return,
            Ok(stored) if self.proposals.is_empty() || stored.value == attempt.digest() => stored,
            Err(error) if error.code() != Code::OutcomeUnknown => {
                let others = state.unsettled.filter(|&(_, attempts)| attempts > 1);
                return state.unsettled =
                    others.map(|(identity, attempts)| (identity, attempts - 1));
            }
            // That includes the outcome of another draft's commit with the same key.
            _ => return,
        };
        let committed = self.proposals.into_iter().zip(&stored.versions).enumerate();
        state.bases.extend(committed.map(|(at, (Proposal { address, base, mine }, &version))| {
            // The draft has not seen what it was merged with, so it is still no later than that.
            let behind =
                base.map(|(read_at, _)| read_at).filter(|read| found.get(at) != Some(read));
            (address.id, mine.map(|mine| (behind.unwrap_or(version), mine)))
        }));
        state.generation += 1;
        (state.unsettled, state.last_key) = (None, attempt.0.key);
    }
}

impl CommitAttempt {
    /// Goes into the stored outcome, and tells a repeat of this commit from another use of its key.
    pub(super) fn digest(&self) -> Option<String> {
        self.0.key.map(|_| self.0.contents.expose())
    }
}
