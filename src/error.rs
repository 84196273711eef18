//! The crate's one error type.
//!
//! An [`Error`] is a boxed [`Report`] and an optional cause. The report's [`Code`] is for programs to
//! match on, and its message and next step are for a person or a model to read.

use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::{Conflict, Holder, Loss, Waiter, millis};

/// The result of any call in this crate.
///
/// # Examples
///
/// ```
/// fn port(text: &str) -> leasehold::Result<u16> {
///     text.parse().map_err(leasehold::Error::other)
/// }
/// assert_eq!(port("8080")?, 8080);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Source = Box<dyn StdError + Send + Sync + 'static>;

/// A failure: a [`Code`] for programs to match on, and a [`Report`] for a model to read.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, LockManager};
///
/// let locks = LockManager::new();
/// let _lease = locks.exclusive("src").owner("ada").wait()?;
///
/// let error = locks.exclusive("src/main.rs").timeout(Duration::ZERO).wait().unwrap_err();
/// assert_eq!(error.code(), Code::Busy);
/// assert_eq!(error.report().holders[0].owner.as_deref(), Some("ada"));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{}: {}", report.code, report.message)]
struct Inner {
    report: Report,
    source: Option<Source>,
}

/// What went wrong and what to do about it, as data that can be sent to a client.
///
/// It holds no secret. Details that do not apply are left out when it is serialised.
///
/// # Examples
///
/// ```
/// use leasehold::{Code, Error};
///
/// let error = Error::new(Code::NotFound, "there is no such board");
/// let json = serde_json::to_value(error.report())?;
/// assert_eq!(json["code"], "not_found");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What went wrong, and what to do about it.")
)]
#[non_exhaustive]
pub struct Report {
    /// The kind of failure.
    pub code: Code,
    /// What happened.
    pub message: String,
    /// What the caller can do next.
    pub next_step: String,
    /// The first few holders that are in the way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// The first few waiters that are ahead in the queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiters: Vec<Waiter>,
    /// How long to wait before trying again, such as until the holders in the way expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// The places that both sides of a merge changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// Why the lease is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
}

impl Error {
    /// Makes an error with the usual next step for its code.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self::from_report(Report {
            code,
            message: message.into(),
            next_step: code.next_step().to_owned(),
            holders: Vec::new(),
            waiters: Vec::new(),
            retry_after_ms: None,
            conflicts: Vec::new(),
            loss: None,
        })
    }

    /// Wraps an error of your own, with the code [`Code::Other`] and that error's message.
    ///
    /// [`source`](StdError::source) and [`into_source`](Self::into_source) give it back.
    pub fn other(source: impl Into<Box<dyn StdError + Send + Sync + 'static>>) -> Self {
        let source = source.into();
        Self::new(Code::Other, source.to_string()).with_source(source)
    }

    /// Replaces the report's advice on what to do next.
    #[must_use]
    pub fn with_next_step(self, next_step: impl Into<String>) -> Self {
        self.with(|report| report.next_step = next_step.into())
    }

    /// Tells the caller how long to wait before trying again, in the report's `retry_after_ms`.
    ///
    /// The time is rounded up to a whole millisecond. `None` leaves the report as it is.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    /// use leasehold::{Code, Error};
    ///
    /// let error = Error::new(Code::LimitExceeded, "the search service is throttling us")
    ///     .with_retry_after(Duration::from_micros(1_500_001));
    /// assert_eq!(error.report().retry_after_ms, Some(1501));
    /// assert_eq!(error.retry_after(), Some(Duration::from_millis(1501)));
    /// ```
    #[must_use]
    pub fn with_retry_after(self, wait: impl Into<Option<Duration>>) -> Self {
        let wait = wait.into().map(millis);
        self.with(|report| report.retry_after_ms = wait.or(report.retry_after_ms))
    }

    /// How long to wait before trying again, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.report.retry_after_ms.map(Duration::from_millis)
    }

    /// The kind of failure.
    pub fn code(&self) -> Code {
        self.0.report.code
    }

    /// The failure as serialisable data.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// Takes out the error that caused this one.
    pub fn into_source(self) -> Option<Box<dyn StdError + Send + Sync + 'static>> {
        self.0.source
    }

    /// Makes an error whose message is `context`, followed by its cause's.
    pub(crate) fn caused(code: Code, context: impl fmt::Display, cause: impl Into<Source>) -> Self {
        let cause = cause.into();
        Self::new(code, format!("{context}: {cause}")).with_source(cause)
    }

    /// Adds details to the report.
    pub(crate) fn with(mut self, details: impl FnOnce(&mut Report)) -> Self {
        details(&mut self.0.report);
        self
    }

    /// The same report without the source, for a failure that several callers share.
    pub(crate) fn duplicate(&self) -> Self {
        Self::from_report(self.0.report.clone())
    }

    fn from_report(report: Report) -> Self {
        Self(Box::new(Inner { report, source: None }))
    }

    fn with_source(mut self, source: Source) -> Self {
        self.0.source = Some(source);
        self
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("code", &self.code())
            .field("message", &self.0.report.message)
            .field("source", &self.0.source)
            .finish_non_exhaustive()
    }
}

/// The kind of an [`Error`]. It displays and serialises in snake case.
///
/// # Examples
///
/// ```
/// assert_eq!(leasehold::Code::LeaseLost.to_string(), "lease_lost");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The kind of a failure."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A lease was not granted in time.
    Busy,
    /// Any other wait reached its deadline.
    TimedOut,
    /// The caller's cancellation signal ended the wait.
    Cancelled,
    /// The lease or reservation has ended, for good.
    LeaseLost,
    /// Somebody else changed the same thing.
    Conflict,
    /// There is no such thing.
    NotFound,
    /// There already is such a thing.
    AlreadyExists,
    /// A session or a cursor is too old.
    Expired,
    /// What was called has been shut down.
    Closed,
    /// An input is too large, or a queue or quota is full.
    LimitExceeded,
    /// An input makes no sense.
    InvalidInput,
    /// A path leads out of the root folder.
    OutsideRoot,
    /// Stored data is damaged. It has been left as it is.
    Corrupt,
    /// Stored data is from a newer release. It has been left as it is.
    UnsupportedFormat,
    /// The disk or the database failed. Nothing was written.
    Storage,
    /// A write was started, and may or may not have been applied.
    OutcomeUnknown,
    /// An error of the caller's own, or one that fits no other code.
    Other,
    /// A stored record does not fit the type that it is read as. It has been left as it is.
    TypeMismatch,
}

impl Code {
    /// The advice that a report gives unless it has something more specific to say.
    fn next_step(self) -> &'static str {
        match self {
            Self::Busy => "Work on something else and try again, or wait longer.",
            Self::TimedOut => "Nothing was changed. Try again, or wait longer.",
            Self::Cancelled => "Nothing was changed. Call again if it is still needed.",
            Self::LeaseLost => "Claim it again, then read again: others may have changed it.",
            Self::Conflict => "Read it again, redo the change on what is there now, and save that.",
            Self::NotFound => "Check the name, or list what exists.",
            Self::AlreadyExists => "Choose another name, or change the one that exists.",
            Self::Expired => "Start again from the present state.",
            Self::Closed => "Open it again.",
            Self::LimitExceeded => "Send less, or try again when there is room.",
            Self::InvalidInput => "Correct the input and call again.",
            Self::OutsideRoot => "Use a path inside the root folder.",
            Self::Corrupt => "Ask the operator to repair the data or restore it from a backup.",
            Self::UnsupportedFormat => "Ask the operator to upgrade this program.",
            Self::Storage => "Nothing was changed. Try again, and tell the operator if it lasts.",
            Self::OutcomeUnknown => {
                "Repeat the call with the same retry key, or read to see whether it was applied."
            }
            Self::TypeMismatch => "Replace or delete the record, or tell the operator.",
            Self::Other => "Try again, and tell the operator if it lasts.",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Shows a user's text in a message: quoted, with control characters escaped, and cut if long.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(200) {
            Some((end, _)) => write!(f, "{:?}…", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_one_pointer_wide() {
        assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
    }

    #[test]
    fn an_error_shows_its_code_and_message() {
        let error = Error::new(Code::NotFound, "no board");
        assert_eq!(error.to_string(), "not_found: no board");
        let debug = r#"Error { code: NotFound, message: "no board", source: None, .. }"#;
        assert_eq!(format!("{error:?}"), debug);
        assert!(error.source().is_none());
    }

    #[test]
    fn a_wrapped_error_can_be_had_back() {
        let error = Error::other(fmt::Error);
        assert_eq!(error.code(), Code::Other);
        assert!(error.source().unwrap().is::<fmt::Error>());
        assert!(error.into_source().unwrap().downcast::<fmt::Error>().is_ok());
    }

    #[test]
    fn quoted_text_cannot_drive_a_terminal_or_flood_a_message() {
        assert_eq!(Quoted("a\u{1b}[2J\n").to_string(), r#""a\u{1b}[2J\n""#);
        assert_eq!(Quoted(&"é".repeat(500)).to_string(), format!("\"{}\"…", "é".repeat(200)));
    }
}
