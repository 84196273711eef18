//! The shared process's end of one launch's connection.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use interprocess::local_socket::tokio::Stream;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf,
};
use tokio::sync::watch;

use super::sys;
use super::wire::{END_OF_INPUT, Hello, OPENING_BYTES, VERSION};

/// One launch, as the shared process sees it.
///
/// Reading it gives the launch's stdin, and what is written to it goes to the launch's stdout. It has
/// tokio's `AsyncRead` and `AsyncWrite`, so it is a transport for rmcp as it is. Drop it once its input
/// has ended and its calls are answered: the launch then exits.
///
/// # Examples
///
/// ```
/// fn project(client: &leasehold::share::Client) -> Option<std::path::PathBuf> {
///     Some(client.working_directory()?.join("Cargo.toml"))
/// }
/// ```
pub struct Client {
    stream: BufReader<Stream>,
    working_directory: Option<PathBuf>,
    has_input_ended: bool,
    /// Keeps the process from going idle.
    _presence: watch::Receiver<()>,
}

impl Client {
    pub(super) async fn greet(
        stream: Stream,
        secret: String,
        presence: watch::Receiver<()>,
    ) -> io::Result<Self> {
        sys::check_peer(&stream)?;
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        stream.write_all((secret + "\n").as_bytes()).await?;
        (&mut stream).take(OPENING_BYTES).read_until(b'\n', &mut line).await?;
        let hello: Hello = serde_json::from_slice(&line)?;
        if hello.version != VERSION {
            return Err(io::Error::other("the launch is of another version"));
        }
        let working_directory = hello.working_directory.map(PathBuf::from);
        Ok(Self { stream, working_directory, has_input_ended: false, _presence: presence })
    }

    /// The folder in which the host started this launch, unless that has been removed.
    pub fn working_directory(&self) -> Option<&Path> {
        self.working_directory.as_deref()
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_input_ended {
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
            // A launch that is killed with output unread has ended like any other.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            read => read?,
        }
        // Nothing follows the mark, so it can only be the last byte.
        if buffer.filled()[before..].last() == Some(&END_OF_INPUT) {
            buffer.set_filled(buffer.filled().len() - 1);
            self.has_input_ended = true;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("working_directory", &self.working_directory)
            .finish_non_exhaustive()
    }
}
