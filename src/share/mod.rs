//! One process behind many launches of a stdio server.
//!
//! A host starts a server for each agent, so six agents load six copies of an index or a browser. With
//! a few lines in `main`, each launch becomes a thin relay to one shared process. There a
//! [`SessionRegistry`](crate::SessionRegistry), a [`Cache`](crate::Cache) or a
//! [`Limiter`](crate::Limiter) serves all the agents. `examples/shared_index.rs` is a whole server.
//!
//! ```no_run
//! use leasehold::share::Share;
//!
//! # async fn serve(_: leasehold::share::Client) {}
//! #[tokio::main]
//! async fn main() -> leasehold::Result<()> {
//!     let share = Share::new("index", env!("CARGO_PKG_VERSION"));
//!     // A launch relays in here until its stdin closes. Only the shared process goes further.
//!     let Some(mut listener) = share.relay_or_listen()? else { return Ok(()) };
//!
//!     while let Some(client) = listener.accept().await? {
//!         tokio::spawn(serve(client));
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # Which launches share a process
//!
//! Those of one user that have the same name, version, program file and arguments, and gave the same
//! values to [`Share::config`]. A program file that has been rebuilt counts as another.
//!
//! The first launch starts the shared process by running its own command again, detached. So that
//! process has the **first launch's environment and working directory**. If your server depends on a
//! variable, or on a relative path, give `config` the variable's value or the absolute path. To serve
//! each agent in its own folder, use [`Client::working_directory`].
//!
//! The shared process outlives the launch that started it, and ends once it has had no client for the
//! [idle time](Share::idle). Its successor starts only after it has exited.
//!
//! # If the shared process dies
//!
//! - Each call in flight gets a JSON-RPC error, whose `data` is a report with `outcome_unknown`. It is
//!   not sent again.
//! - The next call starts another process. The relay repeats the client's `initialize`, its logging
//!   level and its `resources/subscribe` calls there, and the client goes on.
//! - For a client with such subscriptions the relay does not wait for a call. It reconnects after a
//!   second, and tells the client that each resource may have changed.
//! - What the dead process had asked of the client is cancelled, and a late answer is dropped.
//! - Whatever it kept in memory is gone, such as sessions.
//!
//! # Files and access
//!
//! The files are in the folder `leasehold-UID` of the [temporary folder](std::env::temp_dir), such as
//! `/tmp/leasehold-1000`, or in `%LOCALAPPDATA%\leasehold` on Windows. Launches with different values
//! of `TMPDIR` do not share. None of the files ever has to be cleaned up by hand.
//!
//! **The log** is `NAME-HASH.log` there. It has the shared process's stdout and stderr, and each launch
//! prints its path to stderr. A new process empties a log that has passed 1 MiB. It also removes
//! the files of other builds and configurations that have no process and have logged nothing for a week.
//!
//! | System | Reached over | Other users are kept out by |
//! |---|---|---|
//! | Unix | A socket in that folder | The folder's owner and mode, which are checked, and each end's check of the other's user id |
//! | Windows | A named pipe with a random name | An access list that admits only the pipe's owner, and a secret that the process has to present |
//!
//! If another user has made the folder, launches fail and say so.
//!
//! # Limits
//!
//! - A relay forwards at most 32 calls ahead of their answers, so a client that stops reading costs
//!   a bounded amount of memory. Calls that are merely slow stop counting after 100 ms. A client that
//!   sends more than that has to read while it writes.
//! - The shared process looks at its files every 5 s, and restores them if a cleaner of temporary
//!   files has removed them.
//! - It has the variable `LEASEHOLD_SHARED_PROCESS`. Remove that from the environment of a child which
//!   is to be a launch of the same server.
//! - On Windows, a host's job object may forbid detaching. The shared process then ends with the first
//!   launch, and the other clients start another. The process also inherits the first launch's pipes,
//!   so that host sees its launch exit but not the end of its output. An elevated process admits only
//!   elevated launches.

// How the parts fit:
//
//   host <-stdio-> relay <-local socket-> listener -> Client -> the user's server
//
// `place` names the files by which they meet, `attach` finds or starts the shared process, `wire` is
// what they say besides MCP, and `conversation` is what a relay has to remember of MCP.

mod attach;
mod client;
mod conversation;
mod listener;
mod place;
mod relay;
mod sys;
mod wire;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Write;
use std::time::Duration;

use self::attach::Launcher;
pub use self::client::Client;
pub use self::listener::Listener;
use self::place::Place;
use crate::error::Result;
use crate::request::DEFAULT_TIMEOUT;

const DEFAULT_IDLE: Duration = Duration::from_secs(60);

/// Says which launches share a process, and for how long it stays.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::share::Share;
///
/// let share = Share::new("search", "1.2.0")
///     .config(std::path::absolute("index")?)
///     .config(std::env::var_os("SEARCH_API_KEY").unwrap_or_default())
///     .idle(Duration::from_secs(600));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Share {
    name: String,
    /// The version, and then each value that was given to `config`.
    config: Vec<OsString>,
    idle: Duration,
    timeout: Duration,
}

impl Share {
    /// Names the server. The name also starts the names of its files.
    pub fn new(name: impl Into<String>, version: impl AsRef<str>) -> Self {
        let config = vec![version.as_ref().into()];
        Self { name: name.into(), config, idle: DEFAULT_IDLE, timeout: DEFAULT_TIMEOUT }
    }

    /// Adds a value that launches must have in common, besides their arguments.
    ///
    /// Only a hash of it is stored, so it may be a secret.
    pub fn config(mut self, value: impl AsRef<OsStr>) -> Self {
        self.config.push(value.as_ref().to_owned());
        self
    }

    /// Sets how long the shared process stays after its last client has gone: a minute by default.
    pub fn idle(self, idle: impl Into<Option<Duration>>) -> Self {
        Self { idle: idle.into().unwrap_or(self.idle), ..self }
    }

    /// Sets how long a launch waits for the shared process to accept it: 30 s by default.
    ///
    /// That covers whatever the process does before its first [`accept`](Listener::accept), and
    /// whatever its predecessor does after its last.
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into().unwrap_or(self.timeout), ..self }
    }

    /// In a launch, relays stdin and stdout until the client has finished, and gives `None`. In the
    /// shared process, gives the listener at once.
    ///
    /// Call it early in `main`, since each launch runs all that comes before, and return from `main`
    /// on `None`. It blocks its thread, and needs no runtime.
    ///
    /// # Errors
    ///
    /// - `other` if the shared process failed as it started. The message ends with what it logged.
    /// - `timed_out` if it did not accept this launch in time.
    /// - `storage` if the folder cannot be used, or is open to another user.
    pub fn relay_or_listen(self) -> Result<Option<Listener>> {
        if let Some(place) = Place::inherited(&self.name)? {
            return Listener::elect(place, self.idle);
        }
        relay::run(Launcher::new(&self)?).map(|()| None)
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Share")
            .field("name", &self.name)
            .field("idle", &self.idle)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// Writes a line to stderr, which is the host's log or the shared process's. It may be closed.
fn log(line: impl fmt::Display) {
    let _ = std::io::stderr().write_all(format!("leasehold: {line}\n").as_bytes());
}
