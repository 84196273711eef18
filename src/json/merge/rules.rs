//! The three-way rules, which [`OnConflict`] states for users.
//!
//! [`merge`] walks base, mine and current together, and writes the result as it goes. Where only one
//! side changed a place, it copies that side's text without opening it. Where both did, it opens the
//! place if all three are objects or all three are arrays, and otherwise records a conflict and
//! writes the preferred side. So there is always a result, and the caller decides whether to store it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::output::{Link, Output, Slot, interleave};
use crate::json::encode::{Hint, TypeView};
use crate::json::id_fields::IdFields;
use crate::json::tree::{Json, Key, Kind, Object};
use crate::report::Conflict;

/// What a merge does where both sides changed the same thing in different ways.
///
/// # How values merge
///
/// A merge compares three values as JSON: the *base* that you read, *mine* that you made of it,
/// and the *current* one that is stored now. A part that only one side changed takes that side's
/// value. Where both changed it:
///
/// | The part is | It merges |
/// |---|---|
/// | An object | Key by key. The order of keys is no change. |
/// | An array of objects, each with a string or numeric `id` | Item by item, by id. One side's reordering stands. A new item stays before the item that followed it. |
/// | A `HashSet` or a `BTreeSet` | By membership: both sides' additions and removals stand. |
/// | Any other array | If both sides only appended. Current's items come first, then mine, even when they are equal. |
/// | Anything else | If both sides gave it the same value. |
///
/// The same new value on both sides is one change: two merges that each turn 4 into 5 leave 5.
/// Count with `update`, which works on the current value.
///
/// A `JsonFile` can be told to take ids from another field.
///
/// All else is a [`Conflict`](crate::report::Conflict), including an edit against a deletion,
/// unequal insertions of one id or key, two different reorderings, and a change of an enum's
/// variant against a change inside it. Its pointer counts array items as the current value has
/// them or, for an item that is gone from there, as mine does.
///
/// Items that share an id merge as one value. If both sides changed them, and did more than append,
/// the whole array conflicts and the error names that id.
///
/// # Numbers
///
/// A number is the same in any spelling: `2.0` and `2`, `1.10` and `1.1`, `-0` and `0`. A new spelling
/// on one side gives way to a new value on the other.
///
/// A JavaScript host also rounds each number to a double, which changes integers past 2^53.
/// [`Collection::merge`](crate::Collection::merge) undoes that: where the base has the rounded form
/// of the stored number, it stands for the stored number, in the base and in mine. There are two limits,
/// because a rounding looks just like a very small edit:
///
/// - If you replace such a number and the record has been written since you read it, that conflicts.
/// - A number that is exact in the base and rounded in mine is your edit. So have the host hand back both.
///
/// # What your type does not know
///
/// The three values are compared as your type sees them, and only the difference is applied to the
/// stored JSON. So fields that the type lacks survive, keys keep their order, and a number that
/// you did not change keeps every digit. Deleting an object deletes its unknown fields too.
///
/// - A field that `#[serde(default)]` filled in is not written until it changes.
/// - A list, set or map that `skip_serializing_if` left out counts as empty, so two first
///   additions to it both stand.
/// - A field stored under an `alias` takes its present name when it changes.
/// - A result that would not read back as your type is refused with `invalid_input`.
///
/// # Items that move or are renumbered
///
/// Unknown fields and exact numbers stay with their item, in an `update` as in a merge. The item is
/// recognised by comparing the value before and after your edit:
///
/// | After the edit | It is |
/// |---|---|
/// | It has the same `id` | The same item, unless a renumbering explains the array with clearly fewer changes. |
/// | It has a new `id` | The same item, if its text is unchanged, or if it is in the same place and nothing else changed. Otherwise it is a new item, and inherits nothing. |
/// | It has no `id` | The item with which it alone shares a member, and failing that the one in its place. Under a key, it is the object that had that key. |
/// | It is in another array, or under another key | The item that was removed, if it is unchanged, or has only a new `id`, or keeps its `id` and most of its text. |
///
/// Some edits have two readings. Reversing two items and renumbering them, for example, looks just
/// like exchanging their titles. If the readings would store different things, the write is refused
/// with `invalid_input`. Make such a change in two writes, or give your type the fields that it lacks.
///
/// # Examples
///
/// ```
/// use leasehold::OnConflict;
///
/// // It can be an argument of a tool.
/// let choice: OnConflict = serde_json::from_str(r#""prefer_mine""#)?;
/// assert_eq!(choice, OnConflict::PreferMine);
/// assert_eq!(OnConflict::default(), OnConflict::Fail);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What to do where somebody else has changed the same thing.")
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnConflict {
    /// Write nothing, and fail with every conflict listed.
    #[default]
    Fail,
    /// Take my side of each conflict, merge the rest, and list what was overridden.
    PreferMine,
    /// Keep the stored side of each conflict, merge the rest, and list what was overridden.
    PreferCurrent,
}

/// Base, mine and current. `None` is a side that has nothing at the place.
type Sides<'a> = [Option<Json<'a>>; 3];

/// An array or an object of the current view, as its depth and its offset. Outer ones sort first.
type Container = (usize, usize);
pub(super) type Containers = BTreeSet<Container>;

pub(super) struct MergedValue {
    /// `None` for a deletion.
    pub(super) text: Option<String>,
    pub(super) conflicts: Vec<Conflict>,
    /// The arrays and objects that have a conflict somewhere inside.
    pub(super) contested: Containers,
    /// Each array and object that mixes the sides, by its offset in `text`.
    mixed: BTreeMap<usize, Option<Container>>,
}

/// Merges base, mine and current. Each container in `whole` merges as one value, which is for types
/// whose fields depend on each other.
pub(super) fn merge(
    views: [Option<&TypeView>; 3],
    on_conflict: OnConflict,
    whole: &Containers,
    ids: &IdFields,
) -> MergedValue {
    let room = views.iter().flatten().map(|view| view.text.len()).max().unwrap_or_default();
    let out = Output(String::with_capacity(room + 1024));
    let prefer_mine = on_conflict == OnConflict::PreferMine;
    let (path, conflicts, contested, mixed) = Default::default();
    let mut merge =
        Merge { views, prefer_mine, whole, ids, out, path, conflicts, contested, mixed };
    merge.place(None, views.map(|view| view.map(TypeView::json)));
    let Merge { out: Output(text), conflicts, contested, mixed, .. } = merge;
    MergedValue { text: Some(text).filter(|text| !text.is_empty()), conflicts, contested, mixed }
}

impl MergedValue {
    /// The text if it mixes the sides. A text that is simply one side's needs no check.
    pub(super) fn mixture(&self) -> Option<&str> {
        self.text.as_deref().filter(|_| !self.mixed.is_empty())
    }

    /// The mixed objects that have lost a member in `read`, which is the text once read back.
    ///
    /// That happens when one side's field of an enum variant lands beside the other side's new tag.
    pub(super) fn lossy(&self, read: &TypeView, ids: &IdFields) -> Containers {
        let (text, mut lossy) = (self.text.as_deref().unwrap_or_default(), Containers::new());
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
                    let [Some(items), Some(seen)] =
                        [merged, seen].map(|array| Object::by_id(array, |item| ids.identity(item)))
                    else {
                        continue;
                    };
                    for at in 0..items.len() {
                        if let Some(seen) = mixed(items.value(at)).and(seen.get(items.key(at))) {
                            compare(items.value(at), Some(seen));
                        }
                    }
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
    views: [Option<&'a TypeView>; 3],
    prefer_mine: bool,
    whole: &'a Containers,
    ids: &'a IdFields,
    out: Output,
    path: Vec<Step<'a>>,
    conflicts: Vec<Conflict>,
    contested: Containers,
    mixed: BTreeMap<usize, Option<Container>>,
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
        let container = offset.map(|offset| (self.path.len(), offset));
        let whole = container.is_some_and(|container| self.whole.contains(&container));
        if !whole && let Some(containers) = self.as_containers(sides) {
            key.inspect(|&key| self.out.key(key));
            let start = self.out.separate();
            let merged = match containers[0].kind() {
                Kind::Object => self.objects(containers, self.hint(sides)),
                _ => self.arrays(containers, self.hint(sides)),
            };
            if merged {
                self.mixed.insert(start, container);
                return self
                    .contested
                    .extend(container.filter(|_| self.conflicts.len() > conflicts));
            }
            self.out.0.truncate(written);
        }
        self.whole_value(key, sides);
    }

    /// Merges a place as one value.
    fn whole_value(&mut self, key: Option<Json<'a>>, sides @ [base, mine, current]: Sides<'a>) {
        let winner = |equal: fn(Json<'a>, Json<'a>) -> bool| {
            let equal = |a: Option<_>, b: Option<_>| match a.zip(b) {
                Some((a, b)) => equal(a, b),
                None => a.is_none() && b.is_none(),
            };
            if equal(base, mine) || equal(mine, current) {
                return Some(current);
            }
            equal(base, current).then_some(mine)
        };
        // A number's new spelling is a change, but one that gives way to any other.
        let winner = winner(Json::same).or_else(|| winner(Json::equivalent)).unwrap_or_else(|| {
            self.conflict(sides);
            if self.prefer_mine { mine } else { current }
        });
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
    fn as_containers(&self, sides: Sides<'a>) -> Option<[Json<'a>; 3]> {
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
            self.path.push(Step::Key(key.json));
            self.place(Some(key.json), objects.each_ref().map(|side| side.get(key)));
            self.path.pop();
        }
        self.out.close('}');
        true
    }

    /// Merges item by item, or tells that the arrays must be taken whole.
    fn arrays(&mut self, sides: [Json<'a>; 3], hint: Hint) -> bool {
        self.out.open('[');
        let items = match sides.map(|array| Object::by_id(array, |item| self.ids.identity(item))) {
            [Some(base), Some(mine), Some(current)] => {
                Some([base, mine, current]).filter(ids_suffice)
            }
            _ => None,
        };
        let has_repeats = items.iter().flatten().any(|side| side.repeated_ids().next().is_some());
        match &items {
            Some(items) if !has_repeats => self.by_id(sides, items, hint),
            _ if hint.set => self.sets(sides),
            // A log may well repeat ids, and both sides' entries belong in it even if they are equal.
            _ if self.appended(sides) => {}
            Some(items) if repeats_merge(items) => self.by_id(sides, items, hint),
            _ => return false,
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
        let (base, written) = (base.parts(), self.out.0.len());
        let mut only_appended = true;
        for (side, from) in [(current, 0), (mine, base.len())] {
            let mut at = 0;
            side.each_item(|item| {
                only_appended = only_appended && (at >= base.len() || base.at(at).equivalent(item));
                if only_appended && at >= from {
                    self.out.value(item);
                }
                at += 1;
            });
            only_appended &= at >= base.len();
        }
        if !only_appended {
            self.out.0.truncate(written);
        }
        only_appended
    }
}

/// Whether items that are known only by their whole text can merge beside those that have ids.
///
/// An edit of one looks like a removal and an addition. So if both sides removed the same one, either
/// may have edited it, unless they also added the same.
fn ids_suffice(sides @ [base, mine, current]: &[Object<'_>; 3]) -> bool {
    let is_text = |key: &Key<'_>| key.json.kind() == Kind::Object;
    if !sides.iter().flat_map(Object::keys).any(|key| is_text(&key)) {
        return true;
    }
    let adds_alone = |one: &Object<'_>, other: &Object<'_>| {
        one.keys().filter(is_text).any(|key| !base.has(key) && !other.has(key))
    };
    let is_contested = base.keys().filter(is_text).any(|key| !mine.has(key) && !current.has(key));
    sides.iter().flat_map(Object::keys).any(|key| !is_text(&key))
        && !(is_contested && (adds_alone(mine, current) || adds_alone(current, mine)))
}

/// Whether, for each repeated id, the items that have it were changed by one side at most.
///
/// Such items are told apart only by their order, which a removal or a move would make wrong.
fn repeats_merge(sides @ [base, mine, current]: &[Object<'_>; 3]) -> bool {
    sides.iter().flat_map(Object::repeated_ids).all(|json| {
        let agree = |one: &Object<'_>, other: &Object<'_>| {
            let items = (0..).map(|repeat| [one, other].map(|side| side.get(Key { json, repeat })));
            let mut items = items.take_while(|items| items.iter().any(Option::is_some));
            items.all(|[a, b]| a.zip(b).is_some_and(|(a, b)| a.equivalent(b)))
        };
        agree(base, mine) || agree(base, current) || agree(mine, current)
    })
}

/// The keys of `lead` in order, with those that only `other` has before their next neighbour.
fn joined_keys<'a>(lead: &Object<'a>, other: &Object<'a>) -> impl Iterator<Item = Key<'a>> {
    let links = other.keys().map(|key| lead.position(key).map_or(Link::Extra, Link::Shared));
    interleave(lead.len(), links).filter_map(move |slot| {
        let (object, at) = match slot {
            Slot::Lead(at) => (lead, at),
            Slot::Extra(at) => (other, at),
        };
        object.counts(at).then(|| object.key(at))
    })
}

/// A conflict at `pointer` between the texts of base, mine and current.
pub(super) fn conflict_at(pointer: String, sides: [Option<&str>; 3]) -> Conflict {
    // What a `Value` cannot hold, such as 1e400, is shown as its text.
    let show = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let [base, mine, current] = sides.map(|side| side.map(show));
    Conflict { id: None, pointer, base, mine, current }
}
