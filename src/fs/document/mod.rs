//! Moves a JSON document into a database's collections, and back.
//!
//! A server that has outgrown its `data.json` imports it once, and can export it at any time. For JSON
//! Lines, an array deeper in a file, or ids in another field, see [`CollectionFile`].
//!
//! ```
//! use leasehold::{Database, document};
//! use serde_json::Value;
//!
//! let db = Database::memory();
//! let json = r#"{"next_id": 8, "tasks": [{"id": 7, "cost": 1.50}, {"id": 2}]}"#;
//! document::import(&db, json).wait()?;
//!
//! assert!(db.collection::<Value>("tasks").get("7").wait()?.is_some());
//! document::members::<u64>(&db).update("next_id", |id| *id += 1).wait()?;
//!
//! let exported = r#"{
//!   "next_id": 9,
//!   "tasks": [
//!     {"id":7,"cost":1.50},
//!     {"id":2}
//!   ]
//! }
//! "#;
//! assert_eq!(document::export(&db).wait()?, exported);
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # What goes where
//!
//! The document is an object. Each of its members becomes one of two things:
//!
//! | Member | Becomes |
//! |---|---|
//! | an array that is empty, or in which any item has a string or a number as its `id` | the collection of that name, with a record for each item |
//! | anything else, an array of objects without ids too | a record in [`members`], under its name |
//!
//! A record's id is its `id` as text, so `7` is found under `"7"`. Its value is the whole item, in
//! which `id` stays a number.
//!
//! # What is kept
//!
//! An export after an import gives every value as it was written: the digits of numbers, the escapes
//! in strings, and the order of keys, items and members. Only whitespace, the encoding, and escapes
//! in the names of the document's own members can differ. Records that are created later come last.
//!
//! What could not be kept is refused, with its place, and nothing is written: an item without an id
//! among items that have one, two items with one id (`1` and `"1"` too), two members with one name,
//! and an empty id or name. So is what could not be read again: half of a surrogate pair, or a number
//! such as `1e999`. Each item and each other member has the store's
//! [limits](crate::store#values). Both directions hold the whole document in memory.

mod collection_file;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::collection_file::CollectionFile;
use self::collection_file::IMPORTS;
use crate::bounds::LABEL_BYTES;
use crate::database::{DOCUMENT_MEMBERS, Database};
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::decode;
use crate::json::{Json, Kind, Member, check_readable};
use crate::request::{Options, Request, RequestFuture, request};
use crate::rt::sync::HashMap;
use crate::rt::{Deadline, Effect, TimeLimit, run_io};
use crate::store::{Collection, Load, Store, Texts};

const DOCUMENT: &str = "the document";
/// The value of a member whose items are in the collection of its name.
const IN_COLLECTION: &str = "[]";

/// The document's members, such as a counter or settings, as records under their names.
///
/// It is an ordinary collection, and an export shows what is written to it. A member whose value is
/// `[]` stands for the collection of its name. Members differ in type, so list them as
/// [`serde_json::Value`].
///
/// # Examples
///
/// ```
/// use leasehold::{Database, document};
///
/// let db = Database::memory();
/// document::import(&db, r#"{"title": "Plans"}"#).wait()?;
/// let title = document::members::<String>(&db).get("title").wait()?;
/// assert_eq!(title.unwrap().value, "Plans");
/// assert!(!document::members::<String>(&db).is_internal());
/// # Ok::<(), leasehold::Error>(())
/// ```
pub fn members<T>(db: &Database) -> Collection<T> {
    db.collection(DOCUMENT_MEMBERS)
}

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
/// - `invalid_input` or `limit_exceeded` if something in it [could not be kept](self#what-is-kept).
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
        let limit = deadline.time_limit();
        let split = move || split(&bytes, &mut load, &limit).map(|imported| (load, imported));
        let (load, imported) = run_io(&mut deadline, Effect::None, DOCUMENT, split).await?;
        load.insert(&mut deadline).await.map(|()| imported)
    })
}

fn split(bytes: &[u8], load: &mut Load, limit: &TimeLimit) -> Result<Imported> {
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
        limit.check(DOCUMENT)?;
        let place = &format!("the member {}", Quoted(&key.content()));
        let name: String = serde_json::from_str(key.text())
            .map_err(|_| invalid("its name holds half of a surrogate pair", place))?;
        if [DOCUMENT_MEMBERS, IMPORTS].contains(&&*name) {
            return Err(invalid("that name is reserved", place));
        }
        if names.insert(name.clone(), ()).is_some() {
            return Err(invalid("there are two of that name", place));
        }
        let items = records(value, limit)?;
        let entry = if items.is_some() { Json::trusted(IN_COLLECTION) } else { value };
        add(load, &DOCUMENT_MEMBERS.into(), &name, entry, place)?;
        match items {
            Some(items) => {
                add_records(load, &name.as_str().into(), &items, limit)?;
                imported.collections.insert(name, items.len() as u64);
            }
            None => imported.members.push(name),
        }
    }
    Ok(imported)
}

/// The items of a value that is to become a collection.
fn records<'a>(value: Json<'a>, limit: &TimeLimit) -> Result<Option<Vec<Json<'a>>>> {
    let mut items = Vec::new();
    value.each_item(|item| items.push(item));
    for item in &items {
        limit.check(DOCUMENT)?;
        if item.id_in("id").is_some() {
            return Ok(Some(items));
        }
    }
    Ok((value.kind() == Kind::Array && items.is_empty()).then_some(items))
}

fn add(
    load: &mut Load,
    collection: &Arc<str>,
    id: &str,
    value: Json<'_>,
    place: impl Display,
) -> Result<()> {
    let added = check_readable(value.text(), None).and_then(|()| load.add(collection, id, value));
    added.map_err(|error| at(error, place))
}

fn add_records(
    load: &mut Load,
    collection: &Arc<str>,
    items: &[Json<'_>],
    limit: &TimeLimit,
) -> Result<()> {
    let (mut seen, name) = (HashMap::default(), Quoted(collection));
    for (index, &item) in items.iter().enumerate() {
        limit.check(DOCUMENT)?;
        let place = format_args!("{name}[{index}]");
        let missing = || invalid("it has no string or number as its id, but other items do", place);
        let id = item.id_in("id").ok_or_else(missing)?.content();
        add(load, collection, &id, item, place)?;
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

/// Gives the [`members`] of `db`, with their collections, as a JSON document.
///
/// It is all read at one instant. A collection that was not imported is left out unless it is
/// [named](Export::collection).
///
/// # Errors
///
/// Those of an [`Export`].
pub fn export(db: &Database) -> Export {
    Export { store: db.store(), named: Ok(Vec::new()), options: Options::default() }
}

/// A request for a database's collections as one JSON document, from [`export`].
///
/// Each record is on a line of its own. One whose value has no `id` is given its record's.
///
/// # Errors
///
/// `invalid_input` if something would be lost: a record that is not an object or whose `id` is not
/// its record's, or a collection with the name of a member that has a value of its own.
///
/// # Cancel safety
///
/// It only reads, so dropping it has no effect.
///
/// # Examples
///
/// ```
/// use leasehold::{Database, document};
/// use serde_json::json;
///
/// let db = Database::memory();
/// db.collection("notes").insert("n1", &json!({"text": "Ship it"})).wait()?;
///
/// let exported = document::export(&db).collection("notes").wait()?;
/// assert!(exported.contains(r#"{"id":"n1","text":"Ship it"}"#));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Export {
    store: Arc<Store>,
    /// The first name that was refused takes their place.
    named: Result<Vec<String>>,
    options: Options,
}

request!(impl[] Export => 'static, String);

impl Export {
    /// Adds a collection that was not imported, after the members.
    pub fn collection(mut self, name: impl AsRef<str>) -> Self {
        self.named = self.named.and_then(|mut named| {
            check_name(name.as_ref())?;
            named.push(name.as_ref().to_owned());
            Ok(named)
        });
        self
    }

    fn start(self) -> RequestFuture<'static, String> {
        let Self { store, named, options } = self;
        let mut deadline = options.start(store.locks.clock());
        RequestFuture::new(async move {
            let named = named?;
            let parts = gather(&store, &named, &mut deadline).await?;
            let limit = deadline.time_limit();
            run_io(&mut deadline, Effect::None, DOCUMENT, move || write(&parts, &limit)).await
        })
    }
}

/// A member, with the records of the collection of its name.
struct Part {
    name: String,
    value: Arc<str>,
    records: Texts,
}

fn check_name(name: &str) -> Result<()> {
    LABEL_BYTES.check("a collection's name", name.len())?;
    if ["", DOCUMENT_MEMBERS, IMPORTS].contains(&name) {
        let message =
            format!("{} is not a collection that can be imported or exported", Quoted(name));
        return Err(Error::new(Code::InvalidInput, message));
    }
    Ok(())
}

/// Reads the members and their collections at one instant. Which collections those are is stored too,
/// so it reads again until it has asked for the right ones.
async fn gather(store: &Store, named: &[String], deadline: &mut Deadline) -> Result<Vec<Part>> {
    let mut asked: Vec<Arc<str>> = Vec::new();
    loop {
        let names = asked.iter().cloned().chain([DOCUMENT_MEMBERS.into()]).collect();
        let mut collections = store.dump(names, deadline).await?;
        let mut members = collections.pop().unwrap_or_default();
        let mut seen: BTreeSet<_> = members.iter().map(|(name, _)| name.clone()).collect();
        let added = named.iter().filter(|name| seen.insert((*name).clone()));
        members.extend(added.map(|name| (name.clone(), IN_COLLECTION.into())));

        if members.iter().map(|(name, _)| &**name).eq(asked.iter().map(|name| &**name)) {
            let part = |((name, value), records)| Part { name, value, records };
            return Ok(members.into_iter().zip(collections).map(part).collect());
        }
        asked = members.into_iter().map(|(name, _)| name.into()).collect();
        deadline.time_limit().check(DOCUMENT)?;
    }
}

fn write(parts: &[Part], limit: &TimeLimit) -> Result<String> {
    let mut out = String::from("{");
    for (index, Part { name, value, records }) in parts.iter().enumerate() {
        limit.check(DOCUMENT)?;
        out.extend([if index == 0 { "\n  " } else { ",\n  " }, &quote(name), ": "]);
        if records.is_empty() {
            out.push_str(Json::parse(value, format_args!("the member {}", Quoted(name)))?.text());
            continue;
        }
        if &**value != IN_COLLECTION {
            let message =
                format!("{} is both a collection and a member with a value", Quoted(name));
            let advice = "Give the member another name, or set it to [] to export the collection.";
            return Err(Error::new(Code::InvalidInput, message).with_next_step(advice));
        }
        for (index, (id, text)) in records.iter().enumerate() {
            limit.check(DOCUMENT)?;
            out.push_str(if index == 0 { "[\n    " } else { ",\n    " });
            write_record(&mut out, name, (id, text), "id", |it| it.id_in("id").map(Json::content))?;
        }
        out.push_str("\n  ]");
    }
    out.push_str(if parts.is_empty() { "}\n" } else { "\n}\n" });
    Ok(out)
}

/// Writes a record as an item whose id, as `id_of` finds it, is the record's. If it has none, that is
/// added as `field`.
fn write_record<'a>(
    out: &mut String,
    collection: &str,
    (id, text): (&str, &'a str),
    field: &str,
    id_of: impl Fn(Json<'a>) -> Option<Cow<'a, str>>,
) -> Result<()> {
    let what = format_args!("the record {} in {}", Quoted(id), Quoted(collection));
    let record = Json::parse(text, what)?;
    let own = id_of(record);
    if own.as_deref() == Some(id) {
        out.push_str(record.text());
        return Ok(());
    }
    let has_id = own.is_some() || record.member(field).is_some();
    if record.kind() != Kind::Object || has_id {
        let why = if has_id { "has another id in its value" } else { "is not an object" };
        let advice =
            format!("Make it an object whose `{field}`, if it has one, is the record's id.");
        let message = format!("{what} {why}, so its id would be lost");
        return Err(Error::new(Code::InvalidInput, message).with_next_step(advice));
    }
    let comma = if record.parts().len() == 0 { "" } else { "," };
    out.extend(["{", &quote(field), ":", &quote(id), comma, &record.text()[1..]]);
    Ok(())
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}
