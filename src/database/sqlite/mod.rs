//! Leases and records in a SQLite file that the processes of one machine share.
//!
//! One connection, the [`writer`], runs every transaction that writes, and a few [`readers`] serve
//! reads. Processes also meet in a folder beside the database. There they take turns at the [`gate`],
//! show their [`presence`], name the [`files`] that they have open, ring the [`bell`], and record steps
//! of the [`clock`].

mod backup;
mod bell;
mod clock;
mod connection;
mod files;
mod gate;
mod leases;
mod poller;
mod presence;
mod readers;
mod records;
mod restore;
mod schema;
mod source;
mod syncs;
mod wal;
mod writer;

use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use futures_util::future::BoxFuture;
use rusqlite::OpenFlags;

use self::connection::{Sql, unless_busy};
use self::files::DatabaseFiles;
use self::presence::DeadFiles;
use self::readers::Readers;
pub(super) use self::restore::restore;
use self::source::FileSource;
use self::writer::{SqliteJob, SqliteWriter, WriteConnection};
use super::open_files::OpenFileGuard;
use super::settings::{Journal, Opened, Settings};
use super::source::run;
use crate::error::{Code, Error, Quoted, Result};
use crate::lock::{DeferredOp, LeaseDatabase, LeaseJob, LockCore, LockManager};
use crate::rt::sync::Wakes;
use crate::rt::{Deadline, Effect, Signal, offload, run_task, sleep};
use crate::store::{Feed, Fetched, Query, Store, StoreBackend, WriteJob};

const DATABASE: &str = "the database";
/// The pauses between tries to open a database that another process has locked. Each is twice the last.
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How long an operation that is in no hurry waits for a transaction that it can share.
const LAZY_DELAY: Duration = Duration::from_millis(10);

pub(super) async fn open(
    path: PathBuf,
    settings: Settings,
    deadline: &mut Deadline,
) -> Result<Opened> {
    if settings.is_read_only {
        return run(deadline, Effect::None, DATABASE, move |requester, _| {
            let source = FileSource::find(&path, settings.clock.clone(), requester)?;
            Ok(Opened::read_only(Arc::new(source), settings.clock))
        })
        .await;
    }
    let mut pause = SHORTEST_PAUSE;
    loop {
        let (path, settings) = (path.clone(), settings.clone());
        let attempt = move || unless_busy(try_open(&path, &settings));
        if let Some(opened) = offload(deadline, Effect::None, DATABASE, attempt).await? {
            return Ok(opened);
        }
        deadline.race_io(sleep(pause)).await.map_err(|why| why.waiting_for(DATABASE))??;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn unresolved(cause: io::Error) -> Error {
    Error::caused(Code::Storage, "the database's path cannot be resolved", cause)
}

/// Opens a connection that is to write, and gives the file's one spelling. A missing file is created.
fn connect(path: &Path) -> Result<(Sql, PathBuf, OpenFileGuard)> {
    // SQLite takes a file of one byte for an empty one, and would write over it.
    if fs::metadata(path).is_ok_and(|file| file.len() == 1) {
        return Err(Error::new(Code::Corrupt, "the database is damaged: file is not a database"));
    }
    crate::unexpanded::check_path(path)?;
    DatabaseFiles::check_before_opening(path, DeadFiles::Remove)?;
    let absolute = path::absolute(path).map_err(unresolved)?;
    if let Some(folder) = absolute.parent().filter(|it| matches!(it.try_exists(), Ok(false))) {
        let [path, folder] = [path, folder].map(Path::to_string_lossy);
        let message =
            format!("cannot open {}: the folder {} does not exist", Quoted(&path), Quoted(&folder));
        return Err(Error::new(Code::Storage, message)
            .with_next_step("Create the folder, or correct the path."));
    }
    let sql = Sql::open(&absolute, OpenFlags::SQLITE_OPEN_CREATE)?;
    let path = files::resolve(path).map_err(unresolved)?;
    let listing = OpenFileGuard::new(&path).map_err(unresolved)?;
    Ok((sql, path, listing))
}

fn try_open(path: &Path, settings: &Settings) -> Result<Opened> {
    let (sql, path, listing) = connect(path)?;
    let has_log = schema::prepare(&sql, settings)? == Journal::Wal;
    let files = Arc::new(DatabaseFiles::opened(&path, has_log, listing)?);

    let (clock, closed) = (&settings.clock, Arc::new(Signal::default()));
    let readers = Readers::new(Arc::clone(&files), clock.clone());
    let to_fire = Arc::clone(&closed);
    let writer =
        SqliteWriter::start(WriteConnection::new(sql, files, clock.clone())?, move |connection| {
            drop(connection);
            to_fire.fire(&mut Wakes::default());
        })?;

    let file = FileSource::new(path, clock.clone());
    let sqlite = Arc::new(Sqlite { file, readers, writer: WriterHandle(writer) });
    let locks = LockManager::on_database(sqlite.clone());
    Ok(Opened {
        store: Store::new(sqlite.clone(), locks),
        source: sqlite.clone(),
        closed: Some(closed),
        backup: Some(sqlite),
    })
}

/// What every handle to one open database holds.
struct Sqlite {
    file: FileSource,
    /// These close first, so that the writer is the last connection and folds the log into the file.
    readers: Readers,
    writer: WriterHandle,
}

/// Has the writer's thread finish its work and close, when dropped.
struct WriterHandle(Arc<SqliteWriter>);

impl Drop for WriterHandle {
    fn drop(&mut self) {
        self.0.queue.close();
    }
}

impl LeaseDatabase for Sqlite {
    fn core(&self) -> &LockCore {
        &self.writer.0.replica.core
    }

    fn has_replica(&self) -> bool {
        true
    }

    fn submit(&self, job: LeaseJob, is_blocking: bool) {
        self.writer.0.submit(SqliteJob::Lease(Box::new(job)), is_blocking);
    }

    fn defer(&self, op: DeferredOp) {
        self.writer.0.defer(op, Duration::ZERO);
    }

    fn defer_lazily(&self, op: DeferredOp) {
        self.writer.0.defer(op, LAZY_DELAY);
    }
}

impl StoreBackend for Sqlite {
    fn read(
        self: Arc<Self>,
        query: Query,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<Fetched>> {
        // The task waits for its slot too, so a caller that is not polled keeps none from others.
        Box::pin(run_task(deadline, Effect::None, DATABASE, async move |mut task| {
            let limit = task.deadline.time_limit();
            self.readers.files.check_before_reading()?;
            if let Some(fetched) = self.writer.0.read_if_idle(&query, &limit)? {
                return Ok(fetched);
            }
            loop {
                let slot = self.readers.pool.acquire(&mut task.deadline).await?;
                if let Some(fetched) = self.readers.read(slot, &query, &limit)? {
                    return Ok(fetched);
                }
                task.deadline.check().await.map_err(|why| why.waiting_for(DATABASE))?;
                // This lets the task be dropped, if its caller has gone.
                futures_lite::future::yield_now().await;
            }
        }))
    }

    fn submit(&self, job: WriteJob, is_blocking: bool) {
        self.writer.0.submit(SqliteJob::Write(Box::new(job)), is_blocking);
    }

    fn feed(&self) -> &Feed {
        &self.writer.0.feed
    }

    fn feed_is_watched(&self) {
        self.writer.0.queue.interrupt_worker();
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").finish_non_exhaustive()
    }
}
