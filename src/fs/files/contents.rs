//! What a file held when it was read.

use std::fmt;

use super::sha256::Sha256;
use crate::error::{Code, Error, Result};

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
