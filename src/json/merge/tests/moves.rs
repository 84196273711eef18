//! An item that leaves its array or its key takes its unknown fields along, and no other item gets them.

use serde::Deserialize;

use super::*;
use crate::Code;
use crate::json::merge::patch;

/// A type that knows every field but `u`, at any depth.
#[derive(Serialize, Deserialize)]
#[serde(from = "Value")]
struct Partial(Value);

impl From<Value> for Partial {
    fn from(mut value: Value) -> Self {
        let mut open = vec![&mut value];
        while let Some(part) = open.pop() {
            match part {
                Value::Array(items) => open.extend(items),
                Value::Object(members) => {
                    members.remove("u");
                    open.extend(members.values_mut());
                }
                _ => {}
            }
        }
        Self(value)
    }
}

/// What is stored once `stored` has been edited to read as `edited` does.
fn saved(stored: &str, edited: &str, settings: impl Into<Settings>) -> Result<Value, Code> {
    let [seen, edited] = [stored, edited].map(|text| Partial::from(value(text)).0.to_string());
    let text = patch::<Partial>(&j(stored), &seen, &edited, settings);
    text.map(|text| value(&text)).map_err(|error| error.code())
}

/// Checks that the edit which leads to `after` leaves each `u` where `after` has it.
#[track_caller]
fn assert_becomes(before: &str, after: &str) {
    assert_eq!(saved(before, after, RECORD_BYTES), Ok(value(after)));
}

/// Checks an edit that takes `old` out of one array and puts `new` into another, which may be empty.
#[track_caller]
fn assert_moves(old: &str, new: &str) {
    for (alone, first) in [("", ""), ("{}", "{},")] {
        let before = format!("{{'a':[{old}],'b':[{alone}]}}");
        assert_becomes(&before, &format!("{{'a':[],'b':[{first}{new}]}}"));
    }
}

#[test]
fn an_item_is_followed_if_it_is_unchanged_or_has_only_a_new_id() {
    assert_moves("{'id':1,'t':'a','u':1}", "{'id':1,'t':'a','u':1}");
    assert_moves("{'id':1,'t':'a','u':1}", "{'id':2,'t':'a','u':1}");
    assert_moves("{'id':1,'t':'a','u':1}", "{'id':2,'t':'b'}");
    assert_moves("{'t':'a','u':1}", "{'t':'a','u':1}");
}

#[test]
fn an_item_is_followed_if_it_keeps_its_id_and_half_of_its_text() {
    assert_moves("{'id':1,'s':'a','t':'b','u':1}", "{'id':1,'s':'a','t':'B','u':1}");
    assert_moves("{'id':1,'r':'a','s':'b','t':'c','u':1}", "{'id':1,'r':'a','s':'B','t':'C'}");
}

#[test]
fn an_item_with_only_counts_is_known_by_its_id_and_its_keys() {
    assert_moves("{'id':1,'n':0,'u':1}", "{'id':1,'n':5,'u':1}");
    assert_moves("{'id':1,'n':0,'u':1}", "{'id':1,'m':0}");
    assert_moves("{'id':1,'n':0,'u':1}", "{'id':2,'n':0}");
    assert_moves("{'n':0,'u':1}", "{'n':0}");
}

#[test]
fn a_part_of_another_object_is_followed_only_by_its_id() {
    assert_moves("{'in':{'id':1,'t':'a','u':1}}", "{'id':1,'t':'a','u':1}");
    assert_moves("{'in':{'id':1,'t':'a','u':1}}", "{'id':2,'t':'a'}");
    assert_moves("{'in':{'t':'a','u':1}}", "{'t':'a'}");
}

#[test]
fn the_items_of_an_array_are_followed_when_it_gets_another_key() {
    assert_becomes("{'a':[{'id':1,'t':'a','u':1}]}", "{'b':[{'id':1,'t':'a','u':1}]}");
}

#[test]
fn two_items_can_exchange_their_keys() {
    let [one, two] = ["{'id':1,'t':'a','u':1}", "{'id':2,'t':'b','u':2}"];
    assert_becomes(&format!("{{'a':{one},'b':{two}}}"), &format!("{{'a':{two},'b':{one}}}"));
}

#[test]
fn an_object_without_an_id_is_the_one_that_had_its_key() {
    let both = |a, b| format!("{{'a':{{'t':'{a}','u':1}},'b':{{'t':'{b}','u':2}}}}");
    assert_becomes(&both("x", "y"), &both("y", "x"));
}

#[test]
fn one_of_two_that_look_alike_may_move_only_if_they_hide_the_same() {
    assert_moves("{'t':'a','u':1},{'t':'a','u':1}", "{'t':'a','u':1}");
    let stored = "{'a':[{'t':'a','u':1},{'t':'a','u':2}],'b':[]}";
    let refused = saved(stored, "{'a':[],'b':[{'t':'a'}]}", RECORD_BYTES);
    assert_eq!(refused, Err(Code::InvalidInput));
}

#[test]
fn a_chosen_field_is_an_id_like_any_other() {
    let (stored, edited) = ("[{'name':'a','t':'x','u':1}]", "[{'name':'b','t':'y'}]");
    assert_eq!(saved(stored, edited, by_name()), Ok(value(edited)));
    assert_becomes(stored, "[{'name':'b','t':'y','u':1}]");
}
