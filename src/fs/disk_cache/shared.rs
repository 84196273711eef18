//! What the clones of a handle share, and the steps that their requests are made of.

use std::fs::File;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::CACHE;
use super::claim::{self, Claim};
use super::entry::{self, Address};
use super::folder::{ENTRIES, Folder, TMP};
use super::ledger::{LARGE, Ledger};
use super::room::{Room, Search};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{Temporary, errand, failed, if_present};
use crate::json;
use crate::rt::single_flight::Flights;
use crate::rt::{Clock, Deadline, Effect, run_io};

const LEDGER: &str = "the disk cache's ledger";

pub(super) struct Shared {
    pub(super) path: PathBuf,
    pub(super) version: Box<str>,
    pub(super) max_bytes: u64,
    pub(super) clock: Clock,
    /// Followers get no value from a flight: they read the entry, which is always current.
    pub(super) flights: Flights<Address, ()>,
    pub(super) counters: Counters,
    last_use: AtomicU64,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) hits: AtomicU64,
    pub(super) misses: AtomicU64,
    pub(super) loads: AtomicU64,
    pub(super) unstored: AtomicU64,
    pub(super) evictions: AtomicU64,
}

/// An entry that is on the disk, but not yet in the cache.
pub(super) struct Written {
    address: Address,
    file: Temporary,
    bytes: u64,
}

/// An entry on its way in, between two turns at the ledger's lock.
struct Pending {
    written: Written,
    claim: Option<Claim>,
    search: Search,
}

impl Shared {
    pub(super) fn new(path: PathBuf, version: Box<str>, max_bytes: u64, clock: Clock) -> Self {
        let (flights, counters, last_use) = Default::default();
        Self { path, version, max_bytes, clock, flights, counters, last_use }
    }

    pub(super) fn address(&self, key: &[u8]) -> Address {
        Address::new(&self.version, key)
    }

    pub(super) fn count<T>(&self, found: &Option<T>) {
        let counter = if found.is_some() { &self.counters.hits } else { &self.counters.misses };
        counter.fetch_add(1, Ordering::Relaxed);
    }

    /// Lets this process's callers stop waiting for a load that can no longer land.
    pub(super) fn void(&self, address: Address) {
        let hash = self.flights.hash(&address);
        drop(self.flights.write(hash, |shard| shard.disown(hash, &address)));
    }

    pub(super) fn void_all(&self) {
        self.flights
            .shards()
            .for_each(|at| drop(self.flights.write(at, |shard| shard.disown_all())));
    }

    /// The time of a use. It rises with each, even if the clock stands still or steps back.
    fn time_of_use(&self) -> SystemTime {
        let now = self.clock.wall().as_nanos();
        self.last_use.fetch_max(now, Ordering::Relaxed);
        UNIX_EPOCH + Duration::from_nanos(self.last_use.fetch_add(1000, Ordering::Relaxed))
    }

    pub(super) async fn find<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        address: Address,
        deadline: &mut Deadline,
    ) -> Result<Option<T>> {
        let this = Arc::clone(self);
        run_io(deadline, Effect::None, CACHE, move || {
            let path = address.under(this.path.join(ENTRIES));
            let file = if_present(File::options().read(true).write(true).open(&path));
            let Some(file) = file.map_err(failed("open", &path))? else { return Ok(None) };
            let value = entry::read(&file, address).and_then(|it| serde_json::from_slice(&it).ok());
            // Only the file's owner may do this. For others it ages as if it were not used.
            Ok(value.inspect(|_| drop(file.set_modified(this.time_of_use()))))
        })
        .await
    }

    /// Serialises, compresses and writes an entry, under no lock.
    pub(super) fn write<T: Serialize + DeserializeOwned>(
        &self,
        address: Address,
        value: &T,
    ) -> Result<Written> {
        let json = json::encode(value, FILE_BYTES)?;
        let tmp = Arc::new(Folder::open(&self.path)?.part(TMP)?);
        let (file, bytes) = Temporary::create(&tmp, false, |file| {
            let bytes = entry::write(file, address, &json)
                .and_then(|()| file.set_modified(self.time_of_use()))
                .and_then(|()| Ok(file.metadata()?.len()))
                .map_err(failed("write an entry in", &self.path))?;
            if bytes > self.max_bytes {
                let limit = self.max_bytes;
                let message = format!("the value takes {bytes} bytes, and the cache has {limit}");
                return Err(Error::new(Code::LimitExceeded, message));
            }
            // A file system may flush a file as it replaces another, which is under the lock.
            if bytes >= LARGE {
                file.sync_data().map_err(failed("write an entry in", &self.path))?;
            }
            Ok(bytes)
        })?;
        Ok(Written { address, file, bytes })
    }

    /// Makes room for an entry and puts it in, unless it was loaded under a claim that is void.
    pub(super) async fn store(
        self: &Arc<Self>,
        written: Written,
        claim: Option<Claim>,
        deadline: &mut Deadline,
    ) -> Result<()> {
        let search = Search::new(written.address, self.max_bytes - written.bytes);
        let mut pending = Pending { written, claim, search };
        loop {
            let turn = self.locked(deadline, Effect::Write, move |ledger| pending.admit(ledger));
            let (evicted, unfinished) = turn.await?;
            if evicted > 0 {
                self.counters.evictions.fetch_add(evicted, Ordering::Relaxed);
                event!(DEBUG, evicted, "evicted from the disk cache");
            }
            let Some((room, unfinished)) = unfinished else { return Ok(()) };
            pending = unfinished;
            deadline.check().await.map_err(|interrupt| interrupt.waiting_for(CACHE))?;
            if let Room::NeedsListing(serial) = room {
                let this = Arc::clone(self);
                let list = move || Folder::open(&this.path)?.list();
                let listing = run_io(deadline, Effect::None, CACHE, list).await?;
                pending.search.listing = Some((listing, serial));
            }
        }
    }

    /// Runs `work` under the ledger's lock.
    pub(super) async fn locked<R: Send + 'static>(
        self: &Arc<Self>,
        deadline: &mut Deadline,
        effect: Effect,
        work: impl FnOnce(&mut Ledger) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        // In place, but not as an errand: a load's own deadline bounds this wait from outside.
        if deadline.is_blocking() && !deadline.remaining().is_zero() {
            let folder = Folder::open(&self.path)?;
            let lock = folder.lock.acquire(deadline, LEDGER).await?;
            return Ledger::with(folder, lock, work);
        }
        let this = Arc::clone(self);
        errand(deadline, &self.clock, effect, LEDGER, move |errand| {
            let folder = Folder::open(&this.path)?;
            let lock = folder.lock.acquire_here(errand.deadline, LEDGER)?;
            errand.begin()?;
            Ledger::with(folder, lock, work)
        })
        .await
    }
}

impl Pending {
    /// One turn at the lock. Tells how many it evicted, and gives itself back if it needs another.
    fn admit(mut self, ledger: &mut Ledger) -> Result<(u64, Option<(Room, Self)>)> {
        if self.claim.as_ref().is_some_and(|claim| claim.is_void(ledger)) {
            return Ok((0, None));
        }
        if self.search.listing.is_some() {
            claim::sweep(ledger)?;
        }
        let (room, evicted) = (self.search.step(ledger)?, mem::take(&mut self.search.evicted));
        if !matches!(room, Room::Enough) {
            return Ok((evicted, Some((room, self))));
        }
        let Written { address, file, bytes } = self.written;
        claim::void(ledger, address)?;
        ledger.put(address, file, bytes).map(|()| (evicted, None))
    }
}
