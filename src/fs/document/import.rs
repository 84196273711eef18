//! From a document to records.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{IN_COLLECTION, MEMBERS};
use crate::database::Database;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::decode;
use crate::json::{Json, Kind, Member};
use crate::request::Request;
use crate::rt::sync::HashMap;
use crate::rt::{Effect, run_io};
use crate::store::Load;

const DOCUMENT: &str = "the document";

/// What an [`import`] made of a document.
///
/// # Examples
///
/// ```
/// use leasehold::{Database, document};
///
/// let json = r#"{"tasks": [{"id": "t1"}], "tags": ["red"]}"#;
/// let imported = document::import(&Database::memory(), json).wait()?;
/// assert_eq!(imported.collections["tasks"], 1);
/// assert_eq!(imported.members, ["tags"]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "What an import has stored."))]
#[non_exhaustive]
pub struct Imported {
    /// The members that became collections, each with its number of records.
    pub collections: BTreeMap<String, u64>,
    /// The names of the others, which are now in the collection that `members` gives.
    pub members: Vec<String>,
}

/// Inserts all of a JSON document into `db`, in one transaction.
///
/// `json` is a file's content: UTF-8, or UTF-16 with a byte-order mark.
///
/// # Errors
///
/// - `already_exists` if one of its members has been imported before, or one of its ids is taken. So
///   processes that all import at start-up do it once between them, and bring back nothing that has
///   been deleted since.
/// - `corrupt`, with line and column, if it is not JSON.
/// - `invalid_input` or `limit_exceeded` if something in it [could not be kept](super#what-is-kept).
///
/// # Cancel safety
///
/// If the request is dropped, all of the document is imported or none.
///
/// # Examples
///
/// ```
/// use leasehold::{Code, Database, document};
///
/// let (db, json) = (Database::memory(), r#"{"tasks": [{"id": "t1"}]}"#);
/// document::import(&db, json).wait()?;
/// assert_eq!(document::import(&db, json).wait().unwrap_err().code(), Code::AlreadyExists);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub fn import(db: &Database, json: impl AsRef<[u8]>) -> Request<Imported> {
    let (mut load, bytes) = (Load::new(db.store()), json.as_ref().to_vec());
    Request::new(db.locks().clock(), async move |mut deadline| {
        let split = move || split(&bytes, &mut load).map(|imported| (load, imported));
        let (load, imported) = run_io(&mut deadline, Effect::None, DOCUMENT, split).await?;
        load.insert(&mut deadline).await.map(|()| imported)
    })
}

fn split(bytes: &[u8], load: &mut Load) -> Result<Imported> {
    let text = decode(bytes, DOCUMENT)?;
    let document = Json::parse(&text, DOCUMENT)?;
    if document.kind() != Kind::Object {
        let advice = r#"Put it in an object, as in {"tasks": […]}."#;
        return Err(invalid("it is not an object", DOCUMENT).with_next_step(advice));
    }
    let mut members = Vec::new();
    document.each_member(|member| members.push(member));

    let (mut imported, mut names) = (Imported::default(), HashMap::default());
    for Member { key, value } in members {
        let place = &format!("the member {}", Quoted(&key.content()));
        let name: String = serde_json::from_str(key.text())
            .map_err(|_| invalid("its name holds half of a surrogate pair", place))?;
        if name == MEMBERS {
            return Err(invalid("that name is reserved", place));
        }
        if names.insert(name.clone(), ()).is_some() {
            return Err(invalid("there are two of that name", place));
        }
        let items = records(value);
        let entry = if items.is_some() { Json::trusted(IN_COLLECTION) } else { value };
        load.add(&MEMBERS.into(), &name, entry).map_err(|error| at(error, place))?;
        match items {
            Some(items) => {
                add_records(load, &name.as_str().into(), &items)?;
                imported.collections.insert(name, items.len() as u64);
            }
            None => imported.members.push(name),
        }
    }
    Ok(imported)
}

/// The items of a value that is to become a collection.
fn records(value: Json<'_>) -> Option<Vec<Json<'_>>> {
    let mut items = Vec::new();
    value.each_item(|item| items.push(item));
    let has_ids = items.is_empty() || items.iter().any(|item| item.id().is_some());
    (value.kind() == Kind::Array && has_ids).then_some(items)
}

fn add_records(load: &mut Load, collection: &Arc<str>, items: &[Json<'_>]) -> Result<()> {
    let (mut seen, name) = (HashMap::default(), Quoted(collection));
    for (index, &item) in items.iter().enumerate() {
        let place = format_args!("{name}[{index}]");
        let missing = || invalid("it has no string or number as its id, but other items do", place);
        let id = item.id().ok_or_else(missing)?.content();
        load.add(collection, &id, item).map_err(|error| at(error, place))?;
        if let Some(earlier) = seen.insert(id.clone(), index) {
            return Err(invalid(
                format!("{name}[{earlier}] has the id {} too", Quoted(&id)),
                place,
            ));
        }
    }
    Ok(())
}

fn invalid(why: impl Into<String>, place: impl Display) -> Error {
    at(Error::new(Code::InvalidInput, why), place)
}

fn at(error: Error, place: impl Display) -> Error {
    error.with(|report| report.message = format!("cannot import {place}: {}", report.message))
}
