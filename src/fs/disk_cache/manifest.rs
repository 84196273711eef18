//! The manifest: the totals and the order of eviction that all processes share.
//!
//! Every change to the `entries` folder is made through a [`Manifest`], under the cache's one lock.
//! That folder is the truth, and the manifest only spares listing it. Its file is named `ledger`.
//!
//! | The header is | When | Whoever needs the totals |
//! |---|---|---|
//! | clean: its checksum fits | No change is under way | reads them |
//! | dirty: its checksum does not | From the first change under one lock until the lock is released, and for good if that process dies or a change fails | lists the folder, and writes a clean header |
//!
//! # Eviction
//!
//! A hit only sets its file's modification time. After the header comes a listing of the entries,
//! sorted by that time, which [`Eviction`] works through. An entry whose time has changed since it
//! was listed is skipped, because it is now newer than every listed entry that has not changed. So
//! the order is exact, and one listing serves for as many steps as it has entries.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::thread;

use flate2::Crc;

use super::folder::{CACHE, CacheFolder, ENTRIES, EntryAddress, FORMAT, ListedEntry, TMP};
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{
    LockFile, LockFileGuard, TempFile, if_present, io_error, open_side_file, remove_open_file,
};
use crate::fs::sys::{self, SideFile};
use crate::rt::{Deadline, TimeLimit};
use crate::secret::Secret;

const NAME: &str = "ledger";
const MAGIC: &[u8; 4] = b"LHDL";
/// The magic and the format, five numbers, and a checksum.
const HEADER_BYTES: usize = 8 + 5 * 8 + 4;
/// An address and its time of use.
const VICTIM_BYTES: usize = 32 + 8;
/// Flushing or freeing a file of this size takes so long that it is done outside the lock.
pub(super) const LARGE_ENTRY: u64 = 1 << 20;
/// How many victims are looked at under one lock, so that other calls get the lock in between.
const EVICTION_BATCH: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Totals {
    pub(super) entries: u64,
    pub(super) bytes: u64,
}

/// The manifest, with its lock held until this is dropped.
pub(super) struct Manifest {
    pub(super) folder: CacheFolder,
    file: File,
    /// Whether `totals` and `victims` are right. If not, the header is left dirty.
    is_counted: bool,
    totals: Totals,
    /// The positions in the file's listing that eviction has yet to look at.
    victims: Range<u64>,
    /// Differs after every change, so that a listing can tell whether it was disturbed.
    serial: u64,
    /// Whether this holder of the lock has made the header dirty.
    has_changed: bool,
    _guard: LockFileGuard,
    /// Large files that were unlinked. They are freed as they close, after the lock is released.
    unlinked: Vec<cap_std::fs::File>,
}

/// Refuses a later format. This needs no lock and creates nothing.
pub(super) fn check_format(folder: &Path) -> Result<()> {
    let mut start = [0; 8];
    let read = File::open(folder.join(NAME)).and_then(|mut file| file.read_exact(&mut start));
    read.map_or(Ok(()), |()| check_start(&start))
}

fn check_start(header: &[u8]) -> Result<()> {
    let format = u32::from_le_bytes(std::array::from_fn(|at| header[4 + at]));
    if header.starts_with(MAGIC) && format > FORMAT {
        let message =
            format!("the disk cache has format {format}, and this program knows {FORMAT}");
        return Err(Error::new(Code::UnsupportedFormat, message));
    }
    Ok(())
}

fn header(numbers: [u64; 5]) -> Vec<u8> {
    let mut header = [*MAGIC, FORMAT.to_le_bytes()].concat();
    header.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
    let mut crc = Crc::new();
    crc.update(&header);
    header.extend(crc.sum().to_le_bytes());
    header
}

fn number(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|at| bytes[offset + at]))
}

impl Manifest {
    /// Waits for the lock of the cache at `path`, and reads the header.
    pub(super) async fn lock(path: &Path, deadline: &mut Deadline) -> Result<Self> {
        let folder = CacheFolder::open(path)?;
        let lock = LockFile::new(&folder.root, "".as_ref())?;
        let guard = deadline.race_io(lock.acquire(CACHE)).await;
        let guard = guard.map_err(|why| why.waiting_for(CACHE))??;
        let file = open_side_file(&folder.root, NAME, SideFile::Data);
        let file = file.map_err(io_error("open", NAME))?;
        let mut stored = Vec::with_capacity(HEADER_BYTES);
        let read = (&file).take(HEADER_BYTES as u64).read_to_end(&mut stored);
        read.map_err(io_error("read", NAME))?;
        stored.resize(HEADER_BYTES, 0);
        check_start(&stored)?;
        let numbers @ [entries, bytes, serial, next, end] =
            std::array::from_fn(|at| number(&stored, 8 + at * 8));
        Ok(Self {
            folder,
            file,
            is_counted: stored == header(numbers),
            totals: Totals { entries, bytes },
            victims: next..end,
            serial,
            has_changed: false,
            _guard: guard,
            unlinked: Vec::new(),
        })
    }

    /// The totals, for which the folder is listed if the header was dirty.
    pub(super) fn totals(&mut self, limit: &TimeLimit) -> Result<Totals> {
        if !self.is_counted {
            self.recount(limit)?;
        }
        Ok(self.totals)
    }

    /// Lists the folder under the lock, which makes the totals exact.
    fn recount(&mut self, limit: &TimeLimit) -> Result<()> {
        self.adopt(&self.folder.list(limit)?, self.serial)
    }

    /// Takes a listing as the order of eviction. If nothing has changed since the listing was begun
    /// at `serial`, it gives the totals too.
    pub(super) fn adopt(&mut self, listing: &[ListedEntry], serial: u64) -> Result<()> {
        if serial == self.serial {
            let bytes = listing.iter().map(|entry| entry.bytes).sum();
            (self.totals, self.is_counted) =
                (Totals { entries: listing.len() as u64, bytes }, true);
        }
        self.mark_dirty()?;
        self.victims = 0..listing.len() as u64;
        let write = || {
            self.file.set_len(HEADER_BYTES as u64)?;
            let mut file = BufWriter::new(self.seek(HEADER_BYTES as u64)?);
            for entry in listing {
                file.write_all(&entry.address.0)?;
                file.write_all(&entry.used.to_le_bytes())?;
            }
            file.flush()
        };
        // Entries must be removable on a full disk too. A listing that was cut short only looks
        // as if it had been used up.
        let _ = write();
        Ok(())
    }

    /// The next entry in the order of eviction, and its time of use when it was listed.
    fn next_victim(&mut self) -> Result<Option<(EntryAddress, u64)>> {
        self.mark_dirty()?;
        let Some(at) = self.victims.next() else { return Ok(None) };
        let mut record = [0; VICTIM_BYTES];
        let offset = at.saturating_mul(VICTIM_BYTES as u64).saturating_add(HEADER_BYTES as u64);
        let read = self.seek(offset).and_then(|mut file| file.read_exact(&mut record));
        Ok(read
            .ok()
            .map(|()| (EntryAddress(std::array::from_fn(|at| record[at])), number(&record, 32))))
    }

    /// Removes an entry, and tells whether there was one.
    pub(super) fn remove(&mut self, address: EntryAddress) -> Result<bool> {
        let Some(entry) = self.folder.entry(address)? else { return Ok(false) };
        let path = address.under(ENTRIES);
        self.keep_open_if_large(entry);
        self.change(|folder| remove_open_file(&folder.root, &path, || folder.subfolder(TMP)))?;
        self.totals.entries = self.totals.entries.saturating_sub(1);
        self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes);
        Ok(true)
    }

    /// Renames an entry of `bytes` into its place, so that a reader finds the old one or the new.
    pub(super) fn put(
        &mut self,
        address: EntryAddress,
        file: TempFile,
        bytes: u64,
        limit: &TimeLimit,
    ) -> Result<()> {
        let old = self.folder.entry(address)?;
        old.into_iter().for_each(|old| self.keep_open_if_large(old));
        self.change(|folder| {
            file.rename(&folder.subfolder(ENTRIES)?, address.name().as_ref(), limit, || Ok(()))
        })?;
        self.totals.entries += u64::from(old.is_none());
        self.totals.bytes =
            self.totals.bytes.saturating_sub(old.map_or(0, |old| old.bytes)) + bytes;
        Ok(())
    }

    /// Moves all entries aside in one step, for [`CacheFolder::tidy`] to delete.
    pub(super) fn clear(&mut self) -> Result<()> {
        let (tmp, aside) = (self.folder.subfolder(TMP)?, Secret::random()?.expose());
        self.change(|folder| {
            if_present(folder.root.rename(ENTRIES, &tmp, aside)).map_err(io_error("move", ENTRIES))
        })?;
        self.adopt(&[], self.serial)
    }

    fn keep_open_if_large(&mut self, entry: ListedEntry) {
        if entry.bytes >= LARGE_ENTRY && sys::REPLACES_OPEN_FILES {
            self.unlinked.extend(self.folder.root.open(entry.address.under(ENTRIES)));
        }
    }

    /// Changes the `entries` folder. After a failure it is unknown what that holds.
    fn change<R>(&mut self, work: impl FnOnce(&CacheFolder) -> Result<R>) -> Result<R> {
        self.mark_dirty()?;
        work(&self.folder).inspect_err(|_| self.is_counted = false)
    }

    fn mark_dirty(&mut self) -> Result<()> {
        if !self.has_changed {
            self.serial = self.serial.wrapping_add(1);
            let mut dirty = header([0, 0, self.serial, 0, 0]);
            dirty[HEADER_BYTES - 1] ^= 0xff;
            self.write_header(&dirty).map_err(io_error("write", NAME))?;
            self.has_changed = true;
        }
        Ok(())
    }

    fn write_header(&self, header: &[u8]) -> io::Result<()> {
        self.seek(0)?.write_all(header)
    }

    fn seek(&self, offset: u64) -> io::Result<&File> {
        (&self.file).seek(SeekFrom::Start(offset)).map(|_| &self.file)
    }
}

impl Drop for Manifest {
    fn drop(&mut self) {
        if self.has_changed && self.is_counted && !thread::panicking() {
            let (Totals { entries, bytes }, Range { start, end }) = (self.totals, &self.victims);
            // If this fails, the changes stand and the header stays dirty.
            let _ = self.write_header(&header([entries, bytes, self.serial, *start, *end]));
        }
    }
}

/// Makes room for one entry, taking the lock as many times as that needs.
pub(super) struct Eviction {
    /// The entry that room is made for, which is never evicted.
    address: EntryAddress,
    /// The most that all other entries may take.
    max_other_bytes: u64,
    /// Whether nothing has been evicted since this eviction last supplied a listing.
    is_listing_unused: bool,
    /// Whether to evict entries even though they have been used since they were listed.
    is_forced: bool,
    /// How many entries have been evicted since this was last reset.
    pub(super) evicted: u64,
}

/// What one batch of an [`Eviction`] came to.
pub(super) enum EvictionStep {
    Done,
    /// Release the lock and take it again.
    Continue,
    /// List the folder outside the lock, and have the manifest adopt that with this serial.
    NeedsListing(u64),
}

impl Eviction {
    pub(super) fn new(address: EntryAddress, max_other_bytes: u64) -> Self {
        Self { address, max_other_bytes, is_listing_unused: false, is_forced: false, evicted: 0 }
    }

    pub(super) fn run_batch(
        &mut self,
        manifest: &mut Manifest,
        limit: &TimeLimit,
    ) -> Result<EvictionStep> {
        let replaced = manifest.folder.entry(self.address)?.map_or(0, |old| old.bytes);
        for _ in 0..EVICTION_BATCH {
            if manifest.totals(limit)?.bytes.saturating_sub(replaced) <= self.max_other_bytes {
                return Ok(EvictionStep::Done);
            }
            limit.check("room to be made in the disk cache")?;
            match manifest.next_victim()? {
                Some((address, _)) if address == self.address => {}
                Some((address, used)) => {
                    let entry = manifest.folder.entry(address)?;
                    if entry.is_some_and(|entry| self.is_forced || entry.used == used) {
                        self.evicted += u64::from(manifest.remove(address)?);
                        self.is_listing_unused = false;
                    }
                }
                // Every entry is in constant use, or the totals count files that somebody deleted.
                None if self.is_listing_unused => {
                    manifest.recount(limit)?;
                    self.is_forced = true;
                }
                None => {
                    self.is_listing_unused = true;
                    return Ok(EvictionStep::NeedsListing(manifest.serial));
                }
            }
        }
        Ok(EvictionStep::Continue)
    }
}
