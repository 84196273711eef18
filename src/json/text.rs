//! Whitespace and depth of valid JSON text, found without recursion.

use std::borrow::Cow;

use crate::bounds::JSON_DEPTH;
use crate::error::Result;

/// The bytes of valid JSON that lie outside its strings, with their offsets.
pub(crate) fn outside_strings(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut bytes = text.bytes().enumerate();
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => loop {
                    match bytes.next()?.1 {
                        b'"' => break,
                        b'\\' => drop(bytes.next()),
                        _ => {}
                    }
                },
                other => return Some(other),
            }
        }
    })
}

/// Removes the whitespace from valid JSON, and refuses it if it nests too deeply.
///
/// `depth` is the number of levels that will surround it.
pub(crate) fn compact(text: &str, mut depth: usize) -> Result<Cow<'_, str>> {
    let (mut kept, mut from) = (String::new(), 0);
    for (at, byte) in outside_strings(text) {
        match byte {
            b'[' | b'{' => {
                depth += 1;
                JSON_DEPTH.check(super::VALUE, depth)?;
            }
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                kept.push_str(&text[from..at]);
                from = at + 1;
            }
            _ => {}
        }
    }
    if kept.is_empty() {
        return Ok(Cow::Borrowed(&text[from..]));
    }
    kept.push_str(&text[from..]);
    kept.shrink_to_fit();
    Ok(Cow::Owned(kept))
}
