//! From the user's path to the folder and name of the file behind it.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::{self, LockFile, MOST_LINKS, failed, if_present};

/// The user's path. It is followed anew by each call, since links and folders can change.
pub(super) struct Location {
    path: PathBuf,
    swept: AtomicBool,
}

/// The file that a path led to.
pub(super) struct Target {
    pub(super) dir: Arc<Dir>,
    pub(super) name: OsString,
}

impl Location {
    pub(super) fn new(path: &Path) -> Self {
        // A path that cannot be made absolute is reported by the first call that uses it.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, swept: AtomicBool::new(false) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn bytes(&self) -> Result<Option<Vec<u8>>> {
        let (folder, name) = self.follow()?;
        let dir = if_present(Dir::open_ambient_dir(&folder, ambient_authority()));
        let Some(dir) = dir.map_err(failed("open", &folder))? else { return Ok(None) };
        Target { dir: Arc::new(dir), name }.bytes()
    }

    /// Gets ready to write: makes the folder, and clears it once of what dead writers left.
    pub(super) fn prepare(&self) -> Result<(Target, LockFile)> {
        let (folder, name) = self.follow()?;
        let dir = Arc::new(open_or_create(&folder)?);
        if !self.swept.swap(true, Ordering::Relaxed) {
            atomic::sweep(&dir);
        }
        let lock = LockFile::new(&dir, &name)?;
        Ok((Target { dir, name }, lock))
    }

    /// Follows symlinks by hand, because the last may point at a file that is yet to be made.
    fn follow(&self) -> Result<(PathBuf, OsString)> {
        let mut path = self.path.clone();
        for _ in 0..MOST_LINKS {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
            if atomic::is_reserved(name) {
                return Err(self.invalid("has a name that is kept for lock and temporary files"));
            }
            if !path.is_symlink() {
                return Ok((folder.to_owned(), name.to_owned()));
            }
            path = folder.join(path.read_link().map_err(failed("follow", &path))?);
        }
        Err(self.invalid("does not lead to a file"))
    }

    pub(super) fn invalid(&self, why: &str) -> Error {
        Error::new(Code::InvalidInput, format!("{self} {why}"))
    }
}

/// Syncs the parent of each folder that it makes, or a crash could take the new file with it.
fn open_or_create(folder: &Path) -> Result<Dir> {
    let open =
        |path| Dir::open_ambient_dir(path, ambient_authority()).map_err(failed("open", path));
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    if missing > 0 {
        std::fs::create_dir_all(folder).map_err(failed("create", folder))?;
        for parent in folder.ancestors().skip(1).take(missing) {
            atomic::sync_folder(&open(parent)?).map_err(failed("create", folder))?;
        }
    }
    open(folder)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.path.to_string_lossy()).fmt(f)
    }
}

impl Target {
    pub(super) fn bytes(&self) -> Result<Option<Vec<u8>>> {
        atomic::read(&self.dir, &self.name, FILE_BYTES)
    }
}
