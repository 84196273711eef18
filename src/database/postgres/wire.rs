//! A socket that is driven by whichever thread is using it, and never waited on without a limit.
//!
//! Each has a runtime of its own with no thread, so a round trip costs no thread switch and an idle
//! connection costs no wake-up.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

use futures_lite::future::or;
use futures_lite::{Stream, stream};
use tokio::runtime::{self, Handle};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::THREAD;
use super::fault::{Fault, no_resources};
use crate::error::Result;

/// How long one exchange may take before the server is taken for gone. It is well past the longest
/// wait for a lock, and past the time after which the server ends an idle transaction.
const SILENCE: Duration = Duration::from_secs(15);

/// When a caller stops waiting, in real time whatever the clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit(Option<Instant>);

impl Limit {
    /// For a thread of ours, whose callers keep their own deadlines.
    pub(super) const NONE: Self = Self(None);

    pub(super) fn after(patience: Duration) -> Self {
        Self(Instant::now().checked_add(patience))
    }

    pub(super) fn instant(self) -> Option<Instant> {
        self.0
    }

    /// The end of an exchange that starts now, and what it means to get there.
    fn for_exchange(self) -> (Instant, Fault) {
        let silent_at = Instant::now() + SILENCE;
        match self.0 {
            Some(at) if at < silent_at => (at, Fault::OutOfTime),
            _ => (silent_at, Fault::Silent),
        }
    }
}

/// The socket and the runtime that it is registered with.
pub(super) struct Wire {
    socket: Socket,
    runtime: Runtime,
}

/// The sender's process on the server, and the payload.
pub(super) type Notification = (i32, String);

impl Wire {
    /// The outer error means that no attempt was made.
    pub(super) fn open(
        config: &Config,
        tls: MakeRustlsConnect,
        limit: Limit,
    ) -> Result<Result<(Client, Self), Fault>> {
        let runtime = Runtime::new()?;
        let (until, late) = limit.for_exchange();
        let Some(connected) = runtime.block_on(until, config.connect(tls))? else {
            return Ok(Err(late));
        };
        Ok(connected.map_err(Fault::Client).map(|(client, mut connection)| {
            let messages = Box::pin(stream::poll_fn(move |cx| connection.poll_message(cx)));
            let socket = Socket { messages: Some(messages), heard: Vec::new() };
            (client, Self { socket, runtime })
        }))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.socket.messages.is_none()
    }

    /// Waits for a notification, for the socket to close, for `prompt` or until `until`.
    pub(super) fn listen(&mut self, until: Instant, prompt: impl Future<Output = ()> + Send) {
        let Self { socket, runtime } = self;
        let news = poll_fn(|cx| {
            let is_open = socket.drive(cx).is_ok() && socket.messages.is_some();
            if is_open && socket.heard.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        });
        if runtime.block_on(until, or(news, prompt)).is_err() {
            socket.messages = None;
        }
    }

    /// The notifications that have arrived since the last call.
    pub(super) fn heard(&mut self) -> Vec<Notification> {
        mem::take(&mut self.socket.heard)
    }

    /// Moves bytes until `request` has its answer. The outer error means that it was not started.
    pub(super) fn exchange<T: Send>(
        &mut self,
        limit: Limit,
        request: impl Future<Output = T> + Send,
    ) -> Result<Result<T, Fault>> {
        let (until, late) = limit.for_exchange();
        let Self { socket, runtime } = self;
        let mut request = pin!(request);
        let answer = poll_fn(|cx| {
            let broken = socket.drive(cx).err();
            match (request.as_mut().poll(cx), broken) {
                // The request would only say that the connection is closed, and this says why.
                (Poll::Pending, Some(error)) => Poll::Ready(Err(Fault::Client(error))),
                (answer, _) => answer.map(Ok),
            }
        });
        Ok(runtime.block_on(until, answer)?.unwrap_or(Err(late)))
    }
}

type Messages = dyn Stream<Item = Result<AsyncMessage, tokio_postgres::Error>> + Send;

struct Socket {
    /// Dropped once it has ended, which fails the requests that are still unanswered.
    messages: Option<Pin<Box<Messages>>>,
    heard: Vec<Notification>,
}

impl Socket {
    /// Sends what is queued, and hands out what has arrived.
    fn drive(&mut self, cx: &mut Context<'_>) -> Result<(), tokio_postgres::Error> {
        while let Some(messages) = &mut self.messages
            && let Poll::Ready(message) = messages.as_mut().poll_next(cx)
        {
            match message {
                Some(Ok(AsyncMessage::Notification(note))) => {
                    self.heard.push((note.process_id(), note.payload().to_owned()));
                }
                Some(Ok(_)) => {}
                ended => {
                    self.messages = None;
                    return ended.transpose().map(drop);
                }
            }
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Says goodbye if that needs no waiting, which spares the server's log a complaint.
        let _ = self.drive(&mut Context::from_waker(Waker::noop()));
    }
}

/// A runtime that can be used and dropped inside somebody else's, where tokio's own panics.
struct Runtime(Option<runtime::Runtime>);

impl Runtime {
    fn new() -> Result<Self> {
        // Its only threads are those that look up a host's name.
        let built = runtime::Builder::new_current_thread().enable_all().thread_name(THREAD).build();
        built.map(|runtime| Self(Some(runtime))).map_err(no_resources)
    }

    /// Gives `None` if `until` comes first.
    fn block_on<T: Send>(
        &self,
        until: Instant,
        future: impl Future<Output = T> + Send,
    ) -> Result<Option<T>> {
        let runtime = self.0.as_ref().expect("it is only taken to be dropped");
        let run =
            || runtime.block_on(async { tokio::time::timeout_at(until.into(), future).await.ok() });
        if Handle::try_current().is_err() {
            return Ok(run());
        }
        thread::scope(|scope| {
            let helper = thread::Builder::new().name(THREAD.into()).spawn_scoped(scope, run);
            Ok(helper.map_err(no_resources)?.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
