//! From the operating system's errors to this crate's.

use std::ffi::OsStr;
use std::io;

use crate::error::{Code, Error, Quoted};

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes the `storage` error for failing to `verb` the file `name`.
pub(crate) fn io_error<'a>(
    verb: &'a str,
    name: &'a (impl AsRef<OsStr> + ?Sized),
) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| {
        let name = name.as_ref().to_string_lossy();
        Error::caused(Code::Storage, format_args!("cannot {verb} {}", Quoted(&name)), cause)
    }
}
