//! Copying a database while it is in use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::handle::Database;
use crate::error::{Code, Error, Result};
use crate::request::Request;
use crate::rt::Deadline;

/// A backend that can copy itself to a file.
pub(super) trait Backup: Send + Sync {
    fn copy_to(
        self: Arc<Self>,
        path: PathBuf,
        deadline: &mut Deadline,
    ) -> BoxFuture<'_, Result<()>>;
}

impl Database {
    /// Writes a copy of a SQLite database to a new file, as it is at one instant, while others go on.
    ///
    /// The copy has every write that was acknowledged before the call. It is one file, which on Unix
    /// only its owner can read, and [opens](Self::open) like any database. It gets its name only once it is whole
    /// and synced. A process that is killed before that leaves `.leasehold-backup-…` beside it.
    ///
    /// The copy is not for [`restore`](Self::restore). That takes a [dump](Self::dump), which is also what the
    /// command `leasehold backup` writes.
    ///
    /// With [`Journal::Rollback`](super::Journal::Rollback), writers wait until the copy has been made.
    /// The timeout covers all of the copying, so raise it for a large database.
    ///
    /// # Errors
    ///
    /// - `already_exists` if there is something at `path`, or the log of a database that was there.
    /// - `invalid_input` in memory, on PostgreSQL and on a read-only handle. The last two can be
    ///   [dumped](Self::dump).
    /// - `storage` if the folder is missing or cannot be written, or the disk is full.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, there is a whole copy at `path` or nothing.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use leasehold::Database;
    /// # let folder = tempfile::tempdir()?;
    /// # let [path, copy] = ["state.db", "copy.db"].map(|name| folder.path().join(name));
    /// let db = Database::open(&path).wait()?;
    /// db.collection::<u32>("votes").put("t1", &7).wait()?;
    /// db.backup(&copy).wait()?;
    ///
    /// let restored = Database::open(&copy).wait()?;
    /// assert_eq!(restored.collection::<u32>("votes").get("t1").wait()?.unwrap().value, 7);
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Request<()> {
        let (backend, path) = (self.backup.clone(), path.as_ref().to_owned());
        Request::new(self.locks().clock(), async move |mut deadline| {
            let backend = backend.ok_or_else(|| {
                Error::new(
                    Code::InvalidInput,
                    "only a SQLite database that is open for writing can be copied",
                )
                .with_next_step("Dump it instead, or export what is in memory.")
            })?;
            backend.copy_to(path, &mut deadline).await
        })
    }
}
