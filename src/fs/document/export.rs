//! From records to a document.

use std::sync::Arc;

use serde_json::Value;

use super::{IN_COLLECTION, MEMBERS};
use crate::bounds::LABEL_BYTES;
use crate::database::Database;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{Json, Kind};
use crate::request::{Options, RequestFuture, request};
use crate::rt::{Effect, run_io};
use crate::store::{Dump, Store, Texts};

/// Gives the [`members`](super::members) of `db`, with their collections, as a JSON document.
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
            let parts = store.dump(&mut deadline, move |dump| gather(dump, &named)).await?;
            run_io(&mut deadline, Effect::None, "the document", move || write(&parts)).await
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
    if name.is_empty() || name == MEMBERS {
        let message = format!("{} is not a collection that can be exported", Quoted(name));
        return Err(Error::new(Code::InvalidInput, message));
    }
    Ok(())
}

fn gather(mut dump: Dump<'_>, named: &[String]) -> Result<Vec<Part>> {
    let mut members = dump.records(MEMBERS)?;
    for name in named {
        if members.iter().all(|(member, _)| member != name) {
            members.push((name.clone(), IN_COLLECTION.into()));
        }
    }
    let part = |(name, value): (String, _)| Ok(Part { records: dump.records(&name)?, name, value });
    members.into_iter().map(part).collect()
}

fn write(parts: &[Part]) -> Result<String> {
    let mut out = String::from("{");
    for (index, Part { name, value, records }) in parts.iter().enumerate() {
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
            out.push_str(if index == 0 { "[\n    " } else { ",\n    " });
            write_record(&mut out, name, id, text)?;
        }
        out.push_str("\n  ]");
    }
    out.push_str(if parts.is_empty() { "}\n" } else { "\n}\n" });
    Ok(out)
}

fn write_record(out: &mut String, collection: &str, id: &str, text: &str) -> Result<()> {
    let what = format_args!("the record {} in {}", Quoted(id), Quoted(collection));
    let record = Json::parse(text, what)?;
    if record.id().is_some_and(|own| own.content() == id) {
        out.push_str(record.text());
        return Ok(());
    }
    let (mut is_empty, mut has_id) = (true, false);
    record
        .each_member(|member| (is_empty, has_id) = (false, has_id || member.key.content() == "id"));
    if record.kind() != Kind::Object || has_id {
        let why = if has_id { "has another id in its value" } else { "is not an object" };
        let advice = "Make it an object whose `id`, if it has one, is the record's.";
        let message = format!("{what} {why}, so its id would be lost");
        return Err(Error::new(Code::InvalidInput, message).with_next_step(advice));
    }
    out.extend([r#"{"id":"#, &quote(id), if is_empty { "" } else { "," }, &record.text()[1..]]);
    Ok(())
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}
