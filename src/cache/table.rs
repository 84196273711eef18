//! The entries of one shard, and the order in which they leave: S3-FIFO.
//!
//! A new entry joins the small queue. If it is used again before it reaches the front it moves to
//! the main queue, and otherwise it leaves, so a scan passes through a tenth of the cache. A key
//! that comes back soon after leaving goes straight to the main queue. There, an entry at the front
//! goes round again for each of its recent uses. A hit only counts a use, which a reader can do.
//!
//! The ends of idle times lie in a list beside the slots, so that a cache without one has no larger
//! entries. An entry that leaves takes its end along, folded into its `expires`.

use std::borrow::Borrow;
use std::mem;

use hashbrown::HashTable;
use slab::Slab;

use super::value::Cached;
use super::writers::WriterQueues;
use crate::rt::Time;
use crate::rt::sync;
use crate::rt::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

const MAX_USES: u8 = 3;
/// The small queue is drained while it has at least one part in this many of the weight.
const SMALL_PART: u64 = 10;

pub(super) struct Entry<K, V> {
    pub(super) key: K,
    pub(super) value: Cached<V>,
    pub(super) expires: Time,
    pub(super) weight: u64,
}

struct CacheSlot<K, V> {
    entry: Entry<K, V>,
    /// Kept so that eviction and growth never call the key's `Hash`.
    hash: u32,
    prev: u32,
    next: u32,
    uses: AtomicU8,
    queue: QueueKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueKind {
    Small,
    Main,
}

/// One of the two queues, as a circular list of slots. `front` means nothing while it is empty.
#[derive(Default)]
struct Ring {
    front: u32,
    len: u32,
    weight: u64,
}

// The fields that a hit reads come first, to share a cache line. Those that a load writes come next.
#[repr(C)]
pub(super) struct CacheTable<K, V> {
    index: HashTable<u32>,
    slots: Slab<CacheSlot<K, V>>,
    queues: [Ring; 2],
    pub(super) loads: u64,
    pub(super) evictions: u64,
    ghosts: Ghosts,
    /// No entry expires before this.
    next_expiry: Time,
    pub(super) expired: u64,
    pub(super) writers: WriterQueues<K>,
    idle_ends: IdleEnds,
}

/// The index takes its buckets from the low bits of a hash, and its tags from the high ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K, V> CacheTable<K, V> {
    pub(super) fn new() -> Self {
        Self {
            index: HashTable::new(),
            slots: Slab::new(),
            queues: Default::default(),
            ghosts: Ghosts::default(),
            next_expiry: Time::NEVER,
            loads: 0,
            evictions: 0,
            expired: 0,
            writers: WriterQueues::new(),
            idle_ends: IdleEnds::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.queues[0].weight + self.queues[1].weight
    }

    pub(super) fn next_expiry(&self) -> Time {
        self.next_expiry
    }

    /// Every entry, with as much of its hash as this table looks at, and the time at which it ends.
    pub(super) fn entries(&self) -> impl Iterator<Item = (u64, &Entry<K, V>, Time)> {
        self.slots.iter().map(|(at, CacheSlot { hash, entry, .. })| {
            ((*hash).into(), entry, entry.expires.min(self.idle_ends.get(at as u32)))
        })
    }

    /// Finds an entry, expired or not, and counts a use of it. Also gives its slot.
    #[inline]
    pub(super) fn touch<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<(u32, &Entry<K, V>)>
    where
        K: Borrow<Q>,
    {
        let at = self.find(hash, |entry| entry.key.borrow() == key)?;
        let slot = &self.slots[at as usize];
        // Two readers may count one use between them, and a busy entry is not written at all.
        let uses = slot.uses.load(Relaxed);
        if uses < MAX_USES {
            slot.uses.store(uses + 1, Relaxed);
        }
        Some((at, &slot.entry))
    }

    pub(super) fn idle_ends(&self) -> &IdleEnds {
        &self.idle_ends
    }

    /// Puts `entry` in the place of the one with its key, which is returned, or else gives it back.
    pub(super) fn replace(
        &mut self,
        hash: u64,
        entry: Entry<K, V>,
        idle_end: Time,
    ) -> Result<Entry<K, V>, Entry<K, V>>
    where
        K: Eq,
    {
        let Some(at) = self.find(hash, |old| old.key == entry.key) else { return Err(entry) };
        self.next_expiry = self.next_expiry.min(entry.expires).min(idle_end);
        let slot = &mut self.slots[at as usize];
        slot.entry.expires = slot.entry.expires.min(self.idle_ends.get(at));
        self.idle_ends.set(at, idle_end);
        let queue = &mut self.queues[slot.queue as usize];
        queue.weight = queue.weight - slot.entry.weight + entry.weight;
        Ok(mem::replace(&mut slot.entry, entry))
    }

    /// Adds an entry whose key is not here, once `make_room` has evicted for it.
    pub(super) fn add(
        &mut self,
        hash: u64,
        entry: Entry<K, V>,
        idle_end: Time,
        make_room: impl FnOnce(&mut Self),
    ) {
        let hash = hash as u32;
        let queue = if self.ghosts.take(hash) { QueueKind::Main } else { QueueKind::Small };
        make_room(self);
        if entry.expires.min(idle_end) < self.next_expiry {
            self.next_expiry = entry.expires.min(idle_end);
        }
        if self.slots.len() == self.slots.capacity() {
            // Doubling would leave up to half of a full cache's slots unused for good.
            self.slots.reserve_exact(self.slots.len() / 8 + 4);
        }
        self.put(
            CacheSlot { entry, hash, prev: 0, next: 0, uses: AtomicU8::new(0), queue },
            idle_end,
        );
    }

    pub(super) fn remove(
        &mut self,
        hash: u64,
        is: impl Fn(&Entry<K, V>) -> bool,
    ) -> Option<Entry<K, V>> {
        let slot = self.take(self.find(hash, is)?);
        self.shrink();
        Some(slot.entry)
    }

    /// Removes the entries that have expired at `now`.
    pub(super) fn expire(&mut self, now: Time) -> Vec<Entry<K, V>> {
        if now < self.next_expiry {
            return Vec::new();
        }
        let mut due = Vec::new();
        self.next_expiry = Time::NEVER;
        for (at, slot) in &self.slots {
            let end = slot.entry.expires.min(self.idle_ends.get(at as u32));
            if end <= now {
                due.push(at as u32);
            } else {
                self.next_expiry = self.next_expiry.min(end);
            }
        }
        self.expired += due.len() as u64;
        let expired = due.into_iter().map(|at| self.take(at).entry).collect();
        self.shrink();
        expired
    }

    /// Removes every entry, and returns them.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = Entry<K, V>> + use<K, V> {
        self.ghosts = Ghosts::default();
        self.next_expiry = Time::NEVER;
        self.queues = Default::default();
        self.index = HashTable::new();
        let idle_ends = mem::take(&mut self.idle_ends);
        mem::take(&mut self.slots).into_iter().map(move |(at, CacheSlot { entry, .. })| Entry {
            expires: entry.expires.min(idle_ends.get(at as u32)),
            ..entry
        })
    }

    /// Removes the entry that is least worth keeping, unless all are in use.
    pub(super) fn evict(&mut self) -> Option<Entry<K, V>> {
        // How many slots at the back of each queue were sent there for being in use.
        let mut passed = [0; 2];
        loop {
            let [small, main] = &self.queues;
            let kind = match (passed[0] < small.len, passed[1] < main.len) {
                (false, false) => return None,
                (true, true) if small.weight < self.weight() / SMALL_PART => QueueKind::Main,
                (true, _) => QueueKind::Small,
                (false, true) => QueueKind::Main,
            };
            let at = self.queues[kind as usize].front;
            let slot = &self.slots[at as usize];
            let uses = slot.uses.load(Relaxed);
            if uses > 0 && kind == QueueKind::Small {
                slot.uses.store(0, Relaxed);
                self.unlink(at);
                self.link(at, QueueKind::Main);
                passed[QueueKind::Main as usize] = 0;
            } else if uses > 0 {
                slot.uses.store(uses - 1, Relaxed);
                self.queues[kind as usize].front = slot.next;
                passed[kind as usize] = 0;
            } else if slot.entry.value.is_in_use() {
                self.queues[kind as usize].front = slot.next;
                passed[kind as usize] += 1;
            } else {
                let slot = self.take(at);
                if kind == QueueKind::Small {
                    self.ghosts.add(slot.hash, self.slots.len());
                }
                self.evictions += 1;
                self.shrink();
                return Some(slot.entry);
            }
        }
    }

    #[inline]
    fn find(&self, hash: u64, is: impl Fn(&Entry<K, V>) -> bool) -> Option<u32> {
        self.index.find(widen(hash as u32), |&at| is(&self.slots[at as usize].entry)).copied()
    }

    fn put(&mut self, slot: CacheSlot<K, V>, idle_end: Time) {
        let (hash, queue) = (slot.hash, slot.queue);
        let at = self.slots.insert(slot).try_into().expect("a shard holds under 2^32 entries");
        self.index.insert_unique(widen(hash), at, |&at| widen(self.slots[at as usize].hash));
        self.link(at, queue);
        self.idle_ends.set(at, idle_end);
    }

    fn take(&mut self, at: u32) -> CacheSlot<K, V> {
        self.unlink(at);
        let mut slot = self.slots.remove(at as usize);
        slot.entry.expires = slot.entry.expires.min(self.idle_ends.get(at));
        let indexed = self.index.find_entry(widen(slot.hash), |&other| other == at);
        indexed.expect("every slot is in the index").remove();
        slot
    }

    /// Puts a slot at the back of a queue.
    fn link(&mut self, at: u32, kind: QueueKind) {
        let queue = &mut self.queues[kind as usize];
        if queue.len == 0 {
            queue.front = at;
            self.slots[at as usize].prev = at;
        }
        let next = queue.front;
        let prev = mem::replace(&mut self.slots[next as usize].prev, at);
        self.slots[prev as usize].next = at;
        let slot = &mut self.slots[at as usize];
        (slot.prev, slot.next, slot.queue) = (prev, next, kind);
        queue.len += 1;
        queue.weight += slot.entry.weight;
    }

    fn unlink(&mut self, at: u32) {
        let slot = &self.slots[at as usize];
        let (prev, next) = (slot.prev, slot.next);
        let queue = &mut self.queues[slot.queue as usize];
        queue.len -= 1;
        queue.weight -= slot.entry.weight;
        if queue.front == at {
            queue.front = next;
        }
        self.slots[prev as usize].next = next;
        self.slots[next as usize].prev = prev;
    }

    /// Moves to smaller storage once most of it is empty, keeping the order of the queues.
    #[inline]
    fn shrink(&mut self) {
        let Some(capacity) = sync::sparse(self.slots.len(), self.slots.capacity()) else { return };
        let mut old = mem::replace(&mut self.slots, Slab::with_capacity(capacity));
        self.index = HashTable::with_capacity(capacity);
        self.ghosts = Ghosts::default();
        let idle_ends = mem::take(&mut self.idle_ends);
        for queue in mem::take(&mut self.queues) {
            let mut at = queue.front;
            for _ in 0..queue.len {
                let slot = old.remove(at as usize);
                let idle_end = idle_ends.get(mem::replace(&mut at, slot.next));
                self.put(slot, idle_end);
            }
        }
    }
}

/// For each slot, when its entry will have been idle too long. Without an idle time it stays empty.
#[derive(Default)]
pub(super) struct IdleEnds(Vec<AtomicU64>);

impl IdleEnds {
    #[inline]
    pub(super) fn get(&self, at: u32) -> Time {
        self.0.get(at as usize).map_or(Time::NEVER, |end| Time::from_nanos(end.load(Relaxed)))
    }

    /// Moves an end later, which a reader can do. Of two that race, the later time stands.
    pub(super) fn postpone(&self, at: u32, end: Time) {
        // The coarse clock seldom moves between two hits, so a busy entry is seldom written.
        if self.get(at) < end {
            self.0[at as usize].fetch_max(end.as_nanos(), Relaxed);
        }
    }

    #[inline]
    fn set(&mut self, at: u32, end: Time) {
        if self.get(at) != end {
            let length = self.0.len().max(at as usize + 1);
            self.0.resize_with(length, || AtomicU64::new(Time::NEVER.as_nanos()));
            self.0[at as usize].store(end.as_nanos(), Relaxed);
        }
    }
}

/// A short memory of the keys that were evicted before their second use, which S3-FIFO calls
/// ghosts.
///
/// It is a table of hashes without chaining, in which a newer hash overwrites an older one. That
/// forgets at about the pace of a queue of the same length, for four bytes a key and one memory
/// access. A false match only keeps an entry in the cache for longer.
#[derive(Default)]
struct Ghosts(Box<[u32]>);

impl Ghosts {
    /// Remembers `hash`, among about as many as there are `entries`.
    fn add(&mut self, hash: u32, entries: usize) {
        let wanted = entries.max(8);
        if !(wanted / 2..=wanted * 2).contains(&self.0.len()) {
            self.0 = vec![0; wanted].into();
        }
        let bucket = self.bucket(hash);
        self.0[bucket] = hash;
    }

    /// Forgets `hash`, and says whether it was remembered.
    fn take(&mut self, hash: u32) -> bool {
        let bucket = self.bucket(hash);
        self.0.get_mut(bucket).filter(|ghost| **ghost == hash).map(|ghost| *ghost = 0).is_some()
    }

    fn bucket(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.0.len() as u64) >> 32) as usize
    }
}
