//! What SQLite's errors mean to a caller.

use std::error::Error as _;
use std::io;

use rusqlite::{ErrorCode, ffi};

use crate::error::{Code, Error, Result};

pub(super) fn fault(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        // The statements are fixed, so one that does not compile, or gives a row of the wrong shape,
        // has met tables that are not as they were made.
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            Error::caused(Code::Corrupt, "the database is damaged", cause)
        }
        Some(_) => Error::caused(Code::Storage, "the database failed", cause),
    }
}

/// The error of a `COMMIT`. Its last write is what commits, so a failed write has applied nothing.
/// After any other I/O error, such as a failed sync, recovery may find the commit whole.
pub(super) fn commit_fault(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error() {
        Some(error)
            if error.code == ErrorCode::SystemIoFailure
                && error.extended_code.get() != ffi::SQLITE_IOERR_WRITE =>
        {
            Error::caused(Code::OutcomeUnknown, "the database failed while committing", cause)
        }
        _ => fault(cause),
    }
}

pub(super) fn lock_file_fault(cause: io::Error) -> Error {
    Error::caused(Code::Storage, "the database's lock files cannot be used", cause)
}

/// Turns "another connection is in the way" into `None`.
pub(super) fn unless_busy<T>(result: Result<T>) -> Result<Option<T>> {
    let code =
        |error: &Error| error.source()?.downcast_ref::<rusqlite::Error>()?.sqlite_error_code();
    match result {
        Err(error)
            if matches!(
                code(&error),
                Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed)
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}
