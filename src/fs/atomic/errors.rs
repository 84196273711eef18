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
        let context = format!("cannot {verb} {}", Quoted(&name.as_ref().to_string_lossy()));
        match lasting_cause(&cause) {
            Some((why, advice)) => Error::caused(Code::Storage, format!("{context}, {why}"), cause)
                .with_next_step(format!("Nothing was changed. {advice}")),
            None => Error::caused(Code::Storage, context, cause),
        }
    }
}

/// The meaning of an error that trying again will not mend, and what will.
fn lasting_cause(error: &io::Error) -> Option<(&'static str, &'static str)> {
    Some(match error.kind() {
        io::ErrorKind::ResourceBusy if cfg!(unix) => (
            "which is a mount point, as a file that is bind-mounted into a container is",
            "Ask the operator to mount the folder that holds it, and not the file alone.",
        ),
        io::ErrorKind::CrossesDevices => (
            "as the two places are on different file systems",
            "Write the file at the new path, and then remove the old one.",
        ),
        io::ErrorKind::ReadOnlyFilesystem => {
            ("which is on a read-only mount", "Ask the operator to mount its folder for writing.")
        }
        io::ErrorKind::PermissionDenied => (
            "as this user is not allowed to",
            "Ask the operator to check the permissions of the file and of its folder.",
        ),
        _ => return None,
    })
}

#[cfg(all(test, unix, not(leasehold_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_a_mount_point_is_named_as_one() {
        let error = io_error("replace", "data.json")(rustix::io::Errno::BUSY.into());
        assert!(error.report().message.contains("bind-mounted"), "{error}");
        assert!(error.report().next_step.contains("mount the folder"));
    }
}
