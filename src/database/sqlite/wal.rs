//! Keeps the write-ahead log from filling a small disk.
//!
//! SQLite copies the log into the database, and starts it again, when it reaches 16 MiB. On a disk
//! with less room than that it would never get there, and every write would fail.

use super::connection::Sql;
use super::files::DatabaseFiles;

#[derive(Debug, Default)]
pub(super) struct WalLimit {
    /// The log's length at the last commit. The free space matters only when it has grown.
    last_bytes: u64,
}

impl WalLimit {
    /// Empties the log while the disk still has room to copy it into the database.
    pub(super) fn after_commit(&mut self, sql: &Sql, files: &DatabaseFiles, bytes: u64) {
        let has_grown = bytes > std::mem::replace(&mut self.last_bytes, bytes);
        if has_grown && files.free_bytes().is_some_and(|free| free / 2 < bytes) {
            // If a reader is in the way, the next commit grows the log and tries again.
            let _ = sql.checkpoint("TRUNCATE");
        }
    }

    /// Empties the log after a write has found no room, as under a quota that the free space does
    /// not show. Returns whether that freed anything.
    pub(super) fn make_room(&mut self, sql: &Sql) -> bool {
        let Some(pages @ 1..) = sql.checkpoint("PASSIVE") else { return false };
        // This much is known to fit, so from now on SQLite starts the log again before it gets there.
        let _ = sql.script(&format!("PRAGMA wal_autocheckpoint = {}", (pages / 2).max(64)));
        sql.checkpoint("TRUNCATE").is_some()
    }
}
