//! Finds the rows whose claims conflict with a given claim.
//!
//! Keys are paths, so the claims are kept in a tree with a node for each segment. The claims that
//! overlap a key are those on the way down to its node, and all those below that node. A search
//! therefore costs one hash look-up for each segment, however many other keys are claimed.
//!
//! A node exists only while some row claims its key or a key below it. Each mode has a tree of its
//! own, so that a search meets nothing but conflicts and can stop at the first.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::mem;

use hashbrown::HashTable;
use smol_str::SmolStr;

use super::row::RowId;
use crate::key::{Segments, segments};
use crate::lock::claim::{KeyClaim, Mode};
use crate::rt::sync::{Hasher, sparse};

/// How many emptied tables of children are kept for reuse.
const SPARE_TABLES: usize = 16;

/// The rows that claim one key in one mode.
#[derive(Clone, Copy)]
pub(super) struct Claimants<'a> {
    pub(super) key: &'a str,
    pub(super) mode: Mode,
    pub(super) ids: &'a IdSet,
}

/// The claims of a set of rows.
#[derive(Debug, Default)]
pub(super) struct ClaimTree {
    /// The root of each [`Mode`]'s tree. A root has no segment, and nobody claims it.
    roots: [Node; 2],
    hasher: Hasher,
    /// Spares a key that is taken and released again and again an allocation for each folder.
    spare_tables: Vec<HashTable<Node>>,
}

#[derive(Debug, Default)]
struct Node {
    segment: SmolStr,
    ids: IdSet,
    children: HashTable<Node>,
}

impl ClaimTree {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.roots.iter().all(|root| root.children.is_empty())
    }

    pub(super) fn insert(&mut self, claim: &KeyClaim, id: RowId) {
        let Self { roots, hasher, spare_tables } = self;
        let mut node = &mut roots[claim.mode as usize];
        for segment in segments(claim.key.as_str()) {
            if node.children.capacity() == 0
                && let Some(spare) = spare_tables.pop()
            {
                node.children = spare;
            }
            let rehash = |child: &Node| hasher.hash_one(child.segment.as_str());
            let child = node.children.entry(hasher.hash_one(segment), named(segment), rehash);
            node = child
                .or_insert_with(|| Node { segment: segment.into(), ..Node::default() })
                .into_mut();
        }
        node.ids.insert(id);
    }

    pub(super) fn remove(&mut self, claim: &KeyClaim, id: RowId) {
        let Self { roots, hasher, spare_tables } = self;
        let path = segments(claim.key.as_str());
        roots[claim.mode as usize].remove(path, id, hasher, spare_tables);
    }

    /// Whether any row conflicts with a claim on `key` in `mode`.
    #[inline]
    pub(super) fn conflicts(&self, key: &str, mode: Mode) -> bool {
        self.roots_excluded_by(mode).any(|(mut node, _)| {
            for segment in segments(key) {
                match node.children.find(self.hasher.hash_one(segment), named(segment)) {
                    Some(child) if child.ids.is_empty() => node = child,
                    found => return found.is_some(),
                }
            }
            // The key's own node exists, so something below it is claimed.
            true
        })
    }

    /// Shows `found` everyone who conflicts with a claim on `key` in `mode`, until it returns true.
    #[inline]
    pub(super) fn any(
        &self,
        key: &str,
        mode: Mode,
        mut found: impl FnMut(Claimants<'_>) -> bool,
    ) -> bool {
        self.roots_excluded_by(mode).any(|(mut node, mode)| {
            let mut visit =
                |key: &str, ids: &IdSet| !ids.is_empty() && found(Claimants { key, mode, ids });
            let mut start = 0;
            for segment in segments(key) {
                let child = node.children.find(self.hasher.hash_one(segment), named(segment));
                let Some(child) = child else { return false };
                if visit(&key[..start + segment.len()], &child.ids) {
                    return true;
                }
                (node, start) = (child, start + segment.len() + 1);
            }
            !node.children.is_empty() && node.any_below(&mut key.to_owned(), &mut visit)
        })
    }

    /// The trees, other than empty ones, of the modes that conflict with `mode`.
    #[inline]
    fn roots_excluded_by(&self, mode: Mode) -> impl Iterator<Item = (&Node, Mode)> {
        let roots = mode.excludes().iter().map(|&mode| (&self.roots[mode as usize], mode));
        roots.filter(|(root, _)| !root.children.is_empty())
    }
}

impl Node {
    /// Removes `id` from the node at `path` below this one, and the nodes that this leaves unused.
    fn remove(
        &mut self,
        mut path: Segments<'_>,
        id: RowId,
        hasher: &Hasher,
        spare_tables: &mut Vec<HashTable<Node>>,
    ) {
        let Some(segment) = path.next() else { return self.ids.remove(id) };
        let Ok(mut entry) = self.children.find_entry(hasher.hash_one(segment), named(segment))
        else {
            return;
        };
        let child = entry.get_mut();
        child.remove(path, id, hasher, spare_tables);
        if !child.ids.is_empty() || !child.children.is_empty() {
            return;
        }
        if (1..8).contains(&child.children.capacity()) && spare_tables.len() < SPARE_TABLES {
            spare_tables.push(mem::take(&mut child.children));
        }
        entry.remove();
        if let Some(capacity) = sparse(self.children.len(), self.children.capacity()) {
            self.children.shrink_to(capacity, |child| hasher.hash_one(child.segment.as_str()));
        }
    }

    /// Shows `visit` each node below this one, whose key is `key`, until it returns true.
    fn any_below(&self, key: &mut String, visit: &mut dyn FnMut(&str, &IdSet) -> bool) -> bool {
        let own_length = key.len();
        self.children.iter().any(|child| {
            key.truncate(own_length);
            key.extend(["/", &child.segment]);
            visit(key, &child.ids) || child.any_below(key, visit)
        })
    }
}

#[inline]
fn named(segment: &str) -> impl Fn(&Node) -> bool {
    move |node| node.segment == segment
}

/// An ordered set of ids that allocates only for a second one, which most keys never have.
#[derive(Debug, Default)]
pub(super) struct IdSet {
    lowest: Option<RowId>,
    others: BTreeSet<RowId>,
}

impl IdSet {
    pub(super) fn iter(&self) -> impl Iterator<Item = RowId> {
        self.lowest.into_iter().chain(self.others.iter().copied())
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.lowest.is_none()
    }

    fn insert(&mut self, id: RowId) {
        if let Some(lowest) = self.lowest {
            self.others.insert(id.max(lowest));
        }
        self.lowest = Some(self.lowest.map_or(id, |lowest| id.min(lowest)));
    }

    fn remove(&mut self, id: RowId) {
        if self.lowest == Some(id) {
            self.lowest = self.others.pop_first();
        } else {
            self.others.remove(&id);
        }
    }
}
