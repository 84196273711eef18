//! MCP on streamable HTTP. There is no authentication, so only this machine's programs may call.

use std::net::SocketAddr;

use anyhow::{anyhow, ensure};
use axum::serve::ListenerExt;
use leasehold::Database;
use leasehold::rmcp_3::MAX_MESSAGE_BYTES;
use rmcp::ServerHandler;
use rmcp::transport::streamable_http_server::SessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Whether a client of a revision before 2026-07-28 gets a session.
#[derive(PartialEq)]
#[allow(dead_code, reason = "the `jobs` example shares this file, and each uses one")]
pub enum Sessions {
    Kept,
    None,
}

/// Parses the value of `--http`.
pub fn loopback(text: &str) -> anyhow::Result<SocketAddr> {
    let address: SocketAddr =
        text.parse().map_err(|_| anyhow!("give an IP address and a port, as in 127.0.0.1:8080"))?;
    ensure!(
        address.ip().is_loopback(),
        "the server has no authentication, so it listens only on loopback, such as 127.0.0.1"
    );
    Ok(address)
}

/// Serves in the background until `stop` fires.
pub async fn start(
    server: impl ServerHandler + Clone,
    db: &Database,
    address: SocketAddr,
    sessions: Sessions,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
    let address = listener.local_addr()?;

    // A web page can reach loopback too. Its Origin gives it away, or after DNS rebinding its Host.
    let own_origins = [format!("http://{address}"), format!("http://localhost:{}", address.port())];
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts([address.ip().to_string(), "localhost".into()])
        .with_allowed_origins(own_origins)
        .with_legacy_session_mode(sessions == Sessions::Kept)
        .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
        .with_cancellation_token(stop.clone());
    let mcp = service(server, db, config);

    // A reply is several small writes, which Nagle's algorithm would hold back.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let server = axum::serve(listener, axum::Router::new().route_service("/mcp", mcp));
    tokio::spawn(server.with_graceful_shutdown(stop.cancelled_owned()).into_future());
    crate::log(format_args!("listening on http://{address}/mcp"));
    Ok(())
}

/// A client of a revision before 2026-07-28 gets a session, which any server on `db` can go on with.
#[cfg(feature = "rmcp-3-http")]
fn service<S: ServerHandler + Clone>(
    server: S,
    db: &Database,
    config: StreamableHttpServerConfig,
) -> StreamableHttpService<S, impl SessionManager + use<S>> {
    let sessions = leasehold::rmcp_3::HttpSessions::new(db, "workspace");
    sessions.into_service(move || Ok(server.clone()), config)
}

/// Without that feature, such a session is known to this process alone.
#[cfg(not(feature = "rmcp-3-http"))]
fn service<S: ServerHandler + Clone>(
    server: S,
    _: &Database,
    config: StreamableHttpServerConfig,
) -> StreamableHttpService<S, impl SessionManager + use<S>> {
    use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
    let sessions = LocalSessionManager::default();
    StreamableHttpService::new(move || Ok(server.clone()), sessions.into(), config)
}
