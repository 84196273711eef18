//! Makes one connection, by trying each address of each host until a primary accepts.
//!
//! The client library could go through the hosts itself, but it reports only the last failure,
//! waits for ever on a host that accepts and then says nothing, and asks for TLS on a Unix socket.

use std::error::Error as _;
use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::hosts::{Address, Host};
use crate::database::postgres::tls::{self, Tls};
use crate::error::{Code, Error, Quoted};

/// The half of a connection that moves its bytes. The `Client` works only while this is polled.
pub(in crate::database::postgres) type Driver =
    tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// PgBouncer and Supavisor have no SQLSTATE for being full, so their words are matched.
const POOLER_IS_FULL: [&str; 4] = [
    "no more connections allowed",
    "client connections exceeded",
    "max client connections reached",
    "max clients reached",
];

/// Why no connection was made. Each variant holds the cause, in words.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to the database: {0}")]
pub(in crate::database::postgres) enum ConnectError {
    /// No primary was reached.
    Unreachable(String),
    /// A server refused this client, or this client refused its certificate.
    Refused(String),
    /// The server or its pooler has no room for another connection, and may have some later.
    NoRoom(String),
}

impl ConnectError {
    /// This is not a `From`, since one on the public `Error` would upset its users' type inference.
    pub(in crate::database::postgres) fn into_error(self) -> Error {
        Error::new(Code::Storage, self.to_string())
    }

    /// Of several hosts' failures, the caller is told the one that says most, or else the last.
    fn or_later(self, later: Self) -> Self {
        match (&self, &later) {
            (Self::NoRoom(_), _) | (Self::Refused(_), Self::Unreachable(_)) => self,
            _ => later,
        }
    }
}

impl From<tokio_postgres::Error> for ConnectError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            let why = format!("{} (SQLSTATE {})", Quoted(refusal.message()), refusal.code().code());
            return if is_full(refusal) { Self::NoRoom(why) } else { Self::Refused(why) };
        }
        match error.source().map(|cause| (cause, tls::advice(cause))) {
            Some((cause, Some(advice))) => Self::Refused(format!("{error}: {cause}. {advice}")),
            Some((cause, None)) => Self::Unreachable(format!("{error}: {cause}")),
            None => Self::Unreachable(error.to_string()),
        }
    }
}

fn is_full(refusal: &DbError) -> bool {
    let message = refusal.message().to_lowercase();
    // Other refusals quote names from the URL, which could hold a pooler's words.
    let may_be_a_pooler =
        [SqlState::PROTOCOL_VIOLATION, SqlState::INTERNAL_ERROR].contains(refusal.code());
    *refusal.code() == SqlState::TOO_MANY_CONNECTIONS
        || may_be_a_pooler && POOLER_IS_FULL.iter().any(|words| message.contains(words))
}

pub(super) struct Connector {
    /// Everything but the host and `sslmode`, which each attempt adds.
    pub(super) config: Config,
    pub(super) hosts: Vec<Host>,
    pub(super) tls: Tls,
    pub(super) shuffles: bool,
    /// How long an attempt may take in all while other addresses are left to try.
    pub(super) timeout: Option<Duration>,
    /// The same for the last attempt.
    pub(super) last_timeout: Option<Duration>,
}

impl Connector {
    pub(super) async fn connect(&self) -> Result<(Client, Driver), ConnectError> {
        let mut failure = ConnectError::Unreachable("its host has no address".to_owned());
        let mut hosts = self.in_order(self.hosts.iter().collect());
        while let Some(host) = hosts.next() {
            let mut addresses = self.in_order(match host.addresses().await {
                Ok(addresses) => addresses,
                Err(cause) => {
                    let why = format!("error connecting to server: {cause}");
                    failure = failure.or_later(ConnectError::Unreachable(why));
                    continue;
                }
            });
            while let Some(address) = addresses.next() {
                let is_last = hosts.len() + addresses.len() == 0;
                let timeout = if is_last { self.last_timeout } else { self.timeout };
                let attempt = self.attempt(host, address);
                let why = match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), attempt)
                    .await
                {
                    Ok(Ok(connected)) => return Ok(connected),
                    Ok(Err(error)) => error.into(),
                    Err(_) => ConnectError::Unreachable("the server does not answer".to_owned()),
                };
                failure = failure.or_later(why);
            }
        }
        Err(failure)
    }

    fn in_order<T>(&self, mut items: Vec<T>) -> std::vec::IntoIter<T> {
        if self.shuffles {
            items.sort_by_cached_key(|_| getrandom::u32().unwrap_or_default());
        }
        items.into_iter()
    }

    async fn attempt(
        &self,
        host: &Host,
        address: Address,
    ) -> Result<(Client, Driver), tokio_postgres::Error> {
        let mut config = self.config.clone();
        config.port(host.port);
        match address {
            Address::Ip(ip) => {
                let name = self.tls.server_name(host.name.as_deref(), ip);
                config.host(name).hostaddr(ip).ssl_mode(self.tls.ssl_mode())
            }
            // A server never offers TLS on a Unix socket, and libpq ignores `sslmode` there.
            #[cfg(unix)]
            Address::Socket(folder) => config.host_path(folder).ssl_mode(SslMode::Disable),
        };
        match config.connect(self.tls.connector()).await {
            // A server may offer TLS, and yet admit this role only by a `hostnossl` rule.
            Err(first) if self.tls.is_optional() && !host.is_socket() && has_no_rule(&first) => {
                let plain = config.ssl_mode(SslMode::Disable).connect(self.tls.connector()).await;
                plain.map_err(|second| if has_no_rule(&second) { first } else { second })
            }
            outcome => outcome,
        }
    }
}

/// Whether the server's rules turned the connection away before it was asked for a password.
fn has_no_rule(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|refusal| {
        *refusal.code() == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
            && refusal.message().contains("pg_hba.conf")
    })
}
