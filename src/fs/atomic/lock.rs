//! Kernel locks on permanent files, taken fairly and within a deadline.
//!
//! The kernel offers no wait with a timeout, so a lock has to be polled. Polling alone starves,
//! because the process that has just released the lock is always the first to ask again. A caller
//! therefore passes three stages:
//!
//! | Stage | It waits for | And keeps that until |
//! |---|---|---|
//! | 1. [`LocalQueue`] | The earlier callers in this process, in order | it releases the lock |
//! | 2. The queue file | A kernel lock, for which all processes poll at the same rate | it has the lock |
//! | 3. The lock file | A kernel lock, which only the holder of the queue file polls | it is done |
//!
//! # Invariants
//!
//! - Exclusion rests on the third stage alone. The first two only decide the order, so a caller may
//!   skip the queue file when it is free, or when its holder seems to have been stopped.
//! - A process has one caller at a time in stages 2 and 3, so a thousand waiters cost the kernel no
//!   more than one.
//! - Neither file is ever removed, since two callers could then lock two files of one name.
//! - No TTL ends a kernel lock, so a caller's future, which may never be polled again, must not own
//!   one. A lock is taken and used inside a blocking task, or leaves it as an [`ExpiringLock`].

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use dashmap::DashMap;

use super::errors::{if_present, io_error};
use super::names;
use super::side_files::{open_existing, open_side_file};
use crate::error::Result;
use crate::fs::sys::{FileId, SideFile, file_id};
use crate::rt::sync::os::Mutex;
use crate::rt::wait_queue::OwnerName;
use crate::rt::{Clock, FairSemaphore, SemaphorePermit, Time, Timer, sleep, spawn_blocking};

/// The pause between tries for the lock file is an eighth of the time waited, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// The pause between tries for the queue file. If it grew, the longest waiter would lose most often.
const QUEUE_PAUSE: Duration = Duration::from_millis(2);
/// How long a process that was stopped while it held the queue file holds a caller back.
const SKIP_QUEUE_AFTER: Duration = Duration::from_millis(250);

/// A kernel lock on an open file, until this is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct KernelLock(File);

impl KernelLock {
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

impl Drop for KernelLock {
    fn drop(&mut self) {
        // A child process that is being spawned shares the handle, so closing it might not
        // release the lock.
        let _ = self.0.unlock();
    }
}

/// A lock file and its queue file.
#[derive(Clone, Debug)]
pub(crate) struct LockFile {
    dir: Arc<Dir>,
    id: LockFileId,
    queue_name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LockFileId {
    folder: FileId,
    name: Arc<str>,
}

/// Holds a [`LockFile`] until it is dropped.
#[must_use]
pub(crate) struct LockFileGuard {
    // The fields are dropped in this order, so the next local caller finds the kernel's lock free.
    _lock: KernelLock,
    _permit: SemaphorePermit,
    _queue: LocalQueue,
}

impl std::fmt::Debug for LockFileGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LockFileGuard").finish_non_exhaustive()
    }
}

impl LockFile {
    /// Names the lock for `subject` in `dir`: `.SUBJECT.leasehold-lock`, or `.leasehold-lock` for
    /// an empty subject. This inspects the folder, and creates nothing yet.
    pub(crate) fn new(dir: &Arc<Dir>, subject: &OsStr) -> Result<Self> {
        let [name, queue_name] = names::lock_and_queue(subject);
        let folder = dir.dir_metadata().map_err(io_error("inspect the folder of", &name))?;
        let id = LockFileId { folder: file_id(&folder), name: name.into() };
        Ok(Self { dir: Arc::clone(dir), id, queue_name: queue_name.into() })
    }

    /// Waits for the lock, which events call `what`. The caller races this against its deadline.
    pub(crate) async fn acquire(&self, what: &'static str) -> Result<LockFileGuard> {
        let queue = LocalQueue::join(&self.id, what);
        let permit = queue.semaphore.acquire_as(&OwnerName::default()).await?;
        let lock = self.poll_kernel(what).await?;
        Ok(LockFileGuard { _lock: lock, _permit: permit, _queue: queue })
    }

    /// Passes the second stage and the third.
    #[cfg_attr(not(feature = "tracing"), allow(unused_variables))]
    async fn poll_kernel(&self, what: &str) -> Result<KernelLock> {
        let error = io_error("lock", &*self.id.name);
        let try_lock_file = || self.try_lock(&self.id.name, true).map_err(&error);

        // The queue file exists only once somebody has had to wait.
        let queue = if_present(self.try_lock(&self.queue_name, false)).map_err(&error)?;
        let is_anybody_waiting = matches!(queue, Some(None));
        if !is_anybody_waiting && let Some(lock) = try_lock_file()? {
            return Ok(lock);
        }
        drop(queue);
        event!(TRACE, what, "waiting for a lock file");

        let mut last_skip = Instant::now();
        let _queue = loop {
            if let Some(queue) = self.try_lock(&self.queue_name, true).map_err(&error)? {
                break queue;
            }
            if last_skip.elapsed() >= SKIP_QUEUE_AFTER {
                match try_lock_file()? {
                    Some(lock) => return Ok(lock),
                    None => last_skip = Instant::now(),
                }
            }
            sleep(QUEUE_PAUSE).await?;
        };
        let start = Instant::now();
        loop {
            if let Some(lock) = try_lock_file()? {
                return Ok(lock);
            }
            sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await?;
        }
    }

    /// Opens the file anew each time, in case somebody has cleaned the folder.
    fn try_lock(&self, name: &str, create: bool) -> io::Result<Option<KernelLock>> {
        let open = if create { open_side_file } else { open_existing };
        KernelLock::try_take(open(&self.dir, name, SideFile::Lock)?)
    }
}

/// The semaphore of each lock file that is in use, and how many [`LocalQueue`]s refer to it. It is
/// global because handles that were opened separately may name one file.
static LOCAL_QUEUES: LazyLock<DashMap<LockFileId, (Arc<FairSemaphore>, usize)>> =
    LazyLock::new(DashMap::new);

/// One caller's reference to the semaphore that orders this process's callers of a lock file.
struct LocalQueue {
    id: LockFileId,
    semaphore: Arc<FairSemaphore>,
}

impl LocalQueue {
    fn join(id: &LockFileId, what: &'static str) -> Self {
        let unused = || (FairSemaphore::new(1, Clock::system(), what), 0);
        let (semaphore, callers) = &mut *LOCAL_QUEUES.entry(id.clone()).or_insert_with(unused);
        *callers += 1;
        Self { id: id.clone(), semaphore: Arc::clone(semaphore) }
    }
}

impl Drop for LocalQueue {
    fn drop(&mut self) {
        LOCAL_QUEUES.remove_if_mut(&self.id, |_, (_, callers)| {
            *callers -= 1;
            *callers == 0
        });
    }
}

/// A lock that a blocking task hands to its caller's future. A timer releases it at a set time,
/// unless the future has been polled and has taken it out by then.
pub(crate) struct ExpiringLock<L> {
    lock: Arc<Mutex<Option<L>>>,
    _timer: Timer,
}

impl<L: Send + 'static> ExpiringLock<L> {
    pub(crate) fn new(lock: L, clock: &Clock, expires: Time) -> Result<Self> {
        let lock = Arc::new(Mutex::new(Some(lock)));
        let weak = Arc::downgrade(&lock);
        let timer = clock.timer(move || {
            if let Some(lock) = weak.upgrade().and_then(|lock| lock.lock().take()) {
                spawn_blocking(|| drop(lock));
            }
        });
        timer.schedule(expires)?;
        Ok(Self { lock, _timer: timer })
    }

    /// Gives the lock unless it has expired. The caller must pass it on to a blocking task, or drop
    /// it, before it next waits.
    pub(crate) fn take(self) -> Option<L> {
        self.lock.lock().take()
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;

    #[test]
    fn callers_share_a_local_queue_which_goes_with_the_last_of_them() {
        let id = LockFileId { folder: (0, 0), name: "no such file".into() };
        let [first, second] = [(); 2].map(|()| LocalQueue::join(&id, "it"));
        drop(first);
        assert!(Arc::ptr_eq(&second.semaphore, &LocalQueue::join(&id, "it").semaphore));
        drop(second);
        assert!(!LOCAL_QUEUES.contains_key(&id));
    }
}
