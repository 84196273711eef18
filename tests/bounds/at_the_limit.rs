//! The largest input that is allowed works, reads back, and takes a small multiple of its size.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use leasehold::{
    Claim, Clock, Code, DiskCache, Files, JsonFile, LockManager, Session, SessionRegistry, Version,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cap::{Cap, MIB, capped};
use crate::support::{Place, code, eventually, on_every_backend, secs};

on_every_backend!(every_label_at_once, the_most_claims_of_the_longest_and_deepest_keys);

/// Text that no database can compress to fit an index.
fn noise(bytes: usize, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..bytes).map(|_| rng.alphanumeric()).collect()
}

fn folder() -> TempDir {
    TempDir::new().unwrap()
}

fn every_label_at_once(place: Place) {
    let [owner, purpose, group, key, reason, name, id] =
        std::array::from_fn(|seed| noise(1024, seed as u64));
    let (db, other) = (place.open(), place.open());
    let reserve = |locks: LockManager| {
        let request = locks.reserve([Claim::exclusive("k")]).owner(&owner).purpose(&purpose);
        request.group(&group).retry_key(&key).wait().unwrap()
    };
    let held = reserve(db.locks());
    assert_eq!(reserve(other.locks()).id(), held.id());
    assert_eq!(other.locks().holders().wait().unwrap()[0].purpose.as_ref(), Some(&purpose));

    let records = db.collection::<u8>(&name);
    let insert = || records.insert(&id, &1).under(&held).retry_key(&key).wait().unwrap();
    assert_eq!(insert(), insert());
    assert_eq!(other.collection::<u8>(&name).list().wait().unwrap().records, [insert()]);
    assert_eq!(records.changes(Version::ZERO).wait().unwrap().changes.len(), 1);
    assert_eq!(records.list().after(&id).wait().unwrap().records, []);

    other.locks().revoke(held.fence(), &reason).wait().unwrap();
    let lost = db.locks().renew(held.id()).wait().unwrap_err();
    assert!(serde_json::to_string(lost.report()).unwrap().contains(&reason), "{lost}");
    assert_ne!(reserve(db.locks()).id(), held.id());
    assert_eq!(other.locks().release_group(&group).wait().unwrap(), 1);
}

fn the_most_claims_of_the_longest_and_deepest_keys(place: Place) {
    let keys = || (0..1024).map(|n| format!("{n:016}{}", "/xxxxxxxxxxxxxxx".repeat(255)));
    let prepare = || (place.open().locks(), place.open().locks());
    capped(Cap { memory: 128 * MIB, ..Cap::SMALL }, prepare, |(locks, other)| {
        let held = locks.reserve(keys().map(Claim::exclusive)).wait().unwrap();
        assert!(other.holders().wait().unwrap().remove(0).keys.into_iter().eq(keys()));
        let rival = other.shared(keys().next_back().unwrap()).timeout(Duration::ZERO);
        assert_eq!(code(rival.wait()), Code::Busy);
        other.release(held.id()).wait().unwrap();
        assert_eq!(locks.holders().wait().unwrap(), []);
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow in a debug build: run it with --release")]
fn the_largest_record_can_be_updated() {
    capped(Cap { memory: 16 * 16 * MIB, cpu_seconds: 60 }, Place::sqlite, |place| {
        let records = place.open().collection::<(u8, String)>("records");
        let text = "x".repeat(16 * MIB - r#"[8,""]"#.len());
        records.insert("id", &(8, text)).wait().unwrap();
        let updated =
            records.update("id", |(count, _)| *count += 1).timeout(Duration::MAX).wait().unwrap();
        assert_eq!((updated.value.0, updated.value.1.len()), (9, 16 * MIB - 6));
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow in a debug build: run it with --release")]
fn the_largest_file() {
    capped(Cap { memory: 3 * 64 * MIB, cpu_seconds: 200 }, folder, |folder| {
        let files = Files::open(folder.path(), &LockManager::new()).wait().unwrap();
        fs::write(folder.path().join("big"), vec![0; 64 * MIB - 1]).unwrap();
        let sha256 = files.append("big", "!").timeout(Duration::MAX).wait().unwrap();
        let file = files.read("big").timeout(Duration::MAX).wait().unwrap();
        assert_eq!((file.bytes().len(), file.sha256()), (64 * MIB, sha256));
        assert_eq!(file.bytes().last(), Some(&b'!'));
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow in a debug build: run it with --release")]
fn the_largest_document() {
    capped(Cap { memory: 8 * 64 * MIB, cpu_seconds: 200 }, folder, |folder| {
        let doc = JsonFile::<(u8, String)>::open(folder.path().join("data.json"));
        let length = 64 * MIB - r#"[8,""]"#.len();
        fs::write(doc.path(), format!(r#"[8,"{}"]"#, "x".repeat(length))).unwrap();
        doc.update(|(count, _)| *count += 1).timeout(Duration::MAX).wait().unwrap();
        let (count, text) = doc.read().timeout(Duration::MAX).wait().unwrap();
        assert_eq!((count, text.len()), (9, length));
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow in a debug build: run it with --release")]
fn the_largest_cache_entry() {
    capped(Cap { memory: 4 * 64 * MIB, cpu_seconds: 200 }, folder, |folder| {
        let disk = DiskCache::builder(folder.path()).version(noise(1024, 0)).open().wait().unwrap();
        disk.insert("key", "x".repeat(64 * MIB - 2)).timeout(Duration::MAX).wait().unwrap();
        assert_eq!(disk.get::<String>("key").wait().unwrap().unwrap().len(), 64 * MIB - 2);
    });
}

#[test]
fn the_deepest_document_and_cache_entry() {
    let nested = |leaf| (0..99).fold(leaf, |inner, _| json!({ "a": inner }));
    let folder = folder();
    let doc = JsonFile::<Value>::open(folder.path().join("x".repeat(255)));
    doc.update(|it| *it = nested(json!([]))).wait().unwrap();
    let mut draft = doc.checkout().wait().unwrap();
    *draft = nested(json!([2]));
    doc.update(|it| *it = nested(json!([1]))).wait().unwrap();
    doc.commit(&draft).wait().unwrap();
    assert_eq!(doc.read().wait().unwrap(), nested(json!([1, 2])));

    let disk = DiskCache::builder(folder.path().join("cache")).open().wait().unwrap();
    disk.insert("key", nested(json!([1]))).wait().unwrap();
    assert_eq!(disk.get("key").wait().unwrap(), Some(nested(json!([1]))));
}

#[test]
fn the_longest_and_deepest_path_and_the_most_symlinks() {
    let folder = folder();
    let files = Files::open(folder.path(), &LockManager::new()).wait().unwrap();
    let [from, to] = ["a", "b"].map(|last| "xxxxxxxxxxxxxxx/".repeat(255) + &last.repeat(16));
    assert_eq!(from.len(), 4096);
    files.write(&from, "deep").wait().unwrap();
    files.rename(&from, &to).wait().unwrap();
    assert_eq!(files.read(&to).wait().unwrap().bytes(), b"deep");

    for n in 1..=41 {
        symlink((n - 1).to_string(), folder.path().join(n.to_string())).unwrap();
    }
    files.write("40", "linked").wait().unwrap();
    assert_eq!(files.read("0").wait().unwrap().bytes(), b"linked");
    assert_eq!(code(files.read("41").wait()), Code::InvalidInput);
}

#[test]
fn the_longest_names_of_sessions_and_the_most_that_are_remembered() {
    let (clock, label) = (Clock::manual(), noise(1024, 0));
    let builder = SessionRegistry::builder().capacity(usize::MAX).idle(secs(1));
    let sessions = builder.clock(clock.clone()).build();
    sessions.get_or_init(&label, async || Ok(7)).wait().unwrap();
    assert_eq!(*sessions.get(&label).unwrap(), 7);

    let expired = |count| {
        let open = |n| Session::id(&sessions.open(&label, n).unwrap()).to_string();
        let handles: Vec<_> = (0..count).map(open).collect();
        clock.advance(secs(2));
        eventually("the sessions expire", || sessions.stats().live == 0);
        handles
    };
    let (forgotten, remembered) = (expired(1), expired(4096));
    assert_eq!(code(sessions.resume(&label, &forgotten[0])), Code::NotFound);
    assert!(remembered.iter().all(|it| code(sessions.resume(&label, it)) == Code::Expired));
}
