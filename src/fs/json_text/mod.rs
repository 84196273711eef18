//! The text of a user's JSON file: reading it as JSON, and writing new JSON in its manner.

mod layout;
mod lines;

use std::fmt::Display;

use encoding_rs::Encoding;
use serde::de::DeserializeOwned;

use super::atomic;
use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::json::{self, Json};

/// How a file holds its JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// One value.
    Json,
    /// A value on each line, which together stand for an array.
    JsonLines,
}

/// The content of a file.
pub(super) struct JsonText {
    /// All but the byte-order mark.
    text: String,
    has_bom: bool,
    /// The array that the lines of a JSON Lines file stand for.
    array: Option<String>,
}

impl JsonText {
    /// What a file that does not exist is laid out like.
    pub(super) fn of_new_file(syntax: Syntax) -> Self {
        let (text, array) = match syntax {
            Syntax::Json => ("null\n", None),
            Syntax::JsonLines => ("", Some("[]".into())),
        };
        Self { text: text.into(), has_bom: false, array }
    }

    /// A failure is `corrupt`, and names `what`.
    pub(super) fn decode(bytes: &[u8], syntax: Syntax, what: impl Display) -> Result<Self> {
        let (text, array) = match syntax {
            Syntax::Json => (atomic::decode(bytes, what)?, None),
            Syntax::JsonLines => {
                let text = atomic::decode_even_empty(bytes, &what)?;
                let array = lines::to_array(&text, what)?;
                (text, Some(array))
            }
        };
        Ok(Self { text: text.into_owned(), has_bom: Encoding::for_bom(bytes).is_some(), array })
    }

    /// The file as one JSON text, whose syntax may be unchecked. Its lines are numbered as the file's.
    pub(super) fn json(&self) -> &str {
        self.array.as_ref().unwrap_or(&self.text)
    }

    /// A failure is `corrupt`, and names `what`.
    pub(super) fn value<T: DeserializeOwned>(&self, what: impl Display) -> Result<T> {
        json::decode(self.json(), &what).map_err(|error| match self.array {
            Some(_) => lines::first_misfit::<T>(&self.text, what).unwrap_or(error),
            None => error,
        })
    }

    /// The content of a file that holds the compact `new`, and is as much like this one as can be.
    pub(super) fn rewritten(&self, new: Json<'_>, what: impl Display) -> Result<String> {
        let old = Json::parse(self.json(), what)?;
        let mut text = match self.array {
            None => layout::arrange(&self.text, old, new)?,
            Some(_) => lines::arrange(&self.text, old, new)?,
        };
        text.insert_str(0, self.bom());
        FILE_BYTES.check(json::VALUE, text.len()).map(|()| text)
    }

    /// Whether `content` is this file's, apart from its encoding.
    pub(super) fn is(&self, content: &str) -> bool {
        content.strip_prefix(self.bom()) == Some(&self.text)
    }

    fn bom(&self) -> &'static str {
        if self.has_bom { "\u{feff}" } else { "" }
    }
}
