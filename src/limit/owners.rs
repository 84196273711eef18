//! The owners that hold or wait, found by name or by id.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::bounds::LABEL_BYTES;
use crate::error::{Quoted, Result};
use crate::sync::{Hasher, sparse};

/// An owner's label. One as long as a UUID needs no allocation.
#[derive(Clone)]
pub(super) struct Name(SmallVec<[u8; 36]>);

impl Name {
    #[inline]
    pub(super) fn new(owner: &str) -> Result<Self> {
        LABEL_BYTES.check("the owner", owner.len())?;
        Ok(Self(SmallVec::from_slice(owner.as_bytes())))
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Quoted(&String::from_utf8_lossy(&self.0)))
    }
}

/// Finds an owner again without its name, for as long as it holds or waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OwnerId {
    serial: u64,
    hash: u64,
}

/// A waiting call. An earlier one has a lower ticket.
pub(super) type Ticket = u64;

pub(super) struct Owner {
    pub(super) id: OwnerId,
    name: Name,
    /// Its permits, counting those on offer to its waiters.
    pub(super) held: usize,
    /// Absent until it first waits, which keeps the owner of an uncontended permit small.
    pub(super) line: Option<Box<Line>>,
}

/// One owner's part of the queue.
#[derive(Default)]
pub(super) struct Line {
    pub(super) awake: BTreeSet<Ticket>,
    /// Passed over, and not polled since.
    pub(super) asleep: BTreeSet<Ticket>,
    /// Its place among the owners that could use a permit, if it is one.
    pub(super) turn: Option<u64>,
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.awake.len() + self.asleep.len()
    }

    pub(super) fn last(&self) -> Option<Ticket> {
        self.awake.last().max(self.asleep.last()).copied()
    }
}

impl Owner {
    pub(super) fn queued(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.len())
    }
}

#[derive(Default)]
pub(super) struct Owners {
    table: HashTable<Owner>,
    hasher: Hasher,
    serial: u64,
}

impl Owners {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// The owner of this name. One that is left idle must then go through [`Self::update`].
    #[inline]
    pub(super) fn enrol(&mut self, name: &Name) -> &mut Owner {
        let hash = self.hasher.hash_one(&name.0[..]);
        let entry = self.table.entry(hash, |owner| owner.name.0 == name.0, |owner| owner.id.hash);
        let new = || {
            self.serial += 1;
            let id = OwnerId { serial: self.serial, hash };
            Owner { id, name: Name(SmallVec::from_slice(&name.0)), held: 0, line: None }
        };
        entry.or_insert_with(new).into_mut()
    }

    pub(super) fn get(&self, id: OwnerId) -> Option<&Owner> {
        self.table.find(id.hash, |owner| owner.id == id)
    }

    /// Changes an owner, and forgets it if that leaves it idle.
    #[inline]
    pub(super) fn update<R>(&mut self, id: OwnerId, change: impl FnOnce(&mut Owner) -> R) -> R {
        let Ok(mut entry) = self.table.find_entry(id.hash, |owner| owner.id == id) else {
            unreachable!("an owner stays while it holds or waits");
        };
        let owner = entry.get_mut();
        let output = change(owner);
        if owner.held == 0 && owner.queued() == 0 {
            entry.remove();
            if let Some(capacity) = sparse(self.table.len(), self.table.capacity()) {
                self.table.shrink_to(capacity, |owner| owner.id.hash);
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shrinks_when_a_crowd_of_owners_has_gone() {
        let mut owners = Owners::default();
        let enrol = |n: u32| owners.enrol(&Name::new(&n.to_string()).unwrap()).id;
        let ids: Vec<_> = (0..10_000).map(enrol).collect();
        ids.into_iter().for_each(|id| owners.update(id, |_| ()));
        assert_eq!(owners.len(), 0);
        assert!(owners.table.allocation_size() < 32 << 10);
    }
}
