//! Importing one collection from a file that may hold more, and exporting it into that file again.

use std::borrow::Cow;
use std::sync::Arc;

use super::{DOCUMENT, at, check_name, invalid, quote, write_record};
use crate::bounds::FILE_BYTES;
use crate::database::Database;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::json_text::{JsonText, Syntax};
use crate::json::{self, Json, Kind, check_readable, pointer};
use crate::request::Request;
use crate::rt::sync::HashMap;
use crate::rt::{Deadline, Effect, TimeLimit, run_io};
use crate::store::{Load, Store, Texts};

/// The collection that has a record, under its name, for each collection that has been imported. The
/// digit is the version of this format.
pub(super) const IMPORTS: &str = "leasehold-imports-1";

/// Where in a file the records of one collection are, and what their ids are.
///
/// An [export](Self::export) into the file that was [imported](Self::import) changes only the items whose
/// records have changed. The rest keeps its bytes, and so does all that is around the items.
///
/// # Examples
///
/// ```
/// use leasehold::{Database, document::CollectionFile};
/// use serde_json::Value;
///
/// let db = Database::memory();
/// let file = r#"{"master": {"tasks": [{"id": 1, "done": false}], "owner": "ada"}}"#;
/// let tasks = CollectionFile::array("tasks", "/master/tasks");
/// assert_eq!(tasks.import(&db, file).wait()?, Some(1));
///
/// db.collection::<Value>("tasks").update("1", |task| task["done"] = true.into()).wait()?;
/// assert_eq!(tasks.export(&db, file).wait()?, file.replace("false", "true"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CollectionFile {
    collection: Arc<str>,
    syntax: Syntax,
    pointer: String,
    /// The ways in which an item may have an id, in order of preference. Each is one field or several.
    ids: Vec<Vec<String>>,
}

impl CollectionFile {
    /// A JSON Lines file, which has a record of `collection` on each line that is not blank.
    pub fn json_lines(collection: impl AsRef<str>) -> Self {
        Self { syntax: Syntax::JsonLines, ..Self::array(collection, "") }
    }

    /// A JSON file that has the records of `collection` in an array, at a JSON pointer such as
    /// `/master/tasks`. The empty pointer means that the whole file is the array.
    pub fn array(collection: impl AsRef<str>, pointer: impl AsRef<str>) -> Self {
        let (collection, pointer) = (collection.as_ref().into(), pointer.as_ref().to_owned());
        Self { collection, syntax: Syntax::Json, pointer, ids: vec![vec!["id".into()]] }
    }

    /// Takes each record's id from this field of its item, as text, so `7` is found under `"7"`.
    ///
    /// If this is called more than once, an item's id is the first of those fields that it has as a
    /// string or a number. After them all comes `id`.
    pub fn id_field(self, field: impl AsRef<str>) -> Self {
        self.id_fields([field])
    }

    /// Like [`id_field`](Self::id_field), for items that only several fields together identify. The
    /// record's id is a JSON array of their texts.
    ///
    /// # Examples
    ///
    /// ```
    /// use leasehold::{Database, document::CollectionFile};
    ///
    /// let file = "{\"name\":\"ada\"}\n{\"from\":\"ada\",\"to\":\"bob\"}\n";
    /// let db = Database::memory();
    /// let graph = CollectionFile::json_lines("graph").id_field("name").id_fields(["from", "to"]);
    /// graph.import(&db, file).wait()?;
    ///
    /// let records = db.collection::<serde_json::Value>("graph");
    /// assert!(records.get("ada").wait()?.is_some());
    /// assert!(records.get(r#"["ada","bob"]"#).wait()?.is_some());
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn id_fields(mut self, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let fields: Vec<_> = fields.into_iter().map(|field| field.as_ref().to_owned()).collect();
        if !fields.is_empty() {
            self.ids.insert(self.ids.len() - 1, fields);
        }
        self
    }

    /// Inserts the items of `file` as records, in one transaction, and gives their number. If the
    /// collection has been imported before, this does nothing and gives `None`.
    ///
    /// So processes that all import at start-up do it once between them, and bring back nothing that has
    /// been deleted since. `file` is a file's content: UTF-8, or UTF-16 with a byte-order mark.
    ///
    /// # Errors
    ///
    /// After each of these nothing has been imported. Those about an item name its line.
    ///
    /// - `corrupt` if the file, or a line of it, is not JSON.
    /// - `not_found` if there is nothing at the pointer.
    /// - `invalid_input` if what is there is no array, if an item has no id or the id of another, or if
    ///   it [could not be read again](super#what-is-kept).
    /// - `already_exists` if the collection has a record with one of the ids.
    /// - `limit_exceeded` past 64 MiB, or the store's [limits](crate::store#values).
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, all of the items are imported or none.
    pub fn import(&self, db: &Database, file: impl AsRef<[u8]>) -> Request<Option<u64>> {
        let (input, store) = (self.with_file(file.as_ref()), db.store());
        Request::new(db.locks().clock(), async move |mut deadline| {
            let (this, bytes) = input?;
            let (name, limit) = (Arc::clone(&this.collection), deadline.time_limit());
            if is_imported(&store, &name, &mut deadline).await? {
                return Ok(None);
            }
            let mut load = Load::new(Arc::clone(&store));
            let split = move || this.split(&bytes, &mut load, &limit).map(|count| (load, count));
            let (load, count) = run_io(&mut deadline, Effect::None, DOCUMENT, split).await?;
            match load.insert(&mut deadline).await {
                Err(error)
                    if error.code() == Code::AlreadyExists
                        && is_imported(&store, &name, &mut deadline).await? =>
                {
                    Ok(None)
                }
                outcome => outcome.map(|()| Some(count)),
            }
        })
    }

    /// Gives `file` with the collection's records, as they are at one instant, in place of its items.
    ///
    /// `file` is the present content of the file that is to be written, or empty if there is none.
    /// Records come in the order of their creation. One whose value has no id is given its record's.
    ///
    /// # Errors
    ///
    /// `invalid_input` if a record is not an object, or has another id in its value. Otherwise those of
    /// [`import`](Self::import) that are about the file as a whole.
    pub fn export(&self, db: &Database, file: impl AsRef<[u8]>) -> Request<String> {
        let (input, store) = (self.with_file(file.as_ref()), db.store());
        Request::new(db.locks().clock(), async move |mut deadline| {
            let ((this, bytes), limit) = (input?, deadline.time_limit());
            let names = [Arc::clone(&this.collection)].into();
            let records = store.dump(names, &mut deadline).await?.pop().unwrap_or_default();
            let write = move || this.write(&bytes, &records, &limit);
            run_io(&mut deadline, Effect::None, DOCUMENT, write).await
        })
    }

    /// Copies a request's input, unless it is refused.
    fn with_file(&self, file: &[u8]) -> Result<(Self, Vec<u8>)> {
        check_name(&self.collection)?;
        FILE_BYTES.check(DOCUMENT, file.len())?;
        self.names()?;
        Ok((self.clone(), file.to_vec()))
    }

    fn split(&self, bytes: &[u8], load: &mut Load, limit: &TimeLimit) -> Result<u64> {
        let text = JsonText::decode(bytes, self.syntax, DOCUMENT)?;
        let items = self.find_array(Json::parse(text.json(), DOCUMENT)?)?.parts();
        load.add(&IMPORTS.into(), &self.collection, Json::trusted(&items.len().to_string()))?;

        let place = |index: usize| {
            let before = &text.json()[..items.at(index).offset_in(text.json()).unwrap_or(0)];
            let line = before.matches('\n').count() + 1;
            match self.syntax {
                Syntax::Json => format!("item {} (line {line})", index + 1),
                Syntax::JsonLines => format!("line {line}"),
            }
        };
        let mut seen = HashMap::default();
        for (index, item) in items.iter().enumerate() {
            limit.check(DOCUMENT)?;
            let id = self.id_of(item).ok_or_else(|| at(self.no_id(), place(index)))?;
            let added = check_readable(item.text(), None)
                .and_then(|()| load.add(&self.collection, &id, item));
            added.map_err(|error| at(error, place(index)))?;
            if let Some(earlier) = seen.insert(id.clone(), index) {
                let why = format!("{} has the id {} too", place(earlier), Quoted(&id));
                return Err(invalid(why, place(index)));
            }
        }
        Ok(items.len() as u64)
    }

    fn write(&self, bytes: &[u8], records: &Texts, limit: &TimeLimit) -> Result<String> {
        let mut array = String::from("[");
        let field = self.ids.iter().find(|fields| fields.len() == 1).map_or("id", |it| &it[0]);
        for (id, text) in records {
            limit.check(DOCUMENT)?;
            array.push_str(if array.len() == 1 { "" } else { "," });
            write_record(&mut array, &self.collection, (id, text), field, |item| self.id_of(item))?;
            FILE_BYTES.check(DOCUMENT, array.len())?;
        }
        array.push(']');

        if bytes.is_empty() {
            let nest = |inner, name: String| format!("{{{}:{inner}}}", quote(&name));
            let new = self.names()?.into_iter().rev().fold(array, nest);
            let new = json::compact(&new, 0)?;
            return JsonText::of_new_file(self.syntax).rewritten(Json::trusted(&new), DOCUMENT);
        }
        let text = JsonText::decode(bytes, self.syntax, DOCUMENT)?;
        let old = self.find_array(Json::parse(text.json(), DOCUMENT)?)?;
        let (before, rest) = text.json().split_at(old.offset_in(text.json()).unwrap_or(0));
        let new = [before, &array, &rest[old.text().len()..]].concat();
        text.rewritten(Json::trusted(&json::compact(&new, 0)?), DOCUMENT)
    }

    /// The steps of the pointer.
    fn names(&self) -> Result<Vec<String>> {
        pointer::steps(&self.pointer).map_err(|why| {
            let message = format!("{} is not a JSON pointer: it {why}", Quoted(&self.pointer));
            let advice = "Put a `/` before each name, as in /master/tasks, and write `~` as `~0`.";
            Error::new(Code::InvalidInput, message).with_next_step(advice)
        })
    }

    fn find_array<'a>(&self, mut value: Json<'a>) -> Result<Json<'a>> {
        let pointer = Quoted(&self.pointer);
        for name in self.names()? {
            value = pointer::follow(value, &name).ok_or_else(|| {
                let message =
                    format!("{DOCUMENT} has nothing at {pointer}: {} is missing", Quoted(&name));
                Error::new(Code::NotFound, message + &members_of(value))
            })?;
        }
        if value.kind() != Kind::Array {
            let message = format!("{DOCUMENT} has no array at {pointer}{}", members_of(value));
            return Err(Error::new(Code::InvalidInput, message));
        }
        Ok(value)
    }

    fn id_of<'a>(&self, item: Json<'a>) -> Option<Cow<'a, str>> {
        self.ids.iter().find_map(|fields| {
            let parts = fields.iter().map(|field| item.id_in(field).map(Json::content));
            let mut parts: Vec<_> = parts.collect::<Option<_>>()?;
            if parts.len() == 1 {
                parts.pop()
            } else {
                serde_json::to_string(&parts).ok().map(Cow::Owned)
            }
        })
    }

    fn no_id(&self) -> Error {
        let all = |fields: &Vec<String>| {
            fields.iter().map(|field| Quoted(field).to_string()).collect::<Vec<_>>().join(" and ")
        };
        let any = self.ids.iter().map(all).collect::<Vec<_>>().join(", or as ");
        Error::new(Code::InvalidInput, format!("it has no string or number as {any}"))
            .with_next_step("Give the item an id, or choose the field that identifies it.")
    }
}

/// Helps somebody who has mistyped a pointer.
fn members_of(value: Json<'_>) -> String {
    let mut names = Vec::new();
    value.each_member(|member| {
        names.extend((names.len() < 10).then(|| Quoted(&member.key.content()).to_string()));
    });
    if names.is_empty() { String::new() } else { format!("; the object has {}", names.join(", ")) }
}

async fn is_imported(store: &Store, collection: &str, deadline: &mut Deadline) -> Result<bool> {
    let imports = store.dump([IMPORTS.into()].into(), deadline).await?;
    Ok(imports.iter().flatten().any(|(name, _)| name == collection))
}
