//! Stdout, which has tables for people or lines of JSON for programs.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anstream::AutoStream;
use leasehold::{Claim, LockManager};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result, note};
use crate::show::{Table, is_unprintable};

/// How many rows of a long table are aligned and printed together.
const ROWS_AT_ONCE: usize = 1000;

pub struct Output {
    pub is_json: bool,
    stream: BufWriter<AutoStream<Stdout>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        // JSON has no colours to strip.
        let stream = if is_json { AutoStream::always_ansi } else { AutoStream::auto };
        Self { is_json, stream: BufWriter::new(stream(io::stdout())) }
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result {
        let text = serde_json::to_string(value).map_err(leasehold::Error::other)?;
        Ok(writeln!(self, "{}", printable_json(&text))?)
    }

    /// Prints a value byte for byte, unless that could drive a terminal.
    pub fn verbatim(&mut self, value: &RawValue) -> Result {
        if io::stdout().is_terminal() {
            return self.json(&value);
        }
        self.flush()?;
        // The stream would strip what it takes for a colour.
        Ok(writeln!(io::stdout(), "{value}")?)
    }

    /// Prints any number of items, each as JSON or as its `row` of a table.
    pub fn list<T: Serialize, const N: usize>(
        &mut self,
        header: [&str; N],
        items: impl IntoIterator<Item = Result<T>>,
        row: impl Fn(T) -> [String; N],
    ) -> Result {
        if self.is_json {
            return items.into_iter().try_for_each(|item| self.json(&item?));
        }
        let mut table = Table::new(header);
        for (count, item) in (1..).zip(items) {
            table.push(row(item?));
            if count % ROWS_AT_ONCE == 0 {
                table.write(self)?;
            }
        }
        Ok(table.write(self)?)
    }

    /// Says what has been done: to a program on stdout, or to a person on stderr.
    pub fn done(&mut self, facts: &impl Serialize, message: impl Display) -> Result {
        if self.is_json {
            return self.json(facts);
        }
        note(message);
        Ok(())
    }

    /// Flushes, and fails if the reader has gone. Otherwise a command that follows a quiet database
    /// would not notice that until it next had something to print.
    pub fn check_reader(&mut self) -> Result {
        self.flush()?;
        if is_closed() { Err(Failure::silent(0)) } else { Ok(()) }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// The same JSON, with an escape for each character that a terminal should not get. In compact JSON
/// those occur only inside strings.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for char in json.chars() {
        match is_unprintable(char) {
            true => shown += &format!("\\u{:04x}", u32::from(char)),
            false => shown.push(char),
        }
    }
    shown
}

/// Tells a person at a terminal whom a request for `claims` is about to wait for. A failure to find that
/// out is left for the request to meet.
pub fn announce_wait<C: IntoIterator<Item = Claim>>(
    locks: &LockManager,
    claims: impl FnOnce() -> C,
) {
    if io::stderr().is_terminal()
        && let Some(holder) = locks.conflicts(claims()).wait().unwrap_or_default().first()
    {
        let owner = holder.owner.as_deref().unwrap_or("an unnamed owner");
        note(format_args!("waiting for {owner} (fence {})", holder.fence));
    }
}

/// Such as "1 record" or "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(unix)]
fn is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// Only a write tells.
#[cfg(windows)]
fn is_closed() -> bool {
    false
}
