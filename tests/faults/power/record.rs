//! Runs a child under `recorder.c`, and reads what that and the child have written down.

use std::fs::{self, File};
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;

use leasehold::{Code, Fence};
use serde::{Deserialize, Serialize};

use super::disk::{Disk, Inode, Survival, scratch_folder};
use super::{State, Subject};
use crate::support::Child;

/// The path of the recorder, which each run of this program builds once.
static RECORDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("recorder.so");
    let unfinished = library.with_extension(process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/power/recorder.c");
    let mut build = Command::new("cc");
    build.args(["-shared", "-fPIC", "-Wall", source, "-o"]).arg(&unfinished);
    assert!(build.status().expect("there is no C compiler").success());
    fs::rename(unfinished, &library).unwrap();
    library
});

/// What goes wrong with a call.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It fails with `EIO`.
    Error,
    /// It fails, and so does each call after it until the step returns. Writes find the disk full.
    Outage,
    /// The process is killed just before it. Another takes over, and finds all that was not synced.
    Kill,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Error, Self::Outage, Self::Kill];
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call {
    Write,
    Resize,
    Sync,
    /// It makes a folder or a link, renames, or removes.
    Name,
}

/// One line of the log.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A call is about to be made.
    Call(Call),
    /// That call is the one that goes wrong.
    Fault,
    /// All that is below the folder now: its parent, its name, itself, and whether it is a folder.
    Names(Vec<(Inode, String, Inode, bool)>),
    /// An offset and a length. The bytes follow the line.
    Wrote(Inode, usize, usize, #[serde(skip)] Vec<u8>),
    Resized(Inode, usize),
    Synced(Inode),
    SyncFailed(Inode),
    Note(Note),
}

/// What the child says of its steps.
#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    Begins(usize),
    Succeeds,
    Fails(Code),
    Granted(Fence),
    Sees(State),
}

/// The child's end of the log.
pub struct Notebook(File);

impl Notebook {
    pub fn open(log: &Path) -> Self {
        Self(File::options().append(true).open(log).unwrap())
    }

    pub fn note(&self, note: Note) {
        let line = serde_json::to_string(&Event::Note(note)).unwrap() + "\n";
        (&self.0).write_all(line.as_bytes()).unwrap();
    }
}

/// One run through the steps of a subject.
pub struct Record {
    pub start: Disk,
    pub state: State,
    pub events: Vec<Event>,
    pub has_fault: bool,
}

impl Record {
    /// Takes up to `steps` steps. `fault` names a call by its number.
    pub fn of(subject: &impl Subject, steps: usize, fault: Option<(Fault, usize)>) -> Self {
        let scratch = scratch_folder();
        let [folder, log] = ["folder", "log"].map(|name| scratch.path().join(name));
        fs::create_dir(&folder).and_then(|()| fs::write(&log, "")).unwrap();
        let (state, start) = (subject.prepare(&folder), Disk::read(&folder));
        let spawn = |first_step: usize, fault: Option<(Fault, usize)>| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .env("LD_PRELOAD", &*RECORDER)
                .env("RECORDER_FOLDER", &folder)
                .env("RECORDER_LOG", &log);
            command
                .envs(fault.map(|(fault, call)| ("RECORDER_FAULT", format!("{fault:?} {call}"))));
            let paths = [&folder, &log].map(|path| path.display().to_string());
            Child::spawn_as(
                &mut command,
                paths.into_iter().chain([first_step, steps].map(|n| n.to_string())),
            )
        };
        let mut child = spawn(0, fault);
        if let Some((Fault::Kill, _)) = fault
            && child.is_killed()
        {
            let is_success = |event: &&Event| matches!(event, Event::Note(Note::Succeeds));
            child = spawn(read(&log).iter().filter(is_success).count(), None);
        }
        child.join();

        let record = Self { start, state, events: read(&log), has_fault: fault.is_some() };
        record.assert_explains(&folder);
        record
    }

    /// Each call, after the number of its step.
    pub fn calls(&self) -> impl Iterator<Item = (usize, Call)> {
        let mut step = 0;
        self.events.iter().filter_map(move |event| {
            if let Event::Note(Note::Begins(number)) = event {
                step = *number;
            }
            if let Event::Call(call) = event { Some((step, *call)) } else { None }
        })
    }

    /// Fails if the child has a way to write that the recorder misses.
    fn assert_explains(&self, folder: &Path) {
        let mut disk = self.start.clone();
        self.events.iter().for_each(|event| disk.apply(event));
        let replayed = disk.image(Survival::Everything);
        for (path, content) in Disk::read(folder).image(Survival::Everything) {
            // SQLite maps the index of its log into memory, and builds it anew after a crash.
            let is_mapped = path.to_str().unwrap().ends_with("-shm");
            assert!(
                is_mapped || replayed.get(&path) == Some(&content),
                "the record misses a change to {path:?}"
            );
        }
    }
}

fn read(log: &Path) -> Vec<Event> {
    let log = fs::read(log).unwrap();
    let (mut rest, mut events) = (&log[..], Vec::new());
    while let Some(line) = (&mut rest).lines().next() {
        let mut event = serde_json::from_str(&line.unwrap()).unwrap();
        if let Event::Wrote(_, _, length, bytes) = &mut event {
            *bytes = rest.split_off(..*length).unwrap().to_vec();
        }
        events.push(event);
    }
    events
}
