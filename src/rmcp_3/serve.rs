//! Serves one client on a stream of lines.
//!
//! Input passes through [`forward`] on its way to rmcp, which would neither stop the calls that wait
//! when the input ends, nor answer a call whose JSON is more than serde_json can hold.

use std::io;
use std::time::Duration;

use rmcp::model::{CallToolResult, RequestId, ServerJsonRpcMessage, ServerResult};
use rmcp::service::{RxJsonRpcMessage, ServerInitializeError};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, Service, ServiceExt};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::tools::bad_arguments;
use crate::bounds::MESSAGE_BYTES;
use crate::error::{Code, Error, Result};

/// The longest message that [`serve_stdio`] takes: 128 MiB.
///
/// It leaves room for the largest file or record, so that this crate is the one to refuse a larger,
/// with a report. Give an HTTP transport the same limit.
pub const MAX_MESSAGE_BYTES: usize = MESSAGE_BYTES.max;

/// How long calls may go on waiting after the input ends. Hosts kill a server that lingers.
const GRACE: Duration = Duration::from_secs(1);

/// Serves MCP on stdin and stdout, until stdin has closed and every call is answered.
///
/// It differs from rmcp's own `serve` in these ways:
///
/// - A second after stdin closes, the tokens of the calls that are still running fire. So a call
///   that waits with `cancel_on` leaves its queue, and the server can close its database before the
///   host kills it.
/// - A tool call that nests too deeply, or holds half a surrogate pair or a number such as `1e999`,
///   gets an `invalid_input` report under its own id. Any other such request gets "invalid params".
/// - A message may have [`MAX_MESSAGE_BYTES`].
/// - It is no error for stdin to close before the first request.
///
/// # Errors
///
/// `other` if the handshake fails, or stdin cannot be read.
///
/// # Panics
///
/// Outside a tokio runtime, which rmcp needs too.
pub async fn serve_stdio(server: impl Service<RoleServer>) -> Result<()> {
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    serve(server, stdin, stdout).await
}

/// Serves one client of a [shared process](crate::share), as [`serve_stdio`] serves stdin and stdout.
///
/// # Errors
///
/// `other` if the handshake fails, or the connection cannot be read.
#[cfg(feature = "share")]
pub async fn serve_client(
    server: impl Service<RoleServer>,
    client: crate::share::Client,
) -> Result<()> {
    let (input, output) = tokio::io::split(client);
    serve(server, input, output).await
}

async fn serve(
    server: impl Service<RoleServer>,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<()> {
    let (to_rmcp, forwarded) = tokio::io::duplex(64 << 10);
    let (refuse, refusals) = mpsc::channel(1);
    let inner = AsyncRwTransport::new(forwarded, output).with_max_line_length(MAX_MESSAGE_BYTES);
    let transport = Refusing { inner, refusals, sending: JoinSet::new() };

    let calls = CancellationToken::new();
    let served = async {
        match server.serve_with_ct(transport, calls.clone()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(Error::other),
            Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => {
                Ok(())
            }
            Err(error) => Err(Error::other(error)),
        }
    };
    let mut read = Ok(());
    let cancel_after_input = async {
        read = forward(input, to_rmcp, refuse).await;
        tokio::time::sleep(GRACE).await;
        calls.cancel();
        std::future::pending().await
    };
    futures_lite::future::or(served, cancel_after_input).await?;
    read.map_err(|error| Error::caused(Code::Other, "cannot read the client's messages", error))
}

async fn forward(
    input: impl AsyncRead + Unpin,
    mut rmcp: DuplexStream,
    refuse: mpsc::Sender<ServerJsonRpcMessage>,
) -> io::Result<()> {
    let mut input = BufReader::new(input);
    loop {
        // A line that is too long goes on in pieces, and rmcp refuses it.
        let mut line = Vec::new();
        if (&mut input).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let is_taken = match refusal(&line) {
            Some(refusal) => refuse.send(refusal).await.is_ok(),
            None => rmcp.write_all(&line).await.is_ok(),
        };
        if !is_taken {
            return Ok(());
        }
    }
}

/// The answer to `line`, if it is a request that cannot be held in a [`Value`].
fn refusal(line: &[u8]) -> Option<ServerJsonRpcMessage> {
    /// Skipping the other fields has none of the limits of a `Value`.
    #[derive(Deserialize)]
    struct Request {
        id: RequestId,
        method: String,
    }

    let why = serde_json::from_slice::<Value>(line).err()?;
    let call = serde_json::from_slice::<Request>(line).ok()?;
    if call.method != "tools/call" {
        let error = ErrorData::invalid_params(why.to_string(), None);
        return Some(ServerJsonRpcMessage::error(error, Some(call.id)));
    }
    let result = ServerResult::CallToolResult(CallToolResult::from(bad_arguments(why)));
    Some(ServerJsonRpcMessage::response(result, call.id))
}

/// A transport that also sends the answers which [`forward`] gives in the server's place.
struct Refusing<T> {
    inner: T,
    refusals: mpsc::Receiver<ServerJsonRpcMessage>,
    /// rmcp may drop a `receive` at any point, so a refusal is sent by a task.
    sending: JoinSet<()>,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Refusing<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        loop {
            self.sending.join_next().await;
            let refusal = tokio::select! {
                biased;
                Some(refusal) = self.refusals.recv() => refusal,
                message = self.inner.receive() => match message {
                    Some(message) => return Some(message),
                    // The last line may have been refused since the channel was polled.
                    None => self.refusals.try_recv().ok()?,
                },
            };
            let sent = self.inner.send(refusal);
            self.sending.spawn(async { drop(sent.await) });
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
