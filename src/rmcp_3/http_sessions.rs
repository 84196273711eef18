//! The sessions of streamable HTTP, kept in a database.
//!
//! A session is a record under the digest of its id, and a worker in each replica that has served it.
//! The record alone says whether the session exists. rmcp stores it after `initialize`, loads it for an
//! id that has no worker here, and deletes it only on a client's `DELETE`. So a replica that shuts down,
//! or drops an idle worker, ends nothing for the others.
//!
//! While a worker exists, rmcp does not consult its store. A session that was busy on one replica would
//! expire, and one that was deleted at another would go on. So this is rmcp's session manager too, and
//! looks at the record whenever rmcp asks whether a session has a worker.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::Stream;
use rmcp::ServerHandler;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_server::session::local::{
    LocalSessionManager, LocalSessionManagerError,
};
use rmcp::transport::streamable_http_server::session::{
    EventStore, RestoreOutcome, ServerSseMessage, SessionId, SessionManager, SessionState,
    SessionStore, SessionStoreError,
};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::{Deserialize, Serialize};

use crate::bounds::check_name;
use crate::database::Database;
use crate::error::{Code, Error, Result};
use crate::rt::Time;
use crate::secret::Secret;
use crate::store::{Collection, Transaction};

/// Long enough for a host that is left running over a holiday, since few clients start again by themselves.
const DEFAULT_IDLE: Duration = Duration::from_secs(7 * 24 * 3600);
/// A session is given this part of its idle time on top, so that few requests have to write.
const SLACK_DIVISOR: u32 = 8;

/// Lets any replica go on with an HTTP session that another began.
///
/// Before revision 2026-07-28, an HTTP client starts with `initialize`, and sends the session id that it
/// gets with each later request. This keeps that handshake in a database, so the session outlives its
/// replica. It ends for all replicas when the client deletes it, or has sent nothing for its
/// [idle time](Self::idle). Each request in a session costs one read. Only a digest of the id is stored.
///
/// Another replica makes a new handler and repeats the handshake to it. What the old handler had in
/// memory does not carry over: its calls in flight, its log level and its `resources/subscribe`s. The
/// same goes for a session that has been quiet for five minutes, after which rmcp drops its handler.
///
/// rmcp accepts a `DELETE` even if the database fails. The session then lasts until its idle time.
///
/// It needs the feature `rmcp-3-http`.
///
/// # Examples
///
/// ```
/// use leasehold::rmcp_3::HttpSessions;
/// use rmcp::transport::StreamableHttpServerConfig;
///
/// struct Server;
/// impl rmcp::ServerHandler for Server {}
///
/// let db = leasehold::Database::memory();
/// let config = StreamableHttpServerConfig::default();
/// let mcp = HttpSessions::new(&db, "notes").into_service(|| Ok(Server), config);
/// let app: axum::Router = axum::Router::new().route_service("/mcp", mcp);
/// ```
pub struct HttpSessions {
    name: Box<str>,
    db: Database,
    sessions: Collection<StoredSession>,
    idle: Duration,
    workers: LocalSessionManager,
}

/// Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    ends_at: Time,
    state: SessionState,
}

impl HttpSessions {
    /// The sessions of the server with this name, which all its replicas have to give.
    pub fn new(db: &Database, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        Self {
            name: name.into(),
            db: db.clone(),
            sessions: db.collection(format!("leasehold-http-sessions-1/{name}")),
            idle: DEFAULT_IDLE,
            workers: LocalSessionManager::default(),
        }
    }

    /// Sets how long a session lasts after its last request: a week by default. It may last an eighth
    /// longer.
    #[must_use]
    pub fn idle(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.idle = idle.into().unwrap_or(self.idle);
        self
    }

    /// Makes rmcp's HTTP service, with this as both its session manager and its session store.
    pub fn into_service<S: ServerHandler>(
        self,
        new_handler: impl Fn() -> std::io::Result<S> + Send + Sync + 'static,
        mut config: StreamableHttpServerConfig,
    ) -> StreamableHttpService<S, Self> {
        let this = Arc::new(self);
        config.session_store = Some(Arc::<Self>::clone(&this));
        StreamableHttpService::new(new_handler, this, config)
    }

    fn record_id(&self, session_id: &str) -> Result<String> {
        check_name("the sessions' name", &self.name)?;
        Ok(Secret::digest([session_id]).expose())
    }

    /// Gives a live session's handshake, and starts its idle time again.
    async fn touch(&self, session_id: &str) -> Result<Option<SessionState>> {
        let id = self.record_id(session_id)?;
        let touch = self.db.transact(async |tx| {
            let Some(record) = tx.get(&self.sessions, &id).await? else { return Ok(None) };
            let StoredSession { ends_at, state } = record.value;
            let now = tx.moment(&self.sessions).await?.now;
            if ends_at < (now + self.idle).min(Time::LAST) {
                self.save(&tx, &id, &state, now)?;
            }
            Ok(Some(state))
        });
        touch.await
    }

    fn save(&self, tx: &Transaction, id: &str, state: &SessionState, now: Time) -> Result<()> {
        let ends_at = (now + self.idle + self.idle / SLACK_DIVISOR).min(Time::LAST);
        let session = StoredSession { ends_at, state: state.clone() };
        tx.put_until(&self.sessions, id, &session, Some(ends_at))
    }
}

#[async_trait::async_trait]
impl SessionStore for HttpSessions {
    async fn load(&self, session_id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        Ok(self.touch(session_id).await?)
    }

    async fn store(&self, session_id: &str, state: &SessionState) -> Result<(), SessionStoreError> {
        let id = self.record_id(session_id)?;
        let store = self.db.transact(async |tx| {
            let now = tx.moment(&self.sessions).await?.now;
            self.save(&tx, &id, state, now)
        });
        Ok(store.await?)
    }

    async fn delete(&self, session_id: &str) -> Result<(), SessionStoreError> {
        match self.sessions.delete(self.record_id(session_id)?).await {
            Err(error) if error.code() != Code::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// All but `has_session` is left to rmcp's own manager.
impl SessionManager for HttpSessions {
    type Error = Error;
    type Transport = <LocalSessionManager as SessionManager>::Transport;

    async fn has_session(&self, id: &SessionId) -> Result<bool> {
        if !self.workers.has_session(id).await.map_err(without_id)? {
            return Ok(false);
        }
        let is_live = self.touch(id).await?.is_some();
        if !is_live {
            self.close_session(id).await?;
        }
        Ok(is_live)
    }

    async fn create_session(&self) -> Result<(SessionId, Self::Transport)> {
        self.workers.create_session().await.map_err(without_id)
    }

    async fn initialize_session(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<ServerJsonRpcMessage> {
        self.workers.initialize_session(id, message).await.map_err(without_id)
    }

    async fn restore_session(&self, id: SessionId) -> Result<RestoreOutcome<Self::Transport>> {
        self.workers.restore_session(id).await.map_err(without_id)
    }

    async fn close_session(&self, id: &SessionId) -> Result<()> {
        self.workers.close_session(id).await.map_err(without_id)
    }

    async fn accept_message(&self, id: &SessionId, message: ClientJsonRpcMessage) -> Result<()> {
        self.workers.accept_message(id, message).await.map_err(without_id)
    }

    async fn create_stream(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.workers.create_stream(id, message).await.map_err(without_id)
    }

    async fn create_standalone_stream(
        &self,
        id: &SessionId,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.workers.create_standalone_stream(id).await.map_err(without_id)
    }

    async fn resume(
        &self,
        id: &SessionId,
        last_event_id: String,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.workers.resume(id, last_event_id).await.map_err(without_id)
    }

    fn event_store(&self) -> Option<Arc<dyn EventStore>> {
        self.workers.event_store()
    }
}

/// rmcp logs these errors, and a session's id is all that it takes to use the session.
fn without_id(error: LocalSessionManagerError) -> Error {
    match error {
        LocalSessionManagerError::SessionNotFound(_) => Error::other("the session has ended"),
        error => Error::other(error),
    }
}

// rmcp's manager would show the sessions' ids.
impl fmt::Debug for HttpSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSessions").field("name", &self.name).finish_non_exhaustive()
    }
}
