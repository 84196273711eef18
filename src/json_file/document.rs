//! The file's text: reading it, and merging a change into it.

use std::io::Write;

use encoding_rs::{Encoding, UTF_8};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::layout;
use super::location::{Location, Target};
use crate::atomic_file::{self, FileLock};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::json::{self, Json};
use crate::merge::{self, OnConflict};
use crate::report::Conflict;

/// How often to merge again when the file is saved without the lock during a write.
const MAX_ROUNDS: usize = 5;

/// Tells one state of the file's bytes from another. `None` is a missing file.
pub(super) type State = Option<[u8; 32]>;

/// The content of a file that exists.
pub(super) struct Text {
    json: String,
    /// Whether a byte-order mark came before it.
    marked: bool,
    hash: [u8; 32],
}

/// A change to save: the document as `T` saw it in some state, and as it should become.
pub(super) struct Change<'a> {
    pub(super) state: State,
    pub(super) base: &'a str,
    pub(super) mine: &'a str,
    pub(super) on_conflict: OnConflict,
}

impl Text {
    pub(super) fn decode(bytes: Option<Vec<u8>>, location: &Location) -> Result<Option<Self>> {
        let Some(bytes) = bytes else { return Ok(None) };
        let (json, encoding, malformed) = UTF_8.decode(&bytes);
        if malformed {
            let before = json.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
            let line = before.split('\n').count();
            let column = before.rsplit('\n').next().unwrap_or_default().len() + 1;
            let place = format!("at line {line} column {column}");
            let message =
                format!("{location} cannot be read {place}: it is not {}", encoding.name());
            return Err(
                Error::new(Code::Corrupt, message).with_next_step("Save the file as UTF-8.")
            );
        }
        if json.trim().is_empty() {
            // Another program's interrupted write looks just like this.
            let message = format!("{location} cannot be read at line 1 column 1: it is empty");
            let advice = "Restore the file, or delete it to start from the default value.";
            return Err(Error::new(Code::Corrupt, message).with_next_step(advice));
        }
        let (marked, hash) = (Encoding::for_bom(&bytes).is_some(), Sha256::digest(&bytes).into());
        Ok(Some(Self { json: json.into_owned(), marked, hash }))
    }

    pub(super) fn state(text: Option<&Self>) -> State {
        text.map(|text| text.hash)
    }

    pub(super) fn value<T: DeserializeOwned + Default>(
        text: Option<&Self>,
        location: &Location,
    ) -> Result<T> {
        text.map_or_else(|| Ok(T::default()), |text| json::decode(&text.json, location))
    }

    /// `merged` in the layout of `old`.
    fn laid_out(merged: &str, old: Option<&Self>, location: &Location) -> Result<Self> {
        let (old, marked) = old.map_or((layout::NEW_FILE, false), |old| (&old.json, old.marked));
        let json = layout::arrange(old, Json::parse(old, location)?, Json::trusted(merged))?;
        let mut text = Self { json, marked, hash: [0; 32] };
        FILE_BYTES.check(json::VALUE, text.mark().len() + text.json.len())?;
        text.hash = Sha256::new_with_prefix(text.mark()).chain_update(&text.json).finalize().into();
        Ok(text)
    }

    fn mark(&self) -> &'static str {
        if self.marked { "\u{feff}" } else { "" }
    }
}

impl Change<'_> {
    /// Merges this into the file.
    ///
    /// `answer` gets the new content and what was overridden. It runs ahead of the rename, so that
    /// if it fails, nothing has changed.
    pub(super) fn save<T: Serialize + DeserializeOwned + Default, R>(
        &self,
        location: &Location,
        target: &Target,
        _lock: &FileLock,
        answer: impl Fn(Option<Text>, Vec<Conflict>) -> Result<R>,
    ) -> Result<R> {
        for _ in 0..MAX_ROUNDS {
            let old = Text::decode(target.bytes()?, location)?;
            let (merged, overridden) = self.merge::<T>(old.as_ref(), location)?;
            let Some(merged) = merged else { return answer(old, overridden) };
            let new = Text::laid_out(&merged, old.as_ref(), location)?;
            if old.as_ref().is_some_and(|old| old.json == new.json) {
                return answer(old, overridden);
            }
            let state = Text::state(old.as_ref());
            drop((old, merged));

            let staged = atomic_file::stage(&target.dir, &target.name, |file| {
                file.write_all(new.mark().as_bytes())?;
                file.write_all(new.json.as_bytes())
            })?;
            // All this took a while, and an editor does not wait for the lock.
            let ready = answer(Some(new), overridden).and_then(|answer| {
                let now = target.bytes()?.map(|bytes| Sha256::digest(bytes).into());
                Ok((now == state).then_some(answer))
            });
            if let Ok(Some(answer)) = ready {
                return staged.commit().map(|()| answer);
            }
            staged.discard();
            ready?;
        }
        let message = format!("a program that does not take the lock keeps saving {location}");
        Err(Error::new(Code::Conflict, message))
    }

    /// The compact text of the merged document, or `None` if there is nothing to merge.
    fn merge<T: Serialize + DeserializeOwned + Default>(
        &self,
        old: Option<&Text>,
        location: &Location,
    ) -> Result<(Option<String>, Vec<Conflict>)> {
        let Self { state, base, mine, on_conflict } = *self;
        if Json::trusted(base).same(Json::trusted(mine)) {
            return Ok((None, Vec::new()));
        }
        if state == Text::state(old) {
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
