//! A bounded set of connections for reads and writes, each made when it is first needed.

use std::mem;

use super::connection::Connection;
use super::fault::Fault;
use super::server::Server;
use super::wire::Limit;
use crate::error::Result;
use crate::rt::sync::os::{Condvar, Mutex};

pub(super) struct Pool {
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    idle: Vec<Connection>,
    /// How many more can be lent, whether idle or yet to be made.
    available: usize,
}

/// A place in the pool, and the connection in it. Both go back on drop.
pub(super) struct Loan<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        Self {
            state: Mutex::new(State { idle: Vec::new(), available: size }),
            returned: Condvar::new(),
        }
    }

    pub(super) fn borrow(&self, limit: Limit) -> Result<Loan<'_>> {
        let mut state = self.state.lock();
        let is_empty = |state: &mut State| state.available == 0;
        match limit.instant() {
            Some(at) => drop(self.returned.wait_while_until(&mut state, is_empty, at)),
            None => self.returned.wait_while(&mut state, is_empty),
        }
        state.available =
            state.available.checked_sub(1).ok_or_else(|| Fault::OutOfTime.into_error())?;
        Ok(Loan { pool: self, connection: state.idle.pop() })
    }
}

impl Loan<'_> {
    /// Whether there is a connection already. If so, it may have died unnoticed while it was idle.
    pub(super) fn is_connected(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.is_lost())
    }

    pub(super) fn connection(&mut self, server: &Server, limit: Limit) -> Result<&mut Connection> {
        self.discard_if_lost();
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => server.connect(limit)?,
        };
        let connection = self.connection.insert(connection);
        connection.limit = limit;
        Ok(connection)
    }

    /// What ended one connection has probably ended the idle ones, and finding that out from each
    /// could take as long again.
    fn discard_if_lost(&mut self) {
        if self.connection.take_if(|connection| connection.is_lost()).is_some() {
            let _closed_after_the_lock = mem::take(&mut self.pool.state.lock().idle);
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.discard_if_lost();
        let mut state = self.pool.state.lock();
        state.idle.extend(self.connection.take());
        state.available += 1;
        self.pool.returned.notify_one();
    }
}
