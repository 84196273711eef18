//! Temporary files, each locked by its writer so that the kernel tells which are abandoned.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::mem;
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};

use super::fault::failed;
use super::{names, platform};
use crate::error::Result;

/// A new file under a unique name. Dropping it has a blocking thread remove it.
#[derive(Debug)]
pub(crate) struct Temporary {
    dir: Arc<Dir>,
    /// Empty once the file has been renamed or removed.
    name: String,
    file: File,
}

impl Temporary {
    /// Creates one in `dir` and lets `fill` write it. If that fails, nothing is left behind.
    ///
    /// A `private` one can be opened only by its owner. Others get the mode of any new file.
    pub(crate) fn create<R>(
        dir: &Arc<Dir>,
        private: bool,
        fill: impl FnOnce(&mut File) -> Result<R>,
    ) -> Result<(Self, R)> {
        let mut temporary = Self::empty(dir, private)?;
        match fill(&mut temporary.file) {
            Ok(output) => Ok((temporary, output)),
            Err(error) => {
                temporary.discard();
                Err(error)
            }
        }
    }

    fn empty(dir: &Arc<Dir>, private: bool) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        if private {
            platform::make_private(&mut options);
        }
        loop {
            let name = names::temporary()?;
            let file = dir.open_with(&name, &options).map_err(failed("create", &name))?.into_std();
            // Until it is locked, a sweep can take it. Where nothing locks, nothing is swept.
            let swept = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            if !swept && dir.try_exists(&name).map_err(failed("inspect", &name))? {
                return Ok(Self { dir: Arc::clone(dir), name, file });
            }
        }
    }

    /// Puts the file in the place of `name`, in one step and without syncing. If that fails, the
    /// file is removed.
    pub(crate) fn rename(mut self, dir: &Dir, name: &OsStr) -> Result<()> {
        if let Err(cause) = self.dir.rename(&self.name, dir, name) {
            self.discard();
            return Err(failed("replace", name)(cause));
        }
        self.name.clear();
        Ok(())
    }

    /// Removes the file now. One that cannot be removed is left to [`sweep`].
    pub(crate) fn discard(mut self) {
        let _ = self.dir.remove_file(mem::take(&mut self.name));
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if self.name.is_empty() {
            // A process that is being spawned shares the handle, so closing it would not do.
            let _ = self.file.unlock();
        } else {
            let (dir, name) = (Arc::clone(&self.dir), mem::take(&mut self.name));
            crate::rt::spawn_blocking(move || drop(dir.remove_file(name)));
        }
    }
}

/// Removes from `dir` the temporary files whose writers have died, as far as it can.
pub(crate) fn sweep(dir: &Dir) {
    for entry in dir.entries().into_iter().flatten().map_while(Result::ok) {
        if names::is_temporary(&entry.file_name())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = entry.open_with(OpenOptions::new().write(true))
            && let file = file.into_std()
            && file.try_lock().is_ok()
        {
            let _ = entry.remove_file();
        }
    }
}
