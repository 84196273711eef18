//! One connection: opening it, its transactions, and waiting when another is in its way.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row};

use super::fault::{commit_fault, fault, unless_busy};
use crate::error::{Code, Error, Quoted, Result};
use crate::rt::Interrupt;

/// A connection whose statements are cached and whose errors are this crate's.
#[derive(Debug)]
pub(super) struct Sql(Connection);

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
        connection.set_prepared_statement_cache_capacity(32);
        let sql = Self(connection);
        // SQLite's own waiting is unfair and knows no deadline.
        sql.set_busy_timeout(Duration::ZERO)?;
        Ok(sql)
    }

    /// Lets up to 8 MiB of pages stay in memory. This reads the file, and so can find it busy.
    pub(super) fn enlarge_cache(&self) -> Result<()> {
        self.script("PRAGMA cache_size = -8192")
    }

    pub(super) fn set_busy_timeout(&self, timeout: Duration) -> Result<()> {
        self.0.busy_timeout(timeout).map_err(fault)
    }

    /// Runs statements that are not worth caching.
    pub(super) fn script(&self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(fault)
    }

    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map(drop)
            .map_err(fault)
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
            .map_err(fault)
    }

    pub(super) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.optional(sql, params, read)?.ok_or_else(|| fault(rusqlite::Error::QueryReturnedNoRows))
    }

    /// Shows `visit` each row, until it returns false.
    pub(super) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> rusqlite::Result<bool>,
    ) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(fault)?;
        let mut rows = statement.query(params).map_err(fault)?;
        while rows.next().and_then(|row| row.map_or(Ok(false), &mut visit)).map_err(fault)? {}
        Ok(())
    }

    /// Starts a transaction in which all reads see one state.
    pub(super) fn begin_read(&self) -> Result<Open<'_>> {
        self.execute("BEGIN", []).map(|()| Open(self))
    }

    /// Takes every lock that a commit needs, so that nothing later can find the database busy.
    pub(super) fn begin_write(&self) -> Result<Open<'_>> {
        self.execute("BEGIN EXCLUSIVE", []).map(|()| Open(self))
    }
}

/// A transaction, which is rolled back when dropped.
pub(super) struct Open<'a>(&'a Sql);

impl Open<'_> {
    pub(super) fn commit(self) -> Result<()> {
        self.0
            .0
            .prepare_cached("COMMIT")
            .and_then(|mut commit| commit.execute([]))
            .map(drop)
            .map_err(commit_fault)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if !self.0.0.is_autocommit() {
            // If this fails, so does the next `BEGIN`, and that is reported.
            let _ = self.0.execute("ROLLBACK", []);
        }
    }
}

/// How long a thread may go on trying something that another connection is in the way of.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    since: Instant,
    limit: Duration,
}

impl Patience {
    pub(super) fn new(limit: Duration) -> Self {
        Self { since: Instant::now(), limit }
    }

    pub(super) fn left(&self) -> Option<Duration> {
        self.limit.checked_sub(self.since.elapsed())
    }

    pub(super) fn exhausted(&self) -> Error {
        Interrupt::TimedOut(self.limit).waiting_for("the database")
    }

    pub(super) fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match unless_busy(attempt())? {
                Some(output) => return Ok(output),
                None if self.left().is_some() => pause(self.since),
                None => return Err(self.exhausted()),
            }
        }
    }
}

/// Sleeps between two tries at a lock: briefly while that may be about to come free, and longer once
/// its holder looks stuck.
pub(super) fn pause(waiting_since: Instant) {
    let (shortest, longest) = (Duration::from_micros(100), Duration::from_millis(5));
    thread::sleep((waiting_since.elapsed() / 256).clamp(shortest, longest));
}
