//! Making room for an entry by evicting the least recently used.
//!
//! A hit only sets its file's modification time. The ledger keeps a listing sorted by that time,
//! and an entry whose time has changed since is skipped: it is now newer than all on the list that
//! have not changed. So the order is exact, and one listing pays for as many steps as it has entries.

use super::entry::Address;
use super::folder::Listed;
use super::ledger::Ledger;
use crate::error::Result;

/// How many victims are looked at under one lock, so that other keys get their turn in between.
const BATCH: usize = 256;

/// What making room under one lock came to.
pub(super) enum Room {
    Enough,
    /// Take the lock again.
    NotYet,
    /// List the folder outside the lock, and come back with that and this serial.
    NeedsListing(u64),
}

/// One entry's search for room, over as many turns at the lock as it takes.
pub(super) struct Search {
    address: Address,
    /// The most that all other entries may take.
    others: u64,
    pub(super) listing: Option<(Vec<Listed>, u64)>,
    /// Whether this search has brought a listing, and has evicted nothing since.
    fruitless: bool,
    /// Whether to evict entries even though they have been used since they were listed.
    forced: bool,
    pub(super) evicted: u64,
}

impl Search {
    pub(super) fn new(address: Address, others: u64) -> Self {
        Self { address, others, listing: None, fruitless: false, forced: false, evicted: 0 }
    }

    pub(super) fn step(&mut self, ledger: &mut Ledger) -> Result<Room> {
        if let Some((listing, serial)) = self.listing.take() {
            ledger.adopt(&listing, serial)?;
            self.fruitless = true;
        }
        let replaced = ledger.folder().entry(self.address)?.map_or(0, |old| old.bytes);
        for _ in 0..BATCH {
            if ledger.totals().bytes.saturating_sub(replaced) <= self.others {
                return Ok(Room::Enough);
            }
            match ledger.next_victim()? {
                Some((address, _)) if address == self.address => {}
                Some((address, used)) => {
                    let entry = ledger.folder().entry(address)?;
                    if entry.is_some_and(|entry| self.forced || entry.used == used) {
                        self.evicted += u64::from(ledger.remove(address)?);
                        self.fruitless = false;
                    }
                }
                // Every entry is in constant use, or the totals count files that somebody deleted.
                None if self.fruitless => {
                    ledger.recount()?;
                    self.forced = true;
                }
                None => return Ok(Room::NeedsListing(ledger.totals().serial)),
            }
        }
        Ok(Room::NotYet)
    }
}
