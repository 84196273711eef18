//! Fills an empty schema in one transaction, which also makes its tables and routines.
//!
//! It holds the two covering locks, as a migration does, so nobody else writes meanwhile.

use std::collections::HashMap;

use serde::Serialize;
use tokio_postgres::types::Type;

use super::connection::{CallError, bigint};
use super::lease_ops::ServerOp;
use super::names::Bytea;
use super::server::Server;
use super::source::ServerTransaction;
use crate::database::source::{Fill, Requester, Sink, not_empty};
use crate::error::{Code, Error, Result};
use crate::lock::{LeaseOp, StandingReservation};
use crate::store::Mutation;

pub(super) fn restore(server: &Server, requester: &Requester, fill: Fill<'_>) -> Result<()> {
    // Taking over stops every writer, so a schema that is in use is refused before that.
    match ServerTransaction::read(server, requester) {
        Ok(mut reading) => reading.check_empty()?,
        Err(error) if error.code() == Code::NotFound => {}
        Err(error) => return Err(error),
    }
    let schema = &server.schema;
    let mut transaction = loop {
        let mut transaction = ServerTransaction::begin(server, "READ COMMITTED", requester)?;
        match transaction
            .try_call(async |connection, caller| schema.take_over(connection, caller).await)
        {
            Ok(()) => break transaction,
            Err(CallError::Contended) => requester.check()?,
            Err(failure) => return Err(failure.to_error(false)),
        }
    };
    transaction.check_empty()?;
    transaction.rows("SELECT @.leasehold_sync_commit($1)", &[(&server.is_durable, Type::BOOL)])?;
    fill(&mut transaction)?;
    let commit =
        transaction.try_call(async |connection, caller| connection.script("COMMIT", caller).await);
    commit.map_err(|failure| failure.to_error(true))
}

impl ServerTransaction<'_> {
    fn check_empty(&mut self) -> Result<()> {
        let of_leases: &[_] = if self.is_format_1 { &["leases"] } else { &["requests", "losses"] };
        let tables = ["collections", "settings", "records", "receipts"].iter().chain(of_leases);
        let any = tables.map(|table| format!("EXISTS (SELECT FROM @.leasehold_{table} AS t)"));
        let query = format!("SELECT {}", Vec::from_iter(any).join(" OR "));
        if self.value(&query, &[])? { Err(not_empty()) } else { Ok(()) }
    }

    /// Runs a statement that takes `rows` apart with `jsonb_to_recordset($1::jsonb)`.
    fn insert(&mut self, statement: &str, rows: &[impl Serialize]) -> Result<()> {
        if !rows.is_empty() {
            let json = serde_json::to_string(rows).map_err(Error::other)?;
            self.rows(statement, &[(&json, Type::TEXT)])?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct NewRecord<'a> {
    collection: Bytea<'a>,
    id: Bytea<'a>,
    version: u64,
    created: u64,
    value: Option<&'a str>,
    expires_at: Option<u64>,
    schema: u32,
    entries: Vec<Bytea<'a>>,
}

impl Sink for ServerTransaction<'_> {
    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        let entries: HashMap<_, _> = mutation.entries.iter().map(|(at, own)| (at, own)).collect();
        let records = mutation.rows.iter().map(|(address, row)| NewRecord {
            collection: Bytea(address.collection.as_bytes()),
            id: Bytea(address.id.as_bytes()),
            version: row.version.get(),
            created: row.created.get(),
            value: row.value.as_deref(),
            expires_at: row.expires_at.map(|at| at.as_nanos()),
            schema: row.schema,
            entries: entries
                .get(address)
                .copied()
                .into_iter()
                .flatten()
                .map(|it| Bytea(it))
                .collect(),
        });
        self.insert(
            "WITH new AS (
                SELECT * FROM jsonb_to_recordset($1::jsonb) AS new (collection bytea, id bytea, version bigint,
                    created bigint, value text, expires_at bigint, schema bigint, entries bytea[])
            ), records AS (
                INSERT INTO @.leasehold_records SELECT collection, id, version, created, value FROM new
            ), details AS (
                INSERT INTO @.leasehold_details SELECT collection, id, expires_at, schema, entries FROM new
                WHERE expires_at IS NOT NULL OR schema > 0 OR entries <> '{}')
            INSERT INTO @.leasehold_entries SELECT unnest(entries), id FROM new",
            &Vec::from_iter(records),
        )?;

        let heads = mutation.heads.iter().map(|(name, head)| {
            serde_json::json!({
                "name": Bytea(name.as_bytes()),
                "version": head.version,
                "floor": head.floor,
                "len": head.len,
                "settings": head.settings,
            })
        });
        self.insert(
            "WITH new AS (
                SELECT * FROM jsonb_to_recordset($1::jsonb)
                    AS new (name bytea, version bigint, floor bigint, len bigint, settings text)
            ), heads AS (INSERT INTO @.leasehold_collections SELECT name, version, floor, len FROM new)
            INSERT INTO @.leasehold_settings SELECT name, settings FROM new WHERE settings <> ''",
            &Vec::from_iter(heads),
        )?;

        let retry_keys = mutation.idempotency_records.iter().map(|(key, record)| {
            serde_json::json!({ "key": key, "expires_at": record.expires_at, "receipt": record.json })
        });
        self.insert(
            "INSERT INTO @.leasehold_receipts
            SELECT * FROM jsonb_to_recordset($1::jsonb) AS new (key text, expires_at bigint, receipt text)",
            &Vec::from_iter(retry_keys),
        )
    }

    fn reserve(&mut self, reservations: Vec<StandingReservation>) -> Result<()> {
        let as_op = |StandingReservation { fence, time_left, request }| {
            let mut op = ServerOp::of(&LeaseOp::Request(request, time_left), &HashMap::new())?;
            op.grant.id = Some(bigint(fence.0));
            Ok(op)
        };
        let ops = reservations.into_iter().map(as_op).collect::<Result<Vec<_>>>()?;
        let manual_time = self.server.manual_time().map_or("NULL".to_owned(), |at| at.to_string());
        let statement = format!(
            "WITH added AS (
                INSERT INTO @.leasehold_requests
                SELECT id, 'held', @.leasehold_after(now, span), now, 0, NULL, 0, request, ttl, paths,
                    exclusive, internal, secret, group_secret, retry_secret
                FROM @.leasehold_now({manual_time}) AS now, jsonb_to_recordset($1::jsonb) AS op (id bigint,
                    span bigint, request text, ttl bigint, paths bytea[], exclusive boolean[],
                    internal boolean, secret text, group_secret text, retry_secret text)
                RETURNING *
            ), claimed AS (
                INSERT INTO @.leasehold_claims SELECT 2 + (NOT is_exclusive)::integer, path, id
                FROM added, unnest(paths, exclusive) AS claim (path, is_exclusive))
            UPDATE @.leasehold_counts
            SET held = held + (SELECT count(*) FROM added), reservations = reservations + (SELECT count(*) FROM added)
            WHERE slot = (SELECT min(slot) FROM @.leasehold_counts)"
        );
        self.insert(&statement, &ops)
    }

    fn raise_fence(&mut self, last_fence: u64) -> Result<()> {
        let raise =
            "SELECT setval(tableoid, greatest($1 + 1, last_value + is_called::integer), false)
            FROM @.leasehold_requests_id_seq";
        self.rows(raise, &[(&bigint(last_fence), Type::INT8)]).map(drop)
    }
}
