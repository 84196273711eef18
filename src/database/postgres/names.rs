//! The advisory locks and the channel that one database's processes agree on.
//!
//! PostgreSQL scopes both to a database, and the schema's name goes into each, so that two sets of
//! tables never meet. They are part of the format.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::query::{Query, query};

/// A write to more collections than this locks them all at once. The server has room for 64 locks a
/// connection by default.
const MOST_COLLECTION_LOCKS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    Shared,
    Exclusive,
}

/// What a process can ask to be notified of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Leases,
    Records,
}

impl Topic {
    pub(super) fn payload(self) -> &'static str {
        match self {
            Self::Leases => "leases",
            Self::Records => "records",
        }
    }
}

pub(super) struct Names {
    pub(super) schema: String,
    pub(super) channel: String,
    /// Exclusive for a round on the lease table, and shared for a write that depends on it.
    leases: i64,
    /// Shared by whoever locks single collections.
    store: i64,
    /// Shared, for its session, by each process that waits in `changed`.
    watchers: i64,
}

impl Names {
    pub(super) fn new(schema: String) -> Self {
        let [channel, leases, store, watchers] =
            ["channel", "leases", "store", "watchers"].map(|kind| key(&schema, kind, ""));
        Self { schema, channel: format!("leasehold_{channel:016x}"), leases, store, watchers }
    }

    /// Takes locks for the transaction, in the one order that rules out deadlock: the store,
    /// collections by key, the lease table.
    pub(super) fn lock(
        &self,
        collections: &BTreeSet<Arc<str>>,
        leases: Option<Hold>,
    ) -> Query<'static> {
        let mut locks = Vec::new();
        if collections.len() > MOST_COLLECTION_LOCKS {
            locks.push((self.store, Hold::Exclusive));
        } else if !collections.is_empty() {
            let keys = collections.iter().map(|name| key(&self.schema, "collection", name));
            locks.push((self.store, Hold::Shared));
            locks.extend(BTreeSet::from_iter(keys).into_iter().map(|key| (key, Hold::Exclusive)));
        }
        locks.extend(leases.map(|hold| (self.leases, hold)));
        let (keys, shared): (Vec<_>, Vec<_>) =
            locks.into_iter().map(|(key, hold)| (key, hold == Hold::Shared)).unzip();
        query!(
            "SELECT CASE WHEN shared THEN pg_advisory_xact_lock_shared(key)
                ELSE pg_advisory_xact_lock(key) END
             FROM (SELECT unnest($1::int8[]) AS key, unnest($2::bool[]) AS shared) AS wanted",
            keys,
            shared,
        )
    }

    /// Send this after a commit, never in it: a transaction that notifies holds a lock on the whole
    /// cluster while it syncs, and one that does nothing else has nothing to sync.
    pub(super) fn notify(&self, topic: Topic) -> Query<'_> {
        match topic {
            Topic::Leases => query!("SELECT pg_notify($1, $2)", &self.channel, topic.payload()),
            Topic::Records => query!(
                "SELECT pg_notify($1, $2) WHERE NOT pg_try_advisory_xact_lock($3)",
                &self.channel,
                topic.payload(),
                self.watchers,
            ),
        }
    }

    /// Starts or stops having commits of records notified. Once started, read again.
    pub(super) fn watch_records(&self, watch: bool) -> Query<'static> {
        if watch {
            query!("SELECT pg_advisory_lock_shared($1)", self.watchers)
        } else {
            query!("SELECT pg_advisory_unlock_shared($1)", self.watchers)
        }
    }
}

/// Neither a schema's name nor a kind can hold NUL, so different parts give different bytes.
fn key(schema: &str, kind: &str, name: &str) -> i64 {
    let hash = Sha256::digest(["leasehold", schema, kind, name].join("\0"));
    i64::from_be_bytes(std::array::from_fn(|byte| hash[byte]))
}
