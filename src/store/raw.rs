//! A collection without its type, and how it turns stored rows into records.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::commit::WriteScope;
use super::engine::Store;
use super::inspect;
use super::query::{PageQuery, Query, Reads, Scanned};
use super::record::Record;
use super::rules::{Action, Edit, Plan, SettingsChange, check_schema};
use super::settings::CollectionSettings;
use super::view::{Address, Order, RecordRow, ScanSize, ScannedRow};
use crate::bounds::{LABEL_BYTES, RECORD_BYTES};
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{self, merge};
use crate::rt::{Clock, Deadline};

/// Turns the JSON of the given schema number into that of the next.
pub(super) type Upgrade = Arc<dyn Fn(u32, &mut Value) -> Result<()> + Send + Sync>;

/// A name in a store.
#[derive(Clone)]
pub(super) struct RawCollection {
    pub(super) store: Arc<Store>,
    /// Not yet checked, since making a collection's handle cannot fail.
    pub(super) name: Arc<str>,
    /// This program's schema number, if it has stated one.
    pub(super) schema: Option<(u32, Upgrade)>,
    /// Whether its records are read as [`Stored`](super::Stored), whatever their schema.
    pub(super) is_inspected: bool,
}

impl RawCollection {
    pub(super) fn new(store: Arc<Store>, name: Arc<str>) -> Self {
        Self { store, name, schema: None, is_inspected: false }
    }

    pub(super) fn clock(&self) -> &Clock {
        self.store.locks.clock()
    }

    pub(super) fn check_name(&self) -> Result<()> {
        LABEL_BYTES.check_given("a collection's name", &self.name)
    }

    /// Refuses a collection that was not made from the `Database` of `store`.
    pub(super) fn check_store(&self, store: &Arc<Store>) -> Result<()> {
        match Arc::ptr_eq(&self.store, store) {
            true => Ok(()),
            false => {
                Err(Error::new(Code::InvalidInput, "the collection is from another `Database`"))
            }
        }
    }

    pub(super) fn address(&self, id: &str) -> Result<Address> {
        self.check_name()?;
        LABEL_BYTES.check_given("an id", id)?;
        Ok(Address { collection: Arc::clone(&self.name), id: id.into() })
    }

    pub(super) fn schema_number(&self) -> u32 {
        self.schema.as_ref().map_or(0, |(number, _)| *number)
    }

    /// An edit by this program, which has no conditions yet.
    pub(super) fn edit(&self, address: Address, action: Action) -> Edit {
        Edit { schema: self.schema_number(), ..Edit::new(address, action) }
    }

    /// The collection's head, and one page of its rows at the same instant.
    pub(super) async fn page(
        &self,
        order: Order,
        size: ScanSize,
        deadline: &mut Deadline,
    ) -> Result<Scanned> {
        let pages = vec![PageQuery { collection: Arc::clone(&self.name), order, size }];
        self.scan(Query::Together(Reads { pages, ..Reads::default() }), deadline).await
    }

    /// The collection's head, and all its records at the same instant.
    pub(super) async fn everything(&self, deadline: &mut Deadline) -> Result<Scanned> {
        self.scan(Query::Everything([Arc::clone(&self.name)].into()), deadline).await
    }

    async fn scan(&self, query: Query, deadline: &mut Deadline) -> Result<Scanned> {
        self.check_name()?;
        Ok(self.store.read(query, deadline).await?.pages.pop().unwrap_or_default())
    }

    pub(super) async fn read_settings(
        &self,
        deadline: &mut Deadline,
    ) -> Result<Arc<CollectionSettings>> {
        self.check_name()?;
        Ok(self.store.read_settings(&[Arc::clone(&self.name)], deadline).await?.remove(0))
    }

    /// Applies `change` to the settings as they are at the commit. Read them shortly before.
    pub(super) async fn change_settings(
        &self,
        deadline: &mut Deadline,
        change: impl Fn(&mut CollectionSettings) -> Result<()> + Send + Sync,
    ) -> Result<()> {
        let mut to = Arc::default();
        let plan = |_, _: &_| {
            let mut settings = CollectionSettings::clone(&self.store.settings.get(&self.name));
            let (collection, from) = (Arc::clone(&self.name), Arc::clone(&settings.json));
            change(&mut settings)?;
            to = settings.to_json()?;
            let new_settings = Some(SettingsChange { collection, from, to: Arc::clone(&to) });
            Ok(Plan { new_settings, ..Plan::default() })
        };
        self.store.write(WriteScope::default(), deadline, plan).await?;
        self.store.settings.learn(&self.name, &to).map(drop)
    }

    /// The row with its value in this program's schema. Its number stays as it is stored.
    pub(super) fn upgraded(&self, id: &str, mut row: RecordRow) -> Result<RecordRow> {
        let Some(stored) = &row.value else { return Ok(row) };
        check_schema(id, self.schema_number(), row.schema)?;
        let Some((number, upgrade)) = self.schema.as_ref().filter(|(own, _)| *own > row.schema)
        else {
            return Ok(row);
        };
        // Only the difference goes into the text, so the rest keeps its order and its exact numbers.
        let mut value: Value = json::decode(stored, format_args!("the record {}", Quoted(id)))?;
        let seen = json::serialize(&value, json::for_views(RECORD_BYTES))?;
        (row.schema..*number).try_for_each(|from| upgrade(from, &mut value))?;
        let edited = json::serialize(&value, json::for_edit_of(&seen, RECORD_BYTES))?;
        row.value = Some(merge::patch::<Value>(stored, &seen, &edited, RECORD_BYTES)?.into());
        Ok(row)
    }

    /// The record in a row, unless that is a tombstone.
    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        id: impl Into<String> + AsRef<str>,
        row: RecordRow,
    ) -> Result<Option<Record<T>>> {
        if self.is_inspected {
            return inspect::decode(id, row);
        }
        let RecordRow { version, value, .. } = self.upgraded(id.as_ref(), row)?;
        value.map(|text| Record::decode(id, version, &text)).transpose()
    }

    pub(super) fn decode_all<T: DeserializeOwned>(
        &self,
        rows: Vec<ScannedRow>,
    ) -> impl Iterator<Item = Result<Record<T>>> {
        rows.into_iter().filter_map(|found| self.decode(found.id, found.row).transpose())
    }
}

impl Address {
    /// What a retry key is scoped to, for a call on this record.
    pub(super) fn call<'a>(&'a self, call: &'a str) -> [&'a str; 3] {
        [call, &self.collection, &self.id]
    }
}
