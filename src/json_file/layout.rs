//! Gives new JSON the whitespace of the old, so that a small change is a small diff.
//!
//! Every token comes from the new text and only whitespace from the old. So pairing two parts
//! wrongly can make the result uglier, but never different in meaning.

use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::json::{self, Json, Kind, VALUE};
use crate::merge::Pairs;

/// The old text for a file that has none.
pub(super) const NEW_FILE: &str = "null\n";

/// A neighbour past this size is no model for a new item, since it is read anew for each.
const MAX_MODEL: usize = 2048;

/// Lays out the compact `new` like `old`, which is the value within the text `file`.
pub(super) fn arrange(file: &str, old: Json<'_>, new: Json<'_>) -> Result<String> {
    let start = old.offset_in(file).unwrap_or(0);
    let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let unit = old.text().lines().map(indentation).find(|indent| !indent.is_empty());
    let out = String::with_capacity(file.len().max(new.text().len()) + 1024);
    let mut layout = Layout { out, newline, unit: unit.unwrap_or("  ") };
    layout.push(&file[..start])?;
    layout.value(Some(old), new, Style::Lines(""))?;
    layout.push(&file[start + old.text().len()..])?;
    Ok(layout.out)
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// How to write a part that has no model.
#[derive(Clone, Copy)]
enum Style<'a> {
    /// One entry a line, below a line with this indentation.
    Lines(&'a str),
    /// On one line, with or without a space after each comma and colon.
    Inline { spaced: bool },
}

struct Layout<'a> {
    out: String,
    newline: &'a str,
    unit: &'a str,
}

/// The entries of an old array or object that has some, and the text between them.
struct Entries<'a> {
    text: &'a str,
    /// Empty for an array.
    keys: Vec<Json<'a>>,
    values: Vec<Json<'a>>,
}

impl<'a> Entries<'a> {
    fn of(container: Json<'a>) -> Self {
        let (mut keys, mut values) = (Vec::new(), container.items());
        container.each_member(|member| {
            keys.push(member.key);
            values.push(member.value);
        });
        Self { text: container.text(), keys, values }
    }

    fn start(&self, part: Json<'_>) -> usize {
        part.offset_in(self.text).expect("an entry lies within its container")
    }

    fn end(&self, part: Json<'_>) -> usize {
        self.start(part) + part.text().len()
    }

    /// What comes before entry `at`: the comma, unless it is the first, and whitespace.
    fn before(&self, at: usize) -> &'a str {
        let from = if at == 0 { 1 } else { self.end(self.values[at - 1]) };
        &self.text[from..self.start(*self.keys.get(at).unwrap_or(&self.values[at]))]
    }

    fn colon(&self, at: usize) -> &'a str {
        &self.text[self.end(self.keys[at])..self.start(self.values[at])]
    }

    /// What follows the last entry, with the bracket.
    fn closing(&self) -> &'a str {
        &self.text[self.end(self.values[self.values.len() - 1])..]
    }
}

impl Layout<'_> {
    fn push(&mut self, text: &str) -> Result<()> {
        FILE_BYTES.check(VALUE, self.out.len() + text.len())?;
        self.out.push_str(text);
        Ok(())
    }

    fn value(&mut self, old: Option<Json<'_>>, new: Json<'_>, style: Style<'_>) -> Result<()> {
        if let Some(old) = old.filter(|old| old.kind() == new.kind()) {
            if is_spaced_out(old, new) {
                return self.push(old.text());
            }
            let (was, now) = (Entries::of(old), Entries::of(new));
            if !was.values.is_empty() && !now.values.is_empty() {
                return self.entries(&was, &now, sources(old, &was, &now), style);
            }
        }
        self.afresh(new, style)
    }

    fn entries(
        &mut self,
        old: &Entries<'_>,
        new: &Entries<'_>,
        sources: impl Fn(usize) -> Option<usize>,
        outer: Style<'_>,
    ) -> Result<()> {
        let last = old.values.len() - 1;
        let spaced = match (old.keys.is_empty(), last, outer) {
            (false, ..) => old.colon(0) != ":",
            (true, 1.., _) => old.before(1) != ",",
            (true, 0, outer) => !matches!(outer, Style::Inline { spaced: false }),
        };
        self.push(&new.text[..1])?;
        let mut neighbour = 0;
        for (at, &value) in new.values.iter().enumerate() {
            let source = sources(at);
            neighbour = source.unwrap_or(neighbour);
            let gap = old.before(if at == 0 { 0 } else { neighbour.max(1).min(last) });
            if at > 0 && last == 0 {
                self.push(if spaced && gap.is_empty() { ", " } else { "," })?;
            }
            self.push(gap)?;
            if let Some(key) = new.keys.get(at) {
                self.push(key.text())?;
                self.push(old.colon(neighbour))?;
            }
            let style = match gap.rsplit_once('\n') {
                Some((_, line)) => Style::Lines(indentation(line)),
                None => Style::Inline { spaced },
            };
            let model = Some(old.values[neighbour]);
            let model = model.filter(|model| source.is_some() || model.text().len() <= MAX_MODEL);
            self.value(model, value, style)?;
        }
        self.push(old.closing())
    }

    fn afresh(&mut self, new: Json<'_>, style: Style<'_>) -> Result<()> {
        let (text, mut from, mut depth) = (new.text(), 0, 0);
        for (at, byte) in json::outside_strings(text) {
            let cut = match byte {
                b'[' | b'{' if !text[at + 1..].starts_with([']', '}']) => {
                    depth += 1;
                    at + 1
                }
                b']' | b'}' if !text[..at].ends_with(['[', '{']) => {
                    depth -= 1;
                    at
                }
                b',' | b':' => at + 1,
                _ => continue,
            };
            self.push(&text[from..cut])?;
            from = cut;
            match (style, byte) {
                (Style::Lines(_), b':') | (Style::Inline { spaced: true }, b',' | b':') => {
                    self.push(" ")?;
                }
                (Style::Lines(indent), _) => {
                    self.push(self.newline)?;
                    self.push(indent)?;
                    (0..depth).try_for_each(|_| self.push(self.unit))?;
                }
                (Style::Inline { .. }, _) => {}
            }
        }
        self.push(&text[from..])
    }
}

/// For each new entry, the old one that it came from.
fn sources<'a>(
    container: Json<'a>,
    old: &'a Entries<'a>,
    new: &'a Entries<'a>,
) -> impl Fn(usize) -> Option<usize> {
    let object = container.object();
    // Pairing is slow across layouts, so the untouched ends of an array are set aside first.
    let (was, now) = match container.kind() {
        Kind::Array => (&old.values[..], &new.values[..]),
        _ => (&[][..], &[][..]),
    };
    let untouched = |pair: &(&Json<'_>, &Json<'_>)| is_spaced_out(*pair.0, *pair.1);
    let head = was.iter().zip(now).take_while(untouched).count();
    let tail = was[head..].iter().rev().zip(now[head..].iter().rev()).take_while(untouched).count();
    let (was_end, now_end) = (was.len() - tail, now.len() - tail);
    let middle = Pairs::find(&was[head..was_end], &now[head..now_end]);
    move |at| match new.keys.get(at) {
        Some(&key) => object.position(key),
        None if at < head => Some(at),
        None if at < now_end => middle.old(at - head).map(|at| at + head),
        None => Some(at - now_end + was_end),
    }
}

/// Whether `old` is the compact `new` with whitespace added.
fn is_spaced_out(old: Json<'_>, new: Json<'_>) -> bool {
    let (old, mut rest, mut from) = (old.text(), new.text(), 0);
    for (at, _) in json::outside_strings(old).filter(|(_, byte)| byte.is_ascii_whitespace()) {
        let Some(after) = rest.strip_prefix(&old[from..at]) else { return false };
        (rest, from) = (after, at + 1);
    }
    rest == &old[from..]
}
