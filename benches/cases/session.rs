//! Finding a live session, using it and letting it go.

use std::sync::Arc;
use std::time::Duration;

use criterion::Criterion;
use dashmap::DashMap;
use foldhash::fast::RandomState;
use leasehold::SessionRegistry;

use super::{cycling, keys};

const IDLE: Duration = Duration::from_secs(3600);

pub fn run(criterion: &mut Criterion) {
    let names = keys(10_000);
    let ours = SessionRegistry::builder().idle(IDLE).build();
    let moka =
        moka::sync::Cache::builder().time_to_idle(IDLE).build_with_hasher(RandomState::default());
    // A bare map: it keeps no idle time, so it reads no clock.
    let map = DashMap::with_hasher(RandomState::default());
    names.iter().for_each(|name| drop(ours.get_or_init_blocking(name, || Ok(7_u64)).wait()));
    names.iter().for_each(|name| moka.insert(name.clone(), Arc::new(7_u64)));
    names.iter().for_each(|name| drop(map.insert(name.clone(), Arc::new(7_u64))));

    cycling(criterion, "session_hit/leasehold", &names, |name| {
        ours.get_or_init_blocking(name, || unreachable!()).wait().unwrap()
    });
    cycling(criterion, "session_hit/moka", &names, |name| {
        moka.get_with_by_ref(name, || unreachable!())
    });
    cycling(criterion, "session_hit/dashmap", &names, |name| Arc::clone(&map.get(name).unwrap()));
}
