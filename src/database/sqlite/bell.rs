//! Tells the processes of one machine that there has been a commit, so that those who wait look at once.
//!
//! A process rings by opening a file in the lock folder, and Linux reports that to all who listen. A
//! ring is only a hint: the [poller](super::poller) finds every commit without it, as it does on other
//! systems, and where the user has no inotify instance left.
//!
//! A listener hears one ring and then ends, along with its thread, `leasehold-bell`.

use std::path::{Path, PathBuf};

use super::gate;

#[derive(Debug)]
pub(super) struct Bell {
    path: PathBuf,
    listener: Option<sys::Listener>,
}

impl Bell {
    pub(super) fn new(lock_folder: &Path) -> Self {
        // The gate's file is always there, and opening it does nothing to its lock.
        Self { path: lock_folder.join(gate::FILE_NAME), listener: None }
    }

    pub(super) fn ring(&self) {
        sys::ring(&self.path);
    }

    /// Has `on_ring` called at the next ring, unless an earlier call's is still waiting for one.
    pub(super) fn listen(&mut self, on_ring: impl FnOnce() + Send + 'static) {
        if !self.listener.as_ref().is_some_and(sys::Listener::is_waiting) {
            self.listener = sys::Listener::start(&self.path, on_ring).ok();
        }
    }
}

#[cfg(target_os = "linux")]
mod sys {
    use std::fs::File;
    use std::io::{self, Read};
    use std::path::Path;
    use std::sync::{Arc, Weak};
    use std::thread;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    pub(super) fn ring(path: &Path) {
        let _ = File::open(path);
    }

    #[derive(Debug)]
    pub(super) struct Listener {
        /// The thread owns this, since closing it takes some milliseconds.
        events: Weak<File>,
        watch: i32,
    }

    impl Listener {
        pub(super) fn start(
            path: &Path,
            on_ring: impl FnOnce() + Send + 'static,
        ) -> io::Result<Self> {
            let events = Arc::new(File::from(inotify::init(CreateFlags::CLOEXEC)?));
            let watch = inotify::add_watch(&*events, path, WatchFlags::OPEN | WatchFlags::ONESHOT)?;
            let listener = Self { events: Arc::downgrade(&events), watch };
            thread::Builder::new().name("leasehold-bell".into()).spawn(move || {
                // An event about the watched file itself has no name, and so has 16 bytes.
                let _ = (&*events).read_exact(&mut [0; 16]);
                let events = Arc::into_inner(events);
                on_ring();
                drop(events);
            })?;
            Ok(listener)
        }

        pub(super) fn is_waiting(&self) -> bool {
            self.events.strong_count() > 0
        }
    }

    impl Drop for Listener {
        fn drop(&mut self) {
            // The end of a watch is an event too, so this ends the thread.
            if let Some(events) = self.events.upgrade() {
                let _ = inotify::remove_watch(&*events, self.watch);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod sys {
    use std::io;
    use std::path::Path;

    pub(super) fn ring(_: &Path) {}

    #[derive(Debug)]
    pub(super) enum Listener {}

    impl Listener {
        pub(super) fn start(_: &Path, _: impl FnOnce()) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(super) fn is_waiting(&self) -> bool {
            match *self {}
        }
    }
}

#[cfg(all(test, target_os = "linux", not(leasehold_loom)))]
mod tests {
    use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
    use std::time::Duration;

    use super::*;
    use crate::Database;
    use crate::database::open_files::LOCKS_SUFFIX;

    const PATIENCE: Duration = Duration::from_secs(20);

    fn listen(bell: &mut Bell) -> Receiver<()> {
        let (rung, has_rung) = mpsc::channel();
        bell.listen(move || _ = rung.send(()));
        has_rung
    }

    #[test]
    fn every_listener_hears_each_commit_that_it_listens_for() {
        let folder = tempfile::tempdir().unwrap();
        let db = Database::open(folder.path().join("state.db")).wait().unwrap();
        let locks = folder.path().join(format!("state.db{LOCKS_SUFFIX}"));
        let mut bells = [Bell::new(&locks), Bell::new(&locks)];
        for round in 0..3 {
            let rings = bells.each_mut().map(listen);
            assert_eq!(listen(&mut bells[0]).recv(), Err(mpsc::RecvError), "a second listener");
            db.collection("numbers").put("n", &round).wait().unwrap();
            rings.iter().for_each(|ring| ring.recv_timeout(PATIENCE).unwrap());
        }
    }

    #[test]
    fn the_thread_ends_with_its_bell() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(gate::FILE_NAME), "").unwrap();
        let mut bell = Bell::new(folder.path());
        let ring = listen(&mut bell);
        drop(bell);
        assert_eq!(ring.recv_timeout(PATIENCE), Ok(()));
        assert_eq!(ring.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    }
}
