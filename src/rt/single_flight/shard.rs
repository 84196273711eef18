//! The flights under one lock, and how their followers hear of their end.

use std::borrow::Borrow;
use std::sync::Arc;

use crate::rt::sync::{Mutex, Wakes};
use crate::rt::{ByHash, Epoch, Signal};

/// The owner's state for some of the keys, and the flights for the same keys.
// The state comes first, to share a cache line with the lock that a reader has just taken.
#[repr(C)]
pub(crate) struct Shard<K, T, S> {
    pub(crate) state: S,
    serial: u64,
    flights: ByHash<Flight<K, T>>,
}

struct Flight<K, T> {
    key: K,
    ticket: Ticket,
    kind: Kind,
    /// Made by the first follower, so that a flight without one allocates nothing.
    arrival: Option<Arc<Arrival<T>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Makes a value, and can be voided.
    Load,
    /// Keeps the key until its holder lets go.
    Hold,
}

/// Names one flight, and never a later one for the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(super) hash: u64,
    serial: u64,
}

struct Arrival<T> {
    value: Mutex<Option<T>>,
    ended: Signal,
}

/// A caller's interest in another's flight.
pub(crate) struct Follower<T>(Arc<Arrival<T>>, Kind);

/// The followers of a flight that is over. Dropping this wakes them, so do it with no lock held.
pub(crate) struct Followers<T>(Option<Arc<Arrival<T>>>);

/// A flight that has left its shard. Drop it with no lock held.
#[must_use]
pub(crate) struct Ended<K, T> {
    pub(super) followers: Followers<T>,
    pub(super) key: K,
}

impl<K, T, S> Shard<K, T, S> {
    pub(super) fn new(state: S) -> Self {
        Self { state, serial: 0, flights: ByHash::default() }
    }

    /// Keeps `key`, which has no flight, until [`Flights::release`](super::Flights::release).
    pub(crate) fn hold(&mut self, hash: u64, key: K) -> Ticket {
        self.start(hash, key, Kind::Hold)
    }

    /// The hold on `key`, which has no load. It is made if there is none.
    pub(crate) fn hold_or_share(&mut self, hash: u64, key: &K) -> Ticket
    where
        K: Eq + Clone,
    {
        let held =
            self.flights.find_mut(hash, |flight| flight.key == *key).map(|flight| flight.ticket);
        held.unwrap_or_else(|| self.hold(hash, key.clone()))
    }

    /// Sends the followers of a flight to look again, though it goes on.
    pub(crate) fn rouse(&mut self, ticket: Ticket) -> Followers<T> {
        let flight = self.flights.find_mut(ticket.hash, |flight| flight.ticket == ticket);
        Followers(flight.and_then(|flight| flight.arrival.take()))
    }

    /// Follows the flight for `key`, if there is one.
    pub(crate) fn follow(&mut self, hash: u64, key: &K) -> Option<Follower<T>>
    where
        K: Eq,
    {
        let flight = self.flights.find_mut(hash, |flight| flight.key == *key)?;
        let arrival = flight.arrival.get_or_insert_with(|| {
            Arc::new(Arrival { value: Mutex::new(None), ended: Signal::default() })
        });
        Some(Follower(Arc::clone(arrival), flight.kind))
    }

    /// Disowns the load of `key`: it will not land, and its followers start again.
    pub(crate) fn void<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<Ended<K, T>>
    where
        K: Borrow<Q>,
    {
        self.remove(hash, |flight| flight.kind == Kind::Load && flight.key.borrow() == key)
    }

    /// Disowns every load.
    pub(crate) fn void_all(&mut self) -> Vec<Ended<K, T>> {
        self.flights
            .take_all(|flight| flight.kind == Kind::Load)
            .into_iter()
            .map(Flight::end)
            .collect()
    }

    pub(super) fn start(&mut self, hash: u64, key: K, kind: Kind) -> Ticket {
        self.serial += 1;
        let ticket = Ticket { hash, serial: self.serial };
        self.flights.insert(hash, Flight { key, ticket, kind, arrival: None });
        ticket
    }

    /// Takes a flight out, unless it has been voided.
    pub(crate) fn end(&mut self, ticket: Ticket) -> Option<Ended<K, T>> {
        self.remove(ticket.hash, |flight| flight.ticket == ticket)
    }

    fn remove(&mut self, hash: u64, is: impl Fn(&Flight<K, T>) -> bool) -> Option<Ended<K, T>> {
        self.flights.take(hash, is).map(Flight::end)
    }
}

impl<K, T> Flight<K, T> {
    fn end(self) -> Ended<K, T> {
        Ended { followers: Followers(self.arrival), key: self.key }
    }
}

impl<T: Clone> Follower<T> {
    /// Whether the flight keeps the key, and makes no value.
    pub(crate) fn is_behind_hold(&self) -> bool {
        self.1 == Kind::Hold
    }

    /// Completes when the flight is over, with its value if it landed.
    pub(crate) async fn ended(&self) -> Option<T> {
        self.0.ended.after(Epoch::default()).await;
        self.0.value.lock().clone()
    }
}

impl<T: Clone> Followers<T> {
    pub(super) fn hand(self, value: &T) {
        if let Some(arrival) = &self.0 {
            *arrival.value.lock() = Some(value.clone());
        }
    }
}

impl<T> Drop for Followers<T> {
    fn drop(&mut self) {
        if let Some(arrival) = &self.0 {
            arrival.ended.fire(&mut Wakes::default());
        }
    }
}
