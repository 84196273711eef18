//! Replacing and locking, against real processes.

#[path = "../../../tests/support/child.rs"]
#[allow(dead_code, reason = "these tests use a part")]
mod child;

use std::ffi::OsStr;
#[cfg(unix)]
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use futures_lite::future::{block_on, poll_once};
use tempfile::TempDir;

use self::child::{Child, child_role};
use super::*;
#[cfg(unix)]
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Result};
use crate::rt::{Clock, Deadline};

const PATIENCE: Duration = Duration::from_secs(20);

fn open(path: impl AsRef<Path>) -> Arc<Dir> {
    Arc::new(Dir::open_ambient_dir(path, cap_std::ambient_authority()).unwrap())
}

fn with_old_file() -> (TempDir, Arc<Dir>) {
    let folder = TempDir::new().unwrap();
    let dir = open(&folder);
    dir.write("file", "old").unwrap();
    (folder, dir)
}

fn name() -> &'static OsStr {
    OsStr::new("file")
}

#[cfg(unix)]
fn replace(dir: &Arc<Dir>, bytes: &[u8]) -> Result<()> {
    stage(dir, name(), |file| file.write_all(bytes))?.commit(
        dir,
        &deadline(PATIENCE).time_limit(),
        || Ok(()),
    )
}

fn count(dir: &Dir) -> usize {
    dir.entries().unwrap().count()
}

fn deadline(timeout: Duration) -> Deadline {
    Deadline::new(&Clock::system(), timeout, None, true)
}

async fn acquire(dir: &Arc<Dir>, timeout: Duration) -> Result<LockFileGuard> {
    let lock = LockFile::new(dir, name())?;
    deadline(timeout).race(lock.acquire("it")).await.map_err(|why| why.waiting_for("it"))?
}

#[cfg(unix)]
fn wait_until_somebody_queues(dir: &Dir) {
    let start = Instant::now();
    while !dir.open(".file.leasehold-queue").is_ok_and(|file| file.into_std().try_lock().is_err()) {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_writer_killed_at_each_step_leaves_the_old_file_or_the_new() {
    if let Some(role) = child_role() {
        let step = || {
            role.say("at a step");
            role.hear();
        };
        let dir = open(&role.args[0]);
        let staged = stage(&dir, name(), |file| {
            step();
            file.write_all(b"ne")?;
            step();
            file.write_all(b"w")
        });
        step();
        staged.unwrap().commit(&dir, &deadline(PATIENCE).time_limit(), || Ok(())).unwrap();
        return step();
    }
    for (steps, expected) in ["old", "old", "old", "new"].into_iter().enumerate() {
        let (folder, dir) = with_old_file();
        let mut child = Child::spawn([folder.path().display()]);
        for _ in 0..steps {
            child.hear();
            child.say("go on");
        }
        child.hear();
        remove_abandoned(&dir, &deadline(PATIENCE).time_limit());
        assert_eq!(
            count(&dir),
            if expected == "old" { 2 } else { 1 },
            "a live writer's file stays"
        );
        child.kill();
        assert_eq!(dir.read_to_string("file").unwrap(), expected);
        remove_abandoned(&dir, &deadline(PATIENCE).time_limit());
        assert_eq!(count(&dir), 1, "a dead writer's file goes");
    }
}

#[test]
fn a_failed_or_discarded_replace_leaves_only_the_old_file() {
    let (_folder, dir) = with_old_file();
    let error = stage(&dir, name(), |_| Err(io::ErrorKind::StorageFull.into())).unwrap_err();
    assert_eq!(error.code(), Code::Storage);
    stage(&dir, name(), |file| file.write_all(b"new")).unwrap().discard();
    assert_eq!((count(&dir), dir.read_to_string("file").unwrap()), (1, "old".to_owned()));
}

#[cfg(unix)]
#[test]
fn the_mode_stays_and_a_read_only_file_is_refused() {
    use std::os::unix::fs::PermissionsExt;
    let (folder, dir) = with_old_file();
    let path = folder.path().join("file");
    for mode in [0o600, 0o755, 0o666] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        replace(&dir, b"new").unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7777, mode);
    }
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    assert_eq!(replace(&dir, b"newer").unwrap_err().code(), Code::InvalidInput);
    assert_eq!(read(&dir, name(), FILE_BYTES).unwrap().unwrap(), b"new");
}

#[cfg(unix)]
#[test]
fn only_regular_files_are_read_or_replaced() {
    let (_folder, dir) = with_old_file();
    dir.symlink("file", "link").unwrap();
    dir.create_dir("folder").unwrap();
    for name in ["link", "folder"].map(OsStr::new) {
        assert_eq!(read(&dir, name, FILE_BYTES).unwrap_err().code(), Code::InvalidInput);
        assert_eq!(stage(&dir, name, |_| Ok(())).unwrap_err().code(), Code::InvalidInput);
    }
    assert_eq!(read(&dir, OsStr::new("missing"), FILE_BYTES).unwrap(), None);
}

#[test]
fn every_file_of_ours_has_a_reserved_name() {
    let mut ours = vec![names::temporary().unwrap(), ".A.LEAſEHOLD-LOCK".to_owned()];
    for subject in ["", "data.json", &"€".repeat(85)] {
        ours.extend(names::lock_and_queue(subject.as_ref()));
    }
    assert!(ours.iter().all(|name| name.len() <= 255 && is_reserved(name.as_ref())), "{ours:?}");
    assert!(!is_reserved("leasehold-notes.md".as_ref()));
}

#[test]
fn a_lock_excludes_until_its_holder_is_killed_and_is_never_unlinked() {
    if let Some(role) = child_role() {
        let _lock = block_on(acquire(&open(&role.args[0]), PATIENCE)).unwrap();
        role.say("held");
        role.hear();
        return;
    }
    let (folder, dir) = with_old_file();
    let mut child = Child::spawn([folder.path().display()]);
    child.hear();
    for timeout in [0, 20].map(Duration::from_millis) {
        assert_eq!(block_on(acquire(&dir, timeout)).unwrap_err().code(), Code::TimedOut);
    }
    child.kill();
    drop(block_on(acquire(&dir, Duration::ZERO)).unwrap());
    assert!(dir.exists(".file.leasehold-lock"));
}

#[cfg(unix)]
#[test]
fn a_waiting_process_goes_before_the_last_holder_but_a_stopped_one_is_passed() {
    if let Some(role) = child_role() {
        let _lock = block_on(acquire(&open(&role.args[0]), 3 * PATIENCE)).unwrap();
        return role.say("held");
    }
    let (folder, dir) = with_old_file();
    let lock = block_on(acquire(&dir, PATIENCE)).unwrap();
    let mut child = Child::spawn([folder.path().display()]);
    wait_until_somebody_queues(&dir);
    child.stop();
    drop(lock);
    assert_eq!(block_on(acquire(&dir, Duration::ZERO)).unwrap_err().code(), Code::TimedOut);
    drop(block_on(acquire(&dir, PATIENCE)).unwrap());
    child.resume();
    assert_eq!(child.hear(), "held");
}

#[test]
fn callers_in_one_process_are_served_in_order_and_one_never_polled_is_passed() {
    let (_folder, dir) = with_old_file();
    let lock = block_on(acquire(&dir, PATIENCE)).unwrap();
    let mut waiters = [(); 3].map(|()| Box::pin(acquire(&dir, PATIENCE)));
    for waiter in &mut waiters {
        assert!(block_on(poll_once(waiter)).is_none());
    }
    drop(lock);
    assert_eq!(block_on(acquire(&dir, Duration::ZERO)).unwrap_err().code(), Code::TimedOut);
    let [first, _never_polled, third] = waiters;
    drop(block_on(poll_once(first)).expect("the first needs no further wait").unwrap());
    drop(block_on(third).unwrap());
}
