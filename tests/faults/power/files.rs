//! `Files`, `JsonFile` and `DiskCache`.

use std::fs;
use std::path::Path;

use leasehold::{Code, DiskCache, Error, Fence, Files, JsonFile, LockManager, Result};

use super::{
    State, Step, Subject, assert_is_caught, assert_survives, is_sync_of_a_file,
    is_sync_of_a_folder, long_text,
};

#[test]
fn guarded_files_keep_their_promises() {
    assert_survives(&Guarded);
}

#[test]
fn a_json_file_keeps_its_promises() {
    assert_survives(&Document);
}

#[test]
fn a_disk_cache_gives_nothing_torn_removed_or_replaced() {
    assert_survives(&Cache);
}

#[test]
fn a_replace_that_syncs_no_file_or_no_folder_is_caught() {
    assert_is_caught(&Guarded, &[is_sync_of_a_file, is_sync_of_a_folder]);
}

fn text(mark: &str) -> String {
    long_text(mark, 1500)
}

struct Guarded;

/// Every path that a step writes.
const PATHS: [&str; 4] = ["old.txt", "new.txt", "a/b/deep.txt", "c/moved.txt"];

impl Subject for Guarded {
    type Handle = Files;

    fn prepare(&self, folder: &Path) -> State {
        fs::write(folder.join("old.txt"), text("old")).unwrap();
        [("old.txt".into(), text("old"))].into()
    }

    fn open(&self, folder: &Path) -> Result<Files> {
        Files::open(folder, &LockManager::new()).wait()
    }

    fn steps(&self) -> Vec<Step<Files>> {
        let step = Step::<Files>::new;
        vec![
            step("a replace", |it, _| it.write("old.txt", text("two")).wait().map(drop))
                .sets("old.txt", text("two")),
            step("a create", |it, _| it.write("new.txt", text("new")).wait().map(drop))
                .sets("new.txt", text("new")),
            step("new folders", |it, _| it.write("a/b/deep.txt", text("deep")).wait().map(drop))
                .sets("a/b/deep.txt", text("deep")),
            step("an edit", |it, _| {
                it.edit("new.txt", |old| Ok(old.text()?.to_uppercase())).wait().map(drop)
            })
            .sets("new.txt", text("NEW")),
            step("a merge", |it, _| {
                it.merge("old.txt", text("two"), text("three")).wait().map(drop)
            })
            .sets("old.txt", text("three")),
            step("a move", |it, _| unless_gone(it.rename("a/b/deep.txt", "c/moved.txt").wait()))
                .removes("a/b/deep.txt")
                .sets("c/moved.txt", text("deep")),
            step("a removal", |it, _| unless_gone(it.remove("old.txt").wait())).removes("old.txt"),
        ]
    }

    fn observe(&self, files: &Files) -> Result<State> {
        let mut state = State::new();
        for path in PATHS {
            match files.read(path).wait() {
                Err(error) if error.code() == Code::NotFound => {}
                read => {
                    drop(state.insert(path.into(), String::from_utf8_lossy(read?.bytes()).into()))
                }
            }
        }
        Ok(state)
    }

    fn resume(&self, files: &Files) -> Result<Option<Fence>> {
        files.write("a/b/deep.txt", "after the cut").wait().map(|_| None)
    }
}

/// The repeat of a move or a removal that was made finds no file. Its caller takes that for success.
fn unless_gone(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.code() == Code::NotFound { Ok(()) } else { Err(error) })
}

struct Document;

impl Subject for Document {
    type Handle = JsonFile<State>;

    fn open(&self, folder: &Path) -> Result<JsonFile<State>> {
        Ok(JsonFile::open(folder.join("a/b/data.json")))
    }

    fn steps(&self) -> Vec<Step<JsonFile<State>>> {
        let step = Step::<JsonFile<State>>::new;
        vec![
            step("a create", |it, _| {
                it.update(|all| drop(all.insert("x".into(), text("x")))).wait()
            })
            .sets("x", text("x")),
            step("an update", |it, _| {
                it.update(|all| drop(all.insert("y".into(), text("y")))).wait()
            })
            .sets("y", text("y")),
            step("a commit", |it, _| {
                let mut draft = it.checkout().wait()?;
                draft.remove("x");
                draft.insert("z".into(), text("z"));
                it.commit(&draft).wait().map(drop)
            })
            .removes("x")
            .sets("z", text("z")),
        ]
    }

    fn observe(&self, document: &JsonFile<State>) -> Result<State> {
        document.read().wait()
    }

    fn resume(&self, document: &JsonFile<State>) -> Result<Option<Fence>> {
        document.update(|all| all.insert("after".into(), "the cut".into())).wait().map(|_| None)
    }
}

struct Cache;

const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];

impl Subject for Cache {
    type Handle = DiskCache;

    const MAY_FORGET: bool = true;

    /// These entries have reached the disk long ago, so only a removal that is safe gets rid of them.
    fn prepare(&self, folder: &Path) -> State {
        let cache = self.open(folder).unwrap();
        let insert = |key: &&str| {
            cache.insert(key, text(key)).wait().unwrap();
            (key.to_string(), text(key))
        };
        KEYS[..3].iter().map(insert).collect()
    }

    /// It has room for three entries.
    fn open(&self, folder: &Path) -> Result<DiskCache> {
        DiskCache::builder(folder).max_bytes(2900).open().wait()
    }

    fn steps(&self) -> Vec<Step<DiskCache>> {
        let step = Step::<DiskCache>::new;
        vec![
            step("a replace", |it, _| it.insert("a", text("A")).wait()).sets("a", text("A")),
            step("a removal", |it, _| it.remove("b").wait().map(drop)).removes("b"),
            step("a load", |it, _| it.get_or_load_blocking("d", || Ok(text("d"))).wait().map(drop))
                .sets("d", text("d")),
            step("an eviction", |it, _| it.insert("e", text("e")).wait()).sets("e", text("e")),
            step("the evicted", |it, _| it.insert("c", text("C")).wait()).sets("c", text("C")),
            KEYS.into_iter().fold(step("a clear", |it, _| it.clear().wait()), Step::removes),
            step("an insert", |it, _| it.insert("a", text("α")).wait()).sets("a", text("α")),
        ]
    }

    fn observe(&self, cache: &DiskCache) -> Result<State> {
        let get =
            |key: &str| Some(cache.get(key).wait().transpose()?.map(|text| (key.into(), text)));
        KEYS.into_iter().filter_map(get).collect()
    }

    fn resume(&self, cache: &DiskCache) -> Result<Option<Fence>> {
        cache.insert("after", text("f")).wait()?;
        let found = cache.get::<String>("after").wait()?;
        found.map(|_| None).ok_or_else(|| Error::other("a new entry is missing"))
    }
}
