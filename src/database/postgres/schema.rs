//! The tables, and making a schema ready to hold them.

use std::collections::BTreeSet;

use super::columns::{column, only};
use super::connection::Connection;
use super::names::{Hold, Names};
use super::query::{BEGIN, query};
use crate::database::settings::{FORMAT, check_format};
use crate::error::Result;

/// Every format keeps `leasehold_meta.format`, so that an older release can refuse it.
///
/// Names and ids are bytes, which may hold NUL and sort without a collation. The index by version
/// is partial only so that the planner cannot choose it to find an id.
const TABLES: &str = "
    CREATE TABLE @.leasehold_meta (
        format bigint PRIMARY KEY,
        lease_logged bigint NOT NULL,
        lease_counter bigint NOT NULL
    );
    CREATE TABLE @.leasehold_leases (id bigint PRIMARY KEY, row text NOT NULL);
    CREATE TABLE @.leasehold_lease_log (entry bigint PRIMARY KEY, id bigint NOT NULL);

    CREATE TABLE @.leasehold_collections (
        name bytea PRIMARY KEY,
        version bigint NOT NULL,
        floor bigint NOT NULL,
        len bigint NOT NULL
    );
    CREATE TABLE @.leasehold_records (
        collection bytea,
        id bytea,
        version bigint NOT NULL,
        created bigint NOT NULL,
        value text,
        PRIMARY KEY (collection, id)
    );
    CREATE INDEX leasehold_records_by_version ON @.leasehold_records (collection, version)
        WHERE version > 0;

    CREATE TABLE @.leasehold_receipts (
        key text COLLATE \"C\" PRIMARY KEY,
        expires_at bigint NOT NULL,
        receipt text NOT NULL
    );
    CREATE INDEX leasehold_receipts_by_expiry ON @.leasehold_receipts (expires_at);
";

/// Makes the tables if there are none. Nothing is written to tables of another format.
pub(super) fn prepare(connection: &mut Connection, names: &Names) -> Result<()> {
    loop {
        match try_to_prepare(connection, names) {
            Err(_) if connection.recover() => {}
            prepared => return prepared,
        }
    }
}

fn try_to_prepare(connection: &mut Connection, names: &Names) -> Result<()> {
    if !is_set_up(connection, names)? {
        // `IF NOT EXISTS` would not do: two that run it at once both find nothing.
        connection
            .pipeline(&[query!(BEGIN), names.lock(&BTreeSet::new(), Some(Hold::Exclusive))])?;
        if !is_set_up(connection, names)? {
            connection.script(TABLES)?;
            connection.query(query!("INSERT INTO @.leasehold_meta VALUES ($1, 0, 0)", FORMAT))?;
        }
        connection.script("COMMIT")?;
    }
    let format = connection.query(query!("SELECT format FROM @.leasehold_meta"))?;
    check_format(column(only(&format)?, 0)?)
}

fn is_set_up(connection: &mut Connection, names: &Names) -> Result<bool> {
    let ours = connection.query(query!(
        "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE nspname = $1::text::name
             AND relname IN ('leasehold_meta', 'leasehold_leases', 'leasehold_records')",
        &names.schema,
    ))?;
    Ok(!ours.is_empty())
}
