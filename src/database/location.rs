//! Tells from a location which backend is meant, and opens that.

use std::path::{Path, PathBuf};

use super::settings::{Opened, Settings};
use crate::error::{Code, Error, Result};
use crate::request::Deadline;

pub(super) enum Location {
    Sqlite(PathBuf),
    Postgres,
}

impl Location {
    /// An error never repeats a URL, since that may hold a password.
    pub(super) fn parse(location: &Path) -> Result<Self> {
        let refuse = |why: &str| Err(Error::new(Code::InvalidInput, why));
        let text = location.to_string_lossy();
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres),
            Some(_) => refuse("a database's location is a file's path or a postgres:// URL"),
            None if text.is_empty() => refuse("a database's location cannot be empty"),
            None if text == ":memory:" => {
                refuse("for a database in memory, use `Database::memory`")
            }
            None => Ok(Self::Sqlite(location.to_owned())),
        }
    }

    #[cfg_attr(not(feature = "sqlite"), allow(unused_variables))]
    pub(super) async fn open(self, settings: Settings, deadline: &mut Deadline) -> Result<Opened> {
        let feature = match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => return super::sqlite::open(path, settings, deadline).await,
            #[cfg(not(feature = "sqlite"))]
            Self::Sqlite(path) => "sqlite",
            Self::Postgres => "postgres",
        };
        let message = format!("this location needs leasehold's `{feature}` feature, which is off");
        Err(Error::new(Code::InvalidInput, message))
    }
}
