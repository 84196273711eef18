//! `run`: a command under a lease.
//!
//! This module takes the lease, watches for its loss and releases it. The platform's module starts the
//! command, and sees to it that the command does not outlast the lease or this process.

#[cfg(unix)]
mod descendants;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use leasehold::report::Loss;
use leasehold::{Claim, Code, Lease, LockManager};

use self::platform::Child;
#[cfg(unix)]
pub use self::platform::supervise_if_asked;
use crate::failure::{BAD_USAGE, FAILED, Failure, Result};
use crate::location::Location;
use crate::output::announce_wait;

const FENCE_VARIABLE: &str = "LEASEHOLD_FENCE";

const LEASE_LOST: u8 = 76;
/// These three are as for `env` and `timeout`.
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How long a slow database has to grant, refuse or release. This process's end releases the lease too.
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);

/// Run a command under a lease, which is kept alive until the command ends
///
/// The command keeps the terminal, is passed signals, and finds the lease's fence in LEASEHOLD_FENCE. If
/// the lease is lost or this program is killed, the command and all that it has started are ended. It
/// creates a database that is missing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  leasehold run --key target --wait-ms 600000 -- cargo build
  leasehold run --key git/index --owner ada -- git commit
  leasehold run --key src --key docs --shared -- tar czf snapshot.tar.gz src docs

Exit status:
  The command's own, or 128 plus the number of the signal that ended it. If that was SIGINT or
  SIGQUIT, leasehold dies of it too. Otherwise:
  75   a key is busy, and the command has not run
  76   the lease was lost while the command ran
  125  leasehold failed or was used wrongly, and the command has not run
  126  the command cannot be run
  127  the command was not found")]
pub struct Run {
    /// The key to claim, with all that is below it. Repeat it to claim several together
    #[arg(long = "key", value_name = "KEY", required = true)]
    keys: Vec<String>,
    /// Let other shared claims overlap, as for reading
    #[arg(long)]
    shared: bool,
    /// How long to wait for a key that is busy
    #[arg(long, value_name = "N", default_value_t = 0)]
    wait_ms: u64,
    /// How long the lease lasts once this program stops renewing it, as when it is suspended
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    ttl_ms: u64,
    /// Whom others see as the holder [default: $USER, or else "leasehold run", and the process id]
    #[arg(long, value_name = "NAME", env = "LEASEHOLD_OWNER")]
    owner: Option<String>,
    /// What others see as the purpose [default: the command's name, without its arguments]
    #[arg(long, value_name = "TEXT")]
    purpose: Option<String>,
    /// The command and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Gives a failure a status that cannot be taken for the command's, as 1 and 2 would be.
pub fn own_failure(failure: Failure) -> Failure {
    match failure.status {
        FAILED | BAD_USAGE => Failure { status: OWN_FAILURE, ..failure },
        _ => failure,
    }
}

impl Run {
    pub fn run(self, location: &Location) -> Result {
        let lease = self.take_lease(location).map_err(own_failure)?;
        let child = Child::start(&self.command, lease.fence())?;

        let loss = Arc::new(OnceLock::new());
        let (lost, seen, end) = (lease.lost(), Arc::clone(&loss), child.ender());
        thread::spawn(move || {
            seen.get_or_init(|| describe(lost.wait()));
            end();
        });
        let status = child.wait()?;

        if let Some(loss) = loss.get() {
            return Err(lease_lost(&format!("{loss}, so the command was ended")));
        }
        match lease.release().timeout(TIME_TO_ANSWER).wait() {
            Err(error) if error.code() == Code::LeaseLost => {
                Err(lease_lost(&error.report().message).and("the command had not yet finished"))
            }
            _ => {
                // Exiting as the command did may be dying on the spot.
                location.close();
                platform::exit_as(status)
            }
        }
    }

    fn take_lease(&self, location: &Location) -> Result<Lease> {
        // The library's own rules refuse bad arguments here, before a database can be created.
        drop(self.request(&LockManager::new()).wait()?);
        // Where there is a database, the holder before this one may yet build the program.
        if location.is_missing()? && is_nowhere(&self.command[0]) {
            return Err(cannot_start(&self.command[0], io::ErrorKind::NotFound.into()));
        }
        let locks = location.writable()?.locks();
        if self.wait_ms > 0 {
            announce_wait(&locks, || self.claims());
        }
        let ask = |wait| self.request(&locks).keep_alive(Duration::MAX).timeout(wait).wait();
        let mut answer = ask(Duration::from_millis(self.wait_ms));
        // A request that is not to wait gives the database only a second. A slow one is no busy key.
        let start = Instant::now();
        while answer.as_ref().is_err_and(names_nobody) && start.elapsed() < TIME_TO_ANSWER {
            answer = ask(Duration::ZERO);
        }
        Ok(answer?)
    }

    fn claims(&self) -> impl Iterator<Item = Claim> {
        self.keys.iter().map(if self.shared { Claim::shared } else { Claim::exclusive })
    }

    fn request(&self, locks: &LockManager) -> leasehold::lock::Acquire {
        // Arguments may hold passwords, and whoever can open the database can read a purpose.
        let program = Path::new(&self.command[0]).file_name().map(OsStr::to_string_lossy);
        locks
            .acquire(self.claims())
            .owner(self.owner.clone().unwrap_or_else(default_owner))
            .purpose(self.purpose.clone().or(program.map(String::from)))
            .ttl(Duration::from_millis(self.ttl_ms))
    }
}

fn names_nobody(error: &leasehold::Error) -> bool {
    let report = error.report();
    error.code() == Code::Busy && report.holders.is_empty() && report.waiters.is_empty()
}

/// Two commands of one user are two owners, or `status` would take one's wait for a deadlock.
fn default_owner() -> String {
    let user = env::var("USER").or_else(|_| env::var("USERNAME"));
    format!("{} (pid {})", user.as_deref().unwrap_or("leasehold run"), process::id())
}

fn describe(loss: leasehold::Result<Loss>) -> String {
    match loss {
        Ok(Loss::Revoked { reason, .. }) => format!("the lease was revoked ({reason:?})"),
        Ok(Loss::Expired) => "the lease expired".into(),
        Ok(Loss::Disconnected) => "the link to the database was lost".into(),
        Ok(_) => "the lease has ended".into(),
        Err(error) => format!("the lease could not be confirmed ({error})"),
    }
}

fn lease_lost(message: &str) -> Failure {
    Failure { status: LEASE_LOST, ..Failure::new(Code::LeaseLost, message) }
}

/// Whether the program is sure not to be found. Windows looks in more places, and by more names.
fn is_nowhere(program: &OsStr) -> bool {
    let is_absent_from = |folder: PathBuf| matches!(folder.join(program).try_exists(), Ok(false));
    cfg!(unix)
        && match program.as_encoded_bytes().contains(&b'/') {
            true => is_absent_from(PathBuf::new()),
            false => {
                env::var_os("PATH").is_some_and(|it| env::split_paths(&it).all(is_absent_from))
            }
        }
}

fn cannot_start(program: &OsStr, cause: io::Error) -> Failure {
    let status = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    let why = if status == NOT_FOUND { "it was not found".into() } else { cause.to_string() };
    Failure { status, message: Some(format!("could not run {program:?}: {why}")) }
}

fn cannot_supervise(cause: impl Into<io::Error>) -> Failure {
    Failure { status: OWN_FAILURE, ..Failure::io("supervise the command", cause.into()) }
}
