//! Runs one test on every backend.

use std::collections::BTreeMap;
use std::fs;

use leasehold::database::Journal;
use leasehold::{Clock, Database};
use tempfile::TempDir;

use super::{Child, Role};

/// An empty database of one kind, with a manual clock.
pub struct Place {
    pub clock: Clock,
    kind: Kind,
}

enum Kind {
    Memory(Database),
    Sqlite(TempDir, Journal),
    #[cfg(feature = "postgres")]
    Postgres(super::postgres::Schema),
}

impl Place {
    pub fn memory() -> Self {
        let clock = Clock::manual();
        Self { kind: Kind::Memory(Database::builder().clock(clock.clone()).memory()), clock }
    }

    pub fn sqlite() -> Self {
        Self { clock: Clock::manual(), kind: Kind::Sqlite(TempDir::new().unwrap(), Journal::Wal) }
    }

    pub fn sqlite_rollback() -> Self {
        let kind = Kind::Sqlite(TempDir::new().unwrap(), Journal::Rollback);
        Self { clock: Clock::manual(), kind }
    }

    /// A schema of its own on the server that `scripts/with-postgres` has started.
    #[cfg(feature = "postgres")]
    pub fn postgres() -> Self {
        Self { clock: Clock::manual(), kind: Kind::Postgres(super::postgres::Schema::new()) }
    }

    /// Opens it on the manual clock. Except in memory, each handle has connections of its own, and
    /// is another process as far as the database can tell.
    pub fn open(&self) -> Database {
        match &self.kind {
            Kind::Memory(db) => db.clone(),
            _ => self.open_with(self.clock.clone()),
        }
    }

    /// Opens it on another clock. In memory, that makes a new database.
    pub fn open_with(&self, clock: Clock) -> Database {
        let builder = Database::builder().journal(self.journal()).clock(clock);
        match &self.kind {
            Kind::Memory(_) => builder.memory(),
            _ => builder.open(self.location()).wait().unwrap(),
        }
    }

    pub fn open_read_only(&self) -> Database {
        let builder = Database::builder().read_only(true).clock(self.clock.clone());
        builder.open(self.location()).wait().unwrap()
    }

    /// An empty one of the same kind, with the same clock.
    pub fn another(&self) -> Self {
        let kind = match self.kind {
            Kind::Memory(_) => Kind::Memory(Database::builder().clock(self.clock.clone()).memory()),
            Kind::Sqlite(_, journal) => Kind::Sqlite(TempDir::new().unwrap(), journal),
            #[cfg(feature = "postgres")]
            Kind::Postgres(_) => Kind::Postgres(super::postgres::Schema::new()),
        };
        Self { clock: self.clock.clone(), kind }
    }

    /// An empty one on SQLite, with the same clock.
    pub fn sqlite_beside(&self) -> Self {
        Self { clock: self.clock.clone(), ..Self::sqlite() }
    }

    /// Runs statements behind the crate's back.
    #[cfg(feature = "sqlite")]
    pub fn run_sql(&self, sql: &str) {
        #[cfg(feature = "postgres")]
        if let Some(schema) = self.schema() {
            return drop(schema.sql().run(sql));
        }
        let connection = rusqlite::Connection::open(self.location()).unwrap();
        connection.execute_batch(sql).unwrap();
    }

    /// The paths of a SQLite database's files and folders, with when each was written and its length.
    /// It opens none, since that would drop SQLite's locks.
    pub fn files(&self) -> BTreeMap<String, Option<(std::time::SystemTime, u64)>> {
        let Kind::Sqlite(folder, _) = &self.kind else { return BTreeMap::new() };
        let list = |folder| fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
        let paths =
            list(folder.path().to_owned()).flat_map(|path| list(path.clone()).chain([path]));
        let describe = |path: std::path::PathBuf| {
            let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
            (path.display().to_string(), file.map(|it| (it.modified().unwrap(), it.len())))
        };
        paths.map(describe).collect()
    }

    /// What another process opens.
    pub fn location(&self) -> String {
        match &self.kind {
            Kind::Memory(_) => panic!("no other process can open a database in memory"),
            Kind::Sqlite(folder, _) => folder.path().join("state.db").to_str().unwrap().to_owned(),
            #[cfg(feature = "postgres")]
            Kind::Postgres(schema) => schema.url(),
        }
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self.kind, Kind::Memory(_))
    }

    pub fn journal(&self) -> Option<Journal> {
        match self.kind {
            Kind::Sqlite(_, journal) => Some(journal),
            _ => None,
        }
    }

    #[cfg(feature = "postgres")]
    pub fn schema(&self) -> Option<&super::postgres::Schema> {
        match &self.kind {
            Kind::Postgres(schema) => Some(schema),
            _ => None,
        }
    }

    /// Starts a child whose first argument is the location, and second is `part`.
    pub fn spawn(&self, part: impl ToString) -> Child {
        Child::spawn([self.location(), part.to_string()])
    }
}

impl Role {
    /// Opens the parent's [`Place`], on the system clock.
    pub fn open(&self) -> Database {
        Database::open(&self.args[0]).wait().unwrap()
    }

    pub fn part(&self) -> &str {
        &self.args[1]
    }
}

/// Makes a test for each backend of each named `fn(Place)`.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn memory() {
                super::$test($crate::support::Place::memory());
            }

            $crate::support::on_shared_backends!(@$test);
        }
    )+};
}

/// Makes a test of each named `fn(Place)` for each backend that processes can share.
macro_rules! on_shared_backends {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::support::on_shared_backends!(@$test);
        }
    )+};
    (@$test:ident) => {
        #[test]
        #[cfg(feature = "sqlite")]
        fn sqlite() {
            super::$test($crate::support::Place::sqlite());
        }

        #[test]
        #[cfg(feature = "sqlite")]
        fn sqlite_rollback() {
            super::$test($crate::support::Place::sqlite_rollback());
        }

        #[test]
        #[cfg(feature = "postgres")]
        #[ignore = "needs scripts/with-postgres"]
        fn postgres() {
            super::$test($crate::support::Place::postgres());
        }
    };
}

pub(crate) use {on_every_backend, on_shared_backends};
