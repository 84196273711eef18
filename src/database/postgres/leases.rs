//! Runs this process's lease operations on the server, and keeps the process alive there.
//!
//! One task does it all, on one connection, so the operations apply in the order in which they came.
//! Each call carries the deferred operations and every job that has come since the last.
//!
//! # Being alive
//!
//! A process's leases, waiters and pins end when it dies. Only a grant's row decides who may write, so
//! a process that is taken for dead by mistake cannot write to the store under its leases. Fenced work
//! that it has already started runs on, without its pin.
//!
//! - With a session of its own, the task holds an advisory lock on the process's id, which the server
//!   drops with the connection. After that the process takes a new id, and gives up what the old one had.
//! - Behind a transaction pooler, it sends a heartbeat for as long as anything depends on it.
//!
//! When nothing has depended on the process for a while, the task closes its connection.
//!
//! # Being woken
//!
//! With a session, the task listens for the notifications that call its waiters and announce commits.
//! Those are only hints, so while anybody here waits the task also polls. That is how it notices an
//! expiry or a death, and behind a pooler it is how it notices anything.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Connection, News, Param, array, bigint, damaged, unsigned};
use super::lease_ops::{OpAnswer, ServerOp, ServerOpKind, ServerVerdict};
use super::names::notification_of;
use super::names::{GrantName, KeyPath, MOST_LOCKS};
use super::order::CallOrder;
use super::runtime::Caller;
use super::schema::HEARTBEAT_LIFE;
use super::server::{IDLE_TIME, Server, WriteCall, random_id};
use crate::bounds::{RESERVATIONS, WAITERS};
use crate::database::group_commit::{GroupCommit, Leader, WorkerEvent};
use crate::error::{Error, Result};
use crate::lock::{
    DeferredEffects, DeferredOp, Evidence, Handle, LeaseJob, LeaseOp, ProcessId, RemoteTable, RowId,
};
use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Effect};
use crate::store::Feed;

/// How soon the task tries again, after a failure, what no caller will ask for again.
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// How often a process with waiters looks at what they are waiting for.
const POLL_EVERY: Duration = Duration::from_millis(100);
/// How often those who wait in `changed` read again: with notifications, and without them.
const REREAD_EVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(250)];
/// A process behind a pooler can miss four of these before it is taken for dead.
const HEARTBEAT_EVERY: Duration = HEARTBEAT_LIFE.checked_div(5).unwrap();

/// Why the task is woken.
pub(super) enum Prompt {
    /// Something has been queued, or somebody has begun to watch the feed.
    Look,
    Heard(News),
}

/// What callers share with the task.
pub(super) struct LeaseQueue {
    pub(super) table: RemoteTable,
    jobs: GroupCommit<QueuedJob>,
    deferred: Mutex<Vec<DeferredOp>>,
    order: Arc<CallOrder>,
    prompts: UnboundedSender<Prompt>,
}

struct QueuedJob {
    job: LeaseJob,
    /// Whether its caller's waker is the crate's own, and so can be run on the runtime's thread.
    is_blocking: bool,
}

impl LeaseQueue {
    pub(super) fn new(
        clock: Clock,
        order: Arc<CallOrder>,
        prompts: UnboundedSender<Prompt>,
    ) -> Self {
        let (table, jobs) = (RemoteTable::new(clock), GroupCommit::new());
        Self { table, jobs, deferred: Mutex::default(), order, prompts }
    }

    pub(super) fn submit(&self, job: LeaseJob, is_blocking: bool) {
        self.jobs.submit(QueuedJob { job, is_blocking }, false);
        self.prompt();
    }

    pub(super) fn defer(&self, op: DeferredOp) {
        self.deferred.lock().push(op);
        match op {
            DeferredOp::Discard(_) | DeferredOp::Unpin(..) => self.order.ask_for_release(),
            DeferredOp::Leave(ticket) => self.table.forget_waiter(ticket.id),
            DeferredOp::Extend(..) => {}
        }
        self.jobs.maintain_within(Duration::ZERO);
        self.prompt();
    }

    /// Has the task finish its work and end.
    pub(super) fn close(&self) {
        self.jobs.close();
        self.prompt();
    }

    pub(super) fn prompt(&self) {
        // The task ends only once the queue has been closed.
        let _ = self.prompts.send(Prompt::Look);
    }
}

pub(super) struct LeaseTask {
    server: Arc<Server>,
    queue: Arc<LeaseQueue>,
    feed: Arc<Feed>,
    statement: String,
    process: ProcessId,
    connection: Option<Connection>,
    /// Whether the session has asked to be told of commits.
    is_watching: bool,
    /// What has to be given up after a lost session or a lost answer.
    cleanups: Vec<ServerOp>,
    /// The keys of this process's waiters, which a call has to lock in order to answer for them.
    waiters: HashMap<RowId, Vec<KeyPath>>,
    /// Whether something on the server may depend on this process being alive.
    may_be_needed: bool,
    /// Whether the last call carried a heartbeat and failed.
    owes_heartbeat: bool,
    /// The highest fence or ticket that `process` has been given.
    highest_id: RowId,
    /// When each of these last happened.
    used_at: Instant,
    confirmed_at: Instant,
    polled_at: Instant,
    reread_at: Instant,
    /// Nothing that no caller has asked for is tried before this.
    retry_at: Instant,
}

impl LeaseTask {
    pub(super) fn new(
        server: Arc<Server>,
        queue: Arc<LeaseQueue>,
        feed: Arc<Feed>,
    ) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            statement: server.statement("change_leases", 12),
            server,
            queue,
            feed,
            process: new_process()?,
            connection: None,
            is_watching: false,
            cleanups: Vec::new(),
            waiters: HashMap::new(),
            may_be_needed: false,
            owes_heartbeat: false,
            highest_id: RowId::default(),
            used_at: now,
            confirmed_at: now,
            polled_at: now,
            reread_at: now,
            retry_at: now,
        })
    }

    pub(super) async fn run(mut self, mut prompts: UnboundedReceiver<Prompt>) {
        let (queue, mut prompt) = (Arc::clone(&self.queue), None);
        loop {
            let mut effects = DeferredEffects::default();
            for prompt in
                prompt.take().into_iter().chain(std::iter::from_fn(|| prompts.try_recv().ok()))
            {
                self.hear(prompt, &mut effects);
            }
            self.forget_lost_connection(&mut effects);
            self.watch(&mut effects).await;
            self.server.runtime.deliver(effects);

            let duty_at = self.next_call();
            if duty_at.is_some_and(|at| at <= Instant::now()) {
                queue.jobs.maintain_within(Duration::ZERO);
            }
            match queue.jobs.try_next_event() {
                Ok(WorkerEvent::Lead(leader)) => self.lead(leader).await,
                Ok(WorkerEvent::Idle) => {}
                Ok(WorkerEvent::Closed) => return,
                Err(retry_at) => {
                    let until = [retry_at, duty_at, self.next_reread()].into_iter().flatten().min();
                    prompt = or(prompts.recv(), sleep_until(until)).await;
                }
            }
        }
    }

    fn has_session(&self) -> bool {
        self.server.connector.has_sessions
    }

    fn hear(&mut self, prompt: Prompt, effects: &mut DeferredEffects) {
        let Prompt::Heard(News::Notification(payload)) = prompt else { return };
        let Some((process, ticket)) = payload.split_once(' ') else {
            let watched = self.feed.watched_collections().into_iter();
            return (watched.filter(|name| notification_of(name) == payload))
                .for_each(|name| self.feed.announce(&name, &mut effects.wakes));
        };
        // No call is under way, so a ticket that this process does not know belongs to a waiter that
        // has left.
        if process.parse() == Ok(self.process.0)
            && let Ok(ticket) = ticket.parse()
        {
            self.queue.table.wake(RowId(ticket), effects);
        }
    }

    /// When a call has to be made although nobody has asked for one.
    fn next_call(&self) -> Option<Instant> {
        let duties = [self.next_poll(), self.next_confirmation()];
        duties.into_iter().flatten().min().map(|at| at.max(self.retry_at))
    }

    fn next_poll(&self) -> Option<Instant> {
        self.queue.table.has_waiters().then_some(self.polled_at + POLL_EVERY)
    }

    /// When to ask whether anything still depends on this process. Behind a pooler, that call is also
    /// the heartbeat.
    fn next_confirmation(&self) -> Option<Instant> {
        let period = if self.has_session() { IDLE_TIME } else { HEARTBEAT_EVERY };
        (self.may_be_needed || self.connection.is_some()).then_some(self.confirmed_at + period)
    }

    fn next_reread(&self) -> Option<Instant> {
        let has_begun = self.is_watching || !self.has_session();
        let period =
            if has_begun { REREAD_EVERY[usize::from(!self.has_session())] } else { Duration::ZERO };
        (self.is_watching || self.feed.is_watched())
            .then_some((self.reread_at + period).max(self.retry_at))
    }

    /// Has the feed's watchers read again if that is due, and asks for notifications while there are
    /// any. That stops only at a reread, since watchers tend to come back.
    async fn watch(&mut self, effects: &mut DeferredEffects) {
        if self.next_reread().is_none_or(|at| at > Instant::now()) {
            return;
        }
        let is_watched = self.feed.is_watched();
        if self.has_session() && self.is_watching != is_watched {
            let action = if is_watched { "lock" } else { "unlock" };
            let sql = format!(
                "SELECT pg_advisory_{action}_shared('{}'::bigint)",
                self.server.schema.names.watchers
            );
            let caller = Caller::maintenance();
            let changed = async { self.connect(&caller).await?.script(&sql, &caller).await };
            match changed.await {
                Ok(()) => self.is_watching = is_watched,
                Err(_) => self.retry_at = Instant::now() + RETRY_AFTER,
            }
        }
        self.reread_at = Instant::now();
        self.feed.announce_all(&mut effects.wakes);
    }

    /// The task's connection. If there is none, it takes one from the pool for good.
    async fn connect(&mut self, caller: &Caller) -> Result<&mut Connection, CallError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut slot = self.server.connector.connection(caller).await?;
                let mut connection = slot.connection.take().expect("a slot has a connection");
                connection.membership = None;
                drop(slot);
                if self.has_session() {
                    (self.process, self.highest_id) = (new_process()?, RowId::default());
                    let (ProcessId(id), channel) =
                        (self.process, &self.server.schema.names.channel);
                    let come_alive = format!("SELECT pg_advisory_lock({id}); LISTEN {channel}");
                    let outcome = connection.script(&come_alive, caller).await;
                    outcome.map_err(|failure| failure.to_error(false))?;
                    self.confirmed_at = Instant::now();
                }
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    fn forget_lost_connection(&mut self, effects: &mut DeferredEffects) {
        let is_lost = self.connection.take_if(|connection| connection.is_closed()).is_some();
        if is_lost && self.has_session() {
            self.is_watching = false;
            self.give_up_process(effects);
        }
    }

    /// Gives up all that depends on this process's id, which is about to be replaced.
    fn give_up_process(&mut self, effects: &mut DeferredEffects) {
        if mem::take(&mut self.may_be_needed) {
            // The server may not have noticed yet, and the others would have to wait until it does.
            self.cleanups.push(ServerOp::on(
                ServerOpKind::Reap,
                GrantName { process: Some(bigint(self.process.0)), ..GrantName::default() },
            ));
            self.queue.jobs.maintain_within(Duration::ZERO);
            self.queue.table.wake_where(|_| true, effects);
            self.server.runtime.spawn_blocking(|| {
                event!(
                    WARN,
                    "lost the connection to the database, and with it this process's leases"
                );
            });
        }
    }

    /// Makes one call, and answers its callers.
    async fn lead(&mut self, mut leader: Leader<'_, QueuedJob>) {
        let mut locks = 0;
        leader.fill(|queued| {
            let needed = self.locks_needed(queued.job.op());
            locks += needed;
            locks == needed || locks <= MOST_LOCKS
        });
        let (asked, mut effects) = (self.queue.order.releases_asked(), DeferredEffects::default());
        let deferred = mem::take(&mut *self.queue.deferred.lock());
        let commit = self.commit(&mut leader.group, &deferred, &mut effects).await;

        if let Err(failure) = &commit {
            self.queue.deferred.lock().splice(..0, deferred.iter().copied());
            self.retry_at = Instant::now() + RETRY_AFTER;
            if matches!(failure, CallError::Rewound)
                && let Ok(process) = new_process()
            {
                // Under the old id, the handle of a grant that the server has lost would fit a new one.
                self.give_up_process(&mut effects);
                (self.process, self.highest_id, self.connection) =
                    (process, RowId::default(), None);
                self.is_watching = false;
            }
            if matches!(failure, CallError::Contended | CallError::Rewound) {
                // The group goes back to the front of the queue.
                leader.maintains = true;
                return self.server.runtime.deliver(effects);
            } else if !deferred.is_empty() || matches!(failure, CallError::Lost(_)) {
                self.queue.jobs.maintain_within(RETRY_AFTER);
            }
        }
        let as_error = |writes| commit.as_ref().map_err(|failure| failure.to_error(writes)).err();
        self.queue.order.end_releases(asked, as_error(false).as_ref().map_or(Ok(()), Err));
        let mut own_wakes = Wakes::default();
        for QueuedJob { job, is_blocking } in leader.finish() {
            let error = as_error(job.effect() == Effect::Write);
            let wakes = if is_blocking { &mut own_wakes } else { &mut effects.wakes };
            job.finish(error.as_ref().map_or(Ok(()), Err), wakes);
        }
        self.server.runtime.deliver(effects);
    }

    fn locks_needed(&self, op: Option<&LeaseOp>) -> usize {
        match op {
            Some(LeaseOp::Request(request, _)) => {
                request.claims.iter().map(|claim| claim.key.as_str().split('/').count()).sum()
            }
            Some(LeaseOp::Answer(ticket, _)) => {
                self.waiters.get(&ticket.id).into_iter().flatten().map(KeyPath::depth).sum()
            }
            _ => 0,
        }
    }

    async fn commit(
        &mut self,
        group: &mut Vec<QueuedJob>,
        deferred: &[DeferredOp],
        effects: &mut DeferredEffects,
    ) -> Result<(), CallError> {
        let caller = match &group[..] {
            [] => Caller::maintenance(),
            jobs => {
                Caller::all(jobs.iter().map(|queued| Caller::new(queued.job.watch())).collect())
            }
        };
        self.server.void(self.queue.order.abandoned_writes().await);
        // This lets the runtime read its sockets, as before a connection is lent.
        tokio::task::yield_now().await;
        self.forget_lost_connection(effects);
        self.connect(&caller).await?;
        group.retain_mut(|queued| queued.job.start());

        let now = Instant::now();
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        let (polls, confirms) = (is_due(self.next_poll()), is_due(self.next_confirmation()));
        let mut ops: Vec<_> = deferred.iter().map(ServerOp::of_deferred).collect();
        ops.splice(..0, self.cleanups.iter().cloned());
        let first_job = ops.len();
        for op in group.iter().filter_map(|queued| queued.job.op()) {
            ops.push(ServerOp::of(op, &self.waiters)?);
        }
        let duties = [(polls, ServerOpKind::Poll), (confirms, ServerOpKind::IsNeeded)];
        ops.extend(duties.into_iter().filter(|duty| duty.0).map(|duty| ServerOp::of_kind(duty.1)));

        // A crash of the server ends every session, and so their leases, places and pins. Giving those
        // up need not survive one, so a hand-over waits for one sync instead of two.
        let has_to_last = |op: &DeferredOp| {
            !self.has_session()
                || matches!(
                    op,
                    DeferredOp::Discard(Handle::Reservation(_)) | DeferredOp::Extend(..)
                )
        };
        let must_last =
            !group.is_empty() || !self.cleanups.is_empty() || deferred.iter().any(has_to_last);
        let heartbeat =
            !self.has_session() && (confirms || !self.may_be_needed || self.owes_heartbeat);
        if !group.is_empty() {
            (self.may_be_needed, self.used_at) = (true, now);
        }
        let answer =
            self.send(&ops, must_last, heartbeat, &caller).await.inspect_err(|failure| {
                self.owes_heartbeat = heartbeat;
                // Otherwise the waiters would learn of it only at their deadlines.
                if polls && matches!(failure, CallError::Refused(_)) {
                    self.queue.table.wake_where(|_| true, effects);
                }
            })?;

        self.cleanups.clear();
        self.owes_heartbeat = false;
        for op in deferred {
            if let DeferredOp::Leave(ticket) = op {
                self.waiters.remove(&ticket.id);
            }
        }
        if heartbeat || confirms {
            self.confirmed_at = now;
        }
        let ops = ops.into_iter().skip(first_job);
        // The call has committed, so an answer that cannot be read must not pass for a refusal.
        self.take_in(&answer, first_job, ops, group, effects)
            .map_err(|error| CallError::Lost(error.to_string()))
    }

    async fn send(
        &mut self,
        ops: &[ServerOp],
        must_last: bool,
        heartbeat: bool,
        caller: &Caller,
    ) -> Result<Row, CallError> {
        let grants =
            ops.iter().filter(|op| matches!(op.kind, ServerOpKind::Request | ServerOpKind::Answer));
        let locks = self.server.schema.names.lock_keys(grants.flat_map(|op| &op.paths));
        let (id, process) = (random_id()?, bigint(self.process.0));
        let json = serde_json::to_string(ops).map_err(Error::other)?;
        let highest_id = bigint(self.highest_id.0);
        let params: [Param<'_>; _] = [
            (&process, Type::INT8),
            (&highest_id, Type::INT8),
            (&heartbeat, Type::BOOL),
            (&json, Type::TEXT),
        ];
        let call = WriteCall { id, sql: &self.statement, locks, must_last, params: &params };
        let connection = self.connection.as_mut().expect("a call is made only once connected");
        let answer = self.server.write(connection, call, caller).await;

        let takes = |op: &ServerOp| {
            matches!(op.kind, ServerOpKind::Request | ServerOpKind::Answer | ServerOpKind::Pin)
        };
        if matches!(answer, Err(CallError::Lost(_))) && ops.iter().any(takes) {
            let name = GrantName { id: Some(id), process: Some(process), secret: None };
            self.cleanups.push(ServerOp::on(ServerOpKind::Abandon, name));
        }
        answer
    }

    /// Acts on the answer to a call. `ops` leaves out its first `skipped` operations, which had no job.
    fn take_in(
        &mut self,
        answer: &Row,
        skipped: usize,
        ops: impl Iterator<Item = ServerOp>,
        group: &mut [QueuedJob],
        effects: &mut DeferredEffects,
    ) -> Result<()> {
        let (table, mut jobs) = (&self.queue.table, group.iter_mut());
        for (op, json) in ops.zip(array::<&str>(answer, 0)?.into_iter().skip(skipped)) {
            let OpAnswer { now, verdict, id, rows, tickets } = parse(json)?;
            if matches!(op.kind, ServerOpKind::Request | ServerOpKind::Answer) {
                self.highest_id = self.highest_id.max(id.unwrap_or_default());
            }
            if op.kind == ServerOpKind::Poll {
                self.polled_at = Instant::now();
                table.wake_where(|ticket| !tickets.contains(&ticket), effects);
            } else if op.kind == ServerOpKind::IsNeeded {
                self.may_be_needed = verdict == Some(ServerVerdict::Needed);
                if !self.may_be_needed && !self.is_watching && self.used_at.elapsed() >= IDLE_TIME {
                    self.connection = None;
                }
            } else if let Some(QueuedJob { job, .. }) = jobs.next() {
                match verdict {
                    Some(ServerVerdict::TooManyReservations) => {
                        job.refuse(RESERVATIONS.full("the lock manager"))
                    }
                    Some(ServerVerdict::TooManyWaiters) => {
                        job.refuse(WAITERS.full("the lock manager"))
                    }
                    _ => {
                        table.replay(job, Evidence { now, process: self.process, new_id: id, rows })
                    }
                }
                if job.is_granted() != (verdict == Some(ServerVerdict::Granted)) {
                    job.refuse(damaged("the server's rules for leases are not this release's"));
                }
                match (op.kind, verdict, id, op.grant.id) {
                    (ServerOpKind::Request, Some(ServerVerdict::Waiting), Some(ticket), _) => {
                        if self.waiters.is_empty() {
                            self.polled_at = Instant::now();
                        }
                        self.waiters.insert(ticket, op.paths);
                    }
                    (ServerOpKind::Answer, Some(ServerVerdict::Granted), _, Some(ticket)) => {
                        self.waiters.remove(&RowId(unsigned(ticket)?));
                    }
                    _ => {}
                }
            }
        }

        let lost: Vec<_> =
            array::<&str>(answer, 1)?.into_iter().map(parse).collect::<Result<_>>()?;
        for ticket in array(answer, 2)? {
            table.wake(RowId(unsigned(ticket)?), effects);
        }
        let counts = <[Option<i64>; 2]>::try_from(array(answer, 3)?).ok();
        table.note(
            &lost,
            counts.map(|counts| counts.map(|count| count.unwrap_or(0).max(0) as u64)),
            effects,
        );
        Ok(())
    }
}

fn new_process() -> Result<ProcessId> {
    Ok(ProcessId(random_id()?.cast_unsigned()))
}

async fn sleep_until(until: Option<Instant>) -> Option<Prompt> {
    match until {
        Some(until) => tokio::time::sleep_until(until.into()).await,
        None => std::future::pending().await,
    }
    None
}

fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    // The parser's message could quote a secret.
    serde_json::from_str(json).map_err(|_| damaged("a lease cannot be read"))
}
