//! The several spellings that one name can have, and finding the one under which it is stored.
//!
//! | A name may differ in | Which the system | So the stored name is found |
//! |---|---|---|
//! | letter case | ignores on Windows and macOS | by [`restore_case`] |
//! | Unicode form | ignores only on macOS, though both forms look alike | by [`find`], on any system |
//! | being an 8.3 short name, as `LONGFI~1.TXT` | accepts on NTFS and FAT | by [`find`] |

use std::path::Path;
use std::{fs, io};

use cap_std::fs::{Dir, Metadata};
use unicode_normalization::UnicodeNormalization;

use super::atomic::{if_present, io_error};
use super::sys::{self, file_id};
use crate::error::{Code, Error, Quoted, Result};
use crate::rt::TimeLimit;

/// One form for all the texts that some file system takes for the same name.
pub(super) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Upper case joins "ß" with "ss" and "ς" with "σ". Only lower case leads there from "ẞ".
    let upper = text.nfd().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).nfc().collect()
}

/// Whether `path` ends in a slash, `.` or `..`. [`Path`]'s own methods hide the first two.
pub(super) fn names_a_folder(path: &Path) -> bool {
    let text = path.to_string_lossy();
    matches!(text.rsplit(std::path::is_separator).next(), Some("" | "." | ".."))
}

/// Refuses a name that the system would take for another file's, or for a device's.
pub(super) fn check_name(name: &str) -> Result<()> {
    let Some(flaw) = sys::name_flaw(name) else { return Ok(()) };
    Err(Error::new(Code::InvalidInput, format!("the name {} {flaw}", Quoted(name))))
}

/// The entry of `dir` that `name` means, with its stored name, if there is one.
///
/// This lists the folder only for a missing name that has another Unicode form, and for a name that
/// looks like a short one. `what` is the path that errors name.
pub(super) fn find(
    dir: &Dir,
    name: &str,
    what: &str,
    limit: &TimeLimit,
) -> Result<Option<(String, Metadata)>> {
    let inspect = |name: &str| if_present(dir.symlink_metadata(name));
    let to_error = io_error("look up", what);
    let stored = match inspect(name).map_err(&to_error)? {
        Some(found) if looks_short(name) => {
            let listed = names_in(dir, limit, &to_error, |_| true)?;
            let is_same = |other: &String| {
                inspect(other).ok().flatten().is_some_and(|it| file_id(&it) == file_id(&found))
            };
            let is_listed = listed.iter().any(|other| fold(other) == fold(name));
            let mut others = listed.into_iter().take_while(|_| !is_listed && !limit.has_passed());
            let long = others.find(is_same);
            limit.check("the disk")?;
            return Ok(Some((long.unwrap_or_else(|| name.to_owned()), found)));
        }
        Some(found) => return Ok(Some((name.to_owned(), found))),
        None if name.is_ascii() || name.nfc().eq(name.nfd()) => return Ok(None),
        None => names_in(dir, limit, &to_error, |other| other.nfc().eq(name.nfc()))?,
    };
    match &stored[..] {
        [] => Ok(None),
        [one] => Ok(inspect(one).map_err(&to_error)?.map(|found| (one.clone(), found))),
        _ => {
            let why = "could mean several names that differ only in their Unicode form";
            Err(Error::new(Code::InvalidInput, format!("{} {why}", Quoted(name)))
                .with_next_step("Ask the operator to rename one of them."))
        }
    }
}

fn looks_short(name: &str) -> bool {
    // Windows puts digits after the tilde, and Wine and Samba letters too.
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    stem.chars().count() <= 8
        && extension.chars().count() <= 3
        && stem.split_once('~').is_some_and(|(start, end)| !start.is_empty() && !end.is_empty())
}

fn names_in(
    dir: &Dir,
    limit: &TimeLimit,
    to_error: &impl Fn(io::Error) -> Error,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in limit.bound("the disk", dir.entries().map_err(to_error)?) {
        let name = entry?.map_err(to_error)?.file_name().into_string();
        names.extend(name.ok().filter(|name| is_wanted(name)));
    }
    Ok(names)
}

/// Gives `names`, which lead from `root` to something that exists, their stored letter case.
pub(super) fn restore_case(root: &Path, names: &mut [String]) {
    if !sys::TELLS_STORED_CASE || names.is_empty() {
        return;
    }
    let path = names.iter().fold(root.to_owned(), |path, name| path.join(name));
    // If the path has changed meanwhile, the names stay as they are, and still lead to the same.
    let Ok(path) = fs::canonicalize(path) else { return };
    for (name, stored) in names.iter_mut().zip(path.strip_prefix(root).into_iter().flatten()) {
        if let Some(stored) = stored.to_str().filter(|stored| fold(stored) == fold(name)) {
            *name = stored.to_owned();
        }
    }
}
