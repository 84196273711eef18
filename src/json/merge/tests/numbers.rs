//! Numbers that a JavaScript host has rounded get their digits back.

use crate::json::merge::restore_numbers;

/// Expands `A` and `B`, which are two stored integers, and `r`, which a double makes of both.
fn expand(text: &str) -> String {
    let text = text.replace('A', "1234567890123456789").replace('B', "1234567890123456790");
    super::j(&text.replace('r', "1234567890123456800"))
}

/// Checks what becomes of a base and an edit.
#[track_caller]
fn assert_restored(stored: &str, handed_back: [&str; 2], expected: [&str; 2]) {
    let [base, mine] = handed_back.map(expand);
    let restored = restore_numbers(&base, &mine, &expand(stored), true).unwrap();
    assert_eq!(restored.unwrap_or([base, mine]), expected.map(expand));
}

#[test]
fn a_number_is_restored_only_from_one_that_rounds_to_it() {
    assert_restored("[A,1]", ["[r,2]", "[r,3]"], ["[A,2]", "[A,3]"]);
}

#[test]
fn a_base_with_more_digits_than_a_double_has_not_been_rounded() {
    assert_restored("[A,B]", ["[r,B]", "[r,0]"], ["[r,B]", "[r,0]"]);
}

#[test]
fn a_rounded_number_is_replaced_freely_only_if_nobody_has_written() {
    let [base, mine, stored] = ["{'x':r,'y':2}", "{'x':0,'y':0}", "{'x':A,'y':2.0}"].map(expand);
    let base_if = |is_latest| restore_numbers(&base, &mine, &stored, is_latest).unwrap().unwrap();
    assert_eq!(base_if(true)[0], stored);
    assert_eq!(base_if(false)[0], expand("{'x':r,'y':2.0}"));
}

#[test]
fn a_rounded_number_has_moved_if_it_is_the_only_such_one_that_left_its_place() {
    assert_restored("{'x':A}", ["{'x':r}", "{'z':r}"], ["{'x':A}", "{'z':A}"]);
    assert_restored("{'x':A}", ["{'x':r}", "{'x':r,'z':r}"], ["{'x':A}", "{'x':A,'z':r}"]);
    let both = "{'x':A,'y':B}";
    assert_restored(both, ["{'x':r,'y':r}", "{'z':r}"], [both, "{'z':r}"]);
    assert_restored("{'x':2.0}", ["{'x':2}", "{'z':2}"], ["{'x':2.0}", "{'z':2}"]);
}

#[test]
fn items_that_have_changed_places_are_found_by_their_rounded_form() {
    let handed_back = "[0,r,7]";
    assert_restored("[A,7,-0.0]", [handed_back; 2], ["[-0.0,A,7]"; 2]);
}
