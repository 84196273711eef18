//! What format 1 of each kind of state in files left on the disk. The fixtures never change.
#![cfg(all(feature = "files", not(leasehold_loom)))]

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use leasehold::{Code, Database, DiskCache, Files, JsonFile, LockManager, Result, document};
use serde_json::{Value, json};
use tempfile::TempDir;

fn copy_of(fixture: &str) -> TempDir {
    fn copy(from: &Path, to: &Path) {
        if from.is_file() {
            fs::copy(from, to).unwrap();
            return;
        }
        fs::create_dir_all(to).unwrap();
        for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
            copy(&from.join(&name), &to.join(&name));
        }
    }
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let folder = TempDir::new().unwrap();
    copy(&fixtures.join(fixture), folder.path());
    folder
}

/// A process of any release that holds the lock has to keep `attempt` back.
#[track_caller]
fn assert_waits_for(folder: &Path, lock: &str, attempt: impl Fn(Duration) -> Result<()>) {
    let held = File::open(folder.join(lock)).unwrap();
    held.lock().unwrap();
    assert_eq!(attempt(Duration::from_millis(20)).unwrap_err().code(), Code::TimedOut);
    held.unlock().unwrap();
    attempt(Duration::from_secs(20)).unwrap();
}

fn open_cache(folder: &TempDir, max_bytes: Option<u64>) -> DiskCache {
    DiskCache::builder(folder).version("2.1").max_bytes(max_bytes).open().wait().unwrap()
}

#[test]
fn a_disk_cache_keeps_its_entries_and_its_ledger() {
    let folder = copy_of("disk-cache");
    let ledger = || fs::read(folder.path().join("disk.leasehold-cache/ledger")).unwrap();
    let (before, disk) = (ledger(), open_cache(&folder, None));
    let stats = disk.stats().wait().unwrap();
    assert_eq!((stats.entries, stats.bytes), (3, 225));
    assert_eq!(ledger(), before, "a ledger that is understood is not rebuilt");

    let values = ["a", "b", "c", "d"].map(|key| disk.get::<Value>(key).wait().unwrap());
    assert_eq!(json!(values), json!([null, {"n": 1}, {"n": 2}, {"n": 3}]));

    let full = open_cache(&folder, Some(stats.bytes));
    full.insert("e", 0).wait().unwrap();
    assert_eq!(
        ["b", "c"].map(|key| full.get::<Value>(key).wait().unwrap().is_some()),
        [false, true]
    );
}

#[test]
fn a_disk_cache_waits_for_the_ledger_and_for_a_load() {
    let folder = copy_of("disk-cache");
    let (disk, inner) = (open_cache(&folder, None), folder.path().join("disk.leasehold-cache"));
    assert_waits_for(&inner, ".leasehold-lock", |time| disk.insert("e", 0).timeout(time).wait());

    let load = "loads/bfa9cc9461077c64c1ace9a573f7f46ded7c0d4bf98ad6f7c7807614f4742af5";
    File::create_new(inner.join(load)).expect("opening has removed the dead loader's file");
    assert_waits_for(&inner, load, |time| {
        disk.get_or_load_blocking("loading", || Ok(())).timeout(time).wait()
    });
}

#[test]
fn a_path_keeps_its_key_and_its_lock_file() {
    let root = copy_of("files");
    let files = Files::open(&root, &LockManager::new()).wait().unwrap();
    let path = "Docs/E\u{301}.txt";
    assert_eq!(files.key(path).wait().unwrap().as_str(), "docs/\u{e9}.txt");
    assert_waits_for(root.path(), ".leasehold-files-1/.34.leasehold-lock", |time| {
        files.write(path, "new").timeout(time).wait().map(drop)
    });
}

#[test]
fn a_json_file_keeps_its_lock_files() {
    let folder = copy_of("json-file");
    let doc = JsonFile::<Value>::open(folder.path().join("data.json"));
    let vote = |time| doc.update(|doc| doc["votes"] = json!(2)).timeout(time).wait();
    assert_waits_for(folder.path(), ".data.json.leasehold-lock", vote);
    assert_eq!(fs::read_to_string(doc.path()).unwrap(), "{\n  \"votes\": 2\n}\n");

    let queue = File::open(folder.path().join(".data.json.leasehold-queue")).unwrap();
    queue.lock().unwrap();
    assert_eq!(vote(Duration::ZERO).unwrap_err().code(), Code::TimedOut);
}

#[test]
fn an_imported_document_keeps_its_records() {
    let folder = copy_of("document");
    let text = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let records: Vec<(String, String, Value)> =
        serde_json::from_str(&text("records.json")).unwrap();
    let [old, new] = [(); 2].map(|()| Database::memory());
    document::import(&new, text("document.json")).wait().unwrap();
    for (collection, id, value) in &records {
        old.collection(collection).insert(id, value).wait().unwrap();
        assert_eq!(
            new.collection::<Value>(collection).get(id).wait().unwrap().unwrap().value,
            *value
        );
    }
    assert_eq!(document::export(&old).wait().unwrap(), text("document.json"));
}
