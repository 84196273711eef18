//! Changes stored text as little as will make it read as the edited value.
//!
//! There are three texts: *stored*, *seen* (stored as the caller's type writes it) and *edited*.
//! [`Overlay`] walks them together. Where seen and edited agree it copies stored, and so keeps unknown
//! fields and exact numbers. Where they differ it opens objects and arrays, and takes the rest from
//! edited. An item takes what is stored for it along when it moves, and the write is refused if
//! `align` cannot tell where it went.
//!
//! A stored part that seen lacks is *unseen*. It is usually an unknown field, but the type may read it
//! under another name. So [`Search`] reads each result back, and tries another [`PatchPlan`] if the result
//! is not the edited value.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::num::NonZeroU32;

use foldhash::quality::FixedState;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Settings;
use super::align::{Departure, Digests, Pairs, Removed};
use super::output::{Link, Output, Slot, interleave, minimize};
use crate::bounds::Bound;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::decode::{VALUE, read_back};
use crate::json::encode::{for_views, serialize};
use crate::json::id_fields::IdFields;
use crate::json::tree::{Json, Kind, Member, Object, check_readable, compact};

/// What messages call the text that a change is applied to.
pub(super) const STORED: &str = "the stored value";

/// Applies the difference between `seen` and `edited` to `stored`, and gives compact text.
///
/// `seen` is `stored` as `T` saw it; it and `edited` are encoded `T`s. Whatever `T` does not know
/// or did not change keeps its place and its spelling. The result is checked as by
/// `encode`, and reads as the same `T` as `edited` does.
pub(crate) fn patch<T: Serialize + DeserializeOwned>(
    stored: &str,
    seen: &str,
    edited: &str,
    settings: impl Into<Settings>,
) -> Result<String> {
    let Settings { bound, ids } = settings.into();
    let checked = |text, what| compact(Json::parse(text, what)?.text(), 0);
    let texts = [checked(stored, STORED)?, checked(seen, VALUE)?, checked(edited, VALUE)?];
    let texts = texts.each_ref().map(|text| Json::trusted(text));
    let text =
        Search::<T> { texts, bound, ids, goal: OnceCell::new(), read_as: PhantomData }.run()?;
    bound.check(VALUE, text.len())?;
    check_readable(&text, Some(stored))?;
    Ok(text)
}

/// Looks for the plan that keeps the most and still reads as the edited value.
///
/// The first plan nearly always does. It fails where `T` reads a key that it does not write (an
/// alias, or a field of the variant that it has just become), or makes up a new default each time.
struct Search<'a, T> {
    /// Stored, seen and edited.
    texts: [Json<'a>; 3],
    bound: Bound,
    ids: IdFields,
    /// The digest of the edited value once read back, or `None` if no two readings are alike.
    goal: OnceCell<(Digests, Option<u64>)>,
    read_as: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Search<'_, T> {
    fn run(&self) -> Result<String> {
        let mut failed = Vec::new();
        for write_defaults in [false, true] {
            let plan = PatchPlan { write_defaults, ..PatchPlan::default() };
            let (text, unseen) = overlay(self.texts, &self.ids, &plan)?;
            if self.accepts(&text)? {
                return Ok(text);
            }
            failed.push((plan, unseen));
        }
        for (mut plan, mut unseen) in failed {
            // Dropping an alias opens its value, which may hold further ones.
            while !unseen.is_subset(&plan.dropped) {
                plan.dropped.append(&mut unseen);
                unseen = overlay(self.texts, &self.ids, &plan)?.1;
            }
            let PatchPlan { write_defaults, mut dropped } = plan;
            let text = |dropped| {
                overlay(self.texts, &self.ids, &PatchPlan { write_defaults, dropped })
                    .map(|it| it.0)
            };
            if self.accepts(&text(dropped.clone())?)?
                && minimize(&mut dropped, |dropped| self.accepts(&text(dropped.clone())?))?
            {
                return text(dropped);
            }
        }
        Err(would_lose_fields())
    }

    /// Whether `text` reads as the edited value. Fails if that value itself does not read.
    fn accepts(&self, text: &str) -> Result<bool> {
        let edited = self.texts[2].text();
        if text == edited {
            return read_back::<T>(text).map(|_| true);
        }
        let reread = |text| serialize(&read_back::<T>(text)?, for_views(self.bound));
        let read = reread(text).ok();
        if read.as_deref() == Some(edited) {
            return Ok(true);
        }
        let (digests, goal) = match self.goal.get() {
            Some(goal) => goal,
            None => {
                let digests = Digests::default();
                let digest = || reread(edited).map(|text| digests.of(Json::trusted(&text)));
                let (first, second) = (digest()?, digest()?);
                self.goal.get_or_init(|| (digests, (first == second).then_some(first)))
            }
        };
        Ok(read
            .is_some_and(|read| goal.is_none_or(|goal| goal == digests.of(Json::trusted(&read)))))
    }
}

fn would_lose_fields() -> Error {
    let message = "the change cannot be applied without losing stored fields that its type lacks";
    Error::new(Code::InvalidInput, message).with_next_step("Replace the whole value instead.")
}

fn ambiguous(item: Json<'_>, ids: &IdFields) -> Error {
    let item =
        ids.of(item).map_or("an item".into(), |id| format!("the item {}", Quoted(&id.content())));
    let message = format!(
        "it is not clear what the change made of {item}, so stored fields or digits that its type \
         lacks could be lost or go to another item"
    );
    let advice = "Make it in separate writes: move items in one, change their ids in another, and \
                  remove, add or edit them one at a time. Or replace the whole value.";
    Error::new(Code::InvalidInput, message).with_next_step(advice)
}

/// A class of stored parts that the type does not write: one key in objects of one shape.
///
/// Nearly always such a part is a field that the type does not know. But the type may read it
/// under another name, and only trying tells.
type Unseen = u64;

/// The class of the items that the type drops as it reads, such as a set's duplicates.
const UNSEEN_ITEMS: Unseen = 0;

/// How to treat what the stored text and the type's view of it do not share.
#[derive(Default)]
struct PatchPlan {
    /// Whether to write the defaults that the type filled in, even those that did not change.
    write_defaults: bool,
    /// The unseen parts to leave out of objects and arrays that change.
    dropped: BTreeSet<Unseen>,
}

/// Gives the new text, and the classes of unseen parts that lie beside a change.
fn overlay(
    [stored, seen, edited]: [Json<'_>; 3],
    ids: &IdFields,
    plan: &PatchPlan,
) -> Result<(String, BTreeSet<Unseen>)> {
    let room = stored.text().len() + edited.text().len().saturating_sub(seen.text().len());
    let (out, digests) = (Output(String::with_capacity(room + 64)), &Digests::with_ids(ids));
    let (met, departures, has_arrivals, removed, unclear) = Default::default();
    let mut overlay =
        Overlay { plan, out, met, digests, departures, has_arrivals, removed, unclear };
    overlay.value(stored, seen, edited);

    // What left one place may be what arrived in another, and only a whole pass finds all that left.
    if overlay.has_arrivals
        && overlay.departures.iter().any(|it| it.stored.text() != it.seen.text())
    {
        let mut removed = Removed::default();
        overlay.departures.iter().for_each(|&departure| removed.add(departure, false, digests));
        overlay.removed = Some(removed);
        overlay.out.0.clear();
        overlay.value(stored, seen, edited);
    }
    match overlay.unclear {
        Some(item) => Err(ambiguous(item, ids)),
        None => Ok((overlay.out.0, overlay.met)),
    }
}

/// One walk over stored, seen and edited, which writes the new text.
struct Overlay<'a> {
    plan: &'a PatchPlan,
    out: Output,
    /// The classes of unseen parts that the walk has met.
    met: BTreeSet<Unseen>,
    digests: &'a Digests,
    /// The values with objects in them that the edit took out of their places.
    departures: Vec<Departure<'a>>,
    /// Whether the edit put an object where none was.
    has_arrivals: bool,
    /// The departures of the first pass, during the second.
    removed: Option<Removed<'a>>,
    /// An item whose unseen parts cannot be placed with certainty.
    unclear: Option<Json<'a>>,
}

impl<'a> Overlay<'a> {
    fn value(&mut self, stored: Json<'a>, seen: Json<'a>, edited: Json<'a>) {
        if stored.text() == seen.text() && seen.text() == edited.text() {
            return self.out.value(stored);
        }
        match [stored, seen, edited].map(Json::kind) {
            _ if !self.plan.write_defaults && seen.same(edited) => self.out.value(stored),
            [Kind::Object, Kind::Object, Kind::Object] => self.object(stored, seen, edited),
            [Kind::Array, Kind::Array, Kind::Array] => self.array(stored, seen, edited),
            _ if seen.same(edited) => self.out.value(stored),
            _ => {
                self.depart(stored, seen, None);
                self.arrive(edited, None, false);
            }
        }
    }

    /// Notes a value that the edit took out of `array`, or out of an object.
    fn depart(&mut self, stored: Json<'a>, seen: Json<'a>, array: Option<usize>) {
        if matches!(seen.kind(), Kind::Object | Kind::Array) {
            self.departures.push(Departure { stored, seen, array });
        }
    }

    /// Writes a value that is new in its place, with the stored form of any item that moved into it.
    fn arrive(&mut self, new: Json<'a>, array: Option<usize>, nested: bool) {
        let has_objects = new.kind() != Kind::String && new.text().contains('{');
        self.has_arrivals |= has_objects;
        if !has_objects || self.removed.is_none() {
            self.out.value(new);
        } else if new.kind() == Kind::Array {
            self.out.open('[');
            new.each_item(|item| self.arrive(item, None, nested));
            self.out.close(']');
        } else if !self.write_if_moved(new, array, nested) {
            self.out.open('{');
            new.each_member(|member| {
                self.out.key(member.key);
                self.arrive(member.value, None, true);
            });
            self.out.close('}');
        }
    }

    fn write_if_moved(&mut self, new: Json<'a>, array: Option<usize>, nested: bool) -> bool {
        let found = self.removed.as_ref().and_then(|it| it.find(new, array, nested, self.digests));
        let Some((old, is_unclear)) = found else { return false };
        self.unclear = self.unclear.or(is_unclear.then_some(old.seen));
        self.value(old.stored, old.seen, new);
        true
    }

    fn keeps(&mut self, class: Unseen) -> bool {
        self.met.insert(class);
        !self.plan.dropped.contains(&class)
    }

    fn object(&mut self, stored: Json<'a>, seen: Json<'a>, edited: Json<'a>) {
        let (stored, seen, edited) = (stored.object(), seen.object(), edited.object());
        let hash = |key: Json<'a>| FixedState::default().hash_one(key.content());
        let shape = seen.keys().map(|key| hash(key.json)).fold(0, u64::wrapping_add);
        let class = |key| FixedState::default().hash_one((shape, hash(key)));
        let unseen = |key| !seen.has(key) && !edited.has(key);
        let dropped: Vec<Member<'a>> = stored
            .iter()
            .filter(|member| unseen(member.key) && !self.keeps(class(member.key)))
            .collect();
        // What was read from a dropped key must now be written under the type's own name for it.
        let digests = self.digests;
        let is_due = |member: &Member<'a>| match seen.get(member.key) {
            Some(seen) if seen.same(member.value) => {
                aliases(digests, &dropped, seen).next().is_some()
            }
            _ => true,
        };

        // A new key takes its place from the type only where the type's order is the stored one.
        let ordered = edited.keys().filter_map(|key| stored.position(key)).is_sorted();
        let links = (0..edited.len()).map(|at| match stored.position(edited.key(at)) {
            _ if !edited.counts(at) => Link::Ignored,
            Some(at) if ordered => Link::Shared(at),
            Some(_) => Link::Ignored,
            None if self.plan.write_defaults || is_due(&edited.member(at)) => Link::Extra,
            None => Link::Ignored,
        });
        let slots = interleave(stored.len(), links);
        self.out.open('{');
        for slot in slots {
            match slot {
                Slot::Lead(at) => {
                    let key = stored.key(at).json;
                    if !unseen(key) || !self.plan.dropped.contains(&class(key)) {
                        self.stored_member(at, &stored, seen.get(key), edited.get(key));
                    }
                }
                Slot::Extra(at) => self.new_member(edited.member(at), &seen, &dropped),
            }
        }
        self.out.close('}');
    }

    fn stored_member(
        &mut self,
        at: usize,
        stored: &Object<'a>,
        seen: Option<Json<'a>>,
        edited: Option<Json<'a>>,
    ) {
        let Member { key, value } = stored.member(at);
        if let (Some(seen), None) = (seen, edited) {
            return self.depart(value, seen, None);
        }
        self.out.key(key);
        // Of equal keys only the last is read, so only the last is changed.
        match (seen, edited.filter(|_| stored.counts(at))) {
            (_, None) => self.out.value(value),
            // The member holds either another item now, or the same one under a new id.
            (Some(seen), Some(edited))
                if seen.text() != edited.text() && self.digests.ids.differ(seen, edited) =>
            {
                self.depart(value, seen, None);
                self.has_arrivals = true;
                if !self.write_if_moved(edited, None, false) {
                    self.value(value, seen, edited);
                }
            }
            (Some(seen), Some(edited)) => self.value(value, seen, edited),
            // The type skipped it as empty, but it may hold fields that the type does not know.
            (None, Some(edited)) if [value, edited].map(Json::kind) == [Kind::Object; 2] => {
                self.object(value, Json::EMPTY_OBJECT, edited);
            }
            (None, Some(edited)) => self.arrive(edited, None, false),
        }
    }

    /// Writes a key that is not stored. Its value may be, under an alias that is being dropped.
    fn new_member(&mut self, new: Member<'a>, seen: &Object<'a>, dropped: &[Member<'a>]) {
        self.out.key(new.key);
        let alias = seen.get(new.key).and_then(|seen| {
            let mut aliases = aliases(self.digests, dropped, seen);
            Some((aliases.next().filter(|_| aliases.next().is_none())?, seen))
        });
        match alias {
            Some((stored, seen)) => self.value(stored, seen, new.value),
            None => self.arrive(new.value, None, false),
        }
    }

    fn array(&mut self, stored: Json<'a>, seen: Json<'a>, edited: Json<'a>) {
        // Such an array holds no unknown field, and no spelling but the type's own.
        if stored.text() == seen.text() && !stored.text().contains('{') {
            return self.arrive(edited, None, false);
        }
        let array = Some(seen.text().as_ptr().addr());
        let (stored, seen, edited) = (stored.parts(), seen.parts(), edited.parts());
        // A list is read item for item. A set, or a type that sorts or filters, is not.
        let in_place = self.digests.all_agree(&stored, &seen);
        let read = (!in_place).then(|| Pairs::of_view(&stored, &seen, self.digests));
        let edits = Pairs::of_edit(&seen, &edited, self.digests);
        let origin = |seen| read.as_ref().map_or(Some(seen), |read| read.old(seen));
        let digests = self.digests;
        let hidden = |at: Option<usize>| {
            at.and_then(|at| Some(digests.of_hidden(stored.at(origin(at)?), seen.at(at))))
                .unwrap_or(0)
        };
        if let Some(&[one, other]) = edits.doubts.iter().find(|&&[a, b]| hidden(a) != hidden(b)) {
            self.unclear = one.or(other).map(|at| seen.at(at));
        }
        for at in edits.free_old() {
            origin(at).inspect(|&from| self.depart(stored.at(from), seen.at(at), array));
        }
        let source = |at| edits.old(at).and_then(|seen| Some((origin(seen)?, seen)));
        let write = |this: &mut Self, at| match source(at) {
            Some((from, via)) => this.value(stored.at(from), seen.at(via), edited.at(at)),
            None => this.arrive(edited.at(at), array, false),
        };
        // For each stored item, one more than the position of the edited item that it becomes.
        let mut target = vec![None; stored.len()];
        for at in 0..edited.len() {
            if let Some((from, _)) = source(at) {
                target[from] = NonZeroU32::new(at as u32 + 1);
            }
        }
        let unseen = |this: &mut Self, at| {
            if read.as_ref().is_some_and(|read| !read.is_kept(at)) && this.keeps(UNSEEN_ITEMS) {
                this.out.value(stored.at(at));
            }
        };

        self.out.open('[');
        if edits.moves() == 0 {
            let links =
                (0..edited.len()).map(|at| source(at).map_or(Link::Extra, |s| Link::Shared(s.0)));
            for slot in interleave(stored.len(), links) {
                match slot {
                    Slot::Lead(at) => match target[at] {
                        Some(at) => write(self, at.get() as usize - 1),
                        None => unseen(self, at),
                    },
                    Slot::Extra(at) => write(self, at),
                }
            }
        } else {
            (0..edited.len()).for_each(|at| write(self, at));
            (0..stored.len()).for_each(|at| unseen(self, at));
        }
        self.out.close(']');
    }
}

/// The dropped values that `seen` may have been read from.
fn aliases<'a>(
    digests: &Digests,
    dropped: &[Member<'a>],
    seen: Json<'_>,
) -> impl Iterator<Item = Json<'a>> {
    // A struct has few aliases. The cap keeps a map of renamed keys linear.
    let values = dropped.iter().take(32).map(|member| member.value);
    values.filter(move |&value| digests.agree(value, seen))
}
