//! The connections that reads use, so that they never queue behind a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::OpenFlags;

use super::connection::{Sql, pause, unless_busy};
use super::files::DatabaseFiles;
use super::records::RecordTables;
use super::schema::check_stored_format;
use super::syncs::sync_journal_name;
use crate::database::pool::{ConnectionPool, PoolSlot};
use crate::error::{Code, Result};
use crate::rt::{Clock, TimeLimit};
use crate::store::{Fetched, Query};

const MOST_CONNECTIONS: usize = 8;
/// How long a read keeps its thread while another process has the database locked.
const LONGEST_TRY: Duration = Duration::from_millis(10);

pub(super) struct Readers {
    /// A read needs no thread to wait for its slot, so a locked database ties up only a few.
    pub(super) pool: Arc<ConnectionPool<Sql>>,
    pub(super) files: Arc<DatabaseFiles>,
    clock: Clock,
}

impl Readers {
    pub(super) fn new(files: Arc<DatabaseFiles>, clock: Clock) -> Self {
        Self {
            pool: ConnectionPool::new(MOST_CONNECTIONS, Duration::MAX, clock.clone()),
            files,
            clock,
        }
    }

    /// Gives `None` if another process keeps the database locked. The caller then queues again.
    pub(super) fn read(
        &self,
        mut slot: PoolSlot<Sql>,
        query: &Query,
        limit: &TimeLimit,
    ) -> Result<Option<Fetched>> {
        let mut locked_since = None;
        loop {
            let fetched = unless_busy(self.try_read(&mut slot.connection, query, limit))?;
            if fetched.as_ref().is_some_and(|it| it.outcome.is_some()) && !self.files.has_log() {
                sync_journal_name(self.files.path())?;
            }
            if fetched.is_some() {
                return Ok(fetched);
            }
            let since = *locked_since.get_or_insert_with(Instant::now);
            pause(since);
            if since.elapsed() >= LONGEST_TRY {
                return Ok(None);
            }
        }
    }

    fn try_read(
        &self,
        connection: &mut Option<Sql>,
        query: &Query,
        limit: &TimeLimit,
    ) -> Result<Fetched> {
        let sql = match connection {
            Some(sql) => &*sql,
            None => {
                self.files.check_in_place()?;
                let sql = Sql::open(self.files.path(), OpenFlags::empty())?;
                // Folding the log into the database is left to the writer, which closes last.
                sql.keep_log_on_close()?;
                sql.enlarge_cache()?;
                connection.insert(sql)
            }
        };
        answer(sql, &self.clock, query, limit)
    }
}

/// Answers a query on a connection that is in no transaction.
pub(super) fn answer(
    sql: &Sql,
    clock: &Clock,
    query: &Query,
    limit: &TimeLimit,
) -> Result<Fetched> {
    let _snapshot = query.needs_snapshot().then(|| sql.begin_read()).transpose()?;
    query.run(&mut RecordTables { sql, clock, leases: () }, limit).map_err(|error| {
        // Tables that do not fit may be the work of a newer release.
        let is_corrupt = error.code() == Code::Corrupt;
        is_corrupt.then(|| check_stored_format(sql).err()).flatten().unwrap_or(error)
    })
}
