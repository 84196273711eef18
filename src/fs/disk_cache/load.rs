//! The request that loads a missing value once.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::CACHE;
use super::claim::Claim;
use super::entry::Address;
use super::shared::Shared;
use crate::error::Result;
use crate::fs::atomic::unbounded;
use crate::request::{LoadDeadlines, Options, RequestFuture, request};
use crate::rt::single_flight::Joined;
use crate::rt::sleep;
use crate::rt::{Deadline, Effect, run_io};

const ANOTHER: &str = "another call's load of this key";
/// The pauses between looks at another process's load. Each is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

type Loader<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// The request of [`DiskCache::get_or_load`](super::DiskCache::get_or_load) and its blocking twin.
///
/// # Errors
///
/// The loader's own, which is not cached and which no other caller sees. `timed_out` if the
/// deadline passes during the load, or while it waits for another's.
///
/// # Cancel safety
///
/// Dropping it drops the loader if that has started, and a waiting caller runs its own instead.
/// A value that was loaded is stored whole or not at all.
///
/// # Panics
///
/// If the loader does. A waiting caller then runs its own.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// # let folder = tempfile::tempdir().unwrap();
/// let disk = leasehold::DiskCache::builder(folder.path()).open().wait()?;
/// let request = disk.get_or_load_blocking("sum", || Ok((1..=100).sum::<u32>()));
/// assert_eq!(request.timeout(Duration::from_secs(300)).wait()?, 5050);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct GetOrLoad<'a, T> {
    shared: Arc<Shared>,
    address: Address,
    load: Loader<'a, T>,
    options: Options,
}

impl<'a, T: Serialize + DeserializeOwned + Send + 'static> GetOrLoad<'a, T> {
    pub(super) fn new(shared: &Arc<Shared>, key: &[u8], load: Loader<'a, T>) -> Self {
        let address = shared.address(key);
        Self { shared: Arc::clone(shared), address, load, options: Options::default() }
    }

    fn start(self) -> RequestFuture<'a, T> {
        let Self { shared, address, load, options } = self;
        let io = unbounded(options.blocking);
        let patience = LoadDeadlines::new(options, &shared.clock);
        RequestFuture::new(Call { shared, address, patience, io }.run(load))
    }
}

request!(
    impl['a, T] GetOrLoad<'a, T> where [T: Serialize + DeserializeOwned + Send + 'static] => 'a, T
);

struct Call {
    shared: Arc<Shared>,
    address: Address,
    patience: LoadDeadlines,
    /// For steps that `patience` bounds from outside.
    io: Deadline,
}

impl Call {
    async fn run<T>(mut self, load: Loader<'_, T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (shared, address) = (Arc::clone(&self.shared), self.address);
        if let Some(value) = self.find().await.inspect(|found| shared.count(found))? {
            return Ok(value);
        }
        let lead = loop {
            let (hash, deadline) = (shared.flights.hash(&address), self.patience.for_others());
            let turn = shared.flights.join(hash, address, deadline, |_, _| None).await;
            if let Joined::Leader(lead) =
                turn.map_err(|interrupt| interrupt.waiting_for(ANOTHER))?
            {
                break lead;
            }
            if let Some(value) = self.find().await? {
                return Ok(value);
            }
        };
        let value = self.lead(load).await?;
        lead.complete(&(), |_, _| ());
        Ok(value)
    }

    /// As the only caller in this process, waits for any other process, and loads if need be.
    async fn lead<T>(&mut self, load: Loader<'_, T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (address, mut span) = (self.address, FIRST_PAUSE);
        let claim = loop {
            let take = move |ledger: &mut _| Claim::take(ledger, address);
            let claim = self.shared.locked(&mut self.io, Effect::None, take);
            let claim = self.patience.run(CACHE, claim).await?;
            // After the claim, since the last loader may have landed just before it.
            if let Some(value) = self.find().await? {
                self.give_up(claim).await;
                return Ok(value);
            }
            if let Some(claim) = claim {
                break claim;
            }
            let waited = self.patience.for_others().race(sleep(span)).await;
            waited.map_err(|interrupt| interrupt.waiting_for(ANOTHER))??;
            span = (span * 2).min(LONGEST_PAUSE);
        };
        self.shared.counters.loads.fetch_add(1, Ordering::Relaxed);
        match self.patience.run("the value to load", load).await {
            Ok(value) => self.keep(value, claim).await,
            Err(error) => {
                self.give_up(Some(claim)).await;
                Err(error)
            }
        }
    }

    async fn find<T: DeserializeOwned + Send + 'static>(&mut self) -> Result<Option<T>> {
        self.patience.run(CACHE, self.shared.find(self.address, &mut self.io)).await
    }

    /// Stores the value if it can, and gives it back either way.
    async fn keep<T>(&mut self, value: T, claim: Claim) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (shared, address) = (Arc::clone(&self.shared), self.address);
        let write = move || Ok((shared.write(address, &value), value));
        let write = run_io(&mut self.io, Effect::None, CACHE, write);
        let (written, value) = self.patience.run(CACHE, write).await?;
        let stored = match written {
            Ok(written) => {
                let store = self.shared.store(written, Some(claim), &mut self.io);
                self.patience.run(CACHE, store).await
            }
            Err(error) => {
                self.give_up(Some(claim)).await;
                Err(error)
            }
        };
        if let Err(_error) = stored {
            self.shared.counters.unstored.fetch_add(1, Ordering::Relaxed);
            event!(WARN, error = %_error, "a loaded value was not stored in the disk cache");
        }
        Ok(value)
    }

    /// Failing here costs only an empty file, which a later sweep removes.
    async fn give_up(&mut self, claim: Option<Claim>) {
        let Some(claim) = claim else { return };
        let end = move |ledger: &mut _| claim.end(ledger);
        let _ = self.patience.run(CACHE, self.shared.locked(&mut self.io, Effect::None, end)).await;
    }
}
