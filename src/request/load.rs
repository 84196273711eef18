//! The deadlines of a request that either waits for another caller's value or makes its own.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::future::RequestFuture;
use super::options::Options;
use crate::error::Result;
use crate::rt::{Clock, Deadline, sync};

/// One deadline covers both the wait for another caller's load and the request's own. A timeout of
/// zero is the exception: it forbids the wait, and leaves the request's own load the default time.
pub(crate) struct LoadDeadlines {
    deadline: Deadline,
    /// The deadline for waiting, if the timeout is zero.
    zero: Option<Deadline>,
}

impl LoadDeadlines {
    #[inline]
    pub(crate) fn new(mut options: Options, clock: &Clock) -> Self {
        let zero = options.timeout.take_if(|timeout| *timeout == Duration::ZERO);
        let zero = zero.map(|_| Options { timeout: zero, ..Options::default() }.start(clock));
        Self { deadline: options.start(clock), zero }
    }

    pub(crate) fn for_others(&mut self) -> &mut Deadline {
        self.zero.as_mut().unwrap_or(&mut self.deadline)
    }

    /// The deadline for making the value, and for the I/O around that.
    pub(crate) fn for_own_work(&mut self) -> &mut Deadline {
        &mut self.deadline
    }

    /// Runs the caller's own closure, which `what` names, until the deadline.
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

/// The future of a request that missed. A blocking caller runs it in place, which saves an allocation.
#[inline]
pub(crate) fn after_miss<'a, T>(
    blocking: bool,
    body: impl Future<Output = Result<T>> + Send + 'a,
) -> RequestFuture<'a, T> {
    if blocking { RequestFuture::ready(sync::block_on(body)) } else { RequestFuture::new(body) }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use std::future::{pending, ready};
    use std::pin::Pin;

    use futures_lite::future::yield_now;

    use super::*;
    use crate::error::Code;

    const SECOND: Duration = Duration::from_secs(1);

    fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn a_timeout_of_zero_forbids_waiting_for_others_and_not_ones_own_work() {
        for (timeout, for_others, for_own) in [(0, 0, 30), (5, 5, 5)] {
            let clock = Clock::manual();
            let options = Options { timeout: Some(timeout * SECOND), ..Options::default() };
            let mut deadlines = LoadDeadlines::new(options, &clock);
            assert_eq!(deadlines.for_others().remaining(), for_others * SECOND);

            let mut own = pin!(deadlines.run::<()>("the loader", pending()));
            clock.advance((for_own - 1) * SECOND);
            assert!(poll(own.as_mut()).is_pending());
            clock.advance(SECOND);
            assert_eq!(poll(own).map_err(|error| error.code()), Poll::Ready(Err(Code::TimedOut)));
        }
    }

    #[test]
    fn a_blocking_caller_finishes_its_work_however_many_polls_that_takes() {
        let mut deadlines = LoadDeadlines::new(Options::default(), &Clock::manual());
        let slow = async || {
            yield_now().await;
            Ok(2)
        };
        assert_eq!(deadlines.run_here("it", ready(Ok(1))).unwrap(), 1);
        assert_eq!(deadlines.run_here("it", slow()).unwrap(), 2);
        assert!(poll(pin!(after_miss(true, slow()))).is_ready());
        assert!(poll(pin!(after_miss(false, slow()))).is_pending());
    }
}
