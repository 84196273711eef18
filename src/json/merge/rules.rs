//! The three-way rules, on three views of one type. [`OnConflict`] states them.

use std::collections::{BTreeMap, BTreeSet};

use super::output::{Link, Output, Slot, weave};
use super::{OnConflict, conflict_at};
use crate::json::{Hint, Json, Kind, Object, View};
use crate::report::Conflict;

/// Base, mine and current. `None` is a side that has nothing at the place.
type Sides<'a> = [Option<Json<'a>>; 3];

/// An array or an object of the current view, as its depth and its offset. The outer sort first.
type Spot = (usize, usize);
pub(super) type Spots = BTreeSet<Spot>;

pub(super) struct Merged {
    /// `None` for a deletion.
    pub(super) text: Option<String>,
    pub(super) conflicts: Vec<Conflict>,
    /// The arrays and objects that have a conflict somewhere inside.
    pub(super) contested: Spots,
    /// Each array and object that mixes the sides, by its offset in `text`.
    mixed: BTreeMap<usize, Option<Spot>>,
}

/// Merges the views. Each spot in `whole` is one value, for types whose fields depend on each other.
pub(super) fn merge(views: [Option<&View>; 3], on_conflict: OnConflict, whole: &Spots) -> Merged {
    let room = views.iter().flatten().map(|view| view.text.len()).max().unwrap_or_default();
    let out = Output(String::with_capacity(room + 1024));
    let prefer_mine = on_conflict == OnConflict::PreferMine;
    let (path, conflicts, contested, mixed) = Default::default();
    let mut merge = Merge { views, prefer_mine, whole, out, path, conflicts, contested, mixed };
    merge.place(None, views.map(|view| view.map(View::json)));
    let Merge { out: Output(text), conflicts, contested, mixed, .. } = merge;
    Merged { text: Some(text).filter(|text| !text.is_empty()), conflicts, contested, mixed }
}

impl Merged {
    /// The text, unless it is simply one side's.
    pub(super) fn mixture(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| !self.mixed.is_empty())
    }

    /// The mixed objects that have lost a member in `read`, which is the text once read back.
    ///
    /// That is one side's field of a variant, beside the other side's tag of another variant.
    pub(super) fn lossy(&self, read: &View) -> Spots {
        let (text, mut lossy) = (self.text.as_deref().unwrap_or_default(), Spots::new());
        let mixed = |part: Json<'_>| self.mixed.get(&part.offset_in(text)?);
        let mut open = vec![(Json::trusted(text), read.json())];
        while let Some((merged, seen)) = open.pop() {
            let mut compare = |part, seen| match (mixed(part), seen) {
                (Some(_), Some(seen)) => open.push((part, seen)),
                (None, None) => lossy.extend(mixed(merged).copied().flatten()),
                _ => {}
            };
            match (merged.kind(), seen.kind()) {
                (Kind::Object, Kind::Object) => {
                    let seen = seen.object();
                    merged.each_member(|member| compare(member.value, seen.get(member.key)));
                }
                (Kind::Array, Kind::Array) => {
                    // Only items with ids are ever mixed.
                    let Some(seen) = Object::by_id(seen) else { continue };
                    merged.each_item(|item| {
                        if let Some(seen) = mixed(item).and_then(|_| seen.get(item.id()?)) {
                            compare(item, Some(seen));
                        }
                    });
                }
                _ => {}
            }
        }
        lossy
    }
}

enum Step<'a> {
    Key(Json<'a>),
    Index(usize),
}

struct Merge<'a> {
    views: [Option<&'a View>; 3],
    prefer_mine: bool,
    whole: &'a Spots,
    out: Output,
    path: Vec<Step<'a>>,
    conflicts: Vec<Conflict>,
    contested: Spots,
    mixed: BTreeMap<usize, Option<Spot>>,
}

impl<'a> Merge<'a> {
    /// Merges one place and writes it, after `key` if it has one.
    fn place(&mut self, key: Option<Json<'a>>, sides: Sides<'a>) {
        let [base, mine, current] = sides.map(|side| side.map(Json::text));
        if base == mine || base == current {
            return self.write(key, if base == mine { sides[2] } else { sides[1] });
        }
        let (written, conflicts) = (self.out.0.len(), self.conflicts.len());
        let offset = sides[2].zip(self.views[2]).and_then(|(at, view)| at.offset_in(&view.text));
        let spot = offset.map(|offset| (self.path.len(), offset));
        let whole = spot.is_some_and(|spot| self.whole.contains(&spot));
        if !whole && let Some(containers) = self.containers(sides) {
            key.inspect(|&key| self.out.key(key));
            let start = self.out.separate();
            let merged = match containers[0].kind() {
                Kind::Object => self.objects(containers, self.hint(sides)),
                _ => self.arrays(containers, self.hint(sides)),
            };
            if merged {
                self.mixed.insert(start, spot);
                return self.contested.extend(spot.filter(|_| self.conflicts.len() > conflicts));
            }
            self.out.0.truncate(written);
        }
        self.atom(key, sides);
    }

    /// Merges a place as one value.
    fn atom(&mut self, key: Option<Json<'a>>, sides @ [base, mine, current]: Sides<'a>) {
        let same = |a: Option<Json<'_>>, b: Option<Json<'_>>| match (a, b) {
            (Some(a), Some(b)) => a.same(b),
            _ => a.is_none() && b.is_none(),
        };
        let winner = if same(base, mine) || same(mine, current) {
            current
        } else if same(base, current) {
            mine
        } else {
            self.conflict(sides);
            if self.prefer_mine { mine } else { current }
        };
        self.write(key, winner);
    }

    fn write(&mut self, key: Option<Json<'_>>, value: Option<Json<'_>>) {
        if let Some(value) = value {
            key.inspect(|&key| self.out.key(key));
            self.out.value(value);
        }
    }

    fn conflict(&mut self, sides: Sides<'_>) {
        let pointer = self.path.iter().map(|step| match step {
            Step::Key(key) => format!("/{}", key.content().replace('~', "~0").replace('/', "~1")),
            Step::Index(index) => format!("/{index}"),
        });
        self.conflicts.push(conflict_at(pointer.collect(), sides.map(|side| side.map(Json::text))));
    }

    /// The hints that hold for every side that is there.
    fn hint(&self, sides: Sides<'_>) -> Hint {
        let hints = sides
            .into_iter()
            .zip(self.views)
            .filter_map(|(side, view)| Some(view?.hint(side?).unwrap_or_default()));
        let both = |a: Hint, b: Hint| Hint {
            set: a.set && b.set,
            variant: a.variant || b.variant,
            field: a.field && b.field,
        };
        hints.reduce(both).unwrap_or_default()
    }

    /// The sides as three objects or three arrays, if that is what they are.
    fn containers(&self, sides: Sides<'a>) -> Option<[Json<'a>; 3]> {
        let empty = match sides[1].or(sides[2])?.kind() {
            Kind::Object => Json::EMPTY_OBJECT,
            Kind::Array => Json::EMPTY_ARRAY,
            _ => return None,
        };
        let filled = sides.map(|side| side.unwrap_or(empty));
        let present = sides.iter().all(Option::is_some) || self.hint(sides).field;
        (present && filled.iter().all(|side| side.kind() == empty.kind())).then_some(filled)
    }

    /// Merges key by key, or tells that the objects must be taken whole.
    fn objects(&mut self, sides: [Json<'a>; 3], hint: Hint) -> bool {
        let objects @ [base, mine, current] = &sides.map(Json::object);
        if hint.variant && !base.keys().all(|key| mine.has(key) && current.has(key)) {
            return false;
        }
        self.out.open('{');
        for key in joined_keys(current, mine) {
            self.path.push(Step::Key(key));
            self.place(Some(key), objects.each_ref().map(|side| side.get(key)));
            self.path.pop();
        }
        self.out.close('}');
        true
    }

    /// Merges item by item, or tells that the arrays must be taken whole.
    fn arrays(&mut self, sides: [Json<'a>; 3], hint: Hint) -> bool {
        self.out.open('[');
        if let [Some(base), Some(mine), Some(current)] = sides.map(Object::by_id) {
            self.by_id(sides, &[base, mine, current], hint);
        } else if hint.set {
            self.sets(sides);
        } else if !self.appended(sides) {
            return false;
        }
        self.out.close(']');
        true
    }

    fn by_id(&mut self, arrays: [Json<'a>; 3], sides: &[Object<'a>; 3], hint: Hint) {
        let [base, mine, current] = sides;
        // Only the items that all three have can show a change of order.
        let in_order = |one: &Object<'_>, other: &Object<'_>, third: &Object<'_>| {
            one.keys().filter(|&id| third.has(id)).filter_map(|id| other.position(id)).is_sorted()
        };
        let mine_leads = if hint.set || in_order(mine, base, current) {
            false
        } else if in_order(current, base, mine) {
            true
        } else if in_order(mine, current, base) {
            false
        } else {
            self.conflict(arrays.map(Some));
            self.prefer_mine
        };
        let (lead, other) = if mine_leads { (mine, current) } else { (current, mine) };
        for id in joined_keys(lead, other) {
            self.path.push(Step::Index(current.position(id).or(mine.position(id)).unwrap_or(0)));
            self.place(None, sides.each_ref().map(|side| side.get(id)));
            self.path.pop();
        }
    }

    fn sets(&mut self, sides: [Json<'a>; 3]) {
        let texts = |side: Json<'a>| side.parts().iter().map(Json::text).collect();
        let [base, mine, current]: [foldhash::HashSet<&str>; 3] = sides.map(texts);
        sides[2].each_item(|item| {
            if mine.contains(item.text()) || !base.contains(item.text()) {
                self.out.value(item);
            }
        });
        sides[1].each_item(|item| {
            if !base.contains(item.text()) && !current.contains(item.text()) {
                self.out.value(item);
            }
        });
    }

    /// Keeps what both sides appended, if that is all that they did.
    fn appended(&mut self, [base, mine, current]: [Json<'a>; 3]) -> bool {
        let base = base.parts();
        let mut only_appended = true;
        for (side, from) in [(current, 0), (mine, base.len())] {
            let mut at = 0;
            side.each_item(|item| {
                only_appended = only_appended && (at >= base.len() || base.at(at).same(item));
                if only_appended && at >= from {
                    self.out.value(item);
                }
                at += 1;
            });
            only_appended &= at >= base.len();
        }
        only_appended
    }
}

/// The keys of `lead` in order, with those that only `other` has before their next neighbour.
fn joined_keys<'a>(lead: &Object<'a>, other: &Object<'a>) -> impl Iterator<Item = Json<'a>> {
    let links = other.keys().map(|key| lead.position(key).map_or(Link::Extra, Link::Shared));
    weave(lead.len(), links).filter_map(move |slot| {
        let (object, at) = match slot {
            Slot::Lead(at) => (lead, at),
            Slot::Extra(at) => (other, at),
        };
        object.counts(at).then(|| object.key(at))
    })
}
