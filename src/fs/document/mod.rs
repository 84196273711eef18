//! Moves a JSON document into a database's collections, and back.
//!
//! A server that has outgrown its `data.json` imports it once, and can export it at any time.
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
//! and an empty id or name. Each item and each other member has the store's
//! [limits](crate::store#values). Both directions hold the whole document in memory.

mod export;
mod import;

pub use self::export::{Export, export};
pub use self::import::{Imported, import};
use crate::database::Database;
use crate::store::Collection;

/// Has a record for each member of the document, created in their order. The digit is the version of
/// this format.
const MEMBERS: &str = "leasehold-document-1";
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
/// # Ok::<(), leasehold::Error>(())
/// ```
pub fn members<T>(db: &Database) -> Collection<T> {
    db.collection(MEMBERS)
}
