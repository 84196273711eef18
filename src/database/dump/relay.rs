//! Keeps a caller's reader or writer off the thread that has the database's transaction.
//!
//! A pipe or a socket can block for ever, and nothing interrupts it. The transaction, and the locks that
//! it holds, must end with the request all the same.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::time::Duration;

use crate::database::source::Requester;
use crate::rt::spawn_blocking;

/// How often a call that is blocked asks whether its requester has gone.
const ASK_EVERY: Duration = Duration::from_millis(20);

/// Makes each call on another thread, and leaves it there if the requester goes. Put a buffer before it.
pub(super) struct Relay<T> {
    /// `None` once it has been left.
    stream: Option<T>,
    requester: Requester,
}

impl<T: Send + 'static> Relay<T> {
    pub(super) fn new(stream: T, requester: &Requester) -> Self {
        Self { stream: Some(stream), requester: requester.clone() }
    }

    /// Call this only if no call has failed.
    pub(super) fn into_inner(self) -> T {
        self.stream.expect("only a call that fails leaves the stream")
    }

    fn call<R: Send + 'static>(
        &mut self,
        call: impl FnOnce(&mut T) -> io::Result<R> + Send + 'static,
    ) -> io::Result<R> {
        let withdrawn = || io::Error::other("the request was withdrawn");
        let mut stream =
            self.stream.take_if(|_| !self.requester.has_gone()).ok_or_else(withdrawn)?;
        let (answer, answered) = mpsc::channel();
        spawn_blocking(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| call(&mut stream)));
            let _ = answer.send((stream, outcome));
        });
        while !self.requester.has_gone() {
            if let Ok((stream, outcome)) = answered.recv_timeout(ASK_EVERY) {
                let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
                self.stream = Some(stream);
                return outcome;
            }
        }
        Err(withdrawn())
    }
}

impl<T: Read + Send + 'static> Read for Relay<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut own = vec![0; buffer.len()];
        let (length, own) = self.call(move |reader| Ok((reader.read(&mut own)?, own)))?;
        buffer[..length].copy_from_slice(&own[..length]);
        Ok(length)
    }
}

impl<T: Write + Send + 'static> Write for Relay<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let own = bytes.to_vec();
        self.call(move |writer| writer.write(&own))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call(T::flush)
    }
}
