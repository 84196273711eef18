//! Files as people save them: read alike, changed little, and never overwritten if unreadable.

use leasehold::Code;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::support::seeded;
use super::*;

/// The text after `edit`. Both texts have single quotes.
fn edited(text: &str, edit: impl FnOnce(&mut Value) + Send) -> String {
    let it = Fixture::holding(text.replace('\'', "\""));
    it.doc.update(edit).wait().unwrap();
    it.text().replace('"', "'")
}

fn push(array: &mut Value, item: Value) {
    array.as_array_mut().unwrap().push(item);
}

#[test]
fn every_way_of_saving_reads_alike_and_is_kept() {
    let styles: [fn(&str) -> String; 7] = [
        |text| text.to_owned(),
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace("  ", "\t"),
        |text| text.replace("  ", "    ").trim_end().to_owned(),
        |text| format!("\n\n{text}\n\n"),
        |text| text.replace([' ', '\n'], ""),
    ];
    let empty = "{\n  \"tasks\": []\n}\n";
    for style in styles {
        let it: Fixture = Fixture::holding(style(empty));
        for id in ["a", "b"] {
            it.doc.update(|board| board.tasks.push(task(id))).wait().unwrap();
        }
        assert_eq!(it.text(), style(TWO_TASKS));
        it.doc.update(|board| board.tasks[0].votes = 1).wait().unwrap();
        assert_eq!(it.text(), style(&TWO_TASKS.replacen('0', "1", 1)));
        it.doc.update(|board| board.tasks.clear()).wait().unwrap();
        assert_eq!(it.text(), style(empty));
    }
}

#[test]
fn utf_16_is_read_and_saved_as_marked_utf_8() {
    let marked = format!("\u{feff}{}", TWO_TASKS.replace("\"a", "\"é"));
    let it: Fixture =
        Fixture::holding(marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    it.doc.update(|board| board.tasks[0].votes = 1).wait().unwrap();
    assert_eq!(it.text(), marked.replacen('0', "1", 1));
}

#[test]
fn a_layout_made_by_hand_survives_and_is_copied() {
    let text = "{ 'z' :1.10,\n\n  'rows': [\n    {'id': 1, 'at': [1, 2]},\n    {'id': 2,  'at': []}\n  ] }";
    assert_eq!(edited(text, |it| it["rows"][0]["at"][1] = json!(3)), text.replace("1, 2", "1, 3"));
    assert_eq!(
        edited(text, |it| _ = it["rows"].as_array_mut().unwrap().remove(0)),
        text.replace("{'id': 1, 'at': [1, 2]},\n    ", ""),
    );
    assert_eq!(
        edited(text, |it| push(&mut it["rows"], json!({ "at": [3, 4] }))),
        text.replace("[]}", "[]},\n    {'at': [3, 4]}"),
    );
}

#[test]
fn an_unreadable_file_is_reported_with_its_place_and_never_overwritten() {
    let cases: [(&[u8], &str); 12] = [
        (
            b"{\n<<<<<<< HEAD\n\"tasks\": []\n=======\n>>>>>>> b\n}",
            "line 2 column 1: it has the conflict",
        ),
        (
            b"{\"tasks\": []}\n{\"tasks\": []}\n",
            "line 2 column 1: it has more than one value, as a JSON Lines",
        ),
        (b"{\r\n  \"tasks\": [],\r\n}", "line 3 column 1: trailing comma"),
        (b"{\n  // none\n}", "line 2 column 3: JSON has no comments"),
        (b"{\"ratio\": -Infinity}", "line 1 column 12: JSON has no NaN or Infinity"),
        (b"```json\n{}\n```", "line 1 column 1: a Markdown code fence"),
        (b"{'tasks': []}", "line 1 column 2: JSON's strings take straight double quotes"),
        (b"{\"tasks\": [", "line 1 column 11"),
        (b"{\"tasks\": []}{}", "line 1 column 14"),
        (b"{\n\"tasks\": 7}", "line 2 column 10: invalid type"),
        (b"{\n\"caf\xe9\": 1}", "line 2 column 5: it is not UTF-8"),
        (b" \n", "it is empty"),
    ];
    for (bytes, place) in cases {
        let it: Fixture = Fixture::holding(TWO_TASKS);
        let mut draft = it.doc.checkout().wait().unwrap();
        draft.tasks.clear();
        it.save(bytes);
        for error in [
            it.doc.read().wait().unwrap_err(),
            it.doc.update(|board| board.tasks.push(task("c"))).wait().unwrap_err(),
            it.doc
                .commit(&draft)
                .on_conflict(leasehold::OnConflict::PreferMine)
                .wait()
                .unwrap_err(),
        ] {
            let message = &error.report().message;
            assert_eq!(error.code(), Code::Corrupt);
            assert!(message.contains("data.json") && message.contains(place), "{message}");
        }
        assert_eq!(fs::read(it.doc.path()).unwrap(), bytes);
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![(0..3).prop_map(Value::from), r#"[ ,:"\\\[}]{0,2}"#.prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("[ab ]", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn layout_never_changes_meaning(old in any_json(), new in any_json(), pretty: bool) {
        let it = Fixture::<Value>::holding(if pretty { format!("{old:#}") } else { old.to_string() });
        it.doc.update(|value| *value = new.clone()).wait().unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&it.text()).unwrap(), new);
    }
}
