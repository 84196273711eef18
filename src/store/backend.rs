//! What a database has to do for the store: keep rows, run transactions, and announce commits.
//!
//! A database in this process runs each [`WriteJob`] inside a transaction, and knows no rule. A server
//! decides a write by itself, and the job is told its verdict. Either way the job is finished after the
//! commit.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::feed::Feed;
use super::query::{Fetched, Query};
use super::rules::{Action, Edit, Intent, Plan, Verdict};
use super::view::WriteView;
use crate::error::{Code, Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::{Deadline, ReplySender};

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

    /// Whether it refuses every write.
    fn is_read_only(&self) -> bool {
        false
    }
}

/// A write on its way from its caller into a database's transaction, and back.
pub(crate) struct WriteJob {
    intent: Intent,
    verdict: Option<Result<Verdict>>,
    has_started: bool,
    slot: ReplySender<WriteAnswer>,
}

/// A write's verdict, and its plan back.
pub(super) type WriteAnswer = (Verdict, Plan);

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

    /// Decides the write and applies it, unless it has been withdrawn.
    ///
    /// A refusal is the job's own outcome. An error from here means that the transaction must be
    /// rolled back. After a rollback the job can be run again.
    pub(crate) fn run(&mut self, view: &mut dyn WriteView) -> Result<()> {
        if !self.start() {
            return Ok(());
        }
        let (verdict, mutation) = match self.intent.decide(view) {
            Ok((verdict, mutation)) => (Ok(verdict), mutation),
            Err(error) if error.code() == Code::Storage => return Err(error),
            Err(refusal) => (Err(refusal), None),
        };
        self.verdict = Some(verdict);
        mutation.map_or(Ok(()), |mutation| view.apply(mutation))
    }

    /// Tells the watchers of the collections that the job has changed, if it has.
    pub(crate) fn announce(&self, commit: Result<(), &Error>, feed: &Feed, wakes: &mut Wakes) {
        if commit.is_err() || !matches!(self.verdict, Some(Ok(Verdict::Applied(_)))) {
            return;
        }
        let changes = |edit: &&Edit| !matches!(edit.action, Action::Keep | Action::Reindex(..));
        let edits = &self.intent.plan.edits;
        for run in edits.chunk_by(|a, b| a.address.collection == b.address.collection) {
            if let Some(edit) = run.iter().find(changes) {
                feed.announce(&edit.address.collection, wakes);
            }
        }
    }

    /// Answers the caller. Call it with no lock held, whether or not the job was run.
    pub(crate) fn finish(self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        let Self { intent, verdict, slot, .. } = self;
        let answer = verdict.map(|verdict| verdict.map(|verdict| (verdict, intent.plan)));
        slot.conclude(answer, commit, wakes);
    }
}
