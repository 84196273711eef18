//! One process behind many launches. Each test has a temporary folder, and so processes, of its own.

mod deaths;
mod launches;
mod other_users;
mod pace;
mod stand_in;

use std::fs;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::json;

use crate::harness::{LONG, Server, Site};
use crate::support::eventually;

/// A site that is also its launches' `TMPDIR`. Dropping it kills the processes that they started.
struct SharedSite(Site);

impl SharedSite {
    fn new() -> Self {
        Self(Site::new())
    }

    fn command(&self, idle_ms: u64) -> Command {
        let mut command = self.0.command("serve");
        command.args(["--root=.", "--share", &format!("--share-idle-ms={idle_ms}")]);
        command.env("TMPDIR", self.path(""));
        command
    }

    fn launch(&self) -> Server {
        Server::start(&mut self.command(LONG))
    }

    fn folder(&self) -> PathBuf {
        self.path(&format!("leasehold-{}", geteuid().as_raw()))
    }

    /// The one file of the shared process that has this extension.
    #[track_caller]
    fn file(&self, extension: &str) -> PathBuf {
        let files = fs::read_dir(self.folder()).unwrap().map(|entry| entry.unwrap().path());
        let mut files = files.filter(|path| path.extension().unwrap() == extension);
        files.next().filter(|_| files.next().is_none()).expect("there is not just one such file")
    }

    /// Kills a process, and takes over its lock, so that launches find one that lives and does not answer.
    fn pose_as_the_process(&self) -> fs::File {
        kill(served_by(&mut self.launch()));
        let alive = fs::File::open(self.file("alive")).unwrap();
        alive.lock().unwrap();
        alive
    }

    /// The live processes that this site's launches started, which are those that write to its logs.
    fn shared_processes(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let ours = entries.filter(|process| {
            let stderr = fs::read_link(process.path().join("fd/2")).unwrap_or_default();
            stderr.as_os_str().as_bytes().starts_with(self.folder().as_os_str().as_bytes())
        });
        ours.filter_map(|process| process.file_name().to_str()?.parse().ok()).collect()
    }
}

impl Deref for SharedSite {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Drop for SharedSite {
    fn drop(&mut self) {
        for process in self.shared_processes() {
            let _ = kill_process(pid(process), Signal::KILL);
        }
    }
}

fn pid(process: u32) -> Pid {
    Pid::from_raw(process as i32).unwrap()
}

/// The process that answers this launch's calls.
#[track_caller]
fn served_by(launch: &mut Server) -> u32 {
    launch.call("stats", json!({})).ok()["pid"].as_u64().unwrap() as u32
}

/// Whether every thread of a process has exited, so that its sockets and locks are closed.
fn has_ended(process: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status"));
    status.map_or(true, |status| status.contains("State:\tZ") && status.contains("Threads:\t1\n"))
}

#[track_caller]
fn kill(process: u32) {
    kill_process(pid(process), Signal::KILL).unwrap();
    eventually("the process has died", || has_ended(process));
}
