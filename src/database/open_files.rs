//! The files that make up a SQLite database, for the code that has to keep off them.
#![cfg_attr(not(all(feature = "sqlite", feature = "files")), allow(dead_code))]

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::rt::sync::os::Mutex;

/// Added to the database's file name to name the folder of its lock files.
pub(crate) const LOCKS_SUFFIX: &str = ".leasehold-locks";
/// Added to the database's file name to name the files that SQLite keeps beside it.
pub(crate) const SIDE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// Process-wide, because SQLite's locks are.
static OPEN: Mutex<Vec<Arc<OpenFile>>> = Mutex::new(Vec::new());

/// A database's file, as it was when this process opened it.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) path: PathBuf,
    #[cfg(feature = "files")]
    pub(crate) metadata: cap_std::fs::Metadata,
}

/// The databases that this process has open.
pub(crate) fn open_files() -> Vec<Arc<OpenFile>> {
    OPEN.lock().clone()
}

/// Keeps a database among the [`open_files`] until it is dropped.
#[derive(Debug)]
pub(super) struct OpenFileGuard(Arc<OpenFile>);

impl OpenFileGuard {
    /// `path` is absolute and has no symlink in it.
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let file = Arc::new(OpenFile {
            path: path.to_owned(),
            #[cfg(feature = "files")]
            metadata: locate(path).and_then(|(folder, name)| folder.symlink_metadata(name))?,
        });
        OPEN.lock().push(Arc::clone(&file));
        Ok(Self(file))
    }
}

impl Drop for OpenFileGuard {
    fn drop(&mut self) {
        OPEN.lock().retain(|file| !Arc::ptr_eq(file, &self.0));
    }
}

/// Opens the folder that a database is in, and gives its name there.
#[cfg(feature = "files")]
pub(crate) fn locate(path: &Path) -> io::Result<(cap_std::fs::Dir, &Path)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((cap_std::fs::Dir::open_ambient_dir(folder, cap_std::ambient_authority())?, name.as_ref()))
}
