//! Tells which processes are alive, by a file that each keeps locked.
//!
//! The kernel drops the lock when its process dies, however it dies, and children do not inherit the
//! descriptor. No two processes use the same name, so a dead process's file can be removed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::lock::ProcessId;

const EXTENSION: &str = "alive";

#[derive(Debug)]
pub(super) struct Presence {
    folder: PathBuf,
    own: Option<(ProcessId, File)>,
}

impl Presence {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, own: None }
    }

    /// Call this only under the database's write lock, which keeps one process's sweep from finding
    /// another's file made but not yet locked.
    pub(super) fn own(&mut self) -> io::Result<ProcessId> {
        let process = match self.own {
            Some((process, _)) if self.path(process).try_exists()? => return Ok(process),
            // Somebody has tidied the file away. What the others have not yet taken for a dead
            // process's is still this one's.
            Some((process, _)) => process,
            None => {
                ProcessId(getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?)
            }
        };
        fs::create_dir_all(&self.folder)?;
        self.sweep()?;
        let file = File::create_new(self.path(process))?;
        file.lock()?;
        self.own = Some((process, file));
        Ok(process)
    }

    pub(super) fn dead(&self, processes: Vec<ProcessId>) -> io::Result<Vec<ProcessId>> {
        let own = self.own.as_ref().map(|(process, _)| *process);
        let mut dead = Vec::new();
        for process in processes {
            if Some(process) != own && remove_if_dead(&self.path(process))? {
                dead.push(process);
            }
        }
        Ok(dead)
    }

    /// Removes the files of processes that died holding nothing, which nobody else asks after.
    fn sweep(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                remove_if_dead(&path)?;
            }
        }
        Ok(())
    }

    fn path(&self, process: ProcessId) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", process.0))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let Some((process, _)) = self.own {
            let _ = fs::remove_file(self.path(process));
        }
    }
}

/// Returns whether the file's process is dead.
fn remove_if_dead(path: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        file => file?,
    };
    // Shared, so that two who ask at once do not take each other for its owner.
    match file.try_lock_shared() {
        Ok(()) => {
            // A file that stays is only found dead again.
            let _ = fs::remove_file(path);
            Ok(true)
        }
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
