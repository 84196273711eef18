//! Three-way merge of text, by lines. There is no I/O or lock here.
//!
//! Each side is compared with the base, which gives its [`Hunk`]s. Hunks of the two sides that collide
//! form a [`Region`], and a hunk that collides with none is a region by itself. A region takes the
//! lines of the side that changed it, and is a conflict if both changed it in different ways.
//!
//! Lines are compared without their endings, and the result is written in the manner of the current
//! file. A model that types LF into a CRLF file has then changed only the lines that it meant to.

use std::ops::Range;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gix_imara_diff::{Diff, NoSliderHeuristic, Token};
use serde_json::Value;
use similar::{DiffTag, capture_diff_slices_deadline};

use super::path::UserPath;
use crate::bounds::MERGED_LINES;
use crate::error::{Code, Error, Result};
use crate::report::Conflict;
use crate::rt::TimeLimit;

const MERGE: &str = "the merge";
const BOM: &[u8] = "\u{feff}".as_bytes();
/// How many conflicts a report shows, and how many of those its message names.
const SHOWN: usize = 100;
const NAMED: usize = 3;
/// The most lines, of two texts together, that git's algorithm always compares in a moment.
const FEW_LINES: usize = 1 << 16;
/// More than the coarse clock can lag.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// Makes the change from `base` to `mine` in `current`, which is the content of the file at `path`.
pub(super) fn merge(
    [base, mine, current]: [&[u8]; 3],
    path: &UserPath,
    limit: &TimeLimit,
) -> Result<Vec<u8>> {
    if [base, mine, current].iter().any(|text| text.contains(&0)) {
        let why = "cannot be merged by lines: it holds NUL bytes, as binary data and UTF-16 do";
        return Err(path.invalid(why).with_next_step("Replace it whole, or convert it to UTF-8."));
    }
    let is_edited = base != mine;
    let mut numbers = HashMap::default();
    let [base, mine, current] = [base, mine, current].map(|it| Text::new(it, &mut numbers, limit));
    let texts @ [base, mine, current] = [&base?, &mine?, &current?];
    drop(numbers);
    if is_edited && base.lines == mine.lines {
        let why = "would not change: a merge keeps the line endings, the byte-order mark and the \
                   final newline, and the edit is to nothing else";
        return Err(path.invalid(why).with_next_step("To change those, replace the file whole."));
    }

    let sides = [hunks(base, mine, limit)?, hunks(base, current, limit)?];
    let (mut merged, mut conflicts) = (Output::new(current, mine), Vec::<Region>::new());
    for region in limit.bound(MERGE, regions(&sides, texts)) {
        let region = region?;
        let [was, mine, current] = [0, 1, 2].map(|it| &texts[it].lines[region.0[it].clone()]);
        if mine == was || mine == current {
            continue;
        } else if current == was {
            merged.replace(region.0[2].clone(), region.0[1].clone());
        } else if let Some(last) =
            conflicts.last_mut().filter(|it| it.0[0].end == region.0[0].start)
        {
            (0..3).for_each(|it| last.0[it].end = region.0[it].end);
        } else {
            conflicts.push(region);
        }
    }
    if conflicts.is_empty() { Ok(merged.finish()) } else { Err(conflict(&conflicts, texts, path)) }
}

/// A text, cut into lines.
struct Text<'a> {
    has_bom: bool,
    /// All but the byte-order mark.
    bytes: &'a [u8],
    /// A number for each line, which is the same for lines that differ only in their endings.
    lines: Vec<Token>,
    /// The offset at which each line starts, and then the length.
    starts: Vec<u32>,
}

impl<'a> Text<'a> {
    fn new(
        text: &'a [u8],
        numbers: &mut HashMap<&'a [u8], Token>,
        limit: &TimeLimit,
    ) -> Result<Self> {
        MERGED_LINES.check("a text to be merged", memchr::memchr_iter(b'\n', text).count())?;
        let bytes = text.strip_prefix(BOM).unwrap_or(text);
        let (mut lines, mut starts) = (Vec::new(), vec![0]);
        for line in limit.bound(MERGE, bytes.split_inclusive(|&byte| byte == b'\n')) {
            let (line, unused) = (line?, Token(numbers.len() as u32));
            starts.push(starts[lines.len()] + line.len() as u32);
            lines.push(*numbers.entry(split_ending(line).0).or_insert(unused));
        }
        Ok(Self { has_bom: bytes.len() < text.len(), bytes, lines, starts })
    }

    fn slice(&self, lines: Range<usize>) -> &'a [u8] {
        &self.bytes[self.starts[lines.start] as usize..self.starts[lines.end] as usize]
    }

    /// The ending of the line `at`, or of the last line that has one.
    fn ending_near(&self, at: usize) -> Option<&'a [u8]> {
        let endings = (0..self.lines.len().min(at + 1)).rev();
        endings.map(|at| split_ending(self.slice(at..at + 1)).1).find(|ending| !ending.is_empty())
    }
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let content = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"));
    line.split_at(content.unwrap_or(line).len())
}

/// Lines of the base, and the lines that one side has in their place.
struct Hunk {
    base: Range<usize>,
    side: Range<usize>,
}

/// The changes from `base` to `side`, in order.
///
/// As many lines in place of as many are a hunk for each line. So a change that the file has already
/// is recognised, even if the lines around it have changed since.
fn hunks(base: &Text<'_>, side: &Text<'_>, limit: &TimeLimit) -> Result<Vec<Hunk>> {
    let found = match base.lines.len() + side.lines.len() {
        ..=FEW_LINES => compare_as_git_does(&base.lines, &side.lines),
        _ => compare_in_time(&base.lines, &side.lines, limit),
    };
    limit.check(MERGE)?;
    let mut hunks = Vec::new();
    for hunk in found {
        if hunk.base.len() == hunk.side.len() {
            let lines = hunk.base.zip(hunk.side);
            hunks.extend(lines.map(|(old, new)| Hunk { base: old..old + 1, side: new..new + 1 }));
        } else {
            hunks.push(hunk);
        }
    }
    Ok(hunks)
}

/// Where lines repeat, an edit has several readings, and this takes git's. It cannot be interrupted.
fn compare_as_git_does(base: &[Token], side: &[Token]) -> Vec<Hunk> {
    let tokens = base.iter().chain(side).map(|token| token.0 + 1).max().unwrap_or(0);
    let mut diff = Diff::default();
    diff.compute_with(gix_imara_diff::Algorithm::Myers, base, side, tokens);
    diff.postprocess_with(base, side, NoSliderHeuristic);
    let widen = |lines: Range<u32>| lines.start as usize..lines.end as usize;
    diff.hunks().map(|hunk| Hunk { base: widen(hunk.before), side: widen(hunk.after) }).collect()
}

/// Once `limit` has passed, this settles for a coarse answer.
fn compare_in_time(base: &[Token], side: &[Token], limit: &TimeLimit) -> Vec<Hunk> {
    let deadline = Instant::now().checked_add(limit.remaining().saturating_add(CLOCK_LAG));
    let ops = capture_diff_slices_deadline(similar::Algorithm::Myers, base, side, deadline);
    let (mut hunks, mut next) = (Vec::new(), [0, 0]);
    for run in ops.chunk_by(|a, b| (a.tag() == DiffTag::Equal) == (b.tag() == DiffTag::Equal)) {
        let [old, new] = next;
        next[0] += run.iter().map(|op| op.old_range().len()).sum::<usize>();
        next[1] += run.iter().map(|op| op.new_range().len()).sum::<usize>();
        if run[0].tag() != DiffTag::Equal {
            hunks.push(Hunk { base: old..next[0], side: new..next[1] });
        }
    }
    hunks
}

/// Lines of the base, and the lines that mine and current have in their place.
struct Region([Range<usize>; 3]);

/// Joins the hunks of mine and current into regions, in order.
fn regions(sides: &[Vec<Hunk>; 2], texts: [&Text<'_>; 3]) -> impl Iterator<Item = Region> {
    // For each side, how many of its hunks are in the regions so far.
    let mut done = [0, 0];
    // Where a line of the base is on a side, if `done` of that side's hunks come before it.
    let place = |side: usize, done: usize, line: usize| match done.checked_sub(1) {
        Some(last) => sides[side][last].side.end + (line - sides[side][last].base.end),
        None => line,
    };
    std::iter::from_fn(move || {
        let before = done;
        let next = |done: [usize; 2]| {
            let hunks = [0, 1].map(|side| Some((side, sides[side].get(done[side])?)));
            hunks.into_iter().flatten().min_by_key(|(_, hunk)| (hunk.base.start, hunk.base.end))
        };
        let (_, first) = next(done)?;
        let (mut base, mut ends_in_insertion) = (first.base.start..first.base.start, true);
        let mut last = None;
        while let Some((side, hunk)) = next(done) {
            // Changes to neighbouring lines have an order. New lines beside a change may be part of it.
            let touches = hunk.base.start == base.end
                && (ends_in_insertion
                    || hunk.base.is_empty()
                    || last.is_some_and(|last| may_repeat([last, (side, hunk)], texts)));
            if hunk.base.start >= base.end && !touches {
                break;
            }
            if hunk.base.end >= base.end {
                (base.end, ends_in_insertion) = (hunk.base.end, hunk.base.is_empty());
                last = Some((side, hunk));
            }
            done[side] += 1;
        }
        let [mine, current] =
            [0, 1].map(|it| place(it, before[it], base.start)..place(it, done[it], base.end));
        Some(Region([base, mine, current]))
    })
}

/// Whether two neighbouring hunks, each with its side, may have one change in common: both alter the
/// number of lines, and they remove or add an equal line. To make both would make that change twice.
fn may_repeat(hunks: [(usize, &Hunk); 2], texts: [&Text<'_>; 3]) -> bool {
    let overlap = |[a, b]: [&[Token]; 2]| {
        let a: HashSet<_> = a.iter().map(|line| line.0).collect();
        b.iter().any(|line| a.contains(&line.0))
    };
    hunks.iter().all(|(_, hunk)| hunk.base.len() != hunk.side.len())
        && (overlap(hunks.map(|(_, hunk)| &texts[0].lines[hunk.base.clone()]))
            || overlap(hunks.map(|(side, hunk)| &texts[1 + side].lines[hunk.side.clone()])))
}

/// The current text, as it is copied with some of my lines put in.
struct Output<'a> {
    bytes: Vec<u8>,
    current: &'a Text<'a>,
    mine: &'a Text<'a>,
    /// How many lines of the current text have been copied or replaced.
    done: usize,
}

impl<'a> Output<'a> {
    fn new(current: &'a Text<'a>, mine: &'a Text<'a>) -> Self {
        let has_bom = current.has_bom || current.lines.is_empty() && mine.has_bom;
        let mut bytes = Vec::with_capacity(BOM.len() + current.bytes.len().max(mine.bytes.len()));
        bytes.extend(if has_bom { BOM } else { b"" });
        Self { bytes, current, mine, done: 0 }
    }

    fn replace(&mut self, current: Range<usize>, mine: Range<usize>) {
        self.copy(self.done..current.start);
        self.done = current.end;
        for (old, new) in (current.start..).zip(mine) {
            let old = old.min(current.end.saturating_sub(1).max(current.start));
            let ending = self.current.ending_near(old).or_else(|| self.mine.ending_near(new));
            self.bytes.extend(split_ending(self.mine.slice(new..new + 1)).0);
            self.bytes.extend(ending.unwrap_or(b"\n"));
        }
    }

    /// Until [`finish`](Self::finish), every line has an ending.
    fn copy(&mut self, lines: Range<usize>) {
        let text = self.current.slice(lines.clone());
        self.bytes.extend(text);
        if !text.is_empty() && !text.ends_with(b"\n") {
            let ending = self.current.ending_near(lines.end).or_else(|| self.mine.ending_near(0));
            self.bytes.extend(ending.unwrap_or(b"\n"));
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.copy(self.done..self.current.lines.len());
        let model = if self.current.lines.is_empty() { self.mine } else { self.current };
        let content = split_ending(&self.bytes).0;
        // A last line that is empty would be lost with its ending.
        if !model.bytes.ends_with(b"\n") && !content.ends_with(b"\n") && !content.is_empty() {
            self.bytes.truncate(content.len());
        }
        self.bytes
    }
}

fn conflict(regions: &[Region], texts: [&Text<'_>; 3], path: &UserPath) -> Error {
    let line = |region: &Region| region.0[2].start + 1;
    let named: Vec<_> = regions.iter().take(NAMED).map(|it| line(it).to_string()).collect();
    let more = match regions.len().saturating_sub(NAMED) {
        0 => String::new(),
        more => format!(" and {more} more places"),
    };
    let show = |region: &Region| {
        let text = |it: usize| String::from_utf8_lossy(texts[it].slice(region.0[it].clone()));
        let [base, mine, current] = [0, 1, 2].map(|it| Some(Value::from(text(it))));
        Conflict { id: None, pointer: format!("/{}", line(region)), base, mine, current }
    };
    let why = format!("has also been changed by somebody else at line {}{more}", named.join(", "));
    path.error(Code::Conflict, why)
        .with(|report| report.conflicts = regions.iter().take(SHOWN).map(show).collect())
}
