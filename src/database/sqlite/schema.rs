//! The tables, and making or migrating them.

use std::time::Duration;

use super::connection::Sql;
use crate::database::format::{FORMAT, check_format, migrations};
use crate::database::settings::{Durability, Journal, Settings};
use crate::error::{Code, Error, Quoted, Result};

const MIGRATIONS: [&str; 2] = [FORMAT_1, FORMAT_2];

/// Every format keeps `leasehold_meta.format`, so that an older release can refuse it.
const FORMAT_1: &str = "
    CREATE TABLE leasehold_meta (
        format INTEGER NOT NULL,
        lease_logged INTEGER NOT NULL,
        lease_counter INTEGER NOT NULL
    ) STRICT;
    INSERT INTO leasehold_meta VALUES (1, 0, 0);
    CREATE TABLE leasehold_leases (id INTEGER PRIMARY KEY, row TEXT NOT NULL) STRICT;
    CREATE TABLE leasehold_lease_log (entry INTEGER PRIMARY KEY, id INTEGER NOT NULL) STRICT;

    CREATE TABLE leasehold_collections (
        name TEXT PRIMARY KEY,
        floor INTEGER NOT NULL,
        len INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE leasehold_records (
        collection TEXT NOT NULL,
        id TEXT NOT NULL,
        version INTEGER NOT NULL,
        created INTEGER NOT NULL,
        value TEXT
    ) STRICT;
    CREATE UNIQUE INDEX leasehold_records_by_id ON leasehold_records (collection, id);
    -- The changes above each collection's floor. Appending one dirties a single page, where an
    -- index by version would dirty two. The last is the collection's version.
    CREATE TABLE leasehold_changes (
        collection TEXT NOT NULL,
        version INTEGER NOT NULL,
        id TEXT NOT NULL,
        PRIMARY KEY (collection, version)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE leasehold_receipts (
        key TEXT PRIMARY KEY,
        expires_at INTEGER NOT NULL,
        receipt TEXT NOT NULL
    ) STRICT;
    CREATE INDEX leasehold_receipts_by_expiry ON leasehold_receipts (expires_at);
";

const FORMAT_2: &str = "
    -- What a program has to know of in order to use this database, with commas between the names.
    ALTER TABLE leasehold_meta ADD COLUMN features TEXT NOT NULL DEFAULT '';
    UPDATE leasehold_meta SET format = 2;

    ALTER TABLE leasehold_collections ADD COLUMN settings TEXT NOT NULL DEFAULT '';
    ALTER TABLE leasehold_records ADD COLUMN expires_at INTEGER;
    ALTER TABLE leasehold_records ADD COLUMN schema INTEGER;
    -- The record's rows in `leasehold_entries`, each after two bytes of its length.
    ALTER TABLE leasehold_records ADD COLUMN entries BLOB;
    CREATE INDEX leasehold_records_by_expiry ON leasehold_records (expires_at, collection, id)
        WHERE expires_at IS NOT NULL;
    -- The entries of every index. Each starts with its index's id.
    CREATE TABLE leasehold_entries (entry BLOB PRIMARY KEY, id TEXT NOT NULL) STRICT, WITHOUT ROWID;
";

/// The largest file whose every page is checked as it is opened.
const CHECKED_BYTES: i64 = 64 << 20;

/// Readies the writer's connection, and gives the file's journal. If this finds the database busy,
/// call it again.
///
/// Nothing is written until the file is known to be sound, and of a format that can be migrated.
pub(super) fn prepare(sql: &Sql, settings: &Settings) -> Result<Journal> {
    let (journal, is_current) = configure(sql, settings)?;
    if !is_current {
        migrate(sql)?;
    }
    check_stored_format(sql).map(|()| journal)
}

/// Does all of [`prepare`] but migrating. It also gives whether the file has this release's format.
pub(super) fn configure(sql: &Sql, settings: &Settings) -> Result<(Journal, bool)> {
    let reading = sql.begin_read()?;
    let is_current = found_format(sql)? == Some(FORMAT);
    let is_new: bool = sql.one("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?;
    check_pages(sql)?;
    drop(reading);

    let wanted = settings.journal.or(is_new.then_some(Journal::Wal));
    if is_new && wanted == Some(Journal::Wal) {
        // Otherwise the switch would write the first page, in a commit that lacks the crate's syncs.
        sql.secure(Journal::Rollback)?;
        sql.begin_write()?.commit()?;
    }
    let journal = set_journal(sql, wanted)?;
    if settings.journal.is_some_and(|wanted| wanted != journal) {
        return Err(Error::new(
            Code::Storage,
            "SQLite cannot use the chosen journal for this file",
        ));
    }
    // A rollback journal commits by being deleted, which only `EXTRA` syncs.
    sql.script(match settings.durability {
        Durability::Full => "PRAGMA synchronous = EXTRA",
        Durability::Relaxed => "PRAGMA synchronous = NORMAL",
    })?;
    // On macOS only these make a sync reach the disk. Relaxed durability syncs less often, but each
    // sync that it does make orders writes, and a power cut would corrupt the file without it.
    sql.script("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")?;
    // A page that many commits have changed is copied out of the log once, so a longer log is less
    // work. After one large commit it shrinks back to that length.
    sql.script("PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 16777216")?;
    sql.enlarge_cache()?;
    sql.secure(journal)?;
    if journal == Journal::Rollback {
        // While SQLite itself waits for readers it keeps new ones out, so they cannot starve a writer.
        sql.set_busy_timeout(Duration::from_millis(20))?;
    }
    Ok((journal, is_current))
}

/// The file's format, or `None` if it has no tables yet. It refuses one that this release cannot read.
pub(super) fn found_format(sql: &Sql) -> Result<Option<i64>> {
    let ours = "SELECT count(*) > 0 FROM sqlite_schema WHERE name GLOB 'leasehold_*'";
    let is_set_up: bool = sql.one(ours, [], |row| row.get(0))?;
    let found = is_set_up.then(|| stored_format(sql)).transpose()?;
    if found == Some(FORMAT) {
        check_stored_format(sql)?;
    }
    migrations(found, &MIGRATIONS).map(|_| found)
}

/// Brings the file to this release's format, inside a transaction that writes.
pub(super) fn apply_migrations(sql: &Sql) -> Result<()> {
    migrations(found_format(sql)?, &MIGRATIONS)?.iter().try_for_each(|step| sql.script(step))
}

fn stored_format(sql: &Sql) -> Result<i64> {
    sql.one("SELECT format FROM leasehold_meta", [], |row| row.get(0))
}

pub(super) fn check_stored_format(sql: &Sql) -> Result<()> {
    let format = stored_format(sql)?;
    let features = (format == FORMAT)
        .then(|| sql.one("SELECT features FROM leasehold_meta", [], |row| row.get::<_, String>(0)));
    check_format(format, &features.transpose()?.unwrap_or_default())
}

fn check_pages(sql: &Sql) -> Result<()> {
    let bytes = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    if sql.one(bytes, [], |row| row.get::<_, i64>(0))? > CHECKED_BYTES {
        return Ok(());
    }
    match sql.one("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        damage => {
            Err(Error::new(Code::Corrupt, format!("the database is damaged: {}", Quoted(damage))))
        }
    }
}

/// Returns the journal that the file has afterwards.
fn set_journal(sql: &Sql, wanted: Option<Journal>) -> Result<Journal> {
    let pragma = match wanted {
        None => "PRAGMA journal_mode",
        Some(Journal::Wal) => "PRAGMA journal_mode = WAL",
        Some(Journal::Rollback) => "PRAGMA journal_mode = DELETE",
    };
    // Stepped to its end, since that is where a switch commits and can be found busy.
    let mut journal = Journal::Rollback;
    sql.each(pragma, [], |row| {
        journal = if row.get::<_, String>(0)? == "wal" { Journal::Wal } else { Journal::Rollback };
        Ok(true)
    })?;
    Ok(journal)
}

fn migrate(sql: &Sql) -> Result<()> {
    let writing = sql.begin_write()?;
    // Another process may have got there first.
    apply_migrations(sql)?;
    writing.commit()?;
    // The file now gets the room for its tables, so that a full disk cannot keep it from taking them.
    sql.checkpoint("PASSIVE");
    Ok(())
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;

    #[test]
    fn every_sync_is_a_full_one_at_either_durability_and_with_either_journal() {
        for durability in [Durability::Full, Durability::Relaxed] {
            for journal in [Some(Journal::Wal), Some(Journal::Rollback)] {
                let folder = tempfile::tempdir().unwrap();
                let create = rusqlite::OpenFlags::SQLITE_OPEN_CREATE;
                let sql = Sql::open(&folder.path().join("state.db"), create).unwrap();
                prepare(&sql, &Settings { durability, journal, ..Settings::default() }).unwrap();
                for pragma in ["PRAGMA fullfsync", "PRAGMA checkpoint_fullfsync"] {
                    assert!(sql.one(pragma, [], |row| row.get::<_, bool>(0)).unwrap(), "{pragma}");
                }
            }
        }
    }
}
