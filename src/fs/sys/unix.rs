//! Modes, owners and folder syncing on Unix.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};

use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};

/// Keeps others from opening a new file before it has its final mode.
pub(crate) fn make_private(options: &mut OpenOptions) {
    options.mode(0o600);
}

/// Gives `file` the mode of `old` and, as far as this process may, its owner and group.
pub(crate) fn copy_access(file: &File, old: &Metadata) -> io::Result<()> {
    let mut mode = old.mode() & 0o7777;
    // A set-user-id or set-group-id bit must not pass to another owner or group.
    if fchown(file, Some(old.uid()), Some(old.gid())).is_err() {
        mode &= if fchown(file, None, Some(old.gid())).is_ok() { !0o4000 } else { !0o6000 };
    }
    file.set_permissions(Permissions::from_mode(mode))
}

/// Makes the names in `dir` survive a crash.
pub(crate) fn sync_folder(dir: &Dir) -> io::Result<()> {
    // `dir` itself may be a handle that can only name a path.
    match dir.open(".")?.sync_all() {
        // Some network and shared file systems have no such operation.
        Err(e) if matches!(e.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        outcome => outcome,
    }
}
