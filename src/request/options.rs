//! The options that every request has, and the macro that gives a request its methods.

use std::time::Duration;

use crate::rt::{Cancel, Clock, Deadline};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) timeout: Option<Duration>,
    pub(crate) cancel: Option<Cancel>,
    /// Whether the caller has a thread of its own, on which I/O may run directly.
    pub(crate) blocking: bool,
}

impl Options {
    /// Starts the time that the request has.
    pub(crate) fn start(self, clock: &Clock) -> Deadline {
        Deadline::new(clock, self.timeout.unwrap_or(DEFAULT_TIMEOUT), self.cancel, self.blocking)
    }

    pub(crate) fn cancel_on(&mut self, signal: impl Future + Send + 'static) {
        let signal = async { drop(signal.await) };
        self.cancel = Some(match self.cancel.take() {
            None => Box::pin(signal),
            Some(earlier) => Box::pin(futures_lite::future::or(earlier, signal)),
        });
    }
}

/// Makes a struct a request: `request!(impl[generics] Type where [bounds] => 'future, Output)`.
///
/// The struct has a field `options: Options` and a method
/// `fn start(self) -> RequestFuture<'future, Output>`, which serves `.await` and `.wait()` alike.
macro_rules! request {
    (impl[$($generics:tt)*] $request:ty $(where [$($bounds:tt)*])? => $life:lifetime, $output:ty) => {
        impl<$($generics)*> $request $(where $($bounds)*)? {
            /// Sets how long to wait, I/O included: 30 s by default.
            ///
            /// Zero means do not queue, and leaves a second for whatever I/O the request needs.
            #[inline]
            pub fn timeout(mut self, timeout: impl Into<Option<std::time::Duration>>) -> Self {
                self.options.timeout = timeout.into().or(self.options.timeout);
                self
            }

            /// Stops waiting, with `cancelled`, when `signal` completes.
            ///
            /// The signal has no effect on a request that need not wait, or that has finished.
            pub fn cancel_on(mut self, signal: impl Future + Send + 'static) -> Self {
                self.options.cancel_on(signal);
                self
            }

            /// Blocks this thread until the request finishes. In async code, use `.await`.
            #[inline]
            pub fn wait(mut self) -> $crate::Result<$output> {
                self.options.blocking = true;
                self.start().block()
            }
        }

        impl<$($generics)*> IntoFuture for $request $(where $($bounds)*)? {
            type Output = $crate::Result<$output>;
            type IntoFuture = $crate::request::RequestFuture<$life, $output>;

            #[inline]
            fn into_future(self) -> Self::IntoFuture {
                self.start()
            }
        }

        impl<$($generics)*> $crate::request::Step for $request $(where $($bounds)*)? {
            fn options(&mut self) -> &mut $crate::request::Options {
                &mut self.options
            }
        }

        impl<$($generics)*> std::fmt::Debug for $request $(where $($bounds)*)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($request))
                    .field("timeout", &self.options.timeout)
                    .finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use request;
