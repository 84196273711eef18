//! Who may use the files and folders that the crate makes for itself.
//!
//! They are permanent, and are made by whoever comes first. That may be the superuser, or a user with a
//! strict umask. So that they lock out nobody, each takes its owner from the folder that it is in, and is
//! opened to all who may write there. On Windows, inheritance does that already.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// What one of the crate's own files or folders is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SideFile {
    /// It holds nothing, so anybody who can reach it may lock it.
    Lock,
    /// Its content matters, so it is opened only to those who could replace it anyway.
    Data,
}

/// Gives access to a file or a folder that has just been made in `folder`.
#[cfg(unix)]
pub(crate) fn share(file: &File, folder: &File, kind: SideFile) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    const STICKY: u32 = 0o1000;

    let (own, folder) = (file.metadata()?, folder.metadata()?);
    // In a sticky folder, such as `/tmp`, users cannot replace each other's files.
    if folder.mode() & STICKY != 0 && kind == SideFile::Data {
        return Ok(());
    }
    // A group that cannot write in the folder must not come by the right to read.
    let gid = if folder.mode() & 0o020 == 0 { own.gid() } else { folder.gid() };
    let [_, has_group] = take_owners(file, folder.uid(), gid)?;
    let write = folder.mode() & if has_group { 0o022 } else { 0o002 };
    let (read, enter) = (write << 1, write >> 1);
    let added = match kind {
        _ if own.is_dir() => read | write | enter | folder.mode() & STICKY,
        SideFile::Lock => 0o444,
        SideFile::Data => read | write,
    };
    if own.mode() & added == added {
        return Ok(());
    }
    file.set_permissions(fs::Permissions::from_mode(own.mode() & 0o7777 | added))
}

/// Gives `file` an owner and a group if this process may, and tells which of the two it now has.
#[cfg(unix)]
pub(crate) fn take_owners(file: &File, uid: u32, gid: u32) -> io::Result<[bool; 2]> {
    use std::os::unix::fs::{MetadataExt, fchown};
    let own = file.metadata()?;
    Ok([
        own.uid() == uid || fchown(file, Some(uid), None).is_ok(),
        own.gid() == gid || fchown(file, None, Some(gid)).is_ok(),
    ])
}

/// Creates the file `path`, which must not exist, for [`SideFile::Data`].
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    #[cfg(unix)]
    share_at(&file, path);
    Ok(file)
}

/// Makes the folder `path` for [`SideFile::Data`], unless it exists.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        outcome => outcome?,
    }
    // Somebody may have put a link in its place by now, whose target must not be given away.
    #[cfg(unix)]
    {
        use rustix::fs::{Mode, OFlags, open};
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        share_at(&open(path, flags, Mode::empty())?.into(), path);
    }
    Ok(())
}

/// A file that cannot be shared is still good for this process, so a failure is no error.
#[cfg(unix)]
fn share_at(file: &File, path: &Path) {
    if let Some(Ok(folder)) = path.parent().map(File::open) {
        let _ = share(file, &folder, SideFile::Data);
    }
}
