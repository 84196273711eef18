//! The cache's folder, and what lies where in it.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};

use super::entry::Address;
use crate::error::Result;
use crate::fs::atomic::{self, LockFile, failed, if_present};

/// Reserved, so that `Files` refuses the whole cache should it lie inside a root.
pub(super) const NAME: &str = "disk.leasehold-cache";
pub(super) const ENTRIES: &str = "entries";
pub(super) const LOADS: &str = "loads";
pub(super) const TMP: &str = "tmp";

/// Opened anew for each change, so that deleting the folder does no lasting harm.
#[derive(Clone)]
pub(super) struct Folder {
    pub(super) root: Arc<Dir>,
    pub(super) lock: LockFile,
}

/// An entry as a listing shows it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    /// Nanoseconds since the Unix epoch. First, so that the least recently used sorts first.
    pub(super) used: u64,
    pub(super) address: Address,
    pub(super) bytes: u64,
}

impl Listed {
    fn new(address: Address, metadata: &Metadata) -> Self {
        let used = metadata.modified().map_or(UNIX_EPOCH, |time| time.into_std());
        let used = SystemTime::duration_since(&used, UNIX_EPOCH).unwrap_or_default();
        Self { used: used.as_nanos() as u64, address, bytes: metadata.len() }
    }
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let root = Dir::open_ambient_dir(path, ambient_authority())
            .or_else(|_| {
                std::fs::create_dir_all(path)?;
                Dir::open_ambient_dir(path, ambient_authority())
            })
            .map_err(failed("open", path))?;
        let root = Arc::new(root);
        Ok(Self { lock: LockFile::new(&root, OsStr::new(""))?, root })
    }

    /// Opens one of the three inner folders, making it if need be.
    pub(super) fn part(&self, name: &str) -> Result<Dir> {
        let make = |_| self.root.create_dir_all(name).and_then(|()| self.root.open_dir(name));
        self.root.open_dir(name).or_else(make).map_err(failed("open", name))
    }

    pub(super) fn entry(&self, address: Address) -> Result<Option<Listed>> {
        let path = address.under(ENTRIES);
        let metadata = if_present(self.root.metadata(&path)).map_err(failed("inspect", &path))?;
        Ok(metadata.map(|metadata| Listed::new(address, &metadata)))
    }

    /// Every entry, the least recently used first.
    pub(super) fn list(&self) -> Result<Vec<Listed>> {
        let (mut listed, failed) = (Vec::new(), failed("list", ENTRIES));
        // A clear may take the folder away at any point of a listing made outside the lock.
        let files = if_present(self.root.read_dir(ENTRIES)).map_err(&failed)?;
        for file in files.into_iter().flatten() {
            if let Some(file) = if_present(file).map_err(&failed)?
                && let Some(address) = Address::parse(&file.file_name())
                && let Some(metadata) = if_present(file.metadata()).map_err(&failed)?
            {
                listed.push(Listed::new(address, &metadata));
            }
        }
        listed.sort_unstable();
        Ok(listed)
    }

    /// Removes cleared entries, and the files of writers that have died, as far as it can.
    pub(super) fn sweep(&self) {
        let Ok(tmp) = self.root.open_dir(TMP) else { return };
        atomic::sweep(&tmp);
        for cleared in tmp.entries().into_iter().flatten().map_while(Result::ok) {
            if cleared.file_type().is_ok_and(|kind| kind.is_dir()) {
                let _ = tmp.remove_dir_all(cleared.file_name());
            }
        }
    }
}
