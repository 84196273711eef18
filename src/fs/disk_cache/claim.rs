//! One load per key across processes.
//!
//! A loader keeps a kernel lock on a file named for its key. There may be any number of keys, so
//! unlike a lock file it must be removed. That is safe because it is only ever opened, locked or
//! unlinked under the ledger's lock, so nobody can lock a file that has lost its name.

use cap_std::fs::{Metadata, OpenOptions};

use super::entry::Address;
use super::folder::{Folder, LOADS};
use super::ledger::Ledger;
use crate::error::Result;
use crate::fs::atomic::{Held, failed, identity, if_present};

/// The right to load one key. Dropping it passes the right on, and leaves its file to [`sweep`].
pub(super) struct Claim {
    address: Address,
    held: Held,
}

impl Claim {
    /// Claims `address`, unless somebody is loading it.
    pub(super) fn take(ledger: &Ledger, address: Address) -> Result<Option<Self>> {
        let (name, mut options) = (address.name(), OpenOptions::new());
        let file = ledger.folder().part(LOADS)?.open_with(&name, options.write(true).create(true));
        let held = file.and_then(|file| Held::try_take(file.into_std()));
        Ok(held.map_err(failed("lock", &name))?.map(|held| Self { address, held }))
    }

    /// Whether its file has lost its name: to a write, a removal or a clear, or with the folder.
    ///
    /// The file is open, so no other can have been given its identity.
    pub(super) fn is_void(&self, ledger: &Ledger) -> bool {
        let named = ledger.folder().root.metadata(self.address.under(LOADS));
        let files = named.ok().zip(Metadata::from_file(self.held.file()).ok());
        files.is_none_or(|(named, held)| identity(&named) != identity(&held))
    }

    /// Gives the claim up, and removes its file.
    pub(super) fn end(self, ledger: &Ledger) -> Result<()> {
        // The name of a void claim may be a later claim's by now.
        if self.is_void(ledger) { Ok(()) } else { void(ledger, self.address) }
    }
}

/// Keeps the load of `address` that is under way, if any, from landing, and frees the key.
pub(super) fn void(ledger: &Ledger, address: Address) -> Result<()> {
    let path = address.under(LOADS);
    if_present(ledger.folder().root.remove_file(&path)).map(drop).map_err(failed("remove", &path))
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
        Claim::take(ledger, address)?.map_or(Ok(()), |claim| claim.end(ledger))?;
    }
    Ok(())
}

fn claimed(folder: &Folder) -> Result<Vec<Address>> {
    let files = if_present(folder.root.read_dir(LOADS)).map_err(failed("list", LOADS))?;
    let names = files.into_iter().flatten().map(|file| file.map(|file| file.file_name()));
    let addresses = names.filter_map(|name| name.map(|name| Address::parse(&name)).transpose());
    addresses.collect::<Result<_, _>>().map_err(failed("list", LOADS))
}
