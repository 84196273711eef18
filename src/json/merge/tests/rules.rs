//! Each rule on plain JSON.

use super::OnConflict::{Fail, PreferCurrent, PreferMine};
use super::*;
use crate::Code;
use crate::json::merge::{conflict_error, whole_conflict};

/// An array of objects whose ids are the letters of `ids`.
fn list(ids: &str) -> String {
    format!("[{}]", ids.chars().map(|id| format!("{{'id':'{id}'}}")).collect::<Vec<_>>().join(","))
}

#[track_caller]
fn assert_order(base: &str, mine: &str, current: &str, expected: &str) {
    assert_eq!(merged::<Value>(&list(base), &list(mine), &list(current)), list(expected));
}

#[test]
fn objects_merge_key_by_key_and_keep_the_stored_order() {
    let base = "{'z':1,'a':{'x':1,'y':1},'gone':1}";
    let mine = "{'z':2,'a':{'x':2,'y':1}}";
    let stored = "{'z':1,'new':1,'a':{'y':3,'x':1},'gone':1}";
    assert_eq!(merged::<Value>(base, mine, stored), "{'z':2,'new':1,'a':{'y':3,'x':2}}");
}

#[test]
fn the_same_new_value_on_both_sides_is_one_change() {
    assert_eq!(merged::<Value>("{'n':4}", "{'n':5}", "{'n':5}"), "{'n':5}");
    assert_eq!(merged::<Value>("{}", "{'n':[5]}", "{'n':[5]}"), "{'n':[5]}");
    assert_eq!(merged::<Value>("[1,2]", "[2]", "[2]"), "[2]");
    assert_order("a", "ab", "ab", "ab");
}

#[test]
fn a_conflict_gives_its_pointer_and_three_values() {
    let sides = ["{'a/b':{'~':1}}", "{'a/b':{'~':null}}", "{'a/b':{}}"];
    let [conflict] = &outcome::<Value>(sides, Fail).conflicts[..] else { panic!() };
    assert_eq!(conflict.pointer, "/a~1b/~0");
    assert_eq!((&conflict.base, &conflict.mine), (&Some(value("1")), &Some(Value::Null)));
    assert_eq!((&conflict.current, &conflict.id), (&None, &None));
}

#[test]
fn items_merge_by_string_or_numeric_id() {
    let base = "[{'id':1,'n':0},{'id':'1','n':0}]";
    let mine = "[{'id':1,'n':1},{'id':'1','n':0}]";
    let stored = "[{'id':0},{'id':1,'n':0},{'id':'1','n':2}]";
    assert_eq!(merged::<Value>(base, mine, stored), "[{'id':0},{'id':1,'n':1},{'id':'1','n':2}]");
}

#[test]
fn insertions_and_deletions_of_both_sides_stand() {
    assert_order("", "m", "c", "cm");
    assert_order("abd", "mabd", "abdc", "mabdc");
    assert_order("abd", "ambd", "ad", "amd");
    assert_order("abd", "bd", "ab", "b");
}

#[test]
fn one_sides_reordering_stands() {
    assert_order("abd", "dba", "abdc", "dbac");
    assert_order("abd", "abdm", "dba", "dbam");
    assert_order("abd", "dba", "dba", "dba");
    assert_order("abd", "dba", "ad", "da");
}

#[test]
fn two_different_reorderings_conflict() {
    let sides = [list("abd"), list("badm"), list("adbc")];
    let sides = sides.each_ref().map(String::as_str);
    assert_eq!(pointers::<Value>(sides[0], sides[1], sides[2]), [""]);
    assert_eq!(preferring::<Value>(PreferMine, sides), list("badmc"));
    assert_eq!(preferring::<Value>(PreferCurrent, sides), list("adbcm"));
}

#[test]
fn an_edit_conflicts_with_a_deletion() {
    let (base, edited) = ("[{'id':1},{'id':2,'n':0}]", "[{'id':1},{'id':2,'n':1}]");
    assert_eq!(pointers::<Value>(base, edited, "[{'id':1}]"), ["/1"]);
    assert_eq!(pointers::<Value>(base, "[]", edited), ["/1"]);
    assert_eq!(pointers::<Value>("{'a':{'n':0}}", "{}", "{'a':{'n':1}}"), ["/a"]);
    assert_eq!(pointers::<Value>("1", "2", ""), [""]);
    assert_eq!(pointers::<Value>("1", "", "2"), [""]);
}

#[test]
fn unequal_insertions_of_one_id_or_key_conflict() {
    assert_eq!(pointers::<Value>("[]", "[{'id':1,'a':1}]", "[{'id':1,'b':1}]"), ["/0"]);
    assert_eq!(pointers::<Value>("{}", "{'k':{'a':1}}", "{'k':{'b':1}}"), ["/k"]);
    assert_eq!(pointers::<Value>("", "{'a':1}", "{'b':1}"), [""]);
}

#[test]
fn whole_values_can_be_created_and_deleted() {
    assert_eq!(merged::<Value>("", "1", ""), "1");
    assert_eq!(merged::<Value>("", "1", "1"), "1");
    assert_eq!(merged::<Value>("", "", "1"), "1");
    assert_eq!(merged::<Value>("1", "", "1"), "");
    assert_eq!(merged::<Value>("1", "", ""), "");
    assert_eq!(merged::<Value>("1", "1", ""), "");
}

#[test]
fn other_arrays_keep_what_both_sides_appended_even_when_equal() {
    assert_eq!(merged::<Value>("[1]", "[1,2]", "[1,3]"), "[1,3,2]");
    assert_eq!(merged::<Value>("{'a':[1]}", "{'a':[1,2]}", "{'a':[1,2]}"), "{'a':[1,2,2]}");
}

#[test]
fn other_arrays_conflict_on_anything_but_appending() {
    for mine in ["[2]", "[0,1,2]", "[1,9]", "[2,1]", "[1]"] {
        assert_eq!(pointers::<Value>("[1,2]", mine, "[1,2,3]"), [""], "{mine}");
        assert_eq!(pointers::<Value>("[1,2]", "[1,2,3]", mine), [""], "{mine}");
    }
}

#[test]
fn items_that_share_an_id_merge_as_one_value() {
    assert_order("aab", "aa", "aabc", "aac");
    assert_order("aab", "ab", "aac", "ac");
    assert_eq!(pointers::<Value>(&list("aab"), &list("ab"), &list("aaab")), [""]);
    assert_order("aa", "aam", "aac", "aacm");
}

#[test]
fn a_number_in_a_new_spelling_gives_way_to_a_new_value() {
    type Raw = Box<serde_json::value::RawValue>;
    for (one, other) in [("2.0", "2"), ("-0", "0.00"), ("1.10", "11E-1"), ("0.05e+3", "50")] {
        assert_eq!(merged::<Raw>(one, other, "7"), "7");
        assert_eq!(merged::<Raw>(one, "7", other), "7");
        assert_eq!(merged::<Raw>("7", one, other), other);
    }
    for (one, other) in [("2", "20"), ("-1", "1"), ("0.1", "0.01"), ("1", "1.00000000000000000001")]
    {
        assert_eq!(pointers::<Raw>(one, other, "7"), [""]);
    }
}

#[test]
fn a_missing_id_makes_an_array_an_ordinary_one() {
    assert_eq!(pointers::<Value>("[{'id':1},{}]", "[{}]", "[{'id':1},{},{'id':2}]"), [""]);
}

#[test]
fn a_preferred_side_wins_only_the_conflicts() {
    let sides = ["{'a':0,'b':0,'c':0}", "{'a':1,'b':1,'c':0}", "{'a':2,'b':0,'c':2}"];
    assert_eq!(preferring::<Value>(PreferMine, sides), "{'a':1,'b':1,'c':2}");
    assert_eq!(preferring::<Value>(PreferCurrent, sides), "{'a':2,'b':1,'c':2}");
    assert_eq!(preferring::<Value>(PreferMine, ["1", "2", ""]), "2");
    assert_eq!(preferring::<Value>(PreferMine, ["1", "", "2"]), "");
    assert_eq!(preferring::<Value>(PreferCurrent, ["1", "2", ""]), "");
}

#[test]
fn the_error_names_the_first_places_and_reports_all() {
    let mut conflicts = vec![whole_conflict(None, Some("1"), Some("[1e400]")); 5];
    conflicts[1].id = Some("t\n1".into());
    conflicts[2].pointer = "/title".into();
    let error = conflict_error(conflicts.clone());
    assert_eq!(error.code(), Code::Conflict);
    assert_eq!(error.report().conflicts, conflicts);
    let places = r#"the whole value, record "t\n1", "/title" and 2 more"#;
    assert_eq!(error.report().message, format!("somebody else has also changed {places}"));
}

#[test]
fn an_error_that_names_every_place_counts_no_more() {
    let error = conflict_error(vec![whole_conflict(None, Some("1"), Some("2")); 3]);
    assert!(error.report().message.ends_with("the whole value"), "{error}");
}

#[test]
fn an_error_names_an_id_that_is_repeated() {
    let message = |items| {
        let conflict = whole_conflict(None, None, Some(&j(items)));
        conflict_error(vec![conflict]).report().message.clone()
    };
    assert!(message("[{'id':1},{'id':'a'},{'id':'a'}]").contains("one item has the id \"a\""));
    assert!(message("[{'id':'a'},{'id':1},{'id':1}]").contains("one item has the id 1"));
    assert!(message("[{'id':1},{'id':2},{},{}]").ends_with("the whole value"));
}

/// Merges arrays in which a letter is an item with that name, and a digit is one without a name.
fn graph(sides: [&str; 3]) -> Option<String> {
    let item = |it: char| match it.to_digit(10) {
        Some(link) => serde_json::json!({ "link": link }),
        None => serde_json::json!({ "name": it }),
    };
    let [base, mine, stored] = sides.map(|it| Value::from_iter(it.chars().map(item)).to_string());
    let (base, mine, stored) = (Some(&*base), Some(&*mine), Some(&*stored));
    let text = three_way::<Value>(base, mine, stored, OnConflict::Fail, by_name()).unwrap().text?;
    Some(text.replace("link", "").replace("name", "").matches(char::is_alphanumeric).collect())
}

#[test]
fn items_without_the_chosen_id_merge_by_their_text_beside_some_that_have_it() {
    assert_eq!(graph(["a12", "a2", "a1"]).unwrap(), "a");
    assert_eq!(graph(["a1", "a2", "a13"]).unwrap(), "a32");
    assert_eq!(graph(["a1", "a13", "a2"]).unwrap(), "a23");
    assert_eq!(graph(["12", "2", "1"]), None);
}

#[test]
fn such_an_item_that_both_removed_conflicts_if_either_may_have_edited_it() {
    assert_eq!(graph(["a1", "a2", "a"]), None);
    assert_eq!(graph(["a1", "a", "a2"]), None);
    assert_eq!(graph(["a1", "a2", "ba2"]).unwrap(), "ba2");
    assert_eq!(graph(["a12", "ab2", "a"]).unwrap(), "ab");
}

#[test]
fn a_deletion_meets_no_change_in_another_spelling() {
    type Raw = Box<serde_json::value::RawValue>;
    assert_eq!(merged::<Raw>("{'a':1,'b':2}", "", r"{'b':2,'\u0061':1}"), "");
    assert_eq!(merged::<Raw>("{'a':1,'b':2}", r"{'b':2,'\u0061':1}", ""), "");
}

#[test]
fn of_equal_keys_only_the_last_counts() {
    type Raw = Box<serde_json::value::RawValue>;
    let stored = "{'a':0,'a':1,'b':2}";
    assert_eq!(merged::<Raw>("{'a':1}", "{'a':3}", stored), "{'a':0,'a':3,'b':2}");
    assert_eq!(merged::<Raw>("{}", "{'a':1,'a':2}", "{}"), "{'a':2}");
    assert_eq!(merged::<Raw>("{}", "{'a':1,'a':2}", "{'b':1}"), "{'b':1,'a':2}");
    assert_eq!(pointers::<Raw>("{'a':2}", "{'a':3}", stored), ["/a"]);
    assert_eq!(pointers::<Raw>("{'a':1,'a':1}", "{'a':1,'b':2}", ""), [""]);
}
