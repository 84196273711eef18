//! JSON pointers, as RFC 6901 has them.

use super::tree::{Json, Kind};

/// The steps of a pointer, or what is wrong with it.
pub(crate) fn steps(pointer: &str) -> Result<Vec<String>, &'static str> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err("does not start with a slash");
    }
    if pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        return Err("has a tilde that is not part of ~0 or ~1");
    }
    Ok(pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect())
}

/// Where one step leads from `value`. A place in an array has no sign and no leading zero.
pub(crate) fn follow<'a>(value: Json<'a>, step: &str) -> Option<Json<'a>> {
    match value.kind() {
        Kind::Array if step != "0" && step.starts_with(['0', '+']) => None,
        Kind::Array => value.parts().iter().nth(step.parse().ok()?),
        _ => value.member(step),
    }
}
