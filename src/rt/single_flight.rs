//! Single flight: of all the callers that miss one key, one makes the value and the rest wait.
//!
//! A *flight* is work under way on a key, and a key has at most one. The caller that does the work
//! is its *leader*, and those that wait for it are its *followers*.
//!
//! | A flight | Ends when | Its followers then |
//! |---|---|---|
//! | Load | its leader [completes](FlightLeader::complete) it | get the value |
//! | | its leader is dropped, as by an error or a panic | look again |
//! | | it is [disowned](FlightShard::disown), because its value would be stale | look again |
//! | Hold, which only keeps loads out | it is [released](Flights::release) | look again |
//!
//! The end of a flight wakes all its followers, and the first of them to be polled leads the next.
//! So a follower that is never polled holds nobody up. A [`FlightId`] is never reused, so the
//! leader of a disowned load can neither store its value nor end a later flight.
//!
//! [`Flights`] is sharded. Each shard keeps the caller's own state, such as a cache's entries,
//! under the same lock as its flights. That makes "look again, or else lead or follow" one step,
//! and also "store the value, unless the load was disowned". A caller whose values live elsewhere
//! leaves the state as `()`, and looks again once it leads. Values are cloned under a lock, so use
//! a pointer.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::by_hash::ByHash;
use super::deadline::{Deadline, Interrupt};
use super::signal::{Epoch, Signal};
use super::sync::atomic::{AtomicU64, Ordering};
use super::sync::{self, CachePadded, Hasher, Mutex, RwLock, SHARDS, Wakes};

type LockedShard<K, T, S> = CachePadded<RwLock<FlightShard<K, T, S>>>;

/// The flights for keys of type `K`, whose leaders send their followers a `T`. Each shard also has
/// a state `S` of the caller's own.
pub(crate) struct Flights<K, T, S = ()> {
    hasher: Hasher,
    shards: Box<[LockedShard<K, T, S>]>,
    waits: AtomicU64,
}

/// What became of a caller that missed.
pub(crate) enum Joined<'a, K, T, S = ()> {
    /// Somebody else has made the value.
    Found(T),
    /// This caller has to make the value.
    FlightLeader(FlightLeader<'a, K, T, S>),
}

/// The caller that makes a flight's value. Dropping it ends the flight without one.
#[must_use]
pub(crate) struct FlightLeader<'a, K, T, S = ()> {
    flights: &'a Flights<K, T, S>,
    id: FlightId,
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
        let shard = |_| CachePadded::new(RwLock::new(FlightShard::new(state())));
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

    /// Stand-in hashes that go round the shards for ever, starting after the shard that `hash`
    /// falls in.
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
    pub(crate) fn write<R>(
        &self,
        hash: u64,
        write: impl FnOnce(&mut FlightShard<K, T, S>) -> R,
    ) -> R {
        write(&mut self.shard(hash).write())
    }

    /// Ends a flight without a value.
    pub(crate) fn release(&self, id: FlightId) {
        drop(self.write(id.hash, |shard| shard.end(id)));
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
    fn shard(&self, hash: u64) -> &RwLock<FlightShard<K, T, S>> {
        &self.shards[sync::shard_of(hash, self.shards.len())]
    }
}

impl<K: Eq, T: Clone, S> Flights<K, T, S> {
    /// Takes the value that `find` sees, or else starts a load. If the key has a flight already,
    /// the error gives the key back, with a follower of that flight.
    #[inline]
    pub(crate) fn try_join(
        &self,
        hash: u64,
        key: K,
        find: impl FnOnce(&S, &K) -> Option<T>,
    ) -> Result<Joined<'_, K, T, S>, (K, Follower<T>)> {
        let mut shard = self.shard(hash).write();
        if let Some(value) = find(&shard.state, &key) {
            return Ok(Joined::Found(value));
        }
        if let Some(follower) = shard.follow(hash, &key) {
            return Err((key, follower));
        }
        Ok(Joined::FlightLeader(FlightLeader {
            flights: self,
            id: shard.start(hash, key, FlightKind::Load),
        }))
    }

    /// Waits until `find` sees a value, a leader sends one, or this caller can lead.
    pub(crate) async fn join(
        &self,
        hash: u64,
        mut key: K,
        deadline: &mut Deadline,
        find: impl Fn(&S, &K) -> Option<T>,
    ) -> Result<Joined<'_, K, T, S>, Interrupt> {
        let mut waited = false;
        loop {
            let follower;
            (key, follower) = match self.try_join(hash, key, &find) {
                Ok(turn) => return Ok(turn),
                Err(taken) => taken,
            };
            if mem::replace(&mut waited, true) {
                // A flight that has already ended wins the race below even after the deadline, so
                // a run of short flights could otherwise keep this loop going.
                deadline.check().await?;
            } else {
                self.count_wait();
            }
            if let Some(value) = deadline.race(follower.ended()).await? {
                return Ok(Joined::Found(value));
            }
        }
    }
}

impl<K, T: Clone, S> FlightLeader<'_, K, T, S> {
    /// Ends the flight, lets `keep` store the value in the same step, and sends it to the
    /// followers. If the load was disowned, this does none of that and returns `None`.
    #[inline]
    pub(crate) fn complete<R>(self, value: &T, keep: impl FnOnce(&mut S, K) -> R) -> Option<R> {
        let (followers, kept) = self.complete_without_waking(keep)?;
        followers.send(value);
        Some(kept)
    }

    /// Like [`complete`](Self::complete), for a caller that holds a lock of its own. The followers
    /// get no value, and look again once the caller drops them.
    #[inline]
    pub(crate) fn complete_without_waking<R>(
        self,
        keep: impl FnOnce(&mut S, K) -> R,
    ) -> Option<(Followers<T>, R)> {
        let Self { flights, id } = *ManuallyDrop::new(self);
        // This is declared before the guard, so that if `keep` panics the followers are woken after
        // the lock is released.
        let followers;
        let mut shard = flights.shard(id.hash).write();
        let ended = shard.end(id)?;
        followers = ended.followers;
        let kept = keep(&mut shard.state, ended.key);
        Some((followers, kept))
    }
}

impl<K, T, S> Drop for FlightLeader<'_, K, T, S> {
    fn drop(&mut self) {
        self.flights.release(self.id);
    }
}

/// The caller's state for some of the keys, and the flights for the same keys.
// The alignment leaves the lock alone on its cache line. Every reader writes to that line, so a reader
// can start on the state while it is still fetching the lock from another core.
#[repr(C, align(64))]
pub(crate) struct FlightShard<K, T, S> {
    pub(crate) state: S,
    serial: u64,
    flights: ByHash<Flight<K, T>>,
}

struct Flight<K, T> {
    key: K,
    id: FlightId,
    kind: FlightKind,
    /// Made by the first follower, so that a flight without one allocates nothing.
    completion: Option<Arc<Completion<T>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FlightKind {
    Load,
    Hold,
}

/// Names one flight, and never a later one for the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlightId {
    hash: u64,
    serial: u64,
}

/// How the followers of one flight hear that it has ended, and get its value.
struct Completion<T> {
    value: Mutex<Option<T>>,
    ended: Signal,
}

/// A caller that waits for another's flight to end.
pub(crate) struct Follower<T>(Arc<Completion<T>>, FlightKind);

/// The followers of a flight that is over. Dropping this wakes them, so do it with no lock held.
pub(crate) struct Followers<T>(Option<Arc<Completion<T>>>);

/// A flight that has left its shard. Drop it with no lock held.
#[must_use]
pub(crate) struct EndedFlight<K, T> {
    followers: Followers<T>,
    key: K,
}

impl<K, T, S> FlightShard<K, T, S> {
    fn new(state: S) -> Self {
        Self { state, serial: 0, flights: ByHash::default() }
    }

    /// Starts a hold on `key`, which must have no flight.
    pub(crate) fn hold(&mut self, hash: u64, key: K) -> FlightId {
        self.start(hash, key, FlightKind::Hold)
    }

    /// Returns the hold on `key`, and starts one if there is none. The key must have no load.
    pub(crate) fn hold_or_share(&mut self, hash: u64, key: &K) -> FlightId
    where
        K: Eq + Clone,
    {
        let held = self.flights.find_mut(hash, |flight| flight.key == *key).map(|flight| flight.id);
        held.unwrap_or_else(|| self.hold(hash, key.clone()))
    }

    /// Takes the followers off the flight for `key`, which goes on, so that they look again.
    pub(crate) fn take_followers(&mut self, hash: u64, key: &K) -> Followers<T>
    where
        K: Eq,
    {
        let flight = self.flights.find_mut(hash, |flight| flight.key == *key);
        Followers(flight.and_then(|flight| flight.completion.take()))
    }

    /// Follows the flight for `key`, if there is one.
    pub(crate) fn follow(&mut self, hash: u64, key: &K) -> Option<Follower<T>>
    where
        K: Eq,
    {
        let flight = self.flights.find_mut(hash, |flight| flight.key == *key)?;
        let completion = flight.completion.get_or_insert_with(|| {
            Arc::new(Completion { value: Mutex::new(None), ended: Signal::default() })
        });
        Some(Follower(Arc::clone(completion), flight.kind))
    }

    /// Disowns the load of `key`, if there is one.
    pub(crate) fn disown<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<EndedFlight<K, T>>
    where
        K: Borrow<Q>,
    {
        self.remove(hash, |flight| flight.kind == FlightKind::Load && flight.key.borrow() == key)
    }

    /// Disowns every load.
    pub(crate) fn disown_all(&mut self) -> Vec<EndedFlight<K, T>> {
        self.flights
            .take_all(|flight| flight.kind == FlightKind::Load)
            .into_iter()
            .map(Flight::end)
            .collect()
    }

    fn start(&mut self, hash: u64, key: K, kind: FlightKind) -> FlightId {
        self.serial += 1;
        let id = FlightId { hash, serial: self.serial };
        self.flights.insert(hash, Flight { key, id, kind, completion: None });
        id
    }

    /// Takes a flight out, unless it has ended already.
    pub(crate) fn end(&mut self, id: FlightId) -> Option<EndedFlight<K, T>> {
        self.remove(id.hash, |flight| flight.id == id)
    }

    fn remove(
        &mut self,
        hash: u64,
        is: impl Fn(&Flight<K, T>) -> bool,
    ) -> Option<EndedFlight<K, T>> {
        self.flights.take(hash, is).map(Flight::end)
    }
}

impl<K, T> Flight<K, T> {
    fn end(self) -> EndedFlight<K, T> {
        EndedFlight { followers: Followers(self.completion), key: self.key }
    }
}

impl<T: Clone> Follower<T> {
    /// Whether the flight is a hold, and so will send no value.
    pub(crate) fn is_behind_hold(&self) -> bool {
        self.1 == FlightKind::Hold
    }

    /// Completes when the flight is over, with its value if its leader sent one.
    pub(crate) async fn ended(&self) -> Option<T> {
        self.0.ended.after(Epoch::default()).await;
        self.0.value.lock().clone()
    }
}

impl<T: Clone> Followers<T> {
    fn send(self, value: &T) {
        if let Some(completion) = &self.0 {
            *completion.value.lock() = Some(value.clone());
        }
    }
}

impl<T> Drop for Followers<T> {
    fn drop(&mut self) {
        if let Some(completion) = &self.0 {
            completion.ended.fire(&mut Wakes::default());
        }
    }
}

/// These tests choose the hashes, so that keys collide.
#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::collections::HashSet;
    use std::pin::{Pin, pin};
    use std::task::{Context, Poll, Waker};
    use std::time::Duration;

    use super::*;
    use crate::rt::Clock;

    /// Each shard's state is the values that were stored in it.
    type FlightTable = Flights<char, u8, Vec<u8>>;

    const HASH: u64 = 7;
    const SECOND: Duration = Duration::from_secs(1);

    fn table() -> FlightTable {
        Flights::new(4, Vec::new)
    }

    fn within(timeout: Duration, clock: &Clock) -> Deadline {
        Deadline::new(clock, timeout, None, false)
    }

    fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[track_caller]
    fn lead(flights: &FlightTable, key: char) -> FlightLeader<'_, char, u8, Vec<u8>> {
        let Ok(Joined::FlightLeader(lead)) = flights.try_join(HASH, key, |_, _| None) else {
            panic!("{key} should have had no flight");
        };
        lead
    }

    #[track_caller]
    fn follow(flights: &FlightTable, key: char) -> Follower<u8> {
        flights.try_join(HASH, key, |_, _| None).err().expect("the key should have a flight").1
    }

    fn complete(lead: FlightLeader<'_, char, u8, Vec<u8>>, value: u8) -> bool {
        lead.complete(&value, |stored, _| stored.push(value)).is_some()
    }

    fn heard(follower: &Follower<u8>) -> Poll<Option<u8>> {
        poll(pin!(follower.ended()))
    }

    #[test]
    fn keys_with_one_hash_have_their_own_flights() {
        let flights = table();
        let [a, b, c] = ['a', 'b', 'c'].map(|key| lead(&flights, key));
        let followers = ['a', 'b', 'c'].map(|key| follow(&flights, key));

        assert!(complete(c, 3));
        drop(b);
        assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into(), Some(3).into()]);
        assert!(complete(a, 1));
        assert_eq!(heard(&followers[0]), Poll::Ready(Some(1)));
        assert_eq!(flights.read(HASH, Vec::clone), [3, 1]);
    }

    #[test]
    fn a_disowned_load_neither_completes_nor_ends_its_successor() {
        let flights = table();
        let (other, stale) = (lead(&flights, 'o'), lead(&flights, 'k'));
        let early = follow(&flights, 'k');
        drop(flights.write(HASH, |shard| shard.disown(HASH, &'k')));
        assert_eq!(heard(&early), Poll::Ready(None));

        let (fresh, late) = (lead(&flights, 'k'), follow(&flights, 'k'));
        assert!(!complete(stale, 1));
        assert_eq!(heard(&late), Poll::Pending);
        assert!(complete(fresh, 2) && complete(other, 3));
        assert_eq!((heard(&late), flights.read(HASH, Vec::clone)), (Some(2).into(), vec![2, 3]));
    }

    #[test]
    fn a_hold_outlasts_disowning_and_ends_when_it_is_released() {
        let flights = table();
        let hold = flights.write(HASH, |shard| shard.hold(HASH, 'h'));
        let load = lead(&flights, 'l');
        let followers = ['h', 'l'].map(|key| follow(&flights, key));
        assert_eq!(followers.each_ref().map(Follower::is_behind_hold), [true, false]);

        drop(flights.write(HASH, |shard| (shard.disown(HASH, &'h'), shard.disown_all())));
        assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into()]);
        assert!(!complete(load, 1));
        flights.release(hold);
        assert_eq!(heard(&followers[0]), Poll::Ready(None));
    }

    #[test]
    fn a_shared_hold_goes_on_when_its_followers_are_taken_off() {
        let flights = table();
        let share = |key| flights.write(HASH, |shard| shard.hold_or_share(HASH, &key));
        let (a, b) = (share('a'), share('b'));
        assert_ne!(a, b);
        let followers = ['a', 'b'].map(|key| follow(&flights, key));

        drop(flights.write(HASH, |shard| shard.take_followers(HASH, &'b')));
        assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into()]);
        assert_eq!((share('a'), share('b')), (a, b));
        assert_eq!(heard(&follow(&flights, 'b')), Poll::Pending);
    }

    #[test]
    fn keys_spread_over_the_shards_and_a_tour_visits_each_once() {
        let flights = table();
        for (mark, at) in (0..).zip(flights.shards()) {
            flights.write(at, |shard| shard.state.push(mark));
        }
        let marks = |at| flights.read(at, Vec::clone);
        let second = flights.shards().nth(1).unwrap() + HASH;
        let tour: Vec<_> = flights.shards_after(second).take(5).map(marks).collect();
        assert_eq!(tour, [[2], [3], [0], [1], [2]]);
        let reached: HashSet<_> = (0..1000).map(|key| marks(flights.hash(&key))).collect();
        assert_eq!(reached.len(), 4);
    }

    #[test]
    fn a_caller_takes_the_value_that_is_handed_over_or_is_there_already() {
        let (flights, mut deadline) = (table(), within(SECOND, &Clock::manual()));
        let first = lead(&flights, 'k');
        let mut waiter = pin!(flights.join(HASH, 'k', &mut deadline, |_, _| None));
        assert!(poll(waiter.as_mut()).is_pending());
        assert!(complete(first, 1));
        assert!(matches!(poll(waiter), Poll::Ready(Ok(Joined::Found(1)))));
        let late = flights.try_join(HASH, 'k', |stored, _| stored.first().copied());
        assert!(matches!(late, Ok(Joined::Found(1))));
    }

    #[test]
    fn a_caller_that_keeps_missing_the_lead_is_one_wait_with_one_deadline() {
        let (flights, clock) = (table(), Clock::manual());
        for waits in 1..=2 {
            let mut deadline = within(2 * SECOND, &clock);
            let mut rival = lead(&flights, 'k');
            let mut waiter = pin!(flights.join(HASH, 'k', &mut deadline, |_, _| None));
            for _ in 0..2 {
                assert!(poll(waiter.as_mut()).is_pending());
                drop(rival);
                rival = lead(&flights, 'k');
                clock.advance(SECOND);
            }
            assert!(matches!(poll(waiter), Poll::Ready(Err(Interrupt::TimedOut(_)))));
            assert_eq!(flights.waits(), waits);
        }
    }
}
