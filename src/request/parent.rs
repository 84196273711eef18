//! A request that is made of other requests, as those of the layers on the store and the locks are.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;

use super::options::Options;
use crate::error::Result;
use crate::rt::sync::os::Mutex;
use crate::rt::{Cancel, Clock, Deadline, Interrupt};

/// Passes one deadline and one cancellation signal on to each of a request's steps.
pub(crate) struct Parent {
    /// Has no signal, and is only ever copied. The lock lets steps on several threads share it.
    deadline: Mutex<Deadline>,
    cancel: Option<Shared<Cancel>>,
}

/// A request, as a step of another.
pub(crate) trait Step: IntoFuture + Sized {
    fn options(&mut self) -> &mut Options;

    /// Starts it, to end when `parent` does or at its own timeout if that is sooner.
    fn within(mut self, parent: &Parent) -> Self::IntoFuture {
        let deadline = parent.deadline.lock().for_task();
        // A timeout of zero would leave another second for I/O.
        let left = deadline.remaining_for_io().max(Duration::from_nanos(1));
        let timeout = Some(self.options().timeout.map_or(left, |own| own.min(left)));
        *self.options() =
            Options { timeout, cancel: parent.signal(), blocking: deadline.is_blocking() };
        self.into_future()
    }
}

impl Parent {
    pub(crate) fn start(mut options: Options, clock: &Clock) -> Self {
        let cancel = options.cancel.take().map(FutureExt::shared);
        Self { deadline: Mutex::new(options.start(clock)), cancel }
    }

    /// A parent whose signal, if it has one, is watched elsewhere.
    pub(crate) fn of(deadline: &Deadline) -> Self {
        Self { deadline: Mutex::new(deadline.for_task()), cancel: None }
    }

    fn signal(&self) -> Option<Cancel> {
        self.cancel.clone().map(|signal| Box::pin(signal) as Cancel)
    }

    /// The deadline with its signal, for a wait that is not a request.
    pub(crate) fn deadline(&self) -> Deadline {
        let deadline = self.deadline.lock().for_task();
        deadline.with_signal(self.signal())
    }

    /// Makes a step that is not to queue.
    pub(crate) async fn at_once<T>(&self, mut step: impl Step<Output = Result<T>>) -> Result<T> {
        step.options().timeout = Some(Duration::ZERO);
        // Such a step has a second for its I/O, which may be more than is left.
        let (step, mut deadline) = (step.within(self), self.deadline());
        deadline.race_io(step).await.map_err(|why| why.waiting_for("the database"))?
    }

    /// Waits for `span` by the request's own clock, unless the request ends first.
    pub(crate) async fn sleep(&self, span: Duration, what: &str) -> Result<()> {
        let mut deadline = self.deadline();
        let mut pause = Deadline::new(deadline.clock(), span, None, false);
        match deadline.race(pause.race(std::future::pending::<()>())).await {
            Ok(Ok(()) | Err(Interrupt::TimedOut(_))) => Ok(()),
            Ok(Err(why)) | Err(why) => Err(why.waiting_for(what)),
        }
    }

    /// Fails if the time is up or the signal has fired, naming `what` the caller is waiting for.
    pub(crate) async fn check(&self, what: &str) -> Result<()> {
        self.deadline().check().await.map_err(|why| why.waiting_for(what))
    }

    /// Like [`check`](Self::check) before a wait for others, which a timeout of zero has no time for.
    pub(crate) async fn check_may_wait(&self, what: &str) -> Result<()> {
        let mut deadline = self.deadline();
        match deadline.remaining().is_zero() {
            true => deadline.race(std::future::pending()).await,
            false => deadline.check().await,
        }
        .map_err(|why| why.waiting_for(what))
    }
}
