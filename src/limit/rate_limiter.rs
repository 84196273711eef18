//! The rate limiter of one process: a [`RateState`] for each owner, in shards.
//!
//! A call is counted only as it passes. One that has to wait sleeps until the rule says, and asks again,
//! so it holds nothing, and calls that are woken late cannot bunch up.
//!
//! An owner whose burst is whole again is the same as one that has never called, so forgetting it changes
//! no outcome. A new owner has all such owners forgotten, at most once a second. No timer is needed.

use std::fmt;
use std::future::pending;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;

use super::rate::{Rate, RateState, Refusal};
use crate::bounds::LABEL_BYTES;
use crate::error::{Code, Error, Result};
use crate::request::{Options, RequestFuture, request};
use crate::rt::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::rt::sync::{self, CachePadded, Hasher, Mutex, SHARDS};
use crate::rt::{Clock, Deadline, Interrupt, Time};

const DEFAULT_MAX_OWNERS: usize = 100_000;
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// Caps how often each owner may start a call, in this process.
///
/// Each owner has the whole [`Rate`] to itself. For one limit over all callers, give them one name.
/// Clones share their counts.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Rate, RateLimiter};
///
/// let api = RateLimiter::new(Rate::per_hour(60).burst(2));
/// api.acquire("ada").wait()?;
/// api.acquire("ada").wait()?;
///
/// let refused = api.acquire("ada").timeout(Duration::ZERO).wait().unwrap_err();
/// assert_eq!(refused.code(), Code::LimitExceeded);
/// assert!(refused.report().retry_after_ms.is_some_and(|wait| wait <= 60_000));
/// api.acquire("bob").wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct RateLimiter(Arc<RateLimiterInner>);

struct RateLimiterInner {
    rate: Rate,
    clock: Clock,
    hasher: Hasher,
    shards: [CachePadded<Mutex<OwnerTable>>; SHARDS],
    max_owners: usize,
    /// The sum over the shards.
    owners: AtomicUsize,
    /// Locked during a sweep, before any shard.
    next_sweep: Mutex<Time>,
}

type OwnerTable = HashTable<(Box<str>, RateState)>;

/// Why a call cannot pass now.
enum Obstacle {
    Rate(Refusal),
    /// There is no room for another owner before the next sweep, which is this far off.
    Owners(Duration),
}

impl RateLimiter {
    /// A limiter with the builder's defaults.
    pub fn new(rate: Rate) -> Self {
        Self::builder(rate).build()
    }

    /// Starts to set up a limiter.
    pub fn builder(rate: Rate) -> RateLimiterBuilder {
        RateLimiterBuilder { rate, max_owners: DEFAULT_MAX_OWNERS, clock: Clock::system() }
    }

    /// Counts one call of `owner`'s, and waits until the rate allows it. Nothing has to be given back.
    ///
    /// One owner's waiting calls pass in no particular order.
    ///
    /// # Errors
    ///
    /// - `limit_exceeded`, with `retry_after_ms`, as soon as it is clear that the call cannot pass
    ///   within its timeout. With a timeout of zero, that is whenever it would have to wait.
    /// - `limit_exceeded` without it if the rate is zero, or `owner` is longer than 1 KiB.
    /// - `cancelled` if the signal ends the wait.
    #[inline]
    pub fn acquire<'a>(&'a self, owner: &'a str) -> AcquireRate<'a> {
        AcquireRate { limiter: &self.0, owner, options: Options::default() }
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rate, owners) = (self.0.rate, self.0.owners.load(Relaxed));
        f.debug_struct("RateLimiter").field("rate", &rate).field("owners", &owners).finish()
    }
}

impl RateLimiterInner {
    #[inline]
    fn admit(&self, owner: &str) -> Result<(), Obstacle> {
        let hash = self.hasher.hash_one(owner);
        let known = self.admit_known(&mut self.shard(hash).lock(), hash, owner);
        known.unwrap_or_else(|| self.admit_new(hash, owner))
    }

    /// The clock is read under the shard's lock, so that the rule never sees it step back.
    #[inline]
    fn admit_known(
        &self,
        shard: &mut OwnerTable,
        hash: u64,
        owner: &str,
    ) -> Option<Result<(), Obstacle>> {
        let (_, state) = shard.find_mut(hash, |(name, _)| **name == *owner)?;
        Some(self.rate.admit(state, self.clock.now()).map_err(Obstacle::Rate))
    }

    #[cold]
    fn admit_new(&self, hash: u64, owner: &str) -> Result<(), Obstacle> {
        let until_sweep = self.sweep_if_due();
        let mut shard = self.shard(hash).lock();
        if let Some(outcome) = self.admit_known(&mut shard, hash, owner) {
            return outcome;
        }
        let mut state = RateState::default();
        self.rate.admit(&mut state, self.clock.now()).map_err(Obstacle::Rate)?;
        let one_more = |owners| (owners < self.max_owners).then(|| owners + 1);
        let counted = self.owners.fetch_update(Relaxed, Relaxed, one_more);
        counted.map_err(|_| Obstacle::Owners(until_sweep))?;
        shard.insert_unique(hash, (owner.into(), state), |(name, _)| self.hasher.hash_one(&**name));
        Ok(())
    }

    /// Forgets the owners whose burst is whole, and gives the time until it may do so again.
    fn sweep_if_due(&self) -> Duration {
        let mut next_sweep = self.next_sweep.lock();
        let now = self.clock.now();
        if now >= *next_sweep {
            *next_sweep = now + SWEEP_PAUSE;
            for shard in &self.shards {
                let mut shard = shard.lock();
                let forgotten = shard.extract_if(|(_, state)| state.full_at <= now).count();
                self.owners.fetch_sub(forgotten, Relaxed);
                if let Some(capacity) = sync::sparse(shard.len(), shard.capacity()) {
                    shard.shrink_to(capacity, |(name, _)| self.hasher.hash_one(&**name));
                }
            }
        }
        next_sweep.since(now)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &Mutex<OwnerTable> {
        &self.shards[sync::shard_of(hash, SHARDS)]
    }

    async fn wait(&self, owner: &str, mut deadline: Deadline) -> Result<()> {
        while let Err(obstacle) = self.admit(owner) {
            let wait = match obstacle {
                Obstacle::Rate(refusal) => refusal.retry_after,
                Obstacle::Owners(wait) => Some(wait),
            };
            let Some(wait) = wait.filter(|&wait| wait <= deadline.remaining()) else {
                return Err(self.error(owner, obstacle));
            };
            let mut pause = Deadline::new(&self.clock, wait, None, false);
            match deadline.race(pause.race(pending::<()>())).await {
                // A call whose turn comes just at its deadline still gets it.
                Ok(Ok(()) | Err(Interrupt::TimedOut(_))) | Err(Interrupt::TimedOut(_)) => {}
                Ok(Err(why)) | Err(why) => return Err(why.waiting_for("the rate limit")),
            }
        }
        Ok(())
    }

    #[cold]
    fn error(&self, owner: &str, obstacle: Obstacle) -> Error {
        match obstacle {
            Obstacle::Rate(refusal) => refusal.error(owner, &self.rate),
            Obstacle::Owners(wait) => {
                let owners = self.max_owners;
                let message = format!("the rate limit already counts {owners} owners, its most");
                Error::new(Code::LimitExceeded, message).with_retry_after(wait)
            }
        }
    }
}

/// Sets up a [`RateLimiter`]. Giving a setter `None` leaves its setting as it is.
///
/// # Examples
///
/// ```
/// use leasehold::{Rate, RateLimiter};
///
/// let api = RateLimiter::builder(Rate::per_second(5)).max_owners(1_000).build();
/// api.acquire("ada").wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimiterBuilder {
    rate: Rate,
    max_owners: usize,
    clock: Clock,
}

impl RateLimiterBuilder {
    /// Bounds the owners that are remembered: 100,000 by default.
    ///
    /// An owner is remembered only until its burst is whole again, and at most a second longer if the
    /// room is needed. Past the bound a new owner waits or is refused, since forgetting another early
    /// would let that one pass its rate.
    pub fn max_owners(self, owners: impl Into<Option<usize>>) -> Self {
        Self { max_owners: owners.into().unwrap_or(self.max_owners), ..self }
    }

    /// Sets the clock for the rate and for deadlines.
    pub fn clock(self, clock: impl Into<Option<Clock>>) -> Self {
        Self { clock: clock.into().unwrap_or(self.clock), ..self }
    }

    /// Makes the limiter.
    pub fn build(self) -> RateLimiter {
        let Self { rate, max_owners, clock } = self;
        RateLimiter(Arc::new(RateLimiterInner {
            rate,
            clock,
            hasher: Hasher::default(),
            shards: std::array::from_fn(|_| CachePadded::new(Mutex::new(OwnerTable::new()))),
            max_owners,
            owners: AtomicUsize::new(0),
            next_sweep: Mutex::new(Time::default()),
        }))
    }
}

/// The request that [`RateLimiter::acquire`] returns.
///
/// It borrows the limiter and the owner, so that a call which passes copies neither. To spawn it, move
/// a clone of the limiter into an `async` block.
///
/// # Cancel safety
///
/// A call that is dropped while it waits has not been counted.
///
/// # Examples
///
/// ```
/// let api = leasehold::RateLimiter::new(leasehold::Rate::per_second(100).burst(1));
/// futures::executor::block_on(async {
///     api.acquire("ada").await?;
///     api.acquire("ada").await // after 10 ms
/// })?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct AcquireRate<'a> {
    limiter: &'a RateLimiterInner,
    owner: &'a str,
    options: Options,
}

impl<'a> AcquireRate<'a> {
    #[inline]
    fn start(self) -> RequestFuture<'a, ()> {
        let Self { limiter, owner, options } = self;
        if let Err(error) = LABEL_BYTES.check("the owner", owner.len()) {
            return RequestFuture::ready(Err(error));
        }
        match limiter.admit(owner) {
            Ok(()) => RequestFuture::ready(Ok(())),
            Err(obstacle) if options.timeout == Some(Duration::ZERO) => {
                RequestFuture::ready(Err(limiter.error(owner, obstacle)))
            }
            Err(_) => RequestFuture::new(limiter.wait(owner, options.start(&limiter.clock))),
        }
    }
}

request!(impl['a] AcquireRate<'a> => 'a, ());
