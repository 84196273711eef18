//! Reads a `postgres://` URL, and connects to what it names. No error repeats a password.
//!
//! Each parameter of libpq has one of three fates. It is honoured; or it is ignored, where that
//! changes neither safety nor meaning; or the URL is refused with the reason. An unknown parameter
//! is refused too, since it may be a misspelt `sslmode`.

mod announced;
mod connect;
mod hosts;
mod parameters;
#[cfg(all(test, unix))]
mod tests;

use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, SslNegotiation, TargetSessionAttrs};
use tokio_postgres::{Client, Config};

pub(super) use self::announced::announced_pid;
use self::connect::Connector;
pub(super) use self::connect::{ConnectError, Driver};
use self::hosts::Host;
use self::parameters::{Parameters, bad, cannot_honour, utf8};
use super::tls::{Mode, TlsOptions};
use crate::error::Result;

const DEFAULT_POOL_SIZE: u32 = 8;
const MIN_POOL_SIZE: u32 = 2;
const MAX_POOL_SIZE: u32 = 256;
const DEFAULT_CONNECT_SECONDS: u32 = 5;
/// The server cuts a longer name short, so that two names could mean one schema.
const MAX_NAME_BYTES: usize = 63;

const IGNORED: &[&str] = &[
    // Text always travels as UTF-8, and callers never see its bytes.
    "client_encoding",
    // These tune GSSAPI, and a server that asks for GSSAPI is refused.
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    // The protocol is 3.0, which is the lowest maximum.
    "max_protocol_version",
    // Servers have not compressed since version 14.
    "sslcompression",
    // It is only for an encrypted key, which is refused when it is read.
    "sslpassword",
    // These tune Prisma's pool. Here each call has a deadline of its own.
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    // Supabase labels its URLs with this.
    "supa",
    // It asks node-postgres for the meanings that `sslmode` has here anyway.
    "uselibpqcompat",
];

/// Parameters that are refused whatever their value, and why.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["service"], "no service file is read; put its settings in the URL"),
    (&["sslcrl", "sslcrldir"], "revocation lists are not checked"),
    (&["sslkeylogfile"], "the keys of a session are never written out"),
    (&["sslidentity"], "PKCS #12 is not read; give `sslcert` and `sslkey` in PEM"),
    (&["scram_client_key", "scram_server_key"], "SCRAM is done only with a password"),
    (
        &["oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"],
        "OAuth is not supported",
    ),
];

/// For how long a pooler lends one of the server's sessions to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pooling {
    Session,
    Transaction,
}

pub(super) struct Url {
    connector: Connector,
    pub(super) pool_size: usize,
    /// The exact name of the schema, unquoted. Without it, the `search_path` decides.
    pub(super) schema: Option<String>,
    /// What the URL says of a pooler, if it says anything.
    pub(super) pooling: Option<Pooling>,
}

impl Url {
    /// Reads the certificates that the URL names, and so may block.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let mut parameters = Parameters::split(url)?;
        for name in IGNORED {
            parameters.given(name);
        }
        let hosts = Host::take_all(&mut parameters)?;
        let mut config = take_login(&mut parameters)?;
        refuse_unsupported(&mut parameters, &config, &hosts)?;
        take_keepalives(&mut parameters, &mut config)?;
        let tls = take_tls(&mut parameters, &mut config)?;
        let shuffles =
            parameters.choice("load_balance_hosts", &[("disable", false), ("random", true)])?;
        let seconds = parameters.number("connect_timeout")?;
        let pool_size = take_pool_size(&mut parameters)?;
        let schema = take_schema(&mut parameters)?;
        let pooling = take_pooling(&mut parameters)?;
        parameters.finish()?;

        let tls = tls.load()?;
        if tls.checks_name() && hosts.iter().any(|host| host.name.is_none() && !host.is_socket()) {
            return Err(bad("`sslmode=verify-full` needs a `host` to check, beside `hostaddr`"));
        }
        let timeout = duration(seconds.unwrap_or(DEFAULT_CONNECT_SECONDS), Duration::from_secs);
        if let Some(timeout) = timeout {
            config.connect_timeout(timeout);
        }
        // By default, a slow login is cut short only for the sake of another address.
        let last_timeout = seconds.and(timeout);
        let shuffles = shuffles.unwrap_or(false);
        let connector = Connector { config, hosts, tls, shuffles, timeout, last_timeout };
        Ok(Self { connector, pool_size, schema, pooling })
    }

    /// Connects to a primary. It needs a tokio runtime with I/O and timers, and the caller's own
    /// deadline.
    ///
    /// A pooler refuses startup parameters that it does not know. So the only ones that are sent
    /// without the URL's asking are `application_name` and `client_encoding`.
    pub(super) async fn connect(&self) -> Result<(Client, Driver), ConnectError> {
        self.connector.connect().await
    }
}

/// Zero turns a limit off, or leaves it to the system.
fn duration(count: u32, unit: fn(u64) -> Duration) -> Option<Duration> {
    (count > 0).then(|| unit(count.into()))
}

fn take_login(parameters: &mut Parameters) -> Result<Config> {
    let mut config = Config::new();
    if let Some(user) = parameters.text("user")? {
        config.user(user);
    }
    if let Some(password) = parameters.bytes("password") {
        config.password(password);
    }
    if let Some(dbname) = parameters.text("dbname")? {
        config.dbname(dbname);
    }
    if let Some(options) = parameters.text("options")? {
        config.options(options);
    }
    let name = parameters.text("application_name")?;
    let name = name.or(parameters.text("fallback_application_name")?);
    config.application_name(name.as_deref().unwrap_or("leasehold"));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    // A standby can neither take a lock for the primary nor show its latest writes.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

fn refuse_unsupported(parameters: &mut Parameters, login: &Config, hosts: &[Host]) -> Result<()> {
    let mut only_if =
        |name: &str, is_harmless: &dyn Fn(&str) -> bool, why: &str| match parameters.bytes(name) {
            Some(value) if !is_harmless(&String::from_utf8_lossy(&value)) => {
                Err(cannot_honour(name, why))
            }
            _ => Ok(()),
        };
    for (names, why) in UNSUPPORTED {
        names.iter().try_for_each(|name| only_if(name, &|_| false, why))?;
    }
    only_if(
        "gssencmode",
        &|mode| matches!(mode, "disable" | "prefer"),
        "GSSAPI is not supported; encrypt with `sslmode`",
    )?;
    only_if(
        "target_session_attrs",
        &|kind| matches!(kind, "any" | "read-write" | "primary" | "prefer-standby"),
        "only a primary that takes writes is used",
    )?;
    only_if(
        "replication",
        &|mode| matches!(&*mode.to_lowercase(), "0" | "off" | "false" | "no"),
        "a session for replication cannot run the statements that are needed",
    )?;
    only_if("min_protocol_version", &|version| version == "3.0", "only protocol 3.0 is spoken")?;
    only_if(
        "passfile",
        &|_| login.get_password().is_some(),
        "no password file is read; put the password in the URL",
    )?;
    only_if(
        "requirepeer",
        &|_| !hosts.iter().any(Host::is_socket),
        "the user at the other end of a Unix socket is not checked",
    )?;
    let insists_on_scram = login.get_channel_binding() == ChannelBinding::Require;
    only_if(
        "require_auth",
        &|methods| insists_on_scram && methods.split(',').any(|method| method == "scram-sha-256"),
        "the server chooses the method; to insist on SCRAM, set `channel_binding=require`",
    )
}

/// The defaults have this end notice a dead server about as soon as the server would notice a dead
/// client.
fn take_keepalives(parameters: &mut Parameters, config: &mut Config) -> Result<()> {
    config.keepalives(parameters.number("keepalives")? != Some(0));
    let idle = parameters.number("keepalives_idle")?.unwrap_or(5);
    if let Some(idle) = duration(idle, Duration::from_secs) {
        config.keepalives_idle(idle);
    }
    let interval = parameters.number("keepalives_interval")?.unwrap_or(2);
    if let Some(interval) = duration(interval, Duration::from_secs) {
        config.keepalives_interval(interval);
    }
    // The second name is the client library's.
    let count = parameters.number("keepalives_count")?.or(parameters.number("keepalives_retries")?);
    if count != Some(0) {
        config.keepalives_retries(count.unwrap_or(5));
    }
    let unacknowledged = parameters.number("tcp_user_timeout")?.unwrap_or(15_000);
    if let Some(unacknowledged) = duration(unacknowledged, Duration::from_millis) {
        config.tcp_user_timeout(unacknowledged);
    }
    Ok(())
}

fn take_tls(parameters: &mut Parameters, config: &mut Config) -> Result<TlsOptions> {
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    if let Some(negotiation) = parameters.choice("sslnegotiation", &negotiations)? {
        config.ssl_negotiation(negotiation);
    }
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Prefer),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    // These are JDBC's, old libpq's and Prisma's ways to ask for a mode.
    let least_modes = [
        parameters.choice("ssl", &[("true", Mode::Require)])?,
        parameters.choice("requiressl", &[("0", Mode::Disable), ("1", Mode::Require)])?,
        parameters.choice(
            "sslaccept",
            &[("accept_invalid_certs", Mode::Disable), ("strict", Mode::VerifyFull)],
        )?,
    ];
    let versions = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = parameters.choice("ssl_min_protocol_version", &versions)?.unwrap_or(2);
    let newest = parameters.choice("ssl_max_protocol_version", &versions)?.unwrap_or(3);
    let (mut certificate, mut key) = (parameters.path("sslcert")?, parameters.path("sslkey")?);
    match parameters.text("sslcertmode")?.as_deref() {
        None | Some("allow") => {}
        Some("disable") => (certificate, key) = (None, None),
        Some(_) => {
            let why = "a server that asks for no certificate is not refused; use allow or disable";
            return Err(cannot_honour("sslcertmode", why));
        }
    }
    Ok(TlsOptions {
        mode: parameters.choice("sslmode", &modes)?,
        least_mode: least_modes.into_iter().flatten().max(),
        roots: parameters.path("sslrootcert")?,
        certificate,
        key,
        sends_name: parameters.number("sslsni")? != Some(0),
        minor_versions: oldest..=newest,
    })
}

fn take_pool_size(parameters: &mut Parameters) -> Result<usize> {
    // Prisma's name for it. Hosted services often set it to 1, which must not spoil their URLs.
    let limit = parameters.number("connection_limit")?;
    let limit = limit.map(|limit| limit.clamp(MIN_POOL_SIZE, MAX_POOL_SIZE));
    match parameters.number("pool_size")?.or(limit).unwrap_or(DEFAULT_POOL_SIZE) {
        size @ MIN_POOL_SIZE..=MAX_POOL_SIZE => Ok(size as usize),
        _ => Err(bad(format_args!("`pool_size` must be from {MIN_POOL_SIZE} to {MAX_POOL_SIZE}"))),
    }
}

fn take_schema(parameters: &mut Parameters) -> Result<Option<String>> {
    match parameters.given("schema") {
        Some(name) if name.is_empty() || name.len() > MAX_NAME_BYTES => {
            Err(bad(format_args!("`schema` must be a name of 1 to {MAX_NAME_BYTES} bytes")))
        }
        name => name.map(|name| utf8("schema", name)).transpose(),
    }
}

fn take_pooling(parameters: &mut Parameters) -> Result<Option<Pooling>> {
    let modes = [("session", Pooling::Session), ("transaction", Pooling::Transaction)];
    let hints = [("true", Some(Pooling::Transaction)), ("false", None)];
    Ok(parameters.choice("pooling", &modes)?.or(parameters.choice("pgbouncer", &hints)?.flatten()))
}
