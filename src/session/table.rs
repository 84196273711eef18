//! The live sessions by key: all that a hit looks at.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::id::SessionKey;
use crate::rt::sync::{self, Hasher, ReadMostly};

/// Readers do not get in each other's way, so shards only bound what one write holds up.
const SHARDS: usize = 8;

/// The entries `E` of the live sessions. A named session is added, and any session is removed, with
/// its shard of the flights locked.
pub(super) struct SessionTable<E> {
    hasher: Hasher,
    shards: [ReadMostly<HashTable<TableSlot<E>>>; SHARDS],
}

pub(super) struct TableSlot<E> {
    pub(super) key: SessionKey,
    pub(super) entry: E,
}

impl<E> SessionTable<E> {
    pub(super) fn new() -> Self {
        let shards = std::array::from_fn(|_| ReadMostly::new(HashTable::new()));
        Self { hasher: Hasher::default(), shards }
    }

    /// The hash of `key`, here and among the flights.
    #[inline]
    pub(super) fn hash(&self, key: SessionKey<&str>) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Looks at the session of `key`, which cannot end meanwhile.
    #[inline]
    pub(super) fn with<R>(
        &self,
        hash: u64,
        key: SessionKey<&str>,
        look: impl FnOnce(&E) -> R,
    ) -> Option<R> {
        let slots = self.shard(hash).read();
        slots.find(hash, |slot| slot.key.borrowed() == key).map(|slot| look(&slot.entry))
    }

    pub(super) fn insert(&self, hash: u64, slot: TableSlot<E>) {
        self.shard(hash).write().insert_unique(hash, slot, |slot| self.hash(slot.key.borrowed()));
    }

    /// Removes the session that `is` picks out, if `should` agrees. No look-up can find the session
    /// while `should` runs.
    pub(super) fn remove_if(
        &self,
        hash: u64,
        is: impl Fn(&E) -> bool,
        should: impl FnOnce(&E) -> bool,
    ) -> Option<TableSlot<E>> {
        let mut slots = self.shard(hash).write();
        let found = slots.find_entry(hash, |slot| is(&slot.entry)).ok();
        let (slot, _) = found.filter(|found| should(&found.get().entry))?.remove();
        if let Some(capacity) = sync::sparse(slots.len(), slots.capacity()) {
            slots.shrink_to(capacity, |slot| self.hash(slot.key.borrowed()));
        }
        Some(slot)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &ReadMostly<HashTable<TableSlot<E>>> {
        &self.shards[sync::shard_of(hash, SHARDS)]
    }
}
