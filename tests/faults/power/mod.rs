//! Power cuts and I/O errors at each write and sync.
//!
//! A child takes a [`Subject`] through its steps, and repeats a step until it is acknowledged, as a
//! client would. A [`record`] is kept of what the child does to its folder and of what it is told. From
//! that, [`disk`] works out what a power cut could have left at each moment. Each such image is opened
//! with the real library, and has to show the state before the step that was under way or the one after
//! it. Once a step has been acknowledged only the second will do, and after a plain error only the first.
//!
//! The first run has no fault. In each further run one call goes wrong, and the power is cut after that.
//! A test tries one [`Fault`] on every sync and change of a name, and on a sample of the writes.
//! `scripts/power-cuts` tries every fault on every call, with more images of each moment.
//!
//! Left out are a disk that lies about a sync, damage to sectors that were not being written, and a second
//! fault in one run.

mod database;
mod disk;
mod files;
mod record;

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use fastrand::Rng;
use leasehold::{Code, Fence, Result};

use self::disk::{Disk, Image, Survival, scratch_folder};
use self::record::{Call, Event, Fault, Note, Notebook, Record};
use crate::support::{Role, child_role};
use crate::totals::Totals;

/// A short run lets one write in this many go wrong.
const WRITE_STRIDE: usize = 23;
/// With fewer calls than this, even a short run tries every fault on each sync.
const FEW_CALLS: usize = 100;

/// What a user can see of a subject, as texts by their names.
type State = BTreeMap<String, String>;

/// Something that keeps its state in a folder.
trait Subject {
    type Handle;

    /// Whether any entry of its state may go missing.
    const MAY_FORGET: bool = false;

    /// Fills the folder before the first step, and gives the state that this makes.
    fn prepare(&self, _folder: &Path) -> State {
        State::new()
    }

    fn open(&self, folder: &Path) -> Result<Self::Handle>;

    fn close(&self, _handle: Self::Handle) {}

    fn steps(&self) -> Vec<Step<Self::Handle>>;

    /// Reads the state. It syncs nothing, so that it cannot hide a sync that is missing.
    fn observe(&self, handle: &Self::Handle) -> Result<State>;

    /// Checks that it can be written again after a power cut. Gives the next fence, if it has fences.
    fn resume(&self, handle: &Self::Handle) -> Result<Option<Fence>>;
}

/// One change that is made whole or not at all, and that is safe to repeat.
struct Step<H> {
    name: &'static str,
    /// The entries of the state that it sets. An empty text removes one.
    changes: Vec<(&'static str, String)>,
    run: fn(&H, &Notebook) -> Result<()>,
    /// Whether the handle is closed afterwards.
    closes: bool,
}

impl<H> Step<H> {
    fn new(name: &'static str, run: fn(&H, &Notebook) -> Result<()>) -> Self {
        Self { name, changes: Vec::new(), run, closes: false }
    }

    fn sets(mut self, entry: &'static str, text: impl ToString) -> Self {
        self.changes.push((entry, text.to_string()));
        self
    }

    fn removes(self, entry: &'static str) -> Self {
        self.sets(entry, "")
    }

    fn then_close(self) -> Self {
        Self { closes: true, ..self }
    }
}

/// Text that takes several sectors, no two of them alike.
fn long_text(mark: &str, bytes: usize) -> String {
    (0..).flat_map(|n| format!("{mark}{n} ").into_bytes()).take(bytes).map(char::from).collect()
}

/// The whole test of a subject.
fn assert_survives(subject: &impl Subject) {
    if let Some(role) = child_role() {
        return take_steps(subject, &role);
    }
    let is_thorough = env::var_os("LEASEHOLD_POWER_THOROUGH").is_some();
    let mut judge = Judge::new(subject, is_thorough);
    let sound = Record::of(subject, usize::MAX, None);
    judge.check(&sound).unwrap_or_else(|why| panic!("with no fault, {why}"));

    let mut failures = Vec::new();
    let calls: Vec<_> = sound.calls().collect();
    for (number, &(step, call)) in calls.iter().enumerate() {
        let faults = match call {
            _ if is_thorough => &Fault::ALL[..],
            Call::Write if number % WRITE_STRIDE != 0 => &[],
            Call::Sync if calls.len() < FEW_CALLS => &Fault::ALL[..],
            _ => &Fault::ALL[number % 3..][..1],
        };
        for &fault in faults {
            let verdict = judge.check(&Record::of(subject, step + 2, Some((fault, number))));
            let explain = |why| format!("after {fault:?} at call {number}, a {call:?}, {why}");
            failures.extend(verdict.err().map(explain));
        }
    }
    println!("totals: calls={}{}", calls.len(), judge.totals);
    assert!(failures.is_empty(), "{} runs failed:\n{}", failures.len(), failures.join("\n"));
    assert!(judge.totals.get("errors") > 0, "no fault has made a step fail");
}

/// Checks the simulation itself: it has to find fault with a run, once `is_dropped` events are left out.
fn assert_is_caught(subject: &impl Subject, is_dropped: &[fn(&Event, &Disk) -> bool]) {
    if let Some(role) = child_role() {
        return take_steps(subject, &role);
    }
    for is_dropped in is_dropped {
        let mut record = Record::of(subject, usize::MAX, None);
        let mut disk = record.start.clone();
        record.events.retain(|event| {
            disk.apply(event);
            !is_dropped(event, &disk)
        });
        assert!(Judge::new(subject, false).check(&record).is_err(), "the bug has gone unnoticed");
    }
}

fn is_sync_of_a_file(event: &Event, disk: &Disk) -> bool {
    matches!(*event, Event::Synced(inode) if !disk.is_folder(inode))
}

fn is_sync_of_a_folder(event: &Event, disk: &Disk) -> bool {
    matches!(*event, Event::Synced(inode) if disk.is_folder(inode))
}

/// The child's whole life.
fn take_steps(subject: &impl Subject, role: &Role) {
    let [folder, log, first, end] = &role.args[..] else { panic!("not a child's arguments") };
    let (notebook, mut handle) = (Notebook::open(log.as_ref()), None);
    let (steps, [first, end]) = (subject.steps(), [first, end].map(|it| it.parse().unwrap()));
    for (number, step) in steps.iter().enumerate().take(end).skip(first) {
        for is_repeat in [false, true] {
            notebook.note(Note::Begins(number));
            let mut attempt = || match &handle {
                Some(open) => (step.run)(open, &notebook),
                None => (step.run)(handle.insert(subject.open(folder.as_ref())?), &notebook),
            };
            let outcome = attempt();
            notebook.note(
                outcome
                    .as_ref()
                    .map_or_else(|error| Note::Fails(error.code()), |()| Note::Succeeds),
            );
            assert!(
                !is_repeat || outcome.is_ok(),
                "the step {:?} fails again: {outcome:?}",
                step.name
            );
            if let Some(open) = handle.as_ref().filter(|_| is_repeat || outcome.is_err()) {
                notebook.note(Note::Sees(subject.observe(open).unwrap()));
            }
            if outcome.is_ok() {
                break;
            }
        }
        handle.take_if(|_| step.closes).into_iter().for_each(|open| subject.close(open));
    }
    handle.into_iter().for_each(|open| subject.close(open));
}

/// What an image turned out to hold.
type Recovered = (State, Option<Fence>);

struct Judge<'a, S> {
    subject: &'a S,
    is_thorough: bool,
    /// The last few images. Most moments give the same as the one before.
    known: BTreeMap<Image, Recovered>,
    rng: Rng,
    totals: Totals,
}

/// What the child has been told so far.
struct Promises {
    /// The states that may be seen. There are two while a step may or may not have been made.
    states: Vec<State>,
    /// The same, for when the attempt that is under way ends in a plain error.
    before_attempt: Vec<State>,
    fence: Option<Fence>,
    step: &'static str,
}

impl<'a, S: Subject> Judge<'a, S> {
    fn new(subject: &'a S, is_thorough: bool) -> Self {
        let (known, totals) = Default::default();
        Self { subject, is_thorough, known, rng: Rng::with_seed(0), totals }
    }

    /// Cuts the power at each moment of a run. If it has a fault, that begins there.
    fn check(&mut self, record: &Record) -> Result<(), String> {
        let (steps, mut disk) = (self.subject.steps(), record.start.clone());
        let states = vec![record.state.clone()];
        let mut promises = Promises { before_attempt: vec![], states, fence: None, step: "" };
        let mut syncs_since_fault = None;
        self.totals.add("runs", 1);
        for (at, event) in record.events.iter().enumerate() {
            disk.apply(event);
            match event {
                Event::Fault => syncs_since_fault = Some(0),
                Event::Call(Call::Sync) => syncs_since_fault = syncs_since_fault.map(|n| n + 1),
                Event::Note(note) => {
                    self.totals.add("errors", matches!(note, Note::Fails(_)).into());
                    self.follow(note, &steps, &mut promises)?;
                }
                _ => {}
            }
            if record.has_fault && syncs_since_fault.is_none() {
                continue;
            }
            for survival in self.survivals(event, syncs_since_fault) {
                self.cut(&disk, survival, &promises).map_err(|why| {
                    format!(
                        "a cut at event {at} of {:?} that keeps {survival:?} {why}",
                        promises.step
                    )
                })?;
            }
        }
        [Survival::Nothing, Survival::Everything].into_iter().try_for_each(|survival| {
            let cut = self.cut(&disk, survival, &promises);
            cut.map_err(|why| format!("a cut at the end that keeps {survival:?} {why}"))
        })
    }

    /// The images to try after an event.
    ///
    /// What is not safe only grows until a sync, so the moment before that can stand for those since the last.
    fn survivals(&mut self, event: &Event, syncs_since_fault: Option<usize>) -> Vec<Survival> {
        use Survival::{Data, Everything, Names, Nothing};
        let (fixed, drawn): (&[_], _) = match (event, syncs_since_fault) {
            (Event::Note(_), _) if self.is_thorough => (&[Nothing, Names, Data], 1),
            (Event::Note(_), _) => (&[Nothing], 0),
            (Event::Call(Call::Sync), None) if self.is_thorough => (&[Nothing, Names, Data], 32),
            (Event::Call(Call::Sync), None) => (&[Nothing, Names, Data], 1),
            (Event::Call(Call::Sync), Some(..6)) if self.is_thorough => {
                (&[Nothing, Names, Data], 3)
            }
            (Event::Call(Call::Sync), Some(..3)) => (&[], 1),
            (Event::Wrote(..) | Event::Resized(..), None) if self.is_thorough => (&[Everything], 2),
            (Event::Names(_), None) => (&[Everything], 0),
            _ => (&[], 0),
        };
        fixed.iter().copied().chain((0..drawn).map(|_| Survival::Some(self.rng.u64(..)))).collect()
    }

    fn follow(
        &self,
        note: &Note,
        steps: &[Step<S::Handle>],
        promises: &mut Promises,
    ) -> Result<(), String> {
        let Promises { states, before_attempt, fence, step } = promises;
        match note {
            Note::Begins(number) => {
                let mut next = states[0].clone();
                next.extend(
                    steps[*number]
                        .changes
                        .iter()
                        .map(|(entry, text)| (entry.to_string(), text.clone())),
                );
                next.retain(|_, text| !text.is_empty());
                (*before_attempt, *step) = (states.clone(), steps[*number].name);
                states.truncate(1);
                states.push(next);
            }
            Note::Succeeds => drop(states.remove(0)),
            Note::Fails(Code::OutcomeUnknown) => {}
            Note::Fails(Code::Storage) => states.clone_from(before_attempt),
            Note::Fails(code) => return Err(format!("{step:?} fails with {code}")),
            Note::Granted(given) if fence.replace(*given) >= Some(*given) => {
                return Err(format!("{step:?} is given the fence {given}, which is not new"));
            }
            Note::Granted(_) => {}
            Note::Sees(state) => {
                let seen = Self::compare(state, states);
                return seen.map_err(|why| format!("a read after {step:?} {why}"));
            }
        }
        Ok(())
    }

    fn cut(&mut self, disk: &Disk, survival: Survival, promises: &Promises) -> Result<(), String> {
        let image = disk.image(survival);
        let (state, fence) = match self.known.get(&image) {
            Some(known) => known.clone(),
            None => {
                let recovered = self.recover(&image).map_err(|error| format!("gives {error}"))?;
                if self.known.len() == 32 {
                    self.known.clear();
                }
                self.known.insert(image, recovered.clone());
                recovered
            }
        };
        match fence.filter(|&fence| Some(fence) <= promises.fence) {
            Some(fence) => Err(format!("gives the fence {fence} again")),
            None => Self::compare(&state, &promises.states),
        }
    }

    fn recover(&mut self, image: &Image) -> Result<Recovered> {
        self.totals.add("images", 1);
        let folder = scratch_folder();
        for (path, content) in image {
            let path = folder.path().join(path);
            content
                .as_ref()
                .map_or_else(|| fs::create_dir(&path), |it| fs::write(&path, it))
                .unwrap();
        }
        let handle = self.subject.open(folder.path())?;
        let recovered = (self.subject.observe(&handle)?, self.subject.resume(&handle)?);
        self.subject.close(handle);
        Ok(recovered)
    }

    fn compare(found: &State, allowed: &[State]) -> Result<(), String> {
        let differences = |expected: &State| {
            let entries = found.keys().chain(expected.keys().filter(|_| !S::MAY_FORGET));
            let differing = entries.filter(|&entry| found.get(entry) != expected.get(entry));
            let start = |text: Option<&String>| text.map(|text| format!("{text:.20}"));
            let both = |entry| (entry, (start(found.get(entry)), start(expected.get(entry))));
            differing
                .map(both)
                .map(|(entry, texts)| (entry.clone(), texts))
                .collect::<BTreeMap<_, _>>()
        };
        match allowed.iter().map(differences).min_by_key(BTreeMap::len) {
            Some(wrong) if !wrong.is_empty() => Err(format!("shows (found, expected) {wrong:?}")),
            _ => Ok(()),
        }
    }
}
