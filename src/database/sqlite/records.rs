//! The store's rows in SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::Row;

use super::connection::Sql;
use crate::error::Result;
use crate::lock::{Claims, Handle, LeaseTransaction, Table};
use crate::report::Version;
use crate::rt::{Clock, Time};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, IdempotencyRecord, Mutation, Order, RecordRow, Scan, ScannedRow, Span,
    Stamp, View, WriteView,
};

/// A view of the records. With a [`LeaseSource`] as `L`, it is a write transaction.
pub(super) struct RecordTables<'a, L> {
    pub(super) sql: &'a Sql,
    pub(super) clock: &'a Clock,
    pub(super) leases: L,
}

/// A query whose first columns are those that [`read_stamp`] reads.
macro_rules! select {
    ($($rest:literal),+) => { concat!("SELECT version, created, expires_at, schema", $($rest),+) };
}

/// The queries for a span, forwards and in reverse.
macro_rules! both_ways {
    ($query:literal) => {
        [select!($query), select!($query, " DESC")]
    };
}

/// The ends of a span need not be UTF-8, but SQLite compares text as bytes.
const IDS: [&str; 2] = both_ways!(
    ", value, id FROM leasehold_records
     WHERE collection = ?1 AND id >= CAST(?2 AS TEXT) AND id < CAST(?3 AS TEXT)
         AND value IS NOT NULL AND version > ?4 ORDER BY id"
);
const ENTRIES: [&str; 2] = both_ways!(
    ", value, id, entry FROM leasehold_entries CROSS JOIN leasehold_records USING (id)
     WHERE entry >= ?2 AND entry < ?3 AND collection = ?1 AND version > ?4 ORDER BY entry"
);

fn read_stamp(row: &Row<'_>) -> rusqlite::Result<Stamp> {
    Ok(Stamp {
        version: Version::new(row.get(0)?),
        created: Version::new(row.get(1)?),
        expires_at: row.get::<_, Option<_>>(2)?.map(Time::from_nanos),
        schema: row.get::<_, Option<_>>(3)?.unwrap_or_default(),
    })
}

/// Reads a stamp, and then the value.
pub(super) fn read_row(row: &Row<'_>) -> rusqlite::Result<RecordRow> {
    let Stamp { version, created, expires_at, schema } = read_stamp(row)?;
    Ok(RecordRow { version, created, value: row.get(4)?, expires_at, schema })
}

impl<L> View for RecordTables<'_, L> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.clock.wall())
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        let head = self.sql.optional(
            "SELECT (SELECT max(version) FROM leasehold_changes WHERE collection = ?1), floor, len, settings
             FROM leasehold_collections WHERE name = ?1",
            [collection],
            |row| {
                Ok(CollectionHead {
                    version: Version::new(row.get::<_, Option<_>>(0)?.unwrap_or_default()),
                    floor: Version::new(row.get(1)?),
                    len: row.get(2)?,
                    settings: row.get(3)?,
                })
            },
        );
        head.map(Option::unwrap_or_default)
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<RecordRow>> {
        let query = select!(", value FROM leasehold_records WHERE collection = ?1 AND id = ?2");
        self.sql.optional(query, [collection, id], read_row)
    }

    fn stamp(&mut self, Address { collection, id }: &Address) -> Result<Option<Stamp>> {
        let query = select!(
            " FROM leasehold_records WHERE collection = ?1 AND id = ?2 AND value IS NOT NULL"
        );
        self.sql.optional(query, [collection, id], read_stamp)
    }

    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()> {
        let has_entries = matches!(order, Order::Within { span, .. } if span.is_of_entries);
        let offer = |row: &Row<'_>| {
            let entry = if has_entries { row.get(6)? } else { Vec::new() };
            Ok(scan.offer(ScannedRow { id: row.get(5)?, entry, row: read_row(row)? }))
        };
        match order {
            Order::Within { span, is_reversed, changed_after } => {
                let query = if has_entries { ENTRIES } else { IDS }[usize::from(*is_reversed)];
                self.sql.each(query, (collection, &span.from, &span.to, changed_after.get()), offer)
            }
            Order::ByVersion(since) => self.sql.each(
                select!(
                    ", value, id
                     FROM leasehold_changes CROSS JOIN leasehold_records USING (collection, version, id)
                     WHERE collection = ?1 AND version > ?2 ORDER BY leasehold_changes.version"
                ),
                (collection, since.get()),
                offer,
            ),
        }
    }

    fn count(&mut self, collection: &str, entries: Option<&Span>, now: Time) -> Result<u64> {
        let (now, count) = (now.as_nanos(), |row: &Row<'_>| row.get(0));
        let Some(Span { from, to, .. }) = entries else {
            let expired = "SELECT count(*) FROM leasehold_records WHERE expires_at <= ?2 AND +collection = ?1";
            let expired = self.sql.one(expired, (collection, now), count)?;
            return Ok(self.head(collection)?.len.saturating_sub(expired));
        };
        self.sql.one(
            "SELECT count(*) FROM leasehold_entries WHERE entry >= ?3 AND entry < ?4 AND id NOT IN
                 (SELECT id FROM leasehold_records WHERE expires_at <= ?2 AND +collection = ?1)",
            (collection, now, from, to),
            count,
        )
    }

    fn expiring(&mut self, most: usize) -> Result<Vec<(Address, Time)>> {
        let mut found = Vec::new();
        self.sql.each(
            "SELECT collection, id, expires_at FROM leasehold_records
             WHERE expires_at IS NOT NULL ORDER BY expires_at",
            [],
            |row| {
                let address = Address { collection: row.get(0)?, id: row.get(1)? };
                found.push((address, Time::from_nanos(row.get(2)?)));
                Ok(found.len() < most)
            },
        )?;
        Ok(found)
    }

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>> {
        self.sql.optional(
            "SELECT expires_at, receipt FROM leasehold_receipts WHERE key = ?1",
            [key.expose()],
            |row| {
                Ok(IdempotencyRecord {
                    expires_at: Time::from_nanos(row.get(0)?),
                    json: row.get(1)?,
                })
            },
        )
    }
}

/// Where a write transaction looks leases up.
pub(super) trait LeaseSource {
    fn with_table<R>(&self, look: impl FnOnce(&Table) -> R) -> R;
}

impl LeaseSource for &Table {
    fn with_table<R>(&self, look: impl FnOnce(&Table) -> R) -> R {
        look(self)
    }
}

impl LeaseSource for &LeaseTransaction<'_> {
    fn with_table<R>(&self, look: impl FnOnce(&Table) -> R) -> R {
        self.with(|state| look(&state.table))
    }
}

impl<L: LeaseSource> WriteView for RecordTables<'_, L> {
    fn check_lease(&mut self, handle: Handle) -> Result<()> {
        self.leases.with_table(|table| table.check_write(handle, &[])).map(drop)
    }

    fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool {
        self.leases.with_table(|table| table.is_held_by_another(claims, own))
    }

    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        for (collection, _, until) in &mutation.sweeps {
            self.sql.execute(
                "DELETE FROM leasehold_records
                 WHERE collection = ?1 AND version <= ?2 AND value IS NULL AND id IN
                     (SELECT id FROM leasehold_changes WHERE collection = ?1 AND version <= ?2)",
                (collection, until.get()),
            )?;
            self.sql.execute(
                "DELETE FROM leasehold_changes WHERE collection = ?1 AND version <= ?2",
                (collection, until.get()),
            )?;
        }
        let mut entries: BTreeMap<_, _> =
            mutation.entries.iter().map(|(at, new)| (at, new)).collect();
        for (address @ Address { collection, id }, row) in &mutation.rows {
            let list = entries.remove(address).map(|new| set_entries(self.sql, address, new));
            let RecordRow { version, created, value, expires_at, schema } = row;
            // A column that is NULL is read without going through the pages of a long value before it.
            let (expires_at, schema) =
                (expires_at.map(Time::as_nanos), Some(schema).filter(|it| **it > 0));
            self.sql.execute(
                "INSERT INTO leasehold_records VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT (collection, id) DO UPDATE
                 SET version = ?3, created = ?4, value = ?5, expires_at = ?6, schema = ?7, entries = ?8",
                (collection, id, version.get(), created.get(), value, expires_at, schema, list.transpose()?.flatten()),
            )?;
            self.sql.execute(
                "INSERT INTO leasehold_changes VALUES (?1, ?2, ?3)",
                (collection, version.get(), id),
            )?;
        }
        for (address @ Address { collection, id }, new) in entries {
            self.sql.execute(
                "UPDATE leasehold_records SET entries = ?3
                 WHERE collection = ?1 AND id = ?2 AND entries IS NOT ?3",
                (collection, id, set_entries(self.sql, address, new)?),
            )?;
        }
        for (collection, CollectionHead { floor, len, settings, .. }) in mutation.heads {
            // SQLite leaves a page clean if an update changes none of its bytes.
            self.sql.execute(
                "INSERT INTO leasehold_collections VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT (name) DO UPDATE SET floor = ?2, len = ?3, settings = ?4",
                (collection, floor.get(), len, settings),
            )?;
        }
        if let Some(now) = mutation.purge_until {
            self.sql.execute(
                "DELETE FROM leasehold_receipts WHERE expires_at <= ?1",
                [now.as_nanos()],
            )?;
        }
        for (key, IdempotencyRecord { expires_at, json }) in mutation.idempotency_records {
            self.sql.execute(
                "REPLACE INTO leasehold_receipts VALUES (?1, ?2, ?3)",
                (key.expose(), expires_at.min(Time::LAST).as_nanos(), json),
            )?;
        }
        Ok(())
    }
}

/// Takes a record's column `entries` apart.
pub(super) fn noted_entries(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = list.split_first_chunk()?;
        let (entry, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        list = rest;
        Some(entry)
    })
}

/// Makes `entries`, which are in order, the record's only ones. It writes only those that differ, and
/// gives the list of them that the record's own row is to have.
fn set_entries(
    sql: &Sql,
    Address { collection, id }: &Address,
    entries: &[Arc<[u8]>],
) -> Result<Option<Vec<u8>>> {
    let list =
        "SELECT coalesce(entries, x'') FROM leasehold_records WHERE collection = ?1 AND id = ?2";
    let old_list: Vec<u8> =
        sql.optional(list, [collection, id], |row| row.get(0))?.unwrap_or_default();
    let old: Vec<_> = noted_entries(&old_list).collect();
    for gone in old.iter().filter(|old| entries.binary_search_by(|new| (**new).cmp(old)).is_err()) {
        sql.execute("DELETE FROM leasehold_entries WHERE entry = ?1", [gone])?;
    }
    let mut list = Vec::new();
    for entry in entries.iter().map(|entry| &**entry) {
        list.extend((entry.len() as u16).to_be_bytes().iter().chain(entry));
        if old.binary_search(&entry).is_err() {
            sql.execute("REPLACE INTO leasehold_entries VALUES (?1, ?2)", (entry, id))?;
        }
    }
    Ok(Some(list).filter(|list| !list.is_empty()))
}
