//! Sessions, which release an agent's claims when it finishes or goes quiet.

use std::time::Duration;

use leasehold::lock::Reserve;
use leasehold::session::WhenFull;
use leasehold::shared::SharedSessions;
use leasehold::{
    Code, Database, LockManager, Reservation, Result, Session, SessionId, SessionRegistry,
};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::Parameters;

/// A handle does not show its kind, so it is looked for in this process first.
#[derive(Clone)]
pub struct Sessions {
    /// A session's value fires when it is closed, to stop its claims that are still waiting.
    pub local: SessionRegistry<CancellationToken>,
    shared: SharedSessions<()>,
}

impl Sessions {
    pub fn new(db: &Database, idle: Duration) -> Self {
        let shared = db.sessions("workspace").idle(idle).per_owner(1_000);
        Self { local: registry(db.locks(), idle), shared }
    }
}

fn registry(locks: LockManager, idle: Duration) -> SessionRegistry<CancellationToken> {
    SessionRegistry::builder()
        .idle(idle)
        .capacity(10_000)
        .per_owner(1_000)
        // Evicting a session would take claims from an agent that has done nothing wrong.
        .when_full(WhenFull::Refuse)
        .on_close(move |closed| {
            if let Err(error) = locks.release_group(&closed.id).wait() {
                let agent = closed.owner.unwrap_or_default();
                crate::log(format_args!("the claims of {agent:?} are left to expire: {error}"));
            }
        })
        .build()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Open {
    /// Your name. The session works only together with it.
    agent: String,
    /// Make the session work on every server, and outlive this one.
    shared: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Opened {
    session: SessionId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Close {
    agent: String,
    session: String,
}

#[tool_router(router = session_tools, vis = "pub(super)")]
impl Workspace {
    /// Opens a session to pass to `claim`. Its claims are released together when you close it,
    /// when you have not claimed with it for a long time, or, unless it is `shared`, when this
    /// server stops.
    #[tool(annotations(destructive_hint = false))]
    async fn open_session(
        &self,
        Parameters(Open { agent, shared }): Parameters<Open>,
        call: CancellationToken,
    ) -> Result<Json<Opened>> {
        let session = if shared == Some(true) {
            self.sessions.shared.open(agent, &()).cancel_on(call.cancelled_owned()).await?
        } else {
            Session::id(&self.sessions.local.open(&agent, CancellationToken::new())?).clone()
        };
        Ok(Json(Opened { session }))
    }

    /// Closes a session, and releases its claims.
    #[tool]
    async fn close_session(
        &self,
        Parameters(Close { agent, session }): Parameters<Close>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        let Sessions { local, shared, .. } = &self.sessions;
        if let Ok(live) = local.resume(&agent, &session) {
            live.cancel();
        }
        match local.close(&agent, &session).cancel_on(call.clone().cancelled_owned()).await {
            Err(error) if error.code() == Code::NotFound => {
                shared.close(agent, session).cancel_on(call.cancelled_owned()).await?;
            }
            closed => closed?,
        }
        Ok(Json(Nothing {}))
    }
}

impl Workspace {
    /// Makes a reservation that ends with a session of either kind.
    pub(super) async fn reserve_in(
        &self,
        agent: &str,
        handle: &str,
        request: Reserve,
    ) -> Result<Reservation> {
        // While this is held the session cannot finish closing, so the grant cannot outlast it.
        let session = match self.sessions.local.resume(agent, handle) {
            Err(error) if error.code() == Code::NotFound => {
                return self.sessions.shared.reserve(agent, handle, request).await;
            }
            session => session?,
        };
        let closing = CancellationToken::clone(&session).cancelled_owned();
        request.group(Session::id(&session)).cancel_on(closing).await
    }

    /// Sessions that are not shared end with their process, so their claims must not stay behind.
    pub async fn close_sessions(&self) -> Result<()> {
        self.sessions.local.shutdown().await
    }
}
