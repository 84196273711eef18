//! The limits on input, and the error for passing one.

use crate::error::{Code, Error, Result};

/// The most there may be of something.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bound {
    pub(crate) max: usize,
    /// Allowed on top, for a form that is larger than what is stored. Errors leave it out.
    pub(crate) slack: usize,
    unit: &'static str,
}

pub(crate) const KEY_BYTES: Bound = Bound::new(4 << 10, "bytes");
pub(crate) const KEY_SEGMENTS: Bound = Bound::new(256, "segments");
pub(crate) const CLAIMS: Bound = Bound::new(1024, "claims");
pub(crate) const RESERVATIONS: Bound = Bound::new(250_000, "reservations");
pub(crate) const WAITERS: Bound = Bound::new(100_000, "queued requests");
/// Ids, names, owners, purposes, reasons, groups and retry keys.
pub(crate) const LABEL_BYTES: Bound = Bound::new(1 << 10, "bytes");
pub(crate) const RECORD_BYTES: Bound = Bound::new(16 << 20, "bytes");
pub(crate) const TRANSACTION_RECORDS: Bound = Bound::new(1_000_000, "records");
pub(crate) const TRANSACTION_BYTES: Bound = Bound::new(512 << 20, "bytes");
pub(crate) const INDEXES: Bound = Bound::new(64, "indexes");
pub(crate) const INDEX_FIELDS: Bound = Bound::new(8, "fields");
pub(crate) const INDEX_ENTRIES: Bound = Bound::new(10_000, "entries");
pub(crate) const CURSOR_BYTES: Bound = Bound::new(8 << 10, "bytes");
/// The name of a queue or of something shared. With a label it fits a lock key, however both are escaped.
const NAME_BYTES: Bound = Bound::new(256, "bytes");
pub(crate) const SHARED_PERMITS: Bound = Bound::new(1024, "permits");
pub(crate) const DEPENDENCIES: Bound = Bound::new(1024, "jobs to come after");
/// With these, a job's record is within its limit whatever is added to it as it runs.
pub(crate) const JOB_PART_BYTES: Bound = Bound::new(4 << 20, "bytes");
pub(crate) const DEPENDENCY_BYTES: Bound = Bound::new(256 << 10, "bytes");
pub(crate) const SESSION_BYTES: Bound = Bound::new(1 << 20, "bytes");
pub(crate) const HANDLERS: Bound = Bound::new(4096, "handlers");
/// The resources that one subscriber follows.
pub(crate) const SUBSCRIPTIONS: Bound = Bound::new(1024, "resources");
pub(crate) const URI_BYTES: Bound = Bound::new(4 << 10, "bytes");
/// A write travels to the server as one message, which cannot have more than 1 GiB.
pub(crate) const POSTGRES_WRITE_BYTES: Bound = Bound::new(768 << 20, "bytes");
/// Below serde_json's 128, so that what was written can be read back inside an envelope.
pub(crate) const JSON_DEPTH: Bound = Bound::new(100, "levels of nesting");
pub(crate) const FILE_BYTES: Bound = Bound::new(64 << 20, "bytes");
/// One JSON-RPC message. The largest file has to fit, with its escapes.
pub(crate) const MESSAGE_BYTES: Bound = Bound::new(128 << 20, "bytes");
/// The largest outcome of a write has to fit, with its escapes.
pub(crate) const DUMP_LINE_BYTES: Bound = Bound::new(256 << 20, "bytes");
/// A merge of text needs memory for each line, however short.
pub(crate) const MERGED_LINES: Bound = Bound::new(16 << 20, "lines");

/// Checks the name of a queue or of something shared. `what` is what the error calls it.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    NAME_BYTES.check_given(what, name)
}

impl Bound {
    const fn new(max: usize, unit: &'static str) -> Self {
        Self { max, slack: 0, unit }
    }

    /// Refuses `what` (such as "the owner") if its `size` is past the limit.
    #[inline]
    pub(crate) fn check(self, what: &str, size: usize) -> Result<()> {
        if size > self.max + self.slack { Err(self.exceeded(what)) } else { Ok(()) }
    }

    /// Like [`check`](Self::check), for text that cannot be empty either.
    pub(crate) fn check_given(self, what: &str, text: &str) -> Result<()> {
        if text.is_empty() {
            return Err(Error::new(Code::InvalidInput, format!("{what} cannot be empty")));
        }
        self.check(what, text.len())
    }

    /// Refuses one more of something that `what` already has `count` of, if that is the limit.
    pub(crate) fn check_room(self, what: &str, count: usize) -> Result<()> {
        if count < self.max { Ok(()) } else { Err(self.full(what)) }
    }

    #[cold]
    pub(crate) fn full(self, what: &str) -> Error {
        let message = format!("{what} already has {} {}, which is its limit", self.max, self.unit);
        Error::new(Code::LimitExceeded, message)
            .with_next_step("Release what is no longer needed, or try again when some have ended.")
    }

    #[cold]
    pub(crate) fn exceeded(self, what: &str) -> Error {
        let limit = format!("{} {}", self.max, self.unit);
        Error::new(Code::LimitExceeded, format!("{what} has more than {limit}"))
            .with_next_step(format!("Keep {what} to at most {limit}."))
    }
}
