//! What users' code relies on and no signature shows: auto traits, and the text of the schemas.

use std::cell::Cell;
use std::fmt::Debug;

use leasehold::request::Request;
use leasehold::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn handle<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn guard<T: Debug + Send + Sync + Unpin + 'static>() {}
fn builder<T: Debug + Send>() {}
fn request<T: Debug + Send + IntoFuture<IntoFuture: Debug + Send + Unpin>>() {}
fn data<T: Clone + Debug + PartialEq + Send + Sync + Serialize + DeserializeOwned + 'static>() {}

/// Calls one of the above for each type. The compiler makes the assertion.
macro_rules! each {
    ($check:ident: $($type:ty),+) => { $($check::<$type>();)+ };
}

type Make = fn() -> std::future::Ready<Result<u8>>;

#[test]
fn handles_guards_and_requests_cross_threads() {
    each!(handle: LockManager, Database, Collection<Cell<u8>>, Index<Cell<u8>>, Queue<u8>, Job<u8>,
        SessionRegistry<u8>, Cache<u8, u8>, SnapshotCell<u8>, Limiter, Pool<Cell<u8>>, Clock, Claim,
        Policy, Rate, RateLimiter, shared::SharedSessions<Cell<u8>>, shared::SharedLimiter,
        shared::SharedRateLimiter, store::Inspector);
    each!(guard: Error, Lease, Session<u8>, Cached<u8>, cache::WriteGuard<u8, u8>, Snapshot<u8>,
        snapshot::SnapshotReader<u8>, Permit, Pooled<u8>, store::Draft<u8>, Transaction,
        session::Closed<u8>, shared::SharedPermit);
    each!(builder: lock::LockManagerBuilder, database::DatabaseBuilder, cache::CacheBuilder<u8, u8>,
        session::SessionRegistryBuilder<u8>, snapshot::SnapshotCellBuilder<u8>,
        store::Records<Cell<u8>>, store::Watch<Cell<u8>>, limit::LimiterBuilder, limit::PoolBuilder<u8>,
        limit::RateLimiterBuilder);
    each!(request: Request<u8>, lock::Acquire, lock::Reserve, lock::Renew, store::Write<u8>,
        store::Update<'_, u8>, store::Merge<u8>, store::List<u8>, store::Batch, store::Find<u8>,
        store::DeclareIndex<u8>, store::Transact<'_, u8>, store::WithOutcome<'_, u8>,
        store::CatchUp<'_, Cell<u8>>,
        store::TransactionCall<'_, u8>, store::TransactionList<'_, u8>, store::TransactionFind<'_, u8>,
        queue::Push, queue::Take<u8, u8>, queue::ReserveJob<u8>, queue::JobChange,
        queue::ListJobs<u8, u8>, queue::Work<'_, u8, u8>,
        cache::GetOrLoad<'_, u8, u8, u8, Make>, session::GetOrInit<'_, u8, Make>, limit::Acquire,
        limit::Checkout<Cell<u8>>, limit::Map<'_, Cell<u8>>, limit::AcquireRate<'_>);
}

#[cfg(feature = "share")]
#[test]
fn the_types_of_a_shared_process_cross_threads() {
    each!(handle: share::Share);
    each!(guard: share::Listener, share::Client);
}

#[cfg(feature = "files")]
#[test]
fn the_file_types_cross_threads() {
    each!(handle: Files, JsonFile<Cell<u8>>, DiskCache, files::Contents, document::CollectionFile);
    each!(guard: json_file::Draft<u8>);
    each!(builder: json_file::JsonFileBuilder<u8>, disk_cache::DiskCacheBuilder);
    each!(request: files::Change<'_, u8>, files::Rename, json_file::Commit<u8>,
        json_file::Update<'_, u8, u8>, disk_cache::GetOrLoad<'_, u8>, document::Export);
}

#[test]
fn the_iterators_of_a_draft_cross_threads() {
    fn crosses<T: Send + Sync + Unpin>(_: T) {}
    let mut draft = Database::memory().collection::<u8>("counts").checkout().wait().unwrap();
    crosses(draft.iter());
    crosses(draft.iter_mut());
}

macro_rules! each_data {
    ($check:ident) => {
        each!($check: Report, Code, Fence, Version, Reservation, ReservationId, SessionId,
            OnConflict, Record<u8>, store::Page<u8>, store::Changes<u8>, store::Merged<u8>,
            database::CollectionInfo, database::IndexInfo, database::DumpSummary,
            database::CheckReport, database::Finding, database::FindingKind,
            store::Committed, store::Event<u8>, store::Misfit,
            queue::JobInfo<u8, u8>, queue::JobOutcome<u8>, queue::JobPage<u8, u8>, queue::QueueStats,
            queue::ReservedJob<u8>,
            cache::CacheStats, session::SessionStats, session::SessionInfo,
            session::CloseReason, limit::LimiterStats, limit::PoolStats, Key, lock::LockStats);
        #[cfg(feature = "files")]
        each!($check: disk_cache::DiskCacheStats, files::FilesStats, Sha256, document::Imported);
    };
}

#[test]
fn plain_data_can_travel_through_a_client() {
    each_data!(data);
}

/// A schema is shown to a model, and takes its descriptions from the docs unless it is given others.
#[cfg(feature = "schemars-1")]
#[test]
fn no_schema_holds_rust_examples_or_links() {
    fn is_plain<T: schemars::JsonSchema>() {
        let schema = schemars::schema_for!(T).to_value().to_string();
        assert!(!schema.contains("```") && !schema.contains("[`"), "{schema}");
    }
    each_data!(is_plain);
}

#[cfg(feature = "rmcp-3")]
#[test]
fn the_task_types_cross_threads() {
    use rmcp_3::tasks::{RunningTask, StartTask, TaskReply, Tasks};
    each!(handle: Tasks<u8>, RunningTask<u8>);
    each!(guard: TaskReply);
    each!(request: StartTask<'_, u8>);
}
