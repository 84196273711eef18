//! The connection that writes, and the transactions that it runs.

use std::fs;
use std::path::{self, Path};

use rusqlite::OpenFlags;

use super::connection::{Open, Patience, Sql};
use super::fault::{lock_file_fault, unless_busy};
use super::file::DatabaseFile;
use super::gate::Gate;
use super::leases::Leases;
use super::presence::Presence;
use super::records::Records;
use super::schema;
use crate::database::footprint::{LOCKS_SUFFIX, Listing};
use crate::database::settings::Settings;
use crate::error::{Code, Error, Result};
use crate::lock::{LeaseJob, Replica, Sequel};
use crate::rt::Clock;
use crate::rt::sync::Wakes;
use crate::store::WriteJob;

pub(super) enum Job {
    Lease(Box<dyn LeaseJob>),
    Write(Box<WriteJob>),
}

impl Job {
    pub(super) fn is_withdrawn(&self) -> bool {
        match self {
            Self::Lease(job) => job.is_withdrawn(),
            Self::Write(job) => job.is_withdrawn(),
        }
    }

    pub(super) fn finish(self, commit: Result<(), &Error>, wakes: &mut Wakes) {
        match self {
            Self::Lease(job) => job.finish(commit, wakes),
            Self::Write(job) => job.finish(commit, wakes),
        }
    }
}

/// What one transaction has to do.
#[derive(Default)]
pub(super) struct Group {
    pub(super) jobs: Vec<Job>,
    /// Whether to run errands and look for dead processes, as any lease job needs.
    pub(super) tends: bool,
}

#[derive(Debug)]
pub(super) struct Link {
    sql: Sql,
    file: DatabaseFile,
    gate: Gate,
    presence: Presence,
    clock: Clock,
    /// Last, so that the file is listed for as long as it is open.
    _listing: Listing,
}

impl Link {
    pub(super) fn open(path: &Path, settings: &Settings, patience: Patience) -> Result<Self> {
        let unreachable =
            |cause| Error::caused(Code::Storage, "the database's path cannot be resolved", cause);
        // SQLite takes a file of one byte for an empty one, and would write over it.
        if fs::metadata(path).is_ok_and(|file| file.len() == 1) {
            return Err(Error::new(
                Code::Corrupt,
                "the database is damaged: file is not a database",
            ));
        }
        let sql =
            Sql::open(&path::absolute(path).map_err(unreachable)?, OpenFlags::SQLITE_OPEN_CREATE)?;
        let file = DatabaseFile::at(path).map_err(unreachable)?;
        let listing = Listing::new(file.path()).map_err(unreachable)?;
        patience.retry(|| schema::prepare(&sql, settings))?;

        let mut folder = file.path().as_os_str().to_owned();
        folder.push(LOCKS_SUFFIX);
        let gate = fs::create_dir_all(&folder)
            .and_then(|()| Gate::open(folder.as_ref()))
            .map_err(lock_file_fault)?;
        Ok(Self {
            sql,
            file,
            gate,
            presence: Presence::new(folder.into()),
            clock: settings.clock.clone(),
            _listing: listing,
        })
    }

    pub(super) fn file(&self) -> &DatabaseFile {
        &self.file
    }

    /// Waits for the write lock while `keep_waiting` says so, then commits what `take` gives.
    /// Returns that group, and whether a record changed.
    pub(super) fn write(
        &mut self,
        replica: &Replica,
        sequel: &mut Sequel<'_>,
        keep_waiting: impl FnMut() -> bool,
        take: impl FnOnce() -> Group,
    ) -> Option<(Group, Result<bool>)> {
        let Self { sql, file, gate, presence, clock, .. } = self;
        let begun = gate.pass(|| unless_busy(sql.begin_write()).transpose(), keep_waiting)?;
        let mut group = take();
        let leases = Leases { sql, presence, clock };
        let commit = begun.and_then(|open| {
            file.check_in_place()?;
            run(open, leases, replica, &mut group, sequel)
        });
        Some((group, commit))
    }

    /// A number that changes whenever another connection commits.
    pub(super) fn data_version(&self) -> Result<i64> {
        self.sql.one("PRAGMA data_version", [], |row| row.get(0))
    }

    pub(super) fn refresh(&mut self, replica: &Replica, sequel: &mut Sequel<'_>) -> Result<()> {
        let Self { sql, presence, clock, .. } = self;
        let _snapshot = sql.begin_read()?;
        replica.refresh(&mut Leases { sql, presence, clock }, sequel)
    }

    pub(super) fn needs_tending(&mut self, replica: &Replica) -> Result<bool> {
        let Self { sql, presence, clock, .. } = self;
        replica.needs_tending(&mut Leases { sql, presence, clock })
    }
}

fn run(
    open: Open<'_>,
    mut leases: Leases<'_>,
    replica: &Replica,
    group: &mut Group,
    sequel: &mut Sequel<'_>,
) -> Result<bool> {
    let mut round = replica.begin(&mut leases)?;
    if group.tends {
        round.tend(&mut leases)?;
    }
    let mut changed = false;
    for job in &mut group.jobs {
        match job {
            Job::Lease(job) => round.with(|access| job.run(access)),
            Job::Write(job) => {
                changed |=
                    job.run(&mut Records { sql: leases.sql, clock: leases.clock, leases: &round })?;
            }
        }
    }
    round.save(&mut leases)?;
    open.commit()?;
    round.committed(sequel);
    Ok(changed)
}
