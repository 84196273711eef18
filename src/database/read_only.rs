//! The backend of a database that is open read-only.
//!
//! It is no party to the database: it has no presence there, and nobody tells it of a change. So each
//! read and each listing of leases goes to the [`Source`] afresh, and watchers read again on a timer.
//! Whatever would write is refused before it gets that far.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::source::{Requester, Source, run};
use crate::error::{Code, Error, Result};
use crate::lock::{
    DeferredOp, LeaseDatabase, LeaseJob, LeaseOp, LockCore, LockManager, RemoteTable,
};
use crate::rt::sync::Wakes;
use crate::rt::{Clock, Deadline, Effect, Timer, spawn_blocking};
use crate::store::{Feed, Fetched, Query, Store, StoreBackend, WriteJob};

/// How often those who wait for a change read again.
const REREAD_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug)]
struct ReadOnly {
    source: Arc<dyn Source>,
    /// It stays empty, since nothing is ever granted here.
    table: RemoteTable,
    feed: Feed,
    reread: Timer,
}

pub(super) fn store(source: Arc<dyn Source>, clock: Clock) -> Arc<Store> {
    let backend = Arc::new_cyclic(|this: &Weak<ReadOnly>| {
        let this = Weak::clone(this);
        let reread = Clock::system().timer(move || {
            if let Some(this) = this.upgrade().filter(|this| this.feed.is_watched()) {
                this.feed_is_watched();
                this.feed.announce_all(&mut Wakes::default());
            }
        });
        ReadOnly { source, table: RemoteTable::new(clock), feed: Feed::default(), reread }
    });
    Store::new(backend.clone(), LockManager::on_database(backend))
}

pub(super) fn refusal() -> Error {
    Error::new(Code::InvalidInput, "the database is open read-only")
        .with_next_step("Nothing was changed. Open it for writing to change or claim anything.")
}

impl StoreBackend for ReadOnly {
    fn read(
        self: Arc<Self>,
        query: Query,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<Fetched>> {
        Box::pin(run(deadline, Effect::None, "the database", move |requester, task| {
            self.source.query(query, &task.deadline.time_limit(), requester)
        }))
    }

    fn submit(&self, job: WriteJob, _: bool) {
        job.finish(Err(&refusal()), &mut Wakes::default());
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn feed_is_watched(&self) {
        // Without a timer thread, each watcher fails as it schedules its own deadline.
        let _ = self.reread.schedule(Clock::system().after(REREAD_EVERY));
    }

    fn is_read_only(&self) -> bool {
        true
    }
}

impl LeaseDatabase for ReadOnly {
    fn core(&self) -> &LockCore {
        self.table.core()
    }

    fn has_replica(&self) -> bool {
        false
    }

    fn submit(&self, mut job: LeaseJob, _: bool) {
        if !matches!(job.op(), Some(LeaseOp::Holders(..) | LeaseOp::Waiters(_))) {
            return job.finish(Err(&refusal()), &mut Wakes::default());
        }
        let source = Arc::clone(&self.source);
        spawn_blocking(move || {
            match source.leases(&Requester::new(job.watch())) {
                Ok(leases) => leases.answer(&mut job),
                Err(error) => job.refuse(error),
            }
            job.finish(Ok(()), &mut Wakes::default());
        });
    }

    fn defer(&self, _: DeferredOp) {}
}
