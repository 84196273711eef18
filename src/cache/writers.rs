//! The queues in which the writers of each key wait for their turn.
//!
//! A key has a [`FairQueue`] with one permit for as long as it has writers. While that permit is
//! held or on offer, the key also has a hold among the cache's flights, which keeps loads out. The
//! hold ends when the permit is free, so writers that nobody polls do not keep loads out for good.
//!
//! All of this lives under the lock of the key's shard.

use std::task::{Poll, Waker};

use crate::rt::single_flight::FlightId;
use crate::rt::sync::Wakes;
use crate::rt::wait_queue::{Caps, FairQueue, OwnerId, OwnerName, WaiterId};
use crate::rt::{ByHash, Clock, Time};

/// The queues of one shard.
pub(super) struct WriterQueues<K> {
    serial: u64,
    queues: ByHash<Box<WriterQueue<K>>>,
}

struct WriterQueue<K> {
    /// Finds the queue from a destructor, where keys cannot be compared.
    id: u64,
    key: K,
    queue: FairQueue,
    hold: Option<FlightId>,
}

/// One writer in a queue, until it is passed to [`WriterQueues::leave`].
pub(super) struct Writer {
    hash: u64,
    queue: u64,
    /// The permit, or else the waiter that will get it.
    permit: Result<OwnerId, WaiterId>,
}

impl Writer {
    pub(super) fn has_turn(&self) -> bool {
        self.permit.is_ok()
    }
}

impl<K> WriterQueues<K> {
    pub(super) fn new() -> Self {
        Self { serial: 0, queues: ByHash::default() }
    }

    /// Adds a writer of `key`, which has the turn at once if nobody else wants it.
    pub(super) fn join(&mut self, hash: u64, key: &K, wakes: &mut Wakes) -> Writer
    where
        K: Eq + Clone,
    {
        let writers = match self.queues.find_mut(hash, |writers| writers.key == *key) {
            Some(writers) => writers,
            None => {
                self.serial += 1;
                let (id, queue) = (self.serial, FairQueue::new(Caps::total(1)));
                let writers = WriterQueue { id, key: key.clone(), queue, hold: None };
                self.queues.insert(hash, Box::new(writers))
            }
        };
        let permit = writers.queue.take(&OwnerName::default());
        let join = |owner| writers.queue.join(owner, wakes).expect("the queue has no bound");
        Writer { hash, queue: writers.id, permit: permit.map_err(join) }
    }

    /// Gives `writer` the turn if it is next. Afterwards the permit is in use, whoever has it, so
    /// the caller passes the key's `hold`.
    pub(super) fn poll(
        &mut self,
        writer: &mut Writer,
        hold: FlightId,
        waker: &mut Option<Waker>,
        clock: &Clock,
        wakes: &mut Wakes,
    ) {
        let writers = self.queue_of(writer);
        writers.hold = Some(hold);
        if let Err(waiter) = writer.permit
            && let Poll::Ready(Some(owner)) = writers.queue.poll(waiter, waker, clock.now(), wakes)
        {
            writer.permit = Ok(owner);
        }
    }

    /// Removes a writer, and offers the turn to the next. Returns the hold that has to end, if any,
    /// the time of the next lapse, and what must be dropped after the shard is unlocked.
    pub(super) fn leave(
        &mut self,
        writer: &Writer,
        clock: &Clock,
        wakes: &mut Wakes,
    ) -> (Option<FlightId>, Time, impl Sized + use<K>) {
        let WriterQueue { queue, hold, .. } = self.queue_of(writer);
        let waker = match writer.permit {
            Ok(owner) => {
                queue.release(Some(owner));
                None
            }
            Err(waiter) => queue.leave(waiter),
        };
        if queue.has_waiters() {
            queue.offer(clock.now(), wakes);
        }
        let (is_free, next_lapse) = (queue.stats().in_use == 0, queue.next_lapse());
        let hold = hold.take_if(|_| is_free);
        let is_empty = is_free && !queue.has_waiters();
        let removed = self.queues.take(writer.hash, |it| is_empty && it.id == writer.queue);
        (hold, next_lapse, (waker, removed))
    }

    /// Passes over all the writers of each key whose offer has lapsed, so that those who are still
    /// polled go ahead. Returns the holds that have to end, and the time of the next lapse.
    pub(super) fn pass_over(&mut self, now: Time, wakes: &mut Wakes) -> (Vec<FlightId>, Time) {
        let (mut holds, mut next_lapse) = (Vec::new(), Time::NEVER);
        for writers in self.queues.values_mut() {
            if writers.queue.pass_over(now) > 0 {
                writers.queue.pass_over_all(wakes);
                holds.extend(writers.hold.take());
            }
            next_lapse = next_lapse.min(writers.queue.next_lapse());
        }
        (holds, next_lapse)
    }

    fn queue_of(&mut self, writer: &Writer) -> &mut WriterQueue<K> {
        let found = self.queues.find_mut(writer.hash, |writers| writers.id == writer.queue);
        found.expect("a queue stays for as long as it has a writer")
    }
}
