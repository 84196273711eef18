//! Makes a workload's calls through the public API, and records each.

/// Finishes any request in a [`Manner`]. Gives `None` if it was dropped.
macro_rules! finish {
    ($request:expr, $manner:expr) => {
        match $manner {
            crate::workload::Manner::Wait(timeout) => Some($request.timeout(timeout).wait()),
            crate::workload::Manner::Await(timeout) => {
                Some(smol::block_on($request.timeout(timeout).into_future()))
            }
            crate::workload::Manner::Abandon(after) => crate::client::abandon($request, after),
        }
    };
}

/// Puts any write under a [`Context`]'s grant, and finishes it in its manner.
macro_rules! finish_under {
    ($request:expr, $context:expr) => {{
        let lease = $context.grant.and_then(|grant| grant.lease.as_ref());
        let reservation = $context.grant.and_then(|grant| grant.reservation.as_ref());
        finish!($request.under(lease).under(reservation), $context.manner)
    }};
}

mod accounts;
mod files;
mod leases;
mod names;
mod shared;
mod store;

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use leasehold::{Code, Database, Fence, Files, Lease, Result};

use self::accounts::Accounts;
pub use self::accounts::open_accounts;
use self::leases::Grant;
pub use self::names::declare_names;
use self::shared::Shared;
use crate::history::{
    Action, Ask, CELLS, Call, Edit, FOREVER, Journal, Kind, OWNERS, Outcome, SLOTS, Seen, Space,
    Write,
};
use crate::support::{PATIENCE, ms};
use crate::workload::{Hold, Manner, Meanwhile, SHORT_TTL, STALL, Step, Visit};

/// The key above every cell's, and the folder that holds theirs.
const TOP: &str = "cells";
/// A key that the workload leaves alone.
const WITNESS: &str = "witness";

#[derive(Clone)]
pub struct Client {
    db: Database,
    files: Files,
    accounts: Accounts,
    shared: Shared,
    journal: Arc<Journal>,
}

/// Where, under what and how one step's calls are made.
#[derive(Clone, Copy)]
struct Context<'a> {
    cell: usize,
    grant: Option<&'a Grant>,
    manner: Manner,
}

impl Client {
    pub fn new(db: Database, root: &Path, journal: Journal) -> Self {
        let files = Files::open(root, &db.locks()).wait().unwrap();
        Self {
            accounts: Accounts::new(&db),
            shared: Shared::new(&db),
            db,
            files,
            journal: Arc::new(journal),
        }
    }

    pub fn visit(&self, Visit { cell, hold, steps }: Visit) {
        let Some(hold) = hold else { return self.take_steps(cell, None, steps) };
        match self.acquire(&hold.ask, hold.manner) {
            Some(grant) => {
                self.take_steps(cell, Some(&grant), steps);
                self.give_up(grant, hold.releases);
            }
            None if hold.evicts => self.evict(&hold.ask, hold.manner, |_| true),
            None => {}
        }
    }

    pub fn hold_the_witness(&self) -> Lease {
        self.db.locks().shared(WITNESS).ttl(FOREVER).wait().unwrap()
    }

    /// With every other process gone, takes all the keys and reads all the data.
    ///
    /// Only reservations are revoked first: the leases of the dead have to end by themselves.
    pub fn audit(&self) {
        let witness = self.db.locks().exclusive(WITNESS).timeout(PATIENCE).wait();
        drop(witness.expect("a dead process still holds the witness"));
        let manner = Manner::Wait(PATIENCE);
        let ask = Ask { cells: CELLS, exclusive: true, ttl: FOREVER, kind: Kind::Lease };
        self.evict(&ask, manner, |holder| holder.reserved);
        let _all = self.acquire(&ask, manner).expect("a dead process still holds a key");
        for cell in CELLS {
            let context = Context { cell, grant: None, manner };
            self.list(context).expect("a collection cannot be read");
            for slot in SLOTS {
                self.read_file(context, slot).expect("a file cannot be read");
            }
        }
        self.note_statement().expect("the accounts cannot be read");
        self.audit_permits();
    }

    fn take_steps(&self, cell: usize, grant: Option<&Grant>, steps: Vec<(Step, Manner)>) {
        for (step, manner) in steps {
            self.step(Context { cell, grant, manner }, step);
        }
    }

    /// Gives `None` if it failed, or if a read that it builds on did.
    fn step(&self, context: Context<'_>, step: Step) -> Option<()> {
        match step {
            Step::Read(Space::Store, slot) => self.get(context, slot).map(drop),
            Step::Read(Space::Files, slot) => self.read_file(context, slot).map(drop),
            Step::List => self.list(context),
            Step::Write { space: Space::Store, slot, action: Action::Merge, .. } => {
                self.merge(context, slot)
            }
            Step::Write { space: Space::Store, slot, action, is_conditional } => {
                self.write_record(context, slot, action, is_conditional)
            }
            Step::Write { space: Space::Files, slot, action, is_conditional } => {
                self.write_file(context, slot, action, is_conditional)
            }
            Step::Batch { actions, is_conditional } => self.batch(context, actions, is_conditional),
            Step::Commit => self.commit(context),
            Step::Resend(slot) => self.resend(context, slot),
            Step::Renew => self.renew(context.grant?, context.manner),
            Step::Fenced(meanwhile) => self.fenced(context, meanwhile),
            Step::Revoke => self.revoke(context.grant?.fence(), context.manner),
            Step::SlowEdit(slot, meanwhile) => self.edit_slowly(context, slot, meanwhile),
            Step::Transfer(transfer) => self.transfer(transfer, context.manner),
            Step::Sum(reading) => self.sum(reading, context.manner),
            Step::Rename { keeper, id, name } => self.rename(keeper, id, name, context.manner),
            Step::Session(owner, uses) => self.use_session(owner, &uses, context.manner),
            Step::Permit(owner, span) => self.use_permit(owner, &[], span, context.manner),
            Step::EveryPermit => {
                self.use_permit(0, &Vec::from_iter(OWNERS.skip(1)), ms(0), context.manner)
            }
            Step::Stall => {
                thread::sleep(STALL);
                Some(())
            }
        }
    }

    /// Runs inside a closure that was given to a call on `cell` under `fence`.
    fn pass_time(&self, meanwhile: Meanwhile, cell: usize, fence: Fence) {
        if let Meanwhile::Sleep(span) = meanwhile {
            return thread::sleep(span);
        }
        let manner = Manner::Wait(ms(30));
        self.revoke(fence, Manner::Wait(PATIENCE));
        let ask = Ask { cells: cell..cell + 1, exclusive: true, ttl: SHORT_TTL, kind: Kind::Lease };
        let hold = Some(Hold { ask, manner, evicts: false, releases: false });
        self.visit(Visit { cell, hold, steps: Vec::new() });
        // The successor may as well be somebody who was queued already.
        let reads = SLOTS.map(|slot| (Step::Read(Space::Files, slot), Manner::Wait(PATIENCE)));
        self.take_steps(cell, None, reads.into());
    }

    /// Records a call, and gives its output if it succeeded.
    fn call<T>(
        &self,
        call: Call,
        run: impl FnOnce() -> Option<Result<T>>,
        describe: impl FnOnce(&T) -> Outcome,
    ) -> Option<T> {
        self.journal.record(call, || match run() {
            Some(Ok(output)) => (describe(&output), Some(output)),
            None => (Outcome::Unknown, None),
            Some(Err(error)) => match error.code() {
                Code::OutcomeUnknown => (Outcome::Unknown, None),
                code @ (Code::Busy
                | Code::TimedOut
                | Code::LeaseLost
                | Code::Conflict
                | Code::NotFound
                | Code::LimitExceeded
                | Code::AlreadyExists) => (Outcome::Failed(code), None),
                _ => panic!("no fault here explains {error:?}"),
            },
        })
    }

    /// Records a write. `run` is given it with its token, and gives what the answer shows.
    fn write(
        &self,
        Context { cell, grant, .. }: Context<'_>,
        space: Space,
        edits: Vec<Edit>,
        run: impl FnOnce(&Write) -> Option<Result<Vec<Seen>>>,
    ) -> Option<()> {
        let (token, under) = (self.journal.token(), grant.map(Grant::fence));
        let write = Write { space, cell, token, under, edits };
        let describe = |seen: &Vec<Seen>| Outcome::Done(seen.clone());
        self.call(Call::Write(write.clone()), || run(&write), describe).map(drop)
    }
}

fn key(cell: usize) -> String {
    format!("{TOP}/{cell}")
}

fn done<T>(_: &T) -> Outcome {
    Outcome::Done(Vec::new())
}

fn abandon<R: IntoFuture>(request: R, after: Duration) -> Option<R::Output> {
    smol::block_on(smol::future::or(async { Some(request.await) }, async {
        smol::Timer::after(after).await;
        None
    }))
}
