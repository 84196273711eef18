//! Kernel locks on permanent files, taken fairly and within a deadline.
//!
//! A kernel lock cannot be waited for with a timeout, so it is polled. Plain polling starves: the
//! process that has just let go is always the first to ask again. So a waiter first locks a second
//! file, the queue, and keeps it until it has the lock. Whoever comes later, the last holder too,
//! must get the queue first, and all who poll for that have the same chance.
//!
//! Neither file is ever removed, since two callers could then lock two files of one name.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Dir, OpenOptions};
use futures_lite::future::or;

use super::fault::{failed, if_present};
use super::line::{LineId, Place};
use super::names;
use super::platform::identity;
use crate::error::Result;
use crate::request::Options;
use crate::rt::sync;
use crate::rt::{Clock, Deadline, Effect, Interrupt, offload, sleep};

/// The first pause between two tries. Pauses then grow to an eighth of the time waited.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// The pause between tries for the queue. It does not grow, or the longest waiter would lose most.
const QUEUE_PAUSE: Duration = Duration::from_millis(2);
/// How long a waiter that has stopped (a process, or a future never polled) holds others back.
const STALL: Duration = Duration::from_millis(250);

/// A lock file that can be taken any number of times.
#[derive(Clone, Debug)]
pub(crate) struct LockFile {
    dir: Arc<Dir>,
    id: LineId,
    queue: Arc<str>,
}

/// The lock, until this is dropped or the process ends. Move it into the job that it protects.
#[derive(Debug)]
#[must_use]
pub(crate) struct FileLock {
    // In this order, so that the next in line finds the lock free.
    _held: Held,
    _place: Place,
}

/// A kernel lock on an open file, until this is dropped.
#[derive(Debug)]
pub(crate) struct Held(File);

impl Held {
    /// Locks `file`, unless somebody else has. This never waits.
    pub(crate) fn try_take(file: File) -> io::Result<Option<Self>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(crate) fn file(&self) -> &File {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // A process that is being spawned shares the handle, so closing it would not do.
        let _ = self.0.unlock();
    }
}

impl LockFile {
    /// Names the lock for `subject` in `dir`: `.SUBJECT.leasehold-lock`, or `.leasehold-lock` for
    /// an empty subject. This inspects the folder, and creates nothing yet.
    pub(crate) fn new(dir: &Arc<Dir>, subject: &OsStr) -> Result<Self> {
        let [lock, queue] = names::lock_and_queue(subject);
        let folder = dir.dir_metadata().map_err(failed("inspect the folder of", &lock))?;
        Ok(Self { dir: Arc::clone(dir), id: (identity(&folder), lock.into()), queue: queue.into() })
    }

    /// Waits for the lock, or fails with `timed_out`, saying that it waited for `what`.
    ///
    /// The deadline follows its own clock. The polling always follows the system's.
    pub(crate) async fn acquire(&self, deadline: &mut Deadline, what: &str) -> Result<FileLock> {
        self.take(deadline.is_blocking(), deadline, what).await
    }

    /// [`acquire`](Self::acquire) with no help from another thread, for an errand.
    pub(crate) fn acquire_here(&self, deadline: &mut Deadline, what: &str) -> Result<FileLock> {
        sync::block_on(self.take(true, deadline, what))
    }

    /// `here` has each try made on the polling thread.
    async fn take(&self, here: bool, deadline: &mut Deadline, what: &str) -> Result<FileLock> {
        let (place, alone) = Place::join(&self.id);
        let mut held = None;
        if alone {
            let io = (!here).then_some(&mut *deadline);
            held = self.attempt(io, what, Self::try_unless_queued).await?;
        }
        let held = match held {
            Some(held) => held,
            None if deadline.remaining().is_zero() => {
                return Err(Interrupt::TimedOut(Duration::ZERO).waiting_for(what));
            }
            None => {
                event!(TRACE, what, "waiting for a lock file");
                let wait = or(self.in_turn(&place, here, what), self.passing(&place, here, what));
                deadline.race(wait).await.map_err(|interrupt| interrupt.waiting_for(what))??
            }
        };
        Ok(FileLock { _held: held, _place: place })
    }

    async fn in_turn(&self, place: &Place, here: bool, what: &str) -> Result<Held> {
        place.first().await;
        let mut io = (!here).then(|| unbounded(false));
        if let Some(held) = self.attempt(io.as_mut(), what, Self::try_unless_queued).await? {
            return Ok(held);
        }
        let _queue = loop {
            match self.attempt(io.as_mut(), what, |this| this.try_lock(&this.queue, true)).await? {
                Some(queue) => break queue,
                None => sleep(QUEUE_PAUSE).await?,
            }
        };
        let mut waited = Duration::ZERO;
        loop {
            if let Some(held) = self.attempt(io.as_mut(), what, Self::try_now).await? {
                return Ok(held);
            }
            let span = (waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(span).await?;
            waited += span;
        }
    }

    /// Tries out of turn whenever nothing has moved for a while.
    async fn passing(&self, place: &Place, here: bool, what: &str) -> Result<Held> {
        let mut io = (!here).then(|| unbounded(false));
        loop {
            sleep(STALL).await?;
            if place.is_stalled(STALL)
                && let Some(held) = self.attempt(io.as_mut(), what, Self::try_now).await?
            {
                return Ok(held);
            }
        }
    }

    /// Runs `step` on a blocking thread if that is given a deadline, and else in place.
    async fn attempt(
        &self,
        elsewhere: Option<&mut Deadline>,
        what: &str,
        step: fn(&Self) -> io::Result<Option<Held>>,
    ) -> Result<Option<Held>> {
        let this = self.clone();
        let work = move || step(&this).map_err(failed("lock", &*this.id.1));
        match elsewhere {
            Some(deadline) => offload(deadline, Effect::None, what, work).await,
            None => work(),
        }
    }

    fn try_now(&self) -> io::Result<Option<Held>> {
        self.try_lock(&self.id.1, true)
    }

    /// The queue's file exists only once somebody has had to wait.
    fn try_unless_queued(&self) -> io::Result<Option<Held>> {
        match if_present(self.try_lock(&self.queue, false))? {
            Some(None) => Ok(None),
            _queue => self.try_now(),
        }
    }

    /// Opens the file anew each time, in case somebody has cleaned the folder.
    fn try_lock(&self, name: &str, create: bool) -> io::Result<Option<Held>> {
        // Opened for reading too, so that a pipe of that name cannot block.
        let mut options = OpenOptions::new();
        let file = self.dir.open_with(name, options.read(true).write(true).create(create))?;
        Held::try_take(file.into_std())
    }
}

/// A deadline for steps that another deadline bounds from outside.
pub(crate) fn unbounded(blocking: bool) -> Deadline {
    lasting(Duration::MAX, blocking)
}

fn lasting(span: Duration, blocking: bool) -> Deadline {
    Options { timeout: Some(span), cancel: None, blocking }.start(&Clock::system())
}
