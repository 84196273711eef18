//! Reclaims the records that have expired.
//!
//! Readers and writers take a record for absent from the moment that it expires, so nothing is decided
//! here. Reclaiming deletes the record as any write would, which frees its space and tells the feed.
//!
//! Each process has one timer for this. It is set when the process opens the database, writes a record
//! that expires, or reads a change feed, and again by each pass for whatever expires next. So a record
//! is reclaimed also if its writer has gone. Processes may make a pass at the same time.
//!
//! A collection can also ask that a [group](crate::lock::Reserve::group) of reservations be released for
//! each of its records that expires. That comes before the deletion, so a kill cannot make it be missed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::collection::Collection;
use super::commit::WriteScope;
use super::engine::Store;
use super::query::{Fetched, LONGEST_PAGE, Query};
use super::rules::{Action, Edit, Plan};
use super::settings::CollectionSettings;
use crate::error::Result;
use crate::report::Version;
use crate::request::{Options, Parent, Request, Step};
use crate::rt::sync::block_on;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Time, Timer, spawn_blocking};
use crate::secret::Secret;

/// The least time between two passes, so that records which expire one by one share a commit.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct Reclaimer {
    clock: Clock,
    timer: Timer,
    state: Mutex<ReclaimState>,
    /// The longest time between two passes, if somebody has asked for one.
    period: Mutex<Option<Duration>>,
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
        Self { clock, timer, state: Mutex::default(), period: Mutex::default() }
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
        if self.is_read_only() {
            return;
        }
        let mut state = self.reclaimer.state.lock();
        state.is_wanted_again = std::mem::replace(&mut state.is_running, true);
        if state.is_wanted_again {
            return;
        }
        drop(state);
        spawn_blocking(move || {
            let Reclaimer { clock, state, period, .. } = &self.reclaimer;
            let started = clock.now();
            let mut deadline = Options { blocking: true, ..Options::default() }.start(clock);
            let next = block_on(self.reclaim(&mut deadline)).unwrap_or(Some(PAUSE_AFTER_FAILURE));
            let not_before = if next == Some(Duration::ZERO) { started } else { started + PAUSE };
            let idle = ReclaimState { not_before, ..ReclaimState::default() };
            let ended = std::mem::replace(&mut *state.lock(), idle);
            let next = next.into_iter().chain(*period.lock()).min();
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
        for (name, edits) in by_collection {
            if self.read_settings(&[name], deadline).await?[0].releases_groups {
                self.release_groups(&edits, deadline).await?;
            }
            self.write(WriteScope::default(), deadline, |_, _| Ok(Plan::of(edits.clone()))).await?;
        }
        Ok(next)
    }

    async fn release_groups(&self, reclaims: &[Edit], deadline: &mut Deadline) -> Result<()> {
        // A write that gives a record more time may have been committing as it was read. One that has
        // expired for a later commit has expired for good.
        let look = |edit: &Edit| Edit::new(edit.address.clone(), Action::Keep);
        let plan = |_, _: &_| Ok(Plan::of(reclaims.iter().map(look).collect()));
        let versions = self.write(WriteScope::default(), deadline, plan).await?.versions;
        let gone = reclaims.iter().zip(versions).filter(|(_, version)| *version == Version::ZERO);
        let groups =
            gone.filter_map(|(edit, _)| Secret::parse(edit.address.id.rsplit('/').next()?));
        let parent = Parent::of(deadline);
        try_join_all(groups.map(|group| self.locks.release_group_of(group).within(&parent)))
            .await
            .map(drop)
    }
}

impl<T> Collection<T> {
    /// Has this process look for records that others have left to expire, at least this often.
    pub(crate) fn look_for_expiry_every(&self, period: Duration) {
        let reclaimer = &self.raw.store.reclaimer;
        let mut shortest = reclaimer.period.lock();
        let period = shortest.unwrap_or(Duration::MAX).min(period.max(PAUSE));
        *shortest = Some(period);
        drop(shortest);
        reclaimer.schedule(period);
    }

    /// The request that has the collection release groups, unless this process knows that it does.
    pub(crate) fn releasing_groups(&self) -> Option<Request<()>> {
        let raw = self.raw.clone();
        let declare = async move |mut deadline: Deadline| {
            if raw.read_settings(&mut deadline).await?.releases_groups {
                return Ok(());
            }
            let set = |settings: &mut CollectionSettings| {
                settings.releases_groups = true;
                Ok(())
            };
            raw.change_settings(&mut deadline, set).await
        };
        let is_known = self.raw.store.settings.get(&self.raw.name).releases_groups;
        (!is_known).then(|| Request::new(self.raw.clock(), declare))
    }
}
