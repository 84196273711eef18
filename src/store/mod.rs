//! Typed records that many writers can change without losing each other's work.
//!
//! A [`Collection`] comes from a [`Database`](crate::Database). A read sees every write that was
//! acknowledged before it, by any process.
//!
//! | To | Use |
//! |---|---|
//! | change a record from its present value, as for a counter | [`update`](Collection::update) |
//! | save a record that was read earlier, perhaps by a client | [`merge`](Collection::merge) |
//! | edit many records at leisure | [`checkout`](Collection::checkout) and [`commit`](Collection::commit) |
//! | write to several collections at once | [`Database::batch`](crate::Database::batch) |
//! | refuse a write if anything has changed | [`if_version`](Write::if_version) |
//! | refuse a write whose lease has ended | [`under`](Write::under) |
//! | apply a call once, however often it is sent | [`retry_key`](Write::retry_key) |
//! | follow what others write | [`changes`](Collection::changes) and [`changed`](Collection::changed) |
//!
//! # Errors
//!
//! An error from a write means that it was not applied, unless its code is `outcome_unknown`. A
//! write that has started when its deadline comes is given 250 ms more to finish before that.
//!
//! # Values
//!
//! A record is stored as JSON, of at most 16 MiB and 100 levels, under an id of 1 to 1,024 bytes.
//! A value that would not read back as its type is refused. Fields that the type does not know
//! survive `update`, `merge` and `commit`, so programs of different ages can share a collection.
//!
//! Each collection counts its own versions. They rise in commit order, also when an id is deleted
//! and created again.
//!
//! # Contention
//!
//! `update`, `merge` and `commit` hold no lock while they work, and try again if the record has
//! changed. One that loses twice joins a first come, first served queue for the record, and so do
//! the record's other writers until that has drained. So a slow closure is not starved by
//! quick ones: it needs time for three runs.

// `engine` opens with an account of how a write commits. `collection`, `write` and `batch` make the
// requests, `plans` works out what they write, `rules` decides them, and `backend` and `view` say what
// a database has to do.

mod backend;
mod batch;
#[cfg(feature = "files")]
mod bulk;
mod collection;
mod draft;
mod engine;
mod idempotency;
mod plans;
mod query;
mod read;
mod record;
mod rules;
mod turns;
mod view;
mod write;

pub(crate) use self::backend::{Feed, StoreBackend, WriteJob};
pub use self::batch::Batch;
#[cfg(feature = "files")]
pub(crate) use self::bulk::{Load, Texts};
pub use self::collection::Collection;
pub use self::draft::Draft;
pub(crate) use self::engine::Store;
pub(crate) use self::idempotency::{
    MOST_LARGE_BYTES, MOST_LARGE_OUTCOMES, RETENTION, WriteOutcome,
};
pub(crate) use self::query::{Fetched, Query, Scanned};
pub use self::read::List;
pub use self::record::{Change, Changes, Committed, Merged, Page, Record};
pub(crate) use self::rules::{HISTORY, Intent, SWEEP_EVERY, Verdict};
pub(crate) use self::view::{
    Address, CollectionHead, IdempotencyRecord, Mutation, Order, RecordRow, Scan, ScanSize, Stamp,
    Transaction, View,
};
pub use self::write::{Merge, Update, Write};
