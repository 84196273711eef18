//! The database's public face.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::location::Location;
use super::memory::Memory;
use super::settings::{Durability, Journal, Opened, Settings};
use super::source::Source;
use crate::error::Result;
use crate::lock::LockManager;
use crate::request::Request;
use crate::rt::{Clock, Epoch, Signal};
use crate::store::{Batch, Collection, Store, Transact, Transaction};

/// Leases and records in one place, so that a write can be fenced by a lease.
///
/// Clones are handles to the same database. The [module's page](super) describes each backend.
///
/// # Examples
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.db");
/// let db = leasehold::Database::open(&path).wait()?;
/// let notes = db.collection::<String>("notes");
///
/// let lease = db.locks().exclusive("notes/today").wait()?;
/// notes.put("today", &"Ship it".into()).under(&lease).wait()?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Database {
    store: Arc<Store>,
    pub(super) source: Arc<dyn Source>,
    closed: Option<Arc<Signal>>,
    pub(super) backup: Option<Arc<dyn super::backup::Backup>>,
}

impl Database {
    /// Opens the database at `location`, and sets it up if it is new or migrates it if it is older.
    ///
    /// # Errors
    ///
    /// `corrupt` if it is damaged or is not a database, and `unsupported_format` if it is from a newer
    /// release; either way it is left as it is. A file of up to 64 MiB is checked as it is opened,
    /// and a larger one as it is read. `storage` if it cannot be reached or may not be used, and
    /// `invalid_input` for a bad URL or a schema that does not exist.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, a new database is set up whole or not at all.
    pub fn open(location: impl AsRef<Path>) -> Request<Self> {
        Self::builder().open(location)
    }

    /// Makes an empty database in this process's memory.
    pub fn memory() -> Self {
        Self::builder().memory()
    }

    /// Starts to configure a database.
    pub fn builder() -> DatabaseBuilder {
        DatabaseBuilder::default()
    }

    /// The lock manager that everyone who opens this database shares.
    pub fn locks(&self) -> LockManager {
        self.store.locks.clone()
    }

    /// A handle to the collection of this name, which is empty until it is first written.
    pub fn collection<T>(&self, name: impl AsRef<str>) -> Collection<T> {
        Collection::new(Arc::clone(&self.store), name.as_ref())
    }

    /// Starts a batch of writes that are made together or not at all.
    pub fn batch(&self) -> Batch {
        Batch::new(Arc::clone(&self.store))
    }

    /// Runs a closure as one serialisable [`Transaction`], over any of this database's collections.
    ///
    /// The closure runs on the caller and holds no lock. It runs again if others have changed what it
    /// read, so it should have no effect but through the transaction. If it fails, that is the result and
    /// nothing is written. One that only reads sees a consistent snapshot, and commits nothing.
    ///
    /// Write it as `async |tx| { … }`, which borrows the collections that it uses.
    pub fn transact<'a, T, F>(
        &self,
        closure: impl FnMut(Transaction) -> F + Send + 'a,
    ) -> Transact<'a, T>
    where
        T: Send + 'a,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        Transact::new(Arc::clone(&self.store), closure)
    }

    /// Like [`transact`](Self::transact), with a closure that blocks. Finish it with `.wait()`.
    pub fn transact_blocking<'a, T: Send + 'a>(
        &self,
        mut closure: impl FnMut(&Transaction) -> Result<T> + Send + 'a,
    ) -> Transact<'a, T> {
        self.transact(move |transaction| std::future::ready(closure(&transaction)))
    }

    /// Drops this handle, and waits until the database is closed and its file can be copied.
    ///
    /// It closes by itself, in the background, once every handle, collection, draft and lease from it
    /// is dropped. Exiting without closing loses nothing.
    ///
    /// # Errors
    ///
    /// `timed_out` if something still uses it.
    ///
    /// # Cancel safety
    ///
    /// The handle is dropped whether or not the request finishes.
    pub fn close(self) -> Request<()> {
        let Self { store, closed, .. } = self;
        Request::new(store.locks.clock(), async move |mut deadline| {
            let Some(closed) = closed else { return Ok(()) };
            let fired = deadline.race_io(closed.after(Epoch::default())).await;
            fired.map(drop).map_err(|why| {
                why.waiting_for("the database's other handles to be dropped").with_next_step(
                    "First drop its clones, and its collections, queues and leases.",
                )
            })
        })
    }
}

impl Database {
    pub(crate) fn clock(&self) -> &Clock {
        self.store.locks.clock()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.store.is_read_only()
    }

    #[cfg(feature = "files")]
    pub(crate) fn store(&self) -> Arc<Store> {
        Arc::clone(&self.store)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

/// Configures a [`Database`].
///
/// # Examples
///
/// ```
/// use leasehold::{Clock, Database};
///
/// let clock = Clock::manual();
/// let db = Database::builder().clock(clock.clone()).memory();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DatabaseBuilder(pub(super) Settings);

impl DatabaseBuilder {
    /// Sets the clock for TTLs and deadlines. The default is the system's.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.0.clock = clock.into().unwrap_or(self.0.clock);
        self
    }

    /// Sets what this process's writes survive. The default is a power cut.
    pub fn durability(mut self, durability: impl Into<Option<Durability>>) -> Self {
        self.0.durability = durability.into().unwrap_or(self.0.durability);
        self
    }

    /// Switches a SQLite file to this journal, for everyone who opens it. By default a new file gets
    /// [`Journal::Wal`], and one that exists keeps what it has.
    ///
    /// To leave the write-ahead log, opening waits until nobody else has the file open.
    pub fn journal(mut self, journal: impl Into<Option<Journal>>) -> Self {
        self.0.journal = journal.into().or(self.0.journal);
        self
    }

    /// Sets whether the database is only read. It is then never created, migrated or tidied, and one of an
    /// older format is read as it is.
    ///
    /// Opening fails with `not_found` if there is no database. Every write, and every call on leases but
    /// a listing, fails with `invalid_input`. Listings leave out what has expired or whose process has
    /// died. A job whose worker has died still shows as running, until a process that writes looks at it.
    /// Whoever waits for a change reads again ten times a second.
    ///
    /// A SQLite file is open only while it is being read, and SQLite then needs its `-wal` and `-shm`
    /// files beside it. It removes them again, unless the log has commits.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use leasehold::Database;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("state.db");
    /// let server = Database::open(&path).wait()?;
    /// let _lease = server.locks().exclusive("src").owner("ada").wait()?;
    ///
    /// let viewer = Database::builder().read_only(true).open(&path).wait()?;
    /// assert_eq!(viewer.locks().holders().wait()?[0].keys, ["src"]);
    /// assert!(viewer.locks().exclusive("docs").wait().is_err());
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.0.is_read_only = read_only;
        self
    }

    /// Opens a database, as [`Database::open`] does.
    ///
    /// # Cancel safety
    ///
    /// As for [`Database::open`].
    pub fn open(self, location: impl AsRef<Path>) -> Request<Database> {
        let location = Location::parse(location.as_ref());
        Request::new(&self.0.clock.clone(), async move |mut deadline| {
            let Opened { store, source, closed, backup } =
                location?.open(self.0, &mut deadline).await?;
            if !store.is_read_only() {
                store.watch_expiry(&mut deadline).await;
            }
            Ok(Database { store, source, closed, backup })
        })
    }

    /// Makes an empty database in this process's memory.
    pub fn memory(self) -> Database {
        let locks = LockManager::builder().clock(self.0.clock.clone()).build();
        let memory = Arc::new(Memory::new(locks.clone()));
        let store = match self.0.is_read_only {
            true => super::read_only::store(memory.clone(), self.0.clock),
            false => Store::new(memory.clone(), locks),
        };
        Database { store, source: memory, closed: None, backup: None }
    }
}
