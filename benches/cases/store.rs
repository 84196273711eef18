//! The store on SQLite, beside hand-written rusqlite and a JSON file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, Mutex};

use criterion::Criterion;
use leasehold::Database;

use super::concurrent;
use crate::common::{Plain, filled, folder, keys, task};

pub fn run(criterion: &mut Criterion) {
    let (folder, ids) = (folder(), Arc::<[String]>::from(keys(10_000)));
    let db = Database::open(folder.path().join("ours.db")).wait().unwrap();
    let tasks = filled(&db, &ids);
    let plain = Plain::filled(&folder.path().join("plain.db"), &ids);

    // Each write has a new value, since SQLite skips one that changes nothing.
    let mut calls = ids.iter().cycle().zip(1..);
    let mut case = |name: &str, call: &mut dyn FnMut(&str, u64)| {
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| calls.next().map(|(id, serial)| call(id, serial)));
        });
    };
    case("store_get/leasehold", &mut |id, _| drop(tasks.get(id).wait().unwrap().unwrap()));
    case("store_get/rusqlite", &mut |id, _| drop(plain.get(id)));
    case("store_write/leasehold", &mut |id, serial| {
        drop(tasks.put(id, &task(serial)).wait().unwrap())
    });
    case("store_write/rusqlite", &mut |id, serial| plain.put(id, &task(serial)));

    let mut document: BTreeMap<_, _> = ids.iter().map(|id| (id.clone(), task(0))).collect();
    let [staged, target] = ["data.tmp", "data.json"].map(|name| folder.path().join(name));
    case("store_write/json_file", &mut |id, serial| {
        document.insert(id.to_owned(), task(serial));
        let mut file = File::create(&staged).unwrap();
        file.write_all(&serde_json::to_vec(&document).unwrap()).unwrap();
        file.sync_all().unwrap();
        fs::rename(&staged, &target).unwrap();
        File::open(folder.path()).unwrap().sync_all().unwrap();
    });

    let any_write =
        move || (ids[fastrand::usize(..ids.len())].clone(), task(fastrand::u64(..1 << 32)));
    concurrent(criterion, "store_write_64/leasehold", || {
        let (tasks, any_write) = (tasks.clone(), any_write.clone());
        move || {
            let (id, task) = any_write();
            let put = tasks.put(id, &task);
            async move { drop(put.await.unwrap()) }
        }
    });
    let plain = Arc::new(Mutex::new(plain));
    concurrent(criterion, "store_write_64/rusqlite", || {
        let (plain, any_write) = (Arc::clone(&plain), any_write.clone());
        move || {
            let (plain, (id, task)) = (Arc::clone(&plain), any_write());
            let put = tokio::task::spawn_blocking(move || plain.lock().unwrap().put(&id, &task));
            async move { put.await.unwrap() }
        }
    });
}
