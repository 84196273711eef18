//! `list`, `get`, `put`, `delete` and `watch`.
//!
//! Values pass through as JSON text, so their numbers and the order of their keys stay as written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use leasehold::store::{Event, Inspector, Stored};
use leasehold::{Claim, Code, Collection, Database, Record, Version};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result, note};
use crate::files::{self, LONGEST_TEXT};
use crate::location::Location;
use crate::output::{Output, announce_wait, printable_json};
use crate::show::Table;

pub type Json = Box<RawValue>;

const HEADER: [&str; 3] = ["ID", "VERSION", "VALUE"];
/// How often a `watch` with nothing to print looks whether its reader has gone.
const CHECK_READER_EVERY: Duration = Duration::from_millis(500);

/// A record as it is printed, and as a line of an export.
#[derive(Serialize)]
pub struct Shown {
    id: String,
    version: Version,
    value: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
}

impl From<Record<Stored>> for Shown {
    fn from(Record { id, version, value, .. }: Record<Stored>) -> Self {
        let Stored { json, schema, expires_at_ms, .. } = value;
        Self { id, version, value: json, schema: Some(schema).filter(|&it| it > 0), expires_at_ms }
    }
}

impl Shown {
    fn row(self) -> [String; 3] {
        [self.id, self.version.to_string(), printable_json(self.value.get())]
    }
}

/// The name of a collection that is not one of the library's own.
///
/// Those hold secrets, such as the ids of sessions, and a write by hand would break their rules.
#[derive(clap::Args)]
pub struct Named {
    /// The collection's name
    #[arg(value_name = "COLLECTION")]
    pub name: String,
}

impl Named {
    pub fn open(&self, db: &Database) -> Result<Collection<Json>> {
        let collection = db.collection(&self.name);
        if !collection.is_internal() {
            return Ok(collection);
        }
        let message = format!("{:?} is the library's own; `jobs` shows a queue", self.name);
        Err(Failure::new(Code::InvalidInput, message))
    }

    pub fn reader(&self, db: &Database) -> Result<Inspector> {
        Ok(self.open(db)?.inspect())
    }

    /// A handle whose writes have this schema number. It is not for reading, so it upgrades nothing.
    pub fn writer(&self, db: &Database, schema: u32) -> Result<Collection<Json>> {
        Ok(self.open(db)?.schema(schema, |_, _| Ok(())))
    }

    /// Fails unless the collection has ever been written.
    pub fn check_exists(&self, db: &Database) -> Result {
        match self.version(db)? {
            Version::ZERO => Err(Failure::new(Code::NotFound, self.absence())),
            _ => Ok(()),
        }
    }

    /// Refuses to give new records the schema number 0 if the collection uses others. Its programs
    /// would take them for old records, and upgrade them.
    pub fn check_has_no_schema(&self, db: &Database) -> Result {
        let first = self.reader(db)?.list().limit(1).wait()?.records.pop();
        let Some(schema @ 1..) = first.map(|record| record.value.schema) else { return Ok(()) };
        let message = format!(
            "{:?} has records of schema {schema}; say with --schema which schema this JSON has",
            self.name
        );
        Err(Failure::new(Code::InvalidInput, message))
    }

    fn record(&self, db: &Database, id: &str) -> Result<Record<Stored>> {
        self.reader(db)?.get(id).wait()?.ok_or_else(|| {
            Failure::new(
                Code::NotFound,
                format_args!("there is no record {id:?} in {:?}", self.name),
            )
        })
    }

    fn version(&self, db: &Database) -> Result<Version> {
        Ok(self.reader(db)?.list().limit(1).wait()?.version)
    }

    /// The name may be mistyped.
    fn warn_if_absent(&self, version: Version) {
        if version == Version::ZERO {
            note(self.absence());
        }
    }

    /// What a write to the record has to claim, if the collection is guarded.
    fn guard_of(&self, db: &Database, id: &str) -> Option<Claim> {
        let info = db.collections().wait().ok()?.into_iter().find(|it| it.name == self.name)?;
        Some(Claim::exclusive(format!("{}/{id}", info.guard?)))
    }

    fn absence(&self) -> String {
        format!("nothing has ever been written to {:?}", self.name)
    }
}

/// Tries writes on an empty database in memory, so that the library's own rules refuse bad input before
/// the real database is opened.
pub struct Rehearsal(Collection<Json>);

impl Rehearsal {
    pub fn new(collection: &Named) -> Result<Self> {
        let rehearsal = Self(collection.writer(&Database::memory(), 0)?);
        rehearsal.0.len().wait()?;
        Ok(rehearsal)
    }

    pub fn put(&self, id: &str, value: &Json) -> leasehold::Result<()> {
        // The version is checked last, and keeps anything from being stored.
        match self.0.put(id, value).if_version(Version::new(1)).wait() {
            Err(error) if error.code() != Code::Conflict => Err(error),
            _ => Ok(()),
        }
    }
}

/// The options of every write.
#[derive(clap::Args)]
pub struct Patience {
    /// How long a write may take, with its wait for the holder of a guarded record
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    wait_ms: u64,
}

impl Patience {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.wait_ms)
    }

    fn announce_wait(&self, db: &Database, collection: &Named, id: &str) {
        if self.wait_ms > 0 {
            announce_wait(&db.locks(), || collection.guard_of(db, id));
        }
    }
}

/// List a collection's records, by id or by an index
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold list tasks
  leasehold list tasks --prefix bug- --limit 10
  leasehold list tasks --index by_status --equals todo --json")]
pub struct List {
    #[command(flatten)]
    collection: Named,
    /// List only the ids that start with this
    #[arg(long, value_name = "TEXT", conflicts_with = "index")]
    prefix: Option<String>,
    /// List in the order of this index. `status` shows which there are
    #[arg(long, value_name = "NAME")]
    index: Option<String>,
    /// List only the records whose first indexed field has this value. Repeat it for the next fields.
    /// What is not JSON is taken as a string
    #[arg(long, value_name = "VALUE", requires = "index", allow_negative_numbers = true)]
    equals: Vec<String>,
    /// Go from the last to the first
    #[arg(long)]
    reverse: bool,
    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl List {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let db = location.read_only()?;
        let reader = self.collection.reader(&db)?;
        let records = match &self.index {
            Some(index) => {
                let field = |text: &String| {
                    serde_json::from_str(text).or_else(|_| serde_json::value::to_raw_value(text))
                };
                let fields: serde_json::Result<Vec<Json>> = self.equals.iter().map(field).collect();
                let find =
                    reader.index(index).wait()?.find(fields.map_err(leasehold::Error::other)?);
                if self.reverse { find.reverse().stream() } else { find.stream() }
            }
            None => {
                self.collection.warn_if_absent(self.collection.version(&db)?);
                let list = reader.list().prefix(self.prefix);
                if self.reverse { list.reverse().stream() } else { list.stream() }
            }
        };
        let records = records.blocking().take(self.limit.unwrap_or(usize::MAX));
        out.list(HEADER, records.map(|record| Ok(record?.into())), Shown::row)
    }
}

/// Show one record
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold get tasks t1
  leasehold get tasks t1 --value > task.json")]
pub struct Get {
    #[command(flatten)]
    collection: Named,
    /// The record's id
    id: String,
    /// Print only its value, exactly as it is stored and as `put` takes it
    #[arg(long)]
    value: bool,
}

impl Get {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let record = self.collection.record(&location.read_only()?, &self.id)?;
        match self.value {
            true => out.verbatim(&record.value.json),
            false => out.list(HEADER, [Ok(record.into())], Shown::row),
        }
    }
}

/// Create a record, or replace it whole
///
/// Indexes, guards and watchers treat it like any server's write. It creates a database that is missing.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  leasehold put tasks t1 '{"title": "Fix the parser", "status": "todo"}'
  leasehold get tasks t1 --value | sed s/todo/done/ | leasehold put tasks t1 - --if-version 4"#)]
pub struct Put {
    #[command(flatten)]
    collection: Named,
    /// The record's id
    id: String,
    /// Its value, or - to read that from stdin
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    value: String,
    /// Write only if the record is at this version. 0 means that it must not exist
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Have it expire. Without this it is kept for good, even if it was to expire before
    #[arg(long, value_name = "N")]
    expires_in_ms: Option<u64>,
    /// The schema number of the value. By default, that of the record that it replaces
    #[arg(long, value_name = "N")]
    schema: Option<u32>,
    #[command(flatten)]
    patience: Patience,
}

impl Put {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let value = self.parse_value()?;
        Rehearsal::new(&self.collection)?.put(&self.id, &value)?;
        let schema = self.check(location.read_only_if_it_exists()?)?;

        let db = location.writable()?;
        self.patience.announce_wait(&db, &self.collection, &self.id);
        let collection = self.collection.writer(&db, schema)?;
        let put = collection.put(&self.id, &value).if_version(self.if_version.map(Version::new));
        let put = put.expires_in(self.expires_in_ms.map(Duration::from_millis));
        let Record { id, version, value, .. } = put.timeout(self.patience.timeout()).wait()?;
        if is_shown_record(&value) {
            note(
                "the value looks like a whole record from `get --json`; `get --value` prints only its value",
            );
        }
        // Expiry goes by the database's clock. This machine's has to do if the record has gone already.
        let expires_at_ms = self.expires_in_ms.map(|span| {
            let stored = collection.inspect().get(&id).wait().ok().flatten();
            let exact =
                stored.filter(|it| it.version == version).and_then(|it| it.value.expires_at_ms);
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            exact.unwrap_or(span.saturating_add(now.as_millis() as u64))
        });
        let schema = Some(schema).filter(|&it| it > 0);
        let shown = Shown { id, version, value, schema, expires_at_ms };
        out.list(HEADER, [Ok(shown)], Shown::row)
    }

    fn parse_value(&self) -> Result<Json> {
        let mut bytes = self.value.clone().into_bytes();
        if self.value == "-" {
            bytes.clear();
            let stdin = files::decoded(files::open(Path::new("-"))?.0);
            let read = stdin.take(LONGEST_TEXT).read_to_end(&mut bytes);
            if read.map_err(|cause| Failure::io("read the value", cause))? as u64 == LONGEST_TEXT {
                return Err(Failure::new(
                    Code::LimitExceeded,
                    "the value is too large for a record",
                ));
            }
        }
        let not_json = |why: &dyn Display| {
            Failure::new(Code::InvalidInput, format_args!("the value is not JSON: {why}"))
        };
        let text = files::text(&bytes).map_err(|why| not_json(&why))?;
        serde_json::from_str(text).map_err(|cause| {
            let failure = not_json(&cause);
            match text.contains('"') || text.trim().is_empty() {
                true => failure,
                false => failure
                    .and(r#"a string needs double quotes that the shell leaves, as in '"text"'"#),
            }
        })
    }

    /// Checks the write against the database as it is, and gives its schema number.
    fn check(&self, db: Option<Database>) -> Result<u32> {
        let db = db.unwrap_or_else(Database::memory);
        let old = self.collection.reader(&db)?.get(&self.id).wait()?;
        check_version(&self.id, old.as_ref(), self.if_version)?;
        match self.schema.or(old.map(|old| old.value.schema)) {
            Some(schema) => Ok(schema),
            None => self.collection.check_has_no_schema(&db).map(|()| 0),
        }
    }
}

/// Whether a value has the fields of a [`Shown`]. A program's own value may have them too.
fn is_shown_record(value: &RawValue) -> bool {
    let fields = serde_json::from_str::<BTreeMap<String, IgnoredAny>>(value.get());
    let names = fields.unwrap_or_default().into_keys();
    names.filter(|name| name != "schema" && name != "expires_at_ms").eq(["id", "value", "version"])
}

fn check_version(id: &str, record: Option<&Record<Stored>>, expected: Option<u64>) -> Result {
    let found = record.map_or(0, |record| record.version.get());
    let Some(expected) = expected.filter(|&expected| expected != found) else { return Ok(()) };
    let state = record.map_or("does not exist".into(), |_| format!("is at version {found}"));
    let message = format!("the record {id:?} was expected at version {expected}, but {state}");
    Err(Failure::new(Code::Conflict, message))
}

/// Delete a record
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold delete tasks t1
  leasehold delete tasks t1 --if-version 4")]
pub struct Delete {
    #[command(flatten)]
    collection: Named,
    /// The record's id
    id: String,
    /// Delete it only if it is at this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    #[command(flatten)]
    patience: Patience,
}

impl Delete {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let Self { collection, id, if_version, patience } = self;
        let record = collection.record(&location.read_only()?, &id)?;
        check_version(&id, Some(&record), if_version)?;
        let db = location.writable()?;
        patience.announce_wait(&db, &collection, &id);
        let delete = collection.writer(&db, u32::MAX)?.delete(&id);
        delete.if_version(if_version.map(Version::new)).timeout(patience.timeout()).wait()?;
        out.done(&json!({ "id": id, "deleted": true }), format_args!("deleted the record {id:?}"))
    }
}

/// Follow a collection's changes, until interrupted
///
/// Of several quick changes to one record, it may show only the last. If it falls further behind than
/// the history goes, it shows `reset` and then all the present records.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold watch tasks
  leasehold watch tasks --since 0 --json")]
pub struct Watch {
    #[command(flatten)]
    collection: Named,
    /// Start after this version, in place of now. From 0 it starts with all the present records
    #[arg(long, value_name = "VERSION")]
    since: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum ShownEvent {
    Saved(Shown),
    Deleted { id: String, version: Version },
    Reset,
}

impl Watch {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let db = location.read_only()?;
        let (reader, now) = (self.collection.reader(&db)?, self.collection.version(&db)?);
        let since = self.since.map_or(now, Version::new);
        if since > now {
            let message =
                format!("--since is {since}, but the collection is only at version {now}");
            return Err(Failure::new(Code::InvalidInput, message));
        }
        self.collection.warn_if_absent(now);
        note(format_args!("watching {:?} from version {since}", self.collection.name));

        // The rows come one by one, so the header leaves room for them.
        let mut table = Table::new(["EVENT  ", "ID              ", "VERSION", "VALUE"]);
        for event in reader.watch(since).timeout(CHECK_READER_EVERY).blocking() {
            let event = match event {
                Ok(Event::Saved(record)) => ShownEvent::Saved(record.into()),
                Ok(Event::Deleted { id, version, .. }) => ShownEvent::Deleted { id, version },
                Ok(_) => ShownEvent::Reset,
                Err(error) if error.code() == Code::TimedOut => {
                    out.check_reader()?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            if out.is_json {
                out.json(&event)?;
            } else {
                table.push(event.row());
                table.write(out)?;
            }
            out.flush()?;
        }
        Ok(())
    }
}

impl ShownEvent {
    fn row(self) -> [String; 4] {
        let (event, [id, version, value]) = match self {
            Self::Saved(record) => ("saved", record.row()),
            Self::Deleted { id, version } => ("deleted", [id, version.to_string(), String::new()]),
            Self::Reset => ("reset", Default::default()),
        };
        [event.into(), id, version, value]
    }
}
