//! Random identifiers that grant access to whoever knows them.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::error::{Code, Error, Result};

/// 128 random bits. `Debug` hides them, and there is no `Display`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Aligned, a `Handle` that may hold one is copied in whole words, which is much quicker.
#[repr(align(8))]
pub(crate) struct Secret([u8; 16]);

impl Secret {
    pub(crate) fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|e| {
            Error::new(Code::Other, format!("the system gave no random bytes: {e}"))
        })?;
        Ok(Self(bytes))
    }

    /// Stands for a secret that the user chose, within the scope that the other parts name.
    pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        Self(std::array::from_fn(|byte| hash[byte]))
    }

    /// Reads what [`expose`](Self::expose) wrote, whatever its case and the space around it.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text.trim()).ok().map(Self)
    }

    /// Half of it, as a number that is unique but need not be secret.
    pub(crate) fn first_bits(self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|byte| self.0[byte]))
    }

    /// The secret as 32 hexadecimal digits.
    pub(crate) fn expose(self) -> String {
        hex::encode(self.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl serde::Serialize for Secret {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.expose())
    }
}

impl<'de> serde::Deserialize<'de> for Secret {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("expected 32 hexadecimal digits"))
    }
}
