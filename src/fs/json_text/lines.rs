//! JSON Lines: a value on each line, read and written as the items of an array.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::layout;
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::json::merge::Pairs;
use crate::json::{self, Json, Kind, VALUE};

/// What may surround a line's value. Joining files with `cat` leaves byte-order marks inside.
const PADDING: [char; 5] = [' ', '\t', '\r', '\n', '\u{feff}'];

/// A line that has a value, with the blank lines above it.
struct Line<'a> {
    blank_lines: &'a str,
    before: &'a str,
    value: &'a str,
    /// With the line's ending, if it has one.
    after: &'a str,
}

/// The lines of `text` that have values, and the blank lines at its end.
fn split(text: &str) -> (Vec<Line<'_>>, &str) {
    let (mut lines, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find(|char| !PADDING.contains(&char)) {
        let (blank_lines, before) =
            rest[..start].split_at(rest[..start].rfind('\n').map_or(0, |at| at + 1));
        let end = rest[start..].find('\n').map_or(rest.len(), |at| start + at + 1);
        let value = rest[start..end].trim_end_matches(PADDING);
        lines.push(Line { blank_lines, before, value, after: &rest[start + value.len()..end] });
        rest = &rest[end..];
    }
    (lines, rest)
}

/// Checks each line of `text`, and gives an array that has each value on the same line.
pub(super) fn to_array(text: &str, what: impl Display) -> Result<String> {
    let mut array = String::with_capacity(text.len() + text.len() / 16 + 2);
    array.push('[');
    for (at, Line { blank_lines, before, value, .. }) in split(text).0.into_iter().enumerate() {
        array.push_str(if at == 0 { "" } else { ",\n" });
        array.extend(blank_lines.matches('\n').chain(before.matches([' ', '\t'])));
        if Json::parse(value, &what).is_err() {
            // The same again, with the line in its place, so that the error has its number.
            let placed =
                "\n".repeat(array.matches('\n').count()) + &" ".repeat(before.len()) + value;
            Json::parse(&placed, &what).map_err(|error| explain(error, value, text))?;
        }
        array.push_str(value);
    }
    Ok(array + "]")
}

/// The error for the first line of `text` whose value does not fit in the list `T`.
///
/// For a tagged enum, the error for the whole array would name the line after it.
pub(super) fn first_misfit<T: DeserializeOwned>(text: &str, what: impl Display) -> Option<Error> {
    let decode = |items: &str| json::decode::<T>(&format!("[{items}]"), &what);
    decode("").ok()?;
    let mut lines = text.lines().map(|line| line.replace('\u{feff}', "")).enumerate();
    let (above, line) = lines.find(|(_, line)| decode(line).is_err())?;
    decode(&("\n".repeat(above) + &line)).err()
}

/// Adds what is particular to JSON Lines to the error for a bad `line` of `text`.
fn explain(error: Error, line: &str, text: &str) -> Error {
    let (why, advice) = if Json::parse(text, "").is_ok() {
        (
            "; the file is one JSON value over several lines, and not JSON Lines",
            "Read it as plain JSON.",
        )
    } else if line.contains('\r') {
        ("; a CR alone does not end a line", "Save the file with LF or CRLF.")
    } else if line.starts_with(['<', '|', '=', '>']) {
        return error;
    } else {
        ("", "Correct or remove that line. Each line has to be one whole JSON value.")
    };
    error.with(|report| report.message += why).with_next_step(advice)
}

/// Writes the items of the compact `new` as lines like those of `file`, whose array is `old`.
///
/// A line whose item has not changed keeps its bytes, and the blank lines above it.
pub(super) fn arrange(file: &str, old: Json<'_>, new: Json<'_>) -> Result<String> {
    if new.kind() != Kind::Array {
        let message = "a JSON Lines file holds a list, and the value is not one";
        return Err(Error::new(Code::InvalidInput, message));
    }
    let ((lines, tail), old, new) = (split(file), old.parts(), new.parts());
    let pairs = Pairs::find(&old, &new, layout::is_spaced_out);
    let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let has_final_newline = lines.last().is_none_or(|line| line.after.ends_with('\n'));

    let mut out = String::with_capacity(file.len() + 1024);
    let mut neighbour = 0;
    for (at, item) in new.iter().enumerate() {
        let source = pairs.old(at);
        neighbour = source.unwrap_or(neighbour);
        let model = (neighbour < old.len()).then(|| old.at(neighbour));
        let value = layout::on_one_line(model, source.is_some(), item)?;
        let mut after = "";
        if let Some(line) = source.map(|source| &lines[source]) {
            out.extend([line.blank_lines, line.before]);
            after = line.after;
        }
        out.push_str(&value);
        match (after.ends_with('\n'), has_final_newline || at + 1 < new.len()) {
            (false, true) => out.extend([after.trim_end_matches('\r'), newline]),
            (true, false) => out.push_str(after.trim_end_matches(['\r', '\n'])),
            _ => out.push_str(after),
        }
        FILE_BYTES.check(VALUE, out.len())?;
    }
    Ok(out + tail)
}
