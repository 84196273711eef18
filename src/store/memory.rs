//! The store in this process's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Backend, Isolation};
use super::feed::Feed;
use super::job::WriteJob;
use super::view::{Address, Head, Mutation, Order, Row, Rows, StoredReceipt, Transaction, View};
use crate::error::Result;
use crate::lock::{Claims, Handle, LockManager, Sequel};
use crate::report::Version;
use crate::rt::Time;
use crate::rt::sync::{HashMap, Mutex};
use crate::secret::Secret;

#[derive(Debug)]
pub(crate) struct Memory {
    /// Locked around the lease table. A successor that is granted just after a write's lease was
    /// checked has to get past this lock to read, so it sees that write.
    state: Mutex<State>,
    locks: LockManager,
    feed: Feed,
}

#[derive(Debug, Default)]
struct State {
    collections: HashMap<Arc<str>, Records>,
    receipts: BTreeMap<Secret, StoredReceipt>,
    receipts_by_expiry: BTreeSet<(Time, Secret)>,
}

#[derive(Debug, Default)]
struct Records {
    head: Head,
    by_id: BTreeMap<Arc<str>, Row>,
    by_version: BTreeMap<Version, Arc<str>>,
}

impl Memory {
    pub(crate) fn new(locks: LockManager) -> Self {
        Self { state: Mutex::default(), locks, feed: Feed::default() }
    }

    fn open<'a, R>(
        &'a self,
        sequel: &mut Sequel<'a>,
        work: impl FnOnce(&mut Open<'_, 'a>) -> R,
    ) -> R {
        work(&mut Open { state: &mut self.state.lock(), locks: &self.locks, sequel })
    }
}

impl Backend for Memory {
    fn does_io(&self) -> bool {
        false
    }

    fn read(
        &self,
        _: Isolation,
        _: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<()> {
        self.open(&mut self.locks.ledger().sequel(), |open| work(open))
    }

    fn submit(&self, mut job: WriteJob, _: bool) {
        let mut sequel = self.locks.ledger().sequel();
        let changed = self.open(&mut sequel, |open| job.run(open));
        if matches!(changed, Ok(true)) {
            self.feed.announce(&mut sequel.wakes);
        }
        job.finish(changed.as_ref().map(drop), &mut sequel.wakes);
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }
}

struct Open<'a, 'ledger> {
    state: &'a mut State,
    locks: &'a LockManager,
    sequel: &'a mut Sequel<'ledger>,
}

impl View for Open<'_, '_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.locks.clock().now())
    }

    fn head(&mut self, collection: &str) -> Result<Head> {
        Ok(self.state.collections.get(collection).map(|records| records.head).unwrap_or_default())
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<Row>> {
        Ok(self
            .state
            .collections
            .get(collection)
            .and_then(|records| records.by_id.get(id))
            .cloned())
    }

    fn scan(&mut self, collection: &str, order: Order<'_>, rows: &mut Rows) -> Result<()> {
        let Some(Records { by_id, by_version, .. }) = self.state.collections.get(collection) else {
            return Ok(());
        };
        let offer = |(id, row): (&Arc<str>, &Row)| rows.offer(id.to_string(), row.clone());
        match order {
            Order::ById(after) => by_id
                .range::<str, _>((Excluded(after), Unbounded))
                .filter(|(_, row)| row.value.is_some())
                .all(offer),
            Order::ByVersion(since) => by_version
                .range((Excluded(since), Unbounded))
                .map(|(_, id)| (id, &by_id[id]))
                .all(offer),
        };
        Ok(())
    }

    fn receipt(&mut self, key: Secret) -> Result<Option<StoredReceipt>> {
        Ok(self.state.receipts.get(&key).cloned())
    }
}

impl Transaction for Open<'_, '_> {
    fn check_lease(&mut self, handle: Handle) -> Result<()> {
        self.locks
            .ledger()
            .transact(self.sequel, |access| access.check_write(handle, &[]))
            .map(drop)
    }

    fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool {
        self.locks.ledger().transact(self.sequel, |access| access.is_held_by_another(claims, own))
    }

    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        let State { collections, receipts, receipts_by_expiry } = &mut *self.state;
        for (collection, after, until) in mutation.sweeps {
            collections.entry(collection).or_default().sweep(after, until);
        }
        for (Address { collection, id }, row) in mutation.rows {
            collections.entry(collection).or_default().put(id, row);
        }
        for (collection, head) in mutation.heads {
            collections.entry(collection).or_default().head = head;
        }
        while let Some(&(expires_at, key)) = receipts_by_expiry.first()
            && mutation.forget_receipts.is_some_and(|now| expires_at <= now)
        {
            receipts_by_expiry.pop_first();
            receipts.remove(&key);
        }
        if let Some((key, receipt)) = mutation.receipt {
            receipts_by_expiry.insert((receipt.expires_at, key));
            receipts.insert(key, receipt);
        }
        Ok(())
    }
}

impl Records {
    fn put(&mut self, id: Arc<str>, row: Row) {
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
