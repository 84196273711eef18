//! Peak heap as a multiple of the data's size, and `JsonFile`'s time as its file grows.

use std::collections::BTreeMap;

use leasehold::{DiskCache, JsonFile};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::measure::{print_peak, print_ratio, quantile, scaled, text, time};

#[derive(Serialize, Deserialize)]
struct Task {
    id: String,
    title: String,
    votes: u32,
}

fn tasks(count: usize) -> Vec<Task> {
    (0..count).map(|n| Task { id: format!("{n:036}"), title: text(120), votes: 0 }).collect()
}

fn holding<T>(json: &str) -> (TempDir, JsonFile<T>) {
    let folder = TempDir::new().unwrap();
    let doc = JsonFile::open(folder.path().join("data.json"));
    std::fs::write(doc.path(), json).unwrap();
    (folder, doc)
}

pub fn json_file() {
    let vote = |tasks: &mut Vec<Task>, at: usize| tasks[at].votes += 1;
    peaks("tasks, indented", &serde_json::to_string_pretty(&tasks(scaled(50_000))).unwrap(), vote);
    peaks("tasks, compact", &serde_json::to_string(&tasks(scaled(50_000))).unwrap(), vote);
    let digits = serde_json::to_string(&vec![7u8; scaled(2_000_000)]).unwrap();
    peaks("one-digit numbers, compact", &digits, |digits: &mut Vec<u8>, at| digits.push(at as u8));
    let counts: BTreeMap<_, _> = (0..scaled(300_000) as u32).map(|key| (key, 0)).collect();
    let count = |counts: &mut BTreeMap<u32, u8>, at| *counts.entry(at as u32).or_default() += 1;
    peaks("a map of small numbers, compact", &serde_json::to_string(&counts).unwrap(), count);
}

fn peaks<T>(what: &str, json: &str, edit: fn(&mut T, usize))
where
    T: Serialize + DeserializeOwned + Default + Send + 'static,
{
    let ((_folder, doc), size) = (holding::<T>(json), json.len());
    println!("  {what}, {:.1} MB", size as f64 / 1e6);
    print_peak("  read", size, || doc.read().wait().unwrap());
    print_peak("  update", size, || doc.update(|value| edit(value, 1)).wait().unwrap());
    print_peak("  checkout and a commit that must merge", size, || {
        let mut draft = doc.checkout().wait().unwrap();
        edit(&mut draft, 2);
        doc.update(|value| edit(value, 3)).wait().unwrap();
        doc.commit(&draft).wait().unwrap()
    });
}

pub fn json_file_at_ten_times_the_size() {
    let [large, small] = [50_000, 5_000].map(|count| {
        let (_folder, doc) =
            holding::<Vec<Task>>(&serde_json::to_string_pretty(&tasks(scaled(count))).unwrap());
        let rounds = [(); 5].map(|()| {
            let mut draft = doc.checkout().wait().unwrap();
            draft.reverse();
            let update = time(|| doc.update(|tasks| tasks[1].votes += 1).wait().unwrap());
            [update, time(|| doc.commit(&draft).wait().unwrap())]
        });
        [0, 1].map(|call| quantile(&mut rounds.map(|round| round[call]), 0.5))
    });
    print_ratio("update, 50,000 tasks against 5,000", large[0], small[0]);
    print_ratio("commit that reverses them and must merge", large[1], small[1]);
}

pub fn disk_cache() {
    let size = scaled(50 << 20);
    let folder = TempDir::new().unwrap();
    let disk = DiskCache::builder(folder.path()).open().wait().unwrap();
    let call = || disk.get_or_load_blocking("key", || Ok(text(size))).wait().unwrap();
    print_peak("load of 50 MiB", size, call);
    print_peak("hit", size, call);
}
