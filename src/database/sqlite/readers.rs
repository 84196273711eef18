//! The connections that reads use, so that they never queue behind a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::OpenFlags;

use super::connection::{Sql, pause, unless_busy};
use super::files::DatabaseFiles;
use super::records::RecordTables;
use super::schema::check_stored_format;
use crate::error::{Code, Result};
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, FairSemaphore};
use crate::store::{Isolation, ReadOutcome, View};

const MOST_CONNECTIONS: usize = 8;
/// How long a read keeps its thread while another process has the database locked.
const LONGEST_TRY: Duration = Duration::from_millis(10);

pub(super) struct Readers {
    /// A read holds one of these, so there are never more connections than permits.
    pub(super) permits: Arc<FairSemaphore>,
    idle: Mutex<Vec<Sql>>,
    files: Arc<DatabaseFiles>,
    clock: Clock,
}

impl Readers {
    pub(super) fn new(files: Arc<DatabaseFiles>, clock: Clock) -> Self {
        let permits = FairSemaphore::new(MOST_CONNECTIONS, clock.clone(), "the database");
        Self { permits, idle: Mutex::default(), files, clock }
    }

    pub(super) fn read(
        &self,
        isolation: Isolation,
        timeout: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<ReadOutcome> {
        self.files.check_in_place()?;
        let (mut connection, mut locked_since) = (self.idle.lock().pop(), None);
        let outcome = loop {
            match unless_busy(self.try_read(&mut connection, isolation, work)) {
                Ok(None) => {}
                done => break done.map(|_| ReadOutcome::Done),
            }
            let since = *locked_since.get_or_insert_with(Instant::now);
            pause(since);
            if since.elapsed() >= timeout.min(LONGEST_TRY) {
                break Ok(ReadOutcome::Locked);
            }
        };
        self.idle.lock().extend(connection);
        outcome
    }

    fn try_read(
        &self,
        connection: &mut Option<Sql>,
        isolation: Isolation,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<()> {
        let sql = match connection {
            Some(sql) => &*sql,
            None => {
                let sql = Sql::open(self.files.path(), OpenFlags::empty())?;
                // Folding the log into the database is left to the writer, which closes last.
                sql.keep_log_on_close()?;
                sql.enlarge_cache()?;
                connection.insert(sql)
            }
        };
        let _snapshot = (isolation == Isolation::Snapshot).then(|| sql.begin_read()).transpose()?;
        work(&mut RecordTables { sql, clock: &self.clock, leases: () }).map_err(|error| {
            // Tables that do not fit may be the work of a newer release.
            let is_corrupt = error.code() == Code::Corrupt;
            is_corrupt.then(|| check_stored_format(sql).err()).flatten().unwrap_or(error)
        })
    }
}
