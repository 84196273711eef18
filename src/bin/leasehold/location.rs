//! Opens the database in the way that a subcommand needs, and closes it at the end.
//!
//! Opening for writing creates a database that is missing, and migrates an older one. So a subcommand
//! first checks all that it can, of its input and on a read-only handle, and only then opens for writing.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leasehold::{Code, Database};

use crate::failure::{BAD_USAGE, Failure, Result};

/// Closing only tidies up, so it is not worth a long wait.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

/// It has no `Debug`, since a URL may hold a password.
pub struct Location {
    path_or_url: Option<PathBuf>,
    opened: RefCell<Option<Database>>,
}

impl Location {
    pub fn new(path_or_url: Option<PathBuf>) -> Self {
        Self { path_or_url, opened: RefCell::default() }
    }

    pub fn path_or_url(&self) -> Result<&Path> {
        self.path_or_url.as_deref().ok_or_else(|| Failure {
            status: BAD_USAGE,
            message: Some("name the database with --db PATH_OR_URL, or in LEASEHOLD_DB".into()),
        })
    }

    /// Opens a database that exists, and leaves it as it is.
    pub fn read_only(&self) -> Result<Database> {
        Ok(self.open(true)??)
    }

    pub fn read_only_if_it_exists(&self) -> Result<Option<Database>> {
        match self.open(true)? {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    /// Opens the database as a server would. Drop all that came from a read-only handle first.
    pub fn writable(&self) -> Result<Database> {
        Ok(self.open(false)??)
    }

    fn open(&self, read_only: bool) -> Result<leasehold::Result<Database>> {
        self.close();
        let opened = Database::builder().read_only(read_only).open(self.path_or_url()?).wait();
        self.opened.replace(opened.as_ref().ok().cloned());
        Ok(opened)
    }

    /// Lets SQLite move its log into the file. What was written is safe without this.
    pub fn close(&self) {
        if let Some(db) = self.opened.take() {
            let _ = db.close().timeout(TIME_TO_CLOSE).wait();
        }
    }
}
