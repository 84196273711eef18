//! Runs the crate short of the threads on which it does blocking work.

use std::sync::{Arc, RwLock, mpsc};

use leasehold::LockManager;

use super::{PATIENCE, Task};

/// Runs `test` while all but two of the 512 threads are taken. Call it in a process of its own.
pub fn with_two_io_threads(test: impl FnOnce()) {
    let (lease, gate) = (
        LockManager::new().exclusive("k").ttl(std::time::Duration::MAX).wait().unwrap(),
        Arc::new(RwLock::new(())),
    );
    let (_shut, (started, starts)) = (gate.write(), mpsc::channel());
    for _ in 0..510 {
        let (gate, started) = (Arc::clone(&gate), started.clone());
        let _work = Task::pending(lease.fenced(move || {
            started.send(()).unwrap();
            Ok(gate.read().is_ok())
        }));
        starts.recv_timeout(PATIENCE).unwrap();
    }
    test();
}
