//! Turns at a record that many are writing, so that every writer finishes.
//!
//! A turn is an internal lease on the record, in the database's lock manager. While anyone holds one,
//! the record's other writers are refused and sent to queue for theirs. A turn gives only fairness:
//! a write's versions are checked all the same.
//!
//! Taking and releasing that lease costs two commits more than the write itself. So the writers of one
//! record within one process form a *cohort*. They queue in memory, and hand the database's lease from
//! one to the next, along with the row that the last of them wrote. Each then needs only its own
//! commit. A cohort gives the lease up when its last member leaves, and after [`MOST_HANDOVERS`], so
//! that other processes get theirs.
//!
//! Only the member at the front asks the database for the lease. If that takes so long that it is passed,
//! the next asks too. The lease is then not kept between turns, since that member is waiting for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::view::{Address, RecordRow};
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Handle, Lease, LockManager};
use crate::rt::sync::{HashMap, Mutex};
use crate::rt::{Deadline, Time};

pub(super) const OTHER_WRITERS: &str = "other writers of the same record";

/// A turn lasts twice as long as its writer's last try took, and at least this.
const SHORTEST_TURN: Duration = Duration::from_secs(2);
const MOST_HANDOVERS: u32 = 32;
/// A write of more records than this contends for their collections, whose keys cover those of records.
const MOST_RECORDS: usize = 16;

pub(super) struct Turns {
    database: LockManager,
    /// Orders the members of each cohort. Its leases expire too, so one that stalls is passed.
    local: LockManager,
    cohorts: Mutex<HashMap<Vec<Key>, Cohort>>,
}

#[derive(Default)]
struct Cohort {
    members: usize,
    /// How many members are waiting for the database's lease.
    asking: usize,
    lease: Option<CohortLease>,
}

struct CohortLease {
    lease: Lease,
    expires_at: Time,
    handovers: u32,
    /// The record as the last member left it.
    row: Option<RecordRow>,
}

/// One write's dealings with the turns at its records.
pub(super) struct Contender<'a> {
    turns: &'a Turns,
    /// A write that has none takes no turn.
    keys: Vec<Key>,
    /// The keys of its next turn, if they have been set since the last.
    next_keys: Option<Vec<Key>>,
    is_member: bool,
    is_asking: bool,
    /// While it has its turn: its place at the front of its cohort, and the database's lease.
    turn: Option<(Lease, Handle)>,
}

impl Turns {
    pub(super) fn new(database: LockManager) -> Self {
        let local = LockManager::builder().clock(database.clock().clone()).build();
        Self { database, local, cohorts: Mutex::default() }
    }

    pub(super) fn contender(&self, keys: Vec<Key>) -> Contender<'_> {
        let (next_keys, turn) = (None, None);
        Contender { turns: self, keys, next_keys, is_member: false, is_asking: false, turn }
    }
}

/// The keys of a turn at these records.
pub(super) fn keys_of_records<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Vec<Key> {
    let (mut addresses, mut records) = (addresses.into_iter(), BTreeSet::new());
    for address in addresses.by_ref() {
        if records.insert(address) && records.len() > MOST_RECORDS {
            return keys_of_collections(
                records.into_iter().chain(addresses).map(|at| &at.collection),
            );
        }
    }
    let key = |at: &Address| key_of([&at.collection, &at.id]);
    records.into_iter().map(key).collect()
}

pub(super) fn keys_of_collections<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> Vec<Key> {
    let mut distinct = BTreeSet::new();
    distinct.extend(names);
    distinct.into_iter().map(|name| key_of([name])).collect()
}

fn key_of<const N: usize>(names: [&Arc<str>; N]) -> Key {
    Key::internal([Key::name("store")].iter().chain(&names.map(Key::name)))
}

impl Contender<'_> {
    pub(super) fn set_next_keys(&mut self, keys: Vec<Key>) {
        self.next_keys = Some(keys);
    }

    /// Gives up its turn, and its place in its cohort.
    pub(super) fn leave(&mut self) {
        let keys = self.next_keys.take().unwrap_or_else(|| self.keys.clone());
        *self = self.turns.contender(keys);
    }

    fn claims(&self) -> Claims {
        Claims::exclusive(self.keys.iter().cloned())
    }

    /// The database's lease, while this writer has its turn.
    pub(super) fn handle(&self) -> Option<Handle> {
        self.turn.as_ref().map(|(_, handle)| *handle)
    }

    /// Whether others in this process are taking turns, so that trying without one is pointless.
    pub(super) fn has_cohort(&self) -> bool {
        self.turns.cohorts.lock().contains_key(&self.keys)
    }

    /// Waits for a turn that is long enough for a writer whose last try `took` so long. Gives the
    /// record as the last writer left it, if that is known.
    pub(super) async fn take_turn(
        &mut self,
        took: Duration,
        deadline: &mut Deadline,
    ) -> Result<Option<RecordRow>> {
        let Turns { database, local, cohorts } = self.turns;
        if let Some(keys) = self.next_keys.take().filter(|keys| *keys != self.keys) {
            *self = self.turns.contender(keys);
        }
        if self.keys.is_empty() {
            return Ok(None);
        }
        if !std::mem::replace(&mut self.is_member, true) {
            cohorts.lock().entry(self.keys.clone()).or_default().members += 1;
        }
        // A writer that has been beaten in its turn has found that the lease no longer holds.
        if let Some((_front, handle)) = self.turn.take() {
            self.with_cohort(|cohort| cohort.lease.take_if(|held| held.lease.handle() == handle));
        }
        let (needed, clock) = (took.saturating_mul(2), database.clock());
        let ttl = needed.max(SHORTEST_TURN);
        let front = lease(local, self.claims(), ttl, deadline).await?;

        let good_until = clock.now() + needed.max(SHORTEST_TURN / 2);
        let inherited = self.with_cohort(|cohort| match &mut cohort.lease {
            Some(held) if held.handovers < MOST_HANDOVERS && held.expires_at >= good_until => {
                held.handovers += 1;
                Ok((held.lease.handle(), held.row.take()))
            }
            spent => {
                cohort.asking += 1;
                Err(spent.take())
            }
        });
        let (handle, row) = match inherited.map_err(drop) {
            Ok(inherited) => inherited,
            Err(()) => {
                self.is_asking = true;
                let lease = match lease(database, self.claims(), ttl, deadline).await {
                    // A place in the queue goes with a lost link, which is no reason for the write to
                    // fail. If the database is still away, the second request says so.
                    Err(error) if error.code() == Code::Storage => {
                        lease(database, self.claims(), ttl, deadline).await?
                    }
                    first => first?,
                };
                // The wait for the database must not count against the place at the front.
                front.extend(ttl);
                let (handle, expires_at) = (lease.handle(), clock.now() + ttl);
                let held = CohortLease { lease, expires_at, handovers: 0, row: None };
                self.is_asking = false;
                self.with_cohort(|cohort| {
                    cohort.asking -= 1;
                    cohort.lease.replace(held)
                });
                (handle, None)
            }
        };
        self.turn = Some((front, handle));
        Ok(row)
    }

    /// Leaves the row that this writer has written in its turn for the next. Its keys are those of
    /// that one record.
    pub(super) fn hand_on(&self, row: RecordRow) {
        if let Some(handle) = self.handle() {
            self.with_cohort(|cohort| {
                let held = cohort.lease.as_mut().filter(|held| held.lease.handle() == handle);
                held.map(|held| held.row.replace(row))
            });
        }
    }

    /// Whatever `work` returns is dropped with no lock held, as a lease has to be.
    fn with_cohort<R>(&self, work: impl FnOnce(&mut Cohort) -> R) -> R {
        work(self.turns.cohorts.lock().get_mut(&self.keys).expect("a member has a cohort"))
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        if !self.is_member {
            return;
        }
        let mut cohorts = self.turns.cohorts.lock();
        let Some(cohort) = cohorts.get_mut(&self.keys) else { return };
        cohort.members -= 1;
        cohort.asking -= usize::from(self.is_asking);
        let is_wanted = cohort.asking > 0;
        let given_up =
            cohort.lease.take_if(|held| is_wanted && Some(held.lease.handle()) == self.handle());
        let ended = (cohort.members == 0).then(|| cohorts.remove(&self.keys));
        drop(cohorts);
        drop((given_up, ended));
    }
}

async fn lease(
    locks: &LockManager,
    claims: Claims,
    ttl: Duration,
    deadline: &mut Deadline,
) -> Result<Lease> {
    locks.lease(claims, ttl, [None, None], deadline).await.map_err(|error| match error.code() {
        Code::Busy => Error::new(Code::TimedOut, format!("gave up waiting for {OTHER_WRITERS}")),
        // It is the turn whose outcome is unknown, and the write has not been made.
        Code::OutcomeUnknown => Error::caused(Code::Storage, "could not queue", error),
        _ => error,
    })
}
