//! Reads a SQLite file that is not trusted, and whose tables and columns vary from version to version.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rusqlite::config::DbConfig;
use rusqlite::ffi::SQLITE_READONLY_ROLLBACK;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tracebus_plugin_api::anyhow::{Context, Error, anyhow};
use tracebus_plugin_api::{Input, Result};

use super::import::Arg;

const MAGIC: &[u8] = b"SQLite format 3\0";

/// The file's own views run in our queries, and one may never end. So a query gets this many steps of SQLite's
/// virtual machine, and more for each byte of the file. Reading a real file takes less than one a byte.
const STEPS: u64 = 20_000_000;
const STEPS_PER_BYTE: u64 = 50;
const STEPS_PER_CHECK: i32 = 10_000;
const MAX_VALUE_BYTES: i32 = 64 << 20;

pub struct Database {
    connection: Connection,
    /// What each query gets, and what the current one has left.
    checks: i64,
    checks_left: Arc<AtomicI64>,
}

/// A value that may be NULL, or of another type than its column says.
#[derive(Clone, Copy)]
pub struct Cell<'a>(Arg<'a>);

impl<'a> Cell<'a> {
    pub fn int(self) -> Option<i64> {
        self.0.integer()
    }

    pub fn or_zero(self) -> i64 {
        self.int().unwrap_or(0)
    }

    /// Empty if it is no text.
    pub fn text(self) -> &'a str {
        self.0.text().unwrap_or_default()
    }

    pub fn arg(self) -> Arg<'a> {
        self.0
    }
}

/// SQLite does not check that text is UTF-8, and any column may hold a BLOB.
fn text_of(value: ValueRef) -> Cow<str> {
    let (ValueRef::Text(bytes) | ValueRef::Blob(bytes)) = value else { return Cow::Borrowed("") };
    std::str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// SQLite's own words for these name neither the cause nor the way out.
fn explained(error: rusqlite::Error) -> Error {
    match error.sqlite_error() {
        Some(it) if it.extended_code.get() == SQLITE_READONLY_ROLLBACK => {
            anyhow!("its writer was stopped in a transaction; undo that with `sqlite3 FILE 'PRAGMA quick_check'`")
        }
        Some(it) if it.code == ErrorCode::OperationInterrupted => anyhow!(
            "a query passed the limit of 20 million steps plus {STEPS_PER_BYTE} for each byte of the file; \
             look for a view or join that never ends"
        ),
        Some(it) if it.code == ErrorCode::TooBig => anyhow!("a value is longer than the limit of 64 MiB"),
        _ => error.into(),
    }
}

impl Database {
    pub fn open(input: &dyn Input) -> Result<Self> {
        Database::open_file(input.plain_file()?)
    }

    /// Takes no locks, which the file system or the folder's permissions may not allow, unless a writer has left a
    /// file beside the database: the log has its last rows, and the journal shows that some are half written.
    pub fn open_file(path: &Path) -> Result<Self> {
        // Those files lie beside the target of a link.
        let path = path.canonicalize()?;
        let [bytes, log_bytes, journal_bytes] = ["", "-wal", "-journal"].map(|ending| {
            let mut file = path.clone().into_os_string();
            file.push(ending);
            std::fs::metadata(file).map_or(0, |file| file.len())
        });
        let option = if log_bytes > 0 || journal_bytes > 0 { "" } else { "?immutable=1" };
        let encoded: String = path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(format!("file:{encoded}{option}"), flags)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        let steps = STEPS.saturating_add(STEPS_PER_BYTE.saturating_mul(bytes + log_bytes));
        let checks = (steps / STEPS_PER_CHECK as u64) as i64;
        let checks_left = Arc::new(AtomicI64::new(checks));
        let left = checks_left.clone();
        connection.progress_handler(STEPS_PER_CHECK, Some(move || left.fetch_sub(1, Relaxed) <= 0))?;
        // In one transaction, all queries see the same rows even if the writer is still at work.
        connection.execute_batch("BEGIN")?;
        Ok(Database { connection, checks, checks_left })
    }

    /// Runs one query within the limits.
    pub fn run<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.checks_left.store(self.checks, Relaxed);
        query(&self.connection).map_err(explained)
    }

    /// The names of its tables and views.
    pub fn tables(&self) -> Result<Vec<String>> {
        self.texts("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')", [])
    }

    /// The first column of each row.
    pub fn texts(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<Vec<String>> {
        self.run(|it| it.prepare(sql)?.query_map(parameters, |row| Ok(text_of(row.get_ref(0)?).into()))?.collect())
    }

    /// Whether the input is a database with all these tables or views. One too damaged to tell is searched for
    /// their names, so that its source can say what is wrong.
    pub fn has_tables(input: &dyn Input, tables: &[&str]) -> bool {
        let listed = |table: &&str| Ok::<_, Error>(!Database::open(input)?.columns(table)?.is_empty());
        input.head().starts_with(MAGIC)
            && tables.iter().all(|table| listed(table).unwrap_or_else(|_| super::json::contains(input.head(), table)))
    }

    /// None if there is no such table.
    pub fn columns(&self, table: &str) -> Result<Vec<String>> {
        self.texts("SELECT name FROM pragma_table_xinfo(?)", [table])
    }

    /// 0 if there is no such table.
    pub fn count(&self, table: &str) -> Result<u64> {
        let mut count = 0;
        if !self.columns(table)?.is_empty() {
            let sql = format!("SELECT count(*) FROM \"{}\"", table.replace('"', "\"\""));
            self.query(&sql, |[cell]| count = cell.or_zero() as u64).with_context(|| format!("its table {table}"))?;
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

    fn query<const N: usize>(&self, sql: &str, mut visit: impl FnMut([Cell; N])) -> Result<()> {
        self.run(|connection| {
            let mut statement = connection.prepare(sql)?;
            assert_eq!(statement.column_count(), N, "{sql}");
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                let values: [_; N] = std::array::from_fn(|column| row.get_ref_unwrap(column));
                let texts = values.map(text_of);
                visit(std::array::from_fn(|column| match values[column] {
                    ValueRef::Null => Cell(Arg::Absent),
                    ValueRef::Integer(value) => Cell(Arg::Int(value)),
                    ValueRef::Real(value) => Cell(Arg::Float(value)),
                    ValueRef::Text(_) | ValueRef::Blob(_) => Cell(Arg::Text(&texts[column])),
                }));
            }
            Ok(())
        })
    }
}
