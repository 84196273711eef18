//! The end of all the waits of one request: its timeout, or its caller's cancellation signal.
//!
//! A request makes one [`Deadline`] as it starts, and races every wait against it. A loop that never
//! waits checks a [`TimeLimit`] instead.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use super::clock::Clock;
use super::time::Time;
use super::timer::Timer;
use crate::error::{Code, Error};
use crate::report::Readable;

/// The time for I/O that a request has when its timeout is zero. Such a request does not queue,
/// but it still has to ask the database whether it would have to.
const IO_WITHOUT_TIMEOUT: Duration = Duration::from_secs(1);

/// The caller's signal.
pub(crate) type Cancel = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Bounds all the waits of one request.
pub(crate) struct Deadline {
    clock: Clock,
    timeout: Duration,
    at: Time,
    cancel: Option<Cancel>,
    cancelled: bool,
    blocking: bool,
}

/// Why a wait ended without what it waited for.
#[derive(Debug)]
pub(crate) enum Interrupt {
    TimedOut(Duration),
    Cancelled,
    /// The timer could not be started, so there would have been no deadline.
    NoTimer(Error),
}

impl Interrupt {
    /// The error for a request that was waiting for `what`, such as "the database".
    pub(crate) fn waiting_for(self, what: impl std::fmt::Display) -> Error {
        match self {
            Self::TimedOut(timeout) => {
                event!(DEBUG, timeout_ms = crate::report::millis(timeout), %what, "timed out");
                let message = format!("gave up after {} of waiting for {what}", Readable(timeout));
                Error::new(Code::TimedOut, message)
            }
            Self::Cancelled => {
                Error::new(Code::Cancelled, format!("cancelled while waiting for {what}"))
            }
            Self::NoTimer(error) => error,
        }
    }
}

impl Deadline {
    pub(crate) fn new(
        clock: &Clock,
        timeout: Duration,
        cancel: Option<Cancel>,
        blocking: bool,
    ) -> Self {
        let at = clock.after(timeout);
        Self { clock: clock.clone(), timeout, at, cancel, cancelled: false, blocking }
    }

    /// Whether I/O may run directly on the caller's thread: it has one, and no signal to watch.
    pub(crate) fn is_blocking(&self) -> bool {
        self.blocking && self.cancel.is_none()
    }

    /// The same deadline for a task, which leaves the signal to its caller.
    pub(crate) fn for_task(&self) -> Self {
        let (clock, blocking) = (self.clock.clone(), self.is_blocking());
        Self { clock, cancel: None, cancelled: false, blocking, ..*self }
    }

    pub(crate) fn with_signal(self, cancel: Option<Cancel>) -> Self {
        Self { cancel, ..self }
    }

    /// A deadline for a step that is not to queue, whose I/O ends no later than this one's.
    pub(crate) fn without_queueing(&self) -> Self {
        let at = self.clock.now().min(self.io_at().rewound(IO_WITHOUT_TIMEOUT));
        Self { timeout: Duration::ZERO, at, ..self.for_task() }
    }

    /// Whether a wait has seen the caller's signal.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(crate) fn at(&self) -> Time {
        self.at
    }

    /// The time left for waiting on others. At zero, do not queue.
    pub(crate) fn remaining(&self) -> Duration {
        self.at.since(self.clock.now())
    }

    /// The time left for I/O.
    pub(crate) fn remaining_for_io(&self) -> Duration {
        self.io_at().since(self.clock.now())
    }

    /// The time by which the request's own work and I/O have to end.
    pub(crate) fn time_limit(&self) -> TimeLimit {
        TimeLimit { clock: self.clock.clone(), timeout: self.timeout, at: self.io_at() }
    }

    /// Waits for `event` until the deadline or the signal. An event that is ready wins.
    pub(crate) async fn race<F: Future>(&mut self, event: F) -> Result<F::Output, Interrupt> {
        self.race_until(self.at, event).await
    }

    /// Like [`race`](Self::race), for I/O that the request needs even with a timeout of zero.
    pub(crate) async fn race_io<F: Future>(&mut self, event: F) -> Result<F::Output, Interrupt> {
        self.race_until(self.io_at(), event).await
    }

    /// After an interrupt, waits for `event` for `grace` more, whatever the signal says.
    pub(super) async fn linger<F: Future>(
        &mut self,
        grace: Duration,
        event: F,
    ) -> Option<F::Output> {
        let until = self.io_at().min(self.clock.now()) + grace;
        let mut patient = Self::new(&self.clock, grace, None, self.blocking);
        patient.race_until(until, event).await.ok()
    }

    /// Fails if time is up or the signal has fired. For a loop that might otherwise never wait.
    pub(crate) async fn check(&mut self) -> Result<(), Interrupt> {
        let at = self.io_at();
        poll_fn(|cx| Poll::Ready(self.interrupt(at, cx).map_or(Ok(()), Err))).await
    }

    fn io_at(&self) -> Time {
        if self.timeout.is_zero() { self.at + IO_WITHOUT_TIMEOUT } else { self.at }
    }

    async fn race_until<F: Future>(&mut self, at: Time, event: F) -> Result<F::Output, Interrupt> {
        let mut event = pin!(event);
        let mut timer: Option<Timer> = None;
        poll_fn(|cx| {
            if let Poll::Ready(output) = event.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            if let Some(interrupt) = self.interrupt(at, cx) {
                return Poll::Ready(Err(interrupt));
            }
            timer.take_if(|timer| !timer.will_wake(cx.waker()));
            let timer = timer.get_or_insert_with(|| self.clock.timer_waking(cx.waker().clone()));
            timer.schedule(at).map_err(Interrupt::NoTimer)?;
            Poll::Pending
        })
        .await
    }

    fn interrupt(&mut self, at: Time, cx: &mut Context<'_>) -> Option<Interrupt> {
        if self.poll_cancelled(cx) {
            return Some(Interrupt::Cancelled);
        }
        self.clock.has_reached(at).then_some(Interrupt::TimedOut(self.timeout))
    }

    fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> bool {
        if self.cancel.take_if(|signal| signal.as_mut().poll(cx).is_ready()).is_some() {
            self.cancelled = true;
        }
        self.cancelled
    }
}

/// A deadline's time without its signal, for a loop that does not wait, on any thread.
#[derive(Clone, Debug)]
pub(crate) struct TimeLimit {
    clock: Clock,
    timeout: Duration,
    at: Time,
}

impl TimeLimit {
    /// Whether the time is up, for tidying that may stop halfway without an error.
    pub(crate) fn has_passed(&self) -> bool {
        self.clock.has_reached(self.at)
    }

    /// The time left, for a library that keeps a deadline by itself.
    pub(crate) fn remaining(&self) -> Duration {
        self.at.since(self.clock.now())
    }

    /// Fails with `timed_out` once the time is up, naming `what` the caller was waiting for. It is
    /// cheap enough to call for each item of a loop.
    #[inline]
    pub(crate) fn check(&self, what: &str) -> Result<(), Error> {
        if self.clock.has_reached(self.at) {
            return Err(Interrupt::TimedOut(self.timeout).waiting_for(what));
        }
        Ok(())
    }

    /// Gives `items` until the time is up, and then errors. The first thousand always come, so a
    /// request that has little to do finishes it even at its deadline.
    pub(crate) fn bound<T>(
        &self,
        what: &'static str,
        items: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        items
            .into_iter()
            .enumerate()
            .map(move |(done, item)| self.check_after(done, what).map(|()| item))
    }

    /// The check that [`bound`](Self::bound) makes when `done` items have come.
    #[inline]
    pub(crate) fn check_after(&self, done: usize, what: &str) -> Result<(), Error> {
        if done < 1000 { Ok(()) } else { self.check(what) }
    }
}

/// Waits for `span` by the system's clock, as between two tries at something that cannot be awaited.
pub(crate) async fn sleep(span: Duration) -> Result<(), Error> {
    match Deadline::new(&Clock::system(), span, None, false).race(pending::<()>()).await {
        Err(Interrupt::NoTimer(error)) => Err(error),
        _ => Ok(()),
    }
}
