//! The crate's values as PostgreSQL's types, and back.

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::fault::damaged;
use crate::error::Result;
use crate::rt::{Clock, Time};
use crate::store::Address;

/// The server's time, which [`time`] reads.
macro_rules! now {
    () => {
        "(date_part('epoch', clock_timestamp()) * 1000000)::int8"
    };
}

pub(super) use now;

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|_| damaged("a column is not of the type that it was made with"))
}

/// A `bigint` that holds a count, a version, an id or a time.
pub(super) fn number(row: &Row, index: usize) -> Result<u64> {
    unsigned(column(row, index)?)
}

pub(super) fn unsigned(number: i64) -> Result<u64> {
    number.try_into().map_err(|_| damaged("a number is negative"))
}

/// The row of a statement that always gives one.
pub(super) fn only(rows: &[Row]) -> Result<&Row> {
    if let [row] = rows { Ok(row) } else { Err(damaged("a table has lost or gained a row")) }
}

/// Reads a column of [`now!`]. A manual clock stands in for the server's.
pub(super) fn time(clock: &Clock, row: &Row, index: usize) -> Result<Time> {
    if clock.is_manual() {
        return Ok(clock.wall());
    }
    Ok(Time::from_nanos(number(row, index)?.saturating_mul(1_000)))
}

/// Reads a name or an id.
pub(super) fn text(row: &Row, index: usize) -> Result<&str> {
    str::from_utf8(column(row, index)?).map_err(|_| damaged("a name is not UTF-8"))
}

/// The collections and the ids, as two arrays.
pub(super) fn columns_of<'a>(
    addresses: impl IntoIterator<Item = &'a Address>,
) -> (Vec<&'a [u8]>, Vec<&'a [u8]>) {
    addresses.into_iter().map(|at| (at.collection.as_bytes(), at.id.as_bytes())).unzip()
}

/// Only a time that never comes is too large, and the largest `bigint` never comes either.
pub(super) fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
