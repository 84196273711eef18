//! Which item of one array is taken to be which item of another.

use serde_json::Value;

use super::j;
use crate::json::merge::align::{Digests, Pairs};
use crate::json::tree::Json;

/// For each new item the position of its old one, or a dash.
fn pairs(old: &str, new: &str) -> String {
    let (old, new) = (j(old), j(new));
    let (old, new) = (Json::trusted(&old).parts(), Json::trusted(&new).parts());
    positions(&Pairs::find(&old, &new, |a, b| a.same(b)), new.len())
}

fn positions(pairs: &Pairs, items: usize) -> String {
    (0..items).map(|at| pairs.old(at).map_or("-".into(), |old| old.to_string())).collect()
}

/// As [`pairs`], for an edit that may renumber. It is `?` if the edit has two readings.
fn reading(old: &str, new: &str) -> String {
    let (old, new) = (items(old), items(new));
    let (old, new) = (Json::trusted(&old).parts(), Json::trusted(&new).parts());
    let pairs = Pairs::of_edit(&old, &new, &Digests::default());
    if pairs.doubts.is_empty() { positions(&pairs, new.len()) } else { "?".into() }
}

/// An array from words such as `1,a,0`, which stands for `{"id":1,"1":"a","2":0}`. A field that is
/// empty is left out.
fn items(words: &str) -> String {
    let member = |(at, field): (usize, &str)| {
        let value = serde_json::from_str(field).unwrap_or_else(|_| Value::from(field));
        (if at == 0 { "id".into() } else { at.to_string() }, value)
    };
    let item = |word: &str| {
        Value::from_iter(word.split(',').enumerate().filter(|it| !it.1.is_empty()).map(member))
    };
    Value::from_iter(words.split_whitespace().map(item)).to_string()
}

fn agree(stored: &str, seen: &str) -> bool {
    Digests::default().agree(Json::trusted(&j(stored)), Json::trusted(&j(seen)))
}

#[test]
fn twins_are_told_apart_by_their_distance_from_the_ends() {
    assert_eq!(pairs("[1,1,1]", "[2,1,2]"), "012");
    assert_eq!(pairs("[2,1,1]", "[1]"), "2");
    assert_eq!(pairs("[1,1]", "[1]"), "0");
    assert_eq!(pairs("[1]", "[1,1]"), "0-");
}

#[test]
fn an_item_without_an_id_follows_most_of_the_members_that_only_it_has() {
    assert_eq!(pairs("[{'a':1},{'b':1,'c':1}]", "[{'a':1,'b':1,'c':1}]"), "1");
    assert_eq!(pairs("[{'a':1,'b':1}]", "[{'a':1},{'b':1}]"), "0-");
}

#[test]
fn two_ids_are_two_items_but_an_item_can_gain_or_lose_one() {
    assert_eq!(pairs("[{'id':1,'a':1}]", "[{'id':2,'a':1}]"), "-");
    assert_eq!(pairs("[{'a':1}]", "[{'id':1}]"), "0");
    assert_eq!(pairs("[{'id':1}]", "[{'a':1}]"), "0");
}

#[test]
fn an_item_with_a_new_id_is_the_old_one_if_its_text_or_all_else_is_unchanged() {
    assert_eq!(reading("1,2", "2,2"), "0");
    assert_eq!(reading("1,2", "2,1"), "-");
    assert_eq!(reading("1,a,2", "2,a,1"), "0");
    assert_eq!(reading("1,a,0", "2,a,b"), "?");
}

#[test]
fn a_flag_a_short_number_and_an_empty_text_distinguish_no_item() {
    let shares = |value| reading(&format!("1,{value},0"), &format!("2,{value},1")) == "0";
    assert!(["123456", "1234567", "a", "[0]"].into_iter().all(shares));
    assert!(!["12345", "true", r#""""#, "[]"].into_iter().any(shares));
}

#[test]
fn an_item_with_a_new_id_is_in_doubt_while_it_keeps_half_of_its_text() {
    assert_eq!(reading("1,a,b", "2,a,x"), "?");
    assert_eq!(reading("1,a,b,c", "2,a,x,y"), "-");
}

#[test]
fn a_replacement_is_in_doubt_only_among_items_that_are_renumbered() {
    assert_eq!(reading("1,a 2,b", "1,a 3,x"), "0-");
    assert_eq!(reading("1,a 2,b", "3,a 4,x"), "?");
    assert_eq!(reading("1,a 2,b", "3,a"), "0");
}

#[test]
fn an_insertion_with_a_renumbering_is_recognised_by_the_items_text() {
    assert_eq!(reading("1,b 2,a", "1,a 2,b 3,a"), "-01");
    assert_eq!(reading("1,a,0 2,b,2", "1,c,2 2,a,1 3,b,2"), "-01");
    assert_eq!(reading("1,2 2,0", "1,3 2,1 3,2"), "01-");
}

#[test]
fn a_renumbering_is_in_doubt_unless_it_is_clearly_the_smaller_change() {
    assert_eq!(reading("1,a 2,b", "1,b 2,a"), "?");
    assert_eq!(reading("p,b q,a r,b", "p,b q,a r,a s,b"), "?");
    assert_eq!(reading("1,a 2,b 3,c", "1,e 2,d 3,b 4,c"), "?");
    assert_eq!(reading("1,a 2,a 3,a", "1,z 2,b 3,a 4,a 5,b"), "?");
}

#[test]
fn a_number_is_the_same_in_any_spelling_and_to_its_last_digit() {
    assert!(agree("1", "1.0") && agree("1e2", "100") && agree("0.50", "0.5"));
    assert!(!agree("9007199254740993", "9007199254740992") && !agree("1.5", "1"));
}

#[test]
fn a_view_may_lack_members_or_add_them_but_not_change_them() {
    assert!(agree("[{'a':1,'unknown':1}]", "[{'a':1,'default':1}]"));
    assert!(!agree("[{'a':1,'b':1}]", "[{'a':2,'b':1}]"));
    assert!(!agree("[1,2]", "[1]"));
}

#[test]
fn a_view_hides_the_fields_items_and_digits_that_it_lacks() {
    let hides = |stored, seen| {
        Digests::default().of_hidden(Json::trusted(&j(stored)), Json::trusted(&j(seen))) != 0
    };
    assert!(hides("[{'a':1,'u':1}]", "[{'a':1}]") && hides("[1,1]", "[1]"));
    assert!(hides("1.10", "1.1") && hides("9007199254740993", "9007199254740992"));
    assert!(!hides("2", "2.0") && !hides("1e2", "100") && !hides("[{'a':1}]", "[{'a':1,'b':0}]"));
}
