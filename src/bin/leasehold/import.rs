//! `import` and `export`: one collection, as JSON Lines.
//!
//! An import has two passes. The first checks every line and copies it to a temporary file, so a bad line
//! imports nothing, whether the input is a file or a pipe. The second writes those copies, in
//! transactions of a bounded size. What only the database can refuse, such as a duplicate in a unique
//! index, ends the second pass, and the message says which lines are in.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indicatif::ProgressBar;
use leasehold::{Code, Database};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::failure::{Failure, Result};
use crate::files::{self, LONGEST_TEXT, NewFile};
use crate::location::Location;
use crate::output::{Output, counted};
use crate::records::{Json, Named, Patience, Rehearsal, Shown};

/// A transaction ends at either of these. Other writers wait for it, so it is kept short.
const BATCH_RECORDS: u64 = 10_000;
const BATCH_BYTES: usize = 16 << 20;

/// Put the records of a JSON Lines file into a collection
///
/// Each line is an object with "id" and "value", as `export` writes it. A record replaces one with the same
/// id, and other records stay. Every line is checked first, so a bad line imports nothing. Up to 10,000
/// records or 16 MiB are written in one transaction. It creates a database that is missing.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  leasehold import tasks tasks.jsonl
  echo '{"id": "t1", "value": {"status": "todo"}}' | leasehold import tasks
  leasehold import users users.jsonl --id-field email"#)]
pub struct Import {
    #[command(flatten)]
    collection: Named,
    /// The file to read, or - for stdin [default: -]
    file: Option<PathBuf>,
    /// Take each whole line as a value, and its id from this field
    #[arg(long, value_name = "NAME")]
    id_field: Option<String>,
    /// The schema number of the lines that do not state one
    #[arg(long, value_name = "N")]
    schema: Option<u32>,
    #[command(flatten)]
    patience: Patience,
}

/// A line as `export` writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedLine {
    id: Json,
    value: Json,
    /// The database gives each record a new one.
    #[serde(default, rename = "version")]
    _version: IgnoredAny,
    schema: Option<u32>,
    expires_at_ms: Option<u64>,
}

/// A line that has passed the checks.
#[derive(Serialize, Deserialize)]
struct Checked {
    line: u64,
    id: String,
    value: Json,
    schema: Option<u32>,
    expires_at_ms: Option<u64>,
}

/// The outcome of the first pass.
struct Spool {
    file: File,
    records: u64,
    states_a_schema: bool,
}

impl Import {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        location.path_or_url()?;
        let name = &self.collection.name;
        if self.file.is_none() && Path::new(name).is_file() {
            return Err(Failure::usage(format_args!(
                "{name:?} is a file; name the collection first, and then the file or - for stdin"
            )));
        }
        let spool = self.check_lines().map_err(|failure| failure.and("nothing was imported"))?;
        let records = spool.records;
        if records > 0 {
            if self.schema.is_none()
                && !spool.states_a_schema
                && let Some(db) = location.read_only_if_it_exists()?
            {
                self.collection.check_has_no_schema(&db)?;
            }
            self.write(spool, &location.writable()?)?;
        }
        let message = format!("imported {}", counted(records, "record"));
        out.done(&json!({ "records": records }), message)
    }

    fn check_lines(&self) -> Result<Spool> {
        let rehearsal = Rehearsal::new(&self.collection)?;
        let path = self.file.as_deref().unwrap_or(Path::new("-"));
        let (input, _progress) = files::open_with_progress(path, "Checking")?;
        let mut input = BufReader::new(files::decoded(input));
        let mut spool = BufWriter::new(tempfile::tempfile().map_err(spool_failure)?);
        // Digests take the same memory however long the ids are.
        let mut first_lines = HashMap::<[u8; 16], u64>::new();
        let (mut bytes, mut states_a_schema) = (Vec::new(), false);
        for line in 1.. {
            bytes.clear();
            let read = input.by_ref().take(LONGEST_TEXT).read_until(b'\n', &mut bytes);
            if read.map_err(|cause| Failure::io(format_args!("read {path:?}"), cause))? == 0 {
                break;
            }
            let refuse =
                |code, why: &dyn Display| Failure::new(code, format!("line {line}: {why}"));
            let parsed = self.parse(line, &bytes).map_err(|why| refuse(Code::InvalidInput, &why));
            let Some(record) = parsed? else { continue };
            let rehearsed = rehearsal.put(&record.id, &record.value);
            rehearsed.map_err(|error| refuse(error.code(), &error.report().message))?;
            let digest = Sha256::digest(&record.id);
            if let Some(first) = first_lines.insert(std::array::from_fn(|at| digest[at]), line) {
                let why = format!("the id {:?} is on line {first} too", record.id);
                return Err(refuse(Code::InvalidInput, &why));
            }
            states_a_schema |= record.schema.is_some();
            serde_json::to_writer(&mut spool, &record).map_err(spool_failure)?;
        }
        let mut file = spool.into_inner().map_err(|error| spool_failure(error.into_error()))?;
        file.rewind().map_err(spool_failure)?;
        Ok(Spool { file, records: first_lines.len() as u64, states_a_schema })
    }

    /// Gives `None` for a blank line, and the reason for a bad one.
    fn parse(&self, line: u64, bytes: &[u8]) -> std::result::Result<Option<Checked>, String> {
        if bytes.len() as u64 == LONGEST_TEXT {
            return Err("it is too long for a record".into());
        }
        // Joining files with `cat` leaves byte-order marks inside.
        let text = files::text(bytes)?.trim_start_matches('\u{feff}').trim_end();
        if text.is_empty() {
            return Ok(None);
        }
        let whole: Json = serde_json::from_str(text).map_err(|cause| not_json(text, &cause))?;
        if !whole.get().starts_with('{') {
            return Err(format!("it is not an object; {ONE_A_LINE}"));
        }
        let (id, value, schema, expires_at_ms) = match &self.id_field {
            Some(name) => {
                let fields = serde_json::from_str::<HashMap<String, Json>>(whole.get());
                let id = fields.map_err(|cause| reason(&cause))?.remove(name);
                (id.ok_or_else(|| format!("it has no field {name:?}"))?, whole, None, None)
            }
            None => {
                let ExportedLine { id, value, schema, expires_at_ms, .. } =
                    serde_json::from_str(whole.get()).map_err(|cause| not_a_record(&cause))?;
                (id, value, schema, expires_at_ms)
            }
        };
        Ok(Some(Checked { line, id: id_of(&id)?, value, schema, expires_at_ms }))
    }

    fn write(&self, spool: Spool, db: &Database) -> Result {
        let progress = files::progress("Importing", Some(spool.records), files::Unit::Records);
        let records = serde_json::Deserializer::from_reader(BufReader::new(spool.file));
        let mut records = records.into_iter::<Checked>();
        let mut last_line = 0;
        while progress.position() < spool.records {
            let written = self.write_batch(&mut records, db, &progress);
            last_line = written.map_err(|(failure, is_in_doubt)| {
                let done = counted(progress.position(), "record");
                let doubt = format!("the next {BATCH_RECORDS} records or fewer may be in");
                let rest = if is_in_doubt { &doubt } else { "no later one is" };
                failure.and(match (last_line, is_in_doubt) {
                    (0, false) => "nothing was imported".into(),
                    (0, true) => doubt.replace("next", "first"),
                    _ => format!("the {done} up to line {last_line} are imported, and {rest}"),
                })
            })?;
        }
        Ok(())
    }

    /// Gives the last line that it has written. With a failure, it says whether the outcome is in doubt.
    fn write_batch(
        &self,
        records: &mut impl Iterator<Item = serde_json::Result<Checked>>,
        db: &Database,
        progress: &ProgressBar,
    ) -> std::result::Result<u64, (Failure, bool)> {
        let (mut batch, mut count, mut bytes, mut last_line) = (db.batch(), 0, 0, 0);
        while count < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some(record) = records.next()
        {
            let Checked { line, id, value, schema, expires_at_ms } =
                record.map_err(|cause| (spool_failure(cause), false))?;
            let collection = self.collection.writer(db, schema.or(self.schema).unwrap_or(0));
            batch = batch.put(&collection.map_err(|failure| (failure, false))?, &id, &value);
            batch = batch.expires_in(expires_at_ms.map(time_until));
            (count, bytes, last_line) = (count + 1, bytes + id.len() + value.get().len(), line);
        }
        batch.timeout(self.patience.timeout()).wait().map_err(|error| {
            let is_in_doubt = error.code() == Code::OutcomeUnknown;
            (error.into(), is_in_doubt)
        })?;
        progress.inc(count);
        Ok(last_line)
    }
}

const ONE_A_LINE: &str = "JSON Lines has one whole object on each line, as `jq -c` writes them";

fn not_json(text: &str, cause: &serde_json::Error) -> String {
    let hint = match text.trim_start().chars().next() {
        _ if text.contains('\r') => "; a CR alone does not end a line".into(),
        Some('{') if !cause.is_eof() => String::new(),
        _ => format!("; {ONE_A_LINE}"),
    };
    let column = cause.column();
    let around = text.char_indices().filter(|(at, _)| at.abs_diff(column) <= 12);
    let around = String::from_iter(around.map(|(_, char)| char));
    format!("it is not JSON at column {column}, in `{around}`: {}{hint}", reason(cause))
}

fn not_a_record(cause: &serde_json::Error) -> String {
    let hint = r#"a line has "id" and "value", unless --id-field names the id's field"#;
    format!("{}; {hint}", reason(cause))
}

/// serde's message without its position, which always says line 1.
fn reason(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason).to_owned()
}

fn id_of(id: &RawValue) -> std::result::Result<String, String> {
    let is_integer = id.get().trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    match serde_json::from_str(id.get()) {
        Ok(text) => Ok(text),
        Err(_) if is_integer => Ok(id.get().to_owned()),
        Err(_) => Err("the id is neither a string nor a whole number".into()),
    }
}

fn time_until(unix_millis: u64) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Duration::from_millis(unix_millis).saturating_sub(now)
}

fn spool_failure(cause: impl Into<io::Error>) -> Failure {
    Failure::io(format_args!("use a temporary file in {:?}", std::env::temp_dir()), cause.into())
}

/// Write a collection's records as JSON Lines, in the order of their ids
///
/// A record that is not changed meanwhile is written exactly once. For a copy of one instant, use `backup`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold export tasks tasks.jsonl
  leasehold export tasks | leasehold import tasks --db other.db")]
pub struct Export {
    #[command(flatten)]
    collection: Named,
    /// The file to create, or - for stdout. It must not exist
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl Export {
    pub fn run(self, location: &Location, out: &mut Output) -> Result {
        let db = location.read_only()?;
        self.collection.check_exists(&db)?;
        let total = self.collection.open(&db)?.len().wait()?;
        let progress = files::progress("Exporting", Some(total), files::Unit::Records);
        let records = self.collection.reader(&db)?.list().stream().blocking();
        let mut records = progress.wrap_iter(records).map(|record| record.map(Shown::from));

        if files::is_standard_stream(&self.file) {
            files::hide_if_stdout_is_terminal(&progress);
            return records.try_for_each(|record| out.json(&record?));
        }
        let file = NewFile::create(&self.file)?;
        let (mut writer, mut count) = (BufWriter::new(file.writer()?), 0);
        for record in records {
            let line = serde_json::to_string(&record?).map_err(leasehold::Error::other)?;
            writeln!(writer, "{line}").map_err(|cause| file.failure(cause))?;
            count += 1;
        }
        writer.into_inner().map_err(|error| file.failure(error.into_error()))?;
        file.finish()?;
        progress.finish_and_clear();
        let message = format!("exported {} to {:?}", counted(count, "record"), self.file);
        out.done(&json!({ "records": count }), message)
    }
}
