//! One entry's address and file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::bounds::FILE_BYTES;

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Address(pub(super) [u8; 32]);

impl Address {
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

    /// How the entry's file starts. With the address in it, a misplaced file is no hit.
    fn header(self) -> Vec<u8> {
        [&b"LHDE"[..], &FORMAT.to_le_bytes(), &self.0].concat()
    }
}

pub(super) fn write(file: &mut File, address: Address, json: &str) -> io::Result<()> {
    file.write_all(&[address.header(), (json.len() as u64).to_le_bytes().into()].concat())?;
    let mut gzip = GzEncoder::new(file, Compression::fast());
    gzip.write_all(json.as_bytes())?;
    gzip.finish().map(drop)
}

/// The entry's JSON, or `None` if the file is anything but whole.
pub(super) fn read(file: &File, address: Address) -> Option<Vec<u8>> {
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
