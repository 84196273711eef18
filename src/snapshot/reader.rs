//! A reader that keeps its snapshot until there is a newer one.

use super::{Snapshot, SnapshotCell};

/// Reads a cell for the price of one atomic load, and writes no memory that others share.
///
/// Give each thread or task its own. It keeps the value that it last saw alive until its next
/// [`load`](Self::load).
///
/// # Examples
///
/// ```
/// let cell = leasehold::SnapshotCell::new("old");
/// let mut reader = cell.reader();
/// cell.store("new");
/// assert_eq!(**reader.load(), "new");
/// ```
#[derive(Debug)]
pub struct SnapshotReader<T> {
    pub(super) cell: SnapshotCell<T>,
    pub(super) seen: Snapshot<T>,
}

impl<T> SnapshotReader<T> {
    /// The present snapshot.
    #[inline]
    pub fn load(&mut self) -> &Snapshot<T> {
        if self.cell.announced() != self.seen.version() {
            self.refresh();
        }
        &self.seen
    }

    #[cold]
    fn refresh(&mut self) {
        self.seen = self.cell.load();
    }
}

impl<T> Clone for SnapshotReader<T> {
    fn clone(&self) -> Self {
        self.cell.reader()
    }
}
