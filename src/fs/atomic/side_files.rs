//! Making the crate's own files and folders, with the [access](crate::side_access) that locks out nobody.
//!
//! Where a file system cannot give that access, the file is still good for this process, so it is no error.

use std::fs::File;
use std::io::{self, ErrorKind};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, OpenOptions};

use super::errors::if_present;
use super::read::open_unfollowed;
use crate::fs::sys::{self, SideFile};

/// How often creating a file is tried, while others create or remove it at the same moment.
const TRIES: usize = 10;

/// Opens a side file that exists.
pub(super) fn open_existing(dir: &Dir, name: &str, kind: SideFile) -> io::Result<File> {
    // Opening a pipe of this name for writing alone would block.
    let file = match dir.open_with(name, OpenOptions::new().read(true).write(true)) {
        // Only NFS needs a file to be writable for a lock on it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && kind == SideFile::Lock => {
            open_unfollowed(dir, name.as_ref())
        }
        outcome => outcome,
    };
    file.map(cap_std::fs::File::into_std)
}

/// Opens a side file, and creates it if it is missing.
pub(crate) fn open_side_file(dir: &Dir, name: &str, kind: SideFile) -> io::Result<File> {
    let create = || {
        let mut options = OpenOptions::new();
        let file = dir.open_with(name, options.read(true).write(true).create_new(true))?.into_std();
        let _ = sys::share_file(&file, dir, kind);
        Ok(file)
    };
    open_or_create(|| open_existing(dir, name, kind), create)
}

/// Opens a side folder, and creates it if it is missing. `fill` is called on one that is new.
pub(crate) fn open_side_folder(
    parent: &Dir,
    name: &str,
    kind: SideFile,
    fill: impl Fn(&Dir),
) -> io::Result<Dir> {
    let create = || {
        parent.create_dir(name)?;
        let folder = parent.open_dir_nofollow(name)?;
        let _ = sys::share_folder(&folder, parent, kind);
        fill(&folder);
        Ok(folder)
    };
    // A link in place of a folder of locks could lead to a user's files.
    let open = || match kind {
        SideFile::Lock => parent.open_dir_nofollow(name),
        SideFile::Data => parent.open_dir(name),
    };
    open_or_create(open, create)
}

/// When two processes create one name at once, macOS may tell the loser that it was not found.
fn open_or_create<T>(
    open: impl Fn() -> io::Result<T>,
    mut create: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let mut tries = 0;
    loop {
        if let Some(found) = if_present(open())? {
            return Ok(found);
        }
        tries += 1;
        match create() {
            Err(error)
                if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound)
                    && tries < TRIES => {}
            outcome => return outcome,
        }
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn losing_the_race_to_create_a_file_opens_the_winners_whatever_the_error() {
        for lost in [ErrorKind::AlreadyExists, ErrorKind::NotFound] {
            let exists = Cell::new(false);
            let open = || exists.get().then_some("theirs").ok_or(ErrorKind::NotFound.into());
            let create = || {
                exists.set(true);
                Err(lost.into())
            };
            assert_eq!(open_or_create(open, create).unwrap(), "theirs");
        }
        let missing = || Err::<(), _>(io::Error::from(ErrorKind::NotFound));
        assert_eq!(open_or_create(missing, missing).unwrap_err().kind(), ErrorKind::NotFound);
    }
}
