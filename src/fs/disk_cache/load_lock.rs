//! One load per key across processes.
//!
//! A loader keeps a kernel lock on a file in `loads` that is named for its key. Its value is stored
//! only if that file still has the name. So whoever changes a key *voids* a load that is under way
//! by unlinking the file, which also lets the next loader start.
//!
//! Unlinking a lock file is safe here because these files are opened, locked and unlinked only
//! under the manifest's lock. Nobody can lock a file that has lost its name.

use cap_std::fs::Metadata;

use super::folder::{CACHE, CacheFolder, EntryAddress, LOADS, TMP};
use super::manifest::Manifest;
use crate::error::Result;
use crate::fs::atomic::{KernelLock, if_present, io_error, open_side_file, remove_open_file};
use crate::fs::sys::{SideFile, file_id};
use crate::rt::TimeLimit;

/// The right to load one key. Dropping it frees the key, and leaves its file to [`remove_unused`].
pub(super) struct LoadLock {
    address: EntryAddress,
    lock: KernelLock,
}

impl LoadLock {
    /// Locks `address`, unless somebody is loading it.
    pub(super) fn try_take(manifest: &Manifest, address: EntryAddress) -> Result<Option<Self>> {
        let (name, loads) = (address.name(), manifest.folder.subfolder(LOADS)?);
        let lock = open_side_file(&loads, &name, SideFile::Lock).and_then(KernelLock::try_take);
        Ok(lock.map_err(io_error("lock", &name))?.map(|lock| Self { address, lock }))
    }

    /// Whether the file has lost its name: to a write, a removal or a clear, or with the folder.
    ///
    /// The file is open, so no other file can have been given its inode.
    pub(super) fn is_void(&self, manifest: &Manifest) -> bool {
        let named = manifest.folder.root.metadata(self.address.under(LOADS));
        let files = named.ok().zip(Metadata::from_file(self.lock.file()).ok());
        files.is_none_or(|(named, locked)| file_id(&named) != file_id(&locked))
    }

    /// Releases the lock, and removes its file.
    pub(super) fn release(self, manifest: &Manifest) -> Result<()> {
        // If this lock is void, the name may belong to a later loader's file.
        if self.is_void(manifest) { Ok(()) } else { void(manifest, self.address) }
    }
}

/// Keeps any load of `address` that is under way from being stored, and frees the key.
pub(super) fn void(manifest: &Manifest, address: EntryAddress) -> Result<()> {
    let folder = &manifest.folder;
    remove_open_file(&folder.root, &address.under(LOADS), || folder.subfolder(TMP))
}

pub(super) fn void_all(manifest: &Manifest, limit: &TimeLimit) -> Result<()> {
    // Some systems skip names in a folder that changes while it is read, so it is read first.
    let listed = addresses(&manifest.folder)?.map(|address| limit.check(CACHE).and(address));
    let listed: Vec<_> = listed.collect::<Result<_>>()?;
    listed.into_iter().try_for_each(|it| limit.check(CACHE).and_then(|()| void(manifest, it)))
}

/// Whether [`remove_unused`] may have anything to do. This needs no lock.
pub(super) fn any_exist(folder: &CacheFolder) -> bool {
    addresses(folder).is_ok_and(|mut addresses| addresses.next().is_some())
}

/// Removes the files of loads that were dropped or killed, as far as it can in the time.
pub(super) fn remove_unused(manifest: &Manifest, limit: &TimeLimit) -> Result<()> {
    for address in addresses(&manifest.folder)?.take_while(|_| !limit.has_passed()) {
        LoadLock::try_take(manifest, address?)?.map_or(Ok(()), |lock| lock.release(manifest))?;
    }
    Ok(())
}

fn addresses(folder: &CacheFolder) -> Result<impl Iterator<Item = Result<EntryAddress>>> {
    let files = if_present(folder.root.read_dir(LOADS)).map_err(io_error("list", LOADS))?;
    let parsed =
        files.into_iter().flatten().map(|file| Ok(EntryAddress::parse(&file?.file_name())));
    Ok(parsed.filter_map(|parsed| parsed.map_err(io_error("list", LOADS)).transpose()))
}
