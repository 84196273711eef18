//! The syncs that SQLite leaves out.
//!
//! SQLite syncs each commit before it returns, but that leaves three ways to lose one in a power cut:
//!
//! - It ignores a failure to sync the folder of a new log or journal. Without its name the log is lost
//!   with all its commits, and without the journal a commit is left half made.
//! - A commit can be seen before it is synced, if its process is killed just then or the sync fails. A
//!   write that is repeated would then be acknowledged on the strength of it, with nothing written.
//! - After a failed sync Linux keeps the pages in its cache but never writes them. Whoever next recovers
//!   the log finds that commit, and all that is appended after it is out of reach on the disk.
//!
//! | Journal | Such a commit comes to light | So this crate syncs |
//! |---|---|---|
//! | Log | as the database is opened | the log and the folder, on opening. The first to open it writes the log again before that |
//! | Rollback | at once, by the removal of the journal | the folder, before each commit and before it gives the outcome that a retry key has stored |

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::connection::{Sql, unless_busy};
use super::files::{DatabaseFiles, with_suffix};
use crate::error::{Code, Error, Result};

/// Makes all that is in the log of the database at `path`, and the log's name, survive a crash.
pub(super) fn sync_log(sql: &Sql, path: &Path) -> Result<()> {
    // After a switch of the journal, it takes a read to open the log.
    sql.script("PRAGMA schema_version")?;
    // SQLite has no lock on the log, so closing this descriptor drops none.
    let log = File::options().read(true).write(true).open(with_suffix(path, "-wal"));
    let log = log.map_err(sync_error)?;
    if log.metadata().is_ok_and(|log| log.len() > 0)
        && !DatabaseFiles::is_open(path)
        && let Some(_no_other_writer) = unless_busy(sql.begin_write())?
    {
        // A disk that is too full for this has to stay readable.
        let _ = write_again(&log);
    }
    sync(&log).map_err(sync_error)?;
    sync_journal_name(path)
}

fn write_again(mut file: &File) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut buffer)? {
        file.seek(SeekFrom::Current(-(length as i64)))?;
        file.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Makes the creation or the removal of a journal beside the database at `path` survive a crash.
pub(super) fn sync_journal_name(path: &Path) -> Result<()> {
    sync_name(path).map_err(sync_error)
}

/// Syncs the folder that `path` is in, where that can be done.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    if cfg!(windows) {
        return Ok(());
    }
    match File::open(path.parent().unwrap_or(path)).and_then(|folder| sync(&folder)) {
        // The folder may not be readable, and some network file systems have no such operation.
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
            Ok(())
        }
        outcome => outcome,
    }
}

fn sync(file: &File) -> io::Result<()> {
    // On macOS the first also flushes the drive's cache, which not every file system can do.
    #[cfg(target_vendor = "apple")]
    return file.sync_all().or_else(|_| match rustix::fs::fsync(file) {
        Err(rustix::io::Errno::NOTSUP) => Err(io::ErrorKind::Unsupported.into()),
        outcome => Ok(outcome?),
    });
    #[cfg(not(target_vendor = "apple"))]
    file.sync_all()
}

fn sync_error(cause: io::Error) -> Error {
    Error::caused(Code::Storage, "the database cannot be synced to its disk", cause)
}
