//! Text and tables for a terminal. The `workspace` example includes this module too.

mod leases;
mod table;

use std::time::Duration;

use leasehold::report::Readable;

pub use self::leases::write_leases;
pub use self::table::Table;

/// Whether a character could move the cursor, start a line, reorder one or hide in it.
///
/// The joiners are not among these, since emoji and several scripts need them.
pub fn is_unprintable(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fff9}'..='\u{fffb}')
}

/// The text with an escape, such as `\n` or `\u{1b}`, for each [unprintable](is_unprintable) character.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        match is_unprintable(char) {
            true => shown.extend(char.escape_default()),
            false => shown.push(char),
        }
    }
    shown
}

/// Such as "9 min 1 s".
pub fn span(millis: u64) -> String {
    Readable(Duration::from_millis(millis)).to_string()
}
