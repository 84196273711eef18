//! Wake-ups that are put off until every lock is released.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

/// Wakers to be woken when this is dropped.
///
/// A waker is user code and may call back into the crate. Declare a `Wakes` before the guard that
/// it is filled under, and the guard is dropped first on every path out.
#[derive(Debug, Default)]
pub(crate) struct Wakes {
    /// Most hold one waker or none, and those allocate nothing.
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakes {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl Extend<Waker> for Wakes {
    fn extend<I: IntoIterator<Item = Waker>>(&mut self, wakers: I) {
        let mut wakers = wakers.into_iter();
        self.first = self.first.take().or_else(|| wakers.next());
        self.rest.extend(wakers);
    }
}

impl Drop for Wakes {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = self.first.take() {
            wake(first);
            self.rest.drain(..).for_each(wake);
        }
    }
}

fn wake(waker: Waker) {
    // One task's broken waker must not strand the others, or end a thread that all share. The panic
    // hook has reported it.
    let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
}
