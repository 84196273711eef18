//! Which signals the program may catch, and tidying up before one ends it.

use std::ffi::c_int;
use std::io;
use std::path::PathBuf;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// Leaves out those that the program was started to ignore, as by `nohup`. Catching one would undo that,
/// for a child too. Only Linux tells without `unsafe` which they are.
pub fn unless_ignored<const N: usize>(signals: [c_int; N]) -> impl Iterator<Item = c_int> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|digits| u128::from_str_radix(digits.trim(), 16).ok()).unwrap_or(0);
    signals.into_iter().filter(move |signal| mask & (1 << (signal - 1)) == 0)
}

/// Holds back the signals that ask the program to end.
pub struct Interrupts(Signals);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Signals::new(unless_ignored([SIGHUP, SIGINT, SIGQUIT, SIGTERM])).map(Self)
    }

    /// Lets them end the program again, once `file` has been removed.
    pub fn remove_first(mut self, file: PathBuf) {
        std::thread::spawn(move || {
            for signal in self.0.forever() {
                let _ = std::fs::remove_file(&file);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
    }
}
