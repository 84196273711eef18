//! Two edits of a type that uses much of serde, stored with fields that the type does not know.
#![no_main]

mod record;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arbitrary::Arbitrary;
use leasehold::OnConflict::{Fail, PreferCurrent, PreferMine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// So few values that the two sides often meet.
#[derive(
    Arbitrary,
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
)]
enum Atom {
    #[default]
    A,
    B,
    C,
    D,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Board {
    #[serde(alias = "name")]
    title: Atom,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    log: Vec<Atom>,
    tags: HashSet<Atom>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    states: BTreeMap<Atom, Internal>,
    tasks: Vec<Task>,
    notes: Vec<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    external: Option<External>,
    adjacent: Option<Adjacent>,
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Task {
    id: Atom,
    /// Always as `id`, so that no edit looks like a renumbering.
    #[arbitrary(default)]
    name: Atom,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    tags: BTreeSet<Atom>,
    #[serde(flatten)]
    state: Internal,
}

#[derive(Arbitrary, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    x: Atom,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<Atom>,
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Internal {
    Unit,
    Note(Note),
    Pair { x: Atom, z: Atom },
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Note(Note),
    Pair(Atom, Atom),
}

#[derive(Arbitrary, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "of")]
enum Adjacent {
    Unit,
    Note(Note),
    Pair { x: Atom, z: Atom },
}

#[derive(Arbitrary, Debug)]
enum Edit {
    Title(Atom),
    Log(Option<Atom>),
    Tag(Atom),
    State(Atom, Option<Internal>),
    Task(Task),
    DropTask(Atom),
    Note(u8, Option<Note>),
    Reverse,
    External(Option<External>),
    Adjacent(Option<Adjacent>),
}

impl Board {
    fn edited(&self, edits: Vec<Edit>) -> Self {
        let mut board = self.clone();
        edits.into_iter().for_each(|edit| board.apply(edit));
        board
    }

    fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Title(title) => self.title = title,
            Edit::Log(Some(entry)) => self.log.push(entry),
            Edit::Log(None) => self.log.clear(),
            Edit::Tag(tag) => _ = self.tags.remove(&tag) || self.tags.insert(tag),
            Edit::State(key, Some(state)) => _ = self.states.insert(key, state),
            Edit::State(key, None) => _ = self.states.remove(&key),
            Edit::Task(task) => match self.tasks.iter_mut().find(|old| old.id == task.id) {
                Some(old) => *old = Task { name: task.id, ..task },
                None => self.tasks.push(Task { name: task.id, ..task }),
            },
            Edit::DropTask(id) => self.tasks.retain(|task| task.id != id),
            Edit::Note(at, note) => {
                let at = usize::from(at % 4).min(self.notes.len());
                self.notes.splice(at..(at + 1).min(self.notes.len()), note);
            }
            Edit::Reverse => self.tasks.reverse(),
            Edit::External(external) => self.external = external,
            Edit::Adjacent(adjacent) => self.adjacent = adjacent,
        }
    }

    /// The text as a later version of the type might have written it.
    fn stored(&self) -> String {
        let mut json = json!(self);
        json["name"] = json.as_object_mut().unwrap().remove("title").unwrap();
        json["unknown"] = json!([1.5]);
        for task in json["tasks"].as_array_mut().unwrap() {
            task["unknown"] = task["id"].clone();
        }
        json.to_string()
    }

    /// Reads what became of this board, in which its unknown fields must still be.
    fn successor(&self, text: &str) -> Self {
        let json: Value = serde_json::from_str(text).unwrap();
        assert_eq!(json["unknown"], json!([1.5]), "{text}");
        for task in json["tasks"].as_array().unwrap() {
            let was_stored = self.tasks.iter().any(|old| json!(old.id) == task["id"]);
            assert_eq!(task.get("unknown"), was_stored.then_some(&task["id"]), "{text}");
        }
        serde_json::from_str(text).unwrap()
    }

    /// Each part that can be edited apart from the others, by its pointer.
    fn parts(&self) -> BTreeMap<String, Value> {
        let Self { title, log, tags, states, tasks, notes, external, adjacent } = self;
        let fields = json!({
            "title": title, "log": log, "notes": notes, "external": external, "adjacent": adjacent,
        });
        (fields.as_object().unwrap().iter().map(|(name, it)| (format!("/{name}"), it.clone())))
            .chain(tags.iter().map(|tag| (format!("/tags/{tag:?}"), json!(true))))
            .chain(states.iter().map(|(key, it)| (format!("/states/{key:?}"), json!(it))))
            .chain(tasks.iter().map(|task| (format!("/tasks/{:?}", task.id), json!(task))))
            .collect()
    }
}

/// `None` for a write that was refused because a new task looks like a removed one.
fn unless_unclear<T>(outcome: leasehold::Result<T>) -> Option<T> {
    match outcome {
        Err(error) if error.report().message.starts_with("it is not clear") => None,
        outcome => Some(outcome.unwrap()),
    }
}

libfuzzer_sys::fuzz_target!(|edits: [Vec<Edit>; 3]| {
    let [start, mine, current] = edits;
    let base = Board::default().edited(start);
    let (mine, current) = (base.edited(mine), base.edited(current));
    let stored = current.stored();
    let Some(updated) = unless_unclear(record::update(&stored, &mine)) else { return };
    assert_eq!(current.successor(&updated), mine);

    let sides = [&base, &mine, &current].map(Board::parts);
    let merge = |on_conflict| unless_unclear(record::merge(&base, &mine, &stored, on_conflict));
    let Some((_, refused)) = merge(Fail) else { return };
    for (on_conflict, preferred) in [(PreferMine, 1), (PreferCurrent, 2)] {
        let Some((text, overridden)) = merge(on_conflict) else { return };
        assert_eq!(overridden.is_empty(), refused.is_empty());
        let merged = current.successor(&text).parts();
        for part in sides.iter().chain([&merged]).flat_map(BTreeMap::keys) {
            let found @ [base, mine, current] = sides.each_ref().map(|side| side.get(part));
            let merged = merged.get(part);
            let context = || format!("{part} of {found:?}, with {overridden:?}");
            if base == mine || base == current {
                // What one side changed stands, whatever conflicts elsewhere.
                assert_eq!(merged, if base == mine { current } else { mine }, "{}", context());
            } else if let [Some(base), Some(side), Some(merged)] = [base, found[preferred], merged]
                && base.get("type") != side.get("type")
            {
                assert_eq!(merged.get("type"), side.get("type"), "{}", context());
            }
        }
    }
});
