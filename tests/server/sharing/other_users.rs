//! Another user can neither reach the shared process nor stand in for it.
//!
//! Only root can act as a second user, so those tests are ignored by default. The user is a bare id,
//! which one thread of the test takes on.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread;

use rustix::process::Uid;
use rustix::thread::set_thread_res_uid;

use super::{SharedSite, served_by};
use crate::harness::{LONG, complaint_of};

fn as_stranger<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let stranger = Uid::from_raw(54_321);
    let work = move || {
        set_thread_res_uid(stranger, stranger, stranger).expect("this test has to run as root");
        work()
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A site in which anybody may make files, as in `/tmp`.
fn open_site() -> SharedSite {
    let site = SharedSite::new();
    set_mode(&site.path(""), 0o1777);
    site
}

#[track_caller]
fn assert_refused(site: &SharedSite, why: &str) {
    let complaint = complaint_of(&mut site.command(LONG));
    assert!(complaint.contains(why), "{complaint}");
    assert!(site.shared_processes().is_empty());
}

#[test]
fn a_folder_that_is_open_to_others_or_is_a_link_is_refused() {
    let site = SharedSite::new();
    fs::create_dir(site.folder()).unwrap();
    set_mode(&site.folder(), 0o770);
    assert_refused(&site, "lets other users in");

    set_mode(&site.folder(), 0o700);
    fs::rename(site.folder(), site.path("target")).unwrap();
    symlink(site.path("target"), site.folder()).unwrap();
    assert_refused(&site, "is a link");
    assert_eq!(fs::read_dir(site.path("target")).unwrap().count(), 0);
}

#[test]
fn a_listener_without_the_secret_is_told_nothing() {
    let site = SharedSite::new();
    let alive = site.pose_as_the_process();
    let socket = site.file("sock");
    fs::remove_file(&socket).unwrap();
    let impostor = UnixListener::bind(socket).unwrap();

    let mut launch = site.launch();
    let (mut connection, _) = impostor.accept().unwrap();
    drop(impostor);
    std::io::Write::write_all(&mut connection, b"a guess\n").unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    alive.unlock().unwrap();
    served_by(&mut launch);
}

#[test]
#[ignore = "needs root"]
fn as_root_another_user_cannot_connect() {
    let site = open_site();
    let mut launch = site.launch();
    let process = served_by(&mut launch);
    let (socket, log) = (site.file("sock"), site.file("log"));
    let denied = |error: std::io::Error| assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    as_stranger(|| {
        denied(UnixStream::connect(&socket).unwrap_err());
        denied(fs::remove_file(&socket).unwrap_err());
        denied(fs::read(&log).unwrap_err());
    });

    // Even with the modes undone, the process hangs up without a word.
    set_mode(&site.folder(), 0o755);
    set_mode(&socket, 0o777);
    let mut connection = as_stranger(|| UnixStream::connect(&socket).unwrap());
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    assert_eq!(served_by(&mut launch), process);
}

#[test]
#[ignore = "needs root"]
fn as_root_another_user_cannot_plant_the_folder() {
    let site = open_site();
    let folder = site.folder();
    as_stranger(|| {
        fs::create_dir(&folder).unwrap();
        set_mode(&folder, 0o700);
    });
    assert_refused(&site, "belongs to another user");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root"]
fn as_root_another_user_cannot_plant_the_socket() {
    let site = open_site();
    let alive = site.pose_as_the_process();
    let (socket, planted) = (site.file("sock"), site.path("planted"));
    let impostor = as_stranger(|| {
        let impostor = UnixListener::bind(&planted).unwrap();
        assert_eq!(fs::rename(&planted, &socket).unwrap_err().kind(), ErrorKind::PermissionDenied);
        impostor
    });

    // Even if it got there, a launch would tell it nothing.
    fs::rename(planted, socket).unwrap();
    assert_refused(&site, "is another user's");
    assert_eq!(impostor.accept().unwrap().0.read(&mut [0]).unwrap(), 0);

    // The next process replaces it.
    alive.unlock().unwrap();
    served_by(&mut site.launch());
}
