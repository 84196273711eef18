//! The files by which launches find their shared process.
//!
//! All are in one private folder, and are named `NAME-HASH` with one of these extensions:
//!
//! | Extension | Is |
//! |---|---|
//! | `alive` | Locked by the shared process until it exits. Whoever has this lock *is* that process |
//! | `start` | Locked by the one launch that may probe `alive` and start a process |
//! | `address` | The [`Address`], while the process accepts clients |
//! | `sock` | The socket, on Unix |
//! | `log` | The process's stdout and stderr |
//!
//! The kernel drops a lock when its holder dies. Only the holder of `alive` writes `address` and
//! `sock`, and it replaces what it finds, so stale ones do no harm.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::sys;
use crate::error::{Code, Error, Result};

/// Tells a process that it was started as the shared one. Its value is the stem of the files.
pub(super) const SHARED_PROCESS: &str = "LEASEHOLD_SHARED_PROCESS";

/// A socket's whole path has at most 103 bytes on macOS, whose temporary folder takes 49.
const NAME_CHARS: usize = 12;
const HASH_BYTES: usize = 10;
/// How long the files of a process that has ended are kept, from the last line of its log.
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug)]
pub(super) struct Place {
    folder: PathBuf,
    pub(super) stem: String,
}

/// How to reach a shared process, and how to know it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) pid: u32,
    /// Random text for the name of the pipe, on Windows. Other users can list such names.
    pub(super) pipe: String,
    /// Random text that the process sends first, and that only its user can read here.
    pub(super) secret: String,
}

impl Place {
    /// The place for launches that have `name` and all of `identity` in common.
    pub(super) fn new<'a>(
        name: &'a str,
        identity: impl Iterator<Item = &'a OsStr>,
    ) -> Result<Self> {
        let mut hasher = Sha256::new();
        for part in [name.as_ref()].into_iter().chain(identity) {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part.as_encoded_bytes());
        }
        Self::at(prefix(name) + &hex::encode(&hasher.finalize()[..HASH_BYTES]))
    }

    /// The place that this process was started to serve, if it was.
    ///
    /// The hash is taken on trust. If it were worked out again, a configuration that differs in each
    /// process would make each start another, without end. The name is checked, since a shared process
    /// passes its environment on to any other server that it launches.
    pub(super) fn inherited(name: &str) -> Result<Option<Self>> {
        let stem = env::var(SHARED_PROCESS).ok().filter(|stem| {
            let hash = stem.strip_prefix(&prefix(name));
            hash.is_some_and(|hash| hex::decode(hash).is_ok_and(|hash| hash.len() == HASH_BYTES))
        });
        stem.map(Self::at).transpose()
    }

    fn at(stem: String) -> Result<Self> {
        let folder = sys::folder().and_then(std::path::absolute).map_err(|error| {
            Error::caused(Code::Storage, "there is no folder for the shared process", error)
        })?;
        Ok(Self { folder, stem })
    }

    pub(super) fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(&self.stem).with_extension(extension)
    }

    /// Makes the folder if it is missing, and checks that it is this user's alone.
    pub(super) fn prepare(&self) -> Result<()> {
        sys::make_private(&self.folder).map_err(|error| unusable(&self.folder, error))
    }

    /// Takes one of the two locks, unless another process has it.
    pub(super) fn try_lock(&self, extension: &str) -> Result<Option<File>> {
        let path = self.file(extension);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|error| unusable(&path, error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(unusable(&path, error)),
        }
    }

    /// The address, unless there is none or it is only half written.
    pub(super) fn address(&self) -> Option<Address> {
        serde_json::from_slice(&fs::read(self.file("address")).ok()?).ok()
    }

    pub(super) fn publish(&self, address: &Address) -> Result<()> {
        let path = self.file("address");
        let json = serde_json::to_vec(address).expect("an address is plain JSON data");
        fs::write(&path, json).map_err(|error| unusable(&path, error))
    }

    /// Removes the address and the socket. If that fails they are merely stale.
    pub(super) fn withdraw(&self) {
        for extension in ["address", "sock"] {
            let _ = fs::remove_file(self.file(extension));
        }
    }

    /// Removes the old files of other places that have no process, since each build and configuration
    /// leaves some. What cannot be removed is left for the next time.
    pub(super) fn remove_old_neighbours(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Some(stem) = name.to_str().and_then(|name| name.strip_suffix(".log")) else {
                continue;
            };
            let written = entry.metadata().and_then(|log| log.modified());
            let other = Self { folder: self.folder.clone(), stem: stem.to_owned() };
            if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT))
                && let Ok(Some(_start)) = other.try_lock("start")
                && let Ok(Some(_alive)) = other.try_lock("alive")
            {
                for extension in ["address", "sock", "log", "alive", "start"] {
                    let _ = fs::remove_file(other.file(extension));
                }
            }
        }
    }
}

/// As much of a server's name as is safe in a file's.
fn prefix(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    name.chars().take(NAME_CHARS).map(safe).chain(['-']).collect()
}

pub(super) fn unusable(path: &Path, error: io::Error) -> Error {
    // Whoever reads this is starting a server, and sees only the message.
    let variable = sys::FOLDER_VARIABLE;
    let context = format_args!("cannot use {path:?}, which {variable} can move elsewhere");
    Error::caused(Code::Storage, context, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stem(name: &str, identity: &[&str]) -> String {
        Place::new(name, identity.iter().map(OsStr::new)).unwrap().stem
    }

    #[test]
    fn any_difference_gives_another_place() {
        assert_eq!(stem("a", &["1", "x"]), stem("a", &["1", "x"]));
        for other in [stem("A", &["1", "x"]), stem("a", &["2", "x"]), stem("a", &["1x", ""])] {
            assert_ne!(stem("a", &["1", "x"]), other);
        }
    }

    #[test]
    fn a_name_is_never_a_path() {
        assert!(stem("../é/x.y and much more", &[]).starts_with("_____x_y_and-"));
    }
}
