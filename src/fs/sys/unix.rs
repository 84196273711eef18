//! Names, access and syncing on Unix.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{AtFlags, accessat};
use rustix::io::Errno;

use super::acl::Acl;
use super::{InUse, SideFile};
use crate::side_access::{share, take_owners};

/// Whether a file can be replaced while it is open or locked, with no effect on its readers.
pub(crate) const REPLACES_OPEN_FILES: bool = true;
/// Whether `canonicalize` gives each name in the letter case in which it is stored.
pub(crate) const TELLS_STORED_CASE: bool = cfg!(target_vendor = "apple");

/// Why the system would take `name` for something other than a file of that name.
pub(crate) fn name_flaw(_name: &str) -> Option<&'static str> {
    None
}

/// The rest of an absolute path from where it first comes into `root`, which has no symlink in it.
pub(crate) fn strip_root(absolute: &Path, root: &Path, _root_as_given: &Path) -> Option<PathBuf> {
    if let Ok(rest) = absolute.strip_prefix(root) {
        return Some(rest.to_owned());
    }
    // The root has other spellings if a symlink leads to it. Resolving one opens nothing.
    let (mut outside, mut rest) = (PathBuf::new(), absolute.components());
    loop {
        outside.push(rest.next()?);
        if let Ok(inside) = fs::canonicalize(&outside).ok()?.strip_prefix(root) {
            return Some(inside.join(rest));
        }
    }
}

pub(crate) fn in_use(_error: &io::Error) -> Option<InUse> {
    None
}

/// Whether the system would let this process write to the file itself.
pub(crate) fn may_write(dir: &Dir, name: &OsStr) -> bool {
    let outcome = accessat(dir, name, rustix::fs::Access::WRITE_OK, AtFlags::EACCESS);
    // A sandbox that does not know the call gives `EPERM`. Other errors are left to the write.
    outcome != Err(Errno::ACCESS)
}

/// Keeps others from opening a new file before it has its final access.
pub(crate) fn make_private(options: &mut OpenOptions) {
    options.mode(0o600);
}

/// Makes opening fail if the file is open for writing, on a system that can tell.
pub(crate) fn exclude_writers(_options: &mut OpenOptions) {}

/// Who may do what with a file.
pub(crate) struct Access {
    metadata: Metadata,
    acl: Acl,
}

impl Access {
    pub(crate) fn of(dir: &Dir, name: &OsStr, metadata: Metadata) -> io::Result<Self> {
        Ok(Self { metadata, acl: Acl::of(dir, name)? })
    }

    /// Gives the same access to a new `file`. That is `false` if it would have to differ.
    ///
    /// Only the superuser can give a file away. So a file that its mode lets others write passes to
    /// whoever replaces it, and its former owner keeps the access of its group.
    pub(crate) fn apply(&self, _dir: &Dir, _name: &str, file: &File) -> io::Result<bool> {
        let mut mode = self.metadata.mode() & 0o7777;
        let [has_owner, has_group] = take_owners(file, self.metadata.uid(), self.metadata.gid())?;
        let group_matters = (mode >> 3) & 0o7 != mode & 0o7;
        if !has_group && group_matters || !(has_owner && has_group || self.acl.is_empty()) {
            return Ok(false);
        }
        // A set-user-id or set-group-id bit must not pass to another owner or group.
        mode &= !(u32::from(!has_owner) * 0o4000 + u32::from(!has_group) * 0o2000);
        self.acl.apply(file)?;
        file.set_permissions(Permissions::from_mode(mode)).map(|()| true)
    }
}

/// [`share`] for a new file in `folder`.
pub(crate) fn share_file(file: &File, folder: &Dir, kind: SideFile) -> io::Result<()> {
    share(file, &folder.try_clone()?.into_std_file(), kind)
}

/// [`share_file`] for a new folder.
pub(crate) fn share_folder(folder: &Dir, parent: &Dir, kind: SideFile) -> io::Result<()> {
    let folder = folder.open(".")?.into_std();
    share_file(&folder, parent, kind)?;
    let acl = Acl::of(parent, ".".as_ref())?;
    if acl.is_empty() { Ok(()) } else { acl.apply(&folder) }
}

/// Makes a file's content survive a crash.
pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    // On macOS the first also flushes the drive's cache, which an SMB share refuses to do.
    unless_unsupported(file.sync_all(), || Ok(rustix::fs::fsync(file)?))
}

/// Makes the names in `dir` survive a crash.
pub(crate) fn sync_folder(dir: &Dir) -> io::Result<()> {
    // `dir` itself may be a handle that can only name a path. Some network and shared file systems
    // have no such operation.
    unless_unsupported(sync_file(&dir.open(".")?.into_std()), || Ok(()))
}

fn unless_unsupported(
    outcome: io::Result<()>,
    instead: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    // The first two are one number on Linux, and two on macOS.
    let unsupported = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOSYS, Errno::NOTTY, Errno::INVAL];
    match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(errno) if unsupported.contains(&errno) => instead(),
        _ => outcome,
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_sync_that_is_not_supported_gives_way_to_a_weaker_one_and_a_failed_sync_does_not() {
        let after = |errno: Errno| unless_unsupported(Err(errno.into()), || Ok(()));
        assert!(after(Errno::NOTSUP).is_ok() && after(Errno::OPNOTSUPP).is_ok());
        assert!(after(Errno::IO).is_err() && after(Errno::NOSPC).is_err());
    }
}
