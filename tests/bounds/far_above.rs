//! Input that is endless, or too large to be copied under the cap: it is refused, and changes nothing.

use std::fmt;
use std::fs::{self, File};
use std::iter::repeat;

use leasehold::{
    Claim, Code, Database, DiskCache, Fence, Files, JsonFile, Key, Limiter, LockManager, Pool,
    Record, Result, SessionRegistry, document,
};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use tempfile::TempDir;

use crate::cap::{Cap, MIB, capped};
use crate::support::{Place, code, never};

const TEBIBYTE: u64 = 1 << 40;

/// Twice what any test here may allocate.
fn huge() -> String {
    "x".repeat(256 * MIB)
}

/// The error must name the limit, and must not repeat the input.
#[track_caller]
fn refused<T>(limit: usize, result: Result<T>) {
    let error = result.err().expect("the call should have been refused");
    let report = serde_json::to_string(error.report()).unwrap();
    assert!(report.len() < 1000, "the report has {} bytes", report.len());
    assert_eq!(error.code(), Code::LimitExceeded, "{report}");
    assert!(report.contains(&format!("more than {limit} ")), "{report}");
}

#[test]
fn keys_claims_and_the_labels_of_leases() {
    capped(Cap::SMALL, huge, |huge| {
        let locks = LockManager::new();
        let lease = locks.exclusive("held").wait().unwrap();
        let reserve = || locks.reserve([Claim::exclusive("k")]);
        refused(4096, Key::new(&huge));
        refused(4096, locks.shared(&huge).wait());
        refused(4096, locks.reserve(repeat(Claim::exclusive(&huge))).wait());
        refused(256, locks.exclusive("x/".repeat(2048)).wait());
        // Duplicates count, or this would never end.
        let endless = || repeat(Claim::shared("k"));
        refused(1024, locks.acquire(endless()).wait());
        refused(1024, locks.reserve(endless()).wait());
        refused(1024, locks.conflicts(endless()).wait());
        refused(1024, reserve().owner(&huge).wait());
        refused(1024, reserve().purpose(&huge).wait());
        refused(1024, reserve().group(&huge).wait());
        refused(1024, reserve().retry_key(&huge).wait());
        refused(1024, locks.release_group(&huge).wait());
        refused(1024, locks.revoke(lease.fence(), &huge).wait());
        let fences: Vec<Fence> =
            locks.holders().wait().unwrap().iter().map(|it| it.fence).collect();
        assert_eq!(fences, [lease.fence()]);
        let error = huge.parse::<leasehold::ReservationId>().unwrap_err();
        assert!(error.to_string().len() < 1000);
    });
}

#[test]
fn the_names_and_owners_of_sessions_and_permits() {
    capped(Cap::SMALL, huge, |huge| {
        let sessions = SessionRegistry::builder().build();
        refused(1024, sessions.open(&huge, 1));
        refused(1024, sessions.resume(&huge, ""));
        refused(1024, sessions.close(&huge, "").wait());
        refused(1024, sessions.get_or_init(&huge, never).wait());
        refused(1024, sessions.remove(&huge).wait());
        assert!(sessions.get(&huge).is_none() && sessions.list(&huge).is_empty());
        assert_eq!(code(sessions.resume("ada", &huge)), Code::NotFound);
        assert_eq!(code(sessions.close("ada", &huge).wait()), Code::NotFound);
        assert_eq!(sessions.stats().live, 0);

        let limiter = Limiter::new(1);
        refused(1024, limiter.acquire(&huge).wait());
        refused(1024, limiter.map(&huge, [1], async |n| Ok(n)).wait().remove(0));
        refused(1024, Pool::builder(async || Ok(1)).build().get(&huge).wait());
        drop(limiter.acquire("ada").wait().unwrap());
    });
}

#[test]
fn ids_and_texts_in_the_store() {
    let prepare = || Record::new("kept", leasehold::Version::new(1), huge());
    capped(Cap::SMALL, prepare, |base| {
        let (place, huge) = (Place::sqlite(), &base.value);
        let db = place.open();
        let (texts, short) = (db.collection::<String>("texts"), String::new());
        let kept = texts.insert("kept", &short).wait().unwrap();
        refused(1024, texts.get(huge).wait());
        refused(1024, texts.list().after(huge).wait());
        refused(1024, texts.put(huge, &short).wait());
        refused(1024, texts.delete(huge).wait());
        refused(1024, texts.update(huge, |_| {}).wait());
        refused(1024, texts.delete("kept").retry_key(huge).wait());
        refused(1024, db.batch().delete(&texts, "kept").delete(&texts, huge).wait());
        refused(1024, document::export(&db).collection(huge).wait());
        refused(16 * MIB, texts.put("kept", huge).wait());
        refused(16 * MIB, texts.update("new", |_| {}).or_insert(huge).wait());
        refused(16 * MIB, texts.merge(&kept, huge).wait());
        refused(16 * MIB, texts.merge(&base, &short).wait());
        refused(16 * MIB, db.batch().delete(&texts, "kept").put(&texts, "new", huge).wait());
        assert_eq!(texts.list().wait().unwrap().records, [kept]);
    });
}

/// A value whose serialisation never ends, unless it is `Plain`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum Endless {
    #[default]
    Plain,
    List,
    Text,
    Key,
    Nesting,
    Wrapping,
}

impl Serialize for Endless {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Plain => serializer.serialize_str("Plain"),
            Self::List => serializer.collect_seq(repeat("x".repeat(MIB))),
            Self::Text => serializer.collect_str(self),
            Self::Key => serializer.collect_map([(Self::Text, 0)]),
            Self::Nesting => serializer.collect_map([("inner", self)]),
            Self::Wrapping => serializer.serialize_newtype_struct("Wrapper", self),
        }
    }
}

impl fmt::Display for Endless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        repeat("x".repeat(MIB)).try_for_each(|text| f.write_str(&text))
    }
}

#[test]
fn a_record_without_end() {
    capped(Cap::SMALL, Place::sqlite, |place| {
        let records = place.open().collection::<Endless>("records");
        let kept = records.insert("kept", &Endless::Plain).wait().unwrap();
        for value in [Endless::List, Endless::Text, Endless::Key] {
            refused(16 * MIB, records.put("kept", &value).wait());
        }
        refused(16 * MIB, records.update("kept", |it| *it = Endless::List).wait());
        for value in [Endless::Nesting, Endless::Wrapping] {
            refused(100, records.put("kept", &value).wait());
            refused(100, records.update("kept", |it| *it = value).wait());
            refused(100, records.merge(&kept, &value).wait());
            let mut draft = records.checkout().wait().unwrap();
            draft.insert("kept", value);
            refused(100, records.commit(&draft).wait());
        }
        assert_eq!(records.list().wait().unwrap().records, [kept]);
    });
}

#[test]
fn a_document_or_a_cache_entry_without_end() {
    capped(Cap { memory: 128 * MIB, ..Cap::SMALL }, folder, |folder| {
        let doc = JsonFile::<Endless>::open(folder.path().join("data.json"));
        let disk = DiskCache::builder(folder.path().join("cache")).open().wait().unwrap();
        disk.insert("kept", Endless::Plain).wait().unwrap();
        let values = [(64 * MIB, Endless::Text), (100, Endless::Nesting), (100, Endless::Wrapping)];
        for (limit, value) in values {
            refused(limit, doc.update(|it| *it = value).wait());
            refused(limit, disk.insert("kept", value).wait());
        }
        assert!(!doc.path().exists());
        assert_eq!(disk.get("kept").wait().unwrap(), Some(Endless::Plain));
    });
}

#[test]
fn text_that_nests_a_million_levels() {
    capped(Cap::SMALL, folder, |folder| {
        let deep = format!(r#"{{"n": 1, "deep": {}{}}}"#, "[".repeat(MIB), "]".repeat(MIB));
        let db = Database::memory();
        refused(100, document::import(&db, &deep).wait());
        assert_eq!(document::members::<Value>(&db).len().wait().unwrap(), 0);

        #[derive(Debug, Default, Serialize, Deserialize)]
        struct Shallow {
            n: u8,
        }
        let path = folder.path().join("data.json");
        fs::write(&path, &deep).unwrap();
        refused(100, JsonFile::<Shallow>::open(&path).update(|it| it.n += 1).wait());
        assert_eq!(code(JsonFile::<Value>::open(&path).read().wait()), Code::Corrupt);
        assert!(fs::read_to_string(path).unwrap() == deep);
    });
}

#[test]
fn paths_and_contents_of_files() {
    capped(Cap::SMALL, huge, |huge| {
        let folder = folder();
        let files = Files::open(folder.path(), &LockManager::new()).wait().unwrap();
        files.write("kept", "old").wait().unwrap();
        refused(4096, files.read(&huge).wait());
        refused(4096, files.key(&huge).wait());
        refused(4096, files.write(&huge, "").wait());
        refused(4096, files.rename("kept", &huge).wait());
        refused(256, files.write("x/".repeat(2047) + "x", "").wait());
        refused(255, files.write("x".repeat(4096), "").wait());
        refused(1024, files.remove("kept").purpose(&huge).wait());
        refused(1024, DiskCache::builder(folder.path().join("x")).version(&huge).open().wait());
        refused(64 * MIB, files.write("kept", &huge).wait());
        refused(64 * MIB, files.append("kept", &huge).wait());
        refused(64 * MIB, files.edit("kept", |_| Ok(huge)).wait());
        assert_eq!(files.read("kept").wait().unwrap().bytes(), b"old");
        assert!(!folder.path().join("x").exists());
    });
}

#[test]
fn a_sparse_file_in_place_of_a_database_or_of_the_files_of_a_cache() {
    capped(Cap::SMALL, folder, |folder| {
        let path = folder.path().join("state.db");
        File::create(&path).unwrap().set_len(TEBIBYTE).unwrap();
        assert_eq!(code(Database::open(&path).wait()), Code::Corrupt);
        assert_eq!(fs::metadata(path).unwrap().len(), TEBIBYTE);

        let root = folder.path().join("cache");
        let open = || DiskCache::builder(&root).open().wait().unwrap();
        open().insert("key", 1).wait().unwrap();
        let root = root.join("disk.leasehold-cache");
        let entry = fs::read_dir(root.join("entries")).unwrap().next().unwrap().unwrap();
        for path in [entry.path(), root.join("ledger")] {
            File::create(path).unwrap().set_len(TEBIBYTE).unwrap();
        }
        let disk = open();
        assert_eq!(disk.get::<u8>("key").wait().unwrap(), None);
        disk.insert("key", 2).wait().unwrap();
        assert_eq!(disk.get("key").wait().unwrap(), Some(2));
    });
}

fn folder() -> TempDir {
    TempDir::new().unwrap()
}
