//! What is a hit, what is a miss, and what is refused.

use super::*;

#[test]
fn an_entry_is_compressed_and_outlives_its_handle() {
    let (it, text) = (Fixture::new(None), "abc".repeat(100_000));
    it.disk.insert([0xff, b'/', 0], text.clone()).wait().unwrap();
    assert!(it.bytes_on_disk() < 10_000);
    assert!(open(&it.folder, None).get([0xff, b'/', 0]).wait().unwrap() == Some(text));
}

#[test]
fn an_entry_cut_anywhere_or_altered_is_never_a_wrong_hit() {
    let it = Fixture::new(None);
    it.disk.insert("key", 123_456).wait().unwrap();
    let path = it.files("entries").remove(0);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        fs::write(&path, &whole[..at]).unwrap();
        assert_eq!(it.get("key"), None, "cut at {at}");
        let mut altered = whole.clone();
        altered[at] ^= 1;
        fs::write(&path, altered).unwrap();
        // gzip's own header has bytes that mean nothing.
        assert!(matches!(it.get("key"), None | Some(123_456)), "altered at {at}");
    }
    assert!(path.exists(), "a reader removes nothing, so it cannot remove a replacement");
    assert_eq!(it.disk.get_or_load_blocking("key", || Ok(7)).wait().unwrap(), 7);
    assert_eq!(it.get("key"), Some(7));
}

#[test]
fn an_entry_of_another_version_type_or_key_is_a_miss() {
    let it = Fixture::new(None);
    it.disk.insert("2key", 1).wait().unwrap();
    let old = it.files("entries").remove(0);
    assert_eq!(it.disk.get::<String>("2key").wait().unwrap(), None);

    let newer = DiskCache::builder(it.folder.path()).version("2").open().wait().unwrap();
    for key in ["key", "2key"] {
        assert_eq!(newer.get::<u8>(key).wait().unwrap(), None);
    }
    newer.insert("2key", 2).wait().unwrap();
    let new = it.files("entries").into_iter().find(|path| *path != old).unwrap();
    fs::copy(&new, &old).unwrap();
    assert_eq!(it.get("2key"), None);
    assert!(it.disk.remove("2key").wait().unwrap());
    assert_eq!(newer.get("2key").wait().unwrap(), Some(2));
}

#[test]
fn remove_and_clear_free_the_space_and_touch_nothing_else() {
    let it = Fixture::new(None);
    fs::write(it.folder.path().join("notes.txt"), "mine").unwrap();
    for key in ["a", "b", "c"] {
        it.disk.insert(key, 1).wait().unwrap();
    }
    assert_eq!([(); 2].map(|()| it.disk.remove("a").wait().unwrap()), [true, false]);
    assert_eq!((it.get("a"), it.get("b")), (None, Some(1)));
    it.assert_counted_exactly();
    it.disk.clear().wait().unwrap();
    let stats = it.disk.stats().wait().unwrap();
    assert_eq!((stats.entries, stats.bytes, stats.hits, stats.misses), (0, 0, 1, 1));
    assert_eq!((it.get("b"), it.files("tmp").len()), (None, 0));
    assert!(it.folder.path().join("notes.txt").exists());
}

#[test]
fn a_value_that_cannot_be_kept_is_refused_by_insert_and_returned_by_a_load() {
    let it = Fixture::new(500);
    it.disk.insert("key", 1).wait().unwrap();
    assert_eq!(code(it.disk.insert("key", noise(100)).wait()), Code::LimitExceeded);
    assert_eq!(code(it.disk.insert("key", f64::NAN).wait()), Code::InvalidInput);
    assert_eq!(it.disk.get_or_load_blocking("big", || Ok(noise(100))).wait().unwrap(), noise(100));
    assert_eq!((it.get("key"), it.disk.stats().wait().unwrap().unstored), (Some(1), 1));
    assert_eq!(it.files("tmp").len() + it.files("loads").len(), 0);
    let versioned = DiskCache::builder(it.folder.path()).version("v".repeat(1025));
    assert_eq!(code(versioned.open().wait()), Code::LimitExceeded);
}

#[test]
fn a_damaged_ledger_is_rebuilt_and_a_newer_one_is_refused_untouched() {
    let it = Fixture::new(None);
    it.disk.insert("key", 1).wait().unwrap();
    let mut ledger = fs::read(it.path("ledger")).unwrap();
    ledger[8] ^= 4;
    for damaged in [&b""[..], b"nonsense", &ledger] {
        fs::write(it.path("ledger"), damaged).unwrap();
        it.assert_counted_exactly();
    }
    ledger[4] = 2;
    fs::write(it.path("ledger"), &ledger).unwrap();
    assert_eq!(code(DiskCache::builder(it.folder.path()).open().wait()), Code::UnsupportedFormat);
    assert_eq!(code(it.disk.clear().wait()), Code::UnsupportedFormat);
    assert_eq!(fs::read(it.path("ledger")).unwrap(), ledger);
}

#[test]
fn the_folder_or_its_entries_can_be_deleted_at_any_time() {
    let it = Fixture::new(room_for(2));
    for doomed in [it.path("entries"), it.folder.path().to_owned()] {
        for key in ["a", "b"] {
            it.disk.insert(key, 1).wait().unwrap();
        }
        fs::remove_dir_all(doomed).unwrap();
        assert_eq!(it.get("a"), None);
        it.disk.insert("c", 1).wait().unwrap();
        assert_eq!(it.get("c"), Some(1));
        it.assert_counted_exactly();
    }
}
