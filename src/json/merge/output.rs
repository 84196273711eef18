//! Puts compact JSON together from pieces, and decides the order of two lists' pieces.

use std::iter::Peekable;
use std::ops::Range;
use std::vec;

use crate::json::Json;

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

/// A position in one of the two lists that [`weave`] joins.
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
pub(super) fn weave(lead: usize, links: impl IntoIterator<Item = Link>) -> Weave {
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
    Weave { extras: extras.into_iter().peekable(), leads: 0..lead }
}

pub(super) struct Weave {
    extras: Peekable<vec::IntoIter<(u32, u32)>>,
    leads: Range<usize>,
}

impl Iterator for Weave {
    type Item = Slot;

    fn next(&mut self) -> Option<Slot> {
        match self.extras.next_if(|extra| extra.0 as usize == self.leads.start) {
            Some((_, at)) => Some(Slot::Extra(at as usize)),
            None => self.leads.next().map(Slot::Lead),
        }
    }
}
