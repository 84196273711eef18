//! Whole collections as text, for moving them into and out of a database.

use std::sync::Arc;

use super::commit::WriteScope;
use super::engine::Store;
use super::query::{Query, Scanned};
use super::raw::RawCollection;
use super::rules::{Action, Edit, Plan};
use super::view::Address;
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::json::{self, Json};
use crate::rt::Deadline;

/// Records to be inserted together, whose versions will rise in the order of adding.
pub(crate) struct Load {
    store: Arc<Store>,
    edits: Vec<Edit>,
}

impl Load {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, edits: Vec::new() }
    }

    /// Adds a record whose tokens are stored just as they are written.
    pub(crate) fn add(&mut self, collection: &Arc<str>, id: &str, value: Json<'_>) -> Result<()> {
        let raw = RawCollection::new(Arc::clone(&self.store), Arc::clone(collection));
        let (address, text) = (raw.address(id)?, json::compact(value.text(), 0)?);
        RECORD_BYTES.check(json::VALUE, text.len())?;
        self.edits.push(Edit::new(address, Action::Insert(text.into())));
        Ok(())
    }

    pub(crate) async fn insert(self, deadline: &mut Deadline) -> Result<()> {
        let addresses: Vec<Address> = self.edits.iter().map(|edit| edit.address.clone()).collect();
        let scope = WriteScope { addresses, ..WriteScope::default() };
        let plan = |_, _: &_| Ok(Plan::of(self.edits.clone()));
        self.store.write(scope, deadline, plan).await.map(drop)
    }
}

/// Ids and their JSON.
pub(crate) type Texts = Vec<(String, Arc<str>)>;

impl Store {
    /// The records of each collection at one instant, in the order in which they were created.
    pub(crate) async fn dump(
        &self,
        names: Arc<[Arc<str>]>,
        deadline: &mut Deadline,
    ) -> Result<Vec<Texts>> {
        let texts = |Scanned { mut rows, .. }| {
            rows.sort_by_key(|found| found.row.created);
            rows.into_iter().filter_map(|found| Some((found.id, found.row.value?))).collect()
        };
        Ok(self
            .read(Query::Everything(names), deadline)
            .await?
            .pages
            .into_iter()
            .map(texts)
            .collect())
    }
}
