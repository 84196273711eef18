//! The way from a request to a lent value, and back to the shelf.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem, thread};

use futures_lite::future::Boxed;

use super::Shared;
use crate::error::{Error, Result};
use crate::request::{Options, RequestFuture, request};
use crate::rt::wait_queue::{Admission, OwnerId, OwnerName};
use crate::rt::{Deadline, Effect, offload};

/// The request that [`Pool::get`](super::Pool::get) returns.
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
    pool: Arc<Shared<T>>,
    name: Result<OwnerName>,
    options: Options,
}

impl<T: Send + 'static> Checkout<T> {
    #[inline]
    pub(super) fn new(pool: Arc<Shared<T>>, name: Result<OwnerName>) -> Self {
        Self { pool, name, options: Options::default() }
    }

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
                let mut seat = Seat::new(pool, owner, &name);
                if seat.pool.care.probe.is_none()
                    && let Some(value) = seat.reuse()
                {
                    return Ok(RequestFuture::ready(Ok(seat.lend(value))));
                }
                let deadline = options.start(&seat.pool.semaphore.clock);
                RequestFuture::new(seat.fill(deadline))
            }
            Admission::Queued(call) => {
                let mut deadline = options.start(&pool.semaphore.clock);
                RequestFuture::new(async move {
                    let owner = call.granted(&name, &mut deadline).await?;
                    Seat::new(pool, owner, &name).fill(deadline).await
                })
            }
        })
    }
}

request!(impl[T: Send + 'static] Checkout<T> => 'static, Pooled<T>);

/// One of the pool's permits, which must outlive the value that it stands for.
struct Seat<T> {
    pool: Arc<Shared<T>>,
    owner: OwnerId,
    /// Whether it stands for a value, which counts as discarded unless it gets back to the shelf.
    taken: bool,
}

impl<T: Send + 'static> Seat<T> {
    #[inline]
    fn new(pool: Arc<Shared<T>>, owner: OwnerId, _name: &OwnerName) -> Self {
        let seat = Self { pool, owner, taken: false };
        event!(TRACE, owner = ?_name, "granted a place in the pool");
        seat
    }

    /// An idle value that passes the check.
    #[inline]
    fn reuse(&mut self) -> Option<T> {
        loop {
            self.vacate();
            let mut value = self.pool.unshelve()?;
            self.taken = true;
            if self.pool.care.check.as_ref().is_none_or(|check| check(&mut value)) {
                return Some(value);
            }
        }
    }

    /// Finds an idle value that passes the probe too, or else makes one.
    async fn fill(mut self, mut deadline: Deadline) -> Result<Pooled<T>> {
        let pool = Arc::clone(&self.pool);
        loop {
            // A probe that is cut short costs a value that may be sound, so start none in vain.
            if pool.care.probe.is_some() {
                deadline.check().await.map_err(|why| why.waiting_for("a pooled value"))?;
            }
            let Some(value) = self.reuse() else { break };
            let Some(probe) = &pool.care.probe else { return Ok(self.lend(value)) };
            match probe.run(self, value, &mut deadline, "a pooled value to be probed").await? {
                Ok(pooled) => return Ok(pooled),
                Err((seat, _error)) => {
                    event!(DEBUG, code = %_error.code(), "a pooled value failed its probe");
                    self = seat;
                }
            }
        }
        let made = pool.care.make.run(self, (), &mut deadline, "a pooled value to be made").await?;
        made.map_err(|(_, error)| error)
    }

    #[inline]
    fn lend(self, value: T) -> Pooled<T> {
        Pooled { value: Some(value), seat: self }
    }

    fn settle(mut self, result: Result<T>) -> Outcome<T> {
        match result {
            Ok(value) => {
                if !mem::replace(&mut self.taken, true) {
                    self.pool.shelf.lock().created += 1;
                }
                Ok(self.lend(value))
            }
            Err(error) => Err((self, error)),
        }
    }

    #[inline]
    fn vacate(&mut self) {
        if mem::take(&mut self.taken) {
            self.pool.shelf.lock().discarded += 1;
            event!(DEBUG, "discarded a pooled value");
        }
    }
}

impl<T> Drop for Seat<T> {
    #[inline]
    fn drop(&mut self) {
        if self.taken {
            self.pool.shelf.lock().discarded += 1;
        }
        self.pool.semaphore.release(Some(self.owner));
        // Last, since a subscriber may panic, or ask for this very place.
        if self.taken {
            event!(DEBUG, "discarded a pooled value");
        }
    }
}

/// A user's closure that takes time to give a value: making one, or probing one.
pub(super) enum Step<In, T> {
    Future(Box<dyn Fn(In) -> Boxed<Result<T>> + Send + Sync>),
    Blocking(Arc<dyn Fn(In) -> Result<T> + Send + Sync>),
}

/// The value of a step, or its error and the seat to try again with.
type Outcome<T> = Result<Pooled<T>, (Seat<T>, Error)>;

impl<In: Send + 'static, T: Send + 'static> Step<In, T> {
    pub(super) fn future<Fut>(step: impl Fn(In) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        Self::Future(Box::new(move |input| Box::pin(step(input))))
    }

    /// Fails only if the deadline or the caller's signal comes first.
    async fn run(
        &self,
        seat: Seat<T>,
        input: In,
        deadline: &mut Deadline,
        what: &str,
    ) -> Result<Outcome<T>> {
        match self {
            Self::Future(step) => {
                let result = deadline.race_io(step(input)).await;
                Ok(seat.settle(result.map_err(|interrupt| interrupt.waiting_for(what))?))
            }
            Self::Blocking(step) => {
                // The seat goes along, since the step cannot be stopped once it runs.
                let job = Job { step: Arc::clone(step), input, seat };
                offload(deadline, Effect::None, what, move || Ok(job.run())).await
            }
        }
    }
}

/// A blocking step. If it is withdrawn, its input is dropped before its seat.
struct Job<In, T> {
    step: Arc<dyn Fn(In) -> Result<T> + Send + Sync>,
    input: In,
    seat: Seat<T>,
}

impl<In, T: Send + 'static> Job<In, T> {
    fn run(self) -> Outcome<T> {
        self.seat.settle((self.step)(self.input))
    }
}

/// A value on loan from a [`Pool`](super::Pool), to which it returns when this is dropped.
///
/// If it is dropped by a panic, the value is discarded. If it is dropped because its task was
/// cancelled, the value returns as it is: where that could leave it halfway through an exchange,
/// keep a flag in the value and have the pool's [`check`](super::PoolBuilder::check) read it.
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
    /// Present until the loan ends. Declared first, so that it is dropped before the seat.
    value: Option<T>,
    seat: Seat<T>,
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
            self.seat.taken = false;
            self.seat.pool.shelve(value);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Pooled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pooled").field(&**self).finish()
    }
}
