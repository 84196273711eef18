//! Notices when the wall clock has stepped back.
//!
//! Leases expire by the wall clock, since reservations have to outlast a reboot. If that clock is set
//! back an hour, every lease would last an hour longer. The distance between the wall clock and the
//! machine's monotonic one changes only at such a step, or when the machine sleeps. So a file in the
//! lock folder records the distance that the stored times go with. The first transaction to find it
//! smaller moves the stored times back as far, and records the new distance.
//!
//! A larger distance is only recorded. It may be a step forward or a sleep, which cannot be told
//! apart, and after a sleep the leases really are that much older.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use crate::rt::{Clock, Time};

/// It holds a [`MONOTONIC_CLOCK`], a space, and the distance in nanoseconds.
const FILE_NAME: &str = "clock-1";
/// A smaller change of the distance is noise.
const SMALLEST_STEP: Duration = Duration::from_millis(20);

/// Names the monotonic clock that this process reads. Distances from two such clocks, as of two
/// boots or of a virtual machine and its host, cannot be compared.
static MONOTONIC_CLOCK: LazyLock<String> = LazyLock::new(|| {
    if cfg!(not(unix)) {
        return format!("process/{:x}", getrandom::u64().unwrap_or_default());
    }
    // Where there is no boot id, a reboot only makes the distance larger.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let parts = [std::env::consts::OS, &boot, &offsets];
    parts.iter().flat_map(|part| part.split_whitespace()).collect::<Vec<_>>().join("/")
});

/// The wall clock at one instant, and how far it is ahead of the monotonic clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct WallReading {
    pub(super) now: Time,
    /// `None` for a manual clock, which never steps back.
    distance: Option<i128>,
}

impl WallReading {
    pub(super) fn take(clock: &Clock) -> Self {
        if clock.is_manual() {
            return Self { now: clock.wall(), distance: None };
        }
        loop {
            let (before, now, after) = (clock.now(), clock.wall(), clock.now());
            // A pause between the readings would look like a step.
            if after.since(before) < SMALLEST_STEP / 4 {
                let distance = i128::from(now.as_nanos()) - i128::from(after.as_nanos());
                return Self { now, distance: Some(distance) };
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct ClockRecord {
    path: PathBuf,
}

impl ClockRecord {
    pub(super) fn new(folder: &Path) -> Self {
        Self { path: folder.join(FILE_NAME) }
    }

    /// How far the wall clock has stepped back since the record was made.
    pub(super) fn step_back(&self, reading: WallReading) -> Duration {
        let step =
            reading.distance.and_then(|distance| u64::try_from(self.read()? - distance).ok());
        step.map(Duration::from_nanos).filter(|&step| step >= SMALLEST_STEP).unwrap_or_default()
    }

    /// Records that the stored times go with `reading`. Call it with the write lock held.
    pub(super) fn record(&self, reading: WallReading) {
        let Some(distance) = reading.distance else { return };
        if !self.read().is_some_and(|recorded| is_about(recorded, distance)) {
            // A record that is missing or cut short shows no step, so a failure here can at worst
            // let the next step go unnoticed.
            let _ = crate::side_access::create_file(&self.path);
            let _ = fs::write(&self.path, format!("{} {distance}\n", *MONOTONIC_CLOCK));
        }
    }

    fn read(&self) -> Option<i128> {
        let text = fs::read_to_string(&self.path).ok()?;
        let distance: i64 = text
            .strip_prefix(&*MONOTONIC_CLOCK)?
            .strip_prefix(' ')?
            .strip_suffix('\n')?
            .parse()
            .ok()?;
        Some(distance.into())
    }
}

fn is_about(a: i128, b: i128) -> bool {
    a.abs_diff(b) < SMALLEST_STEP.as_nanos()
}
