//! Finds the rows whose claims conflict with a given one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use super::row::RowId;
use crate::key::Key;
use crate::lock::claim::{Mode, Target};

/// The rows that claim one key in one mode, earliest first.
#[derive(Clone, Copy)]
pub(super) struct Claimants<'a> {
    pub(super) key: &'a Key,
    pub(super) mode: Mode,
    pub(super) ids: &'a BTreeSet<RowId>,
}

/// A key is present only while some row claims it. The modes are kept apart, so that a search
/// meets nothing but conflicts and can stop at the first.
#[derive(Debug, Default)]
pub(super) struct Index([BTreeMap<Key, BTreeSet<RowId>>; 2]);

impl Index {
    pub(super) fn insert(&mut self, target: &Target, id: RowId) {
        self.0[target.mode as usize].entry(target.key.clone()).or_default().insert(id);
    }

    /// Returns whether that was the key's last claimant in its mode.
    pub(super) fn remove(&mut self, target: &Target, id: RowId) -> bool {
        let keys = &mut self.0[target.mode as usize];
        let emptied =
            keys.get_mut(&target.key).is_some_and(|ids| ids.remove(&id) && ids.is_empty());
        emptied && keys.remove(&target.key).is_some()
    }

    #[cfg(feature = "postgres")]
    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeMap::is_empty)
    }

    pub(super) fn conflicts(&self, key: &Key, mode: Mode) -> bool {
        self.any(key, mode, |_| true)
    }

    /// Shows `found` everyone who conflicts with a claim, until it returns true.
    pub(super) fn any<'a>(
        &'a self,
        key: &Key,
        mode: Mode,
        mut found: impl FnMut(Claimants<'a>) -> bool,
    ) -> bool {
        mode.excludes().iter().any(|&mode| {
            let keys = &self.0[mode as usize];
            let mut found = |(key, ids)| found(Claimants { key, mode, ids });
            !keys.is_empty()
                && (key.ancestors().filter_map(|above| keys.get_key_value(above)).any(&mut found)
                    || keys.get_key_value(key).is_some_and(&mut found)
                    || below(keys, key).any(found))
        })
    }
}

/// The entries strictly below `key`. They are adjacent, though siblings such as `a.b` sort between
/// `a` and `a/b`.
fn below<'a, V>(keys: &'a BTreeMap<Key, V>, key: &Key) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let any_later = keys.last_key_value().is_some_and(|(last, _)| last > key);
    any_later
        .then(|| keys.range::<str, _>((Excluded(format!("{key}/").as_str()), Unbounded)))
        .into_iter()
        .flatten()
        .take_while(|(other, _)| key.covers(other))
}
