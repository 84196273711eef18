//! The database's file, known by more than its name.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Code, Error, Result};

/// Looking at it opens no descriptor, and so drops none of SQLite's locks.
#[derive(Clone, Debug)]
pub(super) struct DatabaseFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl DatabaseFile {
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        // Every spelling of the path has to lead to the same lock files.
        let path = fs::canonicalize(path)?;
        Ok(Self { identity: identity(&fs::metadata(&path)?), path })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// SQLite goes on committing to a file that has been removed, where nobody will find it.
    pub(super) fn check_in_place(&self) -> Result<()> {
        if fs::metadata(&self.path).is_ok_and(|file| identity(&file) == self.identity) {
            return Ok(());
        }
        Err(Error::new(Code::Storage, "the database's file has been removed or replaced")
            .with_next_step("Ask the operator to restart this program."))
    }
}

#[cfg(unix)]
fn identity(file: &Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// Windows does not let a file that SQLite has open be removed.
#[cfg(not(unix))]
fn identity(_: &Metadata) -> (u64, u64) {
    (0, 0)
}
