//! Replacing a file so that a crash at any point leaves the old one or the new one, whole.
//!
//! 1. [`stage`] writes the new content to a [`TempFile`] in the same folder, and syncs it. This is
//!    the slow step, and it needs no lock.
//! 2. [`StagedFile::commit`] renames that file over the old one, and syncs the folder.
//!
//! What is there may not have been synced: its writer may have been killed first, or its sync may have
//! failed. So a change that finds nothing left to do syncs the folder all the same, and one that makes a
//! new file first syncs the [folders above](sync_ancestor).
//!
//! A writer keeps a kernel lock on its temporary file for as long as that has its temporary name.
//! The kernel releases the locks of a process that dies, so a temporary file that can be locked has
//! been abandoned, and [`remove_abandoned`] may delete it. On Windows a lock would keep readers out of
//! the renamed file, so it is released just before the rename. There the open handle protects the file.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::{io, mem};

use cap_std::fs::{Dir, Metadata, OpenOptions};

use super::errors::{if_present, io_error};
use super::in_use::retry_change;
use super::names;
use super::read::regular_file;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::sys::{self, Access};
use crate::rt::{TimeLimit, spawn_blocking};

/// New content that is on the disk but not yet in its place. Dropping it changes nothing.
#[derive(Debug)]
#[must_use]
pub(crate) struct StagedFile {
    temporary: TempFile,
    name: OsString,
}

/// Has `write` fill a temporary file, gives it the access of the old one, and syncs it.
///
/// `name` must be missing or a regular file that this process may write; else this is `invalid_input`.
pub(crate) fn stage(
    dir: &Arc<Dir>,
    name: &OsStr,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<StagedFile> {
    let shown = name.to_string_lossy();
    let old = match regular_file(dir, name)? {
        Some(old) => {
            check_writable(&old, Quoted(&shown))?;
            check_permitted(dir, name, Quoted(&shown))?;
            if_present(Access::of(dir, name, old)).map_err(io_error("inspect", name))?
        }
        None => None,
    };
    fill(dir, name, old, write)
}

/// [`stage`] for a file whose folder is yet to be made. The temporary file goes in `above`.
pub(crate) fn stage_new(
    above: &Arc<Dir>,
    name: &OsStr,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<StagedFile> {
    fill(above, name, None, write)
}

/// Refuses a file whose mode lets nobody write. The kernel would not: a rename needs only the
/// folder to be writable, and the superuser may write anything.
pub(crate) fn check_writable(file: &Metadata, what: impl Display) -> Result<()> {
    if file.permissions().readonly() { Err(not_writable(what, "is read-only")) } else { Ok(()) }
}

/// Refuses a file that only others may write. A rename would not, and would make it this user's.
pub(crate) fn check_permitted(dir: &Dir, name: &OsStr, what: impl Display) -> Result<()> {
    if sys::may_write(dir, name) {
        return Ok(());
    }
    Err(not_writable(what, "is read-only for this user"))
}

fn not_writable(what: impl Display, why: &str) -> Error {
    Error::new(Code::InvalidInput, format!("{what} {why}"))
        .with_next_step("Leave it as it is, or ask its owner to make it writable.")
}

fn fill(
    dir: &Arc<Dir>,
    name: &OsStr,
    old: Option<Access>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<StagedFile> {
    let to_error = io_error("write", name);
    let (temporary, ()) = TempFile::create(dir, old.is_some(), |file, own_name| {
        write(file).map_err(&to_error)?;
        if let Some(old) = old
            && !old.apply(dir, own_name, file).map_err(&to_error)?
        {
            let why = "cannot be replaced by this user without changing who has access to it";
            let message = format!("{} {why}", Quoted(&name.to_string_lossy()));
            let advice =
                "Leave it as it is, or ask the operator to give it to this user and group.";
            return Err(Error::new(Code::InvalidInput, message).with_next_step(advice));
        }
        sys::sync_file(file).map_err(&to_error)
    })?;
    Ok(StagedFile { temporary, name: name.to_owned() })
}

impl StagedFile {
    /// Renames the file into its place in `dir`, and syncs that folder.
    ///
    /// After any error but `outcome_unknown`, the old file stands. `confirm` is as for
    /// [`retry_change`].
    pub(crate) fn commit(
        self,
        dir: &Dir,
        limit: &TimeLimit,
        confirm: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        self.temporary.rename(dir, &self.name, limit, confirm)?;
        sync_change(dir)
    }

    /// Like [`commit`](Self::commit), but `confirm` has to pass before the first try too.
    pub(crate) fn commit_if(
        self,
        dir: &Dir,
        limit: &TimeLimit,
        mut confirm: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if let Err(error) = confirm() {
            self.discard();
            return Err(error);
        }
        self.commit(dir, limit, confirm)
    }

    /// Gives up the replace, and removes the temporary file before it returns.
    pub(crate) fn discard(self) {
        self.temporary.discard();
    }
}

/// Makes a rename or a removal in `dir` survive a crash. Others can already see the change, so a
/// failure is `outcome_unknown`.
pub(crate) fn sync_change(dir: &Dir) -> Result<()> {
    sys::sync_folder(dir).map_err(|cause| {
        Error::caused(
            Code::OutcomeUnknown,
            "the change was made but may not survive a crash",
            cause,
        )
        .with_next_step("Read to see whether it was applied, and tell the operator.")
    })
}

/// Syncs a folder on the way to a new file. Otherwise a crash could take the next folder away, and the
/// file with it. One that this user cannot open is not of its making.
pub(crate) fn sync_ancestor(dir: io::Result<impl Borrow<Dir>>) -> io::Result<()> {
    match dir.and_then(|dir| sys::sync_folder(dir.borrow())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

/// A new file under a unique name. Dropping it has a blocking thread remove it.
#[derive(Debug)]
pub(crate) struct TempFile {
    dir: Arc<Dir>,
    /// Empty once the file has been renamed or removed.
    name: String,
    file: File,
}

impl TempFile {
    /// Creates one in `dir` and gives it to `fill`, with its name. If that fails, nothing is left.
    ///
    /// A `private` one can be opened only by its owner. Others get the mode of any new file.
    pub(crate) fn create<R>(
        dir: &Arc<Dir>,
        private: bool,
        fill: impl FnOnce(&mut File, &str) -> Result<R>,
    ) -> Result<(Self, R)> {
        let mut temporary = Self::empty(dir, private)?;
        match fill(&mut temporary.file, &temporary.name) {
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
            sys::make_private(&mut options);
        }
        loop {
            let name = names::temporary()?;
            let file = dir.open_with(&name, &options);
            let file = file.map_err(io_error("create the temporary file", &name))?.into_std();
            // Until the file is locked, `remove_abandoned` can take it for a dead writer's. On a file
            // system without locks, that function removes nothing.
            let is_being_removed = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            if !is_being_removed && dir.try_exists(&name).map_err(io_error("inspect", &name))? {
                return Ok(Self { dir: Arc::clone(dir), name, file });
            }
        }
    }

    /// Puts the file in the place of `name`, in one step and without syncing. If that fails, the
    /// file is removed.
    pub(crate) fn rename(
        mut self,
        dir: &Dir,
        name: &OsStr,
        limit: &TimeLimit,
        confirm: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if !sys::REPLACES_OPEN_FILES {
            let _ = self.file.unlock();
        }
        let rename = || self.dir.rename(&self.name, dir, name).map_err(io_error("replace", name));
        if let Err(error) = retry_change(limit, confirm, rename) {
            self.discard();
            return Err(error);
        }
        self.name.clear();
        Ok(())
    }

    /// Removes the file now. One that cannot be removed is left to [`remove_abandoned`].
    pub(crate) fn discard(mut self) {
        let _ = self.dir.remove_file(mem::take(&mut self.name));
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if self.name.is_empty() {
            // As for a `KernelLock`, closing the file might not release its lock.
            let _ = self.file.unlock();
        } else {
            let (dir, name) = (Arc::clone(&self.dir), mem::take(&mut self.name));
            spawn_blocking(move || drop(dir.remove_file(name)));
        }
    }
}

/// Removes a file that others may have open, so that its name is free at once.
///
/// On Windows a removed file can keep its name until it is closed. So it is first moved into the
/// folder that `aside` opens, where [`remove_abandoned`] finds it after a crash.
pub(crate) fn remove_open_file(
    dir: &Dir,
    path: &Path,
    aside: impl FnOnce() -> Result<Dir>,
) -> Result<()> {
    let removed = if sys::REPLACES_OPEN_FILES || !dir.exists(path) {
        dir.remove_file(path)
    } else {
        let (aside, name) = (aside()?, names::temporary()?);
        dir.rename(path, &aside, &name).map(|()| drop(aside.remove_file(&name)))
    };
    if_present(removed).map(drop).map_err(io_error("remove", path))
}

/// Removes from `dir` the temporary files of dead writers, as far as it can in the time.
pub(crate) fn remove_abandoned(dir: &Dir, limit: &TimeLimit) {
    let mut options = OpenOptions::new();
    sys::exclude_writers(options.write(true));
    let entries = dir.entries().into_iter().flatten().map_while(Result::ok);
    for entry in entries.take_while(|_| !limit.has_passed()) {
        if names::is_temporary(&entry.file_name())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = entry.open_with(&options)
            && let file = file.into_std()
            && file.try_lock().is_ok()
        {
            let _ = entry.remove_file();
        }
    }
}
