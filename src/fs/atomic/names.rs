//! The names of the files that this crate keeps beside its users'.

use std::ffi::OsStr;

use crate::error::Result;
use crate::secret::Secret;

const MARK: &str = ".leasehold-";
const TEMPORARY: &str = ".leasehold-tmp-";

/// Whether `name` may be one of our lock or temporary files, in any letter case.
pub(crate) fn is_reserved(name: &OsStr) -> bool {
    // A file system that ignores case takes "ſ" for "s", and only upper case joins the two.
    name.to_string_lossy().to_uppercase().to_lowercase().contains(MARK)
}

pub(super) fn temporary() -> Result<String> {
    Ok(format!("{TEMPORARY}{}", Secret::random()?.expose()))
}

pub(super) fn is_temporary(name: &OsStr) -> bool {
    name.to_str().and_then(|name| Secret::parse(name.strip_prefix(TEMPORARY)?)).is_some()
}

/// The lock file for `subject`, and the file that its next holder waits in.
///
/// A name has at most 255 bytes, so subjects that agree in their first 200 share a lock.
pub(super) fn lock_and_queue(subject: &OsStr) -> [String; 2] {
    let subject = subject.to_string_lossy();
    let cut = (0..=subject.len().min(200)).rfind(|&at| subject.is_char_boundary(at));
    let subject = &subject[..cut.unwrap_or(0)];
    let dot = if subject.is_empty() { "" } else { "." };
    ["lock", "queue"].map(|role| format!("{dot}{subject}{MARK}{role}"))
}
