//! A change to the lease table, in a transaction that holds it exclusively.

use super::Shared;
use super::connection::Connection;
use super::inbox::Debt;
use super::leases::Leases;
use super::mirror::Turn;
use super::names::Topic;
use super::query::{Query, query};
use crate::error::Result;
use crate::lock::{self, DeferredEffects, LeaseJob};

pub(super) struct Round<'a> {
    shared: &'a Shared,
    leases: Leases<'a>,
    owed: Option<Debt>,
    /// Until set, it has only changed what a crash of the server would end anyway.
    must_last: bool,
    // Before the turn, so that the errands of a round that fails are back for the next one.
    table: lock::LeaseTransaction<'a>,
    turn: Turn<'a>,
}

impl<'a> Round<'a> {
    /// Ends what has expired or died, and runs this process's errands.
    pub(super) fn begin(shared: &'a Shared, mut leases: Leases<'a>) -> Result<Self> {
        let turn = shared.mirror.take_turn(&shared.server);
        let owed = shared.inbox.owed();
        let mut table = shared.mirror.replica.begin(&mut leases)?;
        leases.reached(&turn);
        let has_found_an_expiry = table.has_changes();
        table.maintain(&mut leases)?;
        let must_last = has_found_an_expiry || table.has_deferred_op_for_a_reservation();
        Ok(Self { shared, leases, owed, must_last, table, turn })
    }

    pub(super) fn run(&mut self, job: &mut dyn LeaseJob) {
        self.must_last = true;
        self.table.with(|state| job.run(state));
    }

    /// For writes that share the round's transaction.
    pub(super) fn connection(&mut self) -> &mut Connection {
        self.must_last = true;
        self.leases.connection
    }

    /// Commits `writes` with what the round has changed, and tells the processes that may be waiting.
    pub(super) fn commit(
        mut self,
        mut writes: Vec<Query<'_>>,
        topic: Option<Topic>,
        effects: &mut DeferredEffects,
    ) -> Result<()> {
        let Shared { mirror, server, inbox, .. } = self.shared;
        self.table.save(&mut self.leases)?;
        let saved = self.leases.saved.take();
        let is_awaited = saved.is_some() && mirror.replica.has_queue();
        let topics = topic.into_iter().chain(is_awaited.then_some(Topic::Leases));
        let notices: Vec<_> = topics.map(|topic| server.names.notify(topic)).collect();
        // The next holder then waits for one sync, its own, which covers this commit too.
        if saved.is_some() && !self.must_last {
            writes.push(query!("SET LOCAL synchronous_commit = off"));
        }
        writes.extend(saved);
        self.leases.connection.commit(writes, &notices)?;

        self.leases.reached(&self.turn);
        self.table.committed(effects);
        self.owed.inspect(|&debt| inbox.paid(debt));
        Ok(())
    }
}
