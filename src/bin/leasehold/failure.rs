//! How the program ends early: with an exit status, and at most one line on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use leasehold::Code;

use crate::show::{printable, span};

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub const FAILED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
/// `EX_TEMPFAIL` of `sysexits.h`.
pub const BUSY: u8 = 75;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub message: Option<String>,
}

impl Failure {
    /// A failure that reads like one of the library's.
    pub fn new(code: Code, message: impl Display) -> Self {
        let status = if code == Code::Busy { BUSY } else { FAILED };
        Self { status, message: Some(format!("{code}: {message}")) }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { status: BAD_USAGE, message: Some(message.to_string()) }
    }

    pub fn silent(status: u8) -> Self {
        Self { status, message: None }
    }

    /// `attempt` completes "could not".
    pub fn io(attempt: impl Display, cause: io::Error) -> Self {
        let code = match cause.kind() {
            io::ErrorKind::NotFound => Code::NotFound,
            io::ErrorKind::AlreadyExists => Code::AlreadyExists,
            _ => Code::Storage,
        };
        Self::new(code, format_args!("could not {attempt}: {cause}"))
    }

    /// Adds a remark to the message.
    pub fn and(self, remark: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}; {remark}")), ..self }
    }
}

impl From<leasehold::Error> for Failure {
    fn from(error: leasehold::Error) -> Self {
        let failure = Self::new(error.code(), &error.report().message);
        let Some(holder) = error.report().holders.first() else { return failure };
        let since = holder.held_ms.map(|millis| format!(" was granted {} ago", span(millis)));
        failure.and(format_args!("fence {}{}", holder.fence, since.unwrap_or_default()))
    }
}

/// This is for stdout. The error of any other file has to name it, by [`Failure::io`].
impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            // The reader has all that it wants, as `head` does.
            io::ErrorKind::BrokenPipe => Self::silent(0),
            _ => Self::io("write the output", cause),
        }
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        if !error.use_stderr() {
            let _ = error.print();
            return Self::silent(0);
        }
        // Its paragraphs are the mistake, any tips, the usage, and a pointer to `--help`.
        let text = error.to_string();
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let wanted = paragraphs.filter(|paragraph| !paragraph.starts_with("For more information"));
        let one_line = |paragraph: &str| Vec::from_iter(paragraph.split_whitespace()).join(" ");
        let message = Vec::from_iter(wanted.map(one_line)).join("; ").replace("; Usage", "; usage");
        Self::usage(message)
    }
}

/// Reports a failure, and gives the program's status.
pub fn exit(outcome: Result) -> ExitCode {
    let Err(Failure { status, message }) = outcome else { return ExitCode::SUCCESS };
    message.into_iter().for_each(note);
    status.into()
}

/// Writes one line to stderr. Every message goes through here.
pub fn note(message: impl Display) {
    let line = format!("leasehold: {}\n", printable(&without_passwords(&message.to_string())));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A message repeats what was typed, and a URL may have been typed in place of any argument.
///
/// A password that was not percent-encoded can hold any character. So this hides up to the last place
/// where it could end, which is an `@`, or the `…` at which a long quotation was cut. A URL that has lost
/// its `://` is known by a `:` and then an `@` in one word.
fn without_passwords(message: &str) -> String {
    const HIDDEN: &str = "***";
    let mut message = message.to_owned();
    if let Some(user) = message.find("://").map(|scheme| scheme + 3)
        && let Some(start) = message[user..].find(':').map(|colon| user + colon + 1)
        && let Some(length) = message[start..].rfind(['@', '…'])
    {
        message.replace_range(start..start + length, HIDDEN);
    }
    let hide_in_word = |word: &str| match (word.find(':'), word.rfind('@')) {
        (Some(colon), Some(at)) if colon + 1 < at && !word.contains(HIDDEN) => {
            format!("{}{HIDDEN}{}", &word[..=colon], &word[at..])
        }
        _ => word.to_owned(),
    };
    message = message.split_inclusive(' ').map(hide_in_word).collect();
    if let Some(name) = message.find("password=") {
        let start = name + "password=".len();
        let length = message[start..].rfind(['"', '\'']).unwrap_or(message.len() - start);
        message.replace_range(start..start + length, HIDDEN);
    }
    message
}
