//! Which member of an array's item is its id.

use std::sync::Arc;

use super::tree::{Json, Kind};

/// The names of the members that identify an item, in order of preference. After them comes `id`.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdFields(Vec<Arc<str>>);

impl IdFields {
    pub(crate) fn push(&mut self, name: &str) {
        self.0.push(name.into());
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|name| &**name).chain(["id"])
    }

    /// Whether `key` is the name of one of them.
    pub(super) fn includes(&self, key: Json<'_>) -> bool {
        let key = key.content();
        self.names().any(|name| name == key)
    }

    /// The id of an item.
    pub(super) fn of<'a>(&self, item: Json<'a>) -> Option<Json<'a>> {
        self.names().find_map(|name| item.id_in(name))
    }

    /// Whether both items have an id, and not the same one.
    pub(super) fn differ(&self, old: Json<'_>, new: Json<'_>) -> bool {
        self.of(old).is_some_and(|old| self.of(new).is_some_and(|new| !old.equivalent(new)))
    }

    /// What a merge knows an item by. Where the user has chosen fields, a list may mix objects that have
    /// one with others, such as the relations between them. Those are known by their whole text.
    pub(super) fn identity<'a>(&self, item: Json<'a>) -> Option<Json<'a>> {
        self.of(item).or((!self.0.is_empty() && item.kind() == Kind::Object).then_some(item))
    }
}
