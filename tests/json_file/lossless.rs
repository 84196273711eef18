//! What an edit of a file does not mean to change stays as it is.

use leasehold::Code;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::code;
use crate::{Board, Fixture};

#[test]
fn unknown_fields_stay_with_an_item_whose_id_changes() {
    let text = |id| format!(r#"{{"tasks": [{{"id": "{id}", "votes": 0, "cost": 1.10}}]}}"#);
    let file = Fixture::<Board>::holding(text("a"));
    file.doc.update(|board| board.tasks[0].id = "b".into()).wait().unwrap();
    assert_eq!(file.text(), text("b"));
}

#[test]
fn numbers_that_another_program_respelled_conflict_with_nothing() {
    let file = Fixture::<Value>::holding(r#"{"hours":2.0,"log":[-0.0],"rows":[{"id":1.0,"n":0}]}"#);
    let mut draft = file.doc.checkout().wait().unwrap();
    draft["hours"] = json!(3);
    draft["log"].as_array_mut().unwrap().push(json!(5));
    draft["rows"][0]["n"] = json!(1);
    file.save(r#"{"hours":2,"log":[0,4],"rows":[{"id":1,"n":0}]}"#);
    file.doc.commit(&draft).wait().unwrap();
    assert_eq!(file.text(), r#"{"hours":3,"log":[0,4,5],"rows":[{"id":1,"n":1}]}"#);
}

#[test]
fn a_raw_value_that_no_reader_could_read_is_refused_but_one_in_the_file_stays() {
    let file = Fixture::<Vec<Box<RawValue>>>::holding("[1e400,0]");
    let push = |json: &str| {
        let raw = RawValue::from_string(json.into()).unwrap();
        file.doc.update(move |list| list.push(raw.clone())).wait()
    };
    assert_eq!(code(push("1e999")), Code::InvalidInput);
    assert_eq!(code(push(r#""\ud83d""#)), Code::InvalidInput);
    push("1").unwrap();
    assert_eq!(file.text(), "[1e400,0,1]");
}

#[test]
fn edits_beside_a_repeated_id_both_stand() {
    let tasks = ["x", "a", "x", "b"].map(crate::task).to_vec();
    let file = Fixture::<Board>::holding(json!(Board { tasks }).to_string());
    let drafts = [1, 3].map(|at| {
        let mut draft = file.doc.checkout().wait().unwrap();
        draft.tasks[at].votes += 1;
        draft
    });
    for draft in &drafts {
        file.doc.commit(draft).wait().unwrap();
    }
    assert_eq!(file.summary(), "x0 a1 x0 b1");
}
