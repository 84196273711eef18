//! Waiting for another program to close a file.
//!
//! Windows refuses to replace, move or remove a file that is open, and sometimes to read it. Virus
//! scanners and indexers open each file that changes for a moment, and nothing announces when they
//! close it. So the step is tried again. On Unix the first try is the only one.

use std::error::Error as _;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::error::Result;
use crate::fs::sys::{self, InUse};
use crate::rt::TimeLimit;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How long a read goes on after an error that may as well mean that it is not permitted.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_secs(1);

/// Repeats a step that only looks, for as long as its file is in use.
pub(crate) fn retry_read<T>(limit: &TimeLimit, step: impl FnMut() -> Result<T>) -> Result<T> {
    retry(limit, BENEFIT_OF_THE_DOUBT, step)
}

/// Repeats a rename or a removal that is known to be permitted, for as long as its file is in use.
///
/// The other program may be an editor that is saving. So before each further try, `confirm` checks
/// again whatever the change assumes.
pub(crate) fn retry_change<T>(
    limit: &TimeLimit,
    mut confirm: impl FnMut() -> Result<()>,
    mut step: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut is_first = true;
    retry(limit, Duration::MAX, || {
        if !std::mem::take(&mut is_first) {
            confirm()?;
        }
        step()
    })
}

fn retry<T>(
    limit: &TimeLimit,
    in_doubt: Duration,
    mut step: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut since = None;
    loop {
        let outcome = step();
        let cause = outcome.as_ref().err().and_then(|it| it.source()?.downcast_ref::<io::Error>());
        let Some(in_use) = cause.and_then(sys::in_use) else { return outcome };
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if in_use == InUse::Possibly && waited >= in_doubt {
            return outcome;
        }
        thread::sleep((waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        limit.check("another program to close the file")?;
    }
}
