//! What a database has to do for the store: keep rows, and run transactions. It knows no rule.

use std::fmt::Debug;
use std::time::Duration;

use super::feed::Feed;
use super::job::WriteJob;
use super::view::View;
use crate::error::Result;

pub(crate) trait Backend: Debug + Send + Sync {
    /// Whether [`read`](Self::read) does I/O, and so must stay off an executor's thread.
    fn does_io(&self) -> bool {
        true
    }

    /// Runs `work` on a view that holds every write acknowledged so far, perhaps more than once.
    /// Blocks for at most `patience`.
    fn read(
        &self,
        isolation: Isolation,
        patience: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<()>;

    /// Queues a write behind this process's earlier ones. With `inline`, the caller's thread may
    /// run the transaction, if that need not wait.
    fn submit(&self, job: WriteJob, inline: bool);

    fn feed(&self) -> &Feed;

    /// Told when the feed has gained a watcher.
    fn feed_is_watched(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Each call on the view sees the latest state.
    Latest,
    /// All calls on the view see one state.
    Snapshot,
}
