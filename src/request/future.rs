//! The future that every request turns into.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::error::Result;
use crate::rt::sync;

/// The future of a request. It is `Unpin`, and `Send` if its output is.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let both = futures::future::try_join(
///     locks.exclusive("a").into_future(),
///     locks.exclusive("b").into_future(),
/// );
/// let (a, b) = futures::executor::block_on(both)?;
/// assert_ne!(a.fence(), b.fence());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "futures do nothing unless polled"]
pub struct RequestFuture<'a, T>(FutureState<'a, T>);

enum FutureState<'a, T> {
    /// The request did not have to wait, so it allocated nothing.
    Ready(Option<Result<T>>),
    Waiting(Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>),
}

impl<'a, T> RequestFuture<'a, T> {
    #[inline]
    pub(crate) fn ready(result: Result<T>) -> Self {
        Self(FutureState::Ready(Some(result)))
    }

    pub(crate) fn new(body: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self(FutureState::Waiting(Box::pin(body)))
    }

    #[inline]
    pub(crate) fn block(self) -> Result<T> {
        match self.0 {
            FutureState::Ready(Some(result)) => result,
            state => sync::block_on(Self(state)),
        }
    }
}

// The output is only ever moved, never pinned.
impl<T> Unpin for RequestFuture<'_, T> {}

impl<T> Future for RequestFuture<'_, T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            FutureState::Ready(result) => {
                Poll::Ready(result.take().expect("polled after completion"))
            }
            FutureState::Waiting(body) => body.as_mut().poll(cx),
        }
    }
}

impl<T> fmt::Debug for RequestFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestFuture").finish_non_exhaustive()
    }
}
