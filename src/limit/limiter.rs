//! The limiter, its builder, its request and its permit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::bounds::LABEL_BYTES;
use crate::error::Result;
use crate::request::{Options, RequestFuture, request};
use crate::rt::wait_queue::{Admission, Caps, LimiterStats, OwnerId, OwnerName, QueuedCall};
use crate::rt::{Clock, FairSemaphore, SemaphorePermit};

/// Checks an owner's label.
#[inline]
pub(super) fn owner_name(label: &str) -> Result<OwnerName> {
    LABEL_BYTES.check("the owner", label.len())?;
    Ok(OwnerName::new(label))
}

/// Caps how many calls run at once, in all and for each owner, and serves owners in turn.
///
/// Clones share one set of permits. The [module](super) gives the rules of the queue.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Limiter};
///
/// let limiter = Limiter::builder().total(8).per_owner(1).build();
/// let _running = limiter.acquire("ada").wait()?;
///
/// let second = limiter.acquire("ada").timeout(Duration::ZERO).wait();
/// assert_eq!(second.unwrap_err().code(), Code::TimedOut);
/// let _other = limiter.acquire("bob").wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct Limiter {
    pub(super) semaphore: Arc<FairSemaphore>,
}

impl Limiter {
    /// A limiter with `total` permits, and the builder's other defaults.
    pub fn new(total: usize) -> Self {
        Self::builder().total(total).build()
    }

    /// Starts with 8 permits, no lower cap for an owner, and a queue of 1,000 calls.
    pub fn builder() -> LimiterBuilder {
        let caps = Caps { total: 8, per_owner: usize::MAX, queue: 1_000 };
        LimiterBuilder { caps, clock: Clock::system() }
    }

    /// Asks for a permit for `owner`.
    ///
    /// # Errors
    ///
    /// - `limit_exceeded` if the queue has no room for the call, a cap is zero, or `owner` is
    ///   longer than 1 KiB.
    /// - `timed_out` or `cancelled` if the wait ends first.
    #[inline]
    pub fn acquire(&self, owner: impl AsRef<str>) -> Acquire {
        self.acquire_as(owner_name(owner.as_ref()))
    }

    /// What is in use and waiting now, and the counts so far.
    pub fn stats(&self) -> LimiterStats {
        self.semaphore.stats()
    }

    #[inline]
    pub(super) fn acquire_as(&self, name: Result<OwnerName>) -> Acquire {
        Acquire { semaphore: Arc::clone(&self.semaphore), name, options: Options::default() }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (caps, stats) = (self.semaphore.caps, self.stats());
        f.debug_struct("Limiter").field("caps", &caps).field("stats", &stats).finish()
    }
}

/// Sets up a [`Limiter`]. Giving a setter `None` leaves its setting as it is.
///
/// # Examples
///
/// ```
/// let from_config: Option<usize> = None;
/// let limiter = leasehold::Limiter::builder().total(16).per_owner(4).queue(from_config).build();
/// assert_eq!(limiter.stats().in_use, 0);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LimiterBuilder {
    caps: Caps,
    clock: Clock,
}

impl LimiterBuilder {
    /// Sets how many permits there are: 8 by default. With zero, every call is refused.
    pub fn total(mut self, permits: impl Into<Option<usize>>) -> Self {
        self.caps.total = permits.into().unwrap_or(self.caps.total);
        self
    }

    /// Sets how many permits one owner may hold: all by default. With zero, every call is refused.
    pub fn per_owner(mut self, permits: impl Into<Option<usize>>) -> Self {
        self.caps.per_owner = permits.into().unwrap_or(self.caps.per_owner);
        self
    }

    /// Sets how many calls may wait, over all owners: 1,000 by default. With zero, none waits.
    pub fn queue(mut self, calls: impl Into<Option<usize>>) -> Self {
        self.caps.queue = calls.into().unwrap_or(self.caps.queue);
        self
    }

    /// Sets the clock for deadlines.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.clock = clock.into().unwrap_or(self.clock);
        self
    }

    /// Makes the limiter.
    pub fn build(self) -> Limiter {
        Limiter { semaphore: self.semaphore("a permit") }
    }

    pub(super) fn semaphore(self, what: &'static str) -> Arc<FairSemaphore> {
        FairSemaphore::with_caps(self.caps, self.clock, what)
    }
}

/// The request that [`Limiter::acquire`] returns.
///
/// # Cancel safety
///
/// Dropping it gives up its place. A permit that was on its way goes to the next.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let limiter = leasehold::Limiter::new(1);
/// let _permit = limiter.acquire("ada").timeout(Duration::from_secs(5)).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Acquire {
    semaphore: Arc<FairSemaphore>,
    name: Result<OwnerName>,
    options: Options,
}

impl Acquire {
    #[inline]
    fn start(self) -> RequestFuture<'static, Permit> {
        let Self { semaphore, name, options } = self;
        let name = match name {
            Ok(name) => name,
            Err(error) => return RequestFuture::ready(Err(error)),
        };
        match semaphore.enter(&name, options.timeout != Some(Duration::ZERO)) {
            Ok(Admission::Granted(owner)) => {
                RequestFuture::ready(Ok(Permit::new(semaphore, owner, &name)))
            }
            Ok(Admission::Queued(call)) => Self::queued(semaphore, name, options, call),
            Err(error) => RequestFuture::ready(Err(error)),
        }
    }

    #[cold]
    fn queued(
        semaphore: Arc<FairSemaphore>,
        name: OwnerName,
        options: Options,
        call: QueuedCall,
    ) -> RequestFuture<'static, Permit> {
        let mut deadline = options.start(&semaphore.clock);
        RequestFuture::new(async move {
            let owner = call.granted(&name, &mut deadline).await?;
            Ok(Permit::new(semaphore, owner, &name))
        })
    }
}

request!(impl[] Acquire => 'static, Permit);

/// The right to run one call, until this is dropped. It can move to another task or thread.
///
/// # Examples
///
/// ```
/// let limiter = leasehold::Limiter::new(1);
/// let permit = limiter.acquire("ada").wait()?;
/// std::thread::spawn(move || drop(permit));
/// let _next = limiter.acquire("bob").wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a permit is given back when it is dropped"]
pub struct Permit {
    _permit: SemaphorePermit,
}

impl Permit {
    #[inline]
    fn new(semaphore: Arc<FairSemaphore>, owner: OwnerId, _name: &OwnerName) -> Self {
        // The permit is made before the event, so that it is released if a subscriber panics.
        let permit = Self { _permit: SemaphorePermit::new(semaphore, owner) };
        event!(TRACE, owner = ?_name, "granted a permit");
        permit
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
