//! Merging text by lines.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use leasehold::{Code, Result};
use serde_json::json;

use crate::support::{Place, code, ms, on_every_backend};
use crate::{Tree, assert_all_fail};

on_every_backend!(twenty_stale_whole_files_that_change_different_lines_all_stand);

fn merged(base: &str, mine: &str, current: &str) -> Result<String> {
    let tree = Tree::new();
    tree.put("a", current);
    let outcome = tree.files.merge("a", base, mine).wait();
    let outcome = outcome.map(|file| file.text().unwrap().to_owned());
    assert_eq!(tree.text("a"), *outcome.as_deref().unwrap_or(current));
    outcome
}

/// A text with a line for each letter.
fn letters(text: &str) -> String {
    text.chars().flat_map(|letter| [letter, '\n']).collect()
}

fn twenty_stale_whole_files_that_change_different_lines_all_stand(place: Place) {
    let tree = Tree::with(place.open().locks());
    // Some lines become two.
    let text = |is_done: &dyn Fn(usize) -> bool| -> String {
        let done =
            |n| format!("<{n}> done\n{}", format!("  see {n}\n").repeat(usize::from(n % 3 == 0)));
        (0..20).map(|n| if is_done(n) { done(n) } else { format!("<{n}> open\n") }).collect()
    };
    tree.put("a", text(&|_| false));
    let base = tree.files.read("a").wait().unwrap();
    let merge = |line| tree.files.merge("a", &base, text(&|n| n == line)).into_future();
    futures::executor::block_on(futures::future::try_join_all((0..20).map(merge))).unwrap();
    assert_eq!(tree.text("a"), text(&|_| true));
}

#[test]
fn changes_that_do_not_collide_all_stand() {
    let cases = [
        ["abc", "Abc", "abC", "AbC"],
        ["abc", "Abc", "aBc", "ABc"],
        ["abc", "bc", "ab", "b"],
        ["abc", "ac", "abXY", "aXY"],
        ["abc", "Xabc", "abcY", "XabcY"],
        ["abc", "aXbc", "aXbC", "aXbC"],
        ["abc", "aBc", "ABC", "ABC"],
        ["abc", "abc", "", ""],
        ["abc", "", "abc", ""],
        ["", "ab", "", "ab"],
    ];
    for case in cases {
        let [base, mine, current, expected] = case.map(letters);
        assert_eq!(merged(&base, &mine, &current).unwrap(), expected, "{case:?}");
    }
}

#[test]
fn changes_that_collide_write_nothing() {
    let cases = [
        ["abc", "aXc", "aYc"],
        ["abc", "aXc", "ac"],
        ["abc", "abcX", "abcY"],
        ["abc", "aXbc", "aBc"],
        ["abc", "aBc", "abXc"],
        ["abcd", "ad", "abXcd"],
        ["", "a", "b"],
        // Each side has removed one "a", and together they must not remove both.
        ["xaay", "Xay", "xay"],
        ["xababy", "Xaby", "xaby"],
        // Each has added one "N".
        ["ab", "ANb", "aNB"],
    ];
    for case in cases {
        let [base, mine, current] = case.map(letters);
        assert_eq!(code(merged(&base, &mine, &current)), Code::Conflict, "{case:?}");
    }
}

/// Past 65,536 lines in two texts together, another algorithm compares them.
#[test]
fn a_long_text_merges_and_collides_as_a_short_one_does() {
    let filler: String = (0..33_000).map(|n| format!("{n}\n")).collect();
    let long = |text: &str| letters(text).replace("_\n", &filler);
    let [base, mine, current, expected] = ["ab_cde", "XYb_cd", "aB_NMcde", "XYB_NMcd"].map(long);
    assert!(merged(&base, &mine, &current).unwrap() == expected);

    let error = merged(&base, &long("ab_cXYe"), &long("b_cZe")).unwrap_err();
    let expected =
        json!([{ "pointer": "/33003", "base": "d\n", "mine": "X\nY\n", "current": "Z\n" }]);
    assert_eq!(json!(error.report().conflicts), expected);
}

#[test]
fn a_conflict_shows_the_three_versions_of_each_region() {
    let [base, mine, current] = ["abcdefg", "aBCdEfX", "_aPQdef"].map(letters);
    let error = merged(&base, &mine, &current).unwrap_err();
    assert!(error.to_string().ends_with("at line 3, 8"), "{error}");
    let expected = json!([
        { "pointer": "/3", "base": "b\nc\n", "mine": "B\nC\n", "current": "P\nQ\n" },
        { "pointer": "/8", "base": "g\n", "mine": "X\n", "current": "" },
    ]);
    assert_eq!(json!(error.report().conflicts), expected);
}

#[test]
fn the_files_endings_mark_and_final_newline_stay_however_the_edit_is_typed() {
    let manners: [fn(&str) -> String; 4] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n"),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")),
    ];
    for case in [["abcd", "AbcdE", "abCd", "AbCdE"], ["abcd", "abc", "bcd", "bc"]] {
        let [base, mine, current, expected] = case.map(letters);
        for (saved, typed) in manners.iter().flat_map(|saved| manners.map(|typed| (saved, typed))) {
            for base in [saved(&base), typed(&base)] {
                assert_eq!(
                    merged(&base, &typed(&mine), &saved(&current)).unwrap(),
                    saved(&expected)
                );
            }
        }
    }
    assert_eq!(merged("a\nb\nc\n", "A\nB\nc\n", "a\r\nb\nc\r\n").unwrap(), "A\r\nB\nc\r\n");
    assert_eq!(merged("a", "a\r\nb", "a").unwrap(), "a\r\nb");
    assert_eq!(merged("a", "a\n\n", "a").unwrap(), "a\n\n");
}

#[test]
fn what_a_merge_cannot_do_is_refused_with_the_cause() {
    let refusal = |base, mine, current| vec![merged(base, mine, current).map(drop)];
    assert_all_fail(refusal("a\r\n", "a\n", "a\r\n"), Code::InvalidInput, "line endings");
    assert_all_fail(refusal("a", "b", "a\0"), Code::InvalidInput, "NUL");

    let tree = Tree::new();
    assert_eq!(code(tree.files.merge("a", "old", "new").wait()), Code::Conflict);
    tree.files.merge("a", "", "\u{feff}new\r\nfile").wait().unwrap();
    assert_eq!(tree.text("a"), "\u{feff}new\r\nfile");
    let merge = tree.files.merge("a", "\n".repeat((16 << 20) + 1), "");
    assert_eq!(code(merge.wait()), Code::LimitExceeded);
}

/// Makes a few edits, of the kinds that a programmer does. New lines hold `mark`. It also tells whether
/// any lines were moved or copied.
fn edit(lines: &[&str], mark: &str, random: &mut fastrand::Rng) -> (String, bool) {
    let mut has_moves = false;
    let mut lines: Vec<String> = lines.iter().map(|&line| line.into()).collect();
    for number in 0..random.usize(1..5) {
        let at = random.usize(..lines.len());
        let span = at..lines.len().min(at + random.usize(1..5));
        let new = (0..random.usize(1..4)).map(|line| format!("    {mark}({number}, {line});\n"));
        let copy = lines[span.clone()].to_vec();
        match random.u8(..6) {
            0 => lines[at] = format!("{} // {mark} {number}\n", lines[at].trim_end()),
            1 => drop(lines.splice(span, new)),
            2 => drop(lines.splice(at..at, new)),
            3 => drop(lines.drain(span)),
            kind => {
                has_moves = true;
                if kind == 4 {
                    lines.drain(span);
                }
                let to = random.usize(..=lines.len());
                lines.splice(to..to, copy);
            }
        }
    }
    (lines.concat(), has_moves)
}

/// The lines that hold `mark`, in order.
fn marked<'a>(text: &'a str, mark: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.contains(mark)).collect()
}

fn counts(text: &str) -> HashMap<&str, isize> {
    let mut counts = HashMap::new();
    text.lines().for_each(|line| *counts.entry(line).or_default() += 1);
    counts
}

#[test]
fn on_random_edits_of_real_files_git_merges_alike_and_no_edit_is_dropped() {
    // The release's source never changes, so neither do the cases.
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/releases/0.1.0.tar.gz");
    let source = Command::new("tar").args(["-xzOf", archive]).output().unwrap().stdout;
    let source = String::from_utf8_lossy(&source);
    let is_text = |line: &&str| line.ends_with('\n') && !line.contains(['\0', '\r', '\u{feff}']);
    let lines: Vec<_> = source.split_inclusive('\n').filter(is_text).collect();
    let cases = std::env::var("PROPTEST_CASES").map_or(300, |cases| cases.parse().unwrap());
    let (tree, mut random) = (Tree::new(), fastrand::Rng::with_seed(0x1ea5e));
    // How often neither merged, only this crate did, only git did, and both did.
    let mut tally = [0; 4];
    for case in 0..cases {
        // A short piece makes the two sides meet often.
        let length = random.usize(30..120);
        let lines = &lines[random.usize(..lines.len() - length)..][..length];
        let [(mine, i_moved), (theirs, they_moved)] =
            ["m1ne", "th3irs"].map(|mark| edit(lines, mark, &mut random));
        let base = lines.concat();
        for (name, text) in [("base", &base), ("mine", &mine), ("a", &theirs)] {
            tree.put(name, text);
        }
        let mut git = Command::new("git");
        let git = git.args(["merge-file", "-p", "a", "base", "mine"]).current_dir(&tree.root);
        let git = git.output().unwrap();
        assert!(git.status.code().is_some_and(|conflicts| conflicts < 128), "{git:?}");

        let ours = tree.files.merge("a", &base, &mine).wait();
        tally[usize::from(ours.is_ok()) + 2 * usize::from(git.status.success())] += 1;
        let text = tree.text("a");
        if let Err(error) = ours {
            assert_eq!((error.code(), &text), (Code::Conflict, &theirs), "case {case}");
            continue;
        }
        if git.status.success() {
            assert_eq!(text, str::from_utf8(&git.stdout).unwrap(), "case {case}");
        }
        assert_eq!(marked(&text, "m1ne"), marked(&mine, "m1ne"), "case {case}");
        assert_eq!(marked(&text, "th3irs"), marked(&theirs, "th3irs"), "case {case}");
        // What one side removed or copied stands too, unless the other changed or moved that line.
        let all = [&base, &mine, &theirs, &text].map(|text| counts(text));
        for line in all[0].keys() {
            let [was, mine, theirs, now] = all.each_ref().map(|it| *it.get(line).unwrap_or(&0));
            assert!(they_moved || theirs != was || now == mine, "case {case}: {line}");
            assert!(i_moved || mine != was || now == theirs, "case {case}: {line}");
        }
    }
    println!("neither, only ours, only git, both: {tally:?}");
    assert!(tally[3] > cases / 3 && tally[0] > cases / 10 && tally[2] <= cases / 100, "{tally:?}");
}

#[test]
#[ignore = "slow without optimisation"]
fn ten_mebibytes_or_a_million_equal_lines_merge() {
    let numbered: String = (0..262_144).map(|n| format!("{n:39}\n")).collect();
    let equal = "same\n".repeat(1_000_000);
    for text in [numbered, equal] {
        let (top, bottom) = text.split_at(text.len() / 2);
        let text = |[first, middle, last]: [&str; 3]| [first, top, middle, bottom, last].concat();
        let [base, mine, current, expected] =
            [["", "", ""], ["a\n", "", "c\n"], ["", "b\n", ""], ["a\n", "b\n", "c\n"]].map(text);
        assert!(merged(&base, &mine, &current).unwrap() == expected);
    }
}

#[test]
fn a_comparison_that_would_take_minutes_ends_at_the_deadline() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise =
        || -> String { (0..500_000).map(|_| ["a\n", "b\n"][random.usize(..2)]).collect() };
    let tree = Tree::new();
    fs::write(tree.path("a"), noise()).unwrap();
    let merge = tree.files.merge("a", noise(), noise()).timeout(ms(2000));
    let (done, outcome) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(merge.wait()));
    assert_eq!(code(outcome.recv_timeout(3 * crate::support::PATIENCE).unwrap()), Code::TimedOut);
}
