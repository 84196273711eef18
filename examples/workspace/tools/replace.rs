//! What `edit_file` does to a text.
//!
//! Models type LF whatever the file has. So line endings do not count in finding `old`, and `new`
//! takes those of the place where it goes. Every byte outside `old` stays as it is.

use std::ops::Range;

use leasehold::{Code, Error, Result};

pub fn replace_once(text: &str, old: &str, new: &str) -> Result<String> {
    // A caller that spells out the file's own carriage returns means each byte, and may be changing them.
    let (place, new) = if old.contains('\r') && text.contains(old) {
        (find_once(text, old)?, new.to_owned())
    } else {
        let Range { start, end } = find_once(&to_lf(text), &to_lf(old))?;
        let place = offset_in(text, start)..offset_in(text, end);
        let new = if is_on_crlf_line(text, place.start) {
            to_lf(new).replace('\n', "\r\n")
        } else if old.contains('\r') {
            to_lf(new)
        } else {
            new.to_owned()
        };
        (place, new)
    };
    Ok([&text[..place.start], &new, &text[place.end..]].concat())
}

fn find_once(text: &str, old: &str) -> Result<Range<usize>> {
    let Some(first_char) = old.chars().next() else {
        return Err(Error::new(Code::InvalidInput, "`old` is empty")
            .with_next_step("Give the text to replace, or use write_file for the whole file."));
    };
    let start = text.find(old).ok_or_else(|| missing(text, old))?;
    // The second may overlap the first, as "aa" does in "aaa".
    let next = start + first_char.len_utf8();
    if let Some(gap) = text[next..].find(old) {
        let [one, other] = [start, next + gap].map(|at| text[..at].matches('\n').count() + 1);
        let message = format!("`old` occurs more than once: on line {one}, then on line {other}");
        return Err(Error::new(Code::InvalidInput, message)
            .with_next_step("Add the text around it to `old` and `new`, until it occurs once."));
    }
    Ok(start..start + old.len())
}

/// White space can carry meaning, so a near miss is named and never taken for a match.
fn missing(text: &str, old: &str) -> Error {
    let [text, old] = [text, old].map(|text| text.split_whitespace().collect::<String>());
    let message = if !old.is_empty() && text.contains(&old) {
        "`old` occurs only with other white space: look for trailing spaces, tabs or a lone CR"
    } else {
        "`old` does not occur in the file"
    };
    Error::new(Code::NotFound, message).with_next_step(
        "Read the file again, as another agent may have changed it, and copy `old` from it exactly.",
    )
}

fn to_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// Where an offset into `to_lf(text)` lies in `text`. It is never between a CR and its LF.
fn offset_in(text: &str, offset: usize) -> usize {
    let endings = text.match_indices("\r\n").enumerate();
    offset + endings.take_while(|(earlier, (at, _))| at - earlier < offset).count()
}

/// A last line without an ending goes by the line before it.
fn is_on_crlf_line(text: &str, at: usize) -> bool {
    let end = text[at..].find('\n').map(|ahead| at + ahead).or_else(|| text[..at].rfind('\n'));
    end.is_some_and(|end| text[..end].ends_with('\r'))
}
