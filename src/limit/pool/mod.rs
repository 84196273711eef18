//! A pool of costly values, behind the same semaphore as a limiter.
//!
//! A value that is not on the shelf is always in the hands of a permit's holder: it is shelved or
//! dropped before that permit is given back. One is made only when the shelf is empty. So there are
//! never more values than permits.

mod builder;
mod checkout;
mod shelf;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::builder::PoolBuilder;
use self::checkout::Step;
pub use self::checkout::{Checkout, Pooled};
use self::shelf::Shelf;
use super::limiter::owner_name;
use crate::error::Result;
use crate::rt::sync::Mutex;
use crate::rt::wait_queue::LimiterStats;
use crate::rt::{FairSemaphore, Sweeper};

/// Lends out a bounded number of values, such as clients of another server, to owners in turn.
///
/// A value is made when none is idle, checked before it is lent again, and returned when its
/// [`Pooled`] is dropped. The one returned last is lent first, so that a surplus goes idle and is
/// dropped. Callers queue by the rules of the [module](super). Clones share one pool.
///
/// There are never more values than the pool's capacity, counting those being made or dropped. A
/// value's destructor may run on any thread, outside any runtime. Idle values are dropped once the
/// last clone and the last `Pooled` are gone.
///
/// A value that one owner used is lent to another, so keep no owner's state in it. A client that
/// can be cloned and carries many calls at once needs no pool, only a [`Limiter`](super::Limiter).
///
/// # Examples
///
/// ```
/// use leasehold::Pool;
///
/// struct Client { open: bool }
///
/// let pool = Pool::builder(async || Ok(Client { open: true }))
///     .capacity(4)
///     .check(|client| client.open)
///     .build();
///
/// let mut client = pool.get("ada").wait()?;
/// client.open = false;
/// drop(client);
///
/// assert!(pool.get("bob").wait()?.open);
/// assert_eq!((pool.stats().created, pool.stats().discarded), (2, 1));
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Pool<T>(Arc<Shared<T>>);

type Check<T> = Box<dyn Fn(&mut T) -> bool + Send + Sync>;

/// How values are made, and when they are no longer fit to lend.
struct Care<T> {
    make: Step<(), T>,
    check: Option<Check<T>>,
    probe: Option<Step<T, T>>,
    idle: Duration,
}

struct Shared<T> {
    semaphore: Arc<FairSemaphore>,
    care: Care<T>,
    shelf: Mutex<Shelf<T>>,
    sweeper: Sweeper,
}

impl<T: Send + 'static> Pool<T> {
    /// Starts a pool whose values come from `make`.
    ///
    /// Its future runs inside the checkout that needs the value, under that checkout's deadline. If
    /// it needs a runtime, so do the pool's callers.
    pub fn builder<Fut>(make: impl Fn() -> Fut + Send + Sync + 'static) -> PoolBuilder<T>
    where
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        PoolBuilder::new(Step::future(move |()| make()))
    }

    /// Like [`builder`](Self::builder), but `make` runs on a thread where it may block.
    ///
    /// If its checkout ends first, `make` keeps that place in the pool until it returns, and its
    /// value is kept for the next caller.
    pub fn builder_blocking(
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> PoolBuilder<T> {
        PoolBuilder::new(Step::Blocking(Arc::new(move |()| make())))
    }

    /// Borrows a value for `owner`.
    ///
    /// One timeout covers the queue, probing and making. With a timeout of zero the call does not
    /// queue, and has one second for the rest.
    ///
    /// # Errors
    ///
    /// Those of [`Limiter::acquire`](super::Limiter::acquire), or the error from making a value,
    /// which is not retried.
    ///
    /// # Panics
    ///
    /// If one of the pool's closures does. No capacity is lost.
    #[inline]
    pub fn get(&self, owner: impl AsRef<str>) -> Checkout<T> {
        Checkout::new(Arc::clone(&self.0), owner_name(owner.as_ref()))
    }

    /// Takes every idle value out, so that you can close them properly. The pool stays open, and no
    /// longer counts them against its capacity.
    pub fn take_idle(&self) -> Vec<T> {
        self.0.shelf.lock().take_all()
    }

    /// What is idle, in use and waiting now, and the counts so far.
    pub fn stats(&self) -> PoolStats {
        let checkouts = self.0.semaphore.stats();
        self.0.shelf.lock().stats(checkouts)
    }
}

impl<T> Clone for Pool<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Send + 'static> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("caps", &self.0.semaphore.caps)
            .field("stats", &self.stats())
            .finish()
    }
}

/// A pool's state, and its counts since it was built.
///
/// # Examples
///
/// ```
/// let pool = leasehold::Pool::builder(async || Ok(String::new())).build();
/// drop(pool.get("ada").wait()?);
/// let stats = pool.stats();
/// assert_eq!((stats.idle, stats.created, stats.checkouts.in_use), (1, 1, 0));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "A pool's state, and its counts since it was built.")
)]
#[non_exhaustive]
pub struct PoolStats {
    /// Values that are ready to be lent.
    pub idle: u64,
    /// Values made.
    pub created: u64,
    /// Values dropped as broken: by a check, a probe, a panic or their borrower.
    pub discarded: u64,
    /// Values dropped for being idle too long.
    pub expired: u64,
    /// The queue for the pool's places. A place is in use while its value is lent, made, probed or
    /// being dropped.
    pub checkouts: LimiterStats,
}
