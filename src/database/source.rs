//! What a backend offers to the code that reads a database as a whole, or fills an empty one.
//!
//! Listing the collections, dumping, checking and a read-only handle all read through a [`Source`], and
//! a restore writes through a [`Sink`]. Those know no rule: they only turn a backend's tables into the
//! store's rows and back. A source reads every format as it finds it, and writes nothing.
//!
//! All of this blocks, so it is [`run`] on the `leasehold-io` threads.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use crate::error::{Code, Error, Result};
use crate::lock::{LeaseSnapshot, StandingReservation};
use crate::rt::{Deadline, Effect, TaskContext, Time, TimeLimit, offload_task, withdrawn};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Fetched, IdempotencyRecord, Mutation, Query, RecordRow,
};

/// A database that can be read without being changed.
pub(super) trait Source: Debug + Send + Sync {
    fn begin(&self, requester: &Requester) -> Result<Box<dyn ReadTransaction + '_>>;

    fn query(&self, query: Query, limit: &TimeLimit, requester: &Requester) -> Result<Fetched>;

    fn collections(&self, requester: &Requester) -> Result<Vec<StoredCollection>> {
        self.begin(requester)?.collections()
    }

    fn leases(&self, requester: &Requester) -> Result<LeaseSnapshot> {
        self.begin(requester)?.leases()
    }
}

/// Is shown rows one at a time, so that they need not fit in memory. An error ends the reading.
pub(super) type Visit<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

/// A whole database at one instant.
pub(super) trait ReadTransaction {
    /// The database's time, which is no earlier than that of any write that can be seen.
    fn now(&self) -> Time;

    /// The collections, by name.
    fn collections(&mut self) -> Result<Vec<StoredCollection>>;

    fn leases(&mut self) -> Result<LeaseSnapshot>;

    /// No fence that has been given out is higher than this.
    fn last_fence(&mut self) -> Result<u64>;

    /// The retry keys that have not expired, in order.
    fn retry_keys(&mut self, visit: Visit<'_, (Secret, IdempotencyRecord)>) -> Result<()>;

    /// Every record and tombstone, expired or not, in the order of their addresses.
    fn records(&mut self, with_entries: bool, visit: Visit<'_, StoredRecord>) -> Result<()>;

    /// The entries of all indexes, in order. `owners` says which collection each index is of.
    fn entries(&mut self, owners: &IndexOwners, visit: Visit<'_, StoredEntry>) -> Result<()>;

    /// Describes whatever is wrong with the tables that only this backend has.
    fn check_tables(&mut self, visit: Visit<'_, String>) -> Result<()>;
}

/// The transaction that fills an empty database.
pub(super) trait Sink {
    fn apply(&mut self, mutation: Mutation) -> Result<()>;

    fn reserve(&mut self, reservations: Vec<StandingReservation>) -> Result<()>;

    /// Has every later fence be higher than `last_fence`. It is the last call before the commit.
    fn raise_fence(&mut self, last_fence: u64) -> Result<()>;
}

/// Fills a sink. Its transaction commits if this succeeds.
pub(super) type Fill<'a> = &'a mut dyn FnMut(&mut dyn Sink) -> Result<()>;

pub(super) struct StoredCollection {
    pub(super) name: Arc<str>,
    pub(super) head: CollectionHead,
    /// How many of the records that the head counts have expired.
    pub(super) expired: u64,
}

pub(super) struct StoredRecord {
    pub(super) address: Address,
    pub(super) row: RecordRow,
    /// The entries that it is noted as having, each with whether the index really has it.
    pub(super) entries: Vec<(Vec<u8>, bool)>,
}

pub(super) struct StoredEntry {
    pub(super) entry: Vec<u8>,
    pub(super) id: String,
    /// Whether that record exists, and is noted as having this entry.
    pub(super) is_noted: bool,
    pub(super) expires_at: Option<Time>,
}

/// The collections by their indexes' ids, with which their entries start.
pub(super) type IndexOwners = HashMap<[u8; 8], Arc<str>>;

/// Tells work that blocks whether anybody still wants its result.
#[derive(Clone)]
pub(super) struct Requester(Arc<dyn Fn() -> bool + Send + Sync>);

impl Requester {
    pub(super) fn new(has_gone: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(has_gone))
    }

    pub(super) fn has_gone(&self) -> bool {
        (self.0)()
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.has_gone() { Err(withdrawn()) } else { Ok(()) }
    }
}

/// Runs `work` on another thread, so that the caller can leave at the deadline whatever it is blocked in.
pub(super) async fn run<T: Send + 'static>(
    deadline: &mut Deadline,
    effect: Effect,
    what: &'static str,
    work: impl FnOnce(&Requester, &TaskContext) -> Result<T> + Send + 'static,
) -> Result<T> {
    let waiting = Arc::new(());
    let (caller, limit) = (Arc::downgrade(&waiting), deadline.time_limit());
    offload_task(deadline, effect, what, move |task| {
        let own_limit = limit.clone();
        let requester =
            Requester::new(move || caller.strong_count() == 0 || own_limit.has_passed());
        work(&requester, task).map_err(|error| match error.code() {
            // A wait for I/O that is given up shows as a failure of that I/O.
            Code::Cancelled | Code::Storage => limit.check(what).err().unwrap_or(error),
            _ => error,
        })
    })
    .await
}

/// The error for a place that was to be read, and that has none of this crate's tables.
pub(super) fn no_database(place: impl std::fmt::Display) -> Error {
    Error::new(Code::NotFound, format!("there is no leasehold database {place}"))
        .with_next_step("Check the location. A database is made by first opening it for writing.")
}

pub(super) fn not_empty() -> Error {
    Error::new(Code::AlreadyExists, "the database is not empty")
        .with_next_step("Nothing was changed. Restore into a new file, or into an empty schema.")
}
