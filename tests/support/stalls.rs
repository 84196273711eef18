//! Tools for a test in which many calls wait for one stopped process.

use leasehold::{DiskCache, Files, JsonFile, LockManager};

use crate::support::live_databases;

/// More calls than there are threads for blocking work.
pub const WAITERS: usize = 600;

/// How many changes to one root or one cache have their files open at a time.
pub const SLOTS: usize = 12;

/// Lets this process open only as many files as one on macOS may by default.
pub fn lower_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
    }
}

/// Checks that async calls succeed on each kind of state that has nothing to do with the stall.
pub fn assert_unrelated_calls_succeed() {
    let (folder, databases) = (tempfile::TempDir::new().unwrap(), live_databases());
    futures::executor::block_on(async {
        let files = Files::open(&folder, &LockManager::new()).await.unwrap();
        files.write("a", "one").await.unwrap();
        assert_eq!(files.read("a").await.unwrap().bytes(), b"one");

        let doc = JsonFile::<u8>::open(folder.path().join("data.json"));
        doc.update(|number| *number = 1).await.unwrap();
        assert_eq!(doc.read().await.unwrap(), 1);

        let disk = DiskCache::builder(folder.path()).open().await.unwrap();
        disk.insert("key", 1).await.unwrap();
        assert_eq!(disk.get("key").await.unwrap(), Some(1));

        for (db, _place) in &databases {
            let numbers = db.collection::<u8>("numbers");
            numbers.put("a", &1).await.unwrap();
            assert!(numbers.get("a").await.unwrap().is_some());
        }
    });
}
