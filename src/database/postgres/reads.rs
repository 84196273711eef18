//! Reads of the store, which take no lock and run on their caller's thread.

use std::slice;

use super::Shared;
use super::columns::{bigint, column, columns_of, now, number, only, text, time};
use super::connection::Connection;
use super::query::{Query, query};
use super::wire::Limit;
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Result};
use crate::report::Version;
use crate::rt::{Clock, Time};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, IdempotencyRecord, Isolation, Order, RecordRow, Scan, View,
};

/// The most rows that one statement fetches.
const CHUNK_ROWS: usize = 1_024;
/// A scan's statement ends with the row that takes it past this.
const CHUNK_BYTES: usize = RECORD_BYTES.max;

/// Cuts the rows of `$rows` off at `$4` bytes. `octet_length` does not fetch a long value.
macro_rules! chunk {
    ($rows:literal, $order:literal) => {
        concat!(
            "SELECT version, created, value, id FROM (
                SELECT *, sum(size) OVER (ORDER BY ",
            $order,
            " ROWS UNBOUNDED PRECEDING) - size AS before FROM (
                    SELECT *, coalesce(octet_length(value), 0) AS size FROM @.leasehold_records ",
            $rows,
            " ORDER BY ",
            $order,
            " LIMIT $3) AS sized
            ) AS summed WHERE before < $4 ORDER BY ",
            $order
        )
    };
}

pub(super) fn read(
    shared: &Shared,
    isolation: Isolation,
    limit: Limit,
    work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
) -> Result<()> {
    let mut loan = shared.pool.borrow(limit)?;
    loop {
        let may_be_stale = loan.is_connected();
        let connection = loan.connection(&shared.server, limit)?;
        let mut reader = Reader { connection, clock: &shared.clock, isolation, has_begun: false };
        let result = work(&mut reader);
        if result.is_err() || reader.has_begun {
            connection.recover();
        }
        let is_storage = result.as_ref().is_err_and(|error| error.code() == Code::Storage);
        if !(is_storage && may_be_stale && connection.is_lost()) {
            return result;
        }
    }
}

struct Reader<'a> {
    connection: &'a mut Connection,
    clock: &'a Clock,
    isolation: Isolation,
    has_begun: bool,
}

impl Reader<'_> {
    fn query(&mut self, query: Query<'_>) -> Result<Vec<tokio_postgres::Row>> {
        if self.isolation == Isolation::Latest || self.has_begun {
            return self.connection.query(query);
        }
        self.has_begun = true;
        let begin = query!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        Ok(self.connection.pipeline(&[begin, query])?.pop().unwrap_or_default())
    }
}

impl View for Reader<'_> {
    fn now(&mut self) -> Result<Time> {
        let rows = self.query(query!(concat!("SELECT ", now!())))?;
        time(self.clock, only(&rows)?, 0)
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        let rows = self.query(query!(
            "SELECT version, floor, len FROM @.leasehold_collections WHERE name = $1",
            collection.as_bytes(),
        ))?;
        rows.first().map_or(Ok(CollectionHead::default()), read_head)
    }

    fn row(&mut self, address: &Address) -> Result<Option<RecordRow>> {
        Ok(self.rows(slice::from_ref(address))?.pop().flatten())
    }

    fn rows(&mut self, addresses: &[Address]) -> Result<Vec<Option<RecordRow>>> {
        let mut found = Vec::with_capacity(addresses.len());
        for addresses in addresses.chunks(CHUNK_ROWS) {
            let (collections, ids) = columns_of(addresses);
            let rows = self.query(query!(
                "SELECT version, created, value
                 FROM ROWS FROM (unnest($1::bytea[]), unnest($2::bytea[])) WITH ORDINALITY
                     AS wanted (collection, id, place)
                 LEFT JOIN LATERAL (
                     SELECT version, created, value FROM @.leasehold_records
                     WHERE collection = wanted.collection AND id = wanted.id LIMIT 1
                 ) AS found ON true ORDER BY place",
                collections,
                ids,
            ))?;
            for row in &rows {
                found.push(column::<Option<i64>>(row, 0)?.map(|_| read_row(row)).transpose()?);
            }
        }
        Ok(found)
    }

    fn scan(&mut self, collection: &str, order: Order<'_>, rows: &mut Scan) -> Result<()> {
        let mut last: Option<(String, Version)> = None;
        loop {
            let (name, count) = (collection.as_bytes(), rows.rows_wanted().min(CHUNK_ROWS));
            let (max_rows, max_bytes) = (count as i64, CHUNK_BYTES as i64);
            let chunk = self.query(match order {
                Order::ById(after) => query!(
                    chunk!("WHERE collection = $1 AND id > $2 AND value IS NOT NULL", "id"),
                    name,
                    last.as_ref().map_or(after, |(id, _)| id).as_bytes(),
                    max_rows,
                    max_bytes,
                ),
                Order::ByVersion(since) => query!(
                    chunk!("WHERE collection = $1 AND version > $2 AND version > 0", "version"),
                    name,
                    bigint(last.as_ref().map_or(since, |(_, version)| *version).get()),
                    max_rows,
                    max_bytes,
                ),
            })?;
            let mut bytes = 0;
            for row in &chunk {
                let (id, row) = (text(row, 3)?, read_row(row)?);
                bytes += row.value.as_deref().map_or(0, str::len);
                last = Some((id.to_owned(), row.version));
                if !rows.offer(id.to_owned(), row) {
                    return Ok(());
                }
            }
            if chunk.len() < count && bytes < CHUNK_BYTES {
                return Ok(());
            }
        }
    }

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>> {
        self.query(receipts(&[key]))?.first().map(read_receipt).transpose()
    }
}

/// Gives `expires_at, receipt, key` for those of `keys` that have a receipt.
pub(super) fn receipts(keys: &[Secret]) -> Query<'static> {
    query!(
        "SELECT expires_at, receipt, key FROM @.leasehold_receipts WHERE key = ANY ($1)",
        keys.iter().map(|key| key.expose()).collect::<Vec<_>>(),
    )
}

pub(super) fn read_receipt(row: &tokio_postgres::Row) -> Result<IdempotencyRecord> {
    Ok(IdempotencyRecord { expires_at: Time::from_nanos(number(row, 0)?), json: column(row, 1)? })
}

/// Reads the columns `version, created, value`.
fn read_row(row: &tokio_postgres::Row) -> Result<RecordRow> {
    Ok(RecordRow {
        version: Version::new(number(row, 0)?),
        created: Version::new(number(row, 1)?),
        value: column::<Option<&str>>(row, 2)?.map(Into::into),
    })
}

/// Reads the columns `version, floor, len`.
fn read_head(row: &tokio_postgres::Row) -> Result<CollectionHead> {
    let (version, floor) = (Version::new(number(row, 0)?), Version::new(number(row, 1)?));
    Ok(CollectionHead { version, floor, len: number(row, 2)? })
}
