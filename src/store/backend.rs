//! What a database has to do for the store: keep rows, run transactions, and announce commits.
//!
//! A database knows no rule. It runs each [`WriteJob`] inside a transaction, commits, and then
//! finishes the job.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::rules::{Intent, Verdict};
use super::view::{Address, Transaction, View};
use crate::error::{Code, Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::sync::atomic::{AtomicUsize, Ordering};
use crate::rt::{FairSemaphore, ReplySender, Signal};
use crate::secret::Secret;

pub(crate) trait StoreBackend: Debug + Send + Sync {
    /// Has a permit for each read that may run at once, if reads do I/O. A read waits for its permit
    /// before it takes a thread, so a database that has stalled can tie up only that many.
    fn read_permits(&self) -> Option<&Arc<FairSemaphore>>;

    /// Runs `work` on a view that holds every write acknowledged so far, perhaps more than once.
    /// It blocks for at most `timeout`.
    fn read(
        &self,
        isolation: Isolation,
        timeout: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<ReadOutcome>;

    /// Queues a write behind this process's earlier ones. With `inline`, the caller's thread may
    /// run the transaction, if that need not wait.
    fn submit(&self, job: WriteJob, inline: bool);

    fn feed(&self) -> &Feed;

    /// Is called when the feed has gained a watcher.
    fn feed_is_watched(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Each call on the view sees the latest state.
    Latest,
    /// All calls on the view see one state.
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadOutcome {
    Done,
    /// Another process has the database locked. The read queues for a permit again.
    Locked,
}

/// A write on its way from its caller into a database's transaction, and back.
pub(crate) struct WriteJob {
    intent: Intent,
    verdict: Option<Result<Verdict>>,
    has_started: bool,
    slot: ReplySender<Verdict>,
}

/// All that a write can read or change, for a database that locks and fetches it beforehand.
#[derive(Debug, Default)]
pub(crate) struct Footprint {
    pub(crate) collections: BTreeSet<Arc<str>>,
    /// A write looks at whether these have values, but never at the values.
    pub(crate) addresses: Vec<Address>,
    /// Writes that share an idempotency record share their collections too.
    pub(crate) idempotency_keys: Vec<Secret>,
    pub(crate) is_fenced: bool,
}

impl WriteJob {
    pub(super) fn new(intent: Intent, slot: ReplySender<Verdict>) -> Self {
        Self { intent, verdict: None, has_started: false, slot }
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    /// Tells whether the caller has gone, to a thread that does not have the job.
    pub(crate) fn watch(&self) -> impl Fn() -> bool + use<> {
        self.slot.watch()
    }

    /// Whether the write is made under a grant, and so needs the whole lease table.
    pub(crate) fn is_fenced(&self) -> bool {
        !self.intent.under.is_empty()
    }

    /// How many records it writes or depends on.
    pub(crate) fn record_count(&self) -> usize {
        self.intent.plan.edits.len()
    }

    pub(crate) fn footprint(&self) -> Footprint {
        let plan = &self.intent.plan;
        let addresses: Vec<_> = plan.edits.iter().map(|edit| edit.address.clone()).collect();
        let written = addresses.iter().map(|address| &address.collection);
        let collections =
            written.chain(plan.if_head.iter().map(|(name, _)| name)).cloned().collect();
        let idempotency_keys = self.intent.idempotency_keys();
        Footprint { collections, addresses, idempotency_keys, is_fenced: self.is_fenced() }
    }

    /// Decides the write and applies it, unless it has been withdrawn. Returns whether a record
    /// changed.
    ///
    /// A refusal is the job's own outcome. An error from here means that the transaction must be
    /// rolled back. After a rollback the job can be run again.
    pub(crate) fn run(&mut self, transaction: &mut dyn Transaction) -> Result<bool> {
        self.has_started = self.has_started || self.slot.start();
        if !self.has_started {
            return Ok(false);
        }
        let (verdict, mutation) = match self.intent.decide(transaction) {
            Ok((verdict, mutation)) => (Ok(verdict), mutation),
            Err(error) if error.code() == Code::Storage => return Err(error),
            Err(refusal) => (Err(refusal), None),
        };
        self.verdict = Some(verdict);
        let Some(mutation) = mutation else { return Ok(false) };
        let changes_a_record = !mutation.rows.is_empty();
        transaction.apply(mutation).map(|()| changes_a_record)
    }

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    pub(crate) fn finish(mut self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        if let Some(Ok(Verdict::Applied(outcome))) = &mut self.verdict {
            *outcome = mem::take(&mut self.intent.plan.outcome);
        }
        self.slot.conclude(self.verdict, commit, wakes);
    }
}

/// Tells those who wait in `changed` that the store may have changed.
#[derive(Debug, Default)]
pub(crate) struct Feed {
    signal: Signal,
    watchers: AtomicUsize,
}

/// Counts as a watcher of a [`Feed`] until it is dropped.
pub(super) struct FeedWatcher<'a>(&'a Feed);

impl Feed {
    /// Call it after a commit has become visible. A needless call costs each watcher one read.
    pub(crate) fn announce(&self, wakes: &mut Wakes) {
        self.signal.fire(wakes);
    }

    /// Whether the database has to look out for other processes' commits.
    pub(crate) fn is_watched(&self) -> bool {
        self.watchers.load(Ordering::Acquire) > 0
    }

    pub(super) fn watch(&self) -> FeedWatcher<'_> {
        self.watchers.fetch_add(1, Ordering::AcqRel);
        FeedWatcher(self)
    }
}

impl FeedWatcher<'_> {
    pub(super) fn signal(&self) -> &Signal {
        &self.0.signal
    }
}

impl Drop for FeedWatcher<'_> {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, Ordering::AcqRel);
    }
}
