//! A disk that is full, for one process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Makes every write past the first `bytes` of a file fail, until `None` lifts the limit.
///
/// It holds for the whole process, so call it only in a child.
pub fn limit_file_size(bytes: Option<u64>) {
    // Without a handler, the first such write would kill the process. The handler stays for good.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _context = runtime.enter();
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).unwrap());
    let maximum = getrlimit(Resource::Fsize).maximum;
    setrlimit(Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}
