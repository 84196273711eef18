//! What PostgreSQL's errors mean to a caller.
//!
//! None is kept as a source: its details can quote a row, and a row can hold a secret.

use std::error::Error as _;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::error::{Code, Error, Quoted};

/// Why an exchange with the server failed.
pub(super) enum Fault {
    Client(tokio_postgres::Error),
    /// The server said nothing for so long that it is taken for gone.
    Silent,
    /// The caller's own time ran out first.
    OutOfTime,
}

impl Fault {
    /// The server's own word that it did not carry out the statement.
    pub(super) fn refusal(&self) -> Option<&DbError> {
        if let Self::Client(error) = self { error.as_db_error() } else { None }
    }

    pub(super) fn ends_the_connection(&self) -> bool {
        self.refusal().is_none_or(|error| error.parsed_severity() != Some(Severity::Error))
    }

    pub(super) fn is_lock_timeout(&self) -> bool {
        self.refusal().is_some_and(|error| *error.code() == SqlState::LOCK_NOT_AVAILABLE)
    }

    pub(super) fn into_error(self) -> Error {
        let is_damage = self.refusal().is_some_and(|error| {
            // The statements are fixed, so these mean that the tables are not as they were made.
            let altered = [
                SqlState::UNDEFINED_TABLE,
                SqlState::UNDEFINED_COLUMN,
                SqlState::UNDEFINED_FUNCTION,
            ];
            let broken = [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED];
            altered.contains(error.code()) || broken.contains(error.code())
        });
        match self {
            Self::OutOfTime => Error::new(Code::TimedOut, "gave up waiting for the database"),
            _ if is_damage => self.described(Code::Corrupt, "the database is damaged"),
            _ => self.described(Code::Storage, "the database failed"),
        }
    }

    pub(super) fn described(&self, code: Code, context: &str) -> Error {
        let why = match self {
            Self::Silent | Self::OutOfTime => "the server does not answer".to_owned(),
            Self::Client(error) => match (error.as_db_error(), error.source()) {
                (Some(refusal), _) => {
                    format!("{} (SQLSTATE {})", Quoted(refusal.message()), refusal.code().code())
                }
                (None, Some(cause)) => format!("{error}: {cause}"),
                (None, None) => error.to_string(),
            },
        };
        Error::new(code, format!("{context}: {why}"))
    }
}

pub(super) fn damaged(what: &str) -> Error {
    Error::new(Code::Corrupt, format!("the database is damaged: {what}"))
}

pub(super) fn no_resources(cause: std::io::Error) -> Error {
    Error::caused(Code::Storage, "the system has no room for the database's client", cause)
}
