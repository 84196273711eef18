//! All that differs between operating systems. `unix` and `windows` have the same items.

#[cfg(unix)]
mod acl;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use cap_fs_ext::MetadataExt;
use cap_std::fs::Metadata;

#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;

pub(crate) use crate::side_access::SideFile;

/// How many symlinks one path may lead through, as on Linux.
pub(crate) const MAX_SYMLINKS: usize = 40;

/// A device and an inode, which are the same for every name and handle of one file or folder.
pub(crate) type FileId = (u64, u64);

pub(crate) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// What an error says about another program having the file open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(unix, expect(dead_code, reason = "an open file is in nobody's way on Unix"))]
pub(crate) enum InUse {
    Certainly,
    /// The same error stands for a lack of permission.
    Possibly,
}
