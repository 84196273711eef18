//! One way to wait, for tasks and threads.
//!
//! Whatever may wait or do I/O returns a request. Set its options, then finish it with `.await` on
//! any executor or with `.wait()` on a thread. A request does nothing until then, or until
//! [`into_future`](IntoFuture::into_future) is called, which is also when its deadline starts.
//!
//! Every request has `.timeout(duration)` and `.cancel_on(future)`. Dropping one at any point
//! leaks nothing, and each says under "Cancel safety" what becomes of its work.
//!
//! ```
//! use std::time::Duration;
//! use leasehold::LockManager;
//!
//! let locks = LockManager::new();
//! let blocking = locks.shared("docs").timeout(Duration::from_secs(1)).wait()?;
//! let awaited = futures::executor::block_on(async { locks.shared("docs").await })?;
//! assert_ne!(blocking.fence(), awaited.fence());
//! # Ok::<(), leasehold::Error>(())
//! ```

mod future;
mod load;
mod options;
mod parent;
mod text;

pub use self::future::RequestFuture;
pub(crate) use self::load::{LoadDeadlines, after_miss};
pub(crate) use self::options::{DEFAULT_TIMEOUT, Options, request};
pub(crate) use self::parent::{Parent, Step};
pub use self::text::OptionalText;
pub(crate) use self::text::{checked_label, label, retry_key};
use crate::error::Result;
use crate::rt::{Clock, Deadline};

/// A request that has only the options which all requests have.
///
/// # Cancel safety
///
/// The method that returns it says what dropping it does. One that only reads has no effect.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let locks = leasehold::LockManager::new();
/// assert!(locks.holders().timeout(Duration::from_secs(5)).wait()?.is_empty());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Request<T> {
    options: Options,
    body: Box<dyn FnOnce(Options) -> RequestFuture<'static, T> + Send>,
}

impl<T> Request<T> {
    pub(crate) fn new<F>(clock: &Clock, body: impl FnOnce(Deadline) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let clock = clock.clone();
        Self {
            options: Options::default(),
            body: Box::new(move |options| RequestFuture::new(body(options.start(&clock)))),
        }
    }

    /// A request that is made of others.
    pub(crate) fn with_steps<F>(
        clock: &Clock,
        body: impl FnOnce(Parent) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let clock = clock.clone();
        let body = move |options| RequestFuture::new(body(Parent::start(options, &clock)));
        Self { options: Options::default(), body: Box::new(body) }
    }

    fn start(self) -> RequestFuture<'static, T> {
        (self.body)(self.options)
    }
}

request!(impl[T] Request<T> => 'static, T);

pub(crate) mod sealed {
    /// Keeps a public trait from being implemented, or its methods called, outside the crate.
    #[derive(Debug)]
    pub struct Token;
}
