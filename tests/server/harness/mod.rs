//! Builds the examples, and runs them in a folder of their own.

mod client;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::{Barrier, Mutex};
use std::{fs, thread};

use tempfile::TempDir;

pub use self::client::{Reply, Server, request};

/// A TTL or a wait, in milliseconds, that no test outlasts.
pub const LONG: u64 = 3_600_000;

/// A command that runs an example. Under `cargo test --all-features` it is already built.
pub fn example(name: &'static str) -> Command {
    static BUILT: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap();
    Command::new(built.entry(name).or_insert_with(|| {
        let mut build = escargot::CargoBuild::new().example(name).all_features().current_release();
        for variable in crate::support::cargo_test_variables() {
            build = build.env_remove(variable);
        }
        build.run().unwrap().path().to_owned()
    }))
}

/// A folder for one database and the servers on it.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn db(&self) -> PathBuf {
        self.path("state.db")
    }

    /// `workspace SUBCOMMAND --db …`, to be run in this folder.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = example("workspace");
        command.current_dir(&self.0).args([subcommand, "--db", "state.db"]);
        command
    }

    pub fn serve(&self) -> Server {
        self.serve_with(&[])
    }

    /// A server whose shared folder is this one, with the database in it.
    pub fn serve_files(&self) -> Server {
        self.serve_with(&["--root=."])
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn serve_with(&self, flags: &[&str]) -> Server {
        Server::start(self.command("serve").args(flags))
    }
}

/// What a command that has to succeed prints.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.stdin(Stdio::null()).output().unwrap();
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
    assert!(status.success(), "{stdout}{stderr}");
    stdout
}

/// The complaint of a command that has to fail, without a panic.
#[track_caller]
pub fn complaint_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.stdin(Stdio::null()).output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{status}: {stderr}");
    stderr
}

/// Gives each server a thread and a number, and starts them together.
pub fn at_once(servers: &mut [Server], work: impl Fn(usize, &mut Server) + Sync) {
    let (start, work) = (&Barrier::new(servers.len()), &work);
    thread::scope(|scope| {
        for (number, server) in servers.iter_mut().enumerate() {
            scope.spawn(move || {
                start.wait();
                work(number, server);
            });
        }
    });
}
