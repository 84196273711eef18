//! Makes processes take turns at SQLite's write lock.
//!
//! SQLite's lock can only be tried, not waited for. If every process polled it, they would use up the
//! processor, and the one that had just committed would win again before any sleeper woke. So a
//! process first locks a file, the gate, and polls only while it holds that. The others sleep in the
//! kernel's queue for the gate. The holder lets go as soon as it has SQLite's lock, so the next in
//! line is awake by the end of the commit.
//!
//! A wait for a file lock cannot be interrupted. It is therefore made on a thread of its own,
//! `leasehold-gate`, and the writer is free to give up.
//!
//! The gate gives only order: SQLite's lock alone keeps writers apart. So a process that has waited
//! for [`STALLED_AFTER`] stops relying on it, and also tries SQLite's lock now and then, until it
//! gets the gate. That way a process that is stopped in the gate slows the others, but cannot block
//! them.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::connection::{lock_file_error, pause};
use crate::error::Result;
use crate::rt::sync::os::{Condvar, Mutex};

pub(super) const FILE_NAME: &str = "gate";
/// How long the gate may take to come before its queue is taken for stalled.
const STALLED_AFTER: Duration = Duration::from_millis(250);
/// How often SQLite's lock is then tried without the gate.
const BYPASS_EVERY: Duration = Duration::from_millis(5);

/// The file is never removed, since two processes could then each lock a file of that name.
#[derive(Debug)]
pub(super) struct WriteGate {
    file: Arc<GateFile>,
    has_thread: bool,
    stalled_after: Duration,
}

#[derive(Debug)]
struct GateFile {
    file: File,
    state: Mutex<GateState>,
    changed: Condvar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GateState {
    Idle,
    /// The thread is in the kernel's queue. If the gate is not wanted when it comes, it is let go.
    Queued {
        since: Instant,
        is_wanted: bool,
    },
    Held,
    Closed,
}

impl WriteGate {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        // If this fails, the file exists, or opening it says why not.
        let _ = crate::side_access::create_file(&folder.join(FILE_NAME));
        let file =
            File::options().append(true).create(true).read(true).open(folder.join(FILE_NAME));
        let (file, state) = (file.map_err(lock_file_error)?, Mutex::new(GateState::Idle));
        Ok(Self {
            file: Arc::new(GateFile { file, state, changed: Condvar::new() }),
            has_thread: false,
            stalled_after: STALLED_AFTER,
        })
    }

    /// Calls `attempt` once, if no other process is waiting.
    pub(super) fn try_pass<T>(&mut self, attempt: impl FnOnce() -> Option<T>) -> Option<T> {
        let output = self.try_take().then(attempt).flatten();
        self.release();
        output
    }

    /// Calls `attempt` in this process's turn until it gives something, or `keep_waiting` says no.
    pub(super) fn pass<T>(
        &mut self,
        mut attempt: impl FnMut() -> Option<T>,
        mut keep_waiting: impl FnMut() -> bool,
    ) -> Option<T> {
        let (mut has_tried, mut held_since) = (false, self.try_take().then(Instant::now));
        let output = loop {
            match held_since {
                Some(since) if has_tried => pause(since),
                Some(_) => {}
                None => held_since = self.wait(has_tried).then(Instant::now),
            }
            let output = attempt();
            if output.is_some() || !keep_waiting() {
                break output;
            }
            has_tried = true;
        };
        self.release();
        output
    }

    fn try_take(&self) -> bool {
        let mut state = self.file.state.lock();
        let is_taken = *state == GateState::Idle && self.file.file.try_lock().is_ok();
        if is_taken {
            *state = GateState::Held;
        }
        is_taken
    }

    /// Waits until the gate is held, which gives true, or until it is time to try without it.
    fn wait(&mut self, has_tried: bool) -> bool {
        // Without a thread the gate never comes, which is the same as a queue that has stalled.
        self.has_thread = self.has_thread || {
            let file = Arc::clone(&self.file);
            thread::Builder::new().name("leasehold-gate".into()).spawn(move || file.serve()).is_ok()
        };
        let (mut state, now) = (self.file.state.lock(), Instant::now());
        let since = match *state {
            GateState::Held => return true,
            GateState::Queued { since, .. } => since,
            GateState::Idle | GateState::Closed => now,
        };
        *state = GateState::Queued { since, is_wanted: true };
        self.file.changed.notify_all();
        let until =
            (since + self.stalled_after).max(if has_tried { now + BYPASS_EVERY } else { now });
        self.file.changed.wait_while_until(&mut state, |state| *state != GateState::Held, until);
        *state == GateState::Held
    }

    fn release(&self) {
        match &mut *self.file.state.lock() {
            GateState::Queued { is_wanted, .. } => *is_wanted = false,
            state @ GateState::Held => {
                // A gate that stayed locked would only slow the others.
                let _ = self.file.file.unlock();
                *state = GateState::Idle;
            }
            GateState::Idle | GateState::Closed => {}
        }
    }
}

impl Drop for WriteGate {
    fn drop(&mut self) {
        *self.file.state.lock() = GateState::Closed;
        self.file.changed.notify_all();
    }
}

impl GateFile {
    /// The thread's work: it waits in the kernel's queue whenever it is asked to.
    fn serve(&self) {
        loop {
            let mut state = self.state.lock();
            self.changed
                .wait_while(&mut state, |state| matches!(state, GateState::Idle | GateState::Held));
            if *state == GateState::Closed {
                return;
            }
            drop(state);
            // Where files cannot be locked, going ahead is all that is left to do.
            let _ = self.file.lock();
            let mut state = self.state.lock();
            if let GateState::Queued { is_wanted: true, .. } = *state {
                *state = GateState::Held;
                self.changed.notify_all();
                continue;
            }
            let _ = self.file.unlock();
            if *state != GateState::Closed {
                *state = GateState::Idle;
            }
        }
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    fn open(folder: &Path, stalled_after: Duration) -> WriteGate {
        let mut gate = WriteGate::open(folder).unwrap();
        gate.stalled_after = stalled_after;
        gate
    }

    fn wait_until(file: &GateFile, reached: impl Fn(GateState) -> bool) {
        while !reached(*file.state.lock()) {
            thread::yield_now();
        }
    }

    #[test]
    fn a_process_behind_the_gate_sleeps_until_it_opens() {
        let folder = tempfile::tempdir().unwrap();
        let [first, mut second] = [(); 2].map(|()| open(folder.path(), Duration::from_secs(20)));
        let (file, attempts) = (Arc::clone(&second.file), AtomicU32::new(0));
        assert!(first.try_take());
        assert_eq!(second.try_pass(|| Some(())), None);
        thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                second.pass(|| Some((attempts.fetch_add(1, SeqCst), *file.state.lock())), || true)
            });
            wait_until(&file, |state| state != GateState::Idle || attempts.load(SeqCst) > 0);
            first.release();
            assert_eq!(waiter.join().unwrap(), Some((0, GateState::Held)));
        });
        assert!(first.try_take());
    }

    #[test]
    fn a_gate_that_comes_after_its_process_has_gone_ahead_is_let_go() {
        let folder = tempfile::tempdir().unwrap();
        let [stopped, mut second] = [(); 2].map(|()| open(folder.path(), Duration::ZERO));
        assert!(stopped.try_take());
        assert_eq!(second.pass(|| Some(()), || true), Some(()));
        stopped.release();
        wait_until(&second.file, |state| !matches!(state, GateState::Queued { .. }));
        assert!(stopped.try_take());
    }
}
