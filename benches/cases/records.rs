//! Indexes, streams and transactions on SQLite, beside hand-written rusqlite.

use std::cell::LazyCell;
use std::hint::black_box;
use std::path::Path;
use std::sync::{Arc, Mutex};

use criterion::Criterion;
use leasehold::{Collection, Database, Index};
use rusqlite::{Row, TransactionBehavior};

use super::concurrent;
use crate::common::{Plain, Task, folder, keys, sized, task};

/// How many records share a value of the indexed field.
const GROUP: usize = 20;
const VOTES: &str = "value ->> '$.votes'";

/// The same records on both sides, with an index on their votes.
struct Sides {
    ids: Arc<[String]>,
    db: Database,
    tasks: Collection<Task>,
    by_votes: Index<Task>,
    plain: Arc<Mutex<Plain>>,
}

impl Sides {
    fn new(folder: &Path, records: usize) -> Self {
        let ids = Arc::<[String]>::from(keys(records));
        let values = || ids.iter().enumerate().map(|(n, id)| (id, task((n / GROUP) as u64)));
        let db = Database::open(folder.join(format!("ours-{records}.db"))).wait().unwrap();
        let tasks = db.collection("tasks");
        let by_votes = tasks.index("by_votes", ["/votes"]).wait().unwrap();
        values().fold(db.batch(), |batch, (id, task)| batch.put(&tasks, id, &task)).wait().unwrap();

        let plain = Plain::open(&folder.join(format!("plain-{records}.db")));
        plain.0.execute_batch(&format!("CREATE INDEX by_votes ON tasks ({VOTES}); BEGIN")).unwrap();
        values().for_each(|(id, task)| plain.put(id, &task));
        plain.0.execute_batch("COMMIT").unwrap();
        Self { ids, db, tasks, by_votes, plain: Arc::new(Mutex::new(plain)) }
    }
}

pub fn run(criterion: &mut Criterion) {
    let folder = folder();
    reading(criterion, &LazyCell::new(|| Sides::new(folder.path(), sized(100_000, 100))));
    transferring(criterion, &LazyCell::new(|| Sides::new(folder.path(), sized(10_000, 1_000))));
}

fn reading(criterion: &mut Criterion, sides: &LazyCell<Sides, impl FnOnce() -> Sides>) {
    let any_votes = || fastrand::i64(0..(sides.ids.len() / GROUP) as i64);
    let record = |row: &Row<'_>| -> rusqlite::Result<(String, Task)> {
        Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?).unwrap()))
    };
    criterion.bench_function("store_find/leasehold", |bencher| {
        let by_votes = &sides.by_votes;
        bencher
            .iter(|| assert_eq!(by_votes.find(any_votes()).wait().unwrap().records.len(), GROUP));
    });
    criterion.bench_function("store_find/rusqlite", |bencher| {
        let plain = sides.plain.lock().unwrap();
        let query = format!("SELECT id, value FROM tasks WHERE {VOTES} = ?1 ORDER BY id LIMIT 100");
        bencher.iter(|| {
            let mut find = plain.0.prepare_cached(&query).unwrap();
            let found: Vec<_> =
                find.query_map([any_votes()], record).unwrap().map(Result::unwrap).collect();
            assert_eq!(found.len(), GROUP);
        });
    });
    criterion.bench_function("store_scan/leasehold", |bencher| {
        let tasks = &sides.tasks;
        bencher.iter(|| tasks.stream().blocking().for_each(|it| drop(black_box(it.unwrap()))));
    });
    criterion.bench_function("store_scan/rusqlite", |bencher| {
        let plain = sides.plain.lock().unwrap();
        bencher.iter(|| {
            let mut scan =
                plain.0.prepare_cached("SELECT id, value FROM tasks ORDER BY id").unwrap();
            scan.query_map([], record).unwrap().for_each(|it| drop(black_box(it.unwrap())));
        });
    });
}

/// Swaps the votes of two records, and adds one to each.
fn swap(a: &mut Task, b: &mut Task) {
    (a.votes, b.votes) = (b.votes + 1, a.votes + 1);
}

fn two_of(ids: &[String]) -> [String; 2] {
    let first = fastrand::usize(..ids.len());
    [first, (first + fastrand::usize(1..ids.len())) % ids.len()].map(|place| ids[place].clone())
}

fn plain_transaction(plain: &Mutex<Plain>, ids: &[String; 2]) {
    let plain = plain.lock().unwrap();
    let transaction =
        rusqlite::Transaction::new_unchecked(&plain.0, TransactionBehavior::Immediate);
    let [mut a, mut b] = [0, 1].map(|side| plain.get(&ids[side]));
    swap(&mut a, &mut b);
    plain.put(&ids[0], &a);
    plain.put(&ids[1], &b);
    transaction.unwrap().commit().unwrap();
}

fn transferring(criterion: &mut Criterion, sides: &LazyCell<Sides, impl FnOnce() -> Sides>) {
    fn transaction<'a>(
        db: &Database,
        tasks: &'a Collection<Task>,
        ids: &'a [String; 2],
    ) -> leasehold::store::Transact<'a, ()> {
        db.transact(move |tx| async move {
            let mut a = tx.get(tasks, &ids[0]).await?.unwrap().value;
            let mut b = tx.get(tasks, &ids[1]).await?.unwrap().value;
            swap(&mut a, &mut b);
            tx.put(tasks, &ids[0], &a)?;
            tx.put(tasks, &ids[1], &b)
        })
    }
    criterion.bench_function("transaction/leasehold", |bencher| {
        let Sides { db, tasks, ids, .. } = &**sides;
        bencher.iter(|| transaction(db, tasks, &two_of(ids)).wait().unwrap());
    });
    criterion.bench_function("transaction/rusqlite", |bencher| {
        let Sides { plain, ids, .. } = &**sides;
        bencher.iter(|| plain_transaction(plain, &two_of(ids)));
    });
    concurrent(criterion, "transaction_64/leasehold", || {
        let (db, tasks, ids) = (sides.db.clone(), sides.tasks.clone(), Arc::clone(&sides.ids));
        move || {
            let (db, tasks, ids) = (db.clone(), tasks.clone(), two_of(&ids));
            async move { transaction(&db, &tasks, &ids).await.unwrap() }
        }
    });
    concurrent(criterion, "transaction_64/rusqlite", || {
        let (plain, ids) = (Arc::clone(&sides.plain), Arc::clone(&sides.ids));
        move || {
            let (plain, ids) = (Arc::clone(&plain), two_of(&ids));
            let done = tokio::task::spawn_blocking(move || plain_transaction(&plain, &ids));
            async move { done.await.unwrap() }
        }
    });
}
