//! What an attempt has written, which only it can see until the commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::bounds::{TRANSACTION_BYTES, TRANSACTION_RECORDS};
use crate::error::Result;
use crate::report::Version;
use crate::store::index::entry::IndexId;
use crate::store::rules::{Edit, Expiry};
use crate::store::settings::CollectionSettings;
use crate::store::view::{Address, RecordRow, ScannedRow, Span};

#[derive(Default)]
pub(super) struct WriteSet {
    edits: Vec<Edit>,
    /// The place in `edits` of each record's last one.
    latest: HashMap<Address, usize>,
    bytes: usize,
    /// For each order that has been scanned: a collection's ids, or one of its indexes.
    orders: HashMap<(Arc<str>, Option<IndexId>), Positions>,
}

/// Where the edits have put their records in one order. It is brought up to date as it is scanned.
#[derive(Default)]
struct Positions {
    edits_seen: usize,
    /// An edit that is no longer its record's last one may still be here.
    places: BTreeMap<Vec<u8>, usize>,
}

impl WriteSet {
    pub(super) fn add(&mut self, edit: Edit) -> Result<()> {
        // What the transaction has written itself is known, so a refusal need not wait for the commit.
        if let Some(last) = self.last_edit(&edit.address) {
            edit.check(Version::new(u64::from(row_of(last).value.is_some())))?;
        }
        TRANSACTION_RECORDS.check("what a transaction writes", self.edits.len() + 1)?;
        TRANSACTION_BYTES.check("what a transaction writes", self.bytes + edit.bytes())?;
        self.bytes += edit.bytes();
        self.latest.insert(edit.address.clone(), self.edits.len());
        self.edits.push(edit);
        Ok(())
    }

    fn last_edit(&self, address: &Address) -> Option<&Edit> {
        self.latest.get(address).map(|&place| &self.edits[place])
    }

    /// The record as the transaction has left it, if it has written it.
    pub(super) fn row(&self, address: &Address) -> Option<RecordRow> {
        self.last_edit(address).map(row_of)
    }

    /// The expiry of a record to which the transaction has given a value.
    pub(super) fn expiry(&mut self, address: &Address) -> Option<&mut Expiry> {
        let edit = &mut self.edits[*self.latest.get(address)?];
        edit.action.change().flatten().is_some().then_some(&mut edit.expiry)
    }

    /// Up to `most` of the written records that are in `span`, from its start or from its end.
    pub(super) fn within(
        &mut self,
        collection: &Arc<str>,
        settings: &CollectionSettings,
        (span, is_reversed): (&Span, bool),
        most: usize,
    ) -> Result<Vec<ScannedRow>> {
        let Self { edits, latest, orders, .. } = self;
        if span.is_empty() || edits.is_empty() {
            return Ok(Vec::new());
        }
        let index = IndexId::of(&span.from).filter(|_| span.is_of_entries);
        let positions = orders.entry((Arc::clone(collection), index)).or_default();
        for (place, Edit { address, action, .. }) in
            edits.iter().enumerate().skip(positions.edits_seen)
        {
            match action.change().flatten().filter(|_| address.collection == *collection) {
                Some(value) if span.is_of_entries => {
                    let entries = settings.entries(&address.id, value)?.into_iter();
                    let own = entries.filter(|entry| IndexId::of(&entry.bytes) == index);
                    positions.places.extend(own.map(|entry| (entry.bytes.to_vec(), place)));
                }
                Some(_) => drop(positions.places.insert(address.id.as_bytes().to_vec(), place)),
                None => {}
            }
            positions.edits_seen = place + 1;
        }

        let mut inside = positions.places.range(span.from.clone()..span.to.clone());
        let ordered =
            std::iter::from_fn(|| if is_reversed { inside.next_back() } else { inside.next() });
        let current = ordered.filter(|&(_, place)| latest[&edits[*place].address] == *place);
        let found = current.take(most).map(|(position, &place)| ScannedRow {
            id: edits[place].address.id.to_string(),
            entry: if span.is_of_entries { position.clone() } else { Vec::new() },
            row: row_of(&edits[place]),
        });
        Ok(found.collect())
    }

    pub(super) fn has(&self, address: &Address) -> bool {
        self.latest.contains_key(address)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.latest.keys()
    }

    pub(super) fn edit_count(&self) -> usize {
        self.edits.len()
    }

    pub(super) fn into_edits(self) -> Vec<Edit> {
        self.edits
    }
}

/// A record gets its version only with the commit.
fn row_of(edit: &Edit) -> RecordRow {
    let (version, value) = (Version::ZERO, edit.action.change().flatten().cloned());
    RecordRow { version, created: version, value, expires_at: None, schema: edit.schema }
}
