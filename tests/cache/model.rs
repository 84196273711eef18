//! The cache against a plain map, with eviction, expiry and parked loads.
//!
//! The model does not say which entry to evict. It says what may be there, what must be there, and
//! when an eviction is allowed at all. It also says what the listener has to have heard.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, channel};
use std::task::Poll;

use leasehold::cache::RemovalReason::{self, Evicted, Expired, Invalidated, Replaced};
use leasehold::{Cache, Cached, Clock};
use proptest::prelude::*;

use crate::support::{PATIENCE, Task, parked, secs, seeded};

const TTL: u64 = 20;

#[derive(Clone, Debug)]
enum Op {
    Insert { key: u8, weight: usize, ttl: Option<u64> },
    Write { key: u8, weight: usize },
    StartLoad { key: u8, weight: usize },
    FinishLoad,
    Get(u8),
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
        5 => key.clone().prop_map(Op::Get),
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

type Removal = (u8, Value, RemovalReason);

struct Entry {
    value: Value,
    expires: u64,
    last_used: u64,
}

#[derive(Default)]
struct Model {
    now: u64,
    max: usize,
    idle: Option<u64>,
    entries: BTreeMap<u8, Entry>,
    /// The load of each key that may still land.
    loading: BTreeMap<u8, Value>,
    /// What has left since the last comparison.
    removed: Vec<Removal>,
}

impl Model {
    fn get(&mut self, key: u8) -> Option<Value> {
        let entry = self.entries.get_mut(&key)?;
        entry.last_used = self.now;
        Some(entry.value)
    }

    fn remove(&mut self, key: u8, reason: RemovalReason) -> Option<Value> {
        let value = self.entries.remove(&key)?.value;
        self.removed.push((key, value, reason));
        Some(value)
    }

    fn remove_if(&mut self, reason: RemovalReason, goes: impl Fn(u8, &Entry) -> bool) {
        let going = self.entries.iter().filter(|&(&key, entry)| goes(key, entry));
        for key in Vec::from_iter(going.map(|(&key, _)| key)) {
            self.remove(key, reason);
        }
    }

    fn store(&mut self, key: u8, value: Value, ttl: u64) {
        self.loading.remove(&key);
        self.remove(key, Replaced);
        self.entries.insert(key, Entry { value, expires: self.now + ttl, last_used: self.now });
        if value.weight > self.max && ttl > 0 {
            self.remove(key, Evicted);
        }
    }

    fn weight(&self) -> usize {
        self.entries.values().map(|entry| entry.value.weight).sum()
    }

    /// Checks the cache without using an entry, and learns what it has evicted.
    fn compare(&mut self, cache: &Cache<u8, Value>, held: &[Cached<Value>]) {
        let is_held = |value: &Value| held.iter().any(|held| **held == *value);
        let (was_full, now, idle) = (self.weight() > self.max, self.now, self.idle);
        self.remove_if(Expired, |_, entry| {
            entry.expires <= now || idle.is_some_and(|idle| entry.last_used + idle <= now)
        });
        let stats = cache.stats();
        let mut found = Vec::from_iter(cache.iter().map(|(key, value)| (key, *value)));
        found.sort_by_key(|&(key, _)| key);
        self.remove_if(Evicted, |key, entry| {
            let is_gone = !found.contains(&(key, entry.value));
            assert!(!is_gone || was_full && !is_held(&entry.value), "{key} should have stayed");
            is_gone
        });
        assert_eq!(found, Vec::from_iter(self.entries.iter().map(|(&key, it)| (key, it.value))));
        assert_eq!(
            (stats.entries, stats.weight),
            (self.entries.len() as u64, self.weight() as u64)
        );
        assert!(self.weight() <= self.max || self.entries.values().all(|it| is_held(&it.value)));
    }

    /// Checks the listener, which a sweep may still be calling.
    fn hear(&mut self, listener: &Receiver<Removal>) {
        while !self.removed.is_empty() {
            let heard = listener.recv_timeout(PATIENCE).expect("a removal was not reported");
            let expected = self.removed.iter().position(|removal| *removal == heard);
            self.removed.remove(expected.unwrap_or_else(|| panic!("{heard:?} did not happen")));
        }
        assert_eq!(listener.try_recv().ok(), None);
    }
}

/// A `scale` of 40 makes the bound large enough for several shards.
fn run(max: usize, scale: usize, idle: Option<u64>, ops: Vec<Op>) {
    let (clock, (tell, listener)) = (Clock::manual(), channel());
    let mut model = Model { max: max * scale, idle, ..Model::default() };
    let cache = Cache::builder()
        .max_weight(model.max as u64, |_, value: &Value| value.weight)
        .ttl(secs(TTL))
        .idle(idle.map(secs))
        .on_remove(move |key, value, reason| _ = tell.send((key, *value, reason)))
        .clock(clock.clone())
        .build();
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
                    Poll::Ready(Ok(hit)) => assert_eq!(Some(*hit), model.get(key)),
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
            Op::Get(key) => assert_eq!(cache.get(&key).map(|value| *value), model.get(key)),
            Op::Hold(key) => {
                held.extend(cache.get(&key));
                model.get(key);
            }
            Op::LetGo => drop(held.pop()),
            Op::Invalidate(key) => {
                model.loading.remove(&key);
                let removed = cache.invalidate(&key).map(|value| *value);
                assert_eq!(removed, model.remove(key, Invalidated));
            }
            Op::KeepEven => {
                cache.retain(|key, _| key % 2 == 0);
                model.remove_if(Invalidated, |key, _| key % 2 == 1);
                model.loading.clear();
            }
            Op::Clear => {
                cache.clear();
                model.remove_if(Invalidated, |_, _| true);
                model.loading.clear();
            }
            Op::Advance(by) => {
                clock.advance(secs(by));
                model.now += by;
            }
        }
        model.compare(&cache, &held);
        model.hear(&listener);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_cache_agrees_with_a_map(
        max in 0..40_usize,
        scale in prop::sample::select(&[1, 40][..]),
        idle in prop::option::of(1..25_u64),
        ops in prop::collection::vec(op(), 0..120),
    ) {
        run(max, scale, idle, ops);
    }
}
