//! What a relay and the shared process say to each other besides MCP.
//!
//! 1. The process sends the secret of its address, on a line. It has counted the client by then, and
//!    will not go idle. A relay that does not get this line has sent nothing, and tries again.
//! 2. The relay sends a [`Hello`], on a line.
//! 3. Both send MCP messages, as on stdio.
//! 4. When its stdin closes, the relay sends [`END_OF_INPUT`]. The process answers what it can, and
//!    closes the connection.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Is part of what launches must have in common, so that both ends speak the same.
pub(super) const VERSION: &str = "1";

/// The longest of the first two lines.
pub(super) const OPENING_BYTES: u64 = 1 << 20;

/// Stands for the end of stdin, since a named pipe cannot be closed in one direction. It is never
/// part of UTF-8.
pub(super) const END_OF_INPUT: u8 = 0xff;

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// The relay's [`VERSION`]. A program's file can be replaced as it starts, so the process checks it.
    pub(super) version: String,
    pub(super) working_directory: Option<OsString>,
}

/// Replaces each [`END_OF_INPUT`] in a client's line with another byte that is never part of UTF-8.
pub(super) fn disarm(line: &mut [u8]) {
    if let Some(first) = memchr::memchr(END_OF_INPUT, line) {
        line[first..]
            .iter_mut()
            .filter(|byte| **byte == END_OF_INPUT)
            .for_each(|byte| *byte = 0xfe);
    }
}
