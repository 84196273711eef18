//! The store in this process's memory.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::source::{ReadTransaction, Requester, Source, StoredCollection};
use crate::error::{Code, Error, Result};
use crate::lock::{Claims, DeferredEffects, Handle, LeaseSnapshot, LockManager};
use crate::report::Version;
use crate::rt::sync::{HashMap, Mutex};
use crate::rt::{Deadline, Time, TimeLimit};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Feed, Fetched, IdempotencyRecord, Mutation, Order, Query, RecordRow,
    Scan, ScannedRow, Span, StoreBackend, View, WriteJob, WriteView, has_expired,
};

#[derive(Debug)]
pub(crate) struct Memory {
    /// The lease table is locked inside this. A successor that is granted just after a write's lease was
    /// checked has to get past this lock to read, so it sees that write.
    state: Mutex<MemoryState>,
    locks: LockManager,
    feed: Feed,
}

#[derive(Debug, Default)]
struct MemoryState {
    collections: HashMap<Arc<str>, MemoryCollection>,
    records_by_expiry: BTreeSet<(Time, Address)>,
    idempotency_records: BTreeMap<Secret, IdempotencyRecord>,
    keys_by_expiry: BTreeSet<(Time, Secret)>,
}

#[derive(Debug, Default)]
struct MemoryCollection {
    head: CollectionHead,
    by_id: BTreeMap<Id, RecordRow>,
    by_version: BTreeMap<Version, Id>,
    by_entry: BTreeMap<Arc<[u8]>, Id>,
    entries: BTreeMap<Id, Vec<Arc<[u8]>>>,
}

/// An id that can be compared with the ends of a [`Span`], which need not be text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Id(Arc<str>);

impl Borrow<[u8]> for Id {
    fn borrow(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Memory {
    pub(crate) fn new(locks: LockManager) -> Self {
        Self { state: Mutex::default(), locks, feed: Feed::default() }
    }

    fn transact<R>(
        &self,
        effects: &mut DeferredEffects,
        work: impl FnOnce(&mut MemoryTransaction<'_>) -> R,
    ) -> R {
        work(&mut MemoryTransaction { state: &mut self.state.lock(), locks: &self.locks, effects })
    }
}

impl StoreBackend for Memory {
    fn read(
        self: Arc<Self>,
        query: Query,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<Fetched>> {
        let (mut effects, limit) = (DeferredEffects::default(), deadline.time_limit());
        Box::pin(std::future::ready(self.transact(&mut effects, |view| query.run(view, &limit))))
    }

    fn submit(&self, mut job: WriteJob, _: bool) {
        let mut effects = DeferredEffects::default();
        let commit = self.transact(&mut effects, |transaction| job.run(transaction));
        job.announce(commit.as_ref().map(drop), &self.feed, &mut effects.wakes);
        job.finish(commit.as_ref().map(drop), &mut effects.wakes);
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }
}

impl Source for Memory {
    /// Its times are those of this process's monotonic clock, and would mean nothing elsewhere.
    fn begin(&self, _: &Requester) -> Result<Box<dyn ReadTransaction + '_>> {
        Err(Error::new(Code::InvalidInput, "a database in memory cannot be dumped or checked"))
    }

    fn query(&self, query: Query, limit: &TimeLimit, _: &Requester) -> Result<Fetched> {
        self.transact(&mut DeferredEffects::default(), |view| query.run(view, limit))
    }

    fn collections(&self, _: &Requester) -> Result<Vec<StoredCollection>> {
        let (state, now) = (self.state.lock(), self.locks.clock().now());
        let describe = |(name, records): (&Arc<str>, &MemoryCollection)| {
            (
                name.clone(),
                StoredCollection { name: name.clone(), head: records.head.clone(), expired: 0 },
            )
        };
        let mut collections: BTreeMap<_, _> = state.collections.iter().map(describe).collect();
        for (_, address) in state.records_by_expiry.iter().take_while(|(at, _)| *at <= now) {
            collections.entry(address.collection.clone()).and_modify(|it| it.expired += 1);
        }
        Ok(collections.into_values().collect())
    }

    /// Only a read-only handle asks, and in memory nobody else can take a lease.
    fn leases(&self, _: &Requester) -> Result<LeaseSnapshot> {
        Ok(LeaseSnapshot::default())
    }
}

struct MemoryTransaction<'a> {
    state: &'a mut MemoryState,
    locks: &'a LockManager,
    effects: &'a mut DeferredEffects,
}

impl View for MemoryTransaction<'_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.locks.clock().now())
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        Ok(self
            .state
            .collections
            .get(collection)
            .map(|records| records.head.clone())
            .unwrap_or_default())
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<RecordRow>> {
        Ok(self
            .state
            .collections
            .get(collection)
            .and_then(|records| records.by_id.get(id.as_bytes()))
            .cloned())
    }

    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()> {
        let Some(records) = self.state.collections.get(collection) else { return Ok(()) };
        let offer = |(Id(id), entry, row): (&Id, &[u8], &RecordRow)| {
            scan.offer(ScannedRow { id: id.to_string(), entry: entry.to_vec(), row: row.clone() })
        };
        match order {
            Order::Within { span, is_reversed: false, .. } => records.within(span).all(offer),
            Order::Within { span, .. } => records.within(span).rev().all(offer),
            Order::ByVersion(since) => (records.by_version.range((Excluded(*since), Unbounded)))
                .map(|(_, id)| (id, &[][..], &records.by_id[id]))
                .all(offer),
        };
        Ok(())
    }

    fn count(&mut self, collection: &str, entries: Option<&Span>, now: Time) -> Result<u64> {
        let Some(records) = self.state.collections.get(collection) else { return Ok(0) };
        if let Some(span) = entries {
            let live = records.within(span).filter(|(.., row)| !has_expired(row.expires_at, now));
            return Ok(live.count() as u64);
        }
        let expired = self.state.records_by_expiry.iter().take_while(|(at, _)| *at <= now);
        Ok(records.head.len
            - expired.filter(|(_, at)| *at.collection == *collection).count() as u64)
    }

    fn expiring(&mut self, most: usize) -> Result<Vec<(Address, Time)>> {
        let first = self.state.records_by_expiry.iter().take(most);
        Ok(first.map(|(at, address)| (address.clone(), *at)).collect())
    }

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>> {
        Ok(self.state.idempotency_records.get(&key).cloned())
    }
}

impl WriteView for MemoryTransaction<'_> {
    fn check_lease(&mut self, handle: Handle) -> Result<()> {
        let core = self.locks.core();
        core.transact(self.effects, |state| state.table.check_write(handle, &[])).map(drop)
    }

    fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool {
        self.locks
            .core()
            .transact(self.effects, |state| state.table.is_held_by_another(claims, own))
    }

    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        let MemoryState { collections, records_by_expiry, idempotency_records, keys_by_expiry } =
            &mut *self.state;
        for (collection, after, until) in mutation.sweeps {
            collections.entry(collection).or_default().sweep(after, until);
        }
        for (address, row) in mutation.rows {
            let (Address { collection, id }, expires_at) = (address.clone(), row.expires_at);
            let old = collections.entry(collection).or_default().put(Id(id), row);
            if let Some(at) = old.and_then(|old| old.expires_at) {
                records_by_expiry.remove(&(at, address.clone()));
            }
            records_by_expiry.extend(expires_at.map(|at| (at, address)));
        }
        for (Address { collection, id }, entries) in mutation.entries {
            collections.entry(collection).or_default().set_entries(Id(id), entries);
        }
        for (collection, head) in mutation.heads {
            collections.entry(collection).or_default().head = head;
        }
        while let Some(&(expires_at, key)) = keys_by_expiry.first()
            && mutation.purge_until.is_some_and(|now| expires_at <= now)
        {
            keys_by_expiry.pop_first();
            idempotency_records.remove(&key);
        }
        for (key, record) in mutation.idempotency_records {
            let expires_at = record.expires_at;
            if let Some(replaced) = idempotency_records.insert(key, record) {
                keys_by_expiry.remove(&(replaced.expires_at, key));
            }
            keys_by_expiry.insert((expires_at, key));
        }
        Ok(())
    }
}

impl MemoryCollection {
    /// Returns the row that it replaces.
    fn put(&mut self, id: Id, row: RecordRow) -> Option<RecordRow> {
        self.by_version.insert(row.version, id.clone());
        self.by_id.insert(id, row).inspect(|old| drop(self.by_version.remove(&old.version)))
    }

    fn set_entries(&mut self, id: Id, entries: Vec<Arc<[u8]>>) {
        for old in self.entries.remove(&id).unwrap_or_default() {
            self.by_entry.remove(&old);
        }
        self.by_entry.extend(entries.iter().map(|entry| (Arc::clone(entry), id.clone())));
        if !entries.is_empty() {
            self.entries.insert(id, entries);
        }
    }

    /// Each row in a span, with its id and the entry that it is found by.
    fn within(
        &self,
        span: &Span,
    ) -> Box<dyn DoubleEndedIterator<Item = (&Id, &[u8], &RecordRow)> + '_> {
        let ends = (Included(&span.from[..]), Excluded(span.to.as_slice().max(&span.from)));
        if span.is_of_entries {
            let entries = self.by_entry.range::<[u8], _>(ends);
            Box::new(entries.map(|(entry, id)| (id, &**entry, &self.by_id[id])))
        } else {
            Box::new(self.by_id.range::<[u8], _>(ends).map(|(id, row)| (id, &[][..], row)))
        }
    }

    fn sweep(&mut self, after: Version, until: Version) {
        let old = self.by_version.range((Excluded(after), Included(until)));
        let tombstones = old.filter(|(_, id)| self.by_id[*id].value.is_none());
        for version in tombstones.map(|(version, _)| *version).collect::<Vec<_>>() {
            self.by_version.remove(&version).and_then(|id| self.by_id.remove(&id));
        }
    }
}
