//! Reclaims the records that have expired.
//!
//! Readers and writers take a record for absent from the moment that it expires, so nothing is decided
//! here. Reclaiming deletes the record as any write would, which frees its space and tells the feed.
//!
//! Each process has one timer for this. It is set when the process opens the database, writes a record
//! that expires, or reads a change feed, and again by each pass for whatever expires next. So a record
//! is reclaimed also if its writer has gone. Processes may make a pass at the same time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::commit::WriteScope;
use super::engine::Store;
use super::query::{Fetched, LONGEST_PAGE, Query};
use super::rules::{Action, Edit, Plan};
use crate::error::Result;
use crate::request::Options;
use crate::rt::sync::block_on;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Time, Timer, spawn_blocking};

/// The least time between two passes, so that records which expire one by one share a commit.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct Reclaimer {
    clock: Clock,
    timer: Timer,
    state: Mutex<ReclaimState>,
}

#[derive(Default)]
struct ReclaimState {
    is_running: bool,
    /// Whether the timer has fired during the pass that is running.
    is_wanted_again: bool,
    not_before: Time,
}

impl Reclaimer {
    pub(super) fn new(clock: Clock, timer: Timer) -> Self {
        Self { clock, timer, state: Mutex::default() }
    }

    /// Has a pass made once `delay` is over.
    pub(super) fn schedule(&self, delay: Duration) {
        let at = (self.clock.now() + delay).max(self.state.lock().not_before);
        // Without a timer, the records wait for another process.
        let _ = self.timer.schedule(at);
    }
}

impl Store {
    /// Sets the timer for the records that other processes have left. If the database cannot be read
    /// now, the calls that follow report that.
    pub(crate) async fn watch_expiry(&self, deadline: &mut Deadline) {
        if let Ok(Fetched { expiring, now, .. }) = self.read(Query::Expiring(1), deadline).await {
            expiring.iter().for_each(|(_, at)| self.reclaimer.schedule(at.since(now)));
        }
    }

    pub(super) fn start_reclaiming(self: Arc<Self>) {
        let mut state = self.reclaimer.state.lock();
        state.is_wanted_again = std::mem::replace(&mut state.is_running, true);
        if state.is_wanted_again {
            return;
        }
        drop(state);
        spawn_blocking(move || {
            let Reclaimer { clock, state, .. } = &self.reclaimer;
            let started = clock.now();
            let mut deadline = Options { blocking: true, ..Options::default() }.start(clock);
            let next = block_on(self.reclaim(&mut deadline)).unwrap_or(Some(PAUSE_AFTER_FAILURE));
            let not_before = if next == Some(Duration::ZERO) { started } else { started + PAUSE };
            let idle = ReclaimState { not_before, ..ReclaimState::default() };
            let ended = std::mem::replace(&mut *state.lock(), idle);
            if let Some(delay) = ended.is_wanted_again.then_some(Duration::ZERO).or(next) {
                // The delay was counted from the start of the pass, or later.
                self.reclaimer.schedule((started + delay).since(clock.now()));
            }
        });
    }

    /// Reclaims one page of records, and gives the time until there is another to reclaim.
    async fn reclaim(&self, deadline: &mut Deadline) -> Result<Option<Duration>> {
        let Fetched { expiring, now, .. } =
            self.read(Query::Expiring(LONGEST_PAGE.rows), deadline).await?;
        let is_full = expiring.len() == LONGEST_PAGE.rows;
        let mut next = is_full.then_some(Duration::ZERO);
        let mut by_collection = BTreeMap::<_, Vec<_>>::new();
        for (address, at) in expiring {
            if at > now {
                next = Some(at.since(now));
                break;
            }
            let edits = by_collection.entry(Arc::clone(&address.collection)).or_default();
            edits.push(Edit::new(address, Action::Reclaim));
        }
        for edits in by_collection.into_values() {
            self.write(WriteScope::default(), deadline, |_, _| Ok(Plan::of(edits.clone()))).await?;
        }
        Ok(next)
    }
}
