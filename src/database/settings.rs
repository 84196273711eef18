//! What a backend is opened with, and what opening it gives.

use std::sync::Arc;

use super::source::Source;
use crate::rt::{Clock, Signal};
use crate::store::Store;

/// What an acknowledged write survives.
///
/// # Examples
///
/// ```
/// use leasehold::database::{Database, Durability};
///
/// let scratch = Database::builder().durability(Durability::Relaxed);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// A power cut: each commit is synced to disk before it is acknowledged.
    #[default]
    Full,
    /// A crash of the process. A power cut, or a crash of the PostgreSQL server, may undo the last
    /// commits, and a fence that was given out in one of them may then be given out again.
    Relaxed,
}

/// How SQLite makes its commits atomic.
///
/// # Examples
///
/// ```
/// use leasehold::database::{Database, Journal};
///
/// let on_a_shared_mount = Database::builder().journal(Journal::Rollback);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Journal {
    /// The write-ahead log: quicker, and readers never wait for a writer. It needs memory that the
    /// processes share through the file, and corrupts the database where that does not work.
    Wal,
    /// The rollback journal. Choose it for a file on a network mount, or in a folder that a virtual
    /// machine shares with its host. File locks still have to work there.
    Rollback,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) clock: Clock,
    pub(super) durability: Durability,
    pub(super) journal: Option<Journal>,
    pub(super) is_read_only: bool,
}

pub(super) struct Opened {
    pub(super) store: Arc<Store>,
    pub(super) source: Arc<dyn Source>,
    /// Fires when a backend that has connections has closed them.
    pub(super) closed: Option<Arc<Signal>>,
    pub(super) backup: Option<Arc<dyn super::backup::Backup>>,
}

impl Opened {
    pub(super) fn read_only(source: Arc<dyn Source>, clock: Clock) -> Self {
        let store = super::read_only::store(Arc::clone(&source), clock);
        Self { store, source, closed: None, backup: None }
    }
}
