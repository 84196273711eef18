//! Text that is usually short, and then needs no allocation.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

/// A string that holds up to 60 bytes in place, and shares a longer one between its clones.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub(crate) enum ShortText {
    Inline(ArrayString<60>),
    Shared(Arc<str>),
}

impl ShortText {
    /// Does what assigning would, without first building the text elsewhere and then copying it.
    #[inline]
    pub(crate) fn set(&mut self, text: &str) {
        match self {
            Self::Inline(inline) if text.len() <= inline.capacity() => {
                inline.clear();
                inline.push_str(text);
            }
            _ => *self = text.into(),
        }
    }
}

impl Default for ShortText {
    #[inline]
    fn default() -> Self {
        Self::Inline(ArrayString::new())
    }
}

impl From<&str> for ShortText {
    #[inline]
    fn from(text: &str) -> Self {
        ArrayString::from(text).map_or_else(|_| Self::Shared(text.into()), Self::Inline)
    }
}

impl From<String> for ShortText {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for ShortText {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Inline(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl Serialize for ShortText {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl fmt::Debug for ShortText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
