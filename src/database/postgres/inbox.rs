//! What other threads ask of the keeper.

use std::collections::VecDeque;
use std::io;
use std::thread::{self, ThreadId};
use std::time::Instant;

use crate::lock::LeaseJob;
use crate::rt::sync::Wakes;
use crate::rt::sync::os::{Condvar, Mutex};
use crate::rt::{Epoch, Signal};

/// Bounds how long one process keeps the lease table locked.
const LARGEST_GROUP: usize = 256;

#[derive(Default)]
pub(super) struct Inbox {
    asked: Mutex<Asked>,
    /// Wakes the keeper while it listens to its connection.
    signal: Signal,
    /// Wakes the keeper while it has none.
    prompted: Condvar,
}

#[derive(Default)]
struct Asked {
    jobs: VecDeque<Box<dyn LeaseJob>>,
    /// How many rounds have been called for, and how many of those calls a commit has answered.
    owed: u64,
    paid: u64,
    is_closing: bool,
    reader: Option<ThreadId>,
}

/// The calls for a round up to some moment.
#[derive(Clone, Copy)]
pub(super) struct Debt(u64);

impl Inbox {
    pub(super) fn submit(&self, job: Box<dyn LeaseJob>) {
        self.ask(|asked| asked.jobs.push_back(job));
    }

    pub(super) fn maintain_soon(&self) {
        self.ask(|asked| asked.owed += 1);
    }

    pub(super) fn close_soon(&self) {
        self.ask(|asked| asked.is_closing = true);
    }

    /// Has the keeper look again at whether anybody is watching.
    pub(super) fn prompt(&self) {
        self.ask(|_| ());
    }

    /// Whether a round has been called for that has not committed. Read it before the round tends.
    pub(super) fn owed(&self) -> Option<Debt> {
        let asked = self.asked.lock();
        (asked.owed > asked.paid).then_some(Debt(asked.owed))
    }

    pub(super) fn paid(&self, Debt(owed): Debt) {
        let mut asked = self.asked.lock();
        asked.paid = asked.paid.max(owed);
    }

    /// Makes the thread that `spawn` starts the keeper's, before that thread can ask whether it is.
    pub(super) fn appoint(&self, spawn: impl FnOnce() -> io::Result<ThreadId>) -> io::Result<()> {
        let mut asked = self.asked.lock();
        asked.reader = Some(spawn()?);
        Ok(())
    }

    pub(super) fn is_read_by_this_thread(&self) -> bool {
        self.asked.lock().reader == Some(thread::current().id())
    }

    /// Whether there is neither a job nor a call to close.
    pub(super) fn is_empty(&self) -> bool {
        let asked = self.asked.lock();
        asked.jobs.is_empty() && !asked.is_closing
    }

    /// Gives `None` once the database is closing and no job is left.
    pub(super) fn take_jobs(&self) -> Option<Vec<Box<dyn LeaseJob>>> {
        let Asked { jobs, is_closing, .. } = &mut *self.asked.lock();
        let count = jobs.len().min(LARGEST_GROUP);
        (count > 0 || !*is_closing).then(|| jobs.drain(..count).collect())
    }

    /// Read it before looking for work, and wait only for what is asked after it.
    pub(super) fn epoch(&self) -> Epoch {
        self.signal.epoch()
    }

    pub(super) async fn prompted(&self, seen: Epoch) {
        self.signal.after(seen).await;
    }

    pub(super) fn sleep(&self, seen: Epoch, until: Instant) {
        self.prompted.wait_while_until(&mut self.asked.lock(), |_| self.epoch() == seen, until);
    }

    fn ask(&self, change: impl FnOnce(&mut Asked)) {
        let mut wakes = Wakes::default();
        let mut asked = self.asked.lock();
        change(&mut asked);
        self.signal.fire(&mut wakes);
        self.prompted.notify_one();
    }
}
