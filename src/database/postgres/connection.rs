//! One connection, driven by whichever thread is using it.
//!
//! Each has a runtime of its own with no thread, so a round trip costs no thread switch and an idle
//! connection costs no wake-up. Statements are sent in pipelines, and every wait has a limit.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use bytes::BytesMut;
use futures_lite::future::{or, poll_once};
use futures_lite::{Stream, stream};
use futures_util::future::join_all;
use tokio::runtime::{self, Handle};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Config, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::THREAD;
use super::fault::Fault;
use crate::error::{Code, Error, Result};
use crate::sync::HashMap;

/// How long one exchange may take before the server is taken for gone. It is well past the longest
/// wait for a lock, and past the time after which the server ends an idle transaction.
const SILENCE: Duration = Duration::from_secs(15);

/// When a caller stops waiting, in real time whatever the clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit(Option<Instant>);

impl Limit {
    /// For a thread of ours, whose callers keep their own deadlines.
    pub(super) const NONE: Self = Self(None);

    pub(super) fn after(patience: Duration) -> Self {
        Self(Instant::now().checked_add(patience))
    }

    pub(super) fn instant(self) -> Option<Instant> {
        self.0
    }

    /// The end of an exchange that starts now, and what it means to get there.
    fn for_exchange(self) -> (Instant, Fault) {
        let silent_at = Instant::now() + SILENCE;
        match self.0 {
            Some(at) if at < silent_at => (at, Fault::OutOfTime),
            _ => (silent_at, Fault::Silent),
        }
    }
}

/// A statement and its parameters. In its text, `@.` stands for the schema.
pub(super) struct Query<'a> {
    pub(super) sql: &'static str,
    pub(super) params: Vec<Param<'a>>,
}

macro_rules! query {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::database::postgres::connection::Query {
            sql: $sql,
            params: vec![$($crate::database::postgres::connection::Param(Box::new($param))),*],
        }
    };
}

pub(super) use query;

/// A parameter that hides from `Debug`, by which the client library would log it.
pub(super) struct Param<'a>(pub(super) Box<dyn ToSql + Send + Sync + 'a>);

impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        ty: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.to_sql_checked(ty, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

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
    wire: Wire,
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
        let runtime = Runtime::new()?;
        let (until, late) = limit.for_exchange();
        let connected = runtime.block_on(until, config.connect(tls))?;
        let (client, mut connection) = match connected.ok_or(late) {
            Ok(Ok(both)) => both,
            Err(Fault::OutOfTime) => return Err(Fault::OutOfTime.into_error()),
            Ok(Err(error)) => return Err(unreachable(&Fault::Client(error))),
            Err(fault) => return Err(unreachable(&fault)),
        };
        let messages = Box::pin(stream::poll_fn(move |cx| connection.poll_message(cx)));
        Ok(Self {
            client,
            wire: Wire { socket: Socket { messages: Some(messages), heard: Vec::new() }, runtime },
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
        self.health == Health::Lost || self.wire.socket.messages.is_none()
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

    /// Waits for a notification, for `prompt` or until `until`, and returns the senders and
    /// payloads of all the notifications since the last call.
    pub(super) fn listen(
        &mut self,
        until: Instant,
        prompt: impl Future<Output = ()> + Send,
    ) -> Vec<(i32, String)> {
        let Wire { socket, runtime } = &mut self.wire;
        let news = poll_fn(|cx| {
            let is_open = socket.drive(cx).is_ok() && socket.messages.is_some();
            if is_open && socket.heard.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        });
        if runtime.block_on(until, or(news, prompt)).is_err() {
            self.give_up();
        }
        std::mem::take(&mut self.wire.socket.heard)
    }

    /// The outer error means that none of `queries` was sent. The inner one tells which failed first.
    fn send(
        &mut self,
        queries: &[Query<'_>],
        afterwards: &[Query<'_>],
    ) -> Result<Result<Vec<Vec<Row>>, (usize, Fault)>> {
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

fn unreachable(fault: &Fault) -> Error {
    fault.described(Code::Storage, "cannot connect to the database")
}

/// The socket and the runtime that it is registered with.
struct Wire {
    socket: Socket,
    runtime: Runtime,
}

impl Wire {
    /// Moves bytes until `request` has its answer. The outer error means that it was not started.
    fn exchange<T: Send>(
        &mut self,
        limit: Limit,
        request: impl Future<Output = T> + Send,
    ) -> Result<Result<T, Fault>> {
        let (until, late) = limit.for_exchange();
        let Self { socket, runtime } = self;
        let mut request = pin!(request);
        let answer = poll_fn(|cx| {
            let broken = socket.drive(cx).err();
            match (request.as_mut().poll(cx), broken) {
                // The request would only say that the connection is closed, and this says why.
                (Poll::Pending, Some(error)) => Poll::Ready(Err(Fault::Client(error))),
                (answer, _) => answer.map(Ok),
            }
        });
        Ok(runtime.block_on(until, answer)?.unwrap_or(Err(late)))
    }
}

type Messages = dyn Stream<Item = Result<AsyncMessage, tokio_postgres::Error>> + Send;

struct Socket {
    /// Dropped once it has ended, which fails the requests that are still unanswered.
    messages: Option<Pin<Box<Messages>>>,
    heard: Vec<(i32, String)>,
}

impl Socket {
    /// Sends what is queued, and hands out what has arrived.
    fn drive(&mut self, cx: &mut Context<'_>) -> Result<(), tokio_postgres::Error> {
        while let Some(messages) = &mut self.messages
            && let Poll::Ready(message) = messages.as_mut().poll_next(cx)
        {
            match message {
                Some(Ok(AsyncMessage::Notification(note))) => {
                    self.heard.push((note.process_id(), note.payload().to_owned()));
                }
                Some(Ok(_)) => {}
                ended => {
                    self.messages = None;
                    return ended.transpose().map(drop);
                }
            }
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Says goodbye if that needs no waiting, which spares the server's log a complaint.
        let _ = self.drive(&mut Context::from_waker(Waker::noop()));
    }
}

/// A runtime that can be used and dropped inside somebody else's, where tokio's own panics.
struct Runtime(Option<runtime::Runtime>);

impl Runtime {
    fn new() -> Result<Self> {
        // Its only threads are those that look up a host's name.
        let built = runtime::Builder::new_current_thread().enable_all().thread_name(THREAD).build();
        built.map(|runtime| Self(Some(runtime))).map_err(no_resources)
    }

    /// Gives `None` if `until` comes first.
    fn block_on<T: Send>(
        &self,
        until: Instant,
        future: impl Future<Output = T> + Send,
    ) -> Result<Option<T>> {
        let runtime = self.0.as_ref().expect("it is only taken to be dropped");
        let run =
            || runtime.block_on(async { tokio::time::timeout_at(until.into(), future).await.ok() });
        if Handle::try_current().is_err() {
            return Ok(run());
        }
        thread::scope(|scope| {
            let helper = thread::Builder::new().name(THREAD.into()).spawn_scoped(scope, run);
            Ok(helper.map_err(no_resources)?.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn no_resources(cause: std::io::Error) -> Error {
    Error::caused(Code::Storage, "the system has no room for the database's client", cause)
}
