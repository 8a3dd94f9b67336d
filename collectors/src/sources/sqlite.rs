//! Reads another tool's SQLite file, whose tables and columns vary from version to version.

use std::borrow::Cow;
use std::path::Path;

use rusqlite::ffi::SQLITE_READONLY_ROLLBACK;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tracebus_plugin_api::anyhow::{Context, ensure};
use tracebus_plugin_api::{Input, Result};

use super::import::Arg;

const MAGIC: &[u8] = b"SQLite format 3\0";

pub struct Database(Connection);

/// A value that may be NULL, or of another type than its column says.
#[derive(Clone, Copy)]
pub struct Cell<'a>(ValueRef<'a>);

impl<'a> Cell<'a> {
    pub fn int(self) -> Option<i64> {
        self.0.as_i64().ok()
    }

    pub fn or_zero(self) -> i64 {
        self.int().unwrap_or(0)
    }

    /// Empty if it is no text.
    pub fn text(self) -> Cow<'a, str> {
        let bytes = self.0.as_bytes().unwrap_or_default();
        std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
    }

    pub fn arg(self) -> Arg<'a> {
        match self.0 {
            ValueRef::Integer(value) => Arg::Int(value),
            ValueRef::Real(value) => Arg::Float(value),
            _ => self.0.as_str().map_or(Arg::Absent, Arg::Text),
        }
    }
}

/// Takes no locks, which the file system or the folder's permissions may not allow, unless a writer has left a file
/// beside the database: the log has its last rows, and the journal shows that some are half written.
pub fn open_read_only(path: &Path) -> Result<Connection> {
    // Those files lie beside the target of a link.
    let path = path.canonicalize()?;
    let has = |ending| {
        let mut other = path.clone().into_os_string();
        other.push(ending);
        std::fs::metadata(other).is_ok_and(|other| other.len() > 0)
    };
    let option = if has("-wal") || has("-journal") { "" } else { "?immutable=1" };
    let encoded: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(format!("file:{encoded}{option}"), flags)?;
    let first_read = database.query_row("PRAGMA schema_version", [], |_| Ok(()));
    ensure!(
        !first_read
            .is_err_and(|it| it.sqlite_error().is_some_and(|it| it.extended_code.get() == SQLITE_READONLY_ROLLBACK)),
        "its writer was stopped in a transaction; undo that with `sqlite3 FILE 'PRAGMA quick_check'`"
    );
    Ok(database)
}

impl Database {
    pub fn open(input: &dyn Input) -> Result<Self> {
        open_read_only(input.plain_file()?).map(Database)
    }

    /// Whether the input is a database with all these tables or views. One too damaged to tell is searched for
    /// their names, so that its source can say what is wrong.
    pub fn has_tables(input: &dyn Input, tables: &[&str]) -> bool {
        let listed = |table: &&str| {
            Ok::<_, tracebus_plugin_api::anyhow::Error>(!Database::open(input)?.columns(table)?.is_empty())
        };
        input.head().starts_with(MAGIC)
            && tables.iter().all(|table| listed(table).unwrap_or_else(|_| super::json::contains(input.head(), table)))
    }

    /// None if there is no such table.
    pub fn columns(&self, table: &str) -> Result<Vec<String>> {
        Ok(self
            .0
            .prepare("SELECT name FROM pragma_table_xinfo(?)")?
            .query_map([table], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// 0 if there is no such table.
    pub fn count(&self, table: &str) -> Result<u64> {
        let mut count = 0;
        if !self.columns(table)?.is_empty() {
            self.query(&format!("SELECT count(*) FROM \"{}\"", table.replace('"', "\"\"")), |[cell]| {
                count = cell.or_zero() as u64
            })?;
        }
        Ok(count)
    }

    /// Visits the named columns of each row. A missing column is NULL, and a missing table has no rows.
    pub fn scan<const N: usize>(&self, table: &str, columns: &str, visit: impl FnMut([Cell; N])) -> Result<()> {
        self.scan_with(table, columns, "", visit)
    }

    /// The same, with more SQL after `FROM table t`. A column with a dot is from there.
    pub fn scan_with<const N: usize>(
        &self,
        table: &str,
        columns: &str,
        rest: &str,
        visit: impl FnMut([Cell; N]),
    ) -> Result<()> {
        let present = self.columns(table)?;
        if present.is_empty() {
            return Ok(());
        }
        let select = |name: &str| match present.iter().any(|column| column.eq_ignore_ascii_case(name)) {
            _ if name.contains('.') => name.to_owned(),
            true => format!("t.\"{name}\""),
            false => "NULL".to_owned(),
        };
        let columns: Vec<_> = columns.split_whitespace().map(select).collect();
        self.query(&format!("SELECT {} FROM {table} t {rest}", columns.join(", ")), visit)
            .with_context(|| format!("its table {table}"))
    }

    pub fn query<const N: usize>(&self, sql: &str, mut visit: impl FnMut([Cell; N])) -> Result<()> {
        let mut statement = self.0.prepare(sql)?;
        assert_eq!(statement.column_count(), N, "{sql}");
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(std::array::from_fn(|column| Cell(row.get_ref_unwrap(column))));
        }
        Ok(())
    }
}
