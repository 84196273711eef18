//! The store in this process's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::lock::{Claims, DeferredEffects, Handle, LockManager};
use crate::report::Version;
use crate::rt::sync::{HashMap, Mutex};
use crate::rt::{Deadline, Time};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Feed, Fetched, IdempotencyRecord, Mutation, Order, Query, RecordRow,
    Scan, StoreBackend, Transaction, View, WriteJob,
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
    idempotency_records: BTreeMap<Secret, IdempotencyRecord>,
    keys_by_expiry: BTreeSet<(Time, Secret)>,
}

#[derive(Debug, Default)]
struct MemoryCollection {
    head: CollectionHead,
    by_id: BTreeMap<Arc<str>, RecordRow>,
    by_version: BTreeMap<Version, Arc<str>>,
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
        let changed = self.transact(&mut effects, |transaction| job.run(transaction));
        if matches!(changed, Ok(true)) {
            self.feed.announce(&mut effects.wakes);
        }
        job.finish(changed.as_ref().map(drop), &mut effects.wakes);
    }

    fn feed(&self) -> &Feed {
        &self.feed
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
        Ok(self.state.collections.get(collection).map(|records| records.head).unwrap_or_default())
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<RecordRow>> {
        Ok(self
            .state
            .collections
            .get(collection)
            .and_then(|records| records.by_id.get(id))
            .cloned())
    }

    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()> {
        let Some(MemoryCollection { by_id, by_version, .. }) =
            self.state.collections.get(collection)
        else {
            return Ok(());
        };
        let offer = |(id, row): (&Arc<str>, &RecordRow)| scan.offer(id.to_string(), row.clone());
        match order {
            Order::ById(after) => by_id
                .range::<str, _>((Excluded(after.as_str()), Unbounded))
                .filter(|(_, row)| row.value.is_some())
                .all(offer),
            Order::ByVersion(since) => by_version
                .range((Excluded(*since), Unbounded))
                .map(|(_, id)| (id, &by_id[id]))
                .all(offer),
        };
        Ok(())
    }

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>> {
        Ok(self.state.idempotency_records.get(&key).cloned())
    }
}

impl Transaction for MemoryTransaction<'_> {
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
        let MemoryState { collections, idempotency_records, keys_by_expiry } = &mut *self.state;
        for (collection, after, until) in mutation.sweeps {
            collections.entry(collection).or_default().sweep(after, until);
        }
        for (Address { collection, id }, row) in mutation.rows {
            collections.entry(collection).or_default().put(id, row);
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
    fn put(&mut self, id: Arc<str>, row: RecordRow) {
        self.by_version.insert(row.version, Arc::clone(&id));
        if let Some(old) = self.by_id.insert(id, row) {
            self.by_version.remove(&old.version);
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
