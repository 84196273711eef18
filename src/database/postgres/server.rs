//! The server of one open database: getting a connection to it, and making a call that writes.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Connection, News, Param, bigint, column};
use super::names::Locks;
use super::runtime::{Caller, Runtime, SILENCE};
use super::schema::Schema;
use super::url::{ConnectError, Pooling, Url, announced_pid};
use crate::database::format::KNOWN_FEATURES;
use crate::database::pool::{ConnectionPool, PoolSlot};
use crate::database::settings::{Durability, Settings};
use crate::error::{Code, Error, Result};
use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Signal};

/// How long a connection that nothing needs stays open.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(10);
/// After the server has had no room for a connection, how long the pool does with one fewer.
const SHRINK_FOR: Duration = Duration::from_secs(5);
/// How soon a pool that has no connection at all asks a full server again.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// Sets up a session that is this process's own. A setting that the server is too old to have is left
/// out, and `yields` says whether the URL's `options` can override one.
const SET_UP_SESSION: &str = "
    SELECT set_config(name, value, false) FROM (VALUES
        -- A client whose machine has vanished is taken for dead after about 15 s.
        ('tcp_keepalives_idle', '5', true),
        ('tcp_keepalives_interval', '2', true),
        ('tcp_keepalives_count', '5', true),
        ('tcp_user_timeout', '15s', true),
        -- These would end a healthy process's leases, or a commit's wait for its standby.
        ('idle_session_timeout', '0', false),
        ('statement_timeout', '0', false)
    ) AS wanted (name, value, yields) JOIN pg_settings USING (name)
    WHERE NOT (yields AND source = 'client')";

/// Whether more than two thirds of the server's connections are in use. No pool grows then, since a
/// busy pool gives nothing back, and a process that starts later needs a first connection.
const IS_CROWDED: &str = "
    SELECT 3 * sum(numbackends) > 2 * current_setting('max_connections')::integer FROM pg_stat_database";

/// Makes and lends connections.
pub(super) struct Connector {
    url: Url,
    pool: Arc<ConnectionPool<Connection>>,
    /// Each of the pool's connections has a clone.
    members: Arc<()>,
    hear: Arc<dyn Fn(News) + Send + Sync>,
    /// Whether a connection is a session of its own. Behind a transaction pooler it is not.
    pub(super) has_sessions: bool,
}

pub(super) struct Server {
    pub(super) runtime: Runtime,
    pub(super) connector: Connector,
    pub(super) schema: Schema,
    clock: Clock,
    pub(super) is_durable: bool,
    /// The calls whose answers were lost, and which the server has yet to be told not to apply.
    voids: Mutex<Vec<i64>>,
    /// This comes last, so that it fires once the pool has closed its connections.
    closed: ClosedSignal,
}

/// Fires when it is dropped.
struct ClosedSignal(Arc<Signal>, Runtime);

impl Drop for ClosedSignal {
    fn drop(&mut self) {
        let signal = Arc::clone(&self.0);
        self.1.spawn_blocking(move || signal.fire(&mut Wakes::default()));
    }
}

/// A procedure that writes, with what it needs besides its own parameters.
pub(super) struct WriteCall<'a> {
    pub(super) id: i64,
    pub(super) sql: &'a str,
    pub(super) locks: Locks,
    /// Whether it has to survive a crash of the server, whatever it turns out to do.
    pub(super) must_last: bool,
    pub(super) params: &'a [Param<'a>],
}

impl Connector {
    /// Gives a slot that holds an open connection, waiting for one for as long as the caller does.
    pub(super) async fn connection(&self, caller: &Caller) -> Result<PoolSlot<Connection>> {
        let too_late = || Error::new(Code::Storage, "the database gave no connection in time");
        let mut endless = Deadline::new(&Clock::system(), Duration::MAX, None, false);
        loop {
            let gone = async {
                caller.gone_after(Duration::ZERO).await;
                Err(too_late())
            };
            let mut slot = or(self.pool.acquire(&mut endless), gone).await?;
            // This lets the runtime read its sockets, so a connection that the server has closed is
            // known to be closed before a call is lost on it.
            tokio::task::yield_now().await;
            slot.connection.take_if(|idle| idle.is_closed());
            if slot.connection.is_some() {
                return Ok(slot);
            }
            // A connection is finished for the pool even if its caller goes. Otherwise callers that
            // wait for less time than it takes to connect would never get one.
            let silence = async {
                caller.gone_after(SILENCE).await;
                Err(too_late())
            };
            slot.connection = or(self.open(), silence).await?;
            if slot.connection.is_some() {
                return if caller.has_gone() { Err(too_late()) } else { Ok(slot) };
            } else if self.has_members() {
                // Keeping the slot out of use has its callers queue for the connections that exist.
                let permit = slot.into_permit();
                tokio::spawn(async move {
                    tokio::time::sleep(SHRINK_FOR).await;
                    drop(permit);
                });
            } else if caller.has_gone() {
                return Err(too_late());
            } else {
                tokio::time::sleep(ASK_AGAIN_AFTER).await;
            }
        }
    }

    fn has_members(&self) -> bool {
        Arc::strong_count(&self.members) > 1
    }

    /// Gives `None` if the server has no room for another connection, or none to spare.
    async fn open(&self) -> Result<Option<Connection>> {
        let hear = Arc::clone(&self.hear);
        let mut connection = match Connection::open(&self.url, move |news| hear(news)).await {
            Ok(connection) => connection,
            Err(ConnectError::NoRoom(_)) => return Ok(None),
            Err(error) => return Err(error.into_error()),
        };
        // A connection to a pooler is not one of the server's.
        if self.has_sessions && self.has_members() {
            let answer = connection.call(IS_CROWDED, &[], &Caller::maintenance()).await;
            // A role that may not read the statistics goes by the server's refusals alone.
            match answer {
                Ok(row) if column(&row, 0)? => return Ok(None),
                Err(failure @ CallError::Lost(_)) => return Err(failure.to_error(false)),
                _ => {}
            }
        }
        connection.membership = Some(Arc::clone(&self.members));
        if self.has_sessions {
            set_up_session(&mut connection).await.map_err(|why| why.to_error(false))?;
        }
        Ok(Some(connection))
    }
}

async fn set_up_session(connection: &mut Connection) -> Result<(), CallError> {
    connection.script(SET_UP_SESSION, &Caller::maintenance()).await
}

impl Server {
    /// Makes the first connection, and finds the schema. `hear` is told what any connection hears.
    pub(super) async fn reach(
        runtime: Runtime,
        url: Url,
        settings: &Settings,
        hear: impl Fn(News) + Send + Sync + 'static,
        caller: &Caller,
    ) -> Result<Self, CallError> {
        let pool = ConnectionPool::new(url.pool_size, IDLE_TIME, Clock::system());
        let (members, hear) = (Arc::default(), Arc::new(hear));
        let mut connector = Connector { url, pool, members, hear, has_sessions: false };
        let mut slot = connector.connection(caller).await?;
        let connection = slot.connected();

        connector.has_sessions = match connector.url.pooling {
            Some(pooling) => pooling == Pooling::Session,
            // A pooler gives its client a process id of its own making.
            None => {
                let own = connection.call("SELECT pg_backend_pid()", &[], caller).await?;
                announced_pid(&connection.client).await == Some(column(&own, 0)?)
            }
        };
        if connector.has_sessions {
            set_up_session(connection).await?;
        }
        let schema = Schema::find(connection, connector.url.schema.as_deref(), caller).await?;

        let (clock, is_durable) = (settings.clock.clone(), settings.durability == Durability::Full);
        let closed = ClosedSignal(Arc::default(), runtime.clone());
        Ok(Self { runtime, connector, schema, clock, is_durable, voids: Mutex::default(), closed })
    }

    /// Fires once every task has ended and every connection has been closed.
    pub(super) fn closed(&self) -> Arc<Signal> {
        Arc::clone(&self.closed.0)
    }

    /// The time that the server is to use in place of its own, under a test's manual clock.
    pub(super) fn manual_time(&self) -> Option<i64> {
        self.clock.is_manual().then(|| bigint(self.clock.wall().as_nanos()))
    }

    /// Has the next call make sure that each of these has committed before it, or never will.
    pub(super) fn void(&self, calls: impl IntoIterator<Item = i64>) {
        self.voids.lock().extend(calls);
    }

    /// Whether a call whose answer was lost could still be applied.
    pub(super) fn has_unsettled_calls(&self) -> bool {
        !self.voids.lock().is_empty()
    }

    /// Makes a call. If its answer is lost, the next one that reaches the server voids it first. So a
    /// call is never applied after a later one.
    pub(super) async fn write(
        &self,
        connection: &mut Connection,
        call: WriteCall<'_>,
        caller: &Caller,
    ) -> Result<Row, CallError> {
        let WriteCall { id, sql, locks, must_last, params } = call;
        let (voids, manual_time) = (self.voids.lock().clone(), self.manual_time());
        let is_durable = match self.is_durable {
            true => (must_last || !voids.is_empty()).then_some(true),
            false => Some(false),
        };
        let common: [Param<'_>; _] = [
            (&id, Type::INT8),
            (&voids, Type::INT8_ARRAY),
            (&locks.keys, Type::INT8_ARRAY),
            (&locks.shared, Type::BOOL_ARRAY),
            (&is_durable, Type::BOOL),
            (&manual_time, Type::INT8),
            (&KNOWN_FEATURES, Type::TEXT_ARRAY),
            (&self.schema.names.channel, Type::TEXT),
        ];
        let answer = connection.call(sql, &[&common, params].concat(), caller).await;
        match answer {
            Ok(_) => self.voids.lock().retain(|call| !voids.contains(call)),
            Err(CallError::Lost(_)) => self.void([id]),
            Err(_) => {}
        }
        answer
    }

    /// The text that calls a procedure with this many parameters.
    pub(super) fn statement(&self, procedure: &str, params: usize) -> String {
        let params: Vec<_> = (1..=params).map(|number| format!("${number}")).collect();
        self.schema.qualify(&format!("CALL @.leasehold_{procedure}({})", params.join(", ")))
    }
}

impl PoolSlot<Connection> {
    pub(super) fn connected(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("the connector gives only slots with a connection")
    }
}

/// A number that no other call or process has. It is positive, so it fits a `bigint`.
pub(super) fn random_id() -> Result<i64> {
    Ok(bigint(getrandom::u64().map_err(|cause| Error::other(cause.to_string()))? >> 1))
}
