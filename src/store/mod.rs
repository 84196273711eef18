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
//! | change some records on the strength of others | [`Database::transact`](crate::Database::transact) |
//! | write to several collections at once, without reading | [`Database::batch`](crate::Database::batch) |
//! | find records by their fields, or keep a field unique | [`index`](Collection::index) |
//! | have a record go away by itself | [`expires_in`](Write::expires_in) |
//! | keep everyone but a claim's holder from a record | [`guarded_by`](Collection::guarded_by) |
//! | change the shape of stored records | [`schema`](Collection::schema) |
//! | refuse a write if anything has changed | [`if_version`](Write::if_version) |
//! | refuse a write whose lease has ended | [`under`](Write::under) |
//! | apply a call once, however often it is sent | [`retry_key`](Write::retry_key) |
//! | follow what others write | [`watch`](Collection::watch), or a page at a time [`changed`](Collection::changed) |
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
//! `update`, `merge`, `commit` and transactions hold no lock while they work, and try again if what
//! they read has changed. One that has had to try again twice queues for its records, and their other
//! writers then queue behind it, first come, first served. So a slow closure is not starved by quick
//! ones: an update needs time for three runs. A transaction may need more, if its runs read different
//! records. It queues for whole collections if it scans, or uses more than 16 records.

// `commit` opens with an account of how a write commits. `collection`, `write`, `batch` and
// `transaction` make the requests, `plans` works out what they write, `rules` decides them, and `backend`
// and `view` say what a database has to do.

mod backend;
mod batch;
#[cfg(feature = "files")]
mod bulk;
mod collection;
mod commit;
mod draft;
mod engine;
mod expiry;
mod feed;
mod guard;
mod idempotency;
mod index;
mod inspect;
mod plans;
mod query;
mod raw;
mod read;
mod record;
mod rules;
mod selection;
mod settings;
pub(crate) mod settings_reader;
mod stream;
mod transaction;
mod turns;
mod view;
mod write;

pub(crate) use self::backend::{StoreBackend, WriteJob};
pub use self::batch::Batch;
#[cfg(feature = "files")]
pub(crate) use self::bulk::{Load, Texts};
pub use self::collection::Collection;
pub use self::draft::Draft;
pub(crate) use self::engine::Store;
pub(crate) use self::feed::Feed;
pub(crate) use self::idempotency::{
    MOST_LARGE_BYTES, MOST_LARGE_OUTCOMES, RETENTION, WriteOutcome,
};
pub use self::index::{DeclareIndex, Index};
pub use self::inspect::{Inspector, Stored};
pub(crate) use self::query::{Fetched, PageQuery, Query, Reads, Scanned};
pub use self::read::{Find, List};
pub use self::record::{Change, Changes, Committed, Event, Merged, Misfit, Outcome, Page, Record};
pub(crate) use self::rules::{Action, Expiry, HISTORY, Intent, SWEEP_EVERY, Verdict, check_schema};
pub(crate) use self::settings_reader::{IndexInfo, SettingsReader};
pub use self::stream::{CatchUp, Records, Watch};
pub use self::transaction::{
    Transact, Transaction, TransactionCall, TransactionFind, TransactionList,
};
pub(crate) use self::view::{
    Address, CollectionHead, IdempotencyRecord, Mutation, Order, RecordRow, Scan, ScanSize,
    ScannedRow, Span, Stamp, View, WriteView, has_expired,
};
pub use self::write::{Merge, Update, WithOutcome, Write};
pub(crate) use self::write::{WriteOptions, write_setters};
