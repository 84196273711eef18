//! The cache against a plain map, with eviction, expiry and parked loads.
//!
//! The model does not say which entry to evict. It says what may be there, what must be there, and
//! when an eviction is allowed at all.

use std::collections::BTreeMap;
use std::task::Poll;

use leasehold::{Cache, Cached, Clock};
use proptest::prelude::*;

use crate::support::{Task, parked, secs, seeded};

const TTL: u64 = 20;

#[derive(Clone, Debug)]
enum Op {
    Insert { key: u8, weight: usize, ttl: Option<u64> },
    Write { key: u8, weight: usize },
    StartLoad { key: u8, weight: usize },
    FinishLoad,
    Hold(u8),
    LetGo,
    Invalidate(u8),
    KeepEven,
    Clear,
    Advance(u64),
}

fn op() -> impl Strategy<Value = Op> {
    let (key, weight) = (0..12_u8, 1..12_usize);
    let sized = || (key.clone(), weight.clone());
    prop_oneof![
        12 => (sized(), prop::option::of(0..40_u64))
            .prop_map(|((key, weight), ttl)| Op::Insert { key, weight, ttl }),
        3 => sized().prop_map(|(key, weight)| Op::Write { key, weight }),
        6 => sized().prop_map(|(key, weight)| Op::StartLoad { key, weight }),
        5 => Just(Op::FinishLoad),
        5 => key.clone().prop_map(Op::Hold),
        3 => Just(Op::LetGo),
        3 => key.clone().prop_map(Op::Invalidate),
        1 => Just(Op::KeepEven),
        1 => Just(Op::Clear),
        4 => (0..10_u64).prop_map(Op::Advance),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Value {
    step: usize,
    weight: usize,
}

#[derive(Default)]
struct Model {
    now: u64,
    max: usize,
    /// Each value with its expiry.
    entries: BTreeMap<u8, (Value, u64)>,
    /// The load of each key that may still land.
    loading: BTreeMap<u8, Value>,
}

impl Model {
    fn remove(&mut self, key: u8) -> Option<Value> {
        self.loading.remove(&key);
        self.entries.remove(&key).map(|(value, _)| value)
    }

    fn store(&mut self, key: u8, value: Value, ttl: u64) {
        self.remove(key);
        if value.weight <= self.max {
            self.entries.insert(key, (value, self.now + ttl));
        }
    }

    fn weight(&self) -> usize {
        self.entries.values().map(|(value, _)| value.weight).sum()
    }

    /// Checks the cache, and learns what it has evicted.
    fn compare(&mut self, cache: &Cache<u8, Value>, held: &[Cached<Value>], was_full: bool) {
        let is_held = |value: &Value| held.iter().any(|held| **held == *value);
        let stats = cache.stats();
        self.entries.retain(|_, (_, expires)| *expires > self.now);
        for key in 0..12 {
            let expected = self.entries.get(&key).map(|&(value, _)| value);
            match (cache.get(&key), expected) {
                (None, Some(evicted)) => {
                    assert!(was_full && !is_held(&evicted), "{key} should have stayed");
                    self.entries.remove(&key);
                }
                (found, _) => assert_eq!(found.map(|value| *value), expected),
            }
        }
        assert_eq!(
            (stats.entries, stats.weight),
            (self.entries.len() as u64, self.weight() as u64)
        );
        assert!(self.weight() <= self.max || self.entries.values().all(|(v, _)| is_held(v)));
    }
}

/// A `scale` of 40 makes the bound large enough for several shards.
fn run(max: usize, scale: usize, ops: Vec<Op>) {
    let (clock, mut model) = (Clock::manual(), Model { max: max * scale, ..Model::default() });
    let cache = Cache::builder().max_weight(model.max as u64, |_, value: &Value| value.weight);
    let cache = cache.ttl(secs(TTL)).clock(clock.clone()).build();
    let keys: Vec<u8> = (0..12).collect();
    let (mut held, mut loads) = (Vec::new(), Vec::new());

    for (step, op) in ops.into_iter().enumerate() {
        let value = |weight| Value { step, weight: weight * scale };
        match op {
            Op::Insert { key, weight, ttl } => {
                cache.insert_with_ttl(key, value(weight), ttl.map(secs));
                model.store(key, value(weight), ttl.unwrap_or(TTL));
            }
            Op::Write { key, weight } => {
                cache.write(&key).timeout(secs(0)).wait().unwrap().set(value(weight));
                model.store(key, value(weight), TTL);
            }
            Op::StartLoad { key, weight } => {
                let (gate, load) = parked();
                let mut task =
                    Task::new(cache.get_or_load(&keys[key as usize], load).timeout(secs(0)));
                match task.poll() {
                    Poll::Ready(Ok(hit)) => assert_eq!(*hit, model.entries[&key].0),
                    Poll::Ready(Err(_)) => assert!(model.loading.contains_key(&key)),
                    Poll::Pending => {
                        assert!(!model.entries.contains_key(&key));
                        assert_eq!(model.loading.insert(key, value(weight)), None);
                        loads.push((key, value(weight), gate, task));
                    }
                }
            }
            Op::FinishLoad if loads.is_empty() => {}
            Op::FinishLoad => {
                let (key, value, gate, task) = loads.remove(step % loads.len());
                gate.open(Ok(value));
                assert_eq!(*task.finish().unwrap(), value);
                if model.loading.get(&key) == Some(&value) {
                    model.store(key, value, TTL);
                }
            }
            Op::Hold(key) => held.extend(cache.get(&key)),
            Op::LetGo => drop(held.pop()),
            Op::Invalidate(key) => {
                assert_eq!(cache.invalidate(&key).map(|value| *value), model.remove(key));
            }
            Op::KeepEven => {
                cache.retain(|key, _| key % 2 == 0);
                model.entries.retain(|key, _| key % 2 == 0);
                model.loading.clear();
            }
            Op::Clear => {
                cache.clear();
                model.entries.clear();
                model.loading.clear();
            }
            Op::Advance(by) => {
                clock.advance(secs(by));
                model.now += by;
            }
        }
        model.compare(&cache, &held, model.weight() > model.max);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_cache_agrees_with_a_map(
        max in 0..40_usize,
        scale in prop::sample::select(&[1, 40][..]),
        ops in prop::collection::vec(op(), 0..120),
    ) {
        run(max, scale, ops);
    }
}
