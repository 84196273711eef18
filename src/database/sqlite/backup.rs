//! Copying the database to a file.
//!
//! A connection of its own keeps one read transaction open while SQLite's backup copies the pages. The
//! copy is therefore of one instant, and the commits of others do not make it start again. It is written
//! under a temporary name, and given its own once SQLite has synced it.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rusqlite::backup::StepResult;
use rusqlite::{Connection, OpenFlags};

use super::connection::{Sql, unless_busy};
use super::schema::check_stored_format;
use super::syncs::sync_name;
use super::{DATABASE, LONGEST_PAUSE, Sqlite};
use crate::database::backup::Backup;
use crate::database::open_files::SIDE_SUFFIXES;
use crate::error::{Code, Error, Quoted, Result};
use crate::rt::{Deadline, Effect, TaskContext, TimeLimit, run_task, sleep};
use crate::secret::Secret;
use crate::unexpanded;

const BACKUP: &str = "the backup";
/// How many pages are copied between two looks at the deadline.
const PAGES_PER_STEP: i32 = 256;

impl Backup for Sqlite {
    fn copy_to(
        self: Arc<Self>,
        path: PathBuf,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<()>> {
        // The task owns `self`, so its connection closes before the writer's does.
        Box::pin(run_task(deadline, Effect::Write, BACKUP, async move |mut task: TaskContext| {
            unexpanded::check_path(&path)?;
            let path = path::absolute(&path).map_err(failure(&path))?;
            check_free(&path)?;
            let (files, limit) = (&self.readers.files, task.deadline.time_limit());
            let copy = loop {
                files.check_in_place()?;
                if let Some(copy) = unless_busy(copy(files.path(), &path, &limit))? {
                    break copy;
                }
                let paused = task.deadline.race_io(sleep(LONGEST_PAUSE)).await;
                paused.map_err(|why| why.waiting_for(DATABASE))??;
            };
            files.check_in_place()?;
            check_free(&path)?;
            task.begin()?;
            // Unlike a rename, a link never replaces a file. Some file systems have no links.
            if fs::hard_link(&copy.0, &path).is_err() {
                check_free(&path)?;
                fs::rename(&copy.0, &path).map_err(failure(&path))?;
            }
            drop(copy);
            sync_name(&path).map_err(|cause| {
                Error::caused(Code::OutcomeUnknown, "the backup may not survive a crash", cause)
            })
        }))
    }
}

/// A file that is removed when this is dropped, unless it has been renamed.
struct PartialCopy(PathBuf);

impl Drop for PartialCopy {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// SQLite would apply a log that another database has left at `path` to the copy.
fn check_free(path: &Path) -> Result<()> {
    for suffix in [""].into_iter().chain(SIDE_SUFFIXES) {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        if fs::symlink_metadata(&name).is_ok() {
            let message = format!("{} exists already", Quoted(&name.to_string_lossy()));
            return Err(Error::new(Code::AlreadyExists, message)
                .with_next_step("Choose a new path for the backup, or remove what is there."));
        }
    }
    Ok(())
}

/// Copies the database at `source` to a new file beside `path`.
fn copy(source: &Path, path: &Path, limit: &TimeLimit) -> Result<PartialCopy> {
    let sql = Sql::open(source, OpenFlags::empty())?;
    sql.keep_log_on_close()?;
    let _snapshot = sql.begin_read()?;
    // It is the first read that fixes the snapshot.
    check_stored_format(&sql)?;

    let copy = PartialCopy(
        path.with_file_name(format!(".leasehold-backup-{}", Secret::random()?.expose())),
    );
    create_private(&copy.0).map_err(failure(path))?;
    let mut target = Connection::open(&copy.0).map_err(failure(path))?;
    let settings = "PRAGMA journal_mode = OFF; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
    target.execute_batch(settings).map_err(failure(path))?;
    let backup =
        rusqlite::backup::Backup::new(sql.connection(), &mut target).map_err(failure(path))?;
    while backup.step(PAGES_PER_STEP).map_err(failure(path))? != StepResult::Done {
        limit.check(BACKUP)?;
    }
    Ok(copy)
}

/// Creates an empty file that only its owner can read. On Windows it inherits its folder's access.
fn create_private(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map(drop)
}

fn failure<E: std::error::Error + Send + Sync + 'static>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| {
        let context = format!("cannot write the backup {}", Quoted(&path.to_string_lossy()));
        Error::caused(Code::Storage, context, cause)
            .with_next_step("Check that its folder exists, can be written and has room.")
    }
}
