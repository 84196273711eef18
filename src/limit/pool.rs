//! A pool of costly values, behind the same semaphore as a limiter.
//!
//! | A value that is | Belongs to |
//! |---|---|
//! | idle | the [`IdleList`] |
//! | being made, checked or probed | a checkout, with its [`PoolPermit`] |
//! | lent | a [`Pooled`], with its permit |
//! | being dropped as expired | a checkout or the sweep, with a permit |
//!
//! So a value that is not idle always has a permit, and it becomes idle or is dropped before that
//! permit is released. A new value is made only when none is idle. It follows that there are never
//! more values than permits.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem, thread};

use futures_lite::future::Boxed;
use serde::{Deserialize, Serialize};

use super::limiter::{Limiter, LimiterBuilder, owner_name};
use crate::error::{Error, Result};
use crate::request::{Options, RequestFuture, request};
use crate::rt::sync::Mutex;
use crate::rt::wait_queue::{Admission, LimiterStats, OwnerId, OwnerName};
use crate::rt::{Clock, Deadline, Effect, FairSemaphore, Sweep, Sweeper, Time, offload};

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
/// can be cloned and carries many calls at once needs no pool, only a [`Limiter`].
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
pub struct Pool<T>(Arc<PoolInner<T>>);

impl<T: Send + 'static> Pool<T> {
    /// Starts a pool whose values come from `make`.
    ///
    /// Its future runs inside the checkout that needs the value, under that checkout's deadline. If
    /// it needs a runtime, so do the pool's callers.
    pub fn builder<Fut>(make: impl Fn() -> Fut + Send + Sync + 'static) -> PoolBuilder<T>
    where
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        PoolBuilder::new(Hook::future(move |()| make()))
    }

    /// Like [`builder`](Self::builder), but `make` runs on a thread where it may block.
    ///
    /// If its checkout ends first, `make` keeps that place in the pool until it returns, and its
    /// value is kept for the next caller.
    pub fn builder_blocking(
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> PoolBuilder<T> {
        PoolBuilder::new(Hook::Blocking(Arc::new(move |()| make())))
    }

    /// Borrows a value for `owner`.
    ///
    /// One timeout covers the queue, the checks and making. With a timeout of zero the call does
    /// not queue, and has one second for the rest.
    ///
    /// # Errors
    ///
    /// Those of [`Limiter::acquire`], or the error from making a value,
    /// which is not retried.
    ///
    /// # Panics
    ///
    /// If one of the pool's closures does. No capacity is lost.
    #[inline]
    pub fn get(&self, owner: impl AsRef<str>) -> Checkout<T> {
        Checkout {
            pool: Arc::clone(&self.0),
            name: owner_name(owner.as_ref()),
            options: Options::default(),
        }
    }

    /// Takes every idle value out, so that you can close them properly. The pool stays open, and no
    /// longer counts them against its capacity.
    pub fn take_idle(&self) -> Vec<T> {
        self.0.idle.lock().values.drain(..).map(|(_, value)| value).collect()
    }

    /// What is idle, in use and waiting now, and the counts so far.
    pub fn stats(&self) -> PoolStats {
        let checkouts = self.0.semaphore.stats();
        let idle = self.0.idle.lock();
        let IdleList { ref values, created, discarded, expired } = *idle;
        PoolStats { idle: values.len() as u64, created, discarded, expired, checkouts }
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
    hooks: PoolHooks<T>,
}

impl<T: Send + 'static> PoolBuilder<T> {
    fn new(make: Hook<(), T>) -> Self {
        let hooks = PoolHooks { make, check: None, probe: None, max_idle: DEFAULT_IDLE };
        Self { limits: Limiter::builder(), hooks }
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
        self.hooks.max_idle = idle.into().unwrap_or(self.hooks.max_idle);
        self
    }

    /// Sets a test that a value must pass before it is lent again. One that fails is dropped.
    ///
    /// It runs on the caller's thread and must not block. For I/O, use [`probe`](Self::probe).
    pub fn check(mut self, check: impl Fn(&mut T) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.check = Some(Box::new(check));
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
        self.hooks.probe = Some(Hook::future(probe));
        self
    }

    /// Like [`probe`](Self::probe), which it replaces, but runs on a thread where it may block.
    pub fn probe_blocking(
        mut self,
        probe: impl Fn(T) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.probe = Some(Hook::Blocking(Arc::new(probe)));
        self
    }

    /// Makes the pool, with no value in it yet.
    pub fn build(self) -> Pool<T> {
        let semaphore = self.limits.semaphore("a pooled value");
        Pool(Arc::new_cyclic(|pool| PoolInner {
            sweeper: Sweeper::new(&semaphore.clock, pool),
            semaphore,
            hooks: self.hooks,
            idle: Mutex::new(IdleList {
                values: VecDeque::new(),
                created: 0,
                discarded: 0,
                expired: 0,
            }),
        }))
    }
}

impl<T> fmt::Debug for PoolBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("limits", &self.limits)
            .field("idle", &self.hooks.max_idle)
            .finish_non_exhaustive()
    }
}

/// The request that [`Pool::get`] returns.
///
/// # Cancel safety
///
/// Dropping it loses no capacity. A value that an async closure was making or probing is dropped.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let pool = leasehold::Pool::builder(async || Ok(7)).build();
/// assert_eq!(*pool.get("ada").timeout(Duration::from_secs(5)).wait()?, 7);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Checkout<T> {
    pool: Arc<PoolInner<T>>,
    name: Result<OwnerName>,
    options: Options,
}

impl<T: Send + 'static> Checkout<T> {
    #[inline]
    fn start(self) -> RequestFuture<'static, Pooled<T>> {
        self.try_start().unwrap_or_else(|error| RequestFuture::ready(Err(error)))
    }

    #[inline]
    fn try_start(self) -> Result<RequestFuture<'static, Pooled<T>>> {
        let Self { pool, name, options } = self;
        let name = name?;
        Ok(match pool.semaphore.enter(&name, options.timeout != Some(Duration::ZERO))? {
            Admission::Granted(owner) => {
                let mut permit = PoolPermit::new(pool, owner, &name);
                if permit.pool.hooks.probe.is_none()
                    && let Reuse::Fit(value) = permit.reuse()
                {
                    return Ok(RequestFuture::ready(Ok(permit.lend(value))));
                }
                let deadline = options.start(&permit.pool.semaphore.clock);
                RequestFuture::new(permit.find_or_make(deadline))
            }
            Admission::Queued(call) => {
                let mut deadline = options.start(&pool.semaphore.clock);
                RequestFuture::new(async move {
                    let owner = call.granted(&name, &mut deadline).await?;
                    PoolPermit::new(pool, owner, &name).find_or_make(deadline).await
                })
            }
        })
    }
}

request!(impl[T: Send + 'static] Checkout<T> => 'static, Pooled<T>);

/// One of the pool's permits, which must outlive the value that it stands for. It reaches the
/// semaphore through the pool, so that a checkout clones one `Arc` and not two.
struct PoolPermit<T> {
    pool: Arc<PoolInner<T>>,
    owner: OwnerId,
    /// Whether it stands for a value, which counts as discarded unless it becomes idle again.
    has_value: bool,
}

/// What came of trying one idle value.
enum Reuse<T> {
    Fit(T),
    /// The value had expired, or failed the check.
    Dropped,
    NoneIdle,
}

impl<T: Send + 'static> PoolPermit<T> {
    #[inline]
    fn new(pool: Arc<PoolInner<T>>, owner: OwnerId, _name: &OwnerName) -> Self {
        let permit = Self { pool, owner, has_value: false };
        event!(TRACE, owner = ?_name, "granted a place in the pool");
        permit
    }

    /// Tries the idle value that was returned last.
    #[inline]
    fn reuse(&mut self) -> Reuse<T> {
        self.count_discarded();
        let Some((expires, mut value)) = self.pool.idle.lock().values.pop_back() else {
            return Reuse::NoneIdle;
        };
        if self.pool.semaphore.clock.has_reached(expires) {
            self.pool.expire(value);
            return Reuse::Dropped;
        }
        self.has_value = true;
        let is_fit = self.pool.hooks.check.as_ref().is_none_or(|check| check(&mut value));
        if is_fit { Reuse::Fit(value) } else { Reuse::Dropped }
    }

    /// Finds an idle value that passes the check and the probe, or else makes one.
    async fn find_or_make(mut self, mut deadline: Deadline) -> Result<Pooled<T>> {
        let pool = Arc::clone(&self.pool);
        loop {
            // A probe that is cut short loses a value that may be sound, so none is started late.
            if pool.hooks.probe.is_some() {
                deadline.check().await.map_err(|why| why.waiting_for("a pooled value"))?;
            }
            let value = match self.reuse() {
                Reuse::Fit(value) => value,
                Reuse::NoneIdle => break,
                Reuse::Dropped => {
                    deadline.time_limit().check("a pooled value")?;
                    continue;
                }
            };
            let Some(probe) = &pool.hooks.probe else { return Ok(self.lend(value)) };
            match probe.run(self, value, &mut deadline, "a pooled value to be probed").await? {
                Ok(pooled) => return Ok(pooled),
                Err((permit, _error)) => {
                    event!(DEBUG, code = %_error.code(), "a pooled value failed its probe");
                    self = permit;
                }
            }
        }
        let made =
            pool.hooks.make.run(self, (), &mut deadline, "a pooled value to be made").await?;
        made.map_err(|(_, error)| error)
    }

    #[inline]
    fn lend(self, value: T) -> Pooled<T> {
        Pooled { value: Some(value), permit: self }
    }

    fn lend_if_ok(mut self, result: Result<T>) -> HookResult<T> {
        match result {
            Ok(value) => {
                if !mem::replace(&mut self.has_value, true) {
                    self.pool.idle.lock().created += 1;
                }
                Ok(self.lend(value))
            }
            Err(error) => Err((self, error)),
        }
    }

    #[inline]
    fn count_discarded(&mut self) {
        if mem::take(&mut self.has_value) {
            self.pool.idle.lock().discarded += 1;
            event!(DEBUG, "discarded a pooled value");
        }
    }
}

impl<T> Drop for PoolPermit<T> {
    #[inline]
    fn drop(&mut self) {
        if self.has_value {
            self.pool.idle.lock().discarded += 1;
        }
        self.pool.semaphore.release(Some(self.owner));
        // The event comes last, since a subscriber may panic or ask for this very permit.
        if self.has_value {
            event!(DEBUG, "discarded a pooled value");
        }
    }
}

/// A user's closure that takes time to give a value: making one, or probing one.
enum Hook<In, T> {
    Future(Box<dyn Fn(In) -> Boxed<Result<T>> + Send + Sync>),
    Blocking(Arc<dyn Fn(In) -> Result<T> + Send + Sync>),
}

/// The value that a hook gave, or its error and the permit to try again with.
type HookResult<T> = Result<Pooled<T>, (PoolPermit<T>, Error)>;

impl<In: Send + 'static, T: Send + 'static> Hook<In, T> {
    fn future<Fut>(hook: impl Fn(In) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        Self::Future(Box::new(move |input| Box::pin(hook(input))))
    }

    /// Fails only if the deadline or the caller's signal comes first.
    async fn run(
        &self,
        permit: PoolPermit<T>,
        input: In,
        deadline: &mut Deadline,
        what: &str,
    ) -> Result<HookResult<T>> {
        match self {
            Self::Future(hook) => {
                let result = deadline.race_io(hook(input)).await;
                Ok(permit.lend_if_ok(result.map_err(|interrupt| interrupt.waiting_for(what))?))
            }
            Self::Blocking(hook) => {
                // The permit goes with the call, since a hook cannot be stopped once it runs.
                let job = BlockingHook { hook: Arc::clone(hook), input, permit };
                offload(deadline, Effect::None, what, move || Ok(job.run())).await
            }
        }
    }
}

/// A call of a blocking hook. If it never runs, its input is dropped before its permit.
struct BlockingHook<In, T> {
    hook: Arc<dyn Fn(In) -> Result<T> + Send + Sync>,
    input: In,
    permit: PoolPermit<T>,
}

impl<In, T: Send + 'static> BlockingHook<In, T> {
    fn run(self) -> HookResult<T> {
        self.permit.lend_if_ok((self.hook)(self.input))
    }
}

/// A value on loan from a [`Pool`], to which it returns when this is dropped.
///
/// If it is dropped by a panic, the value is discarded. If it is dropped because its task was
/// cancelled, the value returns as it is: where that could leave it halfway through an exchange,
/// keep a flag in the value and have the pool's [`check`](PoolBuilder::check) read it.
///
/// # Examples
///
/// ```
/// use leasehold::{Pool, Pooled};
///
/// let pool = Pool::builder(async || Ok(Vec::<u8>::new())).build();
/// let mut buffer = pool.get("ada").wait()?;
/// buffer.push(1);
/// Pooled::discard(buffer);
/// assert!(pool.get("ada").wait()?.is_empty());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "the value returns to its pool when this is dropped"]
pub struct Pooled<T> {
    /// Present until the loan ends. It is declared first, to be dropped before the permit.
    value: Option<T>,
    permit: PoolPermit<T>,
}

impl<T> Pooled<T> {
    /// Drops a value that is broken, here and now, which makes room for a new one.
    pub fn discard(mut this: Self) {
        drop(this.value.take());
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.as_ref().expect("the loan has not ended")
    }
}

impl<T> DerefMut for Pooled<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("the loan has not ended")
    }
}

impl<T> Drop for Pooled<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(value) = self.value.take_if(|_| !thread::panicking()) {
            self.permit.has_value = false;
            self.permit.pool.push_idle(value);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Pooled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pooled").field(&**self).finish()
    }
}

type Check<T> = Box<dyn Fn(&mut T) -> bool + Send + Sync>;

/// How values are made, and when they are no longer fit to lend.
struct PoolHooks<T> {
    make: Hook<(), T>,
    check: Option<Check<T>>,
    probe: Option<Hook<T, T>>,
    max_idle: Duration,
}

struct PoolInner<T> {
    semaphore: Arc<FairSemaphore>,
    hooks: PoolHooks<T>,
    idle: Mutex<IdleList<T>>,
    sweeper: Sweeper,
}

/// How soon a sweep that found no free permit tries again.
const SWEEP_RETRY: Duration = Duration::from_secs(1);

struct IdleList<T> {
    /// The values and the times at which they expire, soonest first.
    values: VecDeque<(Time, T)>,
    created: u64,
    discarded: u64,
    expired: u64,
}

impl<T> PoolInner<T> {
    #[inline]
    fn push_idle(&self, value: T) {
        let mut idle = self.idle.lock();
        let expires = self.semaphore.clock.after(self.hooks.max_idle);
        idle.values.push_back((expires, value));
        drop(idle);
        self.sweeper.schedule(expires);
    }

    #[cold]
    fn expire(&self, value: T) {
        self.idle.lock().expired += 1;
        drop(value);
        event!(DEBUG, "dropped a pooled value that was idle too long");
    }
}

impl<T: Send + 'static> Sweep for PoolInner<T> {
    fn sweep(&self) {
        loop {
            let now = self.semaphore.clock.now();
            let Some(&(expires, _)) = self.idle.lock().values.front() else { return };
            if expires > now {
                return self.sweeper.schedule(expires);
            }
            // The permit keeps a replacement from being made before this value is gone. If none
            // is free, a checkout is about to take an idle value, but it may yet be cancelled.
            let Some(_permit) = self.semaphore.try_acquire() else {
                return self.sweeper.schedule(now + SWEEP_RETRY);
            };
            let mut idle = self.idle.lock();
            let due = idle.values.front().is_some_and(|&(expires, _)| expires <= now);
            let oldest = due.then(|| idle.values.pop_front()).flatten();
            drop(idle);
            if let Some((_, value)) = oldest {
                // The panic hook has reported it, and the other values still need sweeping.
                let _ = catch_unwind(AssertUnwindSafe(|| self.expire(value)));
            }
        }
    }
}
