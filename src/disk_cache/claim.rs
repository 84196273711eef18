//! One load per key across processes.
//!
//! A loader keeps a kernel lock on a file named for its key. There may be any number of keys, so
//! unlike a lock file it must be removed. That is safe because it is only ever opened, locked or
//! unlinked under the ledger's lock, so nobody can lock a file that has lost its name.

use cap_std::fs::OpenOptions;

use super::entry::Address;
use super::folder::{Folder, LOADS};
use super::ledger::Ledger;
use crate::atomic_file::{Held, failed, if_present};
use crate::error::Result;

/// The right to load one key. Dropping it passes the right on, and leaves its file to [`sweep`].
pub(super) struct Claim(Held);

impl Claim {
    /// Claims `address`, unless somebody is loading it.
    pub(super) fn take(ledger: &Ledger, address: Address) -> Result<Option<Self>> {
        let (name, mut options) = (address.name(), OpenOptions::new());
        let file = ledger.folder().part(LOADS)?.open_with(&name, options.write(true).create(true));
        let held = file.and_then(|file| Held::try_take(file.into_std()));
        let held = held.map_err(failed("lock", &name))?;
        // A process may have died between marking a claim void and unlinking it.
        held.iter().try_for_each(|held| held.file().set_len(0)).map_err(failed("reset", &name))?;
        Ok(held.map(Self))
    }

    /// Whether the key has been written, removed or cleared since it was claimed.
    pub(super) fn is_void(&self, _: &Ledger) -> bool {
        !self.0.file().metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    /// Gives the claim up, and removes its file.
    pub(super) fn end(self, ledger: &Ledger, address: Address) -> Result<()> {
        // The name of a void claim may be a later claim's by now.
        if self.is_void(ledger) { Ok(()) } else { void(ledger, address) }
    }
}

/// Keeps the load of `address` that is under way, if any, from landing, and frees the key.
pub(super) fn void(ledger: &Ledger, address: Address) -> Result<()> {
    let (root, path) = (&ledger.folder().root, address.under(LOADS));
    let void = || {
        root.open_with(&path, OpenOptions::new().write(true))?.set_len(1)?;
        root.remove_file(&path)
    };
    if_present(void()).map(drop).map_err(failed("remove", &path))
}

pub(super) fn void_all(ledger: &Ledger) -> Result<()> {
    claimed(ledger.folder())?.into_iter().try_for_each(|address| void(ledger, address))
}

/// Whether there may be anything to [`sweep`].
pub(super) fn any(folder: &Folder) -> bool {
    claimed(folder).is_ok_and(|claimed| !claimed.is_empty())
}

/// Removes the files of loads that were dropped or killed.
pub(super) fn sweep(ledger: &mut Ledger) -> Result<()> {
    for address in claimed(ledger.folder())? {
        Claim::take(ledger, address)?.map_or(Ok(()), |claim| claim.end(ledger, address))?;
    }
    Ok(())
}

fn claimed(folder: &Folder) -> Result<Vec<Address>> {
    let files = if_present(folder.root.read_dir(LOADS)).map_err(failed("list", LOADS))?;
    let names = files.into_iter().flatten().map(|file| file.map(|file| file.file_name()));
    let addresses = names.filter_map(|name| name.map(|name| Address::parse(&name)).transpose());
    addresses.collect::<Result<_, _>>().map_err(failed("list", LOADS))
}
