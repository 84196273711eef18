//! Reads a collection without knowing its type, its schema number or its indexes.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::collection::Collection;
use super::index::Index;
use super::read::List;
use super::record::Record;
use super::stream::Watch;
use super::view::RecordRow;
use crate::error::{Code, Error, Quoted, Result};
use crate::report::{Version, millis};
use crate::request::Request;
use crate::rt::Time;

/// A record's value as it is stored, with what a typed read does not show.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// counts.insert("a", &1).wait()?;
/// let stored = counts.inspect().get("a").wait()?.unwrap().value;
/// assert_eq!((stored.json.get(), stored.schema, stored.expires_at_ms), ("1", 0, None));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A record's value as it is stored."))]
#[non_exhaustive]
pub struct Stored {
    /// The value, with its numbers and the order of its keys as they were written.
    #[cfg_attr(feature = "schemars-1", schemars(with = "serde_json::Value"))]
    pub json: Box<RawValue>,
    /// The [schema number](Collection::schema) of the program that wrote it last.
    pub schema: u32,
    /// When it expires, by the database's clock. On SQLite and PostgreSQL that is Unix time.
    pub expires_at_ms: Option<u64>,
}

/// Reads any collection as it is stored, for a tool that does not know the program behind it.
///
/// It comes from [`Collection::inspect`]. No record is upgraded, and none is refused for its schema
/// number.
///
/// # Examples
///
/// ```
/// use serde_json::{Value, json};
///
/// let db = leasehold::Database::memory();
/// let tasks = db.collection::<Value>("tasks").schema(2, |_, _| Ok(()));
/// tasks.index("by_status", ["/status"]).wait()?;
/// tasks.insert("t1", &json!({ "status": "todo" })).wait()?;
///
/// let by_status = db.collection::<()>("tasks").inspect().index("by_status").wait()?;
/// let found = by_status.find("todo").wait()?.records.remove(0);
/// assert_eq!((found.id.as_str(), found.value.schema), ("t1", 2));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct Inspector(Collection<Stored>);

impl<T> Collection<T> {
    /// A handle that reads this collection's records as they are stored, whatever `T` is.
    pub fn inspect(&self) -> Inspector {
        let mut collection = Collection::new(self.raw.store.clone(), self.name());
        collection.raw.is_inspected = true;
        Inspector(collection)
    }
}

impl Inspector {
    /// Reads a record.
    pub fn get(&self, id: impl AsRef<str>) -> Request<Option<Record<Stored>>> {
        self.0.get(id)
    }

    /// Lists the records, as [`Collection::list`] does.
    pub fn list(&self) -> List<Stored> {
        self.0.list()
    }

    /// Follows the changes after a cursor, as [`Collection::watch`] does.
    pub fn watch(&self, since: Version) -> Watch<Stored> {
        self.0.watch(since)
    }

    /// Finds an index that some program has declared.
    ///
    /// # Errors
    ///
    /// `not_found`, naming the indexes that there are, if none of this name has been built.
    pub fn index(&self, name: impl AsRef<str>) -> Request<Index<Stored>> {
        let (raw, name) = (self.0.raw.clone(), name.as_ref().to_owned());
        Request::new(self.0.raw.clock(), async move |mut deadline| {
            let settings = raw.read_settings(&mut deadline).await?;
            let definitions = settings.indexes.iter().map(|index| &index.definition);
            let built: Vec<_> =
                definitions.filter(|it| settings.built_index(it).is_some()).collect();
            if let Some(&definition) = built.iter().find(|it| *it.name == *name) {
                return Ok(Index::declared(raw, definition.clone()));
            }
            let names: Vec<_> = built.iter().map(|it| Quoted(&it.name).to_string()).collect();
            let others = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            let (collection, name) = (Quoted(&raw.name), Quoted(&name));
            let message = format!("{collection} has no index {name}; it has {others}");
            Err(Error::new(Code::NotFound, message))
        })
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").field("name", &self.0.name()).finish_non_exhaustive()
    }
}

/// The record in a row, unless that is a tombstone. `T` is [`Stored`], but pages and streams are
/// generic, so it gets there by way of its JSON.
pub(super) fn decode<T: DeserializeOwned>(
    id: impl Into<String>,
    RecordRow { version, value, expires_at, schema, .. }: RecordRow,
) -> Result<Option<Record<T>>> {
    let Some(json) = value else { return Ok(None) };
    let at = expires_at.map_or("null".into(), |at| millis(at.since(Time::default())).to_string());
    let stored = format!(r#"{{"json":{json},"schema":{schema},"expires_at_ms":{at}}}"#);
    Record::decode(id, version, &stored).map(Some)
}
