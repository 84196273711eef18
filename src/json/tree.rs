//! A JSON tree that is only slices of its text, opened one level at a time.
//!
//! Key order, escapes and the digits of numbers are kept because nothing is ever converted. A part
//! that is not opened costs no memory, and two parts with the same text are equal at a glance.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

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
        let raw: &RawValue = serde_json::from_str(text).map_err(|e| super::corrupt(what, e))?;
        Ok(Self(raw.get()))
    }

    /// Takes compact text that this crate has written or checked.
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

    pub(crate) fn items(self) -> Vec<Json<'a>> {
        let mut items = Vec::new();
        self.each_item(|item| items.push(item));
        items.shrink_to_fit();
        items
    }

    pub(crate) fn object(self) -> Object<'a> {
        let mut members = Vec::new();
        self.each_member(|member| members.push(member));
        members.shrink_to_fit();
        Object::new(members)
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

    /// Whether the two differ in nothing but key order, escapes and whitespace.
    pub(crate) fn same(self, other: Json<'_>) -> bool {
        if self.0 == other.0 {
            return true;
        }
        match (self.kind(), other.kind()) {
            (Kind::Object, Kind::Object) => {
                let (ours, theirs) = (self.object(), other.object());
                ours.members.len() == theirs.members.len()
                    && (ours.members.iter())
                        .all(|ours| theirs.get(ours.key).is_some_and(|v| ours.value.same(v)))
            }
            (Kind::Array, Kind::Array) => {
                let (ours, theirs) = (self.items(), other.items());
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.same(b))
            }
            (Kind::String, Kind::String) => self.content() == other.content(),
            _ => false,
        }
    }
}

/// Members in their order, found by key in constant time. Of equal keys, the last counts.
pub(crate) struct Object<'a> {
    pub(crate) members: Vec<Member<'a>>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<'a> Object<'a> {
    fn new(members: Vec<Member<'a>>) -> Self {
        let hasher = RandomState::default();
        let mut index = HashTable::with_capacity(members.len());
        let key = |&at: &u32| members[at as usize].key;
        let hash = |at: &u32| hasher.hash_one(key(at).content());
        for at in 0..members.len() as u32 {
            index.entry(hash(&at), |other| key(other).same(key(&at)), hash).insert(at);
        }
        Self { members, index, hasher }
    }

    /// An array's items as members whose keys are their ids, if each has an id of its own.
    pub(crate) fn by_id(array: Json<'a>) -> Option<Self> {
        let mut members = Some(Vec::new());
        array.each_item(|value| {
            members = members.take().and_then(|mut members| {
                members.push(Member { key: value.id()?, value });
                Some(members)
            });
        });
        let mut members = members?;
        members.shrink_to_fit();
        Some(Self::new(members)).filter(|object| object.index.len() == object.members.len())
    }

    pub(crate) fn position(&self, key: Json<'_>) -> Option<usize> {
        let hash = self.hasher.hash_one(key.content());
        self.index.find(hash, |&at| self.members[at as usize].key.same(key)).map(|&at| at as usize)
    }

    pub(crate) fn get(&self, key: Json<'_>) -> Option<Json<'a>> {
        self.position(key).map(|at| self.members[at].value)
    }

    pub(crate) fn has(&self, key: Json<'_>) -> bool {
        self.position(key).is_some()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Json<'a>> {
        self.members.iter().map(|member| member.key)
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
