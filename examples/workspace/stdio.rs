//! MCP on stdin and stdout.
//!
//! Input passes through here on its way to rmcp, which would neither stop the calls that wait when
//! stdin closes, nor answer a call whose JSON is more than serde_json can hold.

use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::sync::CancellationToken;

use crate::arguments::UNREADABLE;
use crate::serve::MESSAGE_BYTES;
use crate::tools::Workspace;

/// How long calls may go on waiting after stdin closes. Hosts kill a server that lingers.
const GRACE: Duration = Duration::from_secs(1);

/// Serves until stdin has closed and every call is answered.
pub async fn serve(workspace: Workspace, stop: CancellationToken) -> anyhow::Result<()> {
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    let (input, forwarded) = tokio::io::duplex(64 << 10);
    let transport = AsyncRwTransport::new(forwarded, stdout).with_max_line_length(MESSAGE_BYTES);

    let calls = stop.child_token();
    tokio::spawn(async move {
        if let Err(error) = forward(stdin, input).await {
            crate::log(format_args!("cannot read stdin: {error}"));
        }
        tokio::time::sleep(GRACE).await;
        stop.cancel();
    });

    match workspace.serve_with_ct(transport, calls).await {
        Ok(service) => drop(service.waiting().await?),
        // Stdin closed before its first request, as when only HTTP was used.
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

async fn forward(stdin: impl AsyncRead + Unpin, mut rmcp: DuplexStream) -> std::io::Result<()> {
    let mut stdin = BufReader::new(stdin);
    loop {
        // A line that is too long goes on in pieces, and rmcp refuses it.
        let mut line = Vec::new();
        if (&mut stdin).take(MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        rmcp.write_all(&mark_unreadable(&line).unwrap_or(line)).await?;
    }
}

/// If a call's arguments nest too deeply, or hold half a surrogate pair or a number such as 1e999,
/// gives the same call with the reason in their place.
fn mark_unreadable(line: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Call<'a> {
        #[serde(borrow)]
        params: Params<'a>,
    }
    #[derive(Deserialize)]
    struct Params<'a> {
        #[serde(borrow)]
        arguments: &'a RawValue,
    }

    let why = serde_json::from_slice::<Value>(line).err()?;
    let line = str::from_utf8(line).ok()?;
    let arguments = serde_json::from_str::<Call>(line).ok()?.params.arguments.get();
    Some(line.replacen(arguments, &json!({ UNREADABLE: why.to_string() }).to_string(), 1).into())
}
