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
pub struct Claim(Result<Target, Arc<Error>>);

impl Claim {
    /// A claim that other shared claims may overlap, as for reading.
    pub fn shared(key: impl AsRef<str>) -> Self {
        Self(Target::new(key.as_ref(), Mode::Shared).map_err(Arc::new))
    }

    /// A claim that no other may overlap, as for writing.
    pub fn exclusive(key: impl AsRef<str>) -> Self {
        Self(Target::new(key.as_ref(), Mode::Exclusive).map_err(Arc::new))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
pub(crate) struct Target {
    #[serde(deserialize_with = "stored_key")]
    pub(super) key: Key,
    pub(super) mode: Mode,
}

/// A stored key is in normal form, and may be one of the crate's own, which parsing would refuse.
fn stored_key<'de, D: Deserializer<'de>>(key: D) -> Result<Key, D::Error> {
    String::deserialize(key).map(|key| Key::verbatim(&key))
}

impl Target {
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
pub(crate) struct Claims(SmallVec<[Target; 1]>);

impl Claims {
    pub(super) fn new(claims: impl IntoIterator<Item = Claim>) -> Result<Self> {
        let mut targets = SmallVec::new();
        for claim in claims {
            CLAIMS.check("a request", targets.len() + 1)?;
            targets.push(claim.0.map_err(|error| error.duplicate())?);
        }
        if targets.is_empty() {
            return Err(Error::new(Code::InvalidInput, "a request needs at least one key"));
        }
        Ok(Self::tidy(targets))
    }

    #[inline]
    pub(super) fn one(key: &str, mode: Mode) -> Result<Self> {
        Target::new(key, mode).map(|target| Self(SmallVec::from_buf([target])))
    }

    /// Exclusive claims on keys that the crate has made or checked itself.
    pub(crate) fn exclusive(keys: impl IntoIterator<Item = Key>) -> Self {
        Self::tidy(keys.into_iter().map(|key| Target { key, mode: Mode::Exclusive }).collect())
    }

    /// Exclusive sorts first, so it is the mode that is kept of a key named twice.
    fn tidy(mut targets: SmallVec<[Target; 1]>) -> Self {
        targets.sort_unstable();
        targets.dedup_by(|later, earlier| later.key == earlier.key);
        Self(targets)
    }

    pub(super) fn conflict_with(&self, other: &Target) -> bool {
        self.iter().any(|target| target.conflicts_with(other))
    }

    /// Whether these are the crate's own, which listings and counters leave out.
    pub(super) fn are_internal(&self) -> bool {
        self.first().is_some_and(|target| target.key.is_internal())
    }

    /// The keys that these claim exclusively.
    pub(super) fn writable(&self) -> impl Iterator<Item = &Key> {
        self.iter().filter(|target| target.mode == Mode::Exclusive).map(|target| &target.key)
    }
}

impl Deref for Claims {
    type Target = [Target];

    #[inline]
    fn deref(&self) -> &[Target] {
        &self.0
    }
}
