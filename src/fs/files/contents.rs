//! What a file held when it was read, and the hash that names those bytes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::error::{Code, Error, Quoted, Result};

/// A file's bytes at one moment, with their hash.
///
/// # Examples
///
/// ```
/// # use leasehold::{Files, LockManager, Sha256};
/// # let root = tempfile::tempdir()?;
/// # let files = Files::open(&root, &LockManager::new()).wait()?;
/// files.write("notes.txt", "one\r\n").wait()?;
///
/// let notes = files.read("notes.txt").wait()?;
/// assert_eq!(notes.text()?, "one\r\n");
/// assert_eq!(notes.sha256(), Sha256::of(notes.bytes()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Contents {
    bytes: Vec<u8>,
    sha256: Sha256,
}

impl Contents {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { sha256: Sha256::of(&bytes), bytes }
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes the bytes out.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The bytes as text. A byte-order mark and line endings are kept, so that an edit keeps them.
    ///
    /// # Errors
    ///
    /// `invalid_input` if they are not UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(&self.bytes).map_err(|cause| {
            Error::caused(Code::InvalidInput, "the file is not UTF-8 text", cause)
                .with_next_step("Treat it as bytes, or convert it to UTF-8 first.")
        })
    }

    /// The hash, to make a later change [depend on](super::Change::if_sha256).
    pub fn sha256(&self) -> Sha256 {
        self.sha256
    }
}

impl AsRef<[u8]> for Contents {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contents")
            .field("len", &self.bytes.len())
            .field("sha256", &self.sha256)
            .finish()
    }
}

/// The SHA-256 of some bytes. It displays and serialises as 64 hex digits, as `sha256sum` prints.
///
/// # Examples
///
/// ```
/// use leasehold::Sha256;
///
/// let hash = Sha256::of("abc");
/// assert!(hash.to_string().starts_with("ba7816bf"));
/// assert_eq!(hash.to_string().parse::<Sha256>()?, hash);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[cfg_attr(
    feature = "schemars-1",
    derive(schemars::JsonSchema),
    schemars(inline, with = "String", description = "A SHA-256 in hexadecimal.")
)]
#[serde(try_from = "String")]
pub struct Sha256([u8; 32]);

impl Sha256 {
    /// Hashes `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// The hash as bytes.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for Sha256 {
    type Err = Error;

    /// Takes 64 hex digits in either case. Anything else is `invalid_input`.
    fn from_str(text: &str) -> Result<Self> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| {
            let message = format!("{} is not a SHA-256, which has 64 hex digits", Quoted(text));
            Error::new(Code::InvalidInput, message)
        })
    }
}

impl TryFrom<String> for Sha256 {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Serialize for Sha256 {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sha256({self})")
    }
}
