//! The process id that the other end of a connection announced in its `BackendKeyData`.
//!
//! The client library keeps that id private, but puts it in a request to cancel a query, and
//! writes such a request to any stream. So the request is written to memory and read back. Nothing
//! is sent, and nothing is cancelled.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// A request to cancel is its length, this code, the process id and a secret key.
const CANCEL_REQUEST: [u8; 4] = 80_877_102_i32.to_be_bytes();

/// A server announces its `pg_backend_pid()`, and a pooler announces an id of its own. Gives `None`
/// if no id was announced. It never waits.
pub(in crate::database::postgres) async fn announced_pid(client: &Client) -> Option<i32> {
    let mut request = Vec::new();
    let stream = Recorder { replies: b"S", written: &mut request };
    client.cancel_token().cancel_query_raw(stream, NoHandshake).await.ok()?;
    let pid = request.get(4..)?.strip_prefix(&CANCEL_REQUEST)?.first_chunk()?;
    Some(i32::from_be_bytes(*pid)).filter(|&pid| pid != 0)
}

/// A stream in memory. The reply `S` agrees to a request for TLS.
struct Recorder<'a> {
    replies: &'a [u8],
    written: &'a mut Vec<u8>,
}

/// Stands in for TLS, so that the request is written in the clear under every `sslmode`.
struct NoHandshake;

impl<'a> TlsConnect<Recorder<'a>> for NoHandshake {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        // All that has been written so far is the request for TLS.
        stream.written.clear();
        ready(Ok(stream))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.replies).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.written).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;
    use tokio_postgres::Config;

    use super::*;

    #[test]
    fn the_id_is_found_however_tls_is_negotiated() {
        let (accepted, ready) = (b"R\0\0\0\x08\0\0\0\0", b"Z\0\0\0\x05I");
        let key_data = b"K\0\0\0\x0c\0\0\x01\x02keys";
        for (settings, agreement) in [
            ("sslmode=disable", ""),
            ("sslmode=prefer", "N"),
            ("sslmode=prefer", "S"),
            ("sslmode=require", "S"),
            ("sslmode=require sslnegotiation=direct", ""),
        ] {
            for (announcement, pid) in [(&key_data[..], Some(258)), (&[], None)] {
                let config: Config = format!("user=ada {settings}").parse().unwrap();
                let replies = [agreement.as_bytes(), accepted, announcement, ready].concat();
                let stream = Recorder { replies: &replies, written: &mut Vec::new() };
                let (client, _driver) = block_on(config.connect_raw(stream, NoHandshake)).unwrap();
                assert_eq!(block_on(announced_pid(&client)), pid, "{settings}");
            }
        }
    }
}
