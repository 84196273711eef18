//! Writes a whole database as text that any backend can be filled from.
//!
//! A dump is the rows of one [`ReadTransaction`] as [`lines`]. A restore reads those into one transaction,
//! a batch at a time, and commits only after the last line has vouched for the others. Either keeps in
//! memory one batch, the head of each collection and the id of each reservation. A dump also keeps the rows
//! of the lease table.

mod lines;
mod relay;

use std::collections::{BTreeMap, HashSet};
use std::io::{Read, Write};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::lines::{Line, LineReader, LineWriter};
use self::relay::Relay;
use super::handle::{Database, DatabaseBuilder};
use super::location::Location;
use super::source::{ReadTransaction, Requester, Sink, StoredCollection, StoredRecord, run};
use crate::bounds::LABEL_BYTES;
use crate::error::{Code, Error, Quoted, Result};
use crate::json::Json;
use crate::lock::StandingReservation;
use crate::report::Version;
use crate::request::Request;
use crate::rt::{Effect, Time};
use crate::secret::Secret;
use crate::store::{
    Address, CollectionHead, IdempotencyRecord, Mutation, RecordRow, SettingsReader,
};

/// About how much a restore sends to the database at once.
const BATCH_BYTES: usize = 1 << 20;
/// Versions and fences stay below this.
const COUNTER_LIMIT: u64 = 1 << 53;

/// How much a [dump](Database::dump) holds.
///
/// # Examples
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// # let folder = tempfile::tempdir()?;
/// let db = leasehold::Database::open(folder.path().join("state.db")).wait()?;
/// db.collection::<u32>("votes").put("t1", &7).wait()?;
///
/// let (_, summary) = db.dump(std::io::sink()).wait()?;
/// assert_eq!((summary.collections, summary.records), (1, 1));
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
// Its JSON is part of the format of a dump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "How much a dump holds."))]
#[non_exhaustive]
pub struct DumpSummary {
    /// The collections, with the internal ones.
    pub collections: u64,
    /// The records of those, which include jobs and sessions.
    pub records: u64,
    /// The live reservations.
    pub reservations: u64,
    /// The retry keys that had not expired.
    pub retry_keys: u64,
}

impl Database {
    /// Writes all that the database holds at one instant, while others go on, and gives the writer back.
    ///
    /// The dump is JSON Lines, from which [`restore`](Self::restore) fills a database of either kind. It has
    /// every write that was acknowledged before the call: the records and their change feeds, indexes,
    /// guards, queues, shared sessions, reservations and retry keys. It has no lease, since a lease ends
    /// with its process. **It holds the secrets of reservations and sessions**, so keep it private.
    ///
    /// It is streamed, buffered and flushed, on another thread. It holds up no writer, except with
    /// [`Journal::Rollback`](super::Journal::Rollback). The timeout covers all of it, so raise that for a
    /// large database.
    ///
    /// # Errors
    ///
    /// - `storage` if the writer fails. The error's source is then the writer's.
    /// - `corrupt` if the database is damaged in a way that a restore would refuse.
    /// - `invalid_input` in memory.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped or fails, a restore refuses what has been written, unless it is whole.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use leasehold::Database;
    /// # let folder = tempfile::tempdir()?;
    /// # let [old, new] = ["old.db", "new.db"].map(|name| folder.path().join(name));
    /// let db = Database::open(&old).wait()?;
    /// db.collection::<u32>("votes").put("t1", &7).wait()?;
    /// let (dump, _) = db.dump(Vec::new()).wait()?;
    ///
    /// // This could as well be a `postgres://` URL.
    /// Database::restore(&new, std::io::Cursor::new(dump)).wait()?;
    /// let moved = Database::open(&new).wait()?;
    /// assert_eq!(moved.collection::<u32>("votes").get("t1").wait()?.unwrap().value, 7);
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dump<W: Write + Send + 'static>(&self, writer: W) -> Request<(W, DumpSummary)> {
        let source = self.source.clone();
        Request::new(self.clock(), async move |mut deadline| {
            run(&mut deadline, Effect::None, "the dump", move |requester, _| {
                let writer = Relay::new(writer, requester);
                let (writer, summary) = dump(&mut *source.begin(requester)?, writer, requester)?;
                Ok((writer.into_inner(), summary))
            })
            .await
        })
    }

    /// Fills the empty database at `location` from a [dump](Self::dump), in one transaction.
    ///
    /// The database is set up if it is new. Records keep their versions and the times at which they expire,
    /// and indexes are built afresh. A reservation keeps its id and its fence, and has as long left as it had
    /// when it was dumped. A job that was running under a lease has used that attempt. It is taken again if it
    /// has another, and is otherwise failed until it is [retried](crate::Queue::retry).
    ///
    /// Later versions and fences are above all that had been given out before the dump. Those that the old
    /// database gave out after it are given out again, so stop its writers first if you are moving it.
    ///
    /// The dump is streamed and buffered, on another thread. The timeout covers all of it, so raise that
    /// for a large one.
    ///
    /// # Errors
    ///
    /// - `already_exists` if the database has a collection, a lease or a retry key.
    /// - `invalid_input` if this is not a dump, and `unsupported_format` if it is from a newer release.
    /// - `corrupt` if it is truncated or damaged. The message names the line.
    /// - `storage` if the reader fails, and the errors of [`open`](Self::open).
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped or fails, or the process is killed, all is restored or nothing. A SQLite
    /// file that it has created may stay, with no tables in it.
    pub fn restore(
        location: impl AsRef<Path>,
        dump: impl Read + Send + 'static,
    ) -> Request<DumpSummary> {
        Self::builder().restore(location, dump)
    }
}

impl DatabaseBuilder {
    /// Fills an empty database, as [`Database::restore`] does.
    ///
    /// # Cancel safety
    ///
    /// As for [`Database::restore`].
    pub fn restore(
        self,
        location: impl AsRef<Path>,
        dump: impl Read + Send + 'static,
    ) -> Request<DumpSummary> {
        let (location, settings) = (Location::parse(location.as_ref()), self.0);
        Request::new(&settings.clock.clone(), async move |mut deadline| {
            if settings.is_read_only {
                return Err(super::read_only::refusal());
            }
            let location = location?;
            run(&mut deadline, Effect::Write, "the restore", move |requester, task| {
                let (mut lines, last_fence) = LineReader::start(Relay::new(dump, requester))?;
                location.restore(settings, requester, &mut |sink| {
                    fill(sink, &mut lines, last_fence, requester)?;
                    task.begin()
                })?;
                Ok(lines.counts())
            })
            .await
        })
    }
}

fn dump<W: Write>(
    database: &mut dyn ReadTransaction,
    writer: W,
    requester: &Requester,
) -> Result<(W, DumpSummary)> {
    let (leases, last_fence) = (database.leases()?, database.last_fence()?);
    let last_fence = last_fence.max(leases.highest_id());
    let mut lines = LineWriter::start(writer, database.now(), last_fence)?;

    // A dump that could not be restored is no backup, so each line has to pass the restore's checks.
    let mut checked = Restored { last_fence, ..Restored::default() };
    let mut write = |line: Line| {
        requester.check()?;
        checked
            .check(&line)
            .map_err(|why| Error::new(Code::Corrupt, format!("the database is damaged: {why}")))?;
        lines.write(&line)
    };
    for StoredCollection { name, head, .. } in database.collections()? {
        let CollectionHead { version, floor, settings, .. } = head;
        write(Line::Collection { name, version, floor, settings })?;
    }
    database.records(false, &mut |StoredRecord { address, row, .. }| {
        let (Address { collection, id }, RecordRow { version, created, value, expires_at, schema }) =
            (address, row);
        let schema = (schema > 0).then_some(schema);
        write(Line::Record { collection, id, version, created, expires_at, schema, value })
    })?;
    leases.into_reservations().map(Line::Reservation).try_for_each(&mut write)?;
    database.retry_keys(&mut |(key, IdempotencyRecord { expires_at, json })| {
        write(Line::RetryKey { key, expires_at, outcome: json })
    })?;
    lines.finish()
}

fn fill(
    sink: &mut dyn Sink,
    lines: &mut LineReader<impl Read>,
    last_fence: u64,
    requester: &Requester,
) -> Result<()> {
    if last_fence >= COUNTER_LIMIT {
        return Err(lines.damaged("the last fence is out of range"));
    }
    let mut restored = Restored { last_fence, ..Restored::default() };
    while let Some(line) = lines.next()? {
        requester.check()?;
        restored.check(&line).map_err(|why| lines.damaged(why))?;
        restored.add(line, lines.line_bytes());
        if restored.batch_bytes >= BATCH_BYTES
            && let Err(refusal) = restored.flush(sink)
        {
            // If the dump is damaged, that is the likelier cause, and the one to report.
            while lines.next()?.is_some() {
                requester.check()?;
            }
            return Err(refusal);
        }
    }
    restored.flush(sink)?;
    let heads: Vec<_> =
        restored.collections.into_iter().map(|(name, (head, _))| (name, head)).collect();
    let sweeps =
        heads.iter().map(|(name, head)| (name.clone(), Version::ZERO, head.floor)).collect();
    sink.apply(Mutation { sweeps, heads, ..Mutation::default() })?;
    sink.raise_fence(last_fence)
}

/// What the lines so far have said, and those of them that are yet to be sent to the database.
#[derive(Default)]
struct Restored {
    last_fence: u64,
    collections: BTreeMap<Arc<str>, (CollectionHead, SettingsReader)>,
    index_ids: HashSet<[u8; 8]>,
    reservation_ids: HashSet<Secret>,
    batch: Mutation,
    reservations: Vec<StandingReservation>,
    batch_bytes: usize,
}

impl Restored {
    /// Says why no database could hold what `line` has, without quoting a secret. The id of a record may
    /// be one.
    fn check(&mut self, line: &Line) -> Result<(), String> {
        let require =
            |holds: bool, why: &dyn Fn() -> String| if holds { Ok(()) } else { Err(why()) };
        let is_json = |text: &str| Json::parse(text, "it").is_ok();
        match line {
            Line::Collection { name, version, floor, settings } => {
                let reader = SettingsReader::new(name, settings)
                    .map_err(|it| it.report().message.clone())?;
                let is_sound = LABEL_BYTES.check_given("", name).is_ok()
                    && (floor.get()..COUNTER_LIMIT).contains(&version.get())
                    && reader.index_ids().all(|id| self.index_ids.insert(id));
                require(is_sound, &|| {
                    format!("the collection {} is not a possible one", Quoted(name))
                })?;
                let (version, floor, settings) = (*version, *floor, settings.clone());
                let head = CollectionHead { version, floor, len: 0, settings };
                self.collections.insert(name.clone(), (head, reader));
                Ok(())
            }
            Line::Record { collection, id, version, created, expires_at, value, .. } => {
                let record = |fault| {
                    format!("the record of {} at version {version} {fault}", Quoted(collection))
                };
                require(self.collections.contains_key(collection), &|| {
                    record("has no collection")
                })?;
                require(value.as_deref().is_none_or(is_json), &|| record("is not JSON"))?;
                let is_sound = LABEL_BYTES.check_given("", id).is_ok()
                    && (created.get().max(1)..COUNTER_LIMIT).contains(&version.get())
                    && expires_at.is_none_or(|at| at <= Time::LAST);
                require(is_sound, &|| record("has an impossible id, version or expiry"))
            }
            Line::Reservation(it) => {
                let is_sound = it.id_if_sound().is_some_and(|id| self.reservation_ids.insert(id))
                    && (1..=self.last_fence).contains(&it.fence.0);
                require(is_sound, &|| format!("reservation {} is not a possible one", it.fence.0))
            }
            Line::RetryKey { expires_at, outcome, .. } => {
                require(*expires_at <= Time::LAST && is_json(outcome), &|| {
                    "a retry key cannot be read".into()
                })
            }
            Line::Header { .. } | Line::End { .. } => Ok(()),
        }
    }

    /// Adds a line that has been [checked](Self::check) to the batch.
    fn add(&mut self, line: Line, bytes: usize) {
        self.batch_bytes += bytes;
        match line {
            Line::Record { collection, id, version, created, expires_at, schema, value } => {
                let (head, settings) =
                    self.collections.get_mut(&collection).expect("it was checked");
                (head.version, head.len) =
                    (head.version.max(version), head.len + u64::from(value.is_some()));
                let address = Address { collection, id };
                let entries =
                    value.as_deref().map(|it| settings.entries(&address.id, Json::trusted(it)));
                if let Some(entries) = entries.filter(|entries| !entries.is_empty()) {
                    self.batch_bytes += entries.iter().map(|entry| entry.len()).sum::<usize>();
                    self.batch.entries.push((address.clone(), entries));
                }
                let (expires_at, schema) = match value {
                    Some(_) => (expires_at, schema.unwrap_or_default()),
                    None => (None, 0),
                };
                self.batch
                    .rows
                    .push((address, RecordRow { version, created, value, expires_at, schema }));
            }
            Line::Reservation(reservation) => self.reservations.push(reservation),
            Line::RetryKey { key, expires_at, outcome: json } => {
                self.batch.idempotency_records.push((key, IdempotencyRecord { expires_at, json }));
            }
            Line::Header { .. } | Line::Collection { .. } | Line::End { .. } => {}
        }
    }

    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.batch_bytes = 0;
        sink.apply(mem::take(&mut self.batch))?;
        sink.reserve(mem::take(&mut self.reservations))
    }
}
