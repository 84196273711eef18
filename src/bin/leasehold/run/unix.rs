//! Runs a command so that it does not outlast its lease, on Unix.
//!
//! There are three processes. The *holder* is the one that the user has started, and has the lease. Its
//! child is the *supervisor*, which is this program again, and whose child is the command. The supervisor
//! exists because a holder that is killed cannot end the command itself.
//!
//! | Event | The holder | The supervisor |
//! |---|---|---|
//! | Its child exits | releases the lease, and exits alike | exits alike, and leaves any daemons running |
//! | Its child dies of `SIGINT` or `SIGQUIT` | releases the lease, and dies alike | ends its descendants, and dies alike |
//! | Its child dies of another signal | ends its descendants first | ends its descendants first |
//! | The lease is lost | sends `END` to the supervisor | ends its descendants |
//! | The holder dies | | gets `END` from the kernel, or from a thread that looks |
//! | Any other signal | passes it on, unless it was typed | passes on those from the holder |
//!
//! All three stay in the caller's process group. So the command has the terminal just as it would by
//! itself, and Ctrl-C and Ctrl-Z reach it directly.

use std::env;
use std::ffi::{OsString, c_int};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus};
use std::sync::Arc;

use leasehold::Fence;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getppid, kill_process, setrlimit,
};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;
use signal_hook::low_level::{emulate_default_handler, raise};

use super::{FENCE_VARIABLE, LEASE_LOST, OWN_FAILURE, cannot_start, cannot_supervise, descendants};
use crate::failure::{Failure, Result};
use crate::signals::unless_ignored;

/// The supervisor's first argument. The holder's process id and the command follow.
const SUPERVISE: &str = "--supervise-for";
/// Asks for the command to be ended.
const END: c_int = SIGALRM;
const PASSED_ON: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// Those of Ctrl-C and Ctrl-\.
const FROM_KEYS: [c_int; 2] = [SIGINT, SIGQUIT];

/// The holder's or the supervisor's one child, and the signals that have come since before its start.
pub struct Child {
    pid: Pid,
    signals: SignalsInfo<WithOrigin>,
}

impl Child {
    /// Starts the supervisor. Call it on the main thread, whose end is what Linux tells the child of.
    pub fn start(command: &[OsString], fence: Fence) -> Result<Self> {
        let signals = catch_signals()?;
        let mut supervisor = Command::new(this_program().map_err(cannot_supervise)?);
        supervisor.arg0("leasehold").args([SUPERVISE, &process::id().to_string()]).args(command);
        let child = supervisor.env(FENCE_VARIABLE, fence.to_string()).spawn();
        Ok(Self { pid: Pid::from_child(&child.map_err(cannot_supervise)?), signals })
    }

    /// Has the command ended, from any thread. Only the thread that reaps a child can safely signal it.
    pub fn ender(&self) -> impl FnOnce() + Send + use<> {
        || drop(raise(END))
    }

    /// Once the command has gone, signals end this process again, which releases the lease too.
    pub fn wait(mut self) -> Result<ExitStatus> {
        // The terminal has sent these to the command too.
        let was_typed =
            |origin: &Origin| FROM_KEYS.contains(&origin.signal) && origin.process.is_none();
        let status = loop {
            match self.pass_signals_on(|origin| !was_typed(origin))? {
                Some(status) => break status,
                None => self.signal(END),
            }
        };
        // A supervisor dies of those only before it has started the command, or after it has tidied up.
        if status.signal().is_some_and(|signal| !FROM_KEYS.contains(&signal)) {
            descendants::end();
        }
        for signal in unless_ignored(PASSED_ON) {
            let _ = signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()));
        }
        Ok(status)
    }

    /// Returns with the child's status once it has gone, or with `None` at an `END`.
    fn pass_signals_on(
        &mut self,
        is_for_child: impl Fn(&Origin) -> bool,
    ) -> Result<Option<ExitStatus>> {
        loop {
            // Orphans that have been adopted are collected here too.
            while let Some((pid, status)) =
                rustix::process::wait(WaitOptions::NOHANG).map_err(cannot_supervise)?
            {
                if pid == self.pid {
                    return Ok(Some(ExitStatus::from_raw(status.as_raw())));
                }
            }
            for origin in self.signals.wait() {
                match origin.signal {
                    END => return Ok(None),
                    SIGCHLD => {}
                    signal if is_for_child(&origin) => self.signal(signal),
                    _ => {}
                }
            }
        }
    }

    fn signal(&self, signal: c_int) {
        if let Some(signal) = Signal::from_named_raw(signal) {
            let _ = kill_process(self.pid, signal);
        }
    }
}

/// Does the supervisor's whole work, if that is what this process was started for.
pub fn supervise_if_asked() -> Option<Result> {
    let mut arguments = env::args_os().skip(1);
    arguments.next().filter(|first| first == SUPERVISE)?;
    let holder = Pid::from_raw(arguments.next()?.to_str()?.parse::<u32>().ok()?.try_into().ok()?)?;
    let program = arguments.next()?;
    Some(supervise(holder, Command::new(program).args(arguments)))
}

fn supervise(holder: Pid, command: &mut Command) -> Result {
    let signals = catch_signals()?;
    end_at_death_of(holder)?;
    if getppid() != Some(holder) {
        return Err(Failure::silent(LEASE_LOST));
    }
    let started = command.spawn().map_err(|cause| cannot_start(command.get_program(), cause))?;
    let mut child = Child { pid: Pid::from_child(&started), signals };

    let is_from_holder = |origin: &Origin| {
        origin.process.is_some_and(|sender| sender.pid == holder.as_raw_nonzero().get())
    };
    let status = child.pass_signals_on(is_from_holder)?;
    // A shell that is killed leaves its own command running.
    if status.is_none_or(|status| status.signal().is_some()) {
        descendants::end();
    }
    status.map_or(Err(Failure::silent(LEASE_LOST)), exit_as)
}

/// Gives the status that a shell would, or dies as the child did. A shell stops its script at Ctrl-C only
/// if its command dies of that, and not if it exits with 130.
pub fn exit_as(status: ExitStatus) -> Result {
    if let Some(signal) = status.signal().filter(|signal| FROM_KEYS.contains(signal)) {
        // This core would replace the command's, and hold the database's password.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = emulate_default_handler(signal);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Err(Failure::silent(code.and_then(|code| code.try_into().ok()).unwrap_or(OWN_FAILURE)))
}

fn catch_signals() -> Result<SignalsInfo<WithOrigin>> {
    descendants::adopt_orphans().map_err(cannot_supervise)?;
    SignalsInfo::new(unless_ignored(PASSED_ON).chain([SIGCHLD, END])).map_err(cannot_supervise)
}

/// On Linux this path works after an upgrade has replaced the file. It also gives the supervisor another
/// name, so that it survives `killall -9 leasehold` and can do its work.
fn this_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

#[cfg(target_os = "linux")]
fn end_at_death_of(_holder: Pid) -> Result {
    let end = Signal::from_named_raw(END);
    rustix::process::set_parent_process_death_signal(end).map_err(cannot_supervise)
}

#[cfg(not(target_os = "linux"))]
fn end_at_death_of(holder: Pid) -> Result {
    std::thread::spawn(move || {
        while getppid() == Some(holder) {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        raise(END)
    });
    Ok(())
}
