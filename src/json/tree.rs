//! Walks and compares valid JSON as slices of its text.
//!
//! A [`Json`] is the text of one value. Opening an array or an object gives its [`Parts`], or an
//! [`Object`] that also finds them by key, and those are slices again. Nothing is ever converted, so
//! key order, escapes and the digits of numbers are kept. A part that is not opened costs no memory,
//! and two parts with the same text compare equal without being opened.
//!
//! Comparing recurses, so text from outside must first pass [`compact`], which limits its depth.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::decode::{VALUE, corrupt};
use crate::bounds::JSON_DEPTH;
use crate::error::{Code, Error, Quoted, Result};

/// The text of one valid JSON value, with no whitespace around it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Json<'a>(&'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Object,
    Array,
    String,
    Number,
    /// `true`, `false` or `null`.
    Word,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Member<'a> {
    pub(crate) key: Json<'a>,
    pub(crate) value: Json<'a>,
}

impl<'a> Json<'a> {
    pub(crate) const EMPTY_ARRAY: Self = Self("[]");
    pub(crate) const EMPTY_OBJECT: Self = Self("{}");

    /// Checks the syntax of `text`. A failure is `corrupt`, and names `what`.
    pub(crate) fn parse(text: &'a str, what: impl Display) -> Result<Self> {
        let raw: &RawValue = serde_json::from_str(text).map_err(|e| corrupt(what, text, e))?;
        Ok(Self(raw.get()))
    }

    /// Takes text that this crate has written or checked.
    pub(crate) fn trusted(text: &'a str) -> Self {
        Self(text)
    }

    pub(crate) fn text(self) -> &'a str {
        self.0
    }

    pub(crate) fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b'-' | b'0'..=b'9') => Kind::Number,
            _ => Kind::Word,
        }
    }

    /// Where this starts in `whole`, if it is a slice of it.
    pub(crate) fn offset_in(self, whole: &str) -> Option<usize> {
        self.0.as_ptr().addr().checked_sub(whole.as_ptr().addr()).filter(|&at| at < whole.len())
    }

    /// A string's content, or any other value's text. Half a surrogate pair stays escaped.
    pub(crate) fn content(self) -> Cow<'a, str> {
        match self.kind() {
            Kind::String if self.0.contains('\\') => {
                serde_json::from_str(self.0).map_or(Cow::Borrowed(self.0), Cow::Owned)
            }
            Kind::String => Cow::Borrowed(&self.0[1..self.0.len() - 1]),
            _ => Cow::Borrowed(self.0),
        }
    }

    /// Visits an array's items. Any other value has none.
    pub(crate) fn each_item(self, visit: impl FnMut(Json<'a>)) {
        if self.kind() == Kind::Array {
            let walk = serde_json::Deserializer::from_str(self.0).deserialize_seq(Items(visit));
            walk.expect("the text was checked");
        }
    }

    /// Visits an object's members. Any other value has none.
    pub(crate) fn each_member(self, visit: impl FnMut(Member<'a>)) {
        if self.kind() == Kind::Object {
            let walk = serde_json::Deserializer::from_str(self.0).deserialize_map(Members(visit));
            walk.expect("the text was checked");
        }
    }

    /// An array's items, or an object's keys and values in turn. Any other value has none.
    pub(crate) fn parts(self) -> Parts<'a> {
        let mut ends = Vec::new();
        let mut push = |part: Json<'_>| {
            ends.push((part.0.as_ptr().addr() - self.0.as_ptr().addr() + part.0.len()) as u32);
        };
        self.each_item(&mut push);
        self.each_member(|member| [member.key, member.value].into_iter().for_each(&mut push));
        ends.shrink_to_fit();
        Parts { text: self.0, ends }
    }

    pub(crate) fn object(self) -> Object<'a> {
        Object::new(self.parts(), None)
    }

    /// The value of an object's last member of this name.
    pub(crate) fn member(self, name: &str) -> Option<Json<'a>> {
        let mut value = None;
        self.each_member(|member| {
            if member.key.content() == name {
                value = Some(member.value);
            }
        });
        value
    }

    /// The member `field` of an object, if that is a string or a number.
    pub(crate) fn id_in(self, field: &str) -> Option<Json<'a>> {
        self.member(field).filter(|id| matches!(id.kind(), Kind::String | Kind::Number))
    }

    /// Whether the two differ in nothing but key order, overridden keys, escapes and whitespace.
    pub(crate) fn same(self, other: Json<'_>) -> bool {
        self.equals(other, false)
    }

    /// Like [`same`](Self::same), but numbers may be spelled differently too, as `2.0` and `2` are.
    pub(crate) fn equivalent(self, other: Json<'_>) -> bool {
        self.equals(other, true)
    }

    fn equals(self, other: Json<'_>, any_spelling: bool) -> bool {
        if self.0 == other.0 {
            return true;
        }
        let equal = |a: Json<'_>, b: Json<'_>| a.equals(b, any_spelling);
        match (self.kind(), other.kind()) {
            (Kind::Object, Kind::Object) => {
                let (ours, theirs) = (self.object(), other.object());
                ours.index.len() == theirs.index.len()
                    && ours.iter().all(|m| theirs.get(m.key).is_some_and(|v| equal(m.value, v)))
            }
            (Kind::Array, Kind::Array) => {
                let (ours, theirs) = (self.parts(), other.parts());
                ours.len() == theirs.len()
                    && ours.iter().zip(theirs.iter()).all(|(a, b)| equal(a, b))
            }
            (Kind::String, Kind::String) => self.content() == other.content(),
            (Kind::Number, Kind::Number) => any_spelling && self.canonical() == other.canonical(),
            _ => false,
        }
    }

    /// The double that is nearest to a number.
    pub(crate) fn double(self) -> f64 {
        self.0.parse().unwrap_or_default()
    }

    /// A form of a scalar that all its spellings share: a number's sign, significant digits and
    /// power of ten, or the content of anything else.
    pub(crate) fn canonical(self) -> (bool, Cow<'a, str>, i64) {
        if self.kind() != Kind::Number {
            return (false, self.content(), 0);
        }
        let unsigned = self.0.trim_start_matches('-');
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let Ok(exponent) = exponent.parse::<i32>() else { return (false, self.content(), 0) };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (digits, end) = match fraction.trim_end_matches('0') {
            "" => (Cow::Borrowed(whole.trim_matches('0')), whole.trim_end_matches('0').len()),
            kept => {
                let digits = [whole, kept].concat();
                (Cow::Owned(digits.trim_start_matches('0').to_owned()), digits.len())
            }
        };
        if digits.is_empty() {
            return (false, digits, 0);
        }
        (self.0.starts_with('-'), digits, i64::from(exponent) + whole.len() as i64 - end as i64)
    }

    /// The strings, keys and numbers at every depth, in the order of the text.
    pub(crate) fn scalars(self) -> impl Iterator<Item = Json<'a>> {
        let (bytes, mut at) = (self.0.as_bytes(), 0);
        std::iter::from_fn(move || {
            let is_start = |byte: &u8| matches!(byte, b'"' | b'-' | b'0'..=b'9');
            let start = at + bytes[at..].iter().position(is_start)?;
            at = start + 1;
            if bytes[start] == b'"' {
                loop {
                    at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
            } else {
                let goes_on =
                    |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                at += bytes[at..].iter().take_while(goes_on).count();
            }
            Some(Json(&self.0[start..at]))
        })
    }
}

struct Items<F>(F);

impl<'a, F: FnMut(Json<'a>)> Visitor<'a> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(Json(item.get()));
        }
        Ok(())
    }
}

struct Members<F>(F);

impl<'a, F: FnMut(Member<'a>)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.0(Member { key: Json(key.get()), value: Json(value.get()) });
        }
        Ok(())
    }
}

/// The values directly inside an array or an object, by position.
pub(crate) struct Parts<'a> {
    text: &'a str,
    /// The offset at which each part ends. A part starts after the punctuation that follows the last.
    ends: Vec<u32>,
}

impl<'a> Parts<'a> {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn at(&self, at: usize) -> Json<'a> {
        self.with_gap(at).1
    }

    /// A part, and the comma or colon and the whitespace before it.
    pub(crate) fn with_gap(&self, at: usize) -> (&'a str, Json<'a>) {
        let from = if at == 0 { 1 } else { self.ends[at - 1] as usize };
        let text = &self.text[from..self.ends[at] as usize];
        let gap = text.bytes().take_while(|b| matches!(b, b',' | b':') || b.is_ascii_whitespace());
        let (gap, part) = text.split_at(gap.count());
        (gap, Json::trusted(part))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Json<'a>> {
        (0..self.len()).map(|at| self.at(at))
    }
}

/// What finds an entry of an [`Object`]: a member's key, or an item's id.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) json: Json<'a>,
    /// How many earlier items of the array have the same id.
    pub(crate) repeat: u32,
}

impl<'a> From<Json<'a>> for Key<'a> {
    fn from(json: Json<'a>) -> Self {
        Self { json, repeat: 0 }
    }
}

/// An object's members or an array's items in their order, each found by its key in constant time.
///
/// Of an object's equal keys only the last counts, as it does for serde_json's maps.
pub(crate) struct Object<'a> {
    parts: Parts<'a>,
    /// The id of each part, if the parts are an array's items.
    ids: Option<Vec<Json<'a>>>,
    /// The [`Key::repeat`] of each item. It is empty unless an id is repeated.
    repeats: Vec<u32>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<'a> Object<'a> {
    /// An array's items as members whose keys are their ids, if each item has an id.
    pub(crate) fn by_id(
        array: Json<'a>,
        id_of: impl Fn(Json<'a>) -> Option<Json<'a>>,
    ) -> Option<Self> {
        let items = array.parts();
        let ids = items.iter().map(id_of).collect::<Option<_>>()?;
        let mut object = Self::new(items, Some(ids));
        if object.index.len() < object.len() {
            // So far the index finds the last item with an id, so the counts are kept there.
            let mut counts = vec![0; object.len()];
            let count = |id| {
                let count = &mut counts[object.position(id).expect("every id is indexed")];
                std::mem::replace(count, *count + 1)
            };
            object.repeats = object.keys().map(count).collect();
            object.build_index();
        }
        Some(object)
    }

    fn new(parts: Parts<'a>, ids: Option<Vec<Json<'a>>>) -> Self {
        let (repeats, index, hasher) = Default::default();
        let mut object = Self { parts, ids, repeats, index, hasher };
        object.build_index();
        object
    }

    fn build_index(&mut self) {
        let mut index = HashTable::with_capacity(self.len());
        let hash = |&at: &u32| self.hash(self.key(at as usize));
        for at in 0..self.len() as u32 {
            index
                .entry(hash(&at), |&other| self.is_at(other, self.key(at as usize)), hash)
                .insert(at);
        }
        self.index = index;
    }

    fn hash(&self, key: Key<'_>) -> u64 {
        self.hasher.hash_one((key.json.canonical(), key.repeat))
    }

    fn is_at(&self, at: u32, key: Key<'_>) -> bool {
        let found = self.key(at as usize);
        found.repeat == key.repeat && found.json.equivalent(key.json)
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.as_ref().map_or(self.parts.len() / 2, Vec::len)
    }

    pub(crate) fn key(&self, at: usize) -> Key<'a> {
        let json = self.ids.as_ref().map_or_else(|| self.parts.at(2 * at), |ids| ids[at]);
        Key { json, repeat: self.repeats.get(at).copied().unwrap_or(0) }
    }

    pub(crate) fn value(&self, at: usize) -> Json<'a> {
        self.parts.at(if self.ids.is_some() { at } else { 2 * at + 1 })
    }

    pub(crate) fn member(&self, at: usize) -> Member<'a> {
        Member { key: self.key(at).json, value: self.value(at) }
    }

    pub(crate) fn position<'k>(&self, key: impl Into<Key<'k>>) -> Option<usize> {
        let key = key.into();
        self.index.find(self.hash(key), |&at| self.is_at(at, key)).map(|&at| at as usize)
    }

    pub(crate) fn get<'k>(&self, key: impl Into<Key<'k>>) -> Option<Json<'a>> {
        self.position(key).map(|at| self.value(at))
    }

    pub(crate) fn has<'k>(&self, key: impl Into<Key<'k>>) -> bool {
        self.position(key).is_some()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key<'a>> {
        (0..self.len()).map(|at| self.key(at))
    }

    /// Each id that more than one item has, once.
    pub(crate) fn repeated_ids(&self) -> impl Iterator<Item = Json<'a>> {
        self.keys().filter(|key| key.repeat == 1).map(|key| key.json)
    }

    /// Whether the member at `at` is the last with its key.
    pub(crate) fn counts(&self, at: usize) -> bool {
        self.index.len() == self.len() || self.position(self.key(at)) == Some(at)
    }

    /// The members that count.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Member<'a>> {
        (0..self.len()).filter(|&at| self.counts(at)).map(|at| self.member(at))
    }
}

/// The bytes of valid JSON that lie outside its strings, with their offsets.
pub(crate) fn outside_strings(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut bytes = text.bytes().enumerate();
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => loop {
                    match bytes.next()?.1 {
                        b'"' => break,
                        b'\\' => drop(bytes.next()),
                        _ => {}
                    }
                },
                other => return Some(other),
            }
        }
    })
}

/// Removes the whitespace from valid JSON, and refuses it if it nests too deeply.
///
/// `depth` is the number of levels that will surround it.
pub(crate) fn compact(text: &str, mut depth: usize) -> Result<Cow<'_, str>> {
    let (mut kept, mut from) = (String::new(), 0);
    for (at, byte) in outside_strings(text) {
        match byte {
            b'[' | b'{' => {
                depth += 1;
                JSON_DEPTH.check(VALUE, depth)?;
            }
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                kept.push_str(&text[from..at]);
                from = at + 1;
            }
            _ => {}
        }
    }
    if kept.is_empty() {
        return Ok(Cow::Borrowed(&text[from..]));
    }
    kept.push_str(&text[from..]);
    kept.shrink_to_fit();
    Ok(Cow::Owned(kept))
}

/// Refuses valid JSON that `serde_json::Value` cannot read, unless `stored` has the same flaw already.
///
/// Only raw text can hold such a flaw, and one record with it would fail every listing of its collection.
pub(crate) fn check_readable(text: &str, stored: Option<&str>) -> Result<()> {
    let mut new = unreadable_scalars(text).peekable();
    if new.peek().is_none() {
        return Ok(());
    }
    let known: HashSet<_> = stored.into_iter().flat_map(unreadable_scalars).collect();
    let Some(token) = new.find(|token| !known.contains(token)) else { return Ok(()) };
    let shown = Quoted(token.trim_matches('"'));
    let (message, next_step) = if Json(token).kind() == Kind::String {
        (
            format!("the string {shown} holds half of a surrogate pair"),
            "Send the whole character, or leave it out. The text may have been cut inside an emoji.",
        )
    } else if has_huge_exponent(token) {
        (
            format!("the number {shown} has an exponent of more than {EXPONENT_DIGITS} digits"),
            "Use a smaller exponent, or send it as a string.",
        )
    } else {
        (
            format!("the number {shown} is too large for a 64-bit float"),
            "Use a smaller number, or send it as a string.",
        )
    };
    Err(Error::new(Code::InvalidInput, message).with_next_step(next_step))
}

/// The most digits in the exponent of a number that can be compared and indexed by its value.
const EXPONENT_DIGITS: usize = 9;

fn has_huge_exponent(number: &str) -> bool {
    let exponent = number.split_once(['e', 'E']).unwrap_or_default().1;
    exponent.trim_start_matches(['+', '-', '0']).len() > EXPONENT_DIGITS
}

/// The numbers that are too large for a double or have a huge exponent, and the strings with half of a
/// surrogate pair.
fn unreadable_scalars(text: &str) -> impl Iterator<Item = &str> {
    let is_unreadable = |&Json(token): &Json<'_>| match Json(token).kind() {
        Kind::Number => {
            (token.len() > 308 || token.contains(['e', 'E']))
                && (Json(token).double().is_infinite() || has_huge_exponent(token))
        }
        _ => token.contains("\\u") && serde_json::from_str::<String>(token).is_err(),
    };
    Json(text).scalars().filter(is_unreadable).map(Json::text)
}
