//! This process's copy of the lease table, which its threads take turns to bring up to date.

use std::mem;

use super::server::Server;
use crate::lock::Replica;
use crate::rt::Clock;
use crate::rt::sync::atomic::{AtomicU64, Ordering};
use crate::rt::sync::os::{Mutex, MutexGuard};

pub(super) struct Mirror {
    pub(super) replica: Replica,
    /// The server's era when the replica was last used.
    turn: Mutex<u64>,
    logged: AtomicU64,
}

/// The right to change the replica. It is never held while waiting for an advisory lock.
pub(super) struct Turn<'a> {
    logged: &'a AtomicU64,
    _era: MutexGuard<'a, u64>,
}

impl Mirror {
    pub(super) fn new(clock: Clock, on_due: impl Fn() + Send + Sync + 'static) -> Self {
        let replica = Replica::new(clock, on_due);
        Self { replica, turn: Mutex::new(0), logged: AtomicU64::new(0) }
    }

    /// The log entry that the replica has reached.
    pub(super) fn logged(&self) -> u64 {
        self.logged.load(Ordering::Acquire)
    }

    pub(super) fn take_turn(&self, server: &Server) -> Turn<'_> {
        let mut era = self.turn.lock();
        // A promoted standby may lack the log's last entries, and have others under their numbers.
        if mem::replace(&mut *era, server.era()) != *era {
            self.replica.forget();
        }
        Turn { logged: &self.logged, _era: era }
    }
}

impl Turn<'_> {
    pub(super) fn reached(&self, logged: u64) {
        self.logged.store(logged, Ordering::Release);
    }
}
