//! The connection that writes: it commits this process's jobs, and looks for other processes' commits.
//!
//! A [leader](Leader) commits a group in these steps:
//!
//! 1. It waits for SQLite's write lock, in turn with other processes, at the [gate](super::gate).
//!    Before each try it checks that the database's [files](super::files) are in place.
//! 2. It takes the queued jobs.
//! 3. It runs the jobs in order. Lease jobs and fenced writes run on the [`Replica`], which is
//!    brought up to date first. Under the write lock no other process can grant a lease, so a fenced
//!    write's check still holds at the commit.
//! 4. It commits, checks the files again, and only then answers the callers.
//!
//! A blocking caller that leads its own job waits for nothing but the disk. If it would have to wait
//! for a lock, or to do much work, it leaves the job to the `leasehold-sqlite` thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::bell::Bell;
use super::connection::{Sql, SqlTransaction, is_disk_full, unless_busy};
use super::files::DatabaseFiles;
use super::gate::WriteGate;
use super::leases::{LeaseTables, LockFolder};
use super::poller::ChangePoller;
use super::readers::answer;
use super::records::RecordTables;
use super::wal::WalLimit;
use crate::database::group_commit::{GroupCommit, Leader, WorkerEvent};
use crate::error::{Code, Error, Result};
use crate::lock::{
    DeferredEffects, DeferredOp, LeaseJob, LeaseStorage, RecentInternalLeases, Replica,
};
use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, TimeLimit};
use crate::store::{Feed, Fetched, Query, View, WriteJob};

/// The most records that a caller's own thread writes or reads on this connection.
const MOST_INLINE_ROWS: usize = 256;
/// How soon maintenance is tried again after its transaction has failed.
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(super) enum SqliteJob {
    Lease(Box<LeaseJob>),
    Write(Box<WriteJob>),
}

impl SqliteJob {
    fn is_withdrawn(&self) -> bool {
        match self {
            Self::Lease(job) => job.is_withdrawn(),
            Self::Write(job) => job.is_withdrawn(),
        }
    }

    fn is_lease(&self) -> bool {
        matches!(self, Self::Lease(_))
    }

    fn needs_replica(&self) -> bool {
        !matches!(self, Self::Write(job) if job.intent().under.is_empty())
    }

    fn is_small(&self) -> bool {
        let Self::Write(job) = self else { return true };
        job.intent().plan.edits.len() + job.intent().plan.spans.len() <= MOST_INLINE_ROWS
    }

    fn finish(self, commit: Result<(), &Error>, feed: &Feed, wakes: &mut Wakes) {
        match self {
            Self::Lease(job) => job.finish(commit, wakes),
            Self::Write(job) => {
                job.announce(commit, feed, wakes);
                job.finish(commit, wakes);
            }
        }
    }
}

/// The thread that a leader is on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LeaderThread {
    Caller,
    Worker,
}

pub(super) struct SqliteWriter {
    pub(super) replica: Replica,
    pub(super) feed: Feed,
    pub(super) queue: GroupCommit<SqliteJob>,
    has_heard_bell: AtomicBool,
    /// Taken out when the database closes.
    connection: Mutex<Option<WriteConnection>>,
}

impl SqliteWriter {
    /// Starts the worker thread. As that ends it calls `close` with the connection.
    pub(super) fn start(
        connection: WriteConnection,
        close: impl FnOnce(Option<WriteConnection>) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let writer = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            let on_due = move || this.upgrade().iter().for_each(|this| this.maintain_soon());
            Self {
                replica: Replica::new(connection.clock.clone(), on_due),
                feed: Feed::default(),
                queue: GroupCommit::new(),
                has_heard_bell: false.into(),
                connection: Mutex::new(Some(connection)),
            }
        });
        let own = Arc::clone(&writer);
        let run = move || {
            own.run_worker();
            let connection = own.connection.lock().take();
            close(connection);
        };
        thread::Builder::new().name("leasehold-sqlite".into()).spawn(run).map_err(Error::other)?;
        Ok(writer)
    }

    pub(super) fn submit(&self, job: SqliteJob, is_blocking: bool) {
        let may_lead = is_blocking && job.is_small();
        if let Some(leader) = self.queue.submit(job, may_lead) {
            self.lead(leader, LeaderThread::Caller);
            if self.replica.has_waiters() {
                self.queue.interrupt_worker();
            }
        }
    }

    pub(super) fn defer(&self, op: DeferredOp, delay: Duration) {
        if self.replica.defer(op) {
            self.queue.maintain_within(delay);
        }
    }

    fn maintain_soon(&self) {
        self.queue.maintain_within(Duration::ZERO);
    }

    /// Answers a small query, unless the connection is in use. A commit empties the page cache of every
    /// connection but its own, so a read that follows a write is quickest here.
    pub(super) fn read_if_idle(&self, query: &Query, limit: &TimeLimit) -> Result<Option<Fetched>> {
        let connection =
            (query.most_rows() <= MOST_INLINE_ROWS).then(|| self.connection.try_lock());
        match connection.flatten().as_deref() {
            // With a rollback journal, this connection waits for other processes' locks.
            Some(Some(WriteConnection { sql, clock, files, .. })) if files.has_log() => {
                unless_busy(answer(sql, clock, query, limit))
            }
            _ => Ok(None),
        }
    }

    fn run_worker(self: &Arc<Self>) {
        let mut poller = ChangePoller::default();
        loop {
            let poll_at = poller.next_poll(self.feed.is_watched() || self.replica.has_waiters());
            match self.queue.next_event(poll_at) {
                WorkerEvent::Lead(leader) => {
                    self.lead(leader, LeaderThread::Worker);
                    poller.note_activity();
                }
                WorkerEvent::Idle => {
                    let has_heard_bell = self.has_heard_bell.swap(false, Ordering::Relaxed);
                    if has_heard_bell {
                        poller.note_activity();
                    }
                    if poll_at.is_some_and(|at| has_heard_bell || at <= Instant::now()) {
                        self.poll(&mut poller);
                    }
                }
                WorkerEvent::Closed => return,
            }
        }
    }

    /// Commits one group and answers its callers, unless it has to be left for later.
    fn lead(&self, leader: Leader<'_, SqliteJob>, thread: LeaderThread) {
        // The effects are dropped after the leader, so that a waker which calls back in can lead.
        let (mut effects, mut leader) = (DeferredEffects::default(), leader);
        let mut connection = match thread {
            LeaderThread::Caller => self.connection.try_lock(),
            LeaderThread::Worker => Some(self.connection.lock()),
        };
        let commit = (connection.as_deref_mut().and_then(Option::as_mut))
            .and_then(|open| open.commit(&mut leader, thread, &self.replica, &mut effects));
        drop(connection);

        if let Some(commit) = commit {
            for job in leader.finish() {
                job.finish(commit.as_ref().map(drop), &self.feed, &mut effects.wakes);
            }
            if commit.is_err() && self.replica.has_unfinished_work() {
                self.queue.maintain_within(RETRY_AFTER);
            }
        }
        drop(leader);
    }

    /// Looks for what other processes have done. What fails is tried again at the next poll.
    fn poll(self: &Arc<Self>, poller: &mut ChangePoller) {
        let mut effects = DeferredEffects::default();
        let mut connection = self.connection.lock();
        let Some(WriteConnection { sql, files, folder, clock, bell, .. }) = connection.as_mut()
        else {
            return;
        };
        let (now, has_waiters) = (Instant::now(), self.replica.has_waiters());
        let mut tables = LeaseTables::new(sql, folder, clock);
        // This comes before the look, so that no commit falls between the two.
        if poller.is_quiet(now) {
            let this = Arc::downgrade(self);
            bell.listen(move || {
                if let Some(this) = this.upgrade() {
                    this.has_heard_bell.store(true, Ordering::Relaxed);
                    this.queue.interrupt_worker();
                }
            });
        }

        if let Ok(version) = sql.one("PRAGMA data_version", [], |row| row.get(0))
            && poller.data_version != Some(version)
            && (!has_waiters || refresh(&mut tables, &self.replica, &mut effects).is_ok())
        {
            poller.data_version = Some(version);
            poller.note_activity();
            let mut records = RecordTables { sql, clock, leases: () };
            let heads_before = mem::take(&mut poller.heads);
            for name in self.feed.watched_collections() {
                let head = records.head(&name).ok().map(|head| head.version);
                if head.is_none() || head.as_ref() != heads_before.get(&name) {
                    self.feed.announce(&name, &mut effects.wakes);
                }
                poller.heads.extend(head.map(|head| (name, head)));
            }
        }
        if poller.take_probe(now) {
            if files.check_in_place().is_err() {
                // Whoever is waiting looks again, and gets the error.
                self.feed.announce_all(&mut effects.wakes);
                self.replica.wake_waiters(&mut effects);
            } else if has_waiters && self.replica.needs_maintenance(&mut tables).unwrap_or(false) {
                self.maintain_soon();
            }
        }
        poller.note_poll();
    }
}

impl fmt::Debug for SqliteWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteWriter").finish_non_exhaustive()
    }
}

/// The one connection that writes, and what is used only along with it.
pub(super) struct WriteConnection {
    sql: Sql,
    gate: WriteGate,
    bell: Bell,
    folder: LockFolder,
    clock: Clock,
    turns: RecentInternalLeases,
    wal_limit: WalLimit,
    /// This comes last, so that the files count as open for as long as the connection is.
    files: Arc<DatabaseFiles>,
}

/// How far a transaction got, if it did not fail.
enum Progress {
    Committed,
    /// No job has started, since the replica has much to catch up on.
    ReplicaIsFarBehind,
}

impl WriteConnection {
    pub(super) fn new(sql: Sql, files: Arc<DatabaseFiles>, clock: Clock) -> Result<Self> {
        let path = files.lock_folder();
        let (gate, folder) = (WriteGate::open(path)?, LockFolder::new(path));
        let (turns, wal_limit) = (RecentInternalLeases::new(), WalLimit::default());
        Ok(Self { sql, gate, bell: Bell::new(path), folder, clock, turns, wal_limit, files })
    }

    /// Runs the leader's group in one transaction. It gives `None` if the group is to be left in the
    /// queue.
    fn commit(
        &mut self,
        leader: &mut Leader<'_, SqliteJob>,
        thread: LeaderThread,
        replica: &Replica,
        effects: &mut DeferredEffects,
    ) -> Option<Result<()>> {
        let Self { sql, gate, bell, folder, clock, turns, wal_limit, files } = self;
        let is_worker = thread == LeaderThread::Worker;
        let (mut has_caught_up, mut is_second_try) = (false, false);
        loop {
            let begin = || unless_busy(files.check_in_place().and_then(|_| sql.begin_write()));
            let begun = match is_worker {
                true => gate.pass(
                    || begin().transpose(),
                    || leader.drop_withdrawn(SqliteJob::is_withdrawn),
                )?,
                false => gate.try_pass(|| begin().transpose())?,
            };
            leader.fill(|job| is_worker || job.is_small());

            let mut tables = LeaseTables::new(sql, folder, clock);
            let progress = begun.and_then(|transaction| {
                let group = GroupRun { leader, replica, turns, has_caught_up };
                group.run(transaction, &mut tables, effects)
            });
            match progress {
                Ok(Progress::Committed) => {
                    bell.ring();
                    let wal_bytes = files.check_in_place().map_err(|cause| {
                        files.rescue_log(sql);
                        Error::caused(Code::OutcomeUnknown, "the commit may be lost", cause)
                    });
                    return Some(wal_bytes.map(|bytes| wal_limit.after_commit(sql, files, bytes)));
                }
                Ok(Progress::ReplicaIsFarBehind) if is_worker => {
                    // If this fails, the transaction catches up by itself, or reports why not.
                    let _ = refresh(&mut tables, replica, effects);
                    has_caught_up = true;
                }
                Ok(Progress::ReplicaIsFarBehind) => return None,
                Err(error) => {
                    files.rescue_log(sql);
                    let has_room =
                        !is_second_try && is_disk_full(&error) && wal_limit.make_room(sql);
                    is_second_try = true;
                    // A lease job cannot run twice, so its caller has to try again.
                    if !has_room || leader.group.iter().any(SqliteJob::is_lease) {
                        return Some(Err(error));
                    }
                }
            }
        }
    }
}

impl Drop for WriteConnection {
    fn drop(&mut self) {
        self.files.prepare_to_close(&self.sql);
    }
}

/// One try at running a group.
struct GroupRun<'a, 'queue> {
    leader: &'a mut Leader<'queue, SqliteJob>,
    replica: &'a Replica,
    turns: &'a mut RecentInternalLeases,
    has_caught_up: bool,
}

impl GroupRun<'_, '_> {
    fn run(
        self,
        transaction: SqlTransaction<'_>,
        tables: &mut LeaseTables<'_>,
        effects: &mut DeferredEffects,
    ) -> Result<Progress> {
        let Self { leader: Leader { group, maintains, .. }, replica, turns, has_caught_up } = self;
        let (head, sql, clock) = (tables.head()?, tables.sql, tables.clock);

        if !*maintains && !group.iter().any(SqliteJob::needs_replica) {
            let leases = turns.refresh(tables, head)?;
            for job in group {
                if let SqliteJob::Write(job) = job {
                    job.run(&mut RecordTables { sql, clock, leases })?;
                }
            }
            return transaction.commit().map(|()| Progress::Committed);
        }
        if !has_caught_up && replica.is_far_behind(head) {
            return Ok(Progress::ReplicaIsFarBehind);
        }

        let mut leases = replica.begin(tables)?;
        if *maintains || group.iter().any(SqliteJob::is_lease) {
            leases.maintain(tables)?;
        }
        for job in group {
            match job {
                SqliteJob::Lease(job) => {
                    if job.start() {
                        leases.with(|state| job.run(state));
                    }
                }
                SqliteJob::Write(job) => {
                    job.run(&mut RecordTables { sql, clock, leases: &leases })?;
                }
            }
        }
        leases.save(tables)?;
        tables.record_clock();
        transaction.commit()?;
        leases.committed(effects);
        Ok(Progress::Committed)
    }
}

/// Brings the replica up to date without the write lock.
fn refresh(
    tables: &mut LeaseTables<'_>,
    replica: &Replica,
    effects: &mut DeferredEffects,
) -> Result<()> {
    let _snapshot = tables.sql.begin_read()?;
    replica.refresh(tables, effects)
}
