//! Reads JSON text as a type, with errors that say where the text is wrong and why.

use std::fmt::Display;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{Code, Error, Quoted, Result};

/// What messages call the thing that is being written.
pub(crate) const VALUE: &str = "the value";

const CONFLICT_MARKER: &str = "it has the conflict markers of an unfinished git merge";
const SEVERAL_VALUES: &str = "it has more than one value, as a JSON Lines file does";

/// Reads stored text. A failure is `corrupt`, and names `what` and the line and column.
pub(crate) fn decode<T: DeserializeOwned>(text: &str, what: impl Display) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| corrupt(what, text, cause))
}

/// Like [`decode`], but sound JSON that is not a `T` is `type_mismatch`, and the error names the field.
pub(crate) fn decode_as<T: DeserializeOwned>(text: &str, what: impl Display) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        if serde_json::from_str::<IgnoredAny>(text).is_err() {
            return corrupt(what, text, cause);
        }
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path =
            tracked.err().map(|error| error.path().clone()).filter(|path| path.iter().len() > 0);
        let field = path.map(|path| format!(" in the field {}", Quoted(&path.to_string())));
        let (field, reason) = (field.unwrap_or_default(), reason(&cause));
        Error::new(Code::TypeMismatch, format!("{what} does not fit its type{field}: {reason}"))
    })
}

/// Reads text that is about to be stored. A failure is `invalid_input`.
pub(super) fn read_back<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        let reason = reason(&cause);
        Error::new(Code::InvalidInput, format!("{VALUE} would not read back as its type: {reason}"))
    })
}

pub(super) fn corrupt(what: impl Display, text: &str, cause: serde_json::Error) -> Error {
    let (line, column) = (cause.line(), cause.column());
    let mistake = common_mistake(text, &cause);
    let reason = mistake.map_or_else(|| reason(&cause), str::to_owned);
    let place = if line == 0 { String::new() } else { format!(" at line {line} column {column}") };
    let error = Error::new(Code::Corrupt, format!("{what} cannot be read{place}: {reason}"));
    match mistake {
        Some(CONFLICT_MARKER) => error.with_next_step("Resolve the merge conflict in the file."),
        Some(SEVERAL_VALUES) => {
            error.with_next_step("Read it as JSON Lines, or put its values in one array.")
        }
        Some(_) => error.with_next_step("Correct it at that place."),
        None => error,
    }
}

/// Names what people often type into JSON, for which serde says only what it expected.
fn common_mistake(text: &str, cause: &serde_json::Error) -> Option<&'static str> {
    let line = text.split('\n').nth(cause.line().checked_sub(1)?).filter(|_| cause.is_syntax())?;
    let at = cause.column().checked_sub(1)?;
    let rest = line.get(at..)?;
    let before = &text[..line.as_ptr().addr() - text.as_ptr().addr() + at];
    if rest.starts_with(['}', ']']) && before.trim_end().ends_with(',') {
        return Some("trailing comma");
    }
    if rest.starts_with(['{', '[']) && reason(cause) == "trailing characters" {
        return Some(SEVERAL_VALUES);
    }
    let mistakes: [(&[&str], _); 5] = [
        (&["<<<<<<<", "|||||||", "=======", ">>>>>>>"], CONFLICT_MARKER),
        (&["//", "/*", "#"], "JSON has no comments"),
        (&["NaN", "Infinity"], "JSON has no NaN or Infinity"),
        (&["```"], "a Markdown code fence is not JSON"),
        (&["'", "“", "”"], "JSON's strings take straight double quotes"),
    ];
    let found =
        mistakes.iter().find(|(starts, _)| starts.iter().any(|start| rest.starts_with(start)));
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
