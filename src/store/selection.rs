//! Some of a collection's records in some order: what a listing, a query and a stream all read.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use serde::Serialize;

use super::index::entry::{IndexDefinition, IndexId};
use super::query::{LONGEST_PAGE, PageQuery, Query, Reads, Scanned};
use super::raw::RawCollection;
use super::settings::CollectionSettings;
use super::view::{Order, ScanSize, ScannedRow, Span};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{self, Json, Kind};
use crate::rt::Deadline;
use crate::secret::Secret;

/// How many hexadecimal digits at the start of a cursor tell which query it is of.
const FINGERPRINT_DIGITS: usize = 12;

#[derive(Clone)]
pub(super) struct Selection {
    pub(super) raw: RawCollection,
    /// Without an index, the order is that of the ids.
    index: Option<Arc<IndexDefinition>>,
    /// The leading fields that have to be equal, and how many those are.
    equal: (Vec<u8>, usize),
    /// Entries are without their index's id here, which changes if the index is built again.
    span: Span,
    pub(super) is_reversed: bool,
}

impl Selection {
    pub(super) fn by_id(raw: RawCollection) -> Self {
        Self { raw, index: None, equal: (Vec::new(), 0), span: Span::all_ids(), is_reversed: false }
    }

    pub(super) fn by_index(raw: RawCollection, index: Arc<IndexDefinition>) -> Self {
        Self { index: Some(index), span: Span::starting_with(&[], true), ..Self::by_id(raw) }
    }

    /// Keeps the ids that start with `prefix`.
    pub(super) fn with_prefix(mut self, prefix: &str) -> Self {
        self.narrow(Span::starting_with(prefix.as_bytes(), false));
        self
    }

    /// Keeps the entries whose leading fields are `values`: one value, or an array of them.
    pub(super) fn equal_to(mut self, values: &impl Serialize) -> Result<Self> {
        let text = json::serialize(values, RECORD_BYTES)?;
        let (values, mut fields) = (Json::trusted(&text), Vec::new());
        match values.kind() {
            Kind::Array => values.each_item(|item| fields.push(item)),
            _ => fields.push(values),
        }
        for field in fields {
            self.equal = (self.with_next_field(field)?, self.equal.1 + 1);
        }
        self.narrow(Span::starting_with(&self.equal.0, true));
        Ok(self)
    }

    /// Keeps the entries whose next field is in `range`.
    pub(super) fn within<V: Serialize>(mut self, range: impl RangeBounds<V>) -> Result<Self> {
        let around = |value: &V| -> Result<Span> {
            let key =
                self.with_next_field(Json::trusted(&json::serialize(value, RECORD_BYTES)?))?;
            Ok(Span::starting_with(&key, true))
        };
        let mut span = self.span.clone();
        match range.start_bound() {
            Bound::Included(value) => span.from = around(value)?.from,
            Bound::Excluded(value) => span.from = around(value)?.to,
            Bound::Unbounded => {}
        }
        match range.end_bound() {
            Bound::Included(value) => span.to = around(value)?.to,
            Bound::Excluded(value) => span.to = around(value)?.from,
            Bound::Unbounded => {}
        }
        self.narrow(span);
        Ok(self)
    }

    fn with_next_field(&self, field: Json<'_>) -> Result<Vec<u8>> {
        let (index, (mut key, fields)) = (self.definition(), self.equal.clone());
        if fields == index.pointers.len() {
            let name = Quoted(&index.name);
            let message =
                format!("the query has more fields than the {fields} of the index {name}");
            return Err(Error::new(Code::InvalidInput, message));
        }
        index.encode(Some(field), &mut key);
        Ok(key)
    }

    fn definition(&self) -> &IndexDefinition {
        self.index.as_ref().expect("only a query of an index has fields")
    }

    fn narrow(&mut self, Span { from, to, .. }: Span) {
        self.span.from = from.max(std::mem::take(&mut self.span.from));
        self.span.to = to.min(std::mem::take(&mut self.span.to));
    }

    /// The cursor that goes on after a row. For a listing it is the row's id.
    pub(super) fn cursor_after(&self, row: &ScannedRow) -> String {
        match row.entry.get(IndexId::BYTES..) {
            Some(position) => self.fingerprint() + &hex::encode(position),
            None => row.id.clone(),
        }
    }

    /// What is left after a cursor. Models often send "" for a cursor that they mean to leave out.
    pub(super) fn after(&self, cursor: &str) -> Result<Self> {
        let position = match &self.index {
            _ if cursor.is_empty() => return Ok(self.clone()),
            None => Some(cursor.as_bytes().to_vec()),
            Some(_) => (cursor.trim().strip_prefix(&self.fingerprint()))
                .and_then(|digits| hex::decode(digits).ok())
                .filter(|position| {
                    position.len() > self.equal.0.len() && position.starts_with(&self.equal.0)
                }),
        };
        let position = position.ok_or_else(|| {
            Error::new(Code::InvalidInput, format!("{} is no cursor of this query", Quoted(cursor)))
                .with_next_step("Give the `next` of the same query's last page, or none to start.")
        })?;
        let mut rest = self.clone();
        rest.span.advance_past(&position, self.is_reversed);
        Ok(rest)
    }

    /// A range is left out of this, since one that is counted from the present moves between pages.
    fn fingerprint(&self) -> String {
        let definition = serde_json::to_string(self.definition()).unwrap_or_default();
        let direction = if self.is_reversed { "reversed" } else { "" };
        let parts =
            ["cursor 1", &self.raw.name, &definition, &hex::encode(&self.equal.0), direction];
        Secret::digest(parts).expose()[..FINGERPRINT_DIGITS].to_owned()
    }

    /// The span as the database has it. Whoever reads it has to check that the collection still
    /// [maintains](CollectionSettings::maintains) it at that instant.
    pub(super) async fn stored_span(&self, deadline: &mut Deadline) -> Result<Span> {
        let RawCollection { store, name, .. } = &self.raw;
        self.raw.check_name()?;
        let Some(index) = &self.index else { return Ok(self.span.clone()) };
        let built = |settings: &CollectionSettings| settings.built_index(index);
        let id = match built(&store.settings.get(name)) {
            Some(id) => Some(id),
            None => built(&*self.raw.read_settings(deadline).await?),
        };
        let id = id.ok_or_else(|| {
            let message = format!("the index {} has been dropped or changed", Quoted(&index.name));
            Error::new(Code::NotFound, message).with_next_step("Restart or upgrade this program.")
        })?;
        let [from, to] =
            [&self.span.from, &self.span.to].map(|end| [&id.to_bytes(), &end[..]].concat());
        Ok(Span { is_of_entries: true, from, to })
    }

    /// Reads the first page, of up to `rows` rows.
    pub(super) async fn page(&self, rows: usize, deadline: &mut Deadline) -> Result<Scanned> {
        Self::pages([(self, rows)], deadline).await.map(|[page]| page)
    }

    /// Reads the first page of each of some selections from one store, at one instant.
    pub(super) async fn pages<const N: usize>(
        wanted: [(&Self, usize); N],
        deadline: &mut Deadline,
    ) -> Result<[Scanned; N]> {
        'afresh: loop {
            let (mut reads, mut spans) = (Reads::default(), Vec::with_capacity(N));
            for (selection, rows) in wanted {
                let span = selection.stored_span(deadline).await?;
                reads.pages.push(PageQuery {
                    collection: Arc::clone(&selection.raw.name),
                    order: Order::within(span.clone(), selection.is_reversed),
                    size: ScanSize { rows: rows.min(LONGEST_PAGE.rows), ..LONGEST_PAGE },
                });
                spans.push(span);
            }
            let fetched = wanted[0].0.raw.store.read(Query::Together(reads), deadline).await?;
            let mut pages = fetched.pages.into_iter();
            let pages = wanted.map(|_| pages.next().unwrap_or_default());
            for n in 0..N {
                if !wanted[n].0.was_maintained(&spans[n], &pages[n], deadline).await? {
                    continue 'afresh;
                }
            }
            return Ok(pages);
        }
    }

    pub(super) async fn count(&self, deadline: &mut Deadline) -> Result<u64> {
        loop {
            let span = self.stored_span(deadline).await?;
            let entries = span.is_of_entries.then(|| span.clone());
            let query = Query::Count(Arc::clone(&self.raw.name), entries);
            let fetched = self.raw.store.read(query, deadline).await?;
            if self.was_maintained(&span, &fetched.pages[0], deadline).await? {
                return Ok(fetched.count);
            }
        }
    }

    async fn was_maintained(
        &self,
        span: &Span,
        page: &Scanned,
        deadline: &mut Deadline,
    ) -> Result<bool> {
        if self.raw.store.settings.learn(&self.raw.name, &page.head.settings)?.maintains(span) {
            return Ok(true);
        }
        deadline.check().await.map(|()| false).map_err(|why| why.waiting_for("the index"))
    }
}

pub(super) fn check_limit(limit: usize) -> Result<()> {
    match limit {
        0 => Err(Error::new(Code::InvalidInput, "a page's limit must be at least one")),
        _ => Ok(()),
    }
}
