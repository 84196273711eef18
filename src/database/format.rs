//! The versions of what a database stores, and the rule for opening each.
//!
//! A database records its format, and the features that a program must know of in order to use it.
//! Opening an older format migrates it, in one transaction that first checks the format again. So it
//! happens once however many processes race, and a kill leaves one format or the other, whole. A new
//! database is made by the same steps, starting from nothing.
//!
//! Every transaction that writes checks the format too. So a process that is still running when a newer
//! one migrates the database is refused from then on.

use crate::error::{Code, Error, Quoted, Result};

/// The version of the tables and of the JSON in them. It is the same on every backend.
pub(super) const FORMAT: i64 = 2;
/// The features that this release knows of. A later one adds a feature to a database when that first
/// stores something which earlier releases would misread, and so needs no new format for it.
pub(super) const KNOWN_FEATURES: &[&str] = &[];

/// Those of `steps` that a database at format `found` needs, or all if it has no tables yet. The step
/// at index `n` makes format `n + 1` of format `n`.
pub(super) fn migrations<T>(found: Option<i64>, steps: &[T; FORMAT as usize]) -> Result<&[T]> {
    match found {
        None => Ok(steps),
        Some(found @ 1..=FORMAT) => Ok(&steps[found as usize..]),
        Some(found) => Err(wrong_format(found)),
    }
}

/// Refuses a database that this release cannot use as it is. `features` has commas between its names.
pub(super) fn check_format(found: i64, features: &str) -> Result<()> {
    if found != FORMAT {
        return Err(wrong_format(found));
    }
    match features.split(',').find(|name| !name.is_empty() && !KNOWN_FEATURES.contains(name)) {
        None => Ok(()),
        Some(name) => Err(Error::new(
            Code::UnsupportedFormat,
            format!("the database uses the feature {}, which this release lacks", Quoted(name)),
        )),
    }
}

fn wrong_format(found: i64) -> Error {
    let code = if found < FORMAT { Code::Corrupt } else { Code::UnsupportedFormat };
    Error::new(
        code,
        format!("the database has format {found}, and this release reads format {FORMAT}"),
    )
}
