//! The errors that the registry has in common with the sessions that processes share.

use super::id::SessionKey;
use crate::error::{Code, Error, Quoted, Result};
use crate::secret::Secret;

pub(super) const WAS_IDLE: &str = "it was idle for too long";

pub(crate) fn parse_handle(handle: &str) -> Result<Secret> {
    Secret::parse(handle).ok_or_else(|| {
        Error::new(Code::NotFound, "there is no such session: a handle is 32 hexadecimal digits")
            .with_next_step("Pass the handle as it was given, or open a new session.")
    })
}

pub(super) fn not_found(key: SessionKey<&str>) -> Error {
    Error::new(Code::NotFound, format!("{key} does not exist"))
        .with_next_step("Check the session and its owner, or open a new session.")
}

pub(super) fn expired(key: SessionKey<&str>, why: &str) -> Error {
    Error::new(Code::Expired, format!("{key} has expired: {why}"))
        .with_next_step("Open a new session, and redo what this one held.")
}

/// The error for a handle that names no live session.
pub(crate) fn ended(owner: &str, handle: Secret, was_idle: bool) -> Error {
    let key = SessionKey::Handle(owner, handle);
    if was_idle { expired(key, WAS_IDLE) } else { not_found(key) }
}

pub(crate) fn too_many(owner: &str, quota: usize) -> Error {
    let message = format!("{} has {quota} sessions, which is the limit", Quoted(owner));
    Error::new(Code::LimitExceeded, message)
        .with_next_step("Close one of them, or use one of them.")
}
