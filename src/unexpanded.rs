//! Names in a path that a shell or an MCP host was meant to replace, such as `~` and `${HOME}`.
//!
//! A host starts a server without a shell, and a model types paths as it would in one. Taken as they
//! are, such paths would put a user's data in a folder named `~`. So the crate creates no name of this
//! kind. One that exists already is an ordinary name.

use std::path::Path;

use crate::error::{Code, Error, Quoted, Result};

/// Refuses `path` if creating it would create an unexpanded name. This inspects the disk only if the
/// path has such a name.
pub(crate) fn check_path(path: &Path) -> Result<()> {
    for part in path.ancestors() {
        if let Some(name) = part.file_name()
            && let Err(refusal) = check_name(&name.to_string_lossy(), part != path)
            && part.symlink_metadata().is_err()
        {
            return Err(refusal);
        }
    }
    Ok(())
}

/// Refuses a name that does not exist, if it looks unexpanded.
pub(crate) fn check_name(name: &str, is_folder: bool) -> Result<()> {
    // Where a backslash separates nothing, all of `~\notes` is one name.
    let head = name.split('\\').next().unwrap_or_default();
    let meaning = if is_home(head, is_folder) {
        "a home folder"
    } else if is_variable(head) {
        "a variable"
    } else if is_folder && head.eq_ignore_ascii_case("file:") {
        "the start of a URL"
    } else {
        return Ok(());
    };
    let message = format!("{} in the path looks like {meaning}, but is not expanded", Quoted(name));
    Err(Error::new(Code::InvalidInput, message).with_next_step("Give the path that it stands for."))
}

/// `~`, or `~ada` as a folder. The names of editors' scratch files often start with a tilde too.
fn is_home(name: &str, is_folder: bool) -> bool {
    name.strip_prefix('~')
        .is_some_and(|user| user.is_empty() || is_folder && user.starts_with(char::is_alphabetic))
}

/// `${a}`, `$(a)`, `$HOME`, `$env:A` or `%AppData%`, but not a web route such as `$id`.
fn is_variable(name: &str) -> bool {
    let is_word = |word: &str, is_letter: fn(&u8) -> bool| {
        word.len() > 2 && word.bytes().all(|byte| is_letter(&byte) || byte == b'_')
    };
    let windows = name.strip_prefix('%').and_then(|rest| rest.strip_suffix('%'));
    ["${", "$(", "$env:"].iter().any(|start| name.contains(start))
        || name.strip_prefix('$').is_some_and(|word| is_word(word, u8::is_ascii_uppercase))
        || windows.is_some_and(|word| is_word(word, u8::is_ascii_alphabetic))
}
