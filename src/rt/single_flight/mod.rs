//! Single flight: of all the callers that miss one key, one makes the value and the rest wait.
//!
//! [`Flights`] is a sharded table. Each shard keeps its owner's state (`S`, such as a cache's
//! entries) under the same lock as its flights. So "look again, else lead or follow" is one step,
//! and so is "store the value, unless the flight was voided". An owner whose values live elsewhere
//! leaves `S` as `()`, and looks again once it leads:
//!
//! ```text
//! match flights.join(flights.hash(&key), key, &mut deadline, |_, _| None).await? {
//!     Turn::Found(value) => value,
//!     Turn::Lead(lead) => {
//!         let value = load().await?;    // an error, a panic or a drop passes the lead on
//!         lead.land(&value, |_, _| ());
//!         value
//!     }
//! }
//! ```
//!
//! The end of a flight wakes all its followers, and the first to be polled leads the next. One that
//! is never polled therefore holds nobody up. `T` is cloned under a lock: use a pointer.

mod patience;
mod shard;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

use std::hash::{BuildHasher, Hash};
use std::mem::{self, ManuallyDrop};

pub(crate) use self::patience::{Patience, after_miss};
pub(crate) use self::shard::{Follower, Shard, Ticket};
use self::shard::{Followers, Kind};
use crate::rt::sync::atomic::{AtomicU64, Ordering};
use crate::rt::sync::{self, CachePadded, Hasher, RwLock, SHARDS};
use crate::rt::{Deadline, Interrupt};

type Locked<K, T, S> = CachePadded<RwLock<Shard<K, T, S>>>;

/// The flights for keys `K`, which hand a `T` to their followers, beside a state `S` per shard.
pub(crate) struct Flights<K, T, S = ()> {
    hasher: Hasher,
    shards: Box<[Locked<K, T, S>]>,
    waits: AtomicU64,
}

/// What a caller that missed is to do.
pub(crate) enum Turn<'a, K, T, S = ()> {
    /// Somebody else has made the value.
    Found(T),
    /// Make the value.
    Lead(Lead<'a, K, T, S>),
}

/// The duty to make a value. Dropping it passes the duty to a follower.
#[must_use]
pub(crate) struct Lead<'a, K, T, S = ()> {
    flights: &'a Flights<K, T, S>,
    ticket: Ticket,
}

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self::new(SHARDS, || ())
    }
}

impl<K, T, S> Flights<K, T, S> {
    /// Makes a table whose number of `shards` is a power of two.
    pub(crate) fn new(shards: usize, state: impl Fn() -> S) -> Self {
        debug_assert!(shards.is_power_of_two());
        let shard = |_| CachePadded::new(RwLock::new(Shard::new(state())));
        let shards = (0..shards).map(shard).collect();
        Self { hasher: Hasher::default(), shards, waits: AtomicU64::new(0) }
    }

    #[inline]
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    /// One stand-in hash for each shard, to visit them all.
    pub(crate) fn shards(&self) -> impl ExactSizeIterator<Item = u64> + Clone + use<K, T, S> {
        (0..self.shards.len()).map(|index| (index as u64) << 32)
    }

    /// The same without end, starting after the shard that `hash` falls in.
    pub(crate) fn shards_after(&self, hash: u64) -> impl Iterator<Item = u64> + use<K, T, S> {
        (1..).map(move |step: u64| hash.wrapping_add(step << 32))
    }

    /// Reads the state of the shard that `hash` falls in.
    #[inline]
    pub(crate) fn read<R>(&self, hash: u64, read: impl FnOnce(&S) -> R) -> R {
        read(&self.shard(hash).read().state)
    }

    /// Changes the shard that `hash` falls in. Return whatever must not be dropped under its lock.
    #[inline]
    pub(crate) fn write<R>(&self, hash: u64, write: impl FnOnce(&mut Shard<K, T, S>) -> R) -> R {
        write(&mut self.shard(hash).write())
    }

    /// Ends a flight without a value.
    pub(crate) fn release(&self, ticket: Ticket) {
        drop(self.write(ticket.hash, |shard| shard.end(ticket)));
    }

    pub(crate) fn count_wait(&self) {
        self.waits.fetch_add(1, Ordering::Relaxed);
        event!(TRACE, "waiting for another caller's turn at a key");
    }

    /// How many calls have had to wait.
    pub(crate) fn waits(&self) -> u64 {
        self.waits.load(Ordering::Relaxed)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &RwLock<Shard<K, T, S>> {
        &self.shards[sync::shard_of(hash, self.shards.len())]
    }
}

impl<K: Eq, T: Clone, S> Flights<K, T, S> {
    /// Takes the value that `find` sees, or else the lead. If another caller has that, gives the
    /// key back with a way to follow.
    #[inline]
    pub(crate) fn try_join(
        &self,
        hash: u64,
        key: K,
        find: impl FnOnce(&S, &K) -> Option<T>,
    ) -> Result<Turn<'_, K, T, S>, (K, Follower<T>)> {
        let mut shard = self.shard(hash).write();
        if let Some(value) = find(&shard.state, &key) {
            return Ok(Turn::Found(value));
        }
        if let Some(follower) = shard.follow(hash, &key) {
            return Err((key, follower));
        }
        Ok(Turn::Lead(Lead { flights: self, ticket: shard.start(hash, key, Kind::Load) }))
    }

    /// Waits until `find` sees a value, a flight hands one over, or it is this caller's turn.
    pub(crate) async fn join(
        &self,
        hash: u64,
        mut key: K,
        deadline: &mut Deadline,
        find: impl Fn(&S, &K) -> Option<T>,
    ) -> Result<Turn<'_, K, T, S>, Interrupt> {
        let mut waited = false;
        loop {
            let follower;
            (key, follower) = match self.try_join(hash, key, &find) {
                Ok(turn) => return Ok(turn),
                Err(taken) => taken,
            };
            if mem::replace(&mut waited, true) {
                // A flight that has ended wins the race below, and there may always be another.
                deadline.check().await?;
            } else {
                self.count_wait();
            }
            if let Some(value) = deadline.race(follower.ended()).await? {
                return Ok(Turn::Found(value));
            }
        }
    }
}

impl<K, T: Clone, S> Lead<'_, K, T, S> {
    /// Ends the flight, lets `keep` store the value in the same step, and hands it to the
    /// followers. A flight that was voided does none of that, and gives `None`.
    #[inline]
    pub(crate) fn land<R>(self, value: &T, keep: impl FnOnce(&mut S, K) -> R) -> Option<R> {
        let (followers, kept) = self.land_quietly(keep)?;
        followers.hand(value);
        Some(kept)
    }

    /// The first half of [`land`](Self::land), for a caller that holds a lock of its own. Dropping
    /// the followers sends them to look again.
    #[inline]
    pub(crate) fn land_quietly<R>(
        self,
        keep: impl FnOnce(&mut S, K) -> R,
    ) -> Option<(Followers<T>, R)> {
        let Self { flights, ticket } = *ManuallyDrop::new(self);
        // Declared before the guard, so that a panic in `keep` wakes them after it is released.
        let followers;
        let mut shard = flights.shard(ticket.hash).write();
        let ended = shard.end(ticket)?;
        followers = ended.followers;
        let kept = keep(&mut shard.state, ended.key);
        Some((followers, kept))
    }
}

impl<K, T, S> Drop for Lead<'_, K, T, S> {
    fn drop(&mut self) {
        self.flights.release(self.ticket);
    }
}
