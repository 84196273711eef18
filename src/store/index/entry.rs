//! What an index stores for a record: byte strings whose order is the index's order.
//!
//! An *entry* is the index's id, then each field, then the record's id. A database compares entries as
//! bytes and knows nothing else of them, so every backend has the same order. This is a stored format.
//!
//! | Field | Bytes |
//! |---|---|
//! | missing, null, false, true | its [`Tag`] |
//! | zero | its tag |
//! | positive number | its tag, four bytes for its power of ten, and its significant digits as text |
//! | negative number | the same, with every byte after the tag inverted |
//! | string | its tag, and its content as text |
//! | array, object | its tag, and its JSON as text |
//!
//! Text is UTF-8 with two added to each byte, and then a zero. So no field is the start of another. Text
//! that would not fit is cut, and ends in a one and a digest of the whole. It can still be found by
//! equality, but texts that are cut after the same bytes are in the order of their digests.

use std::error::Error as _;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bounds::{INDEX_ENTRIES, INDEX_FIELDS, LABEL_BYTES};
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{Json, Kind, pointer};
use crate::secret::Secret;

/// What the fields of one entry may come to. With an id, that fits a row of a PostgreSQL index.
const FIELDS_BYTES: usize = 1536;
const DIGEST_BYTES: usize = 16;
/// The most that a field has besides its text.
const OVERHEAD_BYTES: usize = 1 + 4 + 1 + DIGEST_BYTES;
/// The step of a pointer that stands for each item of an array.
const EACH_ITEM: &str = "*";

#[derive(Clone, Copy)]
enum Tag {
    Missing = 1,
    Null,
    False,
    True,
    Negative,
    Zero,
    Positive,
    String,
    Compound,
}

/// Tells an index from every other of its database, also from an earlier one with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::store) struct IndexId(u64);

impl IndexId {
    pub(in crate::store) const BYTES: usize = size_of::<u64>();

    pub(in crate::store) fn random() -> Result<Self> {
        Secret::random().map(|secret| Self(secret.first_bits()))
    }

    /// The index that an entry, or a bound of a span of entries, belongs to.
    pub(in crate::store) fn of(entry: &[u8]) -> Option<Self> {
        entry.first_chunk().copied().map(u64::from_be_bytes).map(Self)
    }

    pub(in crate::store) fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0.to_be_bytes()
    }
}

/// An index as its user declares it. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::store) struct IndexDefinition {
    pub(in crate::store) name: Arc<str>,
    pub(in crate::store) pointers: Vec<Pointer>,
    pub(in crate::store) is_unique: bool,
}

/// A JSON pointer (RFC 6901), as its steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::store) struct Pointer(Vec<String>);

/// One entry of one record.
#[derive(Clone, Debug)]
pub(crate) struct IndexEntry {
    pub(crate) bytes: Arc<[u8]>,
    /// If no other record may have the same fields: where those end, and the index's name.
    unique: Option<(usize, Arc<str>)>,
}

/// The source of an error that an index is the cause of.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct IndexRefusal {
    index: Option<IndexId>,
    reason: String,
}

impl Pointer {
    fn parse(text: &str) -> Result<Self> {
        LABEL_BYTES.check("a pointer", text.len())?;
        let refuse = |why| {
            Error::new(Code::InvalidInput, format!("the pointer {} {why}", Quoted(text)))
                .with_next_step("Write a JSON pointer, such as /status, /owner/name or /tags/*.")
        };
        pointer::steps(text).map(Self).map_err(refuse)
    }

    fn may_find_many(&self) -> bool {
        self.0.iter().any(|step| step == EACH_ITEM)
    }
}

impl std::fmt::Display for Pointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0
            .iter()
            .try_for_each(|step| write!(f, "/{}", step.replace('~', "~0").replace('/', "~1")))
    }
}

/// Adds to `found` what `steps` lead to from `value`, where `None` is a field that is missing. A step
/// for each item leads nowhere from what is not an array.
fn follow<'a>(steps: &[String], value: Option<Json<'a>>, found: &mut Vec<Option<Json<'a>>>) {
    let Some((step, rest)) = steps.split_first() else { return found.push(value) };
    if step == EACH_ITEM {
        return value.iter().for_each(|it| it.each_item(|item| follow(rest, Some(item), found)));
    }
    follow(rest, value.and_then(|value| pointer::follow(value, step)), found);
}

impl IndexDefinition {
    pub(in crate::store) fn new(
        name: &str,
        pointers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let pointers = pointers.into_iter().take(INDEX_FIELDS.max + 1);
        let pointers: Vec<_> =
            pointers.map(|text| Pointer::parse(text.as_ref())).collect::<Result<_>>()?;
        INDEX_FIELDS.check("an index", pointers.len())?;
        let refuse =
            |why| Error::new(Code::InvalidInput, format!("the index {} {why}", Quoted(name)));
        if pointers.is_empty() {
            return Err(refuse("has no field"));
        }
        if pointers.iter().filter(|pointer| pointer.may_find_many()).count() > 1 {
            return Err(refuse("has more than one pointer with a `*`"));
        }
        Ok(Self { name: name.into(), pointers, is_unique: false })
    }

    /// Adds the entries that the record `id` has in this index.
    pub(in crate::store) fn add_entries(
        &self,
        index: IndexId,
        id: &str,
        value: Json<'_>,
        entries: &mut Vec<IndexEntry>,
    ) -> Result<()> {
        // Each entry so far, and whether it has all its fields. As in SQL, only those must be unique.
        let mut keys = vec![(index.to_bytes().to_vec(), true)];
        for Pointer(steps) in &self.pointers {
            let mut fields = Vec::new();
            follow(steps, Some(value), &mut fields);
            if let Err(error) = INDEX_ENTRIES.check("a record in one index", fields.len()) {
                let reason = format!("for {}, {}", Quoted(&self.name), error.report().message);
                return Err(refusal(error.code(), id, Some(index), reason));
            }
            let encode = |field: Option<Json<'_>>| {
                let mut bytes = Vec::new();
                self.encode(field, &mut bytes);
                (bytes, field.is_some_and(|field| field.text() != "null"))
            };
            let fields: Vec<_> = fields.into_iter().map(encode).collect();
            let pairs = keys.iter().flat_map(|key| fields.iter().map(move |field| (key, field)));
            keys = pairs
                .map(|(key, field)| ([&key.0[..], &field.0].concat(), key.1 && field.1))
                .collect();
        }
        entries.extend(keys.into_iter().map(|(key, is_whole)| IndexEntry {
            unique: (self.is_unique && is_whole).then(|| (key.len(), Arc::clone(&self.name))),
            bytes: [&key, id.as_bytes()].concat().into(),
        }));
        Ok(())
    }

    /// The [unique key](IndexEntry::unique_key) of an entry that has been read back from this index.
    pub(in crate::store) fn unique_key<'a>(&self, entry: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = entry.get(IndexId::BYTES..).filter(|_| self.is_unique)?;
        for _ in &self.pointers {
            let (&tag, field) = rest.split_first()?;
            let is = |tags: &[Tag]| tags.iter().any(|it| *it as u8 == tag);
            rest = if is(&[Tag::Missing, Tag::Null]) {
                return None;
            } else if is(&[Tag::False, Tag::True, Tag::Zero]) {
                field
            } else {
                let text = field.get(if is(&[Tag::Negative, Tag::Positive]) { 4 } else { 0 }..)?;
                let inversion = if is(&[Tag::Negative]) { u8::MAX } else { 0 };
                let end = text.iter().position(|byte| byte ^ inversion < 2)?;
                text.get(end + 1 + usize::from(text[end] ^ inversion) * DIGEST_BYTES..)?
            };
        }
        Some(&entry[..entry.len() - rest.len()])
    }

    /// Appends one field of an entry.
    pub(in crate::store) fn encode(&self, field: Option<Json<'_>>, key: &mut Vec<u8>) {
        let Some(field) = field else { return key.push(Tag::Missing as u8) };
        let room = FIELDS_BYTES / self.pointers.len() - OVERHEAD_BYTES;
        let tag = match (field.kind(), field.text()) {
            (Kind::Word, "null") => return key.push(Tag::Null as u8),
            (Kind::Word, "false") => return key.push(Tag::False as u8),
            (Kind::Word, _) => return key.push(Tag::True as u8),
            (Kind::Number, _) => return encode_number(field, room, key),
            (Kind::String, _) => Tag::String,
            (Kind::Array | Kind::Object, _) => Tag::Compound,
        };
        key.push(tag as u8);
        encode_text(&field.content(), room, key);
    }
}

fn encode_number(number: Json<'_>, room: usize, key: &mut Vec<u8>) {
    let (is_negative, digits, exponent) = number.canonical();
    if digits.is_empty() {
        return key.push(Tag::Zero as u8);
    }
    key.push(if is_negative { Tag::Negative } else { Tag::Positive } as u8);
    let start = key.len();
    let power = (exponent + digits.len() as i64).clamp(i32::MIN.into(), i32::MAX.into());
    key.extend(((power - i64::from(i32::MIN)) as u32).to_be_bytes());
    encode_text(&digits, room, key);
    if is_negative {
        key[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn encode_text(text: &str, room: usize, key: &mut Vec<u8>) {
    key.extend(text.bytes().take(room).map(|byte| byte + 2));
    key.push(u8::from(text.len() > room));
    if text.len() > room {
        key.extend(&Sha256::digest(text)[..DIGEST_BYTES]);
    }
}

impl IndexEntry {
    /// The start that no other record's entry may share, if there is such a rule.
    pub(crate) fn unique_key(&self) -> Option<&[u8]> {
        self.unique.as_ref().map(|(end, _)| &self.bytes[..*end])
    }

    /// The error for giving this entry to the record `id`, when `other` has the same fields.
    pub(crate) fn duplicate(&self, id: &str, other: &str) -> Error {
        let (other, index) = (Quoted(other), self.unique.as_ref().map_or("", |(_, name)| name));
        let reason = format!("{other} has the same value in the unique index {}", Quoted(index));
        refusal(Code::AlreadyExists, id, IndexId::of(&self.bytes), reason)
            .with_next_step("Choose another value, or change the record that has it.")
    }
}

fn refusal(code: Code, id: &str, index: Option<IndexId>, reason: String) -> Error {
    let context = format!("the record {} cannot be indexed", Quoted(id));
    Error::caused(code, context, IndexRefusal { index, reason })
}

/// The index that has refused a record, if that is what `error` is about.
pub(in crate::store) fn refusing_index(error: &Error) -> Option<IndexId> {
    error.source()?.downcast_ref::<IndexRefusal>()?.index
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(pointers: &[&str], value: &str) -> Vec<String> {
        let (definition, mut entries) = (IndexDefinition::new("i", pointers).unwrap(), Vec::new());
        definition.add_entries(IndexId(7), "id", Json::trusted(value), &mut entries).unwrap();
        entries.iter().map(|entry| hex::encode(&entry.bytes[IndexId::BYTES..])).collect()
    }

    #[test]
    fn the_stored_bytes_of_each_kind_of_field_stay_as_they_are() {
        let expected = [
            ("null", "026964"),
            ("false", "036964"),
            ("true", "046964"),
            ("-1.50", "057ffffffeccc8ff6964"),
            ("-0.0", "066964"),
            ("120", "07800000033334006964"),
            (r#""a\u0000""#, "086302006964"),
            ("[]", "095d5f006964"),
        ];
        for (value, bytes) in expected {
            assert_eq!(entries(&[""], value), [bytes], "{value}");
        }
        assert_eq!(entries(&["/a"], "{}"), ["016964"]);
    }

    #[test]
    fn the_length_at_which_stored_text_is_cut_stays_as_it_is() {
        let entry = |length| entries(&[""], &format!("{:?}", "a".repeat(length))).remove(0);
        let (kept, digest) = ("63".repeat(1514), hex::encode(Sha256::digest("a".repeat(1515))));
        assert_eq!(entry(1514), format!("08{kept}006964"));
        assert_eq!(entry(1515), format!("08{kept}01{}6964", &digest[..32]));
    }

    #[test]
    fn a_pointer_takes_escapes_places_and_each_item() {
        let value = r#"{"a/b":{"~":[{"n":1},{"n":2},{}]}}"#;
        assert_eq!(entries(&["/a~1b/~0/1/n"], value), entries(&[""], "2"));
        let each = [entries(&[""], "1"), entries(&[""], "2"), entries(&["/none"], "{}")];
        assert_eq!(entries(&["/a~1b/~0/*/n"], value), each.concat());
        assert!(entries(&["/none/*"], value).is_empty());
        for no_place in ["/01", "/+1", "/-"] {
            assert_eq!(entries(&[no_place], "[1,2]"), entries(&["/none"], "{}"));
        }
    }

    #[test]
    fn an_entry_that_is_read_back_has_the_unique_key_that_it_was_written_with() {
        let long = "7".repeat(2000);
        let fields =
            ["null", "true", "0", "1", "-2.5", &long, &format!("-{long}"), r#""\u0000""#, "[]"];
        let index = IndexDefinition::new("i", ["/0", "/1"]).unwrap();
        let index = IndexDefinition { is_unique: true, ..index };
        for pair in fields.iter().flat_map(|a| fields.map(|b| format!("[{a},{b}]"))) {
            let mut entries = Vec::new();
            index.add_entries(IndexId(7), "id", Json::trusted(&pair), &mut entries).unwrap();
            assert_eq!(index.unique_key(&entries[0].bytes), entries[0].unique_key(), "{pair}");
        }
    }

    #[test]
    fn the_longest_entry_fits_its_room() {
        for fields in 1..=INDEX_FIELDS.max {
            let number = format!("-0.{}", "7".repeat(5000));
            let [entry] = &entries(&vec![""; fields], &number)[..] else { panic!() };
            assert!(entry.len() / 2 <= FIELDS_BYTES + "id".len());
        }
    }
}
