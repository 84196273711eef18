//! Tells which item of one array became which item of another.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::json::{Json, Kind, Member, Parts};

/// Hashes values so that neither order nor the spelling of strings and numbers matters.
#[derive(Default)]
pub(super) struct Digests(RandomState);

impl Digests {
    pub(super) fn of(&self, value: Json<'_>) -> u64 {
        let mut sum = 0u64;
        match value.kind() {
            Kind::Array => value.each_item(|item| sum = sum.wrapping_add(self.of(item))),
            Kind::Object => {
                let pair = |member: Member<'_>| self.pair(member.key, member.value);
                sum = value.object().iter().map(pair).fold(0, u64::wrapping_add);
            }
            // Whole numbers are kept apart even where `f64` would round them together.
            Kind::Number => {
                let float = value.text().parse::<f64>().unwrap_or_default();
                let whole = (float.fract() == 0.0).then_some(float as i128);
                let whole = value.text().parse::<i128>().ok().or(whole);
                sum = self.0.hash_one((whole, float.to_bits()));
            }
            Kind::String | Kind::Word => sum = self.0.hash_one(value.content()),
        }
        self.0.hash_one((value.kind(), sum))
    }

    fn pair(&self, key: Json<'_>, value: Json<'_>) -> u64 {
        self.0.hash_one((key.content(), self.of(value)))
    }

    /// Whether `seen` could be `stored` with some members left out and others added.
    pub(super) fn agree(&self, stored: Json<'_>, seen: Json<'_>) -> bool {
        match (stored.kind(), seen.kind()) {
            _ if stored.text() == seen.text() => true,
            (Kind::Object, Kind::Object) => {
                let seen = seen.object();
                let mut agree = true;
                stored.each_member(|member| {
                    agree =
                        agree && seen.get(member.key).is_none_or(|v| self.agree(member.value, v));
                });
                agree
            }
            (Kind::Array, Kind::Array) if self.all_agree(&stored.parts(), &seen.parts()) => true,
            _ => self.of(stored) == self.of(seen),
        }
    }

    pub(super) fn all_agree(&self, stored: &Parts<'_>, seen: &Parts<'_>) -> bool {
        stored.len() == seen.len() && stored.iter().zip(seen.iter()).all(|(a, b)| self.agree(a, b))
    }
}

/// Pairs of an old item and a new one. No item is in two pairs.
pub(crate) struct Pairs {
    /// For each new item, the position of the old one, or `NONE`.
    old: Vec<u32>,
    taken: Vec<bool>,
}

type Equal = fn(Json<'_>, Json<'_>) -> bool;

const NONE: u32 = u32::MAX;

impl Pairs {
    /// Pairs items by the best evidence that there is, in time near to linear.
    ///
    /// `untouched` is the quickest way to see that an old item and a new one are equal.
    pub(crate) fn find(old: &Parts<'_>, new: &Parts<'_>, untouched: Equal) -> Self {
        let mut pairs = Self { old: vec![NONE; new.len()], taken: vec![false; old.len()] };
        let digests = Digests::default();
        pairs.pair_untouched(old, new, untouched);
        pairs.pair_by(old, new, |item| Some(digests.of(item)));
        pairs.pair_by(old, new, |item| item.id().map(|id| digests.of(id)));
        pairs.pair_by_rare_member(old, new, &digests);
        pairs.pair_neighbours(old, new);
        pairs
    }

    /// The position of the old item that the new one at `new` came from.
    pub(crate) fn old(&self, new: usize) -> Option<usize> {
        Some(self.old[new]).filter(|&old| old != NONE).map(|old| old as usize)
    }

    /// Whether the old item at `old` is in a pair.
    pub(super) fn is_kept(&self, old: usize) -> bool {
        self.taken[old]
    }

    /// Whether the paired items are in the same order on both sides.
    pub(super) fn keeps_order(&self) -> bool {
        self.old.iter().filter(|&&old| old != NONE).is_sorted()
    }

    fn join(&mut self, old: usize, new: usize) {
        self.old[new] = old as u32;
        self.taken[old] = true;
    }

    /// Equal items at equal distance from the start or the end, which tells twins apart.
    fn pair_untouched(&mut self, old: &Parts<'_>, new: &Parts<'_>, untouched: Equal) {
        let from_start = (0..old.len()).zip(0..new.len());
        let from_end = (0..old.len()).rev().zip((0..new.len()).rev());
        for (o, n) in from_start {
            if untouched(old.at(o), new.at(n)) {
                self.join(o, n);
            } else if old.len() != new.len() {
                break;
            }
        }
        for (o, n) in from_end {
            if self.taken[o] || self.old[n] != NONE || !untouched(old.at(o), new.at(n)) {
                break;
            }
            self.join(o, n);
        }
    }

    /// Items with the same digest, first with first.
    fn pair_by(
        &mut self,
        old: &Parts<'_>,
        new: &Parts<'_>,
        digest: impl Fn(Json<'_>) -> Option<u64>,
    ) {
        let free = (0..old.len()).filter(|&o| !self.taken[o]);
        let mut free: Vec<_> = free.filter_map(|o| Some((digest(old.at(o))?, o as u32))).collect();
        free.sort_unstable();
        for (n, item) in new.iter().enumerate() {
            if self.old[n] == NONE
                && !free.is_empty()
                && let Some(wanted) = digest(item)
            {
                // Of equal digests, those that are taken come first.
                let at = free.partition_point(|&(digest, o)| {
                    digest < wanted || (digest == wanted && self.taken[o as usize])
                });
                if let Some(&(_, o)) = free.get(at).filter(|found| found.0 == wanted) {
                    self.join(o as usize, n);
                }
            }
        }
    }

    /// Objects without ids that share a member which no other item on either side has.
    fn pair_by_rare_member(&mut self, old: &Parts<'_>, new: &Parts<'_>, digests: &Digests) {
        let marks = |item: Json<'_>, visit: &mut dyn FnMut(u64)| {
            item.each_member(|member| {
                if member.value.kind() != Kind::Word {
                    visit(digests.pair(member.key, member.value));
                }
            });
        };
        if self.taken.iter().all(|&taken| taken) {
            return;
        }
        // For each member of an unpaired new item: how many items have it, and which old one.
        let mut owners = HashMap::<u64, ([u8; 2], u32)>::default();
        for n in (0..new.len()).filter(|&n| self.old[n] == NONE && new.at(n).id().is_none()) {
            marks(new.at(n), &mut |mark| _ = owners.insert(mark, ([0, 0], NONE)));
        }
        if owners.is_empty() {
            return;
        }
        for (side, items) in [new, old].into_iter().enumerate() {
            for (at, item) in items.iter().enumerate() {
                marks(item, &mut |mark| {
                    if let Some((counts, owner)) = owners.get_mut(&mark) {
                        counts[side] = counts[side].saturating_add(1);
                        *owner = at as u32;
                    }
                });
            }
        }
        for (n, item) in new.iter().enumerate() {
            if self.old[n] != NONE {
                continue;
            }
            let mut votes = Vec::new();
            marks(item, &mut |mark| match owners.get(&mark) {
                Some(&([1, 1], o)) if !self.taken[o as usize] => votes.push(o as usize),
                _ => {}
            });
            votes.sort_unstable();
            if let Some(most) = votes.chunk_by(|a, b| a == b).max_by_key(|votes| votes.len()) {
                self.join(most[0], n);
            }
        }
    }

    /// Items that follow the two halves of a pair, unless their ids tell them apart.
    fn pair_neighbours(&mut self, old: &Parts<'_>, new: &Parts<'_>) {
        let mut next = 0;
        for (n, item) in new.iter().enumerate() {
            if self.old[n] == NONE
                && self.taken.get(next) == Some(&false)
                && (item.id().is_none() || old.at(next).id().is_none())
            {
                self.join(next, n);
            }
            next = self.old(n).map_or(next, |o| o + 1);
        }
    }
}
