//! A bounded set of connections, each made when it is first needed.
//!
//! A caller waits for a [`PoolSlot`], in order and without a thread. The slot holds the connection that
//! was used last, if any is idle, and otherwise the caller puts a new one there. So a light load keeps
//! using the same few, and the others reach their idle time and are closed.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::error::Result;
use crate::rt::sync::os::Mutex;
use crate::rt::{Clock, Deadline, FairSemaphore, SemaphorePermit, Time, Timer};

pub(super) struct ConnectionPool<C> {
    permits: Arc<FairSemaphore>,
    /// Each with the time at which it is closed, earliest first.
    idle: Mutex<VecDeque<(Time, C)>>,
    idle_time: Duration,
    clock: Clock,
    timer: Timer,
}

/// The right to use one of a pool's connections. Dropping it gives back whichever it then holds.
pub(super) struct PoolSlot<C> {
    pub(super) connection: Option<C>,
    pool: Arc<ConnectionPool<C>>,
    permit: Option<SemaphorePermit>,
}

impl<C: Send + 'static> ConnectionPool<C> {
    /// Connections are closed on the timer thread, so unless `idle_time` is [`Duration::MAX`],
    /// dropping one must not block.
    pub(super) fn new(size: usize, idle_time: Duration, clock: Clock) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            let timer =
                clock.timer(move || this.upgrade().iter().for_each(|this| this.close_idle()));
            let permits = FairSemaphore::new(size, clock.clone(), "the database");
            Self { permits, idle: Mutex::default(), idle_time, clock, timer }
        })
    }

    pub(super) async fn acquire(self: &Arc<Self>, deadline: &mut Deadline) -> Result<PoolSlot<C>> {
        let permit = Some(self.permits.acquire_for_io(deadline).await?);
        let connection = self.idle.lock().pop_back().map(|(_, connection)| connection);
        Ok(PoolSlot { connection, pool: Arc::clone(self), permit })
    }

    fn close_idle(&self) {
        let (mut idle, now) = (self.idle.lock(), self.clock.now());
        let count = idle.partition_point(|(closes_at, _)| *closes_at <= now);
        let closed: Vec<_> = idle.drain(..count).collect();
        let next = idle.front().map_or(Time::NEVER, |(closes_at, _)| *closes_at);
        drop(idle);
        drop(closed);
        // This runs from the timer, so the timer has started and scheduling cannot fail.
        let _ = self.timer.schedule(next);
    }
}

impl<C> PoolSlot<C> {
    /// Keeps the pool one slot short for as long as what this gives is kept.
    pub(super) fn into_permit(mut self) -> Option<SemaphorePermit> {
        self.permit.take()
    }
}

impl<C> Drop for PoolSlot<C> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let mut idle = self.pool.idle.lock();
        let closes_at = self.pool.clock.after(self.pool.idle_time);
        idle.push_back((closes_at, connection));
        drop(idle);
        // Without a timer, the connection stays open until it is next used.
        let _ = self.pool.timer.schedule(closes_at);
    }
}
