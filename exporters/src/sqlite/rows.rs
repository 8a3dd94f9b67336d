//! Inserts many rows with each statement, which is a third faster than one at a time.

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tracebus_plugin_api::Result;

const ROWS_PER_STATEMENT: usize = 64;

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(u32, u32),
}

/// Rows on their way into one table.
pub struct Rows {
    /// The statement up to its values, and one row of those.
    head: String,
    tuple: String,
    columns: usize,
    cells: Vec<Cell>,
    text: String,
}

impl Rows {
    /// `columns` are separated by commas.
    pub fn new(table: &str, columns: &str) -> Self {
        let count = columns.split(',').count();
        Rows {
            head: format!("INSERT OR FAIL INTO {table} ({columns}) VALUES "),
            tuple: format!("({})", vec!["?"; count].join(",")),
            columns: count,
            cells: Vec::new(),
            text: String::new(),
        }
    }

    #[inline]
    pub fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> &mut Self {
        self.cells.extend(values.into_iter().map(Cell::Integer));
        self
    }

    #[inline]
    pub fn optional(&mut self, value: Option<i64>) -> &mut Self {
        self.cells.push(value.map_or(Cell::Null, Cell::Integer));
        self
    }

    pub fn real(&mut self, value: f64) -> &mut Self {
        self.cells.push(Cell::Real(value));
        self
    }

    #[inline]
    pub fn text(&mut self, value: &str) -> &mut Self {
        self.text_from(|text| text.push_str(value))
    }

    #[inline]
    pub fn text_from(&mut self, write: impl FnOnce(&mut String)) -> &mut Self {
        let start = self.text.len() as u32;
        write(&mut self.text);
        self.cells.push(Cell::Text(start, self.text.len() as u32));
        self
    }

    /// Bytes of text that wait here.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    /// Hands over the rows so far.
    pub fn take(&mut self) -> Option<Rows> {
        (!self.cells.is_empty()).then(|| Rows {
            head: self.head.clone(),
            tuple: self.tuple.clone(),
            columns: self.columns,
            cells: {
                let room = Vec::with_capacity(self.cells.len());
                std::mem::replace(&mut self.cells, room)
            },
            text: std::mem::take(&mut self.text),
        })
    }

    pub fn insert(self, database: &Connection) -> Result<()> {
        let whole = self.cells.len() - self.cells.len() % (ROWS_PER_STATEMENT * self.columns);
        let (groups, rest) = self.cells.split_at(whole);
        for (cells, rows) in [(groups, ROWS_PER_STATEMENT), (rest, 1)].into_iter().filter(|part| !part.0.is_empty()) {
            let mut statement =
                database.prepare_cached(&(self.head.clone() + &vec![self.tuple.as_str(); rows].join(",")))?;
            for group in cells.chunks(rows * self.columns) {
                for (index, cell) in group.iter().enumerate() {
                    let value = match *cell {
                        Cell::Null => ValueRef::Null,
                        Cell::Integer(value) => ValueRef::Integer(value),
                        Cell::Real(value) => ValueRef::Real(value),
                        Cell::Text(start, end) => ValueRef::Text(&self.text.as_bytes()[start as usize..end as usize]),
                    };
                    statement.raw_bind_parameter(index + 1, value)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}
