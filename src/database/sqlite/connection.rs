//! One connection: opening it, its transactions, and what its errors mean to a caller.

use std::cell::Cell;
use std::error::Error as _;
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row, ffi};

use super::syncs::{sync_journal_name, sync_log};
use crate::database::settings::Journal;
use crate::error::{Code, Error, Quoted, Result};

/// A connection whose statements are cached and whose errors are this crate's.
#[derive(Debug)]
pub(super) struct Sql(Connection, Syncs);

/// What a connection needs for the [syncs](super::syncs) that SQLite leaves out.
#[derive(Debug)]
struct Syncs {
    /// With no symlink in it, since the journal is beside the file itself.
    path: PathBuf,
    has_rollback_journal: Cell<bool>,
}

impl Sql {
    /// `path` is absolute, so SQLite cannot take it for a URI.
    pub(super) fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|cause| {
            let why = cause.sqlite_error().map_or("it is not a valid path", |error| {
                rusqlite::ffi::code_to_str(error.extended_code.get())
            });
            Error::new(
                Code::Storage,
                format!("cannot open {}: {why}", Quoted(&path.to_string_lossy())),
            )
            .with_next_step("Check that its folder exists and can be written.")
        })?;
        connection.set_prepared_statement_cache_capacity(64);
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let sql = Self(connection, Syncs { path, has_rollback_journal: false.into() });
        // SQLite's own waiting is unfair and knows no deadline.
        sql.set_busy_timeout(Duration::ZERO)?;
        Ok(sql)
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.0
    }

    /// Makes sure that a power cut undoes nothing that this connection will acknowledge.
    pub(super) fn secure(&self, journal: Journal) -> Result<()> {
        self.1.has_rollback_journal.set(journal == Journal::Rollback);
        if journal == Journal::Wal { sync_log(self, &self.1.path) } else { Ok(()) }
    }

    /// Lets up to 8 MiB of pages stay in memory. This reads the file, and so can find it busy.
    pub(super) fn enlarge_cache(&self) -> Result<()> {
        self.script("PRAGMA cache_size = -8192")
    }

    /// Keeps closing this connection from folding the log into the database and removing it.
    pub(super) fn keep_log_on_close(&self) -> Result<()> {
        self.0
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map(drop)
            .map_err(sql_error)
    }

    /// Copies the log into the database, in one of SQLite's modes of checkpoint. If nothing was in
    /// the way, it gives the pages that the log then has.
    pub(super) fn checkpoint(&self, mode: &str) -> Option<u64> {
        let read = |row: &Row<'_>| <(bool, i64, i64)>::try_from(row);
        let (is_busy, pages, _) =
            self.one(&format!("PRAGMA wal_checkpoint({mode})"), [], read).ok()?;
        pages.try_into().ok().filter(|_| !is_busy)
    }

    pub(super) fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        self.0.busy_timeout(timeout).map_err(sql_error)
    }

    /// Runs statements that are not worth caching.
    pub(super) fn script(&self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(sql_error)
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map(drop)
            .map_err(sql_error)
    }

    pub(super) fn optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_row(params, read).optional())
            .map_err(sql_error)
    }

    pub(super) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.optional(sql, params, read)?
            .ok_or_else(|| sql_error(rusqlite::Error::QueryReturnedNoRows))
    }

    /// Shows `visit` each row, until it returns false.
    pub(super) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> rusqlite::Result<bool>,
    ) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(sql_error)?;
        let mut rows = statement.query(params).map_err(sql_error)?;
        while rows.next().and_then(|row| row.map_or(Ok(false), &mut visit)).map_err(sql_error)? {}
        Ok(())
    }

    /// Starts a transaction in which all reads see one state.
    pub(super) fn begin_read(&self) -> Result<SqlTransaction<'_>> {
        self.execute("BEGIN", []).map(|()| SqlTransaction(self))
    }

    /// Takes every lock that a commit needs, so that nothing later can find the database busy.
    pub(super) fn begin_write(&self) -> Result<SqlTransaction<'_>> {
        self.execute("BEGIN EXCLUSIVE", []).map(|()| SqlTransaction(self))
    }
}

/// A transaction, which is rolled back when dropped.
pub(super) struct SqlTransaction<'a>(&'a Sql);

impl SqlTransaction<'_> {
    pub(super) fn commit(self) -> Result<()> {
        let Syncs { path, has_rollback_journal } = &self.0.1;
        if has_rollback_journal.get() {
            sync_journal_name(path)?;
        }
        self.0
            .0
            .prepare_cached("COMMIT")
            .and_then(|mut commit| commit.execute([]))
            .map(drop)
            .map_err(commit_error)
    }
}

impl Drop for SqlTransaction<'_> {
    fn drop(&mut self) {
        if !self.0.0.is_autocommit() {
            // If this fails, so does the next `BEGIN`, and that is reported.
            let _ = self.0.execute("ROLLBACK", []);
        }
    }
}

/// Sleeps between two tries at a lock: briefly while that may be about to come free, and longer once
/// its holder looks stuck.
pub(super) fn pause(waiting_since: Instant) {
    let (shortest, longest) = (Duration::from_micros(100), Duration::from_millis(5));
    thread::sleep((waiting_since.elapsed() / 256).clamp(shortest, longest));
}

fn sql_error(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        // The statements are fixed, so one that does not compile, or gives a row of the wrong shape,
        // has met tables that are not as they were made.
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            Error::caused(Code::Corrupt, "the database is damaged", cause)
        }
        Some(_) => Error::caused(Code::Storage, "the database failed", cause),
    }
}

/// The error of a `COMMIT`. Its last write is what commits, so a failed write has applied nothing.
/// After any other I/O error, such as a failed sync, recovery may find the commit whole.
fn commit_error(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error() {
        Some(error)
            if error.code == ErrorCode::SystemIoFailure
                && error.extended_code.get() != ffi::SQLITE_IOERR_WRITE =>
        {
            Error::caused(Code::OutcomeUnknown, "the database failed while committing", cause)
        }
        _ => sql_error(cause),
    }
}

pub(super) fn lock_file_error(cause: io::Error) -> Error {
    Error::caused(Code::Storage, "the database's lock files cannot be used", cause)
}

/// Turns "another connection is in the way" into `None`.
pub(super) fn unless_busy<T>(result: Result<T>) -> Result<Option<T>> {
    match result.as_ref().err().and_then(sqlite_cause).map(|cause| cause.code) {
        Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => Ok(None),
        _ => result.map(Some),
    }
}

/// Whether a write found no room. SQLite reports a quota or a limit on a file's size as an I/O error.
pub(super) fn is_disk_full(error: &Error) -> bool {
    sqlite_cause(error).is_some_and(|cause| {
        cause.code == ErrorCode::DiskFull || cause.extended_code.get() == ffi::SQLITE_IOERR_WRITE
    })
}

pub(super) fn is_duplicate(error: &Error) -> bool {
    sqlite_cause(error).is_some_and(|cause| cause.code == ErrorCode::ConstraintViolation)
}

fn sqlite_cause(error: &Error) -> Option<&ffi::Error> {
    error.source()?.downcast_ref::<rusqlite::Error>()?.sqlite_error()
}
