//! Moves on the jobs that nobody else will: those whose workers are gone, and those whose time has come.
//!
//! Nothing runs in the background. Whoever takes a job, or asks how one stands, does this first. A job's
//! record gets its fence only while that grant is live, and a grant that has ended is never live again.
//! So a fence that is not among the holders, asked for after the record was read, is gone for good.

use std::collections::HashSet;
use std::time::Duration;

use super::RawQueue;
use super::report::JobState;
use super::state::{Gate, StoredJob, rank_of};
use crate::bounds::CLAIMS;
use crate::error::Result;
use crate::lock::Claim;
use crate::request::{Parent, Step};
use crate::store::{Find, Record};

/// How often somebody who waits looks for workers that have gone, while any job is held.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The most jobs that one transaction makes ready.
const MOST_PROMOTIONS: usize = 500;
const DELAYED: (JobState, Gate) = (JobState::Waiting, Gate::Delayed);

impl RawQueue {
    /// Ends the attempts at those of `running` whose grants have ended. It gives whether any of those
    /// jobs may be waiting now.
    pub(super) async fn recover(
        &self,
        running: &[Record<StoredJob>],
        parent: &Parent,
    ) -> Result<bool> {
        if self.db.is_read_only() {
            return Ok(false);
        }
        let mut has_found_any = false;
        for running in running.chunks(CLAIMS.max) {
            let claims = running.iter().map(|job| Claim::exclusive(self.key(&job.id)));
            let holders = self.locks.conflicts(claims).within(parent).await?;
            let live: HashSet<_> = holders.into_iter().map(|holder| holder.fence).collect();
            let fences = running.iter().filter_map(|job| Some((job.id.as_str(), job.value.fence?)));
            let gone: Vec<_> = fences.filter(|(_, fence)| !live.contains(fence)).collect();
            if gone.is_empty() {
                continue;
            }
            // Most of these have merely been completed since they were read, and then nothing is written.
            let end_attempts = self.db.transact(async |tx| {
                let ids: Vec<_> = gone.iter().map(|gone| gone.0).collect();
                let jobs = tx.get_many(&self.jobs, ids).await?;
                let is_any_undone =
                    jobs.iter().flatten().any(|it| it.value.state != JobState::Done);
                for (job, (_, fence)) in jobs.into_iter().zip(&gone) {
                    if let Some(job) = job.filter(|job| job.value.is_held_by(*fence)) {
                        self.change(&tx, job, StoredJob::lose_worker).await?;
                    }
                }
                Ok(is_any_undone)
            });
            has_found_any |= end_attempts.within(parent).await?;
        }
        Ok(has_found_any)
    }

    /// Recovers all the running jobs, and gives how many there were.
    pub(super) async fn recover_all(&self, parent: &Parent) -> Result<usize> {
        let (mut cursor, mut running) = (None, 0);
        loop {
            let page = self.running().after(cursor).limit(usize::MAX).within(parent).await?;
            self.recover(&page.records, parent).await?;
            (cursor, running) = (page.next, running + page.records.len());
            if cursor.is_none() {
                return Ok(running);
            }
        }
    }

    pub(super) fn running(&self) -> Find<StoredJob> {
        self.by_state.find(JobState::Running)
    }

    pub(super) fn first_delayed(&self) -> Find<StoredJob> {
        self.by_state.find(DELAYED).limit(1)
    }

    /// Reads a job, after ending its attempt if its worker is gone.
    pub(super) async fn current(
        &self,
        id: &str,
        parent: &Parent,
    ) -> Result<Option<Record<StoredJob>>> {
        let job = self.jobs.get(id).within(parent).await?;
        let is_running = job.as_ref().is_some_and(|job| job.value.state == JobState::Running);
        if !is_running {
            return Ok(job);
        }
        self.recover(job.as_slice(), parent).await?;
        self.jobs.get(id).within(parent).await
    }

    /// Makes some of the delayed jobs ready, if the time of the `first` has come. Gives the time until then.
    pub(super) async fn promote(&self, first: &StoredJob, parent: &Parent) -> Result<Duration> {
        let promote = self.db.transact(async |tx| {
            let now = tx.moment(&self.jobs).await?.now;
            if first.ready_at <= now {
                let due = tx.find(&self.by_state, DELAYED).range(..=rank_of(now.as_nanos()));
                for job in due.limit(MOST_PROMOTIONS).await? {
                    self.change(&tx, job, StoredJob::wait).await?;
                }
            }
            Ok(first.ready_at.since(now))
        });
        promote.within(parent).await
    }
}
