//! Makes connections, and sets up each one's session.

use tokio_postgres::Row;

use super::columns::{column, only};
use super::connection::Connection;
use super::names::Names;
use super::query::query;
use super::url::Url;
use super::wire::Limit;
use crate::database::settings::{Durability, check_format};
use crate::error::{Code, Error, Quoted, Result};
use crate::rt::sync::atomic::{AtomicU64, Ordering};

/// A setting that a server is too old to have is left out. A row's last column says whether the
/// URL's `options` can override it.
const SET_UP: &str = "
    SELECT set_config(name, value, false) FROM (VALUES
        -- A client that stops or vanishes gives up its locks.
        ('idle_in_transaction_session_timeout', '5s', true),
        ('tcp_keepalives_idle', '5', true),
        ('tcp_keepalives_interval', '2', true),
        ('tcp_keepalives_count', '5', true),
        ('tcp_user_timeout', '15s', true),
        -- A wait for a lock ends now and then, to see whether anybody still wants it.
        ('lock_timeout', '2s', false),
        -- These would end a healthy process's leases, or a commit's wait for its standby.
        ('idle_session_timeout', '0', false),
        ('statement_timeout', '0', false),
        -- Each statement is planned once, by its index, however small the tables are by then.
        ('plan_cache_mode', 'force_generic_plan', false),
        ('enable_seqscan', 'off', false),
        ('enable_bitmapscan', 'off', false),
        ('enable_sort', 'off', false),
        ('jit', 'off', false),
        ('synchronous_commit', CASE
            WHEN NOT $1 THEN 'off'
            WHEN current_setting('synchronous_commit') = 'off' THEN 'on'
            ELSE current_setting('synchronous_commit') END, false)
    ) AS wanted (name, value, yields) JOIN pg_settings USING (name)
    WHERE NOT (yields AND source = 'client')";

const DESCRIBE: &str =
    "SELECT pg_backend_pid(), current_schema()::text, current_setting('server_encoding')";

pub(super) struct Server {
    url: Url,
    durability: Durability,
    pub(super) names: Names,
    connections_made: AtomicU64,
}

impl Server {
    /// Makes the first connection, which settles the schema.
    pub(super) fn reach(
        url: Url,
        durability: Durability,
        limit: Limit,
    ) -> Result<(Self, Connection)> {
        let (mut connection, session) = start_session(&url, durability, limit)?;
        let Some(schema) = column::<Option<String>>(&session, 1)? else {
            let message = "no schema on the database's `search_path` exists and can be used";
            return Err(Error::new(Code::InvalidInput, message)
                .with_next_step("Create the schema, and grant this role its use."));
        };
        let encoding: &str = column(&session, 2)?;
        if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            let message =
                format!("the database's encoding {} cannot hold all text", Quoted(encoding));
            return Err(Error::new(Code::InvalidInput, message)
                .with_next_step("Use a database that was created with ENCODING 'UTF8'."));
        }
        connection.use_schema(&schema);
        let names = Names::new(schema);
        Ok((Self { url, durability, names, connections_made: AtomicU64::new(0) }, connection))
    }

    pub(super) fn connect(&self, limit: Limit) -> Result<Connection> {
        let (mut connection, _) = start_session(&self.url, self.durability, limit)?;
        connection.use_schema(&self.names.schema);
        self.connections_made.fetch_add(1, Ordering::SeqCst);
        Ok(connection)
    }

    /// Changes whenever another server may have been reached, such as a promoted standby.
    pub(super) fn era(&self) -> u64 {
        self.connections_made.load(Ordering::SeqCst)
    }
}

fn start_session(url: &Url, durability: Durability, limit: Limit) -> Result<(Connection, Row)> {
    let mut connection = Connection::open(&url.config, url.tls.clone(), limit)?;
    connection.query(query!(SET_UP, durability == Durability::Full))?;
    let mut session = connection.query(query!(DESCRIBE))?;
    connection.backend_pid = column(only(&session)?, 0)?;
    Ok((connection, session.remove(0)))
}

/// Every write comes this way, so none is made once a newer release has migrated the tables.
pub(super) fn check_session(
    connection: &mut Connection,
    format: i64,
    backend_pid: i32,
) -> Result<()> {
    if backend_pid != connection.backend_pid {
        connection.give_up();
        let message = "the database's session has changed under its connection, as behind a transaction pooler";
        return Err(Error::new(Code::Storage, message).with_next_step(
            "Connect to the server directly, or through a pooler in session mode.",
        ));
    }
    check_format(format)
}
