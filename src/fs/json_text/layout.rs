//! Gives new JSON the whitespace of the old, so that a small change is a small diff.
//!
//! Every token comes from the new text and only whitespace from the old. So pairing two parts
//! wrongly can make the result uglier, but never different in meaning.

use crate::bounds::FILE_BYTES;
use crate::error::Result;
use crate::json::merge::Pairs;
use crate::json::{self, Json, Kind, Parts, VALUE};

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

/// Lays out the compact `new` like `model`, which is on one line. `is_source` says that `new` was made
/// from it, and is not just its neighbour.
pub(super) fn on_one_line(
    model: Option<Json<'_>>,
    is_source: bool,
    new: Json<'_>,
) -> Result<String> {
    let start =
        |model: Json<'_>| json::outside_strings(model.text()).take(32).any(|it| it.1 == b' ');
    let style = Style::Inline { spaced: model.is_some_and(start) };
    let mut layout = Layout { out: String::new(), newline: "", unit: "" };
    layout.value(model.filter(|model| is_source || model.text().len() <= MAX_MODEL), new, style)?;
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

/// The entries of an array or an object, and the text between them.
struct Entries<'a> {
    container: Json<'a>,
    parts: Parts<'a>,
    /// How many parts make an entry.
    stride: usize,
}

impl<'a> Entries<'a> {
    fn of(container: Json<'a>) -> Self {
        let stride = if container.kind() == Kind::Object { 2 } else { 1 };
        Self { container, parts: container.parts(), stride }
    }

    fn len(&self) -> usize {
        self.parts.len() / self.stride
    }

    fn key(&self, at: usize) -> Option<Json<'a>> {
        (self.stride == 2).then(|| self.parts.at(2 * at))
    }

    fn value(&self, at: usize) -> Json<'a> {
        self.parts.at((at + 1) * self.stride - 1)
    }

    /// What comes before entry `at`: the comma, unless it is the first, and whitespace.
    fn before(&self, at: usize) -> &'a str {
        self.parts.with_gap(at * self.stride).0
    }

    fn colon(&self, at: usize) -> &'a str {
        self.parts.with_gap(2 * at + 1).0
    }

    /// What follows the last entry, with the bracket.
    fn closing(&self) -> &'a str {
        let text = self.container.text();
        &text[text[..text.len() - 1].trim_ascii_end().len()..]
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
            if is_minified(old) {
                return self.push(new.text());
            }
            let (was, now) = (Entries::of(old), Entries::of(new));
            if was.len() > 0 && now.len() > 0 {
                return if old.kind() == Kind::Object {
                    let keys = old.object();
                    self.entries(&was, &now, |at| keys.position(now.key(at)?), style)
                } else {
                    let pairs = Pairs::find(&was.parts, &now.parts, is_spaced_out);
                    self.entries(&was, &now, |at| pairs.old(at), style)
                };
            }
        }
        self.afresh(new, style)
    }

    /// `sources` gives, for each new entry, the old one that it came from.
    fn entries(
        &mut self,
        old: &Entries<'_>,
        new: &Entries<'_>,
        sources: impl Fn(usize) -> Option<usize>,
        outer: Style<'_>,
    ) -> Result<()> {
        let last = old.len() - 1;
        let spaced = match (old.key(0).is_none(), last, outer) {
            (false, ..) => old.colon(0) != ":",
            (true, 1.., _) => old.before(1) != ",",
            (true, 0, outer) => !matches!(outer, Style::Inline { spaced: false }),
        };
        self.push(&new.container.text()[..1])?;
        let mut neighbour = 0;
        for at in 0..new.len() {
            let source = sources(at);
            neighbour = source.unwrap_or(neighbour);
            let gap = old.before(if at == 0 { 0 } else { neighbour.max(1).min(last) });
            if at > 0 && last == 0 {
                self.push(if spaced && gap.is_empty() { ", " } else { "," })?;
            }
            self.push(gap)?;
            if let Some(key) = new.key(at) {
                self.push(key.text())?;
                self.push(old.colon(neighbour))?;
            }
            let style = match gap.rsplit_once('\n') {
                Some((_, line)) => Style::Lines(indentation(line)),
                None => Style::Inline { spaced },
            };
            let model = Some(old.value(neighbour));
            let model = model.filter(|model| source.is_some() || model.text().len() <= MAX_MODEL);
            self.value(model, new.value(at), style)?;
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

/// Whether `value` has a comma or a colon, and yet no whitespace.
fn is_minified(value: Json<'_>) -> bool {
    let bytes = || json::outside_strings(value.text()).map(|(_, byte)| byte);
    bytes().any(|byte| matches!(byte, b',' | b':')) && !bytes().any(|b| b.is_ascii_whitespace())
}

/// Whether `old` is the compact `new` with whitespace added.
pub(super) fn is_spaced_out(old: Json<'_>, new: Json<'_>) -> bool {
    let (old, mut rest, mut from) = (old.text(), new.text(), 0);
    for (at, _) in json::outside_strings(old).filter(|(_, byte)| byte.is_ascii_whitespace()) {
        let Some(after) = rest.strip_prefix(&old[from..at]) else { return false };
        (rest, from) = (after, at + 1);
    }
    rest == &old[from..]
}
