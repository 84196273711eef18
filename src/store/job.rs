//! A write on its way from its caller into a backend's transaction, and back.

use super::intent::{Intent, Verdict};
use super::view::Transaction;
use crate::error::{Code, Error, Result};
use crate::rt::Slot;
use crate::rt::sync::Wakes;

/// All that a write can read or change, for a backend that locks and fetches it beforehand.
#[cfg(feature = "postgres")]
#[derive(Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) collections: std::collections::BTreeSet<std::sync::Arc<str>>,
    /// A write looks at whether these have values, but never at the values.
    pub(crate) addresses: Vec<super::view::Address>,
    /// Writes that share a retry key share their collections too.
    pub(crate) receipts: Vec<crate::secret::Secret>,
    pub(crate) is_fenced: bool,
}

pub(crate) struct WriteJob {
    intent: Option<Intent>,
    verdict: Option<Result<Verdict>>,
    slot: Slot<Verdict>,
}

impl WriteJob {
    pub(super) fn new(intent: Intent, slot: Slot<Verdict>) -> Self {
        Self { intent: Some(intent), verdict: None, slot }
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    /// Tells whether the caller has gone, to a thread that does not have the job.
    #[cfg(feature = "postgres")]
    pub(crate) fn watch(&self) -> impl Fn() -> bool + use<> {
        self.slot.watch()
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn footprint(&self) -> Footprint {
        let Some(Intent { plan, under, retry, .. }) = &self.intent else {
            return Footprint::default();
        };
        let addresses: Vec<_> = plan.edits.iter().map(|edit| edit.address.clone()).collect();
        let written = addresses.iter().map(|address| &address.collection);
        let collections =
            written.chain(plan.if_head.iter().map(|(name, _)| name)).cloned().collect();
        Footprint {
            collections,
            addresses,
            receipts: Vec::from_iter(*retry),
            is_fenced: under.is_some(),
        }
    }

    /// Returns whether a record changed. A refusal is the job's own outcome; an error from here
    /// means that the transaction must be rolled back.
    pub(crate) fn run(&mut self, transaction: &mut dyn Transaction) -> Result<bool> {
        let Some(intent) = self.intent.take_if(|_| self.slot.start()) else { return Ok(false) };
        let (verdict, mutation) = match intent.decide(transaction) {
            Ok((verdict, mutation)) => (Ok(verdict), mutation),
            Err(error) if error.code() == Code::Storage => {
                return Err(error);
            }
            Err(refusal) => (Err(refusal), None),
        };
        self.verdict = Some(verdict);
        let Some(mutation) = mutation else { return Ok(false) };
        let changes_a_record = !mutation.rows.is_empty();
        transaction.apply(mutation).map(|()| changes_a_record)
    }

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    pub(crate) fn finish(self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        self.slot.conclude(self.verdict, commit, wakes);
    }
}
