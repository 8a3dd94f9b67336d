//! One CSV file, written cell by cell.

use std::fs::File;
use std::path::Path;

use csv::{ByteRecord, QuoteStyle, Writer, WriterBuilder};
use tracebus_plugin_api::{Catalog, Result, Value};

pub struct Table {
    writer: Writer<File>,
    row: ByteRecord,
    scratch: String,
    header_cells: usize,
}

impl Table {
    pub fn create<'a>(
        folder: &Path,
        stem: &str,
        quotes: QuoteStyle,
        header: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let path = folder.join(format!("{stem}.csv"));
        let writer =
            WriterBuilder::new().quote_style(quotes).flexible(true).buffer_capacity(64 << 10).from_path(path)?;
        let mut table = Table { writer, row: ByteRecord::new(), scratch: String::new(), header_cells: 0 };
        header.into_iter().for_each(|name| _ = table.text(name));
        table.header_cells = table.row.len();
        table.end_row()?;
        Ok(table)
    }

    /// Text that a spreadsheet would run gets a leading apostrophe. So does text that already looks guarded,
    /// so that a reader can always undo it.
    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        if text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r']) {
            self.row.push_field(format!("'{text}").as_bytes());
        } else {
            self.row.push_field(text.as_bytes());
        }
        self
    }

    /// A cell that was read from another table, where it was guarded already.
    pub fn verbatim(&mut self, cell: &str) -> &mut Self {
        self.row.push_field(cell.as_bytes());
        self
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.row.push_field(itoa::Buffer::new().format(value).as_bytes());
        self
    }

    /// An empty cell for `None`.
    #[inline]
    pub fn optional(&mut self, value: Option<impl itoa::Integer>) -> &mut Self {
        match value {
            Some(value) => self.integer(value),
            None => self.text(""),
        }
    }

    #[inline]
    pub fn value(&mut self, value: Value, catalog: &Catalog) -> &mut Self {
        match (value, value.text(catalog)) {
            (_, Some(text)) => return self.text(text),
            (Value::Stack(stack), _) => return self.text(&catalog.folded_stack(stack)),
            (Value::Float(f64::NEG_INFINITY), _) => return self.text("-inf"),
            _ => {}
        }
        self.scratch.clear();
        value.write_to(catalog, &mut self.scratch);
        self.row.push_field(self.scratch.as_bytes());
        self
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<()> {
        self.writer.write_byte_record(&self.row)?;
        self.row.clear();
        Ok(())
    }

    /// Copies the rows of another table, and gives short ones empty cells.
    pub fn copy_padded(&mut self, rows: &mut csv::Reader<File>) -> Result<()> {
        while rows.read_byte_record(&mut self.row)? {
            (self.row.len()..self.header_cells).for_each(|_| self.row.push_field(b""));
            self.end_row()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }
}
