//! All that differs between operating systems. Only Linux has been tested.

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;

pub(crate) use self::imp::*;

/// How many symlinks one path may lead through, as on Linux.
pub(crate) const MOST_LINKS: usize = 40;

/// The same for every name and every handle of one file or folder.
pub(crate) fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

#[cfg(unix)]
mod imp {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::unix::fs::{PermissionsExt, fchown};

    use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};

    /// Keeps others from opening a new file before it has its final mode.
    pub fn make_private(options: &mut OpenOptions) {
        options.mode(0o600);
    }

    /// Gives `file` the mode of `old` and, as far as this process may, its owner and group.
    pub fn inherit(file: &File, old: &Metadata) -> io::Result<()> {
        let mut mode = old.mode() & 0o7777;
        // A bit that lends its owner's rights must not pass to another owner.
        if fchown(file, Some(old.uid()), Some(old.gid())).is_err() {
            mode &= if fchown(file, None, Some(old.gid())).is_ok() { !0o4000 } else { !0o6000 };
        }
        file.set_permissions(Permissions::from_mode(mode))
    }

    /// Makes the names in `dir` survive a crash.
    pub fn sync_folder(dir: &Dir) -> io::Result<()> {
        // `dir` itself may be a handle that can only name a path.
        match dir.open(".")?.sync_all() {
            // Some network and shared file systems have no such operation.
            Err(e)
                if matches!(e.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

#[cfg(not(unix))]
mod imp {
    use std::fs::File;
    use std::io;

    use cap_std::fs::{Dir, Metadata, OpenOptions};

    pub fn make_private(_: &mut OpenOptions) {}

    /// A new file takes its access rules from its folder.
    pub fn inherit(_: &File, _: &Metadata) -> io::Result<()> {
        Ok(())
    }

    /// A folder cannot be synced here.
    pub fn sync_folder(_: &Dir) -> io::Result<()> {
        Ok(())
    }
}
