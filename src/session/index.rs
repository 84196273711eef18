//! The index of a registry: which sessions there are, whose they are, and which is next to go.
//!
//! A hit does not lock the index. So the rank that is recorded here is only a lower bound on a
//! session's true rank, and is brought up to date when the session comes first in the order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::id::SessionKey;
use super::report::{CloseReason, SessionStats};
use crate::rt::Time;
use crate::rt::sync::HashMap;

/// How many handles are remembered as having expired.
const REMEMBERED_HANDLES: usize = 4096;

/// A position in the order of idleness. The lowest has been idle longest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct IdleRank {
    pub(super) idle_until: Time,
    /// Orders uses that the clock cannot tell apart. Zero where nothing is ever evicted.
    pub(super) last_use: u64,
}

pub(super) struct SessionRecord {
    pub(super) key: SessionKey,
    pub(super) hash: u64,
    pub(super) made: Time,
    pub(super) ends_at: Time,
    pub(super) rank: IdleRank,
}

#[derive(Default)]
pub(super) struct SessionIndex {
    /// By serial number, which is also by age.
    records: BTreeMap<u64, SessionRecord>,
    by_rank: BTreeSet<(IdleRank, u64)>,
    by_owner: BTreeMap<Option<Arc<str>>, BTreeSet<u64>>,
    expired: HashMap<SessionKey, CloseReason>,
    expired_order: VecDeque<SessionKey>,
    pub(super) stats: SessionStats,
    pub(super) is_shut_down: bool,
}

impl SessionIndex {
    pub(super) fn next_serial(&self) -> u64 {
        self.stats.created
    }

    pub(super) fn add(&mut self, record: SessionRecord) {
        let serial = self.next_serial();
        self.stats.created += 1;
        self.stats.live += 1;
        self.by_rank.insert((record.rank, serial));
        self.by_owner.entry(record.key.owner().cloned()).or_default().insert(serial);
        self.records.insert(serial, record);
    }

    /// Removes a live session, and counts it as closing.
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

    pub(super) fn rerank(&mut self, serial: u64, rank: IdleRank) {
        let record = self.records.get_mut(&serial).expect("a live session has a record");
        self.by_rank.remove(&(record.rank, serial));
        self.by_rank.insert((rank, serial));
        record.rank = rank;
    }

    pub(super) fn record(&self, serial: u64) -> &SessionRecord {
        &self.records[&serial]
    }

    pub(super) fn oldest(&self) -> Option<(Time, u64)> {
        self.records.first_key_value().map(|(&serial, record)| (record.ends_at, serial))
    }

    /// The first in the order of idleness, or the first that comes after `passed`.
    pub(super) fn idlest(&self, passed: Option<(IdleRank, u64)>) -> Option<(IdleRank, u64)> {
        let from = passed.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_rank.range((from, Bound::Unbounded)).next().copied()
    }

    /// The sessions of `owner`, or those that have none, oldest first.
    pub(super) fn owned_by(&self, owner: Option<Arc<str>>) -> &BTreeSet<u64> {
        static NONE: BTreeSet<u64> = BTreeSet::new();
        self.by_owner.get(&owner).unwrap_or(&NONE)
    }

    /// Why a handle ended without its owner asking, if that is still remembered.
    pub(super) fn why_expired(&self, key: &SessionKey) -> Option<CloseReason> {
        self.expired.get(key).copied()
    }

    fn remember(&mut self, key: SessionKey, reason: CloseReason) {
        if self.expired_order.len() == REMEMBERED_HANDLES
            && let Some(oldest) = self.expired_order.pop_front()
        {
            self.expired.remove(&oldest);
        }
        self.expired_order.push_back(key.clone());
        self.expired.insert(key, reason);
    }
}
