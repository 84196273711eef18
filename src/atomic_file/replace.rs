//! Replacing a file so that a crash at any point leaves the old one or the new one, whole.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::sync::Arc;

use cap_std::fs::Dir;

use super::{Temporary, failed, platform, refused, regular_file};
use crate::error::{Code, Error, Result};

/// New content that is on the disk but not yet in its place. Dropping it changes nothing.
#[derive(Debug)]
#[must_use]
pub(crate) struct Staged {
    temporary: Temporary,
    dir: Arc<Dir>,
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
    // A rename asks only the folder for permission.
    if old.as_ref().is_some_and(|old| old.permissions().readonly()) {
        let advice = "Leave it as it is, or ask its owner to make it writable.";
        return Err(refused(name, "is read-only").with_next_step(advice));
    }
    let (temporary, ()) = Temporary::create(dir, old.is_some(), |file| {
        write(file)
            .and_then(|()| old.map_or(Ok(()), |old| platform::inherit(file, &old)))
            .and_then(|()| file.sync_all())
            .map_err(failed("write", name))
    })?;
    Ok(Staged { temporary, dir: Arc::clone(dir), name: name.to_owned() })
}

impl Staged {
    /// The quick half: renames the file into place and syncs the folder.
    ///
    /// After any error but `outcome_unknown`, the old file stands.
    pub(crate) fn commit(self) -> Result<()> {
        self.temporary.rename(&self.dir, &self.name)?;
        sync_folder(&self.dir)
    }

    /// Gives up the replace, and removes the temporary file before it returns.
    pub(crate) fn discard(self) {
        self.temporary.discard();
    }
}

/// Makes a rename or a removal in `dir` last. It shows already, so failing is `outcome_unknown`.
pub(crate) fn sync_folder(dir: &Dir) -> Result<()> {
    platform::sync_folder(dir).map_err(|cause| {
        Error::caused(
            Code::OutcomeUnknown,
            "the change was made but may not survive a crash",
            cause,
        )
        .with_next_step("Read to see whether it was applied, and tell the operator.")
    })
}
