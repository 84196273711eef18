//! Reads the schema as a whole, without changing it.
//!
//! Unlike the crate's other calls, this keeps a transaction open over several round trips. It is read-only
//! and repeatable, and takes no lock that a writer needs. A transaction pooler keeps it on one session.
//! Rows are streamed, so the server sends no faster than they are visited.
//!
//! Format 1 has no routines, and lacks some tables. Its queries are answered here, as a [`View`].

use std::fmt;
use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Connection, Param, array, bigint, column, damaged, unsigned};
use super::reads::{Reader, text, time};
use super::runtime::Caller;
use super::server::Server;
use crate::database::pool::PoolSlot;
use crate::database::source::{
    IndexOwners, ReadTransaction, Requester, Source, StoredCollection, StoredEntry, StoredRecord,
    Visit,
};
use crate::error::Result;
use crate::lock::{LeaseSnapshot, RowId};
use crate::report::Version;
use crate::rt::{Time, TimeLimit};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Fetched, IdempotencyRecord, Order, Query, RecordRow, Scan, ScannedRow,
    Span, View,
};

/// A transaction's caller may be slow to read or write its file, and has a deadline of its own.
const NO_TIMEOUTS: &str = "SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN
    ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout', 'tcp_user_timeout')";

/// What stands in for each table that format 1 lacks.
const NOT_IN_FORMAT_1: [(&str, &str); 3] = [
    ("@.leasehold_settings", "(SELECT ''::bytea AS name, '' AS settings LIMIT 0)"),
    ("@.leasehold_entries", "(SELECT ''::bytea AS entry, ''::bytea AS id LIMIT 0)"),
    (
        "@.leasehold_details",
        "(SELECT ''::bytea AS collection, ''::bytea AS id, 0::bigint AS expires_at, 0::bigint AS schema,
            '{}'::bytea[] AS entries LIMIT 0)",
    ),
];

/// Describes what is wrong with the tables that repeat what others say.
const CHECK_TABLES: &str = "
    WITH wanted AS (
        SELECT @.leasehold_class(r) + (NOT is_exclusive)::integer, path, id
        FROM @.leasehold_requests AS r, unnest(paths, exclusive) AS claim (path, is_exclusive))
    SELECT DISTINCT 'the claims of lease ' || id || ' are not those that it asked for' FROM (
        (TABLE wanted EXCEPT TABLE @.leasehold_claims) UNION (TABLE @.leasehold_claims EXCEPT TABLE wanted)) AS odd
    UNION ALL
    SELECT 'the counts of holders, waiters and reservations are wrong' WHERE
        (SELECT ARRAY [sum(held), sum(waiting), sum(reservations)]::bigint[] FROM @.leasehold_counts) <>
        (SELECT ARRAY [count(*) FILTER (WHERE @.leasehold_class(r) < 4),
            count(*) FILTER (WHERE @.leasehold_class(r) = 4), count(secret)]
        FROM @.leasehold_requests AS r WHERE NOT internal)
    UNION ALL
    SELECT count(*) || ' rows of leasehold_details are of no record' FROM @.leasehold_details AS d
    WHERE NOT EXISTS (
        SELECT FROM @.leasehold_records WHERE collection = d.collection AND id = d.id AND value IS NOT NULL)
    HAVING count(*) > 0";

pub(super) struct ServerSource {
    pub(super) server: Arc<Server>,
    /// Whether the schema had format 1 when it was opened.
    pub(super) was_format_1: bool,
}

impl Source for ServerSource {
    fn begin(&self, requester: &Requester) -> Result<Box<dyn ReadTransaction + '_>> {
        Ok(Box::new(ServerTransaction::read(&self.server, requester)?))
    }

    fn query(&self, query: Query, limit: &TimeLimit, requester: &Requester) -> Result<Fetched> {
        let server = &*self.server;
        if self.was_format_1 {
            let mut transaction = ServerTransaction::read(server, requester)?;
            if transaction.is_format_1 {
                return query.run(&mut transaction, limit);
            }
        }
        let (statement, caller) = (&Reader::statement(server), &Caller::from(requester));
        server.runtime.block_on(Reader { server, statement, caller }.run(query))
    }
}

impl fmt::Debug for ServerSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerSource").finish_non_exhaustive()
    }
}

/// A transaction for a thread that may block. Dropping it rolls it back.
pub(super) struct ServerTransaction<'a> {
    pub(super) server: &'a Server,
    slot: PoolSlot<Connection>,
    caller: Caller,
    pub(super) is_format_1: bool,
    now: Time,
}

impl<'a> ServerTransaction<'a> {
    pub(super) fn begin(server: &'a Server, mode: &str, requester: &Requester) -> Result<Self> {
        let caller = Caller::from(requester);
        let slot = server.runtime.block_on(server.connector.connection(&caller))?;
        let mut this = Self { server, slot, caller, is_format_1: false, now: Time::default() };
        let begin = format!("BEGIN ISOLATION LEVEL {mode}; {NO_TIMEOUTS}");
        this.call(async |connection, caller| connection.script(&begin, caller).await)?;
        let now =
            "SELECT coalesce($1, (date_part('epoch', clock_timestamp()) * 1000000)::bigint * 1000)";
        this.now = time(this.value(now, &[(&server.manual_time(), Type::INT8)])?)?;
        Ok(this)
    }

    pub(super) fn read(server: &'a Server, requester: &Requester) -> Result<Self> {
        let mut this = Self::begin(server, "REPEATABLE READ READ ONLY", requester)?;
        let schema = &server.schema;
        let found =
            this.call(async |connection, caller| schema.found_format(connection, caller).await)?;
        this.is_format_1 = found.ok_or_else(|| schema.no_database())? == 1;
        Ok(this)
    }

    pub(super) fn try_call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Connection, &Caller) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        self.server.runtime.block_on(call(self.slot.connected(), &self.caller))
    }

    fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut Connection, &Caller) -> Result<T, CallError>,
    ) -> Result<T> {
        self.try_call(call).map_err(|failure| failure.to_error(false))
    }

    /// Shows `visit` each row of one statement. It runs outside the runtime, since it may be a user's code.
    fn each(&mut self, sql: &str, params: &[Param<'_>], visit: Visit<'_, Row>) -> Result<()> {
        let stand_ins = NOT_IN_FORMAT_1.iter().filter(|_| self.is_format_1);
        let sql = stand_ins.fold(sql.to_owned(), |sql, (table, empty)| sql.replace(table, empty));
        let sql = self.server.schema.qualify(&sql);
        let mut rows =
            self.call(async |connection, caller| connection.stream(&sql, params, caller).await)?;
        while let Some(row) =
            self.call(async |connection, caller| connection.next_row(&mut rows, caller).await)?
        {
            // Otherwise the rest of the rows would have to be read first.
            visit(row).inspect_err(|_| self.slot.connected().abandon())?;
        }
        Ok(())
    }

    pub(super) fn rows(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each(sql, params, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The one value that a statement gives.
    pub(super) fn value<T: for<'row> tokio_postgres::types::FromSql<'row>>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<T> {
        column(
            self.rows(sql, params)?.first().ok_or_else(|| damaged("a table has lost its row"))?,
            0,
        )
    }

    fn now_param(&self) -> i64 {
        bigint(self.now.as_nanos())
    }
}

impl Drop for ServerTransaction<'_> {
    fn drop(&mut self) {
        // A connection must not go back to the pool with a transaction open.
        if std::thread::panicking()
            || self
                .try_call(async |connection, caller| connection.script("ROLLBACK", caller).await)
                .is_err()
        {
            self.slot.connected().abandon();
        }
    }
}

fn version(row: &Row, index: usize) -> Result<Version> {
    unsigned(column(row, index)?).map(Version::new)
}

fn name(row: &Row, index: usize) -> Result<Arc<str>> {
    text(column(row, index)?).map(Into::into)
}

fn expiry(row: &Row, index: usize) -> Result<Option<Time>> {
    column::<Option<i64>>(row, index)?.map(time).transpose()
}

/// Reads a version, a floor and a length.
fn read_head(row: &Row) -> Result<CollectionHead> {
    let (version, floor, len) = (version(row, 0)?, version(row, 1)?, unsigned(column(row, 2)?)?);
    Ok(CollectionHead { version, floor, len, settings: Arc::default() })
}

/// Reads the columns that every format has: a version, the version of creation, and a value.
fn read_row(row: &Row) -> Result<RecordRow> {
    let value = column::<Option<&str>>(row, 2)?.map(Into::into);
    Ok(RecordRow {
        version: version(row, 0)?,
        created: version(row, 1)?,
        value,
        expires_at: None,
        schema: 0,
    })
}

impl ReadTransaction for ServerTransaction<'_> {
    fn now(&self) -> Time {
        self.now
    }

    fn collections(&mut self) -> Result<Vec<StoredCollection>> {
        let query = "SELECT coalesce(version, 0), coalesce(floor, 0), coalesce(len, 0), name,
                coalesce(settings, ''), coalesce(expired, 0)
            FROM @.leasehold_collections FULL JOIN @.leasehold_settings AS s USING (name) LEFT JOIN (
                SELECT collection AS name, count(*) AS expired FROM @.leasehold_details AS d
                WHERE expires_at <= $1 GROUP BY 1
            ) AS counts USING (name) ORDER BY name";
        let read = |row: &Row| {
            let head =
                CollectionHead { settings: column::<&str>(row, 4)?.into(), ..read_head(row)? };
            Ok(StoredCollection { name: name(row, 3)?, head, expired: unsigned(column(row, 5)?)? })
        };
        self.rows(query, &[(&self.now_param(), Type::INT8)])?.iter().map(read).collect()
    }

    fn leases(&mut self) -> Result<LeaseSnapshot> {
        let query = match self.is_format_1 {
            true => "SELECT id, row FROM @.leasehold_leases",
            // With a time before all others, only a death makes a row stale. This leaves those out.
            false => {
                "SELECT id, substring(@.leasehold_describe(r) FROM '[{].*[}]')
                FROM @.leasehold_requests AS r WHERE NOT @.leasehold_is_stale(r, -1)"
            }
        };
        let mut leases = LeaseSnapshot::new(self.now);
        self.each(query, &[], &mut |row| {
            leases.add(RowId(unsigned(column(&row, 0)?)?), column(&row, 1)?)
        })?;
        if self.is_format_1 {
            let is_dead = "SELECT pg_try_advisory_xact_lock_shared($1)";
            leases.find_dead(|process| {
                self.value(is_dead, &[(&process.0.cast_signed(), Type::INT8)])
            })?;
        }
        Ok(leases)
    }

    fn last_fence(&mut self) -> Result<u64> {
        let query = match self.is_format_1 {
            true => "SELECT lease_counter FROM @.leasehold_meta",
            false => {
                "SELECT last_value - (NOT is_called)::integer FROM @.leasehold_requests_id_seq"
            }
        };
        unsigned(self.value(query, &[])?)
    }

    fn retry_keys(&mut self, visit: Visit<'_, (Secret, IdempotencyRecord)>) -> Result<()> {
        let query = "SELECT key, expires_at, receipt FROM @.leasehold_receipts WHERE expires_at > $1 ORDER BY key";
        self.each(query, &[(&self.now_param(), Type::INT8)], &mut |row| {
            let key = Secret::parse(column(&row, 0)?)
                .ok_or_else(|| damaged("a retry key cannot be read"))?;
            visit((
                key,
                IdempotencyRecord { expires_at: time(column(&row, 1)?)?, json: column(&row, 2)? },
            ))
        })
    }

    fn records(&mut self, with_entries: bool, visit: Visit<'_, StoredRecord>) -> Result<()> {
        let query = "SELECT version, created, value, collection, id, expires_at, coalesce(schema, 0),
                CASE WHEN $1 THEN entries END,
                CASE WHEN $1 THEN ARRAY (
                    SELECT (SELECT e.id FROM @.leasehold_entries AS e WHERE entry = noted) IS NOT DISTINCT FROM r.id
                    FROM unnest(entries) AS noted) END
            FROM @.leasehold_records AS r LEFT JOIN @.leasehold_details AS d USING (collection, id)
            ORDER BY collection, id";
        self.each(query, &[(&with_entries, Type::BOOL)], &mut |row| {
            let schema = column::<i64>(&row, 6)?.try_into();
            let schema = schema.map_err(|_| damaged("a schema number is out of range"))?;
            visit(StoredRecord {
                address: Address { collection: name(&row, 3)?, id: name(&row, 4)? },
                row: RecordRow { expires_at: expiry(&row, 5)?, schema, ..read_row(&row)? },
                entries: array(&row, 7)?.into_iter().zip(array(&row, 8)?).collect(),
            })
        })
    }

    fn entries(&mut self, owners: &IndexOwners, visit: Visit<'_, StoredEntry>) -> Result<()> {
        let query = "SELECT entry, id, coalesce(entry = ANY (entries), false) AND value IS NOT NULL, expires_at
            FROM @.leasehold_entries AS e
            LEFT JOIN unnest($1, $2) AS owners (index, collection) ON index = substr(entry, 1, 8)
            LEFT JOIN @.leasehold_details AS d USING (collection, id)
            LEFT JOIN @.leasehold_records USING (collection, id) ORDER BY entry";
        let (indexes, names): (Vec<_>, Vec<_>) =
            owners.iter().map(|(index, name)| (&index[..], name.as_bytes())).unzip();
        self.each(
            query,
            &[(&indexes, Type::BYTEA_ARRAY), (&names, Type::BYTEA_ARRAY)],
            &mut |row| {
                let (entry, id) = (column(&row, 0)?, text(column(&row, 1)?)?);
                visit(StoredEntry {
                    entry,
                    id,
                    is_noted: column(&row, 2)?,
                    expires_at: expiry(&row, 3)?,
                })
            },
        )
    }

    fn check_tables(&mut self, visit: Visit<'_, String>) -> Result<()> {
        if self.is_format_1 {
            return Ok(());
        }
        self.each(CHECK_TABLES, &[], &mut |row| visit(column(&row, 0)?))
    }
}

/// The records of format 1, which has neither indexes nor expiry.
impl View for ServerTransaction<'_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.now)
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        let query = "SELECT version, floor, len FROM @.leasehold_collections WHERE name = $1";
        let rows = self.rows(query, &[(&collection.as_bytes(), Type::BYTEA)])?;
        rows.first().map(read_head).transpose().map(Option::unwrap_or_default)
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<RecordRow>> {
        let query = "SELECT version, created, value FROM @.leasehold_records WHERE collection = $1 AND id = $2";
        let rows = self
            .rows(query, &[(&collection.as_bytes(), Type::BYTEA), (&id.as_bytes(), Type::BYTEA)])?;
        rows.first().map(read_row).transpose()
    }

    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()> {
        let (span, seen, sorting) = match order {
            Order::Within { span, .. } if span.is_of_entries => return Ok(()),
            Order::Within { span, is_reversed, changed_after } => {
                (span, changed_after, if *is_reversed { "id DESC" } else { "id" })
            }
            Order::ByVersion(seen) => (&Span::all_ids(), seen, "version"),
        };
        let declare = format!(
            "DECLARE scan NO SCROLL CURSOR FOR SELECT version, created, value, id FROM @.leasehold_records
            WHERE collection = $1 AND id >= $2 AND id < $3 AND version > $4 ORDER BY {sorting}"
        );
        let params: [Param<'_>; _] = [
            (&collection.as_bytes(), Type::BYTEA),
            (&span.from, Type::BYTEA),
            (&span.to, Type::BYTEA),
            (&bigint(seen.get()), Type::INT8),
        ];
        self.rows(&declare, &params)?;
        let mut wants_more = true;
        while wants_more {
            let mut is_empty = true;
            self.each("FETCH 256 FROM scan", &[], &mut |row| {
                let (id, row) = (text(column(&row, 3)?)?, read_row(&row)?);
                wants_more = wants_more && scan.offer(ScannedRow { id, entry: Vec::new(), row });
                is_empty = false;
                Ok(())
            })?;
            wants_more &= !is_empty;
        }
        self.rows("CLOSE scan", &[]).map(drop)
    }

    fn count(&mut self, collection: &str, entries: Option<&Span>, _: Time) -> Result<u64> {
        if entries.is_some() { Ok(0) } else { Ok(self.head(collection)?.len) }
    }

    fn expiring(&mut self, _: usize) -> Result<Vec<(Address, Time)>> {
        Ok(Vec::new())
    }

    /// Only a write asks for this, and that is about to be refused.
    fn idempotency_record(&mut self, _: Secret) -> Result<Option<IdempotencyRecord>> {
        Ok(None)
    }
}
