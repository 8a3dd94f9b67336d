//! Readers of other tools' files. Each format is a module that registers one source; `import`, `json` and
//! `sqlite` are what they share.

mod amd;
mod chrome;
mod import;
mod json;
mod nsys;
mod perfetto;
mod rocpd;
mod rocprof_csv;
mod rocprof_json;
pub(crate) mod sqlite;
