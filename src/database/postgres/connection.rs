//! One connection: its prepared statements, its pipelines, and what a failure leaves of it.

use std::pin::pin;

use futures_lite::future::poll_once;
use futures_util::future::join_all;
use tokio_postgres::{Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::fault::Fault;
use super::query::{Query, query};
use super::wire::{Limit, Wire};
use crate::error::{Code, Error, Result};
use crate::rt::sync::HashMap;

/// The rows of each query, or which of them failed first and why.
type Answers = Result<Vec<Vec<Row>>, (usize, Fault)>;

/// What a failure has left of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Sound,
    /// A wait for a lock has run out. The transaction is over, and can be tried again.
    Contended,
    Lost,
}

pub(super) struct Connection {
    // Dropped before `wire`, which then has a goodbye to send.
    client: Client,
    pub(super) wire: Wire,
    statements: HashMap<&'static str, Statement>,
    /// The schema's name, quoted and followed by a dot.
    qualifier: String,
    health: Health,
    pub(super) limit: Limit,
    /// The server's process for this connection.
    pub(super) backend_pid: i32,
}

impl Connection {
    pub(super) fn open(config: &Config, tls: MakeRustlsConnect, limit: Limit) -> Result<Self> {
        let (client, wire) = Wire::open(config, tls, limit)?.map_err(|fault| match fault {
            Fault::OutOfTime => fault.into_error(),
            _ => fault.described(Code::Storage, "cannot connect to the database"),
        })?;
        Ok(Self {
            client,
            wire,
            statements: HashMap::default(),
            qualifier: String::new(),
            health: Health::Sound,
            limit,
            backend_pid: 0,
        })
    }

    pub(super) fn use_schema(&mut self, schema: &str) {
        self.qualifier = format!("\"{}\".", schema.replace('"', "\"\""));
    }

    pub(super) fn is_lost(&self) -> bool {
        self.health == Health::Lost || self.wire.is_closed()
    }

    pub(super) fn give_up(&mut self) {
        self.health = Health::Lost;
    }

    /// After an error, ends any transaction. Returns whether the error was only a long wait for a lock.
    pub(super) fn recover(&mut self) -> bool {
        let was_contended = self.health == Health::Contended;
        if !self.is_lost() {
            let rolled_back = self.script("ROLLBACK");
            self.health = if rolled_back.is_ok() { Health::Sound } else { Health::Lost };
        }
        was_contended
    }

    /// Runs statements that have no parameters and are not worth preparing.
    pub(super) fn script(&mut self, sql: &str) -> Result<()> {
        let sql = sql.replace("@.", &self.qualifier);
        let done = self.wire.exchange(self.limit, self.client.batch_execute(&sql))?;
        done.and_then(|done| done.map_err(Fault::Client)).map_err(|fault| self.failed(fault))
    }

    pub(super) fn query(&mut self, query: Query<'_>) -> Result<Vec<Row>> {
        Ok(self.pipeline(&[query])?.pop().unwrap_or_default())
    }

    /// Runs statements in order, in one round trip.
    pub(super) fn pipeline(&mut self, queries: &[Query<'_>]) -> Result<Vec<Vec<Row>>> {
        self.send(queries, &[])?.map_err(|(_, fault)| self.failed(fault))
    }

    /// Runs `writes` and commits. `afterwards` is sent along, and its outcome is not waited for.
    pub(super) fn commit<'a>(
        &mut self,
        mut writes: Vec<Query<'a>>,
        afterwards: &[Query<'a>],
    ) -> Result<()> {
        let commit = writes.len();
        writes.push(query!("COMMIT"));
        let Err((failed, fault)) = self.send(&writes, afterwards)? else { return Ok(()) };
        // A server that refuses a statement never commits, but one that is told to shut down can
        // say so in place of confirming a commit that it has made.
        let is_refused =
            fault.refusal().is_some() && (failed < commit || !fault.ends_the_connection());
        if commit == 0 || is_refused {
            return Err(self.failed(fault));
        }
        self.give_up();
        Err(fault.described(Code::OutcomeUnknown, "the database was lost while committing"))
    }

    /// The outer error means that none of `queries` was sent.
    fn send(&mut self, queries: &[Query<'_>], afterwards: &[Query<'_>]) -> Result<Answers> {
        for query in queries.iter().chain(afterwards) {
            self.prepare(query.sql)?;
        }
        let Self { client, statements, wire, limit, .. } = self;
        let run = async |query: &Query<'_>| {
            let params: Vec<_> = query.params.iter().map(|param| param as _).collect();
            client.query(&statements[query.sql], &params).await
        };
        // The library queues a statement when its future is first polled, and skips over the
        // answer to one whose future has been dropped.
        let pipeline = async {
            let mut answers = pin!(join_all(queries.iter().map(run)));
            let early = poll_once(answers.as_mut()).await;
            poll_once(join_all(afterwards.iter().map(run))).await;
            match early {
                Some(answers) => answers,
                None => answers.await,
            }
        };
        Ok(match wire.exchange(*limit, pipeline)? {
            Ok(answers) => (answers.into_iter().enumerate())
                .map(|(index, answer)| answer.map_err(|error| (index, Fault::Client(error))))
                .collect(),
            Err(fault) => Err((queries.len(), fault)),
        })
    }

    fn prepare(&mut self, sql: &'static str) -> Result<()> {
        if !self.statements.contains_key(sql) {
            let text = sql.replace("@.", &self.qualifier);
            let prepared = self.wire.exchange(self.limit, self.client.prepare(&text))?;
            let prepared = prepared.and_then(|prepared| prepared.map_err(Fault::Client));
            let statement = prepared.map_err(|fault| self.failed(fault))?;
            self.statements.insert(sql, statement);
        }
        Ok(())
    }

    fn failed(&mut self, fault: Fault) -> Error {
        if fault.ends_the_connection() {
            self.health = Health::Lost;
        } else if fault.is_lock_timeout() {
            self.health = Health::Contended;
        }
        fault.into_error()
    }
}
