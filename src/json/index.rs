//! One opened level of a JSON tree, at four bytes a part.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::tree::{Json, Member};

/// The values directly inside an array or an object, by position.
pub(crate) struct Parts<'a> {
    text: &'a str,
    /// Where each ends. It starts after the punctuation that follows the one before.
    ends: Vec<u32>,
}

impl<'a> Parts<'a> {
    pub(super) fn new(text: &'a str, ends: Vec<u32>) -> Self {
        Self { text, ends }
    }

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

/// Members in their order, found by key in constant time. Of equal keys, the last counts.
pub(crate) struct Object<'a> {
    parts: Parts<'a>,
    /// The keys, if the parts are an array's items.
    ids: Option<Vec<Json<'a>>>,
    index: HashTable<u32>,
    hasher: RandomState,
}

impl<'a> Object<'a> {
    pub(super) fn by_key(object: Json<'a>) -> Self {
        Self::new(object.parts(), None)
    }

    /// An array's items as members whose keys are their ids, if each has an id of its own.
    pub(crate) fn by_id(array: Json<'a>) -> Option<Self> {
        let items = array.parts();
        let ids = items.iter().map(Json::id).collect::<Option<_>>()?;
        Some(Self::new(items, Some(ids))).filter(|object| object.distinct() == object.len())
    }

    fn new(parts: Parts<'a>, ids: Option<Vec<Json<'a>>>) -> Self {
        let mut object = Self { parts, ids, index: HashTable::new(), hasher: Default::default() };
        let mut index = HashTable::with_capacity(object.len());
        let key = |&at: &u32| object.key(at as usize);
        let hash = |at: &u32| object.hasher.hash_one(key(at).content());
        for at in 0..object.len() as u32 {
            index.entry(hash(&at), |other| key(other).same(key(&at)), hash).insert(at);
        }
        object.index = index;
        object
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.as_ref().map_or(self.parts.len() / 2, Vec::len)
    }

    /// How many different keys there are.
    pub(super) fn distinct(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn key(&self, at: usize) -> Json<'a> {
        self.ids.as_ref().map_or_else(|| self.parts.at(2 * at), |ids| ids[at])
    }

    fn value(&self, at: usize) -> Json<'a> {
        self.parts.at(if self.ids.is_some() { at } else { 2 * at + 1 })
    }

    pub(crate) fn member(&self, at: usize) -> Member<'a> {
        Member { key: self.key(at), value: self.value(at) }
    }

    pub(crate) fn position(&self, key: Json<'_>) -> Option<usize> {
        let hash = self.hasher.hash_one(key.content());
        self.index.find(hash, |&at| self.key(at as usize).same(key)).map(|&at| at as usize)
    }

    pub(crate) fn get(&self, key: Json<'_>) -> Option<Json<'a>> {
        self.position(key).map(|at| self.value(at))
    }

    pub(crate) fn has(&self, key: Json<'_>) -> bool {
        self.position(key).is_some()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Json<'a>> {
        (0..self.len()).map(|at| self.key(at))
    }

    /// Whether the member at `at` is the last with its key.
    pub(crate) fn counts(&self, at: usize) -> bool {
        self.distinct() == self.len() || self.position(self.key(at)) == Some(at)
    }

    /// The members that count.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Member<'a>> {
        (0..self.len()).filter(|&at| self.counts(at)).map(|at| self.member(at))
    }
}
