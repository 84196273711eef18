//! The time that a request has to wait for another's value, and then to make its own.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::error::Result;
use crate::request::{Options, RequestFuture};
use crate::rt::sync;
use crate::rt::{Clock, Deadline};

/// One deadline for both, except that a timeout of zero only forbids the waiting.
pub(crate) struct Patience {
    deadline: Deadline,
    no_queue: Option<Deadline>,
}

impl Patience {
    #[inline]
    pub(crate) fn new(mut options: Options, clock: &Clock) -> Self {
        let zero = options.timeout.take_if(|timeout| *timeout == Duration::ZERO);
        let no_queue = zero.map(|_| Options { timeout: zero, ..Options::default() }.start(clock));
        Self { deadline: options.start(clock), no_queue }
    }

    pub(crate) fn for_others(&mut self) -> &mut Deadline {
        self.no_queue.as_mut().unwrap_or(&mut self.deadline)
    }

    /// Runs the caller's own closure, which `what` names. One that hangs gives the key back.
    pub(crate) async fn run<T>(
        &mut self,
        what: &str,
        make: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.deadline.race(make).await.map_err(|interrupt| interrupt.waiting_for(what))?
    }

    /// [`run`](Self::run) for a blocking caller, whose closure nearly always finishes in one poll.
    #[inline]
    pub(crate) fn run_here<T>(
        &mut self,
        what: &str,
        make: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut make = pin!(make);
        match make.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => sync::block_on(self.run(what, make)),
        }
    }
}

/// The future of a request that missed. A blocking caller runs it in place, which spares a box.
#[inline]
pub(crate) fn after_miss<'a, T>(
    blocking: bool,
    body: impl Future<Output = Result<T>> + Send + 'a,
) -> RequestFuture<'a, T> {
    if blocking { RequestFuture::ready(sync::block_on(body)) } else { RequestFuture::new(body) }
}
