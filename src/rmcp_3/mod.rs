//! What every server on rmcp 3 needs, so that each failure reaches the model as a report.
//!
//! ```no_run
//! use leasehold::rmcp_3::{Parameters, serve_stdio, with_reports};
//! use leasehold::{Claim, LockManager, Reservation, Result};
//! use rmcp::service::RequestContext;
//! use rmcp::{Json, RoleServer, ServerHandler, tool, tool_handler, tool_router};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Reserve {
//!     agent: String,
//! }
//!
//! struct Server(LockManager);
//!
//! #[tool_router]
//! impl Server {
//!     /// Reserves the staging site.
//!     #[tool]
//!     async fn reserve(
//!         &self,
//!         Parameters(args): Parameters<Reserve>,
//!         call: RequestContext<RoleServer>,
//!     ) -> Result<Json<Reservation>> {
//!         let request = self.0.reserve([Claim::exclusive("staging")]).owner(args.agent);
//!         Ok(Json(request.cancel_on(call.ct.cancelled_owned()).await?))
//!     }
//! }
//!
//! #[tool_handler(router = with_reports(Self::tool_router()))]
//! impl ServerHandler for Server {}
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     serve_stdio(Server(LockManager::new())).await
//! }
//! ```
//!
//! A `#[tool]` can return this crate's [`Result`](crate::Result), and so use `?` on any request. A
//! failure becomes a tool result with `isError`, whose structured content is the
//! [report](crate::Error::report).
//!
//! # Cancellation
//!
//! When a client cancels a call, rmcp fires the call's token, lets the handler run on and discards
//! its result. Pass the token to `cancel_on`, or the call keeps its place in the queue and may be
//! granted a reservation that nobody hears of. The token also fires after a normal reply, which
//! does no harm: `cancel_on` never ends what was granted.
//!
//! # Slow tools
//!
//! [`Tasks`] turns a slow tool into an MCP task that outlives its server.
//!
//! # Several processes
//!
//! [`ResourceUpdates`] tells a resource's subscribers of every process's changes. With the feature
//! `rmcp-3-http`, `HttpSessions` lets any replica go on with an HTTP session.
//!
//! # Versions
//!
//! rmcp's types appear in no other module, so that a module for another major version of rmcp can
//! stand beside this one.

mod by_name;
mod errors;
#[cfg(feature = "rmcp-3-http")]
mod http_sessions;
mod resources;
mod serve;
pub mod tasks;
mod tools;

#[cfg(feature = "rmcp-3-http")]
pub use self::http_sessions::HttpSessions;
pub use self::resources::{ResourceSource, ResourceUpdates};
#[cfg(feature = "share")]
pub use self::serve::serve_client;
pub use self::serve::{MAX_MESSAGE_BYTES, serve_stdio};
pub use self::tasks::Tasks;
pub use self::tools::{Parameters, with_reports};
