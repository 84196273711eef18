//! Answers the store's queries. Each takes one call, unless it is for more than one answer can hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Param, array, bigint, column, damaged, unsigned};
use super::names::Bytea;
use super::runtime::Caller;
use super::server::Server;
use crate::bounds::RECORD_BYTES;
use crate::database::format::KNOWN_FEATURES;
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::rt::Time;
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, Fetched, Order, PageQuery, Query, Reads, RecordRow, ScanSize, Scanned,
    ScannedRow, Span, has_expired,
};

/// The most that one call fetches of what may take several.
const CHUNK: ScanSize = ScanSize { rows: 8192, bytes: RECORD_BYTES.max };

pub(super) struct Reader<'a> {
    pub(super) server: &'a Server,
    pub(super) statement: &'a str,
    pub(super) caller: &'a Caller,
}

/// The parameters of `leasehold_run_reads`, which says what they mean.
#[derive(Default)]
struct Request<'a> {
    versions: &'a [Address],
    records: &'a [Address],
    pages: Vec<PageRequest<'a>>,
    retry: Option<Secret>,
    expiring: usize,
}

#[derive(Default, Serialize)]
struct PageRequest<'a> {
    name: Bytea<'a>,
    kind: &'static str,
    is_reversed: bool,
    first: Bytea<'a>,
    past: Bytea<'a>,
    seen: i64,
    most_rows: i64,
    most_bytes: i64,
}

impl<'a> PageRequest<'a> {
    fn of(PageQuery { collection, order, size }: &'a PageQuery) -> Self {
        let (page, seen) = match order {
            Order::ByVersion(seen) => (Self::new(collection, "changes", None), seen),
            Order::Within { span, is_reversed, changed_after } => {
                let kind = if span.is_of_entries { "entries" } else { "ids" };
                let page = Self::new(collection, kind, Some(span));
                (Self { is_reversed: *is_reversed, ..page }, changed_after)
            }
        };
        let (most_rows, most_bytes) = (bigint(size.rows), bigint(size.bytes));
        Self { seen: bigint(seen.get()), most_rows, most_bytes, ..page }
    }

    fn new(collection: &'a str, kind: &'static str, span: Option<&'a Span>) -> Self {
        let (first, past) =
            span.map(|span| (Bytea(&span.from), Bytea(&span.to))).unwrap_or_default();
        Self { name: Bytea(collection.as_bytes()), kind, first, past, ..Self::default() }
    }
}

impl Reader<'_> {
    pub(super) fn statement(server: &Server) -> String {
        server.statement("read", 9)
    }

    pub(super) async fn run(&self, query: Query) -> Result<Fetched> {
        match &query {
            Query::Records(addresses, retry) => self.records(addresses, *retry).await,
            Query::Together(Reads { versions, records, pages }) => {
                let pages: Vec<_> = pages.iter().map(PageRequest::of).collect();
                let expiring =
                    pages.iter().any(|it| it.kind == "changes" && it.most_rows > 0).into();
                let mut fetched =
                    self.ask(Request { versions, records, pages, retry: None, expiring }).await?;
                fetched.next_expiry = fetched.expiring.pop().map(|(_, at)| at);
                Ok(fetched)
            }
            Query::Everything(names) => self.everything(names).await,
            Query::Count(name, entries) => {
                let kind = if entries.is_some() { "count of entries" } else { "count of records" };
                let pages = vec![PageRequest::new(name, kind, entries.as_ref())];
                self.ask(Request { pages, ..Request::default() }).await
            }
            &Query::Expiring(expiring) => {
                self.ask(Request { expiring, ..Request::default() }).await
            }
        }
    }

    async fn records(&self, addresses: &[Address], retry: Option<Secret>) -> Result<Fetched> {
        let mut records = Vec::new();
        loop {
            let rest = &addresses[records.len()..];
            let chunk = &rest[..rest.len().min(CHUNK.rows)];
            let mut fetched =
                self.ask(Request { records: chunk, retry, ..Request::default() }).await?;
            records.append(&mut fetched.records);
            if records.len() >= addresses.len() {
                return Ok(Fetched { records, ..fetched });
            }
        }
    }

    /// Whole collections at one instant, without keeping a snapshot open on the server.
    ///
    /// It reads them page by page, and then follows their changes since the first page. When one call
    /// has given all the changes that were left, the copy is what the server had during that call.
    async fn everything(&self, names: &[Arc<str>]) -> Result<Fetched> {
        let share = |whole: usize| whole.div_ceil(names.len().max(1));
        let size = ScanSize { rows: share(CHUNK.rows), bytes: share(CHUNK.bytes) };
        let first_page =
            |name| PageQuery { collection: Arc::clone(name), order: Order::by_id(), size };
        'afresh: loop {
            let mut queries: Vec<_> = names.iter().map(first_page).collect();
            let mut fetched = self.pages(&queries).await?;
            if fetched.pages.iter().all(|page| !page.more) {
                return Ok(fetched);
            }
            let first_versions: Vec<_> =
                fetched.pages.iter().map(|page| page.head.version).collect();
            let mut copies = vec![BTreeMap::new(); names.len()];
            loop {
                let mut is_caught_up = true;
                for (n, Scanned { head, rows, more }) in fetched.pages.iter_mut().enumerate() {
                    let order = &mut queries[n].order;
                    is_caught_up &= !*more && matches!(order, Order::ByVersion(_));
                    match (&mut *order, rows.last()) {
                        (Order::ByVersion(since), _) if *since < head.floor => continue 'afresh,
                        (Order::ByVersion(since), last) => {
                            *since = last.map_or(*since, |it| it.row.version)
                        }
                        (Order::Within { span, .. }, Some(last)) if *more => {
                            span.advance_past(last.position(), false);
                        }
                        (Order::Within { .. }, _) => *order = Order::ByVersion(first_versions[n]),
                    }
                    copies[n].extend(rows.drain(..).map(|found| (found.id.clone(), found)));
                }
                if is_caught_up {
                    let is_present = |ScannedRow { row, .. }: &ScannedRow| {
                        row.value.is_some() && !has_expired(row.expires_at, fetched.now)
                    };
                    for (page, copy) in fetched.pages.iter_mut().zip(copies) {
                        page.rows.extend(copy.into_values().filter(is_present));
                    }
                    return Ok(fetched);
                }
                fetched = self.pages(&queries).await?;
            }
        }
    }

    async fn pages(&self, queries: &[PageQuery]) -> Result<Fetched> {
        self.ask(Request {
            pages: queries.iter().map(PageRequest::of).collect(),
            ..Request::default()
        })
        .await
    }

    async fn ask(&self, request: Request<'_>) -> Result<Fetched> {
        let (names, ids): (Vec<_>, Vec<_>) = (request.versions.iter().chain(request.records))
            .map(|at| (at.collection.as_bytes(), at.id.as_bytes()))
            .unzip();
        let pages = serde_json::to_string(&request.pages).map_err(Error::other)?;
        let params: [Param<'_>; _] = [
            (&KNOWN_FEATURES, Type::TEXT_ARRAY),
            (&self.server.manual_time(), Type::INT8),
            (&names, Type::BYTEA_ARRAY),
            (&ids, Type::BYTEA_ARRAY),
            (&(request.versions.len() as i32), Type::INT4),
            (&bigint(CHUNK.bytes), Type::INT8),
            (&pages, Type::TEXT),
            (&request.retry.map(Secret::expose), Type::TEXT),
            (&(request.expiring as i32), Type::INT4),
        ];
        read_answer(&self.call(self.statement, &params).await?, &request)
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

fn read_answer(answer: &Row, request: &Request<'_>) -> Result<Fetched> {
    let now = time(column(answer, 0)?)?;
    let mut fetched = Fetched { now, outcome: column(answer, 4)?, ..Fetched::default() };
    let mut rows = rows(answer, now)?.into_iter();
    let mut addressed = rows.by_ref().take(column::<i32>(answer, 1)? as usize);
    let versions = addressed.by_ref().take(request.versions.len());
    fetched.versions = versions.map(|row| row.map_or(Version::ZERO, |row| row.version)).collect();
    fetched.records = addressed.collect();

    let ids = array(answer, 5)?.into_iter().zip(array(answer, 6)?);
    let mut found = ids
        .zip(rows.flatten())
        .map(|((id, entry), row)| Ok(ScannedRow { id: text(id)?, entry, row }));
    let heads: Vec<_> = array(answer, 2)?.into_iter().map(unsigned).collect::<Result<_>>()?;
    let heads = heads.as_chunks().0.iter().zip(array::<&str>(answer, 3)?);
    for ((&[version, floor, len, count, more], settings), page) in heads.zip(&request.pages) {
        let (version, floor) = (Version::new(version), Version::new(floor));
        let head = CollectionHead { version, floor, len, settings: settings.into() };
        let rows = found.by_ref().take(if page.most_rows > 0 { count as usize } else { 0 });
        fetched.pages.push(Scanned { head, rows: rows.collect::<Result<_>>()?, more: more != 0 });
        fetched.count = count;
    }

    let addresses = array(answer, 12)?.into_iter().zip(array(answer, 13)?);
    for ((collection, id), at) in addresses.zip(array(answer, 14)?) {
        let address = Address { collection: text(collection)?.into(), id: text(id)?.into() };
        fetched.expiring.push((address, time(at)?));
    }
    Ok(fetched)
}

/// Reads the five arrays that describe rows, as they are at `now`.
fn rows(answer: &Row, now: Time) -> Result<Vec<Option<RecordRow>>> {
    let numbers = |place| array::<Option<i64>>(answer, place).map(Vec::into_iter);
    let (stamps, details) = (numbers(7)?.zip(numbers(8)?), numbers(10)?.zip(numbers(11)?));
    let mut rows = Vec::new();
    for (((version, created), (expires_at, schema)), value) in
        stamps.zip(details).zip(array::<Option<&str>>(answer, 9)?)
    {
        let Some((version, created)) = version.zip(created) else {
            rows.push(None);
            continue;
        };
        let row = RecordRow {
            version: Version::new(unsigned(version)?),
            created: Version::new(unsigned(created)?),
            value: value.map(Into::into),
            expires_at: expires_at.map(time).transpose()?,
            schema: schema
                .unwrap_or_default()
                .try_into()
                .map_err(|_| damaged("a schema number is out of range"))?,
        };
        rows.push(Some(row.at(now)));
    }
    Ok(rows)
}

pub(super) fn time(nanos: i64) -> Result<Time> {
    unsigned(nanos).map(Time::from_nanos)
}

pub(super) fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| damaged("an id is not UTF-8"))
}
