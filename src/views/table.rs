//! Columns of figures, with a name last that is cut to fit the terminal.

use std::fmt;

use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};

use crate::text::printable;

/// A name keeps this many columns in the narrowest terminal.
const MIN_NAME_WIDTH: usize = 24;

pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(header: [&str; N]) -> Self {
        Table { rows: vec![header.map(str::to_owned)] }
    }

    pub fn row(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(|cell| printable(&cell)));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    /// Output that goes to a file or a pipe keeps its names whole.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width_of = |column: usize| self.rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let widths: Vec<usize> = (0..N - 1).map(width_of).collect();
        let terminal = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
        let name_width = terminal.saturating_sub(widths.iter().map(|width| width + 2).sum()).max(MIN_NAME_WIDTH);
        for row in &self.rows {
            for (cell, width) in row.iter().zip(&widths) {
                write!(f, "{}  ", pad_str(cell, *width, Alignment::Right, None))?;
            }
            writeln!(f, "{}", truncate_str(&row[N - 1], name_width, "…"))?;
        }
        Ok(())
    }
}
