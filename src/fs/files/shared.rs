//! What the clones of one handle share.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::path::Root;
use crate::error::{Code, Result};
use crate::fs::atomic::{identity, sweep};
use crate::lock::LockManager;
use crate::rt::sync::os::Mutex;

/// How many folders are remembered as swept. Forgetting one costs only another sweep.
const SWEPT_REMEMBERED: usize = 4096;

/// What one [`Files`](super::Files) and its clones have done.
///
/// # Examples
///
/// ```
/// # let root = tempfile::tempdir()?;
/// # let files = leasehold::Files::open(&root, &leasehold::LockManager::new()).wait()?;
/// files.write("a.txt", "one").wait()?;
/// assert_eq!(files.stats().changes, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The counters of a shared folder."))]
#[non_exhaustive]
pub struct FilesStats {
    /// Reads that succeeded.
    pub reads: u64,
    /// Changes that were acknowledged.
    pub changes: u64,
    /// Changes that were refused with `conflict`.
    pub conflicts: u64,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) root: Root,
    pub(super) locks: LockManager,
    swept: Mutex<BTreeSet<(u64, u64)>>,
    reads: AtomicU64,
    changes: AtomicU64,
    conflicts: AtomicU64,
}

impl Shared {
    pub(super) fn new(root: Root, locks: LockManager) -> Self {
        let [reads, changes, conflicts] = Default::default();
        Self { root, locks, swept: Mutex::default(), reads, changes, conflicts }
    }

    /// Clears away dead writers' temporary files, the first time that `dir` is written in.
    pub(super) fn sweep_once(&self, dir: &Dir) {
        let Ok(folder) = dir.dir_metadata() else { return };
        let mut swept = self.swept.lock();
        if swept.len() > SWEPT_REMEMBERED {
            swept.clear();
        }
        let is_first = swept.insert(identity(&folder));
        drop(swept);
        if is_first {
            sweep(dir);
        }
    }

    pub(super) fn count_read(&self) {
        self.reads.fetch_add(1, Relaxed);
    }

    pub(super) fn count_change<T>(&self, outcome: &Result<T>) {
        match outcome {
            Ok(_) => drop(self.changes.fetch_add(1, Relaxed)),
            Err(error) if error.code() == Code::Conflict => {
                event!(DEBUG, why = ?error.report().message, "file conflict");
                self.conflicts.fetch_add(1, Relaxed);
            }
            Err(_) => {}
        }
    }

    pub(super) fn stats(&self) -> FilesStats {
        FilesStats {
            reads: self.reads.load(Relaxed),
            changes: self.changes.load(Relaxed),
            conflicts: self.conflicts.load(Relaxed),
        }
    }
}
