//! A named pipe that only its owner can open.
//!
//! Pipes have one namespace for the whole machine, in which any user can take a free name. So each
//! process makes up a name, creates the first instance of it, and only then publishes it in the user's
//! profile. Somebody who takes the name of a dead process's pipe lacks the secret in its address.

use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs, io};

use interprocess::local_socket::traits::StreamCommon;
use interprocess::local_socket::{GenericNamespaced, ListenerOptions, Name, ToNsName};
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use widestring::u16cstr;

use crate::share::place::{Address, Place};

pub(crate) const FOLDER_VARIABLE: &str = "LOCALAPPDATA";

const CREATE_NEW_PROCESS_GROUP: u32 = 0x0000_0200;
const CREATE_BREAKAWAY_FROM_JOB: u32 = 0x0100_0000;
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

pub(crate) fn folder() -> io::Result<PathBuf> {
    let profile = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
    let profile = profile.ok_or_else(|| io::Error::other("LOCALAPPDATA is not set"))?;
    Ok(Path::new(&profile).join("leasehold"))
}

/// The folder inherits the profile's access list, which admits its user and administrators.
pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

pub(crate) fn socket_name(_: &Place, address: &Address) -> io::Result<Name<'static>> {
    format!("leasehold-{}", address.pipe).to_ns_name::<GenericNamespaced>()
}

pub(crate) fn listener_options() -> io::Result<ListenerOptions<'static>> {
    // A protected list whose one entry grants everything to the owner. The default lets anybody read.
    let owner_only = SecurityDescriptor::deserialize(u16cstr!("D:P(A;;GA;;;OW)"))?;
    Ok(ListenerOptions::new().security_descriptor(owner_only))
}

/// A pipe's name lasts for as long as its listener does.
pub(crate) fn is_listening(_: &Place) -> bool {
    true
}

/// The access list has checked the client, and the secret checks the server.
pub(crate) fn check_peer(_: &impl StreamCommon) -> io::Result<()> {
    Ok(())
}

pub(crate) fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    let flags = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW;
    match command.creation_flags(flags | CREATE_BREAKAWAY_FROM_JOB).spawn() {
        // The host has put this launch in a job that lets nothing leave.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            command.creation_flags(flags).spawn()
        }
        spawned => spawned,
    }
}

/// The flags of [`spawn_detached`] have done it all.
pub(crate) fn detach() {}
