//! What a request asks for: keys, each shared or exclusive.

use std::hash::{BuildHasher, Hasher as _};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::bounds::CLAIMS;
use crate::error::{Code, Error, Result};
use crate::key::{Key, segments};
use crate::rt::sync::Hasher;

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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredClaim")]
pub(crate) struct KeyClaim {
    pub(crate) key: Key,
    pub(crate) mode: Mode,
    #[serde(skip)]
    pub(super) path: SmallVec<[SegmentHash; 4]>,
    #[serde(skip)]
    is_internal: bool,
}

/// Stands for one segment of a key, within this process.
///
/// Two different segments in one folder have the same hash about once in 2^64 times. Their keys would
/// then wait for each other, which is needless but safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentHash(pub(super) u64);

impl SegmentHash {
    #[inline]
    fn of(segment: &[u8]) -> Self {
        static HASHER: LazyLock<Hasher> = LazyLock::new(Hasher::default);
        let mut hasher = HASHER.build_hasher();
        hasher.write(segment);
        Self(hasher.finish())
    }
}

#[derive(Deserialize)]
struct StoredClaim {
    key: String,
    mode: String,
}

impl From<StoredClaim> for KeyClaim {
    fn from(StoredClaim { key, mode }: StoredClaim) -> Self {
        // A mode that a later release has stored is read as the one that excludes the most.
        let mode = if mode == "shared" { Mode::Shared } else { Mode::Exclusive };
        // A stored key is in normal form, and may be one of the crate's own, which parsing would refuse.
        Self::on(Key::verbatim(&key), mode)
    }
}

impl KeyClaim {
    fn new(key: &str, mode: Mode) -> Result<Self> {
        Key::new(key).map(|key| Self::on(key, mode))
    }

    fn on(key: Key, mode: Mode) -> Self {
        let path = segments(key.as_str()).map(SegmentHash::of).collect();
        Self { is_internal: key.is_internal(), key, mode, path }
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

    /// Makes these claims, of which there is one, into [`Claims::one`] without moving them.
    pub(super) fn replace_only(&mut self, key: &str, mode: Mode) -> Result<()> {
        let claim = &mut self.0[0];
        (claim.mode, claim.is_internal) = (mode, false);
        claim.path.clear();
        if !claim.key.replace_if_normal(key, |segment| claim.path.push(SegmentHash::of(segment))) {
            *claim = KeyClaim::new(key, mode)?;
        }
        Ok(())
    }

    pub(super) fn one(key: &str, mode: Mode) -> Result<Self> {
        KeyClaim::new(key, mode).map(|claim| Self(SmallVec::from_buf([claim])))
    }

    /// Exclusive claims on keys that the crate has made or checked itself.
    pub(crate) fn exclusive(keys: impl IntoIterator<Item = Key>) -> Self {
        Self::tidy(keys.into_iter().map(|key| KeyClaim::on(key, Mode::Exclusive)).collect())
    }

    /// Exclusive sorts first, so it is the mode that is kept of a key named twice.
    fn tidy(mut key_claims: SmallVec<[KeyClaim; 1]>) -> Self {
        key_claims.sort_unstable_by(|a, b| (&a.key, a.mode).cmp(&(&b.key, b.mode)));
        key_claims.dedup_by(|later, earlier| later.key == earlier.key);
        Self(key_claims)
    }

    pub(super) fn conflict_with(&self, other: &KeyClaim) -> bool {
        self.iter().any(|claim| claim.conflicts_with(other))
    }

    /// Whether these are the crate's own, which listings and counters leave out.
    #[inline]
    pub(crate) fn are_internal(&self) -> bool {
        self.first().is_some_and(|claim| claim.is_internal)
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
