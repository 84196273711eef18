//! Runs a command so that it does not outlast its lease, on Windows.
//!
//! This process joins a job that kills all its members when its one handle is closed, and the command and
//! its descendants are born into that job. The handle is closed by this process's end, however that comes.
//! Only if the command finishes by itself is the rule lifted first, so that its daemons live on.

use std::ffi::OsString;
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold::Fence;
use signal_hook::consts::{SIGBREAK, SIGINT};
use win32job::{ExtendedLimitInfo, Job};

use super::{FENCE_VARIABLE, LEASE_LOST, cannot_start, cannot_supervise};
use crate::failure::{Failure, Result};

const LOOK_EVERY: Duration = Duration::from_millis(10);

pub struct Child {
    process: process::Child,
    /// Dropping it would kill this process too.
    job: &'static Job,
    must_end: Arc<AtomicBool>,
}

impl Child {
    pub fn start(command: &[OsString], fence: Fence) -> Result<Self> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close());
        let job = Box::leak(Box::new(job.map_err(cannot_supervise)?));
        job.assign_current_process().map_err(cannot_supervise)?;
        // The console sends these to the command too, and it is for the command to say what they do.
        for signal in [SIGINT, SIGBREAK] {
            signal_hook::flag::register(signal, Arc::default()).map_err(cannot_supervise)?;
        }
        let mut process = Command::new(&command[0]);
        let process = process.args(&command[1..]).env(FENCE_VARIABLE, fence.to_string()).spawn();
        let process = process.map_err(|cause| cannot_start(&command[0], cause))?;
        Ok(Self { process, job, must_end: Arc::default() })
    }

    /// Has the command ended, from any thread.
    pub fn ender(&self) -> impl FnOnce() + Send + use<> {
        let must_end = Arc::clone(&self.must_end);
        move || must_end.store(true, Ordering::Release)
    }

    pub fn wait(mut self) -> Result<i32> {
        while !self.must_end.load(Ordering::Acquire) {
            if let Some(status) = self.process.try_wait().map_err(cannot_supervise)? {
                self.job
                    .set_extended_limit_info(&ExtendedLimitInfo::new())
                    .map_err(cannot_supervise)?;
                return Ok(status.code().expect("every status on Windows has a code"));
            }
            std::thread::sleep(LOOK_EVERY);
        }
        let _ = self.process.kill();
        Ok(LEASE_LOST.into())
    }
}

/// A status has 32 bits, which only `process::exit` can give.
pub fn exit_as(status: i32) -> Result {
    Err(Failure::silent(u8::try_from(status).unwrap_or_else(|_| process::exit(status))))
}
