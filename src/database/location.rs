//! Tells from a location which backend is meant, and opens that.

use std::path::{Path, PathBuf};

use super::settings::{Opened, Settings};
use super::source::{Fill, Requester};
use crate::error::{Code, Error, Result};
use crate::rt::Deadline;

/// It has no `Debug`, since a URL may hold a password.
pub(super) enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Location {
    /// An error never repeats a URL.
    pub(super) fn parse(location: &Path) -> Result<Self> {
        let refuse = |why: &str| Err(Error::new(Code::InvalidInput, why));
        let text = location.to_string_lossy();
        // A URL that was read from a file or pasted often comes with a BOM or a line break.
        let url = text.trim_start_matches('\u{feff}').trim();
        match url.split_once("://") {
            Some((scheme, rest))
                if matches!(&*scheme.to_lowercase(), "postgres" | "postgresql") =>
            {
                Ok(Self::Postgres(format!("postgres://{rest}")))
            }
            Some(_) => refuse("a database's location is a file's path or a postgres:// URL"),
            None if text.is_empty() => refuse("a database's location cannot be empty"),
            None if text == ":memory:" => {
                refuse("for a database in memory, use `Database::memory`")
            }
            // Taken for a path, it would make a file with the password in its name.
            None if is_keyword_list(url) => refuse(
                "give a PostgreSQL server as a postgres:// URL, not as `keyword=value` pairs",
            ),
            None => Ok(Self::Sqlite(location.to_owned())),
        }
    }

    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(unused_variables))]
    pub(super) async fn open(self, settings: Settings, deadline: &mut Deadline) -> Result<Opened> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => super::sqlite::open(path, settings, deadline).await,
            #[cfg(not(feature = "sqlite"))]
            Self::Sqlite(_path) => Err(needs_feature("sqlite")),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => super::postgres::open(url, settings, deadline).await,
            #[cfg(not(feature = "postgres"))]
            Self::Postgres(_url) => Err(needs_feature("postgres")),
        }
    }

    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(unused_variables))]
    pub(super) fn restore(
        self,
        settings: Settings,
        requester: &Requester,
        fill: Fill<'_>,
    ) -> Result<()> {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => super::sqlite::restore(&path, &settings, requester, fill),
            #[cfg(not(feature = "sqlite"))]
            Self::Sqlite(_path) => Err(needs_feature("sqlite")),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => super::postgres::restore(&url, &settings, requester, fill),
            #[cfg(not(feature = "postgres"))]
            Self::Postgres(_url) => Err(needs_feature("postgres")),
        }
    }
}

fn is_keyword_list(text: &str) -> bool {
    matches!(text.split_once('='), Some(("host" | "hostaddr" | "dbname" | "user" | "password", _)))
}

#[cfg(not(all(feature = "sqlite", feature = "postgres")))]
fn needs_feature(feature: &str) -> Error {
    let message = format!("this location needs leasehold's `{feature}` feature, which is off");
    Error::new(Code::InvalidInput, message)
}
