//! What `rules` and `patch` share to build their result: a JSON writer, an order for the entries of
//! two lists, and a search for the fewest exceptions with which a result reads back.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::ops::Range;
use std::vec;

use crate::error::Result;
use crate::json::tree::Json;

/// Compact JSON that is put together from pieces. It writes the commas by itself.
#[derive(Default)]
pub(super) struct Output(pub(super) String);

impl Output {
    pub(super) fn value(&mut self, value: Json<'_>) {
        self.separate();
        self.0.push_str(value.text());
    }

    pub(super) fn key(&mut self, key: Json<'_>) {
        self.value(key);
        self.0.push(':');
    }

    pub(super) fn open(&mut self, bracket: char) {
        self.separate();
        self.0.push(bracket);
    }

    pub(super) fn close(&mut self, bracket: char) {
        self.0.push(bracket);
    }

    /// Writes a comma if one is due, and gives the offset of what comes next.
    pub(super) fn separate(&mut self) -> usize {
        if !matches!(self.0.as_bytes().last(), None | Some(b'[' | b'{' | b':' | b',')) {
            self.0.push(',');
        }
        self.0.len()
    }
}

/// A position in one of the two lists that [`interleave`] joins.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Lead(usize),
    Extra(usize),
}

/// Where an entry of the second list belongs.
#[derive(Clone, Copy)]
pub(super) enum Link {
    /// It is the lead list's entry at this position.
    Shared(usize),
    /// It goes before the next shared entry, or last if there is none.
    Extra,
    /// It has no place and gives none.
    Ignored,
}

/// Every position of a lead list in order, with the extra entries of a second list between them.
pub(super) fn interleave(lead: usize, links: impl IntoIterator<Item = Link>) -> Interleave {
    // Each extra entry, and the position in the lead list that it goes before.
    let mut extras: Vec<(u32, u32)> = Vec::new();
    let mut placed = 0;
    for (at, link) in links.into_iter().enumerate() {
        match link {
            Link::Shared(before) => {
                extras[placed..].iter_mut().for_each(|extra| extra.0 = before as u32);
                placed = extras.len();
            }
            Link::Extra => extras.push((lead as u32, at as u32)),
            Link::Ignored => {}
        }
    }
    extras.sort_unstable();
    Interleave { extras: extras.into_iter().peekable(), leads: 0..lead }
}

pub(super) struct Interleave {
    extras: Peekable<vec::IntoIter<(u32, u32)>>,
    leads: Range<usize>,
}

impl Iterator for Interleave {
    type Item = Slot;

    fn next(&mut self) -> Option<Slot> {
        match self.extras.next_if(|extra| extra.0 as usize == self.leads.start) {
            Some((_, at)) => Some(Slot::Extra(at as usize)),
            None => self.leads.next().map(Slot::Lead),
        }
    }
}

/// Each try reads the whole value, so the search must end somewhere.
const MAX_TRIES: usize = 200;

/// Takes out of `set`, lowest first, every member without which it still `works`.
///
/// It tries the members in halves, and tells whether it got to the end within [`MAX_TRIES`]. If not,
/// the highest members are left untried.
pub(super) fn minimize<K: Ord + Copy>(
    set: &mut BTreeSet<K>,
    mut works: impl FnMut(&BTreeSet<K>) -> Result<bool>,
) -> Result<bool> {
    let members: Vec<_> = set.iter().copied().collect();
    let mut untried = vec![&members[..]];
    for _ in 0..MAX_TRIES {
        let Some(some) = untried.pop() else { break };
        some.iter().for_each(|member| _ = set.remove(member));
        if !works(set)? {
            set.extend(some);
            if some.len() > 1 {
                let (lower, higher) = some.split_at(some.len() / 2);
                untried.extend([higher, lower]);
            }
        }
    }
    Ok(untried.is_empty())
}
