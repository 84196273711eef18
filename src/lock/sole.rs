//! The uncontended path of an in-process manager.
//!
//! Keys with different first segments never overlap. So a lease that is the only claim under its
//! first segment, its root, needs no rule applied to it, and is parked in a shard picked by that
//! root. As soon as anything needs to see it, it moves into the table, which has the root from
//! then until the last claim under it is gone.
//!
//! A shard is locked alone or inside the table's lock, never around it.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::table::{Ask, Table};
use crate::clock::Time;
use crate::key::Key;
use crate::report::Fence;
use crate::sync::{CachePadded, Hasher, Mutex, SHARDS, sparse};

/// Fences are dealt out in lanes, so that they are unique without a counter that all threads
/// share: the table has the multiples of this, and shard `n` has those plus `n + 1`.
pub(super) const STRIDE: u64 = SHARDS as u64 + 1;

/// The hash of a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RootHash(u64);

#[derive(Debug)]
pub(super) struct Soles {
    hasher: Hasher,
    shards: Box<[CachePadded<Mutex<Shard>>; SHARDS]>,
}

#[derive(Debug, Default)]
struct Shard {
    /// At most one for each hash, so that telling roots apart needs no comparison of text.
    soles: HashTable<Sole>,
    /// The roots that the table has.
    tabled: HashTable<(RootHash, Key)>,
    /// The last fence in this shard's lane, which is above every grant that its roots have had.
    fence: u64,
    granted: u64,
}

#[derive(Debug)]
struct Sole {
    hash: RootHash,
    fence: Fence,
    expires_at: Time,
    ask: Ask,
}

impl Soles {
    pub(super) fn new() -> Self {
        let shard = |n| Mutex::new(Shard { fence: n as u64 + 1, ..Shard::default() }).into();
        Self { hasher: Hasher::default(), shards: Box::new(std::array::from_fn(shard)) }
    }

    /// Grants a lease on one key if nothing else is claimed under its root, or hands it back.
    #[inline]
    #[allow(clippy::result_large_err, reason = "boxing it is the allocation that this path avoids")]
    pub(super) fn grant(&self, ask: Ask, expires_at: Time) -> Result<(Fence, RootHash), Ask> {
        let [target] = &*ask.claims else { return Err(ask) };
        let hash = self.hash(target.key.root());
        let shard = &mut *self.shard(hash).lock();
        if shard.tabled.find(hash.0, |(other, _)| *other == hash).is_some() {
            return Err(ask);
        }
        let Entry::Vacant(entry) =
            shard.soles.entry(hash.0, |sole| sole.hash == hash, |sole| sole.hash.0)
        else {
            return Err(ask);
        };
        shard.fence += STRIDE;
        shard.granted += 1;
        let fence = Fence::new(shard.fence);
        entry.insert(Sole { hash, fence, expires_at, ask });
        Ok((fence, hash))
    }

    /// Returns false if the lease has moved into the table.
    #[inline]
    pub(super) fn release(&self, fence: Fence, hash: RootHash) -> bool {
        self.shard(hash).lock().take(hash, |sole| sole.fence == fence).is_some()
    }

    /// Gives the table the root of `key`.
    pub(super) fn surrender_root(&self, key: &Key, table: &mut Table) {
        let hash = self.hash(key.root());
        let shard = &mut *self.shard(hash).lock();
        table.rise_above(shard.fence);
        if let Some(sole) = shard.take(hash, |sole| sole.hash == hash) {
            shard.surrender(sole, table);
        }
        shard.mark_tabled(hash, key, table);
    }

    /// Gives the table the lease with this fence, if it is here, along with the rest of its shard.
    pub(super) fn surrender_fence(&self, fence: Fence, table: &mut Table) {
        if let Some(lane) = (fence.get() % STRIDE).checked_sub(1) {
            self.shards[lane as usize].lock().surrender_all(table);
        }
    }

    pub(super) fn surrender_all(&self, table: &mut Table) {
        for shard in self.shards.iter() {
            shard.lock().surrender_all(table);
        }
    }

    /// Takes back the root of `key` if the table has nothing left under it.
    pub(super) fn reclaim_root(&self, key: &Key, table: &Table) {
        let root = Key::verbatim(key.root());
        if !table.is_vacant(&root) {
            return;
        }
        let hash = self.hash(root.as_str());
        let shard = &mut *self.shard(hash).lock();
        shard.fence = shard.fence.max(table.counter() + shard.fence % STRIDE);
        if let Ok(entry) = shard.tabled.find_entry(hash.0, |(_, other)| *other == root) {
            entry.remove();
        }
        if let Some(capacity) = sparse(shard.tabled.len(), shard.tabled.capacity()) {
            shard.tabled.shrink_to(capacity, |(hash, _)| hash.0);
        }
    }

    /// How many leases are here, and how many have been granted here.
    pub(super) fn count(&self) -> (u64, u64) {
        self.shards.iter().fold((0, 0), |(held, granted), shard| {
            let shard = shard.lock();
            (held + shard.soles.len() as u64, granted + shard.granted)
        })
    }

    #[inline]
    fn hash(&self, root: &str) -> RootHash {
        RootHash(self.hasher.hash_one(root))
    }

    /// Picked by the middle bits, since a hash table uses the top and the bottom ones.
    #[inline]
    fn shard(&self, hash: RootHash) -> &Mutex<Shard> {
        &self.shards[(hash.0 >> 32) as usize % SHARDS]
    }
}

impl Shard {
    #[inline]
    fn take(&mut self, hash: RootHash, is_it: impl Fn(&Sole) -> bool) -> Option<Sole> {
        let (sole, _) = self.soles.find_entry(hash.0, is_it).ok()?.remove();
        if let Some(capacity) = sparse(self.soles.len(), self.soles.capacity()) {
            self.soles.shrink_to(capacity, |sole| sole.hash.0);
        }
        Some(sole)
    }

    fn surrender_all(&mut self, table: &mut Table) {
        for sole in std::mem::take(&mut self.soles) {
            self.surrender(sole, table);
        }
    }

    fn surrender(&mut self, sole: Sole, table: &mut Table) {
        table.rise_above(self.fence);
        self.mark_tabled(sole.hash, &sole.ask.claims[0].key, table);
        table.adopt(sole.fence, sole.ask, sole.expires_at);
    }

    fn mark_tabled(&mut self, hash: RootHash, key: &Key, table: &mut Table) {
        let root = key.root();
        let entry =
            self.tabled.entry(hash.0, |(_, other)| other.as_str() == root, |(hash, _)| hash.0);
        if let Entry::Vacant(entry) = entry {
            entry.insert((hash, Key::verbatim(root)));
            // The table may turn out to put nothing there.
            table.journal().vacated.push(key.clone());
        }
    }
}
