//! Opens the database in the way that a subcommand needs, and closes it at the end.
//!
//! Opening for writing creates a database that is missing, and migrates an older one. So a subcommand
//! first checks all that it can, of its input and on a read-only handle, and only then opens for writing.

use std::cell::{Cell, RefCell};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use leasehold::{Code, Database};

use crate::failure::{Failure, Result, note};

/// Closing only tidies up, so it is not worth a long wait.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

/// It has no `Debug`, since a URL may hold a password.
pub struct Location {
    path_or_url: Option<PathBuf>,
    opened: RefCell<Option<Database>>,
    /// What the last opening has found.
    was_missing: Cell<Option<bool>>,
}

impl Location {
    pub fn new(path_or_url: Option<PathBuf>) -> Self {
        Self { path_or_url, opened: RefCell::default(), was_missing: Cell::default() }
    }

    pub fn path_or_url(&self) -> Result<&Path> {
        let unnamed = "name the database with --db PATH_OR_URL, or in LEASEHOLD_DB";
        let path = self.path_or_url.as_deref().ok_or_else(|| Failure::usage(unnamed))?;
        if is_mistyped_url(path) {
            let message = "the database's location looks like a URL, but does not start with \
                postgres://; a SQLite file is named by its path alone, as in ./state.db";
            return Err(Failure::new(Code::InvalidInput, message));
        }
        Ok(path)
    }

    /// Opens a database that exists, and leaves it as it is.
    pub fn read_only(&self) -> Result<Database> {
        self.open(true)?.map_err(|error| self.explain(error))
    }

    pub fn read_only_if_it_exists(&self) -> Result<Option<Database>> {
        match self.open(true)? {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            opened => opened.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// Opens the database as a server would. Drop all that came from a read-only handle first.
    pub fn writable(&self) -> Result<Database> {
        self.create_if_missing(|_| self.open(false)?.map_err(|error| self.explain(error)))
    }

    /// Does `work`, which creates a database that is missing, and says so if it has. A mistyped or relative
    /// path would otherwise go unnoticed, and its leases would keep nobody out.
    pub fn create_if_missing<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let (path, is_missing) = (self.path_or_url()?, self.is_missing()?);
        let has_other_data = path.metadata().is_ok_and(|file| file.len() > 0);
        self.close();
        let done = work(path)?;
        if is_missing {
            let file = path::absolute(path).unwrap_or_else(|_| path.into());
            match (is_url(path), has_other_data) {
                (true, _) => note("created leasehold's tables in the PostgreSQL database"),
                (_, true) => note(format_args!("added leasehold's tables to {file:?}")),
                _ => note(format_args!("created the database {file:?}")),
            }
        }
        Ok(done)
    }

    /// Any other fault is left for the opening that follows to report, unless that would wait as long again.
    pub fn is_missing(&self) -> Result<bool> {
        if self.was_missing.get().is_none()
            && let Err(error) = self.open(true)?
            && error.code() == Code::TimedOut
        {
            return Err(error.into());
        }
        Ok(self.was_missing.get() == Some(true))
    }

    /// The library takes a file that is no database at all for a damaged one, and does not name it.
    pub fn explain(&self, error: leasehold::Error) -> Failure {
        match &self.path_or_url {
            Some(file) if error.report().message.ends_with("file is not a database") => {
                Failure::new(Code::Corrupt, format_args!("{file:?} is not a SQLite database"))
                    .and("if it is a backup, `leasehold restore` makes a database of it")
            }
            _ => error.into(),
        }
    }

    fn open(&self, read_only: bool) -> Result<leasehold::Result<Database>> {
        self.close();
        let opened = Database::builder().read_only(read_only).open(self.path_or_url()?).wait();
        self.opened.replace(opened.as_ref().ok().cloned());
        self.was_missing.set(Some(opened.as_ref().is_err_and(|it| it.code() == Code::NotFound)));
        Ok(opened)
    }

    /// Lets SQLite move its log into the file. What was written is safe without this.
    pub fn close(&self) {
        if let Some(db) = self.opened.take() {
            let _ = db.close().timeout(TIME_TO_CLOSE).wait();
        }
    }
}

/// The library takes no such location for a file's path.
fn is_url(location: &Path) -> bool {
    location.to_string_lossy().contains("://")
}

/// Such as `postgres:/host`, `user:password@host` or `sqlite:state.db`, which the library would take for
/// paths. A path with a colon passes if its file exists, or the folder that it names.
fn is_mistyped_url(location: &Path) -> bool {
    location.to_string_lossy().contains(':')
        && !is_url(location)
        && !location.ancestors().take(2).any(Path::exists)
}
