//! Finds the rows whose claims conflict with a given claim.
//!
//! Keys are paths, so the claims are kept in a tree with a node for each segment. The claims that
//! overlap a key are those on the way down to its node, and all those below that node. A search
//! therefore costs one look-up for each segment, however many other keys are claimed.
//!
//! The tree knows a segment only by its [hash](SegmentHash), which a claim works out before any lock is
//! taken. A node exists only while some row claims its key or a key below it. Each mode has a tree of
//! its own, so that a search meets nothing but conflicts and can stop at the first.

use std::collections::BTreeSet;
use std::mem;

use hashbrown::HashTable;

use super::row::RowId;
use crate::lock::claim::{KeyClaim, Mode, SegmentHash};
use crate::rt::sync::sparse;

/// How many emptied tables of children are kept for reuse.
const SPARE_TABLES: usize = 16;

/// The rows that claim one key in one mode.
#[derive(Clone, Copy)]
pub(super) struct Claimants<'a> {
    pub(super) path: &'a [SegmentHash],
    pub(super) mode: Mode,
    pub(super) ids: &'a IdSet,
}

/// The claims of a set of rows.
#[derive(Debug, Default)]
pub(super) struct ClaimTree {
    /// The nodes of the first segments, for each [`Mode`].
    roots: [HashTable<Node>; 2],
    /// Spares a key that is taken and released again and again an allocation for each folder.
    spare_tables: Vec<HashTable<Node>>,
}

#[derive(Debug)]
struct Node {
    segment: SegmentHash,
    ids: IdSet,
    children: HashTable<Node>,
}

impl ClaimTree {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.roots.iter().all(HashTable::is_empty)
    }

    #[inline]
    pub(super) fn insert(&mut self, claim: &KeyClaim, id: RowId) {
        let Some((&last, folders)) = claim.path.split_last() else { return };
        let mut nodes = &mut self.roots[claim.mode as usize];
        for &folder in folders {
            nodes = &mut find_or_add(nodes, folder).children;
            if nodes.capacity() == 0 {
                *nodes = self.spare_tables.pop().unwrap_or_default();
            }
        }
        find_or_add(nodes, last).ids.insert(id);
    }

    #[inline]
    pub(super) fn remove(&mut self, claim: &KeyClaim, id: RowId) {
        remove(&mut self.roots[claim.mode as usize], &claim.path, id, &mut self.spare_tables);
    }

    /// Whether any row conflicts with a claim on `path` in `mode`.
    #[inline]
    pub(super) fn conflicts(&self, path: &[SegmentHash], mode: Mode) -> bool {
        let [exclusive, shared] = &self.roots;
        (!exclusive.is_empty() && overlaps(exclusive, path))
            || (!shared.is_empty() && mode == Mode::Exclusive && overlaps(shared, path))
    }

    /// Shows `found` everyone who conflicts with a claim on `path` in `mode`, until it returns true.
    pub(super) fn any(
        &self,
        path: &[SegmentHash],
        mode: Mode,
        mut found: impl FnMut(Claimants<'_>) -> bool,
    ) -> bool {
        mode.excludes().iter().any(|&mode| {
            let mut visit = |path: &[SegmentHash], ids: &IdSet| {
                !ids.is_empty() && found(Claimants { path, mode, ids })
            };
            let mut nodes = &self.roots[mode as usize];
            for (depth, &segment) in path.iter().enumerate() {
                let Some(node) = find(nodes, segment) else { return false };
                if visit(&path[..=depth], &node.ids) {
                    return true;
                }
                nodes = &node.children;
            }
            !nodes.is_empty() && any_below(nodes, &mut path.to_vec(), &mut visit)
        })
    }
}

#[inline]
fn find(nodes: &HashTable<Node>, segment: SegmentHash) -> Option<&Node> {
    nodes.find(segment.0, |node| node.segment == segment)
}

#[inline(always)]
fn find_or_add(nodes: &mut HashTable<Node>, segment: SegmentHash) -> &mut Node {
    let entry =
        nodes.find_entry(segment.0, |node| node.segment == segment).unwrap_or_else(|absent| {
            let node = Node { segment, ids: IdSet::default(), children: HashTable::new() };
            absent.into_table().insert_unique(segment.0, node, |node| node.segment.0)
        });
    entry.into_mut()
}

/// Whether anything is claimed on `path`, above it or below it.
#[inline]
fn overlaps(mut nodes: &HashTable<Node>, path: &[SegmentHash]) -> bool {
    for &segment in path {
        match find(nodes, segment) {
            Some(node) if node.ids.is_empty() => nodes = &node.children,
            found => return found.is_some(),
        }
    }
    // The key's own node exists, so something below it is claimed.
    true
}

/// Shows `visit` each of `nodes`, which are the children of `path`, and all that is below them, until
/// it returns true.
fn any_below(
    nodes: &HashTable<Node>,
    path: &mut Vec<SegmentHash>,
    visit: &mut dyn FnMut(&[SegmentHash], &IdSet) -> bool,
) -> bool {
    nodes.iter().any(|node| {
        path.push(node.segment);
        let is_found = visit(path, &node.ids) || any_below(&node.children, path, visit);
        path.pop();
        is_found
    })
}

/// Removes `id` from the node at `path`, and the nodes that this leaves unused.
fn remove(
    mut nodes: &mut HashTable<Node>,
    mut path: &[SegmentHash],
    id: RowId,
    spare_tables: &mut Vec<HashTable<Node>>,
) {
    // A folder that has other children stays, so there is no need to come back to it.
    let mut entry = loop {
        let Some((&segment, rest)) = path.split_first() else { return };
        let Ok(entry) = nodes.find_entry(segment.0, |node| node.segment == segment) else { return };
        path = rest;
        if rest.is_empty() || entry.get().children.len() == 1 {
            break entry;
        }
        nodes = &mut entry.into_mut().children;
    };
    let node = entry.get_mut();
    match path {
        [] => node.ids.remove(id),
        _ => remove(&mut node.children, path, id, spare_tables),
    }
    if !node.ids.is_empty() || !node.children.is_empty() {
        return;
    }
    if (1..8).contains(&node.children.capacity()) && spare_tables.len() < SPARE_TABLES {
        spare_tables.push(mem::take(&mut node.children));
    }
    let nodes = entry.remove().1.into_table();
    if let Some(capacity) = sparse(nodes.len(), nodes.capacity()) {
        nodes.shrink_to(capacity, |node| node.segment.0);
    }
}

/// An ordered set of ids that allocates only for a second one, which most keys never have.
#[derive(Debug, Default)]
pub(super) struct IdSet {
    lowest: Option<RowId>,
    #[allow(clippy::box_collection, reason = "a node is smaller, and quicker to drop")]
    others: Option<Box<BTreeSet<RowId>>>,
}

impl IdSet {
    pub(super) fn iter(&self) -> impl Iterator<Item = RowId> {
        self.lowest.into_iter().chain(self.others.iter().flat_map(|others| others.iter().copied()))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.lowest.is_none()
    }

    #[inline]
    fn insert(&mut self, id: RowId) {
        if let Some(lowest) = self.lowest {
            self.others.get_or_insert_default().insert(id.max(lowest));
        }
        self.lowest = Some(self.lowest.map_or(id, |lowest| id.min(lowest)));
    }

    #[inline]
    fn remove(&mut self, id: RowId) {
        if self.lowest == Some(id) {
            self.lowest = self.others.as_mut().and_then(|others| others.pop_first());
        } else if let Some(others) = &mut self.others {
            others.remove(&id);
        }
    }
}
