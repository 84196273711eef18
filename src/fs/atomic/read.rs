//! Reading a file without being blocked or flooded by it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Read};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, Metadata, OpenOptions};

use super::errors::{if_present, io_error};
use crate::bounds::Bound;
use crate::error::{Code, Error, Quoted, Result};

/// Reads a regular file whole, or gives `None` if there is none.
///
/// A file past `bound` is refused before it is opened, and so is a pipe, which could block.
pub(crate) fn read(dir: &Dir, name: &OsStr, bound: Bound) -> Result<Option<Vec<u8>>> {
    let Some(metadata) = regular_file(dir, name)? else { return Ok(None) };
    let check = |size| bound.check(&format!("the file {}", Quoted(&name.to_string_lossy())), size);
    let size = usize::try_from(metadata.len()).unwrap_or(usize::MAX);
    check(size)?;
    let Some(file) = if_present(open_unfollowed(dir, name)).map_err(io_error("open", name))? else {
        return Ok(None);
    };
    // The file may have grown since it was inspected.
    let mut bytes = Vec::with_capacity(size);
    let most = (bound.max as u64).saturating_add(1);
    file.take(most).read_to_end(&mut bytes).map_err(io_error("read", name))?;
    check(bytes.len())?;
    Ok(Some(bytes))
}

/// The metadata of `name`, or `None` if nothing has that name. Only a regular file passes.
pub(super) fn regular_file(dir: &Dir, name: &OsStr) -> Result<Option<Metadata>> {
    match if_present(dir.symlink_metadata(name)).map_err(io_error("inspect", name))? {
        Some(metadata) if !metadata.is_file() => {
            let message = format!("{} is not a regular file", Quoted(&name.to_string_lossy()));
            Err(Error::new(Code::InvalidInput, message))
        }
        metadata => Ok(metadata),
    }
}

/// Opens what was a regular file a moment ago. If a symlink has taken its name since, this does not
/// follow it, and if a pipe has, this does not block.
pub(crate) fn open_unfollowed(dir: &Dir, name: &OsStr) -> io::Result<File> {
    dir.open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))
}

/// Like [`decode_even_empty`], but an empty file is `corrupt`, since another program's interrupted write
/// looks just like one.
pub(crate) fn decode(bytes: &[u8], what: impl Display) -> Result<Cow<'_, str>> {
    let text = decode_even_empty(bytes, &what)?;
    if text.trim().is_empty() {
        let message = format!("{what} cannot be read at line 1 column 1: it is empty");
        let advice = "Restore the file, or delete it to start afresh.";
        return Err(Error::new(Code::Corrupt, message).with_next_step(advice));
    }
    Ok(text)
}

/// A document's bytes as text: UTF-8, unless a byte-order mark says otherwise. The mark is left out.
pub(crate) fn decode_even_empty(bytes: &[u8], what: impl Display) -> Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    let line = before.split('\n').count();
    let column = before.rsplit('\n').next().unwrap_or_default().len() + 1;
    let why = format!("at line {line} column {column}: it is not {}", encoding.name());
    Err(Error::new(Code::Corrupt, format!("{what} cannot be read {why}"))
        .with_next_step("Save the file as UTF-8."))
}
