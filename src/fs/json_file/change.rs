//! Merging a change into the file.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::location::{Location, Target};
use super::text::{State, Text};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{self, FileLock};
use crate::json::merge::{self, OnConflict};
use crate::json::{self, Json};
use crate::report::Conflict;

/// How often to merge again when the file is saved without the lock during a write.
const MAX_ROUNDS: usize = 5;

/// The document as `T` saw it, and as it should become.
pub(super) struct Change<'a> {
    /// The state of the file that `base` was read from, if it was read from one.
    pub(super) read_at: Option<State>,
    pub(super) base: &'a str,
    pub(super) mine: &'a str,
    pub(super) on_conflict: OnConflict,
}

impl Change<'_> {
    /// Merges this into the file, and gives what was overridden.
    pub(super) fn save<T: Serialize + DeserializeOwned + Default>(
        &self,
        location: &Location,
        target: &Target,
        _lock: &FileLock,
    ) -> Result<Vec<Conflict>> {
        if Json::trusted(self.base).same(Json::trusted(self.mine)) {
            return Ok(Vec::new());
        }
        for _ in 0..MAX_ROUNDS {
            let bytes = target.bytes()?;
            let (state, old) = (State::of(bytes.as_deref()), Text::decode(bytes, location)?);
            let (merged, overridden) = self.merge::<T>(old.as_ref(), state, location)?;
            let Some(merged) = merged else { return Ok(overridden) };
            let new = Text::laid_out(&merged, old.as_ref(), location)?;
            if old.is_some_and(|old| old.json == new.json) {
                return Ok(overridden);
            }
            let staged = atomic::stage(&target.dir, &target.name, |file| new.write(file))?;
            drop((merged, new));

            // All this took a while, and an editor does not wait for the lock.
            let is_unchanged = target.bytes().map(|bytes| State::of(bytes.as_deref()) == state);
            if matches!(is_unchanged, Ok(true)) {
                return staged.commit(&target.dir).map(|()| overridden);
            }
            staged.discard();
            is_unchanged?;
        }
        let message = format!("a program that does not take the lock keeps saving {location}");
        Err(Error::new(Code::Conflict, message))
    }

    /// The compact text of the merged document, if there is one, and what it overrides.
    fn merge<T: Serialize + DeserializeOwned + Default>(
        &self,
        old: Option<&Text>,
        state: State,
        location: &Location,
    ) -> Result<(Option<String>, Vec<Conflict>)> {
        let Self { read_at, base, mine, on_conflict } = *self;
        if read_at == Some(state) {
            let stored = old.map_or(base, |old| &old.json);
            return Ok((Some(merge::patch::<T>(stored, base, mine, FILE_BYTES)?), Vec::new()));
        }
        let default;
        let stored = match old {
            Some(old) => &old.json,
            None => {
                default = json::encode(&T::default(), FILE_BYTES)?;
                &default
            }
        };
        let outcome =
            merge::three_way::<T>(Some(base), Some(mine), Some(stored), on_conflict, FILE_BYTES)
                // If the file is at fault, say so by its name.
                .map_err(|error| Text::value::<T>(old, location).err().unwrap_or(error))?;
        if on_conflict == OnConflict::Fail && !outcome.conflicts.is_empty() {
            return Err(merge::conflict_error(outcome.conflicts));
        }
        Ok((outcome.text, outcome.conflicts))
    }
}
