//! What a power cut can leave of a folder.
//!
//! The disk is a list of changes. Each is sure to survive only once it has been synced, and the others
//! survive or not, in any combination.
//!
//! | A change to | Is whole or missing | Is safe after |
//! |---|---|---|
//! | a file's bytes | for each sector of 512 bytes | a sync of that file |
//! | a file's length | as one | a sync of that file |
//! | names, as by a rename | as one | a sync of a folder that it touches |
//!
//! Syncing a file does not make its name safe, and syncing a folder does not make its own name safe. When
//! the sync of a file fails, Linux marks its pages as written, so no later sync makes those changes safe.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use tempfile::TempDir;

use super::record::Event;

const SECTOR: usize = 512;

pub type Inode = u64;
/// The content of each file, and `None` for each folder.
pub type Image = BTreeMap<PathBuf, Option<Vec<u8>>>;
/// A folder, and a name in it.
type Entry = (Inode, String);

/// Which of the changes that are not safe are in an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Survival {
    Nothing,
    Everything,
    Names,
    Data,
    /// Those that are drawn with this seed.
    Some(u64),
}

#[derive(Clone)]
pub struct Disk {
    root: Inode,
    folders: BTreeSet<Inode>,
    /// As the running system sees them.
    names: BTreeMap<Entry, Inode>,
    changes: Vec<(Change, Safety)>,
}

#[derive(Clone)]
enum Change {
    Write(Inode, usize, Vec<u8>),
    Resize(Inode, usize),
    Names(Vec<(Entry, Option<Inode>)>),
}

#[derive(Clone, PartialEq)]
enum Safety {
    Safe,
    AwaitsSyncOf(Vec<Inode>),
    NeverSafe,
}

/// A folder in memory. There a sync costs nothing, and no inode is used twice.
pub fn scratch_folder() -> TempDir {
    TempDir::with_prefix_in("leasehold-power-", "/dev/shm").unwrap()
}

impl Disk {
    /// A disk on which all that is in `folder` is safe.
    pub fn read(folder: &Path) -> Self {
        let root = fs::metadata(folder).unwrap().ino();
        let mut disk =
            Self { root, folders: [root].into(), names: BTreeMap::new(), changes: Vec::new() };
        let (mut unread, mut names) = (vec![(folder.to_owned(), root)], Vec::new());
        while let Some((folder, parent)) = unread.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let (name, inode) = (entry.file_name().into_string().unwrap(), metadata.ino());
                names.push((parent, name, inode, metadata.is_dir()));
                match metadata.is_dir() {
                    true => unread.push((path, inode)),
                    false => disk.add(Change::Write(inode, 0, fs::read(path).unwrap()), vec![]),
                }
            }
        }
        disk.rename(&names);
        disk.changes.iter_mut().for_each(|(_, safety)| *safety = Safety::Safe);
        disk
    }

    pub fn is_folder(&self, inode: Inode) -> bool {
        self.folders.contains(&inode)
    }

    pub fn apply(&mut self, event: &Event) {
        match *event {
            Event::Names(ref names) => self.rename(names),
            Event::Wrote(file, offset, _, ref bytes) => {
                self.add(Change::Write(file, offset, bytes.clone()), vec![file]);
            }
            Event::Resized(file, length) => self.add(Change::Resize(file, length), vec![file]),
            Event::Synced(inode) => self.settle(inode, Safety::Safe),
            Event::SyncFailed(file) if !self.is_folder(file) => {
                self.settle(file, Safety::NeverSafe)
            }
            _ => {}
        }
    }

    fn settle(&mut self, synced: Inode, outcome: Safety) {
        for (_, safety) in &mut self.changes {
            if matches!(safety, Safety::AwaitsSyncOf(inodes) if inodes.contains(&synced)) {
                *safety = outcome.clone();
            }
        }
    }

    fn add(&mut self, change: Change, awaited: Vec<Inode>) {
        self.changes.push((change, Safety::AwaitsSyncOf(awaited)));
    }

    /// Adds what tells a listing from the last. The entries that concern one file are one change.
    fn rename(&mut self, listing: &[(Inode, String, Inode, bool)]) {
        self.folders.extend(listing.iter().filter(|listed| listed.3).map(|listed| listed.2));
        let names =
            listing.iter().map(|(parent, name, inode, _)| ((*parent, name.clone()), *inode));
        let old = std::mem::replace(&mut self.names, names.collect());
        let mut by_file = BTreeMap::<Inode, Vec<(Entry, Option<Inode>)>>::new();
        for (entry, &inode) in old.iter().filter(|(entry, _)| !self.names.contains_key(entry)) {
            by_file.entry(inode).or_default().push((entry.clone(), None));
        }
        for (entry, &inode) in
            self.names.iter().filter(|&(entry, inode)| old.get(entry) != Some(inode))
        {
            by_file.entry(inode).or_default().push((entry.clone(), Some(inode)));
        }
        for entries in by_file.into_values() {
            let folders = entries.iter().map(|((folder, _), _)| *folder).collect();
            self.add(Change::Names(entries), folders);
        }
    }

    pub fn image(&self, survival: Survival) -> Image {
        let mut rng = Rng::with_seed(if let Survival::Some(seed) = survival { seed } else { 0 });
        // With even odds for each sector, a log would never come out nearly whole.
        let odds = [0.5, 0.9, 0.99][rng.usize(..3)];
        let mut survives = |is_name: bool| match survival {
            Survival::Nothing => false,
            Survival::Everything => true,
            Survival::Names => is_name,
            Survival::Data => !is_name,
            Survival::Some(_) => rng.f64() < if is_name { 0.5 } else { odds },
        };
        let (mut names, mut files) = (BTreeMap::new(), BTreeMap::<Inode, Vec<u8>>::new());
        for (change, safety) in &self.changes {
            let is_safe = *safety == Safety::Safe;
            match change {
                Change::Write(file, offset, bytes) => {
                    let (mut at, mut rest) = (*offset, &bytes[..]);
                    while !rest.is_empty() {
                        let length =
                            if is_safe { rest.len() } else { rest.len().min(SECTOR - at % SECTOR) };
                        let part = rest.split_off(..length).unwrap();
                        if is_safe || survives(false) {
                            let content = files.entry(*file).or_default();
                            resize(content, content.len().max(at + length));
                            content[at..at + length].copy_from_slice(part);
                        }
                        at += length;
                    }
                }
                Change::Resize(file, length) if is_safe || survives(false) => {
                    resize(files.entry(*file).or_default(), *length);
                }
                Change::Names(entries) if is_safe || survives(true) => {
                    names.extend(entries.iter().map(|(entry, inode)| (entry, *inode)));
                }
                _ => {}
            }
        }

        let (mut image, mut unlisted) = (Image::new(), vec![(PathBuf::new(), self.root)]);
        while let Some((path, folder)) = unlisted.pop() {
            for ((_, name), inode) in names.iter().filter(|((parent, _), _)| *parent == folder) {
                let (path, &Some(inode)) = (path.join(name), inode) else { continue };
                let content = || files.get(&inode).cloned().unwrap_or_default();
                image.insert(path.clone(), (!self.is_folder(inode)).then(content));
                unlisted.extend(self.is_folder(inode).then_some((path, inode)));
            }
        }
        image
    }
}

/// Without optimisation, `Vec::resize` adds its bytes one by one.
fn resize(content: &mut Vec<u8>, length: usize) {
    content.truncate(length);
    content.extend_from_slice(&vec![0; length - content.len()]);
}
