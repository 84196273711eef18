//! The file's text, and what tells one state of it from another.

use std::fs::File;
use std::io::{self, Write};

use encoding_rs::Encoding;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::layout;
use super::location::Location;
use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::fs::atomic;
use crate::json::{self, Json};

/// Tells one content of the file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Missing,
    Hashed([u8; 32]),
}

impl State {
    pub(super) fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::Missing, |bytes| Self::Hashed(Sha256::digest(bytes).into()))
    }
}

/// The content of a file that exists.
pub(super) struct Text {
    pub(super) json: String,
    /// Whether a byte-order mark came before it.
    marked: bool,
}

impl Text {
    pub(super) fn decode(bytes: Option<Vec<u8>>, location: &Location) -> Result<Option<Self>> {
        let Some(bytes) = bytes else { return Ok(None) };
        let json = atomic::decode(&bytes, location)?;
        Ok(Some(Self { json: json.into_owned(), marked: Encoding::for_bom(&bytes).is_some() }))
    }

    pub(super) fn value<T: DeserializeOwned + Default>(
        text: Option<&Self>,
        location: &Location,
    ) -> Result<T> {
        text.map_or_else(|| Ok(T::default()), |text| json::decode(&text.json, location))
    }

    /// `merged` in the layout of `old`.
    pub(super) fn laid_out(merged: &str, old: Option<&Self>, location: &Location) -> Result<Self> {
        let (old, marked) = old.map_or((layout::NEW_FILE, false), |old| (&old.json, old.marked));
        let json = layout::arrange(old, Json::parse(old, location)?, Json::trusted(merged))?;
        let text = Self { json, marked };
        FILE_BYTES.check(json::VALUE, text.mark().len() + text.json.len()).map(|()| text)
    }

    pub(super) fn write(&self, file: &mut File) -> io::Result<()> {
        file.write_all(self.mark().as_bytes())?;
        file.write_all(self.json.as_bytes())
    }

    fn mark(&self) -> &'static str {
        if self.marked { "\u{feff}" } else { "" }
    }
}
