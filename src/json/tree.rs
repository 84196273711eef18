//! A JSON tree that is only slices of its text, opened one level at a time.
//!
//! Key order, escapes and the digits of numbers are kept because nothing is ever converted. A part
//! that is not opened costs no memory, and two parts with the same text are equal at a glance.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::index::{Object, Parts};
use crate::error::Result;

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
        let raw: &RawValue =
            serde_json::from_str(text).map_err(|e| super::corrupt(what, text, e))?;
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
        Parts::new(self.0, ends)
    }

    pub(crate) fn object(self) -> Object<'a> {
        Object::by_key(self)
    }

    /// The member `id` of an object, if that is a string or a number.
    pub(crate) fn id(self) -> Option<Json<'a>> {
        let mut id = None;
        self.each_member(|member| {
            if member.key.content() == "id" {
                id = Some(member.value);
            }
        });
        id.filter(|id| matches!(id.kind(), Kind::String | Kind::Number))
    }

    /// Whether the two differ in nothing but key order, overridden keys, escapes and whitespace.
    pub(crate) fn same(self, other: Json<'_>) -> bool {
        if self.0 == other.0 {
            return true;
        }
        match (self.kind(), other.kind()) {
            (Kind::Object, Kind::Object) => {
                let (ours, theirs) = (self.object(), other.object());
                ours.distinct() == theirs.distinct()
                    && ours.iter().all(|m| theirs.get(m.key).is_some_and(|v| m.value.same(v)))
            }
            (Kind::Array, Kind::Array) => {
                let (ours, theirs) = (self.parts(), other.parts());
                ours.len() == theirs.len() && ours.iter().zip(theirs.iter()).all(|(a, b)| a.same(b))
            }
            (Kind::String, Kind::String) => self.content() == other.content(),
            _ => false,
        }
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
