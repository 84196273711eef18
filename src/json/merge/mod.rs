//! The rules by which two changes to one JSON value become one. Pure: no I/O, no time, no locks.
//!
//! A merge has two halves. `rules` compares three views, each of them JSON as the caller's type
//! writes it. `patch` then carries the result over to the stored text, which may hold more.

mod align;
mod on_conflict;
mod output;
mod overlay;
mod patch;
mod rules;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;
mod thin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[cfg(feature = "files")]
pub(crate) use self::align::Pairs;
pub use self::on_conflict::OnConflict;
pub(crate) use self::patch::patch;
use self::rules::{Merged, Spots};
use self::thin::thin;
use crate::bounds::Bound;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::{self, VALUE, View, for_views};
use crate::report::Conflict;

const STORED: &str = "the stored value";

/// What a three-way merge gives.
#[derive(Debug)]
pub(crate) struct Outcome {
    /// The text to store, or `None` to delete. Meaningless if the merge is to fail.
    pub(crate) text: Option<String>,
    /// Why the merge is to fail or, with a preferred side, what was overridden.
    pub(crate) conflicts: Vec<Conflict>,
}

/// Merges the change from `base` to `mine` into `stored`. `None` is a value that is absent.
///
/// `base` and `mine` are encoded `T`s. The text that comes out is checked as by [`json::encode`].
pub(crate) fn three_way<T: Serialize + DeserializeOwned>(
    base: Option<&str>,
    mine: Option<&str>,
    stored: Option<&str>,
    on_conflict: OnConflict,
    bound: Bound,
) -> Result<Outcome> {
    let view = |value: Result<T>| View::of(&value?, for_views(bound));
    let current = stored.map(|text| view(json::decode(text, STORED))).transpose()?;
    let store = |merged: Option<&str>, seen: Option<&View>| match (merged, stored.zip(seen)) {
        (None, _) => Ok(None),
        (Some(new), Some((stored, seen))) => patch::<T>(stored, &seen.text, new, bound).map(Some),
        (Some(new), None) => {
            json::read_back::<T>(new)?;
            let text = json::compact(new, 0)?.into_owned();
            bound.check(VALUE, text.len()).map(|()| Some(text))
        }
    };
    if base == current.as_ref().map(|view| view.text.as_str()) {
        return Ok(Outcome { text: store(mine, current.as_ref())?, conflicts: Vec::new() });
    }

    let fails = |merged: &Merged| on_conflict == OnConflict::Fail && !merged.conflicts.is_empty();
    // One side's tag beside the other side's fields is no variant of an enum: it loses a field as
    // it is read, or cannot be read. This mends the first, and tells of the second.
    let attempt = |mut whole: Spots| -> Result<(Merged, bool)> {
        loop {
            let merged = {
                let [base, mine] = [base, mine].map(|it| it.map(|it| view(json::read_back(it))));
                let (base, mine) = (base.transpose()?, mine.transpose()?);
                rules::merge([base.as_ref(), mine.as_ref(), current.as_ref()], on_conflict, &whole)
            };
            let mixture = merged.mixture().filter(|_| !fails(&merged));
            match mixture.map(|text| view(json::read_back(text)).map(|read| merged.lossy(&read))) {
                Some(Ok(lossy)) if !lossy.is_subset(&whole) => whole.extend(lossy),
                Some(Err(_)) => return Ok((merged, false)),
                _ => return Ok((merged, true)),
            }
        }
    };
    let (mut merged, reads) = attempt(Spots::new())?;
    if !reads {
        // The preferred side takes whole as little around its conflicts as it can.
        let mut whole = merged.contested;
        thin(&mut whole, |whole| Ok(attempt(whole.clone())?.1))?;
        (merged, _) = attempt(whole)?;
    }
    let text = if fails(&merged) { None } else { store(merged.text.as_deref(), current.as_ref())? };
    Ok(Outcome { text, conflicts: merged.conflicts })
}

/// A conflict over a whole value.
pub(crate) fn whole_conflict(
    base: Option<&str>,
    mine: Option<&str>,
    stored: Option<&str>,
) -> Conflict {
    conflict_at(String::new(), [base, mine, stored])
}

fn conflict_at(pointer: String, sides: [Option<&str>; 3]) -> Conflict {
    // What a `Value` cannot hold, such as 1e400, is shown as its text.
    let show = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let [base, mine, current] = sides.map(|side| side.map(show));
    Conflict { id: None, pointer, base, mine, current }
}

/// The error for a merge that failed on `conflicts`.
pub(crate) fn conflict_error(conflicts: Vec<Conflict>) -> Error {
    const NAMED: usize = 3;
    let name = |conflict: &Conflict| match (conflict.pointer.as_str(), &conflict.id) {
        ("", None) => "the whole value".to_owned(),
        ("", Some(id)) => format!("record {}", Quoted(id)),
        (pointer, None) => Quoted(pointer).to_string(),
        (pointer, Some(id)) => format!("{} of record {}", Quoted(pointer), Quoted(id)),
    };
    let mut places = conflicts.iter().take(NAMED).map(name).collect::<Vec<_>>().join(", ");
    if conflicts.len() > NAMED {
        places += &format!(" and {} more", conflicts.len() - NAMED);
    }
    event!(DEBUG, conflicts = conflicts.len(), %places, "merge conflict");
    Error::new(Code::Conflict, format!("somebody else has also changed {places}"))
        .with(|report| report.conflicts = conflicts)
}
