//! The owners that hold or wait, found by name or by id.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::BuildHasher;

use smallvec::SmallVec;

use crate::bounds::LABEL_BYTES;
use crate::error::{Quoted, Result};
use crate::rt::ByHash;
use crate::rt::sync::Hasher;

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
    table: ByHash<Owner>,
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
        let is_it = |owner: &Owner| owner.name.0 == name.0;
        if self.table.find(hash, is_it).is_some() {
            return self.table.find_mut(hash, is_it).expect("it has just been found");
        }
        self.serial += 1;
        let (id, name) =
            (OwnerId { serial: self.serial, hash }, Name(SmallVec::from_slice(&name.0)));
        self.table.insert(hash, Owner { id, name, held: 0, line: None })
    }

    pub(super) fn get(&self, id: OwnerId) -> Option<&Owner> {
        self.table.find(id.hash, |owner| owner.id == id)
    }

    /// Changes an owner, and forgets it if that leaves it idle.
    #[inline]
    pub(super) fn update<R>(&mut self, id: OwnerId, change: impl FnOnce(&mut Owner) -> R) -> R {
        let is_it = |owner: &Owner| owner.id == id;
        let owner =
            self.table.find_mut(id.hash, is_it).expect("an owner stays while it holds or waits");
        let output = change(owner);
        if owner.held == 0 && owner.queued() == 0 {
            self.table.remove(id.hash, is_it);
        }
        output
    }
}
