//! The connections that reads use, so that they never queue behind a commit.

use rusqlite::OpenFlags;

use super::connection::{Patience, Sql};
use super::file::DatabaseFile;
use super::records::Records;
use super::schema::check_stored_format;
use crate::error::{Code, Result};
use crate::rt::Clock;
use crate::rt::sync::os::{Condvar, Mutex};
use crate::store::{Isolation, View};

const MOST_CONNECTIONS: usize = 8;

#[derive(Debug)]
pub(super) struct Readers {
    file: DatabaseFile,
    clock: Clock,
    /// One for each read that may start. It is `None` until a read has needed its connection.
    idle: Mutex<Vec<Option<Sql>>>,
    returned: Condvar,
}

impl Readers {
    pub(super) fn new(file: DatabaseFile, clock: Clock) -> Self {
        let idle = Mutex::new((0..MOST_CONNECTIONS).map(|_| None).collect());
        Self { file, clock, idle, returned: Condvar::new() }
    }

    pub(super) fn read(
        &self,
        isolation: Isolation,
        patience: Patience,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<()> {
        let mut connection = self.take(patience)?;
        let result = patience.retry(|| {
            let sql = match &mut connection {
                Some(sql) => &*sql,
                none => {
                    self.file.check_in_place()?;
                    let sql = Sql::open(self.file.path(), OpenFlags::empty())?;
                    sql.enlarge_cache()?;
                    none.insert(sql)
                }
            };
            let _snapshot =
                (isolation == Isolation::Snapshot).then(|| sql.begin_read()).transpose()?;
            // Tables that do not fit may be the work of a newer release.
            work(&mut Records { sql, clock: &self.clock, leases: () }).map_err(|error| match error
                .code()
            {
                Code::Corrupt => check_stored_format(sql).err().unwrap_or(error),
                _ => error,
            })
        });
        self.idle.lock().push(connection);
        self.returned.notify_one();
        result
    }

    /// Closes the connections, once no read can be running.
    pub(super) fn close(&self) {
        self.idle.lock().clear();
    }

    fn take(&self, patience: Patience) -> Result<Option<Sql>> {
        let mut idle = self.idle.lock();
        loop {
            if let Some(connection) = idle.pop() {
                return Ok(connection);
            }
            match patience.left() {
                Some(left) => drop(self.returned.wait_for(&mut idle, left)),
                None => break,
            }
        }
        drop(idle);
        Err(patience.exhausted())
    }
}
