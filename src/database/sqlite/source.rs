//! Reads the file as a whole, without changing it.
//!
//! Each transaction has a connection of its own, so nothing stays open between two, and each finds the
//! file and its format as they are then. Format 1 is read through temporary views that give it the shape
//! of format 2.
//!
//! While the file is open, SQLite has a log and its index beside it. If the log is empty at the end and
//! nobody else has the file open, both go again. A log that has commits is left for a writer to fold in.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::{OpenFlags, Row};

use super::clock::{ClockRecord, WallReading};
use super::connection::{Sql, lock_file_error, pause, unless_busy};
use super::files::{self, DatabaseFiles, with_suffix};
use super::presence::{DeadFiles, Presence};
use super::records::{RecordTables, noted_entries, read_row};
use super::schema::found_format;
use super::{Sqlite, unresolved};
use crate::database::open_files::{LOCKS_SUFFIX, OpenFileGuard};
use crate::database::source::{
    IndexOwners, ReadTransaction, Requester, Source, StoredCollection, StoredEntry, StoredRecord,
    Visit, no_database,
};
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::{LeaseSnapshot, RowId};
use crate::rt::{Clock, Time, TimeLimit};
use crate::secret::Secret;
use crate::store::{Address, Fetched, IdempotencyRecord, Query, View};

/// A temporary view hides the table that has its name.
const FORMAT_1_AS_2: &str = "
    CREATE TEMP VIEW leasehold_collections AS SELECT *, '' AS settings FROM main.leasehold_collections;
    CREATE TEMP VIEW leasehold_records AS
        SELECT *, NULL AS expires_at, NULL AS schema, NULL AS entries FROM main.leasehold_records;
    CREATE TEMP TABLE leasehold_entries (entry BLOB PRIMARY KEY, id TEXT NOT NULL);
";

/// A database's file, which need not be open.
#[derive(Debug)]
pub(super) struct FileSource {
    /// It is absolute and has no symlink in it.
    path: PathBuf,
    clock: Clock,
}

impl FileSource {
    /// Finds a database that exists.
    pub(super) fn find(path: &Path, clock: Clock, requester: &Requester) -> Result<Self> {
        if !path.try_exists().map_err(unresolved)? {
            return Err(missing(path));
        }
        let source = Self::new(files::resolve(path).map_err(unresolved)?, clock);
        source.read(requester)?;
        Ok(source)
    }

    pub(super) fn new(path: PathBuf, clock: Clock) -> Self {
        Self { path, clock }
    }

    pub(super) fn read(&self, requester: &Requester) -> Result<FileTransaction> {
        until_free(requester, || {
            DatabaseFiles::check_before_opening(&self.path, DeadFiles::Leave)?;
            let listing = OpenFileGuard::new(&self.path).map_err(|_| missing(&self.path))?;
            let sql = Sql::open(&self.path, OpenFlags::empty())?;
            let (path, clock) = (self.path.clone(), self.clock.clone());
            let mut file =
                FileTransaction { sql, path, clock, now: Time::default(), _listing: listing };
            file.sql.script("PRAGMA temp_store = MEMORY; BEGIN")?;
            // It is the first read that fixes the instant.
            if found_format(&file.sql)?.ok_or_else(|| missing(&self.path))? == 1 {
                file.sql.script(FORMAT_1_AS_2)?;
            }
            file.sql.script("PRAGMA query_only = ON")?;
            file.now = self.clock.wall();
            Ok(file)
        })
    }
}

fn missing(path: &Path) -> Error {
    no_database(format_args!("at {}", Quoted(&path.to_string_lossy())))
}

/// Makes `attempt` again for as long as another connection is in its way.
pub(super) fn until_free<T>(
    requester: &Requester,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(done) = unless_busy(attempt())? {
            return Ok(done);
        }
        requester.check()?;
        pause(started);
    }
}

impl Source for FileSource {
    fn begin(&self, requester: &Requester) -> Result<Box<dyn ReadTransaction + '_>> {
        Ok(Box::new(self.read(requester)?))
    }

    fn query(&self, query: Query, limit: &TimeLimit, requester: &Requester) -> Result<Fetched> {
        query.run(&mut self.read(requester)?.tables(), limit)
    }
}

/// Whoever reads through this keeps the database open, so the writer's connection still closes last.
impl Source for Sqlite {
    fn begin(&self, requester: &Requester) -> Result<Box<dyn ReadTransaction + '_>> {
        self.readers.files.check_in_place()?;
        self.file.begin(requester)
    }

    fn query(&self, query: Query, limit: &TimeLimit, requester: &Requester) -> Result<Fetched> {
        self.file.query(query, limit, requester)
    }
}

pub(super) struct FileTransaction {
    pub(super) sql: Sql,
    path: PathBuf,
    clock: Clock,
    now: Time,
    /// This comes last, so that the file counts as open for as long as the connection is.
    _listing: OpenFileGuard,
}

impl Drop for FileTransaction {
    fn drop(&mut self) {
        if fs::metadata(with_suffix(&self.path, "-wal")).is_ok_and(|log| log.len() > 0) {
            let _ = self.sql.keep_log_on_close();
        }
    }
}

impl FileTransaction {
    fn tables(&self) -> RecordTables<'_, ()> {
        RecordTables { sql: &self.sql, clock: &self.clock, leases: () }
    }

    fn each<T>(
        &self,
        query: &str,
        params: impl rusqlite::Params,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
        mut visit: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        self.sql.each(query, params, |row| {
            outcome = visit(read(row)?);
            Ok(outcome.is_ok())
        })?;
        outcome
    }
}

impl ReadTransaction for FileTransaction {
    fn now(&self) -> Time {
        self.now
    }

    fn collections(&mut self) -> Result<Vec<StoredCollection>> {
        let mut collections = Vec::new();
        let query = "SELECT name, coalesce(expired, 0) FROM leasehold_collections LEFT JOIN (
                SELECT +collection AS name, count(*) AS expired FROM leasehold_records
                WHERE expires_at <= ?1 GROUP BY 1
            ) USING (name) ORDER BY name";
        let read = |row: &Row<'_>| <(std::sync::Arc<str>, u64)>::try_from(row);
        self.each(query, [self.now.as_nanos()], read, |(name, expired)| {
            let head = self.tables().head(&name)?;
            collections.push(StoredCollection { name, head, expired });
            Ok(())
        })?;
        Ok(collections)
    }

    fn leases(&mut self) -> Result<LeaseSnapshot> {
        let (folder, reading) =
            (with_suffix(&self.path, LOCKS_SUFFIX), WallReading::take(&self.clock));
        // After a step back of the clock, the stored times are still those of the clock before it.
        let mut leases =
            LeaseSnapshot::new(reading.now + ClockRecord::new(&folder).step_back(reading));
        let read = |row: &Row<'_>| <(u64, String)>::try_from(row);
        self.each("SELECT id, row FROM leasehold_leases", [], read, |(id, json)| {
            leases.add(RowId(id), &json)
        })?;
        let presence = Presence::new(&folder);
        leases.find_dead(|process| presence.is_dead(process).map_err(lock_file_error))?;
        Ok(leases)
    }

    fn last_fence(&mut self) -> Result<u64> {
        self.sql.one("SELECT lease_counter FROM leasehold_meta", [], |row| row.get(0))
    }

    fn retry_keys(&mut self, visit: Visit<'_, (Secret, IdempotencyRecord)>) -> Result<()> {
        let query = "SELECT key, expires_at, receipt FROM leasehold_receipts
            WHERE +expires_at > ?1 ORDER BY key";
        let read = |row: &Row<'_>| <(String, u64, String)>::try_from(row);
        self.each(query, [self.now.as_nanos()], read, |(key, expires_at, json)| {
            let damaged = || Error::new(Code::Corrupt, "a retry key in the database is damaged");
            let record = IdempotencyRecord { expires_at: Time::from_nanos(expires_at), json };
            visit((Secret::parse(&key).ok_or_else(damaged)?, record))
        })
    }

    fn records(&mut self, with_entries: bool, visit: Visit<'_, StoredRecord>) -> Result<()> {
        let query = "SELECT version, created, expires_at, schema, value, collection, id,
                coalesce(CASE WHEN ?1 THEN entries END, x'')
            FROM leasehold_records ORDER BY collection, id";
        let read = |row: &Row<'_>| {
            let address = Address { collection: row.get(5)?, id: row.get(6)? };
            Ok((address, read_row(row)?, row.get::<_, Vec<u8>>(7)?))
        };
        let exists = "SELECT EXISTS (SELECT 1 FROM leasehold_entries WHERE entry = ?1 AND id = ?2)";
        self.each(query, [with_entries], read, |(address, row, list)| {
            let look_up = |entry: &[u8]| {
                Ok((entry.to_vec(), self.sql.one(exists, (entry, &address.id), |row| row.get(0))?))
            };
            let entries = noted_entries(&list).map(look_up).collect::<Result<_>>()?;
            visit(StoredRecord { address, row, entries })
        })
    }

    fn entries(&mut self, owners: &IndexOwners, visit: Visit<'_, StoredEntry>) -> Result<()> {
        let record = "SELECT coalesce(entries, x''), expires_at FROM leasehold_records
            WHERE collection = ?1 AND id = ?2 AND value IS NOT NULL";
        let read = |row: &Row<'_>| <(Vec<u8>, String)>::try_from(row);
        self.each(
            "SELECT entry, id FROM leasehold_entries ORDER BY entry",
            [],
            read,
            |(entry, id)| {
                let collection = entry.first_chunk().and_then(|index| owners.get(index));
                let found = self.sql.optional(record, (collection, &id), |row| row.try_into())?;
                let (list, expires_at): (Vec<u8>, Option<u64>) = found.unwrap_or_default();
                let is_noted = noted_entries(&list).any(|noted| noted == entry);
                visit(StoredEntry {
                    entry,
                    id,
                    is_noted,
                    expires_at: expires_at.map(Time::from_nanos),
                })
            },
        )
    }

    fn check_tables(&mut self, visit: Visit<'_, String>) -> Result<()> {
        let read = |row: &Row<'_>| row.get::<_, String>(0);
        self.each("PRAGMA main.integrity_check", [], read, |damage| match &*damage {
            "ok" => Ok(()),
            _ => visit(format!("SQLite's integrity check says {}", Quoted(&damage))),
        })?;
        let unfed = "SELECT DISTINCT name FROM leasehold_collections CROSS JOIN leasehold_records AS r
            WHERE collection = name AND version > floor AND NOT EXISTS (
                SELECT 1 FROM leasehold_changes WHERE (collection, version, id) = (name, r.version, r.id))";
        self.each(unfed, [], read, |name| {
            visit(format!("the change feed of {} lacks a change", Quoted(&name)))
        })
    }
}
