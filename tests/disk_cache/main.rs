//! `DiskCache`, through its public API and its documented format.
#![cfg(all(feature = "files", not(leasehold_loom)))]

#[cfg(unix)]
#[path = "../support/full_disk.rs"]
mod full_disk;
#[path = "../support/stalls.rs"]
mod stalls;
#[path = "../support/mod.rs"]
mod support;

mod entries;
mod eviction;
mod loading;
mod processes;
mod waiting;

use std::fs;
use std::path::{Path, PathBuf};

use leasehold::{Code, DiskCache};
use tempfile::TempDir;

use self::support::code;

/// Room for `count` entries that each hold one digit.
fn room_for(count: u64) -> u64 {
    let it = Fixture::new(None);
    it.disk.insert("", 0).wait().unwrap();
    count * it.bytes_on_disk()
}

fn open(folder: impl AsRef<Path>, max_bytes: impl Into<Option<u64>>) -> DiskCache {
    DiskCache::builder(folder.as_ref()).max_bytes(max_bytes).open().wait().unwrap()
}

/// Numbers that compress poorly.
fn noise(count: u64) -> Vec<u64> {
    (1..=count).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

struct Fixture {
    folder: TempDir,
    disk: DiskCache,
}

impl Fixture {
    fn new(max_bytes: impl Into<Option<u64>>) -> Self {
        let folder = TempDir::new().unwrap();
        Self { disk: open(&folder, max_bytes), folder }
    }

    fn path(&self, part: &str) -> PathBuf {
        self.folder.path().join("disk.leasehold-cache").join(part)
    }

    fn files(&self, part: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(part))
            .into_iter()
            .flatten()
            .map(|file| file.unwrap().path())
            .collect()
    }

    fn bytes_on_disk(&self) -> u64 {
        self.files("entries").iter().map(|path| path.metadata().unwrap().len()).sum()
    }

    fn get(&self, key: &str) -> Option<u32> {
        self.disk.get(key).wait().unwrap()
    }

    #[track_caller]
    fn assert_counted_exactly(&self) {
        let stats = self.disk.stats().wait().unwrap();
        assert_eq!(
            (stats.entries, stats.bytes),
            (self.files("entries").len() as u64, self.bytes_on_disk())
        );
        assert!(stats.bytes <= stats.max_bytes);
    }
}

#[test]
fn handles_requests_and_futures_can_cross_threads() {
    use leasehold::disk_cache::{DiskCacheBuilder, DiskCacheStats, GetOrLoad};
    fn shared<T: Send + Sync>() {}
    fn request<T: Send + IntoFuture<IntoFuture: Send>>() {}
    shared::<(DiskCache, DiskCacheBuilder, DiskCacheStats)>();
    request::<GetOrLoad<'_, std::cell::Cell<u8>>>();
}
