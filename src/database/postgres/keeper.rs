//! The thread that runs lease jobs and listens, on the connection that this process lives by.
//!
//! A grant commits in the session that holds its process's lock, so none is made to the dead.
//! A notification is only a hint: whoever waits also looks by itself, now and then.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::connection::{Connection, Limit, no_resources, query};
use super::leases::Leases;
use super::names::{Hold, Topic};
use super::schema::BEGIN;
use super::{Shared, THREAD};
use crate::error::{Code, Error, Result};
use crate::lock::{LeaseJob, Sequel};
use crate::request::{Epoch, Signal};
use crate::sync::Wakes;
use crate::sync::os::{Condvar, Mutex};

/// Bounds how long one process keeps the lease table locked.
const LARGEST_GROUP: usize = 256;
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

/// What other threads ask of the keeper.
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
}

/// The calls for a round up to some moment.
#[derive(Clone, Copy)]
pub(super) struct Debt(u64);

impl Inbox {
    pub(super) fn submit(&self, job: Box<dyn LeaseJob>) {
        self.ask(|asked| asked.jobs.push_back(job));
    }

    pub(super) fn tend_soon(&self) {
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

    pub(super) fn paid(&self, debt: Option<Debt>) {
        let mut asked = self.asked.lock();
        asked.paid = asked.paid.max(debt.map_or(0, |Debt(owed)| owed));
    }

    fn ask(&self, change: impl FnOnce(&mut Asked)) {
        let mut wakes = Wakes::default();
        let mut asked = self.asked.lock();
        change(&mut asked);
        self.signal.fire(&mut wakes);
        self.prompted.notify_one();
    }

    fn take_jobs(&self) -> Vec<Box<dyn LeaseJob>> {
        let jobs = &mut self.asked.lock().jobs;
        jobs.drain(..jobs.len().min(LARGEST_GROUP)).collect()
    }
}

pub(super) fn start(shared: Arc<Shared>, connection: Connection) -> Result<()> {
    let session = Session::start(&shared, connection)?;
    let now = Instant::now();
    let keeper =
        Keeper { session: Some(session), shared, retry_at: now, probe_at: now, reread_at: now };
    thread::Builder::new()
        .name(THREAD.into())
        .spawn(|| keeper.run())
        .map(drop)
        .map_err(no_resources)
}

/// One life of this process, as the database sees it.
struct Session {
    connection: Connection,
    /// Whether it has asked to be told of changes to records.
    watches: bool,
}

impl Session {
    fn start(shared: &Shared, mut connection: Connection) -> Result<Self> {
        shared.mirror.come_alive(&mut connection)?;
        connection.script(&format!("LISTEN {}", shared.server.names.channel))?;
        connection.limit = Limit::NONE;
        Ok(Self { connection, watches: false })
    }
}

struct Keeper {
    // Before `shared`, whose drop says that every connection is closed.
    session: Option<Session>,
    shared: Arc<Shared>,
    retry_at: Instant,
    probe_at: Instant,
    reread_at: Instant,
}

impl Keeper {
    fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        let inbox = &shared.inbox;
        loop {
            let seen = inbox.signal.epoch();
            let jobs = inbox.take_jobs();
            if jobs.is_empty() && inbox.asked.lock().is_closing {
                return self.close();
            }
            let has_worked = !jobs.is_empty() || (inbox.owed().is_some() && self.may_retry());
            if has_worked {
                self.serve(jobs);
            }
            if self.may_retry() && self.look().is_err() {
                self.failed();
            }
            let has_more = !inbox.asked.lock().jobs.is_empty();
            self.sleep(seen, if has_more { Instant::now() } else { self.next_duty() });
        }
    }

    fn may_retry(&self) -> bool {
        self.retry_at <= Instant::now()
    }

    fn failed(&mut self) {
        if let Some(session) = &mut self.session {
            session.connection.recover();
        }
        self.retry_at = Instant::now() + RETRY_AFTER;
    }

    /// The present session, or else a new one.
    fn session(&mut self) -> Result<&mut Session> {
        self.forget_lost_session();
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::start(&self.shared, self.shared.server.connect(Limit::NONE)?)?,
        };
        Ok(self.session.insert(session))
    }

    fn forget_lost_session(&mut self) {
        if self.session.take_if(|session| session.connection.is_lost()).is_some() {
            event!(WARN, "lost the connection to the database, and with it this process's leases");
        }
    }

    fn serve(&mut self, mut jobs: Vec<Box<dyn LeaseJob>>) {
        let shared = Arc::clone(&self.shared);
        let mut sequel = shared.mirror.replica.sequel();
        shared.flights.await_abandoned();
        let commit = self.commit(&mut jobs, &mut sequel);
        if commit.is_err() {
            self.retry_at = Instant::now() + RETRY_AFTER;
        }
        for job in jobs {
            job.finish(commit.as_ref().map(drop), &mut sequel.wakes);
        }
    }

    /// Runs a round, and tries again for as long as no job has started and one is still wanted.
    fn commit(&mut self, jobs: &mut [Box<dyn LeaseJob>], sequel: &mut Sequel<'_>) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        loop {
            self.forget_lost_session();
            let may_be_stale = self.session.is_some();
            let connection = &mut self.session()?.connection;
            let mut has_started = false;
            let Err(error) = round(&shared, connection, jobs, &mut has_started, sequel) else {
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
    fn look(&mut self) -> Result<()> {
        let (shared, now) = (Arc::clone(&self.shared), Instant::now());
        let Shared { mirror, feed, inbox, server, .. } = &*shared;

        if mirror.replica.has_waiters() && self.probe_at <= now {
            self.probe_at = now + PROBE_EVERY;
            let mut sequel = mirror.replica.sequel();
            let connection = &mut self.session()?.connection;
            let turn = mirror.take_turn(&shared);
            let mut leases = Leases::fetch(&shared, connection, &turn)?;
            mirror.replica.refresh(&mut leases, &mut sequel)?;
            leases.reached();
            if mirror.replica.needs_tending(&mut leases)? {
                inbox.tend_soon();
            }
        }

        // Watching starts at once, and stops only at a reread, since watchers tend to come back.
        let (is_watched, watches) = (feed.is_watched(), self.watches());
        if (is_watched && !watches) || (watches && self.reread_at <= now) {
            self.reread_at = now + REREAD_EVERY;
            let session = self.session()?;
            if session.watches != is_watched {
                session.connection.query(server.names.watch_records(is_watched))?;
                session.watches = is_watched;
            }
            feed.announce(&mut Wakes::default());
        }
        Ok(())
    }

    fn watches(&self) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.watches && !session.connection.is_lost())
    }

    /// When there is next something to do, if nobody asks for anything.
    fn next_duty(&self) -> Instant {
        let Shared { mirror, feed, inbox, .. } = &*self.shared;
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
    fn sleep(&mut self, seen: Epoch, until: Instant) {
        self.forget_lost_session();
        let Shared { inbox, feed, .. } = &*self.shared;
        let Some(Session { connection, .. }) = &mut self.session else {
            let is_quiet = |_: &mut Asked| inbox.signal.epoch() == seen;
            inbox.prompted.wait_while_until(&mut inbox.asked.lock(), is_quiet, until);
            return;
        };
        let heard = connection.listen(until, async { _ = inbox.signal.after(seen).await });
        let has_heard = |topic: Topic| {
            heard
                .iter()
                .any(|(from, what)| what == topic.payload() && *from != connection.backend_pid)
        };
        if has_heard(Topic::Records) {
            feed.announce(&mut Wakes::default());
        }
        if has_heard(Topic::Leases) {
            self.probe_at = Instant::now();
        }
    }

    /// If the last errands fail, the end of the session releases this process's leases all the same.
    fn close(mut self) {
        if self.shared.inbox.owed().is_some()
            && let Some(Session { connection, .. }) = &mut self.session
        {
            connection.limit = Limit::after(CLOSING_PATIENCE);
            let mut sequel = self.shared.mirror.replica.sequel();
            let _ = round(&self.shared, connection, &mut [], &mut false, &mut sequel);
        }
    }
}

/// One transaction on the lease table.
fn round(
    shared: &Shared,
    connection: &mut Connection,
    jobs: &mut [Box<dyn LeaseJob>],
    has_started: &mut bool,
    sequel: &mut Sequel<'_>,
) -> Result<()> {
    let Shared { mirror, inbox, server, .. } = shared;
    let survey = mirror.survey(connection);
    let lock = server.names.lock(&BTreeSet::new(), Some(Hold::Exclusive));
    let answer = connection.pipeline(&[query!(BEGIN), lock, survey.query()])?.pop();
    let mut leases = Leases::new(shared, connection, survey, answer.unwrap_or_default())?;

    let _turn = mirror.take_turn(shared);
    let owed = inbox.owed();
    let mut round = mirror.replica.begin(&mut leases)?;
    leases.reached();
    round.tend(&mut leases)?;
    *has_started = true;
    for job in jobs {
        round.with(|access| job.run(access));
    }
    round.save(&mut leases)?;
    leases.commit(Vec::new(), None)?;
    round.committed(sequel);
    inbox.paid(owed);
    Ok(())
}
