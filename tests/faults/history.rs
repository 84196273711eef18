//! What was called and what came of it, as each process writes it down and the checker reads it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write as _;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leasehold::{Code, Fence, Version};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A cell is a lock key, with the collection and the folder that the key guards.
pub const CELLS: Range<usize> = 0..6;
/// The records of a cell's collection, and the files of its folder.
pub const SLOTS: [usize; 2] = [0, 1];
/// The accounts that transactions move money between. One that is empty has no record.
pub const ACCOUNTS: Range<usize> = 0..5;
pub const OPENING_BALANCE: i64 = 10;
/// Those who have sessions and take permits.
pub const OWNERS: Range<usize> = 0..3;
pub const PERMITS: usize = 2;
pub const PERMITS_PER_OWNER: usize = 1;
/// A TTL that outlasts any round.
pub const FOREVER: Duration = Duration::from_secs(3600);

/// Nanoseconds on the clock that all processes of a machine share.
pub type Time = i64;
/// The end of a call that may still take effect.
pub const NEVER: Time = Time::MAX;

/// Names one write or one piece of fenced work. A value is the sorted tokens of the writes that
/// made it, so each read tells which writes landed, and how often.
pub type Token = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    Store,
    Files,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub cells: Range<usize>,
    pub exclusive: bool,
    pub ttl: Duration,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Lease,
    Reservation,
    /// A reservation whose retry key every process knows, so that several use it at once.
    Joint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub space: Space,
    pub cell: usize,
    pub token: Token,
    pub under: Option<Fence>,
    /// Made together or not at all.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub slot: usize,
    pub action: Action,
    /// What the slot must still be: by version for a record, by hash for a file.
    pub expects: Option<Seen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Insert,
    Put,
    Delete,
    /// Adds the token to a value that exists.
    Add,
    AddOrInsert,
    /// Adds the token to an earlier read, which may conflict.
    Merge,
    MoveFrom(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub slot: usize,
    /// `None` if there is no such record or file.
    pub value: Option<Vec<Token>>,
    pub version: Option<Version>,
}

/// A transaction that moves money, if there is enough, and stores this as its receipt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub from: usize,
    pub to: usize,
    pub amount: i64,
}

/// All that the transfers have left, once every other process is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    /// Each account's balance and number, from a scan.
    pub scanned: Vec<(i64, usize)>,
    /// The same, from the index on balances.
    pub indexed: Vec<(i64, usize)>,
    /// The index's entries, which include any that has outlived its record.
    pub entries: u64,
    pub receipts: Vec<(Token, Transfer)>,
}

/// What keeps the names in a collection apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keeper {
    Index,
    Transaction,
}

/// The texts are handles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SessionCall {
    Open(Token),
    List,
    Resume(String),
    Update(String, Token),
    Reserve(String),
    Close(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SessionSeen {
    Handles(Vec<String>),
    Value(Vec<Token>),
    Reserved(Fence),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Acquire(Ask),
    Renew(Fence),
    Release(Fence),
    Revoke(Fence),
    Fenced(Fence, Token),
    Holders,
    Read(Space, usize),
    Write(Write),
    Transfer(Token, Transfer),
    /// A transaction that adds up the accounts.
    Sum,
    Rename(Keeper),
    /// A listing of the names.
    Names(Keeper),
    /// A call on the session of this owner.
    Session(usize, SessionCall),
    /// A request for a permit by this owner.
    Permit(Token, usize),
    /// A write under the permit that has this token.
    UnderPermit(Token),
    /// A note of what an attempt at a sum came to, which may be one that is discarded.
    Summed(i64),
    /// A note of the last reading of the accounts.
    Statement(Statement),
    /// A note that fenced work is running.
    Working(Fence, Token),
    /// A note that a lease is about to be dropped.
    Dropping(Fence),
    /// A note that a process is about to be killed.
    Killing(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Granted(Fence),
    /// With whatever the answer showed of the data.
    Done(Vec<Seen>),
    Names(Vec<u8>),
    Shows(SessionSeen),
    /// It was not applied.
    Failed(Code),
    /// `outcome_unknown`, or the request was dropped, or its process was killed.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub process: u32,
    pub start: Time,
    pub end: Time,
    pub call: Call,
    pub outcome: Outcome,
}

impl Operation {
    pub fn succeeded(&self) -> bool {
        !matches!(self.outcome, Outcome::Failed(_) | Outcome::Unknown)
    }

    pub fn failure(&self) -> Option<Code> {
        if let Outcome::Failed(code) = self.outcome { Some(code) } else { None }
    }
}

#[derive(Serialize, Deserialize)]
enum Line {
    Start(Token, Time, Call),
    End(Token, Time, Outcome),
}

/// One process's part of the history. It is not buffered, so a kill loses none of it.
pub struct Journal {
    file: File,
    next: AtomicU64,
}

impl Journal {
    pub fn create(folder: &Path, process: u32) -> Self {
        let path = folder.join(process.to_string());
        let file = File::options().append(true).create_new(true).open(path).unwrap();
        Self { file, next: AtomicU64::new(u64::from(process) * 1_000_000_000) }
    }

    pub fn token(&self) -> Token {
        self.next.fetch_add(1, Ordering::Relaxed)
    }

    /// Records a call around `run`, which gives its outcome and whatever else the caller needs.
    pub fn record<T>(&self, call: Call, run: impl FnOnce() -> (Outcome, T)) -> T {
        let id = self.token();
        self.append(&Line::Start(id, now(), call));
        let (outcome, output) = run();
        self.append(&Line::End(id, now(), outcome));
        output
    }

    pub fn note(&self, call: Call) {
        self.record(call, || (Outcome::Done(Vec::new()), ()));
    }

    fn append(&self, line: &Line) {
        let line = serde_json::to_string(line).unwrap() + "\n";
        (&self.file).write_all(line.as_bytes()).unwrap();
    }
}

/// Reads every journal in a folder into one history, in the order in which the calls started.
pub fn load(folder: &Path) -> Vec<Operation> {
    let mut operations = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let process = entry.file_name().to_str().unwrap().parse().unwrap();
        let text = fs::read_to_string(entry.path()).unwrap();
        // A kill can cut the last line short.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            match serde_json::from_str(line).unwrap() {
                Line::Start(id, start, call) => {
                    let outcome = Outcome::Unknown;
                    operations.insert(id, Operation { process, start, end: NEVER, call, outcome });
                }
                Line::End(_, _, Outcome::Unknown) => {}
                Line::End(id, end, outcome) => {
                    let operation = operations.get_mut(&id).unwrap();
                    (operation.end, operation.outcome) = (end, outcome);
                }
            }
        }
    }
    let mut history: Vec<_> = operations.into_values().collect();
    history.sort_by_key(|operation| operation.start);
    history
}

fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
