//! What an attempt has read, and whether all of that still holds.
//!
//! No snapshot is kept open in the database. Instead each new read also asks, at the same instant,
//! whether the earlier ones still hold. If they do, all that the closure has seen was true at that
//! instant. If not, the attempt ends there, so the closure never sees a state that did not exist.
//!
//! A record still holds if it has the same version, where one that is absent has version zero. A span
//! still holds if its records do, and no record that is now in it was written after the last read.
//!
//! Asking that of everything takes longer with each read. So a large set is checked the other way
//! round: the changes since the last read are fetched, and looked up in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::bounds::TRANSACTION_RECORDS;
use crate::error::Result;
use crate::report::Version;
use crate::rt::Time;
use crate::store::query::{Fetched, LONGEST_PAGE, PageQuery, Reads, Scanned};
use crate::store::rules::{Action, Edit, SpanRead, version_of};
use crate::store::settings::{CollectionSettings, KnownSettings};
use crate::store::view::{Address, Order, RecordRow, ScanSize, ScannedRow, Span, has_expired};

/// The most records and spans that are quicker to ask about than to look for among the changes.
const FEW: usize = 32;

#[derive(Default)]
pub(super) struct ReadSet {
    collections: BTreeMap<Arc<str>, CollectionReads>,
    /// How many records and spans there are.
    len: usize,
    /// When the first of the records expires.
    expires_at: Option<Time>,
}

#[derive(Default)]
struct CollectionReads {
    /// The collection's version at the last read of anything. It has none before its own first read.
    seen: Option<Version>,
    versions: BTreeMap<Arc<str>, Version>,
    spans: Vec<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    EachRead,
    Changes,
}

#[derive(PartialEq, Eq)]
pub(super) enum Validity {
    Holds,
    Broken,
    /// There were too many changes to tell. [`Check::EachRead`] always can.
    Unknown,
}

impl ReadSet {
    pub(super) fn quicker_check(&self) -> Check {
        if self.len > FEW { Check::Changes } else { Check::EachRead }
    }

    /// What to ask along with a read from `collection`. That read's own pages go after these.
    pub(super) fn questions(&mut self, collection: &Arc<str>, check: Check) -> Reads {
        self.collections.entry(Arc::clone(collection)).or_default();
        let mut reads = Reads::default();
        for (name, own) in &self.collections {
            let page = |order, size| PageQuery { collection: Arc::clone(name), order, size };
            match (own.seen, check) {
                (Some(seen), Check::Changes) => {
                    reads.pages.push(page(Order::ByVersion(seen), LONGEST_PAGE));
                }
                _ => {
                    reads.pages.push(PageQuery::head(name));
                    let spans = own.span_reads(name);
                    reads.pages.extend(spans.map(|read| page(read.newcomers(), ScanSize::ONE)));
                    reads.versions.extend(own.records(name).map(|(address, _)| address));
                }
            }
        }
        reads
    }

    /// Judges the answers to the [`questions`](Self::questions).
    pub(super) fn judge(
        &mut self,
        check: Check,
        fetched: &Fetched,
        known: &KnownSettings,
    ) -> Result<Validity> {
        if has_expired(self.expires_at, fetched.now) {
            return Ok(Validity::Broken);
        }
        let (mut pages, mut versions) = (fetched.pages.iter(), fetched.versions.iter());
        let mut heads = Vec::with_capacity(self.collections.len());
        for (name, own) in &self.collections {
            let Some(Scanned { head, rows, more }) = pages.next() else { break };
            let settings = known.learn(name, &head.settings)?;
            let holds = match (own.seen, check) {
                (Some(seen), Check::Changes) if *more || seen < head.floor => {
                    return Ok(Validity::Unknown);
                }
                (Some(_), Check::Changes) => !rows.iter().any(|it| own.is_hit_by(it, &settings)),
                _ => {
                    pages.by_ref().take(own.spans.len()).all(|newcomers| newcomers.rows.is_empty())
                        && own.versions.values().eq(versions.by_ref().take(own.versions.len()))
                }
            };
            if !holds || !own.spans.iter().all(|span| settings.maintains(span)) {
                return Ok(Validity::Broken);
            }
            heads.push(head.version);
        }
        self.collections.values_mut().zip(heads).for_each(|(own, head)| own.seen = Some(head));
        Ok(Validity::Holds)
    }

    /// Notes a record as the last read found it.
    pub(super) fn add_record(
        &mut self,
        collection: &str,
        id: Arc<str>,
        row: Option<&RecordRow>,
    ) -> Result<()> {
        let is_new = self.of(collection).versions.insert(id, version_of(row)).is_none();
        self.expires_at = self.expires_at.into_iter().chain(row.and_then(|it| it.expires_at)).min();
        self.grow(usize::from(is_new))
    }

    /// Notes a span whose records the last read found, and which have been added.
    pub(super) fn add_span(&mut self, collection: &str, span: Span) -> Result<()> {
        let spans = &mut self.of(collection).spans;
        match spans.last_mut() {
            _ if span.is_empty() => {}
            // The pages of one scan make one span.
            Some(last) if last.is_of_entries == span.is_of_entries && last.to == span.from => {
                last.to = span.to;
            }
            _ => {
                spans.push(span);
                return self.grow(1);
            }
        }
        Ok(())
    }

    fn of(&mut self, collection: &str) -> &mut CollectionReads {
        self.collections.get_mut(collection).expect("its questions have been asked")
    }

    fn grow(&mut self, by: usize) -> Result<()> {
        self.len += by;
        TRANSACTION_RECORDS.check("what a transaction reads", self.len)
    }

    /// The collection's version at the last read, if it has been read from.
    pub(super) fn seen(&self, collection: &str) -> Option<Version> {
        self.collections.get(collection)?.seen
    }

    /// The collections that it has read from, or was about to.
    pub(super) fn collections(&self) -> impl Iterator<Item = &Arc<str>> {
        self.collections.keys()
    }

    /// The records that it has read, if those are few and are all that it depends on.
    pub(super) fn few_records(&self) -> Option<Vec<Address>> {
        let has_spans = self.collections.values().any(|own| !own.spans.is_empty());
        let records = self.collections.iter().flat_map(|(name, own)| own.records(name));
        (self.len <= FEW && !has_spans).then(|| records.map(|(address, _)| address).collect())
    }

    /// The conditions of a commit, which hold exactly if all that was read does.
    pub(super) fn conditions(&self) -> (Vec<Edit>, Vec<SpanRead>) {
        let keep = |(address, version)| Edit {
            based_on: Some(version),
            ..Edit::new(address, Action::Keep)
        };
        let each = || self.collections.iter();
        (
            each().flat_map(|(name, own)| own.records(name)).map(keep).collect(),
            each().flat_map(|(name, own)| own.span_reads(name)).collect(),
        )
    }
}

impl CollectionReads {
    fn records(&self, name: &Arc<str>) -> impl Iterator<Item = (Address, Version)> {
        let address = |id| Address { collection: Arc::clone(name), id: Arc::clone(id) };
        self.versions.iter().map(move |(id, &version)| (address(id), version))
    }

    fn span_reads(&self, name: &Arc<str>) -> impl Iterator<Item = SpanRead> {
        let seen = self.seen.unwrap_or(Version::ZERO);
        let read =
            move |span: &Span| SpanRead { collection: Arc::clone(name), span: span.clone(), seen };
        self.spans.iter().map(read)
    }

    /// Whether a change is to a record that was read, or has put one into a span that was.
    fn is_hit_by(
        &self,
        ScannedRow { id, row, .. }: &ScannedRow,
        settings: &CollectionSettings,
    ) -> bool {
        if self.versions.get(id.as_str()).is_some_and(|&read| read != version_of(Some(row))) {
            return true;
        }
        let Some(value) = row.value.as_ref().filter(|_| !self.spans.is_empty()) else {
            return false;
        };
        let Ok(entries) = settings.entries(id, value) else { return true };
        self.spans.iter().any(|span| match span.is_of_entries {
            true => entries.iter().any(|entry| span.contains(&entry.bytes)),
            false => span.contains(id.as_bytes()),
        })
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;
    use crate::error::Code;
    use crate::store::view::CollectionHead;

    /// Judges by the changes since version 5, of which the database gives none.
    fn judge_changes(floor: u64, more: bool) -> Validity {
        let mut reads = ReadSet::default();
        reads.questions(&"tasks".into(), Check::Changes);
        reads.of("tasks").seen = Some(Version::new(5));
        let (version, floor) = (Version::new(9), Version::new(floor));
        let head = CollectionHead { version, floor, ..CollectionHead::default() };
        let pages = vec![Scanned { head, rows: Vec::new(), more }];
        let fetched = Fetched { pages, ..Fetched::default() };
        reads.judge(Check::Changes, &fetched, &KnownSettings::default()).unwrap()
    }

    /// A deletion whose tombstone has been swept is not among the changes.
    #[test]
    fn the_changes_tell_only_if_they_are_all_there() {
        assert!(judge_changes(4, false) == Validity::Holds);
        assert!(judge_changes(5, false) == Validity::Holds);
        assert!(judge_changes(6, false) == Validity::Unknown);
        assert!(judge_changes(4, true) == Validity::Unknown);
    }

    #[test]
    fn a_span_is_joined_only_to_one_of_its_kind_that_ends_where_it_starts() {
        let span = |is_of_entries, from, to| Span { is_of_entries, from: vec![from], to: vec![to] };
        let mut reads = ReadSet::default();
        reads.questions(&"tasks".into(), Check::EachRead);
        let read = [(false, 4, 5), (false, 5, 6), (false, 9, 9), (true, 6, 7), (true, 1, 2)];
        for (is_of_entries, from, to) in read {
            reads.add_span("tasks", span(is_of_entries, from, to)).unwrap();
        }
        let kept = [span(false, 4, 6), span(true, 6, 7), span(true, 1, 2)];
        assert_eq!(reads.of("tasks").spans, kept);
    }

    #[test]
    fn a_new_record_hits_the_span_that_it_is_in() {
        let span = Span::starting_with(b"a", false);
        let reads = CollectionReads { spans: vec![span], ..CollectionReads::default() };
        let is_hit_by = |id: &str| {
            let (version, value) = (Version::new(1), Some("1".into()));
            let row = RecordRow { version, created: version, value, expires_at: None, schema: 0 };
            let change = ScannedRow { id: id.into(), entry: Vec::new(), row };
            reads.is_hit_by(&change, &CollectionSettings::default())
        };
        assert_eq!(["ab", "b"].map(is_hit_by), [true, false]);
    }

    #[test]
    fn each_record_counts_once_towards_the_limit() {
        let mut reads = ReadSet { len: TRANSACTION_RECORDS.max - 1, ..ReadSet::default() };
        reads.questions(&"tasks".into(), Check::EachRead);
        let results = ["a", "a", "b"].map(|id| reads.add_record("tasks", id.into(), None));
        let codes = results.map(|result| result.map_err(|error| error.code()));
        assert_eq!(codes, [Ok(()), Ok(()), Err(Code::LimitExceeded)]);
    }
}
