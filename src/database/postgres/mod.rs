//! Leases and records on a PostgreSQL server that many machines share.
//!
//! Three kinds of thread use its connections:
//!
//! - the [`keeper`] runs lease jobs and listens, on the connection that this process lives by;
//! - the [`lanes`] commit writes, one set of collections each, on connections from the [`pool`];
//! - a caller does its own [`reads`], also on one from the pool.
//!
//! They and other processes keep out of each other's way by the advisory locks in [`names`].

mod columns;
mod connection;
mod fault;
mod flights;
mod inbox;
mod keeper;
mod lanes;
mod leases;
mod mirror;
mod names;
mod pool;
mod presence;
mod query;
mod reads;
mod records;
mod round;
mod schema;
mod server;
mod tls;
mod url;
mod wire;
mod workspace;
mod writes;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use self::fault::no_resources;
use self::flights::Flights;
use self::inbox::Inbox;
use self::keeper::Keeper;
use self::lanes::Lanes;
use self::mirror::Mirror;
use self::pool::Pool;
use self::presence::Presence;
use self::server::Server;
use self::url::Url;
use self::wire::Limit;
use super::settings::{Opened, Settings};
use crate::error::Result;
use crate::lock::{LeaseDatabase, LeaseJob, LockManager, Replica};
use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, Effect, FairSemaphore, Signal, offload};
use crate::store::{Feed, Isolation, ReadOutcome, Store, StoreBackend, View, WriteJob};

/// The name of every thread that the backend starts.
const THREAD: &str = "leasehold-postgres";

pub(super) async fn open(
    url: String,
    settings: Settings,
    deadline: &mut Deadline,
) -> Result<Opened> {
    let limit = Limit::after(deadline.remaining_for_io());
    offload(deadline, Effect::None, "the database", move || open_here(&url, settings, limit)).await
}

fn open_here(url: &str, settings: Settings, limit: Limit) -> Result<Opened> {
    let url = Url::parse(url)?;
    let pool_size = url.pool_size;
    let (server, mut connection) = Server::reach(url, settings.durability, limit)?;
    schema::prepare(&mut connection, &server.names)?;

    let (presence, closed) = (Presence::new()?, Arc::new(Signal::default()));
    let shared = Arc::new_cyclic(|shared: &Weak<Shared>| Shared {
        mirror: Mirror::new(settings.clock.clone(), {
            let shared = Weak::clone(shared);
            move || shared.upgrade().iter().for_each(|shared| shared.inbox.maintain_soon())
        }),
        read_permits: FairSemaphore::new(pool_size, settings.clock.clone(), "the database"),
        clock: settings.clock,
        server,
        presence,
        keeper: Mutex::new(Keeper::new()),
        pool: Pool::new(pool_size),
        // The rest of the pool is left for reads, however long writes wait for their locks.
        lanes: Lanes::new(pool_size / 2),
        flights: Flights::default(),
        inbox: Inbox::default(),
        feed: Feed::default(),
        _closed: FireOnDrop(Arc::clone(&closed)),
    });
    shared.keeper.lock().live_by(&shared, connection)?;
    keeper::start(&shared).map_err(no_resources)?;

    let postgres = Arc::new(Postgres(shared));
    let locks = LockManager::on_database(postgres.clone());
    Ok(Opened { store: Store::new(postgres, locks), closed: Some(closed) })
}

/// What the handles to one open database and its threads have in common.
struct Shared {
    clock: Clock,
    server: Server,
    pool: Pool,
    read_permits: Arc<FairSemaphore>,
    mirror: Mirror,
    presence: Presence,
    /// Locked only by its thread, and not while that runs wakers.
    keeper: Mutex<Keeper>,
    inbox: Inbox,
    lanes: Lanes,
    flights: Flights,
    feed: Feed,
    /// Last, so that it fires once every connection is closed.
    _closed: FireOnDrop,
}

struct FireOnDrop(Arc<Signal>);

impl Drop for FireOnDrop {
    fn drop(&mut self) {
        self.0.fire(&mut Wakes::default());
    }
}

/// What every handle holds. Dropping it has the threads finish their work and end.
struct Postgres(Arc<Shared>);

impl Postgres {
    /// Call it before a caller is left waiting for one of the backend's threads. It may be on that
    /// very thread, in a waker that has called back in.
    fn relieve_this_thread(&self) {
        keeper::relieve(&self.0);
        lanes::relieve(&self.0);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.0.lanes.close_soon();
        self.0.inbox.close_soon();
    }
}

// Neither `submit` runs a job inline: a deadline could not get its caller off the network.
impl LeaseDatabase for Postgres {
    fn replica(&self) -> &Replica {
        &self.0.mirror.replica
    }

    fn submit(&self, job: Box<dyn LeaseJob>, _inline: bool) {
        self.relieve_this_thread();
        self.0.inbox.submit(job);
    }

    fn maintain_soon(&self) {
        self.0.inbox.maintain_soon();
    }
}

impl StoreBackend for Postgres {
    fn read_permits(&self) -> Option<&Arc<FairSemaphore>> {
        Some(&self.0.read_permits)
    }

    fn read(
        &self,
        isolation: Isolation,
        patience: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<ReadOutcome> {
        reads::read(&self.0, isolation, Limit::after(patience), work).map(|()| ReadOutcome::Done)
    }

    fn submit(&self, job: WriteJob, _inline: bool) {
        self.relieve_this_thread();
        lanes::submit(&self.0, job);
    }

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn feed_is_watched(&self) {
        self.relieve_this_thread();
        self.0.inbox.prompt();
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}
