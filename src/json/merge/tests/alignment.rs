//! Which item of one array is taken to be which item of another.

use super::j;
use crate::json::merge::align::{Digests, Pairs};
use crate::json::tree::Json;

/// For each new item the position of its old one, or a dash.
fn pairs(old: &str, new: &str) -> String {
    let (old, new) = (j(old), j(new));
    let (old, new) = (Json::trusted(&old).parts(), Json::trusted(&new).parts());
    let pairs = Pairs::find(&old, &new, |a, b| a.same(b));
    (0..new.len()).map(|at| pairs.old(at).map_or("-".into(), |old| old.to_string())).collect()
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
