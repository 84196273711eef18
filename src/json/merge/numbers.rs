//! Undoes what a JavaScript host does to the numbers of a value that passes through it.
//!
//! Such a host reads each number as a double and writes the double's shortest spelling, so `2.0` comes
//! back as `2`, and 2^53 + 1 as 2^53. Its base then differs from the stored value although nobody has
//! written. This module puts the stored numbers back into the base, and into the edited value wherever
//! the edit left them alone. After that the merge can compare exactly.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::align::{Digests, Pairs};
use super::patch::STORED;
use crate::error::Result;
use crate::json::tree::{Json, Kind, compact};

/// Gives `base` and `mine` with the numbers of `stored`, or `None` if they need no change.
///
/// `is_latest` says that nobody has written since `base` was read. Otherwise a number that looks
/// rounded may be one that another writer has changed a little, so `mine` may not overwrite it.
pub(crate) fn restore_numbers(
    base: &str,
    mine: &str,
    stored: &str,
    is_latest: bool,
) -> Result<Option<[String; 2]>> {
    if base == stored {
        return Ok(None);
    }
    let stored = compact(Json::parse(stored, STORED)?.text(), 0)?;
    let [base, mine, stored] = [base, mine, &stored].map(Json::trusted);
    let digests = Digests::of_doubles();
    let address = |number: Json<'_>| number.text().as_ptr().addr();

    // A base that holds a number which no such host would write has not been through one.
    let may_be_rounded = numbers(base).all(fits_a_double);
    // For each number to be replaced, by its address: the number, and its stored form.
    let mut restored = BTreeMap::new();
    pair_numbers(stored, base, &digests, &mut |exact, number| {
        let is_rounding = may_be_rounded && exact.double() == number.double();
        if is_rounding || exact.equivalent(number) {
            restored.insert(address(number), (number, exact));
        }
    });
    restored.retain(|_, (number, exact)| number.text() != exact.text());
    if restored.is_empty() {
        return Ok(None);
    }

    let (mut paired, mut in_mine) = (HashSet::default(), HashMap::default());
    pair_numbers(base, mine, &digests, &mut |old, new| {
        paired.extend([address(old), address(new)]);
        let Some(&(_, exact)) = restored.get(&address(old)) else { return };
        if old.text() == new.text() {
            in_mine.insert(address(new), exact);
        } else if !is_latest && !exact.equivalent(old) {
            restored.remove(&address(old));
        }
    });
    // A rounded number that left one place and came up in another has moved, if only one such left.
    let mut moved = HashMap::<_, Option<Json<'_>>>::default();
    for (at, &(number, exact)) in &restored {
        if !paired.contains(at) && !exact.equivalent(number) {
            let found = moved.entry(number.text()).or_insert(Some(exact));
            *found = found.filter(|found| found.equivalent(exact));
        }
    }
    let base = replace_numbers(base, |number| Some(restored.get(&address(number))?.1));
    let mine = replace_numbers(mine, |number| {
        let at = address(number);
        if paired.contains(&at) { in_mine.get(&at).copied() } else { *moved.get(number.text())? }
    });
    Ok(Some([base, mine]))
}

fn numbers(value: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    value.scalars().filter(|scalar| scalar.kind() == Kind::Number)
}

/// Whether `number` keeps its value when it is read as a double and written again.
fn fits_a_double(number: Json<'_>) -> bool {
    number.equivalent(Json::trusted(&format!("{:e}", number.double())))
}

/// Visits each number of `new` that has a number of `old` in its place, with that number first.
fn pair_numbers<'a>(
    old: Json<'a>,
    new: Json<'a>,
    digests: &Digests,
    visit: &mut impl FnMut(Json<'a>, Json<'a>),
) {
    match (old.kind(), new.kind()) {
        _ if old.text() == new.text() => {
            numbers(old).zip(numbers(new)).for_each(|(a, b)| visit(a, b))
        }
        (Kind::Number, Kind::Number) => visit(old, new),
        (Kind::Object, Kind::Object) => {
            let old = old.object();
            for member in new.object().iter() {
                old.get(member.key).inspect(|&old| pair_numbers(old, member.value, digests, visit));
            }
        }
        (Kind::Array, Kind::Array) => {
            let (old, new) = (old.parts(), new.parts());
            let pairs = Pairs::find_with(&old, &new, |a, b| a.equivalent(b), digests);
            pairs.iter().for_each(|(o, n)| pair_numbers(old.at(o), new.at(n), digests, visit));
        }
        _ => {}
    }
}

fn replace_numbers<'a>(
    value: Json<'a>,
    replacement: impl Fn(Json<'a>) -> Option<Json<'a>>,
) -> String {
    let (text, mut out, mut from) = (value.text(), String::new(), 0);
    for number in numbers(value) {
        if let Some((new, at)) = replacement(number).zip(number.offset_in(text)) {
            out.extend([&text[from..at], new.text()]);
            from = at + number.text().len();
        }
    }
    out + &text[from..]
}
