//! The document on the disk: finding it, locking it, and reading it.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::{self, LockFile, LockFileGuard, if_present, io_error};
use crate::fs::json_text::{JsonText, Syntax};
use crate::fs::spelling;
use crate::fs::sys::MAX_SYMLINKS;
use crate::json::IdFields;
use crate::rt::{Deadline, TimeLimit};
use crate::unexpanded;

/// What a request says that it was waiting for.
pub(super) const FILE: &str = "the JSON file";
pub(super) const WRITERS: &str = "the JSON file and its other writers";

/// The user's path, and how to read the file there. It is followed anew by each call, since links and
/// folders can change.
pub(super) struct DocumentPath {
    path: PathBuf,
    pub(super) syntax: Syntax,
    pub(super) ids: IdFields,
    is_tidied: AtomicBool,
}

/// The file that a path led to, with its lock held.
pub(super) struct LockedFile {
    folder: PathBuf,
    pub(super) dir: Arc<Dir>,
    pub(super) name: OsString,
    _guard: LockFileGuard,
    _slot: atomic::LapsingSlot,
}

impl DocumentPath {
    pub(super) fn new(path: &Path) -> Self {
        // A path that cannot be made absolute is reported by the first call that uses it.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self {
            path,
            syntax: Syntax::Json,
            ids: IdFields::default(),
            is_tidied: AtomicBool::new(false),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn bytes(&self, limit: &TimeLimit) -> Result<Option<Vec<u8>>> {
        let (folder, name) = self.follow()?;
        let dir = if_present(Dir::open_ambient_dir(&folder, ambient_authority()));
        let Some(dir) = dir.map_err(io_error("open", &folder))? else { return Ok(None) };
        atomic::read(&dir, &stored_name(&dir, name, limit)?, FILE_BYTES)
    }

    /// `bytes` are `None` for a file that is missing.
    pub(super) fn text(&self, bytes: Option<Vec<u8>>) -> Result<Option<JsonText>> {
        bytes.map(|bytes| JsonText::decode(&bytes, self.syntax, self)).transpose()
    }

    pub(super) fn value<T: DeserializeOwned + Default>(
        &self,
        text: Option<&JsonText>,
    ) -> Result<T> {
        text.map_or_else(|| Ok(T::default()), |text| text.value(self))
    }

    /// Makes the folder if it is missing, and waits for the file's other writers.
    ///
    /// A handle's first call also removes the temporary files of dead writers, as time allows.
    pub(super) async fn lock(&self, deadline: &mut Deadline) -> Result<LockedFile> {
        let limit = deadline.time_limit();
        let lock = async {
            let slot = atomic::lapsing(atomic::document_slot(&self.path).await?)?;
            let (folder, name) = self.follow()?;
            let dir = Arc::new(open_or_create(&folder)?);
            if !self.is_tidied.swap(true, Ordering::Relaxed) {
                atomic::remove_abandoned(&dir, &limit);
            }
            let name = atomic::retry_read(&limit, || stored_name(&dir, name.clone(), &limit))?;
            let guard = LockFile::new(&dir, &name)?.acquire(WRITERS).await?;
            Ok(LockedFile { folder, dir, name, _guard: guard, _slot: slot })
        };
        deadline.race(lock).await.map_err(|interrupt| interrupt.waiting_for(WRITERS))?
    }

    /// Follows symlinks by hand, because the last link may point at a file that is yet to be made.
    fn follow(&self) -> Result<(PathBuf, OsString)> {
        unexpanded::check_path(&self.path)?;
        let mut path = self.path.clone();
        for _ in 0..MAX_SYMLINKS {
            if spelling::names_a_folder(&path) {
                return Err(self.invalid("ends in a slash, so it names a folder and not a file"));
            }
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
            spelling::check_name(&name.to_string_lossy())?;
            if atomic::is_reserved(name) {
                return Err(self.invalid("has a name that is kept for lock and temporary files"));
            }
            if !path.is_symlink() {
                return Ok((folder.to_owned(), name.to_owned()));
            }
            path = folder.join(path.read_link().map_err(io_error("follow", &path))?);
        }
        Err(self.invalid("does not lead to a file"))
    }

    pub(super) fn invalid(&self, why: &str) -> Error {
        Error::new(Code::InvalidInput, format!("{self} {why}"))
    }
}

/// The lock is named after this, so that every spelling of a file has the same one.
fn stored_name(dir: &Dir, name: OsString, limit: &TimeLimit) -> Result<OsString> {
    let found = name.to_str().map(|name| spelling::find(dir, name, name, limit)).transpose()?;
    Ok(found.flatten().map_or(name, |(stored, _)| stored.into()))
}

fn open_or_create(folder: &Path) -> Result<Dir> {
    if !folder.exists() {
        std::fs::create_dir_all(folder).map_err(io_error("create", folder))?;
    }
    Dir::open_ambient_dir(folder, ambient_authority()).map_err(io_error("open", folder))
}

impl fmt::Display for DocumentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.path.to_string_lossy()).fmt(f)
    }
}

impl LockedFile {
    /// Call this before the file is created.
    pub(super) fn sync_ancestors(&self) -> Result<()> {
        self.folder.ancestors().skip(1).try_for_each(|folder| {
            let dir = Dir::open_ambient_dir(folder, ambient_authority());
            atomic::sync_ancestor(dir).map_err(io_error("sync", folder))
        })
    }

    pub(super) fn bytes(&self, limit: &TimeLimit) -> Result<Option<Vec<u8>>> {
        atomic::retry_read(limit, || atomic::read(&self.dir, &self.name, FILE_BYTES))
    }
}

/// Tells one content of the file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentHash {
    Missing,
    Hashed([u8; 32]),
}

impl ContentHash {
    pub(super) fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::Missing, |bytes| Self::Hashed(Sha256::digest(bytes).into()))
    }
}
