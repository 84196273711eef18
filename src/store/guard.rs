//! Ties the records of a guarded collection to lock keys.
//!
//! A write to such a record is always made under an exclusive claim that covers its key. If none of the
//! caller's grants has one, the write takes a lease until it has finished, and so waits in the
//! key's queue like anybody else. A grant's claims never change, so they can be looked at beforehand.
//! That the grants are still live is checked with the commit.

use std::time::Duration;

use super::rules::Grants;
use crate::bounds::CLAIMS;
use crate::error::{Code, Error, Result};
use crate::key::Key;
use crate::lock::{Claims, Lease, LockManager};
use crate::report::Holder;
use crate::rt::Deadline;

/// A write's own lease outlasts its deadline by this much, for a commit that is under way by then.
const GRACE: Duration = Duration::from_secs(1);
/// The longest that a stopped writer keeps others from its records.
const LONGEST_LEASE: Duration = Duration::from_secs(60);

/// The key that a claim on `"{guard}/{id}"` has. An id that would lead out of `guard` is one segment.
pub(super) fn key_of(guard: &Key, id: &str) -> Result<Key> {
    match Key::new(format!("{guard}/{id}")) {
        Ok(key) if guard.covers(&key) && key != *guard => Ok(key),
        _ => Key::new(format!("{guard}/{}", Key::name(id))),
    }
}

/// Takes leases on those of `keys` that no grant in `under` covers.
pub(super) async fn claim(
    locks: &LockManager,
    mut keys: Vec<Key>,
    under: &Grants,
    may_wait: bool,
    deadline: &mut Deadline,
) -> Result<Vec<Lease>> {
    // A key covers those below it, and a second lease on one of them would wait for the first.
    keys.sort_unstable_by(|a, b| a.as_str().split('/').cmp(b.as_str().split('/')));
    keys.dedup_by(|later, earlier| earlier.covers(later));
    let mut fences = Vec::new();
    for &grant in under {
        fences.push(locks.writer_fence(grant, Vec::new(), deadline).await?);
    }

    let mut leases = Vec::new();
    for keys in keys.chunks(CLAIMS.max) {
        let mut own = Vec::new();
        if !fences.is_empty() {
            own = locks.holders_of(Claims::exclusive(keys.iter().cloned()), deadline).await?;
            own.retain(|holder| fences.contains(&holder.fence));
        }
        let own: Vec<_> = own.iter().flat_map(exclusive_keys).collect();
        let wanted: Vec<_> =
            keys.iter().filter(|key| !own.iter().any(|it| it.covers(key))).collect();
        if wanted.is_empty() {
            continue;
        }
        let ttl = deadline.remaining_for_io().saturating_add(GRACE).min(LONGEST_LEASE);
        let labels = [None, Some("a write to a guarded record".into())];
        let mut at_once = deadline.without_queueing();
        let deadline = if may_wait { &mut *deadline } else { &mut at_once };
        let claims = Claims::exclusive(wanted.into_iter().cloned());
        leases.push(locks.lease(claims, ttl, labels, deadline).await.map_err(|error| {
            match error.code() {
                // It is the lease whose outcome is unknown, and the write has not been made.
                Code::OutcomeUnknown => {
                    Error::caused(Code::TimedOut, "could not claim the record", error)
                }
                _ => error,
            }
        })?);
    }
    Ok(leases)
}

fn exclusive_keys(holder: &Holder) -> impl Iterator<Item = Key> {
    let keys = holder.keys.iter().filter(|key| !holder.shared_keys.contains(key));
    keys.map(|key| Key::verbatim(key))
}
