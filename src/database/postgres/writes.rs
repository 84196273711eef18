//! The transaction that commits a group of writes.
//!
//! It locks their collections, so that versions rise in commit order. How it holds the lease table
//! depends on what it needs of it:
//!
//! | It has | Holds it | Because |
//! |---|---|---|
//! | only plain writes | not at all | only fairness rests on what it sees there |
//! | a fenced write | shared | no round can run, so the check stands until the commit |
//! | something to change there | exclusively | an expiry or a release has to commit with it |
//!
//! No job starts until every lock is held, so up to then an attempt can be made again.

use super::Shared;
use super::connection::Connection;
use super::leases::{Leases, Survey};
use super::names::{Hold, Topic};
use super::query::{BEGIN, query};
use super::round::Round;
use super::wire::Limit;
use super::workspace::Workspace;
use crate::error::{Code, Error, Result};
use crate::lock::DeferredEffects;
use crate::store::{Footprint, WriteJob};

/// Writes that share a commit.
#[derive(Default)]
pub(super) struct Group {
    pub(super) jobs: Vec<WriteJob>,
    pub(super) footprint: Footprint,
}

/// Returns whether a record changed.
pub(super) fn commit(
    shared: &Shared,
    group: &mut Group,
    effects: &mut DeferredEffects,
) -> Result<bool> {
    shared.flights.await_abandoned();
    let mut loan = shared.pool.borrow(Limit::NONE)?;
    // A lease that was dropped before these writes were made is released with them at the latest.
    let mut leases = match shared.inbox.owed() {
        Some(_) => Some(Hold::Exclusive),
        None => group.footprint.is_fenced.then_some(Hold::Shared),
    };
    while !group.jobs.iter().all(WriteJob::is_withdrawn) {
        let may_be_stale = loan.is_connected();
        let connection = loan.connection(&shared.server, Limit::NONE)?;
        let mut attempt = Attempt { shared, group, has_started: false };
        match attempt.run(connection, leases, effects) {
            Ok(Some(changed)) => return Ok(changed),
            Ok(None) => {
                connection.recover();
                leases = Some(Hold::Exclusive);
            }
            Err(error) => {
                let can_retry = connection.recover() || (may_be_stale && connection.is_lost());
                if attempt.has_started || !can_retry {
                    return Err(error);
                }
            }
        }
    }
    Err(Error::new(Code::Cancelled, "every caller has gone"))
}

struct Attempt<'a> {
    shared: &'a Shared,
    group: &'a mut Group,
    has_started: bool,
}

impl Attempt<'_> {
    /// Gives `None` if the lease table has to be held exclusively after all.
    fn run(
        &mut self,
        connection: &mut Connection,
        hold: Option<Hold>,
        effects: &mut DeferredEffects,
    ) -> Result<Option<bool>> {
        let Self { shared, group: Group { jobs, footprint }, has_started } = self;
        let Shared { mirror, server, flights, .. } = shared;

        // The lock has a statement to itself, since a statement sees nothing later than its start.
        let survey = hold.map(|_| Survey::plan(shared, connection));
        let mut queries = vec![query!(BEGIN), server.names.lock(&footprint.collections, hold)];
        queries.extend(survey.as_ref().map(|survey| survey.query()));
        queries.extend(Workspace::queries(footprint));
        let mut answers = connection.pipeline(&queries)?.into_iter().skip(2);
        let surveyed = survey.map(|survey| (survey, answers.next().unwrap_or_default()));
        let mut workspace = Workspace::new(shared, connection, footprint, answers)?;

        let mut run_jobs = |workspace: &mut Workspace<'_>| {
            *has_started = true;
            let flight = flights.start(jobs);
            let changed =
                jobs.iter_mut().try_fold(false, |any, job| Ok(job.run(workspace)? || any));
            changed.map(|changed| (flight, changed.then_some(Topic::Records)))
        };

        match surveyed {
            None if mirror.logged() == workspace.lease_logged => {}
            None => {
                let turn = mirror.take_turn(server);
                Leases::fetch(shared, connection, &turn)?.refresh(&turn, effects)?;
            }
            // Whoever refreshes the replica next finds the same table, for as long as it is held.
            Some((survey, answer)) if hold == Some(Hold::Shared) => {
                let mut leases = Leases::new(shared, connection, survey, answer)?;
                let turn = mirror.take_turn(server);
                leases.refresh(&turn, effects)?;
                if mirror.replica.needs_maintenance(&mut leases)? {
                    return Ok(None);
                }
            }
            Some((survey, answer)) => {
                let leases = Leases::new(shared, connection, survey, answer)?;
                let mut round = Round::begin(shared, leases)?;
                let (_flight, topic) = run_jobs(&mut workspace)?;
                let writes = workspace.flush(round.connection())?;
                return round.commit(writes, topic, effects).map(|()| Some(topic.is_some()));
            }
        }
        let (_flight, topic) = run_jobs(&mut workspace)?;
        let writes = workspace.flush(connection)?;
        let notice = topic.map(|topic| server.names.notify(topic));
        connection.commit(writes, notice.as_slice()).map(|()| Some(topic.is_some()))
    }
}
