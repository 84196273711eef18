//! Random transactions, with random rivals and expiries between their steps, equal a serial model.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold::{Code, Collection, Database, Index, Record, Transaction};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde::{Deserialize, Serialize};

use crate::support::{Place, secs, seeded};

/// `group` has an index, and `name` a unique one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Item {
    group: u8,
    name: Option<u8>,
}

#[derive(Clone, Debug)]
enum Step {
    Get(String),
    /// Reads enough absent records that later reads are checked against the changes.
    GetMany,
    List {
        is_reversed: bool,
        limit: usize,
    },
    Find {
        from_group: u8,
        is_reversed: bool,
        limit: usize,
    },
    Regroup(String, u8),
    Put(String, Item),
    /// Reads the record, and deletes it if it is there.
    Remove(String),
    ExpireIn(String, u64),
}

/// What happens before one step of one of a transaction's first two attempts.
#[derive(Clone, Debug)]
enum Interference {
    Rival(Vec<Step>),
    Tick,
}

type Seen = Vec<(String, Item)>;

#[derive(Clone, Default)]
struct Model {
    now: u64,
    /// Each item, and when it expires.
    items: BTreeMap<String, (Item, Option<u64>)>,
}

impl Model {
    fn tick(&mut self) {
        self.now += 1;
        self.items.retain(|_, (_, expires_at)| expires_at.is_none_or(|at| at > self.now));
    }

    fn step(&mut self, step: &Step) -> Seen {
        let mut seen: Seen = self.items.iter().map(|(id, (item, _))| (id.clone(), *item)).collect();
        match step {
            Step::Get(id) | Step::Regroup(id, _) | Step::Remove(id) | Step::ExpireIn(id, _) => {
                seen.retain(|(other, _)| other == id);
            }
            Step::GetMany | Step::Put(..) => seen.clear(),
            Step::List { .. } => {}
            Step::Find { from_group, .. } => {
                seen.retain(|(_, item)| item.group >= *from_group);
                seen.sort_by_key(|(_, item)| item.group);
            }
        }
        match step {
            Step::List { is_reversed, limit } | Step::Find { is_reversed, limit, .. } => {
                if *is_reversed {
                    seen.reverse();
                }
                seen.truncate(*limit);
            }
            Step::Regroup(id, group) => {
                self.items.get_mut(id).into_iter().for_each(|it| it.0.group = *group)
            }
            Step::Put(id, item) => drop(self.items.insert(id.clone(), (*item, None))),
            Step::Remove(id) => drop(self.items.remove(id)),
            Step::ExpireIn(id, life) => {
                self.items.get_mut(id).into_iter().for_each(|it| it.1 = Some(self.now + life));
            }
            Step::Get(_) | Step::GetMany => {}
        }
        seen
    }

    /// What `steps` would see if they ran now and alone, and the model after them.
    fn run(&self, steps: &[Step]) -> (Vec<Seen>, Self) {
        let mut after = self.clone();
        (steps.iter().map(|step| after.step(step)).collect(), after)
    }

    fn has_duplicate(&self) -> bool {
        let mut names = std::collections::BTreeSet::new();
        !self.items.values().filter_map(|(item, _)| item.name).all(|name| names.insert(name))
    }
}

struct Handles {
    db: Database,
    items: Collection<Item>,
    by_group: Index<Item>,
}

impl Handles {
    fn open(place: &Place) -> Self {
        let db = place.open();
        let items = db.collection("items");
        items.index("by_name", ["/name"]).unique().wait().unwrap();
        Self { by_group: items.index("by_group", ["/group"]).wait().unwrap(), db, items }
    }

    fn step(&self, tx: &Transaction, step: &Step) -> leasehold::Result<Seen> {
        let Self { items, by_group, .. } = self;
        let seen: Vec<Record<Item>> = match *step {
            Step::Get(ref id)
            | Step::Regroup(ref id, _)
            | Step::Remove(ref id)
            | Step::ExpireIn(ref id, _) => tx.get(items, id).wait()?.into_iter().collect(),
            Step::GetMany => tx
                .get_many(items, (0..40).map(|n| n.to_string()))
                .wait()?
                .into_iter()
                .flatten()
                .collect(),
            Step::List { is_reversed: false, limit } => tx.list(items).limit(limit).wait()?,
            Step::List { limit, .. } => tx.list(items).reverse().limit(limit).wait()?,
            Step::Find { from_group, is_reversed, limit } => {
                let find = tx.all(by_group).range(from_group..).limit(limit);
                if is_reversed { find.reverse() } else { find }.wait()?
            }
            Step::Put(ref id, item) => return tx.put(items, id, &item).map(|()| Vec::new()),
        };
        match step {
            _ if seen.is_empty() => {}
            Step::Regroup(id, group) => {
                drop(tx.update(items, id, |item| item.group = *group).wait()?)
            }
            Step::Remove(id) => tx.delete(items, id)?,
            Step::ExpireIn(id, life) => tx.expire_in(items, id, secs(*life)).wait()?,
            _ => {}
        }
        Ok(seen.into_iter().map(|record| (record.id, record.value)).collect())
    }

    /// Runs a transaction, and has the model follow. `interfere` is called before each step and the
    /// commit.
    fn transact(
        &self,
        model: &mut Model,
        steps: &[Step],
        mut interfere: impl FnMut(&mut Model, (u32, usize)) + Send,
    ) {
        let (mut attempt, mut last_seen, mut states) = (0, Vec::new(), Vec::new());
        let request = self.db.transact_blocking(|tx| {
            (attempt, last_seen, states) = (attempt + 1, Vec::new(), vec![model.clone()]);
            for place in 0..=steps.len() {
                interfere(model, (attempt, place));
                states.push(model.clone());
                let Some(step) = steps.get(place) else { break };
                last_seen.push(self.step(tx, step)?);
                let explains = |state: &Model| state.run(&steps[..=place]).0 == last_seen;
                assert!(
                    states.iter().any(explains),
                    "it saw a state that did not exist: {last_seen:?}"
                );
            }
            Ok(())
        });
        // With a retry key, even one that only reads takes place at its commit.
        let result = request.retry_key(fastrand::u64(..).to_string()).timeout(Duration::MAX).wait();
        let (seen, after) = model.run(steps);
        match result {
            Ok(()) => {
                assert_eq!(seen, last_seen);
                assert!(!after.has_duplicate());
                *model = after;
            }
            Err(error) => {
                assert_eq!(error.code(), Code::AlreadyExists, "{error}");
                assert!(states.iter().any(|state| state.run(steps).1.has_duplicate()));
            }
        }
        let stored =
            self.items.list().wait().unwrap().records.into_iter().map(|it| (it.id, it.value));
        assert!(stored.eq(model.items.iter().map(|(id, (item, _))| (id.clone(), *item))));
        assert_eq!(self.items.len().wait().unwrap(), model.items.len() as u64);
        assert_eq!(self.by_group.all().count().wait().unwrap(), model.items.len() as u64);
    }
}

fn step() -> impl Strategy<Value = Step> {
    let id = || prop::sample::select(&["a", "b", "c", "d", "e"][..]).prop_map(String::from);
    let item = (0..4u8, prop::option::of(0..6u8)).prop_map(|(group, name)| Item { group, name });
    prop_oneof![
        2 => id().prop_map(Step::Get),
        1 => Just(Step::GetMany),
        1 => (any::<bool>(), 1..6usize).prop_map(|(is_reversed, limit)| Step::List { is_reversed, limit }),
        3 => (0..4u8, any::<bool>(), 1..4usize)
            .prop_map(|(from_group, is_reversed, limit)| Step::Find { from_group, is_reversed, limit }),
        2 => (id(), 0..4u8).prop_map(|(id, group)| Step::Regroup(id, group)),
        4 => (id(), item).prop_map(|(id, item)| Step::Put(id, item)),
        1 => id().prop_map(Step::Remove),
        1 => (id(), 1..3u64).prop_map(|(id, life)| Step::ExpireIn(id, life)),
    ]
}

fn check(cases: u32, new_place: fn() -> Place) {
    let steps = |most| prop::collection::vec(step(), 1..most);
    let interference =
        prop_oneof![3 => steps(3).prop_map(Interference::Rival), 1 => Just(Interference::Tick)];
    let transaction =
        (steps(7), prop::collection::btree_map((1..3u32, 0..7usize), interference, 0..6));
    let result = TestRunner::new(seeded(cases)).run(
        &prop::collection::vec(transaction, 1..10),
        |transactions| {
            let place = new_place();
            let (own, rival, mut model) =
                (Handles::open(&place), Handles::open(&place), Model::default());
            for (steps, interferences) in transactions {
                own.transact(&mut model, &steps, |model, when| match interferences.get(&when) {
                    Some(Interference::Rival(steps)) => rival.transact(model, steps, |_, _| {}),
                    Some(Interference::Tick) => {
                        place.clock.advance(secs(1));
                        model.tick();
                    }
                    None => {}
                });
            }
            Ok(())
        },
    );
    result.unwrap();
}

#[test]
fn transactions_in_memory_equal_a_serial_model() {
    check(600, Place::memory);
}

#[test]
#[cfg(feature = "sqlite")]
fn transactions_on_sqlite_equal_a_serial_model() {
    check(30, Place::sqlite);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn transactions_on_postgres_equal_a_serial_model() {
    check(20, Place::postgres);
}
