//! Finds, by halving, which members of a set are really needed.

use std::collections::BTreeSet;

use crate::error::Result;

/// Each try reads the whole value, so the search must end somewhere.
const MAX_TRIES: usize = 200;

/// Takes out of `set`, lowest first, every member without which it still `works`.
///
/// Tells whether it got to the end. If not, the highest members are left untried.
pub(super) fn thin<K: Ord + Copy>(
    set: &mut BTreeSet<K>,
    mut works: impl FnMut(&BTreeSet<K>) -> Result<bool>,
) -> Result<bool> {
    let members: Vec<_> = set.iter().copied().collect();
    let mut untried = vec![&members[..]];
    for _ in 0..MAX_TRIES {
        let Some(some) = untried.pop() else { break };
        some.iter().for_each(|member| _ = set.remove(member));
        if !works(set)? {
            set.extend(some);
            if some.len() > 1 {
                let (lower, higher) = some.split_at(some.len() / 2);
                untried.extend([higher, lower]);
            }
        }
    }
    Ok(untried.is_empty())
}
