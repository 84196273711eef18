//! What a type does not know, or did not change, survives.

use serde::Deserialize;

use super::*;

#[derive(Serialize, Deserialize)]
struct Known {
    n: u128,
    ratio: f64,
}

#[derive(Serialize, Deserialize)]
struct Task {
    id: u8,
    n: u8,
}

#[derive(Serialize, Deserialize)]
struct Note {
    text: String,
    n: u8,
}

fn note(text: &str) -> Note {
    Note { text: text.into(), n: 0 }
}

const NOTES: &str = "[{'text':'a','n':0,'u':1},{'text':'b','n':0,'u':2},{'text':'c','n':0,'u':3}]";

#[test]
fn numbers_escapes_and_key_order_keep_their_spelling() {
    let text = |n: u128| {
        let long = "123456789012345678901234567890";
        format!(
            r"{{'z':1e400,'ratio':1.10,'y':[{long},-0.0],'\u006e':{n},'s':{{'\ud800':'\/'}},'z':2}}"
        )
    };
    assert_eq!(patched::<Known>(&text(u128::MAX), |known| known.n -= 1), text(u128::MAX - 1));
    assert_eq!(merged::<Known>("{'n':1,'ratio':2}", "{'n':3,'ratio':2}", &text(1)), text(3));
}

#[test]
fn a_change_to_unknown_fields_alone_conflicts_with_nothing() {
    assert_eq!(merged::<Task>("{'id':1,'n':0}", "", "{'id':1,'n':0,'u':1}"), "");
}

#[test]
fn unknown_fields_follow_ids() {
    let stored = "[{'id':1,'n':0,'u':1},{'id':2,'n':0,'u':2},{'id':3,'n':0,'u':3}]";
    let text = patched::<Vec<Task>>(stored, |tasks| {
        tasks.swap(0, 2);
        tasks[0].n = 1;
        tasks[1].id = 4;
    });
    assert_eq!(text, "[{'id':3,'n':1,'u':3},{'id':4,'n':0,'u':2},{'id':1,'n':0,'u':1}]");
}

#[test]
fn unknown_fields_follow_items_without_ids_that_move_and_change() {
    let text = patched::<Vec<Note>>(NOTES, |notes| {
        notes.remove(0);
        notes.reverse();
        notes[0].n = 1;
        notes.push(note("d"));
    });
    assert_eq!(text, "[{'text':'c','n':1,'u':3},{'text':'b','n':0,'u':2},{'text':'d','n':0}]");
}

#[test]
fn an_item_rewritten_in_place_keeps_its_unknown_fields() {
    let text = patched::<Vec<Note>>(NOTES, |notes| {
        notes[1] = note("B");
        notes.insert(0, note("z"));
    });
    assert_eq!(text, NOTES.replace("'b'", "'B'").replace('[', "[{'text':'z','n':0},"));
}

#[test]
fn a_new_item_does_not_inherit_from_one_removed_elsewhere() {
    let text = patched::<Vec<Note>>(NOTES, |notes| {
        notes.remove(0);
        notes.push(note("d"));
    });
    assert_eq!(text, "[{'text':'b','n':0,'u':2},{'text':'c','n':0,'u':3},{'text':'d','n':0}]");
}

#[test]
fn items_that_look_alike_keep_their_own_unknown_fields() {
    let stored = "[{'text':'a','n':0,'u':1},{'text':'a','n':0},{'text':'a','n':0,'u':3}]";
    let text = patched::<Vec<Note>>(stored, |notes| notes[0].n = 1);
    assert_eq!(text, stored.replacen("'n':0", "'n':1", 1));
}

#[test]
fn removing_one_of_two_items_that_look_alike_is_refused_if_they_hide_different_things() {
    let [one, two] = ["[{'text':'a','n':0}]", "[{'text':'a','n':0},{'text':'a','n':0}]"].map(j);
    let remove = |stored| super::super::patch::<Vec<Note>>(&j(stored), &two, &one, RECORD_BYTES);
    let error = remove("[{'text':'a','n':0,'u':1},{'text':'a','n':0,'u':2}]").unwrap_err();
    assert_eq!(error.code(), crate::Code::InvalidInput);
    let alike = remove("[{'text':'a','n':0,'u':1},{'text':'a','n':0,'u':1}]");
    assert_eq!(alike.unwrap(), j("[{'text':'a','n':0,'u':1}]"));
}

#[test]
fn counts_that_happen_to_meet_are_no_renumbering() {
    let tasks = |[a, b, c]: [u8; 3]| {
        format!("[{{'id':1,'n':{a},'u':1}},{{'id':2,'n':{b},'u':2}},{{'id':3,'n':{c},'u':3}}]")
    };
    let count = |tasks: &mut Vec<Task>| tasks.iter_mut().for_each(|task| task.n += 1);
    assert_eq!(patched(&tasks([0, 1, 2]), count), tasks([1, 2, 3]));
    let rotate = |tasks: &mut Vec<Task>| {
        tasks.remove(0);
        tasks.push(Task { id: 4, n: 0 });
    };
    let rotated = "[{'id':2,'n':0,'u':2},{'id':3,'n':0,'u':3},{'id':4,'n':0}]";
    assert_eq!(patched(&tasks([0, 0, 0]), rotate), rotated);
}

#[test]
fn large_arrays_merge_whole() {
    let list = |ids: &mut dyn Iterator<Item = u32>, more: &str| {
        format!("[{}]", ids.map(|id| format!("{{'id':{id}{more}}}")).collect::<Vec<_>>().join(","))
    };
    #[derive(Serialize, Deserialize)]
    struct Item {
        id: u32,
    }
    let (base, mine) = (list(&mut (0..20_000), ""), list(&mut (0..20_000).rev(), ""));
    let text = merged::<Vec<Item>>(&base, &mine, &list(&mut (1..20_000), ",'u':1"));
    assert!(text == list(&mut (1..20_000).rev(), ",'u':1"));
}

#[test]
fn items_keep_their_spelling_when_their_array_changes() {
    assert_eq!(patched::<Vec<f64>>("[1.10,2]", |it| it.insert(1, 0.5)), "[1.10,0.5,2]");
    let [stored, edited] = ["[{'b':1,'a':1}]", "[{'a':1,'b':2}]"].map(j);
    let text = crate::json::merge::patch::<Value>(&stored, &stored, &edited, RECORD_BYTES);
    assert_eq!(text.unwrap(), j("[{'b':2,'a':1}]"));
}

/// Checks that a push changes nothing else, in every list of three of these items.
#[track_caller]
fn assert_a_push_keeps<T: Serialize + DeserializeOwned + Default>(items: [&str; 4]) {
    let new = serde_json::to_string(&T::default()).unwrap().replace('"', "'");
    for n in 0..64 {
        let stored = [n % 4, n / 4 % 4, n / 16].map(|at| items[at]).join(",");
        let text = patched::<Vec<T>>(&format!("[{stored}]"), |it| it.push(T::default()));
        assert_eq!(text, format!("[{stored},{new}]"));
    }
}

#[test]
fn a_number_that_is_read_as_its_neighbour_keeps_its_digits_and_its_place() {
    assert_a_push_keeps::<f64>([
        "9007199254740993",
        "9007199254740992",
        "1",
        "1.00000000000000001",
    ]);
    assert_a_push_keeps::<f32>(["0.123456789", "0.123456790", "0.12345679", "1"]);
    assert_a_push_keeps::<Value>(["100000000000000000001", "1e20", "100000000000000000000", "1"]);

    #[derive(Default, Serialize, Deserialize)]
    struct Point {
        x: f32,
        y: f32,
    }
    assert_a_push_keeps::<Point>([
        "{'x':16777217,'y':0,'u':1}",
        "{'x':16777216,'y':0,'u':2}",
        "{'x':16777216,'y':16777217}",
        "{'x':16777217,'y':16777216,'u':3}",
    ]);
}

#[test]
fn large_arrays_are_renumbered_whole() {
    #[derive(Serialize, Deserialize)]
    struct Step {
        id: u32,
        text: String,
    }
    let steps = |first: u32| {
        let step = |n| format!("{{'id':{},'text':'step {n}','u':{n}}}", n - first);
        format!("[{}]", (first..10_000).map(step).collect::<Vec<_>>().join(","))
    };
    let text = patched::<Vec<Step>>(&steps(0), |steps| {
        steps.remove(0);
        steps.iter_mut().for_each(|step| step.id -= 1);
    });
    assert!(text == steps(1));
}
