//! The advisory locks, the paths and the channel that one database's processes agree on.
//!
//! PostgreSQL scopes locks and channels to a database. The schema's name goes into each, so that two
//! sets of tables never meet. All of this is part of the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::connection::bigint;
use crate::key::{Key, segments};
use crate::lock::Handle;
use crate::secret::Secret;

/// A call that would take more locks than this takes one that covers them all. The server has room
/// for 64 locks a connection by default.
pub(super) const MOST_LOCKS: usize = 60;

/// Retry keys share this many locks, so that a group of writes with a key each stays within that.
const RETRY_KEY_LOCKS: u64 = 32;

pub(super) struct Names {
    schema: String,
    pub(super) channel: String,
    /// Covers every key. Whoever locks single keys holds it shared.
    pub(super) leases: i64,
    /// Covers every collection, in the same way.
    pub(super) store: i64,
    /// Held shared, for its session, by each process that waits in `changed`.
    pub(super) watchers: i64,
}

/// Advisory locks in the order in which they are to be taken, which is the same for every call.
pub(super) struct Locks {
    pub(super) keys: Vec<i64>,
    pub(super) shared: Vec<bool>,
}

/// A key as the server compares it: for each segment, eight bytes of a hash of the key up to there.
#[derive(Clone, Debug)]
pub(super) struct KeyPath(Vec<[u8; 8]>);

/// A [`Handle`] as the server's routines take it: an id and a process, or else a secret.
#[derive(Clone, Default, serde::Serialize)]
pub(super) struct GrantName {
    pub(super) id: Option<i64>,
    pub(super) process: Option<i64>,
    pub(super) secret: Option<Secret>,
}

impl From<Handle> for GrantName {
    fn from(handle: Handle) -> Self {
        match handle {
            Handle::Lease(fence, process) => Self {
                id: Some(bigint(fence.get())),
                process: Some(bigint(process.0)),
                secret: None,
            },
            Handle::Reservation(secret) => Self { secret: Some(secret), ..Self::default() },
        }
    }
}

impl Names {
    pub(super) fn new(schema: &str) -> Self {
        let [channel, leases, store, watchers] =
            ["channel", "leases", "store", "watchers"].map(|kind| lock_key(schema, kind, ""));
        let channel = format!("leasehold_{channel:016x}");
        Self { schema: schema.to_owned(), channel, leases, store, watchers }
    }

    pub(super) fn lock_collections(&self, names: &[Arc<str>], retry_keys: &[Secret]) -> Locks {
        let keys = names.iter().map(|name| lock_key(&self.schema, "collection", name));
        let share = |key: &Secret| (key.first_bits() % RETRY_KEY_LOCKS).to_string();
        let shares = retry_keys.iter().map(|key| lock_key(&self.schema, "retry keys", &share(key)));
        Locks::under(self.store, keys.chain(shares).map(|key| (key, false)))
    }

    /// Locks each key, and shares the folders above it.
    pub(super) fn lock_keys<'a>(&self, paths: impl Iterator<Item = &'a KeyPath>) -> Locks {
        let keys = paths.flat_map(|KeyPath(hashes)| {
            let key = |hash: &[u8; 8]| i64::from_be_bytes(*hash) ^ self.leases;
            hashes.iter().rev().enumerate().map(move |(height, hash)| (key(hash), height > 0))
        });
        Locks::under(self.leases, keys)
    }
}

impl Locks {
    fn under(cover: i64, wanted: impl Iterator<Item = (i64, bool)>) -> Self {
        let mut locks = BTreeMap::new();
        for (key, is_shared) in wanted {
            *locks.entry(key).or_insert(true) &= is_shared;
            if locks.len() > MOST_LOCKS {
                return Self { keys: vec![cover], shared: vec![false] };
            }
        }
        let (keys, shared) = [(cover, true)].into_iter().chain(locks).unzip();
        Self { keys, shared }
    }
}

impl KeyPath {
    pub(super) fn of(key: &Key) -> Self {
        // The migration from format 1 hashes keys on the server, whose text cannot hold a NUL.
        let spelled = key.as_str().replace('\\', r"\\").replace('\0', r"\0");
        let mut hasher = Sha256::new();
        let hashes = segments(&spelled).map(|segment| {
            hasher.update(segment);
            let hash = hasher.clone().finalize();
            hasher.update("/");
            std::array::from_fn(|byte| hash[byte])
        });
        Self(hashes.collect())
    }

    /// How many locks it needs.
    pub(super) fn depth(&self) -> usize {
        self.0.len()
    }
}

/// As JSON it is the text of a `bytea`.
impl serde::Serialize for KeyPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Bytea(self.0.as_flattened()).serialize(serializer)
    }
}

/// Bytes in JSON that the server takes apart.
#[derive(Default)]
pub(super) struct Bytea<'a>(pub(super) &'a [u8]);

impl serde::Serialize for Bytea<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!(r"\x{}", hex::encode(self.0)))
    }
}

/// What the channel carries when a collection has changed.
pub(super) fn notification_of(collection: &str) -> String {
    hex::encode(Sha256::digest(collection))
}

/// Neither a schema's name nor a kind can hold NUL, so different parts give different bytes.
fn lock_key(schema: &str, kind: &str, name: &str) -> i64 {
    let hash = Sha256::digest(["leasehold", schema, kind, name].join("\0"));
    i64::from_be_bytes(std::array::from_fn(|byte| hash[byte]))
}
