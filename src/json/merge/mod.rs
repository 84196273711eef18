//! Applies changes to stored JSON without losing anything else in it. There is no I/O, time or lock here.
//!
//! The stored text may hold more than the caller's type knows: other fields, more digits, another
//! order of keys. So changes are worked out between *views*, which are texts as that type writes them,
//! and only the difference is applied to the stored text.
//!
//! | Step | Module | From | To |
//! |---|---|---|---|
//! | Undo a client's rounding | `numbers` | A base and an edit that a client handed back | The same, with the stored numbers |
//! | Merge | `rules` | The views base, mine and current | The merged view, and the conflicts |
//! | Apply | `patch` | The stored text, its view, and the merged view | The text to store |
//!
//! An `update` needs only the last step. `align` tells these steps which item of one array is which
//! item of another, and `output` helps them to write their results.

mod align;
mod numbers;
mod output;
mod patch;
mod rules;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

use foldhash::HashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "files")]
pub(crate) use self::align::Pairs;
pub(crate) use self::numbers::restore_numbers;
use self::output::minimize;
use self::patch::STORED;
pub(crate) use self::patch::patch;
pub use self::rules::OnConflict;
use self::rules::{Containers, MergedValue, conflict_at};
use super::decode::{VALUE, decode, read_back};
use super::encode::{TypeView, for_views};
use super::id_fields::IdFields;
use super::tree::compact;
use crate::bounds::Bound;
use crate::error::{Code, Error, Quoted, Result};
use crate::report::Conflict;

/// How large a result may be, and what identifies the items of its arrays.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) bound: Bound,
    pub(crate) ids: IdFields,
}

impl From<Bound> for Settings {
    fn from(bound: Bound) -> Self {
        Self { bound, ids: IdFields::default() }
    }
}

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
/// `base` and `mine` are encoded `T`s. The text that comes out is checked as by `encode`.
pub(crate) fn three_way<T: Serialize + DeserializeOwned>(
    base: Option<&str>,
    mine: Option<&str>,
    stored: Option<&str>,
    on_conflict: OnConflict,
    settings: impl Into<Settings>,
) -> Result<Outcome> {
    let settings @ &Settings { bound, ref ids } = &settings.into();
    let view = |value: Result<T>| TypeView::of(&value?, for_views(bound));
    let current = stored.map(|text| view(decode(text, STORED))).transpose()?;
    let store = |merged: Option<&str>, seen: Option<&TypeView>| match (merged, stored.zip(seen)) {
        (None, _) => Ok(None),
        (Some(new), Some((stored, seen))) => {
            patch::<T>(stored, &seen.text, new, settings.clone()).map(Some)
        }
        (Some(new), None) => {
            read_back::<T>(new)?;
            let text = compact(new, 0)?.into_owned();
            bound.check(VALUE, text.len()).map(|()| Some(text))
        }
    };
    if base == current.as_ref().map(|view| view.text.as_str()) {
        return Ok(Outcome { text: store(mine, current.as_ref())?, conflicts: Vec::new() });
    }

    let fails =
        |merged: &MergedValue| on_conflict == OnConflict::Fail && !merged.conflicts.is_empty();
    // One side's enum tag beside the other side's fields either loses a field as it is read, or
    // cannot be read. An attempt merges the objects that lose a field again as whole values, and tells
    // whether its result can be read.
    let attempt = |mut whole: Containers| -> Result<(MergedValue, bool)> {
        loop {
            let merged = {
                let [base, mine] = [base, mine].map(|it| it.map(|it| view(read_back(it))));
                let (base, mine) = (base.transpose()?, mine.transpose()?);
                rules::merge(
                    [base.as_ref(), mine.as_ref(), current.as_ref()],
                    on_conflict,
                    &whole,
                    ids,
                )
            };
            let mixture = merged.mixture().filter(|_| !fails(&merged));
            match mixture.map(|text| view(read_back(text)).map(|read| merged.lossy(&read, ids))) {
                Some(Ok(lossy)) if !lossy.is_subset(&whole) => whole.extend(lossy),
                Some(Err(_)) => return Ok((merged, false)),
                _ => return Ok((merged, true)),
            }
        }
    };
    let (mut merged, reads) = attempt(Containers::new())?;
    if !reads {
        // Take the containers around the conflicts whole from the preferred side, as few as will do.
        let mut whole = merged.contested;
        minimize(&mut whole, |whole| Ok(attempt(whole.clone())?.1))?;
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

/// The error for a merge that failed on `conflicts`.
pub(crate) fn conflict_error(conflicts: Vec<Conflict>) -> Error {
    conflict_error_by(conflicts, &IdFields::default())
}

/// [`conflict_error`] for a merge that took its ids from these fields.
pub(crate) fn conflict_error_by(conflicts: Vec<Conflict>, ids: &IdFields) -> Error {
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
    let mut message = format!("somebody else has also changed {places}");
    if let Some(id) = conflicts.iter().take(NAMED).find_map(|it| repeated_id(it, ids)) {
        message += &format!("; more than one item has the id {id}, so they cannot be told apart");
    }
    Error::new(Code::Conflict, message).with(|report| report.conflicts = conflicts)
}

/// An id that is repeated in the array that `conflict` is over, as a message shows it.
fn repeated_id(conflict: &Conflict, fields: &IdFields) -> Option<String> {
    let sides = [&conflict.base, &conflict.mine, &conflict.current];
    sides.into_iter().filter_map(|side| side.as_ref()?.as_array()).find_map(|items| {
        let mut met = HashSet::default();
        let mut ids = items.iter().filter_map(|item| {
            fields.names().map(|name| &item[name]).find(|id| id.is_string() || id.is_number())
        });
        let id = ids.find(|&id| !met.insert(id))?;
        Some(id.as_str().map_or_else(|| id.to_string(), |id| Quoted(id).to_string()))
    })
}
