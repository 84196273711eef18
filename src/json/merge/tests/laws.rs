//! What holds for every merge.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, contextualize_config};
use serde::Deserialize;
use serde_json::json;

use super::OnConflict::{Fail, PreferCurrent, PreferMine};
use super::*;
use crate::json::merge::{patch, restore_numbers, whole_conflict};
use crate::json::tree::Json;

/// Values from so few parts that independent ones often overlap.
fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(json!(null)),
        (0..3).prop_map(Value::from),
        "[a\"é]".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let item = |(id, value)| json!({ "id": id, "v": value });
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((0..5, inner.clone()).prop_map(item), 0..4).prop_map(Value::from),
            btree_map("[ab/]|id", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn run(sides: [&Value; 3], on_conflict: OnConflict) -> (Option<Value>, usize) {
    let sides = sides.map(Value::to_string);
    let outcome = outcome::<Value>(sides.each_ref().map(String::as_str), on_conflict);
    (outcome.text.as_deref().map(value), outcome.conflicts.len())
}

/// The model: for each item's id, its fields.
type Board = BTreeMap<u8, BTreeMap<String, u8>>;

/// Sets or removes a field of an item, or removes the item.
type Edit = (u8, Option<(String, Option<u8>)>);

fn any_board() -> impl Strategy<Value = Board> {
    btree_map(0..5u8, btree_map("[abc]", 0..3u8, 0..3), 0..5)
}

fn any_edits() -> impl Strategy<Value = Vec<Edit>> {
    use proptest::option::weighted;
    vec((0..5u8, weighted(0.8, ("[abc]", weighted(0.8, 0..3u8)))), 0..5)
}

fn edited<'a>(board: &Board, edits: impl IntoIterator<Item = &'a Edit>) -> Board {
    let mut board = board.clone();
    for (id, edit) in edits.into_iter().cloned() {
        match edit {
            None => _ = board.remove(&id),
            Some((field, None)) => _ = board.entry(id).or_default().remove(&field),
            Some((field, Some(n))) => _ = board.entry(id).or_default().insert(field, n),
        }
    }
    board
}

fn to_json(board: &Board) -> Value {
    board
        .iter()
        .map(|(id, fields)| json!({ "id": id, "name": format!("item {id}"), "fields": fields }))
        .collect()
}

#[derive(Serialize, Deserialize)]
struct Item {
    id: u8,
    name: String,
    fields: BTreeMap<String, u8>,
}

fn to_board(json: Option<Value>) -> Board {
    let items: Vec<Item> = serde_json::from_value(json.unwrap()).unwrap();
    let len = items.len();
    let board: Board = items.into_iter().map(|item| (item.id, item.fields)).collect();
    assert_eq!(board.len(), len, "an id came out twice");
    board
}

/// The rule for one place, stated apart from the code: `None` is a conflict.
fn pick<T: PartialEq>([base, mine, current]: [T; 3]) -> Option<T> {
    if mine == base || mine == current { Some(current) } else { (current == base).then_some(mine) }
}

proptest! {
    #![proptest_config(contextualize_config(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(0x1ea5e),
        failure_persistence: None,
        ..Config::default()
    }))]

    #[test]
    fn an_unchanged_side_yields_the_other(base in any_json(), other in any_json()) {
        prop_assert_eq!(run([&base, &base, &other], Fail), (Some(other.clone()), 0));
        prop_assert_eq!(run([&base, &other, &base], Fail), (Some(other), 0));
    }

    #[test]
    fn conflicts_do_not_depend_on_sides_or_preference(b in any_json(), m in any_json(), c in any_json()) {
        let conflicts = run([&b, &m, &c], Fail).1;
        prop_assert_eq!(run([&b, &c, &m], Fail).1, conflicts);
        prop_assert_eq!(run([&b, &m, &c], PreferMine).1, conflicts);
        prop_assert_eq!(run([&b, &m, &c], PreferCurrent).1, conflicts);
    }

    #[test]
    fn disjoint_edits_commute(base in any_board(), edits in any_edits(), more in any_edits()) {
        let all = || edits.iter().chain(&more);
        let [even, odd] = [0, 1].map(|n| to_json(&edited(&base, all().filter(|e| e.0 % 2 == n))));
        for [mine, current] in [[&even, &odd], [&odd, &even]] {
            let (merged, conflicts) = run([&to_json(&base), mine, current], Fail);
            prop_assert_eq!((to_board(merged), conflicts), (edited(&base, all()), 0));
        }
    }

    #[test]
    fn every_edit_is_in_the_result_or_in_a_conflict(
        base in any_board(), mine in any_edits(), current in any_edits(),
    ) {
        let sides = [base.clone(), edited(&base, &mine), edited(&base, &current)];
        let (mut expected, mut conflicts) = (Board::new(), 0);
        for id in 0..5 {
            let items = sides.each_ref().map(|side| side.get(&id));
            let item = if let [Some(b), Some(m), Some(c)] = items {
                Some(["a", "b", "c"].into_iter().filter_map(|key| {
                    let picked = pick([b, m, c].map(|side| side.get(key)));
                    conflicts += usize::from(picked.is_none());
                    Some((key.to_owned(), *picked.unwrap_or(m.get(key))?))
                }).collect())
            } else {
                conflicts += usize::from(pick(items).is_none());
                pick(items).unwrap_or(items[1]).cloned()
            };
            expected.extend(item.map(|item| (id, item)));
        }
        let (merged, found) = run(sides.each_ref().map(to_json).each_ref(), PreferMine);
        prop_assert_eq!((to_board(merged), found), (expected, conflicts));
    }

    #[test]
    fn unknown_fields_stay_with_their_items(base in any_board(), edits in any_edits(), turn in 0..5usize) {
        let mut stored = to_json(&base);
        for item in stored.as_array_mut().unwrap() {
            item["unknown"] = item["id"].clone();
        }
        let after = edited(&base, &edits);
        let mut items: Vec<Item> = serde_json::from_value(to_json(&after)).unwrap();
        let turn = turn.min(items.len());
        items.rotate_left(turn);
        let seen: Vec<Item> = serde_json::from_value(to_json(&base)).unwrap();
        let [seen, items] = [seen, items].map(|it| json::encode(&it, RECORD_BYTES).unwrap());
        let Ok(text) = patch::<Vec<Item>>(&stored.to_string(), &seen, &items, RECORD_BYTES) else {
            // A new item with a removed one's fields may be that one, renumbered and renamed.
            let removed = || base.iter().filter(|(id, _)| !after.contains_key(id));
            let mut added = after.iter().filter(|(id, _)| !base.contains_key(id));
            prop_assert!(added.any(|new| removed().any(|old| old.1 == new.1)));
            return Ok(());
        };
        for item in value(&text).as_array().unwrap() {
            let was_stored = base.contains_key(&(item["id"].as_u64().unwrap() as u8));
            prop_assert_eq!(item.get("unknown"), was_stored.then_some(&item["id"]));
        }
        prop_assert_eq!(to_board(Some(value(&text))), edited(&base, &edits));
    }

    #[test]
    fn renumbered_items_keep_their_unknown_fields_or_the_write_is_refused(
        len in 1..7u8,
        names in Just(Vec::from_iter(0..8u8)).prop_shuffle(),
        ids in Just(Vec::from_iter(0..9u8)).prop_shuffle(),
        kept in 0..8usize,
    ) {
        let item = |id, name| json!({ "id": id, "name": format!("item {name}"), "fields": {} });
        let seen: Value = (0..len).map(|n| item(n, n)).collect();
        let mut stored = seen.clone();
        for item in stored.as_array_mut().unwrap() {
            item["unknown"] = item["name"].clone();
        }
        let only_renumbered = Vec::from_iter(0..len);
        for names in [&names[..kept], &only_renumbered] {
            let edited: Value = ids.iter().zip(names).map(|(&id, &name)| item(id, name)).collect();
            let [stored, seen, edited] = [&stored, &seen, &edited].map(Value::to_string);
            let Ok(text) = patch::<Vec<Item>>(&stored, &seen, &edited, RECORD_BYTES) else {
                prop_assert_ne!(names, &only_renumbered);
                continue;
            };
            for (item, &name) in value(&text).as_array().unwrap().iter().zip(names) {
                prop_assert!(name >= len || item["unknown"] == item["name"], "{}", text);
            }
        }
    }

    #[test]
    fn a_trip_through_javascript_changes_no_merge(
        base in any_board(), mine in any_edits(), current in any_edits(), has_others: bool,
    ) {
        // Every id and some values are numbers that the trip changes.
        let text = |board: &Board, [id, one]: [&str; 2]| {
            let text = to_json(board).to_string().replace(r#""id":"#, r#""id":123456789"#);
            let text = (0..5).fold(text, |text, n| text.replace(&format!("789{n}"), &format!("789{n}{id}")));
            text.replace(":1,", &format!(":{one},")).replace(":1}", &format!(":{one}}}"))
        };
        let exact = ["123456789", "1.0"];
        let host = |board| {
            let rounded = |number: &Value| format!("{}", number.as_u64().unwrap() as f64);
            let items = value(&text(board, exact));
            let ids = items.as_array().unwrap().iter().map(|item| &item["id"]);
            ids.fold(text(board, [exact[0], "1"]), |text, id| text.replace(&id.to_string(), &rounded(id)))
        };
        // A host could not write the exact id of a new item.
        let mine = edited(&base, mine.iter().filter(|edit| base.contains_key(&edit.0)));
        let stored = text(&edited(&base, current.iter().filter(|_| has_others)), exact);
        let merge = |[base, mine]: [String; 2]| {
            let outcome = outcome::<Value>([&base, &mine, &stored], PreferCurrent);
            (outcome.text.unwrap(), outcome.conflicts.len())
        };
        let handed_back = [host(&base), host(&mine)];
        let restored = restore_numbers(&handed_back[0], &handed_back[1], &stored, !has_others);
        let (text_by_host, conflicts_by_host) = merge(restored.unwrap().unwrap_or(handed_back));
        let (text, conflicts) = merge([text(&base, exact), text(&mine, exact)]);
        prop_assert!(Json::trusted(&text).equivalent(Json::trusted(&text_by_host)), "{} {}", text, text_by_host);
        prop_assert_eq!(conflicts_by_host, conflicts);
    }

    #[test]
    fn a_repeated_id_changes_no_merge_of_other_items(
        base in any_board(), mine in any_edits(), current in any_edits(),
    ) {
        let sides = [base.clone(), edited(&base, &mine), edited(&base, &current)].map(|it| to_json(&it));
        let with_twins = |side: &Value| {
            let twin = |n| json!({ "id": 9, "n": n });
            [twin(1)].into_iter().chain(side.as_array().unwrap().clone()).chain([twin(2)]).collect::<Value>()
        };
        let (merged, conflicts) = run(sides.each_ref(), PreferMine);
        let beside_twins = run(sides.each_ref().map(with_twins).each_ref(), PreferMine);
        prop_assert_eq!(beside_twins, (merged.as_ref().map(with_twins), conflicts));
    }

    #[test]
    fn raw_text_is_accepted_exactly_if_every_reader_can_read_it(text in any_text()) {
        if let Ok(raw) = serde_json::value::RawValue::from_string(text.clone()) {
            let is_readable = serde_json::from_str::<Value>(&text).is_ok();
            prop_assert_eq!(json::encode(&raw, RECORD_BYTES).is_ok(), is_readable);
        }
    }

    #[test]
    fn arbitrary_input_never_panics_or_yields_invalid_json(texts in [any_text(), any_text(), any_text()]) {
        let [a, b, c] = texts.each_ref().map(String::as_str);
        whole_conflict(Some(a), Some(b), Some(c));
        let merged = three_way::<Value>(Some(a), Some(b), Some(c), PreferMine, RECORD_BYTES);
        let raw = three_way::<Box<serde_json::value::RawValue>>(Some(a), Some(b), Some(c), PreferMine, RECORD_BYTES);
        let results = [merged, raw].map(|merge| merge.ok().and_then(|outcome| outcome.text));
        for text in results.into_iter().flatten().chain(patch::<Value>(a, b, c, RECORD_BYTES)) {
            prop_assert!(serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(), "{}", text);
        }
    }
}

/// JSON that is sound, odd (equal keys, half surrogates, huge numbers), or broken.
fn any_text() -> impl Strategy<Value = String> {
    let odd = |json: Value| {
        format!("{json:#}").replace('b', "a").replace('é', r"\ud800").replace('2', "1e400")
    };
    prop_oneof![
        3 => any_json().prop_map(|json| json.to_string()),
        3 => any_json().prop_map(odd),
        1 => r#"[\[\]{}",:\\ 1é]{0,8}"#,
    ]
}
