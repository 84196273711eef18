//! The totals and the order of eviction that all processes share, and the changes that they count.
//!
//! The entries' folder is the truth and the ledger only spares listing it. Before the first change
//! under one lock the ledger's checksum is spoilt, and after the last it is set right. So whoever
//! finds it spoilt knows that a process died in between, and counts again.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use cap_std::fs::OpenOptions;
use flate2::Crc;

use super::entry::{Address, FORMAT};
use super::folder::{ENTRIES, Folder, Listed, TMP};
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{FileLock, Temporary, failed, if_present};
use crate::secret::Secret;

const NAME: &str = "ledger";
const MAGIC: &[u8; 4] = b"LHDL";
/// The magic and the format, five numbers, and a checksum.
const HEADER: usize = 8 + 5 * 8 + 4;
/// An address and its time of use.
const VICTIM: usize = 32 + 8;
/// Flushing or freeing a file of this size takes long enough to keep it outside the lock.
pub(super) const LARGE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) entries: u64,
    pub(super) bytes: u64,
    /// Differs after every change, so that a listing can tell whether it was disturbed.
    pub(super) serial: u64,
}

/// The ledger, under its lock.
pub(super) struct Ledger {
    folder: Folder,
    file: File,
    totals: Totals,
    /// The positions in the file's list of the victims that are still to come.
    victims: std::ops::Range<u64>,
    spoilt: bool,
    _lock: FileLock,
    /// Files that were unlinked. They are freed as they close, after the lock above is released.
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

impl Ledger {
    /// Runs `work` on the ledger. If that fails after a change, the next user counts again.
    pub(super) fn with<R>(
        folder: Folder,
        lock: FileLock,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let mut options = OpenOptions::new();
        let file = folder.root.open_with(NAME, options.read(true).write(true).create(true));
        let file = file.map_err(failed("open", NAME))?.into_std();
        let mut stored = Vec::with_capacity(HEADER);
        (&file).take(HEADER as u64).read_to_end(&mut stored).map_err(failed("read", NAME))?;
        stored.resize(HEADER, 0);
        check_start(&stored)?;
        let numbers @ [entries, bytes, serial, next, end] =
            std::array::from_fn(|at| number(&stored, 8 + at * 8));
        let (totals, victims) = (Totals { entries, bytes, serial }, next..end);
        let mut ledger =
            Self { folder, file, totals, victims, spoilt: false, _lock: lock, unlinked: vec![] };
        if stored != header(numbers) {
            ledger.recount()?;
        }
        let output = work(&mut ledger)?;
        if ledger.spoilt {
            // The change stands even if this fails: the ledger then stays spoilt.
            let Totals { entries, bytes, serial } = ledger.totals;
            let numbers = [entries, bytes, serial, ledger.victims.start, ledger.victims.end];
            let _ = ledger.seek(0).and_then(|mut file| file.write_all(&header(numbers)));
        }
        Ok(output)
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    /// Lists the folder under the lock, which makes the totals exact.
    pub(super) fn recount(&mut self) -> Result<()> {
        self.adopt(&self.folder.list()?, self.totals.serial)
    }

    /// Takes a listing as the order of eviction and, if nothing has changed since it was begun at
    /// `serial`, as the totals too.
    pub(super) fn adopt(&mut self, listing: &[Listed], serial: u64) -> Result<()> {
        if serial == self.totals.serial {
            self.totals.entries = listing.len() as u64;
            self.totals.bytes = listing.iter().map(|entry| entry.bytes).sum();
        }
        self.spoil()?;
        self.victims = 0..listing.len() as u64;
        let write = || {
            self.file.set_len(HEADER as u64)?;
            let mut file = BufWriter::new(self.seek(HEADER as u64)?);
            for entry in listing {
                file.write_all(&entry.address.0)?;
                file.write_all(&entry.used.to_le_bytes())?;
            }
            file.flush()
        };
        // On a full disk, entries must still be removable. A short list is an exhausted one.
        let _ = write();
        Ok(())
    }

    /// The next entry in the order of eviction, and its time of use when it was listed.
    pub(super) fn next_victim(&mut self) -> Result<Option<(Address, u64)>> {
        self.spoil()?;
        let Some(at) = self.victims.next() else { return Ok(None) };
        let mut record = [0; VICTIM];
        let offset = at.saturating_mul(VICTIM as u64).saturating_add(HEADER as u64);
        let read = self.seek(offset).and_then(|mut file| file.read_exact(&mut record));
        Ok(read.ok().map(|()| (Address(std::array::from_fn(|at| record[at])), number(&record, 32))))
    }

    /// Removes an entry, and tells whether there was one.
    pub(super) fn remove(&mut self, address: Address) -> Result<bool> {
        let Some(entry) = self.folder.entry(address)? else { return Ok(false) };
        self.spoil()?;
        let (root, path) = (&self.folder.root, address.under(ENTRIES));
        if entry.bytes >= LARGE {
            self.unlinked.extend(root.open(&path));
        }
        if_present(root.remove_file(&path)).map_err(failed("remove", &path))?;
        self.totals.entries = self.totals.entries.saturating_sub(1);
        self.totals.bytes = self.totals.bytes.saturating_sub(entry.bytes);
        Ok(true)
    }

    /// Puts a written entry of `bytes` in its place, so that a reader finds the old or the new.
    pub(super) fn put(&mut self, address: Address, file: Temporary, bytes: u64) -> Result<()> {
        let old = self.folder.entry(address)?;
        self.spoil()?;
        if old.is_some_and(|old| old.bytes >= LARGE) {
            self.unlinked.extend(self.folder.root.open(address.under(ENTRIES)));
        }
        file.rename(&self.folder.part(ENTRIES)?, address.name().as_ref())?;
        self.totals.entries += u64::from(old.is_none());
        self.totals.bytes =
            self.totals.bytes.saturating_sub(old.map_or(0, |old| old.bytes)) + bytes;
        Ok(())
    }

    /// Moves all entries aside in one step, for [`Folder::sweep`] to delete.
    pub(super) fn clear(&mut self) -> Result<()> {
        self.spoil()?;
        let (tmp, aside) = (self.folder.part(TMP)?, Secret::random()?.expose());
        if_present(self.folder.root.rename(ENTRIES, &tmp, aside))
            .map_err(failed("move", ENTRIES))?;
        self.adopt(&[], self.totals.serial)
    }

    fn spoil(&mut self) -> Result<()> {
        if !self.spoilt {
            self.totals.serial = self.totals.serial.wrapping_add(1);
            let mut spoilt = header([0, 0, self.totals.serial, 0, 0]);
            spoilt[HEADER - 1] ^= 0xff;
            let write = self.seek(0).and_then(|mut file| file.write_all(&spoilt));
            write.map_err(failed("write", NAME))?;
            self.spoilt = true;
        }
        Ok(())
    }

    fn seek(&self, offset: u64) -> io::Result<&File> {
        (&self.file).seek(SeekFrom::Start(offset)).map(|_| &self.file)
    }
}
