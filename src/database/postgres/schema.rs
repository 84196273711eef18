//! Finds the schema, and makes or migrates what is in it.

use tokio_postgres::types::Type;

use super::connection::{CallError, Connection, column, damaged};
use super::names::Names;
use super::runtime::Caller;
use crate::bounds::{RESERVATIONS, WAITERS};
use crate::database::format::{KNOWN_FEATURES, migrations};
use crate::database::source::no_database;
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::LOSSES_REMEMBERED;
use crate::rt::RESPONSE_TIME;
use crate::store::{HISTORY, MOST_LARGE_BYTES, MOST_LARGE_OUTCOMES, RETENTION, SWEEP_EVERY};

/// How long a process that has no session of its own counts as alive after a heartbeat.
pub(super) const HEARTBEAT_LIFE: std::time::Duration = std::time::Duration::from_secs(10);

const MIGRATIONS: [&str; 2] = [
    include_str!("sql/format_1.sql"),
    concat!(
        include_str!("sql/format_2.sql"),
        include_str!("sql/calls.sql"),
        include_str!("sql/leases.sql"),
        include_str!("sql/reads.sql"),
        include_str!("sql/writes.sql"),
    ),
];

/// A wait for a lock ends now and then, so that the client can see whether anybody still wants it.
const SETTINGS: &str = "SET lock_timeout = '2s' SET plan_cache_mode = force_generic_plan \
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off \
    SET enable_mergejoin = off SET jit = off";

/// Whatever the server's default, each statement has to see what was committed before it.
const READ_COMMITTED: &str = "IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;";

/// The schema that holds the crate's tables and routines.
pub(super) struct Schema {
    name: String,
    pub(super) names: Names,
}

impl Schema {
    /// The schema that is `wanted`, or else the first on the `search_path`.
    pub(super) async fn find(
        connection: &mut Connection,
        wanted: Option<&str>,
        caller: &Caller,
    ) -> Result<Self, CallError> {
        let describe = "SELECT current_setting('server_encoding'), (SELECT nspname::text FROM pg_namespace
            WHERE nspname::text = coalesce($1, current_schema()) AND has_schema_privilege(oid, 'USAGE'))";
        let found = connection.call(describe, &[(&wanted, Type::TEXT)], caller).await?;
        let refuse =
            |message, advice| Error::new(Code::InvalidInput, message).with_next_step(advice);
        let encoding: &str = column(&found, 0)?;
        if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            let message =
                format!("the database's encoding {} cannot hold all text", Quoted(encoding));
            Err(refuse(message, "Use a database that was created with ENCODING 'UTF8'."))?;
        }
        let name = column::<Option<String>>(&found, 1)?.ok_or_else(|| {
            let message = match wanted {
                Some(name) => {
                    format!("the schema {} does not exist or cannot be used", Quoted(name))
                }
                None => {
                    "no schema on the database's `search_path` exists and can be used".to_owned()
                }
            };
            refuse(message, "Create the schema, and grant this role its use.")
        })?;
        Ok(Self { names: Names::new(&name), name })
    }

    /// Puts the schema's name in the place of each `@.` in `sql`.
    pub(super) fn qualify(&self, sql: &str) -> String {
        // Spelled in escapes, no name can end a routine's body or a comment early.
        let escape = |c: char| match c {
            '$' | '"' | '\\' | '\n' | '\r' => format!(r"\{:04x}", u32::from(c)),
            _ => c.to_string(),
        };
        sql.replace("@.", &format!("U&\"{}\".", self.name.chars().map(escape).collect::<String>()))
    }

    /// Brings the schema to this release's format. Nothing is written to one of a later format.
    pub(super) async fn prepare(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<(), CallError> {
        loop {
            let found = self.stored_format(connection, caller).await?;
            let steps = migrations(found, &MIGRATIONS)?;
            if steps.is_empty() {
                return self.check_features(connection, caller).await;
            }
            match connection.script(&self.migration(found, steps), caller).await {
                Ok(()) => {}
                Err(CallError::Contended) if !caller.has_gone() => {}
                // Another process has got there first.
                Err(CallError::Refused(_))
                    if self.stored_format(connection, caller).await? != found => {}
                Err(CallError::Refused(error)) if error.code() == Code::Storage => {
                    let what = if found.is_some() { "migrated" } else { "set up" };
                    let message =
                        format!("the schema cannot be {what}: {}", error.report().message);
                    let advice =
                        "Open it once as a role that may create tables and routines in it.";
                    Err(Error::new(Code::Storage, message).with_next_step(advice))?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// In a transaction that is open, keeps every other writer out and brings the schema to this format.
    pub(super) async fn take_over(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<(), CallError> {
        connection.script(&self.migration(None, &[]), caller).await?;
        let found = self.found_format(connection, caller).await?;
        connection.script(&self.migration(found, migrations(found, &MIGRATIONS)?), caller).await
    }

    /// The schema's format, or `None` if it has no tables yet. It refuses one that this release cannot read.
    pub(super) async fn found_format(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<Option<i64>, CallError> {
        let found = self.stored_format(connection, caller).await?;
        if migrations(found, &MIGRATIONS)?.is_empty() {
            self.check_features(connection, caller).await?;
        }
        Ok(found)
    }

    pub(super) fn no_database(&self) -> Error {
        no_database(format_args!("in the schema {}", Quoted(&self.name)))
    }

    async fn check_features(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<(), CallError> {
        let check = self.qualify("SELECT @.leasehold_check_format($1)");
        connection.query(&check, &[(&KNOWN_FEATURES, Type::TEXT_ARRAY)], caller).await.map(drop)
    }

    async fn stored_format(
        &self,
        connection: &mut Connection,
        caller: &Caller,
    ) -> Result<Option<i64>, CallError> {
        let ours = "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE nspname = $1::name AND relname IN ('leasehold_meta', 'leasehold_leases', 'leasehold_records')";
        if connection.query(ours, &[(&self.name, Type::TEXT)], caller).await?.is_empty() {
            return Ok(None);
        }
        let format = self.qualify("SELECT format FROM @.leasehold_meta");
        match &connection.query(&format, &[], caller).await?[..] {
            [row] => Ok(Some(column(row, 0)?)),
            _ => Err(damaged("a table has lost or gained a row"))?,
        }
    }

    /// One message, so that it holds no lock while the server waits for this process.
    ///
    /// Every transaction that writes, of every format, holds one of the two covering locks. So those
    /// that are under way finish first, and the later ones find the new format. If another process has
    /// migrated the schema meanwhile, the first `CREATE` fails.
    fn migration(&self, found: Option<i64>, steps: &[&str]) -> String {
        let Names { store, leases, .. } = self.names;
        let grants = if found.is_some() { include_str!("sql/grants.sql") } else { "" };
        let script = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
             SET LOCAL lock_timeout = '2s'; SET LOCAL statement_timeout = 0;
             SELECT pg_advisory_xact_lock('{store}'::bigint); SELECT pg_advisory_xact_lock('{leases}'::bigint);
             {}{grants}",
            steps.concat()
        );
        let constants = [
            ("@SETTINGS", SETTINGS.to_owned()),
            ("@READ_COMMITTED", READ_COMMITTED.to_owned()),
            ("@HEARTBEAT_LIFE", format!("interval '{} s'", HEARTBEAT_LIFE.as_secs())),
            ("@RESPONSE_TIME", RESPONSE_TIME.as_nanos().to_string()),
            ("@LOSSES_REMEMBERED", LOSSES_REMEMBERED.to_string()),
            ("@MOST_RESERVATIONS", RESERVATIONS.max.to_string()),
            ("@MOST_WAITERS", WAITERS.max.to_string()),
            ("@RETENTION", RETENTION.as_nanos().to_string()),
            ("@MOST_LARGE_OUTCOMES", MOST_LARGE_OUTCOMES.to_string()),
            ("@MOST_LARGE_BYTES", MOST_LARGE_BYTES.to_string()),
            ("@HISTORY", HISTORY.to_string()),
            ("@SWEEP_EVERY", SWEEP_EVERY.to_string()),
        ];
        self.qualify(
            &constants.iter().fold(script, |script, (name, value)| script.replace(name, value)),
        )
    }
}
