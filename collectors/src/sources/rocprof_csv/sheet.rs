//! A CSV file as rocprofv3 writes it, or as a spreadsheet saves it again.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::str::FromStr;

use csv::{ByteRecord, ReaderBuilder, Terminator};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tracebus_plugin_api::anyhow::{anyhow, bail};
use tracebus_plugin_api::{Input, Result};

/// Title rows, empty rows and Excel's `sep=` line may come before the header.
const MAX_LINES_BEFORE_HEADER: usize = 20;
/// What may stand between groups of three digits, besides a comma or a point.
const SPACERS: [char; 5] = [' ', '\'', '\u{a0}', '\u{202f}', '’'];
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Every table that we know has one of these.
const KEY_COLUMNS: [&str; 8] = [
    "Start_Timestamp",
    "Counter_Name",
    "TotalDurationNs",
    "Logical_Node_Id",
    "Sample_Timestamp",
    "Correlation_Id",
    "Track_Id",
    "Collector",
];

fn decoded(bytes: impl Read) -> BufReader<impl Read> {
    BufReader::with_capacity(64 << 10, DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

fn reader<R: Read>(separator: u8, line_end: u8, bytes: R) -> csv::Reader<R> {
    ReaderBuilder::new()
        .terminator(Terminator::Any(line_end))
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(64 << 10)
        .from_reader(bytes)
}

pub struct Header {
    separator: u8,
    /// One byte, or the reader would count each line of a CRLF file a row late. Cells are trimmed of the CR.
    line_end: u8,
    /// The line that it is on, from 1.
    line: u64,
    columns: Vec<String>,
}

impl Header {
    pub fn find(input: &dyn Input) -> Option<Header> {
        let mut text = Vec::new();
        // The head may end in the middle of a character.
        _ = decoded(input.head()).read_to_end(&mut text);
        let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        // A database may have such names among its bytes too.
        let lines = text
            .split_inclusive(|&byte| byte == line_end)
            .take_while(|line| !line.contains(&0))
            .take(MAX_LINES_BEFORE_HEADER)
            .zip(1..);
        lines.flat_map(|line| SEPARATORS.map(|separator| (line, separator))).find_map(|((text, line), separator)| {
            let cells = reader(separator, line_end, text).into_byte_records().next()?.ok()?;
            let name = |cell| String::from_utf8_lossy(cell).trim().trim_matches('"').replace([' ', '-'], "_");
            let header = Header { separator, line_end, line, columns: cells.iter().map(name).collect() };
            KEY_COLUMNS.iter().any(|name| header.column(name).is_some()).then_some(header)
        })
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.eq_ignore_ascii_case(name))
    }

    pub fn require(&self, names: &[&str]) -> Result<()> {
        match names.iter().find(|name| self.column(name).is_none()) {
            Some(name) => {
                bail!("line {}: the header has no column {name}; use the file as rocprofv3 wrote it", self.line)
            }
            None => Ok(()),
        }
    }

    /// The positions of the columns in `names`. `A|B` is whichever of the two the file has.
    pub fn columns<const N: usize>(&self, names: &str) -> [Option<usize>; N] {
        let mut names = names.split_whitespace();
        [(); N].map(|()| names.next()?.split('|').find_map(|name| self.column(name)))
    }

    /// Visits each row that is not empty, or reports to `cut` the line of one that lacks cells.
    pub fn rows(
        &self,
        input: &dyn Input,
        mut cut: impl FnMut(u64),
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let mut text = decoded(input.open()?);
        (1..self.line).try_for_each(|_| text.skip_until(self.line_end).map(drop))?;
        let (mut reader, mut row) =
            (reader(self.separator, self.line_end, text), Row { header: self, cells: ByteRecord::new(), line: 0 });
        let named = self.columns.iter().rposition(|column| !column.is_empty()).map_or(0, |last| last + 1);
        let [name] = self.columns("Kernel_Name|Function");
        let mut first = ByteRecord::new();
        reader.read_byte_record(&mut first)?;
        while reader.read_byte_record(&mut row.cells)? {
            row.line = row.cells.position().map_or(0, |position| position.line()) + self.line - 1;
            let filled =
                row.cells.len() - row.cells.iter().rev().take_while(|cell| cell.trim_ascii().is_empty()).count();
            // Files that were joined end to end repeat their header.
            if filled == 0 || row.cells == first {
                continue;
            } else if row.cells.len() < named {
                cut(row.line);
                continue;
            } else if let Some(name) = name.filter(|_| filled > named) {
                row.rejoin(name, filled - named);
            }
            visit(&row)?;
        }
        Ok(())
    }
}

pub struct Row<'a> {
    header: &'a Header,
    cells: ByteRecord,
    pub line: u64,
}

impl Row<'_> {
    /// rocprofv3 does not escape a quote in a name, which then falls apart at its commas.
    fn rejoin(&mut self, name: usize, surplus: usize) {
        let cells: Vec<_> = self.cells.iter().collect();
        let joined = cells[name..=name + surplus].join(&self.header.separator);
        self.cells = cells[..name]
            .iter()
            .copied()
            .chain([joined.strip_suffix(b"\"").unwrap_or(&joined)])
            .chain(cells[name + surplus + 1..].iter().copied())
            .collect();
    }

    fn cell(&self, column: Option<usize>) -> &[u8] {
        column.and_then(|column| self.cells.get(column)).unwrap_or_default().trim_ascii()
    }

    /// Without the apostrophe that keeps a spreadsheet from running it.
    pub fn text(&self, column: Option<usize>) -> Cow<'_, str> {
        let cell = self.cell(column);
        let guarded = cell.iter().find(|&&byte| byte != b'\'').is_some_and(|first| b"=+-@\t\r".contains(first));
        let cell = cell.strip_prefix(b"'").filter(|_| guarded).unwrap_or(cell);
        std::str::from_utf8(cell).map_or_else(|_| String::from_utf8_lossy(cell), Cow::Borrowed)
    }

    /// A whole number, also as `Agent 2`, `1,234` or `12.0`. `None` for an empty cell or a missing column.
    #[inline]
    pub fn integer(&self, column: Option<usize>) -> Result<Option<i64>> {
        let cell = self.cell(column);
        atoi_simd::parse::<i64, false, false>(cell)
            .map_or_else(|_| self.formatted_integer(column), |number| Ok(Some(number)))
    }

    /// The same for any type, but slower.
    pub fn formatted_integer<T: FromStr>(&self, column: Option<usize>) -> Result<Option<T>> {
        let text = self.text(column);
        let digits = text.trim_start_matches("Agent ").trim_matches(['\'', '"', '=']).trim();
        if digits.is_empty() || digits == "Host" {
            return Ok(None);
        }
        let marks = |c: char| c == ',' || c == '.' || SPACERS.contains(&c);
        // Zeros after the last mark are decimals, unless they are the three of a group.
        let whole = digits
            .rsplit_once([',', '.'])
            .filter(|(_, rest)| rest.len() != 3 && rest.bytes().all(|it| it == b'0'))
            .map_or(digits, |it| it.0);
        let grouped = whole.split(marks).skip(1).all(|group| group.len() == 3);
        match whole.replace(marks, "").parse() {
            Ok(number) if grouped => Ok(Some(number)),
            _ if digits.to_ascii_uppercase().contains("E+") => {
                bail!(
                    "{}: a spreadsheet has rounded it; use the original file, or import such columns as text",
                    self.fault(column)
                )
            }
            _ => bail!("{}, which is not a whole number of 64 bits", self.fault(column)),
        }
    }

    pub fn integers<const N: usize>(&self, columns: [Option<usize>; N]) -> Result<[Option<i64>; N]> {
        let mut numbers = [None; N];
        numbers
            .iter_mut()
            .zip(columns)
            .try_for_each(|(number, column)| self.integer(column).map(|value| *number = value))?;
        Ok(numbers)
    }

    /// A number that may have a decimal comma, and marks between its thousands.
    pub fn real(&self, column: Option<usize>) -> Result<f64> {
        let text = self.text(column).replace(SPACERS, "");
        let plain = match text.rfind([',', '.']).filter(|&at| self.is_decimal_mark(&text, at)) {
            Some(at) => format!("{}.{}", text[..at].replace([',', '.'], ""), &text[at + 1..]),
            None => text.replace([',', '.'], ""),
        };
        plain.parse().map_err(|_| anyhow!("{}, which is not a number", self.fault(column)))
    }

    /// For the last mark of a number. Only one like `16.384` leaves a doubt, which the row's other numbers settle.
    fn is_decimal_mark(&self, text: &str, at: usize) -> bool {
        let (whole, mark, rest) = (text[..at].trim_start_matches('-'), text.as_bytes()[at], &text[at + 1..]);
        let is_group = rest.len() == 3 && rest.bytes().all(|byte| byte.is_ascii_digit());
        if !is_group || whole.len() > 3 || matches!(whole, "" | "0") {
            return !is_group || !whole.as_bytes().contains(&mark);
        }
        let has_groups = |cell: &[u8]| {
            cell.iter().all(|&byte| byte == mark || byte.is_ascii_digit()) && cell.split(|&it| it == mark).count() > 2
        };
        mark != self.header.separator && !self.cells.iter().any(has_groups)
    }

    fn fault(&self, column: Option<usize>) -> String {
        format!(
            "line {}: {} is {:?}",
            self.line,
            column.map_or("", |column| &self.header.columns[column]),
            self.text(column)
        )
    }
}
