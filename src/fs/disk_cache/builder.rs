//! Settings, and opening the folder.

use std::path::PathBuf;
use std::sync::Arc;

use super::folder::{self, Folder};
use super::shared::Shared;
use super::{CACHE, DiskCache, claim, ledger};
use crate::error::Result;
use crate::fs::atomic::failed;
use crate::request::{OptionalText, Request, label};
use crate::rt::{Clock, Effect, run_io};

/// The settings of a [`DiskCache`].
///
/// # Examples
///
/// ```
/// use leasehold::DiskCache;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let old = DiskCache::builder(folder.path()).version("1").open().wait()?;
/// let new = DiskCache::builder(folder.path()).version("2").open().wait()?;
/// old.insert("key", 1).wait()?;
/// assert_eq!(new.get::<u8>("key").wait()?, None);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct DiskCacheBuilder {
    folder: PathBuf,
    max_bytes: u64,
    version: Result<Option<Box<str>>>,
    clock: Clock,
}

impl DiskCacheBuilder {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, max_bytes: 256 << 20, version: Ok(None), clock: Clock::system() }
    }

    /// Sets the limit on the compressed size of all entries: 256 MiB by default.
    pub fn max_bytes(mut self, max_bytes: impl Into<Option<u64>>) -> Self {
        self.max_bytes = max_bytes.into().unwrap_or(self.max_bytes);
        self
    }

    /// Sets the version of whatever makes the values. Change it when they would come out otherwise.
    ///
    /// Entries of other versions are never seen. They share the limit, and age out.
    pub fn version(mut self, version: impl OptionalText) -> Self {
        self.version = self.version.and_then(|old| Ok(label("the version", version)?.or(old)));
        self
    }

    /// Sets the clock that deadlines and times of use follow.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.clock = clock.into().unwrap_or(self.clock);
        self
    }

    /// Opens the cache, making its folder if need be, and removes what dead processes left there.
    ///
    /// # Errors
    ///
    /// `unsupported_format` if a later release has used the folder, `limit_exceeded` if the
    /// version is too long, and `storage` if the folder cannot be written.
    ///
    /// # Cancel safety
    ///
    /// If dropped, it may still make the folder. No entry is touched.
    pub fn open(self) -> Request<DiskCache> {
        let Self { folder, max_bytes, version, clock } = self;
        let path = std::path::absolute(folder.join(folder::NAME)).map_err(failed("find", &folder));
        Request::new(&clock.clone(), move |mut deadline| async move {
            let version = version?.unwrap_or_default();
            let shared = Arc::new(Shared::new(path?, version, max_bytes, clock));
            let opening = Arc::clone(&shared);
            let tidy = move || {
                ledger::check_format(&opening.path)?;
                let folder = Folder::open(&opening.path)?;
                folder.sweep();
                Ok(claim::any(&folder))
            };
            if run_io(&mut deadline, Effect::None, CACHE, tidy).await? {
                shared.locked(&mut deadline, Effect::None, claim::sweep).await?;
            }
            Ok(DiskCache(shared))
        })
    }
}
