//! Whole collections as text, for moving them into and out of a database.

use std::sync::Arc;

use super::backend::Isolation;
use super::engine::{RawCollection, Store, WriteScope};
use super::rules::{Action, Edit, Grants, Plan};
use super::view::{Address, Order, Scan, View};
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::json::{self, Json};
use crate::rt::{Deadline, TimeLimit};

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

/// One state of all the collections.
pub(crate) struct Dump<'a>(&'a mut dyn View, &'a TimeLimit);

/// Ids and their JSON.
pub(crate) type Texts = Vec<(String, Arc<str>)>;

impl Dump<'_> {
    /// A collection's records, in the order in which they were created.
    pub(crate) fn records(&mut self, collection: &str) -> Result<Texts> {
        let everything = (usize::MAX, usize::MAX);
        let mut rows = Scan::run(self.0, collection, Order::ById(""), everything, self.1)?.rows;
        rows.sort_by_key(|(_, row)| row.created);
        Ok(rows.into_iter().filter_map(|(id, row)| Some((id, row.value?))).collect())
    }
}

impl Store {
    pub(crate) async fn dump<T: Send + 'static>(
        &self,
        deadline: &mut Deadline,
        work: impl Fn(Dump<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let limit = deadline.time_limit();
        self.read(deadline, Isolation::Snapshot, move |view| work(Dump(view, &limit))).await
    }
}
