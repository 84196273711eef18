//! Works out, on the caller, what an update or a merge should write.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::idempotency::WriteOutcome;
use super::raw::RawCollection;
use super::record::Record;
use super::rules::{Action, Edit, Expiry, Plan, check_version, not_found, version_of};
use super::view::{Address, RecordRow};
use super::write::WriteOptions;
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::json;
use crate::json::merge::{self, OnConflict, Outcome};
use crate::report::{Conflict, Version};
use crate::rt::TimeLimit;

/// The version that a record was read at, and its encoding then. `None` if it was absent.
pub(super) type Base = Option<(Version, String)>;

/// One record as a caller read it and as the caller wants it, each encoded from a `T`.
#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) address: Address,
    pub(super) base: Base,
    pub(super) mine: Option<String>,
}

/// Applies `change` to the record in `row`, or else to `initial`. Gives the edit, and the record's JSON
/// afterwards.
pub(super) fn update<T: Serialize + DeserializeOwned>(
    raw: &RawCollection,
    address: Address,
    row: Option<RecordRow>,
    initial: Option<&str>,
    change: impl FnOnce(&mut T) -> Result<()>,
) -> Result<(Edit, String)> {
    let row = row.map(|row| raw.upgraded(&address.id, row)).transpose()?;
    let row = row.as_ref();
    let stored = value_of(row).or(initial).ok_or_else(|| not_found(&address))?;
    let mut value = Record::<T>::decode(&*address.id, version_of(row), stored)?.value;
    let seen = json::serialize(&value, json::for_views(RECORD_BYTES))?;
    change(&mut value)?;
    let edited = json::serialize(&value, json::for_edit_of(&seen, RECORD_BYTES))?;
    let text = merge::patch::<T>(stored, &seen, &edited, RECORD_BYTES)?;
    Ok((edit(raw, address, row, Some(&text)), text))
}

/// Merges each proposal into its row. The outcome has the value if `returns_value`.
pub(super) fn merge<T: Serialize + DeserializeOwned>(
    raw: &RawCollection,
    proposals: &[Proposal],
    rows: Vec<Option<RecordRow>>,
    options: &WriteOptions,
    returns_value: bool,
    limit: &TimeLimit,
) -> Result<Plan> {
    let (mut plan, on_conflict) = (Plan::default(), options.on_conflict);
    for pair in limit.bound("the merge", proposals.iter().zip(rows)) {
        let (proposal, row) = pair?;
        let id = &*proposal.address.id;
        let row = row.map(|row| raw.upgraded(id, row)).transpose()?;
        let row = row.as_ref();
        // A base that is returned to a client is one that its host may have respelled.
        let restored =
            returns_value.then(|| proposal.with_stored_numbers(row)).transpose()?.flatten();
        let merged = restored.as_ref().unwrap_or(proposal).merge::<T>(row, on_conflict);
        let Outcome { text, conflicts } = merged.map_err(|error| {
            // If the stored record is the cause, reading it gives the error that names it.
            let stored = value_of(row).map(|text| Record::<T>::decode(id, Version::ZERO, text));
            stored.and_then(Result::err).unwrap_or(error)
        })?;
        let named = |conflict| Conflict { id: Some(id.to_owned()), ..conflict };
        plan.outcome.overridden.extend(conflicts.into_iter().map(named));
        let edit = edit(raw, proposal.address.clone(), row, text.as_deref());
        plan.edits.push(with_expiry(edit, text.as_deref(), options.expiry));
        plan.outcome.value = text.filter(|_| returns_value);
        plan.outcome.schema = raw.schema_number();
    }
    if on_conflict == OnConflict::Fail && !plan.outcome.overridden.is_empty() {
        return Err(merge::conflict_error(plan.outcome.overridden));
    }
    match proposals {
        [deleted] if returns_value && plan.outcome.value.is_none() => {
            Err(not_found(&deleted.address))
        }
        _ => Ok(plan),
    }
}

/// The plan of one edit that returns its record, whose JSON is then `text`.
pub(super) fn returning(edit: Edit, text: Option<String>, expiry: Option<Expiry>) -> Plan {
    let edit = with_expiry(edit, text.as_deref(), expiry);
    let outcome = WriteOutcome { value: text, schema: edit.schema, ..WriteOutcome::default() };
    Plan { outcome, ..Plan::of(vec![edit]) }
}

/// A new expiry is a change, also of a record whose `text` stays the same.
fn with_expiry(mut edit: Edit, text: Option<&str>, expiry: Option<Expiry>) -> Edit {
    if let Some((text, expiry)) = text.zip(expiry) {
        edit.expiry = expiry;
        if matches!(edit.action, Action::Keep) {
            edit.action = Action::Put(text.into());
        }
    }
    edit
}

/// The caller's condition on a row that is about to be planned from. The write checks that the
/// row has not changed since, so it need not check this again.
pub(super) fn check_row(
    address: &Address,
    row: Option<&RecordRow>,
    if_version: Option<Version>,
) -> Result<()> {
    check_version("the record", &address.id, if_version, version_of(row))
}

impl Proposal {
    /// This proposal with the numbers that a client's host respelled or rounded put back, if it has any.
    fn with_stored_numbers(&self, row: Option<&RecordRow>) -> Result<Option<Self>> {
        let (Some((read_at, base)), Some(mine), Some(stored)) =
            (&self.base, &self.mine, value_of(row))
        else {
            return Ok(None);
        };
        let restored = merge::restore_numbers(base, mine, stored, *read_at == version_of(row))?;
        Ok(restored.map(|[base, mine]| Self {
            address: self.address.clone(),
            base: Some((*read_at, base)),
            mine: Some(mine),
        }))
    }

    fn merge<T: Serialize + DeserializeOwned>(
        &self,
        row: Option<&RecordRow>,
        on_conflict: OnConflict,
    ) -> Result<Outcome> {
        let (mine, stored) = (self.mine.as_deref(), value_of(row));
        let base = self.base.as_ref().map(|(_, text)| text.as_str());

        // A record that was deleted and created again is another record, whatever its id. And a
        // deletion meets every edit, also one of a field that `T` cannot see.
        let is_irreconcilable = self.base.as_ref().zip(row).is_some_and(|((read_at, _), row)| {
            *read_at < row.created || (mine.is_none() && *read_at != row.version)
        });
        if is_irreconcilable && stored.is_some() {
            let text = if on_conflict == OnConflict::PreferMine { mine } else { stored };
            let conflicts = vec![merge::whole_conflict(base, mine, stored)];
            return Ok(Outcome { text: text.map(String::from), conflicts });
        }
        merge::three_way::<T>(base, mine, stored, on_conflict, RECORD_BYTES)
    }
}

fn value_of(row: Option<&RecordRow>) -> Option<&str> {
    row?.value.as_deref()
}

/// The edit that turns `row`, which has been upgraded, into `text`, provided that it has not changed.
fn edit(
    raw: &RawCollection,
    address: Address,
    row: Option<&RecordRow>,
    text: Option<&str>,
) -> Edit {
    let is_stored_as_read =
        row.and_then(RecordRow::stamp).is_none_or(|it| it.schema == raw.schema_number());
    let action = match text {
        _ if text == value_of(row) && is_stored_as_read => Action::Keep,
        Some(text) => Action::Put(Arc::from(text)),
        None => Action::Delete,
    };
    Edit { based_on: Some(version_of(row)), expiry: Expiry::of(row), ..raw.edit(address, action) }
}
