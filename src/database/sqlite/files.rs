//! The database's files, known by more than their names.
//!
//! A database in WAL mode is three files: itself, the log (`-wal`) and the log's index (`-shm`).
//! SQLite relies on every process having the same three open, and does not notice when one is removed
//! or replaced. It then commits where nobody will look, or lets two groups of processes each write a
//! history of their own. Two checks prevent that:
//!
//! - Before and after each commit, and before it opens another connection, a process checks that the
//!   paths still lead to the files that it has open. Once they do not, its reads and commits fail.
//! - Each process names the files that it has open in a marker, which it keeps locked in the lock
//!   folder. Another is refused if it would open some of those files but not all of them.
//!
//! Because of the markers, nobody can commit where this process would not see it while the database's
//! own file is in place. So a read checks only that file, and not the log or its index.
//!
//! Looking at a file opens no descriptor, and so drops none of SQLite's locks.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::connection::{Sql, lock_file_error};
use super::presence::{DeadFiles, LivenessFile, live_files};
use crate::database::open_files::{LOCKS_SUFFIX, OpenFileGuard};
use crate::error::{Code, Error, Result};

/// What is added to the database's path to name each of its files, and what a message calls it.
const FILES: [(&str, &str); 3] =
    [("", "file"), ("-wal", "log (its -wal file)"), ("-shm", "log index (its -shm file)")];
/// A marker is named `IDENTITY-IDENTITY-IDENTITY.RANDOM.open-1`.
const MARKER_EXTENSION: &str = "open-1";

/// A file's device and inode, as text. It is empty for a file that does not exist.
type Identity = String;

#[derive(Debug)]
pub(super) struct DatabaseFiles {
    paths: [PathBuf; 3],
    /// `None` for the log and its index if the database has a rollback journal.
    ids: [Option<Inode>; 3],
    lock_folder: PathBuf,
    is_displaced: AtomicBool,
    marker: LivenessFile,
    _listing: OpenFileGuard,
}

impl DatabaseFiles {
    /// Refuses to open `path`, which need not exist, if that would split the database in two.
    pub(super) fn check_before_opening(path: &Path, dead: DeadFiles) -> Result<()> {
        // Windows does not let an open database's files be removed. There a marker can also keep its name
        // after it has been removed, and a process that is closing would look like one that is displaced.
        if cfg!(windows) {
            return Ok(());
        }
        // If the path or its lock folder cannot be used, opening fails with a better message.
        let Ok(path) = resolve(path) else { return Ok(()) };
        let markers = || live_files(&with_suffix(&path, LOCKS_SUFFIX), MARKER_EXTENSION, dead);
        let before = markers().unwrap_or_default();
        let found =
            FILES.map(|(suffix, _)| identity(look(&with_suffix(&path, suffix)).map(|(id, _)| id)));
        for marker in before {
            let name = marker.file_name().and_then(OsStr::to_str).unwrap_or_default();
            let theirs = name.split('.').next().unwrap_or_default().split('-');
            let pairs: Vec<_> =
                theirs.zip(&found).zip(FILES).filter(|((id, _), _)| !id.is_empty()).collect();
            if let Some((_, (_, what))) = pairs.iter().find(|((theirs, found), _)| theirs != found)
                && pairs.iter().any(|((theirs, found), _)| theirs == found)
                // The files may have changed because that process was the last, and has closed them.
                && markers().map_err(lock_file_error)?.contains(&marker)
            {
                let message = format!(
                    "the database's {what} has been removed or replaced while another process has it open"
                );
                return Err(Error::new(Code::Storage, message).with_next_step(
                    "Ask the operator to restart the programs that have it open.",
                ));
            }
        }
        Ok(())
    }

    /// Whether some handle, of any process, has finished opening the database at the resolved `path`.
    pub(super) fn is_open(path: &Path) -> bool {
        let markers =
            live_files(&with_suffix(path, LOCKS_SUFFIX), MARKER_EXTENSION, DeadFiles::Leave);
        markers.is_ok_and(|markers| !markers.is_empty())
    }

    /// Notes the files that a connection to `path` has just opened. It must have read from them.
    pub(super) fn opened(path: &Path, has_log: bool, listing: OpenFileGuard) -> Result<Self> {
        let paths = FILES.map(|(suffix, _)| with_suffix(path, suffix));
        let ids: [_; 3] = std::array::from_fn(|n| {
            look(&paths[n]).filter(|_| n == 0 || has_log).map(|(id, _)| id)
        });
        let lock_folder = with_suffix(path, LOCKS_SUFFIX);
        let marker = LivenessFile::create_unique(
            &lock_folder,
            &ids.map(identity).join("-"),
            MARKER_EXTENSION,
        );
        let marker = marker.map_err(lock_file_error)?;
        Ok(Self { paths, ids, lock_folder, is_displaced: false.into(), marker, _listing: listing })
    }

    pub(super) fn path(&self) -> &Path {
        &self.paths[0]
    }

    pub(super) fn has_log(&self) -> bool {
        self.ids[1].is_some()
    }

    pub(super) fn lock_folder(&self) -> &Path {
        &self.lock_folder
    }

    /// Fails if one of the files has been removed or replaced. Otherwise gives the log's length.
    pub(super) fn check_in_place(&self) -> Result<u64> {
        let mut lengths = [0; 3];
        for (n, own) in self.ids.iter().enumerate().filter_map(|(n, id)| Some((n, (*id)?))) {
            match look(&self.paths[n]) {
                Some((id, bytes)) if id == own => lengths[n] = bytes,
                _ => {
                    self.is_displaced.store(true, Ordering::Relaxed);
                    let message =
                        format!("the database's {} has been removed or replaced", FILES[n].1);
                    return Err(Error::new(Code::Storage, message)
                        .with_next_step("Ask the operator to restart this program."));
                }
            }
        }
        Ok(lengths[1])
    }

    /// Fails if a connection that is open might not see the latest commit.
    pub(super) fn check_before_reading(&self) -> Result<()> {
        let is_sound = !self.is_displaced.load(Ordering::Relaxed)
            && look(self.path()).map(|(id, _)| id) == self.ids[0];
        if is_sound { Ok(()) } else { self.check_in_place().map(drop) }
    }

    /// If the log has been removed, copies the commits that are in it into the database, where the
    /// next process will find them. That is safe only as long as nobody has started another log.
    pub(super) fn rescue_log(&self, sql: &Sql) {
        let is_unchallenged = |n: usize| match look(&self.paths[n]) {
            Some((id, _)) => Some(id) == self.ids[n],
            None => n > 0,
        };
        if self.is_displaced.load(Ordering::Relaxed) && (0..FILES.len()).all(is_unchallenged) {
            let _ = sql.checkpoint("PASSIVE");
        }
    }

    /// Readies `sql`, which is this process's last connection, to be closed.
    pub(super) fn prepare_to_close(&self, sql: &Sql) {
        // SQLite removes the log by its name as it closes, and that name may by now be another's.
        if self.check_in_place().is_err() {
            self.rescue_log(sql);
            let _ = sql.keep_log_on_close();
        }
        // Otherwise a process that is just opening would take SQLite's removal of the log for a fault.
        self.marker.remove();
    }

    /// The room that is left on the database's disk, where the system tells.
    pub(super) fn free_bytes(&self) -> Option<u64> {
        #[cfg(unix)]
        return rustix::fs::statvfs(self.path())
            .ok()
            .map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        #[cfg(not(unix))]
        None
    }
}

/// The one spelling of `path` that all of them lead to, even if its file is missing.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|missing| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// A file's device and inode. No other file can have them while this one is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Inode(u64, u64);

fn identity(id: Option<Inode>) -> Identity {
    id.map(|Inode(device, inode)| format!("{device:x}_{inode:x}")).unwrap_or_default()
}

/// The identity and the length of the file at `path`, if there is one.
fn look(path: &Path) -> Option<(Inode, u64)> {
    // Once its times have been asked for, Linux stamps a file's next write exactly, which makes the
    // sync after that write slower. So this asks for less, where it is allowed to.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        if let Ok(file) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE) {
            let device = makedev(file.stx_dev_major, file.stx_dev_minor);
            return Some((Inode(device, file.stx_ino), file.stx_size));
        }
    }
    let file = fs::metadata(path).ok()?;
    #[cfg(unix)]
    let id = Inode(
        std::os::unix::fs::MetadataExt::dev(&file),
        std::os::unix::fs::MetadataExt::ino(&file),
    );
    // Windows does not let a file that SQLite has open be removed.
    #[cfg(not(unix))]
    let id = Inode(0, 0);
    Some((id, file.len()))
}
