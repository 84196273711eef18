//! All that differs between operating systems. Only Linux has been tested.

#[cfg(unix)]
mod unix;
#[cfg(not(unix))]
mod windows;

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;

#[cfg(unix)]
pub(crate) use self::unix::{copy_access, make_private, sync_folder};
#[cfg(not(unix))]
pub(crate) use self::windows::{copy_access, make_private, sync_folder};

/// How many symlinks one path may lead through, as on Linux.
pub(crate) const MAX_SYMLINKS: usize = 40;

/// A device and an inode, which are the same for every name and handle of one file or folder.
pub(crate) type FileId = (u64, u64);

pub(crate) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}
