//! What a database has to do for the store: keep rows, run transactions, and announce commits.
//!
//! A database in this process runs each [`WriteJob`] inside a transaction, and knows no rule. A server
//! decides a write by itself, and the job is told its verdict. Either way the job is finished after the
//! commit.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::idempotency::WriteOutcome;
use super::query::{Fetched, Query};
use super::rules::{Intent, Verdict};
use super::view::Transaction;
use crate::error::{Code, Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::sync::atomic::{AtomicUsize, Ordering};
use crate::rt::{Deadline, ReplySender, Signal};

pub(crate) trait StoreBackend: Debug + Send + Sync {
    /// Answers a query. While it waits for the database, it takes no thread.
    fn read(
        self: Arc<Self>,
        query: Query,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<Fetched>>;

    /// Queues a write behind this process's earlier ones. If the caller `is_blocking`, its thread may
    /// run the transaction, provided that need not wait.
    fn submit(&self, job: WriteJob, is_blocking: bool);

    fn feed(&self) -> &Feed;

    /// Is called when the feed has gained a watcher.
    fn feed_is_watched(&self) {}
}

/// A write on its way from its caller into a database's transaction, and back.
pub(crate) struct WriteJob {
    intent: Intent,
    verdict: Option<Result<Verdict>>,
    has_started: bool,
    slot: ReplySender<WriteAnswer>,
}

/// A write's verdict, and the outcome that its plan had ready in case it was applied.
pub(super) type WriteAnswer = (Verdict, WriteOutcome);

impl WriteJob {
    pub(super) fn new(intent: Intent, slot: ReplySender<WriteAnswer>) -> Self {
        Self { intent, verdict: None, has_started: false, slot }
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.slot.is_withdrawn()
    }

    /// Tells whether the caller has gone, to a task that does not have the job.
    pub(crate) fn watch(&self) -> impl Fn() -> bool + use<> {
        self.slot.watch()
    }

    pub(crate) fn intent(&self) -> &Intent {
        &self.intent
    }

    /// Passes the point at which the job can be withdrawn, unless its caller has gone.
    pub(crate) fn start(&mut self) -> bool {
        self.has_started = if self.has_started { !self.is_withdrawn() } else { self.slot.start() };
        self.has_started
    }

    /// Gives the job the verdict that a server has come to.
    pub(crate) fn decide(&mut self, verdict: Result<Verdict>) {
        self.verdict = Some(verdict);
    }

    /// Decides the write and applies it, unless it has been withdrawn. Returns whether a record
    /// changed.
    ///
    /// A refusal is the job's own outcome. An error from here means that the transaction must be
    /// rolled back. After a rollback the job can be run again.
    pub(crate) fn run(&mut self, transaction: &mut dyn Transaction) -> Result<bool> {
        if !self.start() {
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
    pub(crate) fn finish(self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        let Self { intent, verdict, slot, .. } = self;
        let answer = verdict.map(|verdict| verdict.map(|verdict| (verdict, intent.plan.outcome)));
        slot.conclude(answer, commit, wakes);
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
