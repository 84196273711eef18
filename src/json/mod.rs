//! JSON text: writing it within limits, reading it, and walking it without changing it.
//!
//! Nothing here goes through `serde_json::Value`, whose key order and numbers depend on features
//! that only the user's build may choose.

mod encoder;
mod index;
mod inspect;
pub(crate) mod merge;
mod text;
mod tree;

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::encoder::{Hint, View};
pub(crate) use self::index::{Object, Parts};
pub(crate) use self::text::compact;
#[cfg(feature = "files")]
pub(crate) use self::text::outside_strings;
pub(crate) use self::tree::{Json, Kind, Member};
use crate::bounds::Bound;
use crate::error::{Code, Error, Result};

/// What messages call the thing that is being written.
pub(crate) const VALUE: &str = "the value";

/// Writes `value` as compact text that is within the limits and reads back as a `T`.
///
/// The items of a `HashSet` are sorted, so that equal sets give equal text.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T, bound: Bound) -> Result<String> {
    let text = serialize(value, bound)?;
    read_back::<T>(&text)?;
    Ok(text)
}

/// [`encode`] without reading back, for a value that was just read or will be checked later.
pub(crate) fn serialize<T: Serialize>(value: &T, bound: Bound) -> Result<String> {
    encoder::write(value, bound)
}

/// The limit on a value as its type writes it, which defaults can make larger than what is stored.
pub(crate) fn for_views(mut bound: Bound) -> Bound {
    bound.slack = bound.max.saturating_mul(16).clamp(1 << 20, u32::MAX as usize) - bound.max;
    bound
}

/// The limit on a value that was written as `seen` and then edited. What the edit adds is stored whole.
pub(crate) fn for_edit_of(seen: &str, mut bound: Bound) -> Bound {
    bound.slack = seen.len();
    bound
}

/// Reads stored text. A failure is `corrupt`, and names `what` and the line and column.
pub(crate) fn decode<T: DeserializeOwned>(text: &str, what: impl Display) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| corrupt(what, text, cause))
}

/// Reads text that is about to be stored. A failure is `invalid_input`.
pub(crate) fn read_back<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        let reason = reason(&cause);
        Error::new(Code::InvalidInput, format!("{VALUE} would not read back as its type: {reason}"))
    })
}

fn corrupt(what: impl Display, text: &str, cause: serde_json::Error) -> Error {
    let (line, column) = (cause.line(), cause.column());
    let reason = slip(text, &cause).map_or_else(|| reason(&cause), str::to_owned);
    let place = if line == 0 { String::new() } else { format!(" at line {line} column {column}") };
    Error::new(Code::Corrupt, format!("{what} cannot be read{place}: {reason}"))
}

/// Names what people often type into JSON, for which serde says only what it expected.
fn slip(text: &str, cause: &serde_json::Error) -> Option<&'static str> {
    let line = text.split('\n').nth(cause.line().checked_sub(1)?).filter(|_| cause.is_syntax())?;
    let at = cause.column().checked_sub(1)?;
    let rest = line.get(at..)?;
    let before = &text[..line.as_ptr().addr() - text.as_ptr().addr() + at];
    if rest.starts_with(['}', ']']) && before.trim_end().ends_with(',') {
        return Some("trailing comma");
    }
    let slips: [(&[&str], _); 4] = [
        (&["//", "/*", "#"], "JSON has no comments"),
        (&["NaN", "Infinity"], "JSON has no NaN or Infinity"),
        (&["```"], "a Markdown code fence is not JSON"),
        (&["'", "“", "”"], "JSON's strings take straight double quotes"),
    ];
    let found = slips.iter().find(|(starts, _)| starts.iter().any(|start| rest.starts_with(start)));
    found.map(|&(_, reason)| reason)
}

/// serde's message without its position. It may repeat stored text, so it is escaped and cut.
fn reason(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    let position = format!(" at line {} column {}", cause.line(), cause.column());
    let mut reason = String::new();
    for (count, char) in message.strip_suffix(&position).unwrap_or(&message).chars().enumerate() {
        match char {
            _ if count == 300 => return reason + "…",
            _ if char.is_control() => reason.extend(char.escape_default()),
            _ => reason.push(char),
        }
    }
    reason
}
