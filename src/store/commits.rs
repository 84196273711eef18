//! What a draft's commits have done, so that the next one proposes only what is new.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::intent::Receipt;
use super::plans::{Base, Proposal};
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::rt::sync::Mutex;
use crate::secret::Secret;

#[derive(Clone, Default)]
pub(super) struct Commits(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bases: BTreeMap<Arc<str>, Base>,
    /// How often `bases` has changed.
    generation: u64,
    /// The retry key of the last commit that succeeded.
    last_key: Option<Secret>,
    /// A commit of which it is not known what it has stored.
    unsettled: Option<Identity>,
}

/// Equal for two attempts that the database would take for one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    key: Option<Secret>,
    contents: Secret,
}

/// One commit of a draft.
pub(super) struct Commit {
    commits: Commits,
    generation: u64,
    pub(super) proposals: Vec<Proposal>,
}

/// A commit that has started. Dropping it leaves the draft unsettled.
pub(super) struct Started {
    identity: Identity,
    is_repeat: bool,
}

impl Commits {
    /// The base of a record that has been committed.
    pub(super) fn base(&self, id: &str) -> Option<Base> {
        self.0.lock().bases.get(id).cloned()
    }

    pub(super) fn prepare(
        &self,
        propose: impl FnOnce() -> Result<Vec<Proposal>>,
    ) -> Result<Commit> {
        let generation = self.0.lock().generation;
        Ok(Commit { commits: self.clone(), generation, proposals: propose()? })
    }
}

impl Commit {
    /// Refuses to start unless the proposals follow from all that earlier commits have stored.
    pub(super) fn start(&self, key: Option<Secret>) -> Result<Started> {
        let contents = self.proposals.iter().flat_map(|Proposal { address, mine, .. }| {
            [&*address.id, mine.as_deref().unwrap_or_default()]
        });
        // Without a key there is no other attempt to tell it from.
        let identity =
            Identity { key, contents: Secret::digest(contents.filter(|_| key.is_some())) };
        let mut state = self.commits.0.lock();
        let is_repeat = key.is_some() && state.unsettled == Some(identity);
        let why = if state.unsettled.is_some() && !is_repeat {
            "it is not known what an earlier commit of this draft has stored"
        } else if state.generation != self.generation {
            "another commit of this draft has finished since this one was made"
        } else if key.is_some() && key == state.last_key && !self.proposals.is_empty() {
            "the retry key has been used for this draft's earlier changes"
        } else {
            state.unsettled = Some(identity);
            return Ok(Started { identity, is_repeat });
        };
        Err(Error::new(Code::InvalidInput, why)
            .with_next_step("Check the collection out again, and redo what it lacks."))
    }

    /// `found` has the version of each record that the commit merged into, if it got that far.
    pub(super) fn finish(self, started: Started, found: &[Version], outcome: &Result<Receipt>) {
        let mut state = self.commits.0.lock();
        let receipt = match outcome {
            // An attempt that this one raced has settled it.
            _ if state.generation != self.generation => return,
            Ok(receipt) if self.proposals.is_empty() || receipt.value == started.mark() => receipt,
            Err(error) if error.code() != Code::OutcomeUnknown && !started.is_repeat => {
                return state.unsettled = None;
            }
            // That includes the outcome of another draft's commit with the same key.
            _ => return,
        };
        let committed = self.proposals.into_iter().zip(&receipt.versions).enumerate();
        state.bases.extend(committed.map(|(at, (Proposal { address, base, mine }, &version))| {
            // The draft has not seen what it was merged with, so it is still no later than that.
            let behind =
                base.map(|(read_at, _)| read_at).filter(|read| found.get(at) != Some(read));
            (address.id, mine.map(|mine| (behind.unwrap_or(version), mine)))
        }));
        state.generation += 1;
        (state.unsettled, state.last_key) = (None, started.identity.key);
    }
}

impl Started {
    /// Goes into the receipt, and tells a repeat of this commit from another use of its key.
    pub(super) fn mark(&self) -> Option<String> {
        self.identity.key.map(|_| self.identity.contents.expose())
    }
}
