//! Fan-out: one call for each input, each under a permit.

use std::fmt;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::{self, Scope};
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::{or, yield_now};
use futures_util::stream::FuturesUnordered;

use super::limiter::{Limiter, Permit, owner_name};
use crate::error::{Code, Error, Result};
use crate::request::Options;
use crate::rt::sync::{Wakes, block_on};
use crate::rt::wait_queue::OwnerName;
use crate::rt::{Clock, Deadline, Effect, reply};

/// Calls that finish without waiting would otherwise keep the executor's thread to themselves.
const INPUTS_BETWEEN_YIELDS: usize = 128;

impl Limiter {
    /// Runs `call` on each input, as many at once as `owner` can get permits for.
    ///
    /// There is one result for each input, in input order, and a failure stops no other call.
    /// Inputs are taken from the iterator as they are needed, and at most one is in the queue. An
    /// input is not queued while this map's own calls hold all that `owner` may, and its timeout
    /// starts when it is queued. So a long list neither fills the queue nor times out behind itself.
    ///
    /// The calls run inside the map's future: they may borrow, and are concurrent but not parallel.
    /// For work that blocks or computes, use [`map_blocking`](Self::map_blocking).
    ///
    /// # Errors
    ///
    /// A result is the call's own, or an error of [`acquire`](Self::acquire) if it never ran.
    ///
    /// # Panics
    ///
    /// If a call does. The others are dropped.
    pub fn map<'a, I, T, Fut>(
        &self,
        owner: impl AsRef<str>,
        inputs: impl IntoIterator<Item = I, IntoIter: Send + 'a>,
        mut call: impl FnMut(I) -> Fut + Send + 'a,
    ) -> Map<'a, T>
    where
        I: Send + 'a,
        T: Send + 'a,
        Fut: Future<Output = Result<T>> + Send + 'a,
    {
        let inputs = inputs.into_iter();
        let start = move |input, permit: Permit| {
            let call = call(input);
            async move {
                let _permit = permit;
                call.await
            }
        };
        let body =
            Box::new(|settings: MapSettings| MapFuture(Box::pin(settings.run(inputs, start))));
        Map { settings: MapSettings::new(self, owner.as_ref()), body }
    }

    /// Like [`map`](Self::map), but each call runs on a thread of its own, named `leasehold-map`.
    ///
    /// The calls may borrow: all have ended when [`wait`](MapBlocking::wait) returns.
    ///
    /// # Errors
    ///
    /// As for `map`. An input whose thread could not be started has the code `other`.
    ///
    /// # Panics
    ///
    /// If a call does, once the other running calls have ended.
    pub fn map_blocking<'a, I, T>(
        &self,
        owner: impl AsRef<str>,
        inputs: impl IntoIterator<Item = I, IntoIter: 'a>,
        call: impl Fn(I) -> Result<T> + Sync + 'a,
    ) -> MapBlocking<'a, T>
    where
        I: Send + 'a,
        T: Send + 'a,
    {
        let inputs = inputs.into_iter();
        let body = Box::new(move |settings: MapSettings| {
            let (call, clock) = (&call, settings.limiter.semaphore.clock.clone());
            thread::scope(|scope| {
                let start = |input, permit| on_thread(scope, &clock, permit, move || call(input));
                block_on(settings.run(inputs, start))
            })
        });
        MapBlocking { settings: MapSettings::new(self, owner.as_ref()), body }
    }
}

/// Starts `call` on a new thread, which keeps the permit for as long as the call runs.
fn on_thread<'scope, 'env, T: Send + 'scope, F: FnOnce() -> Result<T> + Send + 'scope>(
    scope: &'scope Scope<'scope, 'env>,
    clock: &Clock,
    permit: Permit,
    call: F,
) -> impl Future<Output = Result<T>> + use<T, F> {
    let (slot, reply) = reply();
    let thread = thread::Builder::new().name("leasehold-map".into());
    let started = thread.spawn_scoped(scope, move || {
        let outcome = catch_unwind(AssertUnwindSafe(call));
        drop(permit);
        slot.finish(Ok(outcome), &mut Wakes::default());
    });
    let started = started.map(drop);
    let mut endless = endless(Options::default(), clock);
    async move {
        started.map_err(|cause| Error::caused(Code::Other, "cannot start a thread", cause))?;
        let outcome = reply.outcome(&mut endless, Effect::None, "a call").await?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// A deadline that only the caller's signal ends.
fn endless(options: Options, clock: &Clock) -> Deadline {
    Options { timeout: Some(Duration::MAX), ..options }.start(clock)
}

/// Everything about a map except its inputs and its call.
struct MapSettings {
    limiter: Limiter,
    name: Result<OwnerName>,
    options: Options,
}

impl MapSettings {
    fn new(limiter: &Limiter, owner: &str) -> Self {
        Self { limiter: limiter.clone(), name: owner_name(owner), options: Options::default() }
    }

    async fn run<I, T, Fut: Future<Output = Result<T>>>(
        self,
        mut inputs: impl Iterator<Item = I>,
        mut start: impl FnMut(I, Permit) -> Fut,
    ) -> Vec<Result<T>> {
        let Self { limiter, name, options } = self;
        let timeout = options.timeout;
        let mut signal = endless(options, &limiter.semaphore.clock);
        let most_running = limiter.semaphore.caps.most_per_owner().max(1);
        let mut running = FuturesUnordered::new();
        let mut results = Vec::new();

        for index in 0.. {
            if running.len() == most_running {
                results.extend(running.next().await);
            }
            if (index + 1) % INPUTS_BETWEEN_YIELDS == 0 {
                yield_now().await;
            }
            let Some(input) = inputs.next() else { break };
            let permit = async {
                signal.check().await?;
                let name = name.as_ref().cloned().map_err(Error::duplicate);
                signal.race(limiter.acquire_as(name).timeout(timeout).into_future()).await
            };
            let meanwhile = async {
                while let Some(finished) = running.next().await {
                    results.push(finished);
                }
                pending().await
            };
            // The running calls are polled first, so that one which can finish frees its permit.
            let permit = or(meanwhile, permit).await;
            match permit.unwrap_or_else(|end| Err(end.waiting_for("a permit"))) {
                Ok(permit) => {
                    let call = start(input, permit);
                    running.push(async move { (index, call.await) });
                }
                Err(error) => results.push((index, Err(error))),
            }
        }
        while let Some(finished) = running.next().await {
            results.push(finished);
        }
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

/// The request that [`Limiter::map`] returns. It gives a `Vec` with a `Result` for each input.
///
/// # Cancel safety
///
/// Dropping its future drops the running calls and the results so far, and gives every permit back.
/// To keep the results, use [`cancel_on`](Self::cancel_on).
///
/// # Examples
///
/// ```
/// use leasehold::{Error, Limiter};
///
/// let limiter = Limiter::new(4);
/// let parse = async |text: &str| text.parse::<u8>().map_err(Error::other);
/// # futures::executor::block_on(async {
/// let results = limiter.map("ada", ["1", "two", "3"], parse).await;
/// assert!(matches!(results[..], [Ok(1), Err(_), Ok(3)]));
/// # });
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Map<'a, T> {
    settings: MapSettings,
    body: Box<dyn FnOnce(MapSettings) -> MapFuture<'a, T> + Send + 'a>,
}

impl<T> Map<'_, T> {
    /// Runs the calls on this thread, which blocks until all have ended.
    pub fn wait(self) -> Vec<Result<T>> {
        block_on(self.into_future())
    }
}

impl<'a, T> IntoFuture for Map<'a, T> {
    type Output = Vec<Result<T>>;
    type IntoFuture = MapFuture<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        (self.body)(self.settings)
    }
}

/// The request that [`Limiter::map_blocking`] returns.
///
/// # Cancel safety
///
/// It has no future to drop. To end it early, use [`cancel_on`](Self::cancel_on).
///
/// # Examples
///
/// ```
/// let limiter = leasehold::Limiter::new(4);
/// let words = ["a".to_owned(), "bc".to_owned()];
/// let lengths = limiter.map_blocking("ada", &words, |word| Ok(word.len())).wait();
/// assert!(matches!(lengths[..], [Ok(1), Ok(2)]));
/// ```
#[must_use = "a request does nothing until `.wait()`"]
pub struct MapBlocking<'a, T> {
    settings: MapSettings,
    body: Box<dyn FnOnce(MapSettings) -> Vec<Result<T>> + 'a>,
}

impl<T> MapBlocking<'_, T> {
    /// Blocks this thread until every call has ended.
    pub fn wait(self) -> Vec<Result<T>> {
        (self.body)(self.settings)
    }
}

/// The options of a request, which for a map apply input by input.
macro_rules! map_options {
    ($($request:ident),+) => {$(
        impl<T> $request<'_, T> {
            /// Sets how long each input may wait in the queue: 30 s by default. Zero means do not
            /// queue. It does not bound the calls themselves.
            pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
                self.settings.options.timeout = timeout.into().or(self.settings.options.timeout);
                self
            }

            /// Starts no more calls once `signal` completes. Those that are running go on to their
            /// end, and every other input's result is `cancelled`.
            pub fn cancel_on(mut self, signal: impl Future + Send + 'static) -> Self {
                self.settings.options.cancel_on(signal);
                self
            }
        }

        impl<T> fmt::Debug for $request<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($request)).finish_non_exhaustive()
            }
        }
    )+};
}

map_options!(Map, MapBlocking);

/// The future of a [`Map`]. It is `Send` and `Unpin`.
///
/// # Examples
///
/// ```
/// let limiter = leasehold::Limiter::new(4);
/// let future = limiter.map("ada", 1..=2, async |n| Ok(n * 10)).into_future();
/// assert!(matches!(futures::executor::block_on(future)[..], [Ok(10), Ok(20)]));
/// ```
#[must_use = "futures do nothing unless polled"]
pub struct MapFuture<'a, T>(Pin<Box<dyn Future<Output = Vec<Result<T>>> + Send + 'a>>);

impl<T> Future for MapFuture<'_, T> {
    type Output = Vec<Result<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for MapFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapFuture").finish_non_exhaustive()
    }
}
