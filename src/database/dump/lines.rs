//! The text of a dump, which is a stored format.
//!
//! A dump is JSON Lines in UTF-8. Each line is an object with one member, which names its kind. The kinds
//! come in this order, and the lines of one kind in the order of their keys:
//!
//! | Kind | Key | How many |
//! |---|---|---|
//! | `leasehold_dump` | | One. It has the version of this format |
//! | `collection` | `name` | One for each collection |
//! | `record` | `collection`, `id` | One for each record, and one without a value for each deletion that the feed remembers |
//! | `reservation` | `fence` | One for each live reservation |
//! | `retry_key` | `key` | One for each that has not expired |
//! | `end` | | One. It has the counts, and the SHA-256 of the lines before it, each ended by a line feed |
//!
//! Stored JSON is carried as a string, so that it comes back byte for byte. Times are nanoseconds since the
//! Unix epoch. Index entries are left out, since they follow from the records and the settings.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::DumpSummary;
use crate::bounds::DUMP_LINE_BYTES;
use crate::error::{Code, Error, Result};
use crate::lock::StandingReservation;
use crate::report::Version;
use crate::rt::Time;
use crate::secret::Secret;

const DUMP_FORMAT: u64 = 1;
/// What a dump of any format starts with.
const MAGIC: &[u8] = br#"{"leasehold_dump":"#;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    #[serde(rename = "leasehold_dump")]
    Header {
        format: u64,
        #[serde(default)]
        taken_at: Time,
        #[serde(default)]
        last_fence: u64,
    },
    Collection {
        name: Arc<str>,
        version: Version,
        floor: Version,
        settings: Arc<str>,
    },
    Record {
        collection: Arc<str>,
        id: Arc<str>,
        version: Version,
        created: Version,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expires_at: Option<Time>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        schema: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        value: Option<Arc<str>>,
    },
    Reservation(StandingReservation),
    RetryKey {
        key: Secret,
        expires_at: Time,
        outcome: String,
    },
    End {
        counts: DumpSummary,
        sha256: String,
    },
}

/// Where a line belongs in a dump.
#[derive(PartialEq, PartialOrd)]
enum Position {
    Start,
    Header,
    Collection(Arc<str>),
    Record(Arc<str>, Arc<str>),
    Reservation(u64),
    RetryKey(Secret),
    End,
}

impl Line {
    fn position(&self) -> Position {
        match self {
            Self::Header { .. } => Position::Header,
            Self::Collection { name, .. } => Position::Collection(name.clone()),
            Self::Record { collection, id, .. } => Position::Record(collection.clone(), id.clone()),
            Self::Reservation(reservation) => Position::Reservation(reservation.fence.0),
            Self::RetryKey { key, .. } => Position::RetryKey(*key),
            Self::End { .. } => Position::End,
        }
    }
}

/// What the last line says of the others.
#[derive(Default)]
struct Tally {
    counts: DumpSummary,
    hasher: Sha256,
}

impl Tally {
    fn add(&mut self, line: &Line, text: &[u8]) {
        match line {
            Line::Collection { .. } => self.counts.collections += 1,
            Line::Record { value: Some(_), .. } => self.counts.records += 1,
            Line::Reservation(_) => self.counts.reservations += 1,
            Line::RetryKey { .. } => self.counts.retry_keys += 1,
            Line::Header { .. } | Line::Record { .. } | Line::End { .. } => {}
        }
        self.hasher.update(text);
        self.hasher.update("\n");
    }

    fn sha256(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }
}

pub(super) struct LineWriter<W: Write> {
    writer: BufWriter<W>,
    tally: Tally,
}

impl<W: Write> LineWriter<W> {
    pub(super) fn start(writer: W, taken_at: Time, last_fence: u64) -> Result<Self> {
        let writer = BufWriter::with_capacity(BUFFER_BYTES, writer);
        let mut this = Self { writer, tally: Tally::default() };
        this.write(&Line::Header { format: DUMP_FORMAT, taken_at, last_fence })?;
        Ok(this)
    }

    pub(super) fn write(&mut self, line: &Line) -> Result<()> {
        let mut text = serde_json::to_vec(line).map_err(Error::other)?;
        DUMP_LINE_BYTES.check("a line of the dump", text.len())?;
        self.tally.add(line, &text);
        text.push(b'\n');
        self.writer.write_all(&text).map_err(unwritable)
    }

    pub(super) fn finish(mut self) -> Result<(W, DumpSummary)> {
        let counts = self.tally.counts;
        self.write(&Line::End { counts, sha256: self.tally.sha256() })?;
        self.writer.flush().map_err(unwritable)?;
        Ok((self.writer.into_parts().0, counts))
    }
}

fn unwritable(cause: io::Error) -> Error {
    Error::caused(Code::Storage, "the dump cannot be written", cause)
        .with_next_step("What has been written is not a whole dump. Discard it, and try again.")
}

/// Gives lines that are well formed and in order. Only at the end is it known that they are the right ones.
pub(super) struct LineReader<R> {
    reader: BufReader<R>,
    /// The line that was read last, without its line break, and its number.
    text: Vec<u8>,
    number: u64,
    has_line_break: bool,
    position: Position,
    tally: Tally,
}

impl<R: Read> LineReader<R> {
    /// Reads the header, and gives its last fence too.
    pub(super) fn start(reader: R) -> Result<(Self, u64)> {
        let mut this = Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            text: Vec::new(),
            number: 0,
            has_line_break: false,
            position: Position::Start,
            tally: Tally::default(),
        };
        this.read_text(BUFFER_BYTES)?;
        if this.text.starts_with("\u{feff}".as_bytes()) {
            this.text.drain(.."\u{feff}".len());
        }
        if !this.text.starts_with(MAGIC) && (this.text.is_empty() || !MAGIC.starts_with(&this.text))
        {
            return Err(this.foreign());
        }
        match this.parse()? {
            Line::Header { format: DUMP_FORMAT, last_fence, .. } => Ok((this, last_fence)),
            Line::Header { format, .. } if format > DUMP_FORMAT => Err(Error::new(
                Code::UnsupportedFormat,
                format!(
                    "line 1 says that the dump has format {format}, and this release reads format {DUMP_FORMAT}"
                ),
            )),
            _ => Err(this.damaged("it is not a header")),
        }
    }

    /// The next line, or `None` once the whole dump has been found sound.
    pub(super) fn next(&mut self) -> Result<Option<Line>> {
        if self.position == Position::End {
            return Ok(None);
        }
        if !self.read_text(DUMP_LINE_BYTES.max)? {
            return Err(truncated(format_args!("it ends after line {}", self.number)));
        }
        let (counts, sha256) = match self.parse()? {
            Line::End { counts, sha256 } => (counts, sha256),
            line => return Ok(Some(line)),
        };
        if counts != self.tally.counts {
            return Err(
                self.damaged("its counts show that a line before it has been lost or added")
            );
        }
        if sha256 != self.tally.sha256() {
            return Err(self.damaged("its checksum shows that a line before it has been changed"));
        }
        match self.read_text(DUMP_LINE_BYTES.max)? {
            true => Err(self.damaged("it comes after the dump's end")),
            false => Ok(None),
        }
    }

    pub(super) fn counts(&self) -> DumpSummary {
        self.tally.counts
    }

    /// The size of the line that was read last.
    pub(super) fn line_bytes(&self) -> usize {
        self.text.len()
    }

    /// The error for the line that was read last. `why` must not quote it, since it may hold a secret.
    pub(super) fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::new(Code::Corrupt, format!("the dump is damaged at line {}: {why}", self.number))
            .with_next_step(USE_ANOTHER)
    }

    /// Reads the next line that is not blank, or as much of it as shows that it is too long.
    fn read_text(&mut self, most_bytes: usize) -> Result<bool> {
        loop {
            self.text.clear();
            let read =
                (&mut self.reader).take(most_bytes as u64 + 2).read_until(b'\n', &mut self.text);
            let unreadable = |cause| {
                let context = format!("line {} of the dump cannot be read", self.number + 1);
                Error::caused(Code::Storage, context, cause)
            };
            if read.map_err(unreadable)? == 0 {
                return Ok(false);
            }
            (self.number, self.has_line_break) = (self.number + 1, self.text.ends_with(b"\n"));
            self.text.truncate(self.text.trim_ascii_end().len());
            if !self.text.is_empty() {
                return Ok(true);
            }
        }
    }

    fn parse(&mut self) -> Result<Line> {
        if self.text.len() > DUMP_LINE_BYTES.max {
            return Err(
                self.damaged(format_args!("it has more than {} bytes", DUMP_LINE_BYTES.max))
            );
        }
        let line: Line =
            serde_json::from_slice(&self.text).map_err(|cause| match cause.column() {
                _ if cause.is_eof() && !self.has_line_break => {
                    truncated(format_args!("it ends in the middle of line {}", self.number))
                }
                column if cause.is_data() => {
                    self.damaged(format_args!("column {column} has what no dump has"))
                }
                column => self.damaged(format_args!("it stops being JSON at column {column}")),
            })?;
        let position = line.position();
        if position <= self.position {
            return Err(self.damaged("it is out of order, or repeats an earlier one"));
        }
        if position != Position::End {
            self.tally.add(&line, &self.text);
        }
        self.position = position;
        Ok(line)
    }

    fn foreign(&self) -> Error {
        let starts: [(&[u8], _); 5] = [
            (b"SQLite format 3", "it is a SQLite database, which can be opened as it is"),
            (b"PGDMP", "it is the work of pg_dump"),
            (b"\x1f\x8b", "it is compressed with gzip"),
            (b"\xff\xfe", "it is UTF-16, and a dump is UTF-8"),
            (b"\xfe\xff", "it is UTF-16, and a dump is UTF-8"),
        ];
        let why = match starts.iter().find(|(start, _)| self.text.starts_with(start)) {
            Some((_, why)) => why,
            None if self.text.is_empty() => "it is empty",
            None => "line 1 is not the header of one",
        };
        Error::new(Code::InvalidInput, format!("this is not a leasehold dump: {why}"))
            .with_next_step("Nothing was restored. Give a dump just as it was written.")
    }
}

const USE_ANOTHER: &str = "Nothing was restored. Use another copy of the dump, or make a new one.";

fn truncated(how: impl std::fmt::Display) -> Error {
    Error::new(Code::Corrupt, format!("the dump is truncated: {how}")).with_next_step(USE_ANOTHER)
}
