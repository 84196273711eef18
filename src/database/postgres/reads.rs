//! Answers the store's queries. Each takes one call, unless it is for more than one answer can hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Param, array, bigint, column, damaged, unsigned};
use super::runtime::Caller;
use super::server::Server;
use crate::bounds::RECORD_BYTES;
use crate::database::format::KNOWN_FEATURES;
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::secret::Secret;
use crate::store::{Address, CollectionHead, Fetched, Order, Query, RecordRow, ScanSize, Scanned};

/// The most that one call fetches.
const CHUNK: ScanSize = ScanSize { rows: 8192, bytes: RECORD_BYTES.max };

/// The texts that call the two procedures.
pub(super) struct ReadStatements {
    read: String,
    scan: String,
}

impl ReadStatements {
    pub(super) fn new(server: &Server) -> Self {
        Self { read: server.statement("read", 6), scan: server.statement("scan", 6) }
    }
}

pub(super) struct Reader<'a> {
    pub(super) server: &'a Server,
    pub(super) statements: &'a ReadStatements,
    pub(super) caller: &'a Caller,
}

impl Reader<'_> {
    pub(super) async fn run(&self, query: Query) -> Result<Fetched> {
        let collections = match query {
            Query::Records(addresses, retry) => return self.records(&addresses, retry).await,
            Query::Page(name, order, size) => self.scan(&[name], &[order], size).await?,
            Query::Everything(names) => self.everything(&names).await?,
        };
        Ok(Fetched { collections, ..Fetched::default() })
    }

    async fn records(&self, addresses: &[Address], retry: Option<Secret>) -> Result<Fetched> {
        let (mut fetched, retry) = (Fetched::default(), retry.map(Secret::expose));
        loop {
            let chunk = addresses[fetched.records.len()..].iter().take(CHUNK.rows);
            let (names, ids): (Vec<_>, Vec<_>) =
                chunk.map(|at| (at.collection.as_bytes(), at.id.as_bytes())).unzip();
            let params: [Param<'_>; _] = [
                (&KNOWN_FEATURES, Type::TEXT_ARRAY),
                (&self.server.manual_time(), Type::INT8),
                (&names, Type::BYTEA_ARRAY),
                (&ids, Type::BYTEA_ARRAY),
                (&retry, Type::TEXT),
                (&bigint(CHUNK.bytes), Type::INT8),
            ];
            let answer = self.call(&self.statements.read, &params).await?;
            fetched.records.extend(rows(&answer, 0)?);
            if fetched.records.len() >= addresses.len() {
                return Ok(Fetched { outcome: column(&answer, 3)?, ..fetched });
            }
        }
    }

    /// One page of each collection, all at one instant.
    async fn scan(
        &self,
        names: &[Arc<str>],
        from: &[Order],
        size: ScanSize,
    ) -> Result<Vec<Scanned>> {
        let names: Vec<_> = names.iter().map(|name| name.as_bytes()).collect();
        let (after_ids, after_versions): (Vec<_>, Vec<_>) = (from.iter())
            .map(|order| match order {
                Order::ById(id) => (Some(id.as_bytes()), 0),
                Order::ByVersion(version) => (None, bigint(version.get())),
            })
            .unzip();
        let params: [Param<'_>; _] = [
            (&KNOWN_FEATURES, Type::TEXT_ARRAY),
            (&names, Type::BYTEA_ARRAY),
            (&after_ids, Type::BYTEA_ARRAY),
            (&after_versions, Type::INT8_ARRAY),
            (&bigint(size.rows), Type::INT8),
            (&bigint(size.bytes), Type::INT8),
        ];
        let answer = self.call(&self.statements.scan, &params).await?;

        let text = |id: Vec<u8>| String::from_utf8(id).map_err(|_| damaged("an id is not UTF-8"));
        let ids: Vec<_> = array(&answer, 1)?.into_iter().map(text).collect::<Result<_>>()?;
        let mut rows = ids.into_iter().zip(rows(&answer, 2)?.into_iter().flatten());
        let heads: Vec<_> = array(&answer, 0)?.into_iter().map(unsigned).collect::<Result<_>>()?;
        let scanned =
            heads.as_chunks().0.iter().map(|&[version, floor, len, count, more]| Scanned {
                head: CollectionHead {
                    version: Version::new(version),
                    floor: Version::new(floor),
                    len,
                },
                rows: rows.by_ref().take(count as usize).collect(),
                more: more != 0,
            });
        Ok(scanned.collect())
    }

    /// Whole collections at one instant, without keeping a snapshot open on the server.
    ///
    /// It reads them page by page, and then follows their changes since the first page. When one call
    /// has given all the changes that were left, the copy is what the server had during that call.
    async fn everything(&self, names: &[Arc<str>]) -> Result<Vec<Scanned>> {
        'afresh: loop {
            let mut from = vec![Order::FROM_THE_START; names.len()];
            let mut pages = self.scan(names, &from, CHUNK).await?;
            if pages.iter().all(|page| !page.more) {
                return Ok(pages);
            }
            let first_versions: Vec<_> = pages.iter().map(|page| page.head.version).collect();
            let mut copies = vec![BTreeMap::new(); names.len()];
            loop {
                let mut is_caught_up = true;
                for (n, Scanned { head, rows, more }) in pages.iter_mut().enumerate() {
                    let last = rows.last();
                    is_caught_up &= !*more && matches!(from[n], Order::ByVersion(_));
                    from[n] = match &from[n] {
                        Order::ByVersion(since) if *since < head.floor => continue 'afresh,
                        Order::ByVersion(since) => {
                            Order::ByVersion(last.map_or(*since, |(_, row)| row.version))
                        }
                        Order::ById(_) if !*more => Order::ByVersion(first_versions[n]),
                        Order::ById(after) => {
                            Order::ById(last.map_or(after.as_str(), |(id, _)| id).into())
                        }
                    };
                    copies[n].extend(rows.drain(..));
                }
                if is_caught_up {
                    let present = |(_, row): &(String, RecordRow)| row.value.is_some();
                    for (page, copy) in pages.iter_mut().zip(copies) {
                        page.rows.extend(copy.into_iter().filter(present));
                    }
                    return Ok(pages);
                }
                pages = self.scan(names, &from, CHUNK).await?;
            }
        }
    }

    /// Makes a call, and again if it met a lock, or once more if its connection was lost.
    async fn call(&self, sql: &str, params: &[Param<'_>]) -> Result<Row> {
        let mut has_lost_one = false;
        while !self.caller.has_gone() {
            let mut slot = self.server.connector.connection(self.caller).await?;
            match slot.connected().call(sql, params, self.caller).await {
                Ok(answer) => return Ok(answer),
                Err(CallError::Contended) => {}
                Err(CallError::Lost(_)) if !has_lost_one => has_lost_one = true,
                Err(failure) => return Err(failure.to_error(false)),
            }
        }
        Err(Error::new(Code::Cancelled, "the caller has gone"))
    }
}

/// Reads the three arrays of versions, births and contents that start at column `first`.
fn rows(answer: &Row, first: usize) -> Result<Vec<Option<RecordRow>>> {
    let (versions, births) =
        (array::<Option<i64>>(answer, first)?, array::<Option<i64>>(answer, first + 1)?);
    let contents = array::<Option<&str>>(answer, first + 2)?;
    let row = |((version, created), value): ((Option<i64>, Option<i64>), Option<&str>)| {
        let Some((version, created)) = version.zip(created) else { return Ok(None) };
        let (version, created) =
            (Version::new(unsigned(version)?), Version::new(unsigned(created)?));
        Ok(Some(RecordRow { version, created, value: value.map(Into::into) }))
    };
    versions.into_iter().zip(births).zip(contents).map(row).collect()
}
