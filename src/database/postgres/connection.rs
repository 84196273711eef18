//! One connection, a call on it, and what a failure says about that call.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_lite::future::or;
use futures_util::TryStreamExt;
use tokio::task::AbortHandle;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row, RowStream};

use super::runtime::{Caller, SILENCE};
use super::url::{ConnectError, Url};
use crate::database::format::check_format;
use crate::error::{Code, Error, Quoted, Result};

pub(super) type Param<'a> = (&'a (dyn ToSql + Sync), Type);

/// What a connection hears without having asked.
pub(super) enum News {
    Notification(String),
    Closed,
}

pub(super) struct Connection {
    pub(super) client: Client,
    /// The task that moves the connection's bytes. It says goodbye and ends once `client` is dropped.
    driver: AbortHandle,
    is_broken: bool,
    /// Set when the server warns that it has stopped waiting for its standby to confirm a commit.
    skipped_standby: Arc<AtomicBool>,
    /// Counts the connection as its pool's for as long as it is kept.
    pub(super) membership: Option<Arc<()>>,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// It was rolled back after a long wait for a lock or a deadlock, or because it had been voided. It
    /// can be made again.
    #[error("the database was busy")]
    Contended,
    /// It was rolled back, because the server would have given this process an id for the second time.
    #[error("the server has lost its latest commits")]
    Rewound,
    /// It was not applied.
    #[error(transparent)]
    Refused(#[from] Error),
    /// It may have been applied, or may still be.
    #[error("{0}")]
    Lost(String),
}

impl Connection {
    pub(super) async fn open(
        url: &Url,
        hear: impl Fn(News) + Send + 'static,
    ) -> Result<Self, ConnectError> {
        let (client, mut connection) = url.connect().await?;
        let skipped_standby = Arc::<AtomicBool>::default();
        let warned = Arc::clone(&skipped_standby);
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    AsyncMessage::Notification(note) => {
                        hear(News::Notification(note.payload().to_owned()));
                    }
                    // This warning has no code of its own, and its text may be translated.
                    AsyncMessage::Notice(notice) if notice.file() == Some("syncrep.c") => {
                        warned.store(true, Ordering::Relaxed);
                    }
                    _ => {}
                }
            }
            drop(connection);
            hear(News::Closed);
        });
        let driver = driver.abort_handle();
        Ok(Self { client, driver, is_broken: false, skipped_standby, membership: None })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_broken || self.client.is_closed()
    }

    /// Runs one statement in one round trip, without preparing it, which a pooler would not allow.
    pub(super) async fn query(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        caller: &Caller,
    ) -> Result<Vec<Row>, CallError> {
        let answer = unless_silent(self.client.query_typed(sql, params), caller).await;
        self.interpret(answer)
    }

    /// Like [`query`](Self::query), for a statement that gives one row.
    pub(super) async fn call(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        caller: &Caller,
    ) -> Result<Row, CallError> {
        let row = self.query(sql, params, caller).await?.pop();
        Ok(row.ok_or_else(|| damaged("a table has lost its row"))?)
    }

    /// Like [`query`](Self::query), for more rows than fit in memory. Read them all before the next call.
    pub(super) async fn stream(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        caller: &Caller,
    ) -> Result<Pin<Box<RowStream>>, CallError> {
        let rows = self.client.query_typed_raw(sql, params.iter().cloned());
        let answer = unless_silent(rows, caller).await;
        self.interpret(answer).map(Box::pin)
    }

    pub(super) async fn next_row(
        &mut self,
        rows: &mut Pin<Box<RowStream>>,
        caller: &Caller,
    ) -> Result<Option<Row>, CallError> {
        let answer = unless_silent(rows.try_next(), caller).await;
        self.interpret(answer)
    }

    /// Closes the connection at once, whatever it is in the middle of.
    pub(super) fn abandon(&mut self) {
        self.is_broken = true;
        self.driver.abort();
    }

    /// Runs several statements as one message and one transaction.
    pub(super) async fn script(&mut self, sql: &str, caller: &Caller) -> Result<(), CallError> {
        let answer = unless_silent(self.client.batch_execute(sql), caller).await;
        self.interpret(answer)
    }

    fn interpret<T>(
        &mut self,
        answer: Option<Result<T, tokio_postgres::Error>>,
    ) -> Result<T, CallError> {
        let skipped_standby = self.skipped_standby.swap(false, Ordering::Relaxed);
        let failure = match answer {
            Some(Ok(_)) if skipped_standby => {
                CallError::Lost("the server stopped waiting for its standby".to_owned())
            }
            Some(Ok(output)) => return Ok(output),
            Some(Err(error)) => {
                // A server that has become a standby is of no use either.
                self.is_broken = error.as_db_error().is_none_or(|refusal| {
                    refusal.parsed_severity() != Some(Severity::Error)
                        || *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION
                });
                CallError::from_client(&error)
            }
            None => {
                self.is_broken = true;
                CallError::Lost("the server does not answer".to_owned())
            }
        };
        if self.is_broken {
            self.driver.abort();
        }
        Err(failure)
    }
}

async fn unless_silent<T>(answer: impl Future<Output = T>, caller: &Caller) -> Option<T> {
    let silence = async {
        caller.gone_after(SILENCE).await;
        None
    };
    or(async { Some(answer.await) }, silence).await
}

impl CallError {
    /// The client's error is not kept as a source, since its details can quote a row and so a secret.
    fn from_client(error: &tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Lost(
                error.source().map_or(error.to_string(), |why| format!("{error}: {why}")),
            );
        };
        let (code, message) = (refusal.code().code(), refusal.message());
        let why = format!("{} (SQLSTATE {code})", Quoted(message));
        match (code, code.get(..2).unwrap_or_default()) {
            _ if refusal.parsed_severity() != Some(Severity::Error) => Self::Lost(why),
            ("40001" | "40P01" | "55P03" | "LH002", _) => Self::Contended,
            ("LH003", _) => Self::Rewound,
            ("LH001", _) => {
                let (format, features) = message.split_once(' ').unwrap_or_default();
                let unusable = check_format(format.parse().unwrap_or_default(), features).err();
                Self::Refused(unusable.unwrap_or_else(|| damaged(&why)))
            }
            // The statements are fixed, so a table, column or routine that is missing is damage.
            ("42P01" | "42703" | "42883" | "42704" | "XX001" | "XX002", _) => {
                Self::Refused(damaged(&why))
            }
            ("23505", _) => Self::Refused(damaged(&why)),
            // These can also come after a procedure's commit: a cancellation, a full queue of
            // notifications, a lack of memory or space, or a pooler's report of a lost server.
            (_, "08" | "53" | "54" | "57" | "58" | "XX") => Self::Lost(why),
            _ => Self::Refused(Error::new(Code::Storage, format!("the database failed: {why}"))),
        }
    }

    /// The error for a caller. `writes` says whether it matters if the call was applied after all.
    pub(super) fn to_error(&self, writes: bool) -> Error {
        match self {
            Self::Refused(error) => error.duplicate(),
            Self::Lost(why) if writes => Error::new(
                Code::OutcomeUnknown,
                format!("the database was lost while committing: {why}"),
            ),
            _ => Error::new(Code::Storage, format!("the database failed: {self}")),
        }
    }
}

pub(super) fn damaged(what: &str) -> Error {
    Error::new(Code::Corrupt, format!("the database is damaged: {what}"))
}

pub(super) fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|_| damaged("a column is not of the type that it was made with"))
}

/// Reads an array, which is null if a routine has put nothing in it.
pub(super) fn array<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<Vec<T>> {
    column::<Option<Vec<T>>>(row, index).map(Option::unwrap_or_default)
}

pub(super) fn unsigned(number: i64) -> Result<u64> {
    number.try_into().map_err(|_| damaged("a number is negative"))
}

/// A number that is too large becomes the largest `bigint`, which as a time never comes.
pub(super) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
