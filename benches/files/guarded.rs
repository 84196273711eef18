//! `Files`: what the guards add to a replace, in time and in memory.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use futures::executor::block_on;
use leasehold::{Files, LockManager};
use tempfile::TempDir;

use crate::measure::{print_peak, print_ratio, quantile, scaled, text, time};

const PATH: &str = "src/a.rs";

fn open() -> (TempDir, Files) {
    let root = TempDir::new().unwrap();
    let files = Files::open(&root, &LockManager::new()).wait().unwrap();
    files.write(PATH, "").wait().unwrap();
    (root, files)
}

/// As durable as a guarded write, and nothing more.
fn bare_replace(folder: &Path, bytes: &[u8]) {
    let temporary = folder.join("bare.tmp");
    let mut file = File::create_new(&temporary).unwrap();
    file.write_all(bytes).unwrap();
    file.sync_all().unwrap();
    fs::rename(temporary, folder.join("bare.rs")).unwrap();
    File::open(folder).unwrap().sync_all().unwrap();
}

/// The four take turns, so that the disk's moods reach them alike.
pub fn write_against_a_bare_replace() {
    for (name, size, rounds) in
        [("4 KiB", 4 << 10, 1000), ("64 KiB", 64 << 10, 500), ("1 MiB", 1 << 20, 100)]
    {
        let ((root, files), bytes) = (open(), text(size).into_bytes());
        let folder = root.path().join("src");
        let bare_on_the_pool = || {
            let (folder, bytes) = (folder.clone(), bytes.clone());
            block_on(smol::unblock(move || bare_replace(&folder, &bytes)));
        };
        let mut times = [(); 4].map(|()| Vec::new());
        for _ in 0..scaled(rounds) {
            times[0].push(time(|| files.write(PATH, &bytes).wait().unwrap()));
            times[1].push(time(|| bare_replace(&folder, &bytes)));
            times[2].push(time(|| block_on(files.write(PATH, &bytes).into_future()).unwrap()));
            times[3].push(time(bare_on_the_pool));
        }
        let [blocking, bare, awaited, pooled] = times.map(|mut times| quantile(&mut times, 0.5));
        print_ratio(&format!("{name}, blocking"), blocking, bare);
        print_ratio(&format!("{name}, async"), awaited, pooled);
    }
}

pub fn memory() {
    let size = scaled(50 << 20);
    let (_root, files) = open();
    let hash = print_peak("write of 50 MiB, its input included", size, || {
        files.write(PATH, text(size)).wait().unwrap()
    });
    print_peak("write with an expected hash, its input included", size, || {
        files.write(PATH, text(size)).if_sha256(hash).wait().unwrap()
    });
    print_peak("read", size, || files.read(PATH).wait().unwrap());
    print_peak("append", size, || files.append(PATH, "the end").wait().unwrap());
    print_peak("edit by `str::replace`", size, || {
        files.edit(PATH, |old| Ok(old.text()?.replace("the end", "a longer end"))).wait().unwrap()
    });
}
