//! Finds a job for each who asks.
//!
//! 1. **Look.** Recover what has been lost, promote what is due, and read the first jobs that are ready.
//! 2. **Claim.** Ask for a job's key without queueing. If somebody else has it, go on to the next job.
//! 3. **Mark.** Under that grant, write that the job is running, if it is still as it was read.
//! 4. **Wait,** if there is none: for a change, for the first delay to pass or, while jobs are held, for
//!    the time to look for lost ones.
//!
//! Steps 2 and 3 alone decide who has a job. The rest of this file only keeps the takers of one process
//! out of each other's way, with two leases in memory:
//!
//! - They look one at a time. A look serves every taker who asked before it began, each with another job.
//! - They wait in line, and only the first watches the queue. So a push wakes one of them.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures_lite::future::or;

use super::RawQueue;
use super::recovery::LOOK_EVERY;
use super::report::JobState;
use super::state::{Gate, StoredJob};
use crate::error::{Code, Result};
use crate::lock::{Lease, LockManager};
use crate::report::Version;
use crate::request::{Parent, Step};
use crate::rt::sync::Mutex;
use crate::rt::{Clock, sleep};
use crate::store::{Find, Record};

pub(super) const A_JOB: &str = "a job";
/// A taker that is no longer polled holds the others up for this long at most.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// A look reads this many jobs more than it has takers, since other processes may get some first.
const SPARE_JOBS: usize = 3;
/// How many running jobs a look checks while others are ready. The next goes on from there.
const RECOVERY_WINDOW: usize = 128;
/// By how much each running job lengthens the time between two idle looks, which check them all.
const PAUSE_PER_JOB: Duration = Duration::from_micros(50);

pub(super) struct Dispatcher {
    turns: LockManager,
    state: Mutex<DispatchState>,
}

#[derive(Default)]
struct DispatchState {
    /// How many takers are looking or claiming, and not waiting.
    takers: usize,
    looks_begun: u64,
    last_look: Option<Look>,
    /// The jobs that takers are claiming.
    claiming: HashSet<String>,
    recovery_cursor: Option<String>,
}

struct Look {
    number: u64,
    /// The jobs that were ready, and that no taker has tried yet.
    jobs: VecDeque<Record<StoredJob>>,
    /// `None` if more jobs were ready than it read.
    lull: Option<Lull>,
}

/// What ends a time without jobs.
#[derive(Clone, Copy)]
struct Lull {
    /// Any change after this version.
    seen: Version,
    first_delay: Option<Duration>,
    /// The end of a grant changes no record, so it has to be looked for.
    look_again: Option<Duration>,
}

/// One caller's search for a job.
pub(super) struct Taker<'a> {
    queue: &'a RawQueue,
    /// The looks up to this one began before it asked.
    asked_after: u64,
    /// How many jobs it has tried in vain since it last waited.
    misses: usize,
    claiming: Option<String>,
    is_counted: bool,
    first_in_line: Option<Lease>,
}

impl Dispatcher {
    pub(super) fn new(clock: &Clock) -> Self {
        Self { turns: LockManager::builder().clock(clock.clone()).build(), state: Mutex::default() }
    }

    async fn turn(&self, at: &str, parent: &Parent) -> Result<Lease> {
        self.turns.exclusive(at).ttl(LONGEST_TURN).within(parent).await
    }
}

impl<'a> Taker<'a> {
    pub(super) fn new(queue: &'a RawQueue) -> Self {
        let mut taker = Self {
            queue,
            asked_after: 0,
            misses: 0,
            claiming: None,
            is_counted: false,
            first_in_line: None,
        };
        taker.set_active(true);
        taker
    }

    /// Gives the next job to try or, if there is none, waits until there may be one. Calling it again
    /// means that the last job could not be had.
    pub(super) async fn next_or_pause(
        &mut self,
        parent: &Parent,
    ) -> Result<Option<Record<StoredJob>>> {
        if self.end_claim() {
            self.misses += 1;
            parent.check(A_JOB).await?;
        }
        let paused = match self.look(parent).await {
            Ok(Ok(job)) => return Ok(Some(job)),
            Ok(Err(lull)) => self.wait(lull, parent).await,
            Err(error) => Err(error),
        };
        // Whichever step the deadline has met, it is a job that the caller was waiting for.
        parent.check(A_JOB).await.and(paused).map(|()| None)
    }

    async fn look(&mut self, parent: &Parent) -> Result<Result<Record<StoredJob>, Lull>> {
        let Dispatcher { state, .. } = &self.queue.dispatcher;
        let _turn = self.queue.dispatcher.turn("look", parent).await?;
        loop {
            let (number, wanted, mut busy, cursor) = {
                let state = &mut *state.lock();
                if let Some(look) =
                    state.last_look.as_mut().filter(|it| it.number > self.asked_after)
                {
                    if let Some(job) = look.jobs.pop_front() {
                        state.claiming.insert(self.claiming.insert(job.id.clone()).clone());
                        return Ok(Ok(job));
                    } else if let Some(lull) = look.lull {
                        return Ok(Err(lull));
                    }
                }
                state.looks_begun += 1;
                let wanted = state.takers + SPARE_JOBS + 4 * self.misses;
                (state.looks_begun, wanted, state.claiming.clone(), state.recovery_cursor.take())
            };
            let (mut jobs, lull, cursor) =
                self.queue.look((wanted, self.misses > 0), cursor, parent).await?;
            let state = &mut *state.lock();
            busy.extend(state.claiming.iter().cloned());
            jobs.retain(|job| !busy.contains(&job.id));
            self.misses += usize::from(jobs.is_empty());
            (state.last_look, state.recovery_cursor) = (Some(Look { number, jobs, lull }), cursor);
        }
    }

    async fn wait(&mut self, lull: Lull, parent: &Parent) -> Result<()> {
        let Self { queue, .. } = *self;
        parent.check_may_wait(A_JOB).await?;
        self.set_active(false);
        let is_first = match &self.first_in_line {
            Some(place) => place.renew().within(parent).await.is_ok(),
            None => false,
        };
        if is_first {
            // It wakes in time to keep its place.
            let longest =
                lull.first_delay.map_or(LONGEST_TURN / 2, |delay| delay.min(LONGEST_TURN / 2));
            queue.pause(lull.seen, longest, lull.look_again, parent).await?;
        } else {
            // What it has seen is old by the time that it is first, so it looks again before it waits.
            self.first_in_line = Some(queue.dispatcher.turn("wait", parent).await?);
        }
        self.misses = 0;
        self.set_active(true);
        Ok(())
    }

    fn set_active(&mut self, is_active: bool) {
        let mut state = self.queue.dispatcher.state.lock();
        state.takers = state.takers + usize::from(is_active) - usize::from(self.is_counted);
        (self.is_counted, self.asked_after) = (is_active, state.looks_begun);
        if state.takers == 0 {
            state.last_look = None;
        }
    }

    fn end_claim(&mut self) -> bool {
        self.claiming
            .take()
            .is_some_and(|id| self.queue.dispatcher.state.lock().claiming.remove(&id))
    }
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        self.end_claim();
        self.set_active(false);
    }
}

impl RawQueue {
    /// Gives the first `wanted` jobs that are ready, what to wait for if there are no more, and where
    /// the next look goes on with its recovery.
    async fn look(
        &self,
        (wanted, has_missed): (usize, bool),
        cursor: Option<String>,
        parent: &Parent,
    ) -> Result<(VecDeque<Record<StoredJob>>, Option<Lull>, Option<String>)> {
        let ready = || self.by_state.find((JobState::Waiting, Gate::Open)).limit(wanted);
        let mut is_partial = cursor.is_some();
        let window = self.running().after(cursor).limit(RECOVERY_WINDOW);
        let [window, mut delayed, mut page] =
            Find::together([window, self.first_delayed(), ready()], &mut parent.deadline()).await?;
        let (seen, mut running, mut cursor) = (window.version, window.records.len(), window.next);
        is_partial |= cursor.is_some();
        let mut is_stale = self.recover(&window.records, parent).await?;
        loop {
            if std::mem::replace(&mut is_stale, true) {
                [delayed, page] =
                    Find::together([self.first_delayed(), ready()], &mut parent.deadline()).await?;
            }
            let first_delay = match delayed.records.first() {
                Some(first) => Some(self.promote(&first.value, parent).await?),
                None => None,
            };
            if first_delay == Some(Duration::ZERO) {
                continue;
            }
            if page.records.is_empty() && std::mem::take(&mut is_partial) {
                (running, cursor) = (self.recover_all(parent).await?, None);
                continue;
            }
            // A job that is ready may be held too, by somebody who has yet to mark it.
            let held = running + page.records.len();
            let look_again =
                (held > 0).then(|| LOOK_EVERY + PAUSE_PER_JOB.saturating_mul(held as u32));
            // Large jobs fill a page early. If others hold them all, looking again at once is no use.
            let is_stuck = has_missed && page.records.len() < wanted;
            let lull =
                (page.next.is_none() || is_stuck).then_some(Lull { seen, first_delay, look_again });
            return Ok((page.records.into(), lull, cursor));
        }
    }

    /// Waits for a change after `seen`, for at most `longest` by the database's clock and `look_again`
    /// by the system's, by which processes die.
    pub(super) async fn pause(
        &self,
        seen: Version,
        longest: Duration,
        look_again: Option<Duration>,
        parent: &Parent,
    ) -> Result<()> {
        let changed = async {
            match self.jobs.moved_past(seen).timeout(longest).within(parent).await {
                Err(error) if error.code() != Code::TimedOut => Err(error),
                _ => Ok(()),
            }
        };
        match look_again {
            Some(span) => or(changed, sleep(span)).await,
            None => changed.await,
        }
    }
}
