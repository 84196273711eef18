//! The settings of a pool.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Care, Pool, Shared, Shelf, Step};
use crate::error::Result;
use crate::limit::{Limiter, LimiterBuilder};
use crate::rt::sync::Mutex;
use crate::rt::{Clock, Sweeper};

const DEFAULT_IDLE: Duration = Duration::from_secs(300);

/// Sets up a [`Pool`]. Giving a setter `None` leaves its setting as it is.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// # struct Client;
/// # impl Client {
/// #     async fn connect() -> leasehold::Result<Self> { Ok(Self) }
/// #     async fn ping(&self) -> leasehold::Result<()> { Ok(()) }
/// # }
///
/// let pool = leasehold::Pool::builder(Client::connect)
///     .capacity(8)
///     .per_owner(3)
///     .idle(Duration::from_secs(60))
///     .probe(async |client: Client| client.ping().await.map(|()| client))
///     .build();
/// let _client = pool.get("ada").wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use]
pub struct PoolBuilder<T> {
    limits: LimiterBuilder,
    care: Care<T>,
}

impl<T: Send + 'static> PoolBuilder<T> {
    pub(super) fn new(make: Step<(), T>) -> Self {
        let care = Care { make, check: None, probe: None, idle: DEFAULT_IDLE };
        Self { limits: Limiter::builder(), care }
    }

    /// Sets how many values there may be: 8 by default. With zero, every call is refused.
    pub fn capacity(self, values: impl Into<Option<usize>>) -> Self {
        Self { limits: self.limits.total(values), ..self }
    }

    /// Sets how many values one owner may hold: all by default. With zero, every call is refused.
    pub fn per_owner(self, values: impl Into<Option<usize>>) -> Self {
        Self { limits: self.limits.per_owner(values), ..self }
    }

    /// Sets how many checkouts may wait, over all owners: 1,000 by default.
    pub fn queue(self, calls: impl Into<Option<usize>>) -> Self {
        Self { limits: self.limits.queue(calls), ..self }
    }

    /// Sets the clock for deadlines and idle times.
    pub fn clock(self, clock: impl Into<Option<Clock>>) -> Self {
        Self { limits: self.limits.clock(clock), ..self }
    }

    /// Sets how long a value may lie unused: 5 minutes by default, and for ever with
    /// `Duration::MAX`. It is then dropped, with no further call, on a thread where that may block.
    pub fn idle(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.care.idle = idle.into().unwrap_or(self.care.idle);
        self
    }

    /// Sets a test that a value must pass before it is lent again. One that fails is dropped.
    ///
    /// It runs on the caller's thread and must not block. For I/O, use [`probe`](Self::probe).
    pub fn check(mut self, check: impl Fn(&mut T) -> bool + Send + Sync + 'static) -> Self {
        self.care.check = Some(Box::new(check));
        self
    }

    /// Sets a test that may do I/O, such as a ping. It runs after [`check`](Self::check), and hands
    /// the value back if it is fit. On an error, the checkout goes on to another value.
    ///
    /// A probe that hangs uses up its checkout's timeout, so give it a shorter one of its own.
    pub fn probe<Fut>(mut self, probe: impl Fn(T) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        self.care.probe = Some(Step::future(probe));
        self
    }

    /// Like [`probe`](Self::probe), which it replaces, but runs on a thread where it may block.
    pub fn probe_blocking(
        mut self,
        probe: impl Fn(T) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.care.probe = Some(Step::Blocking(Arc::new(probe)));
        self
    }

    /// Makes the pool, with no value in it yet.
    pub fn build(self) -> Pool<T> {
        let semaphore = self.limits.semaphore("a pooled value");
        Pool(Arc::new_cyclic(|pool| Shared {
            sweeper: Sweeper::new(&semaphore.clock, pool),
            semaphore,
            care: self.care,
            shelf: Mutex::new(Shelf::new()),
        }))
    }
}

impl<T> fmt::Debug for PoolBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("limits", &self.limits)
            .field("idle", &self.care.idle)
            .finish_non_exhaustive()
    }
}
