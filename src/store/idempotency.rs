//! What is remembered of a write that had a retry key, and for how long.
//!
//! The write's [`WriteOutcome`] is stored as JSON in the write's own transaction, under a digest of
//! the key and the call. A repeat finds that record, and returns it instead of writing.
//!
//! An outcome includes the value of the record that was written, so a large record that is often
//! rewritten would be stored once for each write. Each collection therefore lists its large
//! outcomes, in one more idempotency record, and only the latest few keep their values. An older one
//! still stops a repeat from writing, but that repeat has to read the record for its value.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::{IdempotencyRecord, View};
use crate::error::{Code, Error, Result};
use crate::json;
use crate::report::{Conflict, Version};
use crate::rt::Time;
use crate::secret::Secret;

/// How long a retry key is remembered.
pub(crate) const RETENTION: Duration = Duration::from_secs(15 * 60);
/// An outcome whose value is longer than this is large.
const LARGE_BYTES: usize = 8 << 10;
/// How many large outcomes of one collection keep their values, and how much those may come to.
/// The latest always does.
pub(crate) const MOST_LARGE_OUTCOMES: usize = 256;
pub(crate) const MOST_LARGE_BYTES: usize = 4 << 20;

/// What a write gives its caller. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WriteOutcome {
    /// The version of each edit's record afterwards.
    pub(super) versions: Vec<Version>,
    /// The record's JSON, for a write that returns its record. For a draft's commit, the digest of
    /// its changes. For a transaction, its result.
    pub(super) value: Option<String>,
    pub(super) overridden: Vec<Conflict>,
    /// The schema number of a record's JSON in `value`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) schema: u32,
    /// The digest of the call's arguments, if it gave any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) arguments: Option<Secret>,
    #[serde(skip)]
    pub(super) is_repeat: bool,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// What tells a repeat of a call from any other call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Retry {
    /// The digest of the call, its owner and its retry key.
    pub(super) key: Secret,
    pub(super) arguments: Option<Secret>,
}

/// An entry in a collection's list of large outcomes. Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct LargeOutcome {
    key: Secret,
    expires_at: Time,
    bytes: usize,
    /// What takes the outcome's place when it leaves the list.
    stripped: WriteOutcome,
}

impl WriteOutcome {
    pub(crate) fn decode(json: &str) -> Result<Self> {
        json::decode(json, "the outcome of an earlier attempt")
    }

    /// This as the outcome of a later call with the same key, unless that had other arguments.
    pub(super) fn repeated_with(self, arguments: Option<Secret>) -> Result<Self> {
        if self.arguments.zip(arguments).is_some_and(|(first, now)| first != now) {
            let message = "the retry key has been used for a call with other arguments";
            return Err(Error::new(Code::InvalidInput, message)
                .with_next_step("Nothing was changed. Give each new call a new retry key."));
        }
        Ok(Self { is_repeat: true, ..self })
    }

    pub(crate) fn is_large(&self) -> bool {
        self.value.as_ref().is_some_and(|value| value.len() > LARGE_BYTES)
    }

    pub(crate) fn without_values(&self) -> Self {
        let place = |Conflict { id, pointer, .. }: &Conflict| Conflict {
            id: id.clone(),
            pointer: pointer.clone(),
            base: None,
            mine: None,
            current: None,
        };
        let overridden = self.overridden.iter().map(place).collect();
        Self { versions: self.versions.clone(), value: None, overridden, ..*self }
    }
}

/// The key of a collection's list of large outcomes.
pub(super) fn large_outcomes_key(collection: &str) -> Secret {
    Secret::digest(["large outcomes 1", collection])
}

/// The outcome of an earlier write with this key.
pub(super) fn recall(view: &mut dyn View, key: Option<Secret>) -> Result<Option<WriteOutcome>> {
    let Some(key) = key else { return Ok(None) };
    unexpired(view, key)?.as_deref().map(WriteOutcome::decode).transpose()
}

/// The records to store so that `outcome` can be recalled by `key`. For a large outcome, `list_key`
/// is its collection's [`large_outcomes_key`].
pub(super) fn remember(
    view: &mut dyn View,
    key: Secret,
    outcome: &WriteOutcome,
    list_key: Option<Secret>,
) -> Result<Vec<(Secret, IdempotencyRecord)>> {
    let now = view.now()?;
    let expires_at = now + RETENTION;
    let own = record(expires_at, outcome)?;
    let bytes = own.json.len();
    let mut records = vec![(key, own)];
    let Some(list_key) = list_key else { return Ok(records) };

    let stored = unexpired(view, list_key)?.map(|list| json::decode(&list, "a list of outcomes"));
    let mut list: VecDeque<LargeOutcome> = stored.transpose()?.unwrap_or_default();
    list.retain(|large| large.expires_at > now && large.key != key);
    let mut total = bytes + list.iter().map(|large| large.bytes).sum::<usize>();
    while (total > MOST_LARGE_BYTES || list.len() >= MOST_LARGE_OUTCOMES)
        && let Some(oldest) = list.pop_front()
    {
        total -= oldest.bytes;
        records.push((oldest.key, record(oldest.expires_at, &oldest.stripped)?));
    }
    list.push_back(LargeOutcome { key, expires_at, bytes, stripped: outcome.without_values() });
    records.push((list_key, record(expires_at, &list)?));
    Ok(records)
}

/// The JSON that is stored under `key`, unless it has expired.
pub(super) fn unexpired(view: &mut dyn View, key: Secret) -> Result<Option<String>> {
    match view.idempotency_record(key)? {
        Some(stored) if stored.expires_at > view.now()? => Ok(Some(stored.json)),
        _ => Ok(None),
    }
}

fn record(expires_at: Time, contents: &impl Serialize) -> Result<IdempotencyRecord> {
    let json = serde_json::to_string(contents).map_err(Error::other)?;
    Ok(IdempotencyRecord { expires_at, json })
}
