//! The store against a model: a map of records whose values have two fields.

use std::collections::BTreeMap;

use leasehold::store::Change;
use leasehold::{Code, Collection, Database, Record, Version};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use serde::{Deserialize, Serialize};

use crate::support::{Place, seeded};

type Id = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pair {
    a: u8,
    b: u8,
}

#[derive(Clone, Debug)]
enum Blind {
    Insert(Id, Pair),
    Put(Id, Pair),
    Delete(Id),
}

#[derive(Clone, Debug)]
enum Op {
    One(Blind, Option<u64>),
    Batch(Vec<Blind>),
    Increment(Id, Option<u8>),
    /// Saves an edit of a record as it was at some earlier time.
    Merge(Index, Pair),
    Follow,
}

fn op() -> impl Strategy<Value = Op> {
    let id = || select(&["x", "y", "z"][..]);
    let pair = || (0..3u8, 0..3u8).prop_map(|(a, b)| Pair { a, b });
    let blind = || {
        prop_oneof![
            (id(), pair()).prop_map(|(id, pair)| Blind::Insert(id, pair)),
            (id(), pair()).prop_map(|(id, pair)| Blind::Put(id, pair)),
            id().prop_map(Blind::Delete),
        ]
    };
    prop_oneof![
        3 => (blind(), prop::option::weighted(0.2, 0..6u64)).prop_map(|(blind, version)| Op::One(blind, version)),
        1 => prop::collection::vec(blind(), 0..4).prop_map(Op::Batch),
        2 => (id(), prop::option::of(0..2u8)).prop_map(|(id, key)| Op::Increment(id, key)),
        4 => (any::<Index>(), pair()).prop_map(|(base, pair)| Op::Merge(base, pair)),
        1 => Just(Op::Follow),
    ]
}

#[derive(Clone, Default)]
struct Model {
    /// Each record, and the version at which it was created.
    records: BTreeMap<String, (Record<Pair>, u64)>,
    version: u64,
    retried: BTreeMap<(Id, u8), Record<Pair>>,
    /// Every state that a record has had.
    history: Vec<Record<Pair>>,
}

impl Model {
    fn save(&mut self, id: &str, value: Pair) -> Record<Pair> {
        self.version += 1;
        let record = Record::new(id, Version::new(self.version), value);
        let created = self.records.get(id).map_or(self.version, |(_, created)| *created);
        self.records.insert(id.to_owned(), (record.clone(), created));
        self.history.push(record.clone());
        record
    }

    fn blind(&mut self, blind: &Blind, if_version: Option<u64>) -> Result<(), Code> {
        let (Blind::Insert(id, _) | Blind::Put(id, _) | Blind::Delete(id)) = *blind;
        let found = self.records.get(id).map(|(record, _)| record.version.get());
        match *blind {
            _ if if_version.is_some_and(|expected| expected != found.unwrap_or(0)) => {
                return Err(Code::Conflict);
            }
            Blind::Insert(..) if found.is_some() => return Err(Code::AlreadyExists),
            Blind::Insert(_, value) | Blind::Put(_, value) => drop(self.save(id, value)),
            Blind::Delete(_) => {
                self.records.remove(id).ok_or(Code::NotFound)?;
                self.version += 1;
            }
        }
        Ok(())
    }

    fn increment(&mut self, id: Id, key: Option<u8>) -> Result<Record<Pair>, Code> {
        if let Some(first) = key.and_then(|key| self.retried.get(&(id, key))) {
            return Ok(first.clone());
        }
        let old = self.records.get(id).ok_or(Code::NotFound)?.0.value;
        let record = self.save(id, Pair { a: old.a + 1, ..old });
        self.retried.extend(key.map(|key| ((id, key), record.clone())));
        Ok(record)
    }

    fn merge(&mut self, base: &Record<Pair>, mine: Pair) -> Result<Record<Pair>, Code> {
        let current = match self.records.get(&base.id) {
            None if mine == base.value => return Err(Code::NotFound),
            Some((current, created)) if *created <= base.version.get() => current.clone(),
            _ => return Err(Code::Conflict),
        };
        let field = |of: fn(Pair) -> u8| match [base.value, mine, current.value].map(of) {
            [base, mine, current] if mine == base || mine == current => Ok(current),
            [base, mine, current] if current == base => Ok(mine),
            _ => Err(Code::Conflict),
        };
        let merged = Pair { a: field(|pair| pair.a)?, b: field(|pair| pair.b)? };
        Ok(if merged == current.value { current } else { self.save(&base.id, merged) })
    }
}

/// A copy of the collection that is kept up to date from the change feed alone.
struct Follower {
    records: BTreeMap<String, Record<Pair>>,
    cursor: Version,
}

impl Follower {
    fn catch_up(&mut self, pairs: &Collection<Pair>) {
        let feed = pairs.changes(self.cursor).wait().unwrap();
        self.cursor = feed.cursor;
        for change in feed.changes {
            match change {
                Change::Saved(record) => self.records.insert(record.id.clone(), record),
                Change::Deleted { id, .. } => self.records.remove(&id),
                other => panic!("{other:?}"),
            };
        }
    }
}

fn apply(db: &Database, model: &mut Model, follower: &mut Follower, op: Op) {
    fn coded<T>(result: leasehold::Result<T>) -> Result<T, Code> {
        result.map_err(|error| error.code())
    }

    let pairs = db.collection::<Pair>("pairs");
    match op {
        Op::One(blind, if_version) => {
            let version = if_version.map(Version::new);
            let written = match blind {
                Blind::Insert(id, value) => {
                    pairs.insert(id, &value).if_version(version).wait().map(drop)
                }
                Blind::Put(id, value) => pairs.put(id, &value).if_version(version).wait().map(drop),
                Blind::Delete(id) => pairs.delete(id).if_version(version).wait(),
            };
            assert_eq!(coded(written), model.blind(&blind, if_version));
        }
        Op::Batch(blinds) => {
            let batch = blinds.iter().fold(db.batch(), |batch, blind| match blind {
                Blind::Insert(id, value) => batch.insert(&pairs, id, value),
                Blind::Put(id, value) => batch.put(&pairs, id, value),
                Blind::Delete(id) => batch.delete(&pairs, id),
            });
            let mut after = model.clone();
            let expected = blinds.iter().try_for_each(|blind| after.blind(blind, None));
            assert_eq!(coded(batch.wait()).map(drop), expected.map(|()| *model = after));
        }
        Op::Increment(id, key) => {
            let update =
                pairs.update(id, |pair| pair.a += 1).retry_key(key.map(|key| key.to_string()));
            assert_eq!(coded(update.wait()), model.increment(id, key));
        }
        Op::Merge(base, mine) if !model.history.is_empty() => {
            let base = base.get(&model.history).clone();
            let merged = pairs.merge(&base, &mine).wait().map(|merged| merged.record);
            assert_eq!(coded(merged), model.merge(&base, mine));
        }
        Op::Merge(..) => {}
        Op::Follow => {
            follower.catch_up(&pairs);
            assert!(follower.records.values().eq(model.records.values().map(|(record, _)| record)));
        }
    }
    let page = pairs.list().wait().unwrap();
    assert!(page.records.iter().eq(model.records.values().map(|(record, _)| record)));
    assert_eq!(
        (page.version.get(), pairs.len().wait().unwrap()),
        (model.version, model.records.len() as u64)
    );
}

fn check(cases: u32, new_place: fn() -> Place) {
    let result = TestRunner::new(seeded(cases)).run(
        &prop::collection::vec((op(), 0..2usize), 1..40),
        |ops| {
            let place = new_place();
            let dbs = [place.open(), place.open()];
            let (mut model, mut follower) =
                (Model::default(), Follower { records: BTreeMap::new(), cursor: Version::ZERO });
            ops.into_iter().for_each(|(op, db)| apply(&dbs[db], &mut model, &mut follower, op));
            Ok(())
        },
    );
    result.unwrap();
}

#[test]
fn the_store_in_memory_follows_the_model() {
    check(500, Place::memory);
}

#[test]
#[cfg(feature = "sqlite")]
fn the_store_on_sqlite_follows_the_model() {
    check(40, Place::sqlite);
}
