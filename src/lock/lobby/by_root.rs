//! The map that a shard keeps its entries in.

use hashbrown::HashTable;

use crate::sync::sparse;

/// The hash of a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lock) struct RootHash(pub(super) u64);

/// Values by the hash of their root, which two may share. It gives its memory back as it empties.
#[derive(Debug)]
pub(super) struct ByRoot<T> {
    /// A shard mostly has one entry or none, and then needs no hash table.
    first: Option<(RootHash, T)>,
    rest: HashTable<(RootHash, T)>,
}

impl<T> ByRoot<T> {
    pub(super) fn new() -> Self {
        Self { first: None, rest: HashTable::new() }
    }

    #[inline]
    pub(super) fn get(&self, root: RootHash) -> Option<&T> {
        self.find(root, |_| true)
    }

    #[inline]
    pub(super) fn find(&self, root: RootHash, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        let is_it = matching(root, is_it);
        let (_, value) = match &self.first {
            Some(first) if is_it(first) => first,
            _ if self.rest.is_empty() => return None,
            _ => self.rest.find(root.0, is_it)?,
        };
        Some(value)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, root: RootHash) -> Option<&mut T> {
        let (_, value) = match &mut self.first {
            Some(first) if first.0 == root => first,
            _ if self.rest.is_empty() => return None,
            _ => self.rest.find_mut(root.0, matching(root, |_| true))?,
        };
        Some(value)
    }

    #[inline]
    pub(super) fn insert(&mut self, root: RootHash, value: T) {
        match &mut self.first {
            first @ None => *first = Some((root, value)),
            Some(_) => drop(self.rest.insert_unique(root.0, (root, value), |(root, _)| root.0)),
        }
    }

    /// Drops a value, and returns whether there was one.
    #[inline]
    pub(super) fn remove(&mut self, root: RootHash, is_it: impl Fn(&T) -> bool) -> bool {
        if self.first.as_ref().is_some_and(matching(root, &is_it)) {
            self.first = None;
            return true;
        }
        self.take_from_rest(root, is_it).is_some()
    }

    pub(super) fn take(&mut self, root: RootHash) -> Option<T> {
        let first = self.first.take_if(|(other, _)| *other == root);
        first.map(|(_, value)| value).or_else(|| self.take_from_rest(root, |_| true))
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = RootHash> {
        self.first.iter().chain(&self.rest).map(|(root, _)| *root)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest).map(|(_, value)| value)
    }

    fn take_from_rest(&mut self, root: RootHash, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let ((_, value), _) = self.rest.find_entry(root.0, matching(root, is_it)).ok()?.remove();
        if let Some(capacity) = sparse(self.rest.len(), self.rest.capacity()) {
            self.rest.shrink_to(capacity, |(root, _)| root.0);
        }
        Some(value)
    }
}

fn matching<T>(root: RootHash, is_it: impl Fn(&T) -> bool) -> impl Fn(&(RootHash, T)) -> bool {
    move |(other, value)| *other == root && is_it(value)
}
