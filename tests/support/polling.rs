//! Polls a request by hand, so that a test decides what happens between two polls.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use super::PATIENCE;

/// A future with a waker that remembers being woken.
pub struct Task<F> {
    future: Pin<Box<F>>,
    woken: Arc<Woken>,
}

#[derive(Default)]
struct Woken(Mutex<bool>, Condvar);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }
}

impl<F: Future> Task<F> {
    pub fn new(request: impl IntoFuture<IntoFuture = F>) -> Self {
        Self { future: Box::pin(request.into_future()), woken: Arc::default() }
    }

    /// Starts a request that must have to wait.
    #[track_caller]
    pub fn pending(request: impl IntoFuture<IntoFuture = F>) -> Self {
        let mut task = Self::new(request);
        assert!(task.poll().is_pending(), "the request should have had to wait");
        task
    }

    pub fn poll(&mut self) -> Poll<F::Output> {
        *self.woken.0.lock().unwrap() = false;
        self.poll_with(&Waker::from(Arc::clone(&self.woken)))
    }

    pub fn poll_with(&mut self, waker: &Waker) -> Poll<F::Output> {
        self.future.as_mut().poll(&mut Context::from_waker(waker))
    }

    /// Whether it has been woken since it was last polled.
    pub fn is_woken(&self) -> bool {
        *self.woken.0.lock().unwrap()
    }

    #[track_caller]
    pub fn wait_until_woken(&self) {
        let woken = self.woken.0.lock().unwrap();
        let woken = *self.woken.1.wait_timeout_while(woken, PATIENCE, |woken| !*woken).unwrap().0;
        assert!(woken, "the task was never woken");
    }

    /// Finishes a task whose last poll was pending. It is polled only when woken, so a lost
    /// wake-up fails the test.
    #[track_caller]
    pub fn finish(mut self) -> F::Output {
        loop {
            self.wait_until_woken();
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }
}

/// A waker that runs `callback` on the thread that wakes it.
pub fn waker_calling(callback: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Callback<F>(F);

    impl<F: Fn()> Wake for Callback<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Waker::from(Arc::new(Callback(callback)))
}
