//! The table as a copy of rows that processes share through a database.
//!
//! Each process keeps the whole table in memory. In a write transaction it takes in the rows that
//! others have changed, runs the rules on its copy, and writes back the rows that this changed. So
//! a database stores opaque rows and a log of their ids, and knows no rule.

use std::mem;
use std::task::Waker;

use super::ledger::{Access, Errand, Ledger, Moment, Sequel};
use super::table::{ProcessId, Row, RowId, Table};
use crate::error::{Code, Error, Result};
use crate::rt::sync::Mutex;
use crate::rt::{Clock, Time};

/// How many changes a database's log keeps. A process that is further behind reads every row.
const LOG_LENGTH: u64 = 1024;

/// The state of the shared table as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// The number of the last entry in the log. Entries are numbered from one, with no gaps.
    pub(crate) logged: u64,
    /// The highest id or fence given out.
    pub(crate) counter: u64,
}

/// A row's JSON, or `None` if the row has been removed.
pub(crate) type StoredRow = (RowId, Option<String>);

/// What a database offers within one transaction, whose reads all see one state.
pub(crate) trait LeaseRows {
    /// The time by which all of the database's processes judge expiry.
    fn now(&mut self) -> Result<Time>;

    fn head(&mut self) -> Result<Head>;

    /// The rows that the log names after entry `logged`, or every row if that is `None`.
    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>>;

    /// Stores `rows` and `head`, and logs the rows as the entries that end with `head.logged`.
    /// Log entries up to `forget` can go.
    fn save(&mut self, rows: &[StoredRow], head: Head, forget: u64) -> Result<()>;

    /// This process, which from now on is alive to the others. Called only while writing.
    fn process(&mut self) -> Result<ProcessId>;

    /// Those of `processes` that have died.
    fn dead(&mut self, processes: Vec<ProcessId>) -> Result<Vec<ProcessId>>;
}

/// Only one [`Round`] or [`refresh`](Self::refresh) may run at a time. The backend sees to that.
#[derive(Debug)]
pub(crate) struct Replica {
    pub(super) ledger: Ledger,
    /// The state that the table is a copy of, or `None` if it may differ from every state.
    head: Mutex<Option<Head>>,
    errands: Mutex<Vec<Errand>>,
}

impl Replica {
    /// `on_due` is woken when time alone calls for a [`Round`].
    pub(crate) fn new(clock: Clock, on_due: Waker) -> Self {
        let ledger = Ledger::new(Table::replica(), None, clock, on_due);
        Self { ledger, head: Mutex::new(None), errands: Mutex::default() }
    }

    /// Declare this before any lock that a round or a refresh runs inside.
    pub(crate) fn sequel(&self) -> Sequel<'_> {
        self.ledger.sequel()
    }

    /// Whether anyone here is queued, and so needs [`refresh`](Self::refresh) called on changes.
    pub(crate) fn has_waiters(&self) -> bool {
        self.ledger.with(|access| access.has_waiters())
    }

    /// Whether a round that has failed has to be tried again without being asked for.
    pub(crate) fn has_duties(&self) -> bool {
        let owes = !self.errands.lock().is_empty();
        owes || self.has_waiters()
    }

    pub(super) fn owe(&self, errand: Errand) {
        self.errands.lock().push(errand);
    }

    /// Catches up in a read transaction, and wakes the waiters that others have called.
    pub(crate) fn refresh(&self, rows: &mut dyn LeaseRows, sequel: &mut Sequel<'_>) -> Result<()> {
        let (head, now) = self.catch_up(rows)?;
        *self.head.lock() = Some(head);
        self.ledger.with(|access| access.settle(now, sequel));
        Ok(())
    }

    /// Whether a round is called for because a process has died or the wall clock has jumped.
    pub(crate) fn needs_tending(&self, rows: &mut dyn LeaseRows) -> Result<bool> {
        let (due, processes) =
            self.ledger.with(|access| (access.table().next_due(), access.table().processes()));
        Ok(due <= rows.now()? || !rows.dead(processes)?.is_empty())
    }

    /// Starts work on the table, inside a transaction that keeps other processes from changing it.
    pub(crate) fn begin(&self, rows: &mut dyn LeaseRows) -> Result<Round<'_>> {
        let (head, now) = self.catch_up(rows)?;
        self.ledger.with(|access| access.table().advance(now.table));
        Ok(Round { replica: self, head, now, errands: Vec::new() })
    }

    /// Leaves `self.head` as `None`, so that a failure from here on leads to a full reload.
    fn catch_up(&self, rows: &mut dyn LeaseRows) -> Result<(Head, Moment)> {
        let known = self.head.lock().take();
        let head = rows.head()?;
        if known != Some(head) {
            let logged = known.map(|known| known.logged);
            let logged =
                logged.filter(|&logged| (logged + 1..=logged + LOG_LENGTH).contains(&head.logged));
            let changes: Vec<_> =
                rows.load(logged)?.into_iter().map(decode).collect::<Result<_>>()?;
            // Going on would give out a fence for the second time.
            if changes.iter().any(|(id, _)| id.0 > head.counter) {
                return Err(Error::new(Code::Corrupt, "the database's fence counter is damaged"));
            }
            self.ledger.with(|access| {
                if logged.is_none() {
                    access.table().clear();
                    access.wake_all();
                }
                access.table().copy(head.counter, changes);
            });
        }
        // In this order, an alarm that is worked out from the two is early rather than late.
        let local = self.ledger.clock.now();
        Ok((head, Moment { local, table: rows.now()? }))
    }
}

/// For a database that runs some writes outside any round, and whose past can change.
#[cfg(feature = "postgres")]
impl Replica {
    /// Reads the table as it was last copied.
    pub(crate) fn peek<R>(&self, look: impl FnOnce(&mut Access<'_>) -> R) -> R {
        self.ledger.with(look)
    }

    /// Whether anyone is queued, in any process.
    pub(crate) fn has_queue(&self) -> bool {
        self.ledger.with(|access| access.table().has_queue())
    }

    /// Has the next round or refresh read every row. Neither may be running.
    pub(crate) fn forget(&self) {
        *self.head.lock() = None;
    }
}

fn decode((id, json): StoredRow) -> Result<(RowId, Option<Row>)> {
    // The parser's message could quote a secret.
    let damaged =
        |_| Error::new(Code::Corrupt, format!("lease {} in the database is damaged", id.0));
    Ok((id, json.map(|json| serde_json::from_str(&json)).transpose().map_err(damaged)?))
}

/// The table during one write transaction. If that fails, drop this: the next one reloads.
#[derive(Debug)]
pub(crate) struct Round<'a> {
    replica: &'a Replica,
    head: Head,
    now: Moment,
    /// Owed again unless the transaction commits.
    errands: Vec<Errand>,
}

impl Round<'_> {
    /// Clears away what the dead and the departed have left. It comes before any lease job.
    ///
    /// Call it once the last transaction's jobs are finished and this one's are chosen, so that no
    /// job overtakes an errand that came before it.
    pub(crate) fn tend(&mut self, rows: &mut dyn LeaseRows) -> Result<()> {
        self.errands.append(&mut self.replica.errands.lock());
        let process = rows.process()?;
        let dead = rows.dead(self.with(|access| access.table().processes()))?;
        self.with(|access| {
            access.table().act_as(process);
            dead.into_iter().for_each(|process| access.table().bury(process));
            self.errands.iter().for_each(|&errand| access.run(errand));
        });
        Ok(())
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Access<'_>) -> R) -> R {
        self.replica.ledger.with(work)
    }

    /// Writes back what has changed.
    pub(crate) fn save(&mut self, rows: &mut dyn LeaseRows) -> Result<()> {
        let (counter, changes) = self.with(|access| {
            let table = access.table();
            let mut ids = mem::take(&mut table.journal().changed);
            ids.sort_unstable();
            ids.dedup();
            let encode = |id| Ok((id, table.row(id).map(serde_json::to_string).transpose()?));
            (table.counter(), ids.into_iter().map(encode).collect::<serde_json::Result<Vec<_>>>())
        });
        let changes = changes.map_err(Error::other)?;
        if !changes.is_empty() {
            self.head = Head { logged: self.head.logged + changes.len() as u64, counter };
            rows.save(&changes, self.head, self.head.logged.saturating_sub(LOG_LENGTH))?;
        }
        Ok(())
    }

    pub(crate) fn committed(mut self, sequel: &mut Sequel<'_>) {
        self.errands.clear();
        *self.replica.head.lock() = Some(self.head);
        self.with(|access| access.settle(self.now, sequel));
    }
}

/// For a database whose crash ends every lease, so that some rounds need not survive one.
#[cfg(feature = "postgres")]
impl Round<'_> {
    pub(crate) fn has_changes(&self) -> bool {
        self.with(|access| !access.table().journal().changed.is_empty())
    }

    pub(crate) fn has_an_errand_for_a_reservation(&self) -> bool {
        self.errands.iter().any(|errand| match errand {
            Errand::Discard(handle) | Errand::Extend(handle, _) => {
                matches!(handle, super::Handle::Reservation(_))
            }
            Errand::Leave(..) | Errand::Unpin(..) => false,
        })
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        self.replica.errands.lock().append(&mut self.errands);
    }
}
