//! The thread that runs lease jobs and listens, on the connection that this process lives by.
//!
//! A grant commits in the session that holds its process's lock, so none is made to the dead.
//! A notification is only a hint: whoever waits also looks by itself, now and then.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use super::connection::Connection;
use super::leases::{Leases, Survey};
use super::names::{Hold, Topic};
use super::query::{BEGIN, query};
use super::round::Round;
use super::wire::Limit;
use super::{Shared, THREAD};
use crate::error::{Code, Error, Result};
use crate::lock::{DeferredEffects, LeaseJob};
use crate::rt::Epoch;

/// How soon the keeper tries again, after a failure, what no caller will ask for again.
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// How long a closing database waits for the server, to run its last errands.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);
/// How often a process with waiters looks for holders that have died, which nothing announces.
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// How often those who wait in `changed` read again, in case a notification was lost.
const REREAD_EVERY: Duration = Duration::from_secs(1);
/// Stands for a sleep with no end.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Starts a thread, which takes over from the present one if there is any.
pub(super) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    let own = Arc::clone(shared);
    let spawn = || thread::Builder::new().name(THREAD.into()).spawn(move || run(&own));
    shared.inbox.appoint(|| Ok(spawn()?.thread().id()))
}

/// If this is the keeper's thread, has another take its place.
pub(super) fn relieve(shared: &Arc<Shared>) {
    if shared.inbox.is_read_by_this_thread() {
        // If none can be started, the worst that follows is a request that runs out of time.
        let _ = start(shared);
    }
}

fn run(shared: &Shared) {
    while shared.inbox.is_read_by_this_thread() {
        let mut effects = crate::lock::DeferredEffects::default();
        let mut keeper = shared.keeper.lock();
        if !keeper.step(shared, &mut effects) {
            return;
        }
        let has_lost_a_session = mem::take(&mut keeper.has_lost_a_session);
        drop(keeper);
        if has_lost_a_session {
            event!(WARN, "lost the connection to the database, and with it this process's leases");
        }
    }
}

/// One life of this process, as the database sees it.
struct Session {
    connection: Connection,
    /// Whether it has asked to be told of changes to records.
    watches: bool,
}

pub(super) struct Keeper {
    session: Option<Session>,
    has_lost_a_session: bool,
    retry_at: Instant,
    probe_at: Instant,
    reread_at: Instant,
}

impl Keeper {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            session: None,
            has_lost_a_session: false,
            retry_at: now,
            probe_at: now,
            reread_at: now,
        }
    }

    /// Makes this process alive, for as long as `connection` lasts.
    pub(super) fn live_by(&mut self, shared: &Shared, mut connection: Connection) -> Result<()> {
        shared.presence.come_alive(&mut connection)?;
        connection.script(&format!("LISTEN {}", shared.server.names.channel))?;
        connection.limit = Limit::NONE;
        self.session = Some(Session { connection, watches: false });
        Ok(())
    }

    /// Waits for something to do, and does it. Returns whether the database is still open.
    fn step(&mut self, shared: &Shared, effects: &mut DeferredEffects) -> bool {
        let inbox = &shared.inbox;
        let (seen, until) = (inbox.epoch(), self.next_duty(shared));
        if inbox.is_empty() && until > Instant::now() {
            self.sleep(shared, seen, until);
        }
        self.hear(shared, effects);

        let Some(mut jobs) = inbox.take_jobs() else {
            self.close(shared, effects);
            return false;
        };
        if !jobs.is_empty() || (inbox.owed().is_some() && self.may_retry()) {
            shared.flights.await_abandoned();
            let commit = self.commit(shared, &mut jobs, effects);
            match commit {
                // A round does all that a probe would.
                Ok(()) => self.probe_at = Instant::now() + PROBE_EVERY,
                Err(_) => self.retry_at = Instant::now() + RETRY_AFTER,
            }
            for job in jobs {
                job.finish(commit.as_ref().map(drop), &mut effects.wakes);
            }
        }
        self.look(shared, effects);
        self.forget_lost_session();
        true
    }

    fn may_retry(&self) -> bool {
        self.retry_at <= Instant::now()
    }

    /// The present session, or else a new one.
    fn session(&mut self, shared: &Shared) -> Result<&mut Session> {
        self.forget_lost_session();
        if self.session.is_none() {
            self.live_by(shared, shared.server.connect(Limit::NONE)?)?;
        }
        Ok(self.session.as_mut().expect("it has just been made"))
    }

    fn forget_lost_session(&mut self) {
        let lost = self.session.take_if(|session| session.connection.is_lost());
        self.has_lost_a_session |= lost.is_some();
    }

    /// Runs a round, and tries again for as long as no job has started and one is still wanted.
    fn commit(
        &mut self,
        shared: &Shared,
        jobs: &mut [Box<dyn LeaseJob>],
        effects: &mut DeferredEffects,
    ) -> Result<()> {
        loop {
            self.forget_lost_session();
            let may_be_stale = self.session.is_some();
            let connection = &mut self.session(shared)?.connection;
            let mut has_started = false;
            let Err(error) = round(shared, connection, jobs, &mut has_started, effects) else {
                return Ok(());
            };
            let can_retry = connection.recover() || (may_be_stale && connection.is_lost());
            if has_started || !can_retry {
                return Err(error);
            } else if jobs.iter().all(|job| job.is_withdrawn()) {
                return Err(Error::new(Code::Cancelled, "every caller has gone"));
            }
        }
    }

    /// Does what is due for those who wait here.
    fn look(&mut self, shared: &Shared, effects: &mut DeferredEffects) {
        if self.may_retry()
            && self.probe(shared, effects).and_then(|()| self.watch(shared, effects)).is_err()
        {
            if let Some(session) = &mut self.session {
                session.connection.recover();
            }
            self.retry_at = Instant::now() + RETRY_AFTER;
        }
    }

    fn probe(&mut self, shared: &Shared, effects: &mut DeferredEffects) -> Result<()> {
        let (mirror, now) = (&shared.mirror, Instant::now());
        if self.probe_at > now || !mirror.replica.has_waiters() {
            return Ok(());
        }
        self.probe_at = now + PROBE_EVERY;
        let connection = &mut self.session(shared)?.connection;
        let turn = mirror.take_turn(&shared.server);
        let mut leases = Leases::fetch(shared, connection, &turn)?;
        leases.refresh(&turn, effects)?;
        if mirror.replica.needs_maintenance(&mut leases)? {
            shared.inbox.maintain_soon();
        }
        Ok(())
    }

    /// Watching starts at once, and stops only at a reread, since watchers tend to come back.
    fn watch(&mut self, shared: &Shared, effects: &mut DeferredEffects) -> Result<()> {
        let (is_watched, now) = (shared.feed.is_watched(), Instant::now());
        let is_due = if self.watches() { self.reread_at <= now } else { is_watched };
        if !is_due {
            return Ok(());
        }
        self.reread_at = now + REREAD_EVERY;
        let session = self.session(shared)?;
        if session.watches != is_watched {
            session.connection.query(shared.server.names.watch_records(is_watched))?;
            session.watches = is_watched;
        }
        shared.feed.announce(&mut effects.wakes);
        Ok(())
    }

    fn watches(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.watches && !session.connection.is_lost())
    }

    /// When there is next something to do, if nobody asks for anything.
    fn next_duty(&self, Shared { mirror, feed, inbox, .. }: &Shared) -> Instant {
        let duties = [
            inbox.owed().map(|_| self.retry_at),
            mirror.replica.has_waiters().then_some(self.probe_at),
            if self.watches() {
                Some(self.reread_at)
            } else {
                feed.is_watched().then_some(self.retry_at)
            },
        ];
        let first = duties.into_iter().flatten().min();
        first.map_or_else(|| Instant::now() + A_YEAR, |at| at.max(self.retry_at))
    }

    /// Waits for a prompt since `seen`, for a notification or until `until`.
    fn sleep(&mut self, Shared { inbox, .. }: &Shared, seen: Epoch, until: Instant) {
        match &mut self.session {
            Some(session) => session.connection.wire.listen(until, inbox.prompted(seen)),
            None => inbox.sleep(seen, until),
        }
    }

    /// Acts on the notifications that others have sent.
    fn hear(&mut self, shared: &Shared, effects: &mut DeferredEffects) {
        let Some(Session { connection, .. }) = &mut self.session else { return };
        let mut heard = connection.wire.heard();
        heard.retain(|(from, _)| *from != connection.backend_pid);
        let has_heard = |topic: Topic| heard.iter().any(|(_, what)| what == topic.payload());
        if has_heard(Topic::Records) {
            shared.feed.announce(&mut effects.wakes);
        }
        if has_heard(Topic::Leases) {
            self.probe_at = Instant::now();
        }
    }

    /// If the last errands fail, the end of the session releases this process's leases all the same.
    fn close(&mut self, shared: &Shared, effects: &mut DeferredEffects) {
        if let Some(Session { mut connection, .. }) = self.session.take()
            && shared.inbox.owed().is_some()
        {
            connection.limit = Limit::after(CLOSING_PATIENCE);
            let _ = round(shared, &mut connection, &mut [], &mut false, effects);
        }
    }
}

/// One transaction on the lease table.
fn round(
    shared: &Shared,
    connection: &mut Connection,
    jobs: &mut [Box<dyn LeaseJob>],
    has_started: &mut bool,
    effects: &mut DeferredEffects,
) -> Result<()> {
    let survey = Survey::plan(shared, connection);
    let lock = shared.server.names.lock(&BTreeSet::new(), Some(Hold::Exclusive));
    let answer = connection.pipeline(&[query!(BEGIN), lock, survey.query()])?.pop();
    let leases = Leases::new(shared, connection, survey, answer.unwrap_or_default())?;

    let mut round = Round::begin(shared, leases)?;
    *has_started = true;
    for job in jobs {
        round.run(&mut **job);
    }
    round.commit(Vec::new(), None, effects)
}
