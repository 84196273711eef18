//! Sessions, which release an agent's claims when it finishes or goes quiet.

use std::time::Duration;

use leasehold::session::WhenFull;
use leasehold::{LockManager, Result, Session, SessionId, SessionRegistry};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Nothing, Workspace};
use crate::arguments::Parameters;

/// A session's value fires when it is closed, to stop its claims that are still waiting.
pub type Sessions = SessionRegistry<CancellationToken>;

pub fn registry(locks: LockManager, idle: Duration) -> Sessions {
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
    /// when you have not claimed with it for a long time, or when this server stops.
    #[tool(annotations(destructive_hint = false))]
    fn open_session(&self, Parameters(args): Parameters<Open>) -> Result<Json<Opened>> {
        let session = self.sessions.open(&args.agent, CancellationToken::new())?;
        Ok(Json(Opened { session: Session::id(&session).clone() }))
    }

    /// Closes a session, and releases its claims.
    #[tool]
    async fn close_session(
        &self,
        Parameters(Close { agent, session }): Parameters<Close>,
        call: CancellationToken,
    ) -> Result<Json<Nothing>> {
        if let Ok(live) = self.sessions.resume(&agent, &session) {
            live.cancel();
        }
        self.sessions.close(&agent, session).cancel_on(call.cancelled_owned()).await?;
        Ok(Json(Nothing {}))
    }
}

impl Workspace {
    /// Sessions end with their process, so their claims must not stay behind.
    pub async fn close_sessions(&self) -> Result<()> {
        self.sessions.shutdown().await
    }
}
