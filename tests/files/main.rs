//! `Files`, through its public API.
#![cfg(all(feature = "files", not(leasehold_loom)))]

#[cfg(unix)]
#[path = "../support/full_disk.rs"]
mod full_disk;
#[path = "../support/stalls.rs"]
mod stalls;
#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod access;
mod changes;
#[cfg(feature = "sqlite")]
mod databases;
mod leases;
mod merging;
mod paths;
mod processes;
mod spelling;
mod waiting;
#[cfg(windows)]
mod windows;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use leasehold::files::Contents;
use leasehold::{Files, LockManager, Result};
use tempfile::TempDir;

const LOCKS_FOLDER: &str = ".leasehold-files-1";
const LINES: usize = 40;

/// A root with room outside it, and ways to reach its files that do not go through the crate.
struct Tree {
    outside: TempDir,
    root: PathBuf,
    locks: LockManager,
    files: Files,
}

impl Tree {
    fn new() -> Self {
        Self::with(LockManager::new())
    }

    fn with(locks: LockManager) -> Self {
        let outside = TempDir::new().unwrap();
        let root = outside.path().join("root");
        fs::create_dir(&root).unwrap();
        Self { files: Files::open(&root, &locks).wait().unwrap(), outside, root, locks }
    }

    fn another_handle(&self, locks: &LockManager) -> Files {
        Files::open(&self.root, locks).wait().unwrap()
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Windows lets few users make a symlink, and Wine none.
    #[cfg(unix)]
    fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    #[track_caller]
    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// What is in the root, but for the lock files.
    fn names(&self) -> Vec<String> {
        let mut names = names_in(&self.root);
        names.retain(|name| name != LOCKS_FOLDER);
        names
    }

    fn has_temporary(&self) -> bool {
        self.names().iter().any(|name| name.starts_with(".leasehold-tmp-"))
    }

    /// Takes every kernel lock, so that a change stops when it has staged its file.
    fn hold_kernel_locks(&self) -> KernelLocks {
        fs::create_dir_all(self.path(LOCKS_FOLDER)).unwrap();
        let lock = |number| {
            let file = File::create(self.path(format!("{LOCKS_FOLDER}/.{number}.leasehold-lock")));
            file.inspect(|file| file.lock().unwrap()).unwrap()
        };
        KernelLocks((0..64).map(lock).collect())
    }

    /// The outcome of each call that takes a path, made on `path`.
    fn every_call(&self, path: impl AsRef<Path>) -> Vec<Result<()>> {
        let (files, path) = (&self.files, path.as_ref());
        let mut outcomes = self.every_change(path);
        outcomes.push(files.read(path).wait().map(drop));
        outcomes
    }

    fn every_change(&self, path: impl AsRef<Path>) -> Vec<Result<()>> {
        let (files, path) = (&self.files, path.as_ref());
        self.put("spare", "spare");
        let outcomes = vec![
            files.write(path, "x").wait().map(drop),
            files.append(path, "x").wait().map(drop),
            files.edit(path, |_| Ok("x")).wait().map(drop),
            files.merge(path, "", "x").wait().map(drop),
            files.rename("spare", path).replacing(leasehold::Sha256::of("old")).wait(),
            files.rename(path, "moved").wait(),
            files.remove(path).wait(),
        ];
        fs::remove_file(self.path("spare")).unwrap();
        outcomes
    }
}

struct KernelLocks(Vec<File>);

impl KernelLocks {
    fn release(&self) {
        self.0.iter().for_each(support::unlock);
    }

    fn is_one_taken(&self) -> bool {
        self.0.iter().any(|file| file.try_lock().map(|()| support::unlock(file)).is_err())
    }
}

impl Drop for KernelLocks {
    fn drop(&mut self) {
        self.release();
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name();
    let names = fs::read_dir(folder).unwrap().map(name);
    let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_all_fail(outcomes: Vec<Result<()>>, code: leasehold::Code, saying: &str) {
    for (call, outcome) in outcomes.into_iter().enumerate() {
        let error = outcome.expect_err(&format!("call {call} should have failed"));
        assert!(error.code() == code && error.to_string().contains(saying), "call {call}: {error}");
    }
}

fn lines(state: &str) -> String {
    (0..LINES).map(|line| format!("<{line}> {state}\n")).collect()
}

/// The edit that marks one of the [`lines`] as done.
fn finish_line(line: usize) -> impl FnOnce(&Contents) -> Result<String> + Send {
    move |old| Ok(old.text()?.replace(&format!("<{line}> open"), &format!("<{line}> done")))
}
