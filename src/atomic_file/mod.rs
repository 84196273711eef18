//! The one way to replace a file, to read one within a limit, and to lock one.
//!
//! Everything works on an open folder and a plain name in it, so the caller decides which folders
//! can be reached and follows symlinks first. All of it blocks on the disk, except
//! [`LockFile::acquire`] and the destructors: run it through `run_io` or `offload`.

mod line;
mod lock;
mod names;
mod platform;
mod replace;
mod temporary;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

use std::ffi::OsStr;
use std::io::{self, Read};

use cap_std::fs::{Dir, Metadata};

pub(crate) use self::lock::{FileLock, Held, LockFile, pause, unbounded};
pub(crate) use self::names::is_reserved;
pub(crate) use self::replace::{Staged, stage, sync_folder};
pub(crate) use self::temporary::{Temporary, sweep};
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
    let Some(file) = if_present(dir.open(name)).map_err(failed("open", name))? else {
        return Ok(None);
    };
    // It may have grown since.
    let mut bytes = Vec::with_capacity(size);
    let most = (bound.max as u64).saturating_add(1);
    file.take(most).read_to_end(&mut bytes).map_err(failed("read", name))?;
    check(bytes.len())?;
    Ok(Some(bytes))
}

/// The metadata of `name`, or `None` if nothing has that name. Only a regular file passes.
fn regular_file(dir: &Dir, name: &OsStr) -> Result<Option<Metadata>> {
    match if_present(dir.symlink_metadata(name)).map_err(failed("inspect", name))? {
        Some(metadata) if !metadata.is_file() => Err(refused(name, "is not a regular file")),
        metadata => Ok(metadata),
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes the `storage` error for failing to `verb` the file `name`.
pub(crate) fn failed<'a>(
    verb: &'a str,
    name: &'a (impl AsRef<OsStr> + ?Sized),
) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| {
        let name = name.as_ref().to_string_lossy();
        Error::caused(Code::Storage, format_args!("cannot {verb} {}", Quoted(&name)), cause)
    }
}

fn refused(name: &OsStr, why: &str) -> Error {
    Error::new(Code::InvalidInput, format!("{} {why}", Quoted(&name.to_string_lossy())))
}
