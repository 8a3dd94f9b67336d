//! The built-in exporters. Each module registers one.

#![forbid(unsafe_code)]

mod csv;
mod folded;
mod parquet;
mod perfetto;
mod sqlite;
mod unique;
