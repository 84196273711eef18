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
/// The most children that are kept in a list.
const FEW_NODES: usize = 8;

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

type SpareNodes = Vec<Box<Node>>;

#[derive(Debug, Default)]
struct Node {
    ids: IdSet,
    children: Nodes,
}

/// The nodes below one parent. Most folders have few claimed children, and a list finds those sooner.
#[derive(Debug)]
enum Nodes {
    Few(Vec<Child>),
    Many(HashTable<Child>),
}

type Child = (SegmentHash, Box<Node>);

impl Default for Nodes {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Nodes {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Few(list) => list.len(),
            Self::Many(table) => table.len(),
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn any(&self, found: impl FnMut(&Child) -> bool) -> bool {
        match self {
            Self::Few(list) => list.iter().any(found),
            Self::Many(table) => table.iter().any(found),
        }
    }

    #[inline(always)]
    fn get(&self, segment: SegmentHash) -> Option<&Node> {
        let child = match self {
            Self::Few(list) => list.iter().find(|child| child.0 == segment),
            Self::Many(table) => table.find(segment.0, |child| child.0 == segment),
        };
        child.map(|child| &*child.1)
    }

    #[inline(always)]
    fn get_or_add(&mut self, segment: SegmentHash, spare_nodes: &mut SpareNodes) -> &mut Node {
        if matches!(self, Self::Few(list) if list.len() == FEW_NODES) {
            self.spill();
        }
        let mut new = || (segment, spare_nodes.pop().unwrap_or_default());
        match self {
            Self::Few(list) => {
                let place = list.iter().position(|child| child.0 == segment).unwrap_or_else(|| {
                    list.push(new());
                    list.len() - 1
                });
                &mut list[place].1
            }
            Self::Many(table) => {
                let found = table.find_entry(segment.0, |child| child.0 == segment);
                let entry = found.unwrap_or_else(|absent| {
                    absent.into_table().insert_unique(segment.0, new(), |child| child.0.0)
                });
                &mut entry.into_mut().1
            }
        }
    }

    #[cold]
    fn spill(&mut self) {
        let Self::Few(list) = self else { return };
        let mut table = HashTable::new();
        for child in list.drain(..) {
            table.insert_unique(child.0.0, child, |child: &Child| child.0.0);
        }
        *self = Self::Many(table);
    }

    /// Removes `id` from the node at `path`, and the nodes that this leaves unused.
    fn remove(&mut self, path: &[SegmentHash], id: RowId, spare_nodes: &mut SpareNodes) {
        let Some((&segment, rest)) = path.split_first() else { return };
        let mut leaves_unused = |node: &mut Node| {
            match rest {
                [] => node.ids.remove(id),
                _ => node.children.remove(rest, id, spare_nodes),
            }
            node.ids.is_empty() && node.children.is_empty()
        };
        let (_, node) = match self {
            Self::Few(list) => match list.iter().position(|child| child.0 == segment) {
                Some(place) if leaves_unused(&mut list[place].1) => list.swap_remove(place),
                _ => return,
            },
            Self::Many(table) => {
                let Ok(mut entry) = table.find_entry(segment.0, |child| child.0 == segment) else {
                    return;
                };
                if !leaves_unused(&mut entry.get_mut().1) {
                    return;
                }
                let (child, _) = entry.remove();
                if let Some(capacity) = sparse(table.len(), table.capacity()) {
                    table.shrink_to(capacity, |child| child.0.0);
                }
                child
            }
        };
        if matches!(node.children, Self::Few(_)) && spare_nodes.len() < SPARE_NODES {
            spare_nodes.push(node);
        }
    }
}

impl ClaimTree {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.roots.iter().all(Nodes::is_empty)
    }

    #[inline]
    pub(super) fn insert(&mut self, claim: &KeyClaim, id: RowId) {
        let Some((&last, folders)) = claim.path.split_last() else { return };
        let mut nodes = &mut self.roots[claim.mode as usize];
        for &folder in folders {
            nodes = &mut nodes.get_or_add(folder, &mut self.spare_nodes).children;
        }
        nodes.get_or_add(last, &mut self.spare_nodes).ids.insert(id);
    }

    #[inline]
    pub(super) fn remove(&mut self, claim: &KeyClaim, id: RowId) {
        self.roots[claim.mode as usize].remove(&claim.path, id, &mut self.spare_nodes);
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
                let Some(node) = nodes.get(segment) else { return false };
                if visit(&path[..=depth], &node.ids) {
                    return true;
                }
                nodes = &node.children;
            }
            !nodes.is_empty() && any_below(nodes, &mut path.to_vec(), &mut visit)
        })
    }
}

/// Whether anything is claimed on `path`, above it or below it.
#[inline]
fn overlaps(mut nodes: &Nodes, path: &[SegmentHash]) -> bool {
    for &segment in path {
        match nodes.get(segment) {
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
    nodes.any(|(segment, node)| {
        path.push(*segment);
        let is_found = visit(path, &node.ids) || any_below(&node.children, path, visit);
        path.pop();
        is_found
    })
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
