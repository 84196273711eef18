//! What lies where in the cache's folder, and the format of an entry's file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::fs::atomic::{if_present, io_error, open_side_folder, remove_abandoned, sync_change};
use crate::fs::sys::SideFile;
use crate::rt::TimeLimit;

/// What a request says that it was waiting for.
pub(super) const CACHE: &str = "the disk cache";
pub(super) const FORMAT: u32 = 1;

/// This is a reserved name, so `Files` refuses the whole cache if it lies inside a root.
pub(super) const NAME: &str = "disk.leasehold-cache";
pub(super) const ENTRIES: &str = "entries";
pub(super) const LOADS: &str = "loads";
pub(super) const TMP: &str = "tmp";

/// The cache's folder. It is opened anew for each change, so deleting it does no lasting harm.
#[derive(Clone)]
pub(super) struct CacheFolder {
    pub(super) root: Arc<Dir>,
}

/// An entry as a listing shows it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListedEntry {
    /// Nanoseconds since the Unix epoch. As the first field, it decides the order of a sort.
    pub(super) used: u64,
    pub(super) address: EntryAddress,
    pub(super) bytes: u64,
}

impl ListedEntry {
    fn new(address: EntryAddress, metadata: &Metadata) -> Self {
        let used = metadata.modified().map_or(UNIX_EPOCH, |time| time.into_std());
        let used = SystemTime::duration_since(&used, UNIX_EPOCH).unwrap_or_default();
        Self { used: used.as_nanos() as u64, address, bytes: metadata.len() }
    }
}

impl CacheFolder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let make = |_| {
            let parent = path.parent().unwrap_or(path);
            std::fs::create_dir_all(parent)?;
            let parent = Dir::open_ambient_dir(parent, ambient_authority())?;
            open_side_folder(&parent, NAME, SideFile::Data, |_| ())
        };
        let root = Dir::open_ambient_dir(path, ambient_authority()).or_else(make);
        let root = root.map_err(io_error("open", path))?;
        Ok(Self { root: Arc::new(root) })
    }

    /// Opens one of the three inner folders, making it if need be.
    pub(super) fn subfolder(&self, name: &str) -> Result<Dir> {
        open_side_folder(&self.root, name, SideFile::Data, |_| ()).map_err(io_error("open", name))
    }

    pub(super) fn entry(&self, address: EntryAddress) -> Result<Option<ListedEntry>> {
        let path = address.under(ENTRIES);
        let metadata = if_present(self.root.metadata(&path)).map_err(io_error("inspect", &path))?;
        Ok(metadata.map(|metadata| ListedEntry::new(address, &metadata)))
    }

    /// Every entry, the least recently used first.
    pub(super) fn list(&self, limit: &TimeLimit) -> Result<Vec<ListedEntry>> {
        let (mut listed, to_error) = (Vec::new(), io_error("list", ENTRIES));
        // A clear may take the folder away at any point of a listing made outside the lock.
        let files = if_present(self.root.read_dir(ENTRIES)).map_err(&to_error)?;
        for file in files.into_iter().flatten() {
            limit.check("the disk cache to be listed")?;
            if let Some(file) = if_present(file).map_err(&to_error)?
                && let Some(address) = EntryAddress::parse(&file.file_name())
                && let Some(metadata) = if_present(file.metadata()).map_err(&to_error)?
            {
                listed.push(ListedEntry::new(address, &metadata));
            }
        }
        listed.sort_unstable();
        Ok(listed)
    }

    /// Keeps a power cut from bringing back any entry that has been replaced or removed.
    ///
    /// A call that has found no entry needs this too, since an eviction is not synced.
    pub(super) fn sync(&self) -> Result<()> {
        let entries = self.root.open_dir(ENTRIES);
        // If that folder is missing, a clear has moved it, which is a change to the root.
        entries.iter().chain([&*self.root]).try_for_each(sync_change)
    }

    /// Deletes cleared entries and the files of dead writers, as far as it can in the time.
    pub(super) fn tidy(&self, limit: &TimeLimit) {
        let Ok(tmp) = self.root.open_dir(TMP) else { return };
        remove_abandoned(&tmp, limit);
        let in_time = |dir: &Dir| {
            let entries = dir.entries().into_iter().flatten().map_while(Result::ok);
            entries.take_while(|_| !limit.has_passed())
        };
        for cleared in in_time(&tmp).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            // `remove_dir_all` cannot be stopped, so it gets only what this loop cannot remove.
            for file in cleared.open_dir().iter().flat_map(in_time) {
                let _ = file.remove_file();
            }
            if !limit.has_passed() {
                let _ = tmp.remove_dir_all(cleared.file_name());
            }
        }
    }
}

/// The hash of a version and a key, which names an entry's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryAddress(pub(super) [u8; 32]);

impl EntryAddress {
    pub(super) fn new(version: &str, key: &[u8]) -> Self {
        let hash = Sha256::new_with_prefix((version.len() as u64).to_le_bytes());
        Self(hash.chain_update(version).chain_update(key).finalize().into())
    }

    pub(super) fn parse(name: &OsStr) -> Option<Self> {
        let address = Self(hex::FromHex::from_hex(name.to_str()?).ok()?);
        (*name == *address.name()).then_some(address)
    }

    pub(super) fn name(self) -> String {
        hex::encode(self.0)
    }

    pub(super) fn under(self, folder: impl AsRef<Path>) -> PathBuf {
        folder.as_ref().join(self.name())
    }

    /// How the entry's file starts. It holds the address, so a file under another name is a miss.
    fn header(self) -> Vec<u8> {
        [&b"LHDE"[..], &FORMAT.to_le_bytes(), &self.0].concat()
    }
}

pub(super) fn write_entry(file: &mut File, address: EntryAddress, json: &str) -> io::Result<()> {
    file.write_all(&[address.header(), (json.len() as u64).to_le_bytes().into()].concat())?;
    let mut gzip = GzEncoder::new(file, Compression::fast());
    gzip.write_all(json.as_bytes())?;
    gzip.finish().map(drop)
}

/// The entry's JSON, or `None` if the file is anything but whole.
pub(super) fn read_entry(file: &File, address: EntryAddress) -> Option<Vec<u8>> {
    let (mut file, mut header, mut len) = (BufReader::new(file), [0; 40], [0; 8]);
    file.read_exact(&mut header).and_then(|()| file.read_exact(&mut len)).ok()?;
    let len = u64::from_le_bytes(len);
    if header[..] != address.header() || len > FILE_BYTES.max as u64 {
        return None;
    }
    // Asking for one byte more reaches the checksum, and stops a stream that goes on.
    let mut json = Vec::with_capacity(len as usize);
    GzDecoder::new(file).take(len + 1).read_to_end(&mut json).ok()?;
    (json.len() as u64 == len).then_some(json)
}
