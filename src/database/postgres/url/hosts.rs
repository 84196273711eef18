//! The servers that a URL lists, and their addresses.

use std::io;
use std::net::IpAddr;
use std::str::FromStr;

use tokio::net::lookup_host;

use super::parameters::{Parameters, bad, cannot_honour, utf8};
use crate::error::Result;

const DEFAULT_PORT: u16 = 5432;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Ip(IpAddr),
    /// The folder of a Unix socket.
    #[cfg(unix)]
    Socket(std::path::PathBuf),
}

/// One server. It has a name, an address or both.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Host {
    /// What the server's certificate must name. It is looked up only if there is no address.
    pub(super) name: Option<String>,
    pub(super) address: Option<Address>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn take_all(parameters: &mut Parameters) -> Result<Vec<Self>> {
        let (mut names, mut ports): (Vec<_>, Vec<_>) = parameters.authority.drain(..).unzip();
        let (more_names, more_ports) = (parameters.list("host"), parameters.list("port"));
        if matches!(&names[..], [only] if only.is_empty()) {
            names.clear();
        }
        // `host` adds servers to those before the path, and then `port` is for the added ones.
        if !more_ports.is_empty() && (names.is_empty() || more_names.is_empty()) {
            ports.clear();
        }
        names.extend(more_names);
        ports.extend(more_ports);

        let mut addresses = parameters.list("hostaddr");
        if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
            return Err(bad("`hostaddr` must have one address for each host"));
        }
        let count = names.len().max(addresses.len()).max(1);
        if ports.len() != 1 && ports.len() != count {
            return Err(bad("`port` must have one number, or one for each host"));
        }
        names.resize(count, Vec::new());
        addresses.resize(count, Vec::new());
        let hosts = names.into_iter().zip(addresses).zip(ports.iter().cycle());
        hosts.map(|((name, address), port)| Self::new(name, &address, port)).collect()
    }

    fn new(name: Vec<u8>, address: &[u8], port: &[u8]) -> Result<Self> {
        let port = parse(port, "a port is not a number up to 65535")?.unwrap_or(DEFAULT_PORT);
        let address = parse(address, "`hostaddr` is not an IP address")?.map(Address::Ip);
        match name.first() {
            None if address.is_none() => Err(bad("it names no host")),
            None => Ok(Self { name: None, address, port }),
            Some(b'@') => Err(cannot_honour("host", "abstract Unix sockets are not supported")),
            #[cfg(unix)]
            Some(b'/') => {
                use std::os::unix::ffi::OsStringExt;
                let socket = Address::Socket(std::ffi::OsString::from_vec(name).into());
                Ok(Self { name: None, address: address.or(Some(socket)), port })
            }
            Some(_) => Ok(Self { name: Some(utf8("host", name)?), address, port }),
        }
    }

    pub(super) fn is_socket(&self) -> bool {
        !matches!(self.address, None | Some(Address::Ip(_)))
    }

    pub(super) async fn addresses(&self) -> io::Result<Vec<Address>> {
        match (&self.address, &self.name) {
            (None, Some(name)) => {
                let found = lookup_host((name.as_str(), self.port)).await?;
                Ok(found.map(|address| Address::Ip(address.ip())).collect())
            }
            (address, _) => Ok(address.iter().cloned().collect()),
        }
    }
}

/// Gives `None` for an empty item of a list.
fn parse<T: FromStr>(item: &[u8], complaint: &str) -> Result<Option<T>> {
    let parse = || String::from_utf8_lossy(item).trim().parse().map_err(|_| bad(complaint));
    (!item.is_empty()).then(parse).transpose()
}
