//! A closure that a test lets finish when it chooses.

use futures::channel::oneshot::{self, Sender};
use futures::future::{BoxFuture, FutureExt};
use leasehold::Result;

/// Decides what a parked closure returns. Dropping it makes the closure panic.
pub struct Gate<T>(Sender<Result<T>>);

impl<T> Gate<T> {
    pub fn open(self, result: Result<T>) {
        assert!(self.0.send(result).is_ok(), "the closure has been dropped");
    }
}

/// An async closure, such as a loader, that waits for its gate.
pub fn parked<T: Send + 'static>()
-> (Gate<T>, impl FnOnce() -> BoxFuture<'static, Result<T>> + Send) {
    let (gate, result) = oneshot::channel();
    (Gate(gate), || result.map(|result| result.expect("the gate was dropped")).boxed())
}

/// An async closure that must not be called.
pub async fn never<T>() -> Result<T> {
    panic!("this closure should not have run")
}
