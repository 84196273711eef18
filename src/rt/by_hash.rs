//! A hash table that is quickest when it holds one value or none, but can hold very many.

use hashbrown::HashTable;

use crate::rt::sync::sparse;

/// Values that are found by a hash and a test. It gives its memory back as it empties.
#[derive(Debug)]
pub(crate) struct ByHash<T> {
    rest: HashTable<(u64, T)>,
    /// One value is kept inline, so that the usual case needs no allocation and no probe.
    first: Option<(u64, T)>,
}

impl<T> ByHash<T> {
    #[inline]
    pub(crate) fn find(&self, hash: u64, is: impl Fn(&T) -> bool) -> Option<&T> {
        let is = matching(hash, is);
        let (_, value) = match &self.first {
            Some(first) if is(first) => first,
            _ if self.rest.is_empty() => return None,
            _ => self.rest.find(hash, is)?,
        };
        Some(value)
    }

    #[inline]
    pub(crate) fn find_mut(&mut self, hash: u64, is: impl Fn(&T) -> bool) -> Option<&mut T> {
        let is = matching(hash, is);
        let (_, value) = match self.first.as_mut().filter(|first| is(first)) {
            Some(first) => first,
            None if self.rest.is_empty() => return None,
            None => self.rest.find_mut(hash, is)?,
        };
        Some(value)
    }

    #[inline]
    pub(crate) fn insert(&mut self, hash: u64, value: T) -> &mut T {
        let (_, value) = match &mut self.first {
            first @ None => first.insert((hash, value)),
            Some(_) => self.rest.insert_unique(hash, (hash, value), |(hash, _)| *hash).into_mut(),
        };
        value
    }

    /// Drops a value, and returns whether there was one.
    #[inline]
    pub(crate) fn remove(&mut self, hash: u64, is: impl Fn(&T) -> bool) -> bool {
        if self.first.as_ref().is_some_and(matching(hash, &is)) {
            self.first = None;
            return true;
        }
        self.take_from_rest(hash, is).is_some()
    }

    #[inline]
    pub(crate) fn take(&mut self, hash: u64, is: impl Fn(&T) -> bool) -> Option<T> {
        let first = self.first.take_if(|first| matching(hash, &is)(first));
        first.map(|(_, value)| value).or_else(|| self.take_from_rest(hash, is))
    }

    pub(crate) fn take_all(&mut self, is: impl Fn(&T) -> bool) -> Vec<T> {
        let is = |(_, value): &mut (u64, T)| is(value);
        let taken = self.first.take_if(is).into_iter().chain(self.rest.extract_if(is));
        let taken = taken.map(|(_, value)| value).collect();
        self.shrink();
        taken
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.first.iter_mut().chain(&mut self.rest).map(|(_, value)| value)
    }

    fn take_from_rest(&mut self, hash: u64, is: impl Fn(&T) -> bool) -> Option<T> {
        let ((_, value), _) = self.rest.find_entry(hash, matching(hash, is)).ok()?.remove();
        self.shrink();
        Some(value)
    }

    fn shrink(&mut self) {
        if let Some(capacity) = sparse(self.rest.len(), self.rest.capacity()) {
            self.rest.shrink_to(capacity, |(hash, _)| *hash);
        }
    }
}

impl<T> Default for ByHash<T> {
    fn default() -> Self {
        Self { rest: HashTable::new(), first: None }
    }
}

fn matching<T>(hash: u64, is: impl Fn(&T) -> bool) -> impl Fn(&(u64, T)) -> bool {
    move |(other, value)| *other == hash && is(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_with_one_hash_are_told_apart_and_their_memory_is_given_back() {
        let mut table = ByHash::default();
        let hash = |n: u64| (n / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (0..10_000).for_each(|n| _ = table.insert(hash(n), n));
        assert_eq!(table.take_all(|n| n % 4 == 3).len(), 2_500);
        for n in (0..10_000).filter(|n| n % 4 != 3) {
            assert_eq!(table.find(hash(n), |&other| other == n), Some(&n));
            assert_eq!(table.take(hash(n), |&other| other == n), Some(n));
            assert!(!table.remove(hash(n), |&other| other == n));
        }
        assert_eq!(table.len(), 0);
        assert!(table.rest.allocation_size() < 4 << 10);
    }
}
