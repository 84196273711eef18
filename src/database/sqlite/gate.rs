//! Makes processes take turns at SQLite's write lock.
//!
//! Left to itself, a process that has just committed takes the lock again before any sleeper wakes.
//! So a writer holds this gate while it waits for the lock, and the last writer finds it taken.
//!
//! The gate is a courtesy, and SQLite's lock alone keeps writers apart. A process that is stopped in
//! the gate therefore slows the others, but cannot block them.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::connection::pause;

/// How long to wait for the gate before going for the lock without it.
const COURTESY: Duration = Duration::from_millis(25);

/// The file is never removed: two processes could then each lock a file of that name.
#[derive(Debug)]
pub(super) struct Gate(File);

impl Gate {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).read(true).open(folder.join("gate")).map(Self)
    }

    /// Calls `attempt` in this process's turn until it gives something, or `keep_waiting` says no.
    pub(super) fn pass<T>(
        &self,
        mut attempt: impl FnMut() -> Option<T>,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Option<T> {
        let since = Instant::now();
        let mut holds_gate = false;
        let output = loop {
            holds_gate = holds_gate || self.0.try_lock().is_ok();
            let output = (holds_gate || since.elapsed() > COURTESY).then(&mut attempt).flatten();
            if output.is_some() || !keep_waiting() {
                break output;
            }
            pause(since);
        };
        if holds_gate {
            // Failing to open the gate would only slow the others.
            let _ = self.0.unlock();
        }
        output
    }
}
