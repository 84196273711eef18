//! The wait queue: a fixed number of permits, handed to waiters fairly.
//!
//! [`FairQueue`] holds the rules. It takes no lock, reads no clock and runs no waker, so it can
//! live under any lock. [`FairSemaphore`] puts one behind a mutex, with a timer.
//!
//! Every call belongs to an *owner*. Owners are served round robin, and one owner's calls in the
//! order in which they came. With a single owner that is first come, first served.
//!
//! A permit reaches a waiter in two steps: it is *offered*, which wakes the waiter, and the waiter
//! takes it when it is next polled. A future may never be polled again, so an offer that is not
//! taken within [`RESPONSE_TIME`] *lapses*, and the permit goes to the next waiter.
//!
//! | A waiter that is | Is listed in | And becomes |
//! |---|---|---|
//! | active | its owner's `active` | offered, when a permit is free and it is next |
//! | offered | `offers` | a holder when it is polled, or passed over when the offer lapses |
//! | passed over | its owner's `passed_over` | active at its old position, when it is polled |
//!
//! A waiter in any state may leave. One that has no offer may also be *displaced* from a full queue
//! by an owner that has fewer calls in it.
//!
//! # Invariants
//!
//! - `in_use` counts the permits that are held or on offer. It never exceeds [`Caps::total`], and
//!   an owner's `held` never exceeds [`Caps::per_owner`].
//! - An owner is in `round_robin` exactly when it is below its cap and has an active waiter.
//! - After [`FairQueue::offer`], either no permit is free or `round_robin` is empty. Whoever frees
//!   a permit calls `offer` before unlocking, so a newcomer never overtakes a waiter.
//! - An owner that neither holds nor waits is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::by_hash::ByHash;
use super::clock::Clock;
use super::deadline::{Deadline, Interrupt};
use super::signal::RESPONSE_TIME;
use super::sync::{Hasher, Mutex, MutexGuard, Wakes};
use super::time::Time;
use super::timer::Timer;
use crate::error::{Code, Error, Quoted, Result};

/// An asynchronous semaphore that follows the rules of [`FairQueue`].
pub(crate) struct FairSemaphore {
    pub(crate) caps: Caps,
    pub(crate) clock: Clock,
    /// What callers wait for, such as "a permit".
    what: &'static str,
    queue: Mutex<FairQueue>,
    /// Is due no later than any offer lapses.
    timer: Timer,
}

/// A permit of a [`FairSemaphore`], which is released when this is dropped.
#[must_use]
pub(crate) struct SemaphorePermit {
    semaphore: Arc<FairSemaphore>,
    owner: Option<OwnerId>,
}

/// The result of [`FairSemaphore::enter`].
pub(crate) enum Admission {
    /// The owner has a permit, which the caller must [`release`](FairSemaphore::release).
    Granted(OwnerId),
    Queued(QueuedCall),
}

impl FairSemaphore {
    /// Makes a semaphore that serves callers in the order in which they come, however many wait.
    pub(crate) fn new(permits: usize, clock: Clock, what: &'static str) -> Arc<Self> {
        Self::with_caps(Caps::total(permits), clock, what)
    }

    /// Waits for a permit for as long as the request may wait for I/O, so one whose timeout is zero
    /// waits too. It sets no timer and allocates nothing if one is free.
    pub(crate) async fn acquire_for_io(
        self: &Arc<Self>,
        deadline: &mut Deadline,
    ) -> Result<SemaphorePermit> {
        let permit = deadline.race_io(self.acquire_as(&OwnerName::default())).await;
        permit.map_err(|interrupt| interrupt.waiting_for(self.what))?
    }

    /// Waits for a permit in an owner's name, with no deadline, on a semaphore whose queue has no cap.
    pub(crate) async fn acquire_as(self: &Arc<Self>, name: &OwnerName) -> Result<SemaphorePermit> {
        let owner = match self.enter(name, true)? {
            Admission::Granted(owner) => owner,
            Admission::Queued(mut call) => {
                let granted = poll_fn(|cx| call.poll(cx)).await;
                granted.expect("only another owner can displace a call")
            }
        };
        Ok(SemaphorePermit::new(Arc::clone(self), owner))
    }
}

impl FairSemaphore {
    pub(crate) fn with_caps(caps: Caps, clock: Clock, what: &'static str) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let timer = clock.timer(move || this.upgrade().iter().for_each(|it| it.pass_over()));
            Self { caps, clock, what, queue: Mutex::new(FairQueue::new(caps)), timer }
        })
    }

    /// Takes a permit if one is free. It belongs to no owner, and is not counted as a grant.
    pub(crate) fn try_acquire(self: &Arc<Self>) -> Option<SemaphorePermit> {
        let taken = self.queue.lock().take_unowned();
        taken.then(|| SemaphorePermit { semaphore: Arc::clone(self), owner: None })
    }

    /// Takes a permit for an owner or, if the call `may_wait`, joins the queue.
    #[inline]
    pub(crate) fn enter(self: &Arc<Self>, name: &OwnerName, may_wait: bool) -> Result<Admission> {
        let mut queue = self.queue.lock();
        match queue.take(name) {
            Ok(owner) => Ok(Admission::Granted(owner)),
            Err(owner) => self.join(queue, owner, name, may_wait).map(Admission::Queued),
        }
    }

    #[inline]
    pub(crate) fn release(&self, owner: Option<OwnerId>) {
        let mut queue = self.queue.lock();
        queue.release(owner);
        if queue.has_waiters() {
            self.offer_and_unlock(queue);
        }
    }

    pub(crate) fn stats(&self) -> LimiterStats {
        self.queue.lock().stats()
    }

    #[cold]
    fn join(
        self: &Arc<Self>,
        mut queue: MutexGuard<'_, FairQueue>,
        owner: OwnerId,
        name: &OwnerName,
        may_wait: bool,
    ) -> Result<QueuedCall> {
        let contention = self.contention(&queue, owner, name);
        if !may_wait {
            queue.count_timeout(owner);
            drop(queue);
            return Err(Interrupt::TimedOut(Duration::ZERO).waiting_for(contention));
        }
        let mut wakes = Wakes::default();
        let waiter = queue.join(owner, &mut wakes);
        drop(queue);
        let waiter = Some(waiter.ok_or_else(|| contention.refusal())?);
        let call = QueuedCall { semaphore: Arc::clone(self), waiter, owner };
        event!(DEBUG, owner = ?name, ahead = contention.stats.waiting, "waiting for {}", self.what);
        Ok(call)
    }

    #[cold]
    fn offer_and_unlock(&self, mut queue: MutexGuard<'_, FairQueue>) {
        let mut wakes = Wakes::default();
        queue.offer(self.clock.now(), &mut wakes);
        let next_lapse = queue.next_lapse();
        drop(queue);
        // If the timer cannot be started, each waiter's own deadline reports that.
        let _ = self.timer.schedule(next_lapse);
    }

    fn pass_over(&self) {
        let mut queue = self.queue.lock();
        let waiters = queue.pass_over(self.clock.now());
        self.offer_and_unlock(queue);
        if waiters > 0 {
            event!(WARN, waiters, "passed over unpolled waiters for {}", self.what);
        }
    }

    fn contention<'a>(
        &'a self,
        queue: &FairQueue,
        owner: OwnerId,
        name: &'a OwnerName,
    ) -> Contention<'a> {
        let held = queue.owners.get(owner).map_or(0, |owner| owner.held);
        Contention { semaphore: self, name, held, stats: queue.stats() }
    }
}

impl SemaphorePermit {
    /// Takes charge of a permit that `owner` has been granted.
    #[inline]
    pub(crate) fn new(semaphore: Arc<FairSemaphore>, owner: OwnerId) -> Self {
        Self { semaphore, owner: Some(owner) }
    }
}

impl Drop for SemaphorePermit {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.release(self.owner);
    }
}

/// A call in the queue of a [`FairSemaphore`], which it leaves when this is dropped.
pub(crate) struct QueuedCall {
    semaphore: Arc<FairSemaphore>,
    /// `None` once the permit has been taken.
    waiter: Option<WaiterId>,
    owner: OwnerId,
}

impl QueuedCall {
    /// Waits for the permit, which the caller must then [`release`](FairSemaphore::release).
    pub(crate) async fn granted(
        mut self,
        name: &OwnerName,
        deadline: &mut Deadline,
    ) -> Result<OwnerId> {
        let interrupt = match deadline.race(poll_fn(|cx| self.poll(cx))).await {
            Ok(Some(owner)) => return Ok(owner),
            Ok(None) => None,
            Err(interrupt) => Some(interrupt),
        };
        let mut queue = self.semaphore.queue.lock();
        if let Some(Interrupt::TimedOut(_)) = interrupt {
            queue.count_timeout(self.owner);
        }
        let contention = self.semaphore.contention(&queue, self.owner, name);
        drop(queue);
        Err(match interrupt {
            Some(interrupt) => interrupt.waiting_for(contention),
            None => contention.refusal(),
        })
    }

    /// Is ready with `None` if the call was displaced.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<OwnerId>> {
        let waiter = self.waiter.expect("polled after completion");
        let mut waker = Some(cx.waker().clone());
        let mut wakes = Wakes::default();
        let mut queue = self.semaphore.queue.lock();
        let polled = queue.poll(waiter, &mut waker, self.semaphore.clock.now(), &mut wakes);
        self.semaphore.offer_and_unlock(queue);
        if polled.is_ready() {
            self.waiter = None;
        }
        polled
    }
}

impl Drop for QueuedCall {
    fn drop(&mut self) {
        let Some(waiter) = self.waiter else { return };
        let mut queue = self.semaphore.queue.lock();
        // The waker is bound to a name so that its destructor runs after the lock is released.
        let _waker = queue.leave(waiter);
        self.semaphore.offer_and_unlock(queue);
    }
}

/// What a call wanted and what was in its way, for an error message.
struct Contention<'a> {
    semaphore: &'a FairSemaphore,
    name: &'a OwnerName,
    /// The permits of the call's owner.
    held: usize,
    stats: LimiterStats,
}

impl Contention<'_> {
    fn refusal(&self) -> Error {
        let what = self.semaphore.what;
        event!(DEBUG, owner = ?self.name, waiting = self.stats.waiting, "refused {what}");
        if self.semaphore.caps.most_per_owner() == 0 {
            return Error::new(Code::LimitExceeded, format!("cannot have {what}: the limit is 0"))
                .with_next_step("Ask the operator to raise the limit.");
        }
        Error::new(Code::LimitExceeded, format!("the queue is full for {self}"))
            .with_next_step("Let your earlier calls finish, then try again with fewer at once.")
    }
}

impl fmt::Display for Contention<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { semaphore: FairSemaphore { what, caps, .. }, name, held, stats } = self;
        let LimiterStats { in_use, waiting, .. } = stats;
        write!(f, "{what} ({in_use} of {} in use, {waiting} waiting; ", caps.total)?;
        write!(f, "{name:?} holds {held} and may hold {})", caps.most_per_owner())
    }
}

/// How many permits there are, how many one owner may hold, and how many calls may wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    pub(crate) total: usize,
    pub(crate) per_owner: usize,
    pub(crate) queue: usize,
}

impl Caps {
    /// Caps the number of permits, and nothing else.
    pub(crate) fn total(total: usize) -> Self {
        Self { total, per_owner: usize::MAX, queue: usize::MAX }
    }

    pub(crate) fn most_per_owner(self) -> usize {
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

/// Decides who gets a permit, who waits and who is refused. The module describes its states.
pub(crate) struct FairQueue {
    caps: Caps,
    owners: Owners,
    waiters: BTreeMap<WaiterId, QueueEntry>,
    /// The waiters that have an offer, and when each offer lapses.
    offers: BTreeMap<WaiterId, Time>,
    /// No offer lapses before this.
    next_lapse: Time,
    /// The owners that could use a permit, by their position. The first is served next.
    round_robin: BTreeMap<u64, OwnerId>,
    /// The owners that have calls queued, by how many.
    by_queue_length: BTreeSet<(usize, OwnerId)>,
    /// The last waiter id or round-robin position that was given out.
    serial: u64,
    in_use: usize,
    /// `in_use`, `waiting` and `owners` are filled in when this is read.
    stats: LimiterStats,
}

/// Names a waiting call. An earlier call has a lower id.
pub(crate) type WaiterId = u64;

struct QueueEntry {
    owner: OwnerId,
    waker: Option<Waker>,
    /// How long its next offer will stand.
    response_time: Duration,
}

impl FairQueue {
    pub(crate) fn new(caps: Caps) -> Self {
        Self {
            caps,
            owners: Owners::default(),
            waiters: BTreeMap::new(),
            offers: BTreeMap::new(),
            next_lapse: Time::NEVER,
            round_robin: BTreeMap::new(),
            by_queue_length: BTreeSet::new(),
            serial: 0,
            in_use: 0,
            stats: LimiterStats::default(),
        }
    }

    pub(crate) fn stats(&self) -> LimiterStats {
        let [in_use, waiting, owners] =
            [self.in_use, self.waiting(), self.owners.table.len()].map(|count| count as u64);
        LimiterStats { in_use, waiting, owners, ..self.stats }
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// The time at which to call [`pass_over`](Self::pass_over).
    pub(crate) fn next_lapse(&self) -> Time {
        self.next_lapse
    }

    /// Takes a permit if the owner can have one at once. Otherwise the error is the owner's id,
    /// which the caller must pass to [`join`](Self::join) or
    /// [`count_timeout`](Self::count_timeout).
    #[inline]
    pub(crate) fn take(&mut self, name: &OwnerName) -> Result<OwnerId, OwnerId> {
        let owner = self.owners.get_or_insert(name);
        if self.in_use == self.caps.total || owner.held == self.caps.per_owner {
            return Err(owner.id);
        }
        owner.held += 1;
        let id = owner.id;
        self.count_in_use();
        self.stats.granted += 1;
        Ok(id)
    }

    fn take_unowned(&mut self) -> bool {
        let free = self.in_use < self.caps.total;
        if free {
            self.count_in_use();
        }
        free
    }

    /// Frees a permit. The caller must then [`offer`](Self::offer) it.
    #[inline]
    pub(crate) fn release(&mut self, owner: Option<OwnerId>) {
        self.in_use -= 1;
        match owner {
            None => {}
            // While nobody waits, both indexes of the owners are empty and stay so.
            Some(id) if self.waiters.is_empty() => self.owners.update(id, |owner| owner.held -= 1),
            Some(id) => self.update_owner(id, |held, _| *held -= 1),
        }
    }

    /// Queues a call, unless there is no room for it.
    pub(crate) fn join(&mut self, owner: OwnerId, wakes: &mut Wakes) -> Option<WaiterId> {
        if self.caps.most_per_owner() == 0 || self.waiting() >= self.caps.queue {
            self.stats.refused += 1;
            let Some(displaced) = self.displaced_by(owner) else {
                self.owners.forget_if_idle(owner);
                return None;
            };
            wakes.extend(self.leave(displaced));
        }
        self.serial += 1;
        let id = self.serial;
        self.waiters.insert(id, QueueEntry { owner, waker: None, response_time: RESPONSE_TIME });
        self.update_owner(owner, |_, queue| queue.active.insert(id));
        self.stats.waited += 1;
        Some(id)
    }

    /// Counts a call that ran out of time, in the queue or without joining it.
    fn count_timeout(&mut self, owner: OwnerId) {
        self.stats.timed_out += 1;
        self.owners.forget_if_idle(owner);
    }

    /// Gives a waiter its permit if it is next, or `None` if it was displaced. Otherwise `waker` is
    /// exchanged for the waiter's old one, which the caller drops after unlocking.
    pub(crate) fn poll(
        &mut self,
        id: WaiterId,
        waker: &mut Option<Waker>,
        now: Time,
        wakes: &mut Wakes,
    ) -> Poll<Option<OwnerId>> {
        let Some(&QueueEntry { owner, .. }) = self.waiters.get(&id) else {
            return Poll::Ready(None);
        };
        self.update_owner(owner, |_, queue| queue.active.extend(queue.passed_over.take(&id)));
        self.offer(now, wakes);
        if self.offers.remove(&id).is_some() {
            // The offer took the waiter's waker, so this runs no destructor of the user's.
            self.waiters.remove(&id);
            self.stats.granted += 1;
            return Poll::Ready(Some(owner));
        }
        mem::swap(&mut self.waiter(id).waker, waker);
        Poll::Pending
    }

    /// Removes a waiter and returns its waker. The caller must then [`offer`](Self::offer), since
    /// this frees any permit that was on offer to the waiter.
    pub(crate) fn leave(&mut self, id: WaiterId) -> Option<Waker> {
        let waiter = self.waiters.remove(&id)?;
        if self.offers.remove(&id).is_some() {
            self.release(Some(waiter.owner));
        } else {
            self.update_owner(waiter.owner, |_, queue| {
                queue.active.remove(&id) || queue.passed_over.remove(&id)
            });
        }
        waiter.waker
    }

    /// Offers each free permit to the first active waiter of the next owner.
    pub(crate) fn offer(&mut self, now: Time, wakes: &mut Wakes) {
        while self.in_use < self.caps.total
            && let Some((_, owner)) = self.round_robin.pop_first()
        {
            let first = self.update_owner(owner, |held, queue| {
                *held += 1;
                queue.position = None;
                queue.active.pop_first()
            });
            let id = first.expect("an owner in the round robin has an active waiter");
            let waiter = self.waiter(id);
            wakes.extend(waiter.waker.take());
            let lapses = now + waiter.response_time;
            self.offers.insert(id, lapses);
            self.next_lapse = self.next_lapse.min(lapses);
            self.count_in_use();
        }
    }

    /// Takes back the offers that have lapsed, and returns how many there were. The caller must
    /// then [`offer`](Self::offer) their permits again.
    pub(crate) fn pass_over(&mut self, now: Time) -> usize {
        let lapsed = self.offers.iter().filter(|&(_, &lapses)| lapses <= now);
        let lapsed: Vec<WaiterId> = lapsed.map(|(&id, _)| id).collect();
        for &id in &lapsed {
            self.offers.remove(&id);
            let waiter = self.waiter(id);
            // With a fixed time, an executor that always takes longer would never get a permit.
            waiter.response_time = waiter.response_time.saturating_mul(2);
            let owner = waiter.owner;
            self.update_owner(owner, |_, queue| queue.passed_over.insert(id));
            self.release(Some(owner));
            self.stats.passed_over += 1;
        }
        self.next_lapse = self.offers.values().copied().min().unwrap_or(Time::NEVER);
        lapsed.len()
    }

    /// Passes over and wakes every waiter that could use a permit. Only those that are polled come
    /// back, so one lapse gets rid of any number of futures that nobody polls.
    pub(crate) fn pass_over_all(&mut self, wakes: &mut Wakes) {
        while let Some((_, &owner)) = self.round_robin.first_key_value() {
            let active = self.update_owner(owner, |_, queue| {
                queue.passed_over.extend(&queue.active);
                mem::take(&mut queue.active)
            });
            wakes.extend(active.into_iter().filter_map(|id| self.waiter(id).waker.take()));
        }
    }

    fn waiting(&self) -> usize {
        self.waiters.len() - self.offers.len()
    }

    fn waiter(&mut self, id: WaiterId) -> &mut QueueEntry {
        self.waiters.get_mut(&id).expect("an id that is queued or has an offer names a waiter")
    }

    #[inline]
    fn count_in_use(&mut self) {
        self.in_use += 1;
        self.stats.peak_in_use = self.stats.peak_in_use.max(self.in_use as u64);
    }

    /// The last call of the longest queue, if that would still be no shorter than the newcomer's.
    fn displaced_by(&self, newcomer: OwnerId) -> Option<WaiterId> {
        let own = self.owners.get(newcomer)?.queued();
        let &(_, longest) = self.by_queue_length.last().filter(|&&(length, _)| length > own + 1)?;
        let queue = self.owners.get(longest)?.queue.as_ref()?;
        queue.active.last().max(queue.passed_over.last()).copied()
    }

    /// Changes an owner's permits or queue, and updates `round_robin` and `by_queue_length`.
    fn update_owner<R>(
        &mut self,
        id: OwnerId,
        change: impl FnOnce(&mut usize, &mut OwnerQueue) -> R,
    ) -> R {
        self.owners.update(id, |Owner { held, queue, .. }| {
            let queue = queue.get_or_insert_default();
            let before = queue.len();
            let output = change(held, queue);
            if queue.len() != before {
                self.by_queue_length.remove(&(before, id));
                self.by_queue_length.extend((queue.len() > 0).then_some((queue.len(), id)));
            }
            if *held == self.caps.per_owner || queue.active.is_empty() {
                queue.position.take().and_then(|position| self.round_robin.remove(&position));
            } else if queue.position.is_none() {
                self.serial += 1;
                queue.position = Some(self.serial);
                self.round_robin.insert(self.serial, id);
            }
            output
        })
    }
}

/// An owner's label. One as long as a UUID needs no allocation.
#[derive(Clone, Default)]
pub(crate) struct OwnerName(SmallVec<[u8; 36]>);

impl OwnerName {
    #[inline]
    pub(crate) fn new(label: &str) -> Self {
        Self(SmallVec::from_slice(label.as_bytes()))
    }
}

impl fmt::Debug for OwnerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Quoted(&String::from_utf8_lossy(&self.0)))
    }
}

/// Finds an owner again without its name, for as long as it holds or waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnerId {
    serial: u64,
    hash: u64,
}

struct Owner {
    id: OwnerId,
    name: OwnerName,
    /// Its permits, counting those on offer to its waiters.
    held: usize,
    /// `None` until it first waits, which keeps the owner of an uncontended permit small.
    queue: Option<Box<OwnerQueue>>,
}

impl Owner {
    fn queued(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.len())
    }
}

/// One owner's waiters that have no offer.
#[derive(Default)]
struct OwnerQueue {
    active: BTreeSet<WaiterId>,
    passed_over: BTreeSet<WaiterId>,
    /// The owner's key in `round_robin`, if it is there.
    position: Option<u64>,
}

impl OwnerQueue {
    fn len(&self) -> usize {
        self.active.len() + self.passed_over.len()
    }
}

/// The owners that hold or wait, found by name or by id.
#[derive(Default)]
struct Owners {
    table: ByHash<Owner>,
    hasher: Hasher,
    serial: u64,
}

impl Owners {
    #[inline]
    fn get_or_insert(&mut self, name: &OwnerName) -> &mut Owner {
        let hash = self.hasher.hash_one(&name.0[..]);
        let is_it = |owner: &Owner| owner.name.0 == name.0;
        if self.table.find(hash, is_it).is_some() {
            return self.table.find_mut(hash, is_it).expect("it has just been found");
        }
        self.serial += 1;
        let id = OwnerId { serial: self.serial, hash };
        // This is one `memcpy`, where `clone` would copy byte by byte.
        let name = OwnerName(SmallVec::from_slice(&name.0));
        self.table.insert(hash, Owner { id, name, held: 0, queue: None })
    }

    fn get(&self, id: OwnerId) -> Option<&Owner> {
        self.table.find(id.hash, |owner| owner.id == id)
    }

    /// Changes an owner, and forgets it if that leaves it idle.
    #[inline]
    fn update<R>(&mut self, id: OwnerId, change: impl FnOnce(&mut Owner) -> R) -> R {
        let is_it = |owner: &Owner| owner.id == id;
        let owner =
            self.table.find_mut(id.hash, is_it).expect("an owner stays while it holds or waits");
        let output = change(owner);
        if owner.held == 0 && owner.queued() == 0 {
            self.table.remove(id.hash, is_it);
        }
        output
    }

    fn forget_if_idle(&mut self, id: OwnerId) {
        if self.get(id).is_some() {
            self.update(id, |_| ());
        }
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::pin::Pin;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    type Acquiring = Pin<Box<dyn Future<Output = Result<SemaphorePermit>> + Send>>;

    fn semaphore(permits: usize) -> Arc<FairSemaphore> {
        FairSemaphore::new(permits, Clock::manual(), "a connection")
    }

    fn acquire(semaphore: &Arc<FairSemaphore>, timeout: Duration) -> Acquiring {
        let mut deadline = Deadline::new(&semaphore.clock, timeout, None, false);
        let semaphore = Arc::clone(semaphore);
        Box::pin(async move { semaphore.acquire_for_io(&mut deadline).await })
    }

    fn poll(call: &mut Acquiring) -> Poll<Result<SemaphorePermit>> {
        call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    fn queued(semaphore: &Arc<FairSemaphore>) -> Acquiring {
        let mut call = acquire(semaphore, 60 * SECOND);
        assert!(poll(&mut call).is_pending());
        call
    }

    #[test]
    fn callers_are_served_in_order_and_none_overtakes_a_waiter() {
        let semaphore = semaphore(1);
        let permit = semaphore.try_acquire().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| queued(&semaphore));
        drop(permit);
        assert!(semaphore.try_acquire().is_none());
        assert!(poll(&mut second).is_pending());
        assert!(matches!(poll(&mut first), Poll::Ready(Ok(_))));
        assert!(matches!(poll(&mut second), Poll::Ready(Ok(_))));
        assert!(semaphore.try_acquire().is_some());
    }

    #[test]
    fn a_queue_that_has_emptied_leaves_no_length_behind() {
        let semaphore = semaphore(1);
        let _permit = semaphore.try_acquire().unwrap();
        let waiter = queued(&semaphore);
        assert_eq!(semaphore.queue.lock().by_queue_length.len(), 1);
        drop(waiter);
        assert!(semaphore.queue.lock().by_queue_length.is_empty());
    }

    #[test]
    fn a_timeout_of_zero_waits_as_for_io() {
        let semaphore = semaphore(1);
        let permit = semaphore.try_acquire().unwrap();
        let mut for_io = acquire(&semaphore, Duration::ZERO);
        assert!(poll(&mut for_io).is_pending());
        drop(permit);
        assert!(matches!(poll(&mut for_io), Poll::Ready(Ok(_))));
    }

    #[test]
    fn an_offer_that_is_made_after_the_timer_was_set_lapses_too() {
        let semaphore = semaphore(2);
        let permits = [(); 2].map(|()| semaphore.try_acquire().unwrap());
        let _never_polled = [(); 2].map(|()| queued(&semaphore));
        for permit in permits {
            drop(permit);
            semaphore.clock.advance(SECOND / 2);
        }
        assert_eq!(semaphore.stats().in_use, 1);
        semaphore.clock.advance(SECOND / 2);
        assert_eq!(semaphore.stats().in_use, 0);
    }
}
