//! The counterparts of `unix.rs` on Windows.

use std::fs::File;
use std::io;

use cap_std::fs::{Dir, Metadata, OpenOptions};

pub(crate) fn make_private(_: &mut OpenOptions) {}

/// A new file takes its access rules from its folder.
pub(crate) fn copy_access(_: &File, _: &Metadata) -> io::Result<()> {
    Ok(())
}

/// A folder cannot be synced here.
pub(crate) fn sync_folder(_: &Dir) -> io::Result<()> {
    Ok(())
}
