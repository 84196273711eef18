//! The rules of a limiter: who gets a permit, who waits and who is refused.
//!
//! Nothing here locks, reads a clock or runs a waker. A permit reaches a waiter in two steps: it is
//! offered, and the waiter takes it when it is next polled. So an offer that nobody takes can lapse.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::owners::{Line, Name, Owner, OwnerId, Owners, Ticket};
use crate::rt::sync::Wakes;
use crate::rt::{RESPONSE_TIME, Time};

#[derive(Clone, Copy, Debug)]
pub(super) struct Caps {
    pub(super) total: usize,
    pub(super) per_owner: usize,
    pub(super) queue: usize,
}

impl Caps {
    /// The most permits that one owner can hold.
    pub(super) fn width(self) -> usize {
        self.total.min(self.per_owner)
    }
}

/// A limiter's state at one instant, and its counts since it was built.
///
/// # Examples
///
/// ```
/// let limiter = leasehold::Limiter::new(2);
/// let _permit = limiter.acquire("ada").wait()?;
/// let stats = limiter.stats();
/// assert_eq!((stats.in_use, stats.waiting, stats.owners), (1, 0, 1));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "A limiter's state at one instant, and its counts since it was built.")
)]
#[non_exhaustive]
pub struct LimiterStats {
    /// Permits that are held, or kept for a waiter that has been woken.
    pub in_use: u64,
    /// Calls in the queue.
    pub waiting: u64,
    /// Owners that hold or wait.
    pub owners: u64,
    /// The most permits that were ever in use at once.
    pub peak_in_use: u64,
    /// Permits handed to callers.
    pub granted: u64,
    /// Calls that joined the queue.
    pub waited: u64,
    /// Calls refused with `limit_exceeded` for want of room.
    pub refused: u64,
    /// Calls that got no permit in time.
    pub timed_out: u64,
    /// Times that a waiter was passed over because it was not polled.
    pub passed_over: u64,
}

struct Waiter {
    owner: OwnerId,
    waker: Option<Waker>,
    /// How long its next offer will stand.
    patience: Duration,
}

/// What a waiter finds when it is polled.
pub(super) enum Answer {
    Granted(OwnerId),
    Waiting,
    /// It lost its place in a full queue to an owner with fewer calls.
    Displaced,
}

/// Once [`offer`](Self::offer) has run, no permit is free while an owner is in `rota`.
pub(super) struct Turns {
    caps: Caps,
    owners: Owners,
    /// Each is either in `offers` or in its owner's line.
    waiters: BTreeMap<Ticket, Waiter>,
    /// When each offer lapses.
    offers: BTreeMap<Ticket, Time>,
    /// The owners that are below their cap and have a waiter awake, next first.
    rota: BTreeMap<u64, OwnerId>,
    /// The lines that are not empty, by length.
    lengths: BTreeSet<(usize, OwnerId)>,
    /// The source of tickets and of places in the rota.
    serial: u64,
    in_use: usize,
    /// `in_use`, `waiting` and `owners` are filled in when it is read.
    stats: LimiterStats,
}

impl Turns {
    pub(super) fn new(caps: Caps) -> Self {
        Self {
            caps,
            owners: Owners::default(),
            waiters: BTreeMap::new(),
            offers: BTreeMap::new(),
            rota: BTreeMap::new(),
            lengths: BTreeSet::new(),
            serial: 0,
            in_use: 0,
            stats: LimiterStats::default(),
        }
    }

    pub(super) fn stats(&self) -> LimiterStats {
        let [in_use, waiting, owners] =
            [self.in_use, self.waiting(), self.owners.len()].map(|count| count as u64);
        LimiterStats { in_use, waiting, owners, ..self.stats }
    }

    pub(super) fn held_by(&self, id: OwnerId) -> usize {
        self.owners.get(id).map_or(0, |owner| owner.held)
    }

    /// Takes a permit if one can be had at once. Otherwise the owner's id is the error, and must
    /// go to [`join`](Self::join) or [`give_up`](Self::give_up).
    #[inline]
    pub(super) fn take(&mut self, name: &Name) -> Result<OwnerId, OwnerId> {
        let owner = self.owners.enrol(name);
        if self.in_use == self.caps.total || owner.held == self.caps.per_owner {
            return Err(owner.id);
        }
        owner.held += 1;
        let id = owner.id;
        self.occupy();
        self.stats.granted += 1;
        Ok(id)
    }

    /// Takes a permit for no owner, if one is free.
    pub(super) fn set_aside(&mut self) -> bool {
        let free = self.in_use < self.caps.total;
        if free {
            self.occupy();
        }
        free
    }

    /// Gives back an owner's permit, or one that was set aside.
    #[inline]
    pub(super) fn release(&mut self, owner: Option<OwnerId>) {
        self.in_use -= 1;
        match owner {
            None => {}
            // With nobody waiting, there is no line to keep in step.
            Some(id) if self.waiters.is_empty() => self.owners.update(id, |owner| owner.held -= 1),
            Some(id) => self.edit(id, |held, _| *held -= 1),
        }
    }

    /// Queues a call, unless there is no room for it.
    pub(super) fn join(&mut self, id: OwnerId, wakes: &mut Wakes) -> Option<Ticket> {
        if self.caps.width() == 0 || self.waiting() >= self.caps.queue {
            self.stats.refused += 1;
            let Some(displaced) = self.displaced_by(id) else {
                self.owners.update(id, |_| ());
                return None;
            };
            wakes.extend(self.leave(displaced));
        }
        self.serial += 1;
        let ticket = self.serial;
        self.waiters.insert(ticket, Waiter { owner: id, waker: None, patience: RESPONSE_TIME });
        self.edit(id, |_, line| line.awake.insert(ticket));
        self.stats.waited += 1;
        Some(ticket)
    }

    /// Counts a call that ran out of time, in the queue or without joining it.
    pub(super) fn give_up(&mut self, id: OwnerId) {
        self.stats.timed_out += 1;
        if self.owners.get(id).is_some() {
            self.owners.update(id, |_| ());
        }
    }

    /// Polls a waiter. `waker` is exchanged for the one that it had, for the caller to drop.
    pub(super) fn poll(
        &mut self,
        ticket: Ticket,
        waker: &mut Option<Waker>,
        now: Time,
        wakes: &mut Wakes,
    ) -> Answer {
        let Some(waiter) = self.waiters.get(&ticket) else { return Answer::Displaced };
        let owner = waiter.owner;
        self.edit(owner, |_, line| line.awake.extend(line.asleep.take(&ticket)));
        self.offer(now, wakes);
        if self.offers.remove(&ticket).is_some() {
            // The offer took its waker.
            self.waiters.remove(&ticket);
            self.stats.granted += 1;
            return Answer::Granted(owner);
        }
        mem::swap(&mut self.waiter(ticket).waker, waker);
        Answer::Waiting
    }

    /// Removes a waiter, frees any permit that was on offer to it, and returns its waker.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        let waiter = self.waiters.remove(&ticket)?;
        if self.offers.remove(&ticket).is_some() {
            self.release(Some(waiter.owner));
        } else {
            self.edit(waiter.owner, |_, line| {
                line.awake.remove(&ticket) || line.asleep.remove(&ticket)
            });
        }
        waiter.waker
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// Offers each free permit to the first waiter of the owner whose turn it is.
    pub(super) fn offer(&mut self, now: Time, wakes: &mut Wakes) {
        while self.in_use < self.caps.total
            && let Some((_, id)) = self.rota.pop_first()
        {
            let first = self.edit(id, |held, line| {
                *held += 1;
                line.turn = None;
                line.awake.pop_first()
            });
            let ticket = first.expect("an owner in the rota has a waiter awake");
            let waiter = self.waiter(ticket);
            wakes.extend(waiter.waker.take());
            let lapses = now + waiter.patience;
            self.offers.insert(ticket, lapses);
            self.occupy();
        }
    }

    pub(super) fn next_lapse(&self) -> Option<Time> {
        self.offers.values().min().copied()
    }

    /// Takes back the offers that have lapsed, and says how many there were.
    pub(super) fn pass_over(&mut self, now: Time) -> usize {
        let lapsed = self.offers.iter().filter(|&(_, &lapses)| lapses <= now);
        let lapsed: Vec<Ticket> = lapsed.map(|(&ticket, _)| ticket).collect();
        for &ticket in &lapsed {
            self.offers.remove(&ticket);
            let waiter = self.waiter(ticket);
            // Or waiters that all take longer than this to be polled would never be served.
            waiter.patience = waiter.patience.saturating_mul(2);
            let owner = waiter.owner;
            self.edit(owner, |_, line| line.asleep.insert(ticket));
            self.release(Some(owner));
            self.stats.passed_over += 1;
        }
        lapsed.len()
    }

    fn waiting(&self) -> usize {
        self.waiters.len() - self.offers.len()
    }

    fn waiter(&mut self, ticket: Ticket) -> &mut Waiter {
        self.waiters.get_mut(&ticket).expect("a ticket in a line or on offer has a waiter")
    }

    #[inline]
    fn occupy(&mut self) {
        self.in_use += 1;
        self.stats.peak_in_use = self.stats.peak_in_use.max(self.in_use as u64);
    }

    /// The last call of the longest line, if that would still be no shorter than the newcomer's.
    fn displaced_by(&self, newcomer: OwnerId) -> Option<Ticket> {
        let own = self.owners.get(newcomer)?.queued();
        let &(_, longest) = self.lengths.last().filter(|&&(length, _)| length > own + 1)?;
        self.owners.get(longest)?.line.as_ref()?.last()
    }

    /// Changes an owner's permits or line, and brings `rota` and `lengths` into step.
    fn edit<R>(&mut self, id: OwnerId, change: impl FnOnce(&mut usize, &mut Line) -> R) -> R {
        self.owners.update(id, |Owner { held, line, .. }| {
            let line = line.get_or_insert_default();
            let before = line.len();
            let output = change(held, line);
            if line.len() != before {
                self.lengths.remove(&(before, id));
                self.lengths.extend((line.len() > 0).then_some((line.len(), id)));
            }
            if *held == self.caps.per_owner || line.awake.is_empty() {
                line.turn.take().and_then(|turn| self.rota.remove(&turn));
            } else if line.turn.is_none() {
                self.serial += 1;
                line.turn = Some(self.serial);
                self.rota.insert(self.serial, id);
            }
            output
        })
    }
}
