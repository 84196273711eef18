//! The registry's books: which sessions there are, whose they are, and which is next to go.
//!
//! A hit never comes here. So the rank on record is only the earliest that a session's can be, and
//! is brought up to date when the session reaches the front.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::id::Key;
use super::{CloseReason, SessionStats};
use crate::rt::Time;
use crate::rt::sync::HashMap;

/// How many handles are remembered as having expired.
const REMEMBERED: usize = 4096;

/// A place in the order of idleness. The lowest has been idle longest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) idle_until: Time,
    /// Orders uses that the clock cannot tell apart. Zero where nothing is ever evicted.
    pub(super) turn: u64,
}

pub(super) struct Record {
    pub(super) key: Key,
    pub(super) hash: u64,
    pub(super) made: Time,
    pub(super) ends_at: Time,
    pub(super) rank: Rank,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// By serial number, which is also by age.
    records: BTreeMap<u64, Record>,
    by_rank: BTreeSet<(Rank, u64)>,
    by_owner: BTreeMap<Option<Arc<str>>, BTreeSet<u64>>,
    lapsed: HashMap<Key, CloseReason>,
    lapsed_order: VecDeque<Key>,
    pub(super) stats: SessionStats,
    pub(super) is_shut: bool,
}

impl Ledger {
    pub(super) fn next_serial(&self) -> u64 {
        self.stats.created
    }

    pub(super) fn add(&mut self, record: Record) {
        let serial = self.next_serial();
        self.stats.created += 1;
        self.stats.live += 1;
        self.by_rank.insert((record.rank, serial));
        self.by_owner.entry(record.key.owner().cloned()).or_default().insert(serial);
        self.records.insert(serial, record);
    }

    /// Moves a session from the live to the closing.
    pub(super) fn end(&mut self, serial: u64, reason: CloseReason) {
        let record = self.records.remove(&serial).expect("a live session has a record");
        self.by_rank.remove(&(record.rank, serial));
        let owner = record.key.owner().cloned();
        let owned = self.by_owner.get_mut(&owner).expect("a record is listed under its owner");
        owned.remove(&serial);
        if owned.is_empty() {
            self.by_owner.remove(&owner);
        }

        self.stats.live -= 1;
        self.stats.closing += 1;
        match reason {
            CloseReason::Closed | CloseReason::Shutdown => return,
            CloseReason::Idle | CloseReason::MaxAge => self.stats.expired += 1,
            CloseReason::Evicted => self.stats.evictions += 1,
        }
        if owner.is_some() {
            self.remember(record.key, reason);
        }
    }

    pub(super) fn rerank(&mut self, serial: u64, rank: Rank) {
        let record = self.records.get_mut(&serial).expect("a live session has a record");
        self.by_rank.remove(&(record.rank, serial));
        self.by_rank.insert((rank, serial));
        record.rank = rank;
    }

    pub(super) fn record(&self, serial: u64) -> &Record {
        &self.records[&serial]
    }

    pub(super) fn oldest(&self) -> Option<(Time, u64)> {
        self.records.first_key_value().map(|(&serial, record)| (record.ends_at, serial))
    }

    /// The first in the order of idleness, or the first that comes after `passed`.
    pub(super) fn idlest(&self, passed: Option<(Rank, u64)>) -> Option<(Rank, u64)> {
        let from = passed.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_rank.range((from, Bound::Unbounded)).next().copied()
    }

    /// The sessions of `owner`, or those that have none, oldest first.
    pub(super) fn owned_by(&self, owner: Option<Arc<str>>) -> &BTreeSet<u64> {
        static NONE: BTreeSet<u64> = BTreeSet::new();
        self.by_owner.get(&owner).unwrap_or(&NONE)
    }

    /// Why a handle ended without its owner asking, if that is still remembered.
    pub(super) fn lapse(&self, key: &Key) -> Option<CloseReason> {
        self.lapsed.get(key).copied()
    }

    fn remember(&mut self, key: Key, reason: CloseReason) {
        if self.lapsed_order.len() == REMEMBERED
            && let Some(oldest) = self.lapsed_order.pop_front()
        {
            self.lapsed.remove(&oldest);
        }
        self.lapsed_order.push_back(key.clone());
        self.lapsed.insert(key, reason);
    }
}
