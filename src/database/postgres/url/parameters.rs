//! Splits a URL into named values, which the reader then takes out one by one.
//!
//! An error from here never repeats a value, and names an unknown parameter only if it cannot be
//! the rest of a secret whose `&` was not escaped.

use std::fmt::Display;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::error::{Code, Error, Quoted, Result};

const SECRETS: [&str; 5] =
    ["password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"];

/// Values are bytes, because a password or a socket's folder need not be UTF-8.
pub(super) struct Parameters {
    /// The hosts that come before the path, each with its port. Either may be empty.
    pub(super) authority: Vec<(Vec<u8>, Vec<u8>)>,
    /// What has not been taken yet, in the URL's order. It includes the user, the password and the
    /// database's name, wherever the URL gives them.
    pairs: Vec<(String, Vec<u8>)>,
    query_has_secret: bool,
}

impl Parameters {
    pub(super) fn split(url: &str) -> Result<Self> {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Otherwise part of a password could be taken for a host, and be sent to a resolver.
        if credentials.contains(['@', '/', '?']) {
            return Err(bad(
                "in a name, a password or a parameter, write `@` as %40, `/` as %2F and `?` as %3F",
            ));
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, dbname) = rest.split_once('/').unwrap_or((rest, ""));

        let mut pairs = Vec::new();
        for (name, value) in [("user", user), ("password", password), ("dbname", dbname)] {
            pairs.push((name.to_owned(), decode(value)?));
        }
        let mut query_has_secret = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| bad("a parameter has no `=`"))?;
            let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
            query_has_secret |= SECRETS.contains(&name.as_str());
            pairs.push((name, decode(value)?));
        }
        let authority = hosts.split(',').map(split_host).collect::<Result<_>>()?;
        Ok(Self { authority, pairs, query_has_secret })
    }

    fn take_all(&mut self, name: &str) -> Vec<Vec<u8>> {
        self.pairs.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    /// The last value of `name`, even if it is empty.
    pub(super) fn given(&mut self, name: &str) -> Option<Vec<u8>> {
        self.take_all(name).pop()
    }

    /// The last value of `name`. As in libpq, an empty one counts as none.
    pub(super) fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.given(name).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.bytes(name).map(|value| utf8(name, value)).transpose()
    }

    pub(super) fn path(&mut self, name: &str) -> Result<Option<PathBuf>> {
        match self.text(name)? {
            // An error about a file quotes its path, which must not be a private key.
            Some(pem) if pem.contains("-----BEGIN") => {
                Err(bad(format_args!("`{name}` is the path of a file, not its contents")))
            }
            path => Ok(path.map(PathBuf::from)),
        }
    }

    /// The comma-separated items of every value of `name`.
    pub(super) fn list(&mut self, name: &str) -> Vec<Vec<u8>> {
        let values = self.take_all(name);
        let values = values.iter().filter(|value| !value.is_empty());
        values.flat_map(|value| value.split(|&byte| byte == b',')).map(<[u8]>::to_vec).collect()
    }

    /// As in libpq, a negative number counts as zero.
    pub(super) fn number(&mut self, name: &str) -> Result<Option<u32>> {
        let parse = |text: String| match text.trim().parse::<i64>() {
            Ok(number) => Ok(u32::try_from(number.max(0)).unwrap_or(u32::MAX)),
            Err(_) => Err(bad(format_args!("`{name}` must be a whole number"))),
        };
        self.text(name)?.map(parse).transpose()
    }

    /// The meaning of the word that `name` is set to. An empty value is refused, since it is
    /// usually a variable that was not set, and the default may be the less safe choice.
    pub(super) fn choice<T: Copy>(&mut self, name: &str, words: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.given(name) else { return Ok(None) };
        match words.iter().find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(&value)) {
            Some(&(_, meaning)) => Ok(Some(meaning)),
            None => {
                let words: Vec<_> = words.iter().map(|&(word, _)| word).collect();
                Err(bad(format_args!("`{name}` is {}", words.join(" or "))))
            }
        }
    }

    /// Refuses whatever has not been taken.
    pub(super) fn finish(self) -> Result<()> {
        match self.pairs.first() {
            None => Ok(()),
            Some(_) if self.query_has_secret => {
                Err(bad("a parameter is unknown; write `&` in a password as %26"))
            }
            Some((name, _)) => Err(bad(format_args!("the parameter {} is unknown", Quoted(name)))),
        }
    }
}

/// Splits `host:port` or `[address]:port`.
fn split_host(text: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let parts = match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, ""))),
        None => text.split_once(':').or(Some((text, ""))),
    };
    let (host, port) = parts.ok_or_else(|| bad("write an IPv6 host as `[address]:port`"))?;
    Ok((decode(host)?, decode(port)?))
}

fn decode(text: &str) -> Result<Vec<u8>> {
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    if bytes.contains(&0) { Err(bad("no part of it can hold %00")) } else { Ok(bytes) }
}

pub(super) fn utf8(name: &str, value: Vec<u8>) -> Result<String> {
    String::from_utf8(value).map_err(|_| bad(format_args!("`{name}` is not UTF-8")))
}

pub(super) fn bad(why: impl Display) -> Error {
    Error::new(Code::InvalidInput, format!("the database's URL cannot be used: {why}"))
}

pub(super) fn cannot_honour(what: &str, why: &str) -> Error {
    bad(format_args!("`{what}` cannot be honoured, because {why}"))
}
