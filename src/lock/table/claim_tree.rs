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

use hashbrown::HashTable;

use super::row::RowId;
use crate::lock::claim::{KeyClaim, Mode, SegmentHash};
use crate::rt::sync::sparse;

/// How many unused nodes are kept for reuse.
const SPARE_NODES: usize = 16;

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
    roots: [Nodes; 2],
    /// Spares a key that is taken and released again and again an allocation for each segment.
    spare_nodes: SpareNodes,
}

/// The nodes are boxed, since a table has room for at least four, and most folders of a deep key have one.
type Nodes = HashTable<Box<Node>>;
type SpareNodes = Vec<Box<Node>>;

#[derive(Debug, Default)]
struct Node {
    segment: SegmentHash,
    ids: IdSet,
    children: Nodes,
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
            nodes = &mut find_or_add(nodes, folder, &mut self.spare_nodes).children;
        }
        find_or_add(nodes, last, &mut self.spare_nodes).ids.insert(id);
    }

    #[inline]
    pub(super) fn remove(&mut self, claim: &KeyClaim, id: RowId) {
        remove(&mut self.roots[claim.mode as usize], &claim.path, id, &mut self.spare_nodes);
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
fn find(nodes: &Nodes, segment: SegmentHash) -> Option<&Node> {
    nodes.find(segment.0, |node| node.segment == segment).map(|node| &**node)
}

#[inline(always)]
fn find_or_add<'a>(
    nodes: &'a mut Nodes,
    segment: SegmentHash,
    spare_nodes: &mut SpareNodes,
) -> &'a mut Node {
    let entry =
        nodes.find_entry(segment.0, |node| node.segment == segment).unwrap_or_else(|absent| {
            let mut node = spare_nodes.pop().unwrap_or_default();
            node.segment = segment;
            absent.into_table().insert_unique(segment.0, node, |node| node.segment.0)
        });
    entry.into_mut()
}

/// Whether anything is claimed on `path`, above it or below it.
#[inline]
fn overlaps(mut nodes: &Nodes, path: &[SegmentHash]) -> bool {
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
    nodes: &Nodes,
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
    mut nodes: &mut Nodes,
    mut path: &[SegmentHash],
    id: RowId,
    spare_nodes: &mut SpareNodes,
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
        _ => remove(&mut node.children, path, id, spare_nodes),
    }
    if !node.ids.is_empty() || !node.children.is_empty() {
        return;
    }
    let (node, vacancy) = entry.remove();
    if node.children.capacity() < 8 && spare_nodes.len() < SPARE_NODES {
        spare_nodes.push(node);
    }
    let nodes = vacancy.into_table();
    if let Some(capacity) = sparse(nodes.len(), nodes.capacity()) {
        nodes.shrink_to(capacity, |node| node.segment.0);
    }
}

/// An ordered set of ids that allocates only for a second one, which most keys never have.
#[derive(Debug, Default)]
pub(super) struct IdSet {
    lowest: Option<RowId>,
    #[allow(clippy::box_collection, reason = "a node is smaller")]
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
