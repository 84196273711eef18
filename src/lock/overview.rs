//! Works out who waits for whom, from the listings of the holders and the waiters.
//!
//! The waits make a graph. An owner leads to each of its waiters, and a waiter leads to the owners of
//! the holders in its way and to the waiters that go before it. The owners in a cycle wait for each
//! other. A waiter does not lead to the *owner* of one before it, since that request can be granted
//! and finish whatever else its owner waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use serde::{Deserialize, Serialize};

use super::claim::Mode;
use super::manager::LockManager;
use crate::report::{Fence, Holder, Waiter};
use crate::request::{Request, Step};

/// Who holds, who waits, and for whom.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let _a = locks.exclusive("a").owner("ada").wait()?;
/// let _b = locks.exclusive("b").owner("bob").wait()?;
/// let _ada_waits = locks.exclusive("b").owner("ada").into_future();
/// let _bob_waits = locks.exclusive("a").owner("bob").into_future();
///
/// assert_eq!(locks.overview().wait()?.cycles[0].owners, ["ada", "bob"]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Who holds, who waits, and for whom."))]
#[non_exhaustive]
pub struct Overview {
    /// What is held, by fence.
    pub holders: Vec<Holder>,
    /// Who is queued, earliest first.
    pub waiters: Vec<Wait>,
    /// Each group of owners that wait for each other, in the order of their names.
    pub cycles: Vec<Cycle>,
}

/// Owners that wait for each other, or one that waits for its own claim.
///
/// An owner is only a label. Unless its holder goes on without what its waiter has asked for, such
/// a wait lasts until a timeout or a TTL ends it.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let lease = locks.exclusive("src").owner("ada").wait()?;
/// let _again = locks.exclusive("src").owner("ada").into_future();
/// assert_eq!(locks.overview().wait()?.cycles[0].fences, [lease.fence()]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Owners that wait for each other."))]
#[non_exhaustive]
pub struct Cycle {
    /// Their names, in order.
    pub owners: Vec<String>,
    /// The fences of what they hold and one of them waits for, in order.
    pub fences: Vec<Fence>,
}

/// A waiter, and what is in its way.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let lease = locks.exclusive("src").wait()?;
/// let _queued = locks.shared("src/lib.rs").into_future();
/// assert_eq!(locks.overview().wait()?.waiters[0].waits_for, [lease.fence()]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A waiter, and what is in its way."))]
#[non_exhaustive]
pub struct Wait {
    /// The request.
    #[serde(flatten)]
    pub waiter: Waiter,
    /// The fences of the holders that it conflicts with.
    pub waits_for: Vec<Fence>,
    /// The waiters that are next before it in the queues for its keys, by their places in the listing.
    pub behind: Vec<usize>,
}

impl LockManager {
    /// Lists the holders and the waiters, with whom each waits for.
    ///
    /// The two are read one after the other, so a request that is granted meanwhile may be missing.
    pub fn overview(&self) -> Request<Overview> {
        let locks = self.clone();
        Request::with_steps(self.clock(), async move |parent| {
            let holders = locks.holders().within(&parent).await?;
            Ok(Overview::of(holders, locks.waiters().within(&parent).await?))
        })
    }
}

impl Overview {
    fn of(holders: Vec<Holder>, waiters: Vec<Waiter>) -> Self {
        let (mut held, mut queued) = (ClaimIndex::default(), ClaimIndex::default());
        for (place, holder) in holders.iter().enumerate() {
            held.add(claims(&holder.keys, &holder.shared_keys), place);
        }
        let mut obstacles = Vec::new();
        for (place, waiter) in waiters.iter().enumerate() {
            let wanted = claims(&waiter.keys, &waiter.shared_keys);
            let in_the_way = held.conflicts(wanted.clone());
            let behind = queued.conflicts(wanted.clone());
            // One that is blocked by a reservation holds nobody back.
            if !in_the_way.iter().any(|&holder| holders[holder].reserved) {
                queued.add(wanted, place);
            }
            obstacles.push((in_the_way, behind));
        }

        let cycles = cycles(&holders, &waiters, &obstacles);
        let wait = |(waiter, (in_the_way, behind)): (_, Obstacles)| {
            let waits_for = in_the_way.into_iter().map(|holder| holders[holder].fence).collect();
            Wait { waiter, waits_for, behind }
        };
        Self { waiters: waiters.into_iter().zip(obstacles).map(wait).collect(), holders, cycles }
    }
}

/// The places of the holders and of the waiters that are in a waiter's way.
type Obstacles = (Vec<usize>, Vec<usize>);

/// Both lists are in order.
fn claims<'a>(
    keys: &'a [String],
    shared: &'a [String],
) -> impl Iterator<Item = (&'a str, Mode)> + Clone {
    let mode = |key| if shared.binary_search(key).is_ok() { Mode::Shared } else { Mode::Exclusive };
    keys.iter().map(move |key| (key.as_str(), mode(key)))
}

/// For each key, its last exclusive claim and the shared ones since. An earlier claim is in the way of
/// that exclusive one, so leaving it out loses no cycle, and a long queue takes linear space.
#[derive(Default)]
struct ClaimIndex<'a>(BTreeMap<&'a str, Claimants>);

#[derive(Default)]
struct Claimants {
    exclusive: Option<usize>,
    shared: Vec<usize>,
}

impl<'a> ClaimIndex<'a> {
    fn add(&mut self, claims: impl Iterator<Item = (&'a str, Mode)>, place: usize) {
        for (key, mode) in claims {
            let claimants = self.0.entry(key).or_default();
            match mode {
                Mode::Shared => claimants.shared.push(place),
                Mode::Exclusive => {
                    *claimants = Claimants { exclusive: Some(place), shared: vec![] }
                }
            }
        }
    }

    fn conflicts(&self, claims: impl Iterator<Item = (&'a str, Mode)>) -> Vec<usize> {
        let mut found = BTreeSet::new();
        for (key, mode) in claims {
            let folders = key.match_indices('/').map(|(end, _)| &key[..end]);
            let covering = folders.chain([key]).filter_map(|key| self.0.get(key));
            // `0` is the character after `/`.
            let (first, past) = (format!("{key}/"), format!("{key}0"));
            let below = self.0.range::<str, _>((Included(&*first), Excluded(&*past)));
            for claimants in covering.chain(below.map(|(_, claimants)| claimants)) {
                found.extend(claimants.exclusive);
                if mode.excludes().contains(&Mode::Shared) {
                    found.extend(&claimants.shared);
                }
            }
        }
        found.into_iter().collect()
    }
}

fn cycles(holders: &[Holder], waiters: &[Waiter], obstacles: &[Obstacles]) -> Vec<Cycle> {
    // The waiters are the first nodes, and their owners follow. No other owner can be in a cycle.
    let owners: BTreeSet<_> = waiters.iter().filter_map(|waiter| waiter.owner.as_ref()).collect();
    let owners = Vec::from_iter(owners);
    let node_of =
        |owner: &Option<String>| Some(waiters.len() + owners.binary_search(&owner.as_ref()?).ok()?);
    let mut edges = vec![Vec::new(); waiters.len() + owners.len()];
    for (place, (waiter, (in_the_way, behind))) in waiters.iter().zip(obstacles).enumerate() {
        edges[place]
            .extend(in_the_way.iter().filter_map(|&holder| node_of(&holders[holder].owner)));
        edges[place].extend(behind);
        node_of(&waiter.owner).into_iter().for_each(|owner| edges[owner].push(place));
    }

    let owner_of = |node: usize| match node.checked_sub(waiters.len()) {
        Some(owner) => Some(owners[owner].clone()),
        None => waiters[node].owner.clone(),
    };
    let cycle = |nodes: Vec<usize>| {
        let owners: BTreeSet<_> = nodes.iter().copied().filter_map(owner_of).collect();
        let waits = nodes.iter().filter_map(|&node| obstacles.get(node));
        let fences: BTreeSet<_> = (waits.flat_map(|(in_the_way, _)| in_the_way))
            .map(|&holder| &holders[holder])
            .filter(|holder| holder.owner.as_ref().is_some_and(|owner| owners.contains(owner)))
            .map(|holder| holder.fence)
            .collect();
        Cycle { owners: Vec::from_iter(owners), fences: Vec::from_iter(fences) }
    };
    let cyclic = strong_components(&edges).into_iter().filter(|nodes| nodes.len() > 1);
    let mut cycles = Vec::from_iter(cyclic.map(cycle));
    cycles.sort_by(|a, b| a.owners.cmp(&b.owners));
    cycles
}

/// Kosaraju's algorithm. It does not recurse, since a queue can be 100,000 long.
fn strong_components(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        targets.iter().for_each(|&to| reversed[to].push(from));
    }
    let mut seen = vec![false; edges.len()];
    let finished: Vec<_> =
        (0..edges.len()).flat_map(|root| post_order(edges, root, &mut seen)).collect();
    seen.fill(false);
    finished.into_iter().rev().map(|root| post_order(&reversed, root, &mut seen)).collect()
}

/// The nodes that `root` reaches and that have not been `seen`, each after those that it leads to.
fn post_order(edges: &[Vec<usize>], root: usize, seen: &mut [bool]) -> Vec<usize> {
    let mut visit = |node: usize| {
        (!std::mem::replace(&mut seen[node], true)).then(|| (node, edges[node].iter()))
    };
    let (mut path, mut finished) = (Vec::from_iter(visit(root)), Vec::new());
    while let Some((_, targets)) = path.last_mut() {
        match targets.next() {
            Some(&next) => path.extend(visit(next)),
            None => finished.extend(path.pop().map(|(node, _)| node)),
        }
    }
    finished
}
