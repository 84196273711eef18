//! Tells which processes are alive, by files that they keep locked.
//!
//! The kernel drops a lock when its process dies, however it dies, and children do not inherit the
//! descriptor. No two processes use the same name, so anyone may remove a file that is not locked.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::lock::ProcessId;
use crate::side_access;

const EXTENSION: &str = "alive";

/// A file that is locked until this is dropped, and then removed.
#[derive(Debug)]
pub(super) struct LivenessFile {
    path: PathBuf,
    _file: File,
}

impl LivenessFile {
    fn create(path: PathBuf) -> io::Result<Self> {
        let file = side_access::create_file(&path)?;
        file.lock()?;
        Ok(Self { path, _file: file })
    }

    /// Makes `STEM.RANDOM.EXTENSION` in `folder`, and the folder too if it is missing.
    pub(super) fn create_unique(folder: &Path, stem: &str, extension: &str) -> io::Result<Self> {
        side_access::create_folder(folder)?;
        loop {
            let file = Self::create(folder.join(format!("{stem}.{:016x}.{extension}", random()?)))?;
            // Before it was locked, another process may have taken it for a dead one's.
            if file.path.try_exists()? {
                return Ok(file);
            }
        }
    }

    pub(super) fn remove(&self) {
        // A file that stays is removed by the next process to find it unlocked.
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for LivenessFile {
    fn drop(&mut self) {
        self.remove();
    }
}

/// What becomes of a file that is found not to be locked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeadFiles {
    Remove,
    Leave,
}

/// The locked files in `folder` that have this extension.
pub(super) fn live_files(
    folder: &Path,
    extension: &str,
    dead: DeadFiles,
) -> io::Result<Vec<PathBuf>> {
    let mut live = Vec::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(live),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_some_and(|found| found == extension) && !is_dead(&path, dead)? {
            live.push(path);
        }
    }
    Ok(live)
}

/// The files of the processes that take part in the lease table, each named for its [`ProcessId`].
#[derive(Debug)]
pub(super) struct Presence {
    folder: PathBuf,
    own: Option<(ProcessId, LivenessFile)>,
}

impl Presence {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), own: None }
    }

    /// This process, whose file is made if it is missing. Call it only under the database's write
    /// lock, which keeps another process from finding that file made but not yet locked.
    pub(super) fn own(&mut self) -> io::Result<ProcessId> {
        let process = match &self.own {
            Some((process, file)) if file.path.try_exists()? => return Ok(*process),
            // Somebody has tidied the file away. What the others have not yet taken for a dead
            // process's is still this one's.
            Some((process, _)) => *process,
            None => ProcessId(random()?),
        };
        side_access::create_folder(&self.folder)?;
        // Nobody else asks after a process that died holding nothing, so its file is removed here.
        live_files(&self.folder, EXTENSION, DeadFiles::Remove)?;
        let created = LivenessFile::create(self.path(process))?;
        if let Some((_, mut old)) = self.own.replace((process, created)) {
            // The old file's name is now the new one's.
            old.path.clear();
        }
        Ok(process)
    }

    pub(super) fn dead(&self, processes: Vec<ProcessId>) -> io::Result<Vec<ProcessId>> {
        let own = self.own.as_ref().map(|(process, _)| *process);
        let mut dead = Vec::new();
        for process in processes {
            if Some(process) != own && is_dead(&self.path(process), DeadFiles::Remove)? {
                dead.push(process);
            }
        }
        Ok(dead)
    }

    /// Unlike [`dead`](Self::dead), this leaves a dead process's file where it is.
    pub(super) fn is_dead(&self, process: ProcessId) -> io::Result<bool> {
        is_dead(&self.path(process), DeadFiles::Leave)
    }

    fn path(&self, process: ProcessId) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", process.0))
    }
}

fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))
}

/// Returns whether the file's process is dead.
fn is_dead(path: &Path, dead: DeadFiles) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        file => file?,
    };
    // The lock is shared, so that two who ask at once do not take each other for its owner.
    match file.try_lock_shared() {
        Ok(()) => {
            if dead == DeadFiles::Remove {
                // A file that stays is only found dead again.
                let _ = fs::remove_file(path);
            }
            Ok(true)
        }
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
