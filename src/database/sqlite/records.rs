//! The store's rows in SQL.

use super::connection::Sql;
use crate::error::Result;
use crate::lock::{Claims, Handle, LeaseTransaction, Table};
use crate::report::Version;
use crate::rt::{Clock, Time};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, IdempotencyRecord, Mutation, Order, RecordRow, Scan, Stamp,
    Transaction, View,
};

/// A view of the records. With a [`LeaseSource`] as `L`, it is a write transaction.
pub(super) struct RecordTables<'a, L> {
    pub(super) sql: &'a Sql,
    pub(super) clock: &'a Clock,
    pub(super) leases: L,
}

/// Reads the columns `version, created, value`.
fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<RecordRow> {
    Ok(RecordRow {
        version: Version::new(row.get(0)?),
        created: Version::new(row.get(1)?),
        value: row.get(2)?,
    })
}

impl<L> View for RecordTables<'_, L> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.clock.wall())
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        let head = self.sql.optional(
            "SELECT (SELECT max(version) FROM leasehold_changes WHERE collection = ?1), floor, len
             FROM leasehold_collections WHERE name = ?1",
            [collection],
            |row| {
                Ok(CollectionHead {
                    version: Version::new(row.get(0)?),
                    floor: Version::new(row.get(1)?),
                    len: row.get(2)?,
                })
            },
        );
        head.map(Option::unwrap_or_default)
    }

    fn row(&mut self, Address { collection, id }: &Address) -> Result<Option<RecordRow>> {
        self.sql.optional(
            "SELECT version, created, value FROM leasehold_records WHERE collection = ?1 AND id = ?2",
            [collection, id],
            read_row,
        )
    }

    fn stamp(&mut self, Address { collection, id }: &Address) -> Result<Option<Stamp>> {
        self.sql.optional(
            "SELECT version, created FROM leasehold_records
             WHERE collection = ?1 AND id = ?2 AND value IS NOT NULL",
            [collection, id],
            |row| {
                Ok(Stamp { version: Version::new(row.get(0)?), created: Version::new(row.get(1)?) })
            },
        )
    }

    fn scan(&mut self, collection: &str, order: &Order, scan: &mut Scan) -> Result<()> {
        let offer = |row: &rusqlite::Row<'_>| Ok(scan.offer(row.get(3)?, read_row(row)?));
        match order {
            Order::ById(after) => self.sql.each(
                "SELECT version, created, value, id FROM leasehold_records
                 WHERE collection = ?1 AND id > ?2 AND value IS NOT NULL ORDER BY id",
                (collection, after),
                offer,
            ),
            Order::ByVersion(since) => self.sql.each(
                "SELECT version, created, value, id
                 FROM leasehold_changes CROSS JOIN leasehold_records USING (collection, version, id)
                 WHERE collection = ?1 AND version > ?2 ORDER BY leasehold_changes.version",
                (collection, since.get()),
                offer,
            ),
        }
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

impl<L: LeaseSource> Transaction for RecordTables<'_, L> {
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
        for (Address { collection, id }, RecordRow { version, created, value }) in &mutation.rows {
            self.sql.execute(
                "INSERT INTO leasehold_records VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (collection, id) DO UPDATE SET version = ?3, created = ?4, value = ?5",
                (collection, id, version.get(), created.get(), value),
            )?;
            self.sql.execute(
                "INSERT INTO leasehold_changes VALUES (?1, ?2, ?3)",
                (collection, version.get(), id),
            )?;
        }
        for (collection, CollectionHead { floor, len, .. }) in mutation.heads {
            // SQLite leaves a page clean if an update changes none of its bytes.
            self.sql.execute(
                "INSERT INTO leasehold_collections VALUES (?1, ?2, ?3)
                 ON CONFLICT (name) DO UPDATE SET floor = ?2, len = ?3",
                (collection, floor.get(), len),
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
