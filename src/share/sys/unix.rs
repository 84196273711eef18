//! A socket in a folder that only its user can enter.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, io};

use interprocess::local_socket::traits::StreamCommon;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, Name, ToFsName};
use rustix::process::{geteuid, setsid};

use crate::share::place::{Address, Place};

pub(crate) const FOLDER_VARIABLE: &str = "TMPDIR";

pub(crate) fn folder() -> io::Result<PathBuf> {
    // An empty `TMPDIR` would give each working directory a folder of its own.
    let parent = Some(env::temp_dir()).filter(|parent| parent.is_absolute());
    Ok(parent.unwrap_or_else(|| "/tmp".into()).join(format!("leasehold-{}", geteuid().as_raw())))
}

pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let found = fs::symlink_metadata(folder)?;
    let fault = if found.uid() != geteuid().as_raw() {
        format!("it belongs to another user, whose id is {}", found.uid())
    } else if !found.is_dir() {
        "it is a link or a file, and not a folder".to_owned()
    } else if found.mode() & 0o077 != 0 {
        format!("its mode {:o} lets other users in", found.mode() & 0o777)
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, fault))
}

pub(crate) fn socket_name(place: &Place, _: &Address) -> io::Result<Name<'static>> {
    place.file("sock").to_fs_name::<GenericFilePath>()
}

pub(crate) fn listener_options() -> io::Result<ListenerOptions<'static>> {
    // By the time that a listener is dropped, the name may be another's.
    Ok(ListenerOptions::new().reclaim_name(false))
}

pub(crate) fn is_listening(place: &Place) -> bool {
    place.file("sock").exists()
}

pub(crate) fn check_peer(stream: &impl StreamCommon) -> io::Result<()> {
    if stream.peer_creds()?.euid() == Some(geteuid().as_raw()) {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end is another user's"))
}

pub(crate) fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    command.spawn()
}

/// Leaves the launch's process group and terminal, before any client depends on this process.
pub(crate) fn detach() {
    // This fails only for a process that already leads a group of its own.
    let _ = setsid();
}
