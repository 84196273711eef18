//! Who is alive. A process is, while its keeper's session holds the advisory lock on its id.

use super::connection::Connection;
use super::query::query;
use crate::error::{Error, Result};
use crate::lock::ProcessId;
use crate::rt::sync::os::Mutex;

/// The low bits of a process's id count its sessions. The others are random, and the same in each.
const SESSION_BITS: u32 = 16;

pub(super) struct Presence(Mutex<State>);

struct State {
    own: ProcessId,
    /// The server's process that holds the lock on `own`.
    backend_pid: Option<i32>,
    /// The processes that were alive when last asked after, and will probably be asked after again.
    acquaintances: Vec<ProcessId>,
}

impl Presence {
    pub(super) fn new() -> Result<Self> {
        let own = ProcessId(getrandom::u64().map_err(|cause| Error::other(cause.to_string()))?);
        Ok(Self(Mutex::new(State { own, backend_pid: None, acquaintances: Vec::new() })))
    }

    /// Makes this process alive under a new id, for as long as `connection` lasts.
    pub(super) fn come_alive(&self, connection: &mut Connection) -> Result<()> {
        let mut state = self.0.lock();
        let (ProcessId(former), mask) = (state.own, (1 << SESSION_BITS) - 1);
        let id = (former & !mask) | (former.wrapping_add(1) & mask);
        (state.own, state.backend_pid) = (ProcessId(id), Some(connection.backend_pid));
        drop(state);
        connection.query(query!("SELECT pg_advisory_lock($1)", id.cast_signed())).map(drop)
    }

    pub(super) fn own(&self) -> ProcessId {
        self.0.lock().own
    }

    /// Whether it is this process in an earlier session, whose end the server may not have noticed.
    pub(super) fn is_former(&self, process: ProcessId) -> bool {
        let own = self.own();
        own != process && (own.0 ^ process.0) >> SESSION_BITS == 0
    }

    /// Whether `connection` keeps `process` alive. If so it cannot ask: its own lock would let it by.
    pub(super) fn is_kept_by(&self, connection: &Connection, process: ProcessId) -> bool {
        let state = self.0.lock();
        state.own == process && state.backend_pid == Some(connection.backend_pid)
    }

    /// The processes that are worth asking after on `connection`, before it is known who matters.
    pub(super) fn acquaintances(&self, connection: &Connection) -> Vec<ProcessId> {
        let state = self.0.lock();
        let own = (state.backend_pid != Some(connection.backend_pid)).then_some(state.own);
        state.acquaintances.iter().copied().chain(own).collect()
    }

    pub(super) fn remember(&self, alive: impl IntoIterator<Item = ProcessId>) {
        let mut alive = Vec::from_iter(alive);
        let mut state = self.0.lock();
        alive.retain(|&process| process != state.own);
        state.acquaintances = alive;
    }
}
