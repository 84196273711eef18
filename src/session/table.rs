//! The live sessions by key: all that a hit looks at.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::entry::Entry;
use super::id::Key;
use crate::rt::sync::{self, Counted, Hasher, ReadMostly};

/// Readers do not get in each other's way, so shards only bound what one write holds up.
const SHARDS: usize = 8;

/// A key is here or has a flight, never both: the flight is its initialiser before, and its closing
/// after. So a named session enters, and any session leaves, under the lock of its flight.
pub(super) struct Table<T> {
    hasher: Hasher,
    shards: [ReadMostly<HashTable<Slot<T>>>; SHARDS],
}

pub(super) struct Slot<T> {
    pub(super) key: Key,
    pub(super) entry: Counted<Entry<T>>,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        let shards = std::array::from_fn(|_| ReadMostly::new(HashTable::new()));
        Self { hasher: Hasher::default(), shards }
    }

    /// The hash of `key`, here and among the flights.
    #[inline]
    pub(super) fn hash(&self, key: Key<&str>) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Looks at the session of `key`, which cannot end meanwhile.
    #[inline]
    pub(super) fn with<R>(
        &self,
        hash: u64,
        key: Key<&str>,
        look: impl FnOnce(&Counted<Entry<T>>) -> R,
    ) -> Option<R> {
        let slots = self.shard(hash).read();
        slots.find(hash, |slot| slot.key.borrowed() == key).map(|slot| look(&slot.entry))
    }

    pub(super) fn insert(&self, hash: u64, slot: Slot<T>) {
        self.shard(hash).write().insert_unique(hash, slot, |slot| self.hash(slot.key.borrowed()));
    }

    /// Takes a session out if `should` agrees. Nobody can find it while that decides.
    pub(super) fn remove_if(
        &self,
        hash: u64,
        serial: u64,
        should: impl FnOnce(&Counted<Entry<T>>) -> bool,
    ) -> Option<Slot<T>> {
        let mut slots = self.shard(hash).write();
        let found = slots.find_entry(hash, |slot| slot.entry.serial == serial).ok();
        let (slot, _) = found.filter(|found| should(&found.get().entry))?.remove();
        if let Some(capacity) = sync::sparse(slots.len(), slots.capacity()) {
            slots.shrink_to(capacity, |slot| self.hash(slot.key.borrowed()));
        }
        Some(slot)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &ReadMostly<HashTable<Slot<T>>> {
        &self.shards[sync::shard_of(hash, SHARDS)]
    }
}
