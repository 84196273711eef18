//! The kinds of failure.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of an [`Error`](crate::Error). It displays and serialises in snake case.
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
}

impl Code {
    /// The advice that a report gives unless it has something more specific to say.
    pub(super) fn next_step(self) -> &'static str {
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
            Self::Other => "Try again, and tell the operator if it lasts.",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
