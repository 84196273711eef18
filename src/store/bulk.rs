//! Whole collections as text, for moving them into and out of a database.

use std::sync::Arc;

use super::engine::{RawCollection, Store, WriteScope};
use super::query::{Query, Scanned};
use super::rules::{Action, Edit, Grants, Plan};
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
        let raw = RawCollection { store: Arc::clone(&self.store), name: Arc::clone(collection) };
        let (address, text) = (raw.address(id)?, json::compact(value.text(), 0)?);
        RECORD_BYTES.check(json::VALUE, text.len())?;
        let action = Action::Insert(text.into());
        self.edits.push(Edit { address, action, if_version: None, based_on: None });
        Ok(())
    }

    pub(crate) async fn insert(self, deadline: &mut Deadline) -> Result<()> {
        let addresses: Vec<Address> = self.edits.iter().map(|edit| edit.address.clone()).collect();
        let scope = WriteScope { addresses, reads: false, under: Grants::new(), retry: None };
        let plan = |_, _: &_| Ok(Plan { edits: self.edits.clone(), ..Plan::default() });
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
            rows.sort_by_key(|(_, row)| row.created);
            rows.into_iter().filter_map(|(id, row)| Some((id, row.value?))).collect()
        };
        Ok(self
            .read(Query::Everything(names), deadline)
            .await?
            .collections
            .into_iter()
            .map(texts)
            .collect())
    }
}
