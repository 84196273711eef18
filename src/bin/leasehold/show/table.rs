//! Aligned columns, with one line for each row whatever its cells hold.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::printable;

/// A wider cell pushes the rest of its own row along, and leaves the other rows narrow.
const WIDEST: usize = 60;

pub struct Table<const N: usize> {
    widths: [usize; N],
    unwritten: Vec<(Style, [String; N])>,
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&str; N]) -> Self {
        let mut table = Self { widths: [0; N], unwritten: Vec::new() };
        table.push_styled(Style::new().bold(), header.map(String::from));
        table
    }

    pub fn push(&mut self, cells: [String; N]) {
        self.push_styled(Style::new(), cells);
    }

    pub fn push_styled(&mut self, style: Style, cells: [String; N]) {
        let cells = cells.map(|cell| printable(&cell));
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = Some(cell.width()).filter(|&own| own <= WIDEST).unwrap_or(0).max(*width);
        }
        self.unwritten.push((style, cells));
    }

    /// Writes the rows that have been pushed since the last call. A column never becomes narrower.
    ///
    /// `out` has to strip the styles where they are not wanted, as anstream's writers do.
    pub fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        for (style, cells) in self.unwritten.drain(..) {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(self.widths) {
                line += cell;
                line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            writeln!(out, "{style}{}{style:#}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }
}
