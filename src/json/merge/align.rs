//! Tells which item of an old array became which item of a new one.
//!
//! JSON does not say, so [`Pairs`] goes by evidence. Each pass pairs some of the items that are still
//! free, and the strongest evidence goes first: equal items, equal ids, a member that no other item
//! has, and last the place in the array. Every pass takes time near to linear.
//!
//! An edit may also renumber items, and then equal ids mislead. So [`Pairs::of_edit`] reads an edit
//! twice, once trusting ids and once trusting content, and takes the reading that needs clearly fewer
//! changes. What it cannot decide it lists as [`Doubt`]s, for the caller to refuse if they matter.
//!
//! [`Removed`] finds the items that have left their array or their key for another.

use std::hash::BuildHasher;
use std::iter::repeat_n;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::json::id_fields::IdFields;
use crate::json::tree::{Json, Kind, Member, Parts};

/// Hashes values so that neither order nor the spelling of strings and numbers matters.
#[derive(Default)]
pub(super) struct Digests {
    hasher: RandomState,
    /// Whether numbers that round to one double count as equal.
    rounds: bool,
    pub(super) ids: IdFields,
}

impl Digests {
    pub(super) fn of_doubles() -> Self {
        Self { rounds: true, ..Self::default() }
    }

    pub(super) fn with_ids(ids: &IdFields) -> Self {
        Self { ids: ids.clone(), ..Self::default() }
    }

    pub(super) fn of(&self, value: Json<'_>) -> u64 {
        let mut sum = 0u64;
        match value.kind() {
            Kind::Array => value.each_item(|item| sum = sum.wrapping_add(self.of(item))),
            Kind::Object => {
                let pair = |member: Member<'_>| self.pair(member.key, member.value);
                sum = value.object().iter().map(pair).fold(0, u64::wrapping_add);
            }
            // Adding zero turns -0 into 0.
            Kind::Number if self.rounds => sum = (value.double() + 0.0).to_bits(),
            // Whole numbers are kept apart even where `f64` would round them together.
            Kind::Number => {
                let float = value.double();
                let whole = (float.fract() == 0.0).then_some(float as i128);
                let whole = value.text().parse::<i128>().ok().or(whole);
                sum = self.hasher.hash_one((whole, float.to_bits()));
            }
            Kind::String | Kind::Word => sum = self.hasher.hash_one(value.content()),
        }
        self.hasher.hash_one((value.kind(), sum))
    }

    fn pair(&self, key: Json<'_>, value: Json<'_>) -> u64 {
        self.hasher.hash_one((key.content(), self.of(value)))
    }

    /// The digest of an item without its `id`.
    fn of_content(&self, item: Json<'_>) -> u64 {
        if item.kind() != Kind::Object {
            return self.of(item);
        }
        content(item, &self.ids)
            .iter()
            .map(|it| self.pair(it.key, it.value))
            .fold(0, u64::wrapping_add)
    }

    /// The digest of the fields and digits that `stored` has and `seen` lacks, or zero if there are none.
    pub(super) fn of_hidden(&self, stored: Json<'_>, seen: Json<'_>) -> u64 {
        match (stored.kind(), seen.kind()) {
            _ if stored.text() == seen.text() => 0,
            (Kind::Object, Kind::Object) => {
                let seen = seen.object();
                let hidden = |Member { key, value }| match seen
                    .get(key)
                    .map(|seen| self.of_hidden(value, seen))
                {
                    Some(0) => 0,
                    Some(inside) => self.hasher.hash_one((key.content(), inside)),
                    None => self.pair(key, value),
                };
                stored.object().iter().map(hidden).fold(0, u64::wrapping_add)
            }
            (Kind::Array, Kind::Array) => {
                let (stored, seen) = (stored.parts(), seen.parts());
                let pairs = Pairs::of_view(&stored, &seen, self);
                let kept = pairs.iter().map(|(o, n)| self.of_hidden(stored.at(o), seen.at(n)));
                let dropped = pairs.free_old().map(|o| self.of(stored.at(o)));
                kept.chain(dropped).fold(0, u64::wrapping_add)
            }
            // A stored `2` that is seen as `2.0` has no digit to lose.
            (Kind::Number, Kind::Number)
                if stored.text().len() > seen.text().len() || !stored.equivalent(seen) =>
            {
                self.hasher.hash_one(stored.text())
            }
            _ => 0,
        }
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

/// An item's members other than its `id`.
fn content<'a>(item: Json<'a>, ids: &IdFields) -> Vec<Member<'a>> {
    item.object().iter().filter(|member| !ids.includes(member.key)).collect()
}

/// Whether two items would seldom have `value` by chance, as they would a flag or a small count.
fn is_distinctive(value: Json<'_>) -> bool {
    match value.kind() {
        Kind::Word => false,
        Kind::Number => value.text().len() > 5,
        Kind::String | Kind::Array | Kind::Object => value.text().len() > 2,
    }
}

fn has_distinctive_content(item: Json<'_>, ids: &IdFields) -> bool {
    content(item, ids).iter().any(|member| is_distinctive(member.value))
}

/// How two items' members compare, their ids aside.
#[derive(Default)]
struct Likeness {
    same_distinctive: usize,
    changed_distinctive: usize,
    changed_other: usize,
}

impl Likeness {
    fn of(old: Json<'_>, new: Json<'_>, ids: &IdFields) -> Self {
        let (mut likeness, before, after) = (Self::default(), old.object(), new.object());
        let kept = content(old, ids).into_iter().map(|it| (it.value, after.get(it.key)));
        let added = content(new, ids).into_iter().filter(|it| !before.has(it.key));
        for (value, other) in kept.chain(added.map(|it| (it.value, None))) {
            let distinctive = is_distinctive(value) || other.is_some_and(is_distinctive);
            match (other.is_some_and(|other| value.equivalent(other)), distinctive) {
                (true, true) => likeness.same_distinctive += 1,
                (true, false) => {}
                (false, true) => likeness.changed_distinctive += 1,
                (false, false) => likeness.changed_other += 1,
            }
        }
        likeness
    }

    /// Whether the two are one item even if their ids differ.
    fn is_convincing(&self) -> bool {
        self.changed_distinctive == 0 && (self.changed_other == 0 || self.same_distinctive > 0)
    }

    /// Whether at least half of what distinguishes the two is the same.
    fn is_plausible(&self) -> bool {
        self.same_distinctive >= self.changed_distinctive.max(1)
    }
}

/// Two old items, either of which a new item may have come from. `None` stands for its being new.
pub(super) type Doubt = [Option<usize>; 2];

/// Pairs of an old item and a new one. No item is in two pairs.
pub(crate) struct Pairs {
    /// For each new item, the position of the old one, or `NONE`.
    old: Vec<u32>,
    /// For each old item, whether it is in a pair.
    taken: Vec<bool>,
    pub(super) doubts: Vec<Doubt>,
}

type Equal = fn(Json<'_>, Json<'_>) -> bool;

const NONE: u32 = u32::MAX;

impl Pairs {
    /// Pairs the items of two forms of one array, in which no id has changed.
    ///
    /// `untouched` is the quickest way to see that an old item and a new one are equal.
    pub(crate) fn find(old: &Parts<'_>, new: &Parts<'_>, untouched: Equal) -> Self {
        Self::find_with(old, new, untouched, &Digests::default())
    }

    pub(super) fn find_with(
        old: &Parts<'_>,
        new: &Parts<'_>,
        untouched: impl Fn(Json<'_>, Json<'_>) -> bool,
        digests: &Digests,
    ) -> Self {
        let mut pairs = Self::none(old, new);
        pairs.pair_untouched(old, new, untouched);
        pairs.pair_by(old, new, |item| Some(digests.of(item)));
        pairs.pair_by(old, new, |item| digests.ids.of(item).map(|id| digests.of(id)));
        pairs.pair_by_rare_member(
            old,
            new,
            digests,
            |_| true,
            |_, _, n| digests.ids.of(new.at(n)).is_none(),
        );
        pairs.pair_neighbours(new, |_, o, n| !digests.ids.differ(old.at(o), new.at(n)));
        pairs
    }

    /// Pairs stored items with what a type has read from them.
    ///
    /// A number that the type rounds may come to equal another item. So if no item has been dropped,
    /// those that agree in their places are paired before any is looked for elsewhere.
    pub(super) fn of_view(stored: &Parts<'_>, seen: &Parts<'_>, digests: &Digests) -> Self {
        let has_all = stored.len() == seen.len();
        Self::find_with(stored, seen, |a, b| a.same(b) || (has_all && digests.agree(a, b)), digests)
    }

    /// Pairs the items from before an edit with those after it, which may have other ids.
    pub(super) fn of_edit(old: &Parts<'_>, new: &Parts<'_>, digests: &Digests) -> Self {
        let mut by_id = Self::find_with(old, new, |a, b| a.same(b), digests);
        let same_ids = old.len() == new.len() && by_id.free_old().next().is_none();
        by_id.pair_renumbered(old, new, digests);
        by_id.doubt_twins(old);

        // A renumbering shows as an id with new content, beside another such id or a new or lost one.
        let edited = by_id.iter().filter(|&(o, n)| old.at(o).text() != new.at(n).text());
        let edited = edited.filter(|&(o, _)| digests.ids.of(old.at(o)).is_some()).take(2).count();
        if edited == 0 || (edited == 1 && same_ids) {
            return by_id;
        }
        let by_content = Self::by_content(old, new, digests, same_ids);
        let id_cost = by_id.cost(old, new, digests);
        let content_cost = by_content.cost(old, new, digests);
        if id_cost < content_cost || by_content.old == by_id.old {
            return by_id;
        }
        // A renumbering is the rarer edit, so it must win by a margin, and it pays for its moves.
        if content_cost + 2 * by_content.moves() + 2 <= id_cost {
            return by_content;
        }
        let both = (0..new.len()).map(|n| [by_id.old(n), by_content.old(n)]);
        by_id.doubts.extend(both.filter(|[a, b]| a != b).collect::<Vec<_>>());
        by_id
    }

    /// Pairs items as if their ids meant nothing. `same_ids` says that the set of ids is unchanged.
    fn by_content(old: &Parts<'_>, new: &Parts<'_>, digests: &Digests, same_ids: bool) -> Self {
        let mut pairs = Self::none(old, new);
        let digest = |item: Json<'_>| digests.of_content(item);
        pairs.pair_untouched(old, new, |a, b| a.text() == b.text() || digest(a) == digest(b));
        pairs.pair_by(old, new, |item| {
            has_distinctive_content(item, &digests.ids).then(|| digest(item))
        });
        // A removed item and an added one often share a small number by chance.
        let counts = |value: Json<'_>| same_ids || is_distinctive(value);
        pairs.pair_by_rare_member(old, new, digests, counts, |pairs, o, n| {
            let likeness = Likeness::of(old.at(o), new.at(n), &digests.ids);
            if !likeness.is_convincing() && digests.ids.differ(old.at(o), new.at(n)) {
                pairs.doubts.push([Some(o), None]);
            }
            true
        });

        // The rest can be paired only by id, which is a guess if items were also added or removed.
        let unproven: Vec<_> = pairs.free_old().collect();
        pairs.pair_by(old, new, |item| digests.ids.of(item).map(|id| digests.of(id)));
        pairs.pair_neighbours(new, |_, o, n| !digests.ids.differ(old.at(o), new.at(n)));
        if old.len() != new.len() {
            let guessed = unproven.into_iter().filter(|&o| pairs.taken[o]);
            pairs.doubts.extend(guessed.map(|o| [Some(o), None]));
        }
        pairs.pair_renumbered(old, new, digests);
        pairs
    }

    fn none(old: &Parts<'_>, new: &Parts<'_>) -> Self {
        Self { old: vec![NONE; new.len()], taken: vec![false; old.len()], doubts: Vec::new() }
    }

    /// The position of the old item that the new one at `new` came from.
    pub(crate) fn old(&self, new: usize) -> Option<usize> {
        Some(self.old[new]).filter(|&old| old != NONE).map(|old| old as usize)
    }

    /// The old and the new position of each pair, in the new order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.old.len()).filter_map(|new| Some((self.old(new)?, new)))
    }

    /// The old items that are in no pair.
    pub(super) fn free_old(&self) -> impl Iterator<Item = usize> {
        (0..self.taken.len()).filter(|&old| !self.taken[old])
    }

    /// Whether the old item at `old` is in a pair.
    pub(super) fn is_kept(&self, old: usize) -> bool {
        self.taken[old]
    }

    /// How often a paired item follows one that it used to precede.
    pub(super) fn moves(&self) -> usize {
        self.iter().zip(self.iter().skip(1)).filter(|(first, second)| first.0 > second.0).count()
    }

    /// How much the edit changed, if these pairs are right. A distinctive value counts twice.
    fn cost(&self, old: &Parts<'_>, new: &Parts<'_>, digests: &Digests) -> usize {
        let changes = |(old, new): (Json<'_>, Json<'_>)| {
            let likeness = Likeness::of(old, new, &digests.ids);
            let id = digests.ids.of(new).filter(|_| digests.ids.differ(old, new));
            let id = id.map_or(0, |id| 1 + usize::from(is_distinctive(id)));
            id + 2 * likeness.changed_distinctive + likeness.changed_other
        };
        let unpaired = old.len() + new.len() - 2 * self.iter().count();
        let pairs = self.iter().map(|(o, n)| (old.at(o), new.at(n)));
        unpaired + pairs.filter(|(old, new)| old.text() != new.text()).map(changes).sum::<usize>()
    }

    fn join(&mut self, old: usize, new: usize) {
        self.old[new] = old as u32;
        self.taken[old] = true;
    }

    /// Pairs equal items at the same distance from the start or the end, which tells twins apart.
    fn pair_untouched(
        &mut self,
        old: &Parts<'_>,
        new: &Parts<'_>,
        untouched: impl Fn(Json<'_>, Json<'_>) -> bool,
    ) {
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

    /// Pairs free items that have the same digest, the first with the first.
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

    /// Pairs free objects that share a member which no other item on either side has.
    ///
    /// Only the values that `counts` takes are evidence, and `accept` has the last word on each pair.
    fn pair_by_rare_member(
        &mut self,
        old: &Parts<'_>,
        new: &Parts<'_>,
        digests: &Digests,
        counts: impl Fn(Json<'_>) -> bool,
        accept: impl Fn(&mut Self, usize, usize) -> bool,
    ) {
        let marks = |item: Json<'_>, visit: &mut dyn FnMut(u64, usize)| {
            item.each_member(|Member { key, value }| {
                if value.kind() != Kind::Word && counts(value) && !digests.ids.includes(key) {
                    visit(digests.pair(key, value), 1 + usize::from(is_distinctive(value)));
                }
            });
        };
        if self.taken.iter().all(|&taken| taken) {
            return;
        }
        // For each member of an unpaired new item: how many items have it, and which old one.
        let mut owners = HashMap::<u64, ([u8; 2], u32)>::default();
        for n in (0..new.len()).filter(|&n| self.old[n] == NONE) {
            marks(new.at(n), &mut |mark, _| _ = owners.insert(mark, ([0, 0], NONE)));
        }
        if owners.is_empty() {
            return;
        }
        for (side, items) in [new, old].into_iter().enumerate() {
            for (at, item) in items.iter().enumerate() {
                marks(item, &mut |mark, _| {
                    if let Some((holders, owner)) = owners.get_mut(&mark) {
                        holders[side] = holders[side].saturating_add(1);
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
            marks(item, &mut |mark, weight| match owners.get(&mark) {
                Some(&([1, 1], o)) if !self.taken[o as usize] => {
                    votes.extend(repeat_n(o as usize, weight))
                }
                _ => {}
            });
            votes.sort_unstable();
            if let Some(most) = votes.chunk_by(|a, b| a == b).max_by_key(|votes| votes.len())
                && accept(self, most[0], n)
            {
                self.join(most[0], n);
            }
        }
    }

    /// Offers `accept` the free items that follow the two halves of a pair, or start their arrays.
    fn pair_neighbours(
        &mut self,
        new: &Parts<'_>,
        accept: impl Fn(&mut Self, usize, usize) -> bool,
    ) {
        let mut next = 0;
        for n in 0..new.len() {
            if self.old[n] == NONE && self.taken.get(next) == Some(&false) && accept(self, next, n)
            {
                self.join(next, n);
            }
            next = self.old(n).map_or(next, |o| o + 1);
        }
    }

    /// Pairs free items whose ids differ, where their content shows that they are one item.
    fn pair_renumbered(&mut self, old: &Parts<'_>, new: &Parts<'_>, digests: &Digests) {
        let likeness = |o, n| Likeness::of(old.at(o), new.at(n), &digests.ids);
        self.pair_by_rare_member(old, new, digests, is_distinctive, |pairs, o, n| {
            let likeness = likeness(o, n);
            if likeness.is_plausible() && !likeness.is_convincing() {
                pairs.doubts.push([Some(o), None]);
            }
            likeness.is_convincing()
        });
        let have_ids = |o, n| digests.ids.differ(old.at(o), new.at(n));
        self.pair_neighbours(new, |_, o, n| have_ids(o, n) && likeness(o, n).is_convincing());
        for at in 0..old.len().min(new.len()) {
            let is_free = !self.taken[at] && self.old[at] == NONE;
            if is_free && have_ids(at, at) && likeness(at, at).is_convincing() {
                self.join(at, at);
            }
        }
        // Among renumbered items, one that looks replaced may have been renumbered and rewritten.
        let has_free = self.free_old().next().is_some() && self.old.contains(&NONE);
        if has_free && self.iter().any(|(o, n)| have_ids(o, n)) {
            self.pair_neighbours(new, |pairs, o, _| {
                pairs.doubts.push([Some(o), None]);
                false
            });
        }
    }

    /// Notes the runs of equal objects of which some were removed, since nothing tells which.
    fn doubt_twins(&mut self, old: &Parts<'_>) {
        let mut start = 0;
        for end in 1..=old.len() {
            if end < old.len() && old.at(end).text() == old.at(start).text() {
                continue;
            }
            let run = &self.taken[start..end];
            if run.contains(&true) && run.contains(&false) && old.at(start).kind() == Kind::Object {
                self.doubts.extend((start + 1..end).map(|twin| [Some(start), Some(twin)]));
            }
            start = end;
        }
    }
}

/// An object that an edit took out of its place.
#[derive(Clone, Copy)]
pub(super) struct Departure<'a> {
    pub(super) stored: Json<'a>,
    pub(super) seen: Json<'a>,
    /// The address of the array that it was an item of. [`Pairs`] has the last word within that array.
    pub(super) array: Option<usize>,
}

/// The objects that an edit took out of their places, found by what they may have become elsewhere.
#[derive(Default)]
pub(super) struct Removed<'a> {
    /// The first object with each signature, and whether a later one hides something else.
    by_signature: HashMap<u64, (Departure<'a>, bool)>,
}

impl<'a> Removed<'a> {
    /// Adds the objects in a removed value. An object `nested` in another is an item only if it has an id.
    pub(super) fn add(&mut self, departure: Departure<'a>, nested: bool, digests: &Digests) {
        let Departure { stored, seen, .. } = departure;
        let part = |stored, seen| Departure { stored, seen, array: None };
        match (stored.kind(), seen.kind()) {
            (Kind::Object, Kind::Object) => {
                let hidden = |it: Departure<'_>| digests.of_hidden(it.stored, it.seen);
                for signature in signatures(seen, nested, digests) {
                    let differs = |(first, differs): &mut (_, bool)| {
                        *differs = *differs || hidden(*first) != hidden(departure);
                    };
                    self.by_signature
                        .entry(signature)
                        .and_modify(differs)
                        .or_insert((departure, false));
                }
                let stored = stored.object();
                for Member { key, value } in seen.object().iter() {
                    stored.get(key).inspect(|&stored| self.add(part(stored, value), true, digests));
                }
            }
            (Kind::Array, Kind::Array) => {
                let (stored, seen) = (stored.parts(), seen.parts());
                for (o, n) in Pairs::of_view(&stored, &seen, digests).iter() {
                    self.add(part(stored.at(o), seen.at(n)), nested, digests);
                }
            }
            _ => {}
        }
    }

    /// The removed object that `new` is, and whether it could be another that hides something else.
    pub(super) fn find(
        &self,
        new: Json<'_>,
        array: Option<usize>,
        nested: bool,
        digests: &Digests,
    ) -> Option<(Departure<'a>, bool)> {
        let signatures = signatures(new, nested, digests);
        let mut found = signatures.iter().filter_map(|it| self.by_signature.get(it).copied());
        found.find(|(old, _)| {
            let likeness = Likeness::of(old.seen, new, &digests.ids);
            (array.is_none() || old.array != array)
                && likeness.same_distinctive >= likeness.changed_distinctive
        })
    }
}

/// The digests by which an item is recognised in another place, the strongest first.
fn signatures(item: Json<'_>, nested: bool, digests: &Digests) -> Vec<u64> {
    let members = content(item, &digests.ids);
    let distinctive = || members.iter().filter(|member| is_distinctive(member.value));
    let is_plain = distinctive().next().is_none();
    let Some(id) = digests.ids.of(item) else {
        return if nested || is_plain { Vec::new() } else { vec![digests.of(item)] };
    };
    let with_id = |digest: u64| digests.hasher.hash_one((digests.of(id), digest));
    let mut signatures = vec![digests.of(item)];
    if is_plain {
        let keys = members.iter().map(|member| digests.of(member.key));
        signatures.push(with_id(keys.fold(0, u64::wrapping_add)));
    } else {
        signatures.extend(distinctive().map(|it| with_id(digests.pair(it.key, it.value))));
        signatures.extend((!nested).then(|| digests.of_content(item)));
    }
    signatures
}
