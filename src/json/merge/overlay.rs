//! Applies the difference between two views of a value to the text that is stored.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::num::NonZeroU32;

use foldhash::quality::FixedState;

use super::align::{Digests, Pairs};
use super::output::{Link, Output, Slot, weave};
use crate::json::{Json, Kind, Member, Object};

/// A class of stored parts that the type does not write: one key in objects of one shape.
///
/// Nearly always such a part is a field that the type does not know. But the type may read it
/// under another name, and only trying tells.
pub(super) type Unseen = u64;

/// The class of the items that the type drops as it reads, such as a set's duplicates.
const UNSEEN_ITEMS: Unseen = 0;

/// How to treat what the stored text and the type's view of it do not share.
#[derive(Default)]
pub(super) struct Plan {
    /// Whether to write the defaults that the type filled in, even those that did not change.
    pub(super) write_defaults: bool,
    /// The unseen parts to leave out of objects and arrays that change.
    pub(super) dropped: BTreeSet<Unseen>,
}

/// Gives the new text, and the classes of unseen parts that lie beside a change.
pub(super) fn overlay(
    [stored, seen, edited]: [Json<'_>; 3],
    plan: &Plan,
) -> (String, BTreeSet<Unseen>) {
    let room = stored.text().len() + edited.text().len().saturating_sub(seen.text().len());
    let out = Output(String::with_capacity(room + 64));
    let mut overlay = Overlay { plan, out, met: BTreeSet::new(), digests: &Digests::default() };
    overlay.value(stored, seen, edited);
    (overlay.out.0, overlay.met)
}

struct Overlay<'p> {
    plan: &'p Plan,
    out: Output,
    met: BTreeSet<Unseen>,
    digests: &'p Digests,
}

impl Overlay<'_> {
    fn value(&mut self, stored: Json<'_>, seen: Json<'_>, edited: Json<'_>) {
        if stored.text() == seen.text() && seen.text() == edited.text() {
            return self.out.value(stored);
        }
        match [stored, seen, edited].map(Json::kind) {
            _ if !self.plan.write_defaults && seen.same(edited) => self.out.value(stored),
            [Kind::Object, Kind::Object, Kind::Object] => self.object(stored, seen, edited),
            [Kind::Array, Kind::Array, Kind::Array] => self.array(stored, seen, edited),
            _ if seen.same(edited) => self.out.value(stored),
            _ => self.out.value(edited),
        }
    }

    fn keeps(&mut self, class: Unseen) -> bool {
        self.met.insert(class);
        !self.plan.dropped.contains(&class)
    }

    fn object(&mut self, stored: Json<'_>, seen: Json<'_>, edited: Json<'_>) {
        let (stored, seen, edited) = (stored.object(), seen.object(), edited.object());
        let hash = |key: Json<'_>| FixedState::default().hash_one(key.content());
        let shape = seen.keys().map(hash).fold(0, u64::wrapping_add);
        let class = |key| FixedState::default().hash_one((shape, hash(key)));
        let unseen = |key| !seen.has(key) && !edited.has(key);
        let dropped: Vec<Member<'_>> = stored
            .iter()
            .filter(|member| unseen(member.key) && !self.keeps(class(member.key)))
            .collect();
        // What was read from a dropped key must now be written under the type's own name for it.
        let digests = self.digests;
        let is_due = |member: &Member<'_>| match seen.get(member.key) {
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
        let slots = weave(stored.len(), links);
        self.out.open('{');
        for slot in slots {
            match slot {
                Slot::Lead(at) => {
                    let key = stored.key(at);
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
        stored: &Object<'_>,
        seen: Option<Json<'_>>,
        edited: Option<Json<'_>>,
    ) {
        let Member { key, value } = stored.member(at);
        if seen.is_some() && edited.is_none() {
            return;
        }
        self.out.key(key);
        // Of equal keys only the last is read, so only the last is changed.
        match (seen, edited.filter(|_| stored.counts(at))) {
            (_, None) => self.out.value(value),
            (Some(seen), Some(edited)) => self.value(value, seen, edited),
            // The type skipped it as empty, but it may hold fields that the type does not know.
            (None, Some(edited)) if [value, edited].map(Json::kind) == [Kind::Object; 2] => {
                self.object(value, Json::EMPTY_OBJECT, edited);
            }
            (None, Some(edited)) => self.out.value(edited),
        }
    }

    /// Writes a key that is not stored. Its value may be, under an alias that is being dropped.
    fn new_member(&mut self, new: Member<'_>, seen: &Object<'_>, dropped: &[Member<'_>]) {
        self.out.key(new.key);
        let alias = seen.get(new.key).and_then(|seen| {
            let mut aliases = aliases(self.digests, dropped, seen);
            Some((aliases.next().filter(|_| aliases.next().is_none())?, seen))
        });
        match alias {
            Some((stored, seen)) => self.value(stored, seen, new.value),
            None => self.out.value(new.value),
        }
    }

    fn array(&mut self, stored: Json<'_>, seen: Json<'_>, edited: Json<'_>) {
        // Then it holds no unknown field, and no spelling but the type's own.
        if stored.text() == seen.text() && !stored.text().contains('{') {
            return self.out.value(edited);
        }
        let (stored, seen, edited) = (stored.parts(), seen.parts(), edited.parts());
        // A list is read item for item. A set, or a type that sorts or filters, is not.
        let in_place = self.digests.all_agree(&stored, &seen);
        let read = (!in_place).then(|| Pairs::find(&stored, &seen, |a, b| a.same(b)));
        let edits = Pairs::find(&seen, &edited, |a, b| a.same(b));
        let origin = |seen| read.as_ref().map_or(Some(seen), |read| read.old(seen));
        let source = |at| edits.old(at).and_then(|seen| Some((origin(seen)?, seen)));
        let write = |this: &mut Self, at| match source(at) {
            Some((from, via)) => this.value(stored.at(from), seen.at(via), edited.at(at)),
            None => this.out.value(edited.at(at)),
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
        if edits.keeps_order() {
            let links =
                (0..edited.len()).map(|at| source(at).map_or(Link::Extra, |s| Link::Shared(s.0)));
            for slot in weave(stored.len(), links) {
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
