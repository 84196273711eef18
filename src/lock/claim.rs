//! What a request asks for: keys, each shared or exclusive.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use crate::bounds::CLAIMS;
use crate::error::{Code, Error, Result};
use crate::key::Key;

/// A claim on one key and everything below it.
///
/// Two claims conflict if one key covers the other and either claim is exclusive. A key that is
/// not valid is reported by the request that the claim is given to.
///
/// # Examples
///
/// ```
/// use leasehold::{Claim, LockManager};
///
/// let locks = LockManager::new();
/// let _lease = locks.acquire([Claim::shared("docs"), Claim::exclusive("src")]).wait()?;
///
/// assert!(locks.conflicts([Claim::shared("docs/guide.md")]).wait()?.is_empty());
/// assert_eq!(locks.conflicts([Claim::shared("src/lib.rs")]).wait()?.len(), 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Claim(Result<KeyClaim, Arc<Error>>);

impl Claim {
    /// A claim that other shared claims may overlap, as for reading.
    pub fn shared(key: impl AsRef<str>) -> Self {
        Self(KeyClaim::new(key.as_ref(), Mode::Shared).map_err(Arc::new))
    }

    /// A claim that no other may overlap, as for writing.
    pub fn exclusive(key: impl AsRef<str>) -> Self {
        Self(KeyClaim::new(key.as_ref(), Mode::Exclusive).map_err(Arc::new))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Exclusive,
    Shared,
}

impl Mode {
    /// The modes that cannot be held on overlapping keys together with this one.
    pub(super) fn excludes(self) -> &'static [Mode] {
        match self {
            Self::Exclusive => &[Self::Exclusive, Self::Shared],
            Self::Shared => &[Self::Exclusive],
        }
    }
}

/// A valid claim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct KeyClaim {
    #[serde(deserialize_with = "stored_key")]
    pub(crate) key: Key,
    #[serde(deserialize_with = "stored_mode")]
    pub(crate) mode: Mode,
}

/// A stored key is in normal form, and may be one of the crate's own, which parsing would refuse.
fn stored_key<'de, D: Deserializer<'de>>(key: D) -> Result<Key, D::Error> {
    String::deserialize(key).map(|key| Key::verbatim(&key))
}

/// A mode that a later release has stored is read as the one that excludes the most.
fn stored_mode<'de, D: Deserializer<'de>>(mode: D) -> Result<Mode, D::Error> {
    String::deserialize(mode)
        .map(|mode| if mode == "shared" { Mode::Shared } else { Mode::Exclusive })
}

impl KeyClaim {
    #[inline]
    fn new(key: &str, mode: Mode) -> Result<Self> {
        Key::new(key).map(|key| Self { key, mode })
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.mode.excludes().contains(&other.mode)
            && (self.key.covers(&other.key) || other.key.covers(&self.key))
    }
}

/// The claims of one request: at least one, sorted, and each key once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Claims(SmallVec<[KeyClaim; 1]>);

impl Claims {
    pub(super) fn new(claims: impl IntoIterator<Item = Claim>) -> Result<Self> {
        let mut key_claims = SmallVec::new();
        for claim in claims {
            CLAIMS.check("a request", key_claims.len() + 1)?;
            key_claims.push(claim.0.map_err(|error| error.duplicate())?);
        }
        if key_claims.is_empty() {
            return Err(Error::new(Code::InvalidInput, "a request needs at least one key"));
        }
        Ok(Self::tidy(key_claims))
    }

    #[inline]
    pub(super) fn one(key: &str, mode: Mode) -> Result<Self> {
        KeyClaim::new(key, mode).map(|claim| Self(SmallVec::from_buf([claim])))
    }

    /// Exclusive claims on keys that the crate has made or checked itself.
    pub(crate) fn exclusive(keys: impl IntoIterator<Item = Key>) -> Self {
        Self::tidy(keys.into_iter().map(|key| KeyClaim { key, mode: Mode::Exclusive }).collect())
    }

    /// Exclusive sorts first, so it is the mode that is kept of a key named twice.
    fn tidy(mut key_claims: SmallVec<[KeyClaim; 1]>) -> Self {
        key_claims.sort_unstable();
        key_claims.dedup_by(|later, earlier| later.key == earlier.key);
        Self(key_claims)
    }

    pub(super) fn conflict_with(&self, other: &KeyClaim) -> bool {
        self.iter().any(|claim| claim.conflicts_with(other))
    }

    /// Whether these are the crate's own, which listings and counters leave out.
    pub(crate) fn are_internal(&self) -> bool {
        self.first().is_some_and(|claim| claim.key.is_internal())
    }

    /// The keys that these claim exclusively.
    pub(super) fn writable(&self) -> impl Iterator<Item = &Key> {
        self.iter().filter(|claim| claim.mode == Mode::Exclusive).map(|claim| &claim.key)
    }
}

impl Deref for Claims {
    type Target = [KeyClaim];

    #[inline]
    fn deref(&self) -> &[KeyClaim] {
        &self.0
    }
}
