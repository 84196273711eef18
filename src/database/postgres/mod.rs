//! Leases and records on a PostgreSQL server that many machines share.
//!
//! Whatever the crate asks of the server is one call of a stored procedure, which commits before it
//! answers. So a call is one round trip, the server never holds a lock while it waits for a client,
//! and nothing that safety rests on is kept in a session. The procedures are in `sql/`.
//!
//! All the calls are made by tasks on one [`runtime`]:
//!
//! - a task for each of the [`reads`];
//! - a task for each collection that has [`writes`] queued;
//! - one task for the [`leases`], which also keeps the process alive.
//!
//! They get their connections from the [`server`], and keep to one [`order`] where callers cannot.
//!
//! Only the [`source`] of a dump or a check, and a [`restore`](mod@restore), keep a transaction open.

mod connection;
mod lease_ops;
mod leases;
mod names;
mod order;
mod reads;
mod restore;
mod runtime;
mod schema;
mod server;
mod source;
mod tls;
mod url;
mod writes;

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use self::leases::{LeaseQueue, LeaseTask, Prompt};
use self::order::CallOrder;
use self::reads::Reader;
use self::runtime::{Caller, Runtime};
use self::server::Server;
use self::source::ServerSource;
use self::url::Url;
use self::writes::Writes;
use super::settings::{Opened, Settings};
use super::source::{Fill, Requester};
use crate::error::{Error, Result};
use crate::lock::{DeferredOp, LeaseDatabase, LeaseJob, LockCore, LockManager};
use crate::rt::Deadline;
use crate::store::{Feed, Fetched, Query, Store, StoreBackend, WriteJob};

pub(super) async fn open(
    url: String,
    settings: Settings,
    deadline: &mut Deadline,
) -> Result<Opened> {
    let runtime = Runtime::get()?;
    runtime.request(deadline, |caller| open_on(runtime.clone(), url, settings, caller)).await
}

async fn open_on(
    runtime: Runtime,
    url: String,
    settings: Settings,
    caller: Caller,
) -> Result<Opened> {
    // This reads certificates from the disk.
    let url =
        tokio::task::spawn_blocking(move || Url::parse(&url)).await.map_err(Error::other)??;
    let (prompts, prompted) = tokio::sync::mpsc::unbounded_channel();
    let heard = prompts.clone();
    let hear = move |news| drop(heard.send(Prompt::Heard(news)));
    let server = Server::reach(runtime, url, &settings, hear, &caller).await;
    let server = Arc::new(server.map_err(|failure| failure.to_error(false))?);

    let mut slot = server.connector.connection(&caller).await?;
    if settings.is_read_only {
        let found = server.schema.found_format(slot.connected(), &caller).await;
        let found = found.map_err(|failure| failure.to_error(false))?;
        let was_format_1 = found.ok_or_else(|| server.schema.no_database())? == 1;
        let (closed, source) = (Some(server.closed()), ServerSource { server, was_format_1 });
        return Ok(Opened { closed, ..Opened::read_only(Arc::new(source), settings.clock) });
    }
    let prepared = server.schema.prepare(slot.connected(), &caller).await;
    prepared.map_err(|failure| failure.to_error(false))?;
    drop(slot);
    let source = Arc::new(ServerSource { server: Arc::clone(&server), was_format_1: false });

    let (order, feed) = (Arc::<CallOrder>::default(), Arc::<Feed>::default());
    let leases = Arc::new(LeaseQueue::new(settings.clock, Arc::clone(&order), prompts));
    let task = LeaseTask::new(Arc::clone(&server), Arc::clone(&leases), Arc::clone(&feed))?;
    server.runtime.spawn(task.run(prompted));

    let closed = Some(server.closed());
    let writes = Writes::new(Arc::clone(&server), order, Arc::clone(&feed));
    let read_statement = Reader::statement(&server);
    let postgres = Arc::new(Postgres { server, leases, writes, feed, read_statement });
    let locks = LockManager::on_database(postgres.clone());
    Ok(Opened { store: Store::new(postgres, locks), source, closed, backup: None })
}

pub(super) fn restore(
    url: &str,
    settings: &Settings,
    requester: &Requester,
    fill: Fill<'_>,
) -> Result<()> {
    let (runtime, url, caller) = (Runtime::get()?, Url::parse(url)?, Caller::from(requester));
    let server = runtime.block_on(Server::reach(runtime.clone(), url, settings, drop, &caller));
    restore::restore(&server.map_err(|failure| failure.to_error(false))?, requester, fill)
}

/// What every handle to one open database holds. Dropping it has the tasks finish their work and end.
struct Postgres {
    server: Arc<Server>,
    leases: Arc<LeaseQueue>,
    writes: Arc<Writes>,
    feed: Arc<Feed>,
    read_statement: String,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.leases.close();
    }
}

impl LeaseDatabase for Postgres {
    fn core(&self) -> &LockCore {
        self.leases.table.core()
    }

    fn has_replica(&self) -> bool {
        false
    }

    fn submit(&self, job: LeaseJob, is_blocking: bool) {
        self.leases.submit(job, is_blocking);
    }

    fn defer(&self, op: DeferredOp) {
        self.leases.defer(op);
    }
}

impl StoreBackend for Postgres {
    fn read(
        self: Arc<Self>,
        query: Query,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<Fetched>> {
        Box::pin(async move {
            let runtime = self.server.runtime.clone();
            let read = async move |caller: Caller| {
                let Self { server, writes, read_statement, .. } = &*self;
                writes.settle_lost_calls(&caller).await?;
                Reader { server, statement: read_statement, caller: &caller }.run(query).await
            };
            runtime.request(deadline, read).await
        })
    }

    fn submit(&self, job: WriteJob, is_blocking: bool) {
        self.writes.submit(job, is_blocking);
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn feed_is_watched(&self) {
        self.leases.prompt();
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}
