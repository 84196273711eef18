//! A write transaction's rows, held in memory between its two round trips.
//!
//! The first locks and fetches all that the writes can touch. The rules then run on this copy, and
//! the second sends what they changed along with the commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Shared;
use super::columns::{bigint, column, number, only, time, unsigned};
use super::connection::Connection;
use super::query::{Query, query};
use super::reads::{read_receipt, receipts};
use super::records::{fetch, store};
use super::server::check_session;
use crate::error::{Code, Error, Result};
use crate::lock::{Claims, Handle, Replica};
use crate::report::Version;
use crate::rt::Time;
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Footprint, IdempotencyRecord, Mutation, Order, RecordRow, Scan, Stamp,
    Transaction, View,
};

/// About how many bytes of values go in one statement. The server counts the time in which it
/// receives one as idle.
const STATEMENT_BYTES: usize = 4 << 20;

pub(super) struct Workspace<'a> {
    replica: &'a Replica,
    now: Time,
    /// The last entry in the lease table's log.
    pub(super) lease_logged: u64,
    heads: Cached<Arc<str>, CollectionHead>,
    stamps: BTreeMap<Address, Stamp>,
    rows: BTreeMap<Address, RecordRow>,
    receipts: Cached<Secret, IdempotencyRecord>,
    sweeps: Vec<(Arc<str>, Version, Version)>,
    purge_until: Option<Time>,
}

/// What exists of the things that were asked for.
struct Cached<K, V> {
    stored: BTreeMap<K, V>,
    changed: BTreeMap<K, V>,
}

impl<K: Ord, V: Clone> Cached<K, V> {
    fn new(stored: BTreeMap<K, V>) -> Self {
        Self { stored, changed: BTreeMap::new() }
    }

    fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        self.changed.get(key).or_else(|| self.stored.get(key)).cloned()
    }
}

impl<'a> Workspace<'a> {
    /// The statements whose answers [`new`](Self::new) takes. Send them once the locks are held.
    pub(super) fn queries(footprint: &Footprint) -> impl Iterator<Item = Query<'_>> {
        let retried =
            (!footprint.idempotency_keys.is_empty()).then(|| receipts(&footprint.idempotency_keys));
        [fetch(footprint)].into_iter().chain(retried)
    }

    pub(super) fn new(
        shared: &'a Shared,
        connection: &mut Connection,
        footprint: &Footprint,
        mut answers: impl Iterator<Item = Vec<tokio_postgres::Row>>,
    ) -> Result<Self> {
        let records = answers.next().unwrap_or_default();
        let found = only(&records)?;
        check_session(connection, column(found, 0)?, column(found, 1)?)?;

        let names: Vec<_> = footprint.collections.iter().collect();
        let heads = tuples(found, 4)?.into_iter().map(|[place, version, floor, len]| {
            let head =
                CollectionHead { version: Version::new(version), floor: Version::new(floor), len };
            (Arc::clone(names[place as usize - 1]), head)
        });
        let stamps = tuples(found, 5)?.into_iter().map(|[place, version, created]| {
            let stamp = Stamp { version: Version::new(version), created: Version::new(created) };
            (footprint.addresses[place as usize - 1].clone(), stamp)
        });
        let mut receipts = BTreeMap::new();
        for row in answers.flatten() {
            receipts.extend(Secret::parse(column(&row, 2)?).zip(Some(read_receipt(&row)?)));
        }
        Ok(Self {
            replica: &shared.mirror.replica,
            now: time(&shared.clock, found, 3)?,
            lease_logged: number(found, 2)?,
            heads: Cached::new(heads.collect()),
            stamps: stamps.collect(),
            rows: BTreeMap::new(),
            receipts: Cached::new(receipts),
            sweeps: Vec::new(),
            purge_until: None,
        })
    }

    /// Sends all but the last of a large change's rows, and returns the statements that remain.
    pub(super) fn flush(&self, connection: &mut Connection) -> Result<Vec<Query<'_>>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for (address, row) in &self.rows {
            if bytes >= STATEMENT_BYTES {
                connection.query(store(&rows, &BTreeMap::new()))?;
                (rows, bytes) = (Vec::new(), 0);
            }
            bytes += address.id.len() + row.value.as_deref().map_or(0, str::len);
            rows.push((address, row));
        }

        let mut queries = Vec::new();
        if !rows.is_empty() || !self.heads.changed.is_empty() {
            queries.push(store(&rows, &self.heads.changed));
        }
        // A sweep reaches no row that a later write has made, so it can as well come after them all.
        for (collection, after, until) in &self.sweeps {
            queries.push(query!(
                "DELETE FROM @.leasehold_records WHERE collection = $1
                    AND version > $2 AND version <= $3 AND version > 0 AND value IS NULL",
                collection.as_bytes(),
                bigint(after.get()),
                bigint(until.get()),
            ));
        }
        if !self.receipts.changed.is_empty() {
            let (keys, (expiries, receipts)): (Vec<_>, (Vec<_>, Vec<_>)) =
                (self.receipts.changed.iter())
                    .map(|(key, stored)| {
                        (key.expose(), (bigint(stored.expires_at.as_nanos()), &*stored.json))
                    })
                    .unzip();
            queries.push(query!(
                "INSERT INTO @.leasehold_receipts
                 SELECT * FROM unnest($1::text[], $2::int8[], $3::text[]) ON CONFLICT (key)
                 DO UPDATE SET expires_at = excluded.expires_at, receipt = excluded.receipt",
                keys,
                expiries,
                receipts,
            ));
        }
        // Other collections' receipts are not locked. Going last and skipping what is busy, this
        // neither waits for their writers nor deadlocks with them.
        if let Some(now) = self.purge_until {
            queries.push(query!(
                "DELETE FROM @.leasehold_receipts WHERE key = ANY (ARRAY (
                    SELECT key FROM @.leasehold_receipts WHERE expires_at <= $1
                    ORDER BY expires_at LIMIT 1024 FOR UPDATE SKIP LOCKED))",
                bigint(now.as_nanos()),
            ));
        }
        Ok(queries)
    }
}

fn tuples<const N: usize>(row: &tokio_postgres::Row, index: usize) -> Result<Vec<[u64; N]>> {
    let numbers = column::<Vec<i64>>(row, index)?.into_iter().map(unsigned);
    Ok(numbers.collect::<Result<Vec<_>>>()?.as_chunks().0.to_vec())
}

impl View for Workspace<'_> {
    fn now(&mut self) -> Result<Time> {
        Ok(self.now)
    }

    fn head(&mut self, collection: &str) -> Result<CollectionHead> {
        Ok(self.heads.get(collection).unwrap_or_default())
    }

    fn stamp(&mut self, address: &Address) -> Result<Option<Stamp>> {
        Ok(self
            .rows
            .get(address)
            .map_or_else(|| self.stamps.get(address).copied(), RecordRow::stamp))
    }

    fn row(&mut self, _: &Address) -> Result<Option<RecordRow>> {
        Err(beyond_the_footprint())
    }

    fn scan(&mut self, _: &str, _: Order<'_>, _: &mut Scan) -> Result<()> {
        Err(beyond_the_footprint())
    }

    fn idempotency_record(&mut self, key: Secret) -> Result<Option<IdempotencyRecord>> {
        Ok(self.receipts.get(&key))
    }
}

fn beyond_the_footprint() -> Error {
    Error::new(Code::Storage, "a write cannot read the values of records")
}

impl Transaction for Workspace<'_> {
    fn check_lease(&mut self, handle: Handle) -> Result<()> {
        self.replica.peek(|table| table.check_write(handle, &[])).map(drop)
    }

    fn is_held_by_another(&mut self, claims: &Claims, own: Option<Handle>) -> bool {
        self.replica.peek(|table| table.is_held_by_another(claims, own))
    }

    fn apply(&mut self, mutation: Mutation) -> Result<()> {
        let Mutation { sweeps, rows, heads, purge_until, idempotency_records } = mutation;
        self.sweeps.extend(sweeps);
        self.rows.extend(rows);
        self.heads.changed.extend(heads);
        self.purge_until = purge_until.or(self.purge_until);
        self.receipts.changed.extend(idempotency_records);
        Ok(())
    }
}
