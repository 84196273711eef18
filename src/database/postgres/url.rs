//! Reads a `postgres://` URL. No error from here repeats any part of a password.

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
use crate::error::{Code, Error, Result};

const DEFAULT_POOL_SIZE: usize = 8;

/// Come before the URL's own parameters, which therefore win. They have this end notice a dead
/// server about as soon as the server would notice a dead client.
const DEFAULTS: &str = "application_name=leasehold&connect_timeout=5\
    &keepalives_idle=5&keepalives_interval=2&keepalives_retries=5";
const UNACKNOWLEDGED: Duration = Duration::from_secs(15);

pub(super) struct Url {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) pool_size: usize,
}

impl Url {
    pub(super) fn parse(url: &str) -> Result<Self> {
        check_delimiters(url)?;
        let (base, query) = url.split_once('?').unwrap_or((url, ""));

        // The client library refuses the parameters that it does not know, so ours are taken out.
        let (mut tls, mut pool_size) = (TlsOptions::default(), DEFAULT_POOL_SIZE);
        let mut rest = format!("{base}?{DEFAULTS}");
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| bad("a parameter has no `=`"))?;
            let value = percent_decode_str(value).decode_utf8_lossy();
            match key {
                "sslmode" => tls.mode = Some(value.parse()?),
                "sslrootcert" => tls.roots = Some(PathBuf::from(&*value)),
                "sslcert" => tls.certificate = Some(PathBuf::from(&*value)),
                "sslkey" => tls.key = Some(PathBuf::from(&*value)),
                "pool_size" => {
                    let size = value.parse().ok().filter(|size| (2..=256).contains(size));
                    pool_size = size.ok_or_else(|| bad("`pool_size` must be from 2 to 256"))?;
                }
                _ => rest.extend(["&", pair]),
            }
        }

        let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
            match error.source() {
                // What looks like an unknown parameter may be the rest of the password.
                Some(cause) if !query.contains("password=") => {
                    bad(cause.to_string().escape_debug())
                }
                _ => bad("a parameter is unknown or has a bad value; write `&` in one as %26"),
            }
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(bad("it names no host"));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(UNACKNOWLEDGED);
        }
        // A standby can neither take a lock for the primary nor show its latest writes.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let (ssl_mode, tls) = tls.connector()?;
        config.ssl_mode(ssl_mode);
        Ok(Self { config, tls, pool_size })
    }
}

/// Refuses a URL in which part of a password could be taken for a host, and be sent to a resolver.
fn check_delimiters(url: &str) -> Result<()> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    match rest.rsplit_once('@') {
        Some((credentials, _)) if credentials.contains(['@', '/', '?']) => Err(bad(
            "in a name, a password or a parameter, write `@` as %40, `/` as %2F and `?` as %3F",
        )),
        _ => Ok(()),
    }
}

pub(super) fn bad(why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidInput, format!("the database's URL cannot be used: {why}"))
}
