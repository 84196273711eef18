//! Replacing a file so that a crash at any point leaves the old one or the new one, whole.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::sync::Arc;

use cap_std::fs::{Dir, Metadata};

use super::fault::failed;
use super::platform;
use super::read::regular_file;
use super::temporary::Temporary;
use crate::error::{Code, Error, Quoted, Result};

/// New content that is on the disk but not yet in its place. Dropping it changes nothing.
#[derive(Debug)]
#[must_use]
pub(crate) struct Staged {
    temporary: Temporary,
    name: OsString,
}

/// The slow half of a replace: has `write` fill a temporary file, sets its mode, and syncs it.
///
/// `name` must be missing or a regular file that is not read-only; else this is `invalid_input`.
pub(crate) fn stage(
    dir: &Arc<Dir>,
    name: &OsStr,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<Staged> {
    let old = regular_file(dir, name)?;
    old.iter().try_for_each(|old| check_writable(old, Quoted(&name.to_string_lossy())))?;
    fill(dir, name, old, write)
}

/// [`stage`] for a file whose folder is yet to be made. It waits in `above`.
pub(crate) fn stage_new(
    above: &Arc<Dir>,
    name: &OsStr,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<Staged> {
    fill(above, name, None, write)
}

/// Goes by the mode, since a rename asks only the folder, and the superuser is never refused.
pub(crate) fn check_writable(file: &Metadata, what: impl Display) -> Result<()> {
    if !file.permissions().readonly() {
        return Ok(());
    }
    Err(Error::new(Code::InvalidInput, format!("{what} is read-only"))
        .with_next_step("Leave it as it is, or ask its owner to make it writable."))
}

fn fill(
    dir: &Arc<Dir>,
    name: &OsStr,
    old: Option<Metadata>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<Staged> {
    let (temporary, ()) = Temporary::create(dir, old.is_some(), |file| {
        write(file)
            .and_then(|()| old.map_or(Ok(()), |old| platform::inherit(file, &old)))
            .and_then(|()| file.sync_all())
            .map_err(failed("write", name))
    })?;
    Ok(Staged { temporary, name: name.to_owned() })
}

impl Staged {
    /// The quick half: renames the file into its place in `dir`, and syncs that.
    ///
    /// After any error but `outcome_unknown`, the old file stands.
    pub(crate) fn commit(self, dir: &Dir) -> Result<()> {
        self.temporary.rename(dir, &self.name)?;
        settle(dir)
    }

    /// Gives up the replace, and removes the temporary file before it returns.
    pub(crate) fn discard(self) {
        self.temporary.discard();
    }
}

/// Makes a rename or a removal in `dir` last. It shows already, so failing is `outcome_unknown`.
pub(crate) fn settle(dir: &Dir) -> Result<()> {
    platform::sync_folder(dir).map_err(|cause| {
        Error::caused(
            Code::OutcomeUnknown,
            "the change was made but may not survive a crash",
            cause,
        )
        .with_next_step("Read to see whether it was applied, and tell the operator.")
    })
}
